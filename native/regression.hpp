// Ridge regression on a changing support S, from the Gram matrix G = A^H A. Both samplers use it to add, drop
// and swap columns with x integrated out.
//
// With H = (A_S^H A_S + ridges)^-1:  T = H A_S^H A,  beta = H A_S^H Y, and for column j
//   s_j = G_jj - a_j^H A_S T_j   its energy outside the span of S
//   q_j = a_j^H (Y - A_S beta)   so that adding it lowers the misfit by |q_j|^2 / (s_j + ridge)
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <random>
#include <vector>

#include "scalars.hpp"

namespace mpiamp {

constexpr float kBarred = -1e30f;   // The log odds of a column that may not join.
constexpr float kNegligible = -20;  // Log odds below the best that count as 0.

// SplitMix64 (Steele, Lea and Flood), which costs nothing to seed.
class Random {
public:
    using result_type = std::uint64_t;
    explicit Random(std::uint64_t seed = 0) : state_(seed) { state_ = (*this)(); }
    static constexpr result_type min() { return 0; }
    static constexpr result_type max() { return ~result_type{0}; }

    result_type operator()() {
        result_type z = state_ += 0x9e3779b97f4a7c15;
        z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
        z = (z ^ z >> 27) * 0x94d049bb133111eb;
        return z ^ z >> 31;
    }

    double uniform() { return static_cast<double>(static_cast<std::int64_t>((*this)() >> 11)) * 0x1p-53; }
    // Uniform numbers above 0, from a hash of a counter (Wellons's "lowbias32"), which the compiler vectorises.
    void fill(float* __restrict uniforms, Count count) {
        const result_type key = (*this)();
        const std::uint32_t start = key, step = key >> 32 | 1;
        for (std::int32_t i = 0; i < count; ++i) {
            std::uint32_t z = start + step * i;
            z = (z ^ z >> 16) * 0x7feb352d;
            z = (z ^ z >> 15) * 0x846ca68b;
            uniforms[i] = static_cast<std::int32_t>((z ^ z >> 16) >> 1 | 1) * 0x1p-31f;
        }
    }

    Count below(Count count) { return static_cast<Count>(uniform() * static_cast<double>(count)); }

    template <class T>
    T gaussian() {
        if constexpr (sizeof(T) == sizeof(double)) return normal();
        else return T{normal(), normal()} * std::sqrt(0.5);
    }

    void shuffle(std::vector<Count>& items) {
        for (Count i = static_cast<Count>(items.size()) - 1; i > 0; --i) std::swap(items[i], items[below(i + 1)]);
    }

private:
    // Marsaglia's polar method, which makes two from one word.
    double normal() {
        if ((has_spare_ = !has_spare_)) {
            float u, v, square;
            do {
                const result_type bits = (*this)();
                u = static_cast<std::int32_t>(bits) * 0x1p-31f, v = static_cast<std::int32_t>(bits >> 32) * 0x1p-31f;
            } while (!((square = u * u + v * v) < 1 && square > 0));
            const float factor = std::sqrt(-2 * std::log(square) / square);
            return spare_ = v * factor, u * factor;
        }
        return spare_;
    }

    result_type state_;
    float spare_ = 0;
    bool has_spare_ = false;
};

// T is double or Complex, and the Gram matrix has entries of the type Stored.
template <class T, class Stored = T>
class Regression {
public:
    struct Member {
        Count column;
        int component;  // Of the prior.
        double ridge;
        const Stored* gram;  // Its row of G.
    };
    std::vector<Member> members;
    std::vector<float> odds;  // Of each column, as `weigh` leaves them.
    double explained = 0;     // |Y|^2 less the misfit, which includes the ridges' part.
    double log_volume = 0;    // -log det(H ridges)

    // To an empty support of at most `largest` columns. `offsets` are added to the columns' log odds.
    void reset(Count columns, Count sides, Count largest, const double* energies, const T* correlation, const float* offsets) {
        n_ = columns, sides_ = sides, largest_ = largest, offsets_ = offsets;
        s_.assign(energies, energies + n_), q_.assign(correlation, correlation + sides * n_), barred_.assign(offsets, offsets + n_);
        gains_.resize(n_), pivots_.resize(n_), row_.resize(n_), odds.resize(whole_lanes(n_));
        inverse_.resize(largest * largest), beta_.resize(largest * sides), t_.resize(largest);
        members.clear(), explained = log_volume = 0;
    }

