// The pretrained editor's engine. It works on the arrays of decoding/pretrained/native.py.
#include "runtime/pretrained.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

#include "api/engine.h"
#include "runtime/linear.h"
#include "runtime/transformer.h"
#include "runtime/weights.h"

namespace {

using namespace levt;

class PretrainedEngine : public Engine {
 public:
  explicit PretrainedEngine(const Weights& weights)
      : model_(weights),
        embedding_(weights, "embedding", weights.number("vocabulary"), model_.width) {
    const int width = model_.width;
    heads_ = {{"deletion_head", Linear(weights, "deletion_head", width, 1)},
              {"count_head", Linear(weights, "count_head", 3 * width, weights.number("counts"))},
              {"hint", Linear(weights, "hint", 3 * width, width)},
              {"likeness_gate", Linear(weights, "likeness_gate", width, 1)},
              {"words", Linear(weights, "token_head", width, embedding_.size)}};
  }

  void answer(std::string_view operation, Call& call) const override {
    if (operation == "embed") return embed(call);
    if (operation == "read" || operation == "query") return run(call, operation == "read");
    const Linear& head = heads_.at(operation);
    const int64_t rows = call.integer();
    const float* x = call.borrowed(rows * head.inputs);
    Floats vectors;
    if (operation == "words") {
      model_.word_vectors(x, rows, at_least(vectors, rows * model_.width));
      x = vectors.data();
    }
    MaskedLM::project(head, x, rows, call.borrowed(rows * head.outputs));
  }

 private:
  void embed(Call& call) const {
    const Tokens tokens = call.integers(call.integer());
    float* x = call.borrowed(tokens.size() * model_.width);
    for (int64_t token : tokens) {
      if (token < 0 || token >= embedding_.size) {
        throw std::invalid_argument("a token is not in the vocabulary");
      }
      embedding_.add_row(token, std::exchange(x, x + model_.width));
    }
  }

  // Takes a count; each group's size, its context's first row and size; and the rows of context.
  void run(Call& call, bool is_first_pass) const {
    std::vector<Group> groups(call.integer());
    int64_t rows = 0;
    for (Group& group : groups) {
      group = {rows, call.integer(), call.integer(), call.integer()};
      rows += group.count;
    }
    const int64_t context_rows = call.integer(), cached_rows = is_first_pass ? rows : context_rows;
    for (const Group& group : groups) {
      if (group.count < 1 || std::min(group.context_first, group.context_count) < 0 ||
          group.context_first + group.context_count > std::min(context_rows, cached_rows)) {
        throw std::invalid_argument("a group lies outside its pass");
      }
    }
    float* x = call.borrowed(rows * model_.width);
    float* cache = call.borrowed(cached_rows * model_.cached_per_row());
    model_.run(x, rows, groups, cache, cached_rows, is_first_pass);
  }

  MaskedLM model_;
  Table embedding_;
  std::map<std::string_view, Linear> heads_;
};

}  // namespace

LEVT_EXPORT Engine* levt_open_pretrained(const char* names, const int64_t* spans, int64_t count) {
  return levt::open([&] { return new PretrainedEngine(Weights(names, spans, count)); });
}
