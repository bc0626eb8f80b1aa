// Binds the fertility decoder. Its Python wrapper passes contiguous tensors of the right types.
#include <torch/csrc/stable/library.h>

#include "binding.h"
#include "fertility.h"

namespace {

using namespace levt::binding;

std::tuple<Tensor, Tensor, Tensor> copy_and_fill(const Tensor& sizes, const Tensor& floats,
                                                 const Tensor& bytes, const Tensor& encoder_table,
                                                 const Tensor& decoder_table,
                                                 const Tensor& word_bias, const Tensor& collapses,
                                                 const Tensor& sources, const Tensor& limits,
                                                 int64_t min_length, bool average) {
  const levt::FertilityNetwork network =
      reader(sizes, floats, bytes)
          .fertility(encoder_table.const_data_ptr<float>(), decoder_table.const_data_ptr<float>());
  STD_TORCH_CHECK(word_bias.numel() == network.token_head.outputs, "another vocabulary");
  const levt::FertilityRules rules{min_length, average, word_bias.const_data_ptr<float>(),
                                   collapses.const_data_ptr<bool>()};
  std::vector<levt::Copies> sentences(sources.size(0));
  for (int64_t row = 0; row < sources.size(0); ++row) {
    sentences[row].source = unpadded(sources, row, network.encoder, false);
    sentences[row].limit =
        std::min<int64_t>(limits.const_data_ptr<int64_t>()[row], network.decoder.max_positions);
  }
  in_groups(sentences,
            [&](levt::Parallel parallel) { return levt::Copier(network, rules, parallel); });
  return results(sentences, 0, sources, word_bias);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(fairseq_levt, m) {
  m.def(
      "copy_and_fill(Tensor sizes, Tensor floats, Tensor bytes, Tensor encoder_table, "
      "Tensor decoder_table, Tensor word_bias, Tensor collapses, Tensor sources, Tensor limits, "
      "int min_length, bool average) -> (Tensor, Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(fairseq_levt, CPU, m) {
  m.impl("copy_and_fill", TORCH_BOX(&copy_and_fill));
}
