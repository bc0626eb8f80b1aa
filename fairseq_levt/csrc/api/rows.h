// Sentences on their way into and out of a refinement. runtime/rows.py is the other side.
#pragma once

#include "api/engine.h"
#include "runtime/sentence.h"

namespace levt {

inline std::vector<Sentence> read_rows(Call& call, const Network& network) {
  std::vector<Sentence> sentences(call.integer());
  for (Sentence& s : sentences) {
    s.source = call.source(network);
    s.tokens = call.sentence(network);
    s.marks = call.integers(s.tokens.size());
    s.limit = std::clamp<int64_t>(call.integer(), 0, network.decoder.max_positions - 2);
    s.threshold = call.number();
    s.scores = call.floats(s.tokens.size());
  }
  return sentences;
}

inline void put_rows(Call& call, const std::vector<Sentence>& sentences) {
  for (const Sentence& s : sentences) call.put(s, 1);
  for (const Sentence& s : sentences) {
    call.integers_out.insert(call.integers_out.end(), s.marks.begin() + 1, s.marks.end() - 1);
  }
}

}  // namespace levt
