// Offers the rules that need no network to the torch backend, on its tensors: the search, the
// placing of terms, the review, and the editor. decoding/levenshtein/rules.py calls it.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "api/engine.h"
#include "api/wire.h"
#include "runtime/editor.h"
#include "runtime/job.h"
#include "runtime/judge.h"
#include "runtime/language.h"
#include "runtime/linear.h"
#include "runtime/paths.h"
#include "runtime/placement.h"
#include "runtime/prefix_search.h"
#include "runtime/prefix_tree.h"
#include "runtime/records.h"
#include "runtime/review.h"
#include "runtime/threads.h"
#include "runtime/transformer.h"
#include "runtime/weights.h"

namespace {

using namespace levt;

template <class Values, class T>
void read_row(Matrix<T> matrix, int64_t row, int64_t count, Values& values) {
  const T* first = matrix.at(row, 0, count);
  values.assign(first, first + count);
}

template <class Values, class T>
void write_row(Matrix<T> matrix, int64_t row, const Values& values, T padding) {
  std::fill_n(matrix.at(row, 0, matrix.columns), matrix.columns, padding);
  std::copy(values.begin(), values.end(), matrix.at(row, 0, values.size()));
}

// A padded batch of sentences, as decoding/state.py explains it.
struct State {
  Matrix<int64_t> tokens, marks, limits, modes;
  Matrix<float> scores, thresholds;
  LEVT_FIELDS(State, tokens, marks, limits, modes, scores, thresholds)

  Start read(int64_t row) const {
    const int64_t* first = tokens.at(row, 0, tokens.columns);
    const int64_t size = tokens.columns - std::count(first, first + tokens.columns, kPad);
    Start s;
    read_row(tokens, row, size, s.tokens);
    read_row(marks, row, size, s.marks);
    read_row(scores, row, size, s.scores);
    s.limit = *limits.at(row, 0, 1);
    s.mode = Mode(*modes.at(row, 0, 1));
    s.threshold = *thresholds.at(row, 0, 1);
    return s;
  }

