// Gibbs sampling of supports on a Gram matrix G = A^H A, with x integrated out.
//
// Y = A_S X + noise of variance sigma^2. Member j of S is Gaussian with variance sigma^2 / ridge_j, where the
// ridge is a rung of a ladder whose weights are learned. A support of k columns has a prior proportional to
// 1 / ((k + 1) C(N, k)). A sweep empties and refills each of a few slots, so that it adds, drops and swaps.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

#include "regression.hpp"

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

// A chain is unfinished if it was cut short, or if x has too many nonzeros for it. Rounding can wreck one,
// and so can a start that leads nowhere.
enum class Ending { done, unfinished, wrecked };

// What the chains on one A share.
template <class T>
struct Model {
    Count rows, columns, sides, largest;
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
        : model_(model), n_(model.columns), sides_(model.sides), parts_(sides_ * (sizeof(T) / sizeof(double))) {
        for (int rung = 0; rung < kRungs; ++rung) ridges_[rung] = kFirstRidge * std::pow(kRungRatio, -rung);
        for (Count j = 0; j < n_; ++j) offsets_.push_back(model.energies[j] > 0 ? 0.5f * parts_ * std::log(model.units[j]) : kBarred);
    }

    Ending run(const Run<T>& run) {
        run_ = run, random_ = Random(run.seed);
        fit_.members.clear();
        for (Count j = 0; j < n_ && size() < model_.largest; ++j) {
            if (!(run.start[j] > 0)) continue;
            const double rung = std::log(kFirstRidge * model_.units[j] / run.start[j]) / std::log(kRungRatio);
            fit_.members.push_back({j, static_cast<int>(std::clamp(rung + 0.5, 0.0, kRungs - 1.0)), 0, nullptr});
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
            if (!(fit_.explained > -0.01 * run.total && fit_.explained < (1 + 1e-6) * run.total)) return Ending::wrecked;
            if (size() == model_.largest && size() < std::min(model_.rows, n_)) return Ending::unfinished;
            draw_noise();
            const std::vector<T>& values = fit_.draw(noise_, random_);
            if (sweep >= 0) record(sweep, values);
            stale = draw_rungs(values, size() < kManyMembers || sweep % 3 == 0);
            if (sweep >= 0) run.scores[sweep] -= optimism_;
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
    Count size() const { return fit_.size(); }
    double misfit() const { return std::max(run_.total - fit_.explained, kLeastNoise * run_.total * model_.rows); }

    bool rebuild() {
        earlier_.swap(fit_.members);
        fit_.reset(n_, sides_, model_.largest, model_.energies, run_.correlation, offsets_.data());
        return std::all_of(earlier_.begin(), earlier_.end(), [&](const auto& each) { return add(each.column, each.component); });
    }

    bool add(Count j, int rung) {
        if (model_.places[j] < 0 && !model_.fetch(j)) return false;
        work_ += static_cast<double>(size() * n_);
        fit_.add({j, rung, ridges_[rung] * model_.units[j], model_.table + model_.places[j] * n_});
        return true;
    }

    bool visit_slots(Count slots, bool keep) {
        order_.assign(slots, -1);
        for (Count p = 0; p < size(); ++p) order_[p] = fit_.members[p].column;
        random_.shuffle(order_);
        for (const Count occupant : order_) {
            const Count place = occupant < 0 ? -1 : fit_.place_of(occupant);
            const int rung = place < 0 ? pick(rung_weights()) : fit_.members[place].component;
            const auto k = static_cast<double>(size() - (place >= 0));
            const double prior = (k + 1) * (k + 1) / ((n_ - k) * (k + 2) * (slots - k));
            const double evidence = fit_.weigh(place, ridges_[rung], model_.units, noise_, model_.nonnegative);
            const double filled = 1 / (1 + std::exp(-evidence) / prior);
            if (double* __restrict probability = run_.probability; keep)
                for (Count i = 0; i < n_; ++i) probability[i] += filled * fit_.odds[i];
            const Count column = random_.uniform() < filled ? fit_.pick(random_.uniform(), occupant) : -1;
            if (column != occupant && place >= 0) fit_.drop(place);
            if (column != occupant && column >= 0 && !add(column, rung)) return false;
            if (keep) tally(1.0 / slots);
        }
        return true;
    }

    void tally(double weight) {
        for (Count p = 0; p < size(); ++p) {
            for (Count side = 0; side < sides_; ++side) {
                const Count at = side * n_ + fit_.members[p].column;
                run_.mean[at] += weight * fit_.mean(p, side);
                run_.squares[at] += weight * (square(fit_.mean(p, side)) + noise_ * fit_.variance(p));
            }
        }
    }

    void draw_noise() {
        const double degrees = static_cast<double>(parts_ * model_.rows);
        noise_ = run_.noise > 0 ? std::max(run_.noise, kLeastNoise * run_.total / sides_)
                                : misfit() / sides_ * parts_ / std::chi_squared_distribution<double>(degrees)(random_);
    }

    // A Dirichlet prior of total weight 1, and the members' counts.
    std::array<double, kRungs> rung_weights() const {
        int usable = 1;
        while (usable < kRungs && noise_ * sides_ < kWidest * run_.total * ridges_[usable]) ++usable;
        std::array<double, kRungs> weights;
        for (int rung = 0; rung < kRungs; ++rung) weights[rung] = rung < usable ? 1.0 / usable : 1e-3;
        for (const auto& member : fit_.members) weights[member.component] += 1;
        return weights;
    }

    int pick(const std::array<double, kRungs>& weights) {
        double left = random_.uniform() * std::accumulate(weights.begin(), weights.end(), 0.0);
        int rung = 0;
        while (rung < kRungs - 1 && (left -= weights[rung]) >= 0) ++rung;
        return rung;
    }

    // Returns whether any has changed. Unless they `move`, it only finds the optimism.
    bool draw_rungs(const std::vector<T>& values, bool move) {
        auto counts = rung_weights();
        const double step = 0.5 * parts_ * std::log(kRungRatio);
        bool changed = false;
        optimism_ = 0;
        for (Count p = 0; p < size(); ++p) {
            double energy = 0;
            for (Count side = 0; side < sides_; ++side) energy += square(values[p * sides_ + side]);
            energy *= 0.5 * parts_ * model_.units[fit_.members[p].column] / (sides_ * noise_);
            std::array<double, kRungs> odds;
            for (int rung = 0; rung < kRungs; ++rung) odds[rung] = -step * rung - energy * ridges_[rung];
            const double top = *std::max_element(odds.begin(), odds.end());
            const double own = odds[fit_.members[p].component] - top;
            counts[fit_.members[p].component] -= 1;
            for (int rung = 0; rung < kRungs; ++rung)
                odds[rung] = odds[rung] - top > kNegligible ? counts[rung] * rough_exp(static_cast<float>(odds[rung] - top)) : 0;
            optimism_ += own - std::log(std::accumulate(odds.begin(), odds.end(), 0.0) / static_cast<double>(size()));
            const int rung = move ? pick(odds) : fit_.members[p].component;
            changed |= rung != fit_.members[p].component;
            counts[fit_.members[p].component = rung] += 1;
        }
        return changed;
    }

    void forget() {
        std::fill_n(run_.members, model_.kept * model_.largest, -1);
        std::fill_n(run_.values, model_.kept * model_.largest * sides_, T{});
        std::fill_n(run_.mean, sides_ * n_, T{}), std::fill_n(run_.squares, sides_ * n_, 0.0), std::fill_n(run_.probability, n_, 0.0);
    }

    void record(Count sweep, const std::vector<T>& values) {
        const Count k = size();
        for (Count p = 0; p < k; ++p) run_.members[sweep * model_.largest + p] = static_cast<std::int32_t>(fit_.members[p].column);
        std::copy(values.begin(), values.end(), run_.values + sweep * model_.largest * sides_);
        const double fit = run_.noise > 0 ? misfit() / (sides_ * noise_) : model_.rows * std::log(misfit());
        double score = -0.5 * parts_ * (fit + fit_.log_volume);
        for (Count p = 0; p < k; ++p) score += std::log((p + 1.0) * (p + 1) / ((n_ - p) * (p + 2.0)));
        run_.noises[sweep] = noise_, run_.scores[sweep] = score;
    }

    const Model<T>& model_;
    const Count n_, sides_, parts_;  // `parts_` counts the real numbers in a row of Y.
    Run<T> run_{};
    std::array<double, kRungs> ridges_;
    std::vector<float> offsets_;
    Regression<T> fit_;
    std::vector<typename Regression<T>::Member> earlier_;
    std::vector<Count> order_;
    double noise_ = 1, work_ = 0;
    double optimism_ = 0;  // The nats that a score gains by taking the rungs as given.
    Random random_;
};

}  // namespace mpiamp::supports
