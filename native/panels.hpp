// Draws the effects x of one panel of columns from
//
//   prior(x) exp(-(d^H K d - 2 Re g^H d) / tau^2),  d = x - centre,  with half that exponent if x is real.
//
// K is the panel's Gram matrix, with ones on its diagonal, and g the gradient at the centre. The prior is a spike
// and Gaussians of rising variances, times a factor that depends on the column's level.
// A sweep draws each effect given the others. It then integrates out the clear
// effects, which are those of the Gaussians wider than the noise, and lets each relocate within the panel, be born
// or die. So two effects can merge into one, and one can split into two. A panel in which no column stands out
// of the noise needs no such moves.
#pragma once

#include <type_traits>
#include <utility>

#include "regression.hpp"

namespace mpiamp::panels {

constexpr int kComponents = 16;   // The spike and the Gaussians: a whole number of registers.
constexpr int kLevels = 12;       // Of the columns' norms.
constexpr double kClear = 2;      // The least variance of a clear effect, over the noise's.
constexpr Count kMostClear = 96;  // In a panel. The cost of integrating them out grows as the square.
constexpr double kClearPerSweep = 12;  // For every so many that a panel should hold, their moves skip one more sweep.
constexpr Count kColumnsPerBirth = 64;
constexpr Count kLookAhead = 16;  // Columns whose f is found at once, in the hope that none before them changes.
constexpr double kStandsOut = 12;  // |h_j|^2 / tau^2 for one side. Below it, single draws let an effect come and go.

// The histogram of |f|^2 / tau^2, where f is an effect plus its gradient, has bins of equal ratio for each level.
constexpr int kBinsPerOctave = 8, kLowestOctave = -8, kBins = 44 * kBinsPerOctave;

// The posterior of one effect given the others, as a function of u = |f|^2 / tau^2.
class Conditional {
public:
    // The chances of any effect and of a clear one, and the means of the shrinkage and of its square.
    using Moments = float __attribute__((vector_size(4 * sizeof(float))));
    static constexpr int kAny = 0, kClearOne = 1, kGain = 2, kGainSquared = 3;
    const double *variances, *shares;
    double factor, noise, clear_share = 0;
    int first_clear = kComponents;
    float least_odds;  // The log odds of any effect are at most these plus u times half the parts of a number.

    Conditional(const double* variances, const double* shares, double factor, double noise, int parts, Count sides)
        : variances(variances), shares(shares), factor(factor), noise(noise), steps_per_unit_(kSteps / (28.0f + 4 * sides)) {
        for (int c = kComponents - 1; c >= 0; --c) {
            const double left = noise / (factor * variances[c] + noise);
            base_[c] = shares[c] > 0 ? std::log(shares[c]) + 0.5 * parts * sides * std::log(left) : kBarred;
            slope_[c] = -0.5 * parts * left, gain_[c] = 1 - left;
            if (variances[c] >= kClear * noise) first_clear = c, clear_share += shares[c];
        }
        for (int step = 0; step <= kSteps; ++step) table_[step] = computed(step / steps_per_unit_);
        least_odds = std::log(table_[0][kAny] / (1 - table_[0][kAny]) + 1e-30f) + kLogError;
    }

    // Most effects are 0 and stay so, and a table serves them.
    Moments at(float u) const {
        const float place = u * steps_per_unit_;
        if (!(place < kSteps)) return computed(u);
        const Moments &low = table_[static_cast<int>(place)], &high = (&low)[1];
        const float part = place - static_cast<int>(place);
        return low + part * (high - low);
    }

    // One of the Gaussians, given a uniform number.
    int component(float u, double left) const {
        float odds[kComponents];
        left *= weigh(u, 1, odds);
        for (int c = 1; c < kComponents; ++c)
            if ((left -= odds[c]) < 0) return c;
        return std::max_element(odds, odds + kComponents) - odds;
    }

private:
    static constexpr int kSteps = 256;
    static constexpr float kFarBelow = -60;    // With many sides an effect is this unlikely at u = 0.
    static constexpr float kLogError = 0.02f;  // Of the table and of `rough_log`.

