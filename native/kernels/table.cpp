// Compiled once per instruction set. Everything but the table has internal linkage.
#include <omp.h>

#if MPIAMP_VECTOR_BYTES >= 32
#include <immintrin.h>
#endif

#include "../kernels.hpp"

namespace mpiamp::MPIAMP_ISA {
namespace {

// In order of dependence.
#include "vectors.hpp"
#include "columns.hpp"
#include "denoise.hpp"
#include "inner_products.hpp"
#include "panel_products.hpp"
#include "survey.hpp"
#include "sweep.hpp"
#include "wide_sweep.hpp"
#include "code_gram.hpp"
#include "rough_codes.hpp"

template <class Stored, class Real>
void sweep_as(const Sweep& job) {
    if (job.width == 1) return narrow_sweep<Stored, Real, 1>(job);
    if (job.width == 2) return narrow_sweep<Stored, Real, 2>(job);
    wide_sweep<Stored>(job);
}

#include "byte_sweep.hpp"

void sweep(const Sweep& job) {
    switch (job.lines.storage) {
        case Storage::float64: return sweep_as<double, double>(job);
        case Storage::float32: return sweep_as<float, double>(job);
        case Storage::int8: return job.single ? single_sweep(job) : sweep_as<std::int8_t, double>(job);
    }
}

void survey(const Survey& job) {
    switch (job.lines.storage) {
        case Storage::float64: return survey_as<double>(job);
        case Storage::float32: return survey_as<float>(job);
        case Storage::int8: return survey_as<std::int8_t>(job);
    }
}

// The yardstick of the benchmarks. Several streams per thread keep more reads in flight than one does.
double stream(const void* data, Index bytes, int threads) {
    constexpr int streams = 4;
    const Index share = bytes / sizeof(double) / threads / streams / lanes<double> * lanes<double>;
    Words seen{};
#pragma omp parallel for num_threads(threads)
    for (int thread = 0; thread < threads; ++thread) {
        const double* first = static_cast<const double*>(data) + thread * streams * share;
        Words bits{};
        for (Index j = 0; j < share; j += lanes<double>)
            for (int s = 0; s < streams; ++s) bits ^= (Words)load<double>(first + s * share + j);
#pragma omp critical
        seen ^= bits;
    }
    return total((Doubles)seen);
}

}  // namespace

#define MPIAMP_TEXT(word) #word
#define MPIAMP_NAME(word) MPIAMP_TEXT(word)
extern const Kernels table{MPIAMP_NAME(MPIAMP_ISA), sweep, survey, denoise, stream, dots, add, inner_products<double>, inner_products<float>,
                           strip_products<double>, strip_products<float>, rough_dots, rough_add, code_gram};

}  // namespace mpiamp::MPIAMP_ISA
