// Turns the structs that have `LEVT_FIELDS` into bytes and back, and describes them in JSON.
// ops/runtime/wire.py reads that description, so a struct is declared on this side alone.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "runtime/records.h"
#include "runtime/transformer.h"

namespace levt {

// A struct is its fields, in order.
template <class T, class = void>
struct Wire {
  static std::string type() {
    std::string text = std::string("[\"struct\",\"") + T::kName + "\",\"" + T::kFields + "\"";
    T value{};
    each_field(value, [&](auto wire, auto&) { text += "," + wire.type(); });
    return text + "]";
  }

  static void read(std::string_view& bytes, T& value) {
    each_field(value, [&](auto wire, auto& field) { wire.read(bytes, field); });
  }

  static void write(std::string& bytes, T& value) {
    each_field(value, [&](auto wire, auto& field) { wire.write(bytes, field); });
  }

  template <class Visit>
  static void each_field(T& value, const Visit& visit) {
    const auto visit_one = [&](auto& field) {
      visit(Wire<std::decay_t<decltype(field)>>(), field);
    };
    std::apply([&](auto&... fields) { (visit_one(fields), ...); }, value.fields());
  }
};

// A value that is copied as it lies in memory.
template <class T>
struct Verbatim {
  static void read(std::string_view& bytes, T& value) {
    if (bytes.size() < sizeof value) throw std::invalid_argument("the request is cut short");
    std::memcpy(&value, bytes.data(), sizeof value);
    bytes.remove_prefix(sizeof value);
  }

  static void write(std::string& bytes, const T& value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
};

// A number's type is its code in Python's `struct` module.
template <class T>
struct Wire<T, std::enable_if_t<std::is_scalar_v<T>>> : Verbatim<T> {
  static constexpr bool kIsBool = std::is_same_v<T, bool>, kIsFloat = std::is_same_v<T, float>;
  static_assert(kIsBool || kIsFloat || std::is_same_v<T, int64_t> || std::is_same_v<T, Mode>);

  static std::string type() { return kIsBool ? "\"?\"" : kIsFloat ? "\"f\"" : "\"q\""; }
};

template <class T>
struct Wire<Matrix<T>> : Verbatim<Matrix<T>> {
  static std::string type() { return "[\"matrix\"," + Wire<T>::type() + "]"; }
};

// A list is its length, and then its items.
template <class T, class Allocator>
struct Wire<std::vector<T, Allocator>> {
  static std::string type() { return "[\"list\"," + Wire<T>::type() + "]"; }

  static void read(std::string_view& bytes, std::vector<T, Allocator>& values) {
    int64_t size;
    Wire<int64_t>::read(bytes, size);
    values.resize(size);
    for (T& value : values) Wire<T>::read(bytes, value);
  }

  static void write(std::string& bytes, std::vector<T, Allocator>& values) {
    Wire<int64_t>::write(bytes, values.size());
    for (auto&& value : values) Wire<T>::write(bytes, value);
  }
};

// A function of the caller's. It returns the bytes of its reply, which last until its next call, or
// null if it has failed.
template <class Request, class Reply>
struct Callback {
  const char* (*function)(const char* request, int64_t size, int64_t* reply_size) = nullptr;

  Reply operator()(Request& request) const {
    std::string asked;
    Wire<Request>::write(asked, request);
    int64_t size = 0;
    const char* answer = function(asked.data(), asked.size(), &size);
    if (!answer) throw Interrupted{};
    std::string_view bytes(answer, size);
    Reply reply{};
    Wire<Reply>::read(bytes, reply);
    return reply;
  }
};

template <class Request, class Reply>
struct Wire<Callback<Request, Reply>> : Verbatim<Callback<Request, Reply>> {
  static std::string type() {
    return "[\"callback\"," + Wire<Request>::type() + "," + Wire<Reply>::type() + "]";
  }
};

// Only a reply may hold an optional value.
template <class T>
struct Wire<std::optional<T>> {
  static std::string type() { return "[\"optional\"," + Wire<T>::type() + "]"; }

  static void write(std::string& bytes, std::optional<T>& value) {
    Wire<bool>::write(bytes, value.has_value());
    if (value) Wire<T>::write(bytes, *value);
  }
};

}  // namespace levt
