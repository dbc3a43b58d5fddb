// Gather and Scatter.
#include <algorithm>

#include "backends/cuda/generic/pointwise/pointwise.h"
#include "backends/cuda/generic/sort/sort.h"
#include "base/error.h"
#include "ops/movement.h"

namespace camshaft::core::cuda {
namespace {

/// `data` as a view of `shape`, with only the strides of the axes that no index addresses. The indices add the rest.
Bound unindexed_view(const Bound& data, const Ints& from, const Shape& shape) {
  Bound result = data;
  result.set_view({shape, Shape(shape.size(), 0), data.offset});
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == ops::kIndexed || shape[from[axis]] == 1) continue;
    result.strides[from[axis]] = result.strides[from[axis]] + data.strides[axis];
  }
  return result;
}

/// The layer's index inputs, from `first` on, as a struct. Its `add_offset(at, offset)` adds what they address in
/// `data`, and gives false if an indexed axis is empty, so that there is nothing to clamp a bad index to. Unless it
/// `clamps`, it gives false for any bad index.
Record index_list(const Problem& problem, size_t first, const Operand& data, const Ints& from, const Layout& layout,
                  bool clamps = true) {
  Record list;
  list.fault_report("faults");
  std::string steps;
  std::string condition = "true";
  size_t input = first;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != ops::kIndexed) continue;
    const size_t n = input - first;
    list.add(fmt::format("index{}", n), tensor(bound_input(problem, input++), layout));
    list.integer(fmt::format("size{}", n), data.shape[axis]);
    list.integer(fmt::format("stride{}", n), data.strides[axis]);
    steps += fmt::format("  const i64 i{0} = *element(index{0}, at);\n", n);
    steps += fmt::format("  offset += faults.checked<Index>(i{0}, size{0}) * Index(stride{0});\n", n);
    condition += clamps ? fmt::format(" && size{} > 0", n) : fmt::format(" && i{0} >= -size{0} && i{0} < size{0}", n);
  }
  list.declare(
      fmt::format("DEVICE bool add_offset(At at, Index& offset) const {{\n{}  return {};\n}}\n", steps, condition));
  return list;
}

/// The widest vector that is contiguous in `source`, the unindexed view of `data`, and whose elements all have the same
/// indices.
int indexed_width(std::span<const Operand> indices, const Operand& data, const Ints& from, const Operand& source,
                  Layout layout) {
  const auto fits = [&] {
    for (size_t axis = 0; axis < from.size(); ++axis) {
      if (from[axis] == ops::kIndexed && !data.strides[axis].divisible_by(layout.width)) return false;
    }
    return std::ranges::all_of(indices,
                               [&](const Operand& index) { return access_of(index, layout) == Access::uniform; });
  };
  layout.width = widest_vector(source, layout, static_cast<int>(16 / size_of(data.dtype)));
  while (layout.width > 1 && !fits()) layout.width /= 2;
  return layout.width;
}

KernelSpec gather_spec(const Problem& problem) {
  const Ints& from = problem.op.as<ops::Gather>()->from;
  const Bound data = bound_input(problem, 0);
  const Bound output = as_bits(bound_output(problem));
  const Bound source = as_bits(unindexed_view(data, from, output.shape));
  const Layout scalar{{in_memory_order(output, axis_range(0, output.rank()))}};
  const Layout vector{scalar.groups, 0,
                      indexed_width(std::span(problem.inputs).subspan(1), data, from, source, scalar)};
  const Dim count = element_count(output.shape);
  KernelSpec spec = thread_each_spec("generic/indexing/gather.cuh", problem, floor_div(count, vector.width));
  spec.add("data", tensor(source, vector));
  spec.add("indices", index_list(problem, 1, data, from, scalar));
  spec.add("out", tensor(output, vector));
  spec.integer("count", count);
  return spec;
}