  void write(int64_t row, const Text& text) const {
    write_row(tokens, row, text.tokens, kPad);
    write_row(marks, row, text.marks, int64_t{0});
    write_row(scores, row, text.scores, 0.0f);
  }
};

// The N positions of all lattices lie end to end, and each start wants K paths.
struct SearchRequest {
  Options options;
  std::vector<Tokens> sources;
  Tokens offsets;                // where each lattice begins, and then N
  Matrix<float> blanks, scores;  // [N] and [N, choices]
  Matrix<int64_t> tokens;        // [N, choices]
  Matrix<int64_t> labels;        // [K, N], to be filled
  LEVT_FIELDS(SearchRequest, options, sources, offsets, blanks, scores, tokens, labels)
};

struct WriteRequest {
  Options options;
  std::vector<Start> starts;
  Tokens offsets;
  Matrix<int64_t> labels;      // [K, N]
  Matrix<float> scores, held;  // [K, N]
  Matrix<float> wanted;        // [N, 1 + given tokens]
  std::vector<Floats> totals;  // of each start's paths; empty without a search
  LEVT_FIELDS(WriteRequest, options, starts, offsets, labels, scores, held, wanted, totals)
};

struct Candidate {
  Hypothesis hypothesis;
  std::optional<Start> start;  // if it needs refinement
  LEVT_FIELDS(Candidate, hypothesis, start)
};

struct PlaceRequest {
  State terms, opened;   // The second is changed.
  Matrix<float> scores;  // for each placeholder of the batch, those of its row of `terms`
  LEVT_FIELDS(PlaceRequest, terms, opened, scores)
};

struct ReviewRequest {
  Options options;
  State before, after;  // The second is changed, and so are `deleted` and `opened`.
  Matrix<bool> deleted;
  Matrix<int64_t> opened;
  Matrix<float> keep_scores, stays_empty;
  LEVT_FIELDS(ReviewRequest, options, before, after, deleted, opened, keep_scores, stays_empty)
};

// decoding/levenshtein/torch_scorer.py explains these two.
struct Forest {
  Tokens sources, sizes, tokens, parents, nodes, labels;
  LEVT_FIELDS(Forest, sources, sizes, tokens, parents, nodes, labels)
};

struct ForestScores {
  Floats scores, choice_scores;
  Tokens choices;
  LEVT_FIELDS(ForestScores, scores, choice_scores, choices)
};

using TorchScorer = Callback<Forest, ForestScores>;

// Answers queries with a scorer that runs in torch.
void answer(const TorchScorer& scorer, std::vector<Query>& queries) {
  std::map<int64_t, PrefixTree> trees;
  std::vector<std::vector<int>> paths;
  for (const Query& query : queries) paths.push_back(trees[query.source].add_path(query.tokens));
  Forest forest;
  std::map<int64_t, int64_t> firsts;
  for (const auto& [source, tree] : trees) {
    firsts[source] = forest.tokens.size();
    forest.sources.push_back(source), forest.sizes.push_back(tree.nodes.size());
    for (const PrefixTree::Node& node : tree.nodes) {
      forest.tokens.push_back(node.token), forest.parents.push_back(std::max(node.parent, 0));
    }
  }
  for (size_t row = 0; row < queries.size(); ++row) {
    for (size_t at = queries[row].first; at < queries[row].tokens.size(); ++at) {
      forest.nodes.push_back(firsts[queries[row].source] + paths[row][at]);
      forest.labels.push_back(queries[row].tokens[at]);
    }
  }
  const ForestScores found = scorer(forest);
  size_t next = 0;
  for (Query& query : queries) {
    for (size_t at = query.first; at < query.tokens.size(); ++at, ++next) {
      query.scores.push_back(found.scores.at(next));
      for (size_t choice = next * kScorerChoices; choice < (next + 1) * kScorerChoices; ++choice) {
        query.choices.push_back(found.choices.at(choice));
        query.choice_scores.push_back(found.choice_scores.at(choice));
      }
    }
  }
}

struct ScoreRequest {
  std::vector<Query> queries;
  TorchScorer scorer;
  LEVT_FIELDS(ScoreRequest, queries, scorer)
};

// The scorer's sources are those of the starts, and then an empty one.
struct EditRequest {
  Options options;
  int64_t rounds;
  std::vector<Start> starts;
  TorchScorer scorer;
  // Each start's lattice, as in a `SearchRequest`. Without a first pass, there are no offsets.
  Tokens offsets;
  Matrix<float> blanks, scores;
  Matrix<int64_t> tokens;
  // For drafts, an iteration of the policies, as in a `ReviewRequest`. Otherwise these are empty.
  Matrix<int64_t> after;
  Matrix<bool> deleted;
  Matrix<float> keep_scores, stays_empty;
  LEVT_FIELDS(EditRequest, options, rounds, starts, scorer, offsets, blanks, scores, tokens, after,
              deleted, keep_scores, stays_empty)
};

template <class Request>
SparseLattice lattice_of(const Request& r, int64_t row) {
  const int64_t first = r.offsets.at(row), length = r.offsets.at(row + 1) - first;
  const int64_t choices = r.tokens.columns, size = length * choices;
  return {r.blanks.at(first, 0, length), r.tokens.at(first, 0, size), r.scores.at(first, 0, size),
          length, choices};
}

class RulesEngine : public Engine {
 public:
  explicit RulesEngine(const Weights& weights) : language_(weights) {
    offer("search", &RulesEngine::search);
    offer("write_first_pass", &RulesEngine::write_first_pass);
    offer("place_terms", &RulesEngine::place_terms);
    offer("review", &RulesEngine::review_batch);
    offer("score", &RulesEngine::score);
    if (!weights.has("judge.0.bias")) return;
    judge_.emplace(weights, language_);
    offer("edit", &RulesEngine::edit);
  }

 private:
  // Returns the totals of each start's paths.
  std::vector<Floats> search(SearchRequest& r, Stop) const {
    std::vector<Floats> totals(r.sources.size());
    Team::in_parallel(r.sources.size(), 1, [&](int64_t row, int64_t end) {
      for (; row < end; ++row) {
        const SparseLattice lattice = lattice_of(r, row);
        const int64_t first = r.offsets[row], length = lattice.length;
        PrefixSearch search = prefix_search(lattice, r.sources[row], r.options, language_);
        for (const Path& path : best_paths(search, length, r.labels.rows)) {
          int64_t* labels = r.labels.at(totals[row].size(), first, length);
          for (const Token& label : path.labels) *labels++ = label.token;
          totals[row].push_back(*path.total);
        }
      }
    });
    return totals;
  }

