// Matrix products, in tiles of a few rows and vectors whose sums stay in registers.

LEVT_INLINE void put(const Product& p, int row, int column, Vec value) {
  float* y = p.y + row * p.y_stride + column;
  if (p.mode == Write::kRelu) value = larger(value, Vec{});
  if (__builtin_expect(column + kLanes <= p.columns, 1)) {
    return store(y, p.mode == Write::kAdd ? value + load(y) : value);
  }
  float values[kLanes];
  store(values, value);
  for (int i = 0; i < p.columns - column; ++i) {
    y[i] = values[i] + (p.mode == Write::kAdd ? y[i] : 0);
  }
}

// Every int8 product ends here, so that equal sums give equal results.
LEVT_INLINE void put_scaled(const Product& p, int row, int column, IntVec sums) {
  const Vec scales = load(p.w_scales + column) * p.x_scales[row];
  put(p, row, column, __builtin_convertvector(sums, Vec) * scales + load(p.bias + column));
}

// Meanwhile it fetches the panel `ahead`, which at batch size 1 must come from main memory.
template <bool kInt8, int kHeight, int kWidth>
LEVT_TARGET void tile(const Product& product, int row, int column, const char* ahead) {
  using Sum = std::conditional_t<kInt8, IntVec, Vec>;
  using Element = std::conditional_t<kInt8, int32_t, float>;
  const Product p = product;  // A copy, which no store to the output can change.
  const Element* x = static_cast<const Element*>(p.x) + row * p.x_stride;
  const Element* w = static_cast<const Element*>(p.w) + column / kPanel * p.w_panel;
  Sum sums[kHeight][kWidth] = {};
  for (int k = 0; k < p.depth; ++k, w += p.w_step) {
    Sum weights[kWidth];
#pragma GCC unroll 4
    for (int v = 0; v < kWidth; ++v) {
      weights[v] = load<Sum>(w + v * kLanes / kPanel * p.w_panel + v * kLanes % kPanel);
    }
    __builtin_prefetch(ahead + k * sizeof(Element) * kPanel, 0, 2);
#pragma GCC unroll 6
    for (int r = 0; r < kHeight; ++r) {
      const Element value = x[r * p.x_stride + k];
#pragma GCC unroll 4
      for (int v = 0; v < kWidth; ++v) {
        if constexpr (kInt8) {
          sums[r][v] = dot(sums[r][v], value, weights[v]);
        } else {
          sums[r][v] += value * weights[v];
        }
      }
    }
  }
  Sum finished[kHeight][kWidth];
#pragma GCC unroll 24
  for (int i = 0; i < kHeight * kWidth; ++i) {
    finished[i / kWidth][i % kWidth] = sums[i / kWidth][i % kWidth];
  }
  for (int v = 0; v < kWidth; ++v, column += kLanes) {
    const Vec bias = p.bias ? load(p.bias + column) : Vec{};
#pragma GCC unroll 6
    for (int r = 0; r < kHeight; ++r) {
      if constexpr (kInt8) {
        put_scaled(p, row + r, column, finished[r][v] - kOffset * load<IntVec>(p.w_sums + column));
      } else {
        put(p, row + r, column, finished[r][v] + bias);
      }
    }
  }
}

template <bool kInt8, int kHeight, int kWidth>
LEVT_INLINE void tile_of(int height, const Product& p, int row, int column, const char* ahead) {
  if constexpr (kHeight > 1) {
    if (height < kHeight) return tile_of<kInt8, kHeight - 1, kWidth>(height, p, row, column, ahead);
  }
  tile<kInt8, kHeight, kWidth>(p, row, column, ahead);
}

// Takes the rows through each strip of columns, whose weights so stay in the cache.
template <bool kInt8, int kWidth>
LEVT_INLINE void strips(const Product& p, int first, int last, int column) {
  constexpr int kHeight = kInt8 ? kInt8Rows : kRows, kColumns = kWidth * kLanes;
  const int tiles = (last - first + kHeight - 1) / kHeight, panels = round_up(p.columns, kPanel);
  const int usual = (last - first) / tiles, taller = (last - first) % tiles;
  for (; column + kColumns <= panels; column += kColumns) {
    // Even heights, since a tile of one or two rows leaves the multipliers idle.
    for (int t = 0, row = first; t < tiles; row += usual + (t < taller), ++t) {
      const int next = std::min(column + kColumns + t % (kColumns / kPanel) * kPanel, panels - 1);
      const char* ahead = static_cast<const char*>(p.w) + next / kPanel * p.w_panel * 4;
      tile_of<kInt8, kHeight, kWidth>(usual + (t < taller), p, row, column, ahead);
    }
  }
  if constexpr (kColumns > kPanel) {
    if (column < panels) strips<kInt8, kWidth / 2>(p, first, last, column);
  }
}

template <bool kInt8>
LEVT_TARGET void multiply(const Product& p) {
  constexpr int kBlockBytes = 512 << 10;  // of activations, which must stay in the second cache
  const int block = std::max(48, kBlockBytes / (4 * p.depth));
  const int blocks = (p.rows + block - 1) / block;
  for (int64_t b = 0; b < blocks; ++b) {
    strips<kInt8, kVectors>(p, p.rows * b / blocks, p.rows * (b + 1) / blocks, 0);
  }
}
