// A view of a network's weights, under the names that models/native_weights.py gives them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/kernels.h"

namespace levt {

// Named blocks of bytes. Every lookup checks the size, so a mismatch is an error and not a misread.
class Weights {
 public:
  // `names` are sorted, with a zero after each. `spans` holds each one's address and size.
  Weights(const char* names, const int64_t* spans, int64_t count) : spans_(spans) {
    names_.reserve(count);
    for (int64_t i = 0; i < count; ++i) names += names_.emplace_back(names).size() + 1;
  }

  template <class T>
  const T* array(const std::string& name, int64_t count) const {
    const int64_t* span = span_of(name);
    if (span[1] != count * int64_t{sizeof(T)}) throw std::invalid_argument("wrong size of " + name);
    return reinterpret_cast<const T*>(span[0]);
  }

  bool has(const std::string& name) const {
    return std::binary_search(names_.begin(), names_.end(), name);
  }

  template <class T>
  int64_t count(const std::string& name) const {
    return span_of(name)[1] / sizeof(T);
  }

  double number(const std::string& name) const { return *array<double>(name, 1); }

 private:
  const int64_t* span_of(const std::string& name) const {
    if (!has(name)) throw std::invalid_argument("no weight " + name);
    return spans_ + 2 * (std::lower_bound(names_.begin(), names_.end(), name) - names_.begin());
  }

  std::vector<std::string_view> names_;
  const int64_t* spans_;
};

struct Linear {
  int inputs = 0, outputs = 0;
  int depth = 0;                    // the inputs, or their quads with int8
  const int32_t* panels = nullptr;  // [panel][depth][16] floats, or quads
  const float *bias = nullptr, *scales = nullptr;
  const int32_t* sums = nullptr;  // with `scales`, only with int8
  bool is_bounded = false;        // as kernels.h defines it
  // After a ReLU, a second copy of int8 weights lets a product skip the zeros.
  struct alignas(kLine) Line {
    int8_t weights[kLine];
  };
  std::vector<Line> by_input;  // [strip of outputs][input]

  Linear() = default;

  Linear(const Weights& weights, const std::string& name, int inputs, int outputs)
      : inputs(inputs), outputs(outputs), depth(inputs) {
    const int64_t columns = round_up(outputs, kPanel);
    bias = weights.array<float>(name + ".bias", columns);
    if (weights.has(name + ".scales")) {
      depth = round_up(inputs, kQuad) / kQuad;
      scales = weights.array<float>(name + ".scales", columns);
      sums = weights.array<int32_t>(name + ".sums", columns);
      is_bounded = weights.has(name + ".bounded") && depth <= kDeepestBounded;
    }
    panels = weights.array<int32_t>(name + ".panels", columns * depth);
  }

  void copy_by_input() {
    const int64_t lines = depth * kQuad;
    by_input.resize(round_up(outputs, kLine) / kLine * lines);
    for (int64_t first = 0; first < outputs; first += kPanel) {
      for (int64_t k = 0; k < depth; ++k) {
        int8_t quads[kPanel][kQuad], turned[kQuad][kPanel];
        std::memcpy(quads, panels + first * depth + k * kPanel, sizeof quads);
#pragma GCC unroll 1  // A loop that is unrolled first is not vectorised.
        for (int column = 0; column < kPanel; ++column) {
          for (int i = 0; i < kQuad; ++i) turned[i][column] = quads[column][i];
        }
        for (int i = 0; i < kQuad; ++i) {
          Line& line = by_input[first / kLine * lines + k * kQuad + i];
          std::memcpy(line.weights + first % kLine, turned[i], kPanel);
        }
      }
    }
  }
};

// An embedding for each token, in floats or in int8.
struct Table {
  int size, width, depth;
  const int32_t* rows;  // [size][depth]
  const float* scales = nullptr;

  Table(const Weights& weights, const std::string& name, int size, int width)
      : size(size), width(width), depth(width) {
    if (weights.has(name + ".row_scales")) {
      depth = round_up(width, kQuad) / kQuad;
      scales = weights.array<float>(name + ".row_scales", size);
    }
    rows = weights.array<int32_t>(name + ".rows", int64_t{size} * depth);
  }

  void add_row(int64_t token, float* x) const {
    const int32_t* row = rows + token * depth;
    if (!scales) return add(reinterpret_cast<const float*>(row), 1, x);
    add(reinterpret_cast<const int8_t*>(row), scales[token], x);
  }

 private:
  template <class T>
  void add(const T* row, float scale, float* x) const {
    for (int d = 0, count = width; d < count; ++d) x[d] += scale * row[d];
  }
};

struct Norm {
  const float *gain = nullptr, *bias = nullptr;

