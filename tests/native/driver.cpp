// Runs the native code without Python or torch, so that sanitizers see only our own code.
// Usage: driver levenshtein|first_pass|scorer FOLDER. It prints each sentence's tokens twice: with
// threads that share each product, and with threads that share the sentences.
// With `pretrained`, it fails unless threads leave the states of two passes as they are.
// With `oracles` alone, it runs the alignments, and fails if threads change them.
#include <pthread.h>

#include <fstream>
#include <iostream>
#include <optional>
#include <random>
#include <sstream>
#include <thread>

#include "kernels/kernels.cpp"
#include "oracle/ctc.h"
#include "oracle/lcs.h"
#include "runtime/levenshtein.h"
#include "runtime/prefix_search.h"
#include "runtime/pretrained.h"

namespace {

using levt::Body;
constexpr int kThreads = 3;

void on_threads(int64_t count, int64_t, const Body& body) {
  std::vector<std::thread> threads;
  for (int i = 0; i < kThreads; ++i) {
    const int64_t begin = count * i / kThreads, end = count * (i + 1) / kThreads;
    if (begin < end) threads.emplace_back(body, begin, end);
  }
  for (std::thread& thread : threads) thread.join();
}

std::string contents(const std::string& path) {
  std::stringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

// Each line holds a source, a minus one, and a draft.
std::vector<std::pair<levt::Tokens, levt::Tokens>> read_lines(const std::string& path) {
  std::vector<std::pair<levt::Tokens, levt::Tokens>> lines;
  std::istringstream file(contents(path));
  for (std::string line; std::getline(file, line);) {
    auto& [source, draft] = lines.emplace_back();
    std::istringstream numbers(line);
    for (int64_t token; numbers >> token && token >= 0;) source.push_back(token);
    for (int64_t token; numbers >> token;) draft.push_back(token);
  }
  return lines;
}

template <class Make>
void decode_both_ways(const std::vector<levt::Sentence>& fresh, const Make& make) {
  std::vector<levt::Sentence> by_product = fresh, by_sentence = fresh;
  const levt::Team team(kThreads);
  make(team.in_parallel)(by_product.data(), by_product.data() + fresh.size());
  team.in_parallel(fresh.size(), 1, [&](int64_t begin, int64_t end) {
    make(levt::in_series)(by_sentence.data() + begin, by_sentence.data() + end);
  });
  for (const auto& items : {by_product, by_sentence}) {
    for (const levt::Sentence& item : items) {
      for (int64_t token : item.result.tokens) std::cout << token << ' ';
      std::cout << '\n';
    }
  }
}

// A block of a GPU, played by threads.
struct Team {
  int number;
  pthread_barrier_t* barrier;
  int rank() const { return number; }
  int size() const { return kThreads; }
  void wait() const { pthread_barrier_wait(barrier); }
};

bool oracles_agree() {
  std::mt19937 random(0);
  pthread_barrier_t barrier;
  pthread_barrier_init(&barrier, nullptr, kThreads);
  for (int round = 0; round < 60; ++round) {
    const int64_t length = random() % 150, size = random() % 70, states = 2 * size + 1;
    levt::Tokens target(size), hypothesis(length), kept(length);
    for (int64_t& token : target) token = 4 + random() % 5;
    for (int64_t& token : hypothesis) token = 4 + random() % 5;
    levt::Aligner().align(hypothesis.data(), length, target.data(), size, 1, kept.data());

    levt::Floats scores(length * (size + 1));
    for (float& score : scores) score = random() % 1000 / 100.0f;
    const levt::ctc::Batch batch{scores.data(), target.data(), &length, &size, length, size};
    struct Answer {
      levt::Floats table, occupancy, spare;
      levt::Tokens path;
    };
    Answer alone{levt::Floats(length * states), levt::Floats(length * states),
                 levt::Floats(2 * states), levt::Tokens(length)};
    Answer together = alone;
    const auto solve = [&](const auto& team, Answer& a) {
      levt::ctc::best_path(team, batch, 0, a.table.data(), a.path.data());
      levt::ctc::occupancy(team, batch, 0, a.occupancy.data(), a.spare.data());
    };
    solve(levt::ctc::Alone(), alone);
    on_threads(kThreads, 1,
               [&](int64_t rank, int64_t) { solve(Team{int(rank), &barrier}, together); });
    levt::Floats choices(length * 2, -1), totals(4);
    levt::Tokens tokens(length * 2), paths(4 * length);
    for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = 4 + 2 * (random() % 3) + i % 2;
    const int64_t keys[] = {0};
    const float weights[] = {0, 1};
    const levt::Ngrams ngrams{{keys, 1}, weights, 4, 10};
    const std::vector<int8_t> edges(64, 3);
    const levt::Lexicon lexicon{{keys, 1}, edges.data()};
    const levt::SparseLattice lattice{scores.data(), tokens.data(), choices.data(), length, 2};
    levt::PrefixSearch search(lattice, {&ngrams, 0.5f, 1, &lexicon, 2}, 4, {4, 5});
    search(totals.data(), paths.data(), length);
    if (alone.path != together.path || alone.occupancy != together.occupancy) return false;
  }
  return true;
}

levt::Floats two_passes(const levt::MaskedLM& model, int threads) {
  const levt::Team team(threads);
  constexpr int kRead = 20, kQueried = 4;
  levt::Floats x(kRead * model.width), cache(kRead * model.cached_per_row());
  for (size_t i = 0; i < x.size(); ++i) x[i] = std::sin(i);
  levt::Floats queries(x.begin(), x.begin() + kQueried * model.width), words(queries.size());
  model.run(x.data(), kRead, {{0, 3, 0, 0}, {3, 17, 0, 0}}, cache.data(), kRead, true);
  model.run(queries.data(), kQueried, {{0, 1, 0, 3}, {1, 3, 3, 17}}, cache.data(), kRead, false);
  model.word_vectors(queries.data(), kQueried, words.data());
  return words;
}

}  // namespace

int main(int, char** arguments) {
  const std::string kind = arguments[1];
  if (kind == "oracles") return !oracles_agree();
  const std::string folder = arguments[2], names = contents(folder + "/names");
  std::vector<std::string> arrays;  // A block each, so that a read past one's end shows.
  for (size_t at = 0; at < names.size(); at = names.find('\0', at) + 1) {
    arrays.push_back(contents(folder + "/" + &names[at] + ".bin"));
  }
  levt::Tokens spans;
  for (const std::string& array : arrays) {
    spans.insert(spans.end(), {int64_t(array.data()), int64_t(array.size())});
  }
  const levt::Weights weights(names.data(), spans.data(), arrays.size());
  if (kind == "pretrained") {
    const levt::MaskedLM model(weights);
    return two_passes(model, 1) != two_passes(model, kThreads);
  }
  const auto lines = read_lines(folder + "/lines");
  constexpr int kLimit = 30, kIterations = 2;

  std::vector<levt::Sentence> sentences;
  for (const auto& [source, draft] : lines) {
    levt::Sentence& s = sentences.emplace_back(levt::Start());
    s.source = source;
    s.tokens = {levt::kBos, levt::kEos};
    s.tokens.insert(s.tokens.begin() + 1, draft.begin(), draft.end());
    s.marks.assign(s.tokens.size(), 0);
    s.scores.assign(s.tokens.size(), 0);
    s.limit = kLimit;
    if (!draft.empty()) s.mode = levt::Mode::kEdit, s.threshold = kind == "scorer" ? 0 : 0.5f;
  }
  const levt::LevenshteinNetwork network(weights);
  const levt::Language language(weights);
  levt::Options options{};  // the defaults
  options.rules = {2.0f / 3, 4, false, true};
  options.min_length = options.beam_size = 1;
  options.blank_penalty = options.skip_threshold = 1;
  options.scorer_weight = 1, options.scorer_bonus = 1.5f;
  std::optional<levt::Judge> judge;
  if (kind == "scorer") judge.emplace(weights, language);
  decode_both_ways(sentences, [&](levt::Parallel parallel) {
    return levt::Refiner(network, language, judge ? &*judge : nullptr, options, kIterations, parallel);
  });
}
