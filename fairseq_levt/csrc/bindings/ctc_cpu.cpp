// Binds CTC's alignments for the CPU.
#include <torch/csrc/stable/library.h>

#include <cstdint>

#include "bindings/ctc.h"

namespace {

using namespace levt::ctc;

struct OnThreads {
  template <class Job>
  void operator()(const Tensor& scores, const Job& job) const {
    torch::stable::parallel_for(0, scores.size(0), 4, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) job(Alone(), row);
    });
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(fairseq_levt, CPU, m) {
  m.impl("ctc_best_path", TORCH_BOX(&bound_best_path<OnThreads>));
  m.impl("ctc_occupancy", TORCH_BOX(&bound_occupancy<OnThreads>));
}
