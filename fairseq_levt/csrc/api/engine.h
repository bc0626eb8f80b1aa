// The C interface that ops/runtime/engine.py calls. It needs neither Python nor torch.
//
// An `Engine` is opened on named weights, and offers named operations. Each takes one struct, whose
// fields are the keyword arguments of the call in Python.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>

#include "api/wire.h"
#include "runtime/transformer.h"

#define LEVT_EXPORT extern "C" __attribute__((visibility("default")))

namespace levt {

class Engine {
 public:
  virtual ~Engine() = default;

  // Each takes the bytes of a request, and appends those of its reply.
  std::map<std::string, std::function<void(std::string_view, Stop, std::string&)>> operations;
  std::string types;  // a line of JSON for each: its name, its request and its reply

 protected:
  template <class Self, class Request, class Reply>
  void offer(const std::string& name, Reply (Self::*method)(Request&, Stop) const) {
    std::string reply_type = "null";
    if constexpr (!std::is_void_v<Reply>) reply_type = Wire<Reply>::type();
    types += "[\"" + name + "\"," + Wire<Request>::type() + "," + reply_type + "]\n";
    const Self* self = static_cast<const Self*>(this);
    operations[name] = [=](std::string_view bytes, Stop stop, [[maybe_unused]] std::string& out) {
      Request request{};
      Wire<Request>::read(bytes, request);
      if constexpr (std::is_void_v<Reply>) {
        (self->*method)(request, stop);
      } else {
        Reply reply = (self->*method)(request, stop);
        Wire<Reply>::write(out, reply);
      }
    };
  }
};

// Returns null if it fails; `levt_error` then says why.
Engine* open(const std::function<Engine*()>& make);

}  // namespace levt
