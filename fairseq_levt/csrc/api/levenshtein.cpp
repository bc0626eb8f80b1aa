// The Levenshtein Transformer's engine. decoding/levenshtein/native.py lays out each request.
#include "runtime/levenshtein.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

#include "api/engine.h"
#include "api/rows.h"
#include "kernels/kernels.h"
#include "runtime/first_pass.h"
#include "runtime/linear.h"
#include "runtime/sentence.h"
#include "runtime/threads.h"
#include "runtime/transformer.h"
#include "runtime/weights.h"
#include "runtime/words.h"

namespace {

using namespace levt;

class LevenshteinEngine : public Engine {
 public:
  explicit LevenshteinEngine(const Weights& weights)
      : network_(weights), rules_(weights, network_.decoder.embedding.size, 0) {
    if (weights.has("beam")) first_pass_.emplace(weights, network_.decoder);
  }

  void answer(std::string_view operation, Call& call) const override {
    if (operation == "refine") return refine(call);
    if (operation == "support" && first_pass_) return support(call);
    if (operation == "masked") return masked(call);
    if (operation == "deletions") return deletions(call);
    if (operation == "gaps") return gaps(call);
    throw std::invalid_argument("no such operation");
  }

 private:
  void refine(Call& call) const {
    Rules rules = rules_;
    rules.iterations = call.integer();
    const FirstPassWeights* first_pass = first_pass_ ? &*first_pass_ : nullptr;
    std::vector<Sentence> sentences = read_rows(call, network_);
    in_groups(sentences, [&](Parallel parallel) {
      return Refiner(network_, first_pass, rules, parallel, call.stop);
    });
    put_rows(call, sentences);
  }

  // For one source: each token's highest log-probability at any position of the lattice.
  void support(Call& call) const {
    Transformer transformer(network_, Team::in_parallel, call.stop);
    const Tokens source = call.source(network_);
    Memory memory;
    const float* states = FirstPass(network_, *first_pass_, transformer, Team::in_parallel)
                              .states({&source}, {&memory});
    last_source() = {number_, source, std::move(memory)};
    const Words& words = network_.vocabulary.all();
    Floats& highest = call.floats_out = Floats(words.head.outputs, kNever);
    const int64_t length = kUpsampling * source.size();
    for (int64_t first = 0, count; first < length; first += count) {
      count = std::min<int64_t>(kLogitRows, length - first);
      const float* row =
          transformer.logits(words.head, states + first * width(), width(), count, words.stride());
      for (int64_t r = 0; r < count; ++r, row += words.stride()) {
        const float total = kernels().log_sum_exp(row, words.head.outputs);
        for (size_t v = 0; v < highest.size(); ++v) {
          highest[v] = std::max(highest[v], row[v] - total);
        }
      }
    }
  }

  // For one source, and sentences with some positions masked. For each masked position, the
  // integers get the likeliest token. The floats get the log-probabilities of the masked token and
  // of the likeliest one, and then the attention to each position of the source.
  void masked(Call& call) const {
    Transformer transformer(network_, Team::in_parallel, call.stop);
    Memory& memory = encoded(transformer, call);
    const Words& words = network_.vocabulary.all();
    Floats attention, hidden;
    transformer.attention = &attention;
    for (int64_t left = call.integer(); left > 0; --left) {
      const Tokens sentence = call.sentence(network_), positions = call.integers(call.integer());
      Tokens opened = sentence;
      for (int64_t at : positions) opened.at(at) = kPlaceholder;
      const float* states = transformer.decode(network_.token_route, {&opened}, {&memory});
      hidden.clear();
      for (int64_t at : positions) {
        hidden.insert(hidden.end(), states + at * width(), states + (at + 1) * width());
      }
      const float* row =
          transformer.logits(words.head, hidden.data(), width(), positions.size(), words.stride());
      for (int64_t at : positions) {
        const float total = kernels().log_sum_exp(row, words.head.outputs);
        const int best = kernels().biased_argmax(row, words.bias, words.head.outputs);
        call.integers_out.push_back(best);
        call.floats_out.push_back(row[sentence[at]] - total);
        call.floats_out.push_back(row[best] - total);
        const float* weights = &attention[at * memory.length];
        call.floats_out.insert(call.floats_out.end(), weights + network_.source_bos,
                               weights + memory.length);
        row += words.stride();
      }
    }
  }

  // For one source and one sentence: the probability that each token should be deleted.
  void deletions(Call& call) const {
    Transformer transformer(network_, Team::in_parallel, call.stop);
    Memory& memory = encoded(transformer, call);
    const Tokens sentence = call.sentence(network_);
    const float* states = transformer.decode(network_.deletion_route, {&sentence}, {&memory});
    const float* pairs =
        transformer.logits(network_.deletion_head, states, width(), sentence.size(), 2);
    for (size_t i = 1; i + 1 < sentence.size(); ++i) {
      call.floats_out.push_back(1 / (1 + std::exp(pairs[2 * i] - pairs[2 * i + 1])));
    }
  }

  // For one source and one sentence: the log-probability that each gap lacks something.
  void gaps(Call& call) const {
    Transformer transformer(network_, Team::in_parallel, call.stop);
    Memory& memory = encoded(transformer, call);
    const Tokens sentence = call.sentence(network_);
    const Linear& head = network_.placeholder_head;
    const float* states = transformer.decode(network_.placeholder_route, {&sentence}, {&memory});
    float* row = transformer.logits(head, states, width(), sentence.size() - 1, head.outputs);
    for (size_t gap = 1; gap < sentence.size(); ++gap, row += head.outputs) {
      const float total = kernels().log_sum_exp(row, head.outputs);
      row[0] = kNever;
      call.floats_out.push_back(kernels().log_sum_exp(row, head.outputs) - total);
    }
  }

  Memory& encoded(Transformer& transformer, Call& call) const {
    const Tokens source = call.source(network_);
    LastSource& last = last_source();
    if (last.engine != number_ || last.source != source) {
      Memory memory;
      transformer.encode({&source}, {&memory});
      last = {number_, source, std::move(memory)};
    }
    return last.memory;
  }

  // Terms, spans and a draft's meaning take several calls about one source, which is encoded once.
  struct LastSource {
    int64_t engine = 0;
    Tokens source;
    Memory memory;
  };

  static LastSource& last_source() {
    static thread_local LastSource own;
    return own;
  }

  int64_t width() const { return network_.decoder.width; }

  static inline std::atomic<int64_t> engines_{0};
  const int64_t number_ = ++engines_;  // An address could be that of an engine that is closed.
  LevenshteinNetwork network_;
  Rules rules_;
  std::optional<FirstPassWeights> first_pass_;
};

}  // namespace

LEVT_EXPORT Engine* levt_open_levenshtein(const char* names, const int64_t* spans, int64_t count) {
  return levt::open([&] { return new LevenshteinEngine(Weights(names, spans, count)); });
}
