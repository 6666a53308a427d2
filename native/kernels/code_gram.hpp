// The Gram matrix of packed columns, exactly, by integer multiply-adds.
//
// Of a column's values all but one are 0, 1, 2 or 3. The other, which a missing call takes, is meant to be rare.
// So A = L + M D, where L holds small integers, M marks the missing calls, and D is diagonal. L^T L is a dense
// product, and M^T L and M^T M are sums of rows.

constexpr int quad_lanes = (MPIAMP_VECTOR_BYTES < 32 ? MPIAMP_VECTOR_BYTES : 32) / 4;
using Quads = VectorOf<std::uint32_t, quad_lanes>::type;  // A lane for each column.
using Pairs = VectorOf<std::uint16_t, 2 * quad_lanes>::type;
constexpr int code_band = 2 * quad_lanes;
constexpr Index slab_words = 32, word_rows = 16;  // Two bands of a slab stay in the first-level cache.
constexpr Index rows_in_16_bits = 1 << 14;
constexpr std::uint32_t low_bits = 0x55555555;

// Each 16-bit lane gets the sum of the products of its two bytes.
MPIAMP_INLINE Pairs pair_products(Quads a, Quads b) {
#if MPIAMP_VECTOR_BYTES >= 32
    return (Pairs)_mm256_maddubs_epi16((__m256i)a, (__m256i)b);
#else
    return ((Pairs)a & 255) * ((Pairs)b & 255) + ((Pairs)a >> 8) * ((Pairs)b >> 8);
#endif
}

// Adds to four rows of `out` the products of four columns at `a` with the band at `b`.
MPIAMP_INLINE void multiply_quads(const std::uint32_t* a, const Quads* b, Index depth, Quads* out, Index pitch) {
    Pairs sums[4][2] = {};
#pragma GCC unroll 2
    for (Index t = 0; t < depth; ++t, a += code_band, b += 2)
#pragma GCC unroll 4
        for (int r = 0; r < 4; ++r)
            sums[r][0] += pair_products(Quads{} + a[r], b[0]), sums[r][1] += pair_products(Quads{} + a[r], b[1]);
#pragma GCC unroll 8
    for (int each = 0; each < 8; ++each) {
        const Quads two = (Quads)sums[each / 2][each % 2];
        out[each / 2 * pitch + each % 2] += (two & 0xffff) + (two >> 16);
    }
}

// What the four codes stand for in a register of columns.
struct Meanings {
    Quads level[4], missing[4];  // Each is repeated in all 16 fields of a word.
    // Those of the 16 codes in each lane, by a selection on each of their two bits.
    MPIAMP_INLINE static Quads of(Quads codes, const Quads (&table)[4]) {
        const Quads low = codes & low_bits, high = codes >> 1 & low_bits, odd = low | low << 1, upper = high | high << 1;
        return (((table[0] & ~odd) | (table[1] & odd)) & ~upper) | (((table[2] & ~odd) | (table[3] & odd)) & upper);
    }
};

