// The Levenshtein Transformer's engine, which decoding/levenshtein/native.py calls.
#include "runtime/levenshtein.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include "api/engine.h"
#include "kernels/kernels.h"
#include "runtime/first_pass.h"
#include "runtime/judge.h"
#include "runtime/language.h"
#include "runtime/linear.h"
#include "runtime/network.h"
#include "runtime/records.h"
#include "runtime/scorer.h"
#include "runtime/sentence.h"
#include "runtime/threads.h"
#include "runtime/transformer.h"
#include "runtime/weights.h"
#include "runtime/words.h"

namespace {

using namespace levt;

struct RefineRequest {
  Options options;
  std::vector<Start> starts;
  int64_t iterations;
  LEVT_FIELDS(RefineRequest, options, starts, iterations)
};

struct SupportRequest {
  std::vector<Tokens> sources;
  Matrix<float> support;  // to be filled, with a row for each
  LEVT_FIELDS(SupportRequest, sources, support)
};

// decoding/levenshtein/masking.py explains these two.
struct MaskedSentence {
  Tokens source, tokens, positions;
  LEVT_FIELDS(MaskedSentence, source, tokens, positions)
};

struct Prediction {
  float score, best_score;
  int64_t best_token;
  Floats attention;
  LEVT_FIELDS(Prediction, score, best_score, best_token, attention)
};

struct PredictRequest {
  std::vector<MaskedSentence> sentences;
  bool attention;
  LEVT_FIELDS(PredictRequest, sentences, attention)
};

struct SentencePair {
  Tokens source, sentence;
  LEVT_FIELDS(SentencePair, source, sentence)
};

struct ScoreRequest {
  std::vector<Tokens> sources;
  std::vector<Query> queries;
  LEVT_FIELDS(ScoreRequest, sources, queries)
};

const Tokens& checked(const Tokens& tokens, const Stack& stack, int roles = 0) {
  if (int64_t(tokens.size()) > stack.max_positions) {
    throw std::invalid_argument("a sentence is longer than the model allows");
  }
  for (int64_t token : tokens) {
    if (token < 0 || (token & kTokenBits) >= stack.embedding.size ||
        token >> kRoleShift >= std::max(roles, 1)) {
      throw std::invalid_argument("a token is not in the vocabulary");
    }
  }
  return tokens;
}

class LevenshteinEngine : public Engine {
 public:
  explicit LevenshteinEngine(const Weights& weights) : network_(weights), language_(weights) {
    offer("refine", &LevenshteinEngine::refine);
    offer("predict", &LevenshteinEngine::predict);
    offer("deletion_probabilities", &LevenshteinEngine::deletion_probabilities);
    offer("insertion_scores", &LevenshteinEngine::insertion_scores);
    if (language_.has_first_pass) offer("first_pass_support", &LevenshteinEngine::support);
    if (network_.scorer) offer("score", &LevenshteinEngine::score);
    if (weights.has("judge.0.bias")) judge_.emplace(weights, language_);
  }

 private:
  // Enough rows to keep the multipliers busy, and few enough for the activations to stay in cache.
  static constexpr int64_t kGroup = 4;

  std::vector<std::vector<Hypothesis>> refine(RefineRequest& request, Stop stop) const {
    std::vector<Sentence> sentences;
    for (Start& s : request.starts) sentences.emplace_back(as_input(std::move(s), request.options));
    // Threads take groups of sentences; with too few sentences for that, they share each product.
    const int64_t count = sentences.size(), threads = Team::size();
    const bool by_sentence = count >= 2 * threads;
    const int64_t group = by_sentence ? std::min(kGroup, count / threads) : kGroup;
    std::atomic<int64_t> next{0};
    const auto work = [&](int64_t, int64_t) {
      Refiner refiner(network_, language_, judge_ ? &*judge_ : nullptr, request.options,
                      request.iterations, by_sentence ? in_series : Team::in_parallel, stop);
      for (int64_t first; (first = next.fetch_add(group)) < count;) {
        refiner(sentences.data() + first, sentences.data() + std::min(first + group, count));
      }
    };
    by_sentence ? Team::in_parallel(threads, 1, work) : work(0, 1);
    std::vector<std::vector<Hypothesis>> results(count);
    for (int64_t row = 0; row < count; ++row) {
      results[row].push_back(std::move(sentences[row].result));
      for (Sentence& rival : sentences[row].rivals) results[row].push_back(std::move(rival.result));
    }
    return results;
  }

  // Each token's highest log-probability at any position of each source's lattice.
  void support(SupportRequest& request, Stop stop) const {
    if (request.sources.empty()) return;
    const Words& words = network_.vocabulary.all();
    const int64_t size = words.head.outputs;
    std::vector<Memory> all_memories(request.sources.size());
    std::vector<const Tokens*> sources;
    std::vector<Memory*> memories;
    std::vector<float*> owners;  // each position's row of the result
    for (size_t row = 0; row < request.sources.size(); ++row) {
      sources.push_back(&(request.sources[row] = as_source(request.sources[row])));
      memories.push_back(&all_memories[row]);
      owners.insert(owners.end(), kUpsampling * sources[row]->size(),
                    request.support.at(row, 0, size));
      std::fill_n(owners.back(), size, kNever);
    }
    Transformer transformer(network_, Team::in_parallel, stop);
    const float* states =
        lattice_states(network_, transformer, Team::in_parallel, sources, memories);
    if (sources.size() == 1) last_source() = {number_, *sources[0], std::move(*memories[0])};
    for (int64_t first = 0, count; first < int64_t(owners.size()); first += count) {
      count = std::min<int64_t>(kLogitRows, owners.size() - first);
      const float* row =
          transformer.logits(words.head, states + first * width(), width(), count, words.stride());
      for (int64_t r = 0; r < count; ++r, row += words.stride()) {
        const float total = kernels().log_sum_exp(row, size);
        float* highest = owners[first + r];
        for (int64_t v = 0; v < size; ++v) highest[v] = std::max(highest[v], row[v] - total);
      }
    }
  }

