// The fused sweep of one vector on the 8-bit copy, by integer multiply-adds.
//
// Entries are made unsigned by adding 128, which is taken out of the sums again. A vector is scaled to 14 bits
// and split into two digits of 7, so that no pair of products overflows 16 bits.
#if MPIAMP_VECTOR_BYTES >= 32

using Ints = Vector<std::int32_t>;
using Floats = Vector<float>;
constexpr int byte_group = 8, digit_bits = 7, vector_bytes = MPIAMP_VECTOR_BYTES;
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

template <bool vnni>
void byte_dots(const Group<std::int8_t, byte_group>& lines, Index whole, const std::int8_t* high, const std::int8_t* low, Ahead ahead, double* dots) {
    for (Index first = 0; first < whole; first += steps_without_overflow * vector_bytes)
        for (int half = 0; half < byte_group; half += 4) {  // More lines would not fit in 16 registers.
            Ints upper[4] = {}, lower[4] = {};
            for (Index j = first; j < smaller(whole, first + steps_without_overflow * vector_bytes); j += vector_bytes) {
                ahead.fetch();
                const Ints h = load_bytes(high + j), l = load_bytes(low + j);
#pragma GCC unroll 4
                for (int r = 0; r < 4; ++r) {
                    const Ints entries = load_unsigned(lines.line[half + r] + j);
                    upper[r] = add_products<vnni>(upper[r], entries, h), lower[r] = add_products<vnni>(lower[r], entries, l);
                }
            }
            for (int r = 0; r < 4; ++r) {
                Index sum = 0;
                for (int lane = 0; lane < lanes<float>; ++lane) sum += Index{upper[r][lane]} * (1 << digit_bits) + lower[r][lane];
                dots[half + r] += sum;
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

// Adds the lines times their coefficients to `sum`, in the order of `interleave`.
template <bool vnni>
void byte_combine(const Group<std::int8_t, byte_group>& lines, Index whole, const double* coefficients, Ahead ahead, float* sum) {
    std::int32_t high[2], low[2];
    const Digits digits(coefficients, byte_group, reinterpret_cast<std::int8_t*>(high), reinterpret_cast<std::int8_t*>(low));
    const Ints h0 = Ints{} + high[0], h1 = Ints{} + high[1], l0 = Ints{} + low[0], l1 = Ints{} + low[1];
    const Ints start = Ints{} - static_cast<std::int32_t>(digits.offset);
    const auto unit = static_cast<float>(digits.unit);
    for (Index j = 0; j < whole; j += vector_bytes) {
        Ints first[4], second[4];
        interleave(lines.line, j, first), interleave(lines.line + 4, j, second);
        ahead.fetch(), ahead.fetch();
#pragma GCC unroll 4
        for (int p = 0; p < 4; ++p) {
            const Ints upper = add_products<vnni>(add_products<vnni>(Ints{}, first[p], h0), second[p], h1);
            const Ints all = add_products<vnni>(add_products<vnni>(start + (upper << digit_bits), first[p], l0), second[p], l1);
            float* to = sum + j + p * lanes<float>;
            store(to, load<float>(to) + unit * __builtin_convertvector(all, Floats));
        }
    }
}

template <bool vnni>
void byte_sweep(const Sweep& job) {
    const Index length = job.lines.length, whole = length / vector_bytes * vector_bytes, pitch = round_up(length, 64);
    auto* high = static_cast<std::int8_t*>(scratch(pitch * (2 + job.threads * sizeof(float))));
    std::int8_t* low = high + pitch;
    float* sums = reinterpret_cast<float*>(low + pitch);
    const Digits in(job.in, job.in ? whole : 0, high, low);
#pragma omp parallel num_threads(job.threads)
    {
        float* sum = sums + pitch * omp_get_thread_num();
        if (job.out) __builtin_memset(sum, 0, length * sizeof(float));
        // Groups are the same on any number of threads, and so is the rounding of their coefficients.
        const Share share((job.lines.count + byte_group - 1) / byte_group);
        for (Index first = share.begin * byte_group; first < share.end * byte_group; first += byte_group) {
            const Group<std::int8_t, byte_group> lines(job.lines, first, job.lines.count);
            double values[byte_group] = {};
            const bool both = job.in && job.out;
            const Ahead ahead{lines.line[0] + byte_group * job.lines.stride, (both ? 2 : 4) * vector_bytes};
            if (job.in) {
                byte_dots<vnni>(lines, whole, high, low, ahead, values);
                for (int r = 0; r < byte_group; ++r) {
                    values[r] = (values[r] - in.offset) * in.unit;
                    for (Index j = whole; j < length; ++j) values[r] += lines.line[r][j] * job.in[j];
                }
            }
            job.middle(job.context, omp_get_thread_num(), first, lines.count, values);
            bool any = false;
            for (int r = 0; r < byte_group; ++r) any |= (values[r] = r < lines.count ? values[r] : 0) != 0;
            if (!(job.out && any)) continue;
            byte_combine<vnni>(lines, whole, values, {ahead.at + both * 4 * whole, ahead.step}, sum);
            for (int r = 0; r < byte_group; ++r)
                for (Index j = whole; j < length; ++j) sum[j] += lines.line[r][j] * static_cast<float>(values[r]);
        }
#pragma omp barrier
        const Share part(job.out ? (length + 3) / 4 : 0);
        for (Index j = 4 * part.begin; j < 4 * part.end; j += 4) {
            const Index within = j % vector_bytes;
            const Index from = j < whole ? j - within + within % 16 / 4 * lanes<float> + within / 16 * 4 : j;
            double four[4] = {};
            for (int thread = 0; thread < omp_get_num_threads(); ++thread)
                for (int k = 0; k < 4; ++k) four[k] += sums[pitch * thread + from + k];
            for (int k = 0; k < smaller<Index>(4, length - j); ++k) job.out[j + k] = four[k];
        }
    }
}

void single_sweep(const Sweep& job) {
#if MPIAMP_VECTOR_BYTES == 64
    if (__builtin_cpu_supports("avx512vnni")) return byte_sweep<true>(job);
#endif
    byte_sweep<false>(job);
}

#else
void single_sweep(const Sweep& job) { narrow_sweep<std::int8_t, float, 1>(job); }
#endif
