// Finds the best paths through a first pass's lattice, and starts sentences from them. Both
// backends call this.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "runtime/language.h"
#include "runtime/linear.h"
#include "runtime/placement.h"
#include "runtime/prefix_search.h"
#include "runtime/records.h"
#include "runtime/transformer.h"
#include "runtime/weights.h"

namespace levt {

inline PrefixSearch prefix_search(const SparseLattice& lattice, const Tokens& source,
                                  const Options& options, const Language& language) {
  const Fusion fusion{language.ngrams ? &*language.ngrams : nullptr, options.ngram_weight,
                      options.length_bonus, language.lexicon ? &*language.lexicon : nullptr,
                      options.word_penalty};
  Tokens copied(language.can_copy ? source.size() : 0);
  for (size_t at = 0; at < copied.size(); ++at) copied[at] = source[at] & kTokenBits;
  return PrefixSearch(lattice, fusion, options.beam_size, copied);
}

// Returns the `count` best paths through a lattice of this `length`, without their tokens' scores.
// Where the search finds fewer, the best stands in.
inline std::vector<Path> best_paths(PrefixSearch& search, int64_t length, size_t count) {
  Floats totals(search.beam());
  Tokens labels(search.beam() * length, kBlank);
  const size_t found = search(totals.data(), labels.data(), length);
  std::vector<Path> paths(count);
  for (size_t wanted = 0; wanted < count; ++wanted) {
    const int64_t rank = wanted < found && totals[wanted] > kNever ? wanted : 0;
    paths[wanted].total = totals[rank];
    for (int64_t at = 0; at < length; ++at) {
      paths[wanted].labels.push_back({labels[rank * length + at], 0});
    }
  }
  return paths;
}

// Calls `visit(start, size)` for each run of one to three tokens that follows a copy of itself.
template <class Visit>
void for_each_repeat(const Tokens& tokens, const Visit& visit) {
  for (size_t size = 1; size <= 3; ++size) {
    for (size_t start = size; start + size <= tokens.size(); ++start) {
      const auto run = tokens.begin() + start;
      if (std::equal(run - size, run, run)) visit(start, size);
    }
  }
}

// Marks the tokens of those runs.
inline std::vector<bool> repeats(const Tokens& tokens) {
  std::vector<bool> found(tokens.size());
  for_each_repeat(
      tokens, [&](size_t start, size_t size) { std::fill_n(found.begin() + start, size, true); });
  return found;
}

// Whether a first pass is so sure of a sentence that refinement is skipped.
inline bool is_confident(const Text& text, const Options& options) {
  const std::vector<bool> repeated = repeats(text.tokens);
  const float lowest = *std::min_element(text.scores.begin(), text.scores.end());
  return text.length() >= std::max<int64_t>(1, options.min_length) &&
         !options.force_max_iterations && !std::count(repeated.begin(), repeated.end(), true) &&
         std::exp(lowest) > options.skip_threshold;
}

// Makes a path the text of `s`, around the tokens that `s` has, and records that step in `result`.
// If those do not fit, `s` stays as it is. Returns whether it needs refinement.
inline bool start_from_path(Path& path, Matrix<float> wanted, const Options& options,
                            const Language& language, Start& s, Hypothesis& result) {
  if (!place_in_path(s, wanted, language, path)) return true;
  Written written = within_limit(path.labels, s.limit, language);
  written.push_back({kEos, 0});
  s.tokens = {kBos};
  s.scores = {0};
  s.marks = {0};
  for (const Token& t : written) {
    s.tokens.push_back(t.token);
    s.scores.push_back(t.score);
    s.marks.push_back(t.marks);
  }
  result.steps = s.length() > 0;
  result.passes = 1;
  result.met_limit = s.length() >= s.limit;
  result.search_total = path.total;
  if (options.history) {
    const Tokens opened(s.length(), kPlaceholder);
    result.edits.push_back({{}, {}, opened, without_boundaries(s.tokens), {}});
  }
  return !is_confident(s, options);
}

}  // namespace levt
