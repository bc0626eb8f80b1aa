// The edits that are proposed for a sentence. Each is of whole words.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

#include "runtime/language.h"
#include "runtime/linear.h"
#include "runtime/records.h"
#include "runtime/review.h"
#include "runtime/transformer.h"

namespace levt {

constexpr int kWindow = 4;  // So many tokens after an edit are scored to screen it.

inline float sum(const Floats& scores, size_t begin = 0, size_t end = SIZE_MAX) {
  const auto last = scores.begin() + std::min(end, scores.size());
  return std::accumulate(scores.begin() + begin, last, 0.0f);
}

inline Tokens applied(const Proposal& p, const Tokens& sentence) {
  Tokens edited(sentence.begin(), sentence.begin() + p.begin);
  edited.insert(edited.end(), p.tokens.begin(), p.tokens.end());
  edited.insert(edited.end(), sentence.begin() + p.end, sentence.end());
  return edited;
}

// Whether one word ends before this position, and another starts.
inline bool is_edge(const Tokens& sentence, size_t at, const Language& language) {
  return at == 1 || at + 1 == sentence.size() || language.parts(sentence[at - 1], sentence[at]);
}

// The edges from `begin` to `end`, both included.
inline std::vector<size_t> edges(const Tokens& sentence, size_t begin, size_t end,
                                 const Language& language) {
  std::vector<size_t> found;
  for (size_t at = begin; at <= end; ++at) {
    if (is_edge(sentence, at, language)) found.push_back(at);
  }
  return found;
}

// The one edit that turns a sentence into another.
inline Proposal difference(const Tokens& old, const Tokens& edited, const Language& language) {
  const size_t shorter = std::min(old.size(), edited.size());
  size_t begin = 1, kept = 1;
  while (begin + 1 < shorter && old[begin] == edited[begin]) ++begin;
  while (!is_edge(old, begin, language) || !is_edge(edited, begin, language)) --begin;
  while (begin + kept < shorter && old.rbegin()[kept] == edited.rbegin()[kept]) ++kept;
  while (!is_edge(old, old.size() - kept, language) ||
         !is_edge(edited, edited.size() - kept, language)) {
    --kept;
  }
  const Tokens tokens(edited.begin() + begin, edited.end() - kept);
  return {int64_t(begin), int64_t(old.size() - kept), tokens};
}

// The fewest deletions and insertions of words that turn a sentence into another.
inline std::vector<Change> word_changes(const Tokens& old, const Tokens& edited,
                                        const Language& language) {
  const Proposal whole = difference(old, edited, language);
  const auto left = edges(old, whole.begin, whole.end, language);
  const auto right = edges(edited, whole.begin, whole.begin + whole.tokens.size(), language);
  const size_t rows = left.size() - 1, columns = right.size() - 1;
  const auto is_same = [&](size_t i, size_t j) {
    return i < rows && j < columns &&
           std::equal(&old[left[i]], &old[left[i + 1]], &edited[right[j]], &edited[right[j + 1]]);
  };
  // The longest common subsequence of the words from i on, and those from j on.
  std::vector<std::vector<int>> common(rows + 1, std::vector<int>(columns + 1));
  for (size_t i = rows; i-- > 0;) {
    for (size_t j = columns; j-- > 0;) {
      const int without = std::max(common[i + 1][j], common[i][j + 1]);
      common[i][j] = is_same(i, j) ? common[i + 1][j + 1] + 1 : without;
    }
  }
  std::vector<Change> changes;
  for (size_t i = 0, j = 0; i < rows || j < columns; ++i, ++j) {
    const size_t old_begin = left[i], new_begin = right[j];
    while ((i < rows || j < columns) && !is_same(i, j)) {
      ++(j == columns || (i < rows && common[i + 1][j] >= common[i][j + 1]) ? i : j);
    }
    if (left[i] > old_begin || right[j] > new_begin) {
      changes.push_back({old_begin, left[i], new_begin, right[j]});
    }
  }
  return changes;
}

// Proposes each short difference from another sentence, alone and together with the next one.
inline void propose_from(const Tokens& other, const Tokens& sentence, const Language& language,
                         std::vector<Proposal>& proposals) {
  constexpr size_t kMostWords = 5;
  const std::vector<Change> changes = word_changes(sentence, other, language);
  for (size_t first = 0; first < changes.size(); ++first) {
    for (size_t last = first; last < std::min(first + 2, changes.size()); ++last) {
      const Change &a = changes[first], &b = changes[last];
      const size_t words = std::max(edges(sentence, a.old_begin, b.old_end, language).size(),
                                    edges(other, a.new_begin, b.new_end, language).size());
      if (words - 1 > kMostWords) continue;
      const Tokens tokens(&other[a.new_begin], &other[b.new_end]);
      proposals.push_back({int64_t(a.old_begin), int64_t(b.old_end), tokens});
    }
  }
}

// Proposes `tokens` at `begin`, in the place of what lies before each of the next `count` edges.
inline void propose_at(int64_t begin, const Tokens& tokens, int count, const Tokens& sentence,
                       const Language& language, std::vector<Proposal>& proposals) {
  for (int64_t end = begin; end < int64_t(sentence.size()) && count > 0; ++end) {
    if (!is_edge(sentence, end, language)) continue;
    proposals.push_back({begin, end, tokens});
    --count;
  }
}

// Whether changes leave the terms and the prefix whole, and write only what may be written.
inline bool is_allowed(const std::vector<Change>& changes, const Text& text, const Tokens& edited,
                       const Language& language) {
  return std::none_of(changes.begin(), changes.end(), [&](const Change& c) {
    const auto is_locked = [](int64_t marks) { return marks & kLocked; };
    const auto is_unwritable = [&](int64_t t) { return t == kUnk || language.forbidden[t]; };
    return std::any_of(&text.marks[c.old_begin], &text.marks[c.old_end], is_locked) ||
           (text.marks[c.old_end] & kJoined) ||
           std::any_of(&edited[c.new_begin], &edited[c.new_end], is_unwritable) ||
           (c.new_begin == 1 && edited.size() > 2 && language.glues_left[edited[1]]);
  });
}

// Takes a value for each token through some changes. A new token gets `fresh`.
template <class Values>
void carry(Values& values, const std::vector<Change>& changes, typename Values::value_type fresh) {
  for (auto c = changes.rbegin(); c != changes.rend(); ++c) {
    values.erase(values.begin() + c->old_begin, values.begin() + c->old_end);
    values.insert(values.begin() + c->old_begin, c->new_end - c->new_begin, fresh);
  }
}

}  // namespace levt
