// A sentence under refinement, and the edits to it that need no network.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <vector>

#include "kernels/kernels.h"
#include "runtime/linear.h"
#include "runtime/placement.h"
#include "runtime/transformer.h"
#include "runtime/weights.h"
#include "runtime/words.h"

namespace levt {

// One iteration, as decoding/hypothesis.py describes it, but with the boundaries.
struct Edit {
  Tokens before, deleted, opened, after;
  Floats probabilities = {};
};

// A sentence before the deletions of its current iteration.
struct Earlier {
  Tokens tokens, marks;
  Floats scores, keep_scores;  // The second are the deletion policy's log-probabilities.
  std::vector<char> deleted;
};

struct Sentence {
  Tokens source, tokens, marks;
  Floats scores;
  int64_t limit = 0, steps = 0, passes = 0;
  float threshold = 0;
  bool met_limit = false;
  std::vector<Edit> history;  // Empty unless it is asked for.

  // A search gives `candidates` results: this sentence, and then its rivals.
  int64_t candidates = 1;
  std::vector<Sentence> rivals;
  float search_total = NAN;  // What a prefix search ranked it by.
  int64_t branch = -1;       // If set, the next iteration takes the insertions of this rank.

  Memory memory;
  std::shared_ptr<const Words> allowed;
  Tokens unplaced, unplaced_marks;  // Terms, end to end, that wait for the first fill.
  std::vector<Tokens> seen;
  Floats states;  // What the placeholder head would read of `tokens`; empty if not known.
  // The last insertion: what it started from, and what it did.
  Tokens inserted_into, inserted_marks, counts, words;
  Floats word_scores, stays_empty;  // The second is each gap's probability of a count of 0.
  Earlier earlier;
};

// What a word may not do to its neighbours: repeat one lightly, or glue itself to a term.
struct WordRules {
  float repeat_penalty;
  const bool *glues_left, *glues_right;

  WordRules(const Weights& weights, int vocabulary)
      : repeat_penalty(weights.number("repeat_penalty")),
        glues_left(weights.array<bool>("glues_left", vocabulary)),
        glues_right(weights.array<bool>("glues_right", vocabulary)) {}

  // The best of a `row` of logits, to stand between the positions `left` and `right`.
  int best_word(const float* row, const Words& words, const Sentence& s, size_t left,
                size_t right) const {
    const bool after_term = s.marks[left] & kTermEnd, before_term = s.marks[right] & kTermStart;
    const auto penalty = [&](int word) {
      const int64_t token = words.token(word);
      const bool glued = (after_term && glues_left[token]) || (before_term && glues_right[token]);
      const int repeats = (token == s.tokens[left]) + (token == s.tokens[right]);
      return glued ? -kNever : repeat_penalty * repeats;
    };
    const int likeliest = kernels().biased_argmax(row, words.bias, words.head.outputs);
    if (penalty(likeliest) == 0) return likeliest;
    int best = kUnk;
    float top = kNever;
    for (int word = 0; word < words.head.outputs; ++word) {
      const float score = row[word] + words.bias[word];
      if (__builtin_expect(score > top, 0) && score - penalty(word) > top) {
        best = word;
        top = score - penalty(word);
      }
    }
    return best;
  }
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

// Marks the second of two equal runs, of up to three tokens, that stand side by side.
inline std::vector<char> repeats(const Tokens& tokens) {
  std::vector<char> found(tokens.size());
  for (size_t size = 1; size <= 3; ++size) {
    for (size_t start = size; start + size <= tokens.size(); ++start) {
      const auto run = tokens.begin() + start;
      if (std::equal(run - size, run, run)) std::fill_n(found.begin() + start, size, true);
    }
  }
  return found;
}

inline void start_from(Written written, Sentence& s) {
  s.met_limit = int64_t(written.size()) >= s.limit;
  s.steps = !written.empty();
  s.passes = 1;
  written.push_back({kEos, 0});
  s.tokens = {kBos};
  s.scores = {0};
  s.marks = {0};
  for (const Token& t : written) {
    s.tokens.push_back(t.token);
    s.scores.push_back(t.score);
    s.marks.push_back(t.marks);
  }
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
  s.unplaced.assign(s.tokens.begin() + 1, s.tokens.end() - 1);
  s.unplaced_marks.assign(s.marks.begin() + 1, s.marks.end() - 1);
  s.tokens = {kBos, kEos};
  s.marks = {0, 0};
  s.scores = {0, 0};
}

// decoding/term_placement.py explains it. `score(slot, token)` is a log-probability.
template <class Score>
inline void place_terms(Sentence& s, const Score& score) {
  struct Placement {
    double total;
    std::vector<int> positions;  // one for each token
  };
  const int slots = s.tokens.size() - 2, count = s.unplaced.size();
  std::vector<Placement> best(slots + 1);
  for (int first = 0, taken; first < count; first = taken) {
    taken = first + 1;
    while (taken < count && !(s.unplaced_marks[taken] & kUnplaced)) ++taken;
    const std::vector<Placement> earlier = best;
    for (int end = taken; end <= slots; ++end) {
      const int start = end - (taken - first);
      Placement here = earlier[start];
      for (int slot = start; slot < end; ++slot) {
        here.total += score(slot, s.unplaced[first + slot - start]);
        here.positions.push_back(slot + 1);
      }
      best[end] = end == taken || here.total > best[end - 1].total ? here : best[end - 1];
    }
  }
  for (int i = 0; i < count; ++i) {
    s.tokens[best[slots].positions[i]] = s.unplaced[i];
    s.marks[best[slots].positions[i]] = s.unplaced_marks[i] & ~kUnplaced;
  }
  s.unplaced.clear();
  s.inserted_into.clear();  // Emptied again, the sentence would be filled without them.
}

inline void open_gaps(Sentence& s) {
  s.states.clear();
  for (size_t gap = s.counts.size(); gap-- > 0;) {
    s.tokens.insert(s.tokens.begin() + gap + 1, s.counts[gap], kPlaceholder);
    s.marks.insert(s.marks.begin() + gap + 1, s.counts[gap], 0);
    s.scores.insert(s.scores.begin() + gap + 1, s.counts[gap], 0);
  }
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
