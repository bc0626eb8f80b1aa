// Float kernels on eight-wide vectors, which the compiler maps to whatever the target has.
//
// A row's result never depends on the rows beside it, so batching cannot change an output.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace levt {

using Vec = float __attribute__((vector_size(32)));
using IntVec = int32_t __attribute__((vector_size(32)));

constexpr int kLanes = 8;
constexpr int kPanel = 16;    // Columns of a weight matrix that are stored together.
constexpr int kTileRows = 6;  // Six rows of a panel fill twelve of AVX2's sixteen registers.

inline int round_up(int value, int multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

#if defined(__x86_64__)
// torch's own switch, ATEN_CPU_CAPABILITY=default, turns AVX2 off here too.
inline bool has_avx2() {
  static const bool found = [] {
    const char* forced = std::getenv("ATEN_CPU_CAPABILITY");
    if (forced && std::strcmp(forced, "default") == 0) return false;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  }();
  return found;
}

template <class Body>
__attribute__((target("avx2,fma"), flatten)) void run_with_avx2(const Body& body) {
  body();
}
#endif

// Runs `body` compiled for AVX2 where the processor has it, so that one binary serves all.
template <class Body>
void vectorised(const Body& body) {
#if defined(__x86_64__)
  if (has_avx2()) return run_with_avx2(body);
#endif
  body();
}

inline Vec load(const float* from) {
  Vec value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

inline void store(float* to, Vec value) { std::memcpy(to, &value, sizeof value); }
inline Vec splat(float value) { return value - Vec{}; }
inline Vec larger(Vec a, Vec b) { return a > b ? a : b; }

inline float lane_sum(Vec v) {
  return ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]));
}

inline float lane_max(Vec v) {
  float top = v[0];
  for (int lane = 1; lane < kLanes; ++lane) top = std::max(top, v[lane]);
  return top;
}

