#include "compiler/overflow/probe.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/error.h"
#include "base/file.h"
#include "compiler/accuracy/sample_runner.h"
#include "compiler/overflow/miniature.h"
#include "compiler/overflow/streamed_product.h"
#include "ir/rewrite.h"
#include "ops/dynamic.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/views.h"
#include "passes/analysis/strides.h"
#include "passes/analysis/weights.h"
#include "passes/fusion/groups.h"
#include "passes/precision/precision_facts.h"

namespace camshaft::core {
namespace {

using Tensors = std::vector<Tensor>;

/// Work is counted in elements made. Each weight of the model adds one to this allowance.
constexpr int64_t kAllowance = 1 << 24;
constexpr int64_t kCostOfNode = 1 << 8, kCostOfPlan = 1 << 14, kWeightsPerElement = 8;
/// A result may be larger only if an operand is.
constexpr int64_t kLargestResult = 1 << 22;

/// The smallest sizes that the model takes, out of a few usual ones, with a batch of one.
Ints small_symbols(const Graph& graph) {
  Ints best;
  ptrdiff_t fewest = PTRDIFF_MAX;
  for (const int64_t attempt : {32, 64, 224, 256, 384, 512, 1, 4096, 16000}) {
    // Sizes that depend on data take the attempt too.
    Ints symbols(graph.symbol_count(), attempt);
    for (const NamedValue& input : graph.inputs()) {
      const Shape& shape = graph.type(input.value).shape;
      for (size_t axis = shape.size(); axis-- > 0;) {
        if (const Symbol* symbol = shape[axis].symbol())
          symbols[symbol->id] =
              std::max(symbol->min, std::min(axis == 0 && shape.size() > 1 ? 1 : attempt, symbol->max));
      }
    }
    const auto broken =
        std::ranges::count_if(graph.guards(), [&](const Guard& guard) { return guard.condition.eval(symbols) == 0; });
    if (broken < fewest) best = symbols;
    fewest = std::min(fewest, broken);
  }
  return best;
}

/// Whether elementwise maths reads the value or a view of it. It may then be pixels, a mask or a scale.
bool meets_maths(const Uses& uses, Value value) {
  for (Values open = {value}; !open.empty();) {
    const Value next = open.back();
    open.pop_back();
    for (const Node* reader : uses.readers(next)) {
      if (reader->op.is<ops::Map>()) return true;
      if (ops::is_view(reader->op)) open.push_back(reader->outputs[0]);
    }
  }
  return false;
}

bool has_float_product(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    if (passes::multiplied_inputs(node.op) > 0) return graph.type(node.inputs[0]).dtype == DType::f32;
    return std::ranges::any_of(subgraphs_of(node.op), [](const Subgraph& body) { return has_float_product(*body); });
  });
}

/// Whether the op's result is in proportion to its operands, or is normalised.
bool only_scales(const Op& op) {
  const auto* map = op.as<ops::Map>();
  if (map == nullptr) return passes::multiplied_inputs(op) > 0 || op.is<ops::Norm>();
  return std::ranges::all_of(map->expr.code(), [](const Instruction& each) {
    return info(each.opcode).arity == 0 || each.opcode == Opcode::mul || each.opcode == Opcode::div;
  });
}

/// The small values that are scaled back up to an ordinary size. The others stay small, or vanish in some sum.
passes::PerValue<bool> magnified(const Graph& graph, const passes::PerValue<double>& largest) {
  constexpr double kOrdinary = 0x1p-10;
  passes::PerValue<bool> result(graph);
  for (auto next = graph.nodes().rbegin(); next != graph.nodes().rend(); ++next) {
    const Node& node = *next;
    if (node.outputs.empty()) continue;
    const Value output = node.outputs[0];
    if (largest[output] < kOrdinary ? !result[output] : !only_scales(node.op)) continue;
    for (const Value input : node.inputs) result[input] = largest[input] > 0 && largest[input] < kOrdinary;
  }
  return result;
}

