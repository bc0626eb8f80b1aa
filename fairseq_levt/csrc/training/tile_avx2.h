// The inner loop of an 8-bit product, with AVX2.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "training/avx2.h"
#include "training/operands.h"

namespace levt::training {

#define LEVT_ROW(row, first, second)                                \
  "vpbroadcastd (" #row " * %c[line] + \\k * %c[step])(%[x]), %%ymm14\n" \
  "vpmaddubsw %%ymm12, %%ymm14, %%ymm15\n"                          \
  "vpmaddubsw %%ymm13, %%ymm14, %%ymm14\n"                          \
  "vpaddw %%ymm15, %%ymm" #first ", %%ymm" #first "\n"              \
  "vpaddw %%ymm14, %%ymm" #second ", %%ymm" #second "\n"

// Adds one block's products to a tile's 32-bit `totals`. Registers 0 to 11 hold the 16-bit sums,
// which may wrap around on the way, but end at their true values. This is in assembly because it
// needs all 16 registers, and compilers then spill the sums.
template <int kLine, int kStep>
LEVT_AVX2_INLINE void add_block(const int32_t* x, const int32_t* w, const int32_t* starts,
                                __m256i* totals) {
  static const int32_t kOnes = 0x00010001;
  asm volatile(
      ".irp i, 0,2,4,6,8,10\n vmovdqa (%[starts]), %%ymm\\i\n .endr\n"
      ".irp i, 1,3,5,7,9,11\n vmovdqa 32(%[starts]), %%ymm\\i\n .endr\n"
      ".irp k, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
      "vmovdqa (64 * \\k)(%[w]), %%ymm12\n"
      "vmovdqa (64 * \\k + 32)(%[w]), %%ymm13\n"  //
      LEVT_ROW(0, 0, 1) LEVT_ROW(1, 2, 3) LEVT_ROW(2, 4, 5)  //
      LEVT_ROW(3, 6, 7) LEVT_ROW(4, 8, 9) LEVT_ROW(5, 10, 11)
      ".endr\n"
      "vpbroadcastd %[ones], %%ymm12\n"
      ".irp i, 0,1,2,3,4,5,6,7,8,9,10,11\n"
      "vpmaddwd %%ymm12, %%ymm\\i, %%ymm\\i\n"
      "vpaddd (32 * \\i)(%[totals]), %%ymm\\i, %%ymm\\i\n"
      "vmovdqa %%ymm\\i, (32 * \\i)(%[totals])\n"
      ".endr"
      :
      : [x] "r"(x), [w] "r"(w), [starts] "r"(starts), [totals] "r"(totals), [ones] "m"(kOnes),
        [line] "i"(4 * kLine), [step] "i"(4 * kStep)
      : "memory", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9",
        "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
}

#undef LEVT_ROW

struct Avx2Tile {
  static constexpr int kColumns = kTileColumns;

  // Writes the `starts` of the panel that begins at `column`, as 16-bit sums for each block.
  LEVT_AVX2 static void write_starts(const RightOperand& right, int64_t column) {
    const int32_t* quads = right.quads + column * kQuads;
    for (int lane = 0; lane < kTileColumns; lane += kLanes) {
      for (int block = 0; block < right.blocks; ++block) {
        __m256i start = _mm256_setzero_si256();
        for (int k = block * kBlockQuads; k < (block + 1) * kBlockQuads; ++k) {
          const __m256i w = load(quads + k * kTileColumns + lane);
          start = _mm256_sub_epi16(start, _mm256_maddubs_epi16(_mm256_set1_epi8(-128), w));
        }
        store(right.starts + column * kBlocks + block * kTileColumns + lane, start);
      }
    }
  }

  // Computes one tile of the output. The left's quad k of line r is x[r * kLine + k * kStep].
  template <int kLine, int kStep>
  LEVT_AVX2_INLINE static void multiply(const int32_t* x, const float* x_scales,
                                        const RightOperand& right, const Output& out, int64_t row,
                                        int64_t column) {
    __m256i totals[kTileRows][2];
#pragma GCC unroll 6
    for (int r = 0; r < kTileRows; ++r) {
      totals[r][0] = totals[r][1] = _mm256_setzero_si256();
      __builtin_prefetch(out.y.data + (row + r) * out.y.row_stride + column, 1);
    }
    for (int block = 0; block < right.blocks; ++block) {
      add_block<kLine, kStep>(x + block * kBlockQuads * kStep,
                              right.quads + column * kQuads + block * kBlockQuads * kTileColumns,
                              right.starts + column * kBlocks + block * kTileColumns, totals[0]);
    }
    const int height = std::min<int64_t>(kTileRows, out.y.rows - row);
    const int64_t stride = out.y.row_stride;
    const bool adds = out.adds, relu = out.relu;
    for (int v = 0; v < 2; ++v, column += kLanes) {
      const int64_t left = out.y.columns - column;
      const __m256 scales = load(right.scales + column);
      const __m256 bias = out.bias ? load_up_to(out.bias + column, left) : splat(0);
      float* y = out.y.data + row * stride + column;
      if (height == kTileRows && left >= kLanes) {  // the usual case, without branches
        const __m256 floor = splat(relu ? 0 : -INFINITY);
#pragma GCC unroll 6
        for (int r = 0; r < kTileRows; ++r, y += stride) {
          const __m256 value = _mm256_cvtepi32_ps(totals[r][v]) * (scales * x_scales[r]);
          store(y, _mm256_max_ps(floor, value + (adds ? load(y) : bias)));
        }
        continue;
      }
      for (int r = 0; r < height; ++r, y += stride) {
        const __m256 base = adds ? load_up_to(y, left) : bias;
        const __m256 value = _mm256_cvtepi32_ps(totals[r][v]) * (scales * x_scales[r]) + base;
        store_up_to(y, relu ? _mm256_max_ps(splat(0), value) : value, left);
      }
    }
  }
};

}  // namespace levt::training
