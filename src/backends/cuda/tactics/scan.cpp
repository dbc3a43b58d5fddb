// Cumulative and NonZero.
#include <algorithm>
#include <bit>

#include "backends/cuda/tactics/program.h"
#include "base/error.h"
#include "ops/dynamic.h"
#include "ops/reduce.h"

namespace camshaft::core::cuda {
namespace {

enum Knob { kLanes, kParts };

Layout layout_of(const Problem& problem) {
  const auto* cumulative = problem.op.as<ops::Cumulative>();
  const Ints axis = {cumulative != nullptr ? cumulative->axis : 0};
  return {{in_memory_order(problem.inputs[0], other_axes(problem.inputs[0], axis)), axis}};
}

Operand reversed(Operand operand, int64_t axis) {
  operand.offset = operand.offset + (operand.shape[axis] - 1) * operand.strides[axis];
  operand.strides[axis] = -operand.strides[axis];
  return operand;
}

/// Adds the members `in` and `out` of a `Scan`, and gives its first three template arguments.
std::vector<std::string> scan_ends(Step& step, Problem problem, const Layout& layout) {
  Operand &input = problem.inputs[0], &output = problem.outputs[0];
  const auto* cumulative = problem.op.as<ops::Cumulative>();
  if (cumulative == nullptr) {
    Expr count;
    count.finish(count.cast(count.load(0, DType::boolean), DType::i64));
    return {step.formula(count, problem.inputs, layout, output.dtype),
            instance("TruePositions", {step.strided(Buffer::output(0), output, layout),
                                       step.strided(Buffer::output(1), problem.outputs[1], {})}),
            flag(false)};
  }
  if (cumulative->reverse) {
    input = reversed(input, cumulative->axis);
    output = reversed(output, cumulative->axis);
  }
  return {step.formula(bare_load(0, input.dtype), problem.inputs, layout, output.dtype),
          instance("RunningTotals", {step.sink(problem, layout), flag(cumulative->exclusive)}),
          flag(cumulative->product)};
}

Program scan_program(const Problem& problem, const Tactic& tactic) {
  const int lanes = tactic.knobs[kLanes], parts = tactic.knobs[kParts];
  const Layout layout = layout_of(problem);
  const Dim rows = positions(problem.inputs[0], layout.groups[0]),
            length = positions(problem.inputs[0], layout.groups[1]);
  Program program{{}, parts > 1 ? rows * parts * 8 : Dim(0)};
  for (const bool totals_only : {true, false}) {
    if (totals_only && parts == 1) continue;
    Step step(problem);
    step.counts_to(rows * parts);
    std::vector<std::string> arguments = scan_ends(step, problem, layout);
    arguments.insert(arguments.end(), {text(Step::kThreads), text(lanes), flag(totals_only)});
    step.pointer(Buffer::workspace());
    step.numbers({rows, length, ceil_div(length, Dim(parts * lanes)) * lanes});
    step.divisors({parts});
    program.steps.push_back(
        step.finish("scan.cuh", instance("Scan", arguments), Step::thread_each(rows * parts * lanes)));
  }
  return program;
}

std::vector<Tactic> scan_tactics(const Problem& problem, Symbols symbols, const Target& target) {
  if (!problem.op.is<ops::Cumulative>() && !problem.op.is<ops::NonZero>()) return {};
  const Operand& input = problem.inputs[0];
  const Layout layout = layout_of(problem);
  const int64_t rows = std::max<int64_t>(positions(input, layout.groups[0]).eval(symbols), 1);
  const int64_t length = positions(input, layout.groups[1]).eval(symbols);
  const int64_t threads = int64_t{1024} * target.multiprocessors;
  const bool thread_each =
      positions(input, layout.groups[1]).upper() <= 8 || (has_fastest_axis(input, layout.groups[0]) && rows > length);
  const int lanes = thread_each ? 1 : length <= 64 || rows * 32 > threads ? 32 : Step::kThreads;
  const int64_t most_parts = std::min(length / (int64_t{8} * lanes), threads / (rows * lanes));
  const int parts =
      thread_each ? 1 : static_cast<int>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(most_parts, 1))));
  std::vector<Tactic> tactics = only_tactic(problem, symbols, target);
  tactics[0].variant = fmt::format("lanes{}_parts{}", lanes, parts);
  tactics[0].knobs = {lanes, parts};
  return tactics;
}

}  // namespace

extern const Family scan_family = program_family<scan_program>("scan", scan_tactics);

}  // namespace camshaft::core::cuda