  std::vector<Candidate> write_first_pass(WriteRequest& r, Stop) const {
    std::vector<Candidate> candidates;
    for (int64_t row = 0; row < int64_t(r.starts.size()); ++row) {
      const int64_t first = r.offsets.at(row), length = r.offsets.at(row + 1) - first;
      const int64_t columns = r.wanted.columns;
      const Matrix<float> wanted{r.wanted.at(first, 0, length * columns), length, columns};
      for (int64_t rank = 0; rank < r.labels.rows; ++rank) {
        Path path;
        for (int64_t at = first; at < first + length; ++at) {
          path.labels.push_back({*r.labels.at(rank, at, 1), *r.scores.at(rank, at, 1)});
          path.held.push_back(*r.held.at(rank, at, 1));
        }
        if (!r.totals.empty()) path.total = r.totals.at(row).at(rank);
        Start s = r.starts[row];
        s.scores.resize(s.tokens.size());
        auto& [hypothesis, start] = candidates.emplace_back();
        if (start_from_path(path, wanted, r.options, language_, s, hypothesis)) start = s;
        write_text(s, hypothesis);
      }
    }
    return candidates;
  }

  void place_terms(PlaceRequest& r, Stop) const {
    for (int64_t row = 0, first = 0; row < r.terms.tokens.rows; ++row) {
      const Text terms = r.terms.read(row);
      Text opened = r.opened.read(row);
      const int64_t slots = std::count(opened.tokens.begin(), opened.tokens.end(), kPlaceholder);
      if (terms.marks[1] & kUnplaced) {
        place_in_slots(terms, opened,
                       [&](int slot, int i) { return *r.scores.at(first + slot, i, 1); });
        r.opened.write(row, opened);
      }
      first += slots;
    }
  }

  // Returns the probabilities of each sentence's remaining changes.
  std::vector<Floats> review_batch(ReviewRequest& r, Stop) const {
    std::vector<Floats> probabilities;
    for (int64_t row = 0; row < r.before.tokens.rows; ++row) {
      Start s = r.after.read(row);
      Iteration done;
      done.before = r.before.read(row);
      read_row(r.deleted, row, r.deleted.columns, done.deleted);
      read_row(r.keep_scores, row, r.keep_scores.columns, done.keep_scores);
      read_row(r.stays_empty, row, r.stays_empty.columns, done.stays_empty);
      read_row(r.opened, row, s.tokens.size(), done.opened);
      probabilities.push_back(review(s, done, r.options, language_));
      r.after.write(row, s);
      write_row(r.deleted, row, done.deleted, false);
      write_row(r.opened, row, done.opened, kPad);
    }
    return probabilities;
  }

  std::vector<Query> score(ScoreRequest& r, Stop) const {
    answer(r.scorer, r.queries);
    return std::move(r.queries);
  }

  // A result's `search_total` is what its edits have gained.
  std::vector<Hypothesis> edit(EditRequest& r, Stop) const {
    const int64_t count = r.starts.size();
    std::vector<Hypothesis> results(count);
    std::vector<Job> jobs;
    for (int64_t row = 0; row < count; ++row) {
      Start& s = r.starts[row];
      s.scores.resize(s.tokens.size());
      results[row].search_total = 0;
      Job& job = jobs.emplace_back(s, results[row], row, count);
      if (!r.offsets.empty()) job.read_lattice(lattice_of(r, row), r.options, language_);
      if (!job.is_draft()) continue;
      Iteration done;
      Tokens after;
      read_row(r.deleted, row, r.deleted.columns, done.deleted);
      read_row(r.keep_scores, row, r.keep_scores.columns, done.keep_scores);
      read_row(r.stays_empty, row, r.stays_empty.columns, done.stays_empty);
      read_row(r.after, row, r.after.columns, after);
      after.erase(std::remove(after.begin(), after.end(), kPad), after.end());
      job.read_iteration(done, after);
    }
    const auto scorer = [&](std::vector<Query>& queries) { answer(r.scorer, queries); };
    Editor(language_, *judge_, r.options, scorer)(jobs, r.rounds);
    for (int64_t row = 0; row < count; ++row) write_text(r.starts[row], results[row]);
    return results;
  }

  Language language_;
  std::optional<Judge> judge_;
};

}  // namespace

LEVT_EXPORT Engine* levt_open_rules(const char* names, const int64_t* spans, int64_t count) {
  return levt::open([&] { return new RulesEngine(Weights(names, spans, count)); });
}
