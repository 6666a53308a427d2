// Draws the effects of one panel, each given all others, under a spike and Gaussians.

// SplitMix64, started from a key, so that a draw depends neither on who makes it nor on those before it.
class Random {
    std::uint64_t state;

   public:
    Random(std::uint64_t key, Index place) : state(key + 0xd1342543de82ef95 * place) {}
    double uniform() {
        std::uint64_t z = state += 0x9e3779b97f4a7c15;
        z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
        z = (z ^ z >> 27) * 0x94d049bb133111eb;
        return (std::int64_t((z ^ z >> 31) >> 12) + 0.5) * 0x1p-52;
    }
    double normal() {  // Marsaglia's polar method
        for (;;) {
            const double u = 2 * uniform() - 1, v = 2 * uniform() - 1, square = u * u + v * v;
            if (square < 1) return u * __builtin_sqrt(-2 * __builtin_log(square) / square);
        }
    }
};

// The first index at which the weights add up to more than `level`.
Index reached(const double* weights, Index count, double level) {
    Index last = 0;
    for (Index k = 0; k < count; ++k)
        if (weights[k] > 0 && (last = k, level -= weights[k]) < 0) break;
    return last;
}

// Let c be a column's product with the residual that lacks its own effect. Under Gaussian k that effect is
// N(gain c, noise gain), and the log odds against the spike are odds + gain c^2 / (2 noise).
struct PanelSampler {
    const Sampling& job;
    const Index count = job.count, padded = round_up(count, lanes<double>);
    const double half_precision = 0.5 / job.noise;
    alignas(64) double current[widest_panel] = {}, seen[widest_panel] = {}, work[widest_panel] = {};
    alignas(64) double gain[slabs][widest_panel] = {}, odds[slabs][widest_panel] = {};
    bool alike = true;  // All columns have one energy, or none.

    void prepare() {
        double last = 0, own_gain[slabs] = {}, own_odds[slabs] = {};
        for (Index j = 0; j < count; ++j) {
            const double energy = job.energies[j];
            if (energy != last && energy != 0) {
                alike &= last == 0, last = energy;
                for (int k = 0; k < slabs; ++k) {
                    const double ratio = job.variances[k] / job.noise;
                    own_gain[k] = ratio / (1 + energy * ratio);
                    own_odds[k] = __builtin_log(job.shares[k + 1] / job.shares[0] / __builtin_sqrt(1 + energy * ratio));
                }
            }
            for (int k = 0; k < slabs; ++k) gain[k][j] = own_gain[k], odds[k][j] = energy ? own_odds[k] : -1e300;
            current[j] = job.products[j];
        }
    }

    void set(Index j, int kind, double value) {
        const double step = value - job.x[j], *__restrict row = job.gram + j * job.width;
        job.x[j] = value, job.classes[j] = kind;
        for (Index l = 0; l < count; ++l) current[l] -= step * row[l];
    }

    void draw(Index j, int kind, double product, Random& random) {
        const double own = gain[kind - 1][j];
        set(j, kind, own * product + __builtin_sqrt(job.noise * own) * random.normal());
    }

    // The weights of the Gaussians, and then of the spike, for column j with that evidence. Returns their sum.
    double weigh(Index j, double evidence, double* weights) const {
        constexpr int room = lanes<double> > slabs ? lanes<double> : slabs + 1;
        double logarithm[room] = {}, top = 0, sum = 0;
        for (int k = 0; k < slabs; ++k) top = larger(top, logarithm[k] = odds[k][j] + gain[k][j] * evidence);
        for (int k = 0; k <= slabs; k += lanes<double>) store(weights + k, exp_negative(load<double>(logarithm + k) - top));
        for (int k = 0; k <= slabs; ++k) sum += weights[k];
        return sum;
    }

    void each_in_turn() {
        // Most columns have less evidence than this, and so no more than this chance of an effect.
        constexpr double slight = 2;
        double weights[2 * (slabs + 1)], chance = 1;
        for (Index j = 0; alike && chance == 1 && j < count; ++j)
            if (job.energies[j]) chance = weigh(j, slight, weights), chance = 1 - weights[slabs] / chance;
        for (Index j = 0; j < count; ++j) {
            if (job.energies[j] == 0) continue;
            const double product = seen[j] = current[j] + job.energies[j] * job.x[j];
            const double evidence = product * product * half_precision;
            Random random(job.key, job.place + j);
            const double level = random.uniform();
            Index k = slabs;
            if (evidence > slight || level < chance) k = reached(weights, slabs + 1, level * weigh(j, evidence, weights));
            if (k < slabs) draw(j, k + 1, product, random);
            else if (job.classes[j]) set(j, 0, 0);
        }
    }

    void record_moments() const {
        for (Index j = 0; j < count; j += lanes<double>) {
            const Doubles product = load<double>(seen + j), evidence = product * product * half_precision;
            Doubles logarithm[slabs], top{}, nonzero{}, mean{}, square{};
            for (int k = 0; k < slabs; ++k) {
                logarithm[k] = load<double>(odds[k] + j) + load<double>(gain[k] + j) * evidence;
                top = logarithm[k] > top ? logarithm[k] : top;
            }
            for (int k = 0; k < slabs; ++k) {
                const Doubles weight = exp_negative(logarithm[k] - top), own = load<double>(gain[k] + j);
                nonzero += weight, mean += weight * own, square += weight * own * (job.noise + own * product * product);
            }
            const Doubles inverse = 1 / (nonzero + exp_negative(-top)), moments[] = {mean * product, square, nonzero};
            for (int row = 0; row < 3; ++row)
                store_some<1>(job.moments + row * job.pitch + j, moments[row] * inverse, smaller<Index>(lanes<double>, count - j));
        }
    }

    // An effect cannot pass to a look-alike column one site at a time. So one of that class is taken out, and
    // its place is drawn anew among the empty columns.
    void relocate(int kind, Random& random) {
        double members = 0, top = -1e300;
        for (Index j = 0; j < count; ++j) members += work[j] = job.classes[j] == kind;
        if (members == 0) return;
        set(reached(work, count, members * random.uniform()), 0, 0);
        for (Index j = 0; j < count; ++j) {
            const double logarithm = odds[kind - 1][j] + gain[kind - 1][j] * current[j] * current[j] * half_precision;
            top = larger(top, work[j] = job.classes[j] ? -1e300 : logarithm);
        }
        for (Index j = count; j < padded; ++j) work[j] = -1e300;
        Doubles sum{};
        for (Index j = 0; j < padded; j += lanes<double>) {
            const Doubles weight = exp_negative(load<double>(work + j) - top);
            store(work + j, weight), sum += weight;
        }
        const Index j = reached(work, count, total(sum) * random.uniform());
        draw(j, kind, current[j], random);
    }
};

void sample(const Sampling& job) {
    PanelSampler sampler{job};
    sampler.prepare();
    sampler.each_in_turn();
    if (job.moments) sampler.record_moments();
    Random random(job.key, -1 - job.place);
    for (int kind = slabs; kind > 0; --kind) sampler.relocate(kind, random);
}
