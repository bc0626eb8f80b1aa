// Binds the CUDA oracle. `fairseq_levt.ops.align` has checked the arguments.
#include <cuda_runtime.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <cstdint>

#include "oracle/lcs.cuh"

namespace {

using torch::stable::Tensor;

constexpr int64_t kSharedBytes = 48 << 10;
constexpr int64_t kWorkspaceBytes = 64 << 20;

// Scratch lies in shared memory unless a `workspace` is given.
__global__ void align_kernel(const int64_t* hypotheses, const int64_t* targets, int64_t pairs,
                             int rows, int length, int64_t pad, uint32_t* workspace,
                             int64_t* alignments) {
  extern __shared__ uint32_t shared[];
  uint32_t* scratch =
      workspace ? workspace + blockIdx.x * levt::scratch_words(rows, length) : shared;
  levt::align_pairs(hypotheses, targets, pairs, rows, length, pad, scratch, alignments);
}

Tensor align(const Tensor& any_hypotheses, const Tensor& any_targets, int64_t pad) {
  const int32_t device = any_hypotheses.get_device_index();
  const torch::stable::accelerator::DeviceGuard guard(device);
  const Tensor hypotheses = torch::stable::contiguous(any_hypotheses);
  const Tensor targets = torch::stable::contiguous(any_targets);
  const int64_t pairs = hypotheses.size(0), rows = hypotheses.size(1), length = targets.size(1);
  Tensor alignments = torch::stable::new_empty(hypotheses, {pairs, rows});
  if (pairs == 0 || rows == 0) return alignments;

  const int64_t bytes = levt::scratch_words(rows, length) * sizeof(uint32_t);
  const bool fits_shared = bytes <= kSharedBytes;
  const int64_t blocks =
      std::min(pairs, fits_shared ? 65535 : std::max<int64_t>(1, kWorkspaceBytes / bytes));
  Tensor workspace;
  if (!fits_shared) workspace = torch::stable::new_empty(hypotheses, {blocks * bytes / 8 + 1});

  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device, &stream));
  const int threads = rows <= 64 ? 128 : 512;
  align_kernel<<<blocks, threads, fits_shared ? bytes : 0, static_cast<cudaStream_t>(stream)>>>(
      hypotheses.const_data_ptr<int64_t>(), targets.const_data_ptr<int64_t>(), pairs, rows, length,
      pad, fits_shared ? nullptr : static_cast<uint32_t*>(workspace.mutable_data_ptr()),
      alignments.mutable_data_ptr<int64_t>());
  const cudaError_t status = cudaGetLastError();
  STD_TORCH_CHECK(status == cudaSuccess, "align: ", cudaGetErrorString(status));
  return alignments;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(fairseq_levt, CUDA, m) { m.impl("align", TORCH_BOX(&align)); }
