// The first pass over A: column statistics, A^T y and the 8-bit copy, all from one read.

constexpr int stretch = 16;  // entries of a line per step
constexpr int stretch_vectors = stretch / lanes<double>;

// Rounds scaled entries to int8, and remembers the largest before clipping.
class Quantiser {
  public:
    MPIAMP_INLINE void one(double scaled, std::int8_t* to) {
        peak_ = larger(peak_, __builtin_fabs(scaled));
        const double clipped = smaller(larger(scaled, -128.0), 127.0);
        *to = static_cast<std::int8_t>(clipped + __builtin_copysign(0.5, clipped));
    }

#if MPIAMP_VECTOR_BYTES == 64
    MPIAMP_INLINE void many(const Doubles (&scaled)[stretch_vectors], std::int8_t* to) {
        constexpr double rounder = 0x1.8p52;  // The sum has the nearest integer in its low half.
        const __m512i lows = _mm512_set_epi32(30, 28, 26, 24, 22, 20, 18, 16, 14, 12, 10, 8, 6, 4, 2, 0);
        const __m512i whole = _mm512_permutex2var_epi32((__m512i)(scaled[0] + rounder), lows, (__m512i)(scaled[1] + rounder));
        peaks_ = _mm512_maskz_max_epu32(0xffff, peaks_, _mm512_maskz_abs_epi32(0xffff, whole));
        _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_maskz_cvtsepi32_epi8(0xffff, whole));
    }

    MPIAMP_INLINE double peak() const {
        double top = peak_;
        for (int lane = 0; lane < stretch; ++lane) top = larger<double>(top, ((Vector<std::uint32_t>)peaks_)[lane]);
        return top;
    }

  private:
    __m512i peaks_ = _mm512_setzero_si512();
#elif MPIAMP_VECTOR_BYTES == 32
    MPIAMP_INLINE void many(const Doubles (&scaled)[stretch_vectors], std::int8_t* to) {
        __m256d quarters[4];
        __builtin_memcpy(quarters, scaled, sizeof quarters);
        const __m128i low = _mm_packs_epi32(_mm256_cvtpd_epi32(quarters[0]), _mm256_cvtpd_epi32(quarters[1]));
        const __m128i high = _mm_packs_epi32(_mm256_cvtpd_epi32(quarters[2]), _mm256_cvtpd_epi32(quarters[3]));
        peaks_ = _mm_max_epu16(peaks_, _mm_max_epu16(_mm_abs_epi16(low), _mm_abs_epi16(high)));
        _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm_packs_epi16(low, high));
    }

    MPIAMP_INLINE double peak() const {
        const int complement = _mm_extract_epi16(_mm_minpos_epu16(~peaks_), 0);
        return larger<double>(peak_, 0xffff - complement);
    }

  private:
    __m128i peaks_ = _mm_setzero_si128();
#else
    MPIAMP_INLINE void many(const Doubles (&scaled)[stretch_vectors], std::int8_t* to) {
        for (int j = 0; j < stretch; ++j) one(scaled[j / lanes<double>][j % lanes<double>], to + j);
    }

    MPIAMP_INLINE double peak() const { return peak_; }

  private:
#endif
    double peak_ = 0;
};

// Adds `count` rows from `first` on, from column `begin` to `end`, to the thread's own sum, squares and correlation.
template <int count, bool copying, class Stored>
void survey_rows(const Survey& job, Index first, Index begin, Index end, double* sum, double* squares, double* correlation) {
    const Index length = job.lines.length, stride = job.lines.stride;
    const Stored* rows = static_cast<const Stored*>(job.lines.data) + first * stride;
    const double *pivot = job.pivot, *gain = job.gain;
    std::int8_t* copy = copying ? job.copy + first * length : nullptr;
    double y[count];
    for (int r = 0; r < count; ++r) y[r] = job.y[first + r];
    Quantiser quantiser;

    Index j = begin;
    for (; j + stretch <= end; j += stretch) {
        for (int r = 0; r < count; ++r)
            for (Index within = 0; within < stretch; within += 64 / sizeof(Stored))
                __builtin_prefetch(rows + r * stride + j + within + 512 / sizeof(Stored));
        for (Index at = j; at < j + stretch; at += lanes<double>) {
            Doubles s = load<double>(sum + at), q = load<double>(squares + at), c = load<double>(correlation + at);
            const Doubles centre = load<double>(pivot + at);
            for (int r = 0; r < count; ++r) {
                const Doubles entries = load<double>(rows + r * stride + at), offset = entries - centre;
                s += offset;
                q += offset * offset;
                c += entries * y[r];
            }
            store(sum + at, s), store(squares + at, q), store(correlation + at, c);
        }
        for (int r = 0; copying && r < count; ++r) {
            Doubles scaled[stretch_vectors];
            for (int v = 0; v < stretch_vectors; ++v)
                scaled[v] = load<double>(rows + r * stride + j + v * lanes<double>) * load<double>(gain + j + v * lanes<double>);
            quantiser.many(scaled, copy + r * length + j);
            __builtin_prefetch(copy + r * length + j + 128, 1);
        }
    }
    for (; j < end; ++j)
        for (int r = 0; r < count; ++r) {
            const double entry = rows[r * stride + j], offset = entry - pivot[j];
            sum[j] += offset, squares[j] += offset * offset, correlation[j] += entry * y[r];
            if (copying) quantiser.one(entry * gain[j], copy + r * length + j);
        }
    if (copying) job.peak[first] = larger(job.peak[first], quantiser.peak());
}

