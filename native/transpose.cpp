// Transposes a tile while a block is loaded against the order of its file. NumPy moves one entry at a time
// and waits for each cache line of the target, which takes longer than reading the file.
#include <algorithm>
#include <cstring>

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
            next[2 * i] = size == 1 ? _mm_unpacklo_epi8(a, b) : size == 4 ? _mm_unpacklo_epi32(a, b) : _mm_unpacklo_epi64(a, b);
            next[2 * i + 1] = size == 1 ? _mm_unpackhi_epi8(a, b) : size == 4 ? _mm_unpackhi_epi32(a, b) : _mm_unpackhi_epi64(a, b);
        }
        for (int i = 0; i < side; ++i) rows[i] = next[i];
    }
    for (int i = 0; i < side; ++i) _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i * to_step), rows[i]);
#else
    entry_by_entry<size>(from, from_step, to, to_step, side, side);
#endif
}

// In patches of one cache line a side, each of which asks for the lines of the patch to its right.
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

}  // namespace

void bind_transpose(nb::module_& module) {
    module.def(
        "transpose",
        [](const Source& source, const Target& target) {
            const Index height = source.shape(0), width = source.shape(1), size = source.itemsize();
            require(source.dtype() == target.dtype(), "the arrays differ in type");
            require(source.shape(0) == target.shape(1) && source.shape(1) == target.shape(0), "the shapes do not match");
            require((width <= 1 || source.stride(1) == 1) && (height <= 1 || target.stride(1) == 1), "rows must be contiguous");
            require(size == 1 || size == 4 || size == 8 || size == 16, "entries must have 1, 4, 8 or 16 bytes");
            const auto run = size == 1 ? transpose<1> : size == 4 ? transpose<4> : size == 8 ? transpose<8> : transpose<16>;
            nb::gil_scoped_release released;
            run(static_cast<const char*>(source.data()), source.stride(0) * size, static_cast<char*>(target.data()),
                target.stride(0) * size, height, width);
        },
        array("source"), array("target"));
}

}  // namespace mpiamp
