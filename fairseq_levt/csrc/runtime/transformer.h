// Encoder and decoder passes over a group of sentences, packed end to end with no padding.
// The torch twin is the nn package.
#pragma once

#include <functional>
#include <limits>
#include <vector>

#include "kernels/int8.h"
#include "runtime/weights.h"

namespace levt {

constexpr int64_t kBos = 0, kPad = 1, kEos = 2, kUnk = 3, kPlaceholder = -1;
constexpr float kNever = -std::numeric_limits<float>::infinity();

using Tokens = std::vector<int64_t>;
using Floats = std::vector<float>;
// Splits [0, count) among threads, in pieces of at least `grain`.
using Parallel = void (*)(int64_t count, int64_t grain,
                          const std::function<void(int64_t, int64_t)>&);

// One decoder layer's view of one source.
struct SourceView {
  Floats keys;    // [width][length in whole panels]
  Floats values;  // [length][width], and a panel of slack
};

struct Memory {
  int length = 0;
  std::vector<SourceView> layers;
};

constexpr int kLogitRows = 48;  // Rows of a vocabulary's logits that exist at once.

// Holds scratch memory, so one instance serves many passes on one thread.
class Transformer {
 public:
  Transformer(const Network& network, Parallel parallel) : network_(network), parallel_(parallel) {}

  // Also returns the states of all sources, as `decode` does.
  const float* encode(const std::vector<const Tokens*>& sources,
                      const std::vector<Memory*>& memories) {
    const Stack& encoder = network_.encoder;
    embed_sources(sources);
    run(encoder, Route{0, int(encoder.layers.size())}, nullptr);
    const int width = network_.decoder.width;
    for (const Layer& layer : network_.decoder.layers) {
      const float* fused = project(layer.source_kv, x_.data(), wide_);
      for (size_t s = 0; s < sources.size(); ++s) {
        const int length = sources[s]->size();
        memories[s]->length = length;
        const float* rows = fused + int64_t{starts_[s]} * 2 * width;
        SourceView& view = memories[s]->layers.emplace_back();
        transpose(rows, 2 * width, length, width, view.keys);
        view.values.resize(length * width + kPanel);
        for (int i = 0; i < length; ++i) {
          std::copy_n(rows + (2 * i + 1) * width, width, &view.values[i * width]);
        }
      }
    }
    return x_.data();
  }

  // Returns the states of all sentences, one after another. They last until the next pass.
  const float* decode(Route route, const std::vector<const Tokens*>& sentences,
                      const std::vector<Memory*>& memories) {
    embed(sentences);
    run(network_.decoder, route, &memories);
    return x_.data();
  }

  // The same for inputs that are vectors already, as wide as the decoder.
  const float* decode(Route route, const std::vector<const Floats*>& inputs,
                      const std::vector<Memory*>& memories) {
    const int64_t width = network_.decoder.width;
    std::vector<int> lengths;
    for (const Floats* vectors : inputs) lengths.push_back(vectors->size() / width);
    lay_out(network_.decoder, lengths,
            [&](size_t sentence, size_t i) { return inputs[sentence]->data() + i * width; });
    run(network_.decoder, route, &memories);
    return x_.data();
  }

  void linear(const Linear& layer, const float* x, int64_t x_stride, int rows, float* y,
              int64_t y_stride, Write mode = Write::kStore) {
    const int depth = layer.panels ? layer.inputs : round_up(layer.inputs, 2);
    if (!layer.panels) quantise(x, x_stride, rows, layer.inputs);
    const int64_t panel_cost = int64_t{std::max(rows, kTileRows)} * depth * kPanel;
    const int panels = round_up(layer.outputs, kPanel) / kPanel;
    parallel_(panels, 1 + kWorthAThread / panel_cost, [&](int64_t begin, int64_t end) {
      vectorised([&] {
        for (int row = 0; row < rows; row += kBlockRows) {
          const int count = std::min(kBlockRows, rows - row);
          for (int64_t column = begin * kPanel; column < end * kPanel; column += kPanel) {
            const int columns = std::min<int>(kPanel, layer.outputs - column);
            const Output output{y + row * y_stride + column, y_stride, columns, mode};
            if (layer.panels) {
              multiply_panel(x + row * x_stride, x_stride, count, depth,
                             layer.panels + column * depth, kPanel, layer.bias + column, output);
            } else {
              multiply_panel_int8(&quantised_[int64_t{row} * depth], &row_scales_[row], count,
                                  depth, layer.int8_panels + column * depth, layer.scales + column,
                                  layer.bias + column, output);
            }
          }
        }
      });
    });
  }

  // Returns rows of logits, `stride` apart and padded with -infinity. They last until the next
  // call.
  float* logits(const Linear& head, const float* states, int64_t state_stride, int rows,
                int stride) {
    float* out = at_least(logits_, int64_t{rows} * stride);
    linear(head, states, state_stride, rows, out, stride);
    for (int64_t r = 0; r < rows; ++r) {
      std::fill_n(out + r * stride + head.outputs, stride - head.outputs, kNever);
    }
    return out;
  }

