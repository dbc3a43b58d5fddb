#include "compiler/overflow/guard_plan.h"

#include <algorithm>
#include <map>

#include "base/parallel.h"
#include "compiler/overflow/checkpoints.h"
#include "compiler/overflow/layer_taint.h"
#include "runtime/scan_range.h"

namespace camshaft::core {
namespace {

bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

/// Calls `visit(problem, source)` for a layer, or each of its links. `source(k)` says where input k comes from.
template <class Visit>
void for_each_link(const Layer& layer, const Visit& visit) {
  if (layer.problem.links.empty()) visit(layer.problem, [](size_t k) { return Link::Source{false, k}; });
  for (const Link& link : layer.problem.links) visit(link.problem, [&](size_t k) { return link.sources[k]; });
}

/// NVIDIA's libraries store a product in its operands' type, and a kernel of ours then does the epilogue.
bool rounds_sums(const ReadyLayer& ready) {
  const auto is_library = [](const Tactic& tactic) {
    return tactic.implementation == "cublaslt" || tactic.implementation == "cudnn";
  };
  return is_library(ready.tactic) || std::any_of(ready.bucket_tactics.begin(), ready.bucket_tactics.end(),
                                                 [&](const BucketTactic& other) { return is_library(other.tactic); });
}

Suspects suspects_of(Taint states) {
  return ((states & taint::kPositive) != 0 ? kPlusInfinity : 0) |
         ((states & taint::kNegative) != 0 ? kMinusInfinity : 0) | ((states & taint::kNan) != 0 ? kNotANumber : 0);
}

Dim elements_read(const Operand& operand) {
  Dim count = 1;
  for (size_t axis = 0; axis < operand.rank(); ++axis) {
    if (operand.strides[axis] != 0) count = count * operand.shape[axis];
  }
  return count;
}

struct TensorState {
  ValueFacts facts;
  /// The visible states that overflows may leave in it.
  Taint states = 0;
};

/// What one reader does with each state of a tensor.
struct Reading {
  Taint hidden = 0;
  /// These are sure to show in its result.
  Taint carried = 0;
};

/// What a whole layer does.
struct Passage {
  std::vector<Reading> inputs;
  /// By link.
  std::vector<TensorState> results;
  /// It may hide an overflow of a value that it never stores.
  bool hides_within = false;
  LayerRisk risk;
};

class GuardPlanner {
 public:
  explicit GuardPlanner(const ProfilePlan& profile_plan)
      : program_(profile_plan.program), tensors_(program_.buffers.size()), carried_(program_.buffers.size()) {
    for (size_t b = 0; b < program_.blocks.size(); ++b) {
      for (size_t i = 0; i < program_.blocks[b].layers.size(); ++i) {
        layers_.push_back(
            {&program_.blocks[b].layers[i], rounds_sums(profile_plan.layers[b][i]), program_.blocks[b].in_loop});
      }
    }
  }

  OverflowGuard run() {
    if (!has_halves()) return {};
    measure_constants();
    assume_the_worst_of_loops();
    OverflowGuard guard;
    for (size_t i = 0; i < layers_.size(); ++i) guard.risks.push_back(visit(i));
    guard.checkpoints = place_checkpoints(program_, needed_scans());
    return guard;
  }

