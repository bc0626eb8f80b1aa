// Edits sentences by one rule: an edit is kept only if the whole sentence's score rises by a
// margin. An edit of a draft must also convince the judge. Both backends call this.
//
// Each round collects proposals, screens them by the scores of a few tokens around each, and then
// scores the whole sentence with the best ones. All sentences of a batch share each call of the
// scorer, but never affect each other.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <set>
#include <utility>
#include <vector>

#include "runtime/job.h"
#include "runtime/judge.h"
#include "runtime/language.h"
#include "runtime/linear.h"
#include "runtime/paths.h"
#include "runtime/proposals.h"
#include "runtime/records.h"
#include "runtime/review.h"
#include "runtime/transformer.h"
#include "runtime/weights.h"
#include "runtime/word_proposals.h"

namespace levt {

using Scorer = std::function<void(std::vector<Query>&)>;  // It fills in the answers.

class Editor {
 public:
  Editor(const Language& language, const Judge& judge, const Options& options, Scorer scorer)
      : language_(language), judge_(judge), options_(options), scorer_(std::move(scorer)) {}

  void operator()(std::vector<Job>& jobs, int64_t rounds) {
    for (Job& job : jobs) active_.push_back(&job);
    for (int64_t round = 0; round < rounds && !active_.empty(); ++round) {
      score_sentences();
      if (!round) drop_unrelated();
      for (Job* job : active_) {
        job->proposals.clear(), job->halves.clear();
        for (const Tokens& other : job->alternatives) {
          propose_from(other, job->s->tokens, language_, job->proposals);
        }
        propose_deletions(*job);
        if (job->is_draft()) WordProposals(*job, language_).propose();
      }
      propose_rewritings();
      for (Job* job : active_) propose_elisions(*job);
      screen();
      for (Job* job : active_) propose_second_halves(*job);
      screen();
      for (Job* job : active_) choose(*job);
      keep_what_gains();
    }
  }

 private:
  static constexpr float kMargin = 0.2f;
  static constexpr float kSurprise = 1;    // nats below the scorer's own choice
  static constexpr float kUnlikely = -4;   // The scorer does not propose a token below this.
  static constexpr float kHalfLoses = -4;  // Half of a pair may gain as little as this.
  static constexpr size_t kMostNewTokens = 8;

  // How widely the editor searches. A first pass has few faults, and its lattice has most cures.
  struct Effort {
    size_t places, new_words, screened;
  };

  static Effort effort(const Job& job) {
    return job.is_draft() ? Effort{6, 2, 200} : Effort{3, 1, 8};
  }

  // The scorer's weight in a sentence's score, beside `Job::first_pass_total`.
  float weight(const Job& job) const {
    return job.lattice && !job.is_draft() ? options_.scorer_weight : 1;
  }

  // Asks about the tokens from `begin` to `end` of a sentence that has <s> and </s>.
  static Query query(int64_t source, const Tokens& sentence, int64_t begin, size_t end = SIZE_MAX) {
    const auto last = sentence.begin() + std::min(end, sentence.size());
    return {source, Tokens(sentence.begin() + 1, last), begin - 1};
  }

  // Collects each job's queries with `ask`, and hands it an iterator to their answers with `use`.
  template <class Ask, class Use>
  void consult(const Ask& ask, const Use& use) {
    std::vector<Query> queries;
    std::vector<size_t> firsts;
    for (Job* job : active_) firsts.push_back(queries.size()), ask(*job, queries);
    if (!queries.empty()) scorer_(queries);
    for (size_t row = 0; row < firsts.size(); ++row)
      use(*active_[row], queries.begin() + firsts[row]);
  }

  void score_sentences() {
    const auto ask = [](Job& job, std::vector<Query>& queries) {
      queries.push_back(query(job.source, job.s->tokens, 1));
      if (job.is_draft()) queries.push_back(query(job.no_source, job.s->tokens, 1));
    };
    consult(ask, [](Job& job, auto answers) {
      job.scored = answers[0];
      if (job.is_draft()) job.unsourced = answers[1];
    });
  }

  void drop_unrelated() {
    const auto drops = [&](Job* job) { return job->result->is_unrelated = is_unrelated(*job); };
    active_.erase(std::remove_if(active_.begin(), active_.end(), drops), active_.end());
  }