void code_gram(const Columns& matrix, const Index* index, Index count, const double* used, double* out, int threads) {
    const Index padded = round_up(count, code_band), pitch = padded / quad_lanes, slab_size = slab_words * pitch;
    auto* whole = static_cast<Quads*>(scratch((2 * padded * pitch + 6 * slab_size + 9 * pitch) * sizeof(Quads) + count * sizeof(double)));
    Quads* by_missing = whole + padded * pitch;  // M^T L in the low 16 bits, and M^T M in the high ones.
    Quads *levels = by_missing + padded * pitch, *missing = levels + slab_size, *marked = missing + slab_size, *bytes = marked + pitch;
    auto* meanings = static_cast<Meanings*>(__builtin_memset(bytes + 4 * slab_size, 0, pitch * sizeof(Meanings)));
    auto* filler = reinterpret_cast<double*>(meanings + pitch);
    for (Index c = 0; c < count; ++c) {
        filler[c] = 0;
        for (int code = 0; code < 4; ++code) {
            const double value = matrix.values[4 * index[c] + code];
            Meanings& own = meanings[c / quad_lanes];
            if (value == 0 || value == 1 || value == 2 || value == 3) own.level[code][c % quad_lanes] = int(value) * low_bits;
            else own.missing[code][c % quad_lanes] = low_bits, filler[c] = value;
        }
    }
    const auto lane_of = [=](Quads* array, Index word, Index c) { return reinterpret_cast<std::uint32_t*>(array) + word * padded + c; };

    const auto line_of = [=](Index c, Index row) {
        return static_cast<const std::uint8_t*>(matrix.lines.data) + index[smaller(c, count - 1)] * matrix.lines.stride + row / 4;
    };

    // One register of columns, from row `first` on. Returns those with a missing call, as a bit for each word.
    const auto decode = [=](Index part, Index first, Index words, const std::uint32_t* mask) {
        std::uint32_t codes[quad_lanes][slab_words];
        const Index length = matrix.lines.length - first / 4;
        for (int lane = 0; lane < quad_lanes; ++lane) {
            const std::uint8_t* line = line_of(part * quad_lanes + lane, first);
            if (length >= 4 * slab_words) __builtin_memcpy(codes[lane], line, 4 * slab_words);
            else __builtin_memcpy(__builtin_memset(codes[lane], 0, 4 * slab_words), line, length);
        }
        const Meanings meaning = meanings[part];
        Quads found{}, *to = bytes + part / 2 * 8 * slab_words + part % 2;
        for (Index word = 0; word < words; ++word, to += 8) {
            Quads own;
            for (int lane = 0; lane < quad_lanes; ++lane) own[lane] = codes[lane][word];
            const Quads level = Meanings::of(own, meaning.level) & mask[word], marks = Meanings::of(own, meaning.missing) & mask[word];
            for (int k = 0; k < 4; ++k) to[2 * k] = level >> 2 * k & 0x03030303;
            levels[word * pitch + part] = level, missing[word * pitch + part] = marks;
            found |= (Quads)(marks != 0) & 1u << word;
        }
        return found;
    };
    const auto add_missing_rows = [=](Index c) {
        for (std::uint32_t words = *lane_of(marked, 0, c); words; words &= words - 1) {
            const Index word = __builtin_ctz(words);
            for (std::uint32_t rows = *lane_of(missing, word, c); rows; rows &= rows - 1) {
                const std::uint32_t shift = __builtin_ctz(rows);
                const Quads *level = levels + word * pitch, *mark = missing + word * pitch, shifts = Quads{} + shift;
                Quads* sums = by_missing + c * pitch;
#pragma GCC unroll 2
                for (Index j = 0, end = pitch; j < end; ++j) sums[j] += (level[j] >> shifts & 3) | (mark[j] >> shifts & 1) << 16;
            }
        }
    };

    __builtin_memset(out, 0, count * count * sizeof(double));
#pragma omp parallel num_threads(threads)
    for (Index begin = 0; begin < matrix.rows; begin += rows_in_16_bits) {
#pragma omp single
        __builtin_memset(whole, 0, 2 * padded * pitch * sizeof(Quads));
        for (Index first = begin; first < smaller(begin + rows_in_16_bits, matrix.rows); first += slab_words * word_rows) {
            const Index rows = smaller(slab_words * word_rows, matrix.rows - first), words = round_up(rows, word_rows) / word_rows;
            std::uint32_t mask[slab_words] = {};
            for (Index word = 0; !used && word < rows / word_rows; ++word) mask[word] = ~0u;
            for (Index row = used ? 0 : rows / word_rows * word_rows; row < rows; ++row)
                mask[row / word_rows] |= (!used || used[first + row] != 0 ? 3u : 0u) << row % word_rows * 2;
#pragma omp for
            for (Index part = 0; part < pitch; ++part) marked[part] = decode(part, first, words, mask);
#pragma omp for schedule(static, 1)
            for (Index band = 0; band < pitch / 2; ++band) {
                constexpr Index size = 8 * slab_words;
                for (Index other = 0; other <= band; ++other)
                    for (Index r = 0; r < code_band; r += 4) {
                        // A slab's part of a column ends before the processor would read ahead.
                        for (Index c = band * code_band + r; other == 0 && c < band * code_band + r + 4; ++c)
                            for (int byte = 63; byte < 4 * slab_words; byte += 64) __builtin_prefetch(line_of(c, first + rows) + byte, 0, 2);
                        multiply_quads(reinterpret_cast<std::uint32_t*>(bytes + band * size) + r, bytes + other * size, 4 * words,
                                       whole + (band * code_band + r) * pitch + 2 * other, pitch);
                    }
                for (Index c = band * code_band; c < smaller(count, (band + 1) * code_band); ++c) add_missing_rows(c);
            }
        }
#pragma omp for schedule(static, 1)
        for (Index top = 0; top < count; top += code_band)
            for (Index j = 0; j < smaller(count, top + code_band); ++j)
                for (Index i = larger(top, j); i < smaller(count, top + code_band); ++i) {
                    const std::uint32_t own = *lane_of(by_missing, i, j), other = *lane_of(by_missing, j, i);
                    out[j * count + i] = out[i * count + j] += *lane_of(whole, i, j) + filler[i] * (own & 0xffff) + filler[j] * ((other & 0xffff) + filler[i] * (own >> 16));
                }
    }
}
