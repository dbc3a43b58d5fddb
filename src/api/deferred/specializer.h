#pragma once

#include <functional>
#include <list>
#include <mutex>

#include "api/source/onnx_source.h"

namespace camshaft::core {

/// Stands in for the plan of a deferred model: one whose structure depends on the values of its inputs, such as axes
/// given at run time, or on their sizes. Each structure is a form of the model. It builds a form's plan on first use,
/// and keeps the most recent ones. It is thread-safe.
class Specializer {
 public:
  /// Gives the value of the input at a position, on the host.
  using ValueOf = std::function<Tensor(size_t)>;

  struct Form {
    Graph graph;
    BuildOptions options;
    ResultNames result_names;
  };

  struct Built {
    Model model;
    std::shared_ptr<const Plan> plan;
  };

  /// `file` has a deferred model, and outlives this.
  Specializer(const PlanFile& file, const LoadOptions& options, Backends backends);

  const onnx::Interface& interface() const { return interface_; }
  /// The inputs that `interface` lists, for checking a caller's tensors.
  const std::vector<Port>& input_ports() const { return input_ports_; }

  std::shared_ptr<const Plan> plan_for(std::span<const TensorView> inputs, const ValueOf& value_of);

  /// Samples with one key have one form, provided that `form_for` has seen one of them.
  std::string key_for(const Sample& sample);
  Form form_for(const Sample& sample);
  Built build(Form form) const;

 private:
  struct Run {
    std::vector<Ints> shapes;
    ValueOf value_of;
  };

  Run run_of(const Sample& sample) const;
  /// What the structure is so far known to depend on.
  Specialization deciding_part(const Run& run) const;
  /// It may learn that the structure depends on more.
  Form import_form(const Run& run);
  BuildOptions form_options() const;

  const PlanFile& file_;
  const DeferredModel& model_;
  OnnxSource source_;
  LoadOptions load_options_;
  Backends backends_;
  onnx::Interface interface_;
  std::vector<Port> input_ports_;

  std::mutex mutex_;
  std::set<std::string> deciding_inputs_;
  bool sizes_decide_ = false;
  /// By key, the latest first.
  std::list<std::pair<std::string, std::shared_ptr<const Plan>>> recent_;
};

}  // namespace camshaft::core
