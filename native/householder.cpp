// Householder's reduction of a Hermitian matrix to tridiagonal form.
#include <nanobind/stl/complex.h>
#include <omp.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <type_traits>

#include "bindings.hpp"
#include "scalars.hpp"

namespace mpiamp {
namespace {

// A row of a lower triangle, with its own entry of each vector below.
template <class T>
struct Row {
    T* entries;
    T old, w, u;
    T* sum;
};

// Between two columns, the rows lose old w^H + w old^H. Then `sum` gains the product of u with them and with
// their mirror image.
template <int group>
void update_and_multiply(const Row<double> (&rows)[group], const double* old, const double* w, const double* u, double* sum, Index begin, Index end) {
    double a = 0, b = 0, c = 0, d = 0;  // GCC would keep an array of sums in memory.
#pragma omp simd reduction(+ : a, b, c, d)
    for (Index j = begin; j < end; ++j) {
        const double old_j = old[j], w_j = w[j], u_j = u[j];
        double column = sum[j];
        const auto product = [&](const Row<double>& row) {
            const double entry = row.entries[j] - row.old * w_j - row.w * old_j;
            row.entries[j] = entry, column += entry * row.u;
            return entry * u_j;
        };
        a += product(rows[0]);
        if constexpr (group == 4) b += product(rows[1]), c += product(rows[2]), d += product(rows[3]);
        sum[j] = column;
    }
    const double products[] = {a, b, c, d};
    for (int r = 0; r < group; ++r) *rows[r].sum += products[r];
}

// The parts are spelt out, because GCC does not vectorise this loop over complex numbers.
void update_and_multiply(const Row<Complex> (&rows)[1], const Complex* old, const Complex* w, const Complex* u, Complex* sum, Index begin, Index end) {
    const auto parts = [](const Complex* vector) { return reinterpret_cast<const double*>(vector); };
    const double *olds = parts(old), *ws = parts(w), *us = parts(u);
    double *entries = reinterpret_cast<double*>(rows[0].entries), *sums = reinterpret_cast<double*>(sum);
    const double old_re = rows[0].old.real(), old_im = rows[0].old.imag(), w_re = rows[0].w.real(), w_im = rows[0].w.imag();
    const double u_re = rows[0].u.real(), u_im = rows[0].u.imag();
    double product_re = 0, product_im = 0;
#pragma omp simd reduction(+ : product_re, product_im)
    for (Index j = 2 * begin; j < 2 * end; j += 2) {
        const double re = entries[j] - old_re * ws[j] - old_im * ws[j + 1] - w_re * olds[j] - w_im * olds[j + 1];
        const double im = entries[j + 1] - old_im * ws[j] + old_re * ws[j + 1] - w_im * olds[j] + w_re * olds[j + 1];
        entries[j] = re, entries[j + 1] = im;
        sums[j] += re * u_re + im * u_im, sums[j + 1] += re * u_im - im * u_re;
        product_re += re * us[j] - im * us[j + 1], product_im += re * us[j + 1] + im * us[j];
    }
    *rows[0].sum += Complex{product_re, product_im};
}

// Step k, counted down from the last row, applies I - u u^H from both sides, so that row k keeps one entry
// left of its diagonal. The matrix thereby loses u w^H + w u^H, where w follows from its product with u. That
// update waits for the next product, so that a step makes one pass.
//
// A rank holds the lower triangle's rows from `first` on, `stride` apart. A step leaves its share of the
// product and of the next row in a message, whose sum over ranks the next step needs. What follows from that
// sum is computed without `vectorised`, so that unlike processors get the same reflector from a row of
// rounding errors.
template <class T>
class Reduction {
public:
    Reduction(Array<const T> matrix, Index first, Index stride) : size_(matrix.shape(0)), next_(size_ - 1), first_(first), stride_(stride) {
        require(matrix.ndim() == 2 && Index(matrix.shape(1)) == size_ && size_ > 0, "the matrix is not square");
        require(0 <= first && first < stride, "a rank is out of range");
        for (Index i = first; i < size_; i += stride) starts_.push_back(starts_.back() + i + 1);
        entries_.reset(new T[starts_.back()]);
        for (Index i = first; i < size_; i += stride) std::copy_n(matrix.data() + i * size_, i + 1, row(i));
        u_.resize(size_), w_.resize(size_), pending_.resize(size_);
    }

    // Takes a step for each row of `reflectors`, which receives its u. `bands` receives the diagonal and the
    // entries left of it. The first message is the last row of the matrix, and then zeros.
    void advance(Array<T> message, Array<T> reflectors, Array<T> bands) {
        require(reflectors.ndim() == 2 && Index(reflectors.shape(1)) >= next_, "an array has the wrong shape");
        require(Index(reflectors.shape(0)) <= next_ + 1, "there are too few rows left");
        require_size(bands, 2 * size_), require(Index(message.size()) >= 2 * (next_ + 1), "an array has the wrong size");
        for (Index step = 0; step < Index(reflectors.shape(0)); ++step, --next_) {
            const Index k = next_;
            finish_update(k, message.data(), message.data() + k + 1);
            bands.data()[k] = std::real(message.data()[k]);
            bands.data()[size_ + k] = k ? reflect(k, message.data()) : T{};
            std::copy_n(u_.data(), k, reflectors.data() + step * reflectors.shape(1));
            multiply(k, message.data(), message.data() + k);
        }
    }

private:
    T* row(Index i) { return entries_.get() + starts_[i / stride_]; }

