// Longest common subsequence of one pair, 64 target positions at a time.
//
// Both sequences are read backwards, so that the trace runs forwards and can apply the tie rule:
// a token is kept whenever an optimal alignment still allows it, at its earliest target position.
// Bit p of a row stands for target position (length - 1 - p).
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace levt {

// Holds scratch memory, so one instance serves many pairs on one thread.
class Aligner {
 public:
  // Writes `hypothesis_width` target positions, or -1, to `kept`.
  void align(const int64_t* hypothesis, int64_t hypothesis_width, const int64_t* target,
             int64_t target_width, int64_t pad, int64_t* kept) {
    std::fill_n(kept, hypothesis_width, -1);
    const int64_t rows = unpadded(hypothesis, hypothesis_width, pad);
    const int64_t length = unpadded(target, target_width, pad);
    if (rows == 0 || length == 0) return;
    words_ = (length + 63) / 64;
    index_target(target, length, pad);
    find_stops(hypothesis, rows);

    int64_t cursor = length - 1;
    for (int64_t i = 0; i < rows && cursor >= 0; ++i) {
      const int64_t stop = highest_bit(&stops_[i * words_], cursor);
      if (stop < 0) break;
      const int64_t position = length - 1 - stop;
      // All ones on a match. A branch here would be mispredicted at every edit.
      const int64_t match = -int64_t{target[position] == hypothesis[i]};
      kept[i] = position | ~match;
      cursor += (stop - 1 - cursor) & match;
    }
  }

 private:
  static int64_t unpadded(const int64_t* tokens, int64_t width, int64_t pad) {
    while (width > 0 && tokens[width - 1] == pad) --width;
    return width;
  }

  static int64_t highest_bit(const uint64_t* bits, int64_t at_most) {
    int64_t word = at_most >> 6;
    uint64_t value = bits[word] & (~uint64_t{0} >> (63 - (at_most & 63)));
    while (value == 0) {
      if (--word < 0) return -1;
      value = bits[word];
    }
    return word * 64 + 63 - __builtin_clzll(value);
  }

  // The token's row of `matches_`. Row 0 is all zeros, and marks a free slot.
  uint16_t& row_of(int64_t token) {
    uint64_t at = (static_cast<uint64_t>(token) * 0x9E3779B97F4A7C15ull) >> (64 - table_bits_);
    // Tested as one product, so that the only branch is the rare collision, not hit against miss.
    while (int(table_[at]) * int(row_tokens_[table_[at]] != token) != 0) {
      at = (at + 1) & (table_.size() - 1);
    }
    return table_[at];
  }

  void index_target(const int64_t* target, int64_t length, int64_t pad) {
    table_bits_ = 68 - __builtin_clzll(length);  // At most a sixteenth full.
    table_.assign(size_t{1} << table_bits_, 0);
    row_tokens_.resize(length + 1);
    matches_.assign((length + 1) * words_, 0);
    for (int64_t bit = 0; bit < length; ++bit) {
      const int64_t token = target[length - 1 - bit];
      row_tokens_[bit + 1] = token;
      if (token == pad) continue;
      uint16_t& row = row_of(token);
      row += (row == 0) * (bit + 1);
      matches_[row * words_ + (bit >> 6)] |= uint64_t{1} << (bit & 63);
    }
  }

  // A clear bit of `flat_` marks where skipping a target token shortens the subsequence. The trace
  // of token i stops at the first such place or the first match, whichever comes first.
  void find_stops(const int64_t* hypothesis, int64_t rows) {
    const int64_t words = words_;
    flat_.assign(words, ~uint64_t{0});
    stops_.resize(rows * words);
    for (int64_t i = rows - 1; i >= 0; --i) {
      const uint64_t* match = &matches_[row_of(hypothesis[i]) * words];
      uint64_t* flat = flat_.data();
      uint64_t* stops = &stops_[i * words];
      uint64_t carry = 0;
      for (int64_t w = 0; w < words; ++w) {
        const uint64_t before = flat[w], matched = before & match[w];
        const uint64_t partial = before + matched, sum = partial + carry;
        carry = (partial < before) | (sum < partial);
        const uint64_t after = sum | (before - matched);
        flat[w] = after;
        stops[w] = match[w] | ~after;
      }
    }
  }

  int64_t words_ = 0;
  int table_bits_ = 0;
  std::vector<uint16_t> table_;  // `align` refuses rows too long for this.
  std::vector<int64_t> row_tokens_;
  std::vector<uint64_t> matches_, flat_, stops_;
};

}  // namespace levt
