// The two steps of loading a block that would otherwise take longer than reading its bytes.
#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <vector>

#include "bindings.hpp"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace mpiamp {

namespace {

using Source = nb::ndarray<nb::ro, nb::ndim<2>, nb::device::cpu>;
using Target = nb::ndarray<nb::ndim<2>, nb::device::cpu>;

constexpr Index cache_line = 64;

// Sizes of entries and distances between rows are in bytes, since no value is looked at.
template <Index size>
void entry_by_entry(const char* from, Index from_step, char* to, Index to_step, Index height, Index width) {
    for (Index column = 0; column < width; ++column)
        for (Index row = 0; row < height; ++row)
            std::memcpy(to + column * to_step + row * size, from + row * from_step + column * size, size);
}

// A square whose rows have 16 bytes. Each round interleaves its upper half with its lower half.
template <Index size>
inline void square(const char* from, Index from_step, char* to, Index to_step) {
    constexpr int side = 16 / size;
#if defined(__SSE2__)
    __m128i rows[side], next[side];
    for (int i = 0; i < side; ++i) rows[i] = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i * from_step));
    for (int round = 1; round < side; round *= 2) {
        for (int i = 0; i < side / 2; ++i) {
            const __m128i a = rows[i], b = rows[i + side / 2];
            __m128i &low = next[2 * i], &high = next[2 * i + 1];
            if constexpr (size == 1) low = _mm_unpacklo_epi8(a, b), high = _mm_unpackhi_epi8(a, b);
            if constexpr (size == 4) low = _mm_unpacklo_epi32(a, b), high = _mm_unpackhi_epi32(a, b);
            if constexpr (size == 8) low = _mm_unpacklo_epi64(a, b), high = _mm_unpackhi_epi64(a, b);
        }
        for (int i = 0; i < side; ++i) rows[i] = next[i];
    }
    for (int i = 0; i < side; ++i) _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i * to_step), rows[i]);
#else
    entry_by_entry<size>(from, from_step, to, to_step, side, side);
#endif
}

// In patches of one cache line a side, each of which asks for the lines of the patch to its right.
// NumPy moves one entry at a time, and waits for every cache line of the target.
template <Index size>
void transpose(const char* from, Index from_step, char* to, Index to_step, Index height, Index width) {
    constexpr Index patch = cache_line / size, side = 16 / size;
    const Index rows = height / side * side, columns = width / patch * patch;
    for (Index column = 0; column < columns; column += patch) {
        const Index ahead = std::min(column + patch, columns - patch);
        for (Index row = 0; row < rows; row += side) {
            for (Index i = 0; i < side; ++i) {
                __builtin_prefetch(from + (row + i) * from_step + ahead * size);
                __builtin_prefetch(to + (ahead + (row + i) % patch) * to_step + row * size, 1);
            }
            for (Index at = column; at < column + patch; at += side)
                square<size>(from + row * from_step + at * size, from_step, to + at * to_step + row * size, to_step);
        }
    }
    entry_by_entry<size>(from + rows * from_step, from_step, to + rows * size, to_step, height - rows, columns);
    entry_by_entry<size>(from + columns * size, from_step, to + columns * to_step, to_step, height, width - columns);
}

void transpose_any(const Source& source, const Target& target) {
    const Index height = source.shape(0), width = source.shape(1), size = source.itemsize();
    require(source.dtype() == target.dtype(), "the arrays differ in type");
    require(source.shape(0) == target.shape(1) && source.shape(1) == target.shape(0), "the shapes do not match");
    require(width <= 1 || source.stride(1) == 1, "the source's rows must be contiguous");
    require(height <= 1 || target.stride(1) == 1, "the target's rows must be contiguous");
    require(size == 1 || size == 4 || size == 8 || size == 16, "entries must have 1, 4, 8 or 16 bytes");
    const auto run = size == 1 ? transpose<1> : size == 4 ? transpose<4> : size == 8 ? transpose<8> : transpose<16>;
    nb::gil_scoped_release released;
    run(static_cast<const char*>(source.data()), source.stride(0) * size, static_cast<char*>(target.data()),
        target.stride(0) * size, height, width);
}

// Fills the target's rows from runs that lie `step` bytes apart in a file. The system copies each run
// straight to its place, where HDF5 would copy the chunk to its cache first.
void read_rows(int descriptor, Index offset, Index step, const Target& target) {
    constexpr std::size_t most_pieces = 1024;
    const std::size_t run = target.shape(1) * target.itemsize();
    require(run > 0 && step >= static_cast<Index>(run), "the runs are empty or overlap");
    require(target.shape(1) == 1 || target.stride(1) == 1, "the target's rows must be contiguous");
    nb::gil_scoped_release released;
    std::vector<char> gap(step - run);
    std::vector<iovec> pieces;
    for (Index row = 0; row < static_cast<Index>(target.shape(0)); ++row) {
        if (row > 0 && !gap.empty()) pieces.push_back({gap.data(), gap.size()});
        const Index start = row * target.stride(0) * static_cast<Index>(target.itemsize());
        pieces.push_back({static_cast<char*>(target.data()) + start, run});
    }
    for (std::size_t next = 0; next < pieces.size();) {
        const ssize_t count = preadv(descriptor, &pieces[next], std::min(most_pieces, pieces.size() - next), offset);
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) throw std::runtime_error(count < 0 ? std::strerror(errno) : "it ends within a chunk");
        offset += count;
        for (std::size_t rest = count; rest > 0;) {
            iovec& piece = pieces[next];
            const std::size_t used = std::min(rest, piece.iov_len);
            piece = {static_cast<char*>(piece.iov_base) + used, piece.iov_len - used};
            rest -= used;
            next += piece.iov_len == 0;
        }
    }
}

}  // namespace

void transpose_bytes(const void* from, Index from_step, void* to, Index to_step, Index height, Index width) {
    transpose<1>(static_cast<const char*>(from), from_step, static_cast<char*>(to), to_step, height, width);
}

void bind_loading(nb::module_& module) {
    module.def("transpose", transpose_any, array("source"), array("target"));
    module.def("read_rows", read_rows, nb::arg("descriptor"), nb::arg("offset"), nb::arg("step"), array("target"));
}

}  // namespace mpiamp
