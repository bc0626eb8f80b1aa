// Offers the rules that need no network to the torch backend, on its tensors: the search, the
// placing of terms, and the review. decoding/levenshtein/rules.py calls it.
#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "api/engine.h"
#include "runtime/language.h"
#include "runtime/linear.h"
#include "runtime/paths.h"
#include "runtime/placement.h"
#include "runtime/prefix_search.h"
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

class RulesEngine : public Engine {
 public:
  explicit RulesEngine(const Weights& weights) : language_(weights) {
    offer("search", &RulesEngine::search);
    offer("write_first_pass", &RulesEngine::write_first_pass);
    offer("place_terms", &RulesEngine::place_terms);
    offer("review", &RulesEngine::review_batch);
  }

 private:
  // Returns the totals of each start's paths.
  std::vector<Floats> search(SearchRequest& r, Stop) const {
    std::vector<Floats> totals(r.sources.size());
    Team::in_parallel(r.sources.size(), 1, [&](int64_t row, int64_t end) {
      for (; row < end; ++row) {
        const int64_t first = r.offsets.at(row), length = r.offsets.at(row + 1) - first;
        const int64_t choices = r.tokens.columns, size = length * choices;
        const SparseLattice lattice{r.blanks.at(first, 0, length), r.tokens.at(first, 0, size),
                                    r.scores.at(first, 0, size), length, choices};
        const Tokens& source = r.sources[row];
        for (const Path& path : best_paths(lattice, source, r.labels.rows, r.options, language_)) {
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

  Language language_;
};

}  // namespace

LEVT_EXPORT Engine* levt_open_rules(const char* names, const int64_t* spans, int64_t count) {
  return levt::open([&] { return new RulesEngine(Weights(names, spans, count)); });
}
