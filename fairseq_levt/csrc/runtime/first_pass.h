// A CTC first pass, and its best paths. decoding/levenshtein/first_pass is the reference.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/kernels.h"
#include "runtime/lexicon.h"
#include "runtime/linear.h"
#include "runtime/ngrams.h"
#include "runtime/placement.h"
#include "runtime/prefix_search.h"
#include "runtime/threads.h"
#include "runtime/transformer.h"
#include "runtime/weights.h"
#include "runtime/words.h"

namespace levt {

constexpr int kUpsampling = 2;
constexpr int kChoices = 8;  // tokens that each position offers to a search

struct FirstPassWeights {
  Route route;
  Linear upsample;
  SubwordInfo subwords;
  float blank_penalty, skip_threshold, ngram_weight, length_bonus, word_penalty;
  int beam;
  bool can_copy;  // The source has the target's vocabulary.
  std::optional<Ngrams> ngrams;
  std::optional<Lexicon> lexicon;

  FirstPassWeights(const Weights& weights, const Stack& decoder)
      : route(Route::named(weights, "first_pass_route")),
        upsample(weights, "upsample", decoder.width, kUpsampling * decoder.width),
        subwords{weights.array<bool>("continues", decoder.embedding.size),
                 weights.array<bool>("glues_left", decoder.embedding.size),
                 weights.array<bool>("glues_right", decoder.embedding.size)},
        blank_penalty(weights.number("blank_penalty")),
        skip_threshold(weights.number("skip_threshold")),
        ngram_weight(weights.number("ngram_weight")),
        length_bonus(weights.number("length_bonus")),
        word_penalty(weights.number("word_penalty")),
        beam(weights.number("beam")),
        can_copy(weights.number("can_copy")) {
    if (!weights.has("ngrams.keys")) return;
    const int64_t count = weights.count<int64_t>("ngrams.keys");
    const int64_t order = std::min<int64_t>(weights.number("ngrams.order"), Ngrams::kMostOrder);
    ngrams = {{weights.array<int64_t>("ngrams.keys", count), count},
              weights.array<float>("ngrams.weights", 2 * count),
              order,
              decoder.embedding.size};
    ngrams->keys.index();
    if (!weights.has("lexicon.keys")) return;
    const int64_t words = weights.count<int64_t>("lexicon.keys");
    lexicon = {{weights.array<int64_t>("lexicon.keys", words), words},
               weights.array<int8_t>("lexicon.edges", decoder.embedding.size)};
    lexicon->keys.index();
  }
};

// One sentence's lattice, and its best paths. The caller says how many by the size of `paths`.
struct Lattice {
  const Words* words;
  Written given;
  std::vector<Path> paths;
  // For a search: each position's blank, and its likeliest tokens.
  Floats blanks, scores;
  Tokens tokens;
};

class FirstPass {
 public:
  FirstPass(const Network& network, const FirstPassWeights& weights, Transformer& transformer,
            Parallel parallel)
      : network_(network), weights_(weights), transformer_(transformer), parallel_(parallel) {}

  // Encodes the sources, and returns the states of all lattices, one after another.
  const float* states(const std::vector<const Tokens*>& sources,
                      const std::vector<Memory*>& memories) {
    const int64_t width = network_.decoder.width, stride = kUpsampling * width;
    const float* encoded = transformer_.encode(sources, memories);
    const float shrink = 1 / std::sqrt(float(width));
    std::vector<Floats> vectors(sources.size());
    std::vector<const Floats*> inputs;
    for (size_t s = 0; s < sources.size(); ++s) {
      const Tokens& source = *sources[s];
      vectors[s].resize(source.size() * stride);
      float* x = vectors[s].data();
      linear(parallel_, weights_.upsample, encoded, width, source.size(), x, stride);
      for (size_t position = 0; position < kUpsampling * source.size(); ++position, x += width) {
        for (int d = 0; d < width; ++d) x[d] *= shrink;
        network_.add_source_word(source[position / kUpsampling], x);
      }
      encoded += source.size() * width;
      inputs.push_back(&vectors[s]);
    }
    return transformer_.decode(weights_.route, inputs, memories);
  }

