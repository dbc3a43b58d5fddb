// Reduce, ArgReduce, Softmax and Norm along any axes, and GEMV, which is a sum along K.
#include <algorithm>
#include <bit>

#include "backends/cuda/generic/general.h"
#include "base/error.h"
#include "ir/expr_edit.h"
#include "ops/matmul.h"
#include "ops/reduce.h"

namespace camshaft::core::cuda {
namespace {

/// The size of the largest struct in statistics.cuh.
constexpr int64_t kStatisticBytes = 24;

/// Which struct of statistics.cuh an op accumulates, and along which axes.
struct Statistic {
  std::string name;
  std::string arguments;  ///< The template's, after the element type.
  Ints axes;
  bool maps = false;
  double epsilon = 0;
};

std::optional<Statistic> statistic_of(const Problem& problem) {
  if (const auto* op = problem.op.as<ops::Reduce>()) {
    constexpr const char* kKinds[] = {"kSum", "kMean", "kProduct", "kMin", "kMax"};
    return Statistic{"Fold", kKinds[static_cast<size_t>(op->kind)], op->axes};
  }
  if (const auto* op = problem.op.as<ops::ArgReduce>()) {
    return Statistic{"Extreme", fmt::format("{}, {}", op->largest, op->last), {op->axis}};
  }
  if (const auto* op = problem.op.as<ops::Softmax>()) {
    const bool fast = maths_for(problem.outputs[0].dtype) == Maths::fast;
    return Statistic{"Exponentials", fmt::format("{}, {}", op->log, fast), op->axes, true};
  }
  if (const auto* op = problem.op.as<ops::Norm>())
    return Statistic{"Moments", fmt::format("{}", op->center), op->axes, true, op->epsilon};
  return std::nullopt;
}

/// Rows and their elements, each in the input's memory order, with vectors along whichever is contiguous.
Layout layout_of(const Operand& input, const Statistic& statistic, int width) {
  const Ints kept = other_axes(input, statistic.axes);
  return {{in_memory_order(input, kept), in_memory_order(input, statistic.axes)},
          has_fastest_axis(input, kept) ? 0u : 1u,
          width};
}

struct Knobs {
  int width;
  /// Zero where each launch splits the rows for itself.
  int lanes, parts;
  /// The input whose order in memory the threads follow.
  int lead;
};

/// A MatMul as a Reduce over the K of [..., M, K, N], with a prologue that multiplies. Other layers stay as they are.
Problem as_reduction(Problem problem) {
  if (!problem.op.is<ops::MatMul>()) return problem;
  const size_t k_axis = problem.outputs[0].rank() - 1;
  Operand &left = problem.inputs[0], &right = problem.inputs[1];
  insert_axis(left, k_axis + 1, right.shape.back());
  insert_axis(right, k_axis - 1, left.shape[k_axis - 1]);
  for (Operand& operand : std::span(problem.inputs).subspan(2)) insert_axis(operand, k_axis, 1);
  insert_axis(problem.outputs[0], k_axis, 1);
  Expr& product = problem.prologue;
  const Reg first = product.load(0, left.dtype);
  product.finish(product.apply(Opcode::mul, first, product.load(1, right.dtype)));
  problem.op = ops::Reduce{ops::Reduce::Kind::sum, {static_cast<int64_t>(k_axis)}};
  return problem;
}

int power_of_two(int64_t value, int64_t least, int64_t most) {
  return static_cast<int>(std::bit_floor(static_cast<uint64_t>(std::clamp(value, least, most))));
}

/// Each row is shared among `parts` blocks, and among `lanes` threads in each.
struct Split {
  int lanes, parts;
};

/// The rows of a reduction, counted in the vectors that a thread reads.
struct Rows {
  Rows(const Operand& input, const Layout& layout)
      : across(layout.along == 0),
        width(layout.width),
        count(floor_div(positions(input, layout.groups[0]), across ? width : 1)),
        length(floor_div(positions(input, layout.groups[1]), across ? 1 : width)) {}

  /// How many threads must read neighbouring memory for their loads to coalesce.
  int64_t coalescing_lanes() const { return 32 / power_of_two(width, 1, 4); }
  int64_t most_lanes() const { return across ? kGeneralThreads / coalescing_lanes() : kGeneralThreads; }