  // A draft does not translate its source if it has little of the first pass's own translation, and
  // is either a copy of the source or likelier without it. A label may be just another word for it.
  bool is_unrelated(const Job& job) const {
    const Start& s = *job.s;
    const size_t words = edges(s.tokens, 1, s.length(), language_).size();
    if (s.mode != Mode::kEdit || words < 4) return false;
    const int64_t copied = std::count_if(s.tokens.begin() + 1, s.tokens.end() - 1, [&](int64_t t) {
      return std::count(s.source.begin(), s.source.end(), t);
    });
    const float help = sum(job.scored.scores) - sum(job.unsourced.scores);
    const bool is_copy = job.lattice && language_.can_copy && copied > 0.8f * s.length();
    if (is_copy) return job.covered_share() < 0.6f;  // Two languages share names and some words.
    return job.covered_share() < 0.3f && help < -0.5f * job.scored.scores.size();
  }

  static float surprise(const Query& answer, size_t index) {
    return answer.choice_scores[index * kScorerChoices] - answer.scores[index];
  }

  // Proposes to delete repeats, and what the deletion policy doubts, even if it would keep it.
  void propose_deletions(Job& job) const {
    const Tokens& tokens = job.s->tokens;
    const std::vector<bool> repeated = repeats(tokens);
    for (size_t at = 1; at + 1 < tokens.size(); ++at) {
      const bool is_repeat = repeated[at] && !repeated[at - 1];
      if (is_edge(tokens, at, language_) && (is_repeat || job.delete_odds[at] > -2)) {
        propose_at(at, {}, is_repeat ? 4 : 2, tokens, language_, job.proposals);
      }
    }
  }

  // Where the scorer is most surprised, it deletes words, and writes its own choices.
  void propose_rewritings() {
    for (Job* job : active_) start_branches(*job);
    const auto ask = [](Job& job, std::vector<Query>& queries) {
      for (const Proposal& branch : job.branches) {
        const Tokens edited = applied(branch, job.s->tokens);
        queries.push_back(query(job.source, edited, edited.size() - 1));
      }
    };
    const auto grow = [&](Job& job, auto answer) {
      std::vector<Proposal> longer;
      for (Proposal& branch : job.branches) {
        const int64_t next = answer++->choices[0];
        Tokens& tokens = branch.tokens;
        size_t words = 0;
        tokens.push_back(next);
        for (size_t at = 1; at < tokens.size(); ++at)
          words += language_.parts(tokens[at - 1], tokens[at]);
        if (language_.parts(tokens.end()[-2], next)) {
          const Tokens written(tokens.begin(), tokens.end() - 1);
          propose_at(branch.begin, written, words + 2, job.s->tokens, language_, job.proposals);
        }
        if (job.is_draft() && language_.elision->is_apostrophe(next)) propose_eliding(job, branch);
        const bool grows = tokens.size() <= kMostNewTokens &&
                           branch.begin - 1 + int64_t(tokens.size()) <= job.s->limit;
        if (next != kEos && grows && words < effort(job).new_words) longer.push_back(branch);
      }
      job.branches = longer;
    };
    const auto is_growing = [](const Job* job) { return !job->branches.empty(); };
    while (std::any_of(active_.begin(), active_.end(), is_growing)) consult(ask, grow);
  }

  // Lets a branch that ends in an apostrophe go on with one of the draft's next words.
  void propose_eliding(Job& job, const Proposal& branch) const {
    const Tokens& tokens = job.s->tokens;
    const Elision& elision = *language_.elision;
    for (int64_t end = branch.begin; end < std::min(branch.begin + 3, branch.end); ++end) {
      if (!is_edge(tokens, end, language_) && !elision.is_apostrophe(tokens[end - 1])) continue;
      if (const auto p = elision.fitted(tokens, branch.begin, end, branch.tokens)) {
        job.proposals.push_back(*p);
      }
    }
  }

  // The model often misses an elision before a word that it would not have written itself.
  void propose_elisions(Job& job) const {
    for (size_t n = job.is_draft() ? job.proposals.size() : 0; n-- > 0;) {
      const auto elided = language_.elision->elided(job.s->tokens, job.proposals[n]);
      if (elided) job.proposals.push_back(*elided);
    }
  }

