// Products with packed columns in 8-bit and 16-bit integers, right to about 1e-3 if the columns are centred.
//
// A byte shuffle looks up 32 pairs of codes in a table of 16 bytes. Wider registers would need other shuffles,
// so AVX-512 runs the same instructions.
#if MPIAMP_VECTOR_BYTES >= 32

using Bytes32 = VectorOf<std::uint8_t, 32>::type;
using Shorts16 = VectorOf<std::uint16_t, 16>::type;
using Ints8 = VectorOf<std::int32_t, 8>::type;
using Floats8 = VectorOf<float, 8>::type;
constexpr Index register_rows = 4 * sizeof(Bytes32);  // The rows whose codes fill a register.

struct alignas(16) ByteTable {
    std::uint8_t entry[16];
    MPIAMP_INLINE __m256i operator[](Shorts16 nibbles) const {
        const __m128i table = _mm_load_si128(reinterpret_cast<const __m128i*>(entry));
        return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(table), (__m256i)nibbles);
    }
};

// Calls work(step, codes) for each register of the panel's rows, where codes(c) reads it from line[c].
// The last one is filled up with zeros.
template <int group, class Work>
MPIAMP_INLINE void each_register(const Columns& matrix, const Panel& panel, Index first, Work work) {
    const auto line_of = [&](Index c) {
        const Index column = panel.index[smaller(c, panel.count - 1)];
        return static_cast<const std::uint8_t*>(matrix.lines.data) + column * matrix.lines.stride + panel.begin / 4;
    };
    const std::uint8_t *line[group], *next[group];
    for (int c = 0; c < group; ++c) line[c] = line_of(first + c), next[c] = line_of(first + group + c);
    const Index bytes = (panel.end - panel.begin + 3) / 4, steps = bytes / sizeof(Bytes32);
    for (Index step = 0; step < steps; ++step) {
#pragma GCC unroll 8
        for (int c = 0; c < group / 2; ++c) __builtin_prefetch(next[step % 2 * group / 2 + c] + step * sizeof(Bytes32), 0, 2);
        work(step, [&](int c) { return (Shorts16)_mm256_loadu_si256(reinterpret_cast<const __m256i*>(line[c]) + step); });
    }
    if (const Index rest = bytes % sizeof(Bytes32)) {
        Shorts16 last[group] = {};
        for (int c = 0; c < group; ++c) __builtin_memcpy(last + c, line[c] + bytes - rest, rest);
        work(steps, [&](int c) { return last[c]; });
    }
}

// A column's values become levels from 0 to 252, which is exact for 2 to 5 equally spaced ones. The vector is
// rounded to two digits of 7 bits, so that no pair of products overflows 16 bits.
void rough_dots(const Columns& matrix, const Panel& panel, const double* v, double* out) {
    constexpr int group = 2, top_level = 252, largest = 63 * 128;
    constexpr Index steps_in_32_bits = 64;
    const Index rows = panel.end - panel.begin, padded = round_up(rows, register_rows);
    auto* digits = static_cast<std::int8_t*>(scratch(2 * padded));
    double top = 0, all = 0, sum = 0;
    for (Index row = 0; row < rows; ++row) top = larger(top, __builtin_fabs(v[row])), all += v[row];
    const bool usable = top > 1e-290 && all - all == 0;
    const double gain = usable ? largest / top : 0, unit = top / largest + (all - all);  // NaN and Inf must show.
    for (Index row = 0; row < padded; ++row) {
        const int whole = usable && row < rows ? static_cast<int>(v[row] * gain + 16384.5) - 16384 : 0;
        std::int8_t* high = digits + row / register_rows * 2 * register_rows + row % 4 * 64 + row % register_rows / 4;
        high[0] = (whole + 64) >> 7, high[32] = whole - high[0] * 128, sum += whole;
    }
    for (Index first = 0; first < panel.count; first += group) {
        ByteTable levels[group][2];  // by the low and by the high code of a nibble
        double lowest[group], spacing[group];
        for (int c = 0; c < group; ++c) {
            const double* values = matrix.values + 4 * panel.index[smaller(first + c, panel.count - 1)];
            lowest[c] = smaller(smaller(values[0], values[1]), smaller(values[2], values[3]));
            spacing[c] = (larger(larger(values[0], values[1]), larger(values[2], values[3])) - lowest[c]) / top_level;
            for (int code = 0; code < 4; ++code) {
                const int level = spacing[c] > 0 ? (values[code] - lowest[c]) / spacing[c] + 0.5 : 0;
                for (int other = 0; other < 4; ++other) levels[c][0].entry[4 * other + code] = levels[c][1].entry[4 * code + other] = level;
            }
        }
        Ints8 sums[group] = {};
        VectorOf<double, 4>::type totals[group] = {};
        const auto carry = [&]() __attribute__((always_inline)) {
            for (int c = 0; c < group; ++c) {
                totals[c] += _mm256_cvtepi32_pd(_mm256_castsi256_si128((__m256i)sums[c]));
                totals[c] += _mm256_cvtepi32_pd(_mm256_extracti128_si256((__m256i)sums[c], 1));
                sums[c] = Ints8{};
            }
        };
        each_register<group>(matrix, panel, first, [&](Index step, auto codes) __attribute__((always_inline)) {
            const auto* digit = reinterpret_cast<const __m256i*>(digits) + 8 * step;
#pragma GCC unroll 4
            for (int c = 0; c < group; ++c)
#pragma GCC unroll 4
                for (int k = 0; k < 4; ++k) {
                    const __m256i entries = levels[c][k % 2][codes(c) >> k / 2 * 4 & 0x0f0f];
                    sums[c] += (Ints8)_mm256_madd_epi16(_mm256_maddubs_epi16(entries, digit[2 * k]), _mm256_set1_epi16(128)) +
                               (Ints8)_mm256_madd_epi16(_mm256_maddubs_epi16(entries, digit[2 * k + 1]), _mm256_set1_epi16(1));
                    asm("" : "+x"(sums[c]));  // Otherwise GCC puts all the additions last, and runs out of registers.
                }
            if ((step + 1) % steps_in_32_bits == 0) carry();
        });
        carry();
        for (int c = 0; c < smaller<Index>(group, panel.count - first); ++c)
            out[first + c] = unit * (spacing[c] * total(totals[c]) + lowest[c] * sum);
    }
}

