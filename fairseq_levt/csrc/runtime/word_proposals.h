// Proposes edits of a draft from the words that its first pass wants, whatever their order. A
// person's wording is often too far from the first pass's for the two to be aligned.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "runtime/job.h"
#include "runtime/language.h"
#include "runtime/proposals.h"
#include "runtime/records.h"

namespace levt {

class WordProposals {
 public:
  WordProposals(Job& job, const Language& language)
      : job_(job), language_(language), elision_(*language.elision), draft_(job.s->tokens) {
    if (!job.lattice) return;
    for (const Word& word : words(job.alternatives[0])) {
      if (lacks(draft_, word)) lacking_.push_back(word);
    }
  }

  // Puts a lacking word in the place of an unwanted one, or inserts it if it is short. Also
  // deletes two short unwanted words near each other, such as `ne … pas`.
  void propose() {
    const std::vector<Word> own = words(draft_);
    for (size_t number = 0; number < own.size(); ++number) {
      const Word& word = own[number];
      for (const Word& other : lacking_) {
        if (std::fabs(word.place - other.place) > kNear) continue;
        if (other.is_elided != word.is_elided) continue;
        if (is_unwanted(word)) add(draft_, word.begin, word.end, other.tokens);
        if (other.is_short) add(draft_, word.begin, word.begin, other.tokens);
      }
      if (!word.is_short || !is_unwanted(word)) continue;
      const auto deletion = elision_.fitted(draft_, word.begin, word.end, {});
      for (size_t first = number - std::min(number, kReach); deletion && first < number; ++first) {
        if (!own[first].is_short || !is_unwanted(own[first])) continue;
        add(applied(*deletion, draft_), own[first].begin, own[first].end, {});
      }
    }
  }

  // If an edit adds a short lacking word, also inserts the next one, a few words later.
  void propose_after(const Proposal& p) {
    const Tokens edited = applied(p, draft_);
    const int64_t growth = edited.size() - draft_.size();
    for (size_t first = 0; growth > 0 && growth <= 3 && first < lacking_.size(); ++first) {
      const Tokens& half = lacking_[first].tokens;
      const bool is_added =
          !lacks(edited, lacking_[first]) || p.tokens[0] == elision_.stem(half[0]);
      if (!lacking_[first].is_short || !is_added) continue;
      auto places = edges(edited, p.begin + p.tokens.size(), edited.size() - 1, language_);
      places.resize(std::min(places.size(), kReach));
      for (size_t second = first + 1; second < lacking_.size(); ++second) {
        const Word& word = lacking_[second];
        if (!word.is_short || word.is_elided || word.begin > lacking_[first].begin + 7) continue;
        for (size_t at : places) add(edited, at, at, word.tokens);
      }
    }
  }

 private:
  static constexpr size_t kReach = 3;  // the most words from one half of a pair to the other
  static constexpr float kNear =
      0.3f;  // the farthest that a word moves, as a share of the sentence
  static constexpr float kSure = -1.5f, kUnwanted = -3;  // support in the first pass

  // An apostrophe ends a word here.
  struct Word {
    int64_t begin, end;
    Tokens tokens;
    float place;     // from 0 to 1
    bool is_short;   // It is one token, apart from an apostrophe.
    bool is_elided;  // It follows an apostrophe.
  };

  std::vector<Word> words(const Tokens& sentence) const {
    std::vector<Word> found;
    for (int64_t begin = 1, end = 2; end < int64_t(sentence.size()); ++end) {
      const bool elides = elision_.is_apostrophe(sentence[end - 1]);
      if (!elides && !is_edge(sentence, end, language_)) continue;
      found.push_back({begin, end, Tokens(&sentence[begin], &sentence[end]),
                       float(begin) / sentence.size(), end - begin <= 1 + elides,
                       elision_.is_apostrophe(sentence[begin - 1])});
      begin = end;
    }
    return found;
  }

  // Whether the first pass is sure of a word of its own, and a sentence has it less often.
  bool lacks(const Tokens& sentence, const Word& word) const {
    const auto count = [&](const Tokens& in) {
      int found = 0;
      for (size_t at = 0; at + word.tokens.size() <= in.size(); ++at) {
        found += std::equal(word.tokens.begin(), word.tokens.end(), &in[at]);
      }
      return found;
    };
    return job_.support(word.tokens[0]) > kSure && count(sentence) < count(job_.alternatives[0]);
  }

  bool is_unwanted(const Word& word) const {
    return std::any_of(word.tokens.begin(), word.tokens.end(),
                       [&](int64_t token) { return job_.support(token) < kUnwanted; });
  }

  // Proposes the draft's difference from a `sentence` with this edit.
  void add(const Tokens& sentence, int64_t begin, int64_t end, const Tokens& tokens) {
    if (const auto p = elision_.fitted(sentence, begin, end, tokens)) {
      job_.proposals.push_back(difference(draft_, applied(*p, sentence), language_));
    }
  }

  Job& job_;
  const Language& language_;
  const Elision& elision_;
  const Tokens& draft_;
  std::vector<Word> lacking_;  // in the first pass's order
};

}  // namespace levt
