#pragma once

#include <functional>
#include <list>
#include <mutex>

#include "build/plan_file.h"
#include "import/onnx/import.h"

namespace camshaft::core {

/// Stands in for a plan where a model's structure depends on the values of its inputs, such as axes given at run time,
/// or on their sizes. It builds a plan on first use of each, and keeps the most recent ones.
class Specializer {
 public:
  /// `file` has ONNX bytes, and outlives this. Their external weights lie in `folder`.
  Specializer(const PlanFile& file, const std::string& folder, const LoadOptions& options, Backends backends);

  const onnx::Interface& interface() const { return interface_; }
  /// The inputs that `interface` lists, for checking a caller's tensors.
  std::vector<Port> input_ports() const;
  /// Throws if the ONNX bytes are not whole without their folder.
  void require_self_contained() const;
  /// `value_of` gives an input's value on the host. Thread-safe.
  std::shared_ptr<const Plan> plan_for(std::span<const TensorView> inputs,
                                       const std::function<Tensor(const std::string&)>& value_of);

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
