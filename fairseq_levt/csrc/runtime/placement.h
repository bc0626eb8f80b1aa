// Places a prefix and terms in a sentence that the model writes. Both backends call this.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include "runtime/language.h"
#include "runtime/linear.h"
#include "runtime/records.h"
#include "runtime/transformer.h"

namespace levt {

// With a first pass, they go into a path through its lattice, where they cost least probability.

constexpr int64_t kBlank = kPad;

struct Token {
  int64_t token;
  float score;
  int64_t marks = 0;
  bool given = false;  // the user's, rather than the lattice's
};

using Written = std::vector<Token>;

// A way through a lattice.
struct Path {
  Written labels;              // for each position, the token that starts there, or the blank
  Floats held;                 // for each position, the biased score of what the path holds there
  std::optional<float> total;  // what a search ranks it by
};

// Each given token's position, by Viterbi over how many are placed. A row of `wanted` has one
// position's biased scores of the blank and of each given token. Nothing may come between a `tied`
// token and the one before it. The cost is taken off the path's total.
inline std::optional<std::vector<int>> cheapest_positions(const std::vector<bool>& tied,
                                                          Matrix<float> wanted, Path& path) {
  const int count = tied.size(), length = path.labels.size();
  if (count > length) return std::nullopt;
  std::vector<double> best(count + 1, INFINITY);
  std::vector<bool> arrived(length * (count + 1));
  best[0] = 0;
  for (int position = 0; position < length; ++position) {
    const float* scores = wanted.at(position, 0, count + 1);
    const auto cost = [&](int column) { return path.held[position] - scores[column]; };
    for (int placed = std::min(count, position + 1); placed >= 0; --placed) {
      if (placed < count && tied[placed]) best[placed] += std::min(cost(0), cost(placed));
      if (placed && best[placed - 1] + cost(placed) < best[placed]) {
        best[placed] = best[placed - 1] + cost(placed);
        arrived[position * (count + 1) + placed] = true;
      }
    }
  }
  if (!(best[count] < INFINITY)) return std::nullopt;
  if (path.total) *path.total -= best[count];
  std::vector<int> positions(count);
  for (int position = length - 1, placed = count; placed; --position) {
    if (arrived[position * (count + 1) + placed]) positions[--placed] = position;
  }
  return positions;
}

// Writes the `given` tokens into the path, in their order. Returns false if they do not fit.
inline bool place_in_path(const Text& given, Matrix<float> wanted, const Language& language,
                          Path& path) {
  if (!given.length()) return true;
  Written& labels = path.labels;
  std::vector<bool> tied;
  for (int64_t i = 1; i <= given.length(); ++i) {
    const bool starts_term = given.marks[i] & (kTermStart | kUnplaced);
    const bool continues = language.continues[given.tokens[i]];
    tied.push_back((given.marks[i] & kJoined) || (!starts_term && continues));
  }
  const auto positions = cheapest_positions(tied, wanted, path);
  if (!positions) return false;
  for (size_t i = 0; i < tied.size(); ++i) {
    const int64_t token = given.tokens[i + 1];
    const int position = (*positions)[i], last = std::min<int>(position + 1, labels.size() - 1);
    for (int at = i ? (*positions)[i - 1] + 1 : 0; tied[i] && at < position; ++at) {
      labels[at].token = kBlank;
    }
    // A token that lasts for two positions is this token, and no second one.
    for (int beside = std::max(position - 1, 0); beside <= last; ++beside) {
      if (!labels[beside].given && labels[beside].token == token) labels[beside].token = kBlank;
    }
    labels[position] = {token, 0, given.marks[i + 1] & ~kUnplaced, true};
  }
  return true;
}

// The path's tokens, less its last ones beyond the limit, and any that would stick to a term.
inline Written within_limit(const Written& path, int64_t limit, const Language& language) {
  int64_t room = limit - std::count_if(path.begin(), path.end(), [](auto& t) { return t.given; });
  Written tokens;
  for (const Token& t : path) {
    if (t.given || (t.token != kBlank && room-- > 0)) tokens.push_back(t);
  }
  for (const auto& [glues, edge] :
       {std::pair{language.glues_left, kTermEnd}, std::pair{language.glues_right, kTermStart}}) {
    Written kept;
    for (const Token& t : tokens) {
      if (t.given || kept.empty() || !(kept.back().marks & edge) || !glues[t.token]) {
        kept.push_back(t);
      }
    }
    tokens.assign(kept.rbegin(), kept.rend());  // The second sweep runs from the right.
  }
  return tokens;
}

// Without a first pass, terms replace the placeholders of the first iteration that predict them
// best. Starting from the terms alone is simpler, but a model seldom trains on so sparse a
// sentence, and a term that it puts at the wrong distance from its neighbours can never move.
//
// `opened` has only placeholders. `score(slot, i)` is the log-probability of `terms.tokens[i]` in
// one of them. The terms keep their order, and maximise the total.
template <class Score>
void place_in_slots(const Text& terms, Text& opened, const Score& score) {
  struct Placement {
    double total = 0;
    std::vector<int> positions;  // one for each token
  };
  const int slots = opened.length(), count = terms.length();
  if (count > slots) throw std::invalid_argument("the terms have too few placeholders");
  std::vector<Placement> best(slots + 1);  // of the terms so far, within the first so many slots
  for (int first = 0, taken; first < count; first = taken) {
    taken = first + 1;
    while (taken < count && !(terms.marks[taken + 1] & kUnplaced)) ++taken;
    const std::vector<Placement> earlier = best;
    for (int end = taken; end <= slots; ++end) {
      const int start = end - (taken - first);
      Placement here = earlier[start];
      for (int slot = start; slot < end; ++slot) {
        here.total += score(slot, 1 + first + slot - start);
        here.positions.push_back(slot + 1);
      }
      best[end] = end == taken || here.total > best[end - 1].total ? here : best[end - 1];
    }
  }
  for (int i = 0; i < count; ++i) {
    opened.tokens[best[slots].positions[i]] = terms.tokens[i + 1];
    opened.marks[best[slots].positions[i]] = terms.marks[i + 1] & ~kUnplaced;
  }
}

}  // namespace levt
