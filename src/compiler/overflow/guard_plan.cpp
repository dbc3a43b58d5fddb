#include "compiler/overflow/guard_plan.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/float_types.h"
#include "base/parallel.h"
#include "compiler/overflow/checkpoints.h"
#include "compiler/overflow/layer_passage.h"
#include "passes/analysis/walk.h"
#include "runtime/padded_rows.h"
#include "runtime/scan_range.h"

namespace camshaft::core {
namespace {

using TensorStates = std::vector<TensorState>;

/// Ordinary values might trip a lower limit, so another way is preferred to one.
constexpr double kLeastQuietLimit = 1000;

Suspects suspects_of(Taint states) {
  return ((states & taint::kPositive) != 0 ? kPlusInfinity : 0) |
         ((states & taint::kNegative) != 0 ? kMinusInfinity : 0) | ((states & taint::kNan) != 0 ? kNotANumber : 0);
}

bool can_scan(const Operand& operand) { return !operand.constant && can_be_infinite(operand.dtype); }

/// The input, in runs where a scan finds no overflow in it and nothing beyond `limit`.
TensorState within(const TensorState& input, double limit) { return {{input.facts.bounds.clamped(limit)}}; }

TensorStates within(const Layer& layer, TensorStates inputs, double limit) {
  for (size_t k = 0; k < inputs.size(); ++k) {
    if (can_scan(layer.problem.inputs[k])) inputs[k] = within(inputs[k], limit);
  }
  return inputs;
}

/// No limit if that is safe, and otherwise the type's range, halved as often as needed. Nothing if none down to 1 is.
std::optional<double> highest_limit(DType narrow, const std::function<bool(double)>& is_safe) {
  if (is_safe(INFINITY)) return INFINITY;
  double limit = largest(narrow);
  while (limit >= 1 && !is_safe(limit)) limit /= 2;
  return limit >= 1 ? std::optional(limit) : std::nullopt;
}

bool hides_nothing_within(const Passage& passage) { return !passage.hides_within; }

bool leaves_no_overflow(const Passage& passage) {
  const auto is_clean = [](const TensorState& result) { return result.states == 0; };
  return !passage.hides_within && !passage.risk.overflows && std::ranges::all_of(passage.results, is_clean);
}

class GuardPlanner {
 public:
  /// `tolerated` is as for `plan_tolerant_checkpoints`, and null for a plan's own guard.
  GuardPlanner(const ProfilePlan& profile_plan, const LayerSet* tolerated)
      : program_(profile_plan.program),
        tuning_(profile_plan.tuning),
        tolerated_(tolerated),
        tensors_(program_.buffers.size()),
        carried_(program_.buffers.size()) {
    for (size_t b = 0; b < program_.blocks.size(); ++b) {
      const Block& block = program_.blocks[b];
      for (size_t i = 0; i < block.layers.size(); ++i) {
        layers_.push_back({&block.layers[i], &profile_plan.layers[b][i], block.in_loop});
      }
    }
  }

  std::vector<Scan> find_scans() {
    if (!has_halves()) return {};
    measure_constants();
    assume_the_worst_of_loops();
    for (size_t i = 0; i < layers_.size(); ++i) visit(i);
    return needed_scans();
  }

  /// After `find_scans`.
  const std::vector<LayerRisk>& risks() const { return risks_; }

 private:
  using Goal = bool (*)(const Passage&);

  struct Entry {
    const Layer* layer;
    const ReadyLayer* ready;
    bool in_loop;
  };

  /// A scan that is needed unless another reader carries the states on.
  struct CandidateScan {
    Scan scan;
    Taint hidden;
  };

  bool has_halves() const {
    bool found = false;
    for (const Entry& entry : layers_) {
      for_each_link(*entry.layer, [&](const Problem& problem, const auto& /*source*/) {
        found = found || is_16_bit_float(problem.outputs[0].dtype);
        for (const Expr* expr : {&problem.prologue, &problem.epilogue}) {
          for (const Instruction& instruction : expr->code()) found = found || is_16_bit_float(instruction.type);
        }
      });
    }
    return found;
  }

  /// This reads all the weights, so it uses all threads.
  void measure_constants() {
    std::vector<std::pair<const Problem*, size_t>> products;
    std::vector<size_t> others;
    for (const Entry& entry : layers_) {
      for_each_link(*entry.layer, [&](const Problem& problem, const auto& source) {
        for (size_t k = 0; k < problem.inputs.size(); ++k) {
          if (!problem.inputs[k].constant) continue;
          const size_t id = entry.layer->inputs[source(k).index];
          if (k == 1 && passes::is_gemm(problem.op)) {
            products.emplace_back(&problem, id);
            gains_[&problem] = {};
          } else {
            others.push_back(id);
          }
        }
      });
    }
    std::sort(others.begin(), others.end());
    others.erase(std::unique(others.begin(), others.end()), others.end());
    parallel_jobs(products.size(), [&](size_t i) {
      const auto [problem, id] = products[i];
      gains_.at(problem) = gain_of(*problem, program_.buffers[id].constant);
    });
    parallel_jobs(others.size(), [&](size_t i) {
      const Tensor& constant = program_.buffers[others[i]].constant;
      ValueFacts facts{bounds_of(constant)};
      if (std::isinf(facts.bounds.magnitude())) facts.finite = finite_bounds_of(constant);
      tensors_[others[i]] = TensorState{facts};
    });
    for (size_t id = 0; id < tensors_.size(); ++id) {
      const Buffer& buffer = program_.buffers[id];
      if (buffer.kind == Buffer::Kind::input) tensors_[id] = TensorState{{bounds_of(buffer.dtype)}};
    }
  }

