// Products with bounded int8 weights, for processors without an 8-bit dot product.
// kernels.cpp includes this inside the namespace of AVX2.
//
// `vpmaddubsw` adds two products into 16 bits. Widening each result costs another multiplication,
// so a whole run of them is first added in 16 bits. That is exact: by Cauchy and Schwarz, the sum
// is at most the product of the two norms that kernels.h bounds.

using Shorts = uint16_t __attribute__((vector_size(32)));

constexpr int kUnsigned = 128;  // is added to each activation

LEVT_TARGET float quantise_bounded(const float* x, int count, int32_t* quads) {
  constexpr int kValues = kRun * kQuad;
  Vec tops = splat(1e-30f), norms{};  // both squared
  for (int first = 0; first < count; first += kValues) {
    float last[kValues];
    const float* run = x + first;
    if (count - first < kValues) {
      std::fill(std::copy(run, x + count, last), last + kValues, 0);
      run = last;
    }
    Vec sum{}, top{};
#pragma GCC unroll 8
    for (int i = 0; i < kValues; i += kLanes) {
      const Vec squares = load(run + i) * load(run + i);
      sum += squares, top = larger(top, squares);
    }
    sum += _mm256_permute2f128_ps(sum, sum, 1);
    norms = larger(norms, sum + _mm256_permute_ps(sum, 0xb1)), tops = larger(tops, top);
  }
  // Rounding adds at most a half to each of 2 * kRun values.
  const float room = kRunNorm - __builtin_sqrtf(kRun / 2.0f);
  const float scale = __builtin_sqrtf(lane_max(larger(tops / (127 * 127), norms / (room * room))));
  const float factor = 1 / scale;
  int i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {  // Packing four vectors at once is faster.
    __m256i four[4];
#pragma GCC unroll 4
    for (int v = 0; v < 4; ++v) four[v] = _mm256_cvtps_epi32(load(x + i + v * kLanes) * factor);
    const __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(four[0], four[1]),
                                             _mm256_packs_epi32(four[2], four[3]));
    const __m256i ordered =
        _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    store(reinterpret_cast<float*>(quads + i / kQuad),
          (Vec)(ordered ^ _mm256_set1_epi8(char(kUnsigned))));
  }
  write_levels(x + i, count - i, factor, kUnsigned, quads + i / kQuad);
  return scale;
}

// What takes `kUnsigned` out of the sums again, for each run of a panel. The sums may wrap.
LEVT_INLINE void write_starts(const int32_t* w, int depth, Shorts* starts) {
  const __m256i offset = _mm256_set1_epi8(char(kUnsigned));
  for (int first = 0; first < depth; first += kRun, starts += 2) {
    Shorts low{}, high{};
    for (int k = first; k < std::min(depth, first + kRun); ++k, w += kPanel) {
      low -= (Shorts)_mm256_maddubs_epi16(offset, load<__m256i>(w));
      high -= (Shorts)_mm256_maddubs_epi16(offset, load<__m256i>(w + kLanes));
    }
    starts[0] = low, starts[1] = high;
  }
}

LEVT_INLINE IntVec widened(__m256i pairs) {
  return (IntVec)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}

// Writes a tile of a whole panel, with no check of the mode or the edge left to do.
template <int kHeight, Write kMode>
LEVT_INLINE void put_tile(Product p, int row, int column, const volatile IntVec* totals) {
  p.y += column, p.bias += column, p.w_scales += column, p.columns = kPanel, p.mode = kMode;
#pragma GCC unroll 12
  for (int i = 0; i < 2 * kHeight; ++i) put_scaled(p, row + i / 2, i % 2 * kLanes, totals[i]);
}

// Meanwhile it fetches `pace` bytes from `ahead` for each quad.
template <int kHeight>
LEVT_TARGET void bounded_tile(const Product& product, int row, int column, const Shorts* starts,
                              const char* ahead, int64_t pace) {
  const int64_t stride = product.x_stride;
  const int32_t* x = static_cast<const int32_t*>(product.x) + row * stride;
  const int32_t* w = static_cast<const int32_t*>(product.w) + column / kPanel * product.w_panel;
#pragma GCC unroll 6
  for (int r = 0; r < kHeight; ++r) {
    __builtin_prefetch(product.y + (row + r) * product.y_stride + column, 1);
  }
  volatile IntVec totals[2 * kHeight];  // in memory, since the sums need all registers
#pragma GCC unroll 12
  for (int i = 0; i < 2 * kHeight; ++i) totals[i] = IntVec{};
  for (int left = product.depth; left > 0; left -= kRun, starts += 2) {
    Shorts sums[2 * kHeight];
#pragma GCC unroll 12
    for (int i = 0; i < 2 * kHeight; ++i) sums[i] = starts[i % 2];
    const int32_t* end = x + std::min(left, kRun);
    do {
      const Shorts low = load<Shorts>(w), high = load<Shorts>(w + kLanes);
      __builtin_prefetch(ahead, 0, 2);
#pragma GCC unroll 6
      for (int r = 0; r < kHeight; ++r) {
        Shorts first = sums[2 * r], second = sums[2 * r + 1], quad, pairs;
        // With intrinsics, GCC reorders the additions and runs out of registers.
        asm("vbroadcastss %4, %2\n vpmaddubsw %5, %2, %3\n vpmaddubsw %6, %2, %2\n"
            "vpaddw %3, %0, %0\n vpaddw %2, %1, %1"
            : "+x"(first), "+x"(second), "=&x"(quad), "=&x"(pairs)
            : "m"(x[r * stride]), "x"(low), "x"(high));
        sums[2 * r] = first, sums[2 * r + 1] = second;
      }
      w += kPanel, ahead += pace;
    } while (++x != end);
#pragma GCC unroll 12
    for (int i = 0; i < 2 * kHeight; ++i) totals[i] = totals[i] + widened((__m256i)sums[i]);
  }
  const Product p = product;  // A copy, which no store to the output can change.
  if (column + kPanel <= p.columns) {
    if (p.mode == Write::kStore) return put_tile<kHeight, Write::kStore>(p, row, column, totals);
    if (p.mode == Write::kAdd) return put_tile<kHeight, Write::kAdd>(p, row, column, totals);
    return put_tile<kHeight, Write::kRelu>(p, row, column, totals);
  }
  for (int i = 0; i < 2 * kHeight; ++i) {
    put_scaled(p, row + i / 2, column + i % 2 * kLanes, totals[i]);
  }
}

LEVT_TARGET void multiply_bounded(const Product& p) {
  static constexpr decltype(&bounded_tile<1>) kTiles[] = {bounded_tile<1>, bounded_tile<2>,
                                                          bounded_tile<3>, bounded_tile<4>,
                                                          bounded_tile<5>, bounded_tile<6>};
  Shorts starts[2 * kDeepestBounded / kRun];
  const int tiles = (p.rows + 5) / 6, usual = p.rows / tiles, taller = p.rows % tiles;
  const int64_t pace = (kPanel * kQuad + tiles - 1) / tiles;  // They share the next panel.
  const int32_t* w = static_cast<const int32_t*>(p.w);
  for (int column = 0; column < p.columns; column += kPanel) {
    write_starts(w, p.depth, starts);
    const char* ahead = reinterpret_cast<const char*>(w += p.w_panel);
    for (int t = 0, row = 0; t < tiles; row += usual + (t < taller), ++t) {
      kTiles[usual + (t < taller) - 1](p, row, column, starts, ahead + t * pace * p.depth, pace);
    }
  }
}
