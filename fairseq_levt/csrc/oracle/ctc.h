// CTC's alignments of one sentence, for the CPU and for CUDA.
//
// A target of U tokens has 2 U + 1 states: a blank before each token, the token, and a last blank.
// An alignment is in one state at each position, and moves on by none, one or two of them.
// A `Team` shares the states of each position: one thread on a CPU, and a block on a GPU.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define LEVT_ANYWHERE __host__ __device__
#else
#define LEVT_ANYWHERE
#endif

namespace levt::ctc {

struct Alone {
  int rank() const { return 0; }
  int size() const { return 1; }
  void wait() const {}
};

// All sentences, padded to `positions` and to `tokens`.
struct Batch {
  const float* scores;  // [B, positions, tokens + 1]: the blank's, then each target token's
  const int64_t* targets;
  const int64_t* lengths;
  const int64_t* target_lengths;
  int64_t positions, tokens;

  LEVT_ANYWHERE int64_t states() const { return 2 * tokens + 1; }
};

class Trellis {
 public:
  LEVT_ANYWHERE Trellis(const Batch& batch, int64_t row)
      : length(within(batch.lengths[row], batch.positions)),
        states(2 * within(batch.target_lengths[row], batch.tokens) + 1),
        stride(batch.states()),
        columns_(batch.tokens + 1),
        scores_(batch.scores + row * batch.positions * columns_),
        target_(batch.targets + row * batch.tokens) {}

  LEVT_ANYWHERE static int64_t column(int64_t state) { return state % 2 ? state / 2 + 1 : 0; }

  LEVT_ANYWHERE float score(int64_t position, int64_t state) const {
    return scores_[position * columns_ + column(state)];
  }

  // Whether the blank before this state may be left out. Between equal tokens it may not.
  LEVT_ANYWHERE bool skips_into(int64_t state) const {
    return state % 2 && state >= 3 && state < states &&
           target_[state / 2] != target_[state / 2 - 1];
  }

  const int64_t length, states, stride;

 private:
  LEVT_ANYWHERE static int64_t within(int64_t value, int64_t most) {
    return value < 0 ? 0 : value > most ? most : value;
  }

  const int64_t columns_;
  const float* scores_;
  const int64_t* target_;
};

struct Best {
  LEVT_ANYWHERE float operator()(float a, float b, float c) const { return fmaxf(a, fmaxf(b, c)); }
};

struct LogSum {
  LEVT_ANYWHERE float operator()(float a, float b, float c) const {
    const float top = Best()(a, b, c);
    if (top == -INFINITY) return top;
    return top + logf(expf(a - top) + expf(b - top) + expf(c - top));
  }
};

// Fills `table` [positions, stride] with the joined score of the alignments that reach each state,
// and returns that of the complete ones.
template <class Team, class Join>
LEVT_ANYWHERE float forward(const Team& team, const Trellis& trellis, Join join, float* table) {
  if (trellis.length == 0) return trellis.states == 1 ? 0.0f : -INFINITY;
  for (int64_t position = 0; position < trellis.length; ++position) {
    float* row = table + position * trellis.stride;
    for (int64_t state = team.rank(); state < trellis.states; state += team.size()) {
      float reached = state < 2 ? 0.0f : -INFINITY;
      if (position > 0) {
        const float* before = row - trellis.stride;
        reached = join(before[state], state > 0 ? before[state - 1] : -INFINITY,
                       trellis.skips_into(state) ? before[state - 2] : -INFINITY);
      }
      row[state] = reached + trellis.score(position, state);
    }
    team.wait();
  }
  const float* last = table + (trellis.length - 1) * trellis.stride;
  const int64_t end = trellis.states - 1;
  const float total = join(last[end], end > 0 ? last[end - 1] : -INFINITY, -INFINITY);
  team.wait();  // The caller may overwrite the table.
  return total;
}

// Writes each position's column to `path`, or -1 beyond the sentence and if no alignment exists.
// Of equally good alignments it takes the one that is furthest on, from the last position back.
template <class Team>
LEVT_ANYWHERE void best_path(const Team& team, const Batch& batch, int64_t row, float* table,
                             int64_t* path) {
  const Trellis trellis(batch, row);
  const float best = forward(team, trellis, Best(), table);
  if (team.rank() > 0) return;
  for (int64_t position = 0; position < batch.positions; ++position) path[position] = -1;
  if (!(best > -INFINITY)) return;
  int64_t state = trellis.states - 1;
  for (int64_t position = trellis.length - 1; position >= 0; --position) {
    const float* reached = table + position * trellis.stride;
    const int64_t next = state;
    if (next > 0 && reached[next - 1] > reached[state]) state = next - 1;
    if (trellis.skips_into(next) && reached[next - 2] > reached[state]) state = next - 2;
    path[position] = Trellis::column(state);
  }
}

// Leaves in `table` the probability of each state at each position, and returns the logarithm of
// the sum over all alignments. `spare` holds two rows of the table.
template <class Team>
LEVT_ANYWHERE float occupancy(const Team& team, const Batch& batch, int64_t row, float* table,
                              float* spare) {
  const Trellis trellis(batch, row);
  const float total = forward(team, trellis, LogSum(), table);
  for (int64_t position = batch.positions - 1; position >= 0; --position) {
    float* reached = table + position * trellis.stride;
    float* onward = spare + position % 2 * trellis.stride;
    const float* after = spare + (position + 1) % 2 * trellis.stride;
    for (int64_t state = team.rank(); state < trellis.stride; state += team.size()) {
      if (position >= trellis.length || state >= trellis.states || total == -INFINITY) {
        reached[state] = 0;
        continue;
      }
      float rest = state + 2 >= trellis.states ? 0.0f : -INFINITY;
      if (position + 1 < trellis.length) {
        rest = LogSum()(after[state], state + 1 < trellis.states ? after[state + 1] : -INFINITY,
                        trellis.skips_into(state + 2) ? after[state + 2] : -INFINITY);
      }
      reached[state] = expf(reached[state] + rest - total);
      onward[state] = rest + trellis.score(position, state);
    }
    team.wait();
  }
  return total;
}

}  // namespace levt::ctc
