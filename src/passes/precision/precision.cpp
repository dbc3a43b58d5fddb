// GEMMs and attention run in the narrow type, FP16 or BF16, and the activations between them are stored in it.
// Elementwise maths stays FP32, with casts where it loads and stores, which fuse into its neighbours. Only FP32 values
// change.
#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/parallel.h"
#include "base/weight_store.h"
#include "ops/make.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/quantize_rows.h"
#include "ops/quantized_matmul.h"
#include "ops/reduce.h"
#include "ops/rotary.h"
#include "ops/views.h"
#include "passes/analysis/strides.h"
#include "passes/analysis/weights.h"
#include "passes/fusion/groups.h"
#include "passes/passes.h"
#include "passes/precision/precision_facts.h"

namespace camshaft::core::passes {
namespace {

/// Smaller constants of elementwise maths, and all vectors, stay FP32.
constexpr int64_t kSmallConstant = 4096;

bool accumulates(const Op& op) {
  const auto* reduce = op.as<ops::Reduce>();
  return reduce != nullptr && reduce->kind != ops::Reduce::Kind::min && reduce->kind != ops::Reduce::Kind::max;
}

bool grows_quickly(const Expr& expr) {
  return std::any_of(expr.code().begin(), expr.code().end(), [&](const Instruction& i) {
    const bool is_reciprocal =
        i.opcode == Opcode::rsqrt || (i.opcode == Opcode::div && expr[i.args[0]].opcode == Opcode::constant);
    return is_reciprocal || i.opcode == Opcode::exp || i.opcode == Opcode::pow ||
           (i.opcode == Opcode::mul && i.args[0] == i.args[1]);
  });
}

/// Gives the largest finite magnitude among the elements.
double convert_and_measure(const Tensor& source, DType type, char* target) {
  std::vector<float> wide(size_t{1} << 12);
  double most = 0;
  for (int64_t first = 0; first < source.size(); first += std::ssize(wide)) {
    const std::span piece(wide.data(), std::min(std::ssize(wide), source.size() - first));
    const char* from = static_cast<const char*>(source.data()) + first * size_of(source.dtype());
    convert(source.dtype(), from, DType::f32, piece.data(), piece.size());
    most = std::max(most, largest_magnitude(piece));
    convert(DType::f32, piece.data(), type, target + first * size_of(type), piece.size());
  }
  return most;
}

class Narrowing {
 public:
  Narrowing(const Graph& graph, const Targets& targets, std::optional<DType> io)
      : graph_(graph),
        targets_(targets),
        narrow_(targets.narrow()),
        io_(io),
        log_(targets.options().log),
        uses_(graph),
        groups_(graph, uses_),
        facts_(precision_facts(graph, targets, io == narrow_)),
        b_(builder_like(graph)),
        state_(graph) {}

