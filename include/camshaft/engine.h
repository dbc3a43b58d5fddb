#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "camshaft/device.h"
#include "camshaft/info.h"
#include "camshaft/metadata.h"
#include "camshaft/options.h"
#include "camshaft/tensor.h"

namespace camshaft {

class Graph;
class State;
struct StateInfo;

using Inputs = std::map<std::string, TensorView>;
/// Results by name, in the model's order.
using Outputs = std::vector<std::pair<std::string, Tensor>>;
/// Errors against FP32, by output: ||y - y32|| / ||y32|| for floats, and for other types the share that differ.
using Accuracy = std::map<std::string, double>;
/// The tolerance that int8 and fp8 hold on their samples, unless the build is given another.
inline constexpr double kEightBitTolerance = 0.1;

/// What one caller runs with: bindings, activation memory and captured CUDA graphs. Use it from one thread at a time.
/// Once it has seen a shape, binding and running that shape allocates and compiles nothing.
class CAMSHAFT_API Context {
 public:
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  /// Binds an input, which must stay valid until the run ends.
  void set_input(std::string_view name, const TensorView& tensor);
  /// Sends an output to a dense buffer of `bytes` bytes. Null returns it to the context's own memory.
  void set_output(std::string_view name, void* data, size_t bytes, Memory memory);
  /// Binds the state that the next runs read and update. An engine that has state needs one.
  void set_state(const State& state);
  /// For the inputs now bound. A size that depends on data is -1.
  std::vector<int64_t> output_shape(std::string_view name);

  /// Runs on the bound tensors and waits.
  void run();
  /// Enqueues a run on a CUDA stream, where it can be captured. The CPU back end ignores the stream and runs at once.
  void enqueue(void* stream);
  /// Waits for enqueued runs, and throws if one of them met a bad index.
  void check();
  /// The last run's result. One in the context's own memory is valid until the next run.
  const TensorView& output(std::string_view name) const;
  /// A copy of the last run's result that belongs to the caller.
  Tensor copy_output(std::string_view name, Memory memory);

  /// Binds `inputs`, runs, and returns results that belong to the caller: on the device if any input is there.
  Outputs run(const Inputs& inputs);

  /// Times `runs` runs on the bound tensors, in milliseconds on the device's clock, without host transfers.
  std::vector<double> time(int runs);
  /// Milliseconds for each of `Engine::layers(profile())`, taken inside whole runs: the median of `runs`.
  std::vector<double> time_layers(int runs);
  /// The profile that the last run used.
  size_t profile() const;
  /// Device memory now held for activations and workspace.
  size_t memory_bytes() const;
  /// Gives device memory for activations and workspace, such as `Engine::activation_bytes` of it. What does not fit is
  /// allocated as usual. Nothing is kept there between runs, so contexts that never run together may share it.
  void lend_memory(void* data, size_t bytes);

  struct Impl;
  explicit Context(std::unique_ptr<Impl> impl);

 private:
  std::unique_ptr<Impl> state_;
};

/// A model made ready for one device. It is immutable, cheap to copy and safe to share between threads.
class CAMSHAFT_API Engine {
 public:
  /// Runs on a pooled context. Safe to call from many threads.
  Outputs run(const Inputs& inputs) const;
  /// Likewise, reading and updating `state`.
  Outputs run(const Inputs& inputs, const State& state) const;
  Context context() const;
  /// A new state for one stream of runs. See `state.h`.
  State state() const;
  /// A tensor in the device's memory, with any contents.
  Tensor allocate(DType dtype, std::vector<int64_t> shape) const;

  /// Writes the plan. The file appears whole or not at all.
  void save(const std::string& path) const;
  std::string serialize() const;

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  /// The tensors that last from run to run. They are not among the inputs and outputs.
  const std::vector<StateInfo>& state_tensors() const;
  /// The most that an output's sizes can be on any run, even those that depend on data. One with no bound is -1.
  std::vector<int64_t> largest_shape(std::string_view output) const;
  const std::vector<Profile>& profiles() const;
  std::vector<LayerInfo> layers(size_t profile = 0) const;
  const DeviceInfo& device() const;
  Precision precision() const;
  /// False when the host must read a value mid-run: NonZero, or an If or Loop that depends on data.
  bool capturable() const;
  size_t weight_bytes() const;
  /// Device memory that a context needs at a profile's optimum shapes.
  size_t activation_bytes(size_t profile = 0) const;
  /// From building or loading: warnings, such as that the plan was tuned again, and what a tolerance widened.
  const std::vector<std::string>& notes() const;
  /// As measured on the build's samples, and kept in the plan: a float's error is that of its worst sample. It is empty
  /// if there were no samples, or no lower precision.
  const Accuracy& accuracy() const;
  /// The model's own, such as ONNX's `metadata_props`. The plan keeps it.
  const Metadata& metadata() const;
  /// The tactic of each layer, as text to review, keep and pass back as `LoadOptions::tactics`.
  const std::string& tactics() const;
  /// The optimised, portable graph as text.
  std::string graph_text() const;

  struct Impl;
  explicit Engine(std::shared_ptr<Impl> impl) : state_(std::move(impl)) {}
  const Impl& impl() const { return *state_; }

 private:
  std::shared_ptr<Impl> state_;
};

/// Builds an ONNX file.
CAMSHAFT_API Engine build(const std::string& path, const BuildOptions& options = {});
/// Builds ONNX bytes. External weights are looked for in `folder`, and refused if that is empty.
CAMSHAFT_API Engine build(std::span<const std::byte> onnx, const BuildOptions& options = {},
                          const std::string& folder = "");
CAMSHAFT_API Engine build(const Graph& graph, const BuildOptions& options = {});

/// Loads a plan. One made for another device is tuned again, with a warning.
CAMSHAFT_API Engine load(const std::string& path, const LoadOptions& options = {});
CAMSHAFT_API Engine load(std::span<const std::byte> plan, const LoadOptions& options = {});
/// Whether a file begins as a plan does.
CAMSHAFT_API bool is_plan(const std::string& path);

CAMSHAFT_API std::string_view version();

}  // namespace camshaft
