// Shifted systems with a real symmetric tridiagonal matrix T, from T + shift I = L D L^T.
//
// `bands` has the diagonal of T and the entries left of it. A vector has a row for each row of T, with one number
// or with the two parts of a complex one.
#include <algorithm>
#include <cmath>

#include "bindings.hpp"
#include "scalars.hpp"

namespace mpiamp {
namespace {

Index size_of(const Input& bands, const Input& vector) {
    require(bands.ndim() == 2 && bands.shape(0) == 2 && vector.ndim() == 2 && vector.shape(0) == bands.shape(1), "an array has the wrong shape");
    return bands.shape(1);
}

// For each shift, with R = (T + shift I)^-1: the number of negative eigenvalues of R, -log |det R|, the trace of
// R, b^T R a and b^T R^2 a. The trace and the last are derivatives in the shift, which the recurrences carry along.
// `inverse` is 1 / D, za and zb are L^-1 a and L^-1 b, and `slope` is the derivative of D.
void resolvent_sums(Input bands, Input shifts, Input a, Input b, Output out) {
    const Index size = size_of(bands, a), parts = a.shape(1), count = shifts.size();
    require_size(b, a.size()), require_size(out, 5 * count);
    constexpr int lanes = 16, between_logs = 8;
    const double *diagonal = bands.data(), *left = diagonal + size;
    std::fill_n(out.data(), out.size(), 0.0);
    for (Index first = 0; first < count; first += lanes)
        for (Index part = 0; part < parts; ++part)
            vectorised([&] {
                double shift[lanes], inverse[lanes] = {}, slope[lanes] = {}, product[lanes], sums[5][lanes] = {};
                double za[lanes] = {}, zb[lanes] = {}, za_slope[lanes] = {}, zb_slope[lanes] = {};
                for (int s = 0; s < lanes; ++s) shift[s] = shifts.data()[std::min(first + s, count - 1)], product[s] = 1;
                for (Index i = 0; i < size; ++i) {
                    const double a_i = a.data()[i * parts + part], b_i = b.data()[i * parts + part];
#pragma omp simd
                    for (int s = 0; s < lanes; ++s) {
                        const double factor = left[i] * inverse[s], growth = slope[s] * inverse[s];
                        const double exact = diagonal[i] + shift[s] - factor * left[i], pivot = exact == 0 ? 1e-30 : exact;
                        za_slope[s] = factor * (growth * za[s] - za_slope[s]), za[s] = a_i - factor * za[s];
                        zb_slope[s] = factor * (growth * zb[s] - zb_slope[s]), zb[s] = b_i - factor * zb[s];
                        slope[s] = 1 + factor * factor * slope[s], inverse[s] = 1 / pivot, product[s] *= pivot;
                        sums[0][s] += pivot < 0, sums[2][s] += slope[s] * inverse[s], sums[3][s] += za[s] * zb[s] * inverse[s];
                        sums[4][s] += (za[s] * zb[s] * slope[s] * inverse[s] - za_slope[s] * zb[s] - za[s] * zb_slope[s]) * inverse[s];
                    }
                    if (i % between_logs == between_logs - 1 || i == size - 1)
                        for (int s = 0; s < lanes; ++s) {  // The exponent leaves the product, so that it cannot overflow.
                            const auto bits = same_bits<std::uint64_t>(product[s]);
                            sums[1][s] += std::int32_t(bits >> 52 & 0x7ff) - 1023;
                            product[s] = same_bits<double>(bits << 12 >> 12 | same_bits<std::uint64_t>(1.0));
                        }
                }
                for (int s = 0; s < std::min<Index>(lanes, count - first); ++s) {
                    sums[1][s] = sums[1][s] * std::log(2.0) + std::log(product[s]);
                    for (int sum = part ? 3 : 0; sum < 5; ++sum) out.data()[sum * count + first + s] += sums[sum][s];
                }
            });
}

// (T + shift I)^-1 vector, for each shift. Those matrices must be positive definite.
void solve_tridiagonal(Input bands, Input shifts, Input vector, Output out) {
    const Index size = size_of(bands, vector), parts = vector.shape(1), length = size * parts;
    require_size(out, shifts.size() * length);
    const double *diagonal = bands.data(), *left = diagonal + size;
    std::vector<double> inverse(size);
    for (Index s = 0; s < Index(shifts.size()); ++s) {
        double* x = out.data() + s * length;
        for (Index i = 0; i < size; ++i) {
            const double factor = i ? left[i] * inverse[i - 1] : 0;
            inverse[i] = 1 / (diagonal[i] + shifts.data()[s] - factor * left[i]);
            for (Index j = i * parts; j < (i + 1) * parts; ++j) x[j] = vector.data()[j] - (i ? factor * x[j - parts] : 0);
        }
        for (Index i = size - 1; i >= 0; --i)
            for (Index j = i * parts; j < (i + 1) * parts; ++j) x[j] = (x[j] - (i + 1 < size ? left[i + 1] * x[j + parts] : 0)) * inverse[i];
    }
}

}  // namespace

void bind_tridiagonal(nb::module_& module) {
    module.def("resolvent_sums", resolvent_sums, array("bands"), array("shifts"), array("a"), array("b"), array("out"));
    module.def("solve_tridiagonal", solve_tridiagonal, array("bands"), array("shifts"), array("vector"), array("out"));
}

}  // namespace mpiamp
