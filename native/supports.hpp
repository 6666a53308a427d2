// Gibbs sampling of supports on a Gram matrix G = A^H A, with x integrated out.
//
// Y = A_S X + noise of variance sigma^2. Member j of S is Gaussian with variance sigma^2 / ridge_j, where the
// ridge is a rung of a ladder whose weights are learned. A support of k columns has a prior proportional to
// 1 / ((k + 1) C(N, k)). A sweep empties and refills each of a few slots, so that it adds, drops and swaps.
//
// With H = (A_S^H A_S + ridges)^-1:  T = H A_S^H A,  beta = H A_S^H Y, and for column j
//   s_j = G_jj - a_j^H A_S T_j   what is new in it
//   q_j = a_j^H (Y - A_S beta)   so that adding it lowers the misfit by |q_j|^2 / (s_j + ridge)
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <random>
#include <vector>

#include "scalars.hpp"

namespace mpiamp::supports {

// A narrower first rung would pass for noise, and a wider last one for rounding error.
constexpr int kRungs = 13;
constexpr double kFirstRidge = 0.125, kRungRatio = 8;
constexpr double kWidest = 30;          // The largest variance, over the energy of Y, that is proposed unseen.
constexpr double kLeastNoise = 1e-12;   // Over the energy of Y: with less, no rung would be wide enough.
constexpr double kFarBetter = 0.5;       // Of the misfit.
constexpr double kColdWork = 1e8;        // The sum of k N over its adds, after which a chain from nothing is lost.
constexpr Count kSpareSlots = 6;
constexpr Count kManyMembers = 12;  // From here on, rebuilding the fit for new rungs costs more than a sweep.
constexpr Count kStride = 32;       // Columns that a draw passes over at a time.
constexpr float kNegligible = -20;  // A logarithm of odds.

// A chain is unfinished if it was cut short, or if x has too many nonzeros for it. Rounding can wreck one,
// and so can a start that leads nowhere.
enum class Ending { done, unfinished, wrecked };

// What the chains on one A share.
template <class T>
struct Model {
    Count rows, columns, candidates, sides, largest;  // The prior counts the candidates, of which these columns may be a few.
    const T* table;       // Row places[j] is row j of G.
    const Count* places;  // Negative until `fetch` has been called, which returns false to end the chain.
    std::function<bool(Count)> fetch;
    const double *energies, *units;  // G_jj, and a factor on each column's ridge
    bool nonnegative;
    Count burn_in, kept;
};

template <class T>
struct Run {
    const T* correlation;  // A^H Y, by sides
    double total, noise;   // The energy of Y, and sigma^2 if it is known or else 0.
    const double* start;   // The ridge of each column that starts as a member, and 0 for the others.
    std::uint64_t seed;
    // For each kept sweep, a draw of up to `largest` members, sigma^2, and the log probability of the support.
    std::int32_t* members;
    T* values;
    double *noises, *scores;
    T* mean;  // By sides. This and the next two are sums over the kept sweeps.
    double *squares, *probability;
};

template <class T>
class Chain {
public:
    explicit Chain(const Model<T>& model)
        : model_(model), n_(model.columns), sides_(model.sides), parts_(sides_ * (sizeof(T) / sizeof(double))),
          s_(n_), pulls_(n_), q_(sides_ * n_), row_(n_), odds_(n_), barred_(n_), inverse_(model.largest * model.largest),
          beta_(model.largest * sides_), t_(model.largest) {
        for (int rung = 0; rung < kRungs; ++rung) ridges_[rung] = kFirstRidge * std::pow(kRungRatio, -rung);
        for (Count j = 0; j < n_; ++j) base_.push_back(model.energies[j] > 0 ? 0.5f * parts_ * std::log(model.units[j]) : kBarred);
    }

