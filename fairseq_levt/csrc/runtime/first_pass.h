// Runs a CTC first pass natively, and reads from its logits what paths.h needs.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "kernels/kernels.h"
#include "runtime/language.h"
#include "runtime/linear.h"
#include "runtime/network.h"
#include "runtime/paths.h"
#include "runtime/placement.h"
#include "runtime/prefix_search.h"
#include "runtime/records.h"
#include "runtime/sentence.h"
#include "runtime/threads.h"
#include "runtime/transformer.h"
#include "runtime/words.h"

namespace levt {

// Encodes the sources, and returns the states of all lattices, one after another.
inline const float* lattice_states(const LevenshteinNetwork& network, Transformer& transformer,
                                   Parallel parallel, const std::vector<const Tokens*>& sources,
                                   const std::vector<Memory*>& memories) {
  const int64_t width = network.decoder.width, stride = kUpsampling * width;
  const float* encoded = transformer.encode(sources, memories);
  const float shrink = 1 / std::sqrt(float(width));
  std::vector<Floats> vectors(sources.size());
  std::vector<const Floats*> inputs;
  for (size_t s = 0; s < sources.size(); ++s) {
    const Tokens& source = *sources[s];
    vectors[s].resize(source.size() * stride);
    float* x = vectors[s].data();
    linear(parallel, network.upsample, encoded, width, source.size(), x, stride);
    for (size_t position = 0; position < kUpsampling * source.size(); ++position, x += width) {
      for (int d = 0; d < width; ++d) x[d] *= shrink;
      network.add_source_word(source[position / kUpsampling], x);
    }
    encoded += source.size() * width;
    inputs.push_back(&vectors[s]);
  }
  return transformer.decode(network.first_pass_route, inputs, memories);
}

// What is kept of one sentence's logits. Only a search and the editor need the choices.
struct Lattice : Choices {
  const Sentence* sentence;
  std::vector<Path> paths;
  Floats wanted;  // each position's biased scores of the blank and of the sentence's given tokens

  int64_t length() const { return kUpsampling * sentence->source.size(); }
  const Words& words() const { return *sentence->allowed; }
  Matrix<float> wanted_scores() { return {wanted.data(), length(), sentence->length() + 1}; }
};

class FirstPass {
 public:
  FirstPass(const LevenshteinNetwork& network, const Language& language, const Options& options,
            Transformer& transformer, Parallel parallel)
      : network_(network),
        language_(language),
        options_(options),
        transformer_(transformer),
        parallel_(parallel) {}

  // Encodes the sentences, which must have their `allowed` words, and returns their lattices.
  // That of a draft has no paths.
  std::vector<Lattice> operator()(const Sentences& group) {
    const bool searches = options_.beam_size > 1;
    std::vector<Lattice> lattices(group.size());
    std::vector<std::pair<Lattice*, int>> positions;
    for (size_t s = 0; s < group.size(); ++s) {
      Lattice& lattice = lattices[s];
      lattice.sentence = group[s];
      const int length = lattice.length();
      lattice.wanted.resize(length * (group[s]->length() + 1));
      if (searches || transformer_.with_scorer) {
        lattice.blanks.resize(length);
        lattice.scores.resize(length * kChoices, kNever);
        lattice.tokens.resize(length * kChoices);
      }
      if (!searches) lattice.paths = {{Written(length), Floats(length), {}}};
      for (int at = 0; at < length; ++at) positions.emplace_back(&lattice, at);
    }
    const float* all_states = lattice_states(network_, transformer_, parallel_,
                                             members(group, &Sentence::source), memories(group));
    const int64_t width = network_.decoder.width, total = positions.size();
    for (int64_t first = 0, count; first < total; first += count) {
      const Words& words = positions[first].first->words();
      for (count = 1; count < kLogitRows && first + count < total; ++count) {
        if (&positions[first + count].first->words() != &words) break;
      }
      const float* rows =
          transformer_.logits(words.head, all_states + first * width, width, count, words.stride());
      parallel_(count, grain_of_rows(words.stride()), [&](int64_t begin, int64_t end) {
        for (int64_t r = begin; r < end; ++r) {
          const auto [lattice, position] = positions[first + r];
          const float* row = rows + r * words.stride();
          if (!lattice->blanks.empty()) read_choices(row, *lattice, position);
          if (!searches) read_best(row, *lattice, position);
        }
      });
    }
    for (Lattice& lattice : lattices) {
      if (lattice.sentence->mode == Mode::kWrite) {
        searches ? search(lattice, all_states) : collapse(lattice.paths[0].labels);
      }
      all_states += lattice.length() * width;
    }
    return lattices;
  }

