#pragma once

#include <functional>
#include <list>
#include <mutex>

#include "compiler/plan/plan_file.h"
#include "import/onnx/import.h"

namespace camshaft::core {

/// Stands in for a plan where a model's structure depends on the values of its inputs, such as axes given at run time,
/// or on their sizes. It builds a plan on first use of each, and keeps the most recent ones.
class Specializer {
 public:
  /// Gives an input's value on the host.
  using ValueOf = std::function<Tensor(const std::string&)>;

  /// `file` has ONNX bytes, and outlives this.
  Specializer(const PlanFile& file, const LoadOptions& options, Backends backends);

  const onnx::Interface& interface() const { return interface_; }
  /// The inputs that `interface` lists, for checking a caller's tensors.
  std::vector<Port> input_ports() const;
  /// Thread-safe.
  std::shared_ptr<const Plan> plan_for(std::span<const TensorView> inputs, const ValueOf& value_of);

 private:
  Blob model_;
  onnx::ImportOptions import_;
  BuildOptions options_;
  Backends backends_;
  onnx::Interface interface_;
  std::mutex mutex_;
  std::vector<std::string> deciding_;  // The inputs known to matter.
  bool sizes_decide_ = false;
  std::list<std::pair<std::string, std::shared_ptr<const Plan>>> recent_;
};

}  // namespace camshaft::core
