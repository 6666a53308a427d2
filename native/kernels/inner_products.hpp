// Gram matrices and their like, on the kernels' threads. Those of BLAS would spin against them.

// Vectors are packed side by side in bands, with three registers of each entry. `Real` is the precision of the products.
template <class Real>
constexpr int band_of = 3 * lanes<Real>;
constexpr Index slab = 256;  // Entries at a time, so that a band stays in the first-level cache.
constexpr int tile_rows = lanes<double>;  // With their sums they fill the registers.

// The entries from `first` on of one band, padded with zeros.
template <class Real>
void pack_band(const Strided& from, Index number, Index first, Index depth, Real* to) {
    constexpr int band = band_of<Real>;
    const Index count = smaller<Index>(band, from.count - number * band);
    const double* data = from.data + number * band * from.between + first * from.within;
    if (count < band) __builtin_memset(to, 0, depth * band * sizeof(Real));
    if (from.between == 1 && count == band)
        for (Index t = 0; t < depth; ++t)
            for (Index r = 0; r < band; ++r) to[t * band + r] = data[r + t * from.within];
    else
        for (Index r = 0; r < count; ++r)
            for (Index t = 0; t < depth; ++t) to[t * band + r] = data[r * from.between + t * from.within];
}

// Sets or adds to `rows` x `columns` products, from up to `tile_rows` vectors at `a` and the band at `b`.
template <class Real, int registers = 3>
MPIAMP_INLINE void multiply_bands(const Real* a, const Real* b, Index depth, Index rows, Index columns, bool adds, double* out, Index pitch) {
    constexpr int band = registers * lanes<Real>;
    Vector<Real> sums[tile_rows][registers] = {};
    for (Index t = 0; t < depth; ++t, a += band, b += band) {
#pragma GCC unroll 8
        for (int r = 0; r < tile_rows; ++r)
#pragma GCC unroll 3
            for (int part = 0; part < registers; ++part) sums[r][part] += a[r] * load<Real>(b + part * lanes<Real>);
    }
    Real tile[tile_rows][band];
#pragma GCC unroll 8
    for (int r = 0; r < tile_rows; ++r)
        for (int part = 0; part < registers; ++part) store(tile[r] + part * lanes<Real>, sums[r][part]);
    for (Index r = 0; r < rows; ++r)
        for (Index c = 0; c < columns; ++c) out[r * pitch + c] = tile[r][c] + (adds ? out[r * pitch + c] : 0);
}

template <class Real>
void inner_products(const Strided& a, const Strided& b, Index length, bool adds, double* out, Index pitch, int threads) {
    constexpr Index band = band_of<Real>, bands_in_cache = 1536 / sizeof(Real) / band;
    const bool symmetric = a.data == b.data && a.count == b.count && a.between == b.between && a.within == b.within;
    const Index a_bands = round_up(a.count, band) / band, b_bands = round_up(b.count, band) / band, size = slab * band;
    const Index own_bands = symmetric ? 0 : a_bands;
    Real* packed_a = static_cast<Real*>(scratch((own_bands + b_bands) * size * sizeof(Real)));
    Real* packed_b = packed_a + own_bands * size;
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
                    for (Index i = larger(top, symmetric * j) * band; i < smaller(end * band, a.count); i += tile_rows)
                        multiply_bands(packed_a + i / band * size + i % band, packed_b + j * size, depth,
                                       smaller<Index>(tile_rows, a.count - i), smaller<Index>(band, b.count - j * band),
                                       adds || first > 0, out + i * pitch + j * band, pitch);
            }
#pragma omp barrier
        }
#pragma omp for schedule(dynamic)
        for (Index top = 0; top < symmetric * a.count; top += band)
            for (Index j = top + band; j < b.count; ++j)
                for (Index i = top; i < top + band; ++i) out[i * pitch + j] = out[j * pitch + i];
    }
}
