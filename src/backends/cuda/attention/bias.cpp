#include "backends/cuda/attention/bias.h"

#include "base/error.h"

namespace camshaft::core::cuda {
namespace {

/// An operand over four axes, the last of which `step` and `period` relate to the key.
struct KeyedOperand {
  Bound operand;
  int64_t step = 1, period = 0;

  KeyedOperand(Bound given, int64_t key_columns) : operand(std::move(given)) {
    if (operand.rank() == 4) return;
    const bool is_by_row = operand.shape[4] == 1;
    (is_by_row ? step : period) = key_columns;
    operand.shape.erase(operand.shape.begin() + (is_by_row ? 4 : 3));
    operand.strides.erase(operand.strides.begin() + (is_by_row ? 4 : 3));
  }

  bool is_by_query() const { return operand.strides[2] != 0; }
  bool is_by_key() const { return operand.strides[3] != 0; }
};

}  // namespace

Record bias_expression(const Expr& expr, std::span<const Bound> operands, int64_t key_columns) {
  Record record;
  std::string members, fetches, from_fragments, from_memory;
  const Ints loaded = loaded_operands(expr);
  for (size_t slot = 0; slot < loaded.size(); ++slot) {
    const KeyedOperand keyed(operands[loaded[slot]], key_columns);
    Record part = tensor(keyed.operand);
    part.constant("kByQuery", keyed.is_by_query());
    part.constant("kByKey", keyed.is_by_key());
    part.constant("kKeyStep", keyed.step);
    part.constant("kKeyPeriod", keyed.period);
    record.add(fmt::format("in{}", slot), part);
    members += fmt::format(" BiasFragment<in{0}_type, kKeys> in{0};", slot);
    fetches += fmt::format("  if (f.in{0}.kIsFixed == kFixed) f.in{0}.fetch(in{0}, at);\n", slot);
    from_fragments += fmt::format(", f.in{}[score]", slot);
    from_memory += fmt::format(", bias_element(in{}, at)", slot);
  }
  Expr zero;
  zero.constant(DType::f32, 0);
  record.constant("kExists", !expr.empty());
  record.declare(print_expr("Maths", expr.empty() ? zero : expr, Maths::exact));
  record.declare(
      fmt::format("template <int kKeys> struct Fragments {{{} }};\n"
                  "template <bool kFixed, class F> DEVICE void fetch(F& f, const BiasPlace& at) const {{\n{}}}\n"
                  "template <class F> DEVICE f32 apply(const F& f, int score) const {{ return Maths::apply(0{}); }}\n"
                  "DEVICE f32 value(At at) const {{ return Maths::apply(0{}); }}\n",
                  members, fetches, from_fragments, from_memory));
  return record;
}

int bias_registers(const Expr& expr, std::span<const Bound> operands, int64_t key_columns, int keys) {
  int64_t total = 0;
  for (const int64_t index : loaded_operands(expr)) {
    const KeyedOperand keyed(operands[index], key_columns);
    int64_t pairs = keyed.is_by_key() ? keys / 8 : 1;
    if (keyed.period > 0 && keyed.period % 8 == 0 && keys % keyed.period == 0) pairs = keyed.period / 8;
    if (keyed.step % 8 == 0 && keys % keyed.step == 0) pairs = keys / keyed.step;
    const auto bytes =
        static_cast<int64_t>(size_of(keyed.operand.dtype)) * (keyed.is_by_key() && keyed.step % 2 != 0 ? 2 : 1);
    total += (keyed.is_by_query() ? 2 : 1) * pairs * ceil_div(bytes, 4);
  }
  return static_cast<int>(total);
}

}  // namespace camshaft::core::cuda
