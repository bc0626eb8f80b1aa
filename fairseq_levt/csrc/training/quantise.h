// Rounds the operands of a training product to 8 bits.
//
// A "line" is a row of the left operand or a column of the right one, and has its own scale. Four
// neighbours along the depth make a "quad", which is one 32-bit element.
//
// AVX2 multiplies bytes fastest if their sums stay in 16 bits. Each such sum covers half of a block
// of 64 values: the first two of each quad, or the last two. The scales limit the Euclidean norm of
// every such half, so by the Cauchy-Schwarz inequality no sum can overflow.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "training/avx2.h"

namespace levt::training {

constexpr int kQuad = 4, kBlock = 64;
constexpr int kDepth = 512;  // The most values that share a scale.

// The largest value and the largest norm, before rounding. Rounding adds less than 1 to a value,
// and less than sqrt(32) to a norm: (240 + 5.7) * (127 + 5.7) < 2^15, and 2 * 255 * 64 < 2^15.
struct Range {
  float value, norm;
  int32_t flip;  // Bytes are made with 128 added. Flipping their top bits takes that off again.
};
constexpr Range kLeft{126, 240, 0}, kRight{63, 127, int32_t(0x80808080)};

// Fixed noise between -0.5 and 0.5. Added before rounding, it makes small values count on average.
inline const float* dither_at(bool dithers, uint32_t place) {
  constexpr int kPlaces = 1024;
  static const std::array<float, kPlaces + kDepth> zeros{}, noise = [] {
    std::array<float, kPlaces + kDepth> values;
    uint32_t state = 1;
    for (float& value : values) {
      state = state * 1664525 + 1013904223;
      value = (int32_t(state) / 4294967296.0f) * 0.998f;
    }
    return values;
  }();
  return dithers ? noise.data() + (place * 2654435761u >> 22) : zeros.data();
}

// The larger of two magnitudes. Compared as integers, NaN is the largest, and so is not lost.
LEVT_AVX2_INLINE __m256 larger(__m256 a, __m256 b) {
  return _mm256_castsi256_ps(_mm256_max_epu32(_mm256_castps_si256(a), _mm256_castps_si256(b)));
}

LEVT_AVX2_INLINE __m256 magnitude(__m256 v) { return _mm256_andnot_ps(splat(-0.0f), v); }

LEVT_AVX2_INLINE __m256 scale_for(Range range, __m256 top, __m256 squares) {
  const __m256 by_norm = _mm256_sqrt_ps(squares) * (1 / range.norm);
  // Below the floor, squares would underflow and hide the norm.
  return larger(larger(top * (1 / range.value), by_norm), splat(1e-18f));
}

// Quantises one line of `depth` adjacent values into whole blocks of `quads`. Returns its scale.
LEVT_AVX2 inline float quantise_line(Range range, const float* x, int depth, const float* dither,
                                     int32_t* quads) {
  alignas(32) float padded[kDepth];
  const int whole = round_up(depth, kBlock);
  if (whole != depth) {
    std::fill(std::copy_n(x, depth, padded), padded + whole, 0.0f);
    x = padded;
  }
  __m256 top = splat(0), squares = splat(0);
  for (int block = 0; block < whole; block += kBlock) {
    __m256 sums = splat(0);
    for (int k = block; k < block + kBlock; k += kLanes) {
      top = larger(top, magnitude(load(x + k)));
      sums += load(x + k) * load(x + k);
    }
    sums += swap_neighbours(sums);
    squares = larger(squares, sums + swap_halves(sums));
  }
  __m256 scale = scale_for(range, top, squares);
  scale = larger(scale, swap_halves(scale));
  scale = larger(scale, swap_pairs(scale));
  scale = larger(scale, swap_neighbours(scale));

  const __m256 factor = 1.0f / scale;
  const __m256i flip = _mm256_set1_epi32(range.flip ^ 0x80808080);
  const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  for (int k = 0; k < whole; k += kQuad * kLanes) {
    __m256i v[kQuad];
    for (int i = 0, at = k; i < kQuad; ++i, at += kLanes) {
      v[i] = _mm256_cvtps_epi32(load(x + at) * factor + load(dither + at));
    }
    const __m256i bytes =
        _mm256_packs_epi16(_mm256_packs_epi32(v[0], v[1]), _mm256_packs_epi32(v[2], v[3]));
    store(quads + k / kQuad, _mm256_permutevar8x32_epi32(bytes, order) ^ flip);
  }
  return scale[0];
}

// Quantises the columns of `x`, at most kDepth of them, whose rows are contiguous. `quads` gets
// panels of kPanel lines each, as [panel][kDepth / kQuad][kPanel], and `scales` whole panels too.
template <int kPanel>
LEVT_AVX2 void quantise_columns(Range range, const Matrix& x, bool dithers, uint32_t seed,
                                int32_t* quads, float* scales) {
  alignas(32) static const float kZeros[kDepth] = {};
  const auto row = [&](int64_t k) { return k < x.rows ? x.at(k, 0) : kZeros; };
  const int64_t lines = round_up(x.columns, kPanel), whole = round_up(x.rows, kBlock);
  alignas(32) float tops[kDepth] = {}, squares[kDepth] = {}, sums[2][kDepth] = {};
  for (int64_t k = 0; k < whole; k += kQuad) {
    const float* rows[] = {row(k), row(k + 1), row(k + 2), row(k + 3)};
    for (int64_t c = 0; c < lines; c += kLanes) {
      __m256 top = load(tops + c);
      for (int half = 0; half < 2; ++half) {
        const __m256 a = load_up_to(rows[2 * half] + c, x.columns - c);
        const __m256 b = load_up_to(rows[2 * half + 1] + c, x.columns - c);
        top = larger(top, larger(magnitude(a), magnitude(b)));
        store(sums[half] + c, load(sums[half] + c) + a * a + b * b);
      }
      store(tops + c, top);
    }
    if ((k + kQuad) % kBlock) continue;
    for (int64_t c = 0; c < lines; c += kLanes) {
      store(squares + c, larger(load(squares + c), larger(load(sums[0] + c), load(sums[1] + c))));
    }
    std::memset(sums, 0, sizeof sums);
  }
  alignas(32) float factors[kDepth];
  for (int64_t c = 0; c < lines; c += kLanes) {
    store(scales + c, scale_for(range, load(tops + c), load(squares + c)));
    store(factors + c, 1.0f / load(scales + c));
  }

  const __m256i flip = _mm256_set1_epi32(range.flip ^ 0x80808080);
  const __m256i order = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
  for (int64_t k = 0; k < whole; k += kQuad) {
    const float *rows[kQuad], *dither[kQuad];
    for (int i = 0; i < kQuad; ++i) {
      rows[i] = row(k + i), dither[i] = dither_at(dithers, seed + k + i);
    }
    for (int64_t panel = 0; panel < lines; panel += kPanel) {
      int32_t* to = quads + panel * (kDepth / kQuad) + k / kQuad * kPanel;
      for (int64_t c = panel; c < panel + kPanel; c += kLanes, to += kLanes) {
        __m256i v[kQuad];
        for (int i = 0; i < kQuad; ++i) {
          const __m256 values = load_up_to(rows[i] + c, x.columns - c);
          v[i] = _mm256_cvtps_epi32(values * load(factors + c) + load(dither[i] + c));
        }
        const __m256i bytes =
            _mm256_packs_epi16(_mm256_packs_epi32(v[0], v[1]), _mm256_packs_epi32(v[2], v[3]));
        store(to, _mm256_shuffle_epi8(bytes, order) ^ flip);
      }
    }
  }
}

}  // namespace levt::training
