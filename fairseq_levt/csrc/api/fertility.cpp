// The fertility model's engine. It takes a count, and for each sentence a source and a limit.
#include "runtime/fertility.h"

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "api/engine.h"
#include "runtime/threads.h"
#include "runtime/weights.h"

namespace {

using namespace levt;

class FertilityEngine : public Engine {
 public:
  explicit FertilityEngine(const Weights& weights)
      : network_(weights), rules_(weights, network_.vocabulary.all().head.outputs) {}

  void answer(std::string_view, Call& call) const override {
    std::vector<Copies> sentences(call.integer());
    for (Copies& s : sentences) {
      s.source = call.source(network_);
      s.limit = std::clamp<int64_t>(call.integer(), 0, network_.decoder.max_positions);
    }
    in_groups(sentences,
              [&](Parallel parallel) { return Copier(network_, rules_, parallel, call.stop); });
    for (const Copies& s : sentences) call.put(s, 0);
  }

 private:
  FertilityNetwork network_;
  FertilityRules rules_;
};

}  // namespace

LEVT_EXPORT Engine* levt_open_fertility(const char* names, const int64_t* spans, int64_t count) {
  return levt::open([&] { return new FertilityEngine(Weights(names, spans, count)); });
}
