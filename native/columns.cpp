// A matrix of 2 bits an entry, as Python sees it.
#include <nanobind/stl/pair.h>
#include <omp.h>

#include <algorithm>
#include <vector>

#include "bindings.hpp"
#include "scalars.hpp"

namespace mpiamp {
namespace {

// Threads meet after every panel, so each needs more work than a whole pass would ask for.
int threads_of(const Columns& matrix, Index count) {
    return threads_for(matrix.rows * count / 16);
}

void column_dots(const Columns& matrix, const Index* index, Index count, const double* v, double* out, bool stacked) {
    const int threads = threads_of(matrix, count);
    const auto dots = matrix.rough ? kernels().rough_dots : kernels().dots;
    if (threads == 1) return dots(matrix, {index, count, 0, matrix.rows, stacked}, v, out);
#pragma omp parallel for num_threads(threads)
    for (int thread = 0; thread < threads; ++thread) {
        const Index first = count * thread / threads, last = count * (thread + 1) / threads;
        dots(matrix, {index + first, last - first, 0, matrix.rows, stacked}, v, out + first * (stacked ? stack_height : 1));
    }
}

void add_columns(const Columns& matrix, const Index* index, Index count, const double* coefficients, double* sum, bool stacked) {
    const int threads = threads_of(matrix, count);
    const auto add = [&](Index begin, Index end) {
        if (matrix.rough) return kernels().rough_add(matrix, {index, count, begin, end}, coefficients, sum + begin);
        kernels().add(matrix, {index, count, begin, end, stacked}, coefficients, sum + begin);
    };
    if (threads == 1) return add(0, matrix.rows);
    const Index share = (matrix.rows / threads / codes_per_word + 1) * codes_per_word;
#pragma omp parallel for num_threads(threads)
    for (Index begin = 0; begin < matrix.rows; begin += share) add(begin, std::min(begin + share, matrix.rows));
}

using Positions = nb::ndarray<const Index, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Codes = nb::ndarray<const std::uint8_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using NewCodes = nb::ndarray<std::uint8_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

void require_below(const Positions& index, Index limit) {
    require(std::all_of(index.data(), index.data() + index.size(), [=](Index each) { return 0 <= each && each < limit; }),
            "an index is out of range");
}

Columns packed(Codes codes, Input values, Index rows, bool rough) {
    const Index count = codes.shape(0), stride = codes.shape(1);
    require(0 <= rows && rows <= 4 * stride, "there are fewer codes than rows");
    require_size(values, 4 * count);
    const Lines lines{codes.data(), Storage::int8, count, stride, stride};
    return {rows, count, lines, values.data(), rough};
}

// The vectors in one vector, or in a stack of them.
Index height_of(const Columns& matrix, Index dimensions) {
    require(dimensions == 1 || !matrix.rough, "rough products take no stack");
    return dimensions == 1 ? 1 : stack_height;
}

void dots(const Columns& matrix, Positions index, Input v, Output out) {
    const Index height = height_of(matrix, v.ndim());
    require_below(index, matrix.count), require_size(v, height * matrix.rows), require_size(out, height * index.size());
    column_dots(matrix, index.data(), index.size(), v.data(), out.data(), height > 1);
}

void add(const Columns& matrix, Positions index, Input coefficients, Output sum) {
    const Index height = height_of(matrix, sum.ndim());
    require_below(index, matrix.count), require_size(coefficients, height * index.size()), require_size(sum, height * matrix.rows);
    add_columns(matrix, index.data(), index.size(), coefficients.data(), sum.data(), height > 1);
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
            kernels().add(matrix, {index.data() + c, 1, begin, end}, &one, entries);
            for (Index i = 0; !adjacent && i < height; ++i) line[i] = entries[rows.data()[i] - begin];
        }
    }
}

