// Gram matrices and their like, on the kernels' threads. Those of BLAS would spin against them.

constexpr int band = 3 * lanes<double>;  // Vectors that are packed side by side: three registers of each entry.
constexpr Index slab = 256;              // Entries at a time, so that a band stays in the first-level cache.
constexpr Index bands_in_cache = 192 / band;

// The entries from `first` on of one band, padded with zeros.
void pack_band(const Strided& from, Index number, Index first, Index depth, double* to) {
    const Index count = smaller<Index>(band, from.count - number * band);
    const double* data = from.data + number * band * from.between + first * from.within;
    if (count < band) __builtin_memset(to, 0, depth * band * sizeof(double));
    if (from.between == 1 && count == band)
        for (Index t = 0; t < depth; ++t) __builtin_memcpy(to + t * band, data + t * from.within, band * sizeof(double));
    else
        for (Index t = 0; t < depth; ++t)
            for (Index r = 0; r < count; ++r) to[t * band + r] = data[r * from.between + t * from.within];
}

// Sets or adds to `rows` x `columns` products, from up to a register of vectors at `a` and the band at `b`.
MPIAMP_INLINE void multiply_bands(const double* a, const double* b, Index depth, Index rows, Index columns, bool adds, double* out, Index pitch) {
    Doubles sums[lanes<double>][3] = {};
    for (Index t = 0; t < depth; ++t, a += band, b += band) {
        const Doubles first = load<double>(b), second = load<double>(b + lanes<double>), third = load<double>(b + 2 * lanes<double>);
#pragma GCC unroll 8
        for (int r = 0; r < lanes<double>; ++r) sums[r][0] += a[r] * first, sums[r][1] += a[r] * second, sums[r][2] += a[r] * third;
    }
    double tile[lanes<double>][band];
#pragma GCC unroll 8
    for (int r = 0; r < lanes<double>; ++r)
        for (int part = 0; part < 3; ++part) store(tile[r] + part * lanes<double>, sums[r][part]);
    for (Index r = 0; r < rows; ++r)
        for (Index c = 0; c < columns; ++c) out[r * pitch + c] = tile[r][c] + (adds ? out[r * pitch + c] : 0);
}

void inner_products(const Strided& a, const Strided& b, Index length, double* out, int threads) {
    const bool symmetric = a.data == b.data && a.count == b.count && a.between == b.between && a.within == b.within;
    const Index a_bands = round_up(a.count, band) / band, b_bands = round_up(b.count, band) / band, size = slab * band;
    const Index own_bands = symmetric ? 0 : a_bands;
    double* packed_a = static_cast<double*>(scratch((own_bands + b_bands) * size * sizeof(double)));
    double* packed_b = packed_a + own_bands * size;
#pragma omp parallel num_threads(threads)
    {
        for (Index first = 0; first < length; first += slab) {
            const Index depth = smaller(slab, length - first);
#pragma omp for
            for (Index each = 0; each < own_bands + b_bands; ++each)
                pack_band(each < own_bands ? a : b, each < own_bands ? each : each - own_bands, first, depth, packed_a + each * size);
            for (Index top = 0; top < a_bands; top += bands_in_cache) {
                const Index end = smaller(top + bands_in_cache, a_bands);
#pragma omp for schedule(dynamic) nowait
                for (Index j = 0; j < (symmetric ? end : b_bands); ++j)
                    for (Index i = larger(top, symmetric * j) * band; i < smaller(end * band, a.count); i += lanes<double>)
                        multiply_bands(packed_a + i / band * size + i % band, packed_b + j * size, depth,
                                       smaller<Index>(lanes<double>, a.count - i), smaller<Index>(band, b.count - j * band),
                                       first > 0, out + i * b.count + j * band, b.count);
            }
#pragma omp barrier
        }
#pragma omp for schedule(dynamic)
        for (Index top = 0; top < symmetric * a.count; top += band)
            for (Index j = top + band; j < b.count; ++j)
                for (Index i = top; i < top + band; ++i) out[i * b.count + j] = out[j * b.count + i];
    }
}
