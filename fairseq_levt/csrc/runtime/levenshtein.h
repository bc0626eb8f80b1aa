// The whole refinement loop for a group of sentences. decoding/levenshtein/step.py and
// decoding/loop.py define what it must give; this one also skips passes whose answer is known.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "kernels/kernels.h"
#include "runtime/first_pass.h"
#include "runtime/linear.h"
#include "runtime/placement.h"
#include "runtime/review.h"
#include "runtime/sentence.h"
#include "runtime/threads.h"
#include "runtime/transformer.h"
#include "runtime/weights.h"
#include "runtime/words.h"

namespace levt {

constexpr int kMostInsertions = 255;

struct LevenshteinNetwork : Network {
  Route deletion_route, placeholder_route, token_route;
  Linear deletion_head, placeholder_head;
  Vocabulary vocabulary;

  explicit LevenshteinNetwork(const Weights& weights)
      : Network(weights),
        deletion_route(Route::named(weights, "deletion_route")),
        placeholder_route(Route::named(weights, "placeholder_route")),
        token_route(Route::named(weights, "token_route")),
        deletion_head(weights, "deletion_head", decoder.width, 2),
        placeholder_head(weights, "placeholder_head", 2 * decoder.width, kMostInsertions + 1),
        vocabulary(weights, *this) {}
};

struct Rules : WordRules {
  int64_t iterations, min_length;
  bool force_iterations, mode_counts, keeps_history, reviews_drafts, reviews_all;
  float quantile, repeat_odds, eos_penalty, growth_threshold;
  const bool* may_repeat;

  Rules(const Weights& weights, int vocabulary, int64_t iterations)
      : WordRules(weights, vocabulary),
        iterations(iterations),
        min_length(weights.number("min_length")),
        force_iterations(weights.number("force_iterations")),
        mode_counts(weights.number("mode_counts")),
        keeps_history(weights.number("keeps_history")),
        reviews_drafts(weights.number("reviews_drafts")),
        reviews_all(weights.number("reviews_all")),
        quantile(weights.number("quantile")),
        repeat_odds(weights.number("repeat_odds")),
        eos_penalty(weights.number("eos_penalty")),
        growth_threshold(weights.number("growth_threshold")),
        may_repeat(weights.array<bool>("may_repeat", vocabulary)) {}
};

class Refiner {
 public:
  // With a `first_pass`, the sentences without a draft start from what it writes.
  Refiner(const LevenshteinNetwork& network, const FirstPassWeights* first_pass, const Rules& rules,
          Parallel parallel, Stop stop = nullptr)
      : network_(network),
        first_pass_(first_pass),
        rules_(rules),
        parallel_(parallel),
        transformer_(network, parallel, stop),
        width_(network.decoder.width) {}

  void operator()(Sentence* first, Sentence* last) {
    Sentences active;
    for (Sentence* s = first; s != last; ++s) active.push_back(s);
    // A draft, a blank line and a whole prefix stay as they are.
    const auto is_fresh = [&](const Sentence& s) {
      return first_pass_ && s.threshold == 0 && s.limit > 0 && !(s.marks.back() & kJoined);
    };
    const Sentences unwritten = those(active, is_fresh);
    active = those(active, [&](const Sentence& s) { return !is_fresh(s); });
    if (!active.empty()) transformer_.encode(members(active, &Sentence::source), memories(active));
    for (Sentence* s : those(active, [](const Sentence& s) { return s.candidates > 1; })) {
      branch(*s, active);
    }
    if (!unwritten.empty()) write_first(unwritten, active);
    for (int64_t i = 0; i < rules_.iterations && !active.empty(); ++i) {
      iterate(active);
      active = those(active, [&](const Sentence& s) {
        return rules_.force_iterations || !std::count(s.seen.begin(), s.seen.end(), s.tokens);
      });
    }
    for (Sentence* s = first; s != last; ++s) {
      s->memory = {}, s->allowed = {};
      for (Sentence& rival : s->rivals) rival.memory = {}, rival.allowed = {};
    }
  }

