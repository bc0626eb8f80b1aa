#include "api/engine.h"

#include <cstdint>
#include <exception>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "kernels/kernels.h"
#include "runtime/linear.h"
#include "runtime/threads.h"
#include "runtime/transformer.h"
#include "runtime/weights.h"

namespace {

thread_local std::string last_error;
thread_local levt::Tokens last_integers;
thread_local levt::Floats last_floats;

template <class Work>
bool succeeds(const Work& work) {
  try {
    work();
    return true;
  } catch (const levt::Interrupted&) {
    last_error = "interrupted";
  } catch (const std::exception& error) {
    last_error = error.what();
  }
  return false;
}

// One linear layer. For training, `project` takes a count of rows and two arrays. For tests and
// benchmarks, any other operation takes a count of rows and of repeats.
class LinearEngine : public levt::Engine {
 public:
  explicit LinearEngine(const levt::Weights& weights)
      : layer_(weights, "layer", weights.number("inputs"), weights.number("outputs")) {}

  void answer(std::string_view operation, levt::Call& call) const override {
    const int64_t rows = call.integer();
    if (operation == "project") {
      const float* x = call.borrowed(rows * layer_.inputs);
      return levt::linear(levt::Team::in_parallel, layer_, x, layer_.inputs, rows,
                          call.borrowed(rows * layer_.outputs), layer_.outputs);
    }
    const int64_t repeats = call.integer();
    const levt::Floats x = call.floats(rows * layer_.inputs);
    call.floats_out.resize(rows * layer_.outputs);
    for (int64_t i = 0; i < repeats; ++i) {
      levt::linear(levt::Team::in_parallel, layer_, x.data(), layer_.inputs, rows,
                   call.floats_out.data(), layer_.outputs);
    }
  }

 private:
  levt::Linear layer_;
};

}  // namespace

levt::Engine* levt::open(const std::function<Engine*()>& make) {
  Engine* engine = nullptr;
  succeeds([&] { engine = make(); });
  return engine;
}

// It points to this thread's last answer.
struct Reply {
  const int64_t* integers;
  int64_t integer_count;
  const float* floats;
  int64_t float_count;
};

LEVT_EXPORT const char* levt_error() { return last_error.c_str(); }

LEVT_EXPORT const char* levt_kernels() {
  const char* name = nullptr;
  succeeds([&] { name = levt::kernels().name; });
  return name;
}

LEVT_EXPORT levt::Engine* levt_open_linear(const char* names, const int64_t* spans, int64_t count) {
  return levt::open([&] { return new LinearEngine(levt::Weights(names, spans, count)); });
}

LEVT_EXPORT void levt_close(levt::Engine* engine) { delete engine; }

LEVT_EXPORT bool levt_call(const levt::Engine* engine, const char* operation,
                           const int64_t* integers, int64_t integer_count, const float* floats,
                           int64_t float_count, int threads, levt::Stop stop, Reply* reply) {
  return succeeds([&] {
    levt::Call call(integers, integer_count, floats, float_count, stop);
    const levt::Team team(threads);
    engine->answer(operation, call);
    last_integers = std::move(call.integers_out);
    last_floats = std::move(call.floats_out);
    *reply = {last_integers.data(), int64_t(last_integers.size()), last_floats.data(),
              int64_t(last_floats.size())};
  });
}
