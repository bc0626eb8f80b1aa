// The pretrained editor's engine. It works on the arrays of decoding/pretrained/native.py.
#include "runtime/pretrained.h"

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <utility>
#include <vector>

#include "api/engine.h"
#include "runtime/linear.h"
#include "runtime/records.h"
#include "runtime/transformer.h"
#include "runtime/weights.h"

namespace {

using namespace levt;

// In each request, `y` is filled.
struct EmbedRequest {
  Tokens tokens;
  Matrix<float> y;
  LEVT_FIELDS(EmbedRequest, tokens, y)
};

enum Head { kDeletion, kCount, kHint, kLikenessGate, kWords };

struct HeadRequest {
  Matrix<float> x, y;
  LEVT_FIELDS(HeadRequest, x, y)
};

struct PassRequest {
  std::vector<Group> groups;
  Matrix<float> x;      // the inputs, which become the states
  Matrix<float> cache;  // [layers * rows of the first pass, keys and values]
  bool is_first;        // The first pass fills the cache, and a later one reads it.
  LEVT_FIELDS(PassRequest, groups, x, cache, is_first)
};

class PretrainedEngine : public Engine {
 public:
  explicit PretrainedEngine(const Weights& weights)
      : model_(weights),
        embedding_(weights, "embedding", weights.number("vocabulary"), model_.width) {
    const int width = model_.width;
    heads_ = {Linear(weights, "deletion_head", width, 1),
              Linear(weights, "count_head", 3 * width, weights.number("counts")),
              Linear(weights, "hint", 3 * width, width), Linear(weights, "likeness_gate", width, 1),
              Linear(weights, "token_head", width, embedding_.size)};
    offer("embed", &PretrainedEngine::embed);
    offer("run", &PretrainedEngine::run);
    offer("deletion_head", &PretrainedEngine::project<kDeletion>);
    offer("count_head", &PretrainedEngine::project<kCount>);
    offer("hint", &PretrainedEngine::project<kHint>);
    offer("likeness_gate", &PretrainedEngine::project<kLikenessGate>);
    offer("words", &PretrainedEngine::project<kWords>);
  }

 private:
  void embed(EmbedRequest& request, Stop) const {
    float* y = request.y.at(0, 0, request.tokens.size() * model_.width);
    for (int64_t token : request.tokens) {
      if (token < 0 || token >= embedding_.size) {
        throw std::invalid_argument("a token is not in the vocabulary");
      }
      embedding_.add_row(token, std::exchange(y, y + model_.width));
    }
  }

  void run(PassRequest& request, Stop) const {
    const int64_t rows = request.x.rows;
    const int64_t cached = request.cache.rows * request.cache.columns / model_.cached_per_row();
    for (const Group& g : request.groups) {
      if (g.count < 1 || std::min({g.first, g.context_first, g.context_count}) < 0 ||
          g.first + g.count > rows || g.context_first + g.context_count > cached ||
          (request.is_first && rows != cached)) {
        throw std::invalid_argument("a group lies outside its pass");
      }
    }
    model_.run(request.x.at(0, 0, rows * model_.width), rows, request.groups, request.cache.data,
               cached, request.is_first);
  }

  template <Head head>
  void project(HeadRequest& request, Stop) const {
    const Linear& layer = heads_[head];
    const int64_t rows = request.x.rows;
    const float* x = request.x.at(0, 0, rows * layer.inputs);
    Floats vectors;
    if (head == kWords) {
      model_.word_vectors(x, rows, at_least(vectors, rows * model_.width));
      x = vectors.data();
    }
    MaskedLM::project(layer, x, rows, request.y.at(0, 0, rows * layer.outputs));
  }

  MaskedLM model_;
  Table embedding_;
  std::vector<Linear> heads_;
};

}  // namespace

LEVT_EXPORT Engine* levt_open_pretrained(const char* names, const int64_t* spans, int64_t count) {
  return levt::open([&] { return new PretrainedEngine(Weights(names, spans, count)); });
}
