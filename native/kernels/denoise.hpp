// The denoisers, a vector of entries at a time.

// exp(t) for t <= 0, to about an ulp. Far down it is exactly 0, so that no subnormal number slows the rest.
MPIAMP_INLINE Doubles exp_negative(Doubles t) {
    constexpr double lowest = -200, rounder = 0x1.8p52;
    constexpr double log2_high = 0x1.62e42fee00000p-1, log2_low = 0x1.a39ef35793c76p-33;
    const Doubles bounded = t < lowest ? lowest : t;
    const Doubles shifted = bounded * 0x1.71547652b82fep0 + rounder, power = shifted - rounder;
    const Doubles r = bounded - power * log2_high - power * log2_low, r2 = r * r;
    // Taylor's series to the 13th power, as two interleaved chains.
    Doubles even = r2 * (1.0 / 479001600) + 1.0 / 3628800, odd = r2 * (1.0 / 6227020800) + 1.0 / 39916800;
    even = even * r2 + 1.0 / 40320, odd = odd * r2 + 1.0 / 362880;
    even = even * r2 + 1.0 / 720, odd = odd * r2 + 1.0 / 5040;
    even = even * r2 + 1.0 / 24, odd = odd * r2 + 1.0 / 120;
    even = even * r2 + 0.5, odd = odd * r2 + 1.0 / 6;
    even = even * r2 + 1.0, odd = odd * r2 + 1.0;
    const Doubles scaled = (even + odd * r) * (Doubles)(((Words)shifted + 1023) << 52);
    return t < lowest ? 0.0 : scaled;
}

// `count` numbers that lie `step` apart, padded with zeros.
template <int step>
MPIAMP_INLINE Doubles load_some(const double* from, int count) {
    if (step == 1 && count == lanes<double>) return load<double>(from);
    Doubles some{};
    for (int lane = 0; lane < count; ++lane) some[lane] = from[lane * step];
    return some;
}

template <int step>
MPIAMP_INLINE void store_some(double* to, Doubles some, int count) {
    if (step == 1 && count == lanes<double>) return store(to, some);
    for (int lane = 0; lane < count; ++lane) to[lane * step] = some[lane];
}

// The posterior mean under a mixture of Gaussians. `fixed` is the number of components, or 0 for any.
// Complex entries have parts = 2, circular noise and components of mean zero.
template <int parts, int fixed>
void denoise_mixture(const Denoiser& eta, const Denoising& job) {
    const int components = fixed ? fixed : eta.components;
    constexpr int room = fixed ? fixed : max_components;
    double sharpness[room], gain[room];
    Doubles sums[room][3] = {}, variance_sum{}, lane_number;
    for (int lane = 0; lane < lanes<double>; ++lane) lane_number[lane] = lane;
    for (int k = 0; k < components; ++k) {
        const double precision = 1 / (eta.variance[k] + eta.tau2);
        sharpness[k] = 0.5 * parts * precision, gain[k] = eta.variance[k] * precision;
    }

    for (Index at = 0; at < job.count; at += lanes<double>) {
        const int count = smaller<Index>(lanes<double>, job.count - at);
        const Doubles real = load_some<parts>(job.f + at * parts, count);
        const Doubles imaginary = parts == 2 ? load_some<parts>(job.f + at * parts + 1, count) : Doubles{};
        Doubles offset[room], distance[room], p[room], top = Doubles{} - __builtin_inf(), norm{};
        for (int k = 0; k < components; ++k) {
            offset[k] = real - eta.mean[k];
            distance[k] = offset[k] * offset[k];
            if (parts == 2) distance[k] += imaginary * imaginary;
            p[k] = eta.log_weight[k] - sharpness[k] * distance[k];
            top = larger(top, p[k]);
        }
        for (int k = 0; k < components; ++k) norm += p[k] = exp_negative(p[k] - top);
        const Doubles inverse = lane_number < double(count) ? 1 / norm : 0.0;

        Doubles x{}, shrink{}, active{};
        for (int k = 0; k < components; ++k) {
            p[k] *= inverse;
            x += p[k] * (eta.mean[k] + gain[k] * offset[k]);
            shrink += p[k] * gain[k];
            if (k) active += p[k];
            sums[k][0] += p[k], sums[k][1] += p[k] * offset[k], sums[k][2] += p[k] * distance[k];
        }
        // Within plus between components. E[x^2] - E[x]^2 would cancel once tau2 is tiny.
        Doubles variance = shrink * eta.tau2;
        for (int k = 0; k < components; ++k) {
            const Doubles gap = eta.mean[k] + gain[k] * offset[k] - x, other_gap = (gain[k] - shrink) * imaginary;
            variance += p[k] * (parts == 2 ? gap * gap + other_gap * other_gap : gap * gap);
        }
        variance_sum += variance;
        store_some<parts>(job.x + at * parts, x, count);
        if (parts == 2) store_some<parts>(job.x + at * parts + 1, shrink * imaginary, count);
        if (job.variance) store_some<1>(job.variance + at, variance, count);
        if (job.probability) store_some<1>(job.probability + at, smaller(active, Doubles{} + 1), count);
    }
    job.statistics[0] += total(variance_sum) / eta.tau2;
    for (int k = 0; k < components; ++k)
        for (int moment = 0; moment < 3; ++moment) job.statistics[1 + 3 * k + moment] += total(sums[k][moment]);
}

template <int parts>
void denoise_soft(const Denoiser& eta, const Denoising& job) {
    double derivatives = 0;
    for (Index at = 0; at < job.count * parts; at += parts) {
        const double* f = job.f + at;
        const double size = parts == 2 ? __builtin_sqrt(f[0] * f[0] + f[parts - 1] * f[parts - 1]) : __builtin_fabs(f[0]);
        const double kept = size <= eta.threshold ? 0 : 1 - eta.threshold / size;
        derivatives += kept == 0 ? 0 : parts == 2 ? (1 + kept) / 2 : 1;
        for (int part = 0; part < parts; ++part) job.x[at + part] = kept * f[part];
    }
    job.statistics[0] += derivatives;
}

void denoise_custom(const Denoiser& eta, const Denoising& job) {
    for (Index at = 0; at < job.count; ++at) {
        // A function that raises leaves these as they are, which ends the run as diverged.
        double answer[2] = {__builtin_nan(""), __builtin_nan("")};
        const double unit = eta.units[job.first + at];
        if (unit == 0) {  // a column that measures nothing
            job.x[at] = 0;
            continue;
        }
        eta.custom(job.f[at] * unit, eta.tau2 * unit * unit, answer);
        job.x[at] = answer[0] / unit;
        job.statistics[0] += answer[1];
    }
}

template <int parts>
void denoise_parts(const Denoiser& eta, const Denoising& job) {
    if (eta.kind == Denoiser::Kind::custom) return denoise_custom(eta, job);
    if (eta.kind == Denoiser::Kind::soft) return denoise_soft<parts>(eta, job);
    if (eta.components == 2) return denoise_mixture<parts, 2>(eta, job);
    if (eta.components == 4) return denoise_mixture<parts, 4>(eta, job);
    denoise_mixture<parts, 0>(eta, job);
}

void denoise(const Denoiser& eta, const Denoising& job) {
    job.pairs ? denoise_parts<2>(eta, job) : denoise_parts<1>(eta, job);
}
