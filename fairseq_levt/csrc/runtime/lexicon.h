// The words that a search may write without a penalty. files/lexicon.py builds the table.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "runtime/ngrams.h"

namespace levt {

// A word is a run of tokens whose letters touch. Its key grows with each token, so the key of a
// word's first tokens can be looked up before the word is finished.
struct Lexicon {
  static constexpr int8_t kStartsInLetter = 1, kEndsInLetter = 2;

  SortedKeys keys;       // of each known word's beginnings, and of the word with its end
  const int8_t* edges;  // [vocabulary]

  bool joins(int64_t left, int64_t right) const {
    return (edges[left] & kEndsInLetter) && (edges[right] & kStartsInLetter);
  }

  static uint64_t ended(uint64_t word) { return extended(word, -1); }

  // The sorted and distinct keys of a sentence's words that are not listed. A token without
  // letters at its ends is no word.
  std::vector<int64_t> unknown(const std::vector<int64_t>& tokens) const {
    std::vector<int64_t> found;
    uint64_t word = 0;
    for (size_t at = 0; at < tokens.size(); ++at) {
      word = extended(word, tokens[at]);
      if (at + 1 < tokens.size() && joins(tokens[at], tokens[at + 1])) continue;
      if (edges[tokens[at]] && keys.find(ended(word)) < 0) found.push_back(ended(word));
      word = 0;
    }
    std::sort(found.begin(), found.end());
    found.erase(std::unique(found.begin(), found.end()), found.end());
    return found;
  }

  // The sorted keys of the words of one sentence.
  std::vector<int64_t> keys_of(const std::vector<int64_t>& tokens) const {
    std::vector<int64_t> found;
    uint64_t word = 0;
    for (size_t at = 0; at < tokens.size(); ++at) {
      found.push_back(word = extended(word, tokens[at]));
      if (at + 1 < tokens.size() && joins(tokens[at], tokens[at + 1])) continue;
      found.push_back(ended(word));
      word = 0;
    }
    std::sort(found.begin(), found.end());
    return found;
  }
};

}  // namespace levt
