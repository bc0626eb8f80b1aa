// An interpolated n-gram model. files/ngrams.py builds its table, and defines the keys.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

namespace levt {

// The key of a sequence of tokens, with one more.
inline uint64_t extended(uint64_t key, int64_t token) {
  return (key + token + 1) * 0x9E3779B97F4A7C15;
}

// Keys are hashes, and so evenly spread: a key's value tells about where it lies.
class SortedKeys {
 public:
  SortedKeys(const int64_t* keys, int64_t count) : keys_(keys), count_(count) {}

  // Notes where each small range of values starts. This reads all keys once, and then saves most
  // of a search's trips to main memory.
  void index() {
    while (shift_ > 1 && (kKeysInRange << (64 - shift_)) < count_) --shift_;
    starts_.assign((size_t{1} << (64 - shift_)) + 1, 0);
    for (int64_t at = 0; at < count_; ++at) ++starts_[range_of(keys_[at]) + 1];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  }

  // Returns the key's index, or -1.
  int64_t find(uint64_t key) const {
    const int64_t wanted = key;
    int64_t low = 0, high = count_;
    if (!starts_.empty()) low = starts_[range_of(wanted)], high = starts_[range_of(wanted) + 1];
    // No branch depends on a key, so several searches can wait for memory at once.
    const int64_t* first = keys_ + low;
    for (int64_t size = high - low; size > 1; size -= size / 2) {
      first += first[size / 2] <= wanted ? size / 2 : 0;
    }
    return low < high && *first == wanted ? first - keys_ : -1;
  }

 private:
  static constexpr int64_t kKeysInRange = 8;

  uint64_t range_of(int64_t key) const { return (uint64_t(key) ^ uint64_t{1} << 63) >> shift_; }

  const int64_t* keys_;
  int64_t count_;
  int shift_ = 63;
  std::vector<uint32_t> starts_;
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
