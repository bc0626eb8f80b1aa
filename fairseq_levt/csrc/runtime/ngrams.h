// An interpolated n-gram model. files/ngrams.py builds its table, and defines the keys.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace levt {

struct Ngrams {
  static constexpr int kMostOrder = 6;
  static constexpr uint64_t kMultiplier = 0x9E3779B97F4A7C15;

  const int64_t* keys;   // [count], sorted
  const float* weights;  // [count, 2]: an n-gram's own share, and what it leaves as a context
  int64_t count, order, vocabulary;

  // `history` holds the `order - 1` earlier tokens, the latest first.
  float log_probability(const int64_t* history, int64_t token) const {
    float probability = 1.0f / vocabulary;
    uint64_t context = 0, gram = extended(0, token);
    for (int64_t length = 0; length < order; ++length) {
      if (length > 0) {
        context = extended(context, history[length - 1]);
        gram = extended(gram, history[length - 1]);
      }
      const float* as_context = find(context);
      if (!as_context) break;
      const float* own = find(gram);
      probability = (own ? own[0] : 0) + as_context[1] * probability;
    }
    return std::log(probability);
  }

 private:
  static uint64_t extended(uint64_t key, int64_t token) { return (key + token + 1) * kMultiplier; }

  const float* find(uint64_t key) const {
    // Keys are hashes, and so evenly spread: a key's distance from the wanted one tells how far to
    // go.
    const int64_t wanted = key;
    const double density = count / 0x1p64;
    int64_t low = 0, high = count, at = (double(wanted) + 0x1p63) * density;
    for (int guesses = 0; guesses < 6 && low < high; ++guesses) {
      at = std::clamp(at, low, high - 1);
      if (keys[at] == wanted) return weights + 2 * at;
      keys[at] < wanted ? low = at + 1 : high = at;
      at += int64_t((double(wanted) - double(keys[at])) * density);
    }
    const int64_t* found = std::lower_bound(keys + low, keys + high, wanted);
    return found != keys + high && *found == wanted ? weights + 2 * (found - keys) : nullptr;
  }
};

}  // namespace levt