  std::vector<Query> score(ScoreRequest& request, Stop stop) const {
    Transformer transformer(network_, Team::in_parallel, stop);
    transformer.with_scorer = true;
    NativeScorer scorer(network_, transformer, Team::in_parallel);
    std::vector<Tokens> given(request.sources.size());
    for (const Query& query : request.queries) {
      if (query.first < 0) throw std::invalid_argument("a query is malformed");
      const Tokens& tokens = checked(query.tokens, network_.decoder);
      given.at(query.source).insert(given.at(query.source).end(), tokens.begin(), tokens.end());
    }
    std::vector<Memory> memories(given.size());
    std::vector<std::shared_ptr<const Words>> words;
    for (size_t row = 0; row < given.size(); ++row) {
      const Tokens source = as_source(request.sources[row]);
      transformer.encode({&source}, {&memories[row]});
      words.push_back(network_.vocabulary.for_sentence(source, given[row]));
      scorer.add(memories[row], *words.back());
    }
    scorer(request.queries);
    return std::move(request.queries);
  }

  std::vector<Prediction> predict(PredictRequest& request, Stop stop) const {
    Transformer transformer(network_, Team::in_parallel, stop);
    const Words& words = network_.vocabulary.all();
    Floats attention, hidden;
    if (request.attention) transformer.attention = &attention;
    std::vector<Prediction> predictions;
    for (const auto& [source, tokens, positions] : request.sentences) {
      Memory& memory = encoded(transformer, source);
      Tokens opened = as_sentence(tokens);
      for (int64_t at : positions) opened.at(at + 1) = kPlaceholder;
      const float* states = transformer.decode(network_.token_route, {&opened}, {&memory});
      hidden.clear();
      for (int64_t at : positions) {
        hidden.insert(hidden.end(), states + (at + 1) * width(), states + (at + 2) * width());
      }
      const float* row =
          transformer.logits(words.head, hidden.data(), width(), positions.size(), words.stride());
      for (int64_t at : positions) {
        const float total = kernels().log_sum_exp(row, words.head.outputs);
        const int best = kernels().biased_argmax(row, words.bias, words.head.outputs);
        predictions.push_back({row[tokens.at(at)] - total, row[best] - total, best, {}});
        row += words.stride();
        if (!request.attention) continue;
        const float* weights = &attention[(at + 1) * memory.length];
        predictions.back().attention.assign(weights + network_.source_bos, weights + memory.length);
      }
    }
    return predictions;
  }

  Floats deletion_probabilities(SentencePair& pair, Stop stop) const {
    const float* pairs = head_logits(pair, network_.deletion_route, network_.deletion_head, stop);
    Floats probabilities;
    for (size_t i = 1; i <= pair.sentence.size(); ++i) {
      probabilities.push_back(1 / (1 + std::exp(pairs[2 * i] - pairs[2 * i + 1])));
    }
    return probabilities;
  }

  // The log-probability that each gap lacks something.
  Floats insertion_scores(SentencePair& pair, Stop stop) const {
    const Linear& head = network_.placeholder_head;
    float* row = head_logits(pair, network_.placeholder_route, head, stop);
    Floats scores;
    for (size_t gap = 0; gap <= pair.sentence.size(); ++gap, row += head.outputs) {
      const float total = kernels().log_sum_exp(row, head.outputs);
      row[0] = kNever;
      scores.push_back(kernels().log_sum_exp(row, head.outputs) - total);
    }
    return scores;
  }

  // A row of logits for each token but </s>, or for the gap after each.
  float* head_logits(const SentencePair& pair, Route route, const Linear& head, Stop stop) const {
    Transformer transformer(network_, Team::in_parallel, stop);
    Memory& memory = encoded(transformer, pair.source);
    const Tokens sentence = as_sentence(pair.sentence);
    const float* states = transformer.decode(route, {&sentence}, {&memory});
    return transformer.logits(head, states, width(), sentence.size() - 1, head.outputs);
  }

  Start as_input(Start s, const Options& options) const {
    const bool is_in_beam = 1 <= s.candidates && s.candidates <= options.beam_size;
    if (s.length() < 0 || s.marks.size() != s.tokens.size() || !is_in_beam) {
      throw std::invalid_argument("a start is malformed");
    }
    checked(s.tokens, network_.decoder);
    s.source = as_source(s.source);
    s.limit = std::clamp<int64_t>(s.limit, 0, network_.decoder.max_positions - 2);
    s.scores.resize(s.tokens.size());
    return s;
  }

  Tokens as_source(Tokens tokens) const {
    tokens.insert(tokens.begin(), network_.source_bos, kBos);
    tokens.push_back(kEos);
    return checked(tokens, network_.encoder, network_.role_count);
  }

  Tokens as_sentence(Tokens tokens) const {
    tokens.insert(tokens.begin(), kBos);
    tokens.push_back(kEos);
    return checked(tokens, network_.decoder);
  }

  Memory& encoded(Transformer& transformer, const Tokens& words) const {
    const Tokens source = as_source(words);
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
  Language language_;
  std::optional<Judge> judge_;  // if the editor is to be used
};

}  // namespace

LEVT_EXPORT Engine* levt_open_levenshtein(const char* names, const int64_t* spans, int64_t count) {
  return levt::open([&] { return new LevenshteinEngine(Weights(names, spans, count)); });
}
