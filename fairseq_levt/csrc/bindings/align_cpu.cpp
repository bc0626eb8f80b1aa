// Binds the CPU oracle. `fairseq_levt.ops.align` has checked the arguments.
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <cstdint>

#include "oracle/lcs.h"

namespace {

using torch::stable::Tensor;

Tensor align(const Tensor& any_hypotheses, const Tensor& any_targets, int64_t pad) {
  const Tensor hypotheses = torch::stable::contiguous(any_hypotheses);
  const Tensor targets = torch::stable::contiguous(any_targets);
  const int64_t pairs = hypotheses.size(0), rows = hypotheses.size(1), length = targets.size(1);
  Tensor alignments = torch::stable::new_empty(hypotheses, {pairs, rows});
  const int64_t* hypothesis = hypotheses.const_data_ptr<int64_t>();
  const int64_t* target = targets.const_data_ptr<int64_t>();
  int64_t* kept = alignments.mutable_data_ptr<int64_t>();
  // Waking a thread costs about as much as aligning a thousand tokens.
  const int64_t grain = std::max<int64_t>(1, 1024 / (rows + 1));
  torch::stable::parallel_for(0, pairs, grain, [&](int64_t begin, int64_t end) {
    levt::Aligner aligner;
    for (int64_t pair = begin; pair < end; ++pair) {
      aligner.align(hypothesis + pair * rows, rows, target + pair * length, length, pad,
                    kept + pair * rows);
    }
  });
  return alignments;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(fairseq_levt, CPU, m) { m.impl("align", TORCH_BOX(&align)); }