    // Finds the last step's w, and applies the update to row k.
    void finish_update(Index k, T* __restrict line, const T* __restrict product) {
        pending_.swap(u_);
        const T* __restrict u = pending_.data();
        T* __restrict w = w_.data();
        double overlap = 0;
#pragma omp simd reduction(+ : overlap)
        for (Index j = 0; j <= k; ++j) overlap += std::real(times(conjugate(u[j]), product[j]));
        for (Index j = 0; j <= k; ++j) w[j] = product[j] - overlap / 2 * u[j];
        for (Index j = 0; j <= k; ++j) line[j] -= times(u[k], conjugate(w[j])) + times(w[k], conjugate(u[j]));
    }

    // Sets u, and returns the entry that the row keeps.
    T reflect(Index k, const T* __restrict line) {
        double energy = 0;
#pragma omp simd reduction(+ : energy)
        for (Index j = 0; j < k; ++j) energy += square(line[j]);
        const double norm = energy > kTiny ? std::sqrt(energy) : 0, last = std::abs(line[k - 1]);
        const double scale = norm ? 1 / std::sqrt(norm * (norm + last)) : 0;
        const T kept = last > kTiny ? -norm / last * line[k - 1] : T{-norm};
        for (Index j = 0; j < k; ++j) u_[j] = scale * conjugate(line[j]);
        u_[k - 1] -= scale * conjugate(kept);
        return kept;
    }

    // The pass over this rank's rows above k.
    void multiply(Index k, T* line, T* product) {
        const Index count = (k - first_ + stride_ - 1) / stride_;
        const int threads = threads_for(count * k / 2);
        std::fill_n(line, k, T{}), std::fill_n(product, k, T{});
        others_.assign((threads - 1) * k, T{});
#pragma omp parallel num_threads(threads) if (threads > 1)
        vectorised([&] {
            T* sum = omp_get_thread_num() ? &others_[(omp_get_thread_num() - 1) * k] : product;
            // A thread keeps its rows from step to step, and so they stay in its cache.
            for (Index top = kGroup * omp_get_thread_num(); top < count; top += kGroup * omp_get_num_threads()) {
                if (top + kGroup <= count) sweep<kGroup>(first_ + top * stride_, sum);
                else for (Index each = top; each < count; ++each) sweep<1>(first_ + each * stride_, sum);
            }
        });
        for (int thread = 1; thread < threads; ++thread) add_multiple(product, &others_[(thread - 1) * k], T{1}, k);
        if (k > 0 && (k - 1) % stride_ == first_) std::copy_n(row(k - 1), k, line);
    }

    // Updates a group of rows from i on, and adds their part of the product. They share the loads of the
    // vectors as far as the shortest reaches.
    template <int group>
    void sweep(Index i, T* __restrict sum) {
        sweep<group>(i, 0, i, sum);
        for (Index own = i; own < i + group * stride_; own += stride_) {
            sweep<1>(own, i, own, sum);
            T& corner = row(own)[own];
            corner = std::real(corner) - 2 * std::real(times(pending_[own], conjugate(w_[own])));
            sum[own] += std::real(corner) * u_[own];
        }
    }

    template <int group>
    void sweep(Index i, Index begin, Index end, T* sum) {
        Row<T> rows[group];
        for (Index r = 0, own = i; r < group; ++r, own += stride_) rows[r] = {row(own), pending_[own], w_[own], u_[own], sum + own};
        update_and_multiply(rows, pending_.data(), w_.data(), u_.data(), sum, begin, end);
    }

    static constexpr int kGroup = std::is_same_v<T, double> ? 4 : 1;
    static constexpr double kTiny = 1e-200;  // Far below rounding error, and safe from underflow.
    Index size_, next_, first_, stride_;
    std::vector<Index> starts_{0};
    std::unique_ptr<T[]> entries_;
    std::vector<T> u_, w_, pending_, others_;
};

template <class T>
void bind_reduction(nb::module_& module, const char* name) {
    nb::class_<Reduction<T>>(module, name)
        .def(nb::init<Array<const T>, Index, Index>(), array("matrix"), nb::arg("first"), nb::arg("stride"))
        .def("advance", &Reduction<T>::advance, array("message"), array("reflectors"), array("bands"), nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace

void bind_householder(nb::module_& module) {
    bind_reduction<double>(module, "RealReduction"), bind_reduction<Complex>(module, "ComplexReduction");
}

}  // namespace mpiamp
