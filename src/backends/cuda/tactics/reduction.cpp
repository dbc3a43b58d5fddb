// Reduce, ArgReduce, Softmax and Norm along any axes.
#include <algorithm>
#include <bit>

#include "backends/cuda/print_expr.h"
#include "backends/cuda/tactics/program.h"
#include "base/error.h"
#include "ops/reduce.h"

namespace camshaft::core::cuda {
namespace {

/// No statistic is larger.
constexpr int64_t kStatisticBytes = 24;

/// What an op gathers along which axes. See kernels/reduction.cuh.
struct Statistic {
  std::string name;
  std::vector<std::string> arguments;  ///< After the element type.
  Ints axes;
  bool maps = false;
  double epsilon = 0;
};

std::optional<Statistic> statistic_of(const Problem& problem) {
  if (const auto* op = problem.op.as<ops::Reduce>()) {
    constexpr const char* kKinds[] = {"kSum", "kMean", "kProduct", "kMin", "kMax"};
    return Statistic{"Fold", {kKinds[static_cast<size_t>(op->kind)]}, op->axes};
  }
  if (const auto* op = problem.op.as<ops::ArgReduce>()) {
    return Statistic{"Extreme", {flag(op->largest), flag(op->last)}, {op->axis}};
  }
  if (const auto* op = problem.op.as<ops::Softmax>()) {
    const bool fast = maths_for(problem.outputs[0].dtype) == Maths::fast;
    return Statistic{"Exponentials", {flag(op->log), flag(fast)}, op->axes, true};
  }
  if (const auto* op = problem.op.as<ops::Norm>())
    return Statistic{"Moments", {flag(op->center)}, op->axes, true, op->epsilon};
  return std::nullopt;
}

/// Rows and their elements, each in the input's memory order, with vectors along whichever is in line.
Layout layout_of(const Operand& input, const Statistic& statistic, int width) {
  const Ints kept = other_axes(input, statistic.axes);
  return {{in_memory_order(input, kept), in_memory_order(input, statistic.axes)},
          has_fastest_axis(input, kept) ? 0u : 1u,
          width};
}

enum Knob { kWidth, kLanes, kParts };

Step reduction_step(const Problem& problem, Statistic statistic, const Tactic& tactic, const std::string& stage) {
  const Operand& input = problem.inputs[0];
  const int width = tactic.knobs[kWidth], lanes = tactic.knobs[kLanes];
  const int parts = stage == "kSecondOfTwo" && !statistic.maps ? 1 : tactic.knobs[kParts];
  const Layout layout = layout_of(input, statistic, width);
  const bool across = layout.along == 0;
  const Expr prologue = problem.prologue.empty() ? bare_load(0, input.dtype) : problem.prologue;
  statistic.arguments.insert(statistic.arguments.begin(), instance("Wide", {std::string(type_name(prologue.type()))}));
  Step step(problem);
  const std::string type =
      instance("Reduction", {step.formula(prologue, problem.inputs, layout, problem.outputs[0].dtype),
                             step.sink(problem, {layout.groups, layout.along, across || statistic.maps ? width : 1}),
                             instance(statistic.name, statistic.arguments), text(Step::kThreads), text(lanes),
                             text(width), flag(across), stage});
  const Dim rows = positions(input, layout.groups[0]);
  step.pointer(Buffer::workspace());
  step.numbers({rows, positions(input, layout.groups[1]), tactic.knobs[kParts]});
  step.divisors({parts});
  step.real(statistic.epsilon);
  return step.finish("reduction.cuh", type,
                     {ceil_div(rows, Dim(Step::kThreads / lanes * (across ? width : 1))) * parts});
}

Program reduction_program(const Problem& problem, const Tactic& tactic) {
  const Statistic statistic = statistic_of(problem).value();
  if (tactic.knobs[kParts] == 1) return {{reduction_step(problem, statistic, tactic, "kWhole")}};
  const Dim rows = positions(problem.inputs[0], other_axes(problem.inputs[0], statistic.axes));
  return {{reduction_step(problem, statistic, tactic, "kFirstOfTwo"),
           reduction_step(problem, statistic, tactic, "kSecondOfTwo")},
          rows * tactic.knobs[kParts] * kStatisticBytes};
}

int power_of_two(int64_t value, int64_t least, int64_t most) {
  return static_cast<int>(std::bit_floor(static_cast<uint64_t>(std::clamp(value, least, most))));
}

/// The tactic that has about enough threads to fill the GPU, each with at least a few vectors to read.
Tactic balanced(const Problem& problem, const Layout& layout, bool may_split, Symbols symbols, const Target& target) {
  const bool across = layout.along == 0;
  const int64_t rows =
      std::max<int64_t>(positions(problem.inputs[0], layout.groups[0]).eval(symbols) / (across ? layout.width : 1), 1);
  const int64_t length = positions(problem.inputs[0], layout.groups[1]).eval(symbols) / (across ? 1 : layout.width);
  const int64_t sharers = ceil_div(int64_t{1024} * target.multiprocessors, rows);
  // Neighbouring threads must read neighbouring memory: a stretch of one row, or else of several.
  const int64_t in_line = 32 / power_of_two(layout.width, 1, 4);
  const int64_t least =
      across ? power_of_two(Step::kThreads / rows, 1, Step::kThreads) : power_of_two(length, 1, in_line);
  const int64_t most = across ? std::max(Step::kThreads / in_line, least) : Step::kThreads;
  const int lanes = power_of_two(std::min(sharers, length / 2), least, most);
  const int parts = may_split && length > 16 * lanes ? power_of_two(std::min(sharers, length / 4) / lanes, 1, 512) : 1;

  const double waits = static_cast<double>(length) / (lanes * parts) * 0.1;
  return {.variant = fmt::format("width{}_lanes{}{}", layout.width, lanes, parts > 1 ? "_split" + text(parts) : ""),
          .cost = streaming_cost(problem, symbols, target, layout.width > 1 ? 0.5 : 0.3) + waits +
                  (parts > 1 ? kLaunchCost : 0),
          .knobs = {layout.width, lanes, parts}};
}

std::vector<Tactic> reduction_tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::optional<Statistic> statistic = statistic_of(problem);
  if (!statistic) return {};
  const Operand& input = problem.inputs[0];
  Layout layout = layout_of(input, *statistic, 1);
  std::vector<Tactic> tactics = {balanced(problem, layout, true, symbols, target)};
  tactics[0].trusted = true;
  // Shared memory holds a statistic for each element of each thread's vector.
  const DType computed = problem.prologue.empty() ? input.dtype : problem.prologue.type();
  layout.width = widest_vector(
      input, layout, std::min<int>(8, static_cast<int>(16 / std::max(size_of(input.dtype), size_of(computed)))));
  for (const bool may_split : {true, false}) {
    const Tactic tactic = balanced(problem, layout, may_split, symbols, target);
    const auto same = [&](const Tactic& other) { return other.variant == tactic.variant; };
    if (std::none_of(tactics.begin(), tactics.end(), same) && tactic.cost < 3 * tactics[0].cost)
      tactics.push_back(tactic);
  }
  return tactics;
}

}  // namespace

extern const Family reduction_family = program_family<reduction_program>("reduction", reduction_tactics);

}  // namespace camshaft::core::cuda
