// Dot products with a few packed columns, and sums of them. The codes are decoded in registers.

constexpr int vectors_per_word = codes_per_word / lanes<double>;

// Reads a column, codes_per_word entries at a time. Its four values lie in a register, which the codes permute.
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
template <int width>
void dots_of(const Columns& matrix, const Panel& panel, const double* v, double* out) {
    constexpr int group = width == 1 ? 4 : 2, chains = width == 1 ? 2 : 1;
    const Index rows = matrix.rows;
    for (Index first = 0; first < panel.count; first += group) {
        Coded column[group], next[group];
        for (int c = 0; c < group; ++c) {
            column[c] = Coded(matrix, panel.index[smaller(first + c, panel.count - 1)]);
            next[c] = Coded(matrix, smaller(panel.index[smaller(first + c, panel.count - 1)] + group, matrix.count - 1));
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

template <int group, int width>
void add_group(const Columns& matrix, const Panel& panel, Index first, const double* coefficients, double* sum) {
    Coded column[group];
    double factor[group][width];
    for (int c = 0; c < group; ++c) {
        column[c] = Coded(matrix, panel.index[first + c]);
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
                store(to, load<double>(to) + part);
            }
        }
    for (; row < end; ++row)
        for (int c = 0; c < group; ++c)
            for (int w = 0; w < width; ++w)
                sum[w * pitch + row - begin] += column[c][row] * factor[c][w];
}

template <int width>
void add_of(const Columns& matrix, const Panel& panel, const double* coefficients, double* sum) {
    constexpr int group = width == 1 ? 4 : 8;
    Index first = 0;
    for (; first + group <= panel.count; first += group) add_group<group, width>(matrix, panel, first, coefficients, sum);
    for (; first < panel.count; ++first) add_group<1, width>(matrix, panel, first, coefficients, sum);
}

void dots(const Columns& matrix, const Panel& panel, const double* v, double* out) {
    (panel.stacked ? dots_of<stack_height> : dots_of<1>)(matrix, panel, v, out);
}

void add(const Columns& matrix, const Panel& panel, const double* coefficients, double* sum) {
    (panel.stacked ? add_of<stack_height> : add_of<1>)(matrix, panel, coefficients, sum);
}