  // Encodes the sources, and fills in each one's lattice, which has its words and given tokens.
  void operator()(const std::vector<const Tokens*>& sources, const std::vector<Memory*>& memories,
                  std::vector<Lattice>& lattices) {
    std::vector<std::pair<Lattice*, int>> positions;
    for (size_t s = 0; s < sources.size(); ++s) {
      Lattice& lattice = lattices[s];
      const int length = kUpsampling * sources[s]->size();
      for (Path& path : lattice.paths) {
        path.labels.resize(length);
        path.regrets.resize(length * (lattice.given.size() + 1));
      }
      if (weights_.beam > 1) {
        lattice.blanks.resize(length);
        lattice.scores.resize(length * kChoices, kNever);
        lattice.tokens.resize(length * kChoices);
      }
      for (int at = 0; at < length; ++at) positions.emplace_back(&lattice, at);
    }
    const float* all_states = states(sources, memories);
    const int64_t width = network_.decoder.width, total = positions.size();
    for (int64_t first = 0, count; first < total; first += count) {
      const Words& words = *positions[first].first->words;
      for (count = 1; count < kLogitRows && first + count < total; ++count) {
        if (positions[first + count].first->words != &words) break;
      }
      const float* rows =
          transformer_.logits(words.head, all_states + first * width, width, count, words.stride());
      parallel_(count, grain_of_rows(words.stride()), [&](int64_t begin, int64_t end) {
        for (int64_t r = begin; r < end; ++r) {
          const auto [lattice, position] = positions[first + r];
          const float* row = rows + r * words.stride();
          weights_.beam > 1 ? read_choices(row, *lattice, position)
                            : read_best(row, *lattice, position);
        }
      });
    }
    for (size_t s = 0; s < sources.size(); ++s) {
      Lattice& lattice = lattices[s];
      weights_.beam > 1 ? search(lattice, *sources[s], all_states)
                        : collapse(lattice.paths[0].labels);
      all_states += lattice.paths[0].labels.size() * width;
    }
  }

 private:
  // A blank's score is never read, so it is left at zero.
  void read_best(const float* row, Lattice& lattice, int position) const {
    const Words& words = *lattice.words;
    const int count = words.head.outputs, word = kernels().biased_argmax(row, words.bias, count);
    const float blank = row[kBlank] - weights_.blank_penalty, best = row[word] + words.bias[word];
    Token& chosen = lattice.paths[0].labels[position] = {kBlank, 0};
    if (blank < best) chosen = {words.token(word), row[word] - kernels().log_sum_exp(row, count)};
    write_regrets(row, std::max(blank, best), lattice, lattice.paths[0], position);
  }

  // `taken` is the biased logit of what the path holds at this position.
  void write_regrets(const float* row, float taken, const Lattice& lattice, Path& path,
                     int position) const {
    const Words& words = *lattice.words;
    float* regret = &path.regrets[position * (lattice.given.size() + 1)];
    *regret++ = taken - (row[kBlank] - weights_.blank_penalty);
    for (const Token& given : lattice.given) {
      const int own = words.word(given.token);
      *regret++ = taken - row[own] - (words.bias[own] == kNever ? 0 : words.bias[own]);
    }
  }

  // A repeat goes on with the token before it.
  static void collapse(Written& path) {
    for (size_t at = path.size() - 1; at > 0; --at) {
      if (path[at].token == path[at - 1].token) path[at].token = kBlank;
    }
  }

