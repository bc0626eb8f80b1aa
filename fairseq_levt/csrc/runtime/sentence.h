// A sentence under native refinement, and the edits to it that need no network.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/linear.h"
#include "runtime/prefix_search.h"
#include "runtime/records.h"
#include "runtime/review.h"
#include "runtime/transformer.h"
#include "runtime/words.h"

namespace levt {

constexpr int kChoices = 8;  // tokens that each position of a lattice offers to a search

// Each position's blank, and its likeliest tokens.
struct Choices {
  Floats blanks, scores;
  Tokens tokens;

  SparseLattice sparse() const {
    return {blanks.data(), tokens.data(), scores.data(), int64_t(blanks.size()), kChoices};
  }
};

struct Sentence : Start {
  explicit Sentence(Start start) : Start(std::move(start)) {}

  Hypothesis result;
  std::vector<Sentence> rivals;  // A search's candidates are this sentence, and then these.
  int64_t branch = -1;           // If set, the next iteration takes the insertions of this rank.
  bool is_runner_up = false;     // The editor gets only the best path of a first pass.

  Memory memory;
  std::shared_ptr<const Choices> choices;
  std::shared_ptr<const Words> allowed;
  std::optional<Text> unplaced;  // terms that wait for the first fill
  std::vector<Tokens> seen;
  Floats states;  // What the placeholder head would read of `tokens`; empty if not known.
  // The last insertion: what it started from, and what it did.
  Tokens inserted_into, inserted_marks, counts, words;
  Floats word_scores;
  Iteration iteration;
};

using Sentences = std::vector<Sentence*>;

template <class Test>
inline Sentences those(const Sentences& group, const Test& test) {
  Sentences chosen;
  std::copy_if(group.begin(), group.end(), std::back_inserter(chosen),
               [&](const Sentence* s) { return test(*s); });
  return chosen;
}

inline std::vector<const Tokens*> members(const Sentences& group, Tokens Sentence::* member) {
  std::vector<const Tokens*> found;
  for (const Sentence* s : group) found.push_back(&(s->*member));
  return found;
}

inline std::vector<Memory*> memories(const Sentences& group) {
  std::vector<Memory*> found;
  for (Sentence* s : group) found.push_back(&s->memory);
  return found;
}

// Copies the sentence until it has all its candidates, and returns those.
inline Sentences with_rivals(Sentence& s) {
  s.rivals = std::vector<Sentence>(s.candidates - 1, s);
  Sentences all{&s};
  for (Sentence& rival : s.rivals) all.push_back(&rival);
  return all;
}

inline bool deletable(const Sentence& s, size_t i) {
  return i > 0 && i + 1 < s.tokens.size() && !(s.marks[i] & kLocked);
}

inline bool can_delete(const Sentence& s) {
  for (size_t i = 0; i < s.tokens.size(); ++i) {
    if (deletable(s, i)) return true;
  }
  return false;
}

inline void set_terms_aside(Sentence& s) {
  if (!(s.marks[1] & kUnplaced)) return;
  s.unplaced = std::exchange(static_cast<Text&>(s), Text{{kBos, kEos}, {0, 0}, {0, 0}});
}

inline void open_gaps(Sentence& s) {
  s.states.clear();
  for (size_t gap = s.counts.size(); gap-- > 0;) {
    s.tokens.insert(s.tokens.begin() + gap + 1, s.counts[gap], kPlaceholder);
    s.marks.insert(s.marks.begin() + gap + 1, s.counts[gap], 0);
    s.scores.insert(s.scores.begin() + gap + 1, s.counts[gap], 0);
  }
  s.iteration.opened = s.tokens;
}

inline void write_words(Sentence& s) {
  for (size_t i = 0, next = 0; i < s.tokens.size(); ++i) {
    if (s.tokens[i] != kPlaceholder) continue;
    s.tokens[i] = s.words[next];
    s.scores[i] = s.word_scores[next];
    ++next;
  }
}

}  // namespace levt
