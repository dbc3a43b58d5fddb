// Conversions between TensorRT's types and Camshaft's, and the one place where exceptions become messages.
#pragma once

#include <fmt/core.h>

#include <span>

#include "NvInfer.h"
#include "camshaft/error.h"
#include "camshaft/tensor.h"

namespace camshaft::trt {

using namespace nvinfer1;
using Ints = std::vector<int64_t>;
using Level = ILogger::Severity;

constexpr Dims kInvalidDims{-1, {}};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

/// Reports the exception now being handled.
void report_failure(const Reporter& reporter, std::string_view call) noexcept;

/// The result of `work`. If it throws, the error is reported under the name of the `call`, and `failure` returned.
template <class Result, class Work>
Result guarded(const Reporter& reporter, std::string_view call, Result failure, const Work& work) noexcept {
  try {
    return work();
  } catch (...) {
    report_failure(reporter, call);
    return failure;
  }
}

/// The same for work with no result. It says whether there was no error.
template <class Work>
bool succeeds(const Reporter& reporter, std::string_view call, const Work& work) noexcept {
  return guarded(reporter, call, false, [&] {
    work();
    return true;
  });
}

/// Throws if a callback has noted a failure on this thread during its life.
class CallbackCheck {
 public:
  CallbackCheck();
  /// `what` names the callback.
  void require_success(std::string_view what) const;
};

/// The result of a call to the caller's code, unless that has noted a failure.
template <class Call>
auto checked_callback(std::string_view what, const Call& call) {
  const CallbackCheck check;
  if constexpr (std::is_void_v<decltype(call())>) {
    call();
    check.require_success(what);
  } else {
    auto result = call();
    check.require_success(what);
    return result;
  }
}

/// Throws if `text` is null.
std::string_view require_text(const char* text, std::string_view what);

Ints to_ints(const Dims& dims);
Dims to_dims(std::span<const int64_t> sizes);
Dims filled(int32_t rank, int64_t value);
int64_t volume(std::span<const int64_t> sizes);
/// "(1, 3)".
std::string to_text(std::span<const int64_t> sizes);
std::string joined(const std::vector<std::string>& parts, std::string_view separator);

DType to_dtype(DataType type);
DataType to_data_type(DType dtype);
/// For tensors inside an engine, which may be of types that TensorRT lacks.
DataType nearest_data_type(DType dtype);
bool is_float(DType dtype);
/// Whether a weakly typed network may store real numbers in it, so that asking for it converts nothing.
bool is_precision(DataType type);
/// False if $CAMSHAFT_TRT_VERSION names release 8 or earlier, whose programs bind INT32 in its place.
bool release_has_int64();
/// The type as programs for that release see it.
DataType in_release(DataType type);

/// FNV-1a. A hash goes on from an earlier one's result.
uint64_t checksum(std::string_view bytes, uint64_t hash = 0xcbf29ce484222325);

/// The same values in 32 bits, where they last as long as the process. Null gives null.
const int32_t* narrowed(const int64_t* values, int64_t count);

/// The name, without its "k", of the enumerator that has `value`.
std::string enumerator(std::string_view enumerators, int32_t value);
template <class Enum>
std::string name_of_enum(Enum value) {
  return enumerator(EnumTraits<Enum>::enumerators(), static_cast<int32_t>(value));
}

/// The item of `table` that stands for an enumerator.
template <class Item, size_t kSize, class Enum>
const Item& look_up(const Item (&table)[kSize], Enum value) {
  if (static_cast<size_t>(value) >= kSize) fail("{} is not supported here", name_of_enum(value));
  return table[static_cast<size_t>(value)];
}

}  // namespace camshaft::trt
