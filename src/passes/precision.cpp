// Products and attention run in the narrow type, and the activations between them are stored in it. Elementwise maths
// stays FP32, with casts where it loads and stores, which fuse into its neighbours. Only FP32 values change.
#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/parallel.h"
#include "ops/make.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/views.h"
#include "passes/groups.h"
#include "passes/passes.h"
#include "passes/precision_facts.h"
#include "passes/strides.h"
#include "passes/weights.h"

namespace camshaft::core::passes {
namespace {

/// Smaller constants of elementwise maths, and all vectors, stay FP32.
constexpr int64_t kSmallConstant = 4096;
constexpr double kSmallestNormalHalf = 0x1p-14;

DType type_of(Precision precision) {
  return precision == Precision::fp16 ? DType::f16 : precision == Precision::bf16 ? DType::bf16 : DType::f32;
}

bool accumulates(const Op& op) {
  const auto* reduce = op.as<ops::Reduce>();
  return reduce != nullptr && reduce->kind != ops::Reduce::Kind::min && reduce->kind != ops::Reduce::Kind::max;
}

bool grows_quickly(const Expr& expr) {
  return std::any_of(expr.code().begin(), expr.code().end(), [](const Instruction& i) {
    return i.opcode == Opcode::exp || i.opcode == Opcode::pow || (i.opcode == Opcode::mul && i.args[0] == i.args[1]);
  });
}

class Narrowing {
 public:
  Narrowing(const Graph& graph, DType narrow, std::optional<DType> io, const LogCallback& log)
      : graph_(graph),
        narrow_(narrow),
        io_(io),
        log_(log),
        uses_(graph),
        groups_(graph, uses_),
        facts_(precision_facts(graph, narrow, io == narrow)),
        b_(builder_like(graph)),
        state_(graph) {}

  Graph run() {
    convert_product_weights();
    for (const NamedValue& input : graph_.inputs()) {
      state_[input.value].value = b_.input(input.name, {interface_type(input.value), graph_.type(input.value).shape});
    }
    for (const Node& node : graph_.nodes()) {
      b_.set_origin(node.origin);
      const Values results = convert_node(node);
      for (size_t i = 0; i < results.size(); ++i) state_[node.outputs[i]].value = results[i];
    }
    for (const NamedValue& output : graph_.outputs()) {
      const Node* node = graph_.producer(output.value);
      b_.set_origin(node != nullptr ? node->origin : Origin{});
      b_.output(output.name, as(output.value, interface_type(output.value)));
    }
    return b_.finish();
  }

 private:
  struct State {
    Value value;                              ///< In the new graph, in either type.
    std::optional<Value> narrow_weight;       ///< Holds no value if the weight does not fit.
    bool from_narrow = false, grows = false;  ///< Of the maths so far in a group of Maps.
  };

  DType interface_type(Value value) const {
    const DType type = graph_.type(value).dtype;
    return io_ && is_float(type) && size_of(type) > 1 ? *io_ : type;
  }

  bool may_narrow(Value value) const { return narrow_ != DType::f32 && graph_.type(value).dtype == DType::f32; }
  bool is_narrowed(Value value) const { return may_narrow(value) && b_.dtype(state_[value].value) == narrow_; }
  bool is_known(Value value) const { return b_.is_known(state_[value].value); }
  Value as(Value value, DType type) { return ops::cast(b_, state_[value].value, type); }
  Value as_declared(Value value) { return as(value, graph_.type(value).dtype); }

  /// Empty if the weight does not fit.
  std::optional<Tensor> converted(Value weight) const {
    const Tensor wide = weight_of(graph_, weight);
    const double most = largest_magnitude(wide);
    const bool fits = most <= largest(narrow_) && (narrow_ != DType::f16 || most == 0 || most >= kSmallestNormalHalf);
    std::optional<Tensor> result = fits ? std::optional(convert(wide, narrow_)) : std::nullopt;
    evict(wide);
    return result;
  }

  /// These are most of a model's bytes, so they are converted on all threads before the walk.
  void convert_product_weights() {
    Values weights;
    for (const Node& node : graph_.nodes()) {
      if (!is_product(node.op) || !may_narrow(node.inputs[1]) || facts_[node.inputs[0]].must_stay_wide()) continue;
      const Value root = trace(graph_, node.inputs[1]).root;
      if (is_weight(graph_, root) && converted_.try_emplace(root).second) weights.push_back(root);
    }
    parallel_jobs(weights.size(), [&](size_t i) { converted_.at(weights[i]) = converted(weights[i]); });
  }

