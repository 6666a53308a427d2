// Threaded passes over a real CSR or CSC matrix, whose lines are its rows or its columns.
#include <nanobind/stl/tuple.h>
#include <omp.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "bindings.hpp"

namespace mpiamp {
namespace {

// The calling thread's lines, which hold its share of the entries.
template <class I>
std::pair<Index, Index> own_lines(const I* indptr, Index lines) {
    const auto first = [&](int thread) -> Index {
        if (thread == omp_get_num_threads()) return lines;
        return std::lower_bound(indptr, indptr + lines, Index{indptr[lines]} * thread / omp_get_num_threads()) - indptr;
    };
    return {first(omp_get_thread_num()), first(omp_get_thread_num() + 1)};
}

// As `residual_sweep`: values becomes values - lines . in, and out becomes values^T lines.
template <class I>
void sparse_sweep(Array<const I> indptr_, Array<const I> indices_, Input entries_, Index length, Input in_, Output values_, Output out_) {
    const Index lines = values_.size();
    require_size(indptr_, lines + 1), require_size(indices_, entries_.size());
    if (in_.is_valid()) require_size(in_, length);
    if (out_.is_valid()) require_size(out_, length);
    const I *indptr = indptr_.data(), *indices = indices_.data();
    const double *entries = entries_.data(), *in = in_.is_valid() ? in_.data() : nullptr;
    double *values = values_.data(), *out = out_.is_valid() ? out_.data() : nullptr;
    // Each further thread has a sum of its own to clear and to add up.
    const int threads = std::min<Index>(threads_for(indptr[lines]), out ? 1 + indptr[lines] / (length + 1) : lines + 1);
    double* others = static_cast<double*>(scratch(out ? (threads - 1) * length * sizeof(double) : 0));
#pragma omp parallel num_threads(threads)
    {
        const int thread = omp_get_thread_num(), team = omp_get_num_threads();
        double* sum = thread ? others + (thread - 1) * length : out;
        if (out) std::fill_n(sum, length, 0.0);
        for (auto [line, end] = own_lines(indptr, lines); line < end; ++line) {
            const Index first = indptr[line], last = indptr[line + 1];
            if (in) {
                double even = 0, odd = 0;
                Index k = first;
                for (; k + 1 < last; k += 2) even += entries[k] * in[indices[k]], odd += entries[k + 1] * in[indices[k + 1]];
                values[line] -= even + odd + (k < last ? entries[k] * in[indices[k]] : 0);
            }
            if (const double value = values[line]; out && value != 0)
                for (Index k = first; k < last; ++k) sum[indices[k]] += value * entries[k];
        }
#pragma omp barrier
        for (int other = 0; out && other < team - 1; ++other)
            for (Index j = length * thread / team; j < length * (thread + 1) / team; ++j) out[j] += others[other * length + j];
    }
}

template <class T>
nb::ndarray<nb::numpy, T> handed_over(std::vector<T>&& values) {
    auto* held = new std::vector<T>(std::move(values));
    return {held->data(), {held->size()}, nb::capsule(held, [](void* each) noexcept { delete static_cast<std::vector<T>*>(each); })};
}

// The entries at the indices `wanted`, compressed along the other axis: where each lies now, its line, and where
// those of each wanted place start. `wanted` rises.
template <class I>
auto sparse_pick(Array<const I> indptr_, Array<const I> indices_, Index length, Array<const Index> wanted_) {
    const Index lines = Index(indptr_.size()) - 1, count = wanted_.size(), *wanted = wanted_.data();
    const I *indptr = indptr_.data(), *indices = indices_.data();
    require(std::is_sorted(wanted, wanted + count) && (!count || (wanted[0] >= 0 && wanted[count - 1] < length)), "an index is out of range");
    struct Hit { I entry, line, number; };
    std::vector<I> entries, owners, new_starts(count + 2);
    {
        nb::gil_scoped_release released;
        // A bit for each place stays in cache, and the bits before it count up to its number.
        std::vector<std::uint64_t> bits(length / 64 + 1);
        std::vector<I> before(bits.size());
        for (Index i = count - 1; i >= 0; --i) bits[wanted[i] >> 6] |= std::uint64_t{1} << (wanted[i] & 63), before[wanted[i] >> 6] = i;
        std::vector<std::vector<Hit>> found(threads_for(indptr[lines]));
#pragma omp parallel num_threads(found.size())
        {
            const auto [first, end] = own_lines(indptr, lines);
            found[omp_get_thread_num()] = vectorised([&, line = first, end = end, words = bits.data()]() mutable {
                std::vector<Hit> own;
                for (Index k = indptr[line], last = indptr[end]; k < last; ++k) {
                    const std::uint64_t place = indices[k], word = words[place >> 6];
                    if (__builtin_expect(!(word >> (place & 63) & 1), true)) continue;
                    while (indptr[line + 1] <= k) ++line;
                    own.push_back({I(k), I(line), I(before[place >> 6] + __builtin_popcountll(word << (63 - (place & 63))) - 1)});
                }
                return own;
            });
        }
        for (const auto& own : found)
            for (const Hit hit : own) ++new_starts[hit.number + 2];
        std::partial_sum(new_starts.begin(), new_starts.end(), new_starts.begin());
        entries.resize(new_starts.back()), owners.resize(new_starts.back());
        for (const auto& own : found)
            for (const Hit hit : own) {
                const I at = new_starts[hit.number + 1]++;
                entries[at] = hit.entry, owners[at] = hit.line;
            }
        new_starts.pop_back();
    }
    return std::tuple(handed_over(std::move(entries)), handed_over(std::move(owners)), handed_over(std::move(new_starts)));
}

template <class I>
void bind_for(nb::module_& module) {
    module.def("sparse_sweep", &sparse_sweep<I>, array("indptr"), array("indices"), array("entries"), nb::arg("length"),
               array("vector").none(), array("values"), array("out").none(), nb::call_guard<nb::gil_scoped_release>());
    module.def("sparse_pick", &sparse_pick<I>, array("indptr"), array("indices"), nb::arg("length"), array("wanted"));
}

}  // namespace

void bind_sparse_sweeps(nb::module_& module) {
    bind_for<std::int32_t>(module);
    bind_for<std::int64_t>(module);
}

}  // namespace mpiamp
