// The whole refinement loop for a group of sentences. decoding/levenshtein/step.py and
// decoding/loop.py define what it must give; this one also skips passes whose answer is known.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "kernels/kernels.h"
#include "runtime/editor.h"
#include "runtime/first_pass.h"
#include "runtime/job.h"
#include "runtime/judge.h"
#include "runtime/language.h"
#include "runtime/linear.h"
#include "runtime/network.h"
#include "runtime/paths.h"
#include "runtime/placement.h"
#include "runtime/records.h"
#include "runtime/review.h"
#include "runtime/scorer.h"
#include "runtime/sentence.h"
#include "runtime/threads.h"
#include "runtime/transformer.h"
#include "runtime/weights.h"
#include "runtime/words.h"

namespace levt {

class Refiner {
 public:
  // With a `judge`, the editor decides on the edits, in place of the review.
  Refiner(const LevenshteinNetwork& network, const Language& language, const Judge* judge,
          const Options& options, int64_t iterations, Parallel parallel, Stop stop = nullptr)
      : network_(network),
        language_(language),
        judge_(iterations ? judge : nullptr),
        options_(options),
        iterations_(iterations),
        parallel_(parallel),
        transformer_(network, parallel, stop),
        width_(network.decoder.width) {
    transformer_.with_scorer = judge_;
  }

  // Fills in the `result` of each sentence, and of its rivals.
  void operator()(Sentence* first, Sentence* last) {
    Sentences active, for_first_pass;
    for (Sentence* s = first; s != last; ++s) {
      const bool wants_lattice = s->mode == Mode::kWrite || is_for_editor(*s);
      (language_.has_first_pass && wants_lattice ? for_first_pass : active).push_back(s);
    }
    if (!active.empty()) transformer_.encode(members(active, &Sentence::source), memories(active));
    for (Sentence* s : those(active, [](const Sentence& s) { return s.candidates > 1; })) {
      branch(*s, active);
    }
    if (!for_first_pass.empty()) write_first(for_first_pass, active);
    const Sentences edited = those(active, [&](const Sentence& s) {
      return is_for_editor(s) || (judge_ && s.mode == Mode::kWrite);
    });
    active = those(active, [&](const Sentence& s) { return !is_for_editor(s); });
    for (int64_t i = 0; i < iterations_ && !active.empty(); ++i) {
      iterate(active);
      active = those(active, [&](const Sentence& s) {
        return options_.force_max_iterations || !std::count(s.seen.begin(), s.seen.end(), s.tokens);
      });
    }
    edit(those(edited, [](const Sentence& s) { return s.length() > 0 && !s.is_runner_up; }));
    std::for_each(first, last, finish);
  }

 private:
  static void finish(Sentence& s) {
    write_text(s, s.result);
    s.memory = {}, s.allowed = {}, s.choices = {};
    std::for_each(s.rivals.begin(), s.rivals.end(), finish);
  }

  // Whether the editor gets a sentence as it is, without any iterations of the policies.
  bool is_for_editor(const Sentence& s) const {
    return judge_ && s.mode != Mode::kKeep && is_reviewed(s, s.mode, options_, language_);
  }

  void edit(const Sentences& group) {
    const Sentences drafts = those(group, [](const Sentence& s) { return s.mode != Mode::kWrite; });
    Memory no_source;
    if (!drafts.empty()) {
      const Tokens empty = network_.source_bos ? Tokens{kBos, kEos} : Tokens{kEos};
      transformer_.encode({&empty}, {&no_source});
    }
    NativeScorer scorer(network_, transformer_, parallel_);
    std::vector<Job> jobs;
    for (Sentence* s : group) {
      const Words& words = words_for(*s);
      jobs.emplace_back(*s, s->result, scorer.add(s->memory, words), scorer.add(no_source, words));
      if (s->choices) jobs.back().read_lattice(s->choices->sparse(), options_, language_);
    }
    // The policies only propose, so they need not be sure.
    std::vector<Start> given;
    for (Sentence* s : drafts) given.push_back(*s), s->mode = Mode::kEdit, s->threshold = 0;
    propose(drafts);
    for (size_t row = 0, next = 0; row < group.size(); ++row) {
      Sentence& s = *group[row];
      if (s.mode == Mode::kWrite) continue;
      const Tokens after = std::exchange(static_cast<Start&>(s), given[next++]).tokens;
      jobs[row].read_iteration(s.iteration, after);
    }
    if (judge_) Editor(language_, *judge_, options_, std::ref(scorer))(jobs, iterations_);
  }

