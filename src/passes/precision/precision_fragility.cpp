// A forward walk finds what each value may hold, and a backward walk how much precision its readers need. Both give up
// after a few GEMMs, so that the bulk of a network stays in 16 bits whatever its first and last nodes do.
#include "passes/precision/precision_fragility.h"

#include <algorithm>
#include <cmath>

#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/views.h"
#include "passes/analysis/strides.h"
#include "passes/precision/precision_facts.h"

namespace camshaft::core::passes {
namespace {

/// This many GEMMs from the inputs count as a signal-processing front end, such as a filter, a Fourier transform and a
/// mel filter bank.
constexpr int kFrontEndGemms = 3;
/// A square or higher power counts as out of range for this many GEMMs, after which the weights have rescaled it.
constexpr int kPowerGemms = 2;
/// Adding a constant of up to this size to a score costs it little precision.
constexpr double kMildConstant = 64;
/// With at least this much added to it, the argument of a logarithm is safely far from zero.
constexpr double kLogOffset = 0.5;

struct Contents {
  /// It grows with the model's inputs: no norm or bounded function lies between.
  bool is_signal = false;
  /// For a power of such a value, how many more GEMMs it counts as out of range for.
  int power = 0;
  /// A mask, or some other tensor of unknown size, has been added to it.
  bool is_masked = false;
  /// It is a GEMM's own result, with no maths after it.
  bool is_product = false;
  /// For a constant, its largest magnitude.
  std::optional<double> bound = {};
  /// The most GEMMs on a path to it.
  int gemms = 0;

  void merge(const Contents& other) {
    is_signal |= other.is_signal;
    power = std::max(power, other.power);
    is_masked |= other.is_masked;
    gemms = std::max(gemms, other.gemms);
  }
  bool is_mild() const { return bound && *bound <= kMildConstant; }
};

/// How much of a value's computation must stay in FP32. Each level includes those before it.
enum class Need : uint8_t {
  nothing,
  /// It is stored unrounded if it could hold a mask, as a GEMM's own result cannot.
  mask,
  /// It is stored unrounded.
  storage,
  /// So are the operands of a GEMM that makes it, if that is in the front end.
  front_end,
  /// And so are those of the nearest MatMul, wherever that is.
  gemm,
};

bool is_bounded(Opcode opcode) {
  using enum Opcode;
  constexpr Opcode kBounded[] = {sign, rsqrt, exp,  log,   sin,   cos,   tan, asin,
                                 acos, atan,  tanh, asinh, acosh, atanh, erf, sigmoid};
  return std::ranges::count(kBounded, opcode) > 0 || info(opcode).rule == OpcodeInfo::Rule::compare ||
         info(opcode).rule == OpcodeInfo::Rule::test;
}

class Analysis {
 public:
  explicit Analysis(const Graph& graph) : graph_(graph), contents_(graph), needs_(graph), facts_(graph) {
    for (const NamedValue& input : graph.inputs()) contents_[input.value].is_signal = true;
    for (const Node& node : graph.nodes()) {
      const Contents contents = contents_of(node);
      for (const Value output : node.outputs) contents_[output] = contents;
    }
    for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) pass_needs_back(*node);
  }

  PerValue<Fragility> facts() {
    for (Value value{0}; value.index() < graph_.value_count(); ++value.id) {
      if (graph_.type(value).dtype != DType::f32) continue;
      facts_[value].is_power = contents_[value].power > 0;
      facts_[value].is_sensitive = needs_[value] != Need::nothing;
    }
    return facts_;
  }

 private:
  static bool is_square(const Node& map, const Expr& expr, const Instruction& instruction) {
    if (instruction.opcode != Opcode::mul) return false;
    const Instruction &a = expr[instruction.args[0]], &b = expr[instruction.args[1]];
    const bool are_loads = a.opcode == Opcode::load && b.opcode == Opcode::load;
    return &a == &b || (are_loads && map.inputs[a.integer] == map.inputs[b.integer]);
  }

