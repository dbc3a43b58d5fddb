#include "runtime/overflow_trace.h"

#include <algorithm>

#include "runtime/padded_rows.h"
#include "runtime/scan_range.h"
#include "runtime/session.h"

namespace camshaft::core {
namespace {

Suspects suspects_in(const Tensor& tensor, Suspects suspects, double limit = 0) {
  return find_suspects(scan_range(tensor.dtype(), tensor.data(), tensor.size(), suspects, limit));
}

/// A host copy of an operand, with each broadcast axis cut to one element.
Tensor fetch(const Backend& backend, const Operand& operand, void* buffer, const Launch& launch) {
  TensorView view{operand.dtype, eval(operand.shape, launch.symbols), nullptr, Memory::device,
                  eval(operand.strides, launch.symbols)};
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.strides[axis] == 0) view.shape[axis] = std::min<int64_t>(view.shape[axis], 1);
  }
  const auto width = static_cast<int64_t>(size_of(operand.dtype));
  view.data = static_cast<char*>(buffer) + operand.offset.eval(launch.symbols) * width;
  return download(backend, *launch.queue, view);
}

int64_t fetch_count(const Backend& backend, void* buffer, const Launch& launch) {
  return to_ints(fetch(backend, {View::dense({1}), DType::i32}, buffer, launch))[0];
}

/// Scan `i` of a checkpoint. The launch's last input counts the padding, if there is any.
Suspects carry_out(const Backend& backend, const PaddedRows& padded, const Checkpoint& checkpoint, size_t i,
                   const Launch& launch) {
  const Scan& scan = checkpoint.scans[i];
  const int64_t padding = padded.count() ? fetch_count(backend, launch.inputs.back(), launch) : 0;
  const Operand operand = padded.without_padding(scan.operand, scan.buffer, padding, launch.symbols);
  return suspects_in(fetch(backend, operand, launch.inputs[i], launch), scan.suspects, scan.limit);
}

/// Of equals, the first.
std::optional<Find> graver(const std::optional<Find>& a, const std::optional<Find>& b) {
  if (!a || !b) return a ? a : b;
  return std::pair(b->cause, b->is_output) > std::pair(a->cause, a->is_output) ? b : a;
}

class Tracer {
 public:
  Tracer(const Plan& plan, size_t profile, const std::vector<Tensor>& inputs)
      : backend_(*plan.backend),
        program_(plan.profile_plans[profile].program),
        risks_(plan.profile_plans[profile].guard.risks),
        origins_(program_.buffers.size()) {
    for (size_t id = 0; id < origins_.size(); ++id) {
      const Buffer& buffer = program_.buffers[id];
      if (buffer.kind != Buffer::Kind::input || !holds(inputs[buffer.index], kNonFinite)) continue;
      origins_[id] = Find{Cause::own};
      trace.may_have_own_infinities = true;
    }
  }

  void run_layer(size_t index, const Call& call) {
    call.kernel->launch(call.launch);
    const Layer& layer = program_.layer(index);
    for (size_t k = 0; k < layer.outputs.size(); ++k) {
      if (layer.outputs[k] == padded_.count()) padding_ = fetch_count(backend_, call.launch.outputs[k], call.launch);
      const Operand operand =
          padded_.without_padding(layer.problem.outputs[k], layer.outputs[k], padding_, call.launch.symbols);
      if (!can_be_infinite(operand.dtype)) continue;
      if (!holds(fetch(backend_, operand, call.launch.outputs[k], call.launch), kNonFinite)) continue;
      const Find origin = origin_of_result(index);
      origins_[layer.outputs[k]] = graver(origins_[layer.outputs[k]], origin);
      trace.non_finite_layers.insert(index);
      if (origin.cause != Cause::overflow || risks_[index].is_singular) trace.may_have_own_infinities = true;
    }
  }

  void run_checkpoint(const Checkpoint& checkpoint, const Launch& launch) {
    for (size_t i = 0; i < checkpoint.scans.size(); ++i) {
      const Scan& scan = checkpoint.scans[i];
      const Suspects found = carry_out(backend_, padded_, checkpoint, i, launch);
      if (found == 0) continue;
      // Values beyond a limit may have overflowed inside their reader, where nothing is stored.
      const Find within_reader{Cause::unknown, scan.reader.value_or(0)};
      Find find = origins_[scan.buffer].value_or(within_reader);
      if ((found & kTooLarge) != 0 && find.cause == Cause::own) find = within_reader;
      find.is_output = !scan.reader;
      trace.gravest = graver(trace.gravest, find);
    }
  }

  OverflowTrace trace;

 private:
  /// For a layer whose result is not all finite.
  Find origin_of_result(size_t index) const {
    std::optional<Find> inherited;
    for (const size_t id : program_.layer(index).inputs) inherited = graver(inherited, origins_[id]);
    if (inherited && inherited->cause != Cause::own) return *inherited;
    const LayerRisk& risk = risks_[index];
    if (!risk.overflows) return {Cause::own, index};
    return {inherited || risk.is_singular ? Cause::unknown : Cause::overflow, index};
  }

  const Backend& backend_;
  const Program& program_;
  const PaddedRows padded_{program_};
  int64_t padding_ = 0;
  const std::vector<LayerRisk>& risks_;
  /// By buffer: where its infinities or NaN arose.
  std::vector<std::optional<Find>> origins_;
};

}  // namespace

bool holds(const Tensor& tensor, Suspects suspects) {
  return can_be_infinite(tensor.dtype()) && suspects_in(tensor, suspects) != 0;
}

OverflowTrace trace_overflow(const std::shared_ptr<const Plan>& plan, size_t profile,
                             const std::vector<Tensor>& inputs) {
  Tracer tracer(*plan, profile, inputs);
  const auto run_layer = [&](size_t layer, const Call& call) { tracer.run_layer(layer, call); };
  const auto probe = [&](const Checkpoint& checkpoint, const Launch& launch) {
    tracer.run_checkpoint(checkpoint, launch);
  };
  tracer.trace.outputs = Session(plan).replay(inputs, run_layer, probe);
  return std::move(tracer.trace);
}

std::optional<Scan> first_tripped(const std::shared_ptr<const Plan>& plan, size_t profile,
                                  const std::vector<Checkpoint>& checkpoints, const std::vector<Tensor>& inputs,
                                  Suspects suspects) {
  std::optional<Scan> tripped;
  const PaddedRows padded(plan->profile_plans[profile].program);
  const auto probe = [&](const Checkpoint& checkpoint, const Launch& launch) {
    for (size_t i = 0; i < checkpoint.scans.size() && !tripped; ++i) {
      const Scan& scan = checkpoint.scans[i];
      if ((carry_out(*plan->backend, padded, checkpoint, i, launch) & suspects) != 0) tripped = scan;
    }
  };
  Session session(plan);
  session.use_checkpoints(profile, checkpoints);
  session.replay(inputs, {}, probe);
  return tripped;
}

}  // namespace camshaft::core
