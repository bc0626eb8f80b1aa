// CTC's prefix beam search (Hannun et al., 2014), with an optional n-gram model and lexicon.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "runtime/flat_map.h"
#include "runtime/lexicon.h"
#include "runtime/ngrams.h"

namespace levt {

// One sentence's lattice, cut down to the blank and the likeliest tokens of each position.
struct SparseLattice {
  const float* blanks;    // [length]
  const int64_t* tokens;  // [length, choices]
  const float* scores;    // [length, choices], highest first
  int64_t length, choices;
};

struct Fusion {
  const Ngrams* ngrams = nullptr;
  float weight = 0, length_bonus = 0;
  const Lexicon* lexicon = nullptr;
  float word_penalty = 0;
};

class PrefixSearch {
 public:
  static constexpr float kHopeless = 8;  // nats below a position's best label

  // The words of `source`, in the target's vocabulary, count as known.
  PrefixSearch(const SparseLattice& lattice, const Fusion& fusion, size_t beam,
               const std::vector<int64_t>& source = {})
      : lattice_(lattice), fusion_(fusion), beam_(beam), prefixes_(1), best_(beam) {
    if (fusion.lexicon) source_words_ = fusion.lexicon->keys_of(source);
  }

  // Writes each result's total to `totals` [beam], best first, and its tokens to its row of `paths`
  // [beam, stride], each at the position that it likeliest starts at. Returns how many there are.
  size_t operator()(float* totals, int64_t* paths, int64_t stride) {
    std::vector<Entry> entries{{0, 0, kImpossible}}, next;
    for (int64_t position = 0; position < lattice_.length; ++position) {
      advance(entries, position, next);
      entries.swap(next);
      keep_best(entries, false);
    }
    keep_best(entries, true);
    for (size_t rank = 0; rank < entries.size(); ++rank) {
      totals[rank] = entries[rank].total;
      // Each prefix chose its position by itself, so they may be out of order.
      std::vector<int> chain;
      for (int at = entries[rank].prefix; at; at = prefixes_[at].parent) chain.push_back(at);
      int64_t latest = lattice_.length - 1;
      for (int at : chain) {
        const Prefix& prefix = prefixes_[at];
        const int64_t position = std::clamp<int64_t>(prefix.position, prefix.size - 1, latest);
        paths[rank * stride + position] = prefix.token;
        latest = position - 1;
      }
    }
    return entries.size();
  }

  // What the n-gram model, the lexicon and the length bonus give a sentence with <s> and </s>.
  float fused(const std::vector<int64_t>& sentence) {
    int prefix = 0;
    for (size_t at = 1; at < sentence.size(); ++at) prefix = child(prefix, sentence[at]);
    return prefixes_[prefix].fused;
  }

  size_t beam() const { return beam_; }

 private:
  static constexpr float kImpossible = -std::numeric_limits<float>::infinity();
  static constexpr float kLogOfTwo = 0.6932f;
  static constexpr int64_t kStart = 0, kEnd = 2;

  struct Prefix {
    int parent = 0, size = 0;
    int64_t token = kStart, position = 0;
    float fused = 0, best_arrival = kImpossible;
    uint64_t word = 0;  // the key of its last word, which may be unfinished
  };

  // What one more token adds to a prefix's fused score, and the key of the last word after it.
  struct Growth {
    float gain;
    uint64_t word;
  };

  // A prefix's alignments so far: those that end in a blank, and those that end in its last token.
  struct Entry {
    int prefix;
    float in_blank, in_token;
    float either = 0, total = 0;  // their sum, and that with the prefix's fused score
  };

  // The highest totals so far at one position. What falls below them all cannot enter the beam.
  class BestTotals {
   public:
    explicit BestTotals(size_t beam) : totals_(beam) {}

    void clear() { std::fill(totals_.begin(), totals_.end(), kImpossible); }

    bool admits(float total) const { return total >= totals_.back(); }

    void add(float total) {
      for (float& other : totals_) {
        const float lower = std::min(other, total);
        other = std::max(other, total), total = lower;
      }
    }

   private:
    std::vector<float> totals_;  // highest first
  };

  static float log_add(float a, float b) {
    const float low = std::min(a, b), high = std::max(a, b);
    return low == kImpossible ? high : high + std::log1p(std::exp(low - high));
  }

  float penalty(uint64_t word) const {
    const bool is_known =
        fusion_.lexicon->keys.find(word) >= 0 ||
        std::binary_search(source_words_.begin(), source_words_.end(), int64_t(word));
    return is_known ? 0 : fusion_.word_penalty;
  }

  // Scores a token by the n-gram model and the lexicon. `history` is as for `log_probability`.
  Growth growth(const Prefix& last, const int64_t* history, int64_t token) const {
    float gain =
        fusion_.weight * fusion_.ngrams->log_probability(history, token) + fusion_.length_bonus;
    if (!fusion_.lexicon) return {gain, 0};
    const bool joins = fusion_.lexicon->joins(last.token, token);
    if (!joins && last.size) gain -= penalty(Lexicon::ended(last.word));
    const uint64_t word = extended(joins ? last.word : 0, token);
    return {gain - penalty(word), word};
  }