// `count` columns. The real and imaginary parts of a complex one alternate, and count as two real columns.
template <int count, bool copying, class Stored>
void survey_columns(const Survey& job, Index first) {
    const Index length = job.lines.length, stride = job.lines.stride;
    const int parts = job.pairs ? 2 : 1;
    const Stored* columns = static_cast<const Stored*>(job.lines.data) + first * stride;
    const double *pivot = job.pivot + first * parts, *y = job.y;
    std::int8_t* copy = copying ? job.copy + first * length : nullptr;
    Doubles centre[count] = {}, s[count] = {}, q[count] = {}, c[count] = {};
    double gain[count];
    for (int r = 0; r < count; ++r) {
        double repeated[lanes<double>];
        for (int lane = 0; lane < lanes<double>; ++lane) repeated[lane] = pivot[r * parts + lane % parts];
        centre[r] = load<double>(repeated);
        gain[r] = copying ? job.gain[(first + r) * parts] : 0;
    }
    Quantiser quantiser;

    Index j = 0;
    for (; j + stretch <= length; j += stretch)
#pragma GCC unroll 4
        for (int r = 0; r < count; ++r) {
            Doubles scaled[stretch_vectors];
            for (int v = 0; v < stretch_vectors; ++v) {
                const Index at = j + v * lanes<double>;
                const Doubles entries = load<double>(columns + r * stride + at), offset = entries - centre[r];
                s[r] += offset;
                q[r] += offset * offset;
                c[r] += entries * load<double>(y + at);
                scaled[v] = entries * gain[r];
            }
            if (copying) quantiser.many(scaled, copy + r * length + j);
        }
    for (int r = 0; r < count; ++r) {
        const Index own = (first + r) * parts;
        for (int lane = 0; lane < lanes<double>; ++lane) {
            const Index to = own + lane % parts;
            job.sum[to] += s[r][lane], job.squares[to] += q[r][lane], job.correlation[to] += c[r][lane];
        }
        for (Index rest = j; rest < length; ++rest) {
            const Index to = own + rest % parts;
            const double entry = columns[r * stride + rest], offset = entry - job.pivot[to];
            job.sum[to] += offset, job.squares[to] += offset * offset, job.correlation[to] += entry * y[rest];
            if (copying) quantiser.one(entry * gain[r], copy + r * length + rest);
        }
    }
    if (copying) job.peak[first] = quantiser.peak();
}

template <class Stored, bool copying>
void survey_lines(const Survey& job) {
    constexpr int rows = 8, columns = 4;  // at a time
    constexpr Index widest_tile = 12288;  // The five vectors of so many columns stay in the second-level cache.
    const Index length = job.lines.length, pitch = round_up(length, 32);
    double* memory = static_cast<double*>(scratch(job.lines_are_rows * 3 * pitch * job.threads * sizeof(double)));
#pragma omp parallel num_threads(job.threads)
    {
        const Share share(job.lines.count), part(length);
        Index line = share.begin;
        if (job.lines_are_rows) {
            double* own = memory + 3 * pitch * omp_get_thread_num();
            __builtin_memset(own, 0, 3 * pitch * sizeof(double));
            const Index tile = round_up(length / (length / widest_tile + 1) + 1, 64);
            for (Index begin = 0; begin < length; begin += tile) {
                const Index end = smaller(begin + tile, length);
                for (line = share.begin; line + rows <= share.end; line += rows)
                    survey_rows<rows, copying, Stored>(job, line, begin, end, own, own + pitch, own + 2 * pitch);
                for (; line < share.end; ++line) survey_rows<1, copying, Stored>(job, line, begin, end, own, own + pitch, own + 2 * pitch);
            }
#pragma omp barrier
            for (int thread = 0; thread < omp_get_num_threads(); ++thread)
                for (Index j = part.begin; j < part.end; ++j) {
                    const double* theirs = memory + 3 * pitch * thread + j;
                    job.sum[j] += theirs[0], job.squares[j] += theirs[pitch], job.correlation[j] += theirs[2 * pitch];
                }
        } else {
            for (; line + columns <= share.end; line += columns) survey_columns<columns, copying, Stored>(job, line);
            for (; line < share.end; ++line) survey_columns<1, copying, Stored>(job, line);
        }
    }
}

template <class Stored>
void survey_as(const Survey& job) {
    job.copy ? survey_lines<Stored, true>(job) : survey_lines<Stored, false>(job);
}
