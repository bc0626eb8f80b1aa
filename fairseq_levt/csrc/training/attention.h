// Attention and its gradient, for one head of one sentence. A head's width is a multiple of 16.
#pragma once

#include <cmath>
#include <cstdint>

#include "training/avx2.h"

namespace levt::training {

constexpr int kStrip = 2 * kLanes;

template <int kHeight>
LEVT_AVX2_INLINE void float_tile(const Matrix& a, const Matrix& b, const Matrix& y, int64_t row,
                                 int64_t column) {
  __m256 sums[kHeight][2] = {};
  const float *x = a.at(row, 0), *w = b.data + column;
  const int64_t line = a.row_stride, step = a.column_stride, stride = b.row_stride;
  for (int64_t k = a.columns; k > 0; --k, x += step, w += stride) {
    const __m256 low = load(w), high = load(w + kLanes);
#pragma GCC unroll 6
    for (int r = 0; r < kHeight; ++r) {
      sums[r][0] += x[r * line] * low;
      sums[r][1] += x[r * line] * high;
    }
  }
#pragma GCC unroll 12
  for (int i = 0; i < 2 * kHeight; ++i) {
    store(y.data + (row + i / 2) * y.row_stride + column + i % 2 * kLanes, sums[i / 2][i % 2]);
  }
}

// y = a b, where the rows of `b` and `y` are contiguous and have room for whole strips.
LEVT_AVX2 inline void float_product(const Matrix& a, const Matrix& b, const Matrix& y) {
  for (int64_t column = 0; column < b.columns; column += kStrip) {
    int64_t row = 0;
    for (; row + 6 <= a.rows; row += 6) float_tile<6>(a, b, y, row, column);
    for (; row + 3 <= a.rows; row += 3) float_tile<3>(a, b, y, row, column);
    for (; row < a.rows; ++row) float_tile<1>(a, b, y, row, column);
  }
}

// Returns a transposed copy of `x`, padded with zeros to whole strips.
LEVT_AVX2 inline Matrix transposed_copy(const Matrix& x) {
  static thread_local Scratch<float> scratch;
  const int64_t stride = round_up(x.rows, kStrip);
  const Matrix copy{scratch.reserve(x.columns * stride), x.columns, x.rows, stride, 1};
  for (int64_t row = 0; row < stride; row += 4) {
    for (int64_t column = 0; column < x.columns; column += 4) {
      __m128 v[4];
      for (int i = 0; i < 4; ++i) {
        v[i] = row + i < x.rows ? _mm_loadu_ps(x.at(row + i, column)) : _mm_setzero_ps();
      }
      _MM_TRANSPOSE4_PS(v[0], v[1], v[2], v[3]);
      for (int i = 0; i < 4; ++i) _mm_storeu_ps(copy.at(column + i, row), v[i]);
    }
  }
  return copy;
}

struct Head {
  Matrix queries, keys, values;
};

// Writes the attention `weights` [queries, keys], whose rows have room for whole strips, and the
// `mixed` values. With a `lean` of -1 or 1, a score falls by its key's distance from that neighbour.
LEVT_AVX2 inline void attend(const Head& head, int lean, const Matrix& weights,
                             const Matrix& mixed) {
  float_product(head.queries, transposed_copy(head.keys), weights);
  const float scale = 1 / std::sqrt(float(head.keys.columns)), slope = lean ? 1 : 0;
  const int64_t keys = weights.columns;
  for (int64_t query = 0; query < weights.rows; ++query) {
    float* row = weights.at(query, 0);
    __m256 top = splat(-INFINITY), total = splat(0);
    for (int64_t k = 0; k < keys; k += kLanes) {
      const __m256 offsets = _mm256_setr_ps(0, 1, 2, 3, 4, 5, 6, 7) + float(k - query - lean);
      const __m256 scores = load(row + k) * scale - slope * _mm256_max_ps(offsets, -offsets);
      const __m256 is_key = _mm256_castsi256_ps(first_lanes(keys - k));
      store(row + k, _mm256_blendv_ps(splat(-INFINITY), scores, is_key));
      top = _mm256_max_ps(top, load(row + k));
    }
    top = lane_max(top);
    for (int64_t k = 0; k < keys; k += kLanes) {
      store(row + k, exp_nonpositive(load(row + k) - top));
      total += load(row + k);
    }
    const __m256 factor = 1.0f / lane_sum(total);
    for (int64_t k = 0; k < keys; k += kLanes) store(row + k, load(row + k) * factor);
  }
  float_product(weights, head.values, mixed);
}

// Writes the `gradients` of a head's inputs, given that of its mixed values.
LEVT_AVX2 inline void attend_backward(const Head& head, const Matrix& weights,
                                      const Matrix& mixed_gradient, const Head& gradients) {
  static thread_local Scratch<float> scratch;
  const int64_t keys = weights.columns, stride = round_up(keys, kStrip);
  const Matrix scores{scratch.reserve(weights.rows * stride), weights.rows, keys, stride, 1};
  float_product(weights.transposed(), mixed_gradient, gradients.values);
  float_product(mixed_gradient, transposed_copy(head.values), scores);
  const float scale = 1 / std::sqrt(float(head.keys.columns));
  for (int64_t query = 0; query < weights.rows; ++query) {
    const float* weight = weights.at(query, 0);
    float* row = scores.at(query, 0);
    __m256 mean = splat(0);
    for (int64_t k = 0; k < keys; k += kLanes) mean += load(row + k) * load(weight + k);
    mean = lane_sum(mean);
    for (int64_t k = 0; k < keys; k += kLanes) {
      store(row + k, (load(row + k) - mean) * load(weight + k) * scale);
    }
  }
  float_product(scores, head.keys, gradients.queries);
  float_product(scores.transposed(), head.queries, gradients.keys);
}

}  // namespace levt::training
