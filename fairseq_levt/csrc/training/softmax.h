// The softmax over a vocabulary, for the cross-entropy.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "training/avx2.h"

namespace levt::training {

// Turns a row of logits into probabilities, in place. Returns their log-sum-exp.
LEVT_AVX2 inline float softmax(float* row, int64_t count) {
  const int64_t whole = count / kLanes * kLanes;
  __m256 tops = splat(row[0]), totals = splat(0);
  for (int64_t k = 0; k < whole; k += kLanes) tops = _mm256_max_ps(tops, load(row + k));
  float top = lane_max(tops)[0];
  for (int64_t k = whole; k < count; ++k) top = std::max(top, row[k]);
  for (int64_t k = 0; k < whole; k += kLanes) {
    store(row + k, exp_nonpositive(load(row + k) - top));
    totals += load(row + k);
  }
  float total = lane_sum(totals)[0];
  for (int64_t k = whole; k < count; ++k) total += row[k] = std::exp(row[k] - top);
  const float factor = 1 / total;
  for (int64_t k = 0; k < count; ++k) row[k] *= factor;
  return top + std::log(total);
}

}  // namespace levt::training