  Norm() = default;

  Norm(const Weights& weights, const std::string& name, int width)
      : gain(weights.array<float>(name + ".weight", width)),
        bias(weights.array<float>(name + ".bias", width)) {}
};

struct Layer {
  Linear self_qkv, self_out, source_q, source_kv, source_out, ffn_in, ffn_out;
  Norm self_norm, source_norm, ffn_norm;
};

struct Stack {
  int width, ffn_width, heads, max_positions;
  bool pre_norm, neighbour_heads, scale_embedding, gelu;
  Table embedding;
  const float *from_start, *from_end;
  std::vector<Layer> layers;
  Norm norm;

  // A decoder has a `source_width`.
  Stack(const Weights& weights, const std::string& prefix, int source_width)
      : width(weights.number(prefix + "width")),
        embedding(weights, prefix + "input", weights.number(prefix + "vocabulary"), width) {
    const auto number = [&](const char* part) { return weights.number(prefix + part); };
    ffn_width = number("ffn_width");
    heads = number("heads");
    max_positions = number("max_positions");
    pre_norm = number("pre_norm");
    neighbour_heads = number("neighbour_heads");
    scale_embedding = number("scale_embedding");
    gelu = number("gelu");
    if (heads < 1 || width % heads) throw std::invalid_argument("wrong number of heads");
    from_start = weights.array<float>(prefix + "from_start", int64_t{max_positions} * width);
    from_end = weights.array<float>(prefix + "from_end", int64_t{max_positions} * width);
    for (int i = 0; i < number("layers"); ++i) {
      layers.push_back(layer(weights, prefix + "layers." + std::to_string(i) + ".", source_width));
    }
    if (pre_norm) norm = Norm(weights, prefix + "norm", width);
  }

 private:
  Layer layer(const Weights& weights, const std::string& prefix, int source_width) const {
    const auto linear = [&](const char* part, int parts = 1) {
      return Linear(weights, prefix + part, width, parts * width);
    };
    Layer layer;
    layer.self_qkv = linear("self_qkv", 3);
    layer.self_out = linear("self_out");
    layer.self_norm = Norm(weights, prefix + "self_norm", width);
    if (source_width) {
      layer.source_q = linear("source_q");
      layer.source_kv = Linear(weights, prefix + "source_kv", source_width, 2 * width);
      layer.source_out = linear("source_out");
      layer.source_norm = Norm(weights, prefix + "source_norm", width);
    }
    layer.ffn_in = Linear(weights, prefix + "ffn_in", width, ffn_width);
    layer.ffn_out = Linear(weights, prefix + "ffn_out", ffn_width, width);
    if (!gelu && layer.ffn_out.scales && kernels().multiply_sparse) layer.ffn_out.copy_by_input();
    layer.ffn_norm = Norm(weights, prefix + "ffn_norm", width);
    return layer;
  }
};

// The decoder layers under one head.
struct Route {
  int begin, end;

  static Route named(const Weights& weights, const std::string& name) {
    return {int(weights.number(name + ".begin")), int(weights.number(name + ".end"))};
  }

  bool operator==(const Route& other) const { return begin == other.begin && end == other.end; }
};

constexpr int64_t kRoleShift = 24, kTokenBits = (1 << kRoleShift) - 1;

// An encoder and a decoder, without their heads.
struct Network {
  Stack encoder, decoder;
  std::optional<Stack> scorer;
  Linear scorer_output;
  bool source_bos;
  int role_count;
  const float* roles = nullptr;  // What a source token's role adds to its embedding.
  const float *placeholder, *repeat;

  explicit Network(const Weights& weights)
      : encoder(weights, "encoder.", 0),
        decoder(weights, "", encoder.width),
        source_bos(weights.number("source_bos")),
        role_count(weights.number("role_count")),
        placeholder(weights.array<float>("placeholder", decoder.width)),
        repeat(weights.array<float>("repeat", decoder.width)) {
    if (role_count) roles = weights.array<float>("encoder.roles.rows", role_count * encoder.width);
    if (!weights.has("scorer.layers")) return;
    scorer.emplace(weights, "scorer.", encoder.width);
    scorer_output = Linear(weights, "scorer.output", decoder.width, decoder.width);
  }

  // Adds the embedding of a source token, which may have a role, to `x`.
  void add_source_word(int64_t token, float* x) const {
    const int64_t width = encoder.width, role = token >> kRoleShift;
    encoder.embedding.add_row(token & kTokenBits, x);
    for (int d = 0; role && d < width; ++d) x[d] += roles[role * width + d];
  }
};

}  // namespace levt
