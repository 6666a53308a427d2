// Work on compressed sparse matrices that SciPy would do in many passes.
#include <nanobind/stl/complex.h>
#include <omp.h>

#include <array>

#include "bindings.hpp"
#include "descent.hpp"

namespace mpiamp {
namespace {

constexpr double kLeastSpread = 0.01;  // Over the mean's energy. With less, a plain sum of squares loses digits.

// Each column's mean, and its sum of |entry - mean|^2. A line is a column, or else a row.
template <class T, class I>
void sparse_survey(Array<const I> indptr_, Array<const I> indices_, Array<const T> values_, bool by_columns,
                   Index rows, Array<T> mean_, Output spread_) {
    const Index lines = Index(indptr_.size()) - 1, columns = mean_.size();
    require_size(spread_, columns), require_size(indices_, values_.size());
    require(lines == (by_columns ? columns : rows), "an array has the wrong size");
    const I *indptr = indptr_.data(), *indices = indices_.data();
    const T* values = values_.data();
    T* mean = mean_.data();
    double* spread = spread_.data();
    const double share = 1.0 / std::max<Index>(rows, 1);
    nb::gil_scoped_release released;
    if (by_columns) {
#pragma omp parallel for num_threads(threads_for(indptr[lines]))
        for (Index j = 0; j < columns; ++j) {
            T sum = 0;
            for (Index k = indptr[j]; k < indptr[j + 1]; ++k) sum += values[k];
            const T centre = sum * share;
            double squares = (rows - (indptr[j + 1] - indptr[j])) * std::norm(centre);
#pragma omp simd reduction(+ : squares)
            for (Index k = indptr[j]; k < indptr[j + 1]; ++k) squares += std::norm(values[k] - centre);
            mean[j] = centre, spread[j] = squares;
        }
        return;
    }
    // Each thread has some of the columns. Within a row they are in order, so it can find its own.
#pragma omp parallel num_threads(threads_for(indptr[lines]))
    {
        const Index begin = columns * omp_get_thread_num() / omp_get_num_threads();
        const Index end = columns * (omp_get_thread_num() + 1) / omp_get_num_threads();
        const auto each_entry = [&](auto visit) {
            for (Index row = 0; row < lines; ++row) {
                const I* last = indices + indptr[row + 1];
                for (const I* at = std::lower_bound(indices + indptr[row], last, begin); at < last && *at < end; ++at)
                    visit(*at, values[at - indices]);
            }
        };
        std::fill(mean + begin, mean + end, T(0)), std::fill(spread + begin, spread + end, 0);
        each_entry([&](Index j, T value) { mean[j] += value, spread[j] += square(value); });
        bool cancels = false;
        for (Index j = begin; j < end; ++j) {
            mean[j] *= share, spread[j] -= rows * square(mean[j]);
            cancels |= spread[j] < kLeastSpread * rows * square(mean[j]);
        }
        if (cancels) {
            std::fill(spread + begin, spread + end, rows);
            each_entry([&](Index j, T) { --spread[j]; });  // It counts the zeros first.
            for (Index j = begin; j < end; ++j) spread[j] *= square(mean[j]);
            each_entry([&](Index j, T value) { spread[j] += square(value - mean[j]); });
        }
    }
}

// Coordinate descent for the lasso on sparse columns less their means, which must be all exact or all zero.
// The residual is kept up to a constant, which centred columns do not see.
template <class I>
struct SparseLasso {
    const I *indptr, *indices;
    const double *values, *mean, *l1;
    bool nonnegative;
    Index rows, columns;
    double *x, *r;
    double total = 0;  // of r
    std::vector<double> energy = {};

    static constexpr int kDepth = 5;  // sweeps between extrapolations

    double sweep(const std::vector<Index>& index) {
        double largest = 0;
        for (Index j : index) {
            double correlation = energy[j] * x[j] - mean[j] * total;
#pragma omp simd reduction(+ : correlation)
            for (Index k = indptr[j]; k < indptr[j + 1]; ++k) correlation += values[k] * r[indices[k]];
            const double move = descent::shrunk(correlation, l1[j], nonnegative) / energy[j] - x[j];
            if (move == 0) continue;
            for (Index k = indptr[j]; k < indptr[j + 1]; ++k) r[indices[k]] -= move * values[k];
            x[j] += move, total -= move * rows * mean[j];
            largest = std::max(largest, std::abs(move) * energy[j]);
        }
        return largest;
    }

