// Dot products with a few columns, and sums of them, in each layout. Packed codes are decoded in registers.

constexpr int vectors_per_word = codes_per_word / lanes<double>;

// Reads a column that is contiguous, codes_per_word entries at a time.
template <class Stored>
struct Plain {
    const Stored* line;
    Plain() = default;
    Plain(const Columns& matrix, Index column)
        : line(static_cast<const Stored*>(matrix.lines.data) + column * matrix.lines.stride) {}
    MPIAMP_INLINE Doubles part(Index row, int k) const { return load<double>(line + row + k * lanes<double>); }
    MPIAMP_INLINE double operator[](Index row) const { return line[row]; }
    MPIAMP_INLINE void prefetch(Index) const {}
};

// The same for a packed one. Its four values lie in a register, which the codes permute.
struct Coded {
    const std::uint8_t* line;
    const double* values;
    Doubles table, upper;  // With AVX2, the values' low and high halves, which are shuffled within 16 bytes.
    Coded() = default;
    Coded(const Columns& matrix, Index column)
        : line(static_cast<const std::uint8_t*>(matrix.lines.data) + column * matrix.lines.stride),
          values(matrix.values + 4 * column) {
#if MPIAMP_VECTOR_BYTES == 64
        table = _mm512_maskz_broadcast_f64x4(0xff, _mm256_loadu_pd(values));  // Twice: a third bit is read.
#elif MPIAMP_VECTOR_BYTES == 32
        const __m256 all = (__m256)_mm256_loadu_pd(values);
        table = (Doubles)_mm256_permutevar8x32_ps(all, _mm256_setr_epi32(0, 2, 4, 6, 0, 2, 4, 6));
        upper = (Doubles)_mm256_permutevar8x32_ps(all, _mm256_setr_epi32(1, 3, 5, 7, 1, 3, 5, 7));
#endif
    }
    MPIAMP_INLINE Doubles part(Index row, int k) const {
#if MPIAMP_VECTOR_BYTES == 64
        std::int64_t word;
        __builtin_memcpy(&word, line + (row >> 2), sizeof word);
        const Words shifts = Words{0, 2, 4, 6, 8, 10, 12, 14} + 16 * k;
        return _mm512_maskz_permutexvar_pd(0xff, (__m512i)((Words{} + word) >> shifts), table);
#elif MPIAMP_VECTOR_BYTES == 32
        using Ints = Vector<std::int32_t>;
        std::int32_t word;
        __builtin_memcpy(&word, line + (row >> 2) + k / 4 * sizeof word, sizeof word);
        const auto codes = (__m256i)((Ints{} + word) >> (Ints{0, 2, 8, 10, 4, 6, 12, 14} + k % 4 / 2 * 16));
        const __m256 low = _mm256_permutevar_ps((__m256)table, codes), high = _mm256_permutevar_ps((__m256)upper, codes);
        return (Doubles)(k % 2 ? _mm256_unpackhi_ps(low, high) : _mm256_unpacklo_ps(low, high));
#else
        const unsigned codes = line[(row >> 2) + k / 2] >> k % 2 * 4;
        return Doubles{values[codes & 3], values[codes >> 2 & 3]};
#endif
    }
    MPIAMP_INLINE double operator[](Index row) const { return values[line[row >> 2] >> 2 * (row & 3) & 3]; }
    MPIAMP_INLINE void prefetch(Index row) const { __builtin_prefetch(line + (row >> 2), 0, 2); }
};

// The vectors of a stack share each decoded entry.
template <class Column, int width = 1>
void dots_of(const Columns& matrix, const Panel& panel, const double* v, double* out) {
    constexpr int group = width == 1 ? 4 : 2, chains = width == 1 ? 2 : 1;
    const Index rows = matrix.rows;
    for (Index first = 0; first < panel.count; first += group) {
        Column column[group], next[group];
        for (int c = 0; c < group; ++c) {
            column[c] = Column(matrix, panel.index[smaller(first + c, panel.count - 1)]);
            next[c] = Column(matrix, smaller(panel.index[smaller(first + c, panel.count - 1)] + group, matrix.count - 1));
        }
        Doubles dot[group][width][chains] = {};
        Index row = panel.begin;
        for (; row + codes_per_word <= panel.end; row += codes_per_word) {
            next[row / codes_per_word % group].prefetch(row);  // Short columns end before the processor would.
#pragma GCC unroll 16
            for (int k = 0; k < vectors_per_word; ++k)
#pragma GCC unroll 4
                for (int w = 0; w < width; ++w) {
                    const Doubles factor = load<double>(v + w * rows + (row - panel.begin) + k * lanes<double>);
#pragma GCC unroll 4
                    for (int c = 0; c < group; ++c) dot[c][w][k % chains] += column[c].part(row, k) * factor;
                }
        }
        for (int c = 0; c < group; ++c)
            for (int w = 0; w < width; ++w) {
                double value = total(chains == 1 ? dot[c][w][0] : dot[c][w][0] + dot[c][w][chains - 1]);
                for (Index rest = row; rest < panel.end; ++rest) value += column[c][rest] * v[w * rows + rest - panel.begin];
                if (first + c < panel.count) out[(first + c) * width + w] = value;
            }
    }
}