  void read_choices(const float* row, Lattice& lattice, int position) const {
    const Words& words = *lattice.words;
    const int count = words.head.outputs;
    const float total = kernels().log_sum_exp(row, count);
    float* scores = &lattice.scores[position * kChoices];
    int64_t* tokens = &lattice.tokens[position * kChoices];
    lattice.blanks[position] = row[kBlank] - weights_.blank_penalty - total;
    float floor = total + lattice.blanks[position] - PrefixSearch::kHopeless;
    for (int word = 0; word < count; ++word) {
      const float logit = row[word] + words.bias[word];
      if (__builtin_expect(logit <= floor, 1)) continue;
      int at = kChoices - 1;
      for (; at > 0 && scores[at - 1] < logit - total; --at) {
        scores[at] = scores[at - 1], tokens[at] = tokens[at - 1];
      }
      scores[at] = logit - total, tokens[at] = words.token(word);
      floor = std::max({floor, scores[kChoices - 1] + total, logit - PrefixSearch::kHopeless});
    }
  }

  // Where the search finds fewer paths than are wanted, the best stands in.
  void search(Lattice& lattice, const Tokens& source, const float* states) {
    const Words& words = *lattice.words;
    const int64_t length = lattice.blanks.size();
    const Fusion fusion{weights_.ngrams ? &*weights_.ngrams : nullptr, weights_.ngram_weight,
                        weights_.length_bonus, weights_.lexicon ? &*weights_.lexicon : nullptr,
                        weights_.word_penalty};
    Tokens copied(weights_.can_copy ? source.size() : 0);
    for (size_t at = 0; at < copied.size(); ++at) copied[at] = source[at] & kTokenBits;
    Floats totals(weights_.beam, kNever);
    Tokens found(weights_.beam * length, kBlank);
    PrefixSearch(
        {lattice.blanks.data(), lattice.tokens.data(), lattice.scores.data(), length, kChoices},
        fusion, weights_.beam, copied)(totals.data(), found.data(), length);
    // These positions need logits that were not kept: all of them, if there are given tokens.
    int64_t first = lattice.given.empty() ? length : 0, last = lattice.given.empty() ? 0 : length;
    for (size_t wanted = 0; wanted < lattice.paths.size(); ++wanted) {
      const size_t rank = wanted < totals.size() && totals[wanted] > kNever ? wanted : 0;
      Path& path = lattice.paths[wanted];
      path.total = totals[rank];
      for (int64_t at = 0; at < length; ++at) {
        Token& label = path.labels[at] = {found[rank * length + at], 0};
        if (label.token == kBlank) continue;
        const int64_t* choices = &lattice.tokens[at * kChoices];
        const int64_t choice = std::find(choices, choices + kChoices, label.token) - choices;
        if (choice < kChoices) {
          const float bias = words.bias[words.word(label.token)];
          label.score = lattice.scores[at * kChoices + choice] - bias;
        } else {  // The search has moved the token to a neighbouring position.
          first = std::min(first, at), last = std::max(last, at + 1);
        }
      }
    }
    const int64_t width = network_.decoder.width;
    for (int64_t count; first < last; first += count) {
      count = std::min<int64_t>(kLogitRows, last - first);
      const float* rows =
          transformer_.logits(words.head, states + first * width, width, count, words.stride());
      for (int64_t r = 0; r < count; ++r) read_again(rows + r * words.stride(), lattice, first + r);
    }
  }

  // Gives each path of a search its score and its regrets at one position.
  void read_again(const float* row, Lattice& lattice, int position) const {
    const Words& words = *lattice.words;
    const float total = kernels().log_sum_exp(row, words.head.outputs);
    const auto biased = [&](int64_t token) {
      const int word = words.word(token);
      return row[word] + (token == kBlank ? -weights_.blank_penalty : words.bias[word]);
    };
    for (Path& path : lattice.paths) {
      Token& label = path.labels[position];
      label.score = row[words.word(label.token)] - total;
      // Where no token starts, the path holds a blank or goes on with the token before.
      int start = position;
      while (start > 0 && path.labels[start].token == kBlank) --start;
      const float taken = std::max(biased(label.token), biased(path.labels[start].token));
      write_regrets(row, taken, lattice, path, position);
    }
  }

  const Network& network_;
  const FirstPassWeights& weights_;
  Transformer& transformer_;
  Parallel parallel_;
};

}  // namespace levt
