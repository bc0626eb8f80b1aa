// The Levenshtein Transformer's engine. families/levenshtein/native.py lays out each request.
#include "runtime/levenshtein.h"

#include "api/rows.h"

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
    if (operation == "lattices" && first_pass_) return lattices(call);
    if (operation == "masked") return masked(call);
    if (operation == "gaps") return gaps(call);
    throw std::invalid_argument("no such operation");
  }

 private:
  void refine(Call& call) const {
    Rules rules = rules_;
    rules.iterations = call.integer();
    const FirstPassWeights* first_pass = call.integer() && first_pass_ ? &*first_pass_ : nullptr;
    std::vector<Sentence> sentences = read_rows(call, network_);
    in_groups(sentences, [&](Parallel parallel) {
      return Refiner(network_, first_pass, rules, parallel, call.stop);
    });
    put_rows(call, sentences);
  }

  // Each lattice's length, and the states of all, one after another.
  void lattices(Call& call) const {
    std::vector<std::pair<Tokens, Floats>> rows(call.integer());
    for (auto& row : rows) row.first = call.source(network_);
    in_groups(rows, [&](Parallel parallel) {
      return [&, parallel](auto* first, auto* last) {
        Transformer transformer(network_, parallel, call.stop);
        FirstPass pass(network_, *first_pass_, transformer, parallel);
        for (auto* row = first; row != last; ++row) {
          Memory memory;
          const float* states = pass.states({&row->first}, {&memory});
          row->second.assign(states, states + kUpsampling * row->first.size() * width());
        }
      };
    });
    for (const auto& [source, states] : rows) {
      call.integers_out.push_back(kUpsampling * source.size());
      call.floats_out.insert(call.floats_out.end(), states.begin(), states.end());
    }
  }

  // For one source, and sentences with some positions masked: each masked token's log-probability,
  // and then its attention to each position of the source.
  void masked(Call& call) const {
    Transformer transformer(network_, Team::in_parallel, call.stop);
    Memory memory = encoded(transformer, call);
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
        call.floats_out.push_back(row[sentence[at]] -
                                  kernels().log_sum_exp(row, words.head.outputs));
        const float* weights = &attention[at * memory.length];
        call.floats_out.insert(call.floats_out.end(), weights + network_.source_bos,
                               weights + memory.length);
        row += words.stride();
      }
    }
  }

  // For one source and one sentence: the log-probability that each gap lacks something.
  void gaps(Call& call) const {
    Transformer transformer(network_, Team::in_parallel, call.stop);
    Memory memory = encoded(transformer, call);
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

  Memory encoded(Transformer& transformer, Call& call) const {
    const Tokens source = call.source(network_);
    Memory memory;
    transformer.encode({&source}, {&memory});
    return memory;
  }

  int64_t width() const { return network_.decoder.width; }

  LevenshteinNetwork network_;
  Rules rules_;
  std::optional<FirstPassWeights> first_pass_;
};

}  // namespace

LEVT_EXPORT Engine* levt_open_levenshtein(const char* names, const int64_t* spans, int64_t count) {
  return levt::open([&] { return new LevenshteinEngine(Weights(names, spans, count)); });
}
