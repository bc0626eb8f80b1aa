// Sentences on their way into and out of a refinement. decoding/rows.py is the other side.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "api/engine.h"
#include "runtime/sentence.h"
#include "runtime/weights.h"

namespace levt {

inline std::vector<Sentence> read_rows(Call& call, const Network& network) {
  std::vector<Sentence> sentences(call.integer());
  for (Sentence& s : sentences) {
    s.source = call.source(network);
    s.tokens = call.sentence(network);
    s.marks = call.integers(s.tokens.size());
    s.limit = std::clamp<int64_t>(call.integer(), 0, network.decoder.max_positions - 2);
    s.candidates = std::max<int64_t>(call.integer(), 1);
    s.threshold = call.number();
    s.scores.assign(s.tokens.size(), 0);
  }
  return sentences;
}

// Each sentence is followed by its rivals. After all their tokens come their marks and histories,
// and after all their scores come each one's edit probabilities and search total.
inline void put_rows(Call& call, const std::vector<Sentence>& sentences) {
  std::vector<const Sentence*> all;
  for (const Sentence& s : sentences) {
    all.push_back(&s);
    for (const Sentence& rival : s.rivals) all.push_back(&rival);
  }
  for (const Sentence* s : all) call.put(*s, 1);
  Tokens& out = call.integers_out;
  for (const Sentence* s : all) {
    out.insert(out.end(), s->marks.begin() + 1, s->marks.end() - 1);
    out.push_back(s->history.size());
    for (const Edit& edit : s->history) {
      for (const Tokens* part : {&edit.before, &edit.deleted, &edit.opened, &edit.after}) {
        out.push_back(part->size() - 2);
        out.insert(out.end(), part->begin() + 1, part->end() - 1);
      }
      out.push_back(edit.probabilities.size());
      for (float probability : edit.probabilities) call.floats_out.push_back(probability);
    }
    call.floats_out.push_back(s->search_total);
  }
}

}  // namespace levt
