// Value types, and the macros that turn a list of fields into accessors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "NvInferVersion.h"
#include "camshaft_trt/enums.h"

#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#else
typedef struct CUstream_st* cudaStream_t;
typedef struct CUevent_st* cudaEvent_t;
#endif
struct cudnnContext;
struct cublasContext;

#define TENSORRTAPI __attribute__((visibility("default")))
#define TRT_DEPRECATED
#define TRT_DEPRECATED_API
#define TRT_DEPRECATED_ENUM
#define TRT_NODISCARD
#define TRTNOEXCEPT noexcept

/// A stored field, with `getName`, `setName` and a Python property. The class's `edited()` hears of each change.
#define CAMSHAFT_TRT_STORED(Type, Name, python, ...) \
 protected:                                          \
  Type m##Name{__VA_ARGS__};                         \
  CAMSHAFT_TRT_DERIVED(Type, Name, python, m##Name, m##Name = value)

/// A field that is a view of others. `write` sees the new `value`.
#define CAMSHAFT_TRT_DERIVED(Type, Name, python, read, write) CAMSHAFT_TRT_ACCESSORS(void, Type, Name, read, write)

/// The same two, where TensorRT's setter says whether it took the value. It always does, and the build checks it.
#define CAMSHAFT_TRT_STORED_OK(Type, Name, python, ...) \
 protected:                                             \
  Type m##Name{__VA_ARGS__};                            \
  CAMSHAFT_TRT_DERIVED_OK(Type, Name, python, m##Name, m##Name = value)
#define CAMSHAFT_TRT_DERIVED_OK(Type, Name, python, read, write) CAMSHAFT_TRT_ACCESSORS(bool, Type, Name, read, write)

#define CAMSHAFT_TRT_ACCESSORS(Result, Type, Name, read, write) \
 public:                                                        \
  Type get##Name() const noexcept { return read; }              \
  Result set##Name(Type const& value) noexcept {                \
    write;                                                      \
    edited();                                                   \
    return static_cast<Result>(true);                           \
  }

/// A layer's optional input, under a name of its own.
#define CAMSHAFT_TRT_INPUT(Type, Name, python, input)                                  \
 public:                                                                               \
  ITensor* get##Name() const noexcept { return getInput(input); }                      \
  bool set##Name(ITensor* tensor) noexcept { return setOptionalInput(input, tensor); } \
  bool set##Name(ITensor& tensor) noexcept { return setOptionalInput(input, &tensor); }

/// A layer's field that an optional input overrides. While that is set it reads as `hidden`, and setting it drops that.
#define CAMSHAFT_TRT_OVERRIDABLE(Type, Name, python, input, hidden, ...)                  \
 protected:                                                                               \
  Type m##Name{__VA_ARGS__};                                                              \
  CAMSHAFT_TRT_DERIVED(Type, Name, python, getInput(input) != nullptr ? hidden : m##Name, \
                       m##Name = replacingInput(input, value))

#define CAMSHAFT_TRT_FIELD(Kind, ...) CAMSHAFT_TRT_##Kind(__VA_ARGS__)
#define CAMSHAFT_TRT_FIELDS(LIST) LIST(CAMSHAFT_TRT_FIELD)

/// A setting of a `Reporter` that is kept, and has no effect but a line in the log.
#define CAMSHAFT_TRT_IGNORED(Type, Name, python, ...) \
 private:                                             \
  Type m##Name{__VA_ARGS__};                          \
                                                      \
 public:                                              \
  Type get##Name() const noexcept { return m##Name; } \
  bool set##Name(Type value) noexcept {               \
    m##Name = value;                                  \
    return ignore(#python);                           \
  }

/// A mask with a bit for each enumerator. `Result` is what its setters return: nothing, or true.
#define CAMSHAFT_TRT_FLAGS(Result, Enum, Name, initial)                                                  \
 private:                                                                                                \
  uint32_t m##Name##s = initial;                                                                         \
                                                                                                         \
 public:                                                                                                 \
  uint32_t get##Name##s() const noexcept { return m##Name##s; }                                          \
  Result set##Name##s(uint32_t flags) noexcept {                                                         \
    m##Name##s = flags;                                                                                  \
    return static_cast<Result>(true);                                                                    \
  }                                                                                                      \
  bool get##Name(Enum flag) const noexcept { return (m##Name##s & ::camshaft::trt::bit(flag)) != 0; }    \
  Result set##Name(Enum flag) noexcept { return set##Name##s(m##Name##s | ::camshaft::trt::bit(flag)); } \
  Result clear##Name(Enum flag) noexcept { return set##Name##s(m##Name##s & ~::camshaft::trt::bit(flag)); }

/// Says which interface a class is, for `IVersionedInterface`.
#define CAMSHAFT_TRT_INTERFACE(kind) \
  InterfaceInfo getInterfaceInfo() const noexcept override { return InterfaceInfo{kind, 1, 0}; }

namespace camshaft {
namespace trt {

template <class Enum>
constexpr uint32_t bit(Enum flag) {
  return 1U << static_cast<uint32_t>(flag);
}

}  // namespace trt
}  // namespace camshaft

namespace nvinfer1 {
namespace plugin {}

/// Where TensorRT declares the interfaces that callers implement.
namespace v_1_0 {
using namespace nvinfer1;
}

using char_t = char;
using AsciiChar = char;
using InterfaceKind = char const*;

struct InterfaceInfo {
  InterfaceKind kind;
  int32_t major, minor;
};

class TENSORRTAPI IVersionedInterface {
 public:
  virtual ~IVersionedInterface() = default;
  virtual APILanguage getAPILanguage() const noexcept { return APILanguage::kCPP; }
  virtual InterfaceInfo getInterfaceInfo() const noexcept = 0;
};

class Dims64 {
 public:
  static constexpr int32_t MAX_DIMS = 8;
  int32_t nbDims;
  int64_t d[MAX_DIMS];
};
using Dims = Dims64;
using Dims32 = Dims64;

class Dims2 : public Dims {
 public:
  Dims2() : Dims2(0, 0) {}
  Dims2(int64_t d0, int64_t d1) : Dims(Dims{2, {d0, d1}}) {}
};

class DimsHW : public Dims2 {
 public:
  DimsHW() = default;
  DimsHW(int64_t height, int64_t width) : Dims2(height, width) {}
  int64_t& h() { return d[0]; }
  int64_t h() const { return d[0]; }
  int64_t& w() { return d[1]; }
  int64_t w() const { return d[1]; }
};

class Dims3 : public Dims2 {
 public:
  Dims3() : Dims3(0, 0, 0) {}
  Dims3(int64_t d0, int64_t d1, int64_t d2) : Dims2(d0, d1) { d[nbDims++] = d2; }
};

class Dims4 : public Dims3 {
 public:
  Dims4() : Dims4(0, 0, 0, 0) {}
  Dims4(int64_t d0, int64_t d1, int64_t d2, int64_t d3) : Dims3(d0, d1, d2) { d[nbDims++] = d3; }
};

class DimsCHW : public Dims3 {
 public:
  using Dims3::Dims3;
  int64_t c() const { return d[0]; }
  int64_t h() const { return d[1]; }
  int64_t w() const { return d[2]; }
};

class DimsNCHW : public Dims4 {
 public:
  using Dims4::Dims4;
  int64_t n() const { return d[0]; }
  int64_t c() const { return d[1]; }
  int64_t h() const { return d[2]; }
  int64_t w() const { return d[3]; }
};

/// The caller's values, which must last until the build returns.
class Weights {
 public:
  DataType type;
  void const* values;
  int64_t count;
};

struct Permutation {
  int32_t order[Dims::MAX_DIMS];
};

class IHostMemory {
 public:
  explicit IHostMemory(std::string bytes) : mBytes(std::move(bytes)) {}
  void destroy() noexcept { delete this; }

  void* data() const noexcept { return const_cast<char*>(mBytes.data()); }
  size_t size() const noexcept { return mBytes.size(); }
  DataType type() const noexcept { return DataType::kINT8; }

 private:
  std::string mBytes;
};

}  // namespace nvinfer1

extern "C" {
inline int32_t getInferLibVersion() noexcept { return NV_TENSORRT_VERSION; }
inline int32_t getInferLibMajorVersion() noexcept { return NV_TENSORRT_MAJOR; }
inline int32_t getInferLibMinorVersion() noexcept { return NV_TENSORRT_MINOR; }
inline int32_t getInferLibPatchVersion() noexcept { return NV_TENSORRT_PATCH; }
inline int32_t getInferLibBuildVersion() noexcept { return NV_TENSORRT_BUILD; }
}
