// Real and complex arithmetic in forms that the compiler vectorises.
#pragma once

#include <complex>
#include <cstdint>
#include <cstring>

namespace mpiamp {

using Count = std::int64_t;
using Complex = std::complex<double>;

// Complex products are spelt out, because operator* checks for NaN.
inline double times(double a, double b) { return a * b; }
inline Complex times(Complex a, Complex b) {
    return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}
inline double conjugate(double a) { return a; }
inline Complex conjugate(Complex a) { return {a.real(), -a.imag()}; }
inline double square(double a) { return a * a; }
inline double square(Complex a) { return a.real() * a.real() + a.imag() * a.imag(); }

template <class To, class From>
To same_bits(From from) {
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

// Or else 0. GCC would make a branch of the conditional operator, and leave the loop scalar.
inline float only_if(bool holds, float v) { return same_bits<float>(same_bits<std::int32_t>(v) & -std::int32_t{holds}); }

// Right to 1e-3. So is `rough_exp`, for -80 <= v <= 0.
inline float rough_log(float v) {
    const auto bits = same_bits<std::int32_t>(v);
    const float u = same_bits<float>((bits & 0x7fffff) | 0x3f800000) - 1;
    return 0.69314718f * static_cast<float>((bits >> 23) - 127) + u * (0.98668f + u * (-0.40758f + u * 0.11405f));
}

inline float rough_exp(float v) {
    const float shifted = v * 1.44269504f + 127;
    const auto whole = static_cast<std::int32_t>(shifted);
    const float u = shifted - static_cast<float>(whole);
    return same_bits<float>(whole << 23) * (1 + u * (0.69583f + u * (0.22606f + u * 0.07811f)));
}

// Of `count` floats, which is a multiple of kLanes. GCC's own reductions cost more than a short loop does.
constexpr Count kLanes = 8;
using Floats = float __attribute__((vector_size(kLanes * sizeof(float)), aligned(alignof(float)), may_alias));

inline Count whole_lanes(Count count) { return (count + kLanes - 1) / kLanes * kLanes; }

inline float largest_of(const float* values, Count count) {
    Floats top = *reinterpret_cast<const Floats*>(values);
    for (Count i = kLanes; i < count; i += kLanes) {
        const Floats some = *reinterpret_cast<const Floats*>(values + i);
        top = some > top ? some : top;
    }
    const auto larger = [](float a, float b) { return a > b ? a : b; };
    return larger(larger(larger(top[0], top[1]), larger(top[2], top[3])), larger(larger(top[4], top[5]), larger(top[6], top[7])));
}

inline float sum_of(const float* values, Count count) {
    Floats sum{};
    for (Count i = 0; i < count; i += kLanes) sum += *reinterpret_cast<const Floats*>(values + i);
    return ((sum[0] + sum[1]) + (sum[2] + sum[3])) + ((sum[4] + sum[5]) + (sum[6] + sum[7]));
}

template <class T>
void add_multiple(T* __restrict target, const T* __restrict row, T factor, Count size) {
    for (Count i = 0; i < size; ++i) target[i] += times(factor, row[i]);
}

}  // namespace mpiamp