  /// Converts what is stored, and keeps the views, so that tied weights stay tied.
  Value narrow_weight(Value value) {
    std::optional<Value>& known = state_[value].narrow_weight;
    if (known) return *known;
    const Node& node = *graph_.producer(value);
    if (ops::is_view(node.op) && !is_copying_reshape(graph_, value)) {
      const Value input = narrow_weight(node.inputs[0]);
      return *(known = input ? b_.add1(node.op, {input}) : Value{});
    }
    const auto ready = converted_.find(value);
    const std::optional<Tensor> tensor = ready != converted_.end() ? ready->second : converted(value);
    return *(known = tensor ? b_.constant(*tensor) : Value{});
  }

  /// Nothing if the value must stay wide.
  Value narrowed(Value value) {
    if (is_weight(graph_, value)) return narrow_weight(value);
    return facts_[value].must_stay_wide() ? Value{} : as(value, narrow_);
  }

  /// The inputs, with the first `count` narrow if all of those can be, and the rest as they are.
  std::optional<Values> narrowed_inputs(const Node& node, size_t count) {
    Values inputs;
    for (Value input : node.inputs) {
      inputs.push_back(inputs.size() < count ? narrowed(input) : state_[input].value);
      if (!inputs.back()) return std::nullopt;
    }
    return inputs;
  }

  Values as_written(const Node& node) {
    Values inputs;
    for (Value input : node.inputs) inputs.push_back(as_declared(input));
    return b_.add(
        transform_subgraphs(node.op, [&](const Graph& body) { return Narrowing(body, narrow_, {}, log_).run(); }),
        inputs);
  }

  Values convert_node(const Node& node) {
    if (node.op.is<ops::Map>()) return {convert_map(node)};
    if (ops::is_view(node.op)) return b_.add(node.op, {state_[node.inputs[0]].value});
    if (node.inputs.empty() || !may_narrow(node.inputs[0])) return as_written(node);
    if (multiplied_inputs(node.op) > 0) return convert_product(node);
    if (const size_t moved = moved_inputs(node)) {
      const std::optional<Values> inputs = moves_narrow(node, moved) ? narrowed_inputs(node, moved) : std::nullopt;
      return inputs ? b_.add(node.op, *inputs) : as_written(node);
    }
    return is_narrowed(node.inputs[0]) ? convert_row_op(node) : as_written(node);
  }

  Values convert_product(const Node& node) {
    if (const auto inputs = narrowed_inputs(node, multiplied_inputs(node.op))) return b_.add(node.op, *inputs);
    report_wide(node);
    return as_written(node);
  }

  void report_wide(const Node& node) const {
    if (!log_) return;
    const std::string layer =
        fmt::format("{} \"{}\" stays in float32", node.op.name(), node.origin.empty() ? "" : node.origin[0]);
    for (Value input : node.inputs) {
      const std::optional<Value>& weight = state_[input].narrow_weight;
      if (!weight || *weight) continue;
      log_(Severity::warning,
           fmt::format("{}: its largest weight, {:g}, is outside the range of {}.", layer,
                       largest_magnitude(weight_of(graph_, trace(graph_, input).root)), name_of(narrow_)));
      return;
    }
    log_(Severity::info, facts_[node.outputs[0]].pinned
                             ? layer + ", as the model casts its input."
                             : fmt::format("{}: its input may not fit {}.", layer, name_of(narrow_)));
  }

  bool moves_narrow(const Node& node, size_t moved) const {
    const PrecisionFacts& facts = facts_[node.outputs[0]];
    const std::span parts(node.inputs.data(), moved);
    if (std::all_of(parts.begin(), parts.end(), [&](Value v) { return is_known(v); })) {
      // A table of embeddings. Other maths on constants has yet to fold, and is converted where it is read.
      return node.op.is<ops::Gather>() && facts.leads_to_product && !facts.huge;
    }
    if (moved > 1 && facts.feeds_product && !facts.wide_output) return true;
    return std::all_of(parts.begin(), parts.end(), [&](Value v) { return is_narrowed(v) || is_known(v); }) &&
           (moved == 1 || facts.leads_to_product);
  }

