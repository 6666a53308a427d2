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