/// The axes of the updates as (row, candidate, slice). See scatter.cuh.
Layout scatter_layout(const Problem& problem, const Ints& from) {
  Layout layout{{{}, {}, {}}};
  for (const int64_t axis : axis_range(0, problem.inputs[1].rank())) {
    const bool follows = std::find(from.begin(), from.end(), axis) != from.end();
    const bool indices_vary = std::any_of(problem.inputs.begin() + 2, problem.inputs.end(),
                                          [&](const Operand& index) { return index.strides[axis] != 0; });
    layout.groups[!follows ? 1 : indices_vary ? 0 : 2].push_back(axis);
  }
  return layout;
}

/// With no two updates to one element, a thread can apply its own.
KernelSpec unique_scatter_spec(const Problem& problem, const Bound& updates, const Bound& output) {
  const ops::Scatter& scatter = *problem.op.as<ops::Scatter>();
  const Bound target = unindexed_view(output, scatter.from, updates.shape);
  const Layout scalar{{axis_range(0, updates.rank())}};
  const int width = indexed_width(std::span(problem.inputs).subspan(2), output, scatter.from, target, scalar);
  const Layout vector{scalar.groups, 0, width};
  const Dim count = element_count(updates.shape);
  KernelSpec spec = thread_each_spec("generic/indexing/unique_scatter.cuh", problem, floor_div(count, width));
  spec.define("kCombine", static_cast<int>(scatter.combine));
  spec.add("updates", tensor(updates, vector));
  spec.add("indices", index_list(problem, 2, output, scatter.from, scalar, false));
  spec.add("out", tensor(target, vector));
  spec.integer("count", count);
  return spec;
}

KernelSpecs scatter_specs(const Problem& problem) {
  const ops::Scatter& scatter = *problem.op.as<ops::Scatter>();
  const bool moves = scatter.combine == ops::Scatter::Combine::replace;
  const Bound updates = moves ? as_bits(bound_input(problem, 1)) : bound_input(problem, 1);
  const Bound output = moves ? as_bits(bound_output(problem)) : bound_output(problem);
  KernelSpecs specs;
  if (!problem.in_place) specs.push_back(copy_spec(problem, 0));
  if (scatter.unique_indices) {
    specs.push_back(unique_scatter_spec(problem, updates, output));
    return specs;
  }

  const Layout layout = scatter_layout(problem, scatter.from);
  const Dim candidates = positions(updates, layout.groups[1]);
  const Dim slice = positions(updates, layout.groups[2]);
  const Dim count = element_count(updates.shape);
  // With an empty slice there is nothing to do, and no index is wrong.
  Sort sort{positions(updates, layout.groups[0]) * min(slice, 1), candidates, candidates};
  sort.keys = index_list(problem, 2, output, scatter.from, layout);
  sort.keys.declare("DEVICE u64 key(At at) const { return target_key(*this, at); }\n");
  std::ranges::move(sort.specs(problem), std::back_inserter(specs));

  KernelSpec& spec = specs.emplace_back(thread_each_spec("generic/indexing/scatter.cuh", problem, count));
  spec.define("kCombine", static_cast<int>(scatter.combine));
  add_sorted(spec);
  spec.add("updates", tensor(updates, layout));
  spec.add("out", tensor(unindexed_view(output, scatter.from, updates.shape), layout));
  spec.integer("count", count);
  spec.divisor("slice", slice);
  spec.divisor("candidates", candidates);
  return specs;
}

std::vector<Tactic> indexing_tactics(const Problem& problem, Symbols symbols, const Target& target) {
  if (!problem.op.is<ops::Gather>() && !problem.op.is<ops::Scatter>()) return {};
  return only_tactic(problem, symbols, target);
}

KernelSpecs indexing_specs(const Problem& problem, const Tactic& /*tactic*/, const Target& /*target*/) {
  return problem.op.is<ops::Gather>() ? KernelSpecs{gather_spec(problem)} : scatter_specs(problem);
}

}  // namespace

extern const Family indexing_family = {"indexing", indexing_tactics, indexing_specs};

}  // namespace camshaft::core::cuda
