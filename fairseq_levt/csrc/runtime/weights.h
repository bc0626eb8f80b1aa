// A view of a network's weights, under the names that runtime/weights.py gives them.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/simd.h"

namespace levt {

// Named blocks of bytes. Every lookup checks the size, so a mismatch is an error and not a misread.
class Weights {
 public:
  // `names` are sorted, with a zero after each. `spans` holds each one's offset and size in `data`.
  Weights(const char* names, const int64_t* spans, int64_t count, const uint8_t* data)
      : spans_(spans), data_(data) {
    names_.reserve(count);
    for (int64_t i = 0; i < count; ++i) names += names_.emplace_back(names).size() + 1;
  }

  template <class T>
  const T* array(const std::string& name, int64_t count) const {
    const auto found = std::lower_bound(names_.begin(), names_.end(), name);
    if (found == names_.end() || *found != name) throw std::invalid_argument("no weight " + name);
    const int64_t* span = spans_ + 2 * (found - names_.begin());
    if (span[1] != count * int64_t{sizeof(T)}) throw std::invalid_argument("wrong size of " + name);
    return reinterpret_cast<const T*>(data_ + span[0]);
  }

  double number(const std::string& name) const { return *array<double>(name, 1); }

 private:
  std::vector<std::string_view> names_;
  const int64_t* spans_;
  const uint8_t* data_;
};

struct Linear {
  int inputs = 0, outputs = 0;
  const float* bias = nullptr;
  const float* panels = nullptr;  // [panel][input][16], or null with int8 weights
  const int8_t* int8_panels = nullptr;
  const float* scales = nullptr;

  Linear() = default;

  Linear(const Weights& weights, const std::string& name)
      : inputs(weights.number(name + ".inputs")), outputs(weights.number(name + ".outputs")) {
    const int64_t columns = round_up(outputs, kPanel);
    bias = weights.array<float>(name + ".bias", columns);
    if (weights.number("int8")) {
      scales = weights.array<float>(name + ".scales", columns);
      int8_panels = weights.array<int8_t>(name + ".panels", columns * round_up(inputs, 2));
    } else {
      panels = weights.array<float>(name + ".panels", columns * inputs);
    }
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
  Linear position_qk, position_v, position_out;
  Norm self_norm, position_norm, source_norm, ffn_norm;
};

struct Stack {
  int width, heads, max_positions, vocabulary;
  bool pre_norm, neighbour_heads, scale_embedding, gelu, hides_self, positional_attention;
  const float *embedding, *from_start, *from_end;
  std::vector<Layer> layers;
  Norm norm;

  Stack(const Weights& weights, const std::string& name, bool reads_source) {
    const auto number = [&](const char* part) { return weights.number(name + "." + part); };
    width = number("width");
    heads = number("heads");
    max_positions = number("max_positions");
    vocabulary = number("vocabulary");
    pre_norm = number("pre_norm");
    neighbour_heads = number("neighbour_heads");
    scale_embedding = number("scale_embedding");
    gelu = number("gelu");
    hides_self = number("hides_self");
    positional_attention = number("positional_attention");
    embedding = weights.array<float>(name + ".embedding", int64_t{vocabulary} * width);
    from_start = weights.array<float>(name + ".from_start", int64_t{max_positions} * width);
    from_end = weights.array<float>(name + ".from_end", int64_t{max_positions} * width);
    for (int i = 0; i < number("layers"); ++i) {
      layers.push_back(layer(weights, name + ".layers." + std::to_string(i) + ".", reads_source));
    }
    if (pre_norm) norm = Norm(weights, name + ".norm", width);
  }

 private:
  Layer layer(const Weights& weights, const std::string& prefix, bool reads_source) const {
    const auto linear = [&](const char* part) { return Linear(weights, prefix + part); };
    Layer layer;
    layer.self_qkv = linear("self_qkv");
    layer.self_out = linear("self_out");
    layer.self_norm = Norm(weights, prefix + "self_norm", width);
    if (positional_attention) {
      layer.position_qk = linear("position_qk");
      layer.position_v = linear("position_v");
      layer.position_out = linear("position_out");
      layer.position_norm = Norm(weights, prefix + "position_norm", width);
    }
    if (reads_source) {
      layer.source_q = linear("source_q");
      layer.source_kv = linear("source_kv");
      layer.source_out = linear("source_out");
      layer.source_norm = Norm(weights, prefix + "source_norm", width);
    }
    layer.ffn_in = linear("ffn_in");
    layer.ffn_out = linear("ffn_out");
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

// What every family's network starts with.
struct Network {
  Stack encoder, decoder;
  bool source_bos;
  int role_count;
  const float* roles;  // What a source token's role adds to its embedding.
  const float *placeholder = nullptr, *repeat = nullptr;  // for a decoder that reads them

  explicit Network(const Weights& weights)
      : encoder(weights, "encoder", false),
        decoder(weights, "decoder", true),
        source_bos(weights.number("source_bos")),
        role_count(weights.number("role_count")),
        roles(weights.array<float>("roles", role_count * encoder.width)) {}

  // Adds the embedding of a source token, which may have a role, to `x`.
  void add_source_word(int64_t token, float* x) const {
    const int64_t width = encoder.width, role = token >> kRoleShift;
    const float* word = encoder.embedding + (token & kTokenBits) * width;
    for (int d = 0; d < width; ++d) x[d] += word[d] + (role ? roles[role * width + d] : 0);
  }
};

}  // namespace levt
