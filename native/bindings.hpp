// What the binding files share. Every array argument is bound with noconvert: a silent copy of A would
// double the memory, and a silent copy of an output would lose it.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "kernels.hpp"

namespace nb = nanobind;

namespace mpiamp {

using MatrixArgument = nb::ndarray<nb::ro, nb::ndim<2>, nb::device::cpu>;
using Input = nb::ndarray<const double, nb::c_contig, nb::device::cpu>;
using Output = nb::ndarray<double, nb::c_contig, nb::device::cpu>;

inline auto array(const char* name) { return nb::arg(name).noconvert(); }

inline void require(bool holds, const char* message) {
    if (!holds) throw nb::value_error(message);
}

template <class Array>
void require_size(const Array& array, Index size) {
    require(static_cast<Index>(array.size()) == size, "an array has the wrong size");
}

// A float64, float32 or int8 array whose last axis is contiguous.
Lines lines_of(const MatrixArgument& matrix);

// The kernels of the same names on all rows, shared among this rank's threads.
void column_dots(const Columns& matrix, const Index* index, Index count, const double* v, double* out);
void add_columns(const Columns& matrix, const Index* index, Index count, const double* coefficients,
                 const double* weights, double* sum);

void bind_runtime(nb::module_& module);
void bind_denoisers(nb::module_& module);
void bind_sweeps(nb::module_& module);
void bind_loading(nb::module_& module);
void bind_stoiht(nb::module_& module);
void bind_checksum(nb::module_& module);
void bind_descent(nb::module_& module);
void bind_sparse(nb::module_& module);
void bind_sparse_sweeps(nb::module_& module);
void bind_columns(nb::module_& module);
void bind_gibbs(nb::module_& module);
void bind_supports(nb::module_& module);

}  // namespace mpiamp
