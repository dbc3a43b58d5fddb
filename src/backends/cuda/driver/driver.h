// The CUDA driver, loaded at run time so that neither building nor importing the library needs it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace camshaft::core::cuda {

/// A context, stream, event, module, function, graph or node. Device addresses are `void*` too.
using Handle = void*;

enum class DeviceAttribute : int {
  clock_kilohertz = 13,
  multiprocessors = 16,
  l2_bytes = 38,
  capability_major = 75,
  capability_minor = 76,
  shared_per_multiprocessor = 81,
  shared_per_block = 97
};
enum class FunctionAttribute : int { static_shared = 1, most_dynamic_shared = 8, large_clusters = 14 };

struct LaunchAttribute {
  enum class Id : int { cooperative = 2, cluster_size = 4, dependent_launch = 6 };
  Id id;
  alignas(8) unsigned value[16];
};

struct LaunchSizes {
  unsigned grid[3], block[3], shared_bytes;
};

struct LaunchConfig {
  LaunchSizes sizes;
  Handle stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct KernelNode {
  Handle function;
  LaunchSizes sizes;
  const void* const* arguments;
  void* unused[3];
};

struct GraphEdge {
  uint8_t from_port, to_port, type, reserved[5];
};
constexpr GraphEdge kProgrammaticEdge = {1, 0, 1, {}};

// Each row is a name, the suffix of the version that we call, and the parameters.
// clang-format off
#define CAMSHAFT_DRIVER_FUNCTIONS(X) \
  X(Init, , unsigned) \
  X(GetErrorName, , int, const char**) \
  X(GetErrorString, , int, const char**) \
  X(DeviceGetCount, , int*) \
  X(DeviceGet, , int*, int) \
  X(DeviceGetName, , char*, int, int) \
  X(DeviceGetAttribute, , int*, DeviceAttribute, int) \
  X(DeviceTotalMem, _v2, size_t*, int) \
  X(DevicePrimaryCtxRetain, , Handle*, int) \
  X(DevicePrimaryCtxGetState, , int, unsigned*, int*) \
  X(CtxGetCurrent, , Handle*) \
  X(CtxGetDevice, , int*) \
  X(CtxAttach, , Handle*, unsigned) \
  X(CtxPushCurrent, _v2, Handle) \
  X(CtxPopCurrent, _v2, Handle*) \
  X(CtxSynchronize, , void) \
  X(MemAlloc, _v2, void**, size_t) \
  X(MemFree, _v2, void*) \
  X(MemGetInfo, _v2, size_t*, size_t*) \
  X(MemHostAlloc, , void**, size_t, unsigned) \
  X(MemFreeHost, , void*) \
  X(MemcpyAsync, , void*, const void*, size_t, Handle) \
  X(MemcpyHtoDAsync, _v2, void*, const void*, size_t, Handle) \
  X(MemcpyDtoHAsync, _v2, void*, const void*, size_t, Handle) \
  X(MemsetD16Async, , void*, unsigned short, size_t, Handle) \
  X(MemsetD32Async, , void*, unsigned, size_t, Handle) \
  X(MemcpyDtoDAsync, _v2, void*, const void*, size_t, Handle) \
  X(PointerGetAttributes, , unsigned, const int*, void* const*, const void*) \
  X(ModuleLoadData, , Handle*, const void*) \
  X(ModuleUnload, , Handle) \
  X(ModuleGetFunction, , Handle*, Handle, const char*) \
  X(FuncGetAttribute, , int*, FunctionAttribute, Handle) \
  X(FuncSetAttribute, , Handle, FunctionAttribute, int) \
  X(OccupancyMaxActiveBlocksPerMultiprocessor, , int*, Handle, int, size_t) \
  X(OccupancyMaxActiveClusters, , int*, Handle, const LaunchConfig*) \
  X(LaunchKernelEx, , const LaunchConfig*, Handle, const void* const*, void**) \
  X(StreamCreate, , Handle*, unsigned) \
  X(StreamDestroy, _v2, Handle) \
  X(StreamGetId, , Handle, unsigned long long*) \
  X(StreamSynchronize, , Handle) \
  X(StreamWaitEvent, , Handle, Handle, unsigned) \
  X(StreamIsCapturing, , Handle, int*) \
  X(StreamBeginCapture, _v2, Handle, int) \
  X(StreamEndCapture, , Handle, Handle*) \
  X(ThreadExchangeStreamCaptureMode, , int*) \
  X(EventCreate, , Handle*, unsigned) \
  X(EventDestroy, _v2, Handle) \
  X(EventRecord, , Handle, Handle) \
  X(EventSynchronize, , Handle) \
  X(EventElapsedTime, , float*, Handle, Handle) \
  X(GraphCreate, , Handle*, unsigned) \
  X(GraphDestroy, , Handle) \
  X(GraphAddKernelNode, _v2, Handle*, Handle, const Handle*, size_t, const KernelNode*) \
  X(GraphKernelNodeSetAttribute, , Handle, LaunchAttribute::Id, const void*) \
  X(GraphInstantiateWithFlags, , Handle*, Handle, unsigned long long) \
  X(GraphExecKernelNodeSetParams, _v2, Handle, Handle, const KernelNode*) \
  X(GraphExecDestroy, , Handle) \
  X(GraphLaunch, , Handle, Handle) \
  X(TensorMapEncodeTiled, , void*, int, uint32_t, const void*, const uint64_t*, const uint64_t*, const uint32_t*, \
    const uint32_t*, int, int, int, int) \
  X(TensorMapEncodeIm2col, , void*, int, uint32_t, const void*, const uint64_t*, const uint64_t*, const int*, \
    const int*, uint32_t, uint32_t, const uint32_t*, int, int, int, int)
// clang-format on

/// Each function is the driver's of that name with "cu" in front, and returns zero on success.
struct Driver {
#define CAMSHAFT_MEMBER(name, suffix, ...) int (*name)(__VA_ARGS__) = nullptr;
  CAMSHAFT_DRIVER_FUNCTIONS(CAMSHAFT_MEMBER)
#undef CAMSHAFT_MEMBER
  /// Null before CUDA 12.3.
  int (*GraphAddDependencies)(Handle, const Handle*, const Handle*, const GraphEdge*, size_t) = nullptr;

  int version = 0;  ///< 12040 for CUDA 12.4.
  int device_count = 0;
  /// Why there is no usable GPU, and the remedy. Unless it is empty, call nothing.
  std::string problem;
};

const Driver& driver();

constexpr int kOutOfMemory = 2;
/// For `MemHostAlloc`.
constexpr unsigned kMappedEverywhere = 3;

[[noreturn]] void throw_driver_error(int status, const char* doing);
/// `doing` completes "CUDA failed while ...".
inline void check(int status, const char* doing) {
  if (status != 0) throw_driver_error(status, doing);
}

/// While one lives, this thread may wait and allocate although it, or another thread, is capturing a stream.
class RelaxedCapture {
 public:
  RelaxedCapture() { driver().ThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { driver().ThreadExchangeStreamCaptureMode(&mode_); }

 private:
  int mode_ = 2;
};

}  // namespace camshaft::core::cuda
