// A matrix product of floats, computed in 8 bits. `quantise.h` explains the terms.
#pragma once

#include <algorithm>
#include <cstdint>

#include "training/avx2.h"
#include "training/operands.h"
#include "training/quantise.h"

namespace levt::training {

// Packs the columns of `b` from `first` on, at most kDepth of them. `first` starts a panel.
template <class Tile>
LEVT_AVX2 void pack_right(const Matrix& b, int64_t first, const RightOperand& packed) {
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
  for (int64_t c = 0; c < lines; c += kTileColumns) Tile::write_starts(packed, first + c);
}

// Multiplies the rows `a` of the left operand, whose values lie along the depth in memory.
template <class Tile>
LEVT_AVX2 void multiply_rows(const Matrix& a, bool dithers, uint32_t seed,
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
    for (int64_t column = 0; column < out.y.columns; column += Tile::kColumns) {
      for (int64_t r = 0; r < count; r += kTileRows) {
        Tile::template multiply<kLine, 1>(quads + r * kLine, scales + r, right, out, first + r,
                                          column);
      }
    }
  }
}

// The same for at most kDepth rows of a transposed operand, as in a weight's gradient.
template <class Tile>
LEVT_AVX2 void multiply_transposed(const Matrix& a, bool dithers, uint32_t seed,
                                   const RightOperand& right, const Output& out) {
  static thread_local Scratch<int32_t> scratch;
  int32_t* quads = scratch.reserve(kDepth * kQuads);
  float scales[kDepth];
  quantise_columns<kLeftPanel>(kLeft, a.transposed(), dithers, seed, quads, scales);
  for (int64_t first = 0; first < a.rows; first += kLeftPanel) {
    for (int64_t column = 0; column < out.y.columns; column += Tile::kColumns) {
      for (int64_t r = first; r < std::min(first + kLeftPanel, a.rows); r += kTileRows) {
        Tile::template multiply<1, kLeftPanel>(quads + first * kQuads + r - first, scales + r,
                                               right, out, r, column);
      }
    }
  }
}

// Writes `a` times `b` to `out`. Each operand has a stride of 1 in one of its dimensions, and the
// depth is not zero. `parallel(count, job)` calls `job(i)` for each i below `count`. The result
// does not depend on how it shares them among threads. `Tile` is `Avx2Tile` or `VnniTile`.
template <class Tile, class Parallel>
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
      pack_right<Tile>(b.part(k, kDepth, first, kColumnShare), first, right);
    });
    parallel(round_up(a.rows, row_share) / row_share, [&](int64_t share) {
      const int64_t first = share * row_share;
      const Output part{out.y.part(first, row_share, 0, b.columns), out.bias, out.adds || k > 0,
                        out.relu && is_last};
      const auto multiply = is_transposed ? multiply_transposed<Tile> : multiply_rows<Tile>;
      multiply(a.part(first, row_share, k, kDepth), dithers, first + k, right, part);
    });
  }
}

}  // namespace levt::training
