// A linear layer on some rows, shared among threads.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <new>
#include <vector>

#include "kernels/kernels.h"
#include "runtime/threads.h"
#include "runtime/weights.h"

namespace levt {

constexpr float kNever = -std::numeric_limits<float>::infinity();
constexpr int64_t kWorthAThread = 250000;  // multiply-adds

// Memory that starts on a cache line, since a vector that straddles two is slower to load.
template <class T>
struct Aligned {
  using value_type = T;
  Aligned() = default;
  template <class U>
  Aligned(const Aligned<U>&) {}
  T* allocate(size_t count) {
    return static_cast<T*>(::operator new(count * sizeof(T), std::align_val_t{64}));
  }
  void deallocate(T* block, size_t) { ::operator delete(block, std::align_val_t{64}); }
  bool operator==(const Aligned&) const { return true; }
  bool operator!=(const Aligned&) const { return false; }
};

using Floats = std::vector<float, Aligned<float>>;
using Quads = std::vector<int32_t, Aligned<int32_t>>;

template <class Buffer>
auto* at_least(Buffer& buffer, int64_t size) {
  if (int64_t(buffer.size()) < size) buffer.resize(size);
  return buffer.data();
}

// How many items make a thread's share, if each costs as much as so many multiply-adds.
inline int64_t grain_of(int64_t cost) { return 1 + kWorthAThread / std::max<int64_t>(cost, 1); }

inline int64_t grain_of_rows(int64_t width) { return grain_of(30 * width); }

// Estimates the share of the values that are not zero. It decides only how fast a product is.
inline float density(const float* x, int64_t stride, int rows, int count) {
  const int sampled = std::min(rows, 4), part = std::min(count, 256);
  int found = 0;
  for (int64_t i = 0; i < sampled; ++i) {
    const float* row = x + (2 * i + 1) * rows / (2 * sampled) * stride + (count - part) * i / 3;
    for (int at = 0; at < part; ++at) found += row[at] != 0;
  }
  return float(found) / (sampled * part);
}

inline void linear(Parallel parallel, const Linear& layer, const float* x, int64_t x_stride,
                   int rows, float* y, int64_t y_stride, Write mode = Write::kStore) {
  if (!rows) return;
  const Kernels& chosen = kernels();
  const Int8Kernels& int8 = layer.is_bounded ? chosen.bounded_int8 : chosen.int8;
  const int64_t panel = int64_t{layer.depth} * kPanel;
  Product whole{x, x_stride, rows, layer.depth, layer.panels, kPanel, panel, y, y_stride, 0, mode};
  if (layer.scales) {
    static thread_local Quads own_quads;
    static thread_local Floats own_scales;
    // The spare line keeps rows of a round size from meeting in the same sets of the cache.
    const int64_t stride = round_up(layer.depth, kPanel) + kPanel;
    int32_t* quads = at_least(own_quads, rows * stride);
    float* scales = at_least(own_scales, rows);
    const bool is_sparse =
        !layer.by_input.empty() && density(x, x_stride, rows, layer.inputs) < chosen.sparse_below;
    parallel(rows, grain_of_rows(layer.inputs), [&](int64_t begin, int64_t end) {
      for (int64_t r = begin; r < end; ++r) {
        scales[r] = int8.quantise(x + r * x_stride, layer.inputs, quads + r * stride);
      }
      if (!is_sparse) return;
      chosen.multiply_sparse({quads + begin * stride, stride, int(end - begin), layer.depth,
                              layer.by_input.data(), kLine, int64_t{layer.depth} * kQuad * kLine,
                              y + begin * y_stride, y_stride, layer.outputs, mode, layer.bias,
                              scales + begin, layer.scales});
    });
    if (is_sparse) return;
    whole.x = quads, whole.x_stride = stride, whole.x_scales = scales;
  }
  constexpr int kShare = 4 * kPanel;  // the widest tile
  const int shares = round_up(layer.outputs, kShare) / kShare;
  parallel(shares, grain_of(std::max(rows, 8) * 4 * panel), [&](int64_t begin, int64_t end) {
    const int64_t first = begin * kShare;
    Product part = whole;
    part.columns = std::min<int64_t>(layer.outputs, end * kShare) - first;
    part.w = layer.panels + first * layer.depth;
    part.y = y + first;
    part.bias = layer.bias + first;
    if (!layer.scales) return chosen.multiply(part);
    part.w_scales = layer.scales + first;
    part.w_sums = layer.sums + first;
    int8.multiply(part);
  });
}

}  // namespace levt
