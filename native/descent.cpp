#include "descent.hpp"

#include <nanobind/stl/complex.h>

#include "bindings.hpp"

namespace mpiamp {
namespace {

// All arrays have a first axis that runs over the nets.
template <class T>
bool descend(nb::ndarray<const T, nb::ndim<3>, nb::device::cpu> grams, Input l1, double l2, bool nonnegative, Array<T> x,
             Array<T> gradient, double tolerance, Index rounds) {
    const Index nets = grams.shape(0), size = grams.shape(1);
    require(grams.shape(2) == grams.shape(1) && (size < 2 || (grams.stride(1) == size && grams.stride(2) == 1)),
            "a Gram matrix must be square and contiguous");
    require_size(x, nets * size), require_size(l1, nets * size), require_size(gradient, nets * size);
    nb::gil_scoped_release released;
    bool converged = true;
#pragma omp parallel for schedule(dynamic) reduction(&& : converged) num_threads(std::clamp<Index>(nets, 1, threads_for(nets * size * size)))
    for (Index each = 0; each < nets; ++each) {
        const Index at = each * size;
        const descent::Net<T> net{size, grams.data() + each * grams.stride(0), l1.data() + at, l2, nonnegative, x.data() + at, gradient.data() + at};
        converged = vectorised([&] { return descent::minimise(net, tolerance, rounds); }) && converged;
    }
    return converged;
}

template <class T>
void bind_for(nb::module_& module) {
    module.def("descend", &descend<T>, array("grams"), array("l1"), nb::arg("l2"), nb::arg("nonnegative"),
               array("x"), array("gradient"), nb::arg("tolerance"), nb::arg("rounds"),
               "Minimises elastic nets, updating x and gradient in place. Returns whether all converged.");
}

}  // namespace

void bind_descent(nb::module_& module) {
    bind_for<double>(module);
    bind_for<Complex>(module);
}

}  // namespace mpiamp
