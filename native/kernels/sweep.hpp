// The fused sweep for one or two vectors, where memory sets the pace.

template <class Real, int width>
struct Operands {
    const Real* in;  // width x pitch, as is `sum`
    Real* sum;
    Index length, pitch;
};

// Takes the dot products of `next` while it adds up `previous`. The first streams from memory and the
// second from cache, so doing both in one loop keeps the memory bus busy throughout.
// `values` brings previous's coefficients, and takes away next's dot products.
template <bool dots, bool combine, class Stored, int group, class Real, int width>
void advance(const Group<Stored, group> next, const Group<Stored, group> previous, const Operands<Real, width> at,
             double* values) {
    Real coefficient[group][width] = {};
    Vector<Real> dot[group][width] = {};
    if (combine)
        for (int r = 0; r < previous.count; ++r)
            for (int k = 0; k < width; ++k) coefficient[r][k] = values[r * width + k];

    const auto one_vector = [&](Index j) __attribute__((always_inline)) {
        if (dots)
            for (int r = 0; r < group; ++r) {
                const auto entries = load<Real>(next.line[r] + j);
                for (int k = 0; k < width; ++k) dot[r][k] += entries * load<Real>(at.in + k * at.pitch + j);
            }
        if (combine) {
            Vector<Real> sum[width];
            for (int k = 0; k < width; ++k) sum[k] = load<Real>(at.sum + k * at.pitch + j);
            for (int r = 0; r < group; ++r) {
                const auto entries = load<Real>(previous.line[r] + j);
                for (int k = 0; k < width; ++k) sum[k] += entries * coefficient[r][k];
            }
            for (int k = 0; k < width; ++k) store(at.sum + k * at.pitch + j, sum[k]);
        }
    };
    // The rereads of `previous` hold up the processor's own prefetching, so each cache line asks for a later one.
    // With int8 it is arithmetic that sets the pace.
    constexpr Index cache_line = 64 / sizeof(Stored);
    Index j = 0;
    if (dots && combine && sizeof(Stored) > 1)
        for (; j + cache_line <= at.length; j += cache_line) {
            for (int r = 0; r < group; ++r) __builtin_prefetch(next.line[r] + j + 4 * cache_line);
            for (Index within = 0; within < cache_line; within += lanes<Real>) one_vector(j + within);
        }
    for (; j + lanes<Real> <= at.length; j += lanes<Real>) one_vector(j);

    for (int r = 0; r < group; ++r)
        for (int k = 0; k < width; ++k) {
            double value = total(dot[r][k]);
            for (Index rest = j; rest < at.length; ++rest) {
                if (dots) value += next.line[r][rest] * at.in[k * at.pitch + rest];
                if (combine) at.sum[k * at.pitch + rest] += previous.line[r][rest] * coefficient[r][k];
            }
            values[r * width + k] = value;
        }
}

template <class Stored, class Real, int width>
void sweep_share(const Sweep& job, Share share, const Operands<Real, width> at) {
    if (share.begin == share.end) return;
    // More lines spread the traffic of `in` and `sum`, until 16 registers no longer hold their operands.
    constexpr int group = width == 1 && sizeof(Stored) > 1 ? 6 : 4;
    double values[group * width] = {};
    Group<Stored, group> previous(job.lines, share.begin, share.end);
    bool pending = false;
    for (Index first = share.begin; first < share.end; first += group) {
        const Group<Stored, group> next(job.lines, first, share.end);
        if (job.in && pending) advance<true, true>(next, previous, at, values);
        else if (job.in) advance<true, false>(next, previous, at, values);
        else if (pending) advance<false, true>(next, previous, at, values);
        job.middle(job.context, omp_get_thread_num(), first, next.count, values);
        pending = false;
        for (int v = 0; v < next.count * width; ++v) pending |= job.out && values[v] != 0;
        previous = next;
    }
    if (pending) advance<false, true>(previous, previous, at, values);
}

template <class Stored, class Real, int width>
void narrow_sweep(const Sweep& job) {
    const Index length = job.lines.length, pitch = round_up(length, 32), size = width * pitch;
    // Every thread has its own copy of `in`, in the precision of the sums and in its own cache.
    Real* memory = static_cast<Real*>(scratch(2 * size * job.threads * sizeof(Real)));
#pragma omp parallel num_threads(job.threads)
    {
        Real *in = memory + 2 * size * omp_get_thread_num(), *sum = in + size;
        for (int k = 0; job.in && k < width; ++k)
            for (Index j = 0; j < length; ++j) in[k * pitch + j] = job.in[k * length + j];
        if (job.out) __builtin_memset(sum, 0, size * sizeof(Real));
        sweep_share<Stored>(job, Share(job.lines.count), Operands<Real, width>{in, sum, length, pitch});
#pragma omp barrier
        const Share part(length);
        for (int k = 0; job.out && k < width; ++k)
            for (int thread = 0; thread < omp_get_num_threads(); ++thread) {
                const Real* theirs = memory + (2 * thread + 1) * size + k * pitch;
                double* out = job.out + k * length;
                for (Index j = part.begin; j < part.end; ++j) out[j] = (thread ? out[j] : 0) + theirs[j];
            }
    }
}