    Count size() const { return static_cast<Count>(members.size()); }
    T mean(Count place, Count side) const { return beta_[place * sides_ + side]; }
    double variance(Count place) const { return std::real(inverse_[place * largest_ + place]); }  // Over the noise's.

    Count place_of(Count column) const {
        return std::find_if(members.begin(), members.end(), [=](const Member& each) { return each.column == column; }) - members.begin();
    }

    void add(Member member) {
        const Count j = member.column, k = size();
        if (static_cast<Count>(regressions_.size()) < (k + 1) * n_) regressions_.resize((k + 1) * n_);
        const double pivot = std::max(s_[j], 0.0) + member.ridge, over = 1 / pivot;
        T* __restrict row = row_.data();
        std::copy_n(member.gram, n_, row);
        for (Count p = 0; p < k; ++p) t_[p] = regression(p)[j];
        Count p = 0;
        for (; p + 4 <= k; p += 4) {  // Four at a time spare most of the stores.
            const Stored *a = members[p].gram, *b = members[p + 1].gram, *c = members[p + 2].gram, *d = members[p + 3].gram;
            const T u = conjugate(t_[p]), v = conjugate(t_[p + 1]), w = conjugate(t_[p + 2]), z = conjugate(t_[p + 3]);
            for (Count i = 0; i < n_; ++i) row[i] -= times(u, T(a[i])) + times(v, T(b[i])) + times(w, T(c[i])) + times(z, T(d[i]));
        }
        for (; p < k; ++p)
            for (Count i = 0; i < n_; ++i) row[i] -= times(conjugate(t_[p]), T(members[p].gram[i]));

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
            explained += square(value) * pivot;
        }
        double* __restrict s = s_.data();
        for (Count i = 0; i < n_; ++i) s[i] -= square(row[i]) * over;
        log_volume += std::log(pivot / member.ridge);
        barred_[j] = kBarred, members.push_back(member);
    }

