// Gram matrices and their factors, as Python sees them.
#include <nanobind/stl/complex.h>

#include <memory>
#include <numeric>

#include "bindings.hpp"
#include "cholesky.hpp"

namespace mpiamp {
namespace {

using Stack = nb::ndarray<const double, nb::ndim<2>, nb::device::cpu>;
template <class T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;

// With so few products and so many entries for each thread, they split the entries and never have to meet.
constexpr Index kOwnProducts = 1 << 18, kOwnEntries = 64;

void inner_products(Stack a, Stack b, Output out) {
    const Index length = a.shape(1), size = out.size();
    require(a.shape(1) == b.shape(1), "the vectors differ in length"), require_size(out, a.shape(0) * b.shape(0));
    if (length == 0) return void(std::fill_n(out.data(), size, 0.0));
    const auto from = [](const Stack& each, Index first) {
        return Strided{each.data() + first * each.stride(1), Index(each.shape(0)), each.stride(0), each.stride(1)};
    };
    const int threads = threads_for(size * length / 32);
    if (threads == 1 || size > kOwnProducts || length < threads * kOwnEntries)
        return kernels().inner_products(from(a, 0), from(b, 0), length, out.data(), threads);
    const std::unique_ptr<double[]> others(new double[(threads - 1) * size]);
#pragma omp parallel num_threads(threads)
    {
#pragma omp for
        for (int part = 0; part < threads; ++part) {
            const Index first = length * part / threads, end = length * (part + 1) / threads;
            kernels().inner_products(from(a, first), from(b, first), end - first, part ? &others[(part - 1) * size] : out.data(), 1);
        }
        for (int part = 1; part < threads; ++part) {
#pragma omp for schedule(static) nowait
            for (Index i = 0; i < size; ++i) out.data()[i] += others[(part - 1) * size + i];
        }
    }
}

// Each of `parts` is the Gram matrix of some rows. It becomes that of the other rows, less the outer product
// of its `offsets`. `whole` brings that of the rows in no part, and takes away that of all.
template <class T>
void leave_out(Array<T> parts, Array<T> whole, Array<const T> offsets) {
    require(offsets.ndim() == 2, "an array has the wrong shape");
    const Index count = offsets.shape(0), size = offsets.shape(1);
    require_size(parts, count * size * size), require_size(whole, size * size);
#pragma omp parallel for num_threads(threads_for(count * size * size))
    for (Index i = 0; i < size; ++i)
        vectorised([&] {
            T* __restrict all = whole.data() + i * size;
            for (Index each = 0; each < count; ++each) add_multiple(all, parts.data() + (each * size + i) * size, T{1}, size);
            for (Index each = 0; each < count; ++each) {
                T* __restrict row = parts.data() + (each * size + i) * size;
                const T* __restrict offset = offsets.data() + each * size;
                for (Index j = 0; j < size; ++j) row[j] = all[j] - row[j] - times(conjugate(offset[i]), offset[j]);
            }
        });
}

template <class T>
void bind_leave_out(nb::module_& module) {
    module.def("leave_out", &leave_out<T>, array("parts"), array("whole"), array("offsets"), nb::call_guard<nb::gil_scoped_release>());
}

void factor(Cholesky* place, Input gram, double ridge) {
    require(gram.ndim() == 2 && gram.shape(0) == gram.shape(1), "a Gram matrix is square");
    std::vector<Count> all(gram.shape(0));
    std::iota(all.begin(), all.end(), 0);
    vectorised([&] { new (place) Cholesky(gram.data(), all.size(), ridge, all); });
}

void solve(Cholesky& factor, Output b) {
    require_size(b, factor.size());
    const auto x = vectorised([&] { return factor.solve({b.data(), b.data() + b.size()}); });
    std::copy(x.begin(), x.end(), b.data());
}

}  // namespace

void bind_gram(nb::module_& module) {
    module.def("inner_products", inner_products, array("a"), array("b"), array("out"), nb::call_guard<nb::gil_scoped_release>());
    bind_leave_out<double>(module), bind_leave_out<Complex>(module);
    nb::class_<Cholesky>(module, "Cholesky")
        .def("__init__", factor, array("gram"), nb::arg("ridge"))
        .def("solve", solve, array("vector"), "In place.");
}

}  // namespace mpiamp
