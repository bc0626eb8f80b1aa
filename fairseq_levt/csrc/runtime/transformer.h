// Encoder and decoder passes over a group of sentences, packed end to end with no padding.
// The torch twin is models/layers.
#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <utility>
#include <vector>

#include "kernels/kernels.h"
#include "runtime/linear.h"
#include "runtime/prefix_tree.h"
#include "runtime/threads.h"
#include "runtime/weights.h"

namespace levt {

constexpr int64_t kBos = 0, kPad = 1, kEos = 2, kUnk = 3, kPlaceholder = -1;

using Tokens = std::vector<int64_t>;

// Thrown between two layers, once the caller has asked to stop.
struct Interrupted {};
using Stop = const std::atomic<int32_t>*;

// One decoder layer's view of one source.
struct SourceView {
  Floats keys;    // [width][length in whole panels]
  Floats values;  // [length][width], and a panel of slack
};

struct Memory {
  int length = 0;
  std::vector<SourceView> layers;  // the decoder's, and then the scorer's
};

// The prefixes that the scorer has read for one source.
struct Prefixes : PrefixTree {
  Memory* memory = nullptr;
  std::vector<Floats> keys_values;  // [layer][2 * width] for each node that has been computed
};

constexpr int kLogitRows = 48;  // Rows of a vocabulary's logits that exist at once.

// From [length][width] to [width][length in whole panels].
inline const float* transpose(const float* rows, int64_t stride, int length, int width,
                              Floats& columns) {
  using Four = float __attribute__((vector_size(16), aligned(4), may_alias));
  const int padded = round_up(length, kPanel);
  float* out = at_least(columns, int64_t{width} * padded);
  int d = 0;
  for (; d + 4 <= width; d += 4) {
    for (int i = 0; i < length; i += 4) {
      Four in[4];  // Past the end, the last row stands in.
      for (int r = 0; r < 4; ++r) {
        in[r] = *reinterpret_cast<const Four*>(rows + std::min(i + r, length - 1) * stride + d);
      }
      for (int c = 0; c < 4; ++c) {
        *reinterpret_cast<Four*>(out + (d + c) * padded + i) =
            Four{in[0][c], in[1][c], in[2][c], in[3][c]};
      }
    }
  }
  for (; d < width; ++d) {
    for (int i = 0; i < length; ++i) out[d * padded + i] = rows[i * stride + d];
  }
  return out;
}

// It borrows its thread's scratch memory, so a thread may use only one at a time.
class Transformer {
 public:
  Transformer(const Network& network, Parallel parallel, Stop stop = nullptr)
      : network_(network), parallel_(parallel), stop_(stop) {}

  // If set, a pass over one sentence leaves its last layer's source attention there, as the mean of
  // the heads, [sentence][source].
  Floats* attention = nullptr;
  bool with_scorer = false;  // Sources are encoded for the scorer too.

