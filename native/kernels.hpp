// The kernels that exist once per instruction set, and the table that selects among them.
//
// This header is compiled with every set's flags, so it must hold no inline function: the linker would
// keep one copy of it, perhaps one that the processor cannot run.
#pragma once

#include <cstddef>
#include <cstdint>

namespace mpiamp {

using Index = std::int64_t;

enum class Storage { float64, float32, int8 };

// A matrix as `count` contiguous lines, which are A's rows or A's columns. A complex entry counts as two.
struct Lines {
    const void* data;
    Storage storage;
    Index count, length, stride;
};

// One pass over the lines, for `width` vectors at once. For each small group of lines it takes their dot
// products with `in`, lets `middle` turn those into coefficients, and adds the lines times their
// coefficients to `out`, while the group is still in cache.
struct Sweep {
    Lines lines;
    int width;
    bool single;       // Round the vectors to 14 bits, or accumulate in float32. For int8 lines only.
    const double* in;  // width x length, or null to skip the dot products
    double* out;       // width x length, or null to skip the combination
    // values is count x width. Called from several threads, numbered below `threads`.
    void (*middle)(void* context, int thread, Index first, int count, double* values);
    void* context;
    int threads;
};

// The first pass: statistics of each column, and optionally an 8-bit copy.
struct Survey {
    Lines lines;
    bool lines_are_rows;
    bool pairs;           // The entries are complex. Matters only if lines are columns.
    const double* y;      // one per real row
    const double* pivot;  // One per real column, subtracted first so that a large mean cannot cancel.
    double *sum, *squares, *correlation;  // like pivot; of (a - pivot), its square, and a y
    const double* gain;   // like pivot; the copy holds round(gain a), clipped
    std::int8_t* copy;    // count x length, or null
    double* peak;         // per line, zeroed; the first of each group of lines gets their largest |gain a|
    int threads;
};

// `count` vectors that start `between` doubles apart, and whose entries lie `within` apart.
struct Strided {
    const double* data;
    Index count, between, within;
};

// diag(line_factors) (lines - left^T right) diag(entry_factors), where `left` and `right` have `rank` rows.
struct Centred {
    Lines lines;
    bool lines_are_rows;
    const double *left, *right, *line_factors, *entry_factors;
    Index rank;
};

constexpr Index strip_padding = 32;  // Both sides of the output of `strip_products` are rounded up to a multiple of this.

// A real matrix of 2 bits an entry, whose columns can be used one at a time.
struct Columns {
    Index rows, count;
    Lines lines;           // One line of bytes per column, low bits first.
    const double* values;  // The four values of each column's codes.
    bool rough;            // Whether products may be wrong by 1e-3.
};

constexpr Index codes_per_word = 32, stack_height = 4;

// Some columns, on the rows from `begin` to `end`. `begin` is a multiple of codes_per_word.
struct Panel {
    const Index* index;
    Index count, begin, end;
    bool stacked = false;  // `stack_height` vectors of all rows, and so many numbers for each column.
};

constexpr int max_components = 8;
constexpr int max_statistics = 1 + 3 * max_components;

// x = eta(f). statistics[0] sums eta'. A mixture adds, per component, the sums of p, p (f - mean) and
// p |f - mean|^2, where p is the component's posterior probability.
struct Denoiser {
    enum class Kind { soft, mixture, custom } kind;
    double tau2;
    double threshold;
    int components;  // the first is the spike
    double log_weight[max_components];  // with the density's normalisation
    double mean[max_components], variance[max_components];
    void (*custom)(double f, double tau2, double* x_and_derivative);
    const double* units;  // `custom` works in the user's units, where entry j is units[j] times as large
    Index unit_count;
};

struct Denoising {
    const double* f;
    double* x;
    Index count;
    bool pairs;
    double* statistics;  // added to
    double *variance, *probability;  // of a mixture's posterior, or null
    Index first;  // the place of f[0] among this rank's entries
};

struct Kernels {
    const char* name;
    void (*sweep)(const Sweep&);
    void (*survey)(const Survey&);
    void (*denoise)(const Denoiser&, const Denoising&);
    double (*stream)(const void* data, Index bytes, int threads);  // reads, and does nothing else
    // out = panel^T v. Like `sum` below, v starts at the panel's first row.
    void (*dots)(const Columns&, const Panel&, const double* v, double* out);
    // sum += panel coefficients.
    void (*add)(const Columns&, const Panel&, const double* coefficients, double* sum);
    // out[i][j] becomes a_i . b_j, or gains it. The rows of `out` start `pitch` apart, and `length` is at least 1.
    void (*inner_products)(const Strided& a, const Strided& b, Index length, bool adds, double* out, Index pitch, int threads);
    void (*rough_products)(const Strided& a, const Strided& b, Index length, bool adds, double* out, Index pitch, int threads);  // In single precision.
    // Adds to out[i][j] the product of columns first + i and first + j, for i < count and i <= j < reach[i] - first.
    // `reach` never falls. Other entries of `out` may change too.
    void (*strip_products)(const Centred&, Index first, Index count, const Index* reach, Index pitch, double* out);
    void (*rough_strip_products)(const Centred&, Index first, Index count, const Index* reach, Index pitch, double* out);
    // `dots` and `add` in 8-bit and 16-bit integers.
    void (*rough_dots)(const Columns&, const Panel&, const double* v, double* out);
    void (*rough_add)(const Columns&, const Panel&, const double* coefficients, double* sum);
    // The Gram matrix of packed columns, over the rows where `used` is not 0, or over all if it is null.
    // At most one of a column's values is other than 0, 1, 2 and 3.
    void (*code_gram)(const Columns&, const Index* index, Index count, const double* used, double* out, int threads);
};

const Kernels& kernels();

// How many threads to give a job that touches this many numbers.
int threads_for(Index work);

// Aligned memory that the calling thread keeps between calls, so that no iteration allocates.
void* scratch(std::size_t bytes);

}  // namespace mpiamp
