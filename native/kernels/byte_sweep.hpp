// The fused sweep on the 8-bit copy, by integer multiply-adds.
//
// Entries are made unsigned by adding 128, which is taken out of the sums again. A vector is scaled to 14 bits
// and split into two digits of 7, so that no pair of products overflows 16 bits.
#if MPIAMP_VECTOR_BYTES >= 32

using Ints = Vector<std::int32_t>;
using Floats = Vector<float>;
constexpr int digit_bits = 7, vector_bytes = MPIAMP_VECTOR_BYTES;
constexpr double largest_number = 63 << digit_bits;
constexpr Index steps_without_overflow = 1 << 14;

#if MPIAMP_VECTOR_BYTES == 64
#define MPIAMP_PAIRWISE(name, a, b) (Ints) _mm512_##name((__m512i)(a), (__m512i)(b))
#else
#define MPIAMP_PAIRWISE(name, a, b) (Ints) _mm256_##name((__m256i)(a), (__m256i)(b))
#endif

// To each lane, the products of its four unsigned entries with its four signed digits.
template <bool vnni>
MPIAMP_INLINE Ints add_products(Ints sum, Ints entries, Ints digits) {
    if constexpr (vnni) {
        asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(entries), "v"(digits));
        return sum;
    } else {
        return sum + MPIAMP_PAIRWISE(madd_epi16, MPIAMP_PAIRWISE(maddubs_epi16, entries, digits), Ints{} + 0x00010001);
    }
}

MPIAMP_INLINE Ints load_bytes(const std::int8_t* from) {
    Ints bytes;
    __builtin_memcpy(&bytes, from, sizeof bytes);
    return bytes;
}

MPIAMP_INLINE Ints load_unsigned(const std::int8_t* from) { return load_bytes(from) ^ static_cast<std::int32_t>(0x80808080); }

// values is about unit (128 high + low). `offset` is what adding 128 to every entry adds to a product.
struct Digits {
    double unit, offset;
    Digits(const double* values, Index count, std::int8_t* high, std::int8_t* low) {
        double top = 0, all = 0;
#pragma omp simd reduction(max : top) reduction(+ : all)
        for (Index j = 0; j < count; ++j) top = larger(top, __builtin_fabs(values[j])), all += values[j];
        const bool usable = top > 1e-290 && all - all == 0;
        const double gain = usable ? largest_number / top : 0;
        Index sum = 0;
        for (Index j = 0; j < count; ++j) {
            const auto whole = static_cast<std::int32_t>((usable ? values[j] : 0) * gain + 16384.5) - 16384;
            high[j] = (whole + 64) >> digit_bits, low[j] = whole - high[j] * (1 << digit_bits), sum += whole;
        }
        unit = top / largest_number + (all - all), offset = 128.0 * sum;  // NaN and Inf must show.
    }
};

// Asks for a part of the next group, in the order of memory, so that the bus is busy while this one is worked on.
struct Ahead {
    const std::int8_t* at;
    int step;
    MPIAMP_INLINE void fetch() {
        for (int byte = 0; byte < step; byte += 64) __builtin_prefetch(at + byte, 0, 2);
        at += step;
    }
};

// Adds to dots[r][k] the product of line r with vector k, for `together` vectors. Each has `pitch` high digits,
// and then its low ones.
template <bool vnni, int tall, int together>
void byte_dots(const std::int8_t* const* line, Index whole, const std::int8_t* digits, Index pitch, Ahead ahead, double* dots, int width) {
    for (Index first = 0; first < whole; first += steps_without_overflow * vector_bytes) {
        Ints sums[tall][2 * together] = {};
        for (Index j = first; j < smaller(whole, first + steps_without_overflow * vector_bytes); j += vector_bytes) {
            ahead.fetch();
            Ints own[2 * together];
#pragma GCC unroll 4
            for (int d = 0; d < 2 * together; ++d) own[d] = load_bytes(digits + d * pitch + j);
#pragma GCC unroll 4
            for (int r = 0; r < tall; ++r) {
                const Ints entries = load_unsigned(line[r] + j);
#pragma GCC unroll 4
                for (int d = 0; d < 2 * together; ++d) sums[r][d] = add_products<vnni>(sums[r][d], entries, own[d]);
            }
        }
#pragma GCC unroll 4
        for (int r = 0; r < tall; ++r)
#pragma GCC unroll 2
            for (int k = 0; k < together; ++k) {
                const Ints upper = sums[r][2 * k], lower = sums[r][2 * k + 1];
                Index sum = 0;
                for (int lane = 0; lane < lanes<float>; ++lane) sum += Index{upper[lane]} * (1 << digit_bits) + lower[lane];
                dots[r * width + k] += sum;
            }
    }
}