  void start_branches(Job& job) const {
    const Tokens& tokens = job.s->tokens;
    const int64_t end = tokens.size() - 1;
    std::vector<std::pair<float, int64_t>> places;
    for (int64_t at = 1; at <= end; ++at) {
      const float own = surprise(job.scored, at - 1);
      if (own > kSurprise && !job.tried.count(job.key({at, at, {}}))) places.emplace_back(-own, at);
    }
    std::sort(places.begin(), places.end());
    places.resize(std::min(places.size(), effort(job).places));
    for (const auto& [_, at] : places) {
      job.tried.insert(job.key({at, at, {}}));
      // What surprises may be the word before.
      for (int64_t begin = at, words = 0; begin > 0 && words < 2; --begin) {
        if (!is_edge(tokens, begin, language_)) continue;
        propose_at(begin, {}, 3, tokens, language_, job.proposals);
        ++words;
      }
      for (int choice = (at - 1) * kScorerChoices; choice < at * kScorerChoices; ++choice) {
        const int64_t token = job.scored.choices[choice];
        const float least = std::max(job.scored.scores[at - 1], kUnlikely);
        if (job.scored.choice_scores[choice] <= least) break;
        if (token != kEos && at <= job.s->limit) job.branches.push_back({at, end, {token}});
      }
    }
  }

  // An edit may need a second one a few words later, as `ne` needs `pas`. The scorer shows where.
  void propose_second_halves(Job& job) const {
    WordProposals words(job, language_);
    for (const Proposal& p : std::exchange(job.halves, {})) words.propose_after(p);
    for (const auto& [edited, at, token] : std::exchange(job.surprises, {})) {
      std::vector<Proposal> seconds;
      propose_at(at, {}, 2, edited, language_, seconds);
      if (token != kEos) propose_at(at, {token}, 2, edited, language_, seconds);
      for (const Proposal& second : seconds) {
        job.proposals.push_back(difference(job.s->tokens, applied(second, edited), language_));
      }
    }
  }

  // Moves the new proposals that may be made to `job.unscored`, as edits of whole words.
  void sift(Job& job) const {
    const Start& s = *job.s;
    std::vector<Proposal> scored;
    std::set<Tokens> seen{s.tokens};
    const float total = job.first_pass_total(s.tokens);
    for (const Proposal& raw : job.proposals) {
      const Tokens edited = applied(raw, s.tokens);
      if (!seen.insert(edited).second) continue;
      if (!raw.scores.empty()) {
        scored.push_back(raw);
        continue;
      }
      if (job.is_draft() && !judge_.keeps_punctuation(s.tokens, edited)) continue;
      const int64_t length = edited.size() - 2;
      Proposal p = difference(s.tokens, edited, language_);
      if (!fits(job, edited) || job.tried.count(job.key(p)) ||
          !is_allowed(word_changes(s.tokens, edited, language_), s, edited, language_)) {
        continue;
      }
      if (spoils(job, edited)) continue;
      p.unscored_gain = weight(job) * options_.scorer_bonus * (length - s.length());
      p.unscored_gain += job.first_pass_total(edited) - total;
      job.unscored.push_back(p);
    }
    job.proposals = scored;
  }

  // Whether an edited sentence is within the limits on its length.
  bool fits(const Job& job, const Tokens& edited) const {
    const int64_t length = edited.size() - 2;
    return length <= job.s->limit && length >= std::max<int64_t>(1, options_.min_length);
  }

  // The runs of tokens that follow a copy of themselves, except those that may repeat.
  std::multiset<Tokens> repeated_runs(const Tokens& tokens) const {
    const auto may_repeat = [&](int64_t token) { return language_.may_repeat[token]; };
    std::multiset<Tokens> runs;
    for_each_repeat(tokens, [&](size_t start, size_t size) {
      const auto run = tokens.begin() + start;
      if (!std::all_of(run, run + size, may_repeat)) runs.emplace(run, run + size);
    });
    return runs;
  }