  // The prefix `parent` with one more token. Most prefixes of a beam end alike, and share a growth.
  Prefix grown(int parent, int64_t token) {
    const Prefix& last = prefixes_[parent];
    Prefix prefix{parent, last.size + 1, token, 0, last.fused};
    if (!fusion_.ngrams) return prefix;
    int64_t history[Ngrams::kMostOrder];
    uint64_t state = last.word;
    for (int64_t back = 0; back < std::max<int64_t>(1, fusion_.ngrams->order - 1); ++back) {
      state = extended(state, history[back] = prefixes_[parent].token);
      parent = prefixes_[parent].parent;
    }
    const Growth found =
        growths_.get(extended(state, token), [&] { return growth(last, history, token); });
    prefix.fused += found.gain, prefix.word = found.word;
    return prefix;
  }

  int child(int parent, int64_t token) {
    return children_.get(extended(uint64_t(parent) << 32, token), [&] {
      prefixes_.push_back(grown(parent, token));
      return int(prefixes_.size()) - 1;
    });
  }

  // Takes the entries one position further. The first ones of `next` are the same prefixes.
  void advance(const std::vector<Entry>& entries, int64_t position, std::vector<Entry>& next) {
    const int64_t* tokens = lattice_.tokens + position * lattice_.choices;
    const float* scores = lattice_.scores + position * lattice_.choices;
    const float blank = lattice_.blanks[position], floor = std::max(blank, scores[0]) - kHopeless;
    int64_t choices = 0;
    while (choices < lattice_.choices && scores[choices] > floor) ++choices;

    next.clear();
    best_.clear();
    for (const Entry& entry : entries) {
      const Prefix& prefix = prefixes_[entry.prefix];
      const int64_t repeat = std::find(tokens, tokens + choices, prefix.token) - tokens;
      const float in_blank = entry.either + blank;
      const float in_token = repeat < choices ? entry.in_token + scores[repeat] : kImpossible;
      next.push_back({entry.prefix, in_blank, in_token});
      best_.add(std::max(in_blank, in_token) + prefix.fused);
    }
    // The n-gram model and the lexicon can only lower a total.
    const float most_gain = fusion_.ngrams ? fusion_.length_bonus : 0;
    for (const Entry& entry : entries) {
      for (int64_t choice = 0; choice < choices; ++choice) {
        const int64_t token = tokens[choice];
        const Prefix parent = prefixes_[entry.prefix];
        const float before = token == parent.token ? entry.in_blank : entry.either;
        const float arrival = before + scores[choice];
        if (arrival == kImpossible) continue;
        const auto old_end = next.begin() + entries.size();
        const auto old = std::find_if(next.begin(), old_end, [&](const Entry& other) {
          const Prefix& prefix = prefixes_[other.prefix];
          return prefix.token == token && prefix.parent == entry.prefix && prefix.size;
        });
        int longer;
        if (old != old_end) {
          longer = old->prefix;
          old->in_token = log_add(old->in_token, arrival);
        } else if (best_.admits(arrival + parent.fused + most_gain)) {
          longer = child(entry.prefix, token);
          next.push_back({longer, kImpossible, arrival});
          best_.add(arrival + prefixes_[longer].fused);
        } else {
          continue;
        }
        if (arrival > prefixes_[longer].best_arrival) {
          prefixes_[longer].best_arrival = arrival;
          prefixes_[longer].position = position;
        }
      }
    }
  }

  void keep_best(std::vector<Entry>& entries, bool is_end) {
    // Two alignments together are at most twice as likely as the likelier one.
    const auto is_out = [&](const Entry& entry) {
      const float most = std::max(entry.in_blank, entry.in_token) + kLogOfTwo;
      return !is_end && !best_.admits(most + prefixes_[entry.prefix].fused);
    };
    entries.erase(std::remove_if(entries.begin(), entries.end(), is_out), entries.end());
    for (Entry& entry : entries) {
      const float fused = is_end ? grown(entry.prefix, kEnd).fused : prefixes_[entry.prefix].fused;
      entry.either = log_add(entry.in_blank, entry.in_token);
      entry.total = entry.either + fused;
    }
    const size_t kept = std::min(beam_, entries.size());
    std::partial_sort(entries.begin(), entries.begin() + kept, entries.end(),
                      [](const Entry& a, const Entry& b) { return a.total > b.total; });
    entries.resize(kept);
  }

  SparseLattice lattice_;
  Fusion fusion_;
  size_t beam_;
  std::vector<int64_t> source_words_;
  std::vector<Prefix> prefixes_;  // The first is the empty one, and its own parent.
  BestTotals best_;
  FlatMap<int> children_;
  FlatMap<Growth> growths_;
};

}  // namespace levt
