// Binds the Levenshtein decoder. Its Python wrapper passes contiguous tensors of the right types.
#include <torch/csrc/stable/library.h>

#include "bindings/binding.h"
#include "runtime/levenshtein.h"

namespace {

using namespace levt::binding;

Results refine(const Tensor& names, const Tensor& spans, const Tensor& data, const Tensor& sources,
               const Tensor& tokens, const Tensor& scores, const Tensor& marks,
               const Tensor& limits, const Tensor& thresholds, int64_t iterations) {
  const levt::Weights weights = named_weights(names, spans, data);
  const levt::LevenshteinNetwork network(weights);
  const levt::Rules rules(weights, network.decoder.vocabulary, iterations);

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
  return results(sentences, 1, tokens);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(fairseq_levt, m) {
  m.def(
      "refine(Tensor names, Tensor spans, Tensor data, Tensor sources, Tensor tokens, "
      "Tensor scores, Tensor marks, Tensor limits, Tensor thresholds, int iterations) "
      "-> (Tensor, Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(fairseq_levt, CPU, m) { m.impl("refine", TORCH_BOX(&refine)); }
