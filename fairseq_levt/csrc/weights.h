// A view of a network's weights, read in the order in which decoding/packing.py lays them out.
#pragma once

#include <stdexcept>
#include <vector>

#include "simd.h"

namespace levt {

struct Linear {
  int inputs = 0, outputs = 0;
  const float* bias = nullptr;
  const float* panels = nullptr;  // [panel][input][16], or null with int8 weights
  const int8_t* int8_panels = nullptr;
  const float* scales = nullptr;
};

struct Norm {
  const float *gain = nullptr, *bias = nullptr;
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
};

// The decoder layers under one head.
struct Route {
  int begin, end;
  bool operator==(const Route& other) const { return begin == other.begin && end == other.end; }
};

struct Network {
  Stack encoder, decoder;
  bool source_bos;
  const float *placeholder = nullptr, *repeat = nullptr;  // for a decoder that reads them
};

struct LevenshteinNetwork : Network {
  Route deletion_route, placeholder_route, token_route;
  Linear deletion_head, placeholder_head, token_head;
};

struct FertilityNetwork : Network {
  bool uniform;
  Linear count_head, token_head;
};

template <class T>
struct Stream {
  const T* next;
  int64_t left;

  const T* take(int64_t count) {
    if (count > left) throw std::invalid_argument("the packed weights end too soon");
    left -= count;
    next += count;
    return next - count;
  }
};

class WeightReader {
 public:
  WeightReader(Stream<int64_t> sizes, Stream<float> floats, Stream<int8_t> bytes)
      : sizes_(sizes), floats_(floats), bytes_(bytes), int8_(bytes.left > 0) {}

  LevenshteinNetwork levenshtein(const float* encoder_table, const float* decoder_table) {
    LevenshteinNetwork network{backbone(encoder_table, decoder_table)};
    network.placeholder = vector(network.decoder.width);
    network.repeat = vector(network.decoder.width);
    for (Route* route :
         {&network.deletion_route, &network.placeholder_route, &network.token_route}) {
      *route = Route{size(), size()};
    }
    for (Linear* head : {&network.deletion_head, &network.placeholder_head, &network.token_head}) {
      *head = linear();
    }
    finish();
    return network;
  }

  FertilityNetwork fertility(const float* encoder_table, const float* decoder_table) {
    const FertilityNetwork network{backbone(encoder_table, decoder_table), bool(size()), linear(),
                                   linear()};
    finish();
    return network;
  }

 private:
  Network backbone(const float* encoder_table, const float* decoder_table) {
    return Network{stack(encoder_table, false), stack(decoder_table, true), bool(size())};
  }

  void finish() const {
    if (sizes_.left || floats_.left || bytes_.left) {
      throw std::invalid_argument("the packed weights go on too long");
    }
  }

  int size() { return *sizes_.take(1); }
  // Padded to whole panels, so that every block starts on a cache line.
  const float* vector(int count) { return floats_.take(round_up(count, kPanel)); }
  Norm norm(int width) { return Norm{vector(width), vector(width)}; }

  Linear linear() {
    Linear layer{size(), size()};
    const int64_t columns = round_up(layer.outputs, kPanel);
    layer.bias = vector(layer.outputs);
    if (int8_) {
      layer.scales = vector(layer.outputs);
      layer.int8_panels = bytes_.take(columns * round_up(layer.inputs, 2));
    } else {
      layer.panels = floats_.take(columns * layer.inputs);
    }
    return layer;
  }

  Stack stack(const float* embedding, bool reads_source) {
    Stack stack{size(),       size(),       size(),       size(),       bool(size()), bool(size()),
                bool(size()), bool(size()), bool(size()), bool(size()), embedding};
    stack.from_start = vector(stack.max_positions * stack.width);
    stack.from_end = vector(stack.max_positions * stack.width);
    stack.layers.resize(size());
    for (Layer& layer : stack.layers) {
      for (Linear* part : {&layer.self_qkv, &layer.self_out, &layer.ffn_in, &layer.ffn_out}) {
        *part = linear();
      }
      layer.self_norm = norm(stack.width);
      layer.ffn_norm = norm(stack.width);
      if (stack.positional_attention) {
        for (Linear* part : {&layer.position_qk, &layer.position_v, &layer.position_out}) {
          *part = linear();
        }
        layer.position_norm = norm(stack.width);
      }
      if (!reads_source) continue;
      for (Linear* part : {&layer.source_q, &layer.source_kv, &layer.source_out}) *part = linear();
      layer.source_norm = norm(stack.width);
    }
    if (stack.pre_norm) stack.norm = norm(stack.width);
    return stack;
  }

  Stream<int64_t> sizes_;
  Stream<float> floats_;
  Stream<int8_t> bytes_;
  bool int8_;
};

}  // namespace levt
