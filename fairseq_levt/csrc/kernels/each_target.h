// kernels.cpp includes this once for each instruction set, inside that one's namespace.

template <class To>
LEVT_INLINE To load(const void* from) {
  To value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

LEVT_INLINE Vec load(const float* from) { return load<Vec>(from); }
LEVT_INLINE void store(float* to, Vec value) { std::memcpy(to, &value, sizeof value); }
LEVT_INLINE Vec splat(float value) { return value - Vec{}; }
LEVT_INLINE Vec larger(Vec a, Vec b) { return a > b ? a : b; }

#include "kernels/products.h"
#include "kernels/rows.h"

constexpr Int8Kernels kInt8 = {quantise, multiply<true>};
constexpr Kernels kAll = {"",      multiply<false>, kInt8,         kInt8,       layer_norm, gelu,
                          softmax, log_sum_exp,     biased_argmax, lean_toward, attend};
