// Vector helpers for the training kernels, which need AVX2 and FMA.
#pragma once

#include <immintrin.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#define LEVT_AVX2 __attribute__((target("avx2,fma")))
#define LEVT_AVX2_INLINE LEVT_AVX2 __attribute__((always_inline)) inline

namespace levt::training {

constexpr int kLanes = 8;

inline int64_t round_up(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

// A view of a matrix of floats with any strides.
struct Matrix {
  float* data;
  int64_t rows, columns, row_stride, column_stride;

  float* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  Matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  Matrix part(int64_t row, int64_t height, int64_t column, int64_t width) const {
    return {at(row, column), std::min(height, rows - row), std::min(width, columns - column),
            row_stride, column_stride};
  }
};

// Scratch memory that only grows, and that starts on a cache line.
template <class T>
class Scratch {
 public:
  T* reserve(int64_t count) {
    const size_t lines = round_up(count * sizeof(T), sizeof(Line)) / sizeof(Line);
    if (lines_.size() < lines) lines_.resize(lines);
    return reinterpret_cast<T*>(lines_.data());
  }

 private:
  struct alignas(64) Line {
    char bytes[64];
  };
  std::vector<Line> lines_;
};

LEVT_AVX2_INLINE __m256 splat(float value) { return _mm256_set1_ps(value); }
LEVT_AVX2_INLINE __m256 load(const float* from) { return _mm256_loadu_ps(from); }
LEVT_AVX2_INLINE void store(float* to, __m256 value) { _mm256_storeu_ps(to, value); }
LEVT_AVX2_INLINE __m256i load(const int32_t* from) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
}
LEVT_AVX2_INLINE void store(int32_t* to, __m256i value) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), value);
}

LEVT_AVX2_INLINE __m256i first_lanes(int64_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(std::max<int64_t>(count, 0)),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

// Loads at most `count` values, and fills the other lanes with zeros.
LEVT_AVX2_INLINE __m256 load_up_to(const float* from, int64_t count) {
  return count >= kLanes ? load(from) : _mm256_maskload_ps(from, first_lanes(count));
}

LEVT_AVX2_INLINE void store_up_to(float* to, __m256 value, int64_t count) {
  if (count >= kLanes) return store(to, value);
  _mm256_maskstore_ps(to, first_lanes(count), value);
}

LEVT_AVX2_INLINE __m256 swap_neighbours(__m256 v) { return _mm256_permute_ps(v, 0b10110001); }
LEVT_AVX2_INLINE __m256 swap_pairs(__m256 v) { return _mm256_permute_ps(v, 0b01001110); }
LEVT_AVX2_INLINE __m256 swap_halves(__m256 v) { return _mm256_permute2f128_ps(v, v, 1); }

// Returns the sum of the lanes, in every lane.
LEVT_AVX2_INLINE __m256 lane_sum(__m256 v) {
  v += swap_halves(v);
  v += swap_pairs(v);
  return v + swap_neighbours(v);
}

// Returns the largest lane, in every lane.
LEVT_AVX2_INLINE __m256 lane_max(__m256 v) {
  v = _mm256_max_ps(v, swap_halves(v));
  v = _mm256_max_ps(v, swap_pairs(v));
  return _mm256_max_ps(v, swap_neighbours(v));
}

// exp(x) for x <= 0, to a relative error of 3e-6. The floor keeps clear of slow denormals.
LEVT_AVX2_INLINE __m256 exp_nonpositive(__m256 x) {
  x = _mm256_max_ps(splat(-40.0f), x);
  const __m256i power = _mm256_cvtps_epi32(x * 1.44269504f);
  const __m256 r = x - _mm256_cvtepi32_ps(power) * 0.69314718f;
  const __m256 tail = (r * (1.0f / 120) + 1.0f / 24) * r + 1.0f / 6;
  const __m256 series = ((tail * r + 0.5f) * r + 1.0f) * r + 1.0f;
  const __m256i exponent = _mm256_add_epi32(power, _mm256_set1_epi32(127));
  return series * _mm256_castsi256_ps(_mm256_slli_epi32(exponent, 23));
}

}  // namespace levt::training