// Four lines, so that each lane holds one entry of each. Part p has entries 4p to 4p + 3 of every 16.
MPIAMP_INLINE void interleave(const std::int8_t* const* line, Index j, Ints (&parts)[4]) {
    const Ints a = load_unsigned(line[0] + j), b = load_unsigned(line[1] + j);
    const Ints c = load_unsigned(line[2] + j), d = load_unsigned(line[3] + j);
    const Ints ab0 = MPIAMP_PAIRWISE(unpacklo_epi8, a, b), ab1 = MPIAMP_PAIRWISE(unpackhi_epi8, a, b);
    const Ints cd0 = MPIAMP_PAIRWISE(unpacklo_epi8, c, d), cd1 = MPIAMP_PAIRWISE(unpackhi_epi8, c, d);
    parts[0] = MPIAMP_PAIRWISE(unpacklo_epi16, ab0, cd0), parts[1] = MPIAMP_PAIRWISE(unpackhi_epi16, ab0, cd0);
    parts[2] = MPIAMP_PAIRWISE(unpacklo_epi16, ab1, cd1), parts[3] = MPIAMP_PAIRWISE(unpackhi_epi16, ab1, cd1);
}

// One vector's coefficients for a group of lines, four digits to a word.
template <int height>
struct Coefficients {
    std::int32_t high[height / 4], low[height / 4], start;
    float unit;
};

// Adds the lines times each vector's coefficients to its sum, in the order of `interleave`.
template <bool vnni, int height>
MPIAMP_INLINE void byte_combine(const std::int8_t* const* line, Index whole, const Coefficients<height>* __restrict all, int width,
                                Ahead ahead, float* __restrict sums, Index pitch) {
    for (Index j = 0; j < whole; j += vector_bytes) {
        Ints parts[height / 4][4];
#pragma GCC unroll 8
        for (int quad = 0; quad < height / 4; ++quad) interleave(line + 4 * quad, j, parts[quad]);
        ahead.fetch();
        for (int k = 0; k < width; ++k) {
            Ints upper[4] = {}, lower[4] = {};
#pragma GCC unroll 8
            for (int quad = 0; quad < height / 4; ++quad)
#pragma GCC unroll 4
                for (int p = 0; p < 4; ++p) {
                    upper[p] = add_products<vnni>(upper[p], parts[quad][p], Ints{} + all[k].high[quad]);
                    lower[p] = add_products<vnni>(lower[p], parts[quad][p], Ints{} + all[k].low[quad]);
                }
#pragma GCC unroll 4
            for (int p = 0; p < 4; ++p) {
                float* to = sums + k * pitch + j + p * lanes<float>;
                const Ints exact = (upper[p] << digit_bits) + lower[p] + all[k].start;
                store(to, load<float>(to) + all[k].unit * __builtin_convertvector(exact, Floats));
            }
        }
    }
}