  /// A value that one trip leaves for the next is read before its last writer has been visited.
  void assume_the_worst_of_loops() {
    std::vector<bool> is_read(tensors_.size());
    for (const Entry& entry : layers_) {
      if (!entry.in_loop) continue;
      for (const size_t id : entry.layer->inputs) is_read[id] = true;
      for (const size_t id : entry.layer->outputs) {
        const DType dtype = program_.buffers[id].dtype;
        if (is_read[id]) tensors_[id] = {{bounds_of(dtype)}, can_be_infinite(dtype) ? taint::kVisible : 0};
      }
    }
  }

  void visit(size_t index) {
    const Layer& layer = *layers_[index].layer;
    const TunedLayer tuned{program_, layer, *layers_[index].ready, gains_};
    TensorStates inputs;
    for (const size_t id : layer.inputs) inputs.push_back(tensors_[id].value_or(TensorState{}));
    Passage passage = tuned.pass(inputs);
    risks_.push_back(passage.risk);

    const bool is_tolerated = tolerated_ != nullptr && tolerated_->contains(index);
    if (const auto limit = is_tolerated ? limit_for(index, tuned, inputs, leaves_no_overflow) : std::nullopt) {
      passage = limit_inputs(index, tuned, inputs, *limit, leaves_no_overflow);
    } else if (passage.hides_within) {
      passage = expose_hidden_overflow(index, tuned, inputs);
    } else {
      for (size_t k = 0; k < inputs.size(); ++k) rule_out_cancelling(index, tuned, inputs, k, passage);
    }

    for (size_t k = 0; k < inputs.size(); ++k) {
      const Reading& reading = passage.inputs[k];
      carried_[layer.inputs[k]] |= reading.carried;
      if (reading.hidden != 0) candidate_scans_.push_back({scan_of_input(index, k, 0, 0), reading.hidden});
    }
    const std::vector<Link>& links = layer.problem.links;
    for (size_t i = 0; i < links.size(); ++i) {
      if (links[i].output >= 0) write(layer.outputs[links[i].output], passage.results[i]);
    }
    if (links.empty()) write(layer.outputs[0], passage.results[0]);
    for (size_t k = links.empty() ? 1 : links.back().output + 1; k < layer.outputs.size(); ++k) {
      write(layer.outputs[k], TensorState{{bounds_of(layer.problem.outputs[k].dtype)}});
    }
  }

  Scan scan_of_input(size_t index, size_t input, Suspects suspects, double limit) const {
    const Layer& layer = *layers_[index].layer;
    return {layer.inputs[input], layer.problem.inputs[input], suspects, limit, index};
  }

  std::optional<double> limit_for(size_t index, const TunedLayer& tuned, const TensorStates& inputs, Goal goal) const {
    const auto is_safe = [&](double limit) { return goal(tuned.pass(within(tuned.layer, inputs, limit))); };
    return highest_limit(risks_[index].overflows.value_or(DType::f16), is_safe);
  }

  /// Scans those inputs that must be within `limit`, and free of overflow, for the layer to meet `goal`. It returns
  /// what the layer then does.
  Passage limit_inputs(size_t index, const TunedLayer& tuned, const TensorStates& inputs, double limit, Goal goal) {
    TensorStates limited = within(tuned.layer, inputs, limit);
    for (size_t k = inputs.size(); k-- > 0;) {
      const TensorState scanned = std::exchange(limited[k], inputs[k]);
      if (!can_scan(tuned.layer.problem.inputs[k]) || goal(tuned.pass(limited))) continue;
      limited[k] = scanned;
      const Suspects too_large = inputs[k].facts.bounds.magnitude() > limit ? kTooLarge : 0;
      candidate_scans_.push_back({scan_of_input(index, k, too_large | suspects_of(inputs[k].states), limit), 0});
    }
    return tuned.pass(limited);
  }

  /// A value that is never stored cannot be scanned, so a limit on the layer's inputs keeps it from overflowing.
  Passage expose_hidden_overflow(size_t index, TunedLayer tuned, const TensorStates& inputs) {
    std::optional<double> limit = limit_for(index, tuned, inputs, hides_nothing_within);
    if (risks_[index].is_singular && limit.value_or(0) < kLeastQuietLimit) {
      tuned.hides_among_own_infinities = false;
      limit = limit_for(index, tuned, inputs, hides_nothing_within);
    }
    Passage passage = tuned.pass(inputs);
    const double range = largest(risks_[index].overflows.value_or(DType::f16));
    const Passage limited = limit_inputs(index, tuned, inputs, limit.value_or(range), hides_nothing_within);
    // Later layers' bounds do not rely on the limit, so that their own scans name them when they overflow.
    passage.inputs = limited.inputs;
    for (size_t i = 0; i < passage.results.size(); ++i) {
      passage.results[i].states |= limited.results[i].states;
      passage.results[i].overflowed_in_store &= limited.results[i].overflowed_in_store;
    }
    return passage;
  }

