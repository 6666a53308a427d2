// What the asynchronous solvers need beside the row sweep: top-s selection, the variational update of the
// tally, and the checksum that exposes a torn read.
#include <nanobind/stl/pair.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "bindings.hpp"

namespace mpiamp {
namespace {

using Words = nb::ndarray<const std::uint64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Positions = nb::ndarray<std::int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

// Writes the positions of the entries of largest magnitude, in rising order. Ties go to the lower position.
void largest(Input values, Positions positions) {
    const std::size_t length = values.size(), count = positions.size();
    require(count <= length, "more positions than values");
    if (count == 0) return;
    nb::gil_scoped_release released;

    struct Entry {
        double size;
        std::int64_t position;
    };
    const std::size_t capacity = 3 * count;
    std::vector<Entry> kept;
    kept.reserve(capacity);
    double bar = -1;
    // Each cut raises the bar, so that nearly all later entries cost one comparison.
    const auto cut = [&] {
        std::nth_element(kept.begin(), kept.begin() + (count - 1), kept.end(), [](Entry a, Entry b) {
            return a.size > b.size || (a.size == b.size && a.position < b.position);
        });
        kept.resize(count);
        bar = kept.back().size;
    };
    const double* data = values.data();
    for (std::size_t n = 0; n < length; ++n) {
        const double size = std::fabs(data[n]);
        if (size <= bar) continue;
        // A NaN would break the ordering. As the largest it reaches x, where the solver sees it.
        kept.push_back({std::isnan(size) ? std::numeric_limits<double>::infinity() : size, std::int64_t(n)});
        if (kept.size() == capacity) cut();
    }
    cut();
    std::transform(kept.begin(), kept.end(), positions.data(), [](Entry entry) { return entry.position; });
    std::sort(positions.data(), positions.data() + count);
}

// exp(digamma(x)) for x > 0, to 1e-13: the recurrence up to 10, then the asymptotic series.
double exp_digamma(double x) {
    double sum = 0;
    for (; x < 10; ++x) sum -= 1 / x;
    const double u = 1 / (x * x);
    sum -= 0.5 / x + u * (1. / 12 - u * (1. / 120 - u * (1. / 252 - u * (1. / 240 - u / 132))));
    return x * std::exp(sum);
}

// Lines 5 to 8 of Algorithm 1 for one report. For each observed coefficient, `agreeing` is the Beta
// parameter that the observation raises (a1 if o = 1, else a0), and `total` is a1 + a0. The reliability is
// Beta(beta1, beta0), and `missed` is K - k, with k = 1. Writes E[u], and returns the new beta1 and beta0.
std::pair<double, double> infer(Input agreeing, Input total, double beta1, double beta0, double missed,
                                int passes, double tolerance, Output trust) {
    const Index count = trust.size();
    require_size(agreeing, count);
    require_size(total, count);
    nb::gil_scoped_release released;

    double* u = trust.data();
    std::fill(u, u + count, 0.0);
    double new1 = beta1, new0 = beta0;
    for (int pass = 0; pass < passes; ++pass) {
        // Appendix C. The factor exp(-digamma(beta1 + beta0)) is common to u = 0 and u = 1.
        const double reliable = exp_digamma(new1), unreliable = 0.5 * exp_digamma(new0);
        double sum = 0, change = 0;
        for (Index n = 0; n < count; ++n) {
            const double likely = reliable * exp_digamma(agreeing.data()[n] + u[n]);  // (8)
            const double next = likely / (likely + unreliable * exp_digamma(total.data()[n] + u[n]));
            change = std::max(change, std::fabs(next - u[n]));
            sum += u[n] = next;
        }
        new1 = beta1 + sum + 1;  // (9)
        new0 = beta0 + (count - sum) + missed;
        if (change <= tolerance) break;
    }
    return {new1, new0};
}

// Every word is mixed into one of several chains, so that changes cannot cancel as they would in a sum.
std::uint64_t checksum(Words words) {
    nb::gil_scoped_release released;
    const auto mix = [](std::uint64_t state, std::uint64_t word) {
        state = (state ^ word) * 0x9e3779b97f4a7c15u;
        return state << 29 | state >> 35;
    };
    constexpr std::size_t chains = 6;
    std::uint64_t state[chains] = {1, 2, 3, 4, 5, 6}, result = 7;
    const std::uint64_t* data = words.data();
    const std::size_t length = words.size();
    std::size_t n = 0;
    for (; n + chains <= length; n += chains)
        for (std::size_t chain = 0; chain < chains; ++chain) state[chain] = mix(state[chain], data[n + chain]);
    for (; n < length; ++n) result = mix(result, data[n]);
    for (const std::uint64_t each : state) result = mix(result, each);
    return result;
}

}  // namespace

void bind_stoiht(nb::module_& module) {
    module.def("largest", &largest, array("values"), array("positions"));
    module.def("infer", &infer, array("agreeing"), array("total"), nb::arg("beta1"), nb::arg("beta0"),
               nb::arg("missed"), nb::arg("passes"), nb::arg("tolerance"), array("trust"));
    module.def("checksum", &checksum, array("words"));
}

}  // namespace mpiamp
