// Products that skip the zeros after a ReLU. kernels.cpp includes this in the namespace of AVX2.

constexpr int kAhead = 24;  // An input's weights are fetched so many inputs before their use.

// Lists a row's levels that are not zero, and where their weights start. Returns their number.
LEVT_INLINE int list_levels(const uint8_t* row, int count, uint32_t* starts, uint8_t* levels) {
  int found = 0;
  for (int first = 0; first < count; first += 64) {
    uint64_t bits = 0;
    for (int half = 0; half < 64; half += 32) {
      // No level is negative, so dropping the top bit undoes any instruction set's offset.
      const __m256i lows = load<__m256i>(row + first + half) & _mm256_set1_epi8(127);
      bits |= uint64_t{uint32_t(_mm256_movemask_epi8(_mm256_cmpgt_epi8(lows, __m256i{})))} << half;
    }
    if (count - first < 64) bits &= (uint64_t{1} << (count - first)) - 1;
    for (; bits; bits &= bits - 1, ++found) {
      const int place = first + __builtin_ctzll(bits);
      starts[found] = place * kLine, levels[found] = row[place] & 127;
    }
  }
  return found;
}

// Adds four inputs' shares to 32 columns. Each half of a sum holds four columns, 16 apart.
LEVT_INLINE void add_four_rows(const int8_t* w, const uint32_t* starts, __m256i quad,
                               IntVec* sums) {
  const __m256i a = load<__m256i>(w + starts[0]), b = load<__m256i>(w + starts[1]);
  const __m256i c = load<__m256i>(w + starts[2]), d = load<__m256i>(w + starts[3]);
  const __m256i ab[] = {_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)};
  const __m256i cd[] = {_mm256_unpacklo_epi8(c, d), _mm256_unpackhi_epi8(c, d)};
#pragma GCC unroll 2
  for (int i = 0; i < 2; ++i) {
    sums[2 * i] += widened(_mm256_maddubs_epi16(quad, _mm256_unpacklo_epi16(ab[i], cd[i])));
    sums[2 * i + 1] += widened(_mm256_maddubs_epi16(quad, _mm256_unpackhi_epi16(ab[i], cd[i])));
  }
}

// One row's products with a strip of columns, from `count` listed inputs. Meanwhile it fetches
// `pace` bytes from `ahead` for each quad of them.
LEVT_INLINE void sparse_tile(const Product& p, int row, int column, const uint32_t* starts,
                             const uint8_t* levels, int count, const int8_t*& ahead, int pace) {
  const int8_t* w = static_cast<const int8_t*>(p.w) + column / kLine * p.w_panel;
  IntVec sums[8] = {};
  for (int i = 0; i < count; i += kQuad, ahead += pace) {
    const __m256i quad = _mm256_set1_epi32(load<int32_t>(levels + i));
    add_four_rows(w, starts + i, quad, sums);
    add_four_rows(w + 32, starts + i, quad, sums + 4);
#pragma GCC unroll 4
    for (int j = 0; j < kQuad; ++j) __builtin_prefetch(w + starts[i + j + kAhead]);
    __builtin_prefetch(ahead, 0, 2);
    __builtin_prefetch(ahead + pace / 2, 0, 2);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 8; i += 2) {
    const __m256i a = (__m256i)sums[i], b = (__m256i)sums[i + 1];
    const int low = column + i / 4 * 32 + i % 4 * 4, high = low + 16;
    if (low < p.columns) put_scaled(p, row, low, (IntVec)_mm256_permute2x128_si256(a, b, 0x20));
    if (high < p.columns) put_scaled(p, row, high, (IntVec)_mm256_permute2x128_si256(a, b, 0x31));
  }
}

// Takes a block of rows through each strip of columns, whose weights so stay in the cache.
LEVT_TARGET void multiply_sparse(const Product& product) {
  constexpr int kBlock = 64, kListed = 1 << 14;  // the most rows and about the most inputs at once
  const Product p = product;
  const int inputs = p.depth * kQuad, room = kListed + inputs + kQuad + kAhead;
  const std::unique_ptr<uint32_t[]> starts(new uint32_t[room]);
  const std::unique_ptr<uint8_t[]> levels(new uint8_t[room]);
  for (int first = 0, rows; first < p.rows; first += rows) {
    int ends[kBlock + 1] = {0}, end = 0;
    for (rows = 0; rows < std::min(kBlock, p.rows - first) && end < kListed; ends[++rows] = end) {
      const auto* x = static_cast<const uint8_t*>(p.x) + (first + rows) * p.x_stride * kQuad;
      end += list_levels(x, inputs, &starts[end], &levels[end]);
      for (; end % kQuad; ++end) starts[end] = levels[end] = 0;
    }
    std::fill_n(&starts[end], kAhead, 0);
    // Where most of the next strip will be needed, it is faster to fetch all of it in order.
    const int pace = end < inputs ? 0 : kQuad * p.w_panel / end;
    for (int column = 0; column < p.columns; column += kLine) {
      const int8_t* ahead = static_cast<const int8_t*>(p.w) + (column / kLine + 1) * p.w_panel;
      for (int r = 0; r < rows; ++r) {
        sparse_tile(p, first + r, column, &starts[ends[r]], &levels[ends[r]], ends[r + 1] - ends[r],
                    ahead, pace);
      }
    }
  }
}