  Contents contents_of(const Node& map, const Instruction& instruction, const std::vector<Contents>& registers) const {
    using enum Opcode;
    const Expr& expr = map.op.as<ops::Map>()->expr;
    const Opcode opcode = instruction.opcode;
    if (opcode == load) return contents_[map.inputs[instruction.integer]];
    if (opcode == constant) return {.bound = std::abs(instruction.real)};
    Contents result;
    for (int i = opcode == select ? 1 : 0; i < info(opcode).arity; ++i) result.merge(registers[instruction.args[i]]);
    const Contents& a = registers[instruction.args[0]];
    const Contents& b = registers[instruction.args[info(opcode).arity - 1]];
    const bool is_clipped = opcode == min && (a.is_mild() || b.is_mild());
    if (is_bounded(opcode) || is_clipped || (opcode == div && b.is_signal)) return {.gemms = result.gemms};
    if (opcode == cast) result.bound = a.bound;
    if (opcode == select || ((opcode == add || opcode == sub) && !a.is_mild() && !b.is_mild())) result.is_masked = true;

    // An exponent that is not a constant is assumed to make a power, or to undo one, as in generalised mean pooling.
    const Instruction& exponent = expr[instruction.args[info(opcode).arity - 1]];
    const bool raises = opcode == pow && (exponent.opcode == constant ? exponent.real > 1 : a.power == 0);
    if (raises || is_square(map, expr, instruction)) {
      result.power = a.is_signal ? kPowerGemms : 0;
    } else if (opcode == sqrt || opcode == pow) {
      result.power = 0;
    }
    return result;
  }

  std::vector<Contents> registers_of(const Node& map) const {
    std::vector<Contents> registers;
    for (const Instruction& instruction : map.op.as<ops::Map>()->expr.code())
      registers.push_back(contents_of(map, instruction, registers));
    return registers;
  }

  Contents contents_of(const Node& node) const {
    constexpr int64_t kMostInspected = 1 << 16;
    const Op& op = node.op;
    if (op.is<ops::Map>()) return registers_of(node).back();
    if (const auto* constant = op.as<Constant>()) {
      const Tensor& tensor = constant->tensor;
      if (tensor.dtype() != DType::f32 || tensor.size() > kMostInspected) return {};
      return {.bound = largest_magnitude(tensor)};
    }
    if (ops::is_view(op)) return contents_[node.inputs[0]];
    Contents result;
    const size_t moved = moved_inputs(node);
    for (const Value input : std::span(node.inputs).first(moved > 0 ? moved : node.inputs.size()))
      result.merge(contents_[input]);
    result.is_masked &= moved > 0;
    if (multiplied_inputs(op) > 0) {
      result.power = std::max(result.power - 1, 0);
      ++result.gemms;
      result.is_product = true;
    }
    return op.is<ops::Norm>() || op.is<ops::Softmax>() ? Contents{.gemms = result.gemms} : result;
  }

  /// What an instruction needs of its argument `i`, when `need` is needed of its result.
  static Need need_of(const Node& map, const Instruction& instruction, int i, Need need,
                      const std::vector<Contents>& registers) {
    using enum Opcode;
    const Expr& expr = map.op.as<ops::Map>()->expr;
    const Contents& argument = registers[instruction.args[i]];
    const Need kept = std::max(need, Need::storage);
    if (i == 0 && argument.is_signal && (instruction.opcode == pow || is_square(map, expr, instruction))) return kept;
    switch (instruction.opcode) {
      case log:
      case sin:
      case cos:
      case tan:
        return Need::gemm;
      case div:
        return i == 1 ? kept : need;
      case pow:
        return i == 0 && expr[instruction.args[1]].real < 1 ? kept : need;
      case sqrt:
      case rsqrt:
      case floor:
      case ceil:
      case rem:
      case mod:
        return kept;
      case cast:
        return is_integer(instruction.type) && size_of(instruction.type) > 1 ? kept : need;
      case exp:
        return argument.is_masked ? Need::storage : Need::nothing;
      case softplus:
        return Need::nothing;
      default:
        return is_bounded(instruction.opcode) ? Need::nothing : need;
    }
  }

