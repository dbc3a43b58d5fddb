// A core engine, and how TensorRT's callers see its inputs and outputs.
#pragma once

#include <atomic>
#include <mutex>

#include "camshaft/metadata.h"
#include "engine/refit_source.h"
#include "support/device.h"

namespace camshaft::trt {

/// An engine has this key in its metadata if its network was not parsed, and had neither EXPLICIT_BATCH nor a profile.
/// Such a network may have been meant for one item. It is not in the header, so that the plan needs none.
constexpr const char* kUndeclaredBatch = "tensorrt.undeclared_batch";

struct Binding {
  std::string name;
  bool is_input = false;
  /// Its values are on the host, and the core sees them as the sizes of empty tensors.
  bool is_shape = false;
  DataType type = DataType::kFLOAT;
  TensorFormat format = TensorFormat::kLINEAR;
  /// Logical, and without any implicit batch.
  Ints dims;
  /// For the result of a KV-cache update, the input that it updates.
  std::string aliased_input = {};

  bool operator==(const Binding&) const = default;
};

/// What the facade knows beyond the core's plan.
struct Interface {
  std::string name = "Unnamed Network 0";
  /// Zero unless the batch is implicit.
  int32_t max_batch = 0;
  ProfilingVerbosity verbosity = ProfilingVerbosity::kLAYER_NAMES_ONLY;
  /// The inputs, then the outputs.
  std::vector<Binding> bindings;
  std::vector<std::string> debug_tensors = {};
  /// By fused layer, a JSON object with more members for the inspector.
  std::map<std::string, std::string> parameters = {};

  /// What it is for a plan that has nothing added.
  static Interface of(const Engine& engine);
  bool operator==(const Interface&) const = default;
};

/// What a refit replaces.
struct EngineState {
  Engine engine;
  std::optional<RefitSource> refit_source;
};

struct Plan : Interface {
  Plan(EngineState state, Interface interface);
  /// Reads the core's plans as well as the facade's.
  static std::shared_ptr<const Plan> load(std::string_view bytes, const LoadOptions& options);
  /// The core's plan, after a header if there is anything to add.
  std::string serialize() const;

  /// Throws an error that lists the names.
  size_t index_of(const char* tensor) const;
  const Binding& binding(const char* tensor) const { return bindings[index_of(tensor)]; }
  /// An input's shapes, or a shape tensor's values.
  const ShapeRange& range(const char* input, int32_t profile) const;

  std::shared_ptr<const EngineState> state() const;
  Engine engine() const { return state()->engine; }
  void refit(const std::map<std::string, Tensor>& weights, const LoadOptions& options) const;
  /// A context that has seen fewer holds an old engine.
  uint64_t refits() const { return refits_; }

  /// By profile, then by input. An unbounded size has a maximum of -1.
  std::vector<std::vector<ShapeRange>> ranges;
  /// By binding index.
  std::vector<std::string> binding_names;

 private:
  mutable std::mutex state_mutex_, refit_mutex_;
  mutable std::shared_ptr<const EngineState> state_;
  mutable std::atomic<uint64_t> refits_ = 0;
};

/// Options for the current device that send the core's messages to `reporter`.
LoadOptions load_options(const Reporter& reporter, IGpuAllocator* allocator);

/// One line of the verbose log.
std::string describe_layer(const LayerInfo& layer);
/// `Interface::parameters` for an engine that was built from `network`.
std::map<std::string, std::string> describe_parameters(const INetworkDefinition& network, const Engine& engine);

}  // namespace camshaft::trt
