// The weights of a Levenshtein Transformer. The torch twin is models/levenshtein/network.py.
#pragma once

#include "runtime/weights.h"
#include "runtime/words.h"

namespace levt {

constexpr int kMostInsertions = 255, kUpsampling = 2;

struct LevenshteinNetwork : Network {
  Route deletion_route, placeholder_route, token_route, first_pass_route{};
  Linear deletion_head, placeholder_head, upsample;
  Vocabulary vocabulary;

  explicit LevenshteinNetwork(const Weights& weights)
      : Network(weights),
        deletion_route(Route::named(weights, "deletion_route")),
        placeholder_route(Route::named(weights, "placeholder_route")),
        token_route(Route::named(weights, "token_route")),
        deletion_head(weights, "deletion_head", decoder.width, 2),
        placeholder_head(weights, "placeholder_head", 2 * decoder.width, kMostInsertions + 1),
        vocabulary(weights, *this) {
    if (!weights.number("has_first_pass")) return;
    first_pass_route = Route::named(weights, "first_pass_route");
    upsample = Linear(weights, "upsample", decoder.width, kUpsampling * decoder.width);
  }
};

}  // namespace levt
