// Runs the scorer natively. The torch twin is models/levenshtein/scorer.py.
//
// The sentences that are scored for one source form a tree of prefixes, and each prefix is computed
// once. A score does not depend on what else is in the tree.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

#include "kernels/kernels.h"
#include "runtime/linear.h"
#include "runtime/network.h"
#include "runtime/records.h"
#include "runtime/threads.h"
#include "runtime/transformer.h"
#include "runtime/words.h"

namespace levt {

class NativeScorer {
 public:
  NativeScorer(const LevenshteinNetwork& network, Transformer& transformer, Parallel parallel)
      : network_(network), transformer_(transformer), parallel_(parallel) {}

  // Adds a source, and returns its number.
  int64_t add(Memory& memory, const Words& words) {
    Tree& tree = trees_.emplace_back();
    tree.memory = &memory, tree.words = &words;
    return trees_.size() - 1;
  }

  void operator()(std::vector<Query>& queries) {
    std::vector<std::vector<int>> paths;
    for (const Query& query : queries) {
      paths.push_back(trees_.at(query.source).add_path(query.tokens));
    }
    predict();
    for (size_t row = 0; row < queries.size(); ++row) {
      Query& query = queries[row];
      const Tree& tree = trees_[query.source];
      for (size_t at = query.first; at < query.tokens.size(); ++at) {
        const Prediction& next = tree.predictions[paths[row][at]];
        query.scores.push_back(score(next, query.tokens[at]));
        query.choices.insert(query.choices.end(), next.tokens, next.tokens + kScorerChoices);
        query.choice_scores.insert(query.choice_scores.end(), next.scores,
                                   next.scores + kScorerChoices);
      }
    }
  }

 private:
  // The distribution of the token after a prefix. All its logits would take too much memory.
  struct Prediction {
    Floats state;
    float total;
    int64_t tokens[kScorerChoices];
    float scores[kScorerChoices];
  };

  struct Tree : Prefixes {
    const Words* words = nullptr;
    std::vector<Prediction> predictions;  // for each node
  };

  void predict() {
    std::vector<Prefixes*> grown;
    for (Tree& tree : trees_) {
      if (tree.predictions.size() < tree.nodes.size()) grown.push_back(&tree);
    }
    if (grown.empty()) return;
    const float* states = transformer_.extend(grown);
    const int64_t width = network_.decoder.width;
    for (Tree& tree : trees_) {
      const Words& words = *tree.words;
      size_t first = tree.predictions.size();
      tree.predictions.resize(tree.nodes.size());
      for (int count; first < tree.nodes.size(); first += count, states += count * width) {
        count = std::min<int64_t>(kLogitRows, tree.nodes.size() - first);
        const float* rows = transformer_.logits(words.head, states, width, count, words.stride());
        parallel_(count, grain_of_rows(words.stride()), [&](int64_t r, int64_t end) {
          for (; r < end; ++r) {
            Prediction& next = tree.predictions[first + r];
            next.state.assign(states + r * width, states + (r + 1) * width);
            read(rows + r * words.stride(), words, next);
          }
        });
      }
    }
  }

  static void read(const float* row, const Words& words, Prediction& next) {
    next.total = kernels().log_sum_exp(row, words.head.outputs);
    std::fill_n(next.tokens, kScorerChoices, kEos);
    std::fill_n(next.scores, kScorerChoices, kNever);
    for (int word = kEos; word < words.head.outputs; ++word) {
      const float score = row[word] - next.total;
      if (__builtin_expect(score <= next.scores[kScorerChoices - 1], 1)) continue;
      int at = kScorerChoices - 1;
      for (; at > 0 && next.scores[at - 1] < score; --at) {
        next.scores[at] = next.scores[at - 1], next.tokens[at] = next.tokens[at - 1];
      }
      next.scores[at] = score, next.tokens[at] = words.token(word);
    }
  }

  float score(const Prediction& next, int64_t token) {
    const int64_t rank = std::find(next.tokens, next.tokens + kScorerChoices, token) - next.tokens;
    if (rank < kScorerChoices) return next.scores[rank];
    row_.assign(next.state.size(), 0);
    network_.vocabulary.table().add_row(token, row_.data());
    const float logit = std::inner_product(row_.begin(), row_.end(), next.state.begin(), 0.0f);
    return std::min(0.0f, logit - next.total);
  }

  const LevenshteinNetwork& network_;
  Transformer& transformer_;
  Parallel parallel_;
  std::vector<Tree> trees_;
  Floats row_;
};

}  // namespace levt