    // The odds of the components from `first` on, and their sum.
    float weigh(float u, int first, float* __restrict odds) const {
#pragma omp simd
        for (int c = 0; c < kComponents; ++c) odds[c] = base_[c] + slope_[c] * u + only_if(c < first, kBarred);
        const float top = largest_of(odds, kComponents);
#pragma omp simd
        for (int c = 0; c < kComponents; ++c) {
            const bool counts = odds[c] - top > kFarBelow;
            odds[c] = only_if(counts, rough_exp(only_if(counts, odds[c] - top)));
        }
        return sum_of(odds, kComponents);
    }

    Moments computed(float u) const {
        float odds[kComponents], terms[4][kComponents];
        const float total = weigh(u, 0, odds);
#pragma omp simd
        for (int c = 0; c < kComponents; ++c) {
            terms[kAny][c] = only_if(c > 0, odds[c]), terms[kClearOne][c] = only_if(c >= first_clear, odds[c]);
            terms[kGain][c] = odds[c] * gain_[c], terms[kGainSquared][c] = odds[c] * gain_[c] * gain_[c];
        }
        const auto sum = [&](int each) { return sum_of(terms[each], kComponents); };
        return Moments{sum(kAny), sum(kClearOne), sum(kGain), sum(kGainSquared)} / total;
    }

    float steps_per_unit_, base_[kComponents], slope_[kComponents], gain_[kComponents];  // The log odds are base + slope u.
    Moments table_[kSteps + 1];
};

// Arrays with sides have them `pitch` apart. The outputs are sums over the kept sweeps.
template <class T, class Stored>
struct Task {
    Count width, sides, pitch;
    const Stored* gram;
    const T *gradient, *centre;
    Count burn_in, kept;
    const Conditional *annealed, *last;  // By level: for each of the first sweeps, and for all from that one on.
    const std::int8_t* levels;
    std::uint64_t seed;
    T* x;  // The chain goes on from there.
    T* mean;
    double *squares, *probability;
    double* trace;    // Of K times the covariance of the draws.
    double* figures;  // For each kept sweep: the exponent's numerator, x^H K x, and the number of clear effects.
    bool* supports;   // Null, or a row of `pitch` for each kept sweep.
};

template <class T, class Stored>
class Chain {
public:
    std::vector<std::int64_t> histogram = std::vector<std::int64_t>(kLevels * kBins);

    void run(const Task<T, Stored>& task) {
        task_ = task, n_ = task.width, sides_ = task.sides, random_ = Random(task.seed);
        start();
        const Count period = std::min(1 + static_cast<Count>(task.last->clear_share * n_ / kClearPerSweep), task.kept);
        weight_ = static_cast<double>(task.kept) / static_cast<double>((task.kept + period - 1) / period);
        for (Count sweep = -task.burn_in; sweep < task.kept; ++sweep) {
            given_ = task.annealed + std::min<Count>((sweep + task.burn_in) * kLevels, task.last - task.annealed), keeps_ = sweep >= 0;
            sides_ == 1 ? draw_effects(std::integral_constant<Count, 1>{}) : draw_effects(sides_);
            if (moves_ && (task.kept - 1 - sweep) % period == 0) move_clear_effects();
            if (keeps_) record(sweep);
        }
        finish(task.kept);
    }

private:
    const Stored* gram(Count j) const { return task_.gram + j * n_; }
    T& x(Count side, Count j) { return task_.x[side * task_.pitch + j]; }

    // vector += column j of K, times a factor
    void add_column(T* __restrict vector, Count j, T factor) const {
        const Stored* __restrict row = gram(j);
        if (factor == T{}) return;
        for (Count i = 0; i < n_; ++i) vector[i] += times(conjugate(T(row[i])), factor);
    }

