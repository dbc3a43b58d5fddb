// Layers whose kernels are the caller's.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "camshaft/graph.h"

namespace camshaft {

/// Dense tensors in the memory of the engine's device.
struct PluginCall {
  std::span<const TensorView> inputs, outputs;
  void* workspace = nullptr;
  /// The CUDA stream to enqueue on. Null on the CPU, where the kernel runs at once.
  void* stream = nullptr;
  /// What `PluginKernel::attach` was given. In a run that the build makes, it is one that was never attached.
  const void* context = nullptr;
};

/// Serves one layer of one engine. Its calls never overlap, and it fails by throwing.
class CAMSHAFT_API PluginKernel {
 public:
  virtual ~PluginKernel() = default;
  /// Only the call's types and shapes are set.
  virtual size_t workspace_bytes(const PluginCall& /*call*/) { return 0; }
  virtual void run(const PluginCall& call) = 0;
  /// For kernels that keep state for each context: one has been made, or is going. A later one may have its address.
  virtual void attach(const void* /*context*/) {}
  virtual void detach(const void* /*context*/) noexcept {}
};

/// Gets the bytes that were given to `add_plugin`, whenever an engine is built or loaded.
using PluginFactory = std::function<std::unique_ptr<PluginKernel>(std::string_view settings)>;

/// Replaces any earlier factory of that type. A plan holds the type and the settings, never the code.
CAMSHAFT_API void register_plugin(const std::string& type, PluginFactory factory);

/// The short way, for a kernel that keeps no state and needs no workspace or settings.
CAMSHAFT_API void register_kernel(const std::string& type, std::function<void(const PluginCall&)> kernel);

struct PluginOutput {
  DType dtype = DType::f32;
  /// An integer vector, such as the result of "Shape".
  Value shape;
};

CAMSHAFT_API std::vector<Value> add_plugin(Graph& graph, const std::string& type, std::string_view settings,
                                           const std::vector<Value>& inputs, const std::vector<PluginOutput>& outputs,
                                           const std::string& name = "");

}  // namespace camshaft
