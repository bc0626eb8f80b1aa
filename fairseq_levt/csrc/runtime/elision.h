// Edits at an apostrophe, as between `est` and `n'est`. The word after it changes its first token.
#pragma once

#include <cstdint>
#include <optional>

#include "runtime/records.h"
#include "runtime/transformer.h"
#include "runtime/weights.h"

namespace levt {

class Elision {
 public:
  Elision(const Weights& weights, int64_t vocabulary)
      : vocabulary_(vocabulary),
        is_apostrophe_(weights.array<bool>("is_apostrophe", vocabulary)),
        elided_(weights.array<int64_t>("elided", 2 * vocabulary)),
        respaced_(weights.array<int64_t>("respaced", kPieces * vocabulary)) {}

  bool is_apostrophe(int64_t token) const { return is_apostrophe_[token]; }

  // What is left of a word before an apostrophe, or <s> if it cannot be elided.
  int64_t stem(int64_t token) const {
    return is_token(elided_[2 * token]) ? elided_[2 * token] : kBos;
  }

  // The same edit, with its last word elided.
  std::optional<Proposal> elided(const Tokens& sentence, Proposal p) const {
    if (p.tokens.empty()) return {};
    const int64_t* pieces = elided_ + 2 * p.tokens.back();
    if (!is_token(pieces[0]) || !is_token(pieces[1])) return {};
    p.tokens.back() = pieces[0];
    p.tokens.push_back(pieces[1]);
    return fitted(sentence, p.begin, p.end, p.tokens);
  }

  // Puts `tokens` in the place of those from `begin` to `end`, and fits the next token to them.
  std::optional<Proposal> fitted(const Tokens& sentence, int64_t begin, int64_t end,
                                 Tokens tokens) const {
    const bool elides = !tokens.empty() && is_apostrophe(tokens.back());
    if (elides == is_apostrophe(sentence[end - 1])) return Proposal{begin, end, tokens};
    const int64_t* next = respaced_ + kPieces * sentence[end];
    if (!is_token(*next)) return {};
    for (int piece = 0; piece < kPieces && is_token(next[piece]); ++piece)
      tokens.push_back(next[piece]);
    return Proposal{begin, end + 1, tokens};
  }

 private:
  static constexpr int kPieces = 3;

  bool is_token(int64_t token) const { return token > kUnk && token < vocabulary_; }

  int64_t vocabulary_;
  // text/subwords/elision.py explains these.
  const bool* is_apostrophe_;
  const int64_t *elided_, *respaced_;
};

}  // namespace levt