 private:
  struct Entry {
    const Layer* layer;
    bool rounds_sums, in_loop;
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
        found = found || is_half(problem.outputs[0].dtype);
        for (const Expr* expr : {&problem.prologue, &problem.epilogue}) {
          for (const Instruction& instruction : expr->code()) found = found || is_half(instruction.type);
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
          if (k == 1 && is_product(problem)) {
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
      tensors_[others[i]] = TensorState{{bounds_of(program_.buffers[others[i]].constant)}};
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

  /// Adds what a link does with one of its inputs to `reading`, and returns the states that it leaves.
  static Taint read(const LayerTaint& link, size_t input, Taint states, bool reads_all, Reading& reading) {
    return taint::over(states, [&](Taint state) -> Taint {
      const Taint left = link.from_input(input, state);
      if ((left & taint::kHidden) != 0) {
        reading.hidden |= state;
        return 0;
      }
      // What is only huge may yet be absorbed, rightly for this reader but not for another.
      if (reads_all && left != 0 && (left & (taint::kRight | taint::kHuge)) == 0) reading.carried |= state;
      return left;
    });
  }

  Passage pass(const Entry& entry, const std::vector<TensorState>& inputs) const {
    const Layer& layer = *entry.layer;
    Passage passage{std::vector<Reading>(inputs.size())};
    std::vector<Reading> links(layer.problem.links.size());
    for_each_link(layer, [&](const Problem& problem, const auto& source) {
      std::vector<TensorState> operands;
      std::vector<ValueFacts> facts;
      for (size_t k = 0; k < problem.inputs.size(); ++k) {
        operands.push_back(source(k).is_link ? passage.results[source(k).index] : inputs[source(k).index]);
        facts.push_back(operands.back().facts);
      }
      const auto gain = gains_.find(&problem);
      const LayerTaint link(problem, std::move(facts), gain != gains_.end() ? &gain->second : nullptr,
                            entry.rounds_sums);
      Taint states = link.from_within();
      passage.hides_within = passage.hides_within || (states & taint::kHidden) != 0;
      for (size_t k = 0; k < operands.size(); ++k) {
        const auto [is_link, index] = source(k);
        const Dim& size = is_link ? elements_read(layer.problem.links[index].problem.outputs[0])
                                  : program_.buffers[layer.inputs[index]].elements;
        const bool reads_all = elements_read(problem.inputs[k]) == size;
        states |= read(link, k, operands[k].states, reads_all, is_link ? links[index] : passage.inputs[index]);
      }
      passage.results.push_back({link.result(), states & taint::kVisible});
      if (link.overflows()) passage.risk.overflows = link.overflows();
      passage.risk.is_singular = passage.risk.is_singular || link.is_singular();
    });
    for (const Reading& link : links) passage.hides_within = passage.hides_within || (link.hidden & ~link.carried) != 0;
    return passage;
  }

  /// What cannot be scanned is kept from overflowing by a limit on the layer's inputs. It returns those inputs.
  std::vector<TensorState> limit_inputs(size_t index, const std::vector<TensorState>& inputs, DType narrow) {
    const Layer& layer = *layers_[index].layer;
    const auto can_scan = [&](size_t k) {
      return !layer.problem.inputs[k].constant && can_be_infinite(layer.problem.inputs[k].dtype);
    };
    const auto within = [&](double limit) {
      std::vector<TensorState> limited = inputs;
      for (size_t k = 0; k < inputs.size(); ++k) {
        if (can_scan(k)) limited[k] = {{inputs[k].facts.bounds.clamped(limit), inputs[k].facts.is_balanced}};
      }
      return limited;
    };
    double limit = largest(narrow);
    while (limit >= 1 && pass(layers_[index], within(limit)).hides_within) limit /= 2;
    if (limit < 1) limit = largest(narrow);  // Ordinary values would trip it.
    for (size_t k = 0; k < inputs.size(); ++k) {
      const Suspects suspects = inputs[k].facts.bounds.magnitude() > limit ? kTooLarge : 0;
      if (!can_scan(k) || (suspects == 0 && inputs[k].states == 0)) continue;
      const Scan scan{layer.inputs[k], layer.problem.inputs[k], suspects | suspects_of(inputs[k].states), limit, index};
      candidate_scans_.push_back({scan, 0});
    }
    return within(limit);
  }

  LayerRisk visit(size_t index) {
    const Layer& layer = *layers_[index].layer;
    std::vector<TensorState> inputs;
    for (const size_t id : layer.inputs) inputs.push_back(tensors_[id].value_or(TensorState{}));
    Passage passage = pass(layers_[index], inputs);
    const LayerRisk risk = passage.risk;
    if (passage.hides_within) {
      // False alarms raise a scan's limit, so later layers' bounds do not rely on it.
      const Passage limited = pass(layers_[index], limit_inputs(index, inputs, risk.overflows.value_or(DType::f16)));
      passage.inputs = limited.inputs;
    }
    for (size_t k = 0; k < inputs.size(); ++k) {
      const Reading& reading = passage.inputs[k];
      carried_[layer.inputs[k]] |= reading.carried;
      if (reading.hidden != 0)
        candidate_scans_.push_back({{layer.inputs[k], layer.problem.inputs[k], 0, 0, index}, reading.hidden});
    }
    const std::vector<Link>& links = layer.problem.links;
    for (size_t i = 0; i < links.size(); ++i) {
      if (links[i].output >= 0) write(layer.outputs[links[i].output], passage.results[i]);
    }
    for (size_t k = 0; links.empty() && k < layer.outputs.size(); ++k) {
      write(layer.outputs[k], k == 0 ? passage.results[0] : TensorState{{bounds_of(layer.problem.outputs[k].dtype)}});
    }
    return risk;
  }

  void write(size_t id, TensorState state) {
    if (!can_be_infinite(program_.buffers[id].dtype)) state.states = 0;
    if (const std::optional<TensorState>& earlier = tensors_[id]) {
      state.facts.bounds = state.facts.bounds.joined(earlier->facts.bounds);
      state.facts.is_balanced = state.facts.is_balanced && earlier->facts.is_balanced;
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
      if (buffer.kind != Buffer::Kind::output || !tensors_[id] || tensors_[id]->states == 0) continue;
      const Operand whole{View::dense(program_.outputs[buffer.index].type.shape), buffer.dtype};
      scans.push_back({id, whole, suspects_of(tensors_[id]->states)});
    }
    return scans;
  }

  bool has_branches() const {
    return std::any_of(program_.blocks.begin(), program_.blocks.end(),
                       [](const Block& block) { return block.falls_through != 1; });
  }

  const Program& program_;
  std::vector<Entry> layers_;
  std::map<const Problem*, Gain> gains_;
  // By buffer.
  std::vector<std::optional<TensorState>> tensors_;
  std::vector<Taint> carried_;
  std::vector<CandidateScan> candidate_scans_;
};

}  // namespace

OverflowGuard plan_guard(const ProfilePlan& profile_plan) { return GuardPlanner(profile_plan).run(); }

}  // namespace camshaft::core
