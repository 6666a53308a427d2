// A matrix whose columns are used one at a time, as Python sees it.
#include <omp.h>

#include <algorithm>
#include <vector>

#include "bindings.hpp"

namespace mpiamp {
namespace {

// Threads meet after every panel, so each needs more work than a whole pass would ask for.
int threads_of(const Columns& matrix, Index count) {
    return matrix.layout == Columns::Layout::compressed ? 1 : threads_for(matrix.rows * count / 16);
}

}  // namespace

void column_dots(const Columns& matrix, const Index* index, Index count, const double* v, double* out) {
    const int threads = threads_of(matrix, count);
    if (threads == 1) return kernels().dots(matrix, {index, count, 0, matrix.rows}, v, out);
#pragma omp parallel for num_threads(threads)
    for (int thread = 0; thread < threads; ++thread) {
        const Index first = count * thread / threads, last = count * (thread + 1) / threads;
        kernels().dots(matrix, {index + first, last - first, 0, matrix.rows}, v, out + first);
    }
}

void add_columns(const Columns& matrix, const Index* index, Index count, const double* coefficients,
                 const double* weights, double* sum) {
    const int threads = threads_of(matrix, count);
    if (threads == 1) return kernels().add(matrix, {index, count, 0, matrix.rows}, coefficients, weights, sum);
    const Index share = (matrix.rows / threads / codes_per_word + 1) * codes_per_word;
#pragma omp parallel for num_threads(threads)
    for (Index begin = 0; begin < matrix.rows; begin += share)
        kernels().add(matrix, {index, count, begin, std::min(begin + share, matrix.rows)}, coefficients,
                      weights ? weights + begin : nullptr, sum + begin);
}

namespace {

using Positions = nb::ndarray<const Index, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Codes = nb::ndarray<const std::uint8_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using NewCodes = nb::ndarray<std::uint8_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

void require_below(const Positions& index, Index limit) {
    require(std::all_of(index.data(), index.data() + index.size(), [=](Index each) { return 0 <= each && each < limit; }),
            "an index is out of range");
}

Columns dense(MatrixArgument matrix, bool by_rows) {
    const Lines lines = lines_of(matrix);
    if (by_rows) return {Columns::Layout::by_rows, lines.count, lines.length, lines, nullptr, nullptr, nullptr};
    return {Columns::Layout::by_columns, lines.length, lines.count, lines, nullptr, nullptr, nullptr};
}

Columns packed(Codes codes, Input values, Index rows) {
    const Index count = codes.shape(0), stride = codes.shape(1);
    require(0 <= rows && rows <= 4 * stride, "there are fewer codes than rows");
    require_size(values, 4 * count);
    const Lines lines{codes.data(), Storage::int8, count, stride, stride};
    return {Columns::Layout::packed, rows, count, lines, values.data(), nullptr, nullptr};
}

Columns compressed(Positions starts, Positions places, Input values, Index rows) {
    require(starts.size() > 0, "the columns' starts lack their end");
    require_size(values, places.size()), require_below(starts, places.size() + 1);
    return {Columns::Layout::compressed, rows, Index(starts.size()) - 1, {}, values.data(), starts.data(), places.data()};
}

void dots(const Columns& matrix, Positions index, Input v, Output out) {
    require_below(index, matrix.count), require_size(v, matrix.rows), require_size(out, index.size());
    column_dots(matrix, index.data(), index.size(), v.data(), out.data());
}

void add(const Columns& matrix, Positions index, Input coefficients, Output sum) {
    require_below(index, matrix.count), require_size(coefficients, index.size()), require_size(sum, matrix.rows);
    add_columns(matrix, index.data(), index.size(), coefficients.data(), nullptr, sum.data());
}

// Each line of `out` becomes a column's entries in those rows.
void expand(const Columns& matrix, Positions rows, Positions index, Output out) {
    const Index height = rows.size(), count = index.size();
    require_below(rows, matrix.rows), require_below(index, matrix.count), require_size(out, height * count);
    if (height == 0) return;
    const auto [lowest, highest] = std::minmax_element(rows.data(), rows.data() + height);
    const Index begin = *lowest / codes_per_word * codes_per_word, end = *highest + 1;
    bool adjacent = true;
    for (Index i = 0; i < height; ++i) adjacent &= rows.data()[i] == begin + i;
#pragma omp parallel num_threads(threads_of(matrix, count))
    {
        const double one = 1;
        std::vector<double> span(adjacent ? 0 : end - begin);
#pragma omp for
        for (Index c = 0; c < count; ++c) {
            double *line = out.data() + c * height, *entries = adjacent ? line : span.data();
            std::fill(entries, entries + (end - begin), 0.0);
            kernels().add(matrix, {index.data() + c, 1, begin, end}, &one, nullptr, entries);
            for (Index i = 0; !adjacent && i < height; ++i) line[i] = entries[rows.data()[i] - begin];
        }
    }
}

bool pack(MatrixArgument matrix, NewCodes codes, Output values) {
    const Lines lines = lines_of(matrix);
    require(Index(codes.shape(0)) == lines.count && Index(4 * codes.shape(1)) >= lines.length, "the codes do not fit");
    require_size(values, 4 * lines.count);
    return kernels().pack(lines, codes.data(), codes.shape(1), values.data());
}

// Each line of `to` becomes the codes at those places in a line of `from`.
void select_codes(Codes from, Positions places, NewCodes to) {
    const Index count = from.shape(0), taken = places.size(), width = to.shape(1);
    require(to.shape(0) == from.shape(0) && width == (taken + 3) / 4, "the codes do not fit");
    require_below(places, 4 * from.shape(1));
    // Most bytes hold four codes that were adjacent, and so come from two bytes by one shift.
    const Index* place = places.data();
    std::vector<Index> run(width, -1);
    for (Index b = 0; b < taken / 4; ++b) {
        const Index* p = place + 4 * b;
        if (p[1] == p[0] + 1 && p[2] == p[0] + 2 && p[3] == p[0] + 3) run[b] = p[0];
    }
#pragma omp parallel for num_threads(threads_for(count * width))
    for (Index line = 0; line < count; ++line) {
        const std::uint8_t* source = from.data() + line * from.shape(1);
        std::uint8_t* target = to.data() + line * width;
        for (Index b = 0; b < width; ++b) {
            unsigned byte = 0;
            if (const Index p = run[b]; p >= 0) byte = (source[p >> 2] | source[(p + 3) >> 2] << 8) >> 2 * (p & 3);
            else
                for (Index i = 4 * b; i < std::min(4 * b + 4, taken); ++i)
                    byte |= (source[place[i] >> 2] >> 2 * (place[i] & 3) & 3) << 2 * (i & 3);
            target[b] = byte;
        }
    }
}

}  // namespace

void bind_columns(nb::module_& module) {
    const nb::call_guard<nb::gil_scoped_release> unlocked;
    nb::class_<Columns>(module, "Columns")
        .def_static("dense", dense, array("lines"), nb::arg("by_rows"), nb::keep_alive<0, 1>())
        .def_static("packed", packed, array("codes"), array("values"), nb::arg("rows"), nb::keep_alive<0, 1>(),
                    nb::keep_alive<0, 2>())
        .def_static("compressed", compressed, array("starts"), array("places"), array("values"), nb::arg("rows"),
                    nb::keep_alive<0, 1>(), nb::keep_alive<0, 2>(), nb::keep_alive<0, 3>())
        .def("dots", dots, array("index"), array("vector"), array("out"), unlocked)
        .def("add", add, array("index"), array("coefficients"), array("sum"), unlocked)
        .def("expand", expand, array("rows"), array("index"), array("out"), unlocked);
    module.def("pack", pack, array("lines"), array("codes"), array("values"), unlocked);
    module.def("select_codes", select_codes, array("codes"), array("places"), array("out"), unlocked);
}

}  // namespace mpiamp