/// An input that the model was not meant for may make NaN, which would hide all that follows.
const Tensor& without_nan(const Tensor& tensor) {
  const auto is_nan = [](float x) { return std::isnan(x); };
  if (tensor.dtype() == DType::f32) std::ranges::replace_if(tensor.as<float>(), is_nan, 1.F);
  return tensor;
}

/// The linear layers' names, by the tensor whose rows they read. That may have more rows than a layer takes of it.
std::multimap<Value, std::string> linear_inputs(const Graph& graph) {
  std::multimap<Value, std::string> names;
  for (const Node& node : graph.nodes()) {
    if (!node.op.is<ops::MatMul>() || node.origin.empty() || !passes::is_weight(graph, node.inputs[1])) continue;
    const auto [root, view] = passes::trace(graph, node.inputs[0]);
    const Shape& whole = graph.type(root).shape;
    const bool has_same_rows = !whole.empty() && whole.back() == view.shape.back() && view.strides.back() == 1;
    names.emplace(has_same_rows ? root : node.inputs[0], node.origin[0]);
  }
  return names;
}

/// Each column's energy, over rows that all count alike. Made-up inputs leave some columns quiet that real ones do not,
/// so the median is added. Empty if they show nothing.
std::vector<float> importance_of(const Tensor& rows) {
  const std::vector<double> values = to_doubles(rows);
  const auto width = static_cast<size_t>(rows.shape().back());
  std::vector<float> energies(width);
  for (std::span<const double> rest = values; !rest.empty(); rest = rest.subspan(width)) {
    const double total = std::inner_product(rest.begin(), rest.begin() + std::ssize(energies), rest.begin(), 0.0);
    for (size_t k = 0; k < width && std::isnormal(total); ++k)
      energies[k] += static_cast<float>(rest[k] * rest[k] / total);
  }
  std::vector<float> sorted = energies;
  std::ranges::sort(sorted);
  const float usual =
      std::max(sorted[width / 2], std::reduce(sorted.begin(), sorted.end()) / static_cast<float>(16 * width));
  if (usual == 0) return {};
  for (float& energy : energies) energy = 1 + energy / usual;
  return energies;
}

class Probe {
 public:
  Probe(const Graph& graph, const Backends& backends, const Monitor& monitor)
      : backends_{backends.host, backends.reference}, monitor_(monitor), symbols_(small_symbols(graph)) {}

  std::map<Origin, passes::Range> run(const Graph& graph) {
    const Uses uses(graph);
    Tensors inputs;
    for (const NamedValue& input : graph.inputs()) {
      const bool is_read = !uses.readers(input.value).empty();
      inputs.push_back(is_read ? made_up(graph.type(input.value), meets_maths(uses, input.value)) : Tensor());
    }
    walk(graph, std::move(inputs));
    return ranges_;
  }

  std::map<std::string, std::vector<float>> importance(const Graph& graph) {
    notes_importance_ = true;
    run(graph);
    return importance_;
  }

 private:
  /// Integers are ones, which suits masks, lengths and indices alike. Bytes in the shape of an image are pixels.
  Tensor made_up(const Type& type, bool positive = false) {
    const Ints shape = cut_down(eval(type.shape, symbols_));
    std::vector<double> values(product(shape), 1);
    if (is_float(type.dtype) || (type.dtype == DType::u8 && type.rank() > 2)) {
      const double low = positive || !is_float(type.dtype) ? 0x1p-4 : -2;
      const double high = !is_float(type.dtype) ? 255 : positive ? 1 : 2;
      for (double& value : values)
        value = low + (high - low) * static_cast<double>(random_()) / std::minstd_rand::max();
    }
    allowance_ -= std::ssize(values);
    return tensor_of_doubles(type.dtype, shape, values);
  }

