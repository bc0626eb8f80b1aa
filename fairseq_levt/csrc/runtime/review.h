// Keeps or undoes each change of an iteration as a whole. decoding/levenshtein/review.py is the
// reference, and explains the rule.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

#include "runtime/lexicon.h"
#include "runtime/linear.h"
#include "runtime/sentence.h"

namespace levt {

// The tokens from `old_begin` of the earlier sentence became those from `new_begin`.
struct Change {
  size_t old_begin, old_end, new_begin, new_end;
  float probability = 0;
  bool is_accepted = false;

  int64_t growth() const { return int64_t(new_end - new_begin) - int64_t(old_end - old_begin); }
};

inline float geometric_mean(const Floats& scores, size_t begin, size_t end) {
  return std::exp(std::accumulate(&scores[begin], &scores[end], 0.0f) / (end - begin));
}

// Lists what the iteration did in each gap between two kept tokens.
inline std::vector<Change> changes_of(const Sentence& s) {
  const Earlier& old = s.earlier;
  std::vector<Change> changes;
  size_t from = 1, to = 1;
  for (size_t gap = 0; gap < s.counts.size(); ++gap) {
    Change change{from, from, to, to + s.counts[gap]};
    while (old.deleted[change.old_end]) ++change.old_end;
    const bool deletes = change.old_end > from, inserts = change.new_end > to;
    if (deletes || inserts) {
      const float empty = s.stays_empty[gap];
      const float keep = deletes ? geometric_mean(old.keep_scores, from, change.old_end) : empty;
      const float fit = inserts ? geometric_mean(s.scores, to, change.new_end) : empty;
      const float edit = (1 - keep) * fit;
      const bool is_same = std::equal(&old.tokens[from], &old.tokens[change.old_end],
                                      &s.tokens[to], &s.tokens[change.new_end]);
      change.probability = is_same ? 0 : edit / (edit + keep + 1e-30f);
      changes.push_back(change);
    }
    from = change.old_end + 1, to = change.new_end + 1;
  }
  return changes;
}

// Rejects the changes that would make one half of a move whose other half is rejected.
inline void tie_moves(const Sentence& s, std::vector<Change>& changes) {
  const auto growth = [&](const Change& c, int64_t token) {
    return std::count(&s.tokens[c.new_begin], &s.tokens[c.new_end], token) -
           std::count(&s.earlier.tokens[c.old_begin], &s.earlier.tokens[c.old_end], token);
  };
  const auto gives = [&](const Change& from, const Change& to) {
    return std::any_of(&s.tokens[to.new_begin], &s.tokens[to.new_end], [&](int64_t token) {
      return growth(from, token) < 0 && growth(to, token) > 0;
    });
  };
  std::vector<const Change*> rejected;
  for (const Change& change : changes) {
    if (!change.is_accepted) rejected.push_back(&change);
  }
  for (size_t next = 0; next < rejected.size(); ++next) {
    for (Change& change : changes) {
      if (change.is_accepted && (gives(change, *rejected[next]) || gives(*rejected[next], change))) {
        change.is_accepted = false;
        rejected.push_back(&change);
      }
    }
  }
}

template <class Values>
inline void replace(Values& values, const Values& earlier, const Change& c) {
  values.erase(values.begin() + c.new_begin, values.begin() + c.new_end);
  values.insert(values.begin() + c.new_begin, &earlier[c.old_begin], &earlier[c.old_end]);
}

// Whether a change makes a word that neither the lexicon nor the earlier sentence has.
inline bool breaks_a_word(const Sentence& s, const Change& c, const Lexicon& lexicon) {
  const Tokens& old = s.earlier.tokens;
  Tokens edited(old.begin(), old.begin() + c.old_begin);
  edited.insert(edited.end(), &s.tokens[c.new_begin], &s.tokens[c.new_end]);
  edited.insert(edited.end(), old.begin() + c.old_end, old.end());
  const Tokens before = lexicon.unknown(old), after = lexicon.unknown(edited);
  return !std::includes(before.begin(), before.end(), after.begin(), after.end());
}

constexpr float kShrinkingThreshold = 0.8f;

struct ReviewRules {
  float growth_threshold;
  int64_t min_length;
  const Lexicon* lexicon;
};

// `step` is the iteration's entry in the history, if one is kept.
inline void review(Sentence& s, const ReviewRules& rules, Edit* step) {
  const Earlier& old = s.earlier;
  std::vector<Change> changes = changes_of(s);
  for (Change& c : changes) {
    const float usual = c.growth() > 0   ? rules.growth_threshold
                        : c.growth() < 0 ? kShrinkingThreshold
                                         : 0.5f;
    c.is_accepted = c.probability > (s.threshold > 0 ? s.threshold : usual) &&
                    !(rules.lexicon && breaks_a_word(s, c, *rules.lexicon));
  }
  tie_moves(s, changes);
  int64_t length = old.tokens.size() - 2;
  for (const Change& c : changes) length += c.is_accepted * c.growth();
  const bool fits = rules.min_length <= length && length <= s.limit;
  for (auto c = changes.rbegin(); c != changes.rend(); ++c) {
    if (c->is_accepted && fits) {
      if (step) step->probabilities.insert(step->probabilities.begin(), c->probability);
      continue;
    }
    replace(s.tokens, old.tokens, *c);
    replace(s.marks, old.marks, *c);
    replace(s.scores, old.scores, *c);
    if (!step) continue;
    replace(step->opened, old.tokens, *c);
    std::fill(&step->deleted[c->old_begin], &step->deleted[c->old_end], 0);
  }
}

}  // namespace levt