 private:
  // A blank's score is never read, so it is left at zero.
  void read_best(const float* row, Lattice& lattice, int position) const {
    const Words& words = lattice.words();
    const int count = words.head.outputs, word = kernels().biased_argmax(row, words.bias, count);
    const float blank = row[kBlank] - options_.blank_penalty, best = row[word] + words.bias[word];
    Token& chosen = lattice.paths[0].labels[position] = {kBlank, 0};
    if (blank < best) chosen = {words.token(word), row[word] - kernels().log_sum_exp(row, count)};
    lattice.paths[0].held[position] = std::max(blank, best);
    read_wanted(row, lattice, position);
  }

  // A user may ask for a token that decoding never writes by itself.
  void read_wanted(const float* row, Lattice& lattice, int position) const {
    const Words& words = lattice.words();
    const int64_t given = lattice.sentence->length();
    float* wanted = &lattice.wanted[position * (given + 1)];
    wanted[0] = row[kBlank] - options_.blank_penalty;
    for (int64_t i = 1; i <= given; ++i) {
      const int word = words.word(lattice.sentence->tokens[i]);
      wanted[i] = row[word] + (words.bias[word] == kNever ? 0 : words.bias[word]);
    }
  }

  // A repeat goes on with the token before it.
  static void collapse(Written& path) {
    for (size_t at = path.size() - 1; at > 0; --at) {
      if (path[at].token == path[at - 1].token) path[at].token = kBlank;
    }
  }

  void read_choices(const float* row, Lattice& lattice, int position) const {
    const Words& words = lattice.words();
    const int count = words.head.outputs;
    const float total = kernels().log_sum_exp(row, count);
    float* scores = &lattice.scores[position * kChoices];
    int64_t* tokens = &lattice.tokens[position * kChoices];
    lattice.blanks[position] = row[kBlank] - options_.blank_penalty - total;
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

  void search(Lattice& lattice, const float* states) {
    const Words& words = lattice.words();
    const Sentence& s = *lattice.sentence;
    const int64_t length = lattice.length();
    PrefixSearch search = prefix_search(lattice.sparse(), s.source, options_, language_);
    lattice.paths = best_paths(search, length, s.candidates);
    // These positions need logits that were not kept: all of them, if there are given tokens.
    int64_t first = s.length() ? 0 : length, last = s.length() ? length : 0;
    for (Path& path : lattice.paths) {
      path.held.resize(length);
      for (int64_t at = 0; at < length; ++at) {
        Token& label = path.labels[at];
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

  // Gives each path of a search its scores at one position.
  void read_again(const float* row, Lattice& lattice, int position) const {
    const Words& words = lattice.words();
    const float total = kernels().log_sum_exp(row, words.head.outputs);
    const auto biased = [&](int64_t token) {
      const int word = words.word(token);
      return row[word] + (token == kBlank ? -options_.blank_penalty : words.bias[word]);
    };
    for (Path& path : lattice.paths) {
      Token& label = path.labels[position];
      label.score = row[words.word(label.token)] - total;
      // Where no token starts, the path holds a blank or goes on with the token before.
      int start = position;
      while (start > 0 && path.labels[start].token == kBlank) --start;
      path.held[position] = std::max(biased(label.token), biased(path.labels[start].token));
    }
    read_wanted(row, lattice, position);
  }

  const LevenshteinNetwork& network_;
  const Language& language_;
  const Options& options_;
  Transformer& transformer_;
  Parallel parallel_;
};

}  // namespace levt
