// A matrix product of floats, computed in 8 bits. `quantise.h` explains the terms.
#pragma once

#include <cmath>

#include "training/quantise.h"

namespace levt::training {

constexpr int kTileRows = 6, kTileColumns = 2 * kLanes;
constexpr int kQuads = kDepth / kQuad, kBlocks = kDepth / kBlock, kBlockQuads = kBlock / kQuad;
constexpr int kLeftPanel = 4 * kTileRows;

// The right operand, for one stretch of the depth, in panels of kTileColumns.
struct RightOperand {
  int32_t* quads;   // [panel][kQuads][kTileColumns]
  int32_t* starts;  // [panel][kBlocks][kTileColumns]: cancel the 128 added to the left's bytes
  float* scales;
  int blocks;
};

struct Output {
  Matrix y;
  const float* bias;  // may be null
  bool adds;          // to what `y` holds
  bool relu;
};

// Packs the columns of `b` from `first` on, at most kDepth of them. `first` starts a panel.
LEVT_AVX2 inline void pack_right(const Matrix& b, int64_t first, const RightOperand& packed) {
  int32_t* quads = packed.quads + first * kQuads;
  const int64_t lines = round_up(b.columns, kTileColumns);
  if (b.column_stride == 1) {
    quantise_columns<kTileColumns>(kRight, b, false, 0, quads, packed.scales + first);
  } else {
    for (int64_t c = 0; c < lines; ++c) {
      int32_t line[kQuads];
      const float* column = b.at(0, std::min(c, b.columns - 1));
      packed.scales[first + c] = quantise_line(kRight, column, b.rows, dither_at(false, 0), line);
      int32_t* to = quads + c / kTileColumns * kTileColumns * kQuads + c % kTileColumns;
      for (int k = 0; k < packed.blocks * kBlockQuads; ++k) to[k * kTileColumns] = line[k];
    }
  }
  for (int64_t c = 0; c < lines; c += kLanes) {
    const int64_t panel = c / kTileColumns * kTileColumns, lane = c % kTileColumns;
    for (int block = 0; block < packed.blocks; ++block) {
      __m256i start = _mm256_setzero_si256();
      for (int k = block * kBlockQuads; k < (block + 1) * kBlockQuads; ++k) {
        const __m256i w = load(quads + panel * kQuads + k * kTileColumns + lane);
        start = _mm256_sub_epi16(start, _mm256_maddubs_epi16(_mm256_set1_epi8(-128), w));
      }
      store(packed.starts + (first + panel) * kBlocks + block * kTileColumns + lane, start);
    }
  }
}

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

// Computes one tile of the output. The left operand's quad k of line r is x[r * kLine + k * kStep].
template <int kLine, int kStep>
LEVT_AVX2_INLINE void tile(const int32_t* x, const float* x_scales, const RightOperand& right,
                           const Output& out, int64_t row, int64_t column) {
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

// Multiplies the rows `a` of the left operand, whose values lie along the depth in memory.
LEVT_AVX2 inline void multiply_rows(const Matrix& a, bool dithers, uint32_t seed,
                                    const RightOperand& right, const Output& out) {
  constexpr int kLine = kQuads + 16;  // The gap spreads the lines over the cache's sets.
  for (int64_t first = 0; first < a.rows; first += kLeftPanel) {
    alignas(32) int32_t quads[kLeftPanel * kLine];
    float scales[kLeftPanel];
    const int64_t count = std::min<int64_t>(kLeftPanel, a.rows - first);
    for (int64_t r = 0; r < round_up(count, kTileRows); ++r) {
      const int64_t row = first + std::min(r, count - 1);
      for (int64_t k = 0; k < a.columns; k += 16) __builtin_prefetch(a.at(row + 2, k));
      const float* dither = dither_at(dithers, seed + row);
      scales[r] = quantise_line(kLeft, a.at(row, 0), a.columns, dither, quads + r * kLine);
    }
    for (int64_t column = 0; column < out.y.columns; column += kTileColumns) {
      for (int64_t r = 0; r < count; r += kTileRows) {
        tile<kLine, 1>(quads + r * kLine, scales + r, right, out, first + r, column);
      }
    }
  }
}

// The same for at most kDepth rows of a transposed operand, as in a weight's gradient.
LEVT_AVX2 inline void multiply_transposed(const Matrix& a, bool dithers, uint32_t seed,
                                          const RightOperand& right, const Output& out) {
  static thread_local Scratch<int32_t> scratch;
  int32_t* quads = scratch.reserve(kDepth * kQuads);
  float scales[kDepth];
  quantise_columns<kLeftPanel>(kLeft, a.transposed(), dithers, seed, quads, scales);
  for (int64_t first = 0; first < a.rows; first += kLeftPanel) {
    for (int64_t column = 0; column < out.y.columns; column += kTileColumns) {
      for (int64_t r = first; r < std::min(first + kLeftPanel, a.rows); r += kTileRows) {
        tile<1, kLeftPanel>(quads + first * kQuads + r - first, scales + r, right, out, r, column);
      }
    }
  }
}

// Writes `a` times `b` to `out`. Each operand has a stride of 1 in one of its dimensions, and the
// depth is not zero. `parallel(count, job)` calls `job(i)` for each i below `count`. The result
// does not depend on how it shares them among threads.
template <class Parallel>
void int8_product(const Parallel& parallel, const Matrix& a, const Matrix& b, bool dithers,
                  const Output& out) {
  static thread_local Scratch<int32_t> quads, starts;
  static thread_local Scratch<float> scales;
  constexpr int64_t kColumnShare = 256;
  const int64_t lines = round_up(b.columns, kTileColumns);
  RightOperand right{quads.reserve(lines * kQuads), starts.reserve(lines * kBlocks),
                     scales.reserve(lines), 0};
  const bool is_transposed = a.column_stride != 1;
  const int64_t row_share = (is_transposed ? 11 : 2) * kLeftPanel;
  for (int64_t k = 0; k < a.columns; k += kDepth) {
    const bool is_last = k + kDepth >= a.columns;
    right.blocks = round_up(std::min<int64_t>(kDepth, a.columns - k), kBlock) / kBlock;
    parallel(round_up(b.columns, kColumnShare) / kColumnShare, [&](int64_t share) {
      const int64_t first = share * kColumnShare;
      pack_right(b.part(k, kDepth, first, kColumnShare), first, right);
    });
    parallel(round_up(a.rows, row_share) / row_share, [&](int64_t share) {
      const int64_t first = share * row_share;
      const Output part{out.y.part(first, row_share, 0, b.columns), out.bias, out.adds || k > 0,
                        out.relu && is_last};
      (is_transposed ? multiply_transposed : multiply_rows)(a.part(first, row_share, k, kDepth),
                                                            dithers, first + k, right, part);
    });
  }
}

}  // namespace levt::training