    Ending run(const Run<T>& run) {
        run_ = run, random_.seed(run.seed), normal_.reset();
        members_.clear();
        for (Count j = 0; j < n_ && size() < model_.largest; ++j) {
            if (!(run.start[j] > 0)) continue;
            const double rung = std::log(kFirstRidge * model_.units[j] / run.start[j]) / std::log(kRungRatio);
            members_.push_back({j, static_cast<int>(std::clamp(rung + 0.5, 0.0, kRungs - 1.0))});
        }
        Count slots = 0, most = size();
        double least = run.total;
        bool stale = true;
        const double patience = size() ? HUGE_VAL : kColdWork;
        work_ = 0;
        for (Count sweep = -model_.burn_in; sweep < model_.kept; ++sweep) {
            if (stale && !rebuild()) return Ending::unfinished;
            if (!slots) draw_noise();
            if (sweep <= 0 || size() + kSpareSlots / 2 > slots) slots = std::min(size() * 5 / 4 + kSpareSlots, model_.largest);
            if (!visit_slots(slots, sweep >= 0)) return Ending::unfinished;
            if (work_ > patience && sweep < 0) return Ending::wrecked;
            if (!(misfit_ > -1e-6 * run.total && misfit_ < 1.01 * run.total)) return Ending::wrecked;
            if (size() == model_.largest && size() < std::min(model_.rows, n_)) return Ending::unfinished;
            draw_noise();
            draw_values();
            if (sweep >= 0) record(sweep);
            stale = draw_rungs(size() < kManyMembers || sweep % 3 == 0);
            if (sweep >= 0) run.scores[sweep] -= flattery_;
            // A chain that still grows, or that has just found a far better fit, has not burnt in.
            const bool grows = sweep < 0 && size() > most + kSpareSlots / 2, gains = misfit() < kFarBetter * least;
            if (grows) most = size();
            if (gains) least = misfit();
            if (gains && sweep >= 0) forget();
            if (grows || gains) sweep = std::min(sweep, -model_.burn_in / 2 - 1);
        }
        return Ending::done;
    }

private:
    struct Member {
        Count column;
        int rung;
    };
    static constexpr float kBarred = -1e30f;

    Count size() const { return static_cast<Count>(members_.size()); }
    T* regression(Count place) { return regressions_.data() + place * n_; }  // A row of T.
    T& inverse(Count a, Count b) { return inverse_[a * model_.largest + b]; }
    const T* gram(Count j) const { return model_.table + model_.places[j] * n_; }
    double ridge(Member member) const { return ridges_[member.rung] * model_.units[member.column]; }
    double misfit() const { return std::max(misfit_, kLeastNoise * run_.total * model_.rows); }
    double uniform() { return static_cast<double>(random_() >> 11) * 0x1p-53; }

    T gaussian() {
        if constexpr (sizeof(T) == sizeof(double)) return normal_(random_);
        else return T{normal_(random_), normal_(random_)} * std::sqrt(0.5);
    }

    bool rebuild() {
        std::copy_n(model_.energies, n_, s_.begin());
        std::copy_n(run_.correlation, sides_ * n_, q_.begin());
        barred_ = base_, misfit_ = run_.total, log_volume_ = 0;
        earlier_.swap(members_), members_.clear();
        for (const Member each : earlier_)
            if (!add(each)) return false;
        return true;
    }

    bool add(Member member) {
        const Count j = member.column, k = size();
        if (model_.places[j] < 0 && !model_.fetch(j)) return false;
        if (static_cast<Count>(regressions_.size()) < (k + 1) * n_) regressions_.resize((k + 1) * n_);
        work_ += static_cast<double>(k * n_);
        const double pivot = std::max(s_[j], 0.0) + ridge(member), over = 1 / pivot;
        T* __restrict row = row_.data();
        std::copy_n(gram(j), n_, row);
        for (Count p = 0; p < k; ++p) t_[p] = regression(p)[j];
        Count p = 0;
        for (; p + 4 <= k; p += 4) {  // Four at a time spare most of the stores.
            const T *a = gram(members_[p].column), *b = gram(members_[p + 1].column);
            const T *c = gram(members_[p + 2].column), *d = gram(members_[p + 3].column);
            const T u = conjugate(t_[p]), v = conjugate(t_[p + 1]), w = conjugate(t_[p + 2]), z = conjugate(t_[p + 3]);
            for (Count i = 0; i < n_; ++i) row[i] -= times(u, a[i]) + times(v, b[i]) + times(w, c[i]) + times(z, d[i]);
        }
        for (; p < k; ++p) add_multiple(row, gram(members_[p].column), -conjugate(t_[p]), n_);

        t_[k] = -1;
        std::fill_n(regression(k), n_, T{});
        for (p = 0; p <= k; ++p) inverse(p, k) = inverse(k, p) = T{};
        for (p = 0; p <= k; ++p) {
            add_multiple(regression(p), row, -t_[p] * over, n_);
            for (Count other = 0; other <= k; ++other) inverse(p, other) += times(t_[p] * over, conjugate(t_[other]));
        }
        for (Count side = 0; side < sides_; ++side) {
            T* __restrict q = q_.data() + side * n_;
            const T value = q[j] * over;
            beta_[k * sides_ + side] = T{};
            for (p = 0; p <= k; ++p) beta_[p * sides_ + side] -= times(t_[p], value);
            for (Count i = 0; i < n_; ++i) q[i] -= times(conjugate(row[i]), value);
            misfit_ -= square(value) * pivot;
        }
        double* __restrict s = s_.data();
        for (Count i = 0; i < n_; ++i) s[i] -= square(row[i]) * over;
        log_volume_ += std::log(pivot / ridge(member));
        barred_[j] = kBarred, members_.push_back(member);
        return true;
    }

