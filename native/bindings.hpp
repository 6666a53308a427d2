// What the binding files share. Every array argument is bound with noconvert: a silent copy of A would
// double the memory, and a silent copy of an output would lose it.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstring>
#include <vector>

#include "kernels.hpp"

namespace nb = nanobind;

namespace mpiamp {

using MatrixArgument = nb::ndarray<nb::ro, nb::ndim<2>, nb::device::cpu>;
template <class T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;
using Input = Array<const double>;
using Output = Array<double>;

inline auto array(const char* name) { return nb::arg(name).noconvert(); }

inline void require(bool holds, const char* message) {
    if (!holds) throw nb::value_error(message);
}

template <class Argument>
void require_size(const Argument& array, Index size) {
    require(static_cast<Index>(array.size()) == size, "an array has the wrong size");
}

// A run of columns, and where its Gram matrix starts among those of all spans.
struct Span {
    Index first, end, start;
};
using SpanBounds = nb::ndarray<const Index, nb::shape<-1, 2>, nb::c_contig, nb::device::cpu>;

inline std::vector<Span> spans_of(const SpanBounds& bounds, Index columns, Index entries) {
    std::vector<Span> spans;
    Index start = 0;
    for (const Index* each = bounds.data(); each < bounds.data() + bounds.size(); each += 2) {
        require(0 <= each[0] && each[0] <= each[1] && each[1] <= columns, "a span is out of range");
        spans.push_back({each[0], each[1], start});
        start += (each[1] - each[0]) * (each[1] - each[0]);
    }
    require(start == entries, "an array has the wrong size");
    return spans;
}

// Runs portable code with the chosen instruction set. All of it is inlined here, so no wider instruction
// reaches a function that other callers share.
#if defined(__x86_64__)
template <class Work>
__attribute__((target("avx2,fma"), flatten)) auto with_avx2(Work work) {
    return work();
}

template <class Work>
__attribute__((target("avx2,fma,avx512f,avx512dq,avx512vl"), flatten)) auto with_avx512(Work work) {
    return work();
}
#endif

template <class Work>
auto vectorised(Work work) {
#if defined(__x86_64__)
    if (std::strcmp(kernels().name, "avx512") == 0) return with_avx512(work);
    if (std::strcmp(kernels().name, "avx2") == 0) return with_avx2(work);
#endif
    return work();
}

// A float64, float32 or int8 array whose last axis is contiguous.
Lines lines_of(const MatrixArgument& matrix);

// Rows start `from_step` and `to_step` bytes apart, and `from` has that height and width.
void transpose_bytes(const void* from, Index from_step, void* to, Index to_step, Index height, Index width);

void bind_runtime(nb::module_& module);
void bind_denoisers(nb::module_& module);
void bind_sweeps(nb::module_& module);
void bind_loading(nb::module_& module);
void bind_stoiht(nb::module_& module);
void bind_checksum(nb::module_& module);
void bind_codec(nb::module_& module);
void bind_descent(nb::module_& module);
void bind_gram(nb::module_& module);
void bind_householder(nb::module_& module);
void bind_tridiagonal(nb::module_& module);
void bind_sparse(nb::module_& module);
void bind_sparse_sweeps(nb::module_& module);
void bind_columns(nb::module_& module);
void bind_panels(nb::module_& module);
void bind_supports(nb::module_& module);
void bind_credible(nb::module_& module);
void bind_pictures(nb::module_& module);

}  // namespace mpiamp
