// CTC's prefix beam search (Hannun et al., 2014), with an optional n-gram model and lexicon.
#pragma once

#include <limits>
#include <queue>
#include <unordered_map>
#include <vector>

#include "runtime/lexicon.h"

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
      : lattice_(lattice), fusion_(fusion), beam_(beam), prefixes_(1) {
    if (fusion.lexicon) source_words_ = fusion.lexicon->keys_of(source);
  }

  // Writes each result's total to `totals` [beam], best first, and its tokens to its row of `paths`
  // [beam, stride], each at the position that it likeliest starts at. Returns how many there are.
  size_t operator()(float* totals, int64_t* paths, int64_t stride) {
    std::vector<Entry> entries{{0, 0, kImpossible}};
    for (int64_t position = 0; position < lattice_.length; ++position) {
      entries = advance(entries, position);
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

 private:
  static constexpr float kImpossible = -std::numeric_limits<float>::infinity();
  static constexpr int64_t kStart = 0, kEnd = 2;

  struct Prefix {
    int parent = 0, size = 0;
    int64_t token = kStart, position = 0;
    float fused = 0, best_arrival = kImpossible;
    uint64_t word = 0;  // the key of its last word, which may be unfinished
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
    explicit BestTotals(size_t beam) : beam_(beam) {}

    bool admits(float total) const { return totals_.size() < beam_ || total >= totals_.top(); }

    void add(float total) {
      totals_.push(total);
      if (totals_.size() > beam_) totals_.pop();
    }

   private:
    size_t beam_;
    std::priority_queue<float, std::vector<float>, std::greater<float>> totals_;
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

  // The prefix `parent` with one more token, scored by the n-gram model and the lexicon.
  Prefix grown(int parent, int64_t token) const {
    const Prefix& last = prefixes_[parent];
    Prefix prefix{parent, last.size + 1, token, 0, last.fused};
    if (!fusion_.ngrams) return prefix;
    int64_t history[Ngrams::kMostOrder];
    for (int64_t& earlier : history) {
      earlier = prefixes_[parent].token;
      parent = prefixes_[parent].parent;
    }
    prefix.fused +=
        fusion_.weight * fusion_.ngrams->log_probability(history, token) + fusion_.length_bonus;
    if (!fusion_.lexicon) return prefix;
    const bool joins = fusion_.lexicon->joins(last.token, token);
    if (!joins && last.size) prefix.fused -= penalty(Lexicon::ended(last.word));
    prefix.word = extended(joins ? last.word : 0, token);
    prefix.fused -= penalty(prefix.word);
    return prefix;
  }

  int child(int parent, int64_t token) {
    const auto [found, is_new] =
        children_.try_emplace(int64_t{parent} << 32 | token, prefixes_.size());
    if (is_new) prefixes_.push_back(grown(parent, token));
    return found->second;
  }

  // Takes the entries one position further. The first ones of the result are the same prefixes.
  std::vector<Entry> advance(const std::vector<Entry>& entries, int64_t position) {
    const int64_t* tokens = lattice_.tokens + position * lattice_.choices;
    const float* scores = lattice_.scores + position * lattice_.choices;
    const float blank = lattice_.blanks[position], floor = std::max(blank, scores[0]) - kHopeless;
    int64_t choices = 0;
    while (choices < lattice_.choices && scores[choices] > floor) ++choices;

    std::vector<Entry> next;
    BestTotals best(beam_);
    for (const Entry& entry : entries) {
      const Prefix& prefix = prefixes_[entry.prefix];
      const int64_t repeat = std::find(tokens, tokens + choices, prefix.token) - tokens;
      const float in_blank = entry.either + blank;
      const float in_token = repeat < choices ? entry.in_token + scores[repeat] : kImpossible;
      next.push_back({entry.prefix, in_blank, in_token});
      best.add(std::max(in_blank, in_token) + prefix.fused);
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
        } else if (best.admits(arrival + parent.fused + most_gain)) {
          longer = child(entry.prefix, token);
          next.push_back({longer, kImpossible, arrival});
          best.add(arrival + prefixes_[longer].fused);
        } else {
          continue;
        }
        if (arrival > prefixes_[longer].best_arrival) {
          prefixes_[longer].best_arrival = arrival;
          prefixes_[longer].position = position;
        }
      }
    }
    return next;
  }

  void keep_best(std::vector<Entry>& entries, bool is_end) const {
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
  std::unordered_map<int64_t, int> children_;
};

}  // namespace levt