    // The last member takes its place.
    void drop(Count place) {
        const Count k = size(), last = k - 1;
        const double over = 1 / std::real(inverse(place, place));
        const T* __restrict row = regression(place);
        for (Count side = 0; side < sides_; ++side) {
            T* __restrict q = q_.data() + side * n_;
            const T value = beta_[place * sides_ + side] * over;
            for (Count i = 0; i < n_; ++i) q[i] += times(conjugate(row[i]), value);
            misfit_ += square(value) / over;
        }
        double* __restrict s = s_.data();
        for (Count i = 0; i < n_; ++i) s[i] += square(row[i]) * over;
        for (Count p = 0; p < k; ++p) {
            if (p == place) continue;
            const T share = -inverse(p, place) * over;
            add_multiple(regression(p), row, share, n_);
            add_multiple(&beta_[p * sides_], &beta_[place * sides_], share, sides_);
            add_multiple(&inverse(p, 0), &inverse(place, 0), share, k);
        }
        log_volume_ -= std::log(std::abs(over) / ridge(members_[place]));
        barred_[members_[place].column] = base_[members_[place].column];
        if (place != last) {
            std::copy_n(regression(last), n_, regression(place));
            std::copy_n(&beta_[last * sides_], sides_, &beta_[place * sides_]);
            std::copy_n(&inverse(last, 0), k, &inverse(place, 0));
            for (Count p = 0; p < last; ++p) inverse(p, place) = inverse(p, last);
            members_[place] = members_[last];
        }
        members_.pop_back();
    }

    bool visit_slots(Count slots, bool keep) {
        order_.assign(slots, -1);
        for (Count p = 0; p < size(); ++p) order_[p] = members_[p].column;
        for (Count i = slots - 1; i > 0; --i) std::swap(order_[i], order_[random_() % (i + 1)]);
        for (const Count occupant : order_) {
            Count place = -1;
            if (occupant >= 0)
                while (members_[++place].column != occupant) {}
            const int rung = place < 0 ? pick(rung_weights()) : members_[place].rung;
            const auto k = static_cast<double>(size() - (place >= 0));
            const double prior = (k + 1) * (k + 1) / ((model_.candidates - k) * (k + 2) * (slots - k));
            const Count column = choose(place, ridges_[rung], -std::log(prior), keep);
            if (column != occupant && place >= 0) drop(place);
            if (column != occupant && column >= 0 && !add({column, rung})) return false;
            if (keep) tally(1.0 / slots);
        }
        return true;
    }