  // Whether an edit makes a repeat, or a word that neither the lexicon nor the source has. A small
  // scorer is easily fooled by both.
  bool spoils(const Job& job, const Tokens& edited) const {
    if (const auto after = repeated_runs(edited); !after.empty()) {
      // A count would let an edit trade one repeat for another, as from `a b a b` to `a a b`.
      const auto before = repeated_runs(job.s->tokens);
      if (!std::includes(before.begin(), before.end(), after.begin(), after.end())) return true;
    }
    if (!language_.lexicon || options_.word_penalty <= 0) return false;
    Tokens known = job.s->tokens;
    for (int64_t token : language_.can_copy ? job.s->source : Tokens{})
      known.push_back(token & kTokenBits);
    const Tokens earlier = language_.lexicon->unknown(known),
                 later = language_.lexicon->unknown(edited);
    return !std::includes(earlier.begin(), earlier.end(), later.begin(), later.end());
  }

  // Scores ever more tokens of each new proposal, and drops it once it cannot gain: first one
  // token, which costs no pass, then the new tokens and the next, and then the whole window.
  void screen() {
    for (Job* job : active_) sift(*job);
    for (const int following : {0, 1, kWindow}) {
      const auto ask = [&](Job& job, std::vector<Query>& queries) {
        for (const Proposal& p : job.unscored) {
          const size_t end = p.begin + (following ? p.tokens.size() + following : 1);
          queries.push_back(query(job.source, applied(p, job.s->tokens), p.begin, end));
        }
      };
      consult(ask, [&](Job& job, auto answer) {
        const auto gain = [&](const Proposal& p, int tokens) {
          const float before = sum(job.scored.scores, p.begin - 1, p.end - 1 + tokens);
          return p.unscored_gain + weight(job) * (sum(p.scores) - before);
        };
        std::vector<Proposal> kept;
        for (Proposal& p : job.unscored) {
          p.scores = answer->scores;
          p.gain = gain(p, following);
          if (following == kWindow) note_surprise(job, p, *answer);
          if (following == kWindow && job.is_draft() && p.gain > kHalfLoses)
            job.halves.push_back(p);
          if (gain(p, kWindow) > kMargin) {
            kept.push_back(p);
          } else {
            job.tried.insert(job.key(p));
          }
          ++answer;
        }
        // In a draft, the largest gains are those of rewording much.
        const auto promise = [&](const Proposal& p) {
          return job.is_draft() ? p.gain / (1 + p.end - p.begin + p.tokens.size()) : p.gain;
        };
        std::stable_sort(kept.begin(), kept.end(),
                         [&](auto& a, auto& b) { return promise(a) > promise(b); });
        kept.resize(std::min(kept.size(), effort(job).screened * (following ? 1 : 2)));
        job.unscored = kept;
      });
    }
    for (Job* job : active_) {
      for (const Proposal& p : std::exchange(job->unscored, {})) job->proposals.push_back(p);
    }
  }

  // Notes where a short edit makes a later token much more surprising than it was.
  void note_surprise(Job& job, const Proposal& p, const Query& answer) const {
    if (std::max<size_t>(p.end - p.begin, p.tokens.size()) > 4) return;
    for (size_t after = 0; p.tokens.size() + after < answer.scores.size(); ++after) {
      const size_t index = p.tokens.size() + after;
      const float own = surprise(answer, index), was = surprise(job.scored, p.end - 1 + after);
      if (after && own > was + 3 * kSurprise && p.gain + weight(job) * own > kMargin) {
        const int64_t token = answer.choices[index * kScorerChoices];
        job.surprises.push_back({applied(p, job.s->tokens), p.begin + index, token});
        return;
      }
    }
  }

  // Leaves the best proposals that are apart from each other, from right to left.
  void choose(Job& job) const {
    std::vector<Proposal>& proposals = job.proposals;
    if (job.is_draft()) judge_(job);
    std::stable_sort(proposals.begin(), proposals.end(), [](auto& a, auto& b) {
      return std::pair(a.probability, a.gain) > std::pair(b.probability, b.gain);
    });
    if (job.s->mode == Mode::kJudge) job.result->proposals = std::exchange(proposals, {});
    std::vector<Proposal> chosen;
    for (const Proposal& p : proposals) {
      const auto is_near = [&](const Proposal& other) {
        return p.begin < other.end + kWindow && other.begin < p.end + kWindow;
      };
      // The judge may accept an edit in a later round, once another fault is gone.
      const bool convinces = !job.is_draft() || p.probability > job.s->threshold;
      if (convinces && std::none_of(chosen.begin(), chosen.end(), is_near)) chosen.push_back(p);
    }
    std::sort(chosen.begin(), chosen.end(), [](auto& a, auto& b) { return a.begin > b.begin; });
    proposals = chosen;
  }

