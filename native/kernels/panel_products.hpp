// The products between neighbouring columns of a centred matrix, from one read of its entries.

constexpr Index panel_slab = 128;  // Rows at a time, so that two bands stay in the first-level cache.

// Entries `first` to `first + count` of one line, each less its offset and times its factors.
template <class Real, class Stored>
MPIAMP_INLINE void centre_line(const Centred& matrix, Index line, Index first, Index count, Real* __restrict to) {
    constexpr Index piece = 128;
    const Lines& lines = matrix.lines;
    const Stored* entries = static_cast<const Stored*>(lines.data) + line * lines.stride + first;
    // A run ends before the processor would read ahead, so a later line is asked for.
    for (Index j = 0; j < count; j += 64 / sizeof(Stored)) __builtin_prefetch(entries + 2 * lines.stride + j, 0, 2);
    const double factor = matrix.line_factors[line], *across = matrix.entry_factors + first, *right = matrix.right + first;
    if (matrix.rank <= 1) {
        const double left = matrix.rank ? matrix.left[line] : 0, *__restrict row = matrix.rank ? right : across;
        for (Index j = 0; j < count; ++j) to[j] = (entries[j] - left * row[j]) * factor * across[j];
        return;
    }
    for (Index start = 0; start < count; start += piece) {
        const Index size = smaller(piece, count - start);
        double rest[piece];
        for (Index j = 0; j < size; ++j) rest[j] = entries[start + j];
        for (Index k = 0; k < matrix.rank; ++k) {
            const double left = matrix.left[k * lines.count + line], *row = right + k * lines.length + start;
            for (Index j = 0; j < size; ++j) rest[j] -= left * row[j];
        }
        for (Index j = 0; j < size; ++j) to[start + j] = rest[j] * factor * across[start + j];
    }
}

// `depth` rows from `top` on, of `width` columns from `first` on, in bands of two registers. `line` is a buffer.
template <class Real, class Stored>
void pack_centred(const Centred& matrix, Index top, Index depth, Index first, Index width, Real* line, Real* packed) {
    constexpr Index band = 2 * lanes<Real>, size = panel_slab * band;
    if (matrix.lines_are_rows) {
        for (Index t = 0; t < depth; ++t) {
            centre_line<Real, Stored>(matrix, top + t, first, width, line);
            for (Index j = 0; j < width; j += band) __builtin_memcpy(packed + j / band * size + t * band, line + j, band * sizeof(Real));
        }
        return;
    }
    for (Index j = 0; j < width; ++j) {
        centre_line<Real, Stored>(matrix, first + j, top, depth, line);
        Real* to = packed + j / band * size + j % band;
        for (Index t = 0; t < depth; ++t) to[t * band] = line[t];
    }
}

template <class Real>
void strip_products(const Centred& matrix, Index first, Index count, const Index* reach, Index pitch, double* out) {
    constexpr Index band = 2 * lanes<Real>, size = panel_slab * band;
    const Index rows = matrix.lines_are_rows ? matrix.lines.count : matrix.lines.length, width = reach[count - 1] - first;
    const Index bands = round_up(width, band) / band, length = bands * size + bands * band + panel_slab;
    Real* packed = static_cast<Real*>(__builtin_memset(scratch(length * sizeof(Real)), 0, length * sizeof(Real)));
    const Storage storage = matrix.lines.storage;
    const auto pack = storage == Storage::float64 ? pack_centred<Real, double> : storage == Storage::float32 ? pack_centred<Real, float> : pack_centred<Real, std::int8_t>;
    for (Index top = 0; top < rows; top += panel_slab) {
        const Index depth = smaller(panel_slab, rows - top);
        pack(matrix, top, depth, first, width, packed + bands * size, packed);
        for (Index j = 0; j < width; j += band)
            for (Index i = 0; i < smaller(count, j + band); i += tile_rows)
                if (first + j < reach[smaller<Index>(i + tile_rows, count) - 1])
                    multiply_bands<Real, 2>(packed + i / band * size + i % band, packed + j / band * size, depth, tile_rows, band, true,
                                            out + i * pitch + j, pitch);
    }
}
