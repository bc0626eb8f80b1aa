// CTC's prefix beam search (Hannun et al., 2014), with an optional n-gram model.
#pragma once

#include <limits>
#include <unordered_map>
#include <vector>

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
};

class PrefixSearch {
 public:
  static constexpr float kHopeless = 8;  // nats below a position's best label

  PrefixSearch(const SparseLattice& lattice, const Fusion& fusion, size_t beam)
      : lattice_(lattice), fusion_(fusion), beam_(beam), prefixes_(1) {}

  // Writes each result's total to `totals` [beam], best first, and its tokens to its row of `paths`
  // [beam, stride], each at the position that it likeliest starts at. Returns how many there are.
  size_t operator()(float* totals, int64_t* paths, int64_t stride) {
    std::vector<Entry> entries{{0, 0, kImpossible, 0}};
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
    int64_t entered_at = -1;  // the last position that has an entry for it
    size_t entry = 0;
  };

  // A prefix's alignments so far: those that end in a blank, and those that end in its last token.
  struct Entry {
    int prefix;
    float in_blank, in_token, total;
  };

  static float log_add(float a, float b) {
    const float low = std::min(a, b), high = std::max(a, b);
    return low == kImpossible ? high : high + std::log1p(std::exp(low - high));
  }

  float fused_score(int prefix, int64_t token) const {
    if (!fusion_.ngrams) return 0;
    int64_t history[Ngrams::kMostOrder];
    for (int64_t& earlier : history) {
      earlier = prefixes_[prefix].token;
      prefix = prefixes_[prefix].parent;
    }
    return fusion_.weight * fusion_.ngrams->log_probability(history, token) + fusion_.length_bonus;
  }

  int child(int parent, int64_t token) {
    const auto [found, is_new] =
        children_.try_emplace(int64_t{parent} << 32 | token, prefixes_.size());
    if (is_new) {
      const float fused = prefixes_[parent].fused + fused_score(parent, token);
      prefixes_.push_back({parent, prefixes_[parent].size + 1, token, 0, fused});
    }
    return found->second;
  }

  std::vector<Entry> advance(const std::vector<Entry>& entries, int64_t position) {
    std::vector<Entry> next;
    const auto entry_of = [&](int index) -> Entry& {
      Prefix& prefix = prefixes_[index];
      if (prefix.entered_at != position) {
        prefix.entered_at = position;
        prefix.entry = next.size();
        next.push_back({index, kImpossible, kImpossible, 0});
      }
      return next[prefix.entry];
    };
    const int64_t* tokens = lattice_.tokens + position * lattice_.choices;
    const float* scores = lattice_.scores + position * lattice_.choices;
    const float blank = lattice_.blanks[position], floor = std::max(blank, scores[0]) - kHopeless;
    for (const Entry& entry : entries) {
      const float either = log_add(entry.in_blank, entry.in_token);
      entry_of(entry.prefix).in_blank = either + blank;
      for (int64_t choice = 0; choice < lattice_.choices && scores[choice] > floor; ++choice) {
        const bool repeats = tokens[choice] == prefixes_[entry.prefix].token;
        if (repeats) {
          Entry& same = entry_of(entry.prefix);
          same.in_token = log_add(same.in_token, entry.in_token + scores[choice]);
        }
        const float arrival = (repeats ? entry.in_blank : either) + scores[choice];
        if (arrival == kImpossible) continue;
        const int longer = child(entry.prefix, tokens[choice]);
        Entry& grown = entry_of(longer);
        grown.in_token = log_add(grown.in_token, arrival);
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
      entry.total = log_add(entry.in_blank, entry.in_token) + prefixes_[entry.prefix].fused;
      if (is_end) entry.total += fused_score(entry.prefix, kEnd);
    }
    const size_t kept = std::min(beam_, entries.size());
    std::partial_sort(entries.begin(), entries.begin() + kept, entries.end(),
                      [](const Entry& a, const Entry& b) { return a.total > b.total; });
    entries.resize(kept);
  }

  SparseLattice lattice_;
  Fusion fusion_;
  size_t beam_;
  std::vector<Prefix> prefixes_;  // The first is the empty one, and its own parent.
  std::unordered_map<int64_t, int> children_;
};

}  // namespace levt
