// Gibbs sampling on panels of columns, as Python sees it. The threads share out the chains and the panels.
#include <nanobind/stl/complex.h>

#include <utility>

#include "bindings.hpp"
#include "panels.hpp"

namespace mpiamp {
namespace {

constexpr Index kCounts = panels::kLevels * panels::kBins;

template <class T, class Stored>
void sample(Array<const Stored> grams, Array<const Index> edges, Array<const std::int8_t> levels, Array<const T> gradient,
            Array<const T> centre, Input variances, Input shares, Input factors, Input noises, double first_noise, Index burn_in, std::uint64_t seed, Array<T> x, Array<T> means,
            Output squares, Output probabilities, Array<std::int64_t> histograms, Output traces, Output figures, Array<bool> supports) {
    require(x.ndim() == 3 && figures.ndim() == 4 && figures.shape(2) > 0 && edges.size() > 0, "an array has the wrong shape");
    const Index chains = x.shape(0), sides = x.shape(1), n = x.shape(2), count = edges.size() - 1, kept = figures.shape(2);
    const Index* edge = edges.data();
    std::vector<Index> starts{0};
    for (Index p = 0; p < count; ++p) starts.push_back(starts[p] + (edge[p + 1] - edge[p]) * (edge[p + 1] - edge[p]));
    require(std::is_sorted(edge, edge + count + 1) && edge[count] - edge[0] == n, "the panels do not cover the columns");
    require_size(grams, starts[count]), require_size(gradient, x.size()), require_size(centre, x.size()), require_size(means, x.size());
    require_size(variances, panels::kComponents), require_size(shares, chains * panels::kComponents), require_size(noises, chains);
    require_size(squares, chains * n), require_size(probabilities, chains * n), require_size(histograms, chains * kCounts);
    require_size(levels, n), require_size(factors, chains * panels::kLevels);
    require(std::all_of(levels.data(), levels.data() + n, [](int level) { return 0 <= level && level < panels::kLevels; }), "a level is out of range");
    require_size(traces, chains * count), require_size(figures, chains * count * kept * 3);
    if (supports.size()) require_size(supports, chains * kept * n);

    // The noise falls geometrically over most of the burn-in.
    const Index annealed = first_noise > 0 ? burn_in * 4 / 5 : 0;
    std::vector<panels::Conditional> conditionals;
    conditionals.reserve(chains * (annealed + 1) * panels::kLevels);
    for (Index c = 0; c < chains; ++c)
        for (Index left = annealed; left >= 0; --left) {
            const double noise = noises.data()[c], heat = std::pow(std::max(first_noise / noise, 1.0), double(left) / std::max<Index>(annealed, 1));
            for (const double* factor = factors.data() + c * panels::kLevels, *first = factor; factor < first + panels::kLevels; ++factor)
                if (factor > first && factor[0] == factor[-1]) conditionals.push_back(conditionals.back());
                else vectorised([&] {
                    conditionals.emplace_back(variances.data(), shares.data() + c * panels::kComponents, *factor, noise * heat, sizeof(T) / sizeof(double), sides);
                });
        }

    const Index tasks = chains * count;
#pragma omp parallel num_threads(std::clamp<Index>(tasks, 1, threads_for(panels::kComponents * chains * n * (burn_in + kept))))
    {
        panels::Chain<T, Stored> chain;
        Index counted = -1;  // The chain that this thread's histogram belongs to.
        const auto report = [&] {
#pragma omp critical
            for (Index bin = 0; counted >= 0 && bin < kCounts; ++bin) histograms.data()[counted * kCounts + bin] += std::exchange(chain.histogram[bin], 0);
        };
#pragma omp for schedule(dynamic)
        for (Index task = 0; task < tasks; ++task) {
            const Index c = task / count, p = task % count, first = edge[p] - edge[0], at = c * sides * n + first;
            const panels::Conditional* given = &conditionals[c * (annealed + 1) * panels::kLevels];
            if (counted != c) report(), counted = c;
            const panels::Task<T, Stored> own{
                edge[p + 1] - edge[p], sides, n, grams.data() + starts[p], gradient.data() + at, centre.data() + at,
                burn_in, kept, given, given + annealed * panels::kLevels, levels.data() + first, Random(seed + c)() + edge[p],
                x.data() + at, means.data() + at, squares.data() + c * n + first, probabilities.data() + c * n + first,
                traces.data() + task, figures.data() + task * kept * 3, supports.size() ? supports.data() + c * kept * n + first : nullptr};
            vectorised([&] { chain.run(own); });
        }
        report();
    }
}

// Steps of expectation-maximisation on the shares of the components, from each bin's densities and frequency.
// A Gaussian's share is held back by `unproven` over its sum with its standard error, and by `penalty` over the sum of all.
void learn_shares(Input densities, Input frequencies, Input errors, Input pseudo_shares, double unproven, double penalty,
                  double least, Index steps, Output shares) {
    constexpr int count = panels::kComponents;
    require_size(densities, frequencies.size() * count), require_size(errors, count - 1);
    require_size(pseudo_shares, count), require_size(shares, count);
    double* share = shares.data();
    vectorised([&] {
        for (; steps > 0; --steps) {
            double gains[count] = {}, gaussians = 0;
            for (Index bin = 0; bin < Index(frequencies.size()); ++bin) {
                const double* density = densities.data() + bin * count;
                double mixture = 0;
#pragma omp simd reduction(+ : mixture)
                for (int c = 0; c < count; ++c) mixture += density[c] * share[c];
                add_multiple(gains, density, frequencies.data()[bin] / mixture, count);
            }
            for (int c = 0; c < count; ++c) share[c] *= gains[c], gaussians += c ? share[c] : 0;
            for (int c = 1; c < count; ++c) share[c] /= 1 + unproven / (errors.data()[c - 1] + share[c]) + penalty / std::max(gaussians, least);
            for (int c = 0; c < count; ++c) share[c] += pseudo_shares.data()[c];
        }
    });
}

template <class T, class Stored>
void bind_for(nb::module_& module) {
    module.def("sample_panels", &sample<T, Stored>, array("grams"), array("edges"), array("levels"), array("gradient"), array("centre"), array("variances"),
               array("shares"), array("factors"), array("noises"), nb::arg("first_noise"), nb::arg("burn_in"), nb::arg("seed"), array("x"), array("means"),
               array("squares"), array("probabilities"), array("histograms"), array("traces"), array("figures"), array("supports"),
               nb::call_guard<nb::gil_scoped_release>(), "Takes each chain on from x, and adds to the zeroed arrays that follow it.\n"
               "The edges count over all ranks' columns, and with the seed they fix the random numbers.");
}

}  // namespace

void bind_panels(nb::module_& module) {
    module.attr("COMPONENTS") = panels::kComponents;
    module.attr("CLEAR_VARIANCE") = panels::kClear;
    module.attr("LEVELS") = panels::kLevels;
    module.attr("BINS") = panels::kBins;
    module.attr("BINS_PER_OCTAVE") = panels::kBinsPerOctave;
    module.attr("LOWEST_OCTAVE") = panels::kLowestOctave;
    module.def("learn_shares", learn_shares, array("densities"), array("frequencies"), array("errors"), array("pseudo_shares"),
               nb::arg("unproven"), nb::arg("penalty"), nb::arg("least"), nb::arg("steps"), array("shares"));
    bind_for<double, float>(module);
    bind_for<Complex, std::complex<float>>(module);
}

}  // namespace mpiamp
