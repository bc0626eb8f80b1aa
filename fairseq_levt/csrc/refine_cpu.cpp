// Binds the native decoder. decoding/native.py passes contiguous tensors of the right types.
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <atomic>
#include <tuple>

#include "refine.h"

namespace {

using torch::stable::Tensor;

// Enough rows to keep the multipliers busy, and few enough for the activations to stay in cache.
constexpr int64_t kGroup = 8;

void in_parallel(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  torch::stable::parallel_for(0, count, grain, body);
}

void in_series(int64_t count, int64_t, const std::function<void(int64_t, int64_t)>& body) {
  body(0, count);
}

template <class T>
levt::Stream<T> stream(const Tensor& tensor) {
  return {tensor.const_data_ptr<T>(), tensor.numel()};
}

template <class T>
const T* row_of(const Tensor& matrix, int64_t row) {
  return matrix.const_data_ptr<T>() + row * matrix.size(1);
}

levt::Tokens unpadded(const Tensor& batch, int64_t row, const levt::Stack& stack, bool add_bos) {
  levt::Tokens tokens(add_bos, levt::kBos);
  const int64_t* from = row_of<int64_t>(batch, row);
  std::remove_copy(from, from + batch.size(1), std::back_inserter(tokens), levt::kPad);
  STD_TORCH_CHECK(!tokens.empty() && int64_t(tokens.size()) <= stack.max_positions,
                  "refine: a sentence is empty or longer than the model allows");
  for (int64_t token : tokens) {
    STD_TORCH_CHECK(token >= 0 && token < stack.vocabulary,
                    "refine: a token is not in the vocabulary");
  }
  return tokens;
}

// Threads take groups of sentences; with too few sentences for that, they share each product.
void refine_all(const levt::Network& network, const levt::Rules& rules,
                std::vector<levt::Sentence>& sentences) {
  const int64_t count = sentences.size(), threads = torch::stable::get_num_threads();
  const bool by_sentence = count >= 2 * threads;
  const int64_t group = by_sentence ? std::min(kGroup, count / threads) : kGroup;
  std::atomic<int64_t> next{0};
  const auto work = [&](int64_t, int64_t) {
    levt::Refiner refiner(network, rules, by_sentence ? in_series : in_parallel);
    for (int64_t first; (first = next.fetch_add(group)) < count;) {
      refiner.refine(sentences.data() + first, sentences.data() + std::min(first + group, count));
    }
  };
  by_sentence ? in_parallel(threads, 1, work) : work(0, 1);
}

std::tuple<Tensor, Tensor, Tensor> refine(
    const Tensor& sizes, const Tensor& floats, const Tensor& bytes, const Tensor& source_embedding,
    const Tensor& target_embedding, const Tensor& word_bias, const Tensor& glues_left,
    const Tensor& glues_right, const Tensor& sources, const Tensor& tokens, const Tensor& scores,
    const Tensor& marks, const Tensor& limits, const Tensor& thresholds, int64_t iterations,
    int64_t min_length, bool force_iterations, bool mode_counts, double quantile,
    double repeat_penalty, double eos_penalty) {
  const levt::Network network =
      levt::WeightReader(stream<int64_t>(sizes), stream<float>(floats), stream<int8_t>(bytes))
          .network(source_embedding.const_data_ptr<float>(),
                   target_embedding.const_data_ptr<float>());
  STD_TORCH_CHECK(word_bias.numel() == network.decoder.vocabulary, "refine: another vocabulary");
  const levt::Rules rules{iterations,
                          min_length,
                          force_iterations,
                          mode_counts,
                          float(quantile),
                          float(repeat_penalty),
                          float(eos_penalty),
                          word_bias.const_data_ptr<float>(),
                          glues_left.const_data_ptr<bool>(),
                          glues_right.const_data_ptr<bool>()};

  const int64_t count = tokens.size(0);
  std::vector<levt::Sentence> sentences(count);
  for (int64_t row = 0; row < count; ++row) {
    levt::Sentence& s = sentences[row];
    s.source = unpadded(sources, row, network.encoder, network.source_bos);
    s.tokens = unpadded(tokens, row, network.decoder, false);
    STD_TORCH_CHECK(s.tokens.size() >= 2, "refine: a sentence lacks its boundaries");
    s.scores.assign(row_of<float>(scores, row), row_of<float>(scores, row) + s.tokens.size());
    s.marks.assign(row_of<int64_t>(marks, row), row_of<int64_t>(marks, row) + s.tokens.size());
    s.limit =
        std::min<int64_t>(limits.const_data_ptr<int64_t>()[row], network.decoder.max_positions - 2);
    s.threshold = thresholds.const_data_ptr<float>()[row];
  }
  refine_all(network, rules, sentences);

  int64_t total = 0;
  for (const levt::Sentence& s : sentences) total += s.tokens.size() - 2;
  Tensor words = torch::stable::new_empty(tokens, {total});
  Tensor word_scores = torch::stable::new_empty(scores, {total});
  Tensor tallies = torch::stable::new_empty(tokens, {count, 3});
  int64_t* word = words.mutable_data_ptr<int64_t>();
  float* score = word_scores.mutable_data_ptr<float>();
  int64_t* tally = tallies.mutable_data_ptr<int64_t>();
  for (const levt::Sentence& s : sentences) {
    word = std::copy(s.tokens.begin() + 1, s.tokens.end() - 1, word);
    score = std::copy(s.scores.begin() + 1, s.scores.end() - 1, score);
    for (int64_t value : {int64_t(s.tokens.size()) - 2, s.steps, s.passes}) *tally++ = value;
  }
  return {words, word_scores, tallies};
}

}  // namespace

// Returns all sentences' words end to end, their scores, and [B, 3]: length, steps, passes.
STABLE_TORCH_LIBRARY_FRAGMENT(fairseq_levt, m) {
  m.def(
      "refine(Tensor sizes, Tensor floats, Tensor bytes, Tensor source_embedding, "
      "Tensor target_embedding, Tensor word_bias, Tensor glues_left, Tensor glues_right, "
      "Tensor sources, Tensor tokens, Tensor scores, Tensor marks, Tensor limits, Tensor "
      "thresholds, "
      "int iterations, int min_length, bool force_iterations, bool mode_counts, float quantile, "
      "float repeat_penalty, float eos_penalty) -> (Tensor, Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(fairseq_levt, CPU, m) { m.impl("refine", TORCH_BOX(&refine)); }