 private:
  void iterate(const Sentences& active) {
    for (Sentence* s : active) {
      s->seen.push_back(s->tokens);
      set_terms_aside(*s);
      const size_t length = s->tokens.size();
      s->earlier = {s->tokens, s->marks, s->scores, Floats(length), std::vector<char>(length)};
      if (rules_.keeps_history) s->history.push_back({s->tokens, Tokens(s->tokens.size()), {}, {}});
    }
    delete_words(those(active, can_delete));
    // Deleting just what was inserted last time leads to the same insertion again.
    const Sentences fresh = those(active, [](const Sentence& s) {
      return s.tokens != s.inserted_into || s.marks != s.inserted_marks;
    });
    count_placeholders(fresh);
    for (Sentence* s : active) {
      open_gaps(*s);
      if (rules_.keeps_history) s->history.back().opened = s->tokens;
    }
    choose_words(those(fresh, [](const Sentence& s) { return s.tokens != s.inserted_into; }));
    for (Sentence* s : active) {
      write_words(*s);
      Edit* step = rules_.keeps_history ? &s->history.back() : nullptr;
      if (is_reviewed(*s)) review(*s, review_rules(), step);
      if (step) step->after = s->tokens;
      s->steps += s->tokens != s->seen.back();
      s->met_limit |= s->limit > 0 && int64_t(s->tokens.size()) - 2 >= s->limit;
      // A branch is not what a plain iteration would do, so nothing of it is remembered.
      if (std::exchange(s->branch, -1) >= 0) s->seen.clear(), s->inserted_into.clear();
    }
  }

  ReviewRules review_rules() const {
    const bool checks_words = first_pass_ && first_pass_->lexicon && first_pass_->word_penalty > 0;
    return {rules_.growth_threshold, rules_.min_length,
            checks_words ? &*first_pass_->lexicon : nullptr};
  }

  // A sentence that is still too short needs all that it can get.
  bool is_reviewed(const Sentence& s) const {
    return (s.threshold > 0 ? rules_.reviews_drafts : rules_.reviews_all) &&
           int64_t(s.earlier.tokens.size()) - 2 >= std::max<int64_t>(1, rules_.min_length);
  }

  // Starts a search without a first pass, and adds the sentence's rivals to `active`.
  void branch(Sentence& s, Sentences& active) const {
    words_for(s);
    int64_t rank = 0;
    for (Sentence* candidate : with_rivals(s)) {
      candidate->branch = rank++;
      if (candidate != &s) active.push_back(candidate);
    }
  }

  // Made on first use, from the sentence as it was given.
  const Words& words_for(Sentence& s) const {
    if (!s.allowed) {
      s.allowed = network_.vocabulary.for_sentence(s.source, s.seen.empty() ? s.tokens : s.seen[0]);
    }
    return *s.allowed;
  }

  // Adds the sentences that want refinement to `doubtful`.
  void write_first(const Sentences& group, Sentences& doubtful) {
    std::vector<Lattice> lattices(group.size());
    for (size_t row = 0; row < group.size(); ++row) {
      Sentence& s = *group[row];
      lattices[row].words = &words_for(s);
      lattices[row].paths.resize(s.candidates);
      for (size_t i = 1; i + 1 < s.tokens.size(); ++i) {
        lattices[row].given.push_back({s.tokens[i], 0, s.marks[i], true});
      }
    }
    FirstPass(network_, *first_pass_, transformer_, parallel_)(members(group, &Sentence::source),
                                                               memories(group), lattices);
    for (size_t row = 0; row < group.size(); ++row) {
      Path* path = lattices[row].paths.data();
      for (Sentence* s : with_rivals(*group[row])) {
        const bool fits = place(lattices[row].given, first_pass_->subwords, *path);
        if (fits) start_from_path(*path, *s);
        if (!fits || !is_confident(*s)) doubtful.push_back(s);
        ++path;
      }
    }
  }

  void start_from_path(const Path& path, Sentence& s) const {
    start_from(within_limit(path.labels, s.limit, first_pass_->subwords), s);
    if (first_pass_->beam > 1) s.search_total = path.total;
    if (rules_.keeps_history) {
      s.history.push_back({{kBos, kEos}, {0, 0}, Tokens(s.tokens.size(), kPlaceholder), s.tokens});
    }
  }

  bool is_confident(const Sentence& s) const {
    const std::vector<char> repeated = repeats(s.tokens);
    return int64_t(s.tokens.size()) - 2 >= std::max<int64_t>(1, rules_.min_length) &&
           !rules_.force_iterations && !std::count(repeated.begin(), repeated.end(), true) &&
           std::exp(*std::min_element(s.scores.begin(), s.scores.end())) >
               first_pass_->skip_threshold;
  }

  static float log_sigmoid(float x) {
    return std::min(x, 0.0f) - std::log1p(std::exp(-std::fabs(x)));
  }

  float quantile(const Sentence& s) const { return s.threshold > 0 ? 0.5f : rules_.quantile; }

  // One decoder pass; `use` gets each sentence with its states, and may change its length.
  template <class Use>
  void pass(Route route, const Sentences& group, const Use& use) {
    if (group.empty()) return;
    const float* states =
        transformer_.decode(route, members(group, &Sentence::tokens), memories(group));
    for (Sentence* s : group) {
      const int64_t size = s->tokens.size() * width_;
      ++s->passes;
      use(*s, states);
      states += size;
    }
  }

  float* logits(const Linear& head, const float* states, int rows, int stride) {
    return transformer_.logits(head, states, width_, rows, stride);
  }

