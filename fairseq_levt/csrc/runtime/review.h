// Keeps or undoes each change of an iteration as a whole, so that refinement does no harm. Both
// backends call this.
//
// The three policies decide one after another, so a word may be deleted for a replacement that
// turns out to be poor. A change is all that happened in one gap between two kept tokens. Its
// probability compares two outcomes: that the place needs an edit and the new tokens fit, and that
// it was right.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

#include "runtime/language.h"
#include "runtime/lexicon.h"
#include "runtime/linear.h"
#include "runtime/records.h"
#include "runtime/transformer.h"

namespace levt {

// What the policies did to one sentence in one iteration.
struct Iteration {
  Text before;
  std::vector<bool> deleted;  // for each token of `before`
  Floats keep_scores;         // the log-probability of keeping each of them
  Floats stays_empty;         // the probability that each gap between the kept ones needs nothing
  Tokens opened;              // the kept tokens, with the inserted placeholders
};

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
inline std::vector<Change> changes_of(const Iteration& done, const Text& after) {
  const Tokens& old = done.before.tokens;
  std::vector<Change> changes;
  for (size_t gap = 0, from = 1, to = 1; from < old.size(); ++gap) {
    Change change{from, from, to, to};
    while (done.deleted[change.old_end]) ++change.old_end;
    while (done.opened[change.new_end] == kPlaceholder) ++change.new_end;
    const bool deletes = change.old_end > from, inserts = change.new_end > to;
    if (deletes || inserts) {
      const float empty = done.stays_empty[gap];
      const float keep = deletes ? geometric_mean(done.keep_scores, from, change.old_end) : empty;
      const float fit = inserts ? geometric_mean(after.scores, to, change.new_end) : empty;
      const float edit = (1 - keep) * fit;
      const bool is_same = std::equal(&old[from], &old[change.old_end], &after.tokens[to],
                                      &after.tokens[change.new_end]);
      change.probability = is_same ? 0 : edit / (edit + keep + 1e-30f);
      changes.push_back(change);
    }
    from = change.old_end + 1, to = change.new_end + 1;
  }
  return changes;
}

// The probability that a change must exceed.
inline float least_probability(const Change& c, const Start& s, const Options& options) {
  if (s.mode != Mode::kWrite) return s.threshold;
  // The policies learn to delete any word that the reference lacks, even if it only has a wrong
  // form. Its meaning is then lost, so a first pass gives up tokens only where they are sure.
  if (c.growth() < 0) return 0.8f;
  // CTC's best path drops the words that it is unsure of, so it is easier to add words to it.
  return c.growth() > 0 && options.beam_size == 1 ? 0.2f : 0.5f;
}

// Whether a change makes a word that neither the lexicon nor the earlier sentence has.
inline bool breaks_a_word(const Change& c, const Tokens& old, const Tokens& after,
                          const Lexicon& lexicon) {
  Tokens edited(old.begin(), old.begin() + c.old_begin);
  edited.insert(edited.end(), &after[c.new_begin], &after[c.new_end]);
  edited.insert(edited.end(), old.begin() + c.old_end, old.end());
  const Tokens earlier = lexicon.unknown(old), later = lexicon.unknown(edited);
  return !std::includes(earlier.begin(), earlier.end(), later.begin(), later.end());
}

// Rejects the changes that would make one half of a move whose other half is rejected.
inline void tie_moves(std::vector<Change>& changes, const Tokens& old, const Tokens& after) {
  const auto growth = [&](const Change& c, int64_t token) {
    return std::count(&after[c.new_begin], &after[c.new_end], token) -
           std::count(&old[c.old_begin], &old[c.old_end], token);
  };
  const auto gives = [&](const Change& from, const Change& to) {
    return std::any_of(&after[to.new_begin], &after[to.new_end], [&](int64_t token) {
      return growth(from, token) < 0 && growth(to, token) > 0;
    });
  };
  std::vector<const Change*> rejected;
  for (const Change& change : changes) {
    if (!change.is_accepted) rejected.push_back(&change);
  }
  for (size_t next = 0; next < rejected.size(); ++next) {
    for (Change& c : changes) {
      if (c.is_accepted && (gives(c, *rejected[next]) || gives(*rejected[next], c))) {
        c.is_accepted = false;
        rejected.push_back(&c);
      }
    }
  }
}

template <class Values>
void restore(Values& values, const Values& earlier, const Change& c) {
  values.erase(values.begin() + c.new_begin, values.begin() + c.new_end);
  values.insert(values.begin() + c.new_begin, &earlier[c.old_begin], &earlier[c.old_end]);
}

inline void undo(const Change& c, Iteration& done, Text& after) {
  Text& before = done.before;
  for (size_t at = c.old_begin; at < c.old_end; ++at) {
    done.deleted[at] = false;
    // A draft's token is scored by the probability of keeping it.
    if (before.marks[at] & kDrafted) before.scores[at] = done.keep_scores[at];
  }
  restore(done.opened, before.tokens, c);
  restore(after.tokens, before.tokens, c);
  restore(after.marks, before.marks, c);
  restore(after.scores, before.scores, c);
}

// Whether a sentence is long enough, and its terms have their places.
inline bool is_written(const Text& text, const Options& options) {
  return text.length() >= std::max<int64_t>(1, options.min_length) && !(text.marks[1] & kUnplaced);
}

// The early iterations of a model without a first pass are rough by design, and a sentence that is
// still unwritten needs all that it can get.
inline bool is_reviewed(const Text& before, Mode mode, const Options& options,
                        const Language& language) {
  return options.rules.reviews && is_written(before, options) &&
         (mode != Mode::kWrite || language.has_first_pass);
}

// Undoes the rejected changes in `s` and in `done`, and returns the probabilities of the others.
inline Floats review(Start& s, Iteration& done, const Options& options, const Language& language) {
  if (!is_reviewed(done.before, s.mode, options, language)) return {};
  const Tokens& old = done.before.tokens;
  const bool checks_words = language.lexicon && options.word_penalty > 0;
  std::vector<Change> changes = changes_of(done, s);
  for (Change& c : changes) {
    c.is_accepted = c.probability > least_probability(c, s, options) &&
                    !(checks_words && breaks_a_word(c, old, s.tokens, *language.lexicon));
  }
  tie_moves(changes, old, s.tokens);
  int64_t length = done.before.length();
  for (const Change& c : changes) length += c.is_accepted * c.growth();
  const bool fits = options.min_length <= length && length <= s.limit;
  Floats probabilities;
  for (auto c = changes.rbegin(); c != changes.rend(); ++c) {
    if (c->is_accepted && fits) {
      probabilities.insert(probabilities.begin(), c->probability);
    } else {
      undo(*c, done, s);
    }
  }
  return probabilities;
}

}  // namespace levt
