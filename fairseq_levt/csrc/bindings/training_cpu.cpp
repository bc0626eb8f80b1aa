// Binds the training kernels. `fairseq_levt.ops.training` has checked the arguments, and has made
// the tensors that these functions write.
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#if defined(__x86_64__)

#include <cstdint>
#include <optional>

#include "training/attention.h"
#include "training/avx2.h"
#include "training/int8_product.h"
#include "training/operands.h"
#include "training/softmax.h"
#include "training/tile_avx2.h"
#include "training/tile_vnni.h"

namespace {

using namespace levt::training;
using torch::stable::Tensor;

Matrix matrix_of(const Tensor& tensor) {
  return {static_cast<float*>(tensor.data_ptr()), tensor.size(0), tensor.size(1), tensor.stride(0),
          tensor.stride(1)};
}

struct OnThreads {
  template <class Job>
  void operator()(int64_t count, const Job& job) const {
    torch::stable::parallel_for(0, count, 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) job(i);
    });
  }
};

void product(const Tensor& a, const Tensor& b, std::optional<Tensor> bias, bool dithers, bool relu,
             bool adds, bool avx512, const Tensor& y) {
  const Output out{matrix_of(y), bias ? bias->const_data_ptr<float>() : nullptr, adds, relu};
  const auto multiply = avx512 && VnniTile::is_supported() ? int8_product<VnniTile, OnThreads>
                                                           : int8_product<Avx2Tile, OnThreads>;
  multiply(OnThreads(), matrix_of(a), matrix_of(b), dithers, out);
}

void softmax_rows(const Tensor& logits, const Tensor& log_sums) {
  const Matrix rows = matrix_of(logits);
  float* results = log_sums.mutable_data_ptr<float>();
  OnThreads()(rows.rows, [&](int64_t r) { results[r] = softmax(rows.at(r, 0), rows.columns); });
}

// Cuts the tensors of a batch into one head of one sentence.
class Heads {
 public:
  // `spans` [B, 4]: each sentence's first query and their count, and the same for its keys.
  Heads(const Tensor& spans, const Tensor& weights)
      : spans_(spans.const_data_ptr<int64_t>()),
        weights_(static_cast<float*>(weights.data_ptr())),
        sentences_(weights.size(0)),
        heads_(weights.size(1)),
        height_(weights.size(2)),
        stride_(weights.size(3)) {}

  int64_t count() const { return sentences_ * heads_; }
  int64_t number(int64_t i) const { return i % heads_; }
  Matrix of_queries(const Matrix& all, int64_t i) const { return cut(all, span(i), i); }
  Head of(const Head& all, int64_t i) const {
    return {of_queries(all.queries, i), cut(all.keys, span(i) + 2, i),
            cut(all.values, span(i) + 2, i)};
  }
  Matrix weights(int64_t i) const {
    return {weights_ + i * height_ * stride_, span(i)[1], span(i)[3], stride_, 1};
  }

 private:
  const int64_t* span(int64_t i) const { return spans_ + 4 * (i / heads_); }
  Matrix cut(const Matrix& all, const int64_t* rows, int64_t i) const {
    const int64_t width = all.columns / heads_;
    return all.part(rows[0], rows[1], number(i) * width, width);
  }

  const int64_t* spans_;
  float* weights_;
  int64_t sentences_, heads_, height_, stride_;
};

void attention(const Tensor& queries, const Tensor& keys, const Tensor& values, const Tensor& spans,
               bool neighbour_heads, const Tensor& weights, const Tensor& mixed) {
  const Heads heads(spans, weights);
  const Head inputs{matrix_of(queries), matrix_of(keys), matrix_of(values)};
  const Matrix output = matrix_of(mixed);
  OnThreads()(heads.count(), [&](int64_t i) {
    const int lean = neighbour_heads && heads.number(i) < 2 ? 2 * heads.number(i) - 1 : 0;
    attend(heads.of(inputs, i), lean, heads.weights(i), heads.of_queries(output, i));
  });
}

void attention_backward(const Tensor& queries, const Tensor& keys, const Tensor& values,
                        const Tensor& spans, const Tensor& weights, const Tensor& mixed_gradient,
                        const Tensor& query_gradient, const Tensor& key_gradient,
                        const Tensor& value_gradient) {
  const Heads heads(spans, weights);
  const Head inputs{matrix_of(queries), matrix_of(keys), matrix_of(values)};
  const Head outputs{matrix_of(query_gradient), matrix_of(key_gradient), matrix_of(value_gradient)};
  const Matrix gradient = matrix_of(mixed_gradient);
  OnThreads()(heads.count(), [&](int64_t i) {
    attend_backward(heads.of(inputs, i), heads.weights(i), heads.of_queries(gradient, i),
                    heads.of(outputs, i));
  });
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(fairseq_levt, CPU, m) {
  m.impl("int8_product", TORCH_BOX(&product));
  m.impl("softmax_rows", TORCH_BOX(&softmax_rows));
  m.impl("attention", TORCH_BOX(&attention));
  m.impl("attention_backward", TORCH_BOX(&attention_backward));
}

#endif
