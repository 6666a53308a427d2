// The elastic net on a Gram matrix G:  minimise  x^H G x / 2 - Re c^H x + sum of l1_j |x_j| + l2 |x|^2 / 2.
//
// Coordinate descent finds the support, but crawls where columns are nearly parallel. So once its sweeps
// have cost as much as a Cholesky factorisation, the real case solves for the nonzeros directly. Each move
// lowers the objective.
#pragma once

#include <algorithm>
#include <cmath>
#include <complex>
#include <type_traits>
#include <vector>

#include "cholesky.hpp"

namespace mpiamp::descent {

// Columns have norm 1 over all rows. One with less energy than this in the rows at hand is rounding error.
constexpr double kLeastEnergy = 1e-10;
constexpr Count kFewestNew = 16;

template <class T>
struct Net {
    Count size;
    const T* gram;  // Hermitian, by rows
    const double* l1;
    double l2;
    bool nonnegative;
    T* x;
    T* gradient;  // c - G x, kept up to date
};

// target -= factor * conj(row).
template <class T>
void subtract(T* __restrict target, const T* __restrict row, T factor, Count size) {
    for (Count i = 0; i < size; ++i) target[i] -= times(factor, conjugate(row[i]));
}

template <class T>
void move_to(const Net<T>& net, Count j, T value) {
    if (value != net.x[j]) subtract(net.gradient, net.gram + j * net.size, value - net.x[j], net.size);
    net.x[j] = value;
}

// The soft threshold.
template <class T>
T shrunk(T correlation, double l1, bool nonnegative) {
    if (nonnegative) correlation = std::max(std::real(correlation), 0.0);
    const double length = std::abs(correlation);
    return length > l1 ? correlation * (1 - l1 / length) : T(0);
}

// Minimises along one coordinate. Returns the breach of optimality that it mended.
template <class T>
double mend(const Net<T>& net, Count j) {
    const double energy = std::real(net.gram[j * net.size + j]);
    if (energy < kLeastEnergy) return 0;
    const T value = shrunk(net.gradient[j] + energy * net.x[j], net.l1[j], net.nonnegative) / (energy + net.l2);
    const double breach = std::abs(value - net.x[j]) * (energy + net.l2);
    move_to(net, j, value);
    return breach;
}

// Visits each coordinate once. Returns the largest breach.
template <class T>
double sweep(const Net<T>& net) {
    double largest = 0;
    for (Count j = 0; j < net.size; ++j) largest = std::max(largest, mend(net, j));
    return largest;
}

// As `sweep`, but only the worst zeros join, and the support at most doubles. Among nearly parallel columns
// hundreds would join, only to be dropped again one by one.
template <class T>
double widen(const Net<T>& net) {
    double largest = 0;
    Count used = 0;
    std::vector<std::pair<double, Count>> waiting;
    for (Count j = 0; j < net.size; ++j)
        if (net.x[j] != T(0)) largest = std::max(largest, mend(net, j)), ++used;
    for (Count j = 0; j < net.size; ++j) {
        const double excess = net.x[j] == T(0) ? std::abs(shrunk(net.gradient[j], net.l1[j], net.nonnegative)) : 0;
        if (excess > 0) waiting.emplace_back(-excess, j);
    }
    std::sort(waiting.begin(), waiting.end());
    Count room = std::max(used, kFewestNew);
    for (auto next = waiting.begin(); next != waiting.end() && room > 0; ++next) {
        const double breach = mend(net, next->second);
        largest = std::max(largest, breach), room -= breach > 0;
    }
    return largest;
}

template <class T>
std::vector<Count> nonzeros(const Net<T>& net) {
    std::vector<Count> index;
    for (Count j = 0; j < net.size; ++j) {
        if (net.x[j] != T(0)) index.push_back(j);
    }
    return index;
}

// Goes to the minimum for the present signs, dropping each entry that reaches zero on the way.
inline void solve_for_signs(const Net<double>& net) {
    std::vector<Count> index = nonzeros(net);
    Cholesky factor(net.gram, net.size, net.l2, index);
    std::vector<double> x(net.x, net.x + net.size), slope;
    for (Count j : index) slope.push_back(net.gradient[j] - net.l2 * x[j] - std::copysign(net.l1[j], x[j]));
    while (!index.empty()) {
        const std::vector<double> step = factor.solve(slope);
        if (!std::isfinite(step[0])) break;
        const Count size = static_cast<Count>(index.size());
        double reach = 1;
        Count blocking = -1;
        for (Count i = 0; i < size; ++i) {
            if (x[index[i]] * (x[index[i]] + reach * step[i]) < 0) {
                reach = -x[index[i]] / step[i];
                blocking = i;
            }
        }
        for (Count i = 0; i < size; ++i) {
            x[index[i]] += reach * step[i];
            slope[i] *= 1 - reach;
        }
        if (blocking < 0) break;
        x[index[blocking]] = 0;
        index.erase(index.begin() + blocking);
        slope.erase(slope.begin() + blocking);
        factor.remove(blocking);
    }

    // Rounding in a nearly singular factor could spoil the step, so it is kept only if it pays.
    const std::vector<double> old_x(net.x, net.x + net.size), old_gradient(net.gradient, net.gradient + net.size);
    for (Count j = 0; j < net.size; ++j) move_to(net, j, x[j]);
    double rise = 0;
    for (Count j = 0; j < net.size; ++j) {
        rise += (x[j] - old_x[j]) * (net.l2 * (x[j] + old_x[j]) - net.gradient[j] - old_gradient[j]) / 2 +
                net.l1[j] * (std::abs(x[j]) - std::abs(old_x[j]));
    }
    if (!(rise <= 0)) {
        std::copy(old_x.begin(), old_x.end(), net.x);
        std::copy(old_gradient.begin(), old_gradient.end(), net.gradient);
    }
}

// Works on the nonzeros alone, in a compact copy that stays in cache.
template <class T>
void settle_nonzeros(const Net<T>& net, double tolerance) {
    const std::vector<Count> index = nonzeros(net);
    const Count size = static_cast<Count>(index.size());
    std::vector<T> gram(size * size), x(size), gradient(size);
    std::vector<double> l1(size);
    for (Count i = 0; i < size; ++i) {
        for (Count j = 0; j < size; ++j) gram[i * size + j] = net.gram[index[i] * net.size + index[j]];
        x[i] = net.x[index[i]];
        gradient[i] = net.gradient[index[i]];
        l1[i] = net.l1[index[i]];
    }
    const Net<T> small{size, gram.data(), l1.data(), net.l2, net.nonnegative, x.data(), gradient.data()};
    constexpr bool real = std::is_same_v<T, double>;
    bool settled = false;
    for (Count left = real ? 3 + size / 16 : 50; left > 0 && !settled; --left) settled = sweep(small) <= tolerance;
    if constexpr (real) {
        if (!settled) solve_for_signs(small);
    }
    for (Count i = 0; i < size; ++i) move_to(net, index[i], x[i]);
}

// Returns whether the tolerance was met within that many rounds.
template <class T>
bool minimise(const Net<T>& net, double tolerance, Count rounds) {
    for (; rounds > 0; --rounds) {
        if (widen(net) <= tolerance) return true;
        settle_nonzeros(net, tolerance);
    }
    return false;
}

}  // namespace mpiamp::descent