  /// These ops accumulate in FP32 whatever they read, but a sum may not fit the narrow type.
  Values convert_row_op(const Node& node) {
    const auto* reduce = node.op.as<ops::Reduce>();
    const bool is_mean = reduce != nullptr && reduce->kind == ops::Reduce::Kind::mean;
    const bool bounded = is_mean || (reduce != nullptr && !accumulates(node.op)) || node.op.is<ops::Softmax>() ||
                         node.op.is<ops::Norm>() || node.op.is<ops::ArgReduce>() || node.op.is<ops::TopK>();
    if (!bounded) return as_written(node);
    Values results = b_.add(node.op, {state_[node.inputs[0]].value});
    if (is_mean && !facts_[node.outputs[0]].feeds_product) results[0] = ops::cast(b_, results[0], DType::f32);
    return results;
  }

  bool stores_narrow(Value result) const {
    const PrecisionFacts& facts = facts_[result];
    if (!may_narrow(result) || !groups_.is_stored(result) || facts.must_stay_wide() || facts.wide_output) return false;
    if (facts.feeds_product) return true;
    const Node* reader = uses_.sole_reader(result);
    const bool is_summed = reader != nullptr && accumulates(reader->op) && !groups_.anchor(result);
    return facts.leads_to_product && state_[result].from_narrow && !state_[result].grows && !is_summed;
  }

  bool is_large_weight(Value value) const {
    const Shape& shape = graph_.type(value).shape;
    return may_narrow(value) && is_weight(graph_, value) && element_count(shape).value() > kSmallConstant &&
           std::count(shape.begin(), shape.end(), Dim(1)) + 1 < std::ssize(shape);
  }

  Value convert_map(const Node& node) {
    const Value result = node.outputs[0];
    const Expr& source = node.op.as<ops::Map>()->expr;
    State& state = state_[result];
    state.grows = grows_quickly(source);
    Values operands;
    for (Value input : node.inputs) {
      operands.push_back(state_[input].value);
      const bool inside = !groups_.is_stored(input);
      state.grows |= inside && state_[input].grows;
      state.from_narrow |= (inside && state_[input].from_narrow) ||
                           (is_narrowed(input) && graph_.type(input).shape == graph_.type(result).shape);
    }
    const bool constant = std::all_of(node.inputs.begin(), node.inputs.end(), [&](Value v) { return is_known(v); });
    const bool narrow = !constant && stores_narrow(result);
    for (size_t i = 0; narrow && i < operands.size(); ++i) {
      const Value weight = is_large_weight(node.inputs[i]) ? narrow_weight(node.inputs[i]) : Value{};
      if (weight) operands[i] = weight;
    }
    Expr expr;
    const Reg wide = expr.splice(source, [&](const Instruction& load) {
      return cast(expr, expr.load(load.integer, b_.dtype(operands[load.integer])), load.type);
    });
    return b_.add1(ops::Map{expr.finish(narrow ? cast(expr, wide, narrow_) : wide)}, operands);
  }

  static Reg cast(Expr& expr, Reg x, DType type) { return expr[x].type == type ? x : expr.cast(x, type); }

  const Graph& graph_;
  DType narrow_;
  std::optional<DType> io_;
  const LogCallback& log_;
  Uses uses_;
  Groups groups_;
  PerValue<PrecisionFacts> facts_;
  GraphBuilder b_;
  PerValue<State> state_;
  std::map<Value, std::optional<Tensor>> converted_;
};

}  // namespace

void require_supported(const Options& options) {
  for (const Precision precision : {options.precision, options.io_precision.value_or(Precision::fp32)}) {
    if (precision != Precision::int8 && precision != Precision::fp8) continue;
    fail("The precision {} is not supported yet. Use fp16, bf16, tf32 or fp32.",
         precision == Precision::int8 ? "int8" : "fp8");
  }
}

Graph apply_precision(const Graph& graph, const Options& options) {
  const DType narrow = type_of(options.precision);
  if (narrow == DType::f32 && !options.io_precision) return graph;
  const auto io = options.io_precision ? std::optional(type_of(*options.io_precision)) : std::nullopt;
  return Narrowing(graph, narrow, io, options.log).run();
}

}  // namespace camshaft::core::passes