  void delete_words(const Sentences& group) {
    pass(network_.deletion_route, group, [&](Sentence& s, const float* states) {
      const int length = s.tokens.size();
      const float* pairs = logits(network_.deletion_head, states, length, 2);
      const std::vector<char> repeated = repeats(s.tokens);
      std::vector<char> doomed(length), glued(length);
      for (int i = 0; i < length; ++i) {
        if (!deletable(s, i)) continue;
        const float odds = pairs[2 * i + 1] - pairs[2 * i];
        const bool is_suspect = repeated[i] && s.threshold == 0 && !rules_.may_repeat[s.tokens[i]];
        const float suspicion = is_suspect ? rules_.repeat_odds : 0;
        doomed[i] = 1 / (1 + std::exp(-odds - suspicion)) > std::max(quantile(s), s.threshold);
        s.earlier.keep_scores[i] = log_sigmoid(-odds - suspicion);
        if (s.marks[i] & kDrafted) s.earlier.scores[i] = s.scores[i] = log_sigmoid(-odds);
      }
      // Pieces of words that the deletions would leave stuck to a term go too.
      const auto sweep = [&](int from, int step, const bool* glues, int64_t edge) {
        bool at_term = false;
        for (int i = from; i >= 0 && i < length; i += step) {
          const bool sticky = glues[s.tokens[i]];
          if (!deletable(s, i) || !(doomed[i] || sticky)) {
            at_term = s.marks[i] & edge;
          } else if (sticky && at_term) {
            glued[i] = true;
          }
        }
      };
      sweep(0, 1, rules_.glues_left, kTermEnd);
      sweep(length - 1, -1, rules_.glues_right, kTermStart);
      int kept = 0;
      for (int i = 0; i < length; ++i) {
        s.earlier.deleted[i] = doomed[i] || glued[i];
        if (rules_.keeps_history) s.history.back().deleted[i] = s.earlier.deleted[i];
        if (s.earlier.deleted[i]) continue;
        s.tokens[kept] = s.tokens[i];
        s.marks[kept] = s.marks[i];
        s.scores[kept] = s.scores[i];
        ++kept;
      }
      s.tokens.resize(kept);
      s.marks.resize(kept);
      s.scores.resize(kept);
      if (kept == length && network_.deletion_route == network_.placeholder_route) {
        s.states.assign(states, states + length * width_);
      }
    });
  }

  void count_placeholders(const Sentences& group) {
    pass(network_.placeholder_route,
         those(group, [](const Sentence& s) { return s.states.empty(); }),
         [&](Sentence& s, const float* states) {
           s.states.assign(states, states + s.tokens.size() * width_);
         });
    const int classes = network_.placeholder_head.outputs, stride = round_up(classes, kPanel);
    for (Sentence* s : group) {
      const int gaps = s->tokens.size() - 1;
      // A gap's two neighbours lie side by side in `states`, so its rows simply overlap.
      float* rows = logits(network_.placeholder_head, s->states.data(), gaps, stride);
      s->counts.assign(gaps, 0);
      s->stays_empty.assign(gaps, 1);
      for (int gap = 0; gap < gaps; ++gap) {
        if (s->marks[gap + 1] & kJoined) continue;
        s->counts[gap] = count(rows + gap * stride, classes, *s);
        s->stays_empty[gap] = rows[gap * stride];
      }
      if (s->branch > 0) s->counts = ranked_counts(rows, stride, classes, *s);
      fit_counts(*s);
      s->inserted_into = s->tokens;
      s->inserted_marks = s->marks;
      s->words.clear();
      s->word_scores.clear();
    }
  }

  // Makes room for the terms and the least length, then takes what exceeds the limit off the right.
  void fit_counts(Sentence& s) const {
    s.counts[0] = std::max<int64_t>(s.counts[0], s.unplaced.size());
    const int64_t words = s.tokens.size() - 2;
    const int64_t length = std::accumulate(s.counts.begin(), s.counts.end(), words);
    if (!(s.marks.back() & kJoined)) {
      s.counts.back() += std::max<int64_t>(0, rules_.min_length - length);
    }
    int64_t room = std::max<int64_t>(0, s.limit - words);
    for (int64_t& count : s.counts) {
      count = std::min(count, room);
      room -= count;
    }
  }

  // Without a review, a draft takes an insertion only past its threshold. The `row` holds
  // probabilities.
  bool is_unsure(const float* row, const Sentence& s) const {
    return s.threshold > 0 && 1 - row[0] <= s.threshold &&
           (!rules_.reviews_drafts || s.threshold == 1);
  }