  /// About enough threads to fill the GPU, each with at least a few vectors to read.
  Split balanced(Symbols symbols, int multiprocessors) const {
    const int64_t rows = std::max<int64_t>(count.eval(symbols), 1);
    const int64_t vectors = length.eval(symbols);
    const int64_t sharers = ceil_div(int64_t{1024} * multiprocessors, rows);
    const int64_t least = across ? power_of_two(kGeneralThreads / rows, 1, kGeneralThreads)
                                 : power_of_two(vectors, 1, coalescing_lanes());
    const int lanes = power_of_two(std::min(sharers, vectors / 2), least, std::max(most_lanes(), least));
    if (vectors <= kLeastToSplit * lanes) return {lanes, 1};
    return {lanes, power_of_two(std::min(sharers, vectors / 4) / lanes, 1, 512)};
  }
  bool may_split() const { return length.upper() > kLeastToSplit * most_lanes(); }

  /// Vectors for each thread, below which a second launch costs more than it saves.
  static constexpr int64_t kLeastToSplit = 16;
  bool across;
  int width;
  Dim count, length;
};

KernelSpecs reduction_specs(const Problem& original, const Tactic& tactic, const Target& target) {
  constexpr int64_t kLongestPlainRun = 256;
  const Problem problem = as_reduction(original);
  const auto knobs = knobs_of<Knobs>(tactic);
  const Statistic statistic = statistic_of(problem).value();
  const Operand& input = problem.inputs[knobs.lead];
  const Layout layout = layout_of(input, statistic, knobs.width);
  const Rows rows(input, layout);
  const Dim row_count = positions(input, layout.groups[0]);
  const Expr prologue = problem.prologue.empty() ? bare_load(0, input.dtype) : problem.prologue;
  const bool may_split = knobs.lanes > 0 ? knobs.parts > 1 : rows.may_split();
  const auto split = [rows, knobs, multiprocessors = target.multiprocessors](Symbols symbols) {
    return knobs.lanes > 0 ? Split{knobs.lanes, knobs.parts} : rows.balanced(symbols, multiprocessors);
  };
  const Number partials([=](Symbols symbols) { return split(symbols).parts; });

  const auto spec_for = [&](bool merges) {
    const Number parts = merges && !statistic.maps ? Number(1) : partials;
    const Number blocks([=](Symbols symbols) {
      return ceil_div(rows.count.eval(symbols), kGeneralThreads / split(symbols).lanes) * parts(symbols);
    });
    KernelSpec spec = general_spec("generic/reduction/reduction.cuh", IndexRange(problem).is_always_narrow(), blocks);
    spec.include("generic/reduction/statistics.cuh");
    spec.declare_global(fmt::format("using Statistic = {}<Wide<{}>, {}>;\n", statistic.name, type_name(prologue.type()),
                                    statistic.arguments));
    spec.define("kLanes", knobs.lanes);
    spec.define("kWidth", knobs.width);
    spec.define("kAcross", rows.across);
    spec.define("kLong", rows.length.upper() > kLongestPlainRun * std::max(knobs.lanes * knobs.parts, 1));
    spec.define("kMaySplit", may_split && !merges);
    spec.define("kMerges", merges);
    spec.add("in", expression(prologue, maths_for(problem.outputs[0].dtype), bound_operands(problem), layout));
    add_result(spec, Epilogue::of(problem),
               {layout.groups, layout.along, rows.across || statistic.maps ? knobs.width : 1});
    spec.pointer("partials", "Statistic", BufferRef::workspace());
    spec.integer("rows", row_count);
    spec.integer("length", positions(input, layout.groups[1]));
    spec.integer("partial_count", partials);
    spec.integer("lane_bits",
                 Number([=](Symbols symbols) { return std::countr_zero<unsigned>(split(symbols).lanes); }));
    spec.divisor("parts", parts);
    spec.real("epsilon", statistic.epsilon);
    return spec;
  };
  KernelSpecs specs = {spec_for(false)};
  if (!may_split) return specs;
  KernelSpec& merge = specs.emplace_back(spec_for(true));
  merge.launch_only_if(Number([=](Symbols symbols) { return partials(symbols) > 1; }));
  merge.use_workspace(
      Number([=](Symbols symbols) { return row_count.eval(symbols) * partials(symbols) * kStatisticBytes; }));
  return specs;
}

/// Where a size is dynamic, no one split suits them all, so each launch finds its own.
Tactic balanced(const Problem& problem, const Layout& layout, int lead, bool may_split, Symbols symbols,
                const Target& target) {
  const Rows rows(problem.inputs[0], layout);
  const bool adapts = !rows.count.is_static() || !rows.length.is_static();
  Split split = rows.balanced(symbols, target.multiprocessors);
  if (!may_split && !adapts) split.parts = 1;
  const double waits = static_cast<double>(rows.length.eval(symbols)) / (split.lanes * split.parts) * 0.1;
  const double cost = streaming_cost(problem, symbols, target, layout.width > 1 ? 0.5 : 0.3) + waits +
                      (split.parts > 1 ? kLaunchCost : 0);
  if (adapts) return tactic_with(Knobs{layout.width, 0, 0, lead}, fmt::format("width{}_adaptive", layout.width), cost);
  const std::string suffix = split.parts > 1 ? fmt::format("_split{}", split.parts) : "";
  return tactic_with(Knobs{layout.width, split.lanes, split.parts, lead},
                     fmt::format("width{}_lanes{}{}", layout.width, split.lanes, suffix), cost);
}

/// Adds the tactics that read the widest vectors of input `lead`.
void add_wide(std::vector<Tactic>& tactics, const Problem& problem, int lead, Symbols symbols, const Target& target) {
  const Operand& input = problem.inputs[lead];
  Layout layout = layout_of(input, statistic_of(problem).value(), 1);
  // Shared memory holds a statistic for each element of each thread's vector.
  const DType computed = problem.prologue.empty() ? input.dtype : problem.prologue.type();
  layout.width = widest_vector(
      input, layout, std::min<int>(8, static_cast<int>(16 / std::max(size_of(input.dtype), size_of(computed)))));
  for (const bool may_split : {true, false}) {
    const Tactic tactic = balanced(problem, layout, lead, may_split, symbols, target);
    const auto rules_out = [&](const Tactic& other) {
      return other.variant == tactic.variant || 3 * other.cost < tactic.cost;
    };
    if (std::none_of(tactics.begin(), tactics.end(), rules_out)) tactics.push_back(tactic);
  }
}

std::vector<Tactic> reduction_tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::optional<Statistic> statistic = statistic_of(problem);
  if (!statistic) return {};
  std::vector<Tactic> tactics = {
      balanced(problem, layout_of(problem.inputs[0], *statistic, 1), 0, true, symbols, target)};
  tactics[0].trusted = true;
  add_wide(tactics, problem, 0, symbols, target);
  return tactics;
}

/// GEMV as a reduction. A tiled GEMM would spend nearly all its arithmetic on padding.
std::vector<Tactic> matrix_vector_tactics(const Problem& problem, Symbols symbols, const Target& target) {
  if (!problem.op.is<ops::MatMul>()) return {};
  const Operand &left = problem.inputs[0], &right = problem.inputs[1];
  if (!is_float(left.dtype) || left.dtype != right.dtype) return {};
  const auto rereads = [&](const Operand& matrix) {
    Dim count = 1;
    for (size_t axis = 0; axis < matrix.rank(); ++axis)
      count = count * (matrix.strides[axis] == 0 ? matrix.shape[axis] : 1);
    return count.upper();
  };
  const Problem sum = as_reduction(problem);
  const int lead = rereads(sum.inputs[1]) <= rereads(sum.inputs[0]) ? 1 : 0;
  std::vector<Tactic> tactics;
  if (rereads(sum.inputs[lead]) <= 2) add_wide(tactics, sum, lead, symbols, target);
  return tactics;
}

}  // namespace

extern const Family reduction_family = {"reduction", reduction_tactics, reduction_specs};
extern const Family matrix_vector_family = {"matrix_vector", matrix_vector_tactics, reduction_specs};

}  // namespace camshaft::core::cuda
