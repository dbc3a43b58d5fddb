#include "support/common.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <set>

namespace camshaft::trt {
namespace {

/// In the order of `DataType`.
constexpr DType kDTypes[] = {DType::f32, DType::f16,    DType::i8,   DType::i32, DType::boolean,
                             DType::u8,  DType::f8e4m3, DType::bf16, DType::i64};

class StandardErrorLogger final : public ILogger {
 public:
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kWARNING) std::fprintf(stderr, "[TRT] %s\n", message);
  }
};

thread_local std::optional<std::string> callback_failure;

}  // namespace

void Reporter::report(Level severity, const std::string& message) const noexcept {
  if (severity <= Level::kERROR && mRecorder != nullptr) {
    mRecorder->reportError(ErrorCode::kUNSPECIFIED_ERROR, message.c_str());
  } else {
    mLogger->log(severity, message.c_str());
  }
}

bool Reporter::ignore(const char* setting) const noexcept {
  report(Level::kINFO, fmt::format("{} is ignored", setting));
  return true;
}

bool Reporter::refuse(const char* call) const noexcept {
  report(Level::kERROR, fmt::format("{} is not supported by Camshaft. docs/tensorrt.md lists what is absent", call));
  return false;
}

void report_failure(const Reporter& reporter, std::string_view call) noexcept {
  try {
    throw;
  } catch (const std::exception& error) {
    reporter.report(Level::kERROR, fmt::format("{}: {}", call, error.what()));
  } catch (...) {
    reporter.report(Level::kINTERNAL_ERROR, fmt::format("{}: an unknown exception", call));
  }
}

void noteCallbackFailure(const std::string& reason) noexcept { callback_failure = reason; }

CallbackCheck::CallbackCheck() { callback_failure.reset(); }

void CallbackCheck::require_success(std::string_view what) const {
  if (callback_failure) fail("{} failed: {}", what, *callback_failure);
}

std::string_view require_text(const char* text, std::string_view what) {
  if (text == nullptr) fail("{} is null", what);
  return text;
}

Ints to_ints(const Dims& dims) {
  if (dims.nbDims < 0 || dims.nbDims > Dims::MAX_DIMS) fail("dimensions of rank {} are not valid", dims.nbDims);
  return {dims.d, dims.d + dims.nbDims};
}

Dims to_dims(std::span<const int64_t> sizes) {
  if (sizes.size() > Dims::MAX_DIMS) fail("the shape {} has more than 8 dimensions", to_text(sizes));
  Dims dims{static_cast<int32_t>(sizes.size()), {}};
  std::copy(sizes.begin(), sizes.end(), dims.d);
  return dims;
}

Dims filled(int32_t rank, int64_t value) { return to_dims(Ints(std::clamp(rank, 0, +Dims::MAX_DIMS), value)); }

int64_t volume(std::span<const int64_t> sizes) {
  int64_t product = 1;
  for (const int64_t size : sizes) {
    if (__builtin_mul_overflow(product, size, &product)) fail("the shape {} is too large", to_text(sizes));
  }
  return product;
}

std::string to_text(std::span<const int64_t> sizes) {
  std::vector<std::string> parts;
  for (const int64_t size : sizes) parts.push_back(std::to_string(size));
  return "(" + joined(parts, ", ") + (sizes.size() == 1 ? ",)" : ")");
}

std::string joined(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) text.append(&part == parts.data() ? "" : separator).append(part);
  return text;
}

DType to_dtype(DataType type) { return look_up(kDTypes, type); }

DataType to_data_type(DType dtype) {
  const auto* found = std::find(std::begin(kDTypes), std::end(kDTypes), dtype);
  if (found == std::end(kDTypes)) fail("TensorRT's interface has no type for {}", name_of(dtype));
  return static_cast<DataType>(found - kDTypes);
}

DataType nearest_data_type(DType dtype) {
  if (std::count(std::begin(kDTypes), std::end(kDTypes), dtype) > 0) return to_data_type(dtype);
  return dtype == DType::f64 ? DataType::kFLOAT : dtype == DType::f8e5m2 ? DataType::kFP8 : DataType::kINT64;
}

bool is_float(DType dtype) { return dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16; }

bool is_precision(DataType type) {
  using enum DataType;
  return type == kFLOAT || type == kHALF || type == kBF16 || type == kINT8;
}

bool release_has_int64() {
  constexpr int kFirstWithInt64 = 9;
  const char* version = std::getenv("CAMSHAFT_TRT_VERSION");
  return version == nullptr || *version == '\0' || std::atoi(version) >= kFirstWithInt64;
}

DataType in_release(DataType type) {
  return type == DataType::kINT64 && !release_has_int64() ? DataType::kINT32 : type;
}

uint64_t checksum(std::string_view bytes, uint64_t hash) {
  for (const char byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return hash;
}

const int32_t* narrowed(const int64_t* values, int64_t count) {
  static std::mutex mutex;
  static std::set<std::vector<int32_t>> lists;
  const std::lock_guard lock(mutex);
  return values != nullptr ? lists.emplace(values, values + count).first->data() : nullptr;
}

std::string enumerator(std::string_view enumerators, int32_t value) {
  for (int32_t next = 0; !enumerators.empty();) {
    const std::string_view item = enumerators.substr(0, enumerators.find(','));
    if (item.find('=') == std::string_view::npos && next++ == value)
      return std::string(item.substr(item.find('k') + 1));
    enumerators.remove_prefix(std::min(item.size() + 1, enumerators.size()));
  }
  return std::to_string(value);
}

}  // namespace camshaft::trt

nvinfer1::ILogger* getLogger() noexcept {
  static camshaft::trt::StandardErrorLogger logger;
  return &logger;
}
