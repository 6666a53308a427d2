// The fused sweep for many vectors, where arithmetic sets the pace. The vectors lie across the lanes.

constexpr int tile_height = 6;
constexpr int tile_width = 2 * lanes<double>;
constexpr int panel_lines = 8 * tile_height;  // Combined while still in the last-level cache.
constexpr int slab_length = 16 * tile_height;  // So much of `in` stays in the first-level cache.

// c[r][:] += sum over t of a[r a_row + t a_step] b[t][:], for `height` rows. b and c have rows of `pitch`.
// Each step also prefetches at `ahead`, which moves on by `ahead_step`.
template <int height, class Stored>
MPIAMP_INLINE void multiply_tile(const Stored* a, Index a_row, Index a_step, Index steps, const double* b,
                                 double* c, Index pitch, const char* ahead, Index ahead_step) {
    Doubles left[height], right[height];
    for (int r = 0; r < height; ++r) {
        left[r] = load<double>(c + r * pitch);
        right[r] = load<double>(c + r * pitch + lanes<double>);
    }
#pragma GCC unroll 2
    for (Index t = 0; t < steps; ++t, a += a_step, b += pitch, ahead += ahead_step) {
        __builtin_prefetch(ahead, 0, 2);
        const Doubles b_left = load<double>(b), b_right = load<double>(b + lanes<double>);
        for (int r = 0; r < height; ++r) {
            const double entry = a[r * a_row];
            left[r] += entry * b_left;
            right[r] += entry * b_right;
        }
    }
    for (int r = 0; r < height; ++r) {
        store(c + r * pitch, left[r]);
        store(c + r * pitch + lanes<double>, right[r]);
    }
}

// c += a b, where a is rows x steps. With `upcoming`, that many bytes from there on are prefetched.
template <class Stored>
void multiply(const Stored* a, Index a_row, Index a_step, Index rows, Index steps, const double* b, double* c,
              Index pitch, const char* upcoming, Index upcoming_bytes) {
    const Index tiles = larger<Index>(1, rows / tile_height * (pitch / tile_width));
    const Index ahead_step = upcoming_bytes / (tiles * steps) + (upcoming_bytes > 0);
    Index r = 0;
    for (; r + tile_height <= rows; r += tile_height)
        for (Index k = 0; k < pitch; k += tile_width, upcoming += ahead_step * steps)
            multiply_tile<tile_height>(a + r * a_row, a_row, a_step, steps, b + k, c + r * pitch + k, pitch,
                                       upcoming, ahead_step);
    for (; r < rows; ++r)
        for (Index k = 0; k < pitch; k += tile_width)
            multiply_tile<1>(a + r * a_row, a_row, a_step, steps, b + k, c + r * pitch + k, pitch, upcoming, 0);
}

template <class Stored>
void wide_sweep(const Sweep& job) {
    const Index length = job.lines.length, stride = job.lines.stride, width = job.width;
    const Index pitch = round_up(width, tile_width), size = length * pitch, own_size = size + 2 * panel_lines * pitch;
    double* in = static_cast<double*>(scratch((size + own_size * job.threads) * sizeof(double)));
#pragma omp parallel num_threads(job.threads)
    {
        const Share part(length), share(job.lines.count);
        for (Index j = part.begin; job.in && j < part.end; ++j)
            for (Index k = 0; k < pitch; ++k) in[j * pitch + k] = k < width ? job.in[k * length + j] : 0;
        double *sum = in + size + own_size * omp_get_thread_num(), *padded = sum + size;
        double* values = padded + panel_lines * pitch;
        if (job.out) __builtin_memset(sum, 0, size * sizeof(double));
#pragma omp barrier
        for (Index first = share.begin; first < share.end; first += panel_lines) {
            const int count = smaller<Index>(panel_lines, share.end - first);
            const Stored* panel = static_cast<const Stored*>(job.lines.data) + first * stride;
            const char* next_panel = reinterpret_cast<const char*>(panel + count * stride);
            __builtin_memset(padded, 0, count * pitch * sizeof(double));
            for (Index j = 0; job.in && j < length; j += slab_length)
                multiply(panel + j, stride, 1, count, smaller<Index>(slab_length, length - j), in + j * pitch,
                         padded, pitch, next_panel, 0);
            for (int r = 0; r < count; ++r) __builtin_memcpy(values + r * width, padded + r * pitch, width * sizeof(double));
            job.middle(job.context, omp_get_thread_num(), first, count, values);
            if (!job.out) continue;
            for (int r = 0; r < count; ++r) __builtin_memcpy(padded + r * pitch, values + r * width, width * sizeof(double));
            multiply(panel, 1, stride, length, count, padded, sum, pitch, next_panel, count * stride * sizeof(Stored));
        }
#pragma omp barrier
        for (Index j = part.begin; job.out && j < part.end; ++j)
            for (Index k = 0; k < width; ++k) {
                double value = 0;
                for (int thread = 0; thread < omp_get_num_threads(); ++thread)
                    value += in[size + own_size * thread + j * pitch + k];
                job.out[k * length + j] = value;
            }
    }
}
