// Denoisers as Python sees them.
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "bindings.hpp"

namespace mpiamp {
namespace {

Denoiser of_kind(Denoiser::Kind kind, double tau2) {
    Denoiser eta{};
    eta.kind = kind, eta.tau2 = tau2;
    return eta;
}

// `prior` has a row each for the weights, means and variances; its first column is the spike.
Denoiser mixture(Input prior, double tau2, bool pairs) {
    Denoiser eta = of_kind(Denoiser::Kind::mixture, tau2);
    const int count = eta.components = static_cast<int>(prior.size() / 3);
    require(count >= 1 && count <= max_components, "too many components");
    for (int k = 0; k < count; ++k) {
        eta.mean[k] = prior.data()[count + k], eta.variance[k] = prior.data()[2 * count + k];
        eta.log_weight[k] = std::log(prior.data()[k]) - (pairs ? 1 : 0.5) * std::log(eta.variance[k] + tau2);
    }
    return eta;
}

// One step of EM on `prior`, in place. Only the component is treated as hidden, not x itself, which makes it
// several times faster.
void learn_mixture(Output prior, Input statistics, double tau2, bool learns_rate, bool learns_variances, bool learns_means) {
    constexpr double pseudo_count = 2;  // per component, which keeps one from collapsing onto a few entries
    const int count = static_cast<int>(prior.size() / 3);
    require_size(statistics, 1 + 3 * count);
    double *weights = prior.data(), *means = weights + count, *variances = means + count;
    const double* sums = statistics.data() + 1;  // of p, p (f - mean) and p |f - mean|^2
    double nonzeros = 0, rate = 0, log_typical = 0;
    for (int k = 1; k < count; ++k) nonzeros += sums[3 * k] + 1e-9, rate += weights[k];
    if (learns_rate) rate = nonzeros / (nonzeros + sums[0]);
    weights[0] = 1 - rate;
    for (int k = 1; k < count; ++k) {
        const double share = (sums[3 * k] + 1e-9 + 1) / (nonzeros + count - 1);
        weights[k] = rate * share, log_typical += share * std::log(variances[k] + means[k] * means[k]);
    }
    for (int k = 1; learns_variances && k < count; ++k) {
        const double used = sums[3 * k], first = sums[3 * k + 1], second = sums[3 * k + 2];
        const double shift = learns_means ? (first + used * means[k]) / (used + pseudo_count) - means[k] : 0;
        const double scatter = second - 2 * shift * first + used * shift * shift;
        means[k] += shift;
        // A Gaussian narrower than the noise could pass for the spike, and the rate would mean nothing.
        const double least = learns_rate ? tau2 - means[k] * means[k] : 1e-9 * tau2;
        const double excess = std::max(scatter - used * tau2, 0.0) + pseudo_count * std::exp(log_typical);
        variances[k] = std::max(excess / (used + pseudo_count), least);
    }
}

void denoise(const Denoiser& eta, bool pairs, Input f, Output x, Output statistics, Output posterior) {
    const Index parts = pairs ? 2 : 1, count = f.size() / parts;
    require_size(x, count * parts), require_size(statistics, 1 + 3 * eta.components);
    if (eta.units) require_size(f, eta.unit_count);
    if (posterior.is_valid()) require_size(posterior, 2 * count);
    // Chunks of a fixed size, added in order: ranks that hold the same f get the same bits on any thread count.
    constexpr Index chunk = 1024;
    const Index chunks = (count + chunk - 1) / chunk;
    std::vector<double> sums(chunks * max_statistics);
#pragma omp parallel for num_threads(threads_for(16 * count))
    for (Index c = 0; c < chunks; ++c) {
        const Index at = c * chunk;
        double* variance = posterior.is_valid() ? posterior.data() + at : nullptr;
        kernels().denoise(eta, {f.data() + at * parts, x.data() + at * parts, std::min(chunk, count - at), pairs,
                                &sums[c * max_statistics], variance, variance ? variance + count : nullptr, at});
    }
    for (Index c = 0; c < chunks; ++c)
        for (std::size_t s = 0; s < statistics.size(); ++s) statistics.data()[s] += sums[c * max_statistics + s];
}

}  // namespace

void bind_denoisers(nb::module_& module) {
    nb::class_<Denoiser>(module, "Denoiser")
        .def_prop_ro("statistics", [](const Denoiser& eta) { return 1 + 3 * eta.components; });
    module.def("mixture", mixture, array("prior"), nb::arg("tau2"), nb::arg("pairs"));
    module.def("learn_mixture", learn_mixture, array("prior"), array("statistics"), nb::arg("tau2"), nb::arg("rate"),
               nb::arg("variances"), nb::arg("means"));
    module.def("soft", [](double threshold) {
        Denoiser eta = of_kind(Denoiser::Kind::soft, 0);
        eta.threshold = threshold;
        return eta;
    });
    module.def("custom", [](std::uintptr_t address, double tau2, Input units) {
        Denoiser eta = of_kind(Denoiser::Kind::custom, tau2);
        eta.custom = reinterpret_cast<decltype(eta.custom)>(address);
        eta.units = units.data(), eta.unit_count = units.size();
        return eta;
    }, nb::arg("address"), nb::arg("tau2"), array("units"), nb::keep_alive<0, 3>());
    module.def("denoise", denoise, nb::arg("eta"), nb::arg("pairs"), array("f"), array("x"), array("statistics"),
               array("posterior").none(), nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace mpiamp
