// A Cholesky factor that can lose a column.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "scalars.hpp"

namespace mpiamp {

// R^T R = the rows and columns `index` of G + ridge I, with R upper triangular.
class Cholesky {
public:
    Cholesky(const double* gram, Count pitch, double ridge, const std::vector<Count>& index)
        : stride_(static_cast<Count>(index.size())), size_(stride_), entries_(stride_ * stride_) {
        for (Count i = 0; i < size_; ++i) {
            double* __restrict own = row(i);
            for (Count j = i; j < size_; ++j) own[j] = gram[index[i] * pitch + index[j]];
            Count p = 0;
            for (; p + 4 <= i; p += 4) {
                const double *a = row(p), *b = row(p + 1), *c = row(p + 2), *d = row(p + 3);
                const double ai = a[i], bi = b[i], ci = c[i], di = d[i];
                for (Count j = i; j < size_; ++j) own[j] -= (ai * a[j] + bi * b[j]) + (ci * c[j] + di * d[j]);
            }
            for (; p < i; ++p) add_multiple(own + i, row(p) + i, -row(p)[i], size_ - i);
            // The floor adds to the diagonal, which can only shorten a step.
            own[i] = std::max(own[i] + ridge, 1e-13);
            const double inverse = 1 / std::sqrt(own[i]);
            for (Count j = i; j < size_; ++j) own[j] *= inverse;
        }
    }

    Count size() const { return size_; }

    std::vector<double> solve(std::vector<double> b) {
        for (Count i = 0; i < size_; ++i) {
            b[i] /= row(i)[i];
            add_multiple(b.data() + i + 1, row(i) + i + 1, -b[i], size_ - i - 1);
        }
        for (Count i = size_ - 1; i >= 0; --i) {
            const double* own = row(i);
            double sum = 0;
#pragma omp simd reduction(+ : sum)
            for (Count j = i + 1; j < size_; ++j) sum += own[j] * b[j];
            b[i] = (b[i] - sum) / own[i];
        }
        return b;
    }

    // Deletes a column of R, and restores the triangle by Givens rotations.
    void remove(Count gone) {
        for (Count i = 0; i < size_; ++i) {
            const Count first = std::max(gone + 1, i);
            std::copy(row(i) + first, row(i) + size_, row(i) + first - 1);
        }
        --size_;
        for (Count i = gone; i < size_; ++i) {
            double *upper = row(i), *lower = row(i + 1);
            const double length = std::hypot(upper[i], lower[i]), c = upper[i] / length, s = lower[i] / length;
            for (Count j = i; j < size_; ++j) {
                const double above = upper[j];
                upper[j] = c * above + s * lower[j];
                lower[j] = c * lower[j] - s * above;
            }
        }
    }

private:
    double* row(Count i) { return entries_.data() + i * stride_; }

    Count stride_, size_;
    std::vector<double> entries_;
};

}  // namespace mpiamp
