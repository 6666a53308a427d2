#include "bindings.hpp"

NB_MODULE(_native, module) {
    module.doc() = "Private kernels of mpiamp. They release the GIL and never call MPI.";
    nb::set_leak_warnings(false);  // A program may well end while it holds a solve's objects.
    mpiamp::bind_runtime(module);
    mpiamp::bind_denoisers(module);
    mpiamp::bind_sweeps(module);
    mpiamp::bind_loading(module);
    mpiamp::bind_stoiht(module);
    mpiamp::bind_checksum(module);
    mpiamp::bind_codec(module);
    mpiamp::bind_descent(module);
    mpiamp::bind_gram(module);
    mpiamp::bind_householder(module);
    mpiamp::bind_tridiagonal(module);
    mpiamp::bind_sparse(module);
    mpiamp::bind_sparse_sweeps(module);
    mpiamp::bind_columns(module);
    mpiamp::bind_panels(module);
    mpiamp::bind_supports(module);
    mpiamp::bind_credible(module);
    mpiamp::bind_pictures(module);
}
