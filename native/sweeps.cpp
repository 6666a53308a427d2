// Passes over a dense block as Python sees them. Each sweep differs only in its `middle`.
#include <algorithm>
#include <cstring>
#include <vector>

#include "bindings.hpp"

namespace mpiamp {

Lines lines_of(const MatrixArgument& matrix) {
    require(matrix.size() == 0 || matrix.shape(1) == 1 || matrix.stride(1) == 1, "lines must be contiguous");
    Lines lines{matrix.data(), Storage::float64, Index(matrix.shape(0)), Index(matrix.shape(1)), matrix.stride(0)};
    if (matrix.dtype() == nb::dtype<float>()) lines.storage = Storage::float32;
    else if (matrix.dtype() == nb::dtype<std::int8_t>()) lines.storage = Storage::int8;
    else require(matrix.dtype() == nb::dtype<double>(), "lines must be float64, float32 or int8");
    return lines;
}

namespace {

int threads_of(const Lines& lines) { return threads_for(lines.count * lines.length); }

template <class Middle>
void run(const Lines& lines, int width, bool single, const Input& in, const Output& out, Middle middle) {
    if (in.is_valid()) require_size(in, width * lines.length);
    if (out.is_valid()) require_size(out, width * lines.length);
    const auto call = [](void* context, int thread, Index first, int count, double* values) {
        (*static_cast<Middle*>(context))(thread, first, count, values);
    };
    kernels().sweep({lines, width, single, in.is_valid() ? in.data() : nullptr,
                     out.is_valid() ? out.data() : nullptr, call, &middle, threads_of(lines)});
}

// values (lines x width) becomes values - lines . in, and out becomes values^T lines.
// Without `in` this is a plain combination, and without `out` plain dot products.
void residual_sweep(MatrixArgument matrix, int width, bool single, Input in, Output values, Output out) {
    const Lines lines = lines_of(matrix);
    require_size(values, lines.count * width);
    run(lines, width, single, in, out, [&](int, Index first, int count, double* dots) {
        double* own = values.data() + first * width;
        for (int v = 0; v < count * width; ++v) dots[v] = in.is_valid() ? own[v] -= dots[v] : own[v];
    });
}

// Per line: f += scale (line . in), x = eta(f), out += (scale x - origin) line. Width 2 is one complex vector.
void denoising_sweep(MatrixArgument matrix, int width, bool single, Input in, const Denoiser& eta, Input scale,
                     Input origin, Output f, Output x, Output statistics, Output out) {
    const Lines lines = lines_of(matrix);
    require(width == 1 || width == 2, "one real or complex vector at a time");
    require_size(scale, lines.count), require_size(f, lines.count * width), require_size(x, f.size());
    require_size(statistics, 1 + 3 * eta.components);
    if (eta.units) require_size(f, eta.unit_count);
    if (origin.is_valid()) require_size(origin, f.size());
    struct alignas(64) Sums { double of[max_statistics]; };
    std::vector<Sums> sums(threads_of(lines));
    run(lines, width, single, in, out, [&](int thread, Index first, int count, double* values) {
        const Index at = first * width;
        for (int v = 0; v < count * width; ++v) f.data()[at + v] += scale.data()[first + v / width] * values[v];
        kernels().denoise(eta, {f.data() + at, x.data() + at, count, width == 2, sums[thread].of, nullptr, nullptr, first});
        for (int v = 0; v < count * width; ++v)
            values[v] = scale.data()[first + v / width] * x.data()[at + v] - (origin.is_valid() ? origin.data()[at + v] : 0);
    });
    for (const Sums& own : sums)
        for (std::size_t s = 0; s < statistics.size(); ++s) statistics.data()[s] += own.of[s];
}

// `totals` has three zeroed rows: sum, squares and correlation.
void survey(MatrixArgument matrix, bool lines_are_rows, bool pairs, Input y, Input pivot, Output totals, Input gain,
            nb::ndarray<std::int8_t, nb::c_contig, nb::device::cpu> copy, Output peak) {
    const Lines lines = lines_of(matrix);
    const Index columns = lines_are_rows ? lines.length : lines.count * (pairs ? 2 : 1);
    require_size(y, lines_are_rows ? lines.count : lines.length);
    require_size(pivot, columns), require_size(totals, 3 * columns);
    Survey job{lines, lines_are_rows, pairs, y.data(), pivot.data(), totals.data(), totals.data() + columns,
               totals.data() + 2 * columns, nullptr, nullptr, nullptr, threads_of(lines)};
    if (copy.is_valid()) {
        require_size(gain, columns), require_size(copy, lines.count * lines.length), require_size(peak, lines.count);
        job.gain = gain.data(), job.copy = copy.data(), job.peak = peak.data();
    }
    kernels().survey(job);
}

using Positions = nb::ndarray<const Index, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Gathered = nb::ndarray<nb::ndim<2>, nb::device::cpu>;

// For a `to` whose columns are contiguous. So many lines at a time fill whole cache lines of it.
template <int bytes>
void gather_across(const MatrixArgument& from, const Positions& index, const Gathered& to) {
    constexpr Index group = 16;
    const Index count = from.shape(0), taken = index.size(), stride = from.stride(0) * bytes;
    const Index* positions = index.data();
#pragma omp parallel for num_threads(threads_for(8 * count * taken))
    for (Index first = 0; first < count; first += group)
        for (Index k = 0; k < taken; ++k) {
            const char* source = static_cast<const char*>(from.data()) + first * stride + positions[k] * bytes;
            char* target = static_cast<char*>(to.data()) + (k * to.stride(1) + first) * bytes;
            for (Index line = 0; line < std::min(group, count - first); ++line) std::memcpy(target + line * bytes, source + line * stride, bytes);
        }
}

template <int bytes>
void gather_entries(const MatrixArgument& from, const Positions& index, const Gathered& to) {
    if (index.size() > 1 && to.stride(1) != 1) return gather_across<bytes>(from, index, to);
    const Index count = from.shape(0), taken = index.size(), stride = from.stride(0) * bytes;
    const Index* positions = index.data();
#pragma omp parallel for num_threads(threads_for(8 * count * taken))
    for (Index line = 0; line < count; ++line) {
        const char* source = static_cast<const char*>(from.data()) + line * stride;
        char* target = static_cast<char*>(to.data()) + line * to.stride(0) * bytes;
        for (Index k = 0; k < taken; ++k) {
            __builtin_prefetch(source + stride + positions[k] * bytes, 0, 1);
            std::memcpy(target + k * bytes, source + positions[k] * bytes, bytes);
        }
    }
}

// to = from[:, index], for entries of any type.
void gather(MatrixArgument from, Positions index, Gathered to) {
    if (to.size() == 0) return;
    require(from.dtype() == to.dtype() && (from.shape(1) == 1 || from.stride(1) == 1), "cannot gather from that");
    require(to.shape(0) == from.shape(0) && to.shape(1) == index.size() && (index.size() == 1 || to.stride(1) == 1 || to.stride(0) == 1),
            "cannot gather into that");
    const auto [lowest, highest] = std::minmax_element(index.data(), index.data() + index.size());
    require(*lowest >= 0 && *highest < Index(from.shape(1)), "an index is out of range");
    switch (from.itemsize()) {
        case 1: return gather_entries<1>(from, index, to);
        case 4: return gather_entries<4>(from, index, to);
        case 8: return gather_entries<8>(from, index, to);
        case 16: return gather_entries<16>(from, index, to);
        default: require(false, "cannot gather entries of that size");
    }
}

double stream(nb::ndarray<nb::ro, nb::any_contig, nb::device::cpu> data) {
    return kernels().stream(data.data(), data.nbytes(), threads_for(data.size()));
}

}  // namespace

void bind_sweeps(nb::module_& module) {
    const nb::call_guard<nb::gil_scoped_release> unlocked;
    module.def("residual_sweep", residual_sweep, array("lines"), nb::arg("width"), nb::arg("single"),
               array("vectors").none(), array("values"), array("out").none(), unlocked);
    module.def("denoising_sweep", denoising_sweep, array("lines"), nb::arg("width"), nb::arg("single"),
               array("vectors"), nb::arg("eta"), array("scale"), array("origin").none(), array("f"), array("x"),
               array("statistics"), array("out"), unlocked);
    module.def("survey", survey, array("lines"), nb::arg("lines_are_rows"), nb::arg("pairs"), array("y"),
               array("pivot"), array("totals"), array("gain").none(), array("copy").none(), array("peak").none(),
               unlocked);
    module.def("gather", gather, array("lines"), array("index"), array("out"), unlocked);
    module.def("stream", stream, array("data"), unlocked);
}

}  // namespace mpiamp