    // Who gets a slot, or -1, once the member at `place` has left it. `empty` is the log odds of that.
    Count choose(Count place, double ridge, double empty, bool keep) {
        const bool occupied = place >= 0;
        const T* __restrict row = occupied ? regression(place) : row_.data();
        const double over = occupied ? 1 / std::real(inverse(place, place)) : 0.0;
        const double sharpness = 0.5 * parts_ / (sides_ * noise_), *__restrict s = s_.data(), *__restrict units = model_.units;
        double* __restrict pulls = pulls_.data();
        float *__restrict odds = odds_.data(), *__restrict barred = barred_.data();
        for (Count side = 0; side < sides_; ++side) {
            const T* __restrict q = q_.data() + side * n_;
            const T value = occupied ? beta_[place * sides_ + side] * over : T{};
            const double earlier = side > 0, lowest = model_.nonnegative ? 0.0 : -HUGE_VAL;
            for (Count i = 0; i < n_; ++i) {
                const T pull = q[i] + times(conjugate(row[i]), value);
                pulls[i] = earlier * pulls[i] + (std::real(pull) < lowest ? 0.0 : square(pull));
            }
        }
        const Count own = occupied ? members_[place].column : 0;
        const float was_barred = barred[own], half = 0.5f * parts_;
        if (occupied) barred[own] = base_[own];
        empty -= half * std::log(ridge) + model_.nonnegative * std::log(2.0);
        double top = empty;
#pragma omp simd reduction(max : top)
        for (Count i = 0; i < n_; ++i) {
            const double fresh = s[i] + square(row[i]) * over, pivot = (fresh > 0 ? fresh : 0.0) + ridge * units[i];
            pulls[i] = sharpness * pulls[i] / pivot + (barred[i] - half * rough_log(static_cast<float>(pivot)));
            top = pulls[i] > top ? pulls[i] : top;
        }
        barred[own] = was_barred;
        float sum = 0;
#pragma omp simd reduction(+ : sum)
        for (Count i = 0; i < n_; ++i) {
            const auto below = static_cast<float>(pulls[i] - top);
            const bool counts = below > kNegligible;
            odds[i] = only_if(counts, rough_exp(only_if(counts, below)));
            sum += odds[i];
        }
        const double all = sum + std::exp(empty - top), share = 1 / all;
        if (double* __restrict probability = run_.probability; keep)
            for (Count i = 0; i < n_; ++i) probability[i] += share * odds[i];
        double left = uniform() * all;
        if (occupied && (left -= odds[own]) < 0) return own;
        if (occupied) odds[own] = 0;
        if ((left -= std::exp(empty - top)) < 0) return -1;
        Count first = 0;
        for (; first + kStride <= n_; first += kStride) {
            float some = 0;
#pragma omp simd reduction(+ : some)
            for (Count i = first; i < first + kStride; ++i) some += odds[i];
            if (some > left) break;
            left -= some;
        }
        for (Count i = first; i < n_; ++i)
            if ((left -= odds[i]) < 0) return i;
        return occupied ? own : -1;
    }

    void tally(double weight) {
        for (Count p = 0; p < size(); ++p) {
            for (Count side = 0; side < sides_; ++side) {
                const Count at = side * n_ + members_[p].column;
                run_.mean[at] += weight * beta_[p * sides_ + side];
                run_.squares[at] += weight * (square(beta_[p * sides_ + side]) + noise_ * std::real(inverse(p, p)));
            }
        }
    }

    void draw_noise() {
        const double degrees = static_cast<double>(parts_ * model_.rows);
        noise_ = run_.noise > 0 ? std::max(run_.noise, kLeastNoise * run_.total / sides_)
                                : misfit() / sides_ * parts_ / std::chi_squared_distribution<double>(degrees)(random_);
    }

    // beta + sigma L z, where H = L L^H.
    void draw_values() {
        const Count k = size();
        factor_.assign(k * k, T{}), values_.assign(beta_.begin(), beta_.begin() + k * sides_);
        for (Count b = 0; b < k; ++b) {
            T* column = &factor_[b * k];
            for (Count a = b; a < k; ++a) column[a] = conjugate(inverse(b, a));
            for (Count c = 0; c < b; ++c) add_multiple(column + b, &factor_[c * k + b], -conjugate(factor_[c * k + b]), k - b);
            const double pivot = std::real(column[b]), scale = pivot > 1e-14 * std::real(inverse(b, b)) && pivot > 0 ? 1 / std::sqrt(pivot) : 0;
            for (Count a = b; a < k; ++a) column[a] *= scale;
            for (Count side = 0; side < sides_; ++side) {
                const T z = gaussian() * std::sqrt(noise_);
                for (Count a = b; a < k; ++a) values_[a * sides_ + side] += times(column[a], z);
            }
        }
    }

