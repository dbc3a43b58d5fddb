#pragma once

#include <chrono>

#include "api/source/model_source.h"
#include "api/state.h"

namespace camshaft::core {

/// One build or load, from opening the device to the finished engine.
class EngineBuild {
 public:
  /// Runs `steps`, which end in `build` or `load`. `verb` is for the log, such as "built".
  static Engine run(std::string_view verb, const LoadOptions& options, const std::function<void(EngineBuild&)>& steps);

  /// Starts from an engine's device and tactics, so that layers that it has are not tuned again.
  void start_from(const Compiled& earlier);
  /// `options` are those given to `run`.
  void build(const ModelSource& source, const BuildOptions& options);
  /// The weights in `file` are its own, or point into `mapped`.
  void load(PlanFile file);

 private:
  explicit EngineBuild(const LoadOptions& options);

  void build_now(Graph graph, const ModelSource& source, const BuildOptions& options);
  /// Leaves the model to be built on first use.
  void defer(const onnx::NeedsValues& why, const ModelSource& source, const BuildOptions& options);
  /// Readies the plan file for the device.
  void prepare();
  /// Readies the plan file's fallback for other sizes, if it has one.
  void prepare_size_fallback();
  Engine finish(std::string_view verb);

  const LoadOptions& options_;
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  Monitor monitor_;
  std::shared_ptr<Compiled> compiled_ = std::make_shared<Compiled>();
};

}  // namespace camshaft::core
