// Credible sets: groups of correlated columns that hold an effect with probability 0.95.
#include <nanobind/stl/complex.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "bindings.hpp"
#include "scalars.hpp"

namespace mpiamp {
namespace {

constexpr double kCoverage = 0.95;
constexpr double kPurity = 0.5;       // The least correlation, of either sign, of a member with the set's likeliest column.
constexpr double kLeastLead = 0.002;  // A set whose likeliest column has a lower probability would need hundreds.
constexpr double kSaturated = 0.995;  // The coverage at which a neighbourhood holds all of an effect. A wider one would reach for another.

// The draws of one posterior. Each is a row of `width` columns, among which -1 stands for none.
struct Draws {
    Index columns, count, width;
    const double* probability;
    const std::int32_t* members;
    const double* weights;

    // Drops all but the first of those columns that reach a coverage together, and returns whether any do.
    // The sum of their probabilities would count twice a draw that has two of them.
    bool keep_enough(std::vector<Index>& order, double coverage) const {
        const Index size = order.size();
        std::vector<Index> place(columns, size);
        for (Index p = 0; p < size; ++p) place[order[p]] = p;
        std::vector<double> twice(size + 1);
        for (Index draw = 0; draw < count; ++draw) {
            Index first = size;
            for (const std::int32_t* each = members + draw * width; each < members + (draw + 1) * width; ++each) {
                if (*each < 0) continue;
                twice[std::max(first, place[*each])] += weights[draw];
                first = std::min(first, place[*each]);
            }
        }
        for (Index p = 0; p < size; ++p)
            if ((coverage -= probability[order[p]] - twice[p]) <= 0) return order.resize(p + 1), true;
        return false;
    }
};

// Only columns whose row of the Gram matrix is known can lead a set.
template <class T>
void label(const Draws& draws, const T* table, const Index* places, const double* energies, Index* labels) {
    const double* probability = draws.probability;
    const auto likelier = [&](Index a, Index b) { return probability[a] > probability[b]; };
    std::vector<Index> free, near;
    Index sets = 0;
    for (Index j = 0; j < draws.columns; ++j) {
        if (probability[j] >= kCoverage) labels[j] = ++sets;
        else if (probability[j] > 0 && energies[j] > 0) free.push_back(j);
    }
    std::vector<bool> tried(draws.columns);
    std::vector<double> squared(draws.columns), unclaimed(draws.columns);
    for (const Index j : free) unclaimed[j] = probability[j];
    free.erase(std::remove_if(free.begin(), free.end(), [&](Index j) { return places[j] < 0 || probability[j] < kLeastLead; }), free.end());
    std::stable_sort(free.begin(), free.end(), likelier);
    for (const Index lead : free) {
        if (tried[lead]) continue;
        const T* row = table + places[lead] * draws.columns;
        double within = 0;
        const double least = kPurity * kPurity * energies[lead];
#pragma omp simd reduction(+ : within)
        for (Index j = 0; j < draws.columns; ++j) within += std::norm(row[j]) >= least * energies[j] ? unclaimed[j] : 0;
        if (within < kCoverage) continue;
        near.clear();
        for (Index j = 0; j < draws.columns; ++j) {
            if (!(unclaimed[j] > 0 && std::norm(row[j]) >= least * energies[j])) continue;
            squared[j] = std::norm(row[j]) / energies[j];
            near.push_back(j);
        }
        std::stable_sort(near.begin(), near.end(), [&](Index a, Index b) { return squared[a] > squared[b]; });
        draws.keep_enough(near, kSaturated);
        for (const Index j : near) tried[j] = true;
        std::stable_sort(near.begin(), near.end(), likelier);
        if (!draws.keep_enough(near, kCoverage)) continue;
        ++sets;
        for (const Index j : near) labels[j] = sets, unclaimed[j] = 0;
    }
}

template <class T>
void credible_sets(Array<const T> table, Array<const Index> places, Input energies, Input probabilities,
                   Array<const std::int32_t> members, Input weights, Array<Index> labels) {
    require(table.ndim() == 2 && members.ndim() == 3, "an array has the wrong shape");
    const Index n = table.shape(1), problems = members.shape(0), count = members.shape(1), width = members.shape(2);
    require_size(places, n), require_size(energies, n), require_size(weights, problems * count);
    require_size(probabilities, problems * n), require_size(labels, problems * n);
#pragma omp parallel for schedule(dynamic) num_threads(std::clamp<Index>(problems, 1, threads_for(problems * count * n)))
    for (Index each = 0; each < problems; ++each) {
        const Draws draws{n, count, width, probabilities.data() + each * n, members.data() + each * count * width, weights.data() + each * count};
        vectorised([&] { label(draws, table.data(), places.data(), energies.data(), labels.data() + each * n); });
    }
}

template <class T>
void sets_in_panels(Array<const T> grams, SpanBounds bounds, Input probability, Array<const bool> supports, Array<Index> labels) {
    require(supports.ndim() == 2, "an array has the wrong shape");
    const Index count = supports.shape(0), n = supports.shape(1);
    require_size(probability, n), require_size(labels, n);
    const std::vector<Span> spans = spans_of(bounds, n, grams.size());
    const std::vector<double> weights(count, 1.0 / count), energies(n, 1);
    std::vector<Index> places(n);
    std::iota(places.begin(), places.end(), 0);
#pragma omp parallel for schedule(dynamic) num_threads(threads_for(count * n))
    for (std::size_t each = 0; each < spans.size(); ++each) {
        const auto [first, end, start] = spans[each];
        if (std::accumulate(probability.data() + first, probability.data() + end, 0.0) < kCoverage) continue;
        const auto drawn = [&, first = first](Index draw) { return supports.data() + draw * n + first; };
        Index width = 0;
        for (Index draw = 0; draw < count; ++draw) width = std::max<Index>(width, std::count(drawn(draw), drawn(draw) + end - first, true));
        std::vector<std::int32_t> members(count * width, -1);
        for (Index draw = 0; draw < count; ++draw)
            for (Index j = 0, place = draw * width; j < end - first; ++j)
                if (drawn(draw)[j]) members[place++] = j;
        const Draws draws{end - first, count, width, probability.data() + first, members.data(), weights.data()};
        label(draws, grams.data() + start, places.data(), energies.data(), labels.data() + first);
        for (Index j = first; j < end; ++j) labels.data()[j] += labels.data()[j] ? first : 0;
    }
}

template <class T>
void bind_for_panels(nb::module_& module) {
    module.def("sets_in_panels", &sets_in_panels<T>, array("grams"), array("bounds"), array("probability"), array("supports"), array("labels"),
               nb::call_guard<nb::gil_scoped_release>(),
               "The same within each panel, from a mask of the effects in each draw. The numbers need not be consecutive.");
}

template <class T>
void bind_for(nb::module_& module) {
    module.def("credible_sets", &credible_sets<T>, array("table"), array("places"), array("energies"), array("probabilities"),
               array("members"), array("weights"), array("labels"), nb::call_guard<nb::gil_scoped_release>(),
               "Gives each column of a set its number, from 1 on, in zeroed labels. Row places[j] of the table is row j of the Gram "
               "matrix. The other arrays have a first axis for the problems, and the weights of each one's draws sum to 1.");
}

}  // namespace

void bind_credible(nb::module_& module) {
    module.attr("COVERAGE") = kCoverage, module.attr("PURITY") = kPurity;
    bind_for<double>(module), bind_for<Complex>(module), bind_for_panels<float>(module), bind_for_panels<std::complex<float>>(module);
}

}  // namespace mpiamp