    // Anderson's extrapolation (Bertrand and Massias): the affine combination of the last iterates whose
    // steps cancel best. Each state is x on `index`, then r, then its total. It is kept only if it pays.
    void extrapolate(const std::vector<Index>& index, std::array<std::vector<double>, kDepth + 1>& states, bool centred) {
        const Index size = index.size();
        std::array<double, kDepth * kDepth> gram{};
        for (int a = 0; a < kDepth; ++a) {
            for (int b = 0; b <= a; ++b) {
                double sum = 0;
#pragma omp simd reduction(+ : sum)
                for (Index i = 0; i < size; ++i)
                    sum += (states[a + 1][i] - states[a][i]) * (states[b + 1][i] - states[b][i]);
                gram[a * kDepth + b] = gram[b * kDepth + a] = sum;
            }
        }
        const double unit = gram[0];
        for (double& entry : gram) entry /= unit;
        const auto weights = Cholesky(gram.data(), kDepth, 0, {0, 1, 2, 3, 4}).solve(std::vector<double>(kDepth, 1));
        double sum = 0;
        for (double weight : weights) sum += weight;
        std::vector<double>& mixed = states[0];
        std::fill(mixed.begin(), mixed.end(), 0);
        for (int a = 0; a < kDepth; ++a) descent::subtract(mixed.data(), states[a + 1].data(), -weights[a] / sum, mixed.size());
        const auto objective = [&](const std::vector<double>& state) {
            double value = centred ? -state.back() * state.back() / rows / 2 : 0;
#pragma omp simd reduction(+ : value)
            for (Index i = size; i < size + rows; ++i) value += state[i] * state[i] / 2;
            for (Index i = 0; i < size; ++i) value += nonnegative && state[i] < 0 ? HUGE_VAL : l1[index[i]] * std::abs(state[i]);
            return value;
        };
        if (!(objective(mixed) < objective(states[kDepth]))) return;
        for (Index i = 0; i < size; ++i) x[index[i]] = mixed[i];
        std::copy_n(mixed.begin() + size, rows, r);
        total = mixed.back();
    }

    void minimise(double tolerance, Index sweeps) {
        std::vector<Index> all, used;
        bool centred = false;
        for (Index j = 0; j < columns; ++j) {
            double sum = -rows * mean[j] * mean[j];
#pragma omp simd reduction(+ : sum)
            for (Index k = indptr[j]; k < indptr[j + 1]; ++k) sum += values[k] * values[k];
            energy.push_back(sum), centred |= mean[j] != 0;
            if (sum >= descent::kLeastEnergy) all.push_back(j);
        }
        for (Index i = 0; i < rows; ++i) total += r[i];
        std::array<std::vector<double>, kDepth + 1> states;
        while (sweeps-- > 0 && sweep(all) > tolerance) {
            used.clear();
            std::copy_if(all.begin(), all.end(), std::back_inserter(used), [&](Index j) { return x[j] != 0; });
            int depth = 0;
            for (; depth <= kDepth && (depth == 0 || (--sweeps, sweep(used) > tolerance)); ++depth) {
                states[depth].clear();
                for (Index j : used) states[depth].push_back(x[j]);
                states[depth].insert(states[depth].end(), r, r + rows);
                states[depth].push_back(total);
            }
            if (depth > kDepth) extrapolate(used, states, centred);
        }
    }
};

template <class I>
void descend_sparse(Array<const I> indptr, Array<const I> indices, Input values, Input mean, Input l1,
                    bool nonnegative, Output x, Output r, double tolerance, Index sweeps) {
    const Index columns = x.size();
    require_size(indptr, columns + 1), require_size(mean, columns), require_size(l1, columns);
    require_size(indices, values.size());
    nb::gil_scoped_release released;
    SparseLasso<I>{indptr.data(), indices.data(), values.data(), mean.data(), l1.data(), nonnegative,
                   Index(r.size()), columns, x.data(), r.data()}
        .minimise(tolerance, sweeps);
}

template <class T, class I>
void bind_survey(nb::module_& module) {
    module.def("sparse_survey", &sparse_survey<T, I>, array("indptr"), array("indices"), array("values"),
               nb::arg("by_columns"), nb::arg("rows"), array("mean"), array("spread"));
}

template <class I>
void bind_for(nb::module_& module) {
    bind_survey<double, I>(module);
    bind_survey<Complex, I>(module);
    module.def("descend_sparse", &descend_sparse<I>, array("indptr"), array("indices"), array("values"),
               array("mean"), array("l1"), nb::arg("nonnegative"), array("x"), array("r"), nb::arg("tolerance"),
               nb::arg("sweeps"), "Updates x in place, and r = y - A x up to a constant.");
}

}  // namespace

void bind_sparse(nb::module_& module) {
    bind_for<std::int32_t>(module);
    bind_for<std::int64_t>(module);
}

}  // namespace mpiamp
