// Threaded passes over a real CSR or CSC matrix, whose lines are its rows or its columns.
#include <omp.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "bindings.hpp"

namespace mpiamp {
namespace {

template <class T>
using Vector = nb::ndarray<T, nb::c_contig, nb::device::cpu>;

// The calling thread's lines, which hold its share of the entries.
template <class I>
std::pair<Index, Index> own_lines(const I* starts, Index lines) {
    const auto first = [&](int thread) -> Index {
        if (thread == omp_get_num_threads()) return lines;
        return std::lower_bound(starts, starts + lines, Index{starts[lines]} * thread / omp_get_num_threads()) - starts;
    };
    return {first(omp_get_thread_num()), first(omp_get_thread_num() + 1)};
}

// As `residual_sweep`: values becomes values - lines . in, and out becomes values^T lines.
template <class I>
void sparse_sweep(Vector<const I> starts_, Vector<const I> places_, Input entries_, Index length, Input in_, Output values_, Output out_) {
    const Index lines = values_.size();
    require_size(starts_, lines + 1), require_size(places_, entries_.size());
    if (in_.is_valid()) require_size(in_, length);
    if (out_.is_valid()) require_size(out_, length);
    const I *starts = starts_.data(), *places = places_.data();
    const double *entries = entries_.data(), *in = in_.is_valid() ? in_.data() : nullptr;
    double *values = values_.data(), *out = out_.is_valid() ? out_.data() : nullptr;
    // Each further thread has a sum of its own to clear and to add up.
    const int threads = std::min<Index>(threads_for(starts[lines]), out ? 1 + starts[lines] / (length + 1) : lines + 1);
    double* others = static_cast<double*>(scratch(out ? (threads - 1) * length * sizeof(double) : 0));
#pragma omp parallel num_threads(threads)
    {
        const int thread = omp_get_thread_num(), team = omp_get_num_threads();
        double* sum = thread ? others + (thread - 1) * length : out;
        if (out) std::fill_n(sum, length, 0.0);
        for (auto [line, end] = own_lines(starts, lines); line < end; ++line) {
            const Index first = starts[line], last = starts[line + 1];
            if (in) {
                double even = 0, odd = 0;
                Index k = first;
                for (; k + 1 < last; k += 2) even += entries[k] * in[places[k]], odd += entries[k + 1] * in[places[k + 1]];
                values[line] -= even + odd + (k < last ? entries[k] * in[places[k]] : 0);
            }
            if (const double value = values[line]; out && value != 0)
                for (Index k = first; k < last; ++k) sum[places[k]] += value * entries[k];
        }
#pragma omp barrier
        for (int other = 0; out && other < team - 1; ++other)
            for (Index j = length * thread / team; j < length * (thread + 1) / team; ++j) out[j] += others[other * length + j];
    }
}

// Where the entries of the wanted places lie, and how many each line has.
template <class I>
nb::ndarray<nb::numpy, Index> sparse_pick(Vector<const I> starts_, Vector<const I> places_, Vector<const bool> wanted_, Vector<I> counts_) {
    const Index lines = counts_.size();
    require_size(starts_, lines + 1);
    const I *starts = starts_.data(), *places = places_.data();
    const bool* wanted = wanted_.data();
    I* counts = counts_.data();
    std::vector<std::vector<Index>> found(threads_for(starts[lines]));
    {
        nb::gil_scoped_release released;
#pragma omp parallel num_threads(found.size())
        {
            std::vector<Index> own;
            for (auto [line, end] = own_lines(starts, lines); line < end; ++line) {
                const std::size_t before = own.size();
                for (Index k = starts[line], last = starts[line + 1]; k < last; ++k)
                    if (wanted[places[k]]) own.push_back(k);
                counts[line] = own.size() - before;
            }
            found[omp_get_thread_num()] = std::move(own);
        }
    }
    auto* all = new std::vector<Index>;
    for (const auto& own : found) all->insert(all->end(), own.begin(), own.end());
    return {all->data(), {all->size()}, nb::capsule(all, [](void* held) noexcept { delete static_cast<std::vector<Index>*>(held); })};
}

template <class I>
void bind_for(nb::module_& module) {
    module.def("sparse_sweep", &sparse_sweep<I>, array("starts"), array("places"), array("entries"), nb::arg("length"),
               array("vector").none(), array("values"), array("out").none(), nb::call_guard<nb::gil_scoped_release>());
    module.def("sparse_pick", &sparse_pick<I>, array("starts"), array("places"), array("wanted"), array("counts"));
}

}  // namespace

void bind_sparse_sweeps(nb::module_& module) {
    bind_for<std::int32_t>(module);
    bind_for<std::int64_t>(module);
}

}  // namespace mpiamp