// For each span of those columns, diag(scale) (weight G - left^T right) diag(scale), where G is its Gram matrix.
template <class Real>
void grams(const Columns& matrix, Positions index, SpanBounds bounds, Input used, double weight, Input left, Input right, Input scale,
           nb::ndarray<Real, nb::c_contig, nb::device::cpu> out) {
    const Index count = index.size(), rank = left.size() / std::max<Index>(count, 1);
    require_below(index, matrix.count), require_size(scale, count), require_size(left, rank * count), require_size(right, rank * count);
    if (used.is_valid()) require_size(used, matrix.rows);
    const std::vector<Span> spans = spans_of(bounds, count, out.size());
    const auto fill = [&](const Span& span, int threads, std::vector<double>& gram) {
        const Index width = span.end - span.first;
        if (!width) return;
        gram.resize(width * width);
        kernels().code_gram(matrix, index.data() + span.first, width, used.data(), gram.data(), threads);
        vectorised([&] {
            const double* factors = scale.data() + span.first;
            for (Index i = 0; i < width; ++i) {
                double* row = &gram[i * width];
                for (Index j = 0; j < width; ++j) row[j] *= weight;
                for (Index at = span.first; at < rank * count; at += count) add_multiple(row, right.data() + at, -left.data()[at + i], width);
                for (Index j = 0; j < width; ++j) out.data()[span.start + i * width + j] = row[j] * factors[i] * factors[j];
            }
        });
    };
    std::vector<double> gram;
    const int threads = threads_for(out.size());
    if (Index(spans.size()) < 2 * threads) {
        for (const Span& span : spans) fill(span, threads, gram);
        return;
    }
#pragma omp parallel for schedule(dynamic) num_threads(threads) firstprivate(gram)
    for (std::size_t each = 0; each < spans.size(); ++each) fill(spans[each], 1, gram);
}

// How often each code occurs in each column.
void count_codes(Codes codes, Index rows, Output counts) {
    constexpr std::uint64_t low_bits = 0x5555555555555555;
    const Index count = codes.shape(0), stride = codes.shape(1), words = rows / codes_per_word;
    require(0 <= rows && rows <= 4 * stride, "there are fewer codes than rows"), require_size(counts, 4 * count);
#pragma omp parallel for num_threads(threads_for(count * stride))
    for (Index column = 0; column < count; ++column)
        vectorised([&] {
            const std::uint8_t* line = codes.data() + column * stride;
            Index low = 0, either = 0, both = 0;
            for (Index at = 0; at < words; ++at) {
                std::uint64_t word;
                std::memcpy(&word, line + at * sizeof word, sizeof word);
                low += __builtin_popcountll(word & low_bits), either += __builtin_popcountll(word);
                both += __builtin_popcountll(word & word >> 1 & low_bits);
            }
            Index found[4] = {words * codes_per_word - either + both, low - both, either - low - both, both};
            for (Index row = words * codes_per_word; row < rows; ++row) ++found[line[row >> 2] >> 2 * (row & 3) & 3];
            std::copy_n(found, 4, counts.data() + 4 * column);
        });
}

// Packs the two lowest bits of int8 entries, and notes their range.
struct BytePacker {
    std::int8_t least = 127, largest = -128;

    // Byte i is made of a[step i], b[step i], c[step i] and d[step i].
    template <Index step>
    void pack(const std::int8_t* a, const std::int8_t* b, const std::int8_t* c, const std::int8_t* d, Index bytes, std::uint8_t* __restrict to) {
        std::int8_t low = least, high = largest;
        for (Index i = 0; i < bytes; ++i) {
            const std::int8_t p = a[step * i], q = b[step * i], r = c[step * i], s = d[step * i];
            low = std::min(low, std::min(std::min(p, q), std::min(r, s)));
            high = std::max(high, std::max(std::max(p, q), std::max(r, s)));
            to[i] = (p & 3) | (q & 3) << 2 | (r & 3) << 4 | (s & 3) << 6;
        }
        least = low, largest = high;
    }

