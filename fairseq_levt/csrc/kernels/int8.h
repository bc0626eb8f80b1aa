// Products with int8 weights. Activations go to int16, row by row, which costs next to no accuracy.
#pragma once

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "kernels/simd.h"

namespace levt {

// Writes round_up(depth, 2) values and returns their scale.
inline float quantise_row(const float* x, int depth, int16_t* quantised) {
  Vec tops{};
  int i = 0;
  for (; i + kLanes <= depth; i += kLanes) tops = larger(tops, larger(load(x + i), -load(x + i)));
  float top = std::max(lane_max(tops), 1e-20f);
  for (; i < depth; ++i) top = std::max(top, std::fabs(x[i]));
  const float range = std::min(32000.0f, 2e9f / 127 / depth);  // A whole row's sum fits in int32.
  const float factor = range / top;
  for (i = 0; i < depth; ++i) quantised[i] = int32_t(x[i] * factor + std::copysign(0.5f, x[i]));
  if (depth % 2) quantised[depth] = 0;
  return top / range;
}

// sums [kRows][16] = x [kRows, depth] times a panel stored as [depth / 2][16][2].
template <int kRows>
void sum_int8_portable(const int16_t* x, int depth, const int8_t* w, IntVec (*sums)[2]) {
  for (int r = 0; r < kRows; ++r) {
    int32_t row[kPanel] = {};
    for (int k = 0; k < depth; k += 2) {
      for (int c = 0; c < kPanel; ++c) {
        row[c] += x[r * depth + k] * w[k * kPanel + 2 * c] +
                  x[r * depth + k + 1] * w[k * kPanel + 2 * c + 1];
      }
    }
    std::memcpy(sums[r], row, sizeof row);
  }
}

#if defined(__x86_64__)
template <int kRows>
__attribute__((target("avx2"))) void sum_int8_avx2(const int16_t* x, int depth, const int8_t* w,
                                                   IntVec (*sums)[2]) {
  IntVec left[kRows] = {}, right[kRows] = {};
  for (int k = 0; k < depth; k += 2) {
    const auto* pairs = reinterpret_cast<const __m128i*>(w + k * kPanel);
    const __m256i w_left = _mm256_cvtepi8_epi16(_mm_loadu_si128(pairs));
    const __m256i w_right = _mm256_cvtepi8_epi16(_mm_loadu_si128(pairs + 1));
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      int32_t pair;
      std::memcpy(&pair, x + r * depth + k, sizeof pair);
      left[r] += (IntVec)_mm256_madd_epi16(_mm256_set1_epi32(pair), w_left);
      right[r] += (IntVec)_mm256_madd_epi16(_mm256_set1_epi32(pair), w_right);
    }
  }
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    sums[r][0] = left[r];
    sums[r][1] = right[r];
  }
}
#endif

template <int kRows>
inline void sum_int8(const int16_t* x, int depth, const int8_t* w, IntVec (*sums)[2]) {
#if defined(__x86_64__)
  if (has_avx2()) return sum_int8_avx2<kRows>(x, depth, w, sums);
#endif
  sum_int8_portable<kRows>(x, depth, w, sums);
}

inline void multiply_panel_int8(const int16_t* x, const float* x_scales, int rows, int depth,
                                const int8_t* w, const float* w_scales, const float* bias,
                                const Output& output) {
  for_tiles(rows, [&](auto tile_rows, int first) {
    constexpr int kRows = decltype(tile_rows)::value;
    IntVec sums[kRows][2];
    sum_int8<kRows>(x + int64_t{first} * depth, depth, w, sums);
    for (int r = 0; r < kRows; ++r) {
      const auto half = [&](int side) {
        const Vec scales = load(w_scales + side * kLanes) * x_scales[first + r];
        return __builtin_convertvector(sums[r][side], Vec) * scales + load(bias + side * kLanes);
      };
      output.put(first + r, half(0), half(1));
    }
  });
}

}  // namespace levt
