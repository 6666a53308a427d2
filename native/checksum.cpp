// The checksum that exposes a torn read of another rank's slot.
#include <cstdint>

#include "bindings.hpp"

namespace mpiamp {
namespace {

using Words = nb::ndarray<const std::uint64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

// Every word is mixed into one of several chains, so that changes cannot cancel as they would in a sum.
std::uint64_t checksum(Words words) {
    nb::gil_scoped_release released;
    const auto mix = [](std::uint64_t state, std::uint64_t word) {
        state = (state ^ word) * 0x9e3779b97f4a7c15u;
        return state << 29 | state >> 35;
    };
    constexpr std::size_t chains = 6;
    std::uint64_t state[chains] = {1, 2, 3, 4, 5, 6}, result = 7;
    const std::uint64_t* data = words.data();
    const std::size_t length = words.size();
    std::size_t n = 0;
    for (; n + chains <= length; n += chains)
        for (std::size_t chain = 0; chain < chains; ++chain) state[chain] = mix(state[chain], data[n + chain]);
    for (; n < length; ++n) result = mix(result, data[n]);
    for (const std::uint64_t each : state) result = mix(result, each);
    return result;
}

}  // namespace

void bind_checksum(nb::module_& module) { module.def("checksum", &checksum, array("words")); }

}  // namespace mpiamp
