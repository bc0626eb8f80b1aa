// A sentence under the editor, and what the first pass and the policies say about it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "runtime/language.h"
#include "runtime/lattice.h"
#include "runtime/linear.h"
#include "runtime/paths.h"
#include "runtime/placement.h"
#include "runtime/prefix_search.h"
#include "runtime/records.h"
#include "runtime/review.h"
#include "runtime/transformer.h"

namespace levt {

struct Job {
  static constexpr float kNeedsNoEdit = -5;  // the log-odds of a token that no policy has seen
  static constexpr float kSupportWeight = 0.3f;

  Start* s;
  Hypothesis* result;
  // The scorer's numbers for the sentence's source, and for an empty one.
  int64_t source, no_source;

  std::vector<Tokens> alternatives;  // whole sentences, whose differences are proposed
  // With a first pass. Its best sentence is the first of the alternatives.
  std::optional<LatticeScores> lattice;
  std::optional<PrefixSearch> search;
  // The policies' log-odds of deleting each token, and of inserting before it.
  Floats delete_odds, insert_odds;

  Query scored, unsourced;  // the scorer's answers for the present sentence
  std::vector<Proposal> proposals;
  std::optional<float>
      garbling;            // what the judge adds to each edit's log-odds, from the first round
  std::set<Tokens> tried;  // the keys of edits that are not to be proposed again

  // What the editor is working on: proposals that the scorer is still writing, those that it is
  // screening, those that may be half of a pair, and sentences after one edit, each with a place
  // where the scorer wants another token.
  std::vector<Proposal> branches, unscored, halves;
  std::vector<std::tuple<Tokens, size_t, int64_t>> surprises;

  Job(Start& s, Hypothesis& result, int64_t source, int64_t no_source)
      : s(&s),
        result(&result),
        source(source),
        no_source(no_source),
        delete_odds(s.tokens.size(), kNeedsNoEdit),
        insert_odds(delete_odds) {}

  bool is_draft() const { return s->mode != Mode::kWrite; }

  void read_lattice(const SparseLattice& sparse, Options options, const Language& language) {
    options.beam_size = std::max<int64_t>(options.beam_size, 8);
    lattice.emplace(sparse);
    search.emplace(prefix_search(sparse, s->source, options, language));
    for (const Path& path : best_paths(*search, sparse.length, options.beam_size)) {
      Tokens& tokens = alternatives.emplace_back(1, kBos);
      for (const Token& label : path.labels) {
        if (label.token != kBlank) tokens.push_back(label.token);
      }
      tokens.push_back(kEos);
    }
  }

  // Reads an iteration that would have turned the sentence into `after`.
  void read_iteration(const Iteration& done, const Tokens& after) {
    const auto odds = [](float keep) {
      return std::log(std::max(1 - keep, 1e-5f) / std::max(keep, 1e-5f));
    };
    for (size_t at = 1, gap = 0; at < s->tokens.size(); ++at) {
      const bool stays = at + 1 == s->tokens.size() || (s->marks[at] & kLocked);
      const float keep = stays ? 0 : done.keep_scores.at(at);
      delete_odds[at] = odds(std::exp(keep));
      insert_odds[at] = done.deleted.at(at) ? 0 : odds(done.stays_empty.at(gap++));
      if (s->marks[at] & kDrafted) s->scores[at] = keep;
    }
    alternatives.push_back(after);
  }

  // What the first pass adds to a sentence's score. For its own, that is the search's total. A
  // draft has another order, so only its tokens' support counts. The scorer alone is too easily
  // pleased by a fluent phrase that the source lacks.
  float first_pass_total(const Tokens& sentence) {
    if (!lattice) return 0;
    if (!is_draft()) return lattice->log_probability(sentence) + search->fused(sentence);
    float total = 0;
    for (size_t at = 1; at + 1 < sentence.size(); ++at) total += support(sentence[at]);
    return kSupportWeight * total;
  }

  // A token's highest log-probability in the first pass, or 0 without one.
  float support(int64_t token) const { return lattice ? lattice->support(token) : 0; }

  // How many tokens of the first pass's own translation a sentence has. A sure one counts more.
  float coverage(const Tokens& sentence) const {
    std::multiset<int64_t> unused(sentence.begin(), sentence.end());
    float total = 0;
    for (size_t at = 1; lattice && at + 1 < alternatives[0].size(); ++at) {
      const auto found = unused.find(alternatives[0][at]);
      if (found == unused.end()) continue;
      total += std::exp(support(*found));
      unused.erase(found);
    }
    return total;
  }

  // The share of the first pass's own translation that the present sentence has.
  float covered_share() const {
    return lattice ? coverage(s->tokens) / std::max(coverage(alternatives[0]), 1e-9f) : 0;
  }

  // Names an edit by its tokens and their neighbours, so that it is known again after other edits.
  Tokens key(const Proposal& p) const {
    Tokens key(s->tokens.begin() + p.begin - 1, s->tokens.begin() + p.end + 1);
    key.push_back(kPlaceholder);
    key.insert(key.end(), p.tokens.begin(), p.tokens.end());
    return key;
  }
};

}  // namespace levt
