// What works on one row at a time.

using Quarter = float __attribute__((vector_size(16)));

LEVT_INLINE float lane_sum(Vec v) {
  Quarter parts[kLanes / 4];
  std::memcpy(parts, &v, sizeof v);
  for (int i = 1; i < kLanes / 4; ++i) parts[0] += parts[i];
  return (parts[0][0] + parts[0][2]) + (parts[0][1] + parts[0][3]);
}

LEVT_INLINE float lane_max(Vec v) {
  Quarter parts[kLanes / 4];
  std::memcpy(parts, &v, sizeof v);
  for (int i = 1; i < kLanes / 4; ++i) parts[0] = parts[0] > parts[i] ? parts[0] : parts[i];
  const float a = parts[0][0], b = parts[0][1], c = parts[0][2], d = parts[0][3];
  const float left = a > b ? a : b, right = c > d ? c : d;
  return left > right ? left : right;
}

// Zeros take the place of what lies past the row's end.
LEVT_INLINE Vec load_up_to(const float* from, int64_t count) {
  if (__builtin_expect(count >= kLanes, 1)) return load(from);
  float values[kLanes] = {};
  std::memcpy(values, from, count * sizeof(float));
  return load(values);
}

LEVT_INLINE void store_up_to(float* to, Vec value, int64_t count) {
  if (__builtin_expect(count >= kLanes, 1)) return store(to, value);
  float values[kLanes];
  store(values, value);
  std::memcpy(to, values, count * sizeof(float));
}

LEVT_INLINE Vec lane_numbers() {
  static constexpr float kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(kNumbers);
}

// For x <= 0. The floor keeps later products clear of denormals, which are very slow.
LEVT_INLINE Vec exp_nonpositive(Vec x) {
  x = larger(x, splat(-60.0f));
  const IntVec power = __builtin_convertvector(x * 1.44269504f - 0.5f, IntVec);
  const Vec whole = __builtin_convertvector(power, Vec);
  const Vec r = x - whole * 0.693359375f + whole * 2.12194440e-4f;  // ln 2, in two parts
  const Vec tail = ((r * (1.0f / 5040) + 1.0f / 720) * r + 1.0f / 120) * r + 1.0f / 24;
  const Vec series = (((tail * r + 1.0f / 6) * r + 0.5f) * r + 1.0f) * r + 1.0f;
  return series * (Vec)((power + 127) << 23);
}

LEVT_INLINE float row_max(const float* row, int count) {
  Vec top = load(row);
  for (int i = kLanes; i < count; i += kLanes) top = larger(top, load(row + i));
  return lane_max(top);
}

LEVT_INLINE void write_levels(const float* x, int count, float factor, int offset, int32_t* quads) {
  const float rounder = 12582912 + offset;  // 1.5 * 2^23 leaves the integer in the low bits.
  for (int i = 0; i < count; i += kLanes) {
    const Vec rounded = load_up_to(x + i, count - i) * factor + rounder;
    store_bytes(quads + i / kQuad, (IntVec)rounded);
  }
}

LEVT_TARGET float quantise(const float* x, int count, int32_t* quads) {
  Vec tops = splat(1e-20f);
  for (int i = 0; i < count; i += kLanes) {
    const Vec values = load_up_to(x + i, count - i);
    tops = larger(tops, larger(values, -values));
  }
  const float top = lane_max(tops);
  write_levels(x, count, 127 / top, kOffset, quads);
  return top / 127;
}

LEVT_TARGET void layer_norm(const float* x, int count, const float* gain, const float* bias,
                            float epsilon, float* y) {
  Vec sums{}, squares{};
  for (int i = 0; i < count; i += kLanes) sums += load_up_to(x + i, count - i);
  const float mean = lane_sum(sums) / count;
  for (int i = 0; i < count; i += kLanes) {
    const Vec centred = load_up_to(x + i, count - i) - mean;
    squares += lane_numbers() < float(count - i) ? centred * centred : Vec{};
  }
  const float scale = 1 / __builtin_sqrtf(lane_sum(squares) / count + epsilon);
  for (int i = 0, left = count; left > 0; i += kLanes, left -= kLanes) {
    const Vec normal = (load_up_to(x + i, left) - mean) * scale;
    store_up_to(y + i, normal * load_up_to(gain + i, left) + load_up_to(bias + i, left), left);
  }
}

// With Abramowitz and Stegun's formula 7.1.26 for erf, which is within 1.5e-7.
LEVT_TARGET void gelu(float* x, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vec value = load_up_to(x + i, count - i), z = larger(value, -value) * 0.70710678f;
    const Vec t = 1.0f / (1.0f + 0.3275911f * z);
    const Vec high = (1.061405429f * t - 1.453152027f) * t + 1.421413741f;
    const Vec series = ((high * t - 0.284496736f) * t + 0.254829592f) * t;
    const Vec tail = 0.5f * series * exp_nonpositive(-z * z);
    store_up_to(x + i, value * (value > 0.0f ? 1.0f - tail : tail), count - i);
  }
}

LEVT_TARGET void softmax(float* row, int count) {
  const float top = row_max(row, count);
  Vec total{};
  for (int i = 0; i < count; i += kLanes) {
    const Vec weights = exp_nonpositive(load(row + i) - top);
    store(row + i, weights);
    total += weights;
  }
  const float scale = 1 / lane_sum(total);
  for (int i = 0; i < count; i += kLanes) store(row + i, load(row + i) * scale);
}

LEVT_TARGET float log_sum_exp(const float* row, int count) {
  const float top = row_max(row, count);
  Vec total{};
  for (int i = 0; i < count; i += kLanes) total += exp_nonpositive(load(row + i) - top);
  return top + __builtin_logf(lane_sum(total));
}

LEVT_TARGET int biased_argmax(const float* row, const float* bias, int count) {
  Vec tops = splat(-INFINITY), starts{};
  for (int i = 0; i < count; i += kLanes) {
    const Vec values = load(row + i) + load(bias + i);
    starts = values > tops ? splat(i) : starts;
    tops = larger(values, tops);
  }
  const Vec places = tops == lane_max(tops) ? starts + lane_numbers() : splat(count - 1);
  return -lane_max(-places);
}

LEVT_TARGET void lean_toward(float* row, int count, float scale, float lean, int centre) {
  for (int i = 0; i < count; i += kLanes) {
    const Vec places = lane_numbers() + float(i), offsets = places - float(centre);
    const Vec leaning = load(row + i) * scale - lean * larger(offsets, -offsets);
    store(row + i, places < float(count) ? leaning : splat(-INFINITY));
  }
}

LEVT_TARGET void attend(const float* query, const float* const* rows, int count, int key, int value,
                        int size, float* weights, float* mixed) {
  for (int r = 0; r < count; ++r) {
    Vec sums{};
    for (int d = 0; d < size; d += kLanes) {
      sums += load_up_to(query + d, size - d) * load_up_to(rows[r] + key + d, size - d);
    }
    weights[r] = lane_sum(sums);
  }
  lean_toward(weights, count, 1 / __builtin_sqrtf(size), 0, 0);
  softmax(weights, count);
  for (int d = 0; d < size; d += kLanes) {
    Vec sums{};
    for (int r = 0; r < count; ++r) sums += weights[r] * load_up_to(rows[r] + value + d, size - d);
    store_up_to(mixed + d, sums, size - d);
  }
}