    void set(Count side, Count j, T value) { add_column(&q_[side * n_], j, x(side, j) - value), x(side, j) = value; }

    void start() {
        h_.resize(sides_ * n_), components_.assign(n_, 0), energies_.resize(n_), units_.resize(n_), offsets_.resize(n_), barred_.resize(n_);
        uniforms_.resize(n_), quiet_.resize(n_), sizes_.resize(n_), least_odds_.resize(n_), seen_.resize(sides_ * n_);
        moments_.assign(n_, Conditional::Moments{}), bounded_ = nullptr;
        float logs[kLevels];
        for (int level = 0; level < kLevels; ++level) logs[level] = -0.5 * sides_ * (sizeof(T) / sizeof(double)) * std::log(static_cast<float>(task_.last[level].factor));
        for (Count j = 0; j < n_; ++j) {
            energies_[j] = std::real(gram(j)[j]) > 0, units_[j] = 1 / task_.last[task_.levels[j]].factor;
            offsets_[j] = energies_[j] ? logs[task_.levels[j]] : kBarred;
        }
        sum_d_.assign(sides_ * n_, T{}), sum_Kd_.assign(sides_ * n_, T{}), sum_dKd_ = 0;
        for (Count side = 0; side < sides_; ++side) {
            std::copy_n(task_.gradient + side * task_.pitch, n_, &h_[side * n_]);
            for (Count j = 0; j < n_; ++j) add_column(&h_[side * n_], j, task_.centre[side * task_.pitch + j]);
        }
        moves_ = false;
        for (Count j = 0; j < n_ && !moves_; ++j) {
            double size = 0;
            for (Count side = 0; side < sides_; ++side) size += square(h_[side * n_ + j]);
            moves_ = size > (kStandsOut + sides_ - 1) * task_.last->noise;
        }
        q_ = h_;
        for (Count side = 0; side < sides_; ++side)
            for (Count j = 0; j < n_; ++j) add_column(&q_[side * n_], j, -x(side, j)), components_[j] |= x(side, j) != T{};
    }

    // Most effects are 0 and stay so. A column's uniform number gives a size of f below which that is certain.
    template <class Sides>
    void draw_effects(Sides sides) {
        const Count n = n_, pitch = task_.pitch;
        const float sharpness = 1 / given_->noise, per_nat = 2 / (sizeof(T) / sizeof(double));
        float *__restrict uniforms = uniforms_.data(), *__restrict quiet = quiet_.data(), *__restrict sizes = sizes_.data();
        if (bounded_ != given_)
            for (Count j = 0; j < n; ++j) least_odds_[j] = energies_[j] ? given_[task_.levels[j]].least_odds : kBarred;
        bounded_ = given_;
        random_.fill(uniforms, n);
        const float* least_odds = least_odds_.data();
        const int* components = components_.data();
#pragma omp simd
        for (Count j = 0; j < n; ++j) quiet[j] = only_if(!components[j], per_nat * (rough_log(uniforms[j]) - least_odds[j]));
        const T *const q = q_.data(), *const draw = task_.x;
        T* __restrict seen = seen_.data();
        for (Count first = 0; first < n;) {
            const Count end = std::min(first + kLookAhead, n);
#pragma omp simd
            for (Count j = first; j < end; ++j) sizes[j] = 0;
            for (Count side = 0; side < sides; ++side)
#pragma omp simd
                for (Count j = first; j < end; ++j)
                    sizes[j] += sharpness * static_cast<float>(square(seen[side * n + j] = q[side * n + j] + draw[side * pitch + j]));
            for (bool changed = false; first < end && !changed; ++first) {
                if (sizes[first] < quiet[first]) continue;
                const bool spike = !(uniforms[first] < given_[task_.levels[first]].at(sizes[first])[Conditional::kAny]);
                if ((changed = !spike || components[first])) redraw(first, spike, sizes[first]);
            }
        }
        if (keeps_) tally(sides);
    }

