// Binds the fertility decoder. Its Python wrapper passes contiguous tensors of the right types.
#include <torch/csrc/stable/library.h>

#include "bindings/binding.h"
#include "runtime/fertility.h"

namespace {

using namespace levt::binding;

Results copy_and_fill(const Tensor& names, const Tensor& spans, const Tensor& data,
                      const Tensor& sources, const Tensor& limits) {
  const levt::Weights weights = named_weights(names, spans, data);
  const levt::FertilityNetwork network(weights);
  const levt::FertilityRules rules(weights, network.token_head.outputs);
  std::vector<levt::Copies> sentences(sources.size(0));
  for (int64_t row = 0; row < sources.size(0); ++row) {
    sentences[row].source = unpadded(sources, row, network.encoder, false);
    sentences[row].limit =
        std::min<int64_t>(limits.const_data_ptr<int64_t>()[row], network.decoder.max_positions);
  }
  in_groups(sentences,
            [&](levt::Parallel parallel) { return levt::Copier(network, rules, parallel); });
  return results<0>(sentences, sources);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(fairseq_levt, m) {
  m.def(
      "copy_and_fill(Tensor names, Tensor spans, Tensor data, Tensor sources, Tensor limits) "
      "-> (Tensor, Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(fairseq_levt, CPU, m) {
  m.impl("copy_and_fill", TORCH_BOX(&copy_and_fill));
}
