// The arithmetic of the native decoders, compiled for several instruction sets.
//
// A row's result never depends on the rows beside it, so batching cannot change an output.
#pragma once

#include <cstdint>
#include <vector>

namespace levt {

constexpr int kPanel = 16;  // Columns of a weight matrix that are stored together.
constexpr int kQuad = 4;    // int8 values that one 32-bit element holds, along the depth

constexpr int kLine = 64;  // bytes in a line of the cache

// Bounded int8 weights keep to two limits, as ops/runtime/packing.py makes them. Each quad is two
// pairs. A pair's sum is at most 128 in size. In each run of `kRun` quads, the first pairs have a
// Euclidean norm of at most `kRunNorm`, and so have the second pairs.
constexpr int kRun = 16, kRunNorm = 181;  // 181 * 181 fits in 16 bits.
constexpr int kDeepestBounded = 4096;     // quads; a deeper product takes the general kernel

inline int round_up(int value, int multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

enum class Write { kStore, kAdd, kRelu };

// y [rows, columns] = x [rows, depth] times w, plus a bias. Elements are floats or quads of int8.
struct Product {
  const void* x;
  int64_t x_stride;
  int rows, depth;
  const void* w;            // It is read in whole panels.
  int64_t w_step, w_panel;  // from one depth to the next, and from one panel to the next
  float* y;
  int64_t y_stride;
  int columns;
  Write mode = Write::kStore;
  const float* bias = nullptr;
  const float *x_scales = nullptr, *w_scales = nullptr;  // of each row and column, with int8
  const int32_t* w_sums = nullptr;                       // of each column's int8 values
};

struct Int8Kernels {
  // Writes the quads that `multiply` reads, and returns their scale.
  float (*quantise)(const float* x, int count, int32_t* quads);
  void (*multiply)(const Product&);
};

// Where a function takes no `stride`, its row is padded to a whole panel with -infinity.
struct Kernels {
  const char* name;
  void (*multiply)(const Product&);
  Int8Kernels int8, bounded_int8;  // for any weights, and for bounded ones
  void (*layer_norm)(const float* x, int count, const float* gain, const float* bias, float epsilon,
                     float* y);
  void (*gelu)(float* x, int64_t count);
  void (*softmax)(float* row, int count);
  float (*log_sum_exp)(const float* row, int count);
  // The first place where `row + bias` is largest.
  int (*biased_argmax)(const float* row, const float* bias, int count);
  // Scales attention scores, takes off `lean` for each step from `centre`, and pads the row.
  void (*lean_toward)(float* row, int count, float scale, float lean, int centre);
  // One head's attention from one query to scattered `rows`, which hold `size` floats of a key and
  // of a value at those offsets. `weights` is scratch memory for a padded row.
  void (*attend)(const float* query, const float* const* rows, int count, int key, int value,
                 int size, float* weights, float* mixed);
  // Gives just what an int8 `multiply` does, for activations that are not negative. Its `w` has
  // strips of `kLine` columns, `w_panel` bytes apart, with a line for each input. Rows of `x` are
  // read in whole lines too.
  void (*multiply_sparse)(const Product&) = nullptr;
  float sparse_below = 0;  // It is the faster one while a smaller share of `x` is not zero.
};

// Those that this processor can run, the best first.
const std::vector<const Kernels*>& usable_kernels();

// The best, unless FAIRSEQ_LEVT_KERNELS names another.
const Kernels& kernels();

}  // namespace levt
