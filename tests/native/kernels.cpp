// Checks every usable instruction set against plain loops, and prints the names of those that pass.
#include "kernels/kernels.cpp"

#include <iostream>
#include <random>

namespace {

using namespace levt;

std::mt19937 engine(0);

std::vector<float> normal(size_t count) {
  std::vector<float> values(count);
  for (float& value : values) value = std::normal_distribution<float>()(engine);
  return values;
}

void expect(double found, double wanted, double slack, const char* what) {
  if (!(std::fabs(found - wanted) <= slack)) throw std::runtime_error(what);
}

// Activations are whole numbers up to 127, so that quantising them loses nothing.
void check_products(const Kernels& k, int rows, int inputs, int columns, Write mode) {
  const int padded = round_up(columns, kPanel), depth = round_up(inputs, kQuad) / kQuad;
  const int stride = round_up(depth, kPanel);
  std::vector<float> x(rows * inputs), w(padded * inputs), x_scales(rows), scales(padded, 0.5f);
  std::vector<int8_t> levels(padded * depth * kQuad);
  std::vector<int32_t> quads(rows * stride), sums(padded);
  const auto level = [] {
    return engine() % 3 ? int(engine() % 255) - 127 : engine() % 2 ? 127 : -127;
  };
  const auto place = [&](int c, int i) {
    return c / kPanel * kPanel * inputs + i * kPanel + c % kPanel;
  };
  for (int i = 0; i < rows * inputs; ++i) x[i] = i % inputs ? level() : 127;
  for (int c = 0; c < padded; ++c) {
    for (int i = 0; i < inputs; ++i) {
      const int value = level(), quad = (c / kPanel * depth + i / kQuad) * kPanel + c % kPanel;
      w[place(c, i)] = 0.5f * value, levels[quad * kQuad + i % kQuad] = value, sums[c] += value;
    }
  }
  for (int r = 0; r < rows; ++r)
    x_scales[r] = k.int8.quantise(&x[r * inputs], inputs, &quads[r * stride]);
  const std::vector<float> bias = normal(padded), before = normal(rows * columns);
  std::vector<float> y = before, y_int8 = before;
  k.multiply({x.data(), inputs, rows, inputs, w.data(), kPanel, kPanel * inputs, y.data(), columns,
              columns, mode, bias.data()});
  k.int8.multiply({quads.data(), stride, rows, depth, levels.data(), kPanel, kPanel * depth,
                   y_int8.data(), columns, columns, mode, bias.data(), x_scales.data(),
                   scales.data(), sums.data()});
  for (int at = 0; at < rows * columns; ++at) {
    double sum = bias[at % columns];
    for (int i = 0; i < inputs; ++i)
      sum += x[at / columns * inputs + i] * w[place(at % columns, i)];
    sum = mode == Write::kRelu ? std::max(sum, 0.0) : sum + (mode == Write::kAdd) * before[at];
    expect(y[at], sum, 0.1, "multiply");
    expect(y_int8[at], sum, 0.1, "multiply_int8");
  }
}

// The weights lie at their limits, and the first rows point the same way as their columns, which
// gives the largest sums. The kernels for bounded and for sparse products must still be exact.
void check_shortcuts(const Kernels& k, int rows, int inputs, int columns, Write mode) {
  const int padded = round_up(columns, kPanel), depth = round_up(inputs, kQuad) / kQuad;
  const int stride = round_up(depth, kPanel), strip = depth * kQuad * kLine;
  std::vector<int8_t> panels(padded * depth * kQuad), by_input((columns / kLine + 1) * strip);
  const auto weight = [&](int i, int c) -> int8_t& {
    return by_input[c / kLine * strip + i * kLine + c % kLine];
  };
  std::vector<int32_t> quads(rows * stride), sums(padded);
  for (int c = 0; c < columns; ++c) {
    for (int i = 0; i < inputs; ++i) {
      const int peak = i % (kRun * kQuad) < 8 && i % 2 == 0 ? 127 : 0;
      const int value = c % 4 == 3 ? peak : c % 4 == 2 ? int(engine() % 63) - 31 : c % 4 ? -31 : 31;
      panels[((c / kPanel * depth + i / kQuad) * kPanel + c % kPanel) * kQuad + i % kQuad] = value;
      weight(i, c) = value, sums[c] += value;
    }
  }
  const std::vector<float> bias = normal(padded), scales = normal(padded);
  for (bool is_sparse : {false, true}) {
    std::vector<float> x = normal(rows * inputs), x_scales(rows), y = normal(rows * columns);
    for (int i = 0; i < inputs; ++i) x[i] = 1, x[rows / 2 * inputs + i] = weight(i, 3);
    for (float& value : x) value = is_sparse ? std::max(value - 0.5f, 0.0f) : value;
    for (int r = 0; r < rows; ++r) {
      x_scales[r] = k.bounded_int8.quantise(&x[r * inputs], inputs, &quads[r * stride]);
    }
    std::vector<float> before = y, y_sparse = y;
    Product p{quads.data(),    stride,        rows,       depth,   panels.data(), kPanel,
              kPanel * depth,  y.data(),      columns,    columns, mode,          bias.data(),
              x_scales.data(), scales.data(), sums.data()};
    k.bounded_int8.multiply(p);
    for (int at = 0; at < rows * columns; ++at) {
      const int r = at / columns, c = at % columns;
      const float factor = 1 / x_scales[r];
      double sum = 0;
      for (int i = 0; i < inputs; ++i) {
        sum += std::rint(x[r * inputs + i] * factor) * weight(i, c);
      }
      sum = sum * x_scales[r] * scales[c] + bias[c];
      sum = mode == Write::kRelu ? std::max(sum, 0.0) : sum + (mode == Write::kAdd) * before[at];
      // A tie may round either way. An overflow would be off by 65,536 steps.
      expect(y[at], sum, 0.01 + 256 * std::fabs(x_scales[r] * scales[c]), "bounded_int8");
    }
    if (!is_sparse || !k.multiply_sparse) continue;
    p.w = by_input.data(), p.w_panel = strip, p.y = y_sparse.data();
    k.multiply_sparse(p);
    if (y_sparse != y) throw std::runtime_error("multiply_sparse");
  }
}

void check_rows(const Kernels& k, int count) {
  const int padded = round_up(count, kPanel);
  const std::vector<float> x = normal(count), gain = normal(count), bias = normal(padded);
  std::vector<float> normed(count), activated = x, row = x, leaning(count);
  double mean = 0, square = 0, total = 0;
  int best = 0;
  for (int i = 0; i < count; ++i) {
    mean += x[i] / count, square += x[i] * x[i] / count;
    total += std::exp(leaning[i] = 2 * x[i] - std::abs(i - 3));
    if (leaning[i] + bias[i] > leaning[best] + bias[best]) best = i;
  }
  row.resize(padded, -INFINITY);
  k.layer_norm(x.data(), count, gain.data(), bias.data(), 1e-5f, normed.data());
  k.gelu(activated.data(), count);
  k.lean_toward(row.data(), count, 2, 1, 3);
  expect(k.log_sum_exp(row.data(), count), std::log(total), 1e-5, "log_sum_exp");
  expect(k.biased_argmax(row.data(), bias.data(), count), best, 0, "biased_argmax");
  k.softmax(row.data(), count);
  for (int i = 0; i < count; ++i) {
    const double deviation = std::sqrt(square - mean * mean + 1e-5);
    expect(normed[i], (x[i] - mean) / deviation * gain[i] + bias[i], 1e-4, "layer_norm");
    expect(activated[i], x[i] * 0.5 * (1 + std::erf(x[i] / std::sqrt(2))), 2e-6, "gelu");
    expect(row[i], std::exp(leaning[i]) / total, 1e-6, "softmax");
  }
}

}  // namespace

int main() {
  for (const Kernels* k : usable_kernels()) {
    for (int round = 0; round < 60; ++round) {
      check_products(*k, 1 + round % 15, 1 + engine() % 90, 1 + engine() % 140, Write(round % 3));
      check_shortcuts(*k, 1 + round * 3 % 70, 1 + engine() % 300, 4 + engine() % 90,
                      Write(round % 3));
      check_rows(*k, 3 + round);
    }
    std::cout << k->name << '\n';
  }
}
