// Gather and Scatter.
#include <algorithm>

#include "backends/cuda/generic/pointwise.h"
#include "backends/cuda/generic/sort.h"
#include "ops/movement.h"

namespace camshaft::core::cuda {
namespace {

/// `data` over the axes of `shape`, with the strides of its axes that follow those. Indices add the rest.
Operand followed(const Operand& data, const Ints& from, const Shape& shape) {
  Operand result{{shape, Shape(shape.size(), 0), data.offset}, data.dtype};
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == ops::kIndexed || shape[from[axis]] == 1) continue;
    result.strides[from[axis]] = result.strides[from[axis]] + data.strides[axis];
  }
  return result;
}

/// Adds the `IndexList` that addresses `data`, from the layer's inputs `first` and on.
std::string index_list(Step& step, const Problem& problem, size_t first, const Operand& data, const Ints& from,
                       const Layout& layout) {
  std::vector<std::string> types;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != ops::kIndexed) continue;
    const size_t input = first + types.size();
    types.push_back(step.strided(BufferRef::input(input), problem.inputs[input], layout));
    step.numbers({data.shape[axis], data.strides[axis]});
  }
  step.fault_report();
  return instance("IndexList", types);
}

/// The widest vector that one set of indices addresses in line.
int gather_width(const Problem& problem, const Operand& source, Layout layout) {
  const Operand& data = problem.inputs[0];
  const Ints& from = problem.op.as<ops::Gather>()->from;
  const auto fits = [&] {
    for (size_t axis = 0; axis < from.size(); ++axis) {
      if (from[axis] == ops::kIndexed && !data.strides[axis].divisible_by(layout.width)) return false;
    }
    return std::all_of(problem.inputs.begin() + 1, problem.inputs.end(),
                       [&](const Operand& index) { return access_of(index, layout) == Access::uniform; });
  };
  layout.width = widest_vector(source, layout, static_cast<int>(16 / size_of(data.dtype)));
  while (layout.width > 1 && !fits()) layout.width /= 2;
  return layout.width;
}

StepList gather_program(const Problem& problem) {
  const Ints& from = problem.op.as<ops::Gather>()->from;
  const Operand &data = problem.inputs[0], output = as_bits(problem.outputs[0]);
  const Operand source = as_bits(followed(data, from, output.shape));
  const Layout scalar{{in_memory_order(output, axis_range(0, output.rank()))}};
  const Layout vector{scalar.groups, 0, gather_width(problem, source, scalar)};
  const Dim count = element_count(output.shape);
  Step step(problem);
  const std::string type = instance(
      "Gather", {step.strided(BufferRef::input(0), source, vector), index_list(step, problem, 1, data, from, scalar),
                 step.strided(BufferRef::output(0), output, vector)});
  step.numbers({count});
  return {{step.finish("generic/indexing.cuh", type, Step::thread_each(floor_div(count, vector.width)))}};
}

/// The axes of the updates as (row, rival, slice). See generic/indexing.cuh.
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

StepList scatter_program(const Problem& problem) {
  constexpr const char* kCombines[] = {"kReplace", "kAdd", "kMultiply", "kSmallest", "kLargest"};
  const ops::Scatter& scatter = *problem.op.as<ops::Scatter>();
  const bool moves = scatter.combine == ops::Scatter::Combine::replace;
  const Operand updates = moves ? as_bits(problem.inputs[1]) : problem.inputs[1];
  const Operand output = moves ? as_bits(problem.outputs[0]) : problem.outputs[0];
  const Layout layout = scatter_layout(problem, scatter.from);
  const Dim rivals = positions(updates, layout.groups[1]), count = element_count(updates.shape);
  const auto keys = [&](Step& step) {
    return instance("TargetKeys", {index_list(step, problem, 2, output, scatter.from, layout)});
  };
  // With an empty slice there is nothing to do, and no index is wrong.
  const Dim slice = positions(updates, layout.groups[2]);
  const Sort sort{positions(updates, layout.groups[0]) * min(slice, 1), rivals, rivals, keys, "generic/indexing.cuh"};
  StepList program{{copy_step(problem, 0)}, sort.workspace_bytes()};
  sort.add_steps(problem, program);

  Step step(problem);
  step.pointer(BufferRef::workspace());
  const std::string type =
      instance("Scatter", {step.strided(BufferRef::input(1), updates, layout),
                           step.strided(BufferRef::output(0), followed(output, scatter.from, updates.shape), layout),
                           kCombines[static_cast<size_t>(scatter.combine)]});
  step.numbers({count});
  step.divisors({slice, rivals});
  program.steps.push_back(step.finish("generic/indexing.cuh", type, Step::thread_each(count)));
  return program;
}

std::vector<Tactic> indexing_tactics(const Problem& problem, Symbols symbols, const Target& target) {
  if (!problem.op.is<ops::Gather>() && !problem.op.is<ops::Scatter>()) return {};
  return only_tactic(problem, symbols, target);
}

StepList indexing_program(const Problem& problem, const Tactic& /*tactic*/) {
  return problem.op.is<ops::Gather>() ? gather_program(problem) : scatter_program(problem);
}

}  // namespace

extern const Family indexing_family = step_family<indexing_program>("indexing", indexing_tactics);

}  // namespace camshaft::core::cuda