  Graph run() {
    convert_matrices();
    for (const NamedValue& input : graph_.inputs()) {
      state_[input.value].value = b_.input(input.name, {interface_type(input.value), graph_.type(input.value).shape});
    }
    for (const Node& node : graph_.nodes()) {
      b_.set_origin(node.origin);
      note_pin(node);
      const Values results = convert_node(node);
      for (size_t i = 0; i < results.size(); ++i)
        state_[node.outputs[i]].value = stored(node, node.outputs[i], results[i]);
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
    Value value;                              ///< In the new graph, in any type.
    std::optional<DType> pin;                 ///< The type that it is to be stored in.
    bool from_narrow = false, grows = false;  ///< For a group of Maps so far: it reads a narrow input; it may overflow.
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

  DType gemm_type(const Node& node) const { return targets_.float_type(node); }

  /// A pin is a precision that the user set for one node. On any node of a fused layer but its GEMM, it decides the
  /// type of the layer's result.
  void note_pin(const Node& node) {
    const std::optional<Precision> pin = targets_.pin(node);
    if (!pin || is_eight_bit(*pin) || multiplied_inputs(node.op) > 0 || ops::is_view(node.op)) return;
    if (node.op.is<ops::QuantizeRows>()) return;
    for (Value output : node.outputs) state_[groups_.root(output)].pin = Targets::float_type(*pin);
  }

  /// A cast after an op fuses into it, and sees its unrounded result.
  Value stored(const Node& node, Value source, Value result) {
    if (graph_.type(source).dtype != DType::f32 || !groups_.is_stored(source) || ops::is_view(node.op) ||
        b_.is_known(result))
      return result;
    if (const std::optional<DType> pin = state_[source].pin) return ops::cast(b_, result, *pin);
    return facts_[source].is_stored_wide() ? ops::cast(b_, result, DType::f32) : result;
  }

  /// Empty if the weight does not fit.
  std::optional<Tensor> converted(Value weight, DType type) const {
    // Merged projections are converted part by part, which spares a copy of them.
    const auto* concat = graph_.made_by<ops::Concat>(weight);
    std::vector<Tensor> parts;
    for (const Value part : concat != nullptr && concat->axis == 0 ? graph_.producer(weight)->inputs : Values{weight})
      parts.push_back(narrowest_weight_of(graph_, part));
    const bool is_exact = std::ranges::all_of(parts, [&](const Tensor& part) { return part.dtype() == type; });
    if (is_exact && parts.size() == 1) return is_borrowed(parts[0]) ? parts[0] : core::stored(parts[0]);
    const Tensor result(type, eval(graph_.type(weight).shape));
    char* target = static_cast<char*>(result.data());
    double most = 0;
    for (const Tensor& part : parts) {
      if (is_exact) {
        convert(type, part.data(), type, target, part.size());
      } else {
        most = std::max(most, convert_and_measure(part, type, target));
      }
      target += part.size() * size_of(type);
      evict(part);
    }
    const bool fits = most <= largest(type) && (type != DType::f16 || most == 0 || most >= kSmallestNormalHalf);
    return fits ? std::optional(core::stored(result)) : std::nullopt;
  }

  /// These are most of a model's bytes, so they are converted on all threads before the walk.
  void convert_matrices() {
    std::vector<std::pair<Value, DType>> weights;
    const auto add = [&](Value value, DType type) {
      const std::pair key(trace(graph_, value).root, type);
      if (is_weight(graph_, key.first) && converted_.try_emplace(key).second) weights.push_back(key);
    };
    for (const Node& node : graph_.nodes()) {
      if (is_gemm(node.op) && runs_narrow(node) && !facts_[node.inputs[0]].must_stay_wide())
        add(node.inputs[1], gemm_type(node));
      if (looks_up_embeddings(node) && may_narrow(node.outputs[0])) add(node.inputs[0], narrow_);
    }
    // Each is in host memory until it is stored, so they go in batches. Those of one size leave no thread idle.
    const auto size = [&](const auto& key) { return element_count(graph_.type(key.first).shape).value(); };
    int64_t total = 0;
    for (const auto& key : weights) total += size(key);
    const int64_t most = std::clamp<int64_t>(total / 8, 1 << 21, 1 << 30);
    std::ranges::stable_sort(weights, std::greater(), size);
    for (std::span rest(weights); !rest.empty();) {
      size_t count = 0;
      for (int64_t elements = 0; count < rest.size() && elements < most; ++count) elements += size(rest[count]);
      parallel_jobs(count, [&](size_t i) { converted_.at(rest[i]) = converted(rest[i].first, rest[i].second); });
      rest = rest.subspan(count);
    }
  }

  bool looks_up_embeddings(const Node& node) const {
    if (!node.op.is<ops::Gather>()) return false;
    const PrecisionFacts& facts = facts_[node.outputs[0]];
    return facts.leads_to_gemm && !facts.huge && !facts.fragility.is_sensitive;
  }

  bool runs_narrow(const Node& gemm) const {
    return graph_.type(gemm.inputs[0]).dtype == DType::f32 && gemm_type(gemm) != DType::f32 &&
           !facts_[gemm.outputs[0]].fragility.needs_wide_gemm;
  }

  /// Converts what is stored, and keeps the views, so that tied weights stay tied. Nothing if it does not fit.
  Value narrow_weight(Value value, DType type) {
    const Node& node = *graph_.producer(value);
    if (ops::is_view(node.op) && !is_copying_reshape(graph_, value)) {
      const Value input = narrow_weight(node.inputs[0], type);
      return input ? b_.add1(node.op, {input}) : Value{};
    }
    const auto [entry, is_new] = converted_.try_emplace({value, type});
    if (is_new) entry->second = converted(value, type);
    return entry->second ? b_.constant(*entry->second) : Value{};
  }

  /// Nothing if the value must stay wide.
  Value narrowed(Value value, DType type) {
    if (is_weight(graph_, value)) return narrow_weight(value, type);
    return facts_[value].must_stay_wide() ? Value{} : as(value, type);
  }

  /// The inputs, with the first `count` narrow if all of those can be, and the rest as they are.
  std::optional<Values> narrowed_inputs(const Node& node, size_t count, DType type) {
    Values inputs;
    for (Value input : node.inputs) {
      inputs.push_back(inputs.size() < count ? narrowed(input, type) : state_[input].value);
      if (!inputs.back()) return std::nullopt;
    }
    return inputs;
  }

  Values as_they_are(Values values) const {
    for (Value& value : values) value = state_[value].value;
    return values;
  }

  Values as_written(const Node& node) {
    Values inputs;
    for (Value input : node.inputs) inputs.push_back(as_declared(input));
    return b_.add(transform_subgraphs(node.op, [&](const Graph& body) { return Narrowing(body, targets_, {}).run(); }),
                  inputs);
  }

  Values convert_node(const Node& node) {
    if (node.op.is<ops::Map>()) return {convert_map(node)};
    if (ops::is_view(node.op)) return b_.add(node.op, {state_[node.inputs[0]].value});
    if (node.op.is<ops::QuantizeRows>()) return b_.add(node.op, as_they_are(node.inputs));
    if (multiplied_inputs(node.op) > 0) return convert_gemm(node);
    if (node.inputs.empty() || !may_narrow(node.inputs[0])) return as_written(node);
    if (node.op.is<ops::Rotary>()) return convert_rotary(node);
    if (const size_t moved = moved_inputs(node)) {
      const std::optional<Values> inputs =
          moves_narrow(node, moved) ? narrowed_inputs(node, moved, narrow_) : std::nullopt;
      return inputs ? b_.add(node.op, *inputs) : as_written(node);
    }
    return is_narrowed(node.inputs[0]) ? convert_row_op(node) : as_written(node);
  }

  /// A kernel may round packed weights to the type of its activations.
  bool packed_weights_fit(const Node& node) const {
    const auto* op = node.op.as<ops::QuantizedMatMul>();
    if (op == nullptr || gemm_type(node) != DType::f16 || !is_weight(graph_, node.inputs[2])) return true;
    const double scale = largest_magnitude(convert(weight_of(graph_, node.inputs[2]), DType::f32));
    const double most = std::ldexp(scale, static_cast<int>(op->bits));
    return most <= largest(DType::f16) && (most == 0 || most >= 2 * kSmallestNormalHalf);
  }

  Values convert_gemm(const Node& node) {
    if (graph_.type(node.inputs[0]).dtype != DType::f32 || gemm_type(node) == DType::f32) return as_written(node);
    const bool narrows = runs_narrow(node) && packed_weights_fit(node);
    const auto inputs = narrows ? narrowed_inputs(node, multiplied_inputs(node.op), gemm_type(node)) : std::nullopt;
    if (inputs) return b_.add(node.op, *inputs);
    report_wide(node);
    return as_written(node);
  }

  void report_wide(const Node& node) {
    if (!log_) return;
    const DType type = gemm_type(node);
    const std::string layer =
        fmt::format("{} \"{}\" stays in float32", node.op.name(), node.origin.empty() ? "" : node.origin[0]);
    if (facts_[node.outputs[0]].pinned) return log_(Severity::info, layer + ": the model casts its input to that");
    if (!runs_narrow(node)) return log_(Severity::info, layer + ": a logarithm or a sine would magnify its rounding");
    if (!packed_weights_fit(node))
      return log_(Severity::warning, layer + ": its weights are outside the range of float16");
    for (Value input : std::span(node.inputs).first(multiplied_inputs(node.op))) {
      if (!is_weight(graph_, input) || narrow_weight(input, type)) continue;
      const double most = largest_magnitude(weight_of(graph_, trace(graph_, input).root));
      return log_(Severity::warning,
                  fmt::format("{}: its largest weight, {:g}, is outside the range of {}", layer, most, name_of(type)));
    }
    log_(Severity::info, fmt::format("{}: its input may not fit {}", layer, name_of(type)));
  }

  bool moves_narrow(const Node& node, size_t moved) const {
    const PrecisionFacts& facts = facts_[node.outputs[0]];
    if (facts.fragility.is_sensitive) return false;
    const std::span parts(node.inputs.data(), moved);
    if (std::all_of(parts.begin(), parts.end(), [&](Value v) { return is_known(v); })) {
      // Other maths on constants has yet to fold, and is converted where it is read.
      return looks_up_embeddings(node);
    }
    if (moved > 1 && facts.feeds_gemm && !facts.read_wide) return true;
    return std::all_of(parts.begin(), parts.end(), [&](Value v) { return is_narrowed(v) || is_known(v); }) &&
           (moved == 1 || facts.leads_to_gemm);
  }

  /// It reads each input in whatever type that is stored in.
  Values convert_rotary(const Node& node) {
    Values inputs;
    for (Value input : node.inputs) inputs.push_back(state_[input].value);
    const Value result = b_.add1(node.op, inputs);
    const PrecisionFacts& facts = facts_[node.outputs[0]];
    return {facts.feeds_gemm && !facts.read_wide && !facts.must_stay_wide() ? result
                                                                            : ops::cast(b_, result, DType::f32)};
  }

  /// These ops accumulate in FP32 whatever they read, but a sum may not fit the narrow type.
  Values convert_row_op(const Node& node) {
    const auto* reduce = node.op.as<ops::Reduce>();
    const bool is_mean = reduce != nullptr && reduce->kind == ops::Reduce::Kind::mean;
    const bool bounded = is_mean || (reduce != nullptr && !accumulates(node.op)) || node.op.is<ops::Softmax>() ||
                         node.op.is<ops::Norm>() || node.op.is<ops::ArgReduce>() || node.op.is<ops::TopK>();
    if (!bounded) return as_written(node);
    Values results = b_.add(node.op, {state_[node.inputs[0]].value});
    if (is_mean && !facts_[node.outputs[0]].feeds_gemm) results[0] = ops::cast(b_, results[0], DType::f32);
    return results;
  }

  bool stores_narrow(Value result) const {
    const PrecisionFacts& facts = facts_[result];
    if (!may_narrow(result) || !groups_.is_stored(result) || state_[result].pin) return false;
    if (facts.must_stay_wide() || facts.is_stored_wide() || facts.read_wide) return false;
    if (facts.feeds_gemm) return true;
    const Node* reader = uses_.sole_reader(result);
    const bool is_summed = reader != nullptr && accumulates(reader->op) && !groups_.anchor(result);
    return facts.leads_to_gemm && state_[result].from_narrow && !state_[result].grows && !is_summed;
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
      state.from_narrow |=
          (inside && state_[input].from_narrow) || ((is_narrowed(input) || is_quantized(graph_, input)) &&
                                                    graph_.type(input).shape == graph_.type(result).shape);
    }
    const bool constant = std::all_of(node.inputs.begin(), node.inputs.end(), [&](Value v) { return is_known(v); });
    const bool narrow = !constant && stores_narrow(result);
    for (size_t i = 0; narrow && i < operands.size(); ++i) {
      const Value weight = is_large_weight(node.inputs[i]) ? narrow_weight(node.inputs[i], narrow_) : Value{};
      if (weight) operands[i] = weight;
    }
    Expr expr;
    const Reg wide = expr.splice(source, [&](const Instruction& load) {
      return expr.cast(expr.load(load.integer, b_.dtype(operands[load.integer])), load.type);
    });
    return b_.add1(ops::Map{expr.finish(narrow ? expr.cast(wide, narrow_) : wide)}, operands);
  }

  const Graph& graph_;
  const Targets& targets_;
  DType narrow_;
  std::optional<DType> io_;
  const LogCallback& log_;
  Uses uses_;
  Groups groups_;
  PerValue<PrecisionFacts> facts_;
  GraphBuilder b_;
  PerValue<State> state_;
  std::map<std::pair<Value, DType>, std::optional<Tensor>> converted_;
};

}  // namespace

Graph apply_precision(const Graph& graph, const Targets& targets) {
  const std::optional<Precision> io = targets.options().io_precision;
  return Narrowing(graph, targets, io ? std::optional(Targets::float_type(*io)) : std::nullopt).run();
}

}  // namespace camshaft::core::passes