  /// Whether it is the logarithm of a sum such as 1 + x.
  bool is_offset_log(const Node& map, const Instruction& instruction) const {
    if (instruction.opcode != Opcode::log) return false;
    const Expr* expr = &map.op.as<ops::Map>()->expr;
    const Instruction* sum = &(*expr)[instruction.args[0]];
    if (sum->opcode == Opcode::load) {
      const auto* source = graph_.made_by<ops::Map>(trace(graph_, map.inputs[sum->integer]).root);
      if (source == nullptr) return false;
      expr = &source->expr;
      sum = &expr->code().back();
    }
    return sum->opcode == Opcode::add && std::max((*expr)[sum->args[0]].real, (*expr)[sum->args[1]].real) >= kLogOffset;
  }

  void pass_through_map(const Node& map) {
    const Expr& expr = map.op.as<ops::Map>()->expr;
    const std::vector<Contents> registers = registers_of(map);
    std::vector<Need> needs(registers.size());
    needs.back() = needs_[map.outputs[0]];
    for (Reg reg = expr.result(); reg >= 0; --reg) {
      const Instruction& instruction = expr[reg];
      if (instruction.opcode == Opcode::load) require(map.inputs[instruction.integer], needs[reg]);
      if (is_offset_log(map, instruction)) continue;
      for (int i = 0; i < info(instruction.opcode).arity; ++i) {
        const Reg argument = instruction.args[i];
        if (!is_float(expr[argument].type)) continue;
        needs[argument] = std::max(needs[argument], need_of(map, instruction, i, needs[reg], registers));
      }
    }
  }

  void pass_through_gemm(const Node& node, Need need) {
    const Value result = node.outputs[0];
    const bool is_front_end = need >= Need::front_end && contents_[result].gemms <= kFrontEndGemms;
    if (!is_front_end && (need != Need::gemm || !node.op.is<ops::MatMul>())) return;
    facts_[result].needs_wide_gemm = true;
    for (const Value input : node.inputs) require(input, Need::front_end);
  }

  void pass_needs_back(const Node& node) {
    const Op& op = node.op;
    if (op.is<ops::Map>()) return pass_through_map(node);
    // A body's inputs line up with the node's last ones.
    for (const Subgraph& body : subgraphs_of(op)) {
      const Analysis inner(*body);
      for (size_t i = 1; i <= std::min(body->inputs().size(), node.inputs.size()); ++i)
        require(node.inputs.end()[-i], inner.needs_[body->inputs().end()[-i].value]);
    }
    if (node.outputs.empty() || node.inputs.empty()) return;
    const Need need = needs_[node.outputs[0]];
    if (is_product(op)) return pass_through_gemm(node, need);
    if (op.is<ops::Softmax>() || (op.is<ops::Attention>() && node.inputs.size() > 3)) {
      const Value scores = node.inputs[op.is<ops::Softmax>() ? 0 : 3];
      if (contents_[scores].is_masked) require(scores, op.is<ops::Softmax>() ? Need::storage : Need::mask);
    } else if (op.is<ops::Reduce>()) {
      // It is computed in FP32 from whatever it reads.
      if (need > Need::storage) require(node.inputs[0], need);
    } else {
      const size_t moved = op.is<ops::Cumulative>() ? 1 : op.is<ops::Scatter>() ? 2 : moved_inputs(node);
      for (const Value input : std::span(node.inputs).first(moved)) require(input, need);
    }
  }

  void require(Value value, Need need) {
    if (need != Need::mask || !contents_[value].is_product) needs_[value] = std::max(needs_[value], need);
  }

  const Graph& graph_;
  PerValue<Contents> contents_;
  PerValue<Need> needs_;
  PerValue<Fragility> facts_;
};

}  // namespace

PerValue<Fragility> find_fragility(const Graph& graph) { return Analysis(graph).facts(); }

}  // namespace camshaft::core::passes