  /// The outputs, or none if the allowance ran out.
  Tensors walk(const Graph& graph, Tensors inputs) {
    const Uses uses(graph);
    passes::PerValue<double> largest(graph);
    passes::PerValue<std::optional<Tensor>> tensors(graph);
    for (size_t i = 0; i < inputs.size(); ++i) tensors[graph.inputs()[i].value] = std::move(inputs[i]);
    const auto linears = notes_importance_ ? linear_inputs(graph) : std::multimap<Value, std::string>();
    const auto fetch = [&](Value value) { return tensors[value] ? *tensors[value] : passes::weight_of(graph, value); };
    // All at once, since a decoder's caches have been made up before its first weights are met.
    for (const Node& node : graph.nodes()) {
      if (const auto* constant = node.op.as<Constant>()) allowance_ += constant->tensor.size();
    }
    for (const Node& node : graph.nodes()) {
      if (node.outputs.empty() || passes::is_weight(graph, node.outputs[0])) continue;
      if (allowance_ < 0) break;
      if (node.op.def().impure || passes::multiplied_inputs(node.op) > 0) monitor_.tick("calibrate", 0, 0);
      const Tensors results = results_of(graph, node, fetch);
      for (size_t i = 0; i < results.size(); ++i) {
        const Value output = node.outputs[i];
        tensors[output] = results[i];
        for (auto [linear, end] = linears.equal_range(output); linear != end; ++linear)
          importance_.try_emplace(linear->second, importance_of(results[i]));
        if (!ops::is_view(node.op)) allowance_ -= results[i].size();
        if (results[i].dtype() == DType::f32) largest[output] = passes::largest_magnitude(results[i]);
      }
      for (const Value input : node.inputs) {
        if (uses.readers(input).back() == &node && !uses.is_output(input)) tensors[input].reset();
      }
      allowance_ -= kCostOfNode;
    }
    record(graph, uses, largest);
    if (allowance_ < 0) return {};
    Tensors outputs;
    for (const NamedValue& output : graph.outputs()) outputs.push_back(fetch(output.value));
    return outputs;
  }

  void record(const Graph& graph, const Uses& uses, const passes::PerValue<double>& largest) {
    const passes::Groups groups(graph, uses);
    const passes::PerValue<bool> is_magnified = magnified(graph, largest);
    for (const Node& node : graph.nodes()) {
      if (ops::is_view(node.op) || node.op.def().impure) continue;
      for (const Value output : node.outputs) {
        if (largest[output] == 0 || !groups.is_stored(output)) continue;
        passes::Range& range = ranges_[node.origin];
        range.largest = std::max(range.largest, largest[output]);
        if (is_magnified[output]) range.faintest = std::min(range.faintest, largest[output]);
      }
    }
  }

  Tensors results_of(const Graph& graph, const Node& node, const std::function<Tensor(Value)>& fetch) {
    if (const auto product = streamed_product(
            graph, node, [&] { return fetch(node.inputs[0]); }, backends_)) {
      allowance_ -= kCostOfPlan + element_count(graph.type(node.inputs[1]).shape).value() / kWeightsPerElement;
      return {without_nan(*product)};
    }
    Tensors results;
    try {
      const bool is_lookup = node.op.is<ops::Gather>() && passes::is_weight(graph, node.inputs[0]);
      Tensors operands;
      for (const Value input : node.inputs)
        operands.push_back(is_lookup && operands.empty() ? passes::narrowest_weight_of(graph, input) : fetch(input));
      const auto is_empty = [](const Tensor& tensor) { return tensor.size() == 0; };
      if (node.op.def().impure) {
        results = through_bodies(node, operands);
      } else if (node.op.is<ops::Concat>() || std::ranges::none_of(operands, is_empty)) {
        results = compute(miniature_of(graph, node, symbols_, operands));
      }
      if (is_lookup && !results.empty()) results[0] = convert(results[0], graph.type(node.outputs[0]).dtype);
      for (const Tensor& operand : operands) evict(operand);
    } catch (const Cancelled&) {
      throw;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the made-up sizes do not suit this node.
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const Type& type = graph.type(node.outputs[i]);
      if (i == results.size()) results.push_back(made_up(type));
      if (results[i].shape().size() != type.rank() || results[i].size() == 0) results[i] = made_up(type);
    }
    return results;
  }