    // The last member takes its place.
    void drop(Count place) {
        const Count k = size(), last = k - 1;
        const double over = 1 / variance(place);
        const T* __restrict row = regression(place);
        for (Count side = 0; side < sides_; ++side) {
            T* __restrict q = q_.data() + side * n_;
            const T value = mean(place, side) * over;
            for (Count i = 0; i < n_; ++i) q[i] += times(conjugate(row[i]), value);
            explained -= square(value) / over;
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
        log_volume -= std::log(std::abs(over) / members[place].ridge);
        barred_[members[place].column] = offsets_[members[place].column];
        if (place != last) {
            std::copy_n(regression(last), n_, regression(place));
            std::copy_n(&beta_[last * sides_], sides_, &beta_[place * sides_]);
            std::copy_n(&inverse(last, 0), k, &inverse(place, 0));
            for (Count p = 0; p < last; ++p) inverse(p, place) = inverse(p, last);
            members[place] = members[last];
        }
        members.pop_back();
    }

    // Sets `odds` to the chance of each column to join with ridge * units[j], if one does, once the member at
    // `place` has left. That may be -1. Returns the logarithm of the sum of their Bayes factors.
    double weigh(Count place, double ridge, const double* __restrict units, double noise, bool nonnegative) {
        const bool occupied = place >= 0;
        const T* __restrict row = occupied ? regression(place) : row_.data();
        const double over = occupied ? 1 / variance(place) : 0.0, *__restrict s = s_.data();
        const double sharpness = 0.5 * (sizeof(T) / sizeof(double)) / noise, lowest = nonnegative ? 0.0 : -HUGE_VAL;
        double* __restrict gains = gains_.data();
        float *__restrict chances = odds.data(), *__restrict barred = barred_.data(), *__restrict pivots = pivots_.data();
        const Count n = n_, padded = whole_lanes(n), last = sides_ - 1, own = occupied ? members[place].column : 0;
        const auto gain_on = [&](Count side) {
            const T value = occupied ? mean(place, side) * over : T{};
            return [=, q = q_.data() + side * n](Count i) {
                const T product = q[i] + times(conjugate(row[i]), value);
                return std::real(product) < lowest ? 0.0 : square(product);
            };
        };
        const auto with_pivots = [&](auto gain) {
#pragma omp simd
            for (Count i = 0; i < n; ++i) {
                const double fresh = s[i] + square(row[i]) * over, pivot = (fresh > 0 ? fresh : 0.0) + ridge * units[i];
                gains[i] = sharpness * gain(i) / pivot;
                pivots[i] = static_cast<float>(pivot), chances[i] = static_cast<float>(gains[i]) + barred[i];
            }
        };
        const float was_barred = barred[own], half = 0.5f * sides_ * (sizeof(T) / sizeof(double));
        if (occupied) barred[own] = offsets_[own];
        if (last) std::fill_n(gains, n, 0.0);
        for (Count side = 0; side < last; ++side) {
            const auto gain = gain_on(side);
#pragma omp simd
            for (Count i = 0; i < n; ++i) gains[i] += gain(i);
        }
        last ? with_pivots([gains, gain = gain_on(last)](Count i) { return gains[i] + gain(i); }) : with_pivots(gain_on(0));

        // Single precision serves once the largest gain has been taken from all.
        std::fill(chances + n, chances + padded, kBarred);
        const double shift = largest_of(chances, padded);
#pragma omp simd
        for (Count i = 0; i < n; ++i) chances[i] = static_cast<float>(gains[i] - shift) + (barred[i] - half * rough_log(pivots[i]));
        barred[own] = was_barred;
        const float top = largest_of(chances, padded);
        for (Count i = 0; i < padded; ++i) {
            const float below = chances[i] - top;
            chances[i] = only_if(below > kNegligible, rough_exp(only_if(below > kNegligible, below)));
        }
        const float sum = sum_of(chances, padded);
        if (!(sum > 0 && shift > 0.5 * kBarred)) return std::fill_n(chances, padded, 0.0f), -HUGE_VAL;
        for (Count i = 0; i < padded; ++i) chances[i] *= 1 / sum;
        return shift + top + std::log(sum * (1 + nonnegative)) + half * std::log(static_cast<float>(ridge));
    }

    // A column by its `odds`, given a uniform number. It is `otherwise` if rounding leaves none.
    Count pick(double left, Count otherwise) const {
        constexpr Count stride = 32;
        Count first = 0;
        for (; first + stride <= n_; first += stride) {
            const float some = sum_of(&odds[first], stride);
            if (some > left) break;
            left -= some;
        }
        for (Count i = first; i < n_; ++i)
            if ((left -= odds[i]) < 0) return i;
        return otherwise;
    }

    // By member and then by side: beta + sigma L z, where H = L L^H.
    const std::vector<T>& draw(double noise, Random& random) {
        const Count k = size();
        factor_.assign(k * k, T{}), values_.assign(beta_.begin(), beta_.begin() + k * sides_);
        for (Count b = 0; b < k; ++b) {
            T* column = &factor_[b * k];
            for (Count a = b; a < k; ++a) column[a] = conjugate(inverse(b, a));
            for (Count c = 0; c < b; ++c) add_multiple(column + b, &factor_[c * k + b], -conjugate(factor_[c * k + b]), k - b);
            const double pivot = std::real(column[b]), scale = pivot > 1e-14 * variance(b) && pivot > 0 ? 1 / std::sqrt(pivot) : 0;
            for (Count a = b; a < k; ++a) column[a] *= scale;
            for (Count side = 0; side < sides_; ++side) {
                const T z = random.gaussian<T>() * std::sqrt(noise);
                for (Count a = b; a < k; ++a) values_[a * sides_ + side] += times(column[a], z);
            }
        }
        return values_;
    }

private:
    T* regression(Count place) { return regressions_.data() + place * n_; }  // A row of T.
    T& inverse(Count a, Count b) { return inverse_[a * largest_ + b]; }

    Count n_ = 0, sides_ = 0, largest_ = 0;
    const float* offsets_ = nullptr;
    std::vector<double> s_, gains_;
    std::vector<float> pivots_;
    std::vector<float> barred_;  // The offsets, but for the members.
    std::vector<T> q_, row_, inverse_, beta_, t_, regressions_, factor_, values_;
};

}  // namespace mpiamp