  // Also returns the states of all sources, as `decode` does.
  const float* encode(const std::vector<const Tokens*>& sources,
                      const std::vector<Memory*>& memories) {
    const Stack& encoder = network_.encoder;
    embed_sources(sources);
    run(encoder, Route{0, int(encoder.layers.size())}, nullptr);
    const int width = network_.decoder.width;
    const size_t own = network_.decoder.layers.size();
    const size_t all = own + (with_scorer ? network_.scorer.value().layers.size() : 0);
    for (size_t index = 0; index < all; ++index) {
      const Layer& layer =
          index < own ? network_.decoder.layers[index] : network_.scorer->layers[index - own];
      const float* fused = project(layer.source_kv, x_.data(), wide_);
      for (size_t s = 0; s < sources.size(); ++s) {
        const int length = sources[s]->size();
        memories[s]->length = length;
        const float* rows = fused + int64_t{starts_[s]} * 2 * width;
        SourceView& view = memories[s]->layers.emplace_back();
        transpose(rows, 2 * width, length, width, view.keys);
        view.values.reserve(length * width + kPanel);
        for (int i = 0; i < length; ++i) {
          const float* values = rows + (2 * i + 1) * width;
          view.values.insert(view.values.end(), values, values + width);
        }
        view.values.resize(length * width + kPanel);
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

  // Runs the scorer on the new nodes of each tree, and returns their states in that order.
  const float* extend(const std::vector<Prefixes*>& trees) {
    const Stack& stack = network_.scorer.value();
    const int64_t width = stack.width;
    std::vector<Memory*> memories;
    NewNodes nodes;
    starts_.assign(1, 0);
    for (Prefixes* tree : trees) {
      for (size_t at = tree->keys_values.size(); at < tree->nodes.size(); ++at) {
        nodes.emplace_back(tree, at);
        tree->keys_values.emplace_back(stack.layers.size() * 2 * width);
      }
      memories.push_back(tree->memory);
      starts_.push_back(nodes.size());
    }
    float* x = at_least(x_, rows() * width);
    for (const auto& [tree, at] : nodes) {
      const PrefixTree::Node& node = tree->nodes[at];
      if (node.depth >= stack.max_positions) throw std::invalid_argument("a prefix is too long");
      std::fill_n(x, width, 0);
      stack.embedding.add_row(node.token, x);
      const float *place = stack.from_start + node.depth * width, scale = input_scale(stack);
      for (int d = 0; d < width; ++d) x[d] = place[d] + scale * x[d];
      x += width;
    }
    run(stack, Route{0, int(stack.layers.size())}, &memories, &nodes);
    return project(network_.scorer_output, x_.data(), wide_);
  }

  // Returns rows of logits, `stride` apart and padded with -infinity. They last until the next
  // call.
  float* logits(const Linear& head, const float* states, int64_t state_stride, int rows,
                int stride) {
    float* out = at_least(logits_, int64_t{rows} * stride);
    linear(parallel_, head, states, state_stride, rows, out, stride);
    for (int64_t r = 0; r < rows; ++r) {
      std::fill_n(out + r * stride + head.outputs, stride - head.outputs, kNever);
    }
    return out;
  }

 private:
  using NewNodes = std::vector<std::pair<Prefixes*, int>>;  // one for each row of a scorer's pass

  struct Scratch {
    Floats x, normed, wide, mixed, logits;
  };

  static Scratch& scratch() {
    static thread_local Scratch own;
    return own;
  }

  int rows() const { return starts_.back(); }

  float* project(const Linear& layer, const float* x, Floats& buffer, Write mode = Write::kStore) {
    float* y = at_least(buffer, int64_t{rows()} * layer.outputs + kPanel);
    linear(parallel_, layer, x, layer.inputs, rows(), y, layer.outputs, mode);
    return y;
  }

  const float* normalise(const Norm& norm, int width, Floats& buffer) {
    float* y = at_least(buffer, int64_t{rows()} * width);
    parallel_(rows(), grain_of_rows(width), [&](int64_t begin, int64_t end) {
      for (int64_t r = begin; r < end; ++r) {
        kernels_.layer_norm(&x_[r * width], width, norm.gain, norm.bias, 1e-5f, y + r * width);
      }
    });
    return y;
  }

  // x += output(block(x)), with the norm before or after.
  template <class Block>
  void residual(const Stack& stack, const Norm& norm, const Linear& output, const Block& block) {
    const float* hidden = block(stack.pre_norm ? normalise(norm, stack.width, normed_) : x_.data());
    linear(parallel_, output, hidden, output.inputs, rows(), x_.data(), stack.width, Write::kAdd);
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
    for (size_t sentence = 0; sentence < lengths.size(); ++sentence) {
      for (int i = 0; i < lengths[sentence]; ++i, x += width) {
        const float* vector = vector_at(sentence, i);
        const float* before = stack.from_start + i * width;
        const float* after = stack.from_end + (lengths[sentence] - 1 - i) * width;
        for (int d = 0; d < width; ++d) x[d] = before[d] + after[d] + scale * vector[d];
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
    Floats word;
    lay_out(stack, lengths_of(sentences), [&](size_t sentence, size_t i) -> const float* {
      const int64_t token = (*sentences[sentence])[i];
      if (token == kPlaceholder) return network_.placeholder;
      word.assign(width, 0);
      stack.embedding.add_row(token, word.data());
      return word.data();
    });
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

  // With `memories`, `fused` has queries for one layer's view of the sources. Without, it has each
  // row's query, key and value.
  struct Attention {
    const float* fused;
    const std::vector<Memory*>* memories = nullptr;
    int layer = 0;
  };

  const float* attend(const Stack& stack, const Attention& a) {
    float* mixed = at_least(mixed_, int64_t{rows()} * stack.width);
    const int64_t sentences = starts_.size() - 1, length = rows() / sentences;
    const bool records = attention && a.memories;
    if (records) attention->assign(rows() * a.memories->front()->length, 0);
    const int64_t grain = grain_of(length * length * 8 * stack.width / stack.heads);
    (records ? in_series : parallel_)(sentences * stack.heads, grain, [&](int64_t i, int64_t end) {
      for (; i < end; ++i) attend_with_head(stack, a, i / stack.heads, i % stack.heads, mixed);
    });
    return mixed;
  }

  void attend_with_head(const Stack& stack, const Attention& a, size_t sentence, int head,
                        float* mixed) {
    static thread_local Floats own_keys, own_scores;
    const int64_t first = starts_[sentence];
    const int count = starts_[sentence + 1] - first, size = stack.width / stack.heads;
    const int offset = head * size, keys = a.memories ? (*a.memories)[sentence]->length : count;
    const int padded = round_up(keys, kPanel);
    float* scores = at_least(own_scores, int64_t{count} * padded);
    const int64_t stride = a.memories ? stack.width : 3 * stack.width;
    const float* queries = a.fused + first * stride + offset;
    const SourceView* view = a.memories ? &(*a.memories)[sentence]->layers[a.layer] : nullptr;
    const float* columns = view ? &view->keys[offset * padded]
                                : transpose(queries + stack.width, stride, count, size, own_keys);
    const float* values = view ? &view->values[offset] : queries + 2 * stack.width;
    kernels_.multiply(
        {queries, stride, count, size, columns, padded, kPanel, scores, padded, padded});
    const float scale = 1 / std::sqrt(float(size));
    const float lean = !view && stack.neighbour_heads && head < 2;
    for (int i = 0; i < count; ++i) {
      kernels_.lean_toward(scores + i * padded, keys, scale, lean, i + 2 * head - 1);
    }
    for (int i = 0; i < count; ++i) kernels_.softmax(scores + i * padded, keys);
    for (int i = 0; attention && a.memories && i < count * keys; ++i) {
      (*attention)[i] += scores[i / keys * padded + i % keys] / stack.heads;
    }
    float* y = mixed + first * stack.width + offset;
    kernels_.multiply({scores, padded, count, keys, values, stride, kPanel, y, stack.width, size});
  }

  // Each new node attends to itself and to its ancestors. `fused` is as in `Attention`.
  const float* attend_in_trees(const Stack& stack, const float* fused, int layer,
                               const NewNodes& nodes) {
    const int64_t width = stack.width, size = width / stack.heads, keys = layer * 2 * width;
    for (int r = 0; r < rows(); ++r) {
      const auto [tree, at] = nodes[r];
      std::copy_n(fused + (3 * r + 1) * width, 2 * width, &tree->keys_values[at][keys]);
    }
    float* mixed = at_least(mixed_, int64_t{rows()} * width);
    parallel_(rows(), grain_of(100 * width), [&](int64_t r, int64_t end) {
      static thread_local Floats own_weights;
      std::vector<const float*> seen;
      for (; r < end; ++r) {
        seen.clear();
        for (auto [tree, at] = nodes[r]; at >= 0; at = tree->nodes[at].parent) {
          seen.push_back(&tree->keys_values[at][keys]);
        }
        float* weights = at_least(own_weights, round_up(seen.size(), kPanel));
        for (int head = 0; head < width; head += size) {
          kernels_.attend(fused + r * 3 * width + head, seen.data(), seen.size(), head,
                          width + head, size, weights, mixed + r * width + head);
        }
      }
    });
    return mixed;
  }

  // Takes the rows of `x_` through the layers. With `nodes`, the stack is the scorer.
  void run(const Stack& stack, Route route, const std::vector<Memory*>* memories,
           const NewNodes* nodes = nullptr) {
    const int first_view = nodes ? network_.decoder.layers.size() : 0;
    for (int index = route.begin; index < route.end; ++index) {
      if (stop_ && *stop_) throw Interrupted{};
      const Layer& layer = stack.layers.at(index);
      residual(stack, layer.self_norm, layer.self_out, [&](const float* x) {
        const float* fused = project(layer.self_qkv, x, wide_);
        return nodes ? attend_in_trees(stack, fused, index, *nodes) : attend(stack, {fused});
      });
      if (memories) {
        residual(stack, layer.source_norm, layer.source_out, [&](const float* x) {
          return attend(stack, {project(layer.source_q, x, wide_), memories, first_view + index});
        });
      }
      residual(stack, layer.ffn_norm, layer.ffn_out, [&](const float* x) {
        if (!stack.gelu) return project(layer.ffn_in, x, wide_, Write::kRelu);
        float* hidden = project(layer.ffn_in, x, wide_);
        const int64_t size = stack.ffn_width;
        parallel_(rows(), grain_of_rows(size), [&](int64_t begin, int64_t end) {
          kernels_.gelu(hidden + begin * size, (end - begin) * size);
        });
        return hidden;
      });
    }
    if (stack.pre_norm) normalise(stack.norm, stack.width, x_);
  }

  const Network& network_;
  const Kernels& kernels_ = kernels();
  Parallel parallel_;
  Stop stop_;
  std::vector<int> starts_;  // Each sentence's first row, then the total.
  Floats &x_ = scratch().x, &normed_ = scratch().normed, &wide_ = scratch().wide;
  Floats &mixed_ = scratch().mixed, &logits_ = scratch().logits;
};

}  // namespace levt
