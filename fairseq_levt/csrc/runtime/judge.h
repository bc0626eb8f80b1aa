// Tells an edit that mends a draft from one that only rewords it.
//
// A model prefers its own wording to a person's by as much as it prefers a right word to a wrong
// one, so no margin on the score separates the two. A small network does, from what the scorer, the
// policies and the first pass say about the edit. It never sees which words these are, only whether
// they negate, so one set of weights serves all models.
//
// A garbled draft, such as a weak system's, has no style to respect. A second network tells such
// a draft from the mean of those features, and raises the odds of all its edits.
// scripts/train_judge.py trains both.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "kernels/kernels.h"
#include "runtime/job.h"
#include "runtime/language.h"
#include "runtime/linear.h"
#include "runtime/proposals.h"
#include "runtime/records.h"
#include "runtime/review.h"
#include "runtime/threads.h"
#include "runtime/transformer.h"
#include "runtime/weights.h"

namespace levt {

class Judge {
 public:
  Judge(const Weights& weights, const Language& language)
      : language_(language),
        is_punctuation_(weights.array<bool>("is_punctuation", language.vocabulary)),
        negates_(weights.array<bool>("negates", language.vocabulary)),
        embedding_(weights, "input", language.vocabulary, weights.number("width")),
        of_edits_(weights, "judge"),
        of_drafts_(weights, "garbling") {}

  // Whether an edit leaves a draft's punctuation alone, which is a matter of style.
  bool keeps_punctuation(const Tokens& draft, const Tokens& edited) const {
    const auto signs = [&](Tokens tokens) {
      const auto is_word = [&](int64_t token) { return !is_punctuation_[token]; };
      tokens.erase(std::remove_if(tokens.begin(), tokens.end(), is_word), tokens.end());
      return tokens;
    };
    return signs(draft) == signs(edited);
  }

  // Gives each proposal of a draft its features and its probability. Each has been scored.
  void operator()(Job& job) const {
    const int rows = job.proposals.size();
    const Standing draft = standing(job, job.s->tokens);
    const float share = job.covered_share();
    Floats x, mean(kFeatures);
    for (Proposal& p : job.proposals) {
      p.features = features(job, p, draft, share);
      x.insert(x.end(), p.features.begin(), p.features.end());
      for (int at = 0; at < kFeatures; ++at) mean[at] += p.features[at] / rows;
    }
    if (!job.garbling) job.garbling = rows ? std::max(of_drafts_(mean)[0], 0.0f) : 0;
    const Floats odds = of_edits_(x);
    for (int row = 0; row < rows; ++row) {
      job.proposals[row].probability = 1 / (1 + std::exp(-odds[row] - *job.garbling));
    }
  }

 private:
  static constexpr int kFeatures = 60, kHidden = 64;

  // Gives each row of features its log-odds.
  struct Network {
    Linear first, second, last;

    Network(const Weights& weights, const std::string& name)
        : first(weights, name + ".0", kFeatures, kHidden),
          second(weights, name + ".1", kHidden, kHidden),
          last(weights, name + ".2", kHidden, 1) {}

    Floats operator()(const Floats& x) const {
      const int rows = x.size() / kFeatures;
      Floats hidden(rows * kHidden), deeper(hidden.size()), odds(rows);
      linear(in_series, first, x.data(), kFeatures, rows, hidden.data(), kHidden, Write::kRelu);
      linear(in_series, second, hidden.data(), kHidden, rows, deeper.data(), kHidden, Write::kRelu);
      linear(in_series, last, deeper.data(), kHidden, rows, odds.data(), 1);
      return odds;
    }
  };

  // The lowest, the highest and the sum of some values, or zeros if there are none.
  struct Summary {
    float lowest = 0, highest = 0, sum = 0;
  };

  template <class Items, class Value>
  static Summary summary(const Items& items, const Value& value) {
    if (items.empty()) return {};
    Summary found{-kNever, kNever};
    for (const auto& item : items) {
      const float own = value(item);
      found = {std::min(found.lowest, own), std::max(found.highest, own), found.sum + own};
    }
    return found;
  }

  float cosine(int64_t left, int64_t right) const {
    Floats a(embedding_.width), b(a);
    embedding_.add_row(left, a.data());
    embedding_.add_row(right, b.data());
    const auto dot = [](const Floats& u, const Floats& v) {
      return std::inner_product(u.begin(), u.end(), v.begin(), 0.0f);
    };
    return dot(a, b) / std::sqrt(dot(a, a) * dot(b, b) + 1e-20f);
  }

  // Counts the words that negate. The `n` of `n'est` is one, but not that of `n otre`.
  float negations(const Tokens& sentence) const {
    float found = 0;
    for (size_t at = 1; at + 1 < sentence.size(); ++at) {
      found += negates_[sentence[at]] && (is_edge(sentence, at + 1, language_) ||
                                          language_.elision->is_apostrophe(sentence[at + 1]));
    }
    return found;
  }

  // What is known about a whole sentence. All but its negations need a first pass.
  struct Standing {
    float negations, extra_negations = 0, coverage = 0, in_lattice = 0, in_ngrams = 0;
  };

  Standing standing(Job& job, const Tokens& sentence) const {
    const float own = negations(sentence);
    if (!job.lattice) return {own};
    return {own, own - negations(job.alternatives[0]), job.coverage(sentence),
            job.lattice->log_probability(sentence), job.search->fused(sentence)};
  }

