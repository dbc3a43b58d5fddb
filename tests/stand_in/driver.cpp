// A stand-in for NVIDIA's driver. It runs nothing, but refuses what the chip that it plays would refuse.
//
//   $STAND_IN_CHIP  the compute capability, such as 86
//   $STAND_IN_CUDA  the driver's version of CUDA, such as 12040
//   $STAND_IN_LOG   a file that gets a line for each launch: the kernel, and whether it holds FP64 and `mma`
//   instructions
#include "backends/cuda/driver/driver.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iostream>
#include <mutex>
#include <span>

#include "cubin.h"

using namespace camshaft::core::cuda;
using stand_in::Cubin;
using stand_in::Kernel;

namespace {

/// From the table of technical specifications in NVIDIA's programming guide. Shared memory is in KiB.
struct Limits {
  int shared_per_block, shared_per_multiprocessor, threads, blocks, multiprocessors;
};

int capability() { return std::atoi(std::getenv("STAND_IN_CHIP")); }
int cuda_version() { return std::atoi(std::getenv("STAND_IN_CUDA")); }

const Limits& limits() {
  static const std::map<int, Limits> all = {{75, {64, 64, 1024, 16, 40}},     {80, {163, 164, 2048, 32, 108}},
                                            {86, {99, 100, 1536, 16, 72}},    {89, {99, 100, 1536, 24, 58}},
                                            {100, {227, 228, 2048, 32, 148}}, {120, {99, 100, 1536, 24, 84}}};
  return all.at(capability());
}

int refuse(const std::string& cause) {
  std::cerr << "The stand-in for sm_" << capability() << " refuses " << cause << '\n';
  return 1;
}

int resident_blocks(const Kernel& kernel, int threads, int dynamic_shared_bytes) {
  const int warps = (threads + 31) / 32;
  // Each quarter of a multiprocessor has 512 registers a lane, which it gives out in eights.
  const int warps_by_registers = 512 / std::max((kernel.registers + 7) / 8 * 8, 8) * 4;
  const int shared_bytes = kernel.static_shared_bytes + dynamic_shared_bytes + (capability() >= 80 ? 1024 : 0);
  const int by_shared = (limits().shared_per_multiprocessor << 10) / std::max(shared_bytes, 1);
  return std::min({warps_by_registers / warps, by_shared, limits().threads / 32 / warps, limits().blocks});
}

int launch(Handle function, const LaunchSizes& sizes) {
  const Kernel& kernel = *static_cast<const Kernel*>(function);
  const auto threads = static_cast<int>(sizes.block[0] * sizes.block[1] * sizes.block[2]);
  const auto shared_bytes = static_cast<int>(sizes.shared_bytes);
  if (threads < 1 || threads > kernel.most_threads) return refuse(kernel.name + " for its threads");
  if (shared_bytes > kernel.most_dynamic_shared_bytes) return refuse(kernel.name + " for its shared memory");
  if (resident_blocks(kernel, threads, shared_bytes) == 0) return refuse(kernel.name + " for its registers");
  if (sizes.grid[0] < 1 || sizes.grid[0] > INT32_MAX || std::max(sizes.grid[1], sizes.grid[2]) > UINT16_MAX)
    return refuse(kernel.name + " for its grid");
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  std::ofstream log(std::getenv("STAND_IN_LOG"), std::ios::app);
  log << kernel.name << (kernel.has_fp64 ? " fp64" : "") << (kernel.has_mma ? " mma" : "") << '\n';
  return 0;
}

template <class T>
int answer(T* place, T value) {
  *place = value;
  return 0;
}

/// A handle that stands for nothing, and is not null.
int open_handle(Handle* handle) {
  static char nothing = 0;
  return answer<Handle>(handle, &nothing);
}

int allocate(void** data, size_t bytes) {
  const size_t rounded = (bytes + 255) / 256 * 256;
  return answer(data, std::memset(std::aligned_alloc(256, rounded), 0, rounded));
}

int copy(void* target, const void* source, size_t bytes) {
  std::memmove(target, source, bytes);
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int cuDriverGetVersion(int* version) { return answer(version, cuda_version()); }
int cuGetErrorName(int /*status*/, const char** name) { return answer(name, "CUDA_ERROR_INVALID_VALUE"); }
int cuGetErrorString(int /*status*/, const char** text) { return answer(text, "the stand-in refused"); }
int cuDeviceGetCount(int* count) { return answer(count, 1); }
int cuDeviceGetName(char* name, int /*size*/, int /*device*/) { return copy(name, "Stand-in", sizeof("Stand-in")); }
int cuDeviceTotalMem_v2(size_t* bytes, int /*device*/) { return answer(bytes, size_t{16} << 30); }
int cuMemGetInfo_v2(size_t* free, size_t* total) { return cuDeviceTotalMem_v2(free, 0) + answer(total, *free); }

int cuDeviceGetAttribute(int* value, DeviceAttribute attribute, int /*device*/) {
  using enum DeviceAttribute;
  const std::map<DeviceAttribute, int> values = {{clock_kilohertz, 1'500'000},
                                                 {multiprocessors, limits().multiprocessors},
                                                 {l2_bytes, 4 << 20},
                                                 {capability_major, capability() / 10},
                                                 {capability_minor, capability() % 10},
                                                 {shared_per_multiprocessor, limits().shared_per_multiprocessor << 10},
                                                 {shared_per_block, limits().shared_per_block << 10}};
  return answer(value, values.at(attribute));
}

int cuDevicePrimaryCtxRetain(Handle* context, int /*device*/) { return open_handle(context); }
int cuStreamCreate(Handle* stream, unsigned /*flags*/) { return open_handle(stream); }
int cuEventCreate(Handle* event, unsigned /*flags*/) { return open_handle(event); }
int cuEventElapsedTime(float* milliseconds, Handle /*start*/, Handle /*stop*/) { return answer(milliseconds, 1.0F); }
int cuGraphCreate(Handle* graph, unsigned /*flags*/) { return open_handle(graph); }
int cuGraphInstantiateWithFlags(Handle* made, Handle /*graph*/, unsigned long long /*flags*/) {
  return open_handle(made);
}

int cuMemAlloc_v2(void** data, size_t bytes) { return allocate(data, bytes); }
int cuMemHostAlloc(void** data, size_t bytes, unsigned /*flags*/) { return allocate(data, bytes); }
int cuMemFree_v2(void* data) {
  std::free(data);
  return 0;
}
int cuMemFreeHost(void* data) { return cuMemFree_v2(data); }
int cuMemcpyAsync(void* to, const void* from, size_t bytes, Handle /*stream*/) { return copy(to, from, bytes); }
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, Handle /*stream*/) { return copy(to, from, bytes); }
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, Handle /*stream*/) { return copy(to, from, bytes); }
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, Handle /*stream*/) { return copy(to, from, bytes); }

