// Vectors of this instruction set's width, and loads that widen what they read.

#define MPIAMP_INLINE [[gnu::always_inline]] inline

template <class T, int count>
struct VectorOf {
    typedef T type __attribute__((vector_size(count * sizeof(T))));
};

template <class Real>
constexpr int lanes = MPIAMP_VECTOR_BYTES / sizeof(Real);
template <class Real>
using Vector = typename VectorOf<Real, lanes<Real>>::type;
using Doubles = Vector<double>;
using Words = Vector<std::int64_t>;

template <class Real, class Stored>
MPIAMP_INLINE Vector<Real> load(const Stored* from) {
    typename VectorOf<Stored, lanes<Real>>::type stored;
    __builtin_memcpy(&stored, from, sizeof stored);
    return __builtin_convertvector(stored, Vector<Real>);
}

// GCC turns the generic widening into several steps, or into scalar code.
// The width decides, not __AVX512F__: a site's -march turns that on for every table.
#if MPIAMP_VECTOR_BYTES == 64
template <>
MPIAMP_INLINE Doubles load<double, float>(const float* from) {
    return _mm512_maskz_cvtps_pd(0xff, _mm256_loadu_ps(from));
}
template <>
MPIAMP_INLINE Doubles load<double, std::int8_t>(const std::int8_t* from) {
    return _mm512_maskz_cvtepi32_pd(0xff, _mm256_cvtepi8_epi32(_mm_loadu_si64(from)));
}
template <>
MPIAMP_INLINE Vector<float> load<float, std::int8_t>(const std::int8_t* from) {
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    return _mm512_maskz_cvtepi32_ps(0xffff, _mm512_maskz_cvtepi8_epi32(0xffff, bytes));
}
#elif MPIAMP_VECTOR_BYTES == 32
template <>
MPIAMP_INLINE Doubles load<double, float>(const float* from) {
    return _mm256_cvtps_pd(_mm_loadu_ps(from));
}
template <>
MPIAMP_INLINE Doubles load<double, std::int8_t>(const std::int8_t* from) {
    int bytes;
    __builtin_memcpy(&bytes, from, sizeof bytes);
    return _mm256_cvtepi32_pd(_mm_cvtepi8_epi32(_mm_cvtsi32_si128(bytes)));
}
template <>
MPIAMP_INLINE Vector<float> load<float, std::int8_t>(const std::int8_t* from) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(from)));
}
#endif

template <class Real>
MPIAMP_INLINE void store(Real* to, Vector<Real> value) {
    __builtin_memcpy(to, &value, sizeof value);
}

template <class V>
MPIAMP_INLINE double total(V vector) {
    constexpr int count = sizeof(V) / sizeof(vector[0]);
    for (int half = count / 2; half > 0; half /= 2)
        for (int lane = 0; lane < half; ++lane) vector[lane] += vector[lane + half];
    return vector[0];
}

template <class T>
MPIAMP_INLINE T smaller(T a, T b) {
    return a < b ? a : b;
}

template <class T>
MPIAMP_INLINE T larger(T a, T b) {
    return a > b ? a : b;
}

MPIAMP_INLINE Index round_up(Index value, Index step) { return (value + step - 1) / step * step; }

// The calling thread's share of `count` items.
struct Share {
    Index begin, end;
    explicit Share(Index count)
        : begin(count * omp_get_thread_num() / omp_get_num_threads()),
          end(count * (omp_get_thread_num() + 1) / omp_get_num_threads()) {}
};

// Lines that are streamed side by side, which keeps more reads in flight than one line does.
// Past `end` the last line repeats, so that no loop needs a remainder.
template <class Stored, int group>
struct Group {
    const Stored* line[group];
    int count;
    Group(const Lines& lines, Index first, Index end) : count(smaller<Index>(group, end - first)) {
        for (int r = 0; r < group; ++r)
            line[r] = static_cast<const Stored*>(lines.data) + smaller(first + r, end - 1) * lines.stride;
    }
};
