// Compressed messages. A packet is a step, and then a level of so many bits per entry, lowest bit first.
//
// Nothing here is `vectorised`: sender and receivers must get the same bits, even on unlike processors.
#include <algorithm>
#include <cmath>
#include <cstdint>

#include "bindings.hpp"

namespace mpiamp {
namespace {

template <class Entry>
using Rows = nb::ndarray<Entry, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

std::size_t packet_bytes(std::size_t length, int bits) {
    require(1 <= bits && bits <= 16, "a level has 1 to 16 bits");
    return sizeof(double) + (length * bits + 7) / 8;
}

void encode_row(const double* row, std::size_t length, int bits, double step_per_rms, std::uint8_t* packet) {
    double energy = 0;
#pragma omp simd reduction(+ : energy)
    for (std::size_t n = 0; n < length; ++n) energy += row[n] * row[n];
    const double step = step_per_rms * std::sqrt(energy / std::max<std::size_t>(length, 1));
    std::memcpy(packet, &step, sizeof step);
    packet += sizeof step;

    const double inverse = step > 0 ? 1 / step : 0, middle = 1 << (bits - 1), top = (1 << bits) - 1;
    std::uint32_t pending = 0;
    int held = 0;
    for (std::size_t n = 0; n < length; ++n) {
        // In this order of arguments NaN becomes level 0. The step carries it to the receivers.
        pending |= static_cast<std::uint32_t>(std::min(top, std::max(0.0, row[n] * inverse + middle))) << held;
        for (held += bits; held >= 8; held -= 8, pending >>= 8) *packet++ = static_cast<std::uint8_t>(pending);
    }
    if (held) *packet = static_cast<std::uint8_t>(pending);
}

void add_to_row(const std::uint8_t* packet, std::size_t length, int bits, double* row) {
    double step;
    std::memcpy(&step, packet, sizeof step);
    packet += sizeof step;

    const double lowest = 0.5 - (1 << (bits - 1));
    std::uint32_t pending = 0;
    int held = 0;
    for (std::size_t n = 0; n < length; ++n, held -= bits, pending >>= bits) {
        for (; held < bits; held += 8) pending |= std::uint32_t{*packet++} << held;
        row[n] += (lowest + (pending & ((1u << bits) - 1))) * step;
    }
}

void encode(Rows<const double> rows, int bits, double step_per_rms, Rows<std::uint8_t> packets) {
    const std::size_t length = rows.shape(1), bytes = packet_bytes(length, bits);
    require_size(packets, rows.shape(0) * bytes);
    nb::gil_scoped_release released;
    for (std::size_t i = 0; i < rows.shape(0); ++i)
        encode_row(rows.data() + i * length, length, bits, step_per_rms, packets.data() + i * bytes);
}

void add_decoded(Rows<const std::uint8_t> packets, int bits, Rows<double> rows) {
    const std::size_t length = rows.shape(1), bytes = packet_bytes(length, bits);
    const bool summed = rows.shape(0) == 1;
    require_size(packets, (summed ? packets.shape(0) : rows.shape(0)) * bytes);
    nb::gil_scoped_release released;
    for (std::size_t i = 0; i < packets.size() / bytes; ++i)
        add_to_row(packets.data() + i * bytes, length, bits, rows.data() + (summed ? 0 : i * length));
}

}  // namespace

void bind_codec(nb::module_& module) {
    module.def("packet_bytes", &packet_bytes, nb::arg("length"), nb::arg("bits"));
    module.def("encode", &encode, array("rows"), nb::arg("bits"), nb::arg("step_per_rms"), array("packets"));
    module.def("add_decoded", &add_decoded, array("packets"), nb::arg("bits"), array("rows"),
               "Adds each packet to its row, or all of them to the only row.");
}

}  // namespace mpiamp
