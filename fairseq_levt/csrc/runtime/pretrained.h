// A masked language model's layers. The torch twin is models/pretrained/network.py.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/kernels.h"
#include "runtime/linear.h"
#include "runtime/records.h"
#include "runtime/threads.h"
#include "runtime/transformer.h"
#include "runtime/weights.h"

namespace levt {

// Rows that attend to each other, and to some rows of an earlier pass.
struct Group {
  int64_t first, count;
  int64_t context_first, context_count;
  LEVT_FIELDS(Group, first, count, context_first, context_count)
};

class MaskedLM {
 public:
  const int width;

  explicit MaskedLM(const Weights& weights)
      : width(weights.number("width")),
        ffn_width_(weights.number("ffn_width")),
        heads_(weights.number("heads")),
        epsilon_(weights.number("norm_epsilon")),
        input_norm_(weights, "input_norm", width),
        word_norm_(weights, "word_norm", width),
        word_transform_(weights, "word_transform", width, width) {
    if (heads_ < 1 || width % heads_) throw std::invalid_argument("wrong number of heads");
    for (int i = 0; i < weights.number("layers"); ++i) {
      const std::string prefix = "layers." + std::to_string(i) + ".";
      Layer& layer = layers_.emplace_back();
      layer.self_qkv = Linear(weights, prefix + "self_qkv", width, 3 * width);
      layer.self_out = Linear(weights, prefix + "self_out", width, width);
      layer.self_norm = Norm(weights, prefix + "self_norm", width);
      layer.ffn_in = Linear(weights, prefix + "ffn_in", width, ffn_width_);
      layer.ffn_out = Linear(weights, prefix + "ffn_out", ffn_width_, width);
      layer.ffn_norm = Norm(weights, prefix + "ffn_norm", width);
    }
  }

  int64_t cached_per_row() const { return 2 * width * layers_.size(); }

  // Turns the inputs `x` into states. `cache` is [layer][cached_rows][keys, values]: a first pass
  // `records` its own there, and a later one finds its groups' context there.
  void run(float* x, int64_t rows, const std::vector<Group>& groups, float* cache,
           int64_t cached_rows, bool records) const {
    static thread_local Floats own_wide, own_mixed;
    float* wide = at_least(own_wide, rows * std::max(3 * width, ffn_width_));
    float* mixed = at_least(own_mixed, rows * width);
    normalise(input_norm_, x, rows);
    for (const Layer& layer : layers_) {
      project(layer.self_qkv, x, rows, wide);
      for (int64_t r = 0; records && r < rows; ++r) {
        std::copy_n(wide + (3 * r + 1) * width, 2 * width, cache + 2 * r * width);
      }
      Team::in_parallel(groups.size() * heads_, 2, [&](int64_t i, int64_t end) {
        for (; i < end; ++i) attend(groups[i / heads_], i % heads_, wide, cache, mixed);
      });
      project(layer.self_out, mixed, rows, x, Write::kAdd);
      normalise(layer.self_norm, x, rows);
      project(layer.ffn_in, x, rows, wide);
      activate(wide, rows, ffn_width_);
      project(layer.ffn_out, wide, rows, x, Write::kAdd);
      normalise(layer.ffn_norm, x, rows);
      cache += 2 * cached_rows * width;
    }
  }

  // What the head compares with the embeddings.
  void word_vectors(const float* states, int64_t rows, float* y) const {
    project(word_transform_, states, rows, y);
    activate(y, rows, width);
    normalise(word_norm_, y, rows);
  }

  static void project(const Linear& layer, const float* x, int64_t rows, float* y,
                      Write mode = Write::kStore) {
    linear(Team::in_parallel, layer, x, layer.inputs, rows, y, layer.outputs, mode);
  }

 private:
  static void activate(float* x, int64_t rows, int64_t size) {
    Team::in_parallel(rows, grain_of_rows(size), [&](int64_t begin, int64_t end) {
      kernels().gelu(x + begin * size, (end - begin) * size);
    });
  }

  void normalise(const Norm& norm, float* x, int64_t rows) const {
    Team::in_parallel(rows, grain_of_rows(width), [&](int64_t r, int64_t end) {
      for (; r < end; ++r) {
        kernels().layer_norm(x + r * width, width, norm.gain, norm.bias, epsilon_, x + r * width);
      }
    });
  }

  // `fused` has each row's query, key and value.
  void attend(const Group& group, int head, const float* fused, const float* cache,
              float* mixed) const {
    static thread_local Floats own_pairs, own_keys, own_scores;
    const int size = width / heads_, count = group.count, keys = group.context_count + count;
    const int padded = round_up(keys, kPanel);
    const float* queries = fused + 3 * group.first * width + head * size;
    float* pairs = at_least(own_pairs, 2 * keys * size + kPanel);
    for (int64_t k = 0; k < keys; ++k) {
      const int64_t own = k - group.context_count;
      const float* key = own >= 0 ? queries + (3 * own + 1) * width
                                  : cache + 2 * (group.context_first + k) * width + head * size;
      std::copy_n(key, size, pairs + 2 * k * size);
      std::copy_n(key + width, size, pairs + (2 * k + 1) * size);
    }
    float* scores = at_least(own_scores, int64_t{count} * padded);
    const float* columns = transpose(pairs, 2 * size, keys, size, own_keys);
    const Kernels& chosen = kernels();
    chosen.multiply(
        {queries, 3 * width, count, size, columns, padded, kPanel, scores, padded, padded});
    for (int i = 0; i < count; ++i) {
      chosen.lean_toward(scores + i * padded, keys, 1 / std::sqrt(float(size)), 0, 0);
      chosen.softmax(scores + i * padded, keys);
    }
    float* y = mixed + group.first * width + head * size;
    chosen.multiply({scores, padded, count, keys, pairs + size, 2 * size, kPanel, y, width, size});
  }

  const int ffn_width_, heads_;
  const float epsilon_;
  const Norm input_norm_, word_norm_;
  const Linear word_transform_;
  std::vector<Layer> layers_;
};

}  // namespace levt
