#include "runtime/overflow_trace.h"

#include <algorithm>

#include "runtime/scan_range.h"
#include "runtime/session.h"

namespace camshaft::core {
namespace {

Suspects suspects_in(const Tensor& tensor, Suspects suspects, double limit = 0) {
  return find_suspects(scan_range(tensor.dtype(), tensor.data(), tensor.size(), suspects, limit));
}

class Tracer {
 public:
  Tracer(const Plan& plan, size_t profile)
      : backend_(*plan.backend),
        program_(plan.profile_plans[profile].program),
        guard_(plan.profile_plans[profile].guard),
        culprits_(program_.buffers.size()) {}

  void run_layer(size_t index, const Call& call) {
    call.kernel->launch(call.launch);
    const Layer& layer = program_.layer(index);
    for (size_t k = 0; k < layer.outputs.size(); ++k) {
      const Operand& operand = layer.problem.outputs[k];
      if (!can_be_infinite(operand.dtype)) continue;
      if (!has_non_finite(fetch(operand, call.launch.outputs[k], call.launch))) continue;
      std::optional<size_t> culprit = culprits_[layer.outputs[k]];
      for (const size_t id : layer.inputs) culprit = graver(culprit, culprits_[id]);
      // What comes from the model's own infinities may still be mixed with an overflow here.
      const bool adds_doubt = culprit && cause(*culprit) == Cause::model && guard_.risks[index].overflows;
      if (adds_doubt) inherits_infinities_.push_back(index);
      culprits_[layer.outputs[k]] = !culprit || adds_doubt ? index : *culprit;
    }
  }

  void run_checkpoint(size_t checkpoint, const Launch& launch) {
    const std::vector<Scan>& scans = guard_.checkpoints[checkpoint].scans;
    for (size_t i = 0; i < scans.size(); ++i) {
      const Scan& scan = scans[i];
      const Suspects found = suspects_in(fetch(scan.operand, launch.inputs[i], launch), scan.suspects, scan.limit);
      if (found == 0) continue;
      Find find{checkpoint, i, found, !scan.reader, scan.reader.value_or(0), Cause::unknown};
      const std::optional<size_t> culprit = culprits_[scan.buffer];
      if (culprit && ((found & kTooLarge) == 0 || cause(*culprit) != Cause::model)) {
        find.culprit = *culprit;
        find.cause = cause(*culprit);
      }
      add(find);
    }
  }

  std::vector<Find> finds;

 private:
  Tensor fetch(const Operand& operand, void* buffer, const Launch& launch) const {
    TensorView view{operand.dtype, eval(operand.shape, launch.symbols), nullptr, Memory::device,
                    eval(operand.strides, launch.symbols)};
    for (size_t axis = 0; axis < view.shape.size(); ++axis) {
      if (view.strides[axis] == 0) view.shape[axis] = std::min<int64_t>(view.shape[axis], 1);
    }
    const auto width = static_cast<int64_t>(size_of(operand.dtype));
    view.data = static_cast<char*>(buffer) + operand.offset.eval(launch.symbols) * width;
    return download(backend_, *launch.queue, view);
  }

  Cause cause(size_t layer) const {
    const LayerRisk& risk = guard_.risks[layer];
    if (!risk.overflows) return Cause::model;
    const bool inherits = std::count(inherits_infinities_.begin(), inherits_infinities_.end(), layer) > 0;
    return risk.is_singular || inherits ? Cause::unknown : Cause::overflow;
  }

  std::optional<size_t> graver(std::optional<size_t> a, std::optional<size_t> b) const {
    return !a || (b && cause(*b) > cause(*a)) ? b : a;
  }

  /// A scan in a loop may find something on each trip.
  void add(const Find& find) {
    const auto earlier = std::find_if(finds.begin(), finds.end(), [&](const Find& other) {
      return other.checkpoint == find.checkpoint && other.scan == find.scan;
    });
    if (earlier == finds.end()) return finds.push_back(find);
    const Suspects both = earlier->suspects | find.suspects;
    if (find.cause > earlier->cause) *earlier = find;
    earlier->suspects = both;
  }

  const Backend& backend_;
  const Program& program_;
  const OverflowGuard& guard_;
  /// By buffer: the layer where its infinities or NaN arose.
  std::vector<std::optional<size_t>> culprits_;
  std::vector<size_t> inherits_infinities_;
};

}  // namespace

bool has_non_finite(const Tensor& tensor) {
  return can_be_infinite(tensor.dtype()) && suspects_in(tensor, kNonFinite) != 0;
}

OverflowTrace trace_overflow(const std::shared_ptr<const Plan>& plan, size_t profile,
                             const std::vector<Tensor>& inputs) {
  Tracer tracer(*plan, profile);
  std::vector<Tensor> outputs = Session(plan).replay(
      inputs, [&](size_t layer, const Call& call) { tracer.run_layer(layer, call); },
      [&](size_t checkpoint, const Launch& launch) { tracer.run_checkpoint(checkpoint, launch); });
  return {std::move(tracer.finds), std::move(outputs)};
}

}  // namespace camshaft::core