    // Adds each effect's moments given the others, as they were at its turn.
    template <class Sides>
    void tally(Sides sides) {
        const Count n = n_;
        const Conditional* const by_level = given_;
        const float *sizes = sizes_.data(), noise = by_level->noise, counted = !moves_;
        const double* energies = energies_.data();
        const std::int8_t* levels = task_.levels;
        Conditional::Moments* __restrict moments = moments_.data();
        std::int64_t* __restrict bins = histogram.data();
        for (Count j = 0; j < n; ++j) {
            if (!energies[j]) continue;
            moments[j] = by_level[levels[j]].at(sizes[j]);
            const int bin = (same_bits<std::int32_t>(sizes[j]) >> 20) - (127 + kLowestOctave) * kBinsPerOctave;
            ++bins[levels[j] * kBins + std::clamp(bin, 0, kBins - 1)];
        }
        const float* flat = reinterpret_cast<const float*>(moments);
        float* __restrict gains = quiet_.data();
        double *__restrict squares = task_.squares, *__restrict probability = task_.probability;
#pragma omp simd
        for (Count j = 0; j < n; ++j) gains[j] = flat[4 * j + Conditional::kGain];
        for (Count side = 0; side < sides; ++side) {
            T *__restrict mean = task_.mean + side * task_.pitch, *__restrict seen = &seen_[side * n];
#pragma omp simd
            for (Count j = 0; j < n; ++j) {
                mean[j] += seen[j] * double(gains[j]);
                squares[j] += square(seen[j]) * flat[4 * j + Conditional::kGainSquared] + noise * gains[j];
            }
        }
        if (counted)
            for (Count j = 0; j < n; ++j) probability[j] += flat[4 * j + Conditional::kClearOne];
    }

    void redraw(Count j, bool spike, float u) {
        const Conditional& given = given_[task_.levels[j]];
        const int c = components_[j] = spike ? 0 : given.component(u, random_.uniform());
        const double variance = given.factor * given.variances[c], kept = variance / (variance + given.noise);
        for (Count side = 0; side < sides_; ++side) {
            const T f = q_[side * n_ + j] + x(side, j);
            set(side, j, c ? f * kept + random_.gaussian<T>() * std::sqrt(kept * given.noise) : T{});
        }
    }

    void move_clear_effects() {
        order_.clear();
        for (Count j = 0; j < n_; ++j) {
            if (components_[j] >= given_->first_clear) order_.push_back(j);
            const bool faint = components_[j] && components_[j] < given_->first_clear;
            barred_[j] = faint ? kBarred : offsets_[j];
        }
        if (static_cast<Count>(order_.size()) > kMostClear || !(given_->clear_share > 0)) {
            for (const Count j : order_) task_.probability[j] += keeps_ * weight_;
            return;
        }
        for (const Count j : order_)
            for (Count side = 0; side < sides_; ++side) set(side, j, T{});
        fit_.reset(n_, sides_, kMostClear, energies_.data(), q_.data(), barred_.data());
        for (const Count j : order_) join(j, std::exchange(components_[j], 0));
        for (Count tries = 1 + n_ / kColumnsPerBirth; tries--;) random_.uniform() < 0.5 ? try_birth() : try_death();
        order_.clear();
        for (const auto& member : fit_.members) order_.push_back(member.column);
        random_.shuffle(order_);
        for (const Count j : order_) relocate(j);
        const std::vector<T>& values = fit_.draw(given_->noise, random_);
        for (Count p = 0; p < fit_.size(); ++p) {
            components_[fit_.members[p].column] = fit_.members[p].component;
            for (Count side = 0; side < sides_; ++side) set(side, fit_.members[p].column, values[p * sides_ + side]);
        }
    }

    void join(Count j, int component) { fit_.add({j, component, units_[j] * given_->noise / given_->variances[component], gram(j)}); }

    // The log odds that some column has a further effect of that component, once the one at `place` has gone.
    double weigh(Count place, int component) {
        return fit_.weigh(place, given_->noise / given_->variances[component], units_.data(), given_->noise, false) + std::log(given_->clear_share / given_->shares[0]);
    }

