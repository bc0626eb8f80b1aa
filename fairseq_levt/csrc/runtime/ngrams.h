// An interpolated n-gram model. files/ngrams.py builds its table, and defines the keys.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

namespace levt {

// The key of a sequence of tokens, with one more.
inline uint64_t extended(uint64_t key, int64_t token) {
  return (key + token + 1) * 0x9E3779B97F4A7C15;
}

struct SortedKeys {
  const int64_t* keys;
  int64_t count;

  // Returns the key's index, or -1. Keys are hashes, and so evenly spread: a key's distance from
  // the wanted one tells how far to go.
  int64_t find(uint64_t key) const {
    const int64_t wanted = key;
    const double density = count / 0x1p64;
    int64_t low = 0, high = count, at = (double(wanted) + 0x1p63) * density;
    for (int guesses = 0; guesses < 6 && low < high; ++guesses) {
      at = std::clamp(at, low, high - 1);
      if (keys[at] == wanted) return at;
      keys[at] < wanted ? low = at + 1 : high = at;
      at += int64_t((double(wanted) - double(keys[at])) * density);
    }
    const int64_t* found = std::lower_bound(keys + low, keys + high, wanted);
    return found != keys + high && *found == wanted ? found - keys : -1;
  }
};

struct Ngrams {
  static constexpr int kMostOrder = 6;

  SortedKeys keys;
  const float* weights;  // [keys, 2]: an n-gram's own share, and what it leaves as a context
  int64_t order, vocabulary;

  // `history` holds the `order - 1` earlier tokens, the latest first.
  float log_probability(const int64_t* history, int64_t token) const {
    float probability = 1.0f / vocabulary;
    uint64_t context = 0, gram = extended(0, token);
    for (int64_t length = 0; length < order; ++length) {
      if (length > 0) {
        context = extended(context, history[length - 1]);
        gram = extended(gram, history[length - 1]);
      }
      const int64_t as_context = keys.find(context);
      if (as_context < 0) break;
      const int64_t own = keys.find(gram);
      probability = (own < 0 ? 0 : weights[2 * own]) + weights[2 * as_context + 1] * probability;
    }
    return std::log(probability);
  }
};

}  // namespace levt
