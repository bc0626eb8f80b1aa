// The C interface that ops/runtime/engine.py calls. It needs neither Python nor torch.
//
// A family opens an `Engine` on named weights. A call names an operation, and sends and gets back
// one list of integers and one of floats.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "runtime/linear.h"
#include "runtime/threads.h"
#include "runtime/transformer.h"
#include "runtime/weights.h"

#define LEVT_EXPORT extern "C" __attribute__((visibility("default")))

namespace levt {

class Call {
 public:
  Call(const int64_t* integers, int64_t integer_count, const float* floats, int64_t float_count,
       Stop stop)
      : stop(stop),
        integers_(integers),
        integers_end_(integers + integer_count),
        floats_(floats),
        floats_end_(floats + float_count) {}

  const Stop stop;
  Tokens integers_out;
  Floats floats_out;

  int64_t integer() { return *take(integers_, integers_end_, 1); }
  float number() { return *take(floats_, floats_end_, 1); }

  Tokens integers(int64_t count) {
    const int64_t* first = take(integers_, integers_end_, count);
    return Tokens(first, first + count);
  }

  Floats floats(int64_t count) {
    const float* first = take(floats_, floats_end_, count);
    return Floats(first, first + count);
  }

  // The address and the size of an array of the caller's, which must hold `count` floats.
  float* borrowed(int64_t count) {
    float* first = reinterpret_cast<float*>(integer());
    if (integer() != count) throw std::invalid_argument("an array has the wrong size");
    return first;
  }

  // A length, and the tokens without boundaries.
  Tokens source(const Network& network) {
    Tokens tokens = integers(integer());
    tokens.insert(tokens.begin(), network.source_bos, kBos);
    tokens.push_back(kEos);
    return checked(tokens, network.encoder, network.role_count);
  }

  // A length, and the tokens with their boundaries.
  Tokens sentence(const Network& network) {
    const Tokens tokens = integers(integer());
    if (tokens.size() < 2) throw std::invalid_argument("a sentence lacks its boundaries");
    return checked(tokens, network.decoder, 0);
  }

  // For each sentence: its length, steps, passes and whether it met its limit, then its tokens
  // less `margin` boundaries on each side. The floats are their scores.
  template <class Item>
  void put(const Item& s, int64_t margin) {
    const int64_t length = s.tokens.size() - 2 * margin;
    integers_out.insert(integers_out.end(), {length, s.steps, s.passes, s.met_limit});
    integers_out.insert(integers_out.end(), s.tokens.begin() + margin, s.tokens.end() - margin);
    floats_out.insert(floats_out.end(), s.scores.begin() + margin, s.scores.end() - margin);
  }

 private:
  template <class T>
  static const T* take(const T*& next, const T* end, int64_t count) {
    if (count < 0 || count > end - next) throw std::invalid_argument("the request is cut short");
    return std::exchange(next, next + count);
  }

  static const Tokens& checked(const Tokens& tokens, const Stack& stack, int roles) {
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

  const int64_t *integers_, *integers_end_;
  const float *floats_, *floats_end_;
};

struct Engine {
  virtual ~Engine() = default;
  virtual void answer(std::string_view operation, Call& call) const = 0;
};

// Enough rows to keep the multipliers busy, and few enough for the activations to stay in cache.
constexpr int64_t kGroup = 8;

// Threads take groups of sentences; with too few sentences for that, they share each product.
// `make` gives each thread a decoder, which takes a range of sentences.
template <class Item, class Make>
void in_groups(std::vector<Item>& sentences, const Make& make) {
  const int64_t count = sentences.size(), threads = Team::size();
  const bool by_sentence = count >= 2 * threads;
  const int64_t group = by_sentence ? std::min(kGroup, count / threads) : kGroup;
  std::atomic<int64_t> next{0};
  const auto work = [&](int64_t, int64_t) {
    auto decode = make(by_sentence ? in_series : Team::in_parallel);
    for (int64_t first; (first = next.fetch_add(group)) < count;) {
      decode(sentences.data() + first, sentences.data() + std::min(first + group, count));
    }
  };
  by_sentence ? Team::in_parallel(threads, 1, work) : work(0, 1);
}

// Returns null if it fails; `levt_error` then says why.
Engine* open(const std::function<Engine*()>& make);

}  // namespace levt
