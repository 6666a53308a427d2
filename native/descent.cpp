#include "descent.hpp"

#include <nanobind/stl/complex.h>

#include "bindings.hpp"

namespace mpiamp {
namespace {

template <class T>
using Vector = nb::ndarray<T, nb::c_contig, nb::device::cpu>;

template <class T>
bool descend(Vector<const T> gram, Input l1, double l2, bool nonnegative, Vector<T> x, Vector<T> gradient,
             double tolerance, Index rounds) {
    const auto size = static_cast<Index>(x.size());
    require_size(gram, size * size);
    require_size(l1, size);
    require_size(gradient, size);
    nb::gil_scoped_release released;
    const descent::Net<T> net{size, gram.data(), l1.data(), l2, nonnegative, x.data(), gradient.data()};
    return vectorised([&] { return descent::minimise(net, tolerance, rounds); });
}

template <class T>
void bind_for(nb::module_& module) {
    module.def("descend", &descend<T>, array("gram"), array("l1"), nb::arg("l2"), nb::arg("nonnegative"),
               array("x"), array("gradient"), nb::arg("tolerance"), nb::arg("rounds"),
               "Minimises an elastic net, updating x and gradient in place. Returns whether it converged.");
}

}  // namespace

void bind_descent(nb::module_& module) {
    bind_for<double>(module);
    bind_for<Complex>(module);
}

}  // namespace mpiamp
