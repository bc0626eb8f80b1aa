// What a first pass says about any sentence, whether or not it would write it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "runtime/prefix_search.h"
#include "runtime/transformer.h"

namespace levt {

class LatticeScores {
 public:
  static constexpr float kUnlisted = -10;  // for a token that a position does not offer

  explicit LatticeScores(const SparseLattice& lattice) : unlisted_(lattice.length, exp(kUnlisted)) {
    for (int64_t at = 0; at < lattice.length; ++at) {
      const float* scores = lattice.scores + at * lattice.choices;
      const float floor = std::max(lattice.blanks[at], scores[0]) - PrefixSearch::kHopeless;
      blanks_.push_back(exp(std::max(lattice.blanks[at], kUnlisted)));
      for (int64_t choice = 0; choice < lattice.choices && scores[choice] > floor; ++choice) {
        const int64_t token = lattice.tokens[at * lattice.choices + choice];
        columns_.try_emplace(token, unlisted_).first->second[at] = exp(scores[choice]);
        float& highest = supports_.try_emplace(token, kUnlisted).first->second;
        highest = std::max(highest, scores[choice]);
      }
    }
  }

  // CTC's log-probability of a sentence, which has <s> and </s>.
  float log_probability(const Tokens& sentence) const {
    // For each position, the probability of the tokens so far, if it ends in one or in a blank.
    const size_t length = blanks_.size();
    Column in_token(length + 1), in_blank(length + 1, 1);
    for (size_t at = 0; at < length; ++at) in_blank[at + 1] = in_blank[at] * blanks_[at];
    double log_scale = 0, scale = 1;
    for (size_t i = 1; i + 1 < sentence.size(); ++i) {
      const Column& own = column(sentence[i]);
      const bool repeats = sentence[i] == sentence[i - 1];
      double token = 0, blank = 0, highest = kTiny;
      for (size_t at = 0; at <= length; ++at) {
        const double arrival = (in_blank[at] + (repeats ? 0 : in_token[at])) / scale;
        in_token[at] = token, in_blank[at] = blank;
        highest = std::max(highest, token);
        if (at == length) break;
        blank = (blank + token) * blanks_[at];
        token = (token + arrival) * own[at];
      }
      log_scale += std::log(scale);
      scale = highest;
    }
    return log_scale + std::log(std::max(in_token[length] + in_blank[length], kTiny));
  }

  // A token's highest log-probability at any position.
  float support(int64_t token) const {
    const auto found = supports_.find(token);
    return found == supports_.end() ? kUnlisted : found->second;
  }

 private:
  using Column = std::vector<double>;
  static constexpr double kTiny = 1e-300;

  static double exp(double score) { return std::exp(score); }

  const Column& column(int64_t token) const {
    const auto found = columns_.find(token);
    return found == columns_.end() ? unlisted_ : found->second;
  }

  Column blanks_, unlisted_;
  std::unordered_map<int64_t, Column> columns_;
  std::unordered_map<int64_t, float> supports_;
};

}  // namespace levt