template <class Column, int group, int width>
void add_group(const Columns& matrix, const Panel& panel, Index first, const double* coefficients,
               const double* weights, double* sum) {
    Column column[group];
    double factor[group][width];
    for (int c = 0; c < group; ++c) {
        column[c] = Column(matrix, panel.index[first + c]);
        for (int w = 0; w < width; ++w) factor[c][w] = coefficients[(first + c) * width + w];
    }
    const Index begin = panel.begin, end = panel.end, pitch = matrix.rows;
    Index row = begin;
    for (; row + codes_per_word <= end; row += codes_per_word)
#pragma GCC unroll 16
        for (int k = 0; k < vectors_per_word; k += 2) {
            Doubles parts[2][width] = {};
#pragma GCC unroll 16
            for (int each = 0; each < 2 * group; ++each)
#pragma GCC unroll 4
                for (int w = 0; w < width; ++w) parts[each % 2][w] += column[each / 2].part(row, k + each % 2) * factor[each / 2][w];
#pragma GCC unroll 8
            for (int each = 0; each < 2 * width; ++each) {
                const Index at = row - begin + (k + each % 2) * lanes<double>;
                const Doubles part = parts[each % 2][each / 2];
                double* to = sum + each / 2 * pitch + at;
                store(to, load<double>(to) + (weights ? part * load<double>(weights + at) : part));
            }
        }
    for (; row < end; ++row)
        for (int c = 0; c < group; ++c)
            for (int w = 0; w < width; ++w)
                sum[w * pitch + row - begin] += column[c][row] * factor[c][w] * (weights ? weights[row - begin] : 1);
}

template <class Column, int width = 1>
void add_of(const Columns& matrix, const Panel& panel, const double* coefficients, const double* weights, double* sum) {
    constexpr int group = width == 1 ? 4 : 8;
    Index first = 0;
    for (; first + group <= panel.count; first += group) add_group<Column, group, width>(matrix, panel, first, coefficients, weights, sum);
    for (; first < panel.count; ++first) add_group<Column, 1, width>(matrix, panel, first, coefficients, weights, sum);
}

template <class Stored>
void dots_across(const Columns& matrix, const Panel& panel, const double* v, double* __restrict out) {
    constexpr Index ahead = 8, cache_line = 64 / sizeof(Stored);
    const Index count = panel.count, stride = matrix.lines.stride;
    bool adjacent = true;
    for (Index c = 0; c < count; ++c) out[c] = 0, adjacent &= panel.index[c] == panel.index[0] + c;
    for (Index row = panel.begin; count && row < panel.end; ++row) {
        const Stored* line = static_cast<const Stored*>(matrix.lines.data) + row * stride;
        const double factor = v[row - panel.begin];
        Index c = 0;
        if (adjacent) {
            const Stored* piece = line + panel.index[0];
            for (Index at = 0; at < count; at += cache_line) __builtin_prefetch(piece + ahead * stride + at);
            for (; c + lanes<double> <= count; c += lanes<double>)
                store(out + c, load<double>(out + c) + load<double>(piece + c) * factor);
        }
        for (; c < count; ++c) out[c] += line[panel.index[c]] * factor;
    }
}

template <class Stored>
void add_across(const Columns& matrix, const Panel& panel, const double* coefficients, const double* weights, double* sum) {
    for (Index row = panel.begin; row < panel.end; ++row) {
        const Stored* line = static_cast<const Stored*>(matrix.lines.data) + row * matrix.lines.stride;
        double part = 0;
        for (Index c = 0; c < panel.count; ++c) part += line[panel.index[c]] * coefficients[c];
        sum[row - panel.begin] += weights ? part * weights[row - panel.begin] : part;
    }
}