  /// Both branches of an If run, and one trip of a Loop.
  Tensors through_bodies(const Node& node, const Tensors& operands) {
    if (const auto* choice = node.op.as<ops::If>()) {
      const Tensors captures(operands.begin() + 1, operands.end());
      walk(*choice->else_branch, captures);
      return walk(*choice->then_branch, captures);
    }
    const auto* loop = node.op.as<ops::Loop>();
    if (loop == nullptr) return {};
    Tensors inputs(operands.begin() + 1, operands.end());
    inputs[0] = Tensor(DType::i64, {});
    Tensors results = walk(*loop->body, inputs);
    if (!results.empty()) results.erase(results.begin());
    for (size_t i = loop->carried; i < results.size(); ++i) {
      Ints stacked = results[i].shape();
      stacked.insert(stacked.begin(), 1);
      results[i] = results[i].reshaped(stacked);
    }
    return results;
  }

  Tensors compute(const Miniature& miniature) {
    const auto& [op, operands, extra_work] = miniature;
    if (!op) return {};
    allowance_ -= extra_work / kWeightsPerElement;
    Types types;
    for (const Tensor& operand : operands) types.push_back({operand.dtype(), shape_of(operand.shape())});
    TypeContext context(types);
    const Types result_types = op.infer(context);
    int64_t most = kLargestResult;
    for (const Tensor& operand : operands) most = std::max(most, operand.size());
    if (element_count(result_types[0].shape).value() > most) return {};
    if (op.is<ops::Reshape>()) return {operands[0].reshaped(eval(result_types[0].shape))};
    Tensors results;
    if (passes::multiplied_inputs(op) > 0) {
      results = run_kernel(miniature);
    } else {
      for (const Type& type : result_types) results.emplace_back(type.dtype, eval(type.shape));
      op.reference({operands, results, {}});
    }
    without_nan(results[0]);
    return results;
  }

  Tensors run_kernel(const Miniature& miniature) {
    GraphBuilder builder;
    Values inputs;
    for (const Tensor& operand : miniature.operands) {
      inputs.push_back(builder.constant(operand));
      allowance_ -= operand.size() / kWeightsPerElement;
    }
    allowance_ -= kCostOfPlan;
    builder.output("result", builder.add1(miniature.op, inputs));
    return SampleRunner({builder.finish()}, backends_, {.cache_dir = ""}).run({});
  }

  Backends backends_;
  const Monitor& monitor_;
  Ints symbols_;
  std::minstd_rand random_;  // NOLINT(cert-msc32-c,cert-msc51-cpp): builds must repeat.
  int64_t allowance_ = kAllowance;
  std::map<Origin, passes::Range> ranges_;
  bool notes_importance_ = false;
  std::map<std::string, std::vector<float>> importance_;
};

/// The made-up sizes may not suit the model, which may yet run on real ones. The result is then empty.
template <class Run>
auto unless_it_fails(const Run& run) -> decltype(run()) try {
  return run();
} catch (const Cancelled&) {
  throw;
} catch (const Error&) {
  return {};
}

}  // namespace

std::map<Origin, passes::Range> probe_magnitudes(const Graph& graph, const Backends& backends, const Monitor& monitor) {
  if (!has_float_product(graph)) return {};
  return unless_it_fails([&] { return Probe(graph, backends, monitor).run(graph); });
}

std::map<std::string, std::vector<float>> probe_importance(const Graph& graph, const Backends& backends,
                                                           const Monitor& monitor) {
  return unless_it_fails([&] { return Probe(graph, backends, monitor).importance(graph); });
}

}  // namespace camshaft::core
