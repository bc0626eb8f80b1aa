// A CTC first pass, and its best path. families/levenshtein/first_pass defines what it must give.
#pragma once

#include "runtime/transformer.h"

namespace levt {

constexpr int kUpsampling = 2;
constexpr int64_t kBlank = kPad;

struct FirstPassWeights {
  Route route;
  Linear upsample, token_head;
  const float* word_bias;
  float blank_penalty, skip_threshold;

  explicit FirstPassWeights(const Weights& weights)
      : route(Route::named(weights, "first_pass_route")),
        upsample(weights, "upsample"),
        token_head(weights, "token_head"),
        word_bias(weights.array<float>("word_bias", token_head.outputs)),
        blank_penalty(weights.number("blank_penalty")),
        skip_threshold(weights.number("skip_threshold")) {}
};

struct Written {
  Tokens tokens;
  Floats scores;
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
        const float* word = network_.encoder.embedding + source[position / kUpsampling] * width;
        for (int d = 0; d < width; ++d) x[d] = x[d] * shrink + word[d];
      }
      encoded += source.size() * width;
      inputs.push_back(&vectors[s]);
    }
    return transformer_.decode(weights_.route, inputs, memories);
  }

  // Encodes the sources, and returns what each one's best path writes.
  std::vector<Written> operator()(const std::vector<const Tokens*>& sources,
                                  const std::vector<Memory*>& memories) {
    int64_t positions = 0;
    for (const Tokens* source : sources) positions += kUpsampling * source->size();
    const Written path = best_labels(states(sources, memories), positions);
    std::vector<Written> written(sources.size());
    for (size_t s = 0, at = 0; s < sources.size(); ++s) {
      int64_t before = kBlank;
      for (const size_t end = at + kUpsampling * sources[s]->size(); at < end; ++at) {
        if (path.tokens[at] != kBlank && path.tokens[at] != before) {
          written[s].tokens.push_back(path.tokens[at]);
          written[s].scores.push_back(path.scores[at]);
        }
        before = path.tokens[at];
      }
    }
    return written;
  }

 private:
  // A blank's score is never read, so it is left at zero.
  Written best_labels(const float* states, int64_t positions) {
    const int64_t width = network_.decoder.width;
    const int words = weights_.token_head.outputs, stride = round_up(words, kPanel);
    Written path{Tokens(positions), Floats(positions)};
    for (int64_t first = 0; first < positions; first += kLogitRows) {
      const int count = std::min<int64_t>(kLogitRows, positions - first);
      const float* rows =
          transformer_.logits(weights_.token_head, states + first * width, width, count, stride);
      parallel_(count, 4, [&](int64_t begin, int64_t end) {
        vectorised([&] {
          for (int64_t r = begin; r < end; ++r) {
            const float* row = rows + r * stride;
            const int word = biased_argmax(row, weights_.word_bias, words);
            const bool blank =
                row[kBlank] - weights_.blank_penalty >= row[word] + weights_.word_bias[word];
            path.tokens[first + r] = blank ? kBlank : word;
            if (!blank) path.scores[first + r] = row[word] - log_sum_exp(row, words);
          }
        });
      });
    }
    return path;
  }

  const Network& network_;
  const FirstPassWeights& weights_;
  Transformer& transformer_;
  Parallel parallel_;
};

}  // namespace levt
