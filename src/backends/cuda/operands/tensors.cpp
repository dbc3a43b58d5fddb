#include "backends/cuda/operands/tensors.h"

#include <algorithm>

#include "base/error.h"
#include "ir/expr_edit.h"

namespace camshaft::core::cuda {
namespace {

/// Without a layout, the operands are addressed by four indices.
Record expression_over(const Expr& expr, Maths maths, std::span<const Bound> operands, const Layout* layout) {
  Record record;
  std::string values, early, late, given, arguments;
  const Ints loaded = loaded_operands(expr);
  for (size_t slot = 0; slot < loaded.size(); ++slot) {
    const Bound& operand = operands[loaded[slot]];
    values += fmt::format(" Vec<{}, N> in{};", type_name(operand.dtype), slot);
    arguments += fmt::format(", widen(v.in{}.at[i])", slot);
    if (operand.buffer.is_link()) {
      given += fmt::format(" v.in{}.at[i] = narrow<{}>(x);", slot, type_name(operand.dtype));
      continue;
    }
    record.add(fmt::format("in{}", slot), layout != nullptr ? tensor(operand, *layout) : tensor(operand));
    const bool is_early = layout == nullptr && operand.constant && varies_by_column_alone(operand);
    (is_early ? early : late) += fmt::format(" v.in{0} = load<N>(in{0}, at);", slot);
  }
  record.declare(print_expr("Maths", expr, maths));
  record.declare(
      fmt::format("using Result = Wide<Maths::Result>;\n"
                  "template <int N> struct Values {{{} }};\n"
                  "template <int N> DEVICE void load_early(Values<N>& v, At at) const {{{} }}\n"
                  "template <int N> DEVICE void load_late(Values<N>& v, At at) const {{{} }}\n"
                  "template <int N, class Acc> DEVICE Result apply(Acc acc, const Values<N>& v, int i) const {{\n"
                  "  return Maths::apply(acc{});\n}}\n",
                  values, early, late, arguments));
  if (!given.empty())
    record.declare(fmt::format("template <int N> DEVICE void give(Values<N>& v, int i, f32 x) const {{{} }}\n", given));
  return record;
}

/// Adds the method `offsetN`, which turns a position in group N into an offset, with its sizes and strides.
void add_offset_method(Record& record, size_t group, const View& axes) {
  std::string steps;
  for (size_t axis = axes.rank(); axis-- > 0;) {
    if (axes.rank() == 1 && axes.strides[0] == 0) break;
    const std::string suffix = fmt::format("{}_{}", group, axis);
    if (axis > 0) record.divisor("size" + suffix, axes.shape[axis]);
    record.integer("stride" + suffix, axes.strides[axis]);
    const std::string index = axis > 0 ? fmt::format("size{}.split(position)", suffix) : "position";
    steps += fmt::format("  offset += {} * Index(stride{});\n", index, suffix);
  }
  record.declare(fmt::format(
      "DEVICE Index offset{}(Index position) const {{\n  Index offset = 0;\n{}  return offset;\n}}\n", group, steps));
}

}  // namespace

KernelSpec four_axes_spec(std::string skeleton) {
  KernelSpec spec(std::move(skeleton), "operands/four_axes.cuh");
  add_prefetching(spec);
  return spec;
}

Record tensor(const Bound& operand) {
  constexpr size_t kAxes = 4;
  View view = operand;
  while (view.rank() < kAxes) insert_axis(view, 0);
  Record record;
  record.data(operand);
  record.constant("kWidth", vector_width(operand));
  for (size_t axis = 0; axis < kAxes; ++axis) record.stride(fmt::format("stride{}", axis), view.strides[axis]);
  return record;
}

Record expression(const Expr& expr, Maths maths, std::span<const Bound> operands) {
  return expression_over(expr, maths, operands, nullptr);
}

Record stored_expression(const Expr& expr, std::span<const Bound> operands) {
  return expression(without_idle_casts(expr), maths_for(expr.type()), operands);
}

Access access_of(const View& view, const Layout& layout) {
  if (layout.width == 1) return Access::scattered;
  const View run = merged_axes(view, layout.groups[layout.along]);
  if (run.rank() == 1 && run.strides[0] == 0) return Access::uniform;
  if (!run.shape.back().divisible_by(layout.width)) return Access::scattered;
  if (run.strides.back() == 0) return Access::uniform;
  if (!has_aligned_rows(run, layout.width)) return Access::scattered;
  const auto is_aligned = [&](const Dim& stride) { return stride.divisible_by(layout.width); };
  for (size_t group = 0; group < layout.groups.size(); ++group) {
    if (group != layout.along && !std::ranges::all_of(merged_axes(view, layout.groups[group]).strides, is_aligned))
      return Access::scattered;
  }
  return Access::contiguous;
}

int widest_vector(const View& view, Layout layout, int most) {
  layout.width = most;
  while (layout.width > 1 && access_of(view, layout) != Access::contiguous) layout.width /= 2;
  return layout.width;
}

Record tensor(const Bound& operand, const Layout& layout) {
  constexpr size_t kGroups = 3;
  Record record;
  record.data(operand);
  record.constant("kWidth", layout.width);
  record.constant("kAlong", static_cast<int64_t>(layout.along));
  record.constant("kContiguous", access_of(operand, layout) == Access::contiguous);
  record.constant("kUniform", access_of(operand, layout) == Access::uniform);
  for (size_t group = 0; group < kGroups; ++group)
    add_offset_method(record, group,
                      merged_axes(operand, group < layout.groups.size() ? layout.groups[group] : Ints{}));
  return record;
}

Record expression(const Expr& expr, Maths maths, std::span<const Bound> operands, const Layout& layout) {
  return expression_over(expr, maths, operands, &layout);
}

}  // namespace camshaft::core::cuda