    void try_birth() {
        int c = given_->first_clear;
        for (double left = random_.uniform() * given_->clear_share; c < kComponents - 1 && (left -= given_->shares[c]) >= 0;) ++c;
        if (fit_.size() == kMostClear || !(std::log(random_.uniform() * (fit_.size() + 1)) < weigh(-1, c))) return;
        if (const Count j = fit_.pick(random_.uniform(), -1); j >= 0) join(j, c);
    }

    void try_death() {
        if (!fit_.size()) return;
        const Count place = random_.below(fit_.size());
        if (std::log(random_.uniform() / fit_.size()) < -weigh(place, fit_.members[place].component)) fit_.drop(place);
    }

    void relocate(Count j) {
        const Count place = fit_.place_of(j);
        const int component = fit_.members[place].component;
        weigh(place, component);
        if (double* __restrict probability = task_.probability; keeps_)
            for (Count i = 0; i < n_; ++i) probability[i] += weight_ * fit_.odds[i];
        if (const Count other = fit_.pick(random_.uniform(), j); other != j) fit_.drop(place), join(other, component);
    }

    void record(Count sweep) {
        double dKd = 0, along = 0, fitted = 0;
        for (Count side = 0; side < sides_; ++side) {
            const Count at = side * n_, given_at = side * task_.pitch;
            const T *g = task_.gradient + given_at, *centre = task_.centre + given_at, *draw = task_.x + given_at, *h = &h_[at], *q = &q_[at];
            T *__restrict sum_d = &sum_d_[at], *__restrict sum_Kd = &sum_Kd_[at];
#pragma omp simd reduction(+ : dKd, along, fitted)
            for (Count j = 0; j < n_; ++j) {
                const T d = draw[j] - centre[j], Kd = g[j] - q[j];
                sum_d[j] += d, sum_Kd[j] += Kd;
                dKd += std::real(times(conjugate(d), Kd)), along += std::real(times(conjugate(g[j]), d));
                fitted += std::real(times(conjugate(draw[j]), h[j] - q[j]));
            }
        }
        const auto is_clear = [first = given_->first_clear](int component) { return component >= first; };
        const double count = std::count_if(components_.begin(), components_.end(), is_clear);
        if (task_.supports) std::transform(components_.begin(), components_.end(), task_.supports + sweep * task_.pitch, is_clear);
        double* figures = task_.figures + 3 * sweep;
        figures[0] = dKd - 2 * along, figures[1] = fitted, figures[2] = count, sum_dKd_ += dKd;
    }

    void finish(Count kept) {
        double of_means = 0;
        for (Count at = 0; at < sides_ * n_; ++at) of_means += std::real(times(conjugate(sum_d_[at]), sum_Kd_[at]));
        *task_.trace = kept > 1 ? (sum_dKd_ - of_means / kept) / (kept - 1) : 0;
    }

    Task<T, Stored> task_{};
    Count n_ = 0, sides_ = 0;
    Random random_;
    Regression<T, Stored> fit_;
    const Conditional *given_ = nullptr, *bounded_ = nullptr;  // `least_odds_` are those of the second.
    double sum_dKd_ = 0, weight_ = 1;  // A sweep with moves counts for so many in the probabilities.
    bool keeps_ = false, moves_ = false;
    std::vector<T> h_, q_, sum_d_, sum_Kd_;  // h = g + K centre, and q = h - K x
    std::vector<int> components_;
    std::vector<Count> order_;
    std::vector<double> energies_, units_;  // 1 or 0, and the factors on the ridges
    std::vector<float> offsets_, barred_, least_odds_, uniforms_, quiet_;
    std::vector<T> seen_;       // Each column's f at its turn, ...
    std::vector<float> sizes_;  // ... and its u
    std::vector<Conditional::Moments> moments_;
};

}  // namespace mpiamp::panels
