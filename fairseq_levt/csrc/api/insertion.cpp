// The Insertion Transformer's engine. It takes the rows that decoding/rows.py lays out.
#include "runtime/insertion.h"

#include <cstdint>
#include <string_view>
#include <vector>

#include "api/engine.h"
#include "api/rows.h"
#include "runtime/sentence.h"
#include "runtime/threads.h"
#include "runtime/weights.h"

namespace {

using namespace levt;

class InsertionEngine : public Engine {
 public:
  explicit InsertionEngine(const Weights& weights)
      : network_(weights), rules_(weights, network_.decoder.embedding.size) {}

  void answer(std::string_view, Call& call) const override {
    std::vector<Sentence> sentences = read_rows(call, network_);
    in_groups(sentences,
              [&](Parallel parallel) { return Inserter(network_, rules_, parallel, call.stop); });
    put_rows(call, sentences);
  }

 private:
  InsertionNetwork network_;
  InsertionRules rules_;
};

}  // namespace

LEVT_EXPORT Engine* levt_open_insertion(const char* names, const int64_t* spans, int64_t count) {
  return levt::open([&] { return new InsertionEngine(Weights(names, spans, count)); });
}
