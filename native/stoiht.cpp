#include "bindings.hpp"

namespace mpiamp {

void bind_stoiht(nb::module_&) {}

}  // namespace mpiamp