  // Lets the three policies change the sentences, and records that in their `iteration`.
  void propose(const Sentences& active) {
    for (Sentence* s : active) {
      s->seen.push_back(s->tokens);
      set_terms_aside(*s);
      s->iteration.before = *s;
      s->iteration.deleted.assign(s->tokens.size(), false);
      s->iteration.keep_scores.assign(s->tokens.size(), 0);
    }
    delete_words(those(active, can_delete));
    // Deleting just what was inserted last time leads to the same insertion again.
    const Sentences fresh = those(active, [](const Sentence& s) {
      return s.tokens != s.inserted_into || s.marks != s.inserted_marks;
    });
    count_placeholders(fresh);
    for (Sentence* s : active) open_gaps(*s);
    choose_words(those(fresh, [](const Sentence& s) { return s.tokens != s.inserted_into; }));
    for (Sentence* s : active) write_words(*s);
  }

  void iterate(const Sentences& active) {
    propose(active);
    for (Sentence* s : active) {
      Iteration& done = s->iteration;
      const Floats probabilities = review(*s, done, options_, language_);
      if (options_.history) {
        s->result.edits.push_back(
            {without_boundaries(done.before.tokens), without_boundaries(done.deleted),
             without_boundaries(done.opened), without_boundaries(s->tokens), probabilities});
      }
      s->result.steps += s->tokens != s->seen.back();
      s->result.met_limit |= s->limit > 0 && s->length() >= s->limit;
      // A branch is not what a plain iteration would do, so nothing of it is remembered.
      if (std::exchange(s->branch, -1) >= 0) s->seen.clear(), s->inserted_into.clear();
    }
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
    for (Sentence* s : group) words_for(*s);
    auto lattices = FirstPass(network_, language_, options_, transformer_, parallel_)(group);
    for (size_t row = 0; row < group.size(); ++row) {
      if (judge_) group[row]->choices = std::make_shared<Choices>(lattices[row]);
      if (group[row]->mode != Mode::kWrite) {
        doubtful.push_back(group[row]);
        continue;
      }
      const Matrix<float> wanted = lattices[row].wanted_scores();
      Path* path = lattices[row].paths.data();
      const Sentences candidates = with_rivals(*group[row]);
      for (Sentence* s : candidates) {
        if (start_from_path(*path++, wanted, options_, language_, *s, s->result)) {
          doubtful.push_back(s);
        }
      }
      const Sentence* best = *std::max_element(
          candidates.begin(), candidates.end(),
          [](auto a, auto b) { return a->result.search_total < b->result.search_total; });
      for (Sentence* s : candidates) s->is_runner_up = s != best;
    }
  }

  static float log_sigmoid(float x) {
    return std::min(x, 0.0f) - std::log1p(std::exp(-std::fabs(x)));
  }

  float quantile(const Sentence& s) const {
    return s.mode == Mode::kWrite ? options_.rules.quantile : 0.5f;
  }

