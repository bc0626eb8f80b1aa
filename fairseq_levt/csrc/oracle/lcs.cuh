// The algorithm of lcs.h for one block a pair, on 32-bit words: one word a lane.
#pragma once

#include <cstdint>

namespace levt {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xFFFFFFFFu;

// Scratch words for one pair: a row for each hypothesis token, and the running row.
__host__ __device__ inline int64_t scratch_words(int64_t rows, int64_t length) {
  return (rows + 1) * ((length + kWarp - 1) / kWarp);
}

// Every warp takes a share of the words. Padding matches nothing, so widths can stand for lengths.
__device__ inline void mark_matches(const int64_t* hypothesis, int rows, const int64_t* target,
                                    int length, int64_t pad, uint32_t* stops) {
  const int words = (length + kWarp - 1) / kWarp, lane = threadIdx.x % kWarp;
  for (int w = 0; w < words; ++w) {
    const int bit = w * kWarp + lane;
    const int64_t token = bit < length ? target[length - 1 - bit] : pad;
    for (int i = threadIdx.x / kWarp; i < rows; i += blockDim.x / kWarp) {
      const uint32_t match = __ballot_sync(kAllLanes, token != pad && token == hypothesis[i]);
      if (lane == 0) stops[i * words + w] = match;
    }
  }
}

// One warp turns each row of matches into a row of stops. A lane touches only its own words.
__device__ inline void find_stops(int rows, int words, uint32_t* stops, uint32_t* flat) {
  const int lane = threadIdx.x;
  for (int w = lane; w < words; w += kWarp) flat[w] = kAllLanes;
  for (int i = rows - 1; i >= 0; --i) {
    uint64_t carry = 0;
    for (int base = 0; base < words; base += kWarp) {
      const int w = base + lane;
      const uint32_t before = w < words ? flat[w] : 0, match = w < words ? stops[i * words + w] : 0;
      const uint32_t matched = before & match, partial = before + matched;
      // One addition of two ballots ripples the carries through all 32 lanes.
      const uint64_t makes = __ballot_sync(kAllLanes, partial < before);
      const uint64_t passes = __ballot_sync(kAllLanes, partial == kAllLanes);
      const uint64_t carries = ((makes << 1 | carry) + passes) ^ passes;
      carry = carries >> kWarp & 1;
      if (w < words) {
        const uint32_t after = (partial + uint32_t(carries >> lane & 1)) | (before - matched);
        flat[w] = after;
        stops[i * words + w] = match | ~after;
      }
    }
  }
}

__device__ inline void trace(const int64_t* hypothesis, int rows, const int64_t* target, int length,
                             const uint32_t* stops, int64_t* kept) {
  const int words = (length + kWarp - 1) / kWarp;
  int cursor = length - 1;
  for (int i = 0; i < rows && cursor >= 0; ++i) {
    int w = cursor / kWarp;
    uint32_t value = stops[i * words + w] & (kAllLanes >> (kWarp - 1 - cursor % kWarp));
    while (value == 0 && w > 0) value = stops[i * words + --w];
    if (value == 0) return;
    const int stop = w * kWarp + kWarp - 1 - __clz(value), position = length - 1 - stop;
    if (target[position] == hypothesis[i]) {
      kept[i] = position;
      cursor = stop - 1;
    }
  }
}

// Aligns the pairs of this block. `scratch` is the block's own, of `scratch_words` words.
__device__ inline void align_pairs(const int64_t* hypotheses, const int64_t* targets, int64_t pairs,
                                   int rows, int length, int64_t pad, uint32_t* scratch,
                                   int64_t* alignments) {
  const int words = (length + kWarp - 1) / kWarp;
  for (int64_t pair = blockIdx.x; pair < pairs; pair += gridDim.x) {
    const int64_t *hypothesis = hypotheses + pair * rows, *target = targets + pair * length;
    int64_t* kept = alignments + pair * rows;
    for (int i = threadIdx.x; i < rows; i += blockDim.x) kept[i] = -1;
    mark_matches(hypothesis, rows, target, length, pad, scratch);
    __syncthreads();
    if (threadIdx.x < kWarp) find_stops(rows, words, scratch, scratch + rows * words);
    __syncthreads();
    if (threadIdx.x == 0) trace(hypothesis, rows, target, length, scratch, kept);
    __syncthreads();
  }
}

}  // namespace levt
