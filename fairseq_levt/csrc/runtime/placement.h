// Writes a prefix and terms into a lattice's best path. The reference is first_pass/placement.py.
#pragma once

#include <optional>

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

struct Spelling {
  const bool *continues, *glues_left, *glues_right;
};

// Each given token's position, by Viterbi over how many are placed. A row of `regrets` holds what
// it costs at one position to take the blank, and then each given token.
inline std::optional<std::vector<int>> cheapest_positions(const std::vector<char>& tied,
                                                          const Floats& regrets) {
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
  std::vector<int> positions(count);
  for (int position = length - 1, placed = count; placed; --position) {
    if (arrived[position * (count + 1) + placed]) positions[--placed] = position;
  }
  return positions;
}

// `path` has, for each position, the token that starts there or the blank. False if they do not
// fit.
inline bool place(const Written& given, const Floats& regrets, const Spelling& spelling,
                  Written& path) {
  std::vector<char> tied;
  for (const Token& t : given) {
    const bool starts_term = t.marks & (kTermStart | kUnplaced);
    tied.push_back((t.marks & kJoined) || (!starts_term && spelling.continues[t.token]));
  }
  const auto positions = cheapest_positions(tied, regrets);
  if (!positions) return false;
  for (size_t i = 0; i < given.size(); ++i) {
    const int position = (*positions)[i], last = std::min<int>(position + 1, path.size() - 1);
    for (int at = i ? (*positions)[i - 1] + 1 : 0; tied[i] && at < position; ++at) {
      path[at].token = kBlank;
    }
    for (int beside = std::max(position - 1, 0); beside <= last; ++beside) {
      if (!path[beside].given && path[beside].token == given[i].token) path[beside].token = kBlank;
    }
    path[position] = given[i];
    path[position].marks &= ~kUnplaced;
  }
  return true;
}

// The path's tokens, less its last ones beyond the limit, and any that would stick to a term.
inline Written within_limit(const Written& path, int64_t limit, const Spelling& spelling) {
  int64_t room = limit - std::count_if(path.begin(), path.end(), [](auto& t) { return t.given; });
  Written tokens;
  for (const Token& t : path) {
    if (t.given || (t.token != kBlank && room-- > 0)) tokens.push_back(t);
  }
  for (const auto& [glues, edge] :
       {std::pair{spelling.glues_left, kTermEnd}, std::pair{spelling.glues_right, kTermStart}}) {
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