// One vector is bound by memory, and takes few lines at a time. Several share the loads and shuffles of many.
template <bool vnni, bool several>
void byte_sweep(const Sweep& job) {
    constexpr int height = several ? 32 : 8, together = 1 + several;
    constexpr int tall = several && vector_bytes == 32 ? 2 : 4;  // More lines would not fit in the registers.
    const int width = several ? job.width : 1, padded = round_up(width, together);
    const Index length = job.lines.length, whole = length / vector_bytes * vector_bytes, pitch = round_up(length, 64) | 64;
    const Index own_bytes = round_up(padded * (pitch * sizeof(float) + height * sizeof(double) + sizeof(Coefficients<height>)), 64);
    auto* memory = static_cast<std::int8_t*>(scratch(job.threads * own_bytes + padded * (2 * pitch + sizeof(Digits))));
    std::int8_t* digits = memory + job.threads * own_bytes;
    auto* in = reinterpret_cast<Digits*>(digits + padded * 2 * pitch);
    const auto sums_of = [&](int thread) { return reinterpret_cast<float*>(memory + thread * own_bytes); };
    const auto convert = [&](int k) { in[k] = {job.in + k * length, whole, digits + 2 * k * pitch, digits + (2 * k + 1) * pitch}; };
    if (job.in && !several) convert(0);
#pragma omp parallel num_threads(job.threads)
    {
        float* sums = sums_of(omp_get_thread_num());
        double* values = reinterpret_cast<double*>(sums + padded * pitch);
        auto* coefficients = reinterpret_cast<Coefficients<height>*>(values + padded * height);
        if (job.out) __builtin_memset(sums, 0, width * pitch * sizeof(float));
        if (job.in && several) {
#pragma omp for
            for (int k = 0; k < width; ++k) convert(k);
        }
        // Groups are the same on any number of threads, and so is the rounding of their coefficients.
        const Share share((job.lines.count + height - 1) / height);
        for (Index first = share.begin * height; first < share.end * height; first += height) {
            const Group<std::int8_t, height> lines(job.lines, first, job.lines.count);
            const int halves = job.in && job.out ? 2 : 1;  // Each part of the work fetches its share of the next group.
            const std::int8_t* next = lines.line[0] + height * job.lines.stride;
            __builtin_memset(values, 0, height * padded * sizeof(double));
            if (job.in) {
                for (int r = 0; r < height; r += tall)
                    for (int k = 0; k < padded; k += together)
                        byte_dots<vnni, tall, together>(lines.line + r, whole, digits + 2 * k * pitch, pitch,
                                                        {next + r * whole / halves, k ? 0 : tall * vector_bytes / halves},
                                                        values + r * padded + k, padded);
                for (int r = 0; r < height; ++r)
                    for (int k = 0; k < width; ++k) {
                        double dot = (values[r * padded + k] - in[k].offset) * in[k].unit;
                        for (Index j = whole; j < length; ++j) dot += lines.line[r][j] * job.in[k * length + j];
                        values[r * width + k] = dot;
                    }
            }
            job.middle(job.context, omp_get_thread_num(), first, lines.count, values);
            bool any = false;
            for (int k = 0; job.out && k < width; ++k) {
                double own[height];
                for (int r = 0; r < height; ++r) any |= (own[r] = r < lines.count ? values[r * width + k] : 0) != 0;
                Coefficients<height>& to = coefficients[k];
                const Digits rounded(own, height, reinterpret_cast<std::int8_t*>(to.high), reinterpret_cast<std::int8_t*>(to.low));
                to.start = -static_cast<std::int32_t>(rounded.offset), to.unit = static_cast<float>(rounded.unit);
                for (int r = 0; r < lines.count; ++r)
                    for (Index j = whole; j < length; ++j) sums[k * pitch + j] += lines.line[r][j] * static_cast<float>(own[r]);
            }
            const Ahead ahead{next + (halves - 1) * height * whole / 2, height * vector_bytes / halves};
            if (any) byte_combine<vnni>(lines.line, whole, coefficients, width, ahead, sums, pitch);
        }
#pragma omp barrier
        const Share part((length + 3) / 4);
        for (int k = 0; job.out && k < width; ++k)
            for (Index j = 4 * part.begin; j < 4 * part.end; j += 4) {
                const Index within = j % vector_bytes;
                const Index from = j < whole ? j - within + within % 16 / 4 * lanes<float> + within / 16 * 4 : j;
                double four[4] = {};
                for (int thread = 0; thread < omp_get_num_threads(); ++thread)
                    for (int i = 0; i < 4; ++i) four[i] += sums_of(thread)[k * pitch + from + i];
                for (int i = 0; i < smaller<Index>(4, length - j); ++i) job.out[k * length + j + i] = four[i];
            }
    }
}

template <bool vnni>
void byte_sweep_of_width(const Sweep& job) {
    if (job.width == 2) return sweep_as<std::int8_t, float>(job);  // Integers gain nothing on it.
    job.width == 1 ? byte_sweep<vnni, false>(job) : byte_sweep<vnni, true>(job);
}

void single_sweep(const Sweep& job) {
#if MPIAMP_VECTOR_BYTES == 64
    if (__builtin_cpu_supports("avx512vnni")) return byte_sweep_of_width<true>(job);
#endif
    byte_sweep_of_width<false>(job);
}

#else
void single_sweep(const Sweep& job) { sweep_as<std::int8_t, float>(job); }
#endif
