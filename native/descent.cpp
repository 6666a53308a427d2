#include "bindings.hpp"

namespace mpiamp {

void bind_descent(nb::module_&) {}

}  // namespace mpiamp
