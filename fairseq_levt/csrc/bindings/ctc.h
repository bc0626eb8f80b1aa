// What the CPU's and CUDA's bindings of CTC share. `fairseq_levt.ops.ctc` has checked the
// arguments and made them contiguous.
#pragma once

#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <cstdint>
#include <tuple>

#include "oracle/ctc.h"

namespace levt::ctc {

using torch::stable::Tensor;

// A `Run` calls a job's `operator()` with a team, once for each row.
struct BestPathJob {
  Batch batch;
  float* tables;
  int64_t* paths;

  template <class Team>
  LEVT_ANYWHERE void operator()(const Team& team, int64_t row) const {
    const int64_t start = row * batch.positions;
    best_path(team, batch, row, tables + start * batch.states(), paths + start);
  }
};

struct OccupancyJob {
  Batch batch;
  float *tables, *spares, *totals;

  template <class Team>
  LEVT_ANYWHERE void operator()(const Team& team, int64_t row) const {
    const int64_t start = row * batch.states();
    const float total =
        occupancy(team, batch, row, tables + start * batch.positions, spares + start * 2);
    if (team.rank() == 0) totals[row] = total;
  }
};

inline Batch batch_of(const Tensor& scores, const Tensor& targets, const Tensor& lengths,
                      const Tensor& target_lengths) {
  return {scores.const_data_ptr<float>(),
          targets.const_data_ptr<int64_t>(),
          lengths.const_data_ptr<int64_t>(),
          target_lengths.const_data_ptr<int64_t>(),
          scores.size(1),
          targets.size(1)};
}

template <class Run>
Tensor bound_best_path(const Tensor& scores, const Tensor& targets, const Tensor& lengths,
                       const Tensor& target_lengths) {
  const Batch batch = batch_of(scores, targets, lengths, target_lengths);
  const int64_t rows = scores.size(0);
  Tensor tables = torch::stable::new_empty(scores, {rows, batch.positions, batch.states()});
  Tensor paths = torch::stable::new_empty(targets, {rows, batch.positions});
  Run()(scores,
        BestPathJob{batch, tables.mutable_data_ptr<float>(), paths.mutable_data_ptr<int64_t>()});
  return paths;
}

template <class Run>
std::tuple<Tensor, Tensor> bound_occupancy(const Tensor& scores, const Tensor& targets,
                                           const Tensor& lengths, const Tensor& target_lengths) {
  const Batch batch = batch_of(scores, targets, lengths, target_lengths);
  const int64_t rows = scores.size(0);
  Tensor tables = torch::stable::new_empty(scores, {rows, batch.positions, batch.states()});
  Tensor spares = torch::stable::new_empty(scores, {rows, 2, batch.states()});
  Tensor totals = torch::stable::new_empty(scores, {rows});
  Run()(scores, OccupancyJob{batch, tables.mutable_data_ptr<float>(),
                             spares.mutable_data_ptr<float>(), totals.mutable_data_ptr<float>()});
  return {tables, totals};
}

}  // namespace levt::ctc
