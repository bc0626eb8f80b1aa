// Binds the Levenshtein decoder. Its Python wrapper passes contiguous tensors of the right types.
#include <torch/csrc/stable/library.h>

#include "binding.h"
#include "refine.h"

namespace {

using namespace levt::binding;

std::tuple<Tensor, Tensor, Tensor> refine(
    const Tensor& sizes, const Tensor& floats, const Tensor& bytes, const Tensor& source_embedding,
    const Tensor& target_embedding, const Tensor& word_bias, const Tensor& glues_left,
    const Tensor& glues_right, const Tensor& sources, const Tensor& tokens, const Tensor& scores,
    const Tensor& marks, const Tensor& limits, const Tensor& thresholds, int64_t iterations,
    int64_t min_length, bool force_iterations, bool mode_counts, double quantile,
    double repeat_penalty, double eos_penalty) {
  const levt::LevenshteinNetwork network =
      reader(sizes, floats, bytes)
          .levenshtein(source_embedding.const_data_ptr<float>(),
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
  in_groups(sentences,
            [&](levt::Parallel parallel) { return levt::Refiner(network, rules, parallel); });
  return results(sentences, 1, tokens, scores);
}

}  // namespace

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
