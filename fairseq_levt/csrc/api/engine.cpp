#include "api/engine.h"

#include <cstdint>
#include <exception>
#include <functional>
#include <string>
#include <string_view>

#include "kernels/kernels.h"
#include "runtime/linear.h"
#include "runtime/records.h"
#include "runtime/threads.h"
#include "runtime/transformer.h"
#include "runtime/weights.h"

namespace {

thread_local std::string last_error, last_reply;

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

struct ProductRequest {
  levt::Matrix<float> x, y;  // The second is filled.
  int64_t repeats;           // A benchmark does the work many times.
  LEVT_FIELDS(ProductRequest, x, y, repeats)
};

// One linear layer, for training with frozen weights and for benchmarks.
class LinearEngine : public levt::Engine {
 public:
  explicit LinearEngine(const levt::Weights& weights)
      : layer_(weights, "layer", weights.number("inputs"), weights.number("outputs")) {
    offer("project", &LinearEngine::project);
  }

 private:
  void project(ProductRequest& request, levt::Stop) const {
    const int64_t rows = request.x.rows, inputs = layer_.inputs, outputs = layer_.outputs;
    for (int64_t i = 0; i < request.repeats; ++i) {
      levt::linear(levt::Team::in_parallel, layer_, request.x.at(0, 0, rows * inputs), inputs, rows,
                   request.y.at(0, 0, rows * outputs), outputs);
    }
  }

  levt::Linear layer_;
};

}  // namespace

levt::Engine* levt::open(const std::function<Engine*()>& make) {
  Engine* engine = nullptr;
  succeeds([&] { engine = make(); });
  return engine;
}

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

LEVT_EXPORT const char* levt_types(const levt::Engine* engine) { return engine->types.c_str(); }

// Returns the reply, which lasts until this thread's next call, or null if the operation fails.
LEVT_EXPORT const char* levt_call(const levt::Engine* engine, const char* operation,
                                  const char* request, int64_t size, int threads, levt::Stop stop,
                                  int64_t* reply_size) {
  last_reply.clear();
  const bool is_done = succeeds([&] {
    const levt::Team team(threads);
    engine->operations.at(operation)(std::string_view(request, size), stop, last_reply);
  });
  *reply_size = last_reply.size();
  return is_done ? last_reply.data() : nullptr;
}
