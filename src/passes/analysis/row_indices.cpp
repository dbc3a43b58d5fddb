#include "passes/analysis/row_indices.h"

#include <algorithm>

#include "ops/pointwise.h"
#include "ops/reduce.h"

namespace camshaft::core::passes {
namespace {

/// Longer lists are data rather than positions, and not worth reading.
constexpr int64_t kMostListed = 1 << 16;
/// Within it, sums and products of two bounds cannot wrap.
constexpr int64_t kLargestConstant = INT32_MAX;

bool is_index_type(DType dtype) { return dtype == DType::i64 || dtype == DType::i32; }

std::optional<Interval> between(int64_t least, int64_t most) {
  if (least < -kLargestConstant || most > kLargestConstant) return std::nullopt;
  return Interval{least, most};
}

RowIndex sum(const RowIndex& a, const RowIndex& b) {
  RowIndex result{a.stride + b.stride};
  if (a.offsets && b.offsets) result.offsets = {a.offsets->least + b.offsets->least, a.offsets->most + b.offsets->most};
  return result;
}

/// Nothing unless `factor` is one number that is not negative.
std::optional<RowIndex> scaled(const RowIndex& x, const RowIndex& factor) {
  if (factor.stride != 0 || !factor.offsets) return std::nullopt;
  const Dim& by = factor.offsets->least;
  if (by != factor.offsets->most || by.lower() < 0 || by.upper() > kUnbounded) return std::nullopt;
  RowIndex result{x.stride * by};
  if (x.offsets) result.offsets = {x.offsets->least * by, x.offsets->most * by};
  return result;
}

std::optional<RowIndex> arithmetic(const Instruction& step, std::span<const RowIndex> before) {
  if (!is_index_type(step.type)) return std::nullopt;
  const auto argument = [&](size_t i) { return before[step.args[i]]; };
  switch (step.opcode) {
    case Opcode::constant:
      return RowIndex{0, between(step.integer, step.integer)};
    case Opcode::cast:
      return argument(0);
    case Opcode::add:
      return sum(argument(0), argument(1));
    case Opcode::mul: {
      const std::optional<RowIndex> result = scaled(argument(0), argument(1));
      return result ? result : scaled(argument(1), argument(0));
    }
    default:
      return std::nullopt;
  }
}

}  // namespace

bool RowIndex::stays_within(const Dim& length) const {
  return stride == length && offsets && is_at_most(0, offsets->least) == 1 &&
         is_at_most(offsets->most + 1, length) == 1;
}

std::optional<Interval> known_interval(const Graph& graph, const Node& node) {
  if (const auto* iota = node.op.as<ops::Iota>()) return Interval{0, iota->length - 1};
  if (const auto* arg = node.op.as<ops::ArgReduce>()) {
    return Interval{0, graph.type(node.inputs[0]).shape[arg->axis] - 1};
  }
  if (const auto* sizes = node.op.as<FromDims>(); sizes != nullptr && sizes->values.size() == 1) {
    if (is_index_type(sizes->dtype)) return Interval{sizes->values[0], sizes->values[0]};
  }
  const auto* constant = node.op.as<Constant>();
  if (constant == nullptr || !is_index_type(constant->tensor.dtype())) return std::nullopt;
  if (constant->tensor.size() == 0 || constant->tensor.size() > kMostListed) return std::nullopt;
  const auto [least, most] = std::ranges::minmax(to_ints(constant->tensor));
  return between(least, most);
}

std::optional<RowIndex> row_index_of(const Expr& expr, std::span<const RowIndex> operands) {
  std::vector<RowIndex> registers;
  for (const Instruction& step : expr.code()) {
    const std::optional<RowIndex> result =
        step.opcode == Opcode::load ? operands[step.integer] : arithmetic(step, registers);
    const auto has_stride = [&](Reg argument) { return argument >= 0 && registers[argument].stride != 0; };
    if (!result && std::ranges::any_of(step.args, has_stride)) return std::nullopt;
    registers.push_back(result.value_or(RowIndex{}));
  }
  return registers.back();
}

}  // namespace camshaft::core::passes