    // A Dirichlet prior of total weight 1, and the members' counts.
    std::array<double, kRungs> rung_weights() const {
        int usable = 1;
        while (usable < kRungs && noise_ * sides_ < kWidest * run_.total * ridges_[usable]) ++usable;
        std::array<double, kRungs> weights;
        for (int rung = 0; rung < kRungs; ++rung) weights[rung] = rung < usable ? 1.0 / usable : 1e-3;
        for (const Member& member : members_) weights[member.rung] += 1;
        return weights;
    }

    int pick(const std::array<double, kRungs>& weights) {
        double left = uniform() * std::accumulate(weights.begin(), weights.end(), 0.0);
        int rung = 0;
        while (rung < kRungs - 1 && (left -= weights[rung]) >= 0) ++rung;
        return rung;
    }

    // Returns whether any has changed. Unless they `move`, it only finds the flattery.
    bool draw_rungs(bool move) {
        auto counts = rung_weights();
        const double step = 0.5 * parts_ * std::log(kRungRatio);
        bool changed = false;
        flattery_ = 0;
        for (Count p = 0; p < size(); ++p) {
            double energy = 0;
            for (Count side = 0; side < sides_; ++side) energy += square(values_[p * sides_ + side]);
            energy *= 0.5 * parts_ * model_.units[members_[p].column] / (sides_ * noise_);
            std::array<double, kRungs> odds;
            for (int rung = 0; rung < kRungs; ++rung) odds[rung] = -step * rung - energy * ridges_[rung];
            const double top = *std::max_element(odds.begin(), odds.end());
            const double own = odds[members_[p].rung] - top;
            counts[members_[p].rung] -= 1;
            for (int rung = 0; rung < kRungs; ++rung)
                odds[rung] = odds[rung] - top > kNegligible ? counts[rung] * rough_exp(static_cast<float>(odds[rung] - top)) : 0;
            flattery_ += own - std::log(std::accumulate(odds.begin(), odds.end(), 0.0) / static_cast<double>(size()));
            const int rung = move ? pick(odds) : members_[p].rung;
            changed |= rung != members_[p].rung;
            counts[members_[p].rung = rung] += 1;
        }
        return changed;
    }

    void forget() {
        std::fill_n(run_.members, model_.kept * model_.largest, -1);
        std::fill_n(run_.values, model_.kept * model_.largest * sides_, T{});
        std::fill_n(run_.mean, sides_ * n_, T{}), std::fill_n(run_.squares, sides_ * n_, 0.0), std::fill_n(run_.probability, n_, 0.0);
    }

    void record(Count sweep) {
        const Count k = size();
        for (Count p = 0; p < k; ++p) run_.members[sweep * model_.largest + p] = static_cast<std::int32_t>(members_[p].column);
        std::copy(values_.begin(), values_.end(), run_.values + sweep * model_.largest * sides_);
        const double fit = run_.noise > 0 ? misfit() / (sides_ * noise_) : model_.rows * std::log(misfit());
        double score = -0.5 * parts_ * (fit + log_volume_);
        for (Count p = 0; p < k; ++p) score += std::log((p + 1.0) * (p + 1) / ((model_.candidates - p) * (p + 2.0)));
        run_.noises[sweep] = noise_, run_.scores[sweep] = score;
    }

    const Model<T>& model_;
    const Count n_, sides_, parts_;  // `parts_` counts the real numbers in a row of Y.
    Run<T> run_{};
    std::array<double, kRungs> ridges_;
    std::vector<Member> members_, earlier_;
    std::vector<Count> order_;
    std::vector<double> s_, pulls_;
    std::vector<T> q_, row_;
    std::vector<float> odds_, barred_, base_;  // The last two are added to the log odds: members are barred.
    std::vector<T> inverse_, beta_, t_, regressions_, factor_, values_;
    double misfit_ = 0, noise_ = 1, log_volume_ = 0;  // |R|^2 + the ridges' part; sigma^2; -log det(H ridges)
    double work_ = 0;
    double flattery_ = 0;  // The nats that a score gains by taking the rungs as given.
    std::mt19937_64 random_;
    std::normal_distribution<double> normal_;
};

}  // namespace mpiamp::supports