 private:
  static constexpr int kBlockRows = 96;
  static constexpr int64_t kWorthAThread = 100000;  // multiply-adds

  template <class T>
  static T* at_least(std::vector<T>& buffer, int64_t size) {
    if (int64_t(buffer.size()) < size) buffer.resize(size);
    return buffer.data();
  }

  static void transpose(const float* rows, int64_t stride, int length, int width, Floats& columns) {
    const int padded = round_up(length, kPanel);
    float* out = at_least(columns, int64_t{width} * padded);
    for (int d = 0; d < width; ++d) {
      for (int i = 0; i < length; ++i) out[d * padded + i] = rows[i * stride + d];
    }
  }

  int rows() const { return starts_.back(); }

  void quantise(const float* x, int64_t stride, int rows, int inputs) {
    const int64_t depth = round_up(inputs, 2);
    at_least(quantised_, rows * depth);
    at_least(row_scales_, rows);
    vectorised([&] {
      for (int r = 0; r < rows; ++r) {
        row_scales_[r] = quantise_row(x + r * stride, inputs, &quantised_[r * depth]);
      }
    });
  }

  float* project(const Linear& layer, const float* x, Floats& buffer, Write mode = Write::kStore) {
    float* y = at_least(buffer, int64_t{rows()} * layer.outputs + kPanel);
    linear(layer, x, layer.inputs, rows(), y, layer.outputs, mode);
    return y;
  }

  const float* normalise(const Norm& norm, int width, Floats& buffer) {
    float* y = at_least(buffer, int64_t{rows()} * width);
    vectorised([&] {
      for (int64_t r = 0; r < rows(); ++r) {
        layer_norm(&x_[r * width], width, norm.gain, norm.bias, y + r * width);
      }
    });
    return y;
  }

  // x += output(block(x)), with the norm before or after.
  template <class Block>
  void residual(const Stack& stack, const Norm& norm, const Linear& output, const Block& block) {
    const float* hidden = block(stack.pre_norm ? normalise(norm, stack.width, normed_) : x_.data());
    linear(output, hidden, output.inputs, rows(), x_.data(), stack.width, Write::kAdd);
    if (!stack.pre_norm) normalise(norm, stack.width, x_);
  }

  static float input_scale(const Stack& stack) {
    return stack.scale_embedding ? std::sqrt(float(stack.width)) : 1;
  }

  // Starts a pass: each position's input is its place and `vector_at(sentence, position)`.
  template <class VectorAt>
  void lay_out(const Stack& stack, const std::vector<int>& lengths, const VectorAt& vector_at) {
    starts_.assign(1, 0);
    for (int length : lengths) starts_.push_back(rows() + length);
    const int64_t width = stack.width;
    const float scale = input_scale(stack);
    float* x = at_least(x_, rows() * width);
    float* places = stack.positional_attention ? at_least(places_, rows() * width) : nullptr;
    for (size_t sentence = 0; sentence < lengths.size(); ++sentence) {
      for (int i = 0; i < lengths[sentence]; ++i, x += width) {
        const float* vector = vector_at(sentence, i);
        const float* before = stack.from_start + i * width;
        const float* after = stack.from_end + (lengths[sentence] - 1 - i) * width;
        for (int d = 0; d < width; ++d) x[d] = before[d] + after[d] + scale * vector[d];
        for (int d = 0; places && d < width; ++d) *places++ = before[d] + after[d];
      }
    }
  }

  static std::vector<int> lengths_of(const std::vector<const Tokens*>& sentences) {
    std::vector<int> lengths;
    for (const Tokens* tokens : sentences) lengths.push_back(tokens->size());
    return lengths;
  }

  void embed_sources(const std::vector<const Tokens*>& sources) {
    Floats word;
    lay_out(network_.encoder, lengths_of(sources), [&](size_t sentence, size_t i) {
      word.assign(network_.encoder.width, 0);
      network_.add_source_word((*sources[sentence])[i], word.data());
      return word.data();
    });
  }

  void embed(const std::vector<const Tokens*>& sentences) {
    const Stack& stack = network_.decoder;
    const int64_t width = stack.width;
    lay_out(stack, lengths_of(sentences), [&](size_t sentence, size_t i) {
      const int64_t token = (*sentences[sentence])[i];
      return token == kPlaceholder ? network_.placeholder : stack.embedding + token * width;
    });
    if (!network_.repeat) return;
    const float scale = input_scale(stack);
    for (size_t sentence = 0; sentence < sentences.size(); ++sentence) {
      const Tokens& tokens = *sentences[sentence];
      for (size_t i = 1; i < tokens.size(); ++i) {
        if (tokens[i] == kPlaceholder || tokens[i] != tokens[i - 1]) continue;
        float* x = &x_[(starts_[sentence] + i) * width];
        for (int d = 0; d < width; ++d) x[d] += scale * network_.repeat[d];
      }
    }
  }

