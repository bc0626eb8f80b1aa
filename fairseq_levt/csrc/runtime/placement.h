// Writes a prefix and terms into a lattice's path. The reference is
// decoding/levenshtein/first_pass/placement.py.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/linear.h"
#include "runtime/transformer.h"

namespace levt {

constexpr int64_t kBlank = kPad;
constexpr int64_t kLocked = 1, kJoined = 2, kTermStart = 4, kTermEnd = 8, kDrafted = 16;
constexpr int64_t kUnplaced = 32;

struct Token {
  int64_t token;
  float score;
  int64_t marks = 0;
  bool given = false;
};

using Written = std::vector<Token>;

// A way through a lattice.
struct Path {
  Written labels;   // for each position, the token that starts there, or the blank
  Floats regrets;   // for each position, what it costs to take the blank, and then each given token
  float total = 0;  // what a search ranks it by
};

struct SubwordInfo {
  const bool *continues, *glues_left, *glues_right;
};

// Each given token's position, by Viterbi over how many are placed. Their cost is taken off the
// path's total.
inline std::optional<std::vector<int>> cheapest_positions(const std::vector<char>& tied,
                                                          Path& path) {
  const Floats& regrets = path.regrets;
  const int count = tied.size(), length = regrets.size() / (count + 1);
  if (count > length) return std::nullopt;
  std::vector<double> best(count + 1, INFINITY);
  std::vector<char> arrived(regrets.size());
  best[0] = 0;
  for (int position = 0; position < length; ++position) {
    const float* costs = &regrets[position * (count + 1)];
    for (int placed = std::min(count, position + 1); placed >= 0; --placed) {
      if (placed < count && tied[placed]) best[placed] += std::min(costs[0], costs[placed]);
      if (placed && best[placed - 1] + costs[placed] < best[placed]) {
        best[placed] = best[placed - 1] + costs[placed];
        arrived[position * (count + 1) + placed] = true;
      }
    }
  }
  if (!(best[count] < INFINITY)) return std::nullopt;
  path.total -= best[count];
  std::vector<int> positions(count);
  for (int position = length - 1, placed = count; placed; --position) {
    if (arrived[position * (count + 1) + placed]) positions[--placed] = position;
  }
  return positions;
}

// Writes the given tokens into the path. False if they do not fit.
inline bool place(const Written& given, const SubwordInfo& subwords, Path& path) {
  if (given.empty()) return true;
  Written& labels = path.labels;
  std::vector<char> tied;
  for (const Token& t : given) {
    const bool starts_term = t.marks & (kTermStart | kUnplaced);
    tied.push_back((t.marks & kJoined) || (!starts_term && subwords.continues[t.token]));
  }
  const auto positions = cheapest_positions(tied, path);
  if (!positions) return false;
  for (size_t i = 0; i < given.size(); ++i) {
    const int position = (*positions)[i], last = std::min<int>(position + 1, labels.size() - 1);
    for (int at = i ? (*positions)[i - 1] + 1 : 0; tied[i] && at < position; ++at) {
      labels[at].token = kBlank;
    }
    for (int beside = std::max(position - 1, 0); beside <= last; ++beside) {
      Token& label = labels[beside];
      if (!label.given && label.token == given[i].token) label.token = kBlank;
    }
    labels[position] = given[i];
    labels[position].marks &= ~kUnplaced;
  }
  return true;
}

// The path's tokens, less its last ones beyond the limit, and any that would stick to a term.
inline Written within_limit(const Written& path, int64_t limit, const SubwordInfo& subwords) {
  int64_t room = limit - std::count_if(path.begin(), path.end(), [](auto& t) { return t.given; });
  Written tokens;
  for (const Token& t : path) {
    if (t.given || (t.token != kBlank && room-- > 0)) tokens.push_back(t);
  }
  for (const auto& [glues, edge] :
       {std::pair{subwords.glues_left, kTermEnd}, std::pair{subwords.glues_right, kTermStart}}) {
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

}  // namespace levt