// Two columns' codes make a nibble, whose table holds the sum of their terms. The terms of a group of columns
// are rounded so that their largest sum just fits in 16 bits.
void rough_add(const Columns& matrix, const Panel& panel, const double* coefficients, double* sum) {
    constexpr int group = 16, largest = 32767 - group;
    const Index rows = panel.end - panel.begin, bytes = round_up(rows, register_rows) * sizeof(float);
    auto* sums = static_cast<Floats8*>(__builtin_memset(scratch(bytes), 0, bytes));
    double scale = 0;  // Single precision has a narrow range.
    for (Index c = 0; c < panel.count; ++c)
        for (int code = 0; code < 4; ++code) scale += __builtin_fabs(coefficients[c] * matrix.values[4 * panel.index[c] + code]);
    for (Index first = 0; scale > 1e-290 && scale - scale == 0 && first < panel.count; first += group) {
        float terms[group][4] = {}, reach = 0;
        for (int c = 0; c < smaller<Index>(group, panel.count - first); ++c) {
            float top = 0;
            for (int code = 0; code < 4; ++code) {
                terms[c][code] = coefficients[first + c] * matrix.values[4 * panel.index[first + c] + code] * (1 / scale);
                top = larger(top, __builtin_fabsf(terms[c][code]));
            }
            reach += top;
        }
        if (reach < 1e-30f) continue;
        ByteTable low[group / 2], high[group / 2];
        const float unit = reach / largest, gain = 1 / unit;
        for (int pair = 0; pair < group / 2; ++pair)
            for (int b = 0; b < 4; ++b)
                for (int a = 0; a < 4; ++a) {
                    const int whole = static_cast<int>((terms[2 * pair][a] + terms[2 * pair + 1][b]) * gain + 65536.5f);
                    low[pair].entry[4 * b + a] = whole, high[pair].entry[4 * b + a] = whole >> 8;
                }
        each_register<group>(matrix, panel, first, [&](Index step, auto codes) __attribute__((always_inline)) {
            Shorts16 words[4][2] = {};
#pragma GCC unroll 1
            for (int pair = 0; pair < group / 2; ++pair) {
                const Shorts16 a = codes(2 * pair), b = codes(2 * pair + 1), swapped = (a >> 2 ^ b) & 0x3333;
                const Shorts16 both[2] = {a ^ swapped << 2, b ^ swapped};
#pragma GCC unroll 4
                for (int k = 0; k < 4; ++k) {
                    const Shorts16 nibbles = both[k % 2] >> k / 2 * 4 & 0x0f0f;
                    words[k][0] += (Shorts16)_mm256_unpacklo_epi8(low[pair][nibbles], high[pair][nibbles]);
                    words[k][1] += (Shorts16)_mm256_unpackhi_epi8(low[pair][nibbles], high[pair][nibbles]);
                }
            }
#pragma GCC unroll 8
            for (int part = 0; part < 8; ++part) {
                const Ints8 two = (Ints8)words[part / 2][part % 2];
                sums[16 * step + 2 * part] += unit * __builtin_convertvector((Ints8)_mm256_madd_epi16((__m256i)two, _mm256_set1_epi32(1)), Floats8);
                sums[16 * step + 2 * part + 1] += unit * __builtin_convertvector(two >> 16, Floats8);
            }
        });
    }
    for (Index row = 0; row < rows; ++row) {
        const Index byte = row % register_rows / 4;
        sum[row] += scale * sums[row / register_rows * 16 + row % 4 * 4 + byte % 16 / 8 * 2 + byte % 2][byte / 16 * 4 + byte % 8 / 2];
    }
}

#else
void rough_dots(const Columns& matrix, const Panel& panel, const double* v, double* out) { dots(matrix, panel, v, out); }
void rough_add(const Columns& matrix, const Panel& panel, const double* coefficients, double* sum) { add(matrix, panel, coefficients, sum); }
#endif