    void column(const std::int8_t* line, Index rows, std::uint8_t* codes) {
        pack<4>(line, line + 1, line + 2, line + 3, rows / 4, codes);
        const auto rest = [&](Index k) { return line + std::min(rows / 4 * 4 + k, rows - 1); };
        if (rows % 4) pack<1>(rest(0), rest(1), rest(2), rest(3), 1, codes + rows / 4);
    }

    // Makes `height` bytes of each column, from byte `top` on, in tiles that are turned while they are in cache.
    void rows(const Lines& lines, Index top, Index height, std::uint8_t* codes, Index stride) {
        constexpr Index wide = 1024 + 64;
        auto* tile = static_cast<std::uint8_t*>(scratch(height * wide));
        for (Index left = 0; left < lines.length; left += wide) {
            const Index width = std::min(wide, lines.length - left);
            const auto row = [&](Index i) { return static_cast<const std::int8_t*>(lines.data) + std::min(4 * top + i, lines.count - 1) * lines.stride + left; };
            for (Index b = 0; b < height; ++b) {
                for (Index at = 0; at < 4 * wide; at += 64) __builtin_prefetch(row(4 * b + 8 + at / wide) + at % wide, 0, 2);
                pack<1>(row(4 * b), row(4 * b + 1), row(4 * b + 2), row(4 * b + 3), width, tile + b * wide);
            }
            transpose_bytes(tile, wide, codes + left * stride + top, stride, height, width);
        }
    }
};

// Returns the least and the largest entry.
std::pair<int, int> pack_bytes(MatrixArgument matrix, bool by_rows, NewCodes codes) {
    constexpr Index tall = 256;
    const Lines lines = lines_of(matrix);
    const Index rows = by_rows ? lines.count : lines.length, count = by_rows ? lines.length : lines.count, stride = (rows + 3) / 4;
    require(lines.storage == Storage::int8, "the entries are not int8");
    require(Index(codes.shape(0)) == count && Index(codes.shape(1)) == stride, "the codes do not fit");
    int least = 127, largest = -128;
#pragma omp parallel for num_threads(threads_for(count * stride)) reduction(min : least) reduction(max : largest)
    for (Index part = 0; part < (by_rows ? (stride + tall - 1) / tall : count); ++part) {
        BytePacker packer;
        vectorised([&] {
            if (by_rows) packer.rows(lines, part * tall, std::min(tall, stride - part * tall), codes.data(), stride);
            else packer.column(static_cast<const std::int8_t*>(lines.data) + part * lines.stride, rows, codes.data() + part * stride);
        });
        least = std::min<int>(least, packer.least), largest = std::max<int>(largest, packer.largest);
    }
    return {least, largest};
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
        .def_static("packed", packed, array("codes"), array("values"), nb::arg("rows"), nb::arg("rough") = false,
                    nb::keep_alive<0, 1>(), nb::keep_alive<0, 2>())
        .def("dots", dots, array("index"), array("vector"), array("out"), unlocked)
        .def("add", add, array("index"), array("coefficients"), array("sum"), unlocked)
        .def("grams", grams<double>, array("index"), array("bounds"), array("used").none(), nb::arg("weight"), array("left"), array("right"),
             array("scale"), array("out"), unlocked)
        .def("grams", grams<float>, array("index"), array("bounds"), array("used").none(), nb::arg("weight"), array("left"), array("right"),
             array("scale"), array("out"), unlocked)
        .def("expand", expand, array("rows"), array("index"), array("out"), unlocked);
    module.attr("STACK_HEIGHT") = stack_height;
    module.def("count_codes", count_codes, array("codes"), nb::arg("rows"), array("counts"), unlocked);
    module.def("pack_bytes", pack_bytes, array("lines"), nb::arg("by_rows"), array("codes"), unlocked);
    module.def("select_codes", select_codes, array("codes"), array("places"), array("out"), unlocked);
}

}  // namespace mpiamp