int cuModuleLoadData(Handle* module, const char* image) {
  const Cubin cubin = stand_in::read_cubin(image);
  if (cubin.capability != 0 && cubin.capability != capability()) return refuse("code for another chip");
  if (cubin.cuda > cuda_version() / 1000) return refuse("code for a later CUDA");
  return answer<Handle>(module, new Cubin(cubin));
}

int cuModuleUnload(Handle module) {
  delete static_cast<Cubin*>(module);
  return 0;
}

int cuModuleGetFunction(Handle* function, Handle module, const char* name) {
  Cubin& cubin = *static_cast<Cubin*>(module);
  if (cubin.capability == 0) cubin.kernels[name].name = name;
  if (!cubin.kernels.contains(name)) return refuse(std::string("to find ") + name);
  return answer<Handle>(function, &cubin.kernels[name]);
}

int cuFuncGetAttribute(int* value, FunctionAttribute attribute, Handle function) {
  if (attribute != FunctionAttribute::static_shared) return refuse("an attribute that it does not know");
  return answer(value, static_cast<const Kernel*>(function)->static_shared_bytes);
}

int cuFuncSetAttribute(Handle function, FunctionAttribute attribute, int value) {
  Kernel& kernel = *static_cast<Kernel*>(function);
  if (attribute != FunctionAttribute::most_dynamic_shared) return capability() >= 90 ? 0 : refuse("clusters");
  if (value + kernel.static_shared_bytes > limits().shared_per_block << 10) return refuse("that much shared memory");
  return answer(&kernel.most_dynamic_shared_bytes, value);
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Handle function, int threads, size_t shared_bytes) {
  return answer(blocks,
                resident_blocks(*static_cast<const Kernel*>(function), threads, static_cast<int>(shared_bytes)));
}

int cuLaunchKernelEx(const LaunchConfig* config, Handle function, const void* const* /*arguments*/, void** /*extra*/) {
  for (const LaunchAttribute& attribute : std::span(config->attributes, config->attribute_count)) {
    if (attribute.id != LaunchAttribute::Id::cooperative && capability() < 90)
      return refuse("clusters and dependent launches");
  }
  return launch(function, config->sizes);
}

int cuGraphAddKernelNode_v2(Handle* added, Handle /*graph*/, const Handle* /*after*/, size_t /*count*/,
                            const KernelNode* node) {
  return open_handle(added) + launch(node->function, node->sizes);
}

int cuGraphAddDependencies_v2(Handle /*graph*/, const Handle* /*from*/, const Handle* /*to*/, const GraphEdge* edges,
                              size_t /*count*/) {
  return edges != nullptr && edges->type != 0 && capability() < 90 ? refuse("dependent launches") : 0;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
