// The packed operands and the output of an 8-bit product. `quantise.h` explains the terms.
#pragma once

#include <cstdint>

#include "training/avx2.h"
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

}  // namespace levt::training
