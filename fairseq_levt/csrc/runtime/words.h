// The words that a sentence may get: the whole vocabulary, or the sentence's shortlist.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <vector>

#include "kernels/kernels.h"
#include "runtime/linear.h"
#include "runtime/transformer.h"
#include "runtime/weights.h"

namespace levt {

// A word is a column of the head. The special symbols are the first four in any list.
struct Words {
  Linear head;
  const float* bias = nullptr;  // what decoding adds to each word's logit
  std::vector<int32_t> tokens;  // of a shortlist, sorted
  Quads storage;

  int stride() const { return round_up(head.outputs, kPanel); }
  int64_t token(int word) const { return tokens.empty() ? word : tokens[word]; }

  // The token must be listed.
  int word(int64_t token) const {
    if (tokens.empty()) return token;
    return std::lower_bound(tokens.begin(), tokens.end(), token) - tokens.begin();
  }
};

class Vocabulary {
 public:
  Vocabulary(const Weights& weights, const Network& network)
      : table_(weights, "output", network.decoder.embedding.size, network.decoder.width) {
    auto all = std::make_shared<Words>();
    all->head = Linear(weights, "token_head", table_.width, table_.size);
    all->bias = weights.array<float>("word_bias", all->stride());
    all_ = all;
    if (!weights.has("shortlist.starts")) return;
    // A list for each source token, and a last one for every sentence.
    sources_ = network.encoder.embedding.size;
    const int64_t count = weights.count<int32_t>("shortlist.tokens");
    starts_ = weights.array<int32_t>("shortlist.starts", sources_ + 2);
    listed_ = weights.array<int32_t>("shortlist.tokens", count);
    const auto is_foreign = [&](int32_t token) { return token < 0 || token >= table_.size; };
    if (starts_[0] != 0 || starts_[sources_ + 1] != count ||
        !std::is_sorted(starts_, starts_ + sources_ + 2) ||
        std::any_of(listed_, listed_ + count, is_foreign)) {
      throw std::invalid_argument("wrong shortlist");
    }
  }

  const Words& all() const { return *all_; }
  const Table& table() const { return table_; }

  // `given` are the tokens of the sentence's draft and terms.
  std::shared_ptr<const Words> for_sentence(const Tokens& source, const Tokens& given) const {
    if (!starts_) return all_;
    std::vector<uint64_t> admitted(table_.size / 64 + 1);
    const auto admit = [&](int64_t token) { admitted[token / 64] |= uint64_t{1} << token % 64; };
    const auto admit_list = [&](int64_t list) {
      std::for_each(listed_ + starts_[list], listed_ + starts_[list + 1], admit);
    };
    for (int64_t token : {kBos, kPad, kEos, kUnk}) admit(token);
    for (int64_t token : given) admit(token);
    for (int64_t token : source) admit_list(token & kTokenBits);
    admit_list(sources_);
    auto words = std::make_shared<Words>();
    for (size_t block = 0; block < admitted.size(); ++block) {
      for (uint64_t bits = admitted[block]; bits; bits &= bits - 1) {
        words->tokens.push_back(block * 64 + __builtin_ctzll(bits));
      }
    }
    gather(*words);
    return words;
  }

 private:
  void gather(Words& words) const {
    const Linear& whole = all_->head;
    Linear& head = words.head = whole;
    head.outputs = words.tokens.size();
    const int64_t columns = words.stride(), depth = head.depth;
    words.storage.resize(columns * (depth + 4));
    int32_t *panels = words.storage.data(), *sums = panels + columns * depth;
    float *scales = reinterpret_cast<float*>(sums + columns), *bias = scales + columns;
    for (int64_t column = 0; column < head.outputs; ++column) {
      const int64_t token = words.tokens[column];
      const int32_t* row = table_.rows + token * depth;
      __builtin_prefetch(table_.rows +
                         words.tokens[std::min<int>(column + 4, head.outputs - 1)] * depth);
      int32_t* to = panels + column / kPanel * kPanel * depth + column % kPanel;
      for (int64_t k = 0; k < depth; ++k) to[k * kPanel] = row[k];
      bias[column] = all_->bias[token];
      if (whole.scales) scales[column] = whole.scales[token], sums[column] = whole.sums[token];
    }
    head.panels = panels;
    head.bias = bias + columns;  // zeros
    words.bias = bias;
    if (whole.scales) head.scales = scales, head.sums = sums;
  }

  Table table_;
  std::shared_ptr<const Words> all_;
  int64_t sources_ = 0;
  const int32_t *starts_ = nullptr, *listed_ = nullptr;
};

}  // namespace levt
