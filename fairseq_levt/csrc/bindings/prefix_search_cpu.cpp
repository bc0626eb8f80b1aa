// Binds the prefix beam search. Its Python wrapper passes contiguous tensors of the right types.
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <tuple>

#include "runtime/lexicon.h"
#include "runtime/ngrams.h"
#include "runtime/prefix_search.h"

namespace {

using torch::stable::Tensor;

// The lattices lie one after another. Returns totals [B, beam], which are minus infinity where
// there are fewer results, and paths [beam, N], which are -1 where no token starts. An order of 0
// means no n-gram model, and empty `edges` no lexicon. The words of `sources` [B, S] are known.
std::tuple<Tensor, Tensor> prefix_search(const Tensor& blanks, const Tensor& tokens,
                                         const Tensor& scores, const Tensor& starts, int64_t beam,
                                         const Tensor& keys, const Tensor& weights, int64_t order,
                                         int64_t vocabulary, double weight, double length_bonus,
                                         const Tensor& words, const Tensor& edges,
                                         const Tensor& sources, double word_penalty) {
  STD_TORCH_CHECK(order <= levt::Ngrams::kMostOrder, "the n-gram model's order is too high");
  const int64_t count = starts.size(0) - 1, positions = tokens.size(0), choices = tokens.size(1);
  const levt::Ngrams ngrams{{keys.const_data_ptr<int64_t>(), keys.size(0)},
                            weights.const_data_ptr<float>(),
                            order,
                            vocabulary};
  const levt::Lexicon lexicon{{words.const_data_ptr<int64_t>(), words.size(0)},
                              edges.const_data_ptr<int8_t>()};
  const levt::Fusion fusion{order ? &ngrams : nullptr, float(weight), float(length_bonus),
                            edges.size(0) ? &lexicon : nullptr, float(word_penalty)};
  Tensor totals = torch::stable::new_empty(scores, {count, beam});
  Tensor paths = torch::stable::new_empty(tokens, {beam, positions});
  float* total = totals.mutable_data_ptr<float>();
  int64_t* path = paths.mutable_data_ptr<int64_t>();
  std::fill_n(total, count * beam, -INFINITY);
  std::fill_n(path, beam * positions, -1);
  const int64_t* start = starts.const_data_ptr<int64_t>();
  torch::stable::parallel_for(0, count, 1, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const levt::SparseLattice lattice{blanks.const_data_ptr<float>() + start[row],
                                        tokens.const_data_ptr<int64_t>() + start[row] * choices,
                                        scores.const_data_ptr<float>() + start[row] * choices,
                                        start[row + 1] - start[row], choices};
      const int64_t* source = sources.const_data_ptr<int64_t>() + row * sources.size(1);
      levt::PrefixSearch search(lattice, fusion, beam, {source, source + sources.size(1)});
      search(total + row * beam, path + start[row], positions);
    }
  });
  return {totals, paths};
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(fairseq_levt, m) {
  m.def(
      "prefix_search(Tensor blanks, Tensor tokens, Tensor scores, Tensor starts, int beam, "
      "Tensor keys, Tensor weights, int order, int vocabulary, float weight, float length_bonus, "
      "Tensor words, Tensor edges, Tensor sources, float word_penalty) -> (Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(fairseq_levt, CPU, m) {
  m.impl("prefix_search", TORCH_BOX(&prefix_search));
}
