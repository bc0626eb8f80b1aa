// What the decoding rules know of the target language, and of the model that writes it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "runtime/elision.h"
#include "runtime/lexicon.h"
#include "runtime/ngrams.h"
#include "runtime/weights.h"

namespace levt {

struct Language {
  int64_t vocabulary;
  // text/subwords/subword_info.py explains these.
  const bool *continues, *glues_left, *glues_right, *may_repeat, *forbidden;
  bool has_first_pass;
  bool can_copy;  // The source has the target's vocabulary.
  std::optional<Ngrams> ngrams;
  std::optional<Lexicon> lexicon;
  std::optional<Elision> elision;  // with a scorer

  explicit Language(const Weights& weights)
      : vocabulary(weights.number("vocabulary")),
        continues(weights.array<bool>("continues", vocabulary)),
        glues_left(weights.array<bool>("glues_left", vocabulary)),
        glues_right(weights.array<bool>("glues_right", vocabulary)),
        may_repeat(weights.array<bool>("may_repeat", vocabulary)),
        forbidden(weights.array<bool>("forbidden", vocabulary)),
        has_first_pass(weights.number("has_first_pass")),
        can_copy(weights.number("can_copy")) {
    if (weights.has("judge.0.bias")) elision.emplace(weights, vocabulary);
    if (!weights.has("ngrams.keys")) return;
    const int64_t count = weights.count<int64_t>("ngrams.keys");
    const int64_t order = std::min<int64_t>(weights.number("ngrams.order"), Ngrams::kMostOrder);
    ngrams = {{weights.array<int64_t>("ngrams.keys", count), count},
              weights.array<float>("ngrams.weights", 2 * count),
              order,
              vocabulary};
    ngrams->keys.index();
    if (!weights.has("lexicon.keys")) return;
    const int64_t words = weights.count<int64_t>("lexicon.keys");
    lexicon = {{weights.array<int64_t>("lexicon.keys", words), words},
               weights.array<int8_t>("lexicon.edges", vocabulary)};
    lexicon->keys.index();
  }

  // Whether two neighbouring tokens belong to different words. Punctuation counts as a word.
  bool parts(int64_t left, int64_t right) const { return !glues_right[left] && !glues_left[right]; }
};

}  // namespace levt