  // The counts of all gaps for the sentence's branch: the likeliest ones, after the usual ones in
  // `s.counts`. The `rows` hold probabilities. The reference is decoding/levenshtein/search.py.
  Tokens ranked_counts(const float* rows, int stride, int classes, const Sentence& s) const {
    using Scored = std::pair<float, Tokens>;
    const int64_t beam = std::min<int64_t>(s.branch + 1, classes);
    std::vector<Scored> best{{0, {}}};
    std::vector<int> order(classes);
    for (size_t gap = 0; gap < s.counts.size(); ++gap) {
      const float* row = rows + gap * stride;
      if ((s.marks[gap + 1] & kJoined) || is_unsure(row, s)) {
        for (Scored& each : best) each.second.push_back(0);
        continue;
      }
      std::iota(order.begin(), order.end(), 0);
      std::partial_sort(order.begin(), order.begin() + beam, order.end(),
                        [&](int a, int b) { return row[a] > row[b]; });
      std::vector<Scored> longer;
      for (int64_t i = 0; i < int64_t(best.size()); ++i) {
        // Both lists are sorted, so (i + 1) * (j + 1) pairs are at least as good as this one.
        for (int64_t j = 0; (i + 1) * (j + 1) <= beam && row[order[j]] > 0; ++j) {
          longer.emplace_back(best[i].first + std::log(row[order[j]]), best[i].second);
          longer.back().second.push_back(order[j]);
        }
      }
      std::stable_sort(longer.begin(), longer.end(),
                       [](const Scored& a, const Scored& b) { return a.first > b.first; });
      longer.resize(std::min<size_t>(longer.size(), beam));
      best = std::move(longer);
    }
    int64_t rank = 0;
    for (const Scored& each : best) {
      if (each.second != s.counts && ++rank == s.branch) return each.second;
    }
    return s.counts;
  }

  // Chooses a gap's count, and turns its `row` of logits into probabilities.
  int count(float* row, int classes, const Sentence& s) const {
    row[0] -= rules_.eos_penalty;
    const int mode = rules_.mode_counts ? std::max_element(row, row + classes) - row : 0;
    kernels().softmax(row, classes);
    if (is_unsure(row, s)) return 0;
    if (rules_.mode_counts) return mode;
    int count = 0;
    float cumulative = row[0];
    while (cumulative < quantile(s) && count + 1 < classes) {
      ++count;
      cumulative += row[count];
    }
    return count;
  }

  void choose_words(const Sentences& group) {
    std::vector<std::pair<Sentence*, size_t>> slots;
    gathered_.clear();
    pass(network_.token_route, group, [&](Sentence& s, const float* states) {
      for (size_t i = 0; i < s.tokens.size(); ++i) {
        if (s.tokens[i] != kPlaceholder) continue;
        slots.emplace_back(&s, i);
        gathered_.insert(gathered_.end(), states + i * width_, states + (i + 1) * width_);
      }
    });
    for (size_t first = 0, last; first < slots.size(); first = last) {
      // A sentence with unplaced terms needs all of its rows at once, and gets a chunk to itself.
      Sentence& owner = *slots[first].first;
      const Words& words = words_for(owner);
      const bool has_terms = !owner.unplaced.empty();
      for (last = first + 1; last < slots.size(); ++last) {
        Sentence& next = *slots[last].first;
        const bool is_apart = has_terms || !next.unplaced.empty() || &words_for(next) != &words;
        if (&next != &owner && is_apart) break;
        if (!has_terms && last - first == kLogitRows) break;
      }
      const int count = last - first, stride = words.stride();
      const float* rows = logits(words.head, &gathered_[first * width_], count, stride);
      const auto each_row = [&](const auto& work) {
        parallel_(count, grain_of_rows(stride), [&](int64_t begin, int64_t end) {
          for (int64_t r = begin; r < end; ++r) work(r, rows + r * stride);
        });
      };
      Tokens best(count);
      Floats totals(count);
      each_row([&](int r, const float* row) {
        totals[r] = kernels().log_sum_exp(row, words.head.outputs);
      });
      if (has_terms) {
        place_terms(owner, [&](int r, int64_t token) {
          return rows[r * stride + words.word(token)] - totals[r];
        });
      }
      each_row([&](int r, const float* row) {
        const auto [s, i] = slots[first + r];
        if (s->tokens[i] == kPlaceholder) best[r] = rules_.best_word(row, words, *s, i - 1, i + 1);
      });
      for (int r = 0; r < count; ++r) {
        const auto [s, i] = slots[first + r];
        if (s->tokens[i] != kPlaceholder) continue;
        s->words.push_back(words.token(best[r]));
        s->word_scores.push_back(rows[r * stride + best[r]] - totals[r]);
      }
    }
  }

  const LevenshteinNetwork& network_;
  const FirstPassWeights* first_pass_;
  const Rules& rules_;
  Parallel parallel_;
  Transformer transformer_;
  int64_t width_;
  Floats gathered_;
};

}  // namespace levt
