// What the native decoders' bindings share: tensors in, threads, and tensors out.
#pragma once

#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <atomic>
#include <tuple>

#include "runtime/transformer.h"

namespace levt::binding {

using torch::stable::Tensor;
using Results = std::tuple<Tensor, Tensor, Tensor>;

// Enough rows to keep the multipliers busy, and few enough for the activations to stay in cache.
constexpr int64_t kGroup = 8;

inline void in_parallel(int64_t count, int64_t grain,
                        const std::function<void(int64_t, int64_t)>& body) {
  torch::stable::parallel_for(0, count, grain, body);
}

inline void in_series(int64_t count, int64_t, const std::function<void(int64_t, int64_t)>& body) {
  body(0, count);
}

template <class T>
const T* row_of(const Tensor& matrix, int64_t row) {
  return matrix.const_data_ptr<T>() + row * matrix.size(1);
}

inline Tokens unpadded(const Tensor& batch, int64_t row, const Stack& stack, bool add_bos,
                       int roles = 0) {
  Tokens tokens(add_bos, kBos);
  const int64_t* from = row_of<int64_t>(batch, row);
  std::remove_copy(from, from + batch.size(1), std::back_inserter(tokens), kPad);
  STD_TORCH_CHECK(!tokens.empty() && int64_t(tokens.size()) <= stack.max_positions,
                  "a sentence is empty or longer than the model allows");
  for (int64_t token : tokens) {
    STD_TORCH_CHECK(token >= 0 && (token & kTokenBits) < stack.vocabulary &&
                        token >> kRoleShift < std::max(roles, 1),
                    "a token is not in the vocabulary");
  }
  return tokens;
}

inline Weights named_weights(const Tensor& names, const Tensor& spans, const Tensor& data) {
  return Weights(reinterpret_cast<const char*>(names.const_data_ptr<uint8_t>()),
                 spans.const_data_ptr<int64_t>(), spans.size(0), data.const_data_ptr<uint8_t>());
}

// Threads take groups of sentences; with too few sentences for that, they share each product.
// `make` gives each thread a decoder, which takes a range of sentences.
template <class Item, class Make>
void in_groups(std::vector<Item>& sentences, const Make& make) {
  const int64_t count = sentences.size(), threads = torch::stable::get_num_threads();
  const bool by_sentence = count >= 2 * threads;
  const int64_t group = by_sentence ? std::min(kGroup, count / threads) : kGroup;
  std::atomic<int64_t> next{0};
  const auto work = [&](int64_t, int64_t) {
    auto decode = make(by_sentence ? in_series : in_parallel);
    for (int64_t first; (first = next.fetch_add(group)) < count;) {
      decode(sentences.data() + first, sentences.data() + std::min(first + group, count));
    }
  };
  by_sentence ? in_parallel(threads, 1, work) : work(0, 1);
}

// [2, N]: all sentences' words end to end, less `margin` boundaries on each side, above their
// marks, which only sentences with boundaries have. Then their scores, and
// [B, 4]: length, steps, passes, and whether it met its limit. `integers` only lends its type.
template <int64_t margin, class Item>
Results results(const std::vector<Item>& sentences, const Tensor& integers) {
  int64_t total = 0;
  for (const Item& s : sentences) total += s.tokens.size() - 2 * margin;
  Tensor words = torch::stable::new_zeros(integers, {2, total});
  Tensor scores = torch::stable::new_empty(integers, {total}, torch::headeronly::ScalarType::Float);
  Tensor tallies = torch::stable::new_empty(integers, {int64_t(sentences.size()), 4});
  int64_t* word = words.mutable_data_ptr<int64_t>();
  float* score = scores.mutable_data_ptr<float>();
  int64_t* tally = tallies.mutable_data_ptr<int64_t>();
  for (const Item& s : sentences) {
    if constexpr (margin > 0) {
      std::copy(s.marks.begin() + margin, s.marks.end() - margin, word + total);
    }
    word = std::copy(s.tokens.begin() + margin, s.tokens.end() - margin, word);
    score = std::copy(s.scores.begin() + margin, s.scores.end() - margin, score);
    const int64_t length = s.tokens.size() - 2 * margin;
    const int64_t row[] = {length, s.steps, s.passes, s.met_limit};
    tally = std::copy(std::begin(row), std::end(row), tally);
  }
  return {words, scores, tallies};
}

}  // namespace levt::binding