// For x <= 0. The floor keeps later products clear of denormals, which are very slow.
inline Vec exp_nonpositive(Vec x) {
  x = larger(x, splat(-60.0f));
  const IntVec power = __builtin_convertvector(x * 1.44269504f - 0.5f, IntVec);
  const Vec whole = __builtin_convertvector(power, Vec);
  const Vec r = x - whole * 0.693359375f + whole * 2.12194440e-4f;  // ln 2, in two parts
  Vec series = splat(1.0f / 5040);
  for (float term : {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
    series = series * r + term;
  }
  return series * (Vec)((power + 127) << 23);
}

// Rows are padded to whole vectors with -infinity.
inline float row_max(const float* row, int count) {
  Vec top = load(row);
  for (int i = kLanes; i < count; i += kLanes) top = larger(top, load(row + i));
  return lane_max(top);
}

// The first place where `row + bias` is largest. Neither need be padded.
inline int biased_argmax(const float* row, const float* bias, int count) {
  constexpr int kBlock = 8 * kLanes;
  int block = 0, whole = count / kBlock * kBlock;
  float top = -INFINITY;
  for (int start = 0; start < whole; start += kBlock) {
    Vec tops = load(row + start) + load(bias + start);
    for (int i = start + kLanes; i < start + kBlock; i += kLanes) {
      tops = larger(tops, load(row + i) + load(bias + i));
    }
    if (const float found = lane_max(tops); found > top) {
      top = found;
      block = start;
    }
  }
  int best = block;
  const auto search = [&](int begin, int end) {
    for (int i = begin; i < end; ++i) {
      if (row[i] + bias[i] > row[best] + bias[best]) best = i;
    }
  };
  search(block, std::min(block + kBlock, whole));
  search(whole, count);
  return best;
}

inline float log_sum_exp(const float* row, int count) {
  const float top = row_max(row, count);
  Vec total{};
  for (int i = 0; i < count; i += kLanes) total += exp_nonpositive(load(row + i) - top);
  return top + std::log(lane_sum(total));
}

inline void softmax(float* row, int count) {
  const float top = row_max(row, count);
  Vec total{};
  for (int i = 0; i < count; i += kLanes) {
    const Vec weights = exp_nonpositive(load(row + i) - top);
    store(row + i, weights);
    total += weights;
  }
  const float scale = 1 / lane_sum(total);
  for (int i = 0; i < count; i += kLanes) store(row + i, load(row + i) * scale);
}

inline void layer_norm(const float* x, int width, const float* gain, const float* bias, float* y) {
  const int whole = width / kLanes * kLanes;
  Vec sums{}, squares{};
  for (int i = 0; i < whole; i += kLanes) sums += load(x + i);
  float mean = lane_sum(sums);
  for (int i = whole; i < width; ++i) mean += x[i];
  mean /= width;
  for (int i = 0; i < whole; i += kLanes) squares += (load(x + i) - mean) * (load(x + i) - mean);
  float variance = lane_sum(squares);
  for (int i = whole; i < width; ++i) variance += (x[i] - mean) * (x[i] - mean);
  const float scale = 1 / std::sqrt(variance / width + 1e-5f);
  for (int i = 0; i < width; ++i) y[i] = (x[i] - mean) * scale * gain[i] + bias[i];
}

enum class Write { kStore, kAdd, kRelu };

// Where up to sixteen columns of a product go.
struct Output {
  float* at;
  int64_t stride;
  int columns;
  Write mode;

  void put(int row, Vec left, Vec right) const {
    float* y = at + row * stride;
    if (mode == Write::kRelu) {
      left = larger(left, Vec{});
      right = larger(right, Vec{});
    }
    if (columns == kPanel) {
      if (mode == Write::kAdd) left += load(y), right += load(y + kLanes);
      store(y, left);
      store(y + kLanes, right);
      return;
    }
    float values[kPanel];
    store(values, left);
    store(values + kLanes, right);
    for (int i = 0; i < columns; ++i) y[i] = values[i] + (mode == Write::kAdd ? y[i] : 0);
  }
};

// Calls `tile(rows, first_row)` over all rows, with `rows` as a compile-time constant.
template <class Tile>
inline void for_tiles(int rows, const Tile& tile) {
  int row = 0;
  for (; rows - row > 8 || rows - row == kTileRows; row += kTileRows) {
    tile(std::integral_constant<int, kTileRows>{}, row);
  }
  // Seven or eight rows run as two tiles of about four: a tile of one or two leaves the units idle.
  if (rows - row > kTileRows) {
    tile(std::integral_constant<int, 4>{}, row);
    row += 4;
  }
  switch (rows - row) {
    case 5:
      return tile(std::integral_constant<int, 5>{}, row);
    case 4:
      return tile(std::integral_constant<int, 4>{}, row);
    case 3:
      return tile(std::integral_constant<int, 3>{}, row);
    case 2:
      return tile(std::integral_constant<int, 2>{}, row);
    case 1:
      return tile(std::integral_constant<int, 1>{}, row);
  }
}

// x [rows, depth] times sixteen columns of w [depth, ...], plus an optional bias.
inline void multiply_panel(const float* x, int64_t x_stride, int rows, int depth, const float* w,
                           int64_t w_stride, const float* bias, const Output& output) {
  for_tiles(rows, [&](auto tile_rows, int first) {
    constexpr int kRows = decltype(tile_rows)::value;
    Vec left[kRows], right[kRows];
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      left[r] = bias ? load(bias) : Vec{};
      right[r] = bias ? load(bias + kLanes) : Vec{};
    }
    const float* tile = x + first * x_stride;
    for (int k = 0; k < depth; ++k) {
      const Vec w_left = load(w + k * w_stride), w_right = load(w + k * w_stride + kLanes);
#pragma GCC unroll 6
      for (int r = 0; r < kRows; ++r) {
        const float value = tile[r * x_stride + k];
        left[r] += value * w_left;
        right[r] += value * w_right;
      }
    }
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) output.put(first + r, left[r], right[r]);
  });
}

}  // namespace levt