// Calls work(column's place in the panel, row's place in the panel, entry) for each stored entry.
template <class Work>
void each_stored(const Columns& matrix, const Panel& panel, Work work) {
    for (Index c = 0; c < panel.count; ++c)
        for (Index at = matrix.starts[panel.index[c]]; at < matrix.starts[panel.index[c] + 1]; ++at)
            if (const Index row = matrix.places[at]; panel.begin <= row && row < panel.end)
                work(c, row - panel.begin, matrix.values[at]);
}

// Calls work with a value of the lines' type.
template <class Work>
auto with_type(const Lines& lines, Work work) {
    if (lines.storage == Storage::float64) return work(double{});
    return lines.storage == Storage::float32 ? work(float{}) : work(std::int8_t{});
}

void dots(const Columns& matrix, const Panel& panel, const double* v, double* out) {
    if (panel.stacked) return dots_of<Coded, stack_height>(matrix, panel, v, out);
    if (matrix.layout == Columns::Layout::packed) return dots_of<Coded>(matrix, panel, v, out);
    if (matrix.layout == Columns::Layout::compressed) {
        for (Index c = 0; c < panel.count; ++c) out[c] = 0;
        return each_stored(matrix, panel, [&](Index c, Index row, double entry) { out[c] += entry * v[row]; });
    }
    with_type(matrix.lines, [&](auto type) {
        if (matrix.layout == Columns::Layout::by_rows) dots_across<decltype(type)>(matrix, panel, v, out);
        else dots_of<Plain<decltype(type)>>(matrix, panel, v, out);
    });
}

void add(const Columns& matrix, const Panel& panel, const double* coefficients, const double* weights, double* sum) {
    if (panel.stacked) return add_of<Coded, stack_height>(matrix, panel, coefficients, nullptr, sum);
    if (matrix.layout == Columns::Layout::packed) return add_of<Coded>(matrix, panel, coefficients, weights, sum);
    if (matrix.layout == Columns::Layout::compressed)
        return each_stored(matrix, panel, [&](Index c, Index row, double entry) {
            sum[row] += entry * coefficients[c] * (weights ? weights[row] : 1);
        });
    with_type(matrix.lines, [&](auto type) {
        if (matrix.layout == Columns::Layout::by_rows) add_across<decltype(type)>(matrix, panel, coefficients, weights, sum);
        else add_of<Plain<decltype(type)>>(matrix, panel, coefficients, weights, sum);
    });
}

// Codes a piece of a line by the values seen so far. Returns how many of its entries are none of them.
template <class Stored>
int code_piece(const Stored* __restrict piece, int count, const Stored* seen, std::uint8_t* __restrict codes) {
    const Stored a = seen[0], b = seen[1], c = seen[2], d = seen[3];
    int strangers = 0;
    for (int i = 0; i < count; ++i) {
        const Stored entry = piece[i];
        codes[i] = (entry != a) * (1 + (entry != b) * (1 + (entry != c)));
        strangers += (entry != a) & (entry != b) & (entry != c) & (entry != d);
    }
    return strangers;
}

template <class Stored>
bool pack_line(const Stored* line, Index length, std::uint8_t* packed, double* values) {
    constexpr int piece = 512;
    Stored seen[4] = {line[0], line[0], line[0], line[0]};
    int known = 1;
    for (Index first = 0; first < length; first += piece) {
        const int count = smaller<Index>(piece, length - first);
        std::uint32_t quads[piece / 4] = {};
        while (code_piece(line + first, count, seen, reinterpret_cast<std::uint8_t*>(quads))) {
            if (known == 4) return false;
            const Stored* stranger = line + first;
            while (*stranger == seen[0] || *stranger == seen[1] || *stranger == seen[2]) ++stranger;
            seen[known++] = *stranger;
        }
        for (int q = 0; q < (count + 3) / 4; ++q)
            packed[first / 4 + q] = quads[q] | quads[q] >> 6 | quads[q] >> 12 | quads[q] >> 18;
    }
    for (int code = 0; code < 4; ++code) values[code] = seen[code];
    return true;
}

bool pack(const Lines& lines, std::uint8_t* codes, Index stride, double* values) {
    return with_type(lines, [&](auto type) {
        const auto* data = static_cast<const decltype(type)*>(lines.data);
        for (Index line = 0; lines.length && line < lines.count; ++line)
            if (!pack_line(data + line * lines.stride, lines.length, codes + line * stride, values + 4 * line)) return false;
        return true;
    });
}
