// The fertility model's one pass for a group of sentences. decoding/fertility defines it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "kernels/kernels.h"
#include "runtime/linear.h"
#include "runtime/threads.h"
#include "runtime/transformer.h"
#include "runtime/weights.h"
#include "runtime/words.h"

namespace levt {

struct FertilityNetwork : Network {
  bool uniform;
  Linear count_head;
  Vocabulary vocabulary;

  explicit FertilityNetwork(const Weights& weights)
      : Network(weights),
        uniform(weights.number("uniform")),
        count_head(weights, "count_head", encoder.width, weights.number("counts")),
        vocabulary(weights, *this) {}
};

struct FertilityRules {
  int64_t min_length;
  bool average;
  const bool* collapses;

  FertilityRules(const Weights& weights, int vocabulary)
      : min_length(weights.number("min_length")),
        average(weights.number("average")),
        collapses(weights.array<bool>("collapses", vocabulary)) {}
};

struct Copies {
  Tokens source, tokens;
  Floats scores;
  int64_t limit = 0, steps = 0, passes = 1;
  bool met_limit = false;
  Memory memory;
};

class Copier {
 public:
  Copier(const FertilityNetwork& network, const FertilityRules& rules, Parallel parallel,
         Stop stop = nullptr)
      : network_(network),
        rules_(rules),
        parallel_(parallel),
        transformer_(network, parallel, stop) {}

  void operator()(Copies* first, Copies* last) {
    std::vector<const Tokens*> inputs;
    std::vector<Memory*> memories;
    for (Copies* s = first; s != last; ++s) {
      inputs.push_back(&s->source);
      memories.push_back(&s->memory);
    }
    const float* states = transformer_.encode(inputs, memories);
    inputs.clear();
    memories.clear();
    std::vector<std::pair<Copies*, size_t>> slots;
    for (Copies* s = first; s != last; ++s) {
      copy(*s, states);
      states += s->source.size() * network_.encoder.width;
      for (size_t i = 0; i < s->tokens.size(); ++i) slots.emplace_back(s, i);
      if (!s->tokens.empty()) {
        inputs.push_back(&s->tokens);
        memories.push_back(&s->memory);
      }
    }
    if (!slots.empty()) {
      const Route all{0, int(network_.decoder.layers.size())};
      choose_words(transformer_.decode(all, inputs, memories), slots);
    }
    for (Copies* s = first; s != last; ++s) collapse(*s), s->memory = Memory{};
  }

 private:
  int64_t pick(float* row, int classes) const {
    if (!rules_.average) return std::max_element(row, row + classes) - row;
    kernels().softmax(row, classes);
    float mean = 0;
    for (int i = 0; i < classes; ++i) mean += i * row[i];
    return std::nearbyint(mean);
  }

  void copy(Copies& s, const float* states) {
    const Linear& head = network_.count_head;
    const int width = network_.encoder.width, stride = round_up(head.outputs, kPanel);
    const int64_t size = s.source.size() - 1, words = std::max<int64_t>(size, 1);
    Tokens counts(words);
    if (network_.uniform) {
      float* row = transformer_.logits(head, states + size * width, width, 1, stride);
      const int64_t length =
          std::max<int64_t>(0, size + pick(row, head.outputs) - head.outputs / 2);
      const auto passed = [&](int64_t i) { return (2 * i * length + words) / (2 * words); };
      for (int64_t i = 0; i < words; ++i) counts[i] = passed(i + 1) - passed(i);
    } else {
      float* rows = transformer_.logits(head, states, width, words, stride);
      for (int64_t i = 0; i < size; ++i) counts[i] = pick(rows + i * stride, head.outputs);
    }
    const int64_t total = std::accumulate(counts.begin(), counts.end(), int64_t{0});
    counts.back() += std::max<int64_t>(0, rules_.min_length - total);
    for (int64_t i = 0; i < words; ++i) {
      const int64_t room = s.limit - s.tokens.size();
      s.tokens.insert(s.tokens.end(), std::min(counts[i], room), s.source[i]);
    }
    s.scores.resize(s.tokens.size());
    s.steps = !s.tokens.empty();
    s.met_limit = s.limit > 0 && int64_t(s.tokens.size()) >= s.limit;
  }

  void choose_words(const float* states, const std::vector<std::pair<Copies*, size_t>>& slots) {
    const Words& words = network_.vocabulary.all();
    const int width = network_.decoder.width, stride = words.stride();
    for (size_t first = 0; first < slots.size(); first += kLogitRows) {
      const int count = std::min<size_t>(kLogitRows, slots.size() - first);
      const float* rows =
          transformer_.logits(words.head, states + first * width, width, count, stride);
      parallel_(count, grain_of_rows(stride), [&](int64_t begin, int64_t end) {
        for (int64_t r = begin; r < end; ++r) {
          const float* row = rows + r * stride;
          const int best = kernels().biased_argmax(row, words.bias, words.head.outputs);
          const auto [s, i] = slots[first + r];
          s->tokens[i] = best;
          s->scores[i] = row[best] - kernels().log_sum_exp(row, words.head.outputs);
        }
      });
    }
  }

  void collapse(Copies& s) const {
    size_t kept = 0;
    for (size_t i = 0; i < s.tokens.size(); ++i) {
      if (kept && s.tokens[i] == s.tokens[kept - 1] && rules_.collapses[s.tokens[i]]) continue;
      s.tokens[kept] = s.tokens[i];
      s.scores[kept] = s.scores[i];
      ++kept;
    }
    s.tokens.resize(kept);
    s.scores.resize(kept);
  }

  const FertilityNetwork& network_;
  const FertilityRules& rules_;
  Parallel parallel_;
  Transformer transformer_;
};

}  // namespace levt
