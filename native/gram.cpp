// Gram matrices and their factors, as Python sees them.
#include <nanobind/stl/complex.h>

#include <memory>
#include <numeric>

#include "bindings.hpp"
#include "cholesky.hpp"

namespace mpiamp {
namespace {

using Stack = nb::ndarray<const double, nb::ndim<2>, nb::device::cpu>;

// With so few products and so many entries for each thread, they split the entries and never have to meet.
constexpr Index kOwnProducts = 1 << 18, kOwnEntries = 64;
constexpr Index kStrip = 256;  // Columns whose packed rows and products stay in the second-level cache.

// If `a` is `b` and the products are added, `out` must be symmetric.
void inner_products(Stack a, Stack b, nb::ndarray<double, nb::ndim<2>, nb::device::cpu> out, bool rough, bool adds) {
    const Index length = a.shape(1), size = out.size(), width = b.shape(0), pitch = out.stride(0);
    require(length > 0 && a.shape(1) == b.shape(1), "the vectors are empty or differ in length");
    require(out.shape(0) == a.shape(0) && Index(out.shape(1)) == width && (width == 1 || out.stride(1) == 1), "an array has the wrong shape");
    const auto from = [](const Stack& each, Index first) {
        return Strided{each.data() + first * each.stride(1), Index(each.shape(0)), each.stride(0), each.stride(1)};
    };
    const int threads = threads_for(size * length / 32);
    const auto products = rough ? kernels().rough_products : kernels().inner_products;
    if (threads == 1 || size > kOwnProducts || pitch != width || length < threads * kOwnEntries)
        return products(from(a, 0), from(b, 0), length, adds, out.data(), pitch, threads);
    const std::unique_ptr<double[]> others(new double[(threads - 1) * size]);
#pragma omp parallel num_threads(threads)
    {
#pragma omp for
        for (int part = 0; part < threads; ++part) {
            const Index first = length * part / threads, end = length * (part + 1) / threads;
            products(from(a, first), from(b, first), end - first, adds && !part, part ? &others[(part - 1) * size] : out.data(), pitch, 1);
        }
        for (int part = 1; part < threads; ++part) {
#pragma omp for schedule(static) nowait
            for (Index i = 0; i < size; ++i) out.data()[i] += others[(part - 1) * size + i];
        }
    }
}

// The threads take strips of columns in turn. Products that two spans share are made once.
template <class Real>
void panel_grams(MatrixArgument matrix, bool by_rows, Input left, Input right, Input line_factors, Input entry_factors, SpanBounds bounds, Array<Real> out) {
    const Lines lines = lines_of(matrix);
    const Index rank = left.size() / std::max<Index>(lines.count, 1), columns = by_rows ? lines.length : lines.count;
    require_size(line_factors, lines.count), require_size(entry_factors, lines.length);
    require_size(left, rank * lines.count), require_size(right, rank * lines.length);
    const std::vector<Span> spans = spans_of(bounds, columns, out.size());
    std::vector<Index> reach(columns);
    std::iota(reach.begin(), reach.end(), 1);
    for (const Span& span : spans)
        if (span.first < span.end) reach[span.first] = std::max(reach[span.first], span.end);
    std::partial_sum(reach.begin(), reach.end(), reach.begin(), [](Index a, Index b) { return std::max(a, b); });

    const Centred centred{lines, by_rows, left.data(), right.data(), line_factors.data(), entry_factors.data(), rank};
    const auto products = sizeof(Real) == sizeof(float) ? kernels().rough_strip_products : kernels().strip_products;
#pragma omp parallel num_threads(threads_for(lines.count * lines.length))
    {
        std::vector<double> sums;
#pragma omp for schedule(dynamic)
        for (Index first = 0; first < columns; first += kStrip) {
            const Index end = std::min(first + kStrip, columns), pitch = ((reach[end - 1] - first) / strip_padding + 1) * strip_padding + 8;
            sums.assign(kStrip * pitch, 0);
            products(centred, first, end - first, &reach[first], pitch, sums.data());
            for (const Span& span : spans) {
                const Index width = span.end - span.first, top = std::max(first, span.first), bottom = std::min(end, span.end);
                Real* gram = out.data() + span.start;
                const auto at = [&](Index i, Index j) -> Real& { return gram[(i - span.first) * width + j - span.first]; };
                for (Index i = top; i < bottom; ++i) std::copy_n(&sums[(i - first) * (pitch + 1)], span.end - i, &at(i, i));
                for (Index j = top; top < bottom && j < span.end; ++j)
                    for (Index i = top; i < std::min(bottom, j); ++i) at(j, i) = sums[(i - first) * pitch + j - first];
            }
        }
    }
}

template <class Real>
void bind_panel_grams(nb::module_& module) {
    module.def("panel_grams", &panel_grams<Real>, array("lines"), nb::arg("by_rows"), array("left"), array("right"), array("line_factors"),
               array("entry_factors"), array("bounds"), array("out"), nb::call_guard<nb::gil_scoped_release>(),
               "The Gram matrix of each span of the columns of diag(line_factors) (lines - left^T right) diag(entry_factors).");
}

// out = A[:, index]^H diag(weights) A[:, other], for compressed columns. The entries of the other columns are
// sorted by row, so that only those pairs meet that share one.
template <class T, class I>
void sparse_gram(Array<const I> starts, Array<const I> places, Array<const T> values, Array<const Index> index,
                 Array<const Index> other, Index rows, Input weights, Array<T> out) {
    const Index width = other.size();
    require_size(places, values.size()), require_size(out, index.size() * width);
    if (weights.is_valid()) require_size(weights, rows);
    const auto each_entry = [&](const Array<const Index>& columns, auto work) {
        for (Index c = 0; c < Index(columns.size()); ++c) {
            const Index column = columns.data()[c];
            require(0 <= column && column + 1 < Index(starts.size()), "an index is out of range");
            for (Index at = starts.data()[column]; at < starts.data()[column + 1]; ++at) work(c, places.data()[at], values.data()[at]);
        }
    };
    struct Entry { Index column; T value; };
    std::vector<I> slot(rows);  // The number of a row among those in use, counted from 1.
    std::vector<Index> ends(1);
    each_entry(other, [&](Index, Index row, T) {
        if (!slot[row]) slot[row] = ends.size(), ends.push_back(0);
        ++ends[slot[row]];
    });
    std::vector<Entry> entries(std::accumulate(ends.begin(), ends.end(), Index{0}));
    std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), Index{0});
    each_entry(other, [&](Index c, Index row, T value) {
        entries[ends[slot[row]]++] = {c, weights.is_valid() ? value * weights.data()[row] : value};
    });
    std::fill_n(out.data(), out.size(), T{});
    each_entry(index, [&](Index c, Index row, T value) {
        if (!slot[row]) return;
        for (Index at = ends[slot[row] - 1]; at < ends[slot[row]]; ++at)
            out.data()[c * width + entries[at].column] += times(conjugate(value), entries[at].value);
    });
}

template <class T, class I>
void bind_sparse_gram(nb::module_& module) {
    module.def("sparse_gram", &sparse_gram<T, I>, array("starts"), array("places"), array("values"), array("index"), array("other"),
               nb::arg("rows"), array("weights").none(), array("out"), nb::call_guard<nb::gil_scoped_release>());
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
    module.def("inner_products", inner_products, array("a"), array("b"), array("out"), nb::arg("rough") = false, nb::arg("adds") = false,
               nb::call_guard<nb::gil_scoped_release>());
    bind_panel_grams<double>(module), bind_panel_grams<float>(module);
    bind_sparse_gram<double, std::int32_t>(module), bind_sparse_gram<double, std::int64_t>(module);
    bind_sparse_gram<Complex, std::int32_t>(module), bind_sparse_gram<Complex, std::int64_t>(module);
    bind_leave_out<double>(module), bind_leave_out<Complex>(module);
    nb::class_<Cholesky>(module, "Cholesky")
        .def("__init__", factor, array("gram"), nb::arg("ridge"))
        .def("solve", solve, array("vector"), "In place.");
}

}  // namespace mpiamp
