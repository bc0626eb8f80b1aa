// The Insertion Transformer's loop for a group of sentences. decoding/insertion/backend.py defines
// it. One softmax covers all words and slots here, so their logits compare as they are.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/kernels.h"
#include "runtime/linear.h"
#include "runtime/placement.h"
#include "runtime/sentence.h"
#include "runtime/threads.h"
#include "runtime/transformer.h"
#include "runtime/weights.h"
#include "runtime/words.h"

namespace levt {

struct InsertionNetwork : Network {
  Linear slot_projection;
  Vocabulary vocabulary;

  explicit InsertionNetwork(const Weights& weights)
      : Network(weights),
        slot_projection(weights, "slot_projection", 2 * decoder.width, decoder.width),
        vocabulary(weights, *this) {}
};

struct InsertionRules : WordRules {
  int64_t iterations, min_length;
  bool slots_end, parallel;
  float eos_penalty;

  InsertionRules(const Weights& weights, int vocabulary)
      : WordRules(weights, vocabulary),
        iterations(weights.number("iterations")),
        min_length(weights.number("min_length")),
        slots_end(weights.number("slots_end")),
        parallel(weights.number("parallel")),
        eos_penalty(weights.number("eos_penalty")) {}
};

class Inserter {
 public:
  Inserter(const InsertionNetwork& network, const InsertionRules& rules, Parallel parallel,
           Stop stop = nullptr)
      : network_(network),
        rules_(rules),
        parallel_(parallel),
        transformer_(network, parallel, stop) {}

  void operator()(Sentence* first, Sentence* last) {
    Sentences active;
    for (Sentence* s = first; s != last; ++s) active.push_back(s);
    transformer_.encode(members(active, &Sentence::source), memories(active));
    const Route all{0, int(network_.decoder.layers.size())};
    for (int64_t i = 0; i < rules_.iterations && !active.empty(); ++i) {
      const float* states =
          transformer_.decode(all, members(active, &Sentence::tokens), memories(active));
      for (Sentence* s : active) {
        const std::vector<Slot> slots = read_slots(*s, states);
        states += s->tokens.size() * network_.decoder.width;
        insert(*s, slots);
      }
      active = those(active, [](const Sentence& s) { return !s.words.empty(); });
    }
    for (Sentence* s = first; s != last; ++s) s->memory = {};
  }

 private:
  struct Slot {
    int word = kUnk;
    float logit = kNever, end = kNever, score = 0;  // A closed gap stays so.
  };

  std::vector<Slot> read_slots(const Sentence& s, const float* states) {
    const Words& words = network_.vocabulary.all();
    const int width = network_.decoder.width, stride = words.stride(), gaps = s.tokens.size() - 1;
    // A gap's two neighbours lie side by side in `states`, so its rows simply overlap.
    float* vectors = at_least(vectors_, int64_t{gaps} * width + kPanel);
    linear(parallel_, network_.slot_projection, states, width, gaps, vectors, width);
    std::vector<Slot> slots(gaps);
    for (int first = 0; first < gaps; first += kLogitRows) {
      const int count = std::min(kLogitRows, gaps - first);
      const float* rows =
          transformer_.logits(words.head, vectors + first * width, width, count, stride);
      parallel_(count, grain_of_rows(stride), [&](int64_t begin, int64_t end) {
        for (int64_t r = begin; r < end; ++r) {
          const size_t gap = first + r;
          if (s.marks[gap + 1] & kJoined) continue;
          const float* row = rows + r * stride;
          const int word = rules_.best_word(row, words, s, gap, gap + 1);
          slots[gap] = {word, row[word], row[kEos] - rules_.eos_penalty,
                        row[word] - kernels().log_sum_exp(row, words.head.outputs)};
        }
      });
    }
    return slots;
  }

  // The gaps that get their word, from the left.
  std::vector<size_t> choose(const Sentence& s, const std::vector<Slot>& slots) const {
    Slot whole;  // With sequence finalisation, the best word of all meets the best end of all.
    for (const Slot& slot : slots) {
      whole.logit = std::max(whole.logit, slot.logit);
      whole.end = std::max(whole.end, slot.end);
    }
    std::vector<size_t> open, wanted;
    for (size_t gap = 0; gap < slots.size(); ++gap) {
      if (slots[gap].logit == kNever) continue;
      open.push_back(gap);
      const Slot& judge = rules_.slots_end ? slots[gap] : whole;
      const float chance = 1 / (1 + std::exp(judge.end - judge.logit));
      if (chance > std::max(0.5f, s.threshold)) wanted.push_back(gap);
    }
    const bool is_forced = wanted.empty() && int64_t(s.tokens.size()) - 2 < rules_.min_length;
    if (is_forced) wanted = open;
    if (wanted.empty() || (rules_.parallel && !is_forced)) return wanted;
    const auto by_logit = [&](size_t a, size_t b) { return slots[a].logit < slots[b].logit; };
    return {*std::max_element(wanted.begin(), wanted.end(), by_logit)};
  }

  void insert(Sentence& s, const std::vector<Slot>& slots) const {
    s.counts.assign(slots.size(), 0);
    s.words.clear();
    s.word_scores.clear();
    for (size_t gap : choose(s, slots)) {
      if (int64_t(s.tokens.size() + s.words.size()) - 2 >= s.limit) break;
      s.counts[gap] = 1;
      s.words.push_back(slots[gap].word);
      s.word_scores.push_back(slots[gap].score);
    }
    open_gaps(s);
    write_words(s);
    ++s.passes;
    s.steps += !s.words.empty();
    s.met_limit |= s.limit > 0 && int64_t(s.tokens.size()) - 2 >= s.limit;
  }

  const InsertionNetwork& network_;
  const InsertionRules& rules_;
  Parallel parallel_;
  Transformer transformer_;
  Floats vectors_;
};

}  // namespace levt
