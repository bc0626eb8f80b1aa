// A CTC first pass, and its best path. families/levenshtein/first_pass defines what it must give.
#pragma once

#include "runtime/placement.h"

namespace levt {

constexpr int kUpsampling = 2;

struct FirstPassWeights {
  Route route;
  Linear upsample, token_head;
  const float* word_bias;
  Spelling spelling;
  float blank_penalty, skip_threshold;

  explicit FirstPassWeights(const Weights& weights)
      : route(Route::named(weights, "first_pass_route")),
        upsample(weights, "upsample"),
        token_head(weights, "token_head"),
        word_bias(weights.array<float>("word_bias", token_head.outputs)),
        spelling{weights.array<bool>("continues", token_head.outputs),
                 weights.array<bool>("glues_left", token_head.outputs),
                 weights.array<bool>("glues_right", token_head.outputs)},
        blank_penalty(weights.number("blank_penalty")),
        skip_threshold(weights.number("skip_threshold")) {}
};

// A best path, and what the user's tokens would cost along it; placement.h explains both.
struct Lattice {
  Written given, path;
  Floats regrets;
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
      transformer_.linear(weights_.upsample, encoded, width, source.size(), x, stride);
      for (size_t position = 0; position < kUpsampling * source.size(); ++position, x += width) {
        for (int d = 0; d < width; ++d) x[d] *= shrink;
        network_.add_source_word(source[position / kUpsampling], x);
      }
      encoded += source.size() * width;
      inputs.push_back(&vectors[s]);
    }
    return transformer_.decode(weights_.route, inputs, memories);
  }

  // Encodes the sources, and fills in each one's lattice, which has only its given tokens.
  void operator()(const std::vector<const Tokens*>& sources, const std::vector<Memory*>& memories,
                  std::vector<Lattice>& lattices) {
    std::vector<std::pair<Lattice*, int>> positions;
    for (size_t s = 0; s < sources.size(); ++s) {
      const int length = kUpsampling * sources[s]->size();
      lattices[s].path.resize(length);
      lattices[s].regrets.resize(length * (lattices[s].given.size() + 1));
      for (int at = 0; at < length; ++at) positions.emplace_back(&lattices[s], at);
    }
    const float* all_states = states(sources, memories);
    const int64_t width = network_.decoder.width, total = positions.size();
    const int stride = round_up(weights_.token_head.outputs, kPanel);
    for (int64_t first = 0; first < total; first += kLogitRows) {
      const int count = std::min<int64_t>(kLogitRows, total - first);
      const float* rows = transformer_.logits(weights_.token_head, all_states + first * width,
                                              width, count, stride);
      parallel_(count, 4, [&](int64_t begin, int64_t end) {
        vectorised([&] {
          for (int64_t r = begin; r < end; ++r) {
            read_row(rows + r * stride, *positions[first + r].first, positions[first + r].second);
          }
        });
      });
    }
    for (Lattice& lattice : lattices) {  // A repeat goes on with the token before it.
      for (size_t at = lattice.path.size() - 1; at > 0; --at) {
        if (lattice.path[at].token == lattice.path[at - 1].token) lattice.path[at].token = kBlank;
      }
    }
  }

 private:
  // A blank's score is never read, so it is left at zero.
  void read_row(const float* row, Lattice& lattice, int position) const {
    const int words = weights_.token_head.outputs;
    const float* bias = weights_.word_bias;
    const int word = biased_argmax(row, bias, words);
    const float blank = row[kBlank] - weights_.blank_penalty, best = row[word] + bias[word];
    lattice.path[position] =
        blank >= best ? Token{kBlank, 0} : Token{word, row[word] - log_sum_exp(row, words)};
    float* regret = &lattice.regrets[position * (lattice.given.size() + 1)];
    *regret++ = std::max(blank, best) - blank;
    for (const Token& given : lattice.given) {
      const float own_bias = bias[given.token] == kNever ? 0 : bias[given.token];
      *regret++ = std::max(blank, best) - row[given.token] - own_bias;
    }
  }

  const Network& network_;
  const FirstPassWeights& weights_;
  Transformer& transformer_;
  Parallel parallel_;
};

}  // namespace levt
