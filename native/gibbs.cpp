// One sweep of single-site Gibbs sampling under a spike and Gaussians, a panel of columns at a time.
//
// The design is B, with B^T B = diag(scale) (A^T W A - S^T S) diag(scale). `dots` takes a panel's products
// with the residual on this rank's part of A. Once they are summed over ranks, `sample` draws the panel's
// effects in order, and keeps the products current by the panel's Gram matrix. Every rank draws the same.
#include <vector>

#include "bindings.hpp"

namespace mpiamp {
namespace {

using Positions = nb::ndarray<const Index, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Classes = nb::ndarray<std::int8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

struct GibbsSweep {
    const Columns& matrix;
    Index first_column;           // of this rank's part of A
    Positions columns, starts;    // Panel p is columns[starts[p] : starts[p + 1]].
    Input grams, more_grams;      // Of the first panels, which hold the columns in order, and of the others.
    Input scale, energies;        // `energies` is the diagonal of B^T B.
    Input loadings, weights;      // S^T, and the diagonal of W unless that is all 1
    Input shares, variances;      // of the spike and the slabs, and of the slabs
    double noise;
    std::uint64_t key;
    Output x;
    Classes classes;              // 0 is the spike
    Output residual, along;       // W (y - A x) on this rank's rows, and S x
    Output moments;               // 3 x N: each effect's conditional mean, mean square, and chance to be nonzero

    Index homes = grams.shape(0), width = grams.shape(1);
    double work[widest_panel] = {}, summed[widest_panel] = {};
    std::vector<Index> own = {};

    bool holds(Index column) const { return first_column <= column && column < first_column + matrix.count; }

    void dots(Index panel, double* out) {
        const Index *index = columns.data() + starts(panel), count = starts(panel + 1) - starts(panel);
        own.clear();
        for (Index j = 0; j < count; ++j)
            if (holds(index[j])) own.push_back(index[j] - first_column);
        column_dots(matrix, own.data(), own.size(), residual.data(), work);
        for (Index j = 0, at = 0; j < count; ++j) out[j] = holds(index[j]) ? work[at++] : 0;
    }

    void sample(Index panel, const double* products) {
        const Index start = starts(panel), *index = columns.data() + start, count = starts(panel + 1) - start;
        const Index rank = along.size(), length = x.size();
        const bool home = panel < homes;
        const double* gram = home ? grams.data() + panel * width * width : more_grams.data() + (panel - homes) * width * width;
        double own_products[widest_panel], own_energies[widest_panel], effects[widest_panel];
        std::int8_t kinds[widest_panel];
        for (Index j = 0; j < count; ++j) {
            double product = products[j];
            for (Index k = 0; k < rank; ++k) product += loadings.data()[index[j] * rank + k] * along.data()[k];
            own_products[j] = scale.data()[index[j]] * product, own_energies[j] = energies.data()[index[j]];
            effects[j] = x.data()[index[j]], kinds[j] = classes.data()[index[j]];
        }
        kernels().sample({count, width, gram, own_products, own_energies, shares.data(), variances.data(), noise, key, start,
                          effects, kinds, home ? moments.data() + start : nullptr, length});

        own.clear();
        for (Index j = 0; j < count; ++j) {
            const double step = (effects[j] - x.data()[index[j]]) * scale.data()[index[j]];
            x.data()[index[j]] = effects[j], classes.data()[index[j]] = kinds[j];
            if (step == 0) continue;
            for (Index k = 0; k < rank; ++k) along.data()[k] += step * loadings.data()[index[j] * rank + k];
            if (holds(index[j])) work[own.size()] = -step, own.push_back(index[j] - first_column);
        }
        add_columns(matrix, own.data(), own.size(), work, weights.is_valid() ? weights.data() : nullptr,
                    residual.data());
    }

    void require_panels(Index first, Index last) const {
        require(0 <= first && last < Index(starts.size()), "there is no such panel");
    }
};

void begin(GibbsSweep* place, const Columns& matrix, Index first_column, Positions columns, Positions starts, Input grams,
           Input more_grams, Input scale, Input energies, Input loadings, Input weights, Input shares, Input variances,
           double noise, std::uint64_t key, Output x, Classes classes, Output residual, Output along, Output moments) {
    const Index length = x.size(), panels = Index(starts.size()) - 1;
    require(grams.ndim() == 3 && panels >= Index(grams.shape(0)), "the panels and their Gram matrices do not match");
    const Index width = grams.shape(1);
    require(width <= widest_panel && starts(grams.shape(0)) == length, "the first panels must hold each column once");
    require_size(more_grams, panels * width * width - grams.size());
    require(starts(0) == 0 && starts(panels) == Index(columns.size()), "the panels do not cover the columns");
    for (Index p = 0; p < panels; ++p) require(starts(p) <= starts(p + 1) && starts(p + 1) <= starts(p) + width, "a panel is too wide");
    for (Index j = 0; j < starts(panels); ++j) require(0 <= columns(j) && columns(j) < length, "an index is out of range");
    require_size(scale, length), require_size(energies, length), require_size(classes, length);
    require_size(loadings, length * along.size()), require_size(moments, 3 * length);
    require_size(shares, 1 + slabs), require_size(variances, slabs), require_size(residual, matrix.rows);
    if (weights.is_valid()) require_size(weights, matrix.rows);
    new (place) GibbsSweep{matrix, first_column, columns, starts, grams, more_grams, scale, energies, loadings, weights,
                           shares, variances, noise, key, x, classes, residual, along, moments};
}

}  // namespace

void bind_gibbs(nb::module_& module) {
    const nb::call_guard<nb::gil_scoped_release> unlocked;
    nb::class_<GibbsSweep>(module, "GibbsSweep")
        .def("__init__", begin, nb::arg("matrix"), nb::arg("first_column"), array("columns"), array("starts"),
             array("grams"), array("more_grams"), array("scale"), array("energies"), array("loadings"),
             array("weights").none(), array("shares"), array("variances"), nb::arg("noise"), nb::arg("key"), array("x"),
             array("classes"), array("residual"), array("along"), array("moments"), nb::keep_alive<1, 2>())
        .def("dots", [](GibbsSweep& sweep, Index panel, Output out) {
            sweep.require_panels(panel, panel + 1), require_size(out, sweep.width);
            sweep.dots(panel, out.data());
        }, nb::arg("panel"), array("out"), unlocked)
        .def("sample", [](GibbsSweep& sweep, Index panel, Input products) {
            sweep.require_panels(panel, panel + 1), require_size(products, sweep.width);
            sweep.sample(panel, products.data());
        }, nb::arg("panel"), array("products"), unlocked)
        .def("run", [](GibbsSweep& sweep, Index first, Index last) {
            sweep.require_panels(first, last);
            for (Index panel = first; panel < last; ++panel)
                sweep.dots(panel, sweep.summed), sweep.sample(panel, sweep.summed);
        }, nb::arg("first"), nb::arg("last"), unlocked, "Both steps for those panels, on a rank that has all of A.");
}

}  // namespace mpiamp