  // One decoder pass; `use` gets each sentence with its states, and may change its length.
  template <class Use>
  void pass(Route route, const Sentences& group, const Use& use) {
    if (group.empty()) return;
    const float* states =
        transformer_.decode(route, members(group, &Sentence::tokens), memories(group));
    for (Sentence* s : group) {
      const int64_t size = s->tokens.size() * width_;
      ++s->result.passes;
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
      const std::vector<bool> repeated = repeats(s.tokens);
      std::vector<bool> doomed(length), glued(length);
      const bool doubts_repeats = language_.has_first_pass && s.mode == Mode::kWrite;
      for (int i = 0; i < length; ++i) {
        if (!deletable(s, i)) continue;
        const float odds = pairs[2 * i + 1] - pairs[2 * i];
        const bool is_suspect = doubts_repeats && repeated[i] && !language_.may_repeat[s.tokens[i]];
        const float suspicion = is_suspect ? options_.rules.repeat_penalty : 0;
        doomed[i] = 1 / (1 + std::exp(-odds - suspicion)) > std::max(quantile(s), s.threshold);
        s.iteration.keep_scores[i] = log_sigmoid(-odds - suspicion);
        if (s.marks[i] & kDrafted) s.scores[i] = log_sigmoid(-odds);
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
      sweep(0, 1, language_.glues_left, kTermEnd);
      sweep(length - 1, -1, language_.glues_right, kTermStart);
      int kept = 0;
      for (int i = 0; i < length; ++i) {
        s.iteration.deleted[i] = doomed[i] || glued[i];
        if (s.iteration.deleted[i]) continue;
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
      s->iteration.stays_empty.assign(gaps, 1);
      for (int gap = 0; gap < gaps; ++gap) {
        if (s->marks[gap + 1] & kJoined) continue;
        s->counts[gap] = count(rows + gap * stride, classes, *s);
        s->iteration.stays_empty[gap] = rows[gap * stride];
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
    if (s.unplaced) s.counts[0] = std::max(s.counts[0], s.unplaced->length());
    const int64_t length = std::accumulate(s.counts.begin(), s.counts.end(), s.length());
    if (!(s.marks.back() & kJoined)) {
      s.counts.back() += std::max<int64_t>(0, options_.min_length - length);
    }
    int64_t room = std::max<int64_t>(0, s.limit - s.length());
    for (int64_t& count : s.counts) {
      count = std::min(count, room);
      room -= count;
    }
  }

  // Without a review, a draft takes an insertion only past its threshold. The `row` holds
  // probabilities.
  bool is_unsure(const float* row, const Sentence& s) const {
    if (s.mode != Mode::kEdit) return s.mode == Mode::kKeep;
    return !options_.rules.reviews && 1 - row[0] <= s.threshold;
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
    row[0] -= options_.eos_penalty;
    const int mode = options_.rules.mode_counts ? std::max_element(row, row + classes) - row : 0;
    kernels().softmax(row, classes);
    if (is_unsure(row, s)) return 0;
    if (options_.rules.mode_counts) return mode;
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
      const bool has_terms = owner.unplaced.has_value();
      for (last = first + 1; last < slots.size(); ++last) {
        Sentence& next = *slots[last].first;
        const bool is_apart = has_terms || next.unplaced || &words_for(next) != &words;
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
        place_in_slots(*owner.unplaced, owner, [&](int r, int i) {
          return rows[r * stride + words.word(owner.unplaced->tokens[i])] - totals[r];
        });
        owner.unplaced.reset();
        owner.inserted_into.clear();  // Emptied again, it would be filled without them.
      }
      each_row([&](int r, const float* row) {
        const auto [s, i] = slots[first + r];
        if (s->tokens[i] == kPlaceholder) best[r] = best_word(row, words, *s, i);
      });
      for (int r = 0; r < count; ++r) {
        const auto [s, i] = slots[first + r];
        if (s->tokens[i] != kPlaceholder) continue;
        s->words.push_back(words.token(best[r]));
        s->word_scores.push_back(rows[r * stride + best[r]] - totals[r]);
      }
    }
  }

  // The best of a `row` of logits for position `i`. A word may not repeat a neighbour lightly, or
  // glue itself to a term.
  int best_word(const float* row, const Words& words, const Sentence& s, size_t i) const {
    const bool after_term = s.marks[i - 1] & kTermEnd, before_term = s.marks[i + 1] & kTermStart;
    const auto penalty = [&](int word) {
      const int64_t token = words.token(word);
      const bool glued = (after_term && language_.glues_left[token]) ||
                         (before_term && language_.glues_right[token]);
      const int repeats = (token == s.tokens[i - 1]) + (token == s.tokens[i + 1]);
      return glued ? -kNever : options_.rules.repeat_penalty * repeats;
    };
    const int likeliest = kernels().biased_argmax(row, words.bias, words.head.outputs);
    if (penalty(likeliest) == 0) return likeliest;
    int best = kUnk;
    float top = kNever;
    for (int word = 0; word < words.head.outputs; ++word) {
      const float score = row[word] + words.bias[word];
      if (__builtin_expect(score > top, 0) && score - penalty(word) > top) {
        best = word;
        top = score - penalty(word);
      }
    }
    return best;
  }

  const LevenshteinNetwork& network_;
  const Language& language_;
  const Judge* judge_;
  const Options& options_;
  int64_t iterations_;
  Parallel parallel_;
  Transformer transformer_;
  int64_t width_;
  Floats gathered_;
};

}  // namespace levt
