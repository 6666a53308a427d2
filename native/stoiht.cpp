// What the asynchronous solvers need beside the row sweep: top-s selection, the tally and its variational
// update, and the mean of sparse iterates.
#include <nanobind/stl/pair.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

#include "bindings.hpp"

namespace mpiamp {
namespace {

using Positions = nb::ndarray<std::int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Support = nb::ndarray<const std::int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
// One field of every slot on a board. Only the first axis, which runs over ranks, may have gaps.
template <class Entry, int axes>
using Field = nb::ndarray<const Entry, nb::ndim<axes>, nb::device::cpu>;
using Evidence = Field<float, 3>;  // ranks x (a0, a1) x N

constexpr double prior = 1;  // of every Beta parameter

// Writes the positions of the `count` entries of largest magnitude, rising. Ties go to the lower position.
void select(const double* values, Index length, Index count, std::int64_t* positions) {
    if (count == 0) return;
    // A NaN would break the ordering. As the largest it reaches x, where the solver sees it.
    const auto size = [values](Index n) {
        return std::isnan(values[n]) ? std::numeric_limits<double>::infinity() : std::fabs(values[n]);
    };
    static thread_local std::vector<Index> candidate_memory;
    candidate_memory.resize(length);
    Index* candidates = candidate_memory.data();
    std::vector<double> sizes;
    const auto nth_size = [&](Index rank) {
        std::nth_element(sizes.begin(), sizes.begin() + rank, sizes.end(), std::greater<>());
        return sizes[rank];
    };
    const auto collect_above = [&](double bar) {
        Index found = 0;
        for (Index n = 0; n < length; ++n) {
            candidates[found] = n;
            found += !(std::fabs(values[n]) <= bar);  // No branch, which would be mispredicted.
        }
        return found;
    };

    // A sample gives a bar that about twice as many entries pass as are wanted.
    constexpr Index spacing = 23;
    for (Index n = 0; n < length; n += spacing) sizes.push_back(size(n));
    const Index rank = 2 * count / spacing + 3;
    Index found = rank < Index(sizes.size()) ? collect_above(nth_size(rank)) : 0;
    if (found < count) found = collect_above(-1);

    sizes.resize(found);
    std::transform(candidates, candidates + found, sizes.begin(), size);
    const double least = nth_size(count - 1);
    Index ties = std::count(sizes.begin(), sizes.begin() + count, least);
    for (Index i = 0, taken = 0; taken < count; ++i) {
        const double each = size(candidates[i]);
        positions[taken] = candidates[i];
        taken += (each > least) | (each == least && ties-- > 0);
    }
}

void largest(Input values, Positions positions) {
    require(positions.size() <= values.size(), "more positions than values");
    nb::gil_scoped_release released;
    select(values.data(), values.size(), positions.size(), positions.data());
}

Index length_of(const Evidence& evidence) {
    const Index length = evidence.shape(2);
    require(evidence.shape(1) == 2 && (length == 1 || evidence.stride(2) == 1) && evidence.stride(1) == length,
            "a rank's evidence must be two contiguous rows");
    return length;
}

// supp_s(phi), with phi as in (3), from all ranks' additions to the Beta parameters.
void favourites(Evidence evidence, Positions positions) {
    const Index length = length_of(evidence), ranks = evidence.shape(0);
    require(Index(positions.size()) <= length, "more positions than values");
    nb::gil_scoped_release released;

    static thread_local std::vector<double> phi_memory;
    phi_memory.resize(length);
    double* phi = phi_memory.data();
    constexpr Index tile = 1024;
    for (Index first = 0; first < length; first += tile) {
        const Index width = std::min(tile, length - first);
        float a0[tile], a1[tile];
        std::fill_n(a0, width, prior);
        std::fill_n(a1, width, prior);
        for (Index rank = 0; rank < ranks; ++rank) {
            const float* part = evidence.data() + rank * evidence.stride(0) + first;
            for (Index n = 0; n < width; ++n) a0[n] += part[n], a1[n] += part[length + n];
        }
        for (Index n = 0; n < width; ++n) phi[first + n] = a1[n] / (a0[n] + a1[n]);
    }
    select(phi, length, positions.size(), positions.data());
}

// The end of line 2: turns the block's gradient into the proxy, x + factor gradient.
void ascend(Input x, double factor, Output gradient) {
    require_size(gradient, x.size());
    std::transform(x.data(), x.data() + x.size(), gradient.data(), gradient.data(),
                   [factor](double entry, double slope) { return entry + factor * slope; });
}

// The union of two rising lists. Returns its length.
Index unite(Support first, Support second, Positions both) {
    require(both.size() >= first.size() + second.size(), "no room for the union");
    const std::int64_t *a = first.data(), *b = second.data();
    return std::set_union(a, a + first.size(), b, b + second.size(), both.data()) - both.data();
}

// Adds the ranks' sparse iterates to x, each times its weight. A complex value is two reals.
void blend(Input weights, Field<std::int64_t, 1> sizes, Field<std::int64_t, 2> positions, Field<double, 2> values,
           Output x) {
    const Index ranks = weights.size(), most = positions.shape(1), width = values.shape(1) / most;
    require(Index(sizes.shape(0)) == ranks && Index(positions.shape(0)) == ranks && Index(values.shape(0)) == ranks,
            "an array has the wrong size");
    for (Index rank = 0; rank < ranks; ++rank) {
        const double weight = weights.data()[rank];
        for (Index i = 0; weight != 0 && i < std::min(sizes(rank), most); ++i) {
            const Index at = positions(rank, i) * width;
            require(0 <= at && at + width <= Index(x.size()), "a position lies outside x");
            for (Index k = 0; k < width; ++k) x.data()[at + k] += weight * values(rank, i * width + k);
        }
    }
}

// exp(digamma(x)) for x > 0, to 1e-13: the recurrence up to 10, then the asymptotic series.
double exp_digamma(double x) {
    double sum = 0;
    for (; x < 10; ++x) sum -= 1 / x;
    const double u = 1 / (x * x);
    sum -= 0.5 / x + u * (1. / 12 - u * (1. / 120 - u * (1. / 252 - u * (1. / 240 - u / 132))));
    return x * std::exp(sum);
}

// Lines 5 to 8 of Algorithm 1 for one report, in which o = 1 on `detected` and 0 on the rest of `observed`.
// The reporter's reliability is Beta(beta1, beta0), and `missed` is K - k, with k = 1. Adds to the reporter's
// own evidence, which is kept in double precision and `shown` in single. Returns the new beta1 and beta0.
std::pair<double, double> infer(Evidence evidence, Support detected, Support observed, double beta1, double beta0,
                                double missed, int passes, double tolerance, Output own,
                                nb::ndarray<float, nb::c_contig, nb::device::cpu> shown) {
    const Index length = length_of(evidence), count = observed.size();
    require_size(own, 2 * length);
    require_size(shown, 2 * length);

    // Per observation: the Beta parameter that it raises (a1 if o = 1, else a0), that one's place, and a1 + a0.
    std::vector<double> agreeing(count), total(count), u(count);
    std::vector<Index> place(count);
    for (Index n = 0, next = 0; n < count; ++n) {
        const Index position = observed(n);
        require(0 <= position && position < length, "a position lies outside x");
        const bool o = next < Index(detected.size()) && detected(next) == position;
        next += o;
        double a[2] = {prior, prior};
        for (std::size_t rank = 0; rank < evidence.shape(0); ++rank)
            for (int row = 0; row < 2; ++row) a[row] += evidence(rank, row, position);
        agreeing[n] = a[o], total[n] = a[0] + a[1], place[n] = o * length + position;
    }

    double new1 = beta1, new0 = beta0;
    for (int pass = 0; pass < passes; ++pass) {
        // Appendix C. The factor exp(-digamma(beta1 + beta0)) is common to u = 0 and u = 1.
        const double reliable = exp_digamma(new1), unreliable = 0.5 * exp_digamma(new0);
        double sum = 0, change = 0;
        for (Index n = 0; n < count; ++n) {
            const double likely = reliable * exp_digamma(agreeing[n] + u[n]);
            const double next = likely / (likely + unreliable * exp_digamma(total[n] + u[n]));
            change = std::max(change, std::fabs(next - u[n]));
            sum += u[n] = next;
        }
        new1 = beta1 + sum + 1;  // (9)
        new0 = beta0 + (count - sum) + missed;
        if (change <= tolerance) break;
    }
    for (Index n = 0; n < count; ++n) shown.data()[place[n]] = float(own.data()[place[n]] += u[n]);  // (8)
    return {new1, new0};
}

}  // namespace

void bind_stoiht(nb::module_& module) {
    module.def("largest", &largest, array("values"), array("positions"));
    module.def("favourites", &favourites, array("evidence"), array("positions"));
    module.def("ascend", &ascend, array("x"), nb::arg("factor"), array("gradient"));
    module.def("unite", &unite, array("first"), array("second"), array("both"));
    module.def("blend", &blend, array("weights"), array("sizes"), array("positions"), array("values"), array("x"));
    module.def("infer", &infer, array("evidence"), array("detected"), array("observed"), nb::arg("beta1"),
               nb::arg("beta0"), nb::arg("missed"), nb::arg("passes"), nb::arg("tolerance"), array("own"),
               array("shown"));
}

}  // namespace mpiamp
