#include "supports.hpp"

#include <nanobind/stl/complex.h>

#include "bindings.hpp"

namespace mpiamp {
namespace {

template <class T>
void sample(Array<const T> table, Array<const Index> places, nb::object fetch, Input energies, Input units, Index rows,
            bool nonnegative, Index burn_in, Array<const T> correlations, Input totals, Input given_noises, Input starts,
            Array<const std::uint64_t> seeds, Array<std::int32_t> members, Array<T> values, Output noises, Output scores,
            Array<T> means, Output squares, Output probabilities) {
    require(correlations.ndim() == 3 && members.ndim() == 3, "an array has the wrong shape");
    const Index runs = correlations.shape(0), sides = correlations.shape(1), n = correlations.shape(2);
    const Index kept = members.shape(1), largest = members.shape(2);
    for (const Index size : {places.size(), energies.size(), units.size(), table.shape(1)}) require(size == n, "an array has the wrong size");
    require_size(seeds, runs), require_size(totals, runs), require_size(given_noises, runs), require_size(starts, runs * n);
    require_size(members, runs * kept * largest), require_size(values, runs * kept * largest * sides);
    require_size(noises, runs * kept), require_size(scores, runs * kept);
    require_size(means, runs * sides * n), require_size(squares, runs * sides * n), require_size(probabilities, runs * n);
    const bool whole = std::all_of(places.data(), places.data() + n, [](Index place) { return place >= 0; });

    std::exception_ptr failure;
    const auto fetch_row = [&](Index column) {
        nb::gil_scoped_acquire acquired;
        try {
            return !failure && nb::cast<bool>(fetch(column));
        } catch (...) {  // Nothing may be thrown out of a parallel region.
            failure = std::current_exception();
            return false;
        }
    };
    const supports::Model<T> model{rows, n, sides, largest, table.data(), places.data(), fetch_row,
                                   energies.data(), units.data(), nonnegative, burn_in, kept};
    const auto work = [&](supports::Chain<T>& chain, Index r) {
        const supports::Run<T> run{correlations.data() + r * sides * n, totals.data()[r], given_noises.data()[r],
                                   starts.data() + r * n, seeds.data()[r], members.data() + r * kept * largest,
                                   values.data() + r * kept * largest * sides, noises.data() + r * kept, scores.data() + r * kept,
                                   means.data() + r * sides * n, squares.data() + r * sides * n, probabilities.data() + r * n};
        const supports::Ending ending = vectorised([&] { return chain.run(run); });
        if (ending != supports::Ending::done) std::fill_n(run.scores, kept, ending == supports::Ending::wrecked ? -HUGE_VAL : NAN);
    };
    {
        nb::gil_scoped_release released;
        const int threads = whole ? static_cast<int>(std::min<Index>(threads_for(runs * kept * largest * n), runs)) : 1;
        if (threads == 1) {  // Outside a parallel region, so that `fetch` can use the threads.
            supports::Chain<T> chain(model);
            for (Index r = 0; r < runs; ++r) work(chain, r);
        } else {
#pragma omp parallel num_threads(threads)
            {
                supports::Chain<T> chain(model);
#pragma omp for schedule(dynamic)
                for (Index r = 0; r < runs; ++r) work(chain, r);
            }
        }
    }
    if (failure) std::rethrow_exception(failure);
}

template <class T>
void bind_for(nb::module_& module) {
    module.def("sample_supports", &sample<T>, array("table"), array("places"), nb::arg("fetch"), array("energies"),
               array("units"), nb::arg("rows"), nb::arg("nonnegative"), nb::arg("burn_in"), array("correlations"),
               array("totals"), array("given_noises"), array("starts"), array("seeds"), array("members"), array("values"),
               array("noises"), array("scores"), array("means"), array("squares"), array("probabilities"),
               "Runs a chain for each first index, into zeroed arrays. One that is unfinished scores NaN, and a wreck -inf.");
}

}  // namespace

void bind_supports(nb::module_& module) {
    module.attr("LEAST_NOISE") = supports::kLeastNoise;
    bind_for<double>(module);
    bind_for<Complex>(module);
}

}  // namespace mpiamp
