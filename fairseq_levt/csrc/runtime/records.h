// The structs that cross between Python and C++. Each has a Python class with the same name, or is
// read from any object that has its fields. To pass one more option, add it to `Options`.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <tuple>
#include <vector>

#include "runtime/linear.h"
#include "runtime/transformer.h"

// Lists the members of a struct that api/wire.h sends. Python finds them by these names.
#define LEVT_FIELDS(Struct, ...)                                         \
  static constexpr const char *kName = #Struct, *kFields = #__VA_ARGS__; \
  auto fields() { return std::tie(__VA_ARGS__); }

namespace levt {

// A caller's contiguous array, which is read and written where it lies.
template <class T>
struct Matrix {
  T* data = nullptr;
  int64_t rows = 0, columns = 0;

  // Returns the address of the `count` values that start at this row and column.
  T* at(int64_t row, int64_t column, int64_t count) const {
    const int64_t first = row * columns + column;
    if (first < 0 || first + count > rows * columns) {
      throw std::invalid_argument("an array is too small");
    }
    return data + first;
  }
};

// decoding/options/ explains the rules and the options.
struct Rules {
  float quantile, repeat_penalty;
  bool mode_counts, reviews;
  LEVT_FIELDS(Rules, quantile, repeat_penalty, mode_counts, reviews)
};

struct Options {
  Rules rules;
  int64_t min_length, beam_size;
  bool force_max_iterations, history;
  float eos_penalty, blank_penalty, skip_threshold, ngram_weight, length_bonus, word_penalty;
  float scorer_weight, scorer_bonus;
  LEVT_FIELDS(Options, rules, min_length, beam_size, force_max_iterations, history, eos_penalty,
              blank_penalty, skip_threshold, ngram_weight, length_bonus, word_penalty,
              scorer_weight, scorer_bonus)
};

// decoding/marks.py explains these.
constexpr int64_t kLocked = 1, kJoined = 2, kTermStart = 4, kTermEnd = 8, kDrafted = 16;
constexpr int64_t kUnplaced = 32, kOriginShift = 8;

// A sentence's tokens, <s> and </s> included, each with its marks and its log-probability.
struct Text {
  Tokens tokens, marks;
  Floats scores;

  int64_t length() const { return int64_t(tokens.size()) - 2; }
};

// decoding/start.py explains these two.
enum class Mode : int64_t { kWrite, kEdit, kKeep, kJudge };

struct Start : Text {
  Tokens source;
  int64_t limit = 0, candidates = 1;
  Mode mode = Mode::kWrite;
  float threshold = 0;
  LEVT_FIELDS(Start, tokens, marks, scores, source, limit, candidates, mode, threshold)
};

// decoding/hypothesis.py explains these three. Their lists leave out <s> and </s>.
struct Proposal {
  int64_t begin, end;  // These count <s>.
  Tokens tokens;
  float gain = 0, probability = 0;
  Floats features = {};
  float unscored_gain = 0;  // the part of the gain that needs no scorer
  Floats scores = {};       // of the new tokens, and of the first ones after them
  LEVT_FIELDS(Proposal, begin, end, tokens, gain, probability, features)
};

struct Edit {
  Tokens before;
  std::vector<bool> deleted;
  Tokens opened, after;
  Floats probabilities, gains = {};
  LEVT_FIELDS(Edit, before, deleted, opened, after, probabilities, gains)
};

struct Hypothesis {
  Tokens tokens, origins;
  Floats token_scores;
  int64_t steps = 0, passes = 0;
  bool met_limit = false, is_unrelated = false;
  std::vector<Edit> edits;
  std::vector<Proposal> proposals;
  std::optional<float> search_total;
  LEVT_FIELDS(Hypothesis, tokens, origins, token_scores, steps, passes, met_limit, is_unrelated,
              edits, proposals, search_total)
};

constexpr int kScorerChoices = 3;

// decoding/levenshtein/scoring.py explains this one.
struct Query {
  int64_t source = 0;
  Tokens tokens;
  int64_t first = 0;
  Floats scores = {};
  Tokens choices = {};
  Floats choice_scores = {};
  LEVT_FIELDS(Query, source, tokens, first, scores, choices, choice_scores)
};

template <class Values>
Values without_boundaries(const Values& values) {
  return Values(values.begin() + 1, values.end() - 1);
}

inline void write_text(const Text& text, Hypothesis& hypothesis) {
  hypothesis.tokens = without_boundaries(text.tokens);
  hypothesis.token_scores = without_boundaries(text.scores);
  hypothesis.origins = without_boundaries(text.marks);
  for (int64_t& origin : hypothesis.origins) origin >>= kOriginShift;
}

}  // namespace levt
