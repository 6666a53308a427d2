// The filters of the prior on pictures. A cell is a square or a cube of neighbouring pixels.
#include <nanobind/stl/complex.h>

#include <algorithm>
#include <cmath>

#include "bindings.hpp"

namespace mpiamp {
namespace {

template <class T, int axes>
using Grid = nb::ndarray<T, nb::ndim<axes>, nb::c_contig, nb::device::cpu>;

constexpr Index piece = 1024;  // Pixels that stay in the first cache between the passes over them.
constexpr Index batch = 16;    // Cells whose matrices are inverted side by side, one in each vector lane.
constexpr int most_corners = 8;

// Along the middle axis, each entry gives `share` of itself to either neighbour. `to` is another array.
void smooth(Grid<const float, 3> from, float share, Grid<float, 3> to) {
    require_size(to, from.size());
    const Index step = from.shape(2), length = from.shape(1) * step, lines = from.shape(0);
    nb::gil_scoped_release released;
#pragma omp parallel for num_threads(threads_for(from.size()))
    for (Index line = 0; line < lines; ++line)
        vectorised([&] {
            const float* __restrict in = from.data() + line * length;
            float* __restrict out = to.data() + line * length;
            std::copy_n(in, length, out);
            for (Index i = step; i < length; ++i) out[i] += share * (in[i - step] - in[i]);
            for (Index i = step; i < length; ++i) out[i - step] += share * (in[i] - in[i - step]);
        });
}

constexpr int pair(int a, int b) { return a * (a - 1) / 2 + b; }  // for a > b, as in numpy.tril_indices

// Rows of `pairs` and `draws` are `cells` apart. The matrices act on the differences from corner 0.
void invert_batch(float* pairs, float* draws, Index cells, Index count, int corners, Index channels) {
    float factor[most_corners][most_corners][batch], inverse[most_corners][most_corners][batch];
    const auto each = [count](auto work) {
#pragma omp simd
        for (Index i = 0; i < count; ++i) work(i);
    };
    const auto of = [=](int a, int b) { return pairs + pair(a, b) * cells; };
    // Cholesky's factor of the covariance, with the reciprocals on its diagonal.
    for (int a = 1; a < corners; ++a)
        for (int b = 1; b <= a; ++b) {
            float* entry = factor[a][b];
            each([&](Index i) { entry[i] = (of(a, 0)[i] + of(b, 0)[i]) / 2; });
            if (b < a) each([&](Index i) { entry[i] -= of(a, b)[i] / 2; });
            for (int k = 1; k < b; ++k) each([&](Index i) { entry[i] -= factor[a][k][i] * factor[b][k][i]; });
            if (b < a) each([&](Index i) { entry[i] *= factor[b][b][i]; });
            else each([&](Index i) { entry[i] = 1 / std::sqrt(entry[i]); });
        }
    // Row k of its inverse is a filter that whitens the cell. Corner 0 takes what makes its sum 0.
    for (int k = 1; k < corners; ++k) {
        each([&](Index i) { inverse[k][k][i] = factor[k][k][i], inverse[k][0][i] = -factor[k][k][i]; });
        for (int b = k - 1; b > 0; --b) {
            float* entry = inverse[k][b];
            std::fill_n(entry, batch, 0.f);
            for (int a = b + 1; a <= k; ++a) each([&](Index i) { entry[i] -= inverse[k][a][i] * factor[a][b][i]; });
            each([&](Index i) { entry[i] *= factor[b][b][i], inverse[k][0][i] -= entry[i]; });
        }
    }
    for (int a = 1; a < corners; ++a)
        for (int b = 0; b < a; ++b) {
            std::fill_n(of(a, b), count, 0.f);
            for (int k = a; k < corners; ++k) each([&](Index i) { of(a, b)[i] -= inverse[k][a][i] * inverse[k][b][i]; });
        }
    for (float* draw = draws; draw < draws + channels * corners * cells; draw += corners * cells)
        for (int a = 0; a < corners; ++a) {
            float sum[batch] = {};
            for (int k = std::max(a, 1); k < corners; ++k)
                each([&](Index i) { sum[i] += inverse[k][a][i] * draw[k * cells + i]; });
            std::copy_n(sum, count, draw + a * cells);
        }
}

void invert_variograms(Grid<float, 2> pairs, Grid<float, 3> draws) {
    const int corners = static_cast<int>(draws.shape(1));
    const Index cells = draws.shape(2), channels = draws.shape(0);
    require(corners <= most_corners, "a cell has at most 8 corners");
    require_size(pairs, pair(corners, 0) * cells);
    nb::gil_scoped_release released;
#pragma omp parallel for num_threads(threads_for(pairs.size() * corners))
    for (Index at = 0; at < cells; at += batch)
        vectorised([&] {
            invert_batch(pairs.data() + at, draws.data() + at, cells, std::min(batch, cells - at), corners, channels);
        });
}

template <class T>
void add_laplacian(Grid<const float, 2> weights, Grid<const Index, 1> lags, Grid<const T, 1> picture, Grid<T, 1> sums) {
    const Index size = picture.size(), count = lags.size();
    require_size(weights, count * size), require_size(sums, size);
    require(std::all_of(lags.data(), lags.data() + count, [](Index lag) { return lag > 0; }), "a lag must be positive");
    nb::gil_scoped_release released;
#pragma omp parallel for num_threads(threads_for(weights.size()))
    for (Index first = 0; first < size; first += piece)
        vectorised([&] {
            const T* __restrict x = picture.data();
            T* __restrict out = sums.data();
            const Index last = std::min(first + piece, size);
            for (Index k = 0; k < count; ++k) {
                const float* __restrict w = weights.data() + k * size;
                const Index lag = lags.data()[k], end = std::min(last, size - lag);
                for (Index i = first; i < end; ++i) out[i] += double{w[i]} * (x[i] - x[i + lag]);
                for (Index i = std::max(first, lag); i < last; ++i) out[i] += double{w[i - lag]} * (x[i] - x[i - lag]);
            }
        });
}

template <class T>
void bind_for(nb::module_& module) {
    module.def("add_laplacian", &add_laplacian<T>, array("weights"), array("lags"), array("picture"), array("sums"),
               "Adds the gradient of the sum of weights[k, i] |picture[i] - picture[i + lags[k]]|^2 / 2.");
}

}  // namespace

void bind_pictures(nb::module_& module) {
    module.def("smooth", &smooth, array("source"), nb::arg("share"), array("target"));
    module.def("invert_variograms", &invert_variograms, array("pairs"), array("draws"),
               "In place, turns each cell's mean squared differences into the weights of its precision matrix, "
               "and its white draws into ones whose covariance is that matrix.");
    bind_for<double>(module);
    bind_for<std::complex<double>>(module);
}

}  // namespace mpiamp
