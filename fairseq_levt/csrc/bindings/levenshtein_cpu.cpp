// Binds the Levenshtein decoder. Its Python wrapper passes contiguous tensors of the right types.
#include <torch/csrc/stable/library.h>

#include <optional>

#include "bindings/binding.h"
#include "runtime/levenshtein.h"

namespace {

using namespace levt::binding;

Results refine(const Tensor& names, const Tensor& spans, const Tensor& data, const Tensor& sources,
               const Tensor& tokens, const Tensor& scores, const Tensor& marks,
               const Tensor& limits, const Tensor& thresholds, int64_t iterations,
               bool starts_with_first_pass) {
  const levt::Weights weights = named_weights(names, spans, data);
  const levt::LevenshteinNetwork network(weights);
  const levt::Rules rules(weights, network.decoder.vocabulary, iterations);

  std::optional<levt::FirstPassWeights> first_pass;
  if (starts_with_first_pass) first_pass.emplace(weights);

  const int64_t count = tokens.size(0);
  std::vector<levt::Sentence> sentences(count);
  for (int64_t row = 0; row < count; ++row) {
    levt::Sentence& s = sentences[row];
    s.source = unpadded(sources, row, network.encoder, network.source_bos, network.role_count);
    s.tokens = unpadded(tokens, row, network.decoder, false);
    STD_TORCH_CHECK(s.tokens.size() >= 2, "refine: a sentence lacks its boundaries");
    s.scores.assign(row_of<float>(scores, row), row_of<float>(scores, row) + s.tokens.size());
    s.marks.assign(row_of<int64_t>(marks, row), row_of<int64_t>(marks, row) + s.tokens.size());
    s.limit =
        std::min<int64_t>(limits.const_data_ptr<int64_t>()[row], network.decoder.max_positions - 2);
    s.threshold = thresholds.const_data_ptr<float>()[row];
  }
  in_groups(sentences, [&](levt::Parallel parallel) {
    return levt::Refiner(network, first_pass ? &*first_pass : nullptr, rules, parallel);
  });
  return results<1>(sentences, tokens);
}

// The lattices' states [B, T, D], of which each row uses only its length, and those lengths [B].
std::tuple<Tensor, Tensor> first_pass(const Tensor& names, const Tensor& spans, const Tensor& data,
                                      const Tensor& sources) {
  const levt::Weights weights = named_weights(names, spans, data);
  const levt::LevenshteinNetwork network(weights);
  const levt::FirstPassWeights first_pass_weights(weights);
  const int64_t count = sources.size(0), width = network.decoder.width;
  const int64_t positions = levt::kUpsampling * (sources.size(1) + network.source_bos);
  Tensor states = torch::stable::new_empty(sources, {count, positions, width},
                                           torch::headeronly::ScalarType::Float);
  Tensor lengths = torch::stable::new_empty(sources, {count});
  float* all_states = states.mutable_data_ptr<float>();
  std::vector<levt::Tokens> sentences;
  for (int64_t row = 0; row < count; ++row) {
    sentences.push_back(unpadded(sources, row, network.encoder, network.source_bos, network.role_count));
    lengths.mutable_data_ptr<int64_t>()[row] = levt::kUpsampling * sentences.back().size();
  }
  in_groups(sentences, [&](levt::Parallel parallel) {
    return [&, parallel](const levt::Tokens* first, const levt::Tokens* last) {
      levt::Transformer transformer(network, parallel);
      levt::FirstPass pass(network, first_pass_weights, transformer, parallel);
      for (const levt::Tokens* source = first; source != last; ++source) {
        levt::Memory memory;
        std::copy_n(pass.states({source}, {&memory}), levt::kUpsampling * source->size() * width,
                    all_states + (source - sentences.data()) * positions * width);
      }
    };
  });
  return {states, lengths};
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(fairseq_levt, m) {
  m.def(
      "refine(Tensor names, Tensor spans, Tensor data, Tensor sources, Tensor tokens, "
      "Tensor scores, Tensor marks, Tensor limits, Tensor thresholds, int iterations, "
      "bool first_pass) -> (Tensor, Tensor, Tensor)");
  m.def("first_pass(Tensor names, Tensor spans, Tensor data, Tensor sources) -> (Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(fairseq_levt, CPU, m) {
  m.impl("refine", TORCH_BOX(&refine));
  m.impl("first_pass", TORCH_BOX(&first_pass));
}