  /// In Relu(a + b), where b is the layer's product, an `a` that overflowed to -infinity is harmless unless b is large
  /// enough to cancel it. The product's input is often smaller than `a`, and so cheaper to scan.
  void rule_out_cancelling(size_t index, const TunedLayer& tuned, const TensorStates& inputs, size_t a,
                           Passage& passage) {
    const Problem& problem = tuned.layer.problem;
    if (!passes::is_gemm(problem.op) || a < problem.anchor_inputs) return;
    if (passage.inputs[a].hidden != taint::kHugeMinus || !inputs[a].overflowed_in_store) return;
    const DType narrow = problem.inputs[a].dtype;
    const auto gives_zero = [&](double limit) {
      TensorStates overflowed = inputs;
      overflowed[0] = within(inputs[0], limit);
      overflowed[a] = {{Bounds{-INFINITY, -largest(narrow)}}};
      return tuned.pass(overflowed).results[0].facts.bounds.magnitude() == 0;
    };
    const double limit = highest_limit(narrow, gives_zero).value_or(0);
    if (std::isfinite(limit)) {
      const auto bytes = [&](size_t k) { return program_.buffers[tuned.layer.inputs[k]].bytes(tuning_); };
      // Tolerant checkpoints are what a context turns to if such a limit gives false alarms.
      if (tolerated_ != nullptr || limit < kLeastQuietLimit) return;
      if (!can_scan(problem.inputs[0]) || bytes(0) >= bytes(a)) return;
      candidate_scans_.push_back({scan_of_input(index, 0, kTooLarge, limit), 0});
    }
    passage.inputs[a].hidden = 0;
    passage.results[0].states |= taint::kNan;  // The bounds say nothing of infinity times zero.
  }

  void write(size_t id, TensorState state) {
    if (!can_be_infinite(program_.buffers[id].dtype)) state.states = 0;
    if (const std::optional<TensorState>& earlier = tensors_[id]) {
      state.facts = {state.facts.bounds.joined(earlier->facts.bounds)};
      state.overflowed_in_store = state.overflowed_in_store && earlier->overflowed_in_store;
      state.states |= earlier->states;
    }
    tensors_[id] = state;
  }

  std::vector<Scan> needed_scans() const {
    std::vector<Scan> scans;
    for (auto [scan, hidden] : candidate_scans_) {
      // A reader in one branch carries nothing when the other is taken.
      const Taint carried = has_branches() ? 0 : carried_[scan.buffer];
      const bool is_output = program_.buffers[scan.buffer].kind == Buffer::Kind::output;
      if (!is_output) scan.suspects |= suspects_of(hidden & ~carried);
      if (scan.suspects != 0) scans.push_back(scan);
    }
    for (size_t id = 0; id < tensors_.size(); ++id) {
      const Buffer& buffer = program_.buffers[id];
      const bool outlasts_run = buffer.kind == Buffer::Kind::output || buffer.is_state;
      if (!outlasts_run || !tensors_[id] || tensors_[id]->states == 0) continue;
      const Port& port = (buffer.is_state ? program_.inputs : program_.outputs)[buffer.index];
      const Operand whole{View::dense(port.type.shape), buffer.dtype};
      scans.push_back({id, whole, suspects_of(tensors_[id]->states)});
    }
    return scans;
  }

  bool has_branches() const {
    return std::any_of(program_.blocks.begin(), program_.blocks.end(),
                       [](const Block& block) { return block.falls_through != 1; });
  }

  const Program& program_;
  Symbols tuning_;
  const LayerSet* tolerated_;
  std::vector<Entry> layers_;
  std::vector<LayerRisk> risks_;
  Gains gains_;
  // By buffer.
  std::vector<std::optional<TensorState>> tensors_;
  std::vector<Taint> carried_;
  std::vector<CandidateScan> candidate_scans_;
};

}  // namespace

OverflowGuard plan_guard(ProfilePlan& profile_plan, const Backend& backend) {
  GuardPlanner planner(profile_plan, nullptr);
  const std::vector<Scan> scans = planner.find_scans();
  // Scans read it after the last layer that does.
  if (const std::optional<size_t> padding = PaddedRows(profile_plan.program).count())
    profile_plan.program.buffers[*padding].index = profile_plan.program.slot_count++;
  if (!backend.is_host()) keep_small_tensors(profile_plan.program, scans, profile_plan.tuning);
  return {place_checkpoints(profile_plan.program, scans), planner.risks()};
}

std::vector<Checkpoint> plan_tolerant_checkpoints(const ProfilePlan& profile_plan, const LayerSet& layers) {
  return place_checkpoints(profile_plan.program, GuardPlanner(profile_plan, &layers).find_scans());
}

}  // namespace camshaft::core