  Floats features(Job& job, const Proposal& p, const Standing& draft, float share) const {
    const Tokens &old = job.s->tokens, edited = applied(p, old);
    const std::vector<Change> changes = word_changes(old, edited, language_);
    std::vector<size_t> removed, added;  // positions in each of the two sentences
    for (const Change& c : changes) {
      for (size_t at = c.old_begin; at < c.old_end; ++at) removed.push_back(at);
      for (size_t at = c.new_begin; at < c.new_end; ++at) added.push_back(at);
    }
    const auto of_removed = [&](const auto& value) {
      return summary(removed, [&](size_t at) { return value(old[at]); });
    };
    const auto of_added = [&](const auto& value) {
      return summary(added, [&](size_t at) { return value(edited[at]); });
    };
    const auto count = [](const Tokens& in, int64_t t) {
      return std::count(in.begin(), in.end(), t);
    };
    const auto rarity = [](int64_t token) { return std::log(token + 1.0f); };  // by its rank
    const auto is_sign = [&](int64_t token) { return language_.may_repeat[token]; };
    const auto support = [&](int64_t token) { return job.support(token); };
    const auto surplus = [&](int64_t token) {
      return job.lattice ? count(old, token) - count(job.alternatives[0], token) : 0;
    };

    const Floats& scores = job.scored.scores;
    const size_t stop = p.begin + p.tokens.size(), length = scores.size();
    const Summary was = summary(removed, [&](size_t at) { return scores[at - 1]; });
    const Summary is = summary(added, [&](size_t at) { return p.scores[at - p.begin]; });
    const Summary doubt = summary(removed, [&](size_t at) { return job.delete_odds[at]; });
    const Summary lack = summary(changes, [&](auto& c) { return job.insert_odds[c.old_end]; });
    const Summary likeness = of_removed([&](int64_t token) {
      return of_added([&](int64_t other) { return cosine(token, other); }).highest;
    });
    const float around = sum(scores, p.begin - 1, p.end - 1 + kWindow);
    const float elsewhere = std::max<float>(length - (p.end - p.begin) - kWindow, 0);
    const size_t size = p.end - p.begin;
    const bool is_repeat = p.tokens.empty() && size_t(p.begin) > size &&
                           std::equal(&old[p.begin], &old[p.end], &old[p.begin - size]);
    const Summary rivals = summary(job.proposals, [&](const Proposal& other) {
      return other.begin == p.begin && other.end == p.end ? other.gain : 0;
    });
    const Summary neighbours = summary(job.proposals, [&](const Proposal& other) {
      return other.begin <= p.end && p.begin <= other.end ? other.gain : 0;
    });
    const Standing after = standing(job, edited);
    Floats found{
        // The edit
        float(removed.size()), float(added.size()), float(changes.size()),
        float(edges(old, p.begin, p.end, language_).size()),
        float(edges(edited, p.begin, stop, language_).size()), float(is_repeat),
        of_removed(rarity).lowest, of_removed(rarity).highest, of_added(rarity).lowest,
        of_added(rarity).highest, of_removed(is_sign).sum, of_added(is_sign).sum,
        of_removed([&](int64_t token) { return count(edited, token); }).lowest,
        of_added([&](int64_t token) { return count(old, token); }).lowest, 10 * likeness.highest,
        10 * likeness.lowest, float(length), float(p.begin == 1), draft.negations,
        after.negations - draft.negations,
        // The scorer
        p.gain, p.gain - p.unscored_gain, p.gain - rivals.highest, p.gain - neighbours.highest,
        was.sum, was.lowest, is.sum, is.lowest, around - was.sum, sum(p.scores) - is.sum,
        scores[p.end - 1], p.scores[stop - p.begin], p.begin > 1 ? scores[p.begin - 2] : 0,
        summary(removed, [&](size_t at) { return job.unsourced.scores[at - 1]; }).sum,
        job.unsourced.scores[p.end - 1], (sum(scores) - around - 6) / (elsewhere + 3),
        // The policies
        doubt.lowest, doubt.highest, lack.lowest, lack.highest, job.delete_odds[p.begin - 1],
        job.delete_odds[p.end],
        10 * summary(job.delete_odds, [](float odds) { return 1 / (1 + std::exp(-odds)); }).sum /
            length,
        // The first pass. These are all zero without one.
        float(job.lattice.has_value()), of_removed(support).lowest, of_removed(support).highest,
        of_added(support).lowest, of_added(support).highest, of_removed(surplus).lowest,
        of_removed(surplus).highest, of_added(surplus).lowest, of_added(surplus).highest,
        p.begin > 1 ? support(old[p.begin - 1]) : 0, old[p.end] != kEos ? support(old[p.end]) : 0,
        3 * (after.coverage - draft.coverage), 3 * share, after.in_lattice - draft.in_lattice,
        after.in_ngrams - draft.in_ngrams, draft.extra_negations, after.extra_negations};
    for (float& value : found) value = std::asinh(value);
    return found;
  }

  const Language& language_;
  const bool *is_punctuation_, *negates_;
  Table embedding_;
  Network of_edits_, of_drafts_;
};

}  // namespace levt
