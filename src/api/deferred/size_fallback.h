#pragma once

#include "api/deferred/specializer.h"
#include "runtime/plan.h"

namespace camshaft::core {

/// An ONNX model's plan assumes that sizes of one name are equal, and that a Squeeze without axes keeps the dynamic
/// ones. For a run that breaks this, the model is built again on first use. It is thread-safe.
class SizeFallback {
 public:
  /// The most bytes of a model that its plan holds for this: more would double the size of most plans of text models.
  /// Nothing if the plan assumes nothing.
  static std::optional<size_t> bytes_to_keep(const Program& program);
  /// Whether a Squeeze without axes would drop a dynamic size of a profile's optimum, which then cannot be tuned for.
  static bool squeezes_an_optimum(const Graph& graph, const std::vector<Profile>& profiles);

  /// `file` has a fallback. It and `written` outlive this.
  SizeFallback(std::shared_ptr<const Plan> usual, const PlanFile& file, const WrittenModel& written,
               const LoadOptions& options, Backends backends);

  bool is_needed(std::span<const TensorView> inputs) const;
  std::shared_ptr<const Plan> plan_for(std::span<const TensorView> inputs, const Specializer::ValueOf& value_of);

  /// An axis of an input.
  struct Place {
    size_t input, axis;
  };

 private:
  Specializer& specializer();

  std::shared_ptr<const Plan> usual_;
  std::vector<std::pair<Place, Place>> equal_sizes_;
  std::vector<Guard> squeezes_;
  const PlanFile& file_;
  const WrittenModel& written_;
  LoadOptions options_;
  Backends backends_;

  std::mutex mutex_;
  PlanFile deferred_;
  std::unique_ptr<Specializer> specializer_;
};

}  // namespace camshaft::core
