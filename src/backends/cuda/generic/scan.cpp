// Cumulative and NonZero.
#include <algorithm>
#include <bit>

#include "backends/cuda/codegen/step.h"
#include "base/error.h"
#include "ops/dynamic.h"
#include "ops/reduce.h"

namespace camshaft::core::cuda {
namespace {

enum Knob { kMultiprocessors };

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
            instance("TruePositions", {step.strided(BufferRef::output(0), output, layout),
                                       step.strided(BufferRef::output(1), problem.outputs[1], {})}),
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

/// Each row is shared among `parts` teams of `lanes` threads.
struct Split {
  int64_t lanes, parts;
};

struct Rows {
  explicit Rows(const Problem& problem) {
    const Layout layout = layout_of(problem);
    count = positions(problem.inputs[0], layout.groups[0]);
    length = positions(problem.inputs[0], layout.groups[1]);
    are_neighbours = has_fastest_axis(problem.inputs[0], layout.groups[0]);
  }

  bool is_static() const { return count.is_static() && length.is_static(); }

  /// About enough threads to fill the GPU. Dynamic sizes get this anew at each launch.
  Split balanced(Symbols symbols, int multiprocessors) const {
    const int64_t rows = std::max<int64_t>(count.eval(symbols), 1);
    const int64_t elements = length.eval(symbols);
    if (elements <= kLeastToShare || (are_neighbours && rows > elements)) return {1, 1};
    const int64_t threads = int64_t{1024} * multiprocessors;
    const int64_t lanes = elements <= 64 || rows * 32 > threads ? 32 : Step::kThreads;
    const int64_t parts = std::min(elements / (kLeastToShare * lanes), threads / (rows * lanes));
    return {lanes, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(parts, 1))))};
  }
  bool may_split() const { return length.upper() >= 2 * kLeastToShare * Step::kThreads; }

  static constexpr int64_t kLeastToShare = 8;
  Dim count, length;
  bool are_neighbours;
};

StepList scan_program(const Problem& problem, const Tactic& tactic) {
  const Rows rows(problem);
  const int multiprocessors = tactic.knobs[kMultiprocessors];
  const auto split = [=](Symbols symbols) { return rows.balanced(symbols, multiprocessors); };
  const Number lanes([=](Symbols symbols) { return split(symbols).lanes; });
  const Number parts([=](Symbols symbols) { return split(symbols).parts; });
  const Number part_length(
      [=](Symbols symbols) { return round_up(ceil_div(rows.length.eval(symbols), parts(symbols)), lanes(symbols)); });
  const Number workspace(
      [=](Symbols symbols) { return parts(symbols) > 1 ? rows.count.eval(symbols) * parts(symbols) * 8 : 0; });
  StepList program{{}, workspace};
  const bool splits = rows.is_static() ? parts({}) > 1 : rows.may_split();
  for (const bool totals_only : {true, false}) {
    if (totals_only && !splits) continue;
    Step step(problem);
    std::vector<std::string> arguments = scan_ends(step, problem, layout_of(problem));
    arguments.insert(arguments.end(),
                     {text(Step::kThreads), text(rows.is_static() ? lanes({}) : 0), flag(totals_only)});
    step.pointer(BufferRef::workspace());
    step.numbers({rows.count, rows.length, part_length, lanes});
    step.divisors({parts});
    const Number blocks([=](Symbols symbols) -> int64_t {
      if (totals_only && parts(symbols) == 1) return 0;
      return ceil_div(rows.count.eval(symbols) * parts(symbols) * lanes(symbols), Step::kThreads);
    });
    program.steps.push_back(step.finish("generic/scan.cuh", instance("Scan", arguments), {blocks}));
  }
  return program;
}

std::vector<Tactic> scan_tactics(const Problem& problem, Symbols symbols, const Target& target) {
  if (!problem.op.is<ops::Cumulative>() && !problem.op.is<ops::NonZero>()) return {};
  const Rows rows(problem);
  const Split split = rows.balanced(symbols, target.multiprocessors);
  std::vector<Tactic> tactics = only_tactic(problem, symbols, target);
  tactics[0].variant = rows.is_static() ? fmt::format("lanes{}_parts{}", split.lanes, split.parts) : "adaptive";
  tactics[0].knobs = {target.multiprocessors};
  return tactics;
}

}  // namespace

extern const Family scan_family = step_family<scan_program>("scan", scan_tactics);

}  // namespace camshaft::core::cuda