  // Scores the whole sentence after each chosen edit in turn, and keeps edits until one fails.
  void keep_what_gains() {
    const auto ask = [&](Job& job, std::vector<Query>& queries) {
      Tokens edited = job.s->tokens;
      for (size_t number = 0; number < job.proposals.size(); ++number) {
        edited = applied(job.proposals[number], edited);
        // `sift` checked each edit alone, but two together can still break a rule.
        if (!fits(job, edited) || spoils(job, edited)) return job.proposals.resize(number);
        queries.push_back(query(job.source, edited, 1));
      }
    };
    consult(ask, [&](Job& job, auto answer) {
      const Tokens before = job.s->tokens;
      const auto total = [&](const Tokens& sentence, const Floats& scores) {
        const float own = weight(job) * (sum(scores) + options_.scorer_bonus * scores.size());
        return own + job.first_pass_total(sentence);
      };
      float best = total(before, job.scored.scores);
      std::vector<Proposal> made;
      for (Proposal& p : job.proposals) {
        job.tried.insert(job.key(p));
        p.gain = total(applied(p, job.s->tokens), answer->scores) - best;
        if (p.gain <= kMargin) break;
        best += p.gain;
        make(job, p, answer++->scores);
        made.insert(made.begin(), p);
      }
      job.result->steps += !made.empty();
      ++job.result->passes;
      if (options_.history) job.result->edits.push_back(record(before, made, job.is_draft()));
    });
    if (options_.force_max_iterations) return;
    const auto is_done = [](const Job* job) { return job->proposals.empty(); };
    active_.erase(std::remove_if(active_.begin(), active_.end(), is_done), active_.end());
  }

  // `scores` are those of the sentence after the edit.
  void make(Job& job, const Proposal& p, const Floats& scores) const {
    Start& s = *job.s;
    const Tokens edited = applied(p, s.tokens);
    const std::vector<Change> changes = word_changes(s.tokens, edited, language_);
    s.tokens = edited;
    carry(s.marks, changes, 0);
    carry(s.scores, changes, 0);
    carry(job.delete_odds, changes, Job::kNeedsNoEdit);
    carry(job.insert_odds, changes, Job::kNeedsNoEdit);
    for (const Change& c : changes) {
      for (size_t at = c.new_begin; at < c.new_end; ++at) s.scores[at] = scores[at - 1];
      job.insert_odds[c.new_end] = Job::kNeedsNoEdit;
    }
    if (job.result->search_total) *job.result->search_total += p.gain;
  }

  // Describes some edits, from left to right, as one iteration.
  Edit record(const Tokens& before, const std::vector<Proposal>& made, bool is_judged) const {
    Edit edit;
    Tokens opened = before, after = before;
    std::vector<bool> deleted(before.size());
    for (auto p = made.rbegin(); p != made.rend(); ++p) {
      const auto changes = word_changes(before, applied(*p, before), language_);
      after = applied(*p, after);
      carry(opened, changes, kPlaceholder);
      for (const Change& c : changes) {
        std::fill(deleted.begin() + c.old_begin, deleted.begin() + c.old_end, true);
      }
      edit.gains.insert(edit.gains.begin(), changes.size(), p->gain);
      edit.probabilities.insert(edit.probabilities.begin(), changes.size() * is_judged,
                                p->probability);
    }
    edit.before = without_boundaries(before), edit.deleted = without_boundaries(deleted);
    edit.opened = without_boundaries(opened), edit.after = without_boundaries(after);
    return edit;
  }

  const Language& language_;
  const Judge& judge_;
  const Options& options_;
  Scorer scorer_;
  std::vector<Job*> active_;
};

}  // namespace levt