  struct Attention {
    const float* queries;
    int64_t query_stride;
    const float *keys, *values;
    int64_t value_stride;
    int key_count;
    bool neighbour_heads = false, hides_self = false;
  };

  // Writes one sentence's rows of `mixed_`.
  void attend(const Stack& stack, size_t sentence, const Attention& a) {
    const int count = starts_[sentence + 1] - starts_[sentence];
    const int size = stack.width / stack.heads, padded = round_up(a.key_count, kPanel);
    const float scale = 1 / std::sqrt(float(size));
    float* scores = at_least(scores_, int64_t{count} * padded);
    float* mixed =
        at_least(mixed_, int64_t{rows()} * stack.width) + starts_[sentence] * stack.width;
    vectorised([&] {
      for (int head = 0; head < stack.heads; ++head) {
        for (int key = 0; key < padded; key += kPanel) {
          multiply_panel(a.queries + head * size, a.query_stride, count, size,
                         a.keys + head * size * padded + key, padded, nullptr,
                         Output{scores + key, padded, kPanel, Write::kStore});
        }
        const float lean = a.neighbour_heads && head < 2;
        for (int i = 0; i < count; ++i) {
          float* row = scores + i * padded;
          for (int key = 0; key < padded; key += kLanes) {
            const Vec places = Vec{0, 1, 2, 3, 4, 5, 6, 7} + float(key);
            const Vec offsets = places - float(i + 2 * head - 1);
            const Vec biased = load(row + key) * scale - lean * larger(offsets, -offsets);
            store(row + key, places < float(a.key_count) ? biased : splat(kNever));
          }
          if (a.hides_self && a.key_count > 1) row[i] = kNever;
          softmax(row, a.key_count);
        }
        for (int column = 0; column < size; column += kPanel) {
          const int offset = head * size + column, columns = std::min(kPanel, size - column);
          multiply_panel(scores, padded, count, a.key_count, a.values + offset, a.value_stride,
                         nullptr, Output{mixed + offset, stack.width, columns, Write::kStore});
        }
      }
    });
  }

  // Takes what `lay_out` left through the layers.
  void run(const Stack& stack, Route route, const std::vector<Memory*>* memories) {
    const int64_t width = stack.width;
    const size_t sentences = starts_.size() - 1;
    for (int index = route.begin; index < route.end; ++index) {
      const Layer& layer = stack.layers[index];
      residual(stack, layer.self_norm, layer.self_out, [&](const float* x) {
        const float* fused = project(layer.self_qkv, x, wide_);
        for (size_t s = 0; s < sentences; ++s) {
          const float* own = fused + starts_[s] * 3 * width;
          const int length = starts_[s + 1] - starts_[s];
          transpose(own + width, 3 * width, length, width, keys_);
          attend(stack, s,
                 {own, 3 * width, keys_.data(), own + 2 * width, 3 * width, length,
                  stack.neighbour_heads, stack.hides_self});
        }
        return mixed_.data();
      });
      if (stack.positional_attention) {
        residual(stack, layer.position_norm, layer.position_out, [&](const float* x) {
          const float* fused = project(layer.position_qk, places_.data(), by_place_);
          const float* values = project(layer.position_v, x, wide_);
          for (size_t s = 0; s < sentences; ++s) {
            const float* own = fused + starts_[s] * 2 * width;
            const int length = starts_[s + 1] - starts_[s];
            transpose(own + width, 2 * width, length, width, keys_);
            attend(stack, s,
                   {own, 2 * width, keys_.data(), values + starts_[s] * width, width, length});
          }
          return mixed_.data();
        });
      }
      if (memories) {
        residual(stack, layer.source_norm, layer.source_out, [&](const float* x) {
          const float* queries = project(layer.source_q, x, wide_);
          for (size_t s = 0; s < sentences; ++s) {
            const SourceView& view = (*memories)[s]->layers[index];
            attend(stack, s,
                   {queries + starts_[s] * width, width, view.keys.data(), view.values.data(),
                    width, (*memories)[s]->length});
          }
          return mixed_.data();
        });
      }
      residual(stack, layer.ffn_norm, layer.ffn_out, [&](const float* x) {
        float* hidden = project(layer.ffn_in, x, wide_, stack.gelu ? Write::kStore : Write::kRelu);
        for (int64_t i = 0; stack.gelu && i < int64_t{rows()} * layer.ffn_in.outputs; ++i) {
          hidden[i] *= 0.5f * (1 + std::erf(hidden[i] * 0.70710678f));
        }
        return hidden;
      });
    }
    if (stack.pre_norm) normalise(stack.norm, width, x_);
  }

  const Network& network_;
  Parallel parallel_;
  std::vector<int> starts_;  // Each sentence's first row, then the total.
  Floats x_, normed_, wide_, mixed_, keys_, scores_, row_scales_, places_, by_place_, logits_;
  std::vector<int16_t> quantised_;
};

}  // namespace levt
