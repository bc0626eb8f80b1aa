// Runs the CUDA oracle's device code on the CPU, one coroutine a thread, against the CPU oracle.
// It checks the algorithm, not the launch, the memory model or the speed.
#include <ucontext.h>

#include <cstdio>
#include <functional>
#include <random>

#include "oracle/lcs.h"

#define __host__
#define __device__

struct Index {
  unsigned x;
};
constexpr unsigned kThreads = 64;
Index threadIdx, blockIdx, blockDim{kThreads}, gridDim{2};
ucontext_t scheduler, threads[kThreads];

struct Barrier {
  unsigned waiting = 0, round = 0, votes = 0, result = 0;

  unsigned meet(unsigned members, unsigned vote) {
    const unsigned mine = round;
    votes |= vote;
    if (++waiting == members) result = votes, votes = waiting = 0, ++round;
    while (round == mine) swapcontext(&threads[threadIdx.x], &scheduler);
    return result;
  }
} block_barrier, warp_barriers[kThreads / 32];

void __syncthreads() { block_barrier.meet(kThreads, 0); }
int __clz(unsigned value) { return __builtin_clz(value); }
unsigned __ballot_sync(unsigned, bool vote) {
  return warp_barriers[threadIdx.x / 32].meet(32, unsigned{vote} << threadIdx.x % 32);
}

#include "oracle/lcs.cuh"

std::function<void()> kernel;
bool finished[kThreads];

void run_block() {
  static char stacks[kThreads][1 << 16];
  for (unsigned t = 0; t < kThreads; ++t) {
    getcontext(&threads[t]);
    threads[t].uc_stack = {stacks[t], 0, sizeof stacks[t]};
    threads[t].uc_link = &scheduler;
    finished[t] = false;
    makecontext(&threads[t], +[] { kernel(), finished[threadIdx.x] = true; }, 0);
  }
  while (std::count(finished, finished + kThreads, false)) {
    for (threadIdx.x = 0; threadIdx.x < kThreads; ++threadIdx.x) {
      if (!finished[threadIdx.x]) swapcontext(&scheduler, &threads[threadIdx.x]);
    }
  }
}

int main() {
  constexpr int kPairs = 3, kPad = 1;
  std::mt19937 random(1);
  int agreed = 0;
  for (int length : {0, 5, 32, 33, 64, 129, 1024, 1100}) {
    for (int kinds : {2, 20, 600}) {
      const int rows = 1 + random() % 40;
      const auto batch = [&](int width) {
        std::vector<int64_t> tokens(kPairs * width, kPad);
        for (int pair = 0; pair < kPairs; ++pair) {
          const int used = pair ? random() % (width + 1) : width;
          for (int i = 0; i < used; ++i) tokens[pair * width + i] = 4 + random() % kinds;
        }
        return tokens;
      };
      const auto hypotheses = batch(rows), targets = batch(length);
      std::vector<int64_t> found(kPairs * rows), expected(rows);
      std::vector<uint32_t> scratch(levt::scratch_words(rows, length));
      kernel = [&] {
        levt::align_pairs(hypotheses.data(), targets.data(), kPairs, rows, length, kPad,
                          scratch.data(), found.data());
      };
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) run_block();
      for (int pair = 0; pair < kPairs; ++pair) {
        levt::Aligner().align(&hypotheses[pair * rows], rows, targets.data() + pair * length,
                              length, kPad, expected.data());
        agreed += std::equal(expected.begin(), expected.end(), &found[pair * rows]);
      }
    }
  }
  std::printf("%d pairs agree\n", agreed);
}
