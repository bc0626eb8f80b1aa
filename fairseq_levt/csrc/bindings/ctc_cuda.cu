// Binds CTC's alignments for CUDA: a block for each sentence.
#include <cuda_runtime.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>

#include <cstdint>

#include "bindings/ctc.h"

namespace {

using namespace levt::ctc;

struct Block {
  __device__ int rank() const { return threadIdx.x; }
  __device__ int size() const { return blockDim.x; }
  __device__ void wait() const { __syncthreads(); }
};

template <class Job>
__global__ void ctc_kernel(Job job) {
  job(Block(), blockIdx.x);
}

struct OnBlocks {
  template <class Job>
  void operator()(const Tensor& scores, const Job& job) const {
    if (scores.size(0) == 0) return;
    const int32_t device = scores.get_device_index();
    const torch::stable::accelerator::DeviceGuard guard(device);
    void* stream = nullptr;
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device, &stream));
    const int threads = job.batch.states() <= 64 ? 64 : 256;
    ctc_kernel<<<scores.size(0), threads, 0, static_cast<cudaStream_t>(stream)>>>(job);
    const cudaError_t status = cudaGetLastError();
    STD_TORCH_CHECK(status == cudaSuccess, "ctc: ", cudaGetErrorString(status));
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(fairseq_levt, CUDA, m) {
  m.impl("ctc_best_path", TORCH_BOX(&bound_best_path<OnBlocks>));
  m.impl("ctc_occupancy", TORCH_BOX(&bound_occupancy<OnBlocks>));
}
