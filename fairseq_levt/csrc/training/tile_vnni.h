// The inner loop of an 8-bit product, with AVX-512 VNNI. Its integer sums equal those of AVX2.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "training/operands.h"

#define LEVT_VNNI __attribute__((target("avx512f,avx512bw,avx512vl,avx512dq,avx512vnni,fma")))

namespace levt::training {

struct VnniTile {
  static constexpr int kPanels = 4, kColumns = kPanels * kTileColumns;

  static bool is_supported() { return __builtin_cpu_supports("avx512vnni"); }

  // Writes the `starts` of the panel that begins at `column`, as one 32-bit sum for each line.
  LEVT_VNNI static void write_starts(const RightOperand& right, int64_t column) {
    const int32_t* quads = right.quads + column * kQuads;
    __m512i sums = _mm512_setzero_si512();
    for (int k = 0; k < right.blocks * kBlockQuads; ++k) {
      const __m512i w = _mm512_load_si512(quads + k * kTileColumns);
      sums = _mm512_add_epi32(sums, _mm512_dpbusd_epi32(__m512i{}, _mm512_set1_epi8(-128), w));
    }
    _mm512_store_si512(right.starts + column * kBlocks, _mm512_sub_epi32(__m512i{}, sums));
  }

  // Computes one tile of the output. The left's quad k of line r is x[r * kLine + k * kStep].
  template <int kLine, int kStep>
  LEVT_VNNI static void multiply(const int32_t* x, const float* x_scales, const RightOperand& right,
                                 const Output& out, int64_t row, int64_t column) {
    if (out.y.columns - column > kColumns - kTileColumns) {
      return multiply_panels<kLine, kStep, kPanels>(x, x_scales, right, out, row, column);
    }
    for (; column < out.y.columns; column += kTileColumns) {
      multiply_panels<kLine, kStep, 1>(x, x_scales, right, out, row, column);
    }
  }

 private:
  template <int kLine, int kStep, int kCount>
  LEVT_VNNI static void multiply_panels(const int32_t* x, const float* x_scales,
                                        const RightOperand& right, const Output& out, int64_t row,
                                        int64_t column) {
    const int64_t stride = out.y.row_stride;
    __m512i sums[kTileRows][kCount];
#pragma GCC unroll 24
    for (int i = 0; i < kTileRows * kCount; ++i) {
      const int64_t first = column + i % kCount * kTileColumns;
      sums[i / kCount][i % kCount] = _mm512_load_si512(right.starts + first * kBlocks);
      __builtin_prefetch(out.y.data + (row + i / kCount) * stride + first, 1);
    }
    const int32_t* w = right.quads + column * kQuads;
    for (int k = right.blocks * kBlockQuads; k > 0; --k, x += kStep, w += kTileColumns) {
      __m512i weights[kCount];
#pragma GCC unroll 4
      for (int p = 0; p < kCount; ++p) weights[p] = _mm512_load_si512(w + p * kTileColumns * kQuads);
#pragma GCC unroll 6
      for (int r = 0; r < kTileRows; ++r) {
        const __m512i quad = _mm512_set1_epi32(x[r * kLine]);
#pragma GCC unroll 4
        for (int p = 0; p < kCount; ++p) {
          // With the intrinsic, GCC copies each sum to another register and back.
          asm("vpdpbusd %2, %1, %0" : "+v"(sums[r][p]) : "v"(quad), "v"(weights[p]));
        }
      }
    }
    const int64_t height = out.y.rows - row;
    const bool adds = out.adds;
    const __m512 floor = _mm512_set1_ps(out.relu ? 0 : -INFINITY);
#pragma GCC unroll 4
    for (int p = 0; p < kCount; ++p, column += kTileColumns) {
      const __mmask16 lanes = (1 << std::min<int64_t>(kTileColumns, out.y.columns - column)) - 1;
      const __m512 scales = _mm512_loadu_ps(right.scales + column);
      const __m512 bias = out.bias ? _mm512_maskz_loadu_ps(lanes, out.bias + column) : __m512{};
      float* y = out.y.data + row * stride + column;
#pragma GCC unroll 6
      for (int r = 0; r < kTileRows; ++r, y += stride) {
        if (r >= height) continue;
        const __m512 base = adds ? _mm512_maskz_loadu_ps(lanes, y) : bias;
        const __m512 value = _mm512_cvtepi32_ps(sums[r][p]) * (scales * x_scales[r]) + base;
        _mm512_mask_storeu_ps(y, lanes, _mm512_max_ps(floor, value));
      }
    }
  }
};

}  // namespace levt::training
