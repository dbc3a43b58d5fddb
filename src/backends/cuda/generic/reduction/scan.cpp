// Cumulative and NonZero.
#include <algorithm>
#include <bit>

#include "backends/cuda/generic/general.h"
#include "base/error.h"
#include "ir/expr_edit.h"
#include "ops/dynamic.h"
#include "ops/reduce.h"

namespace camshaft::core::cuda {
namespace {

Layout layout_of(const Problem& problem) {
  const auto* cumulative = problem.op.as<ops::Cumulative>();
  const Ints axis = {cumulative != nullptr ? cumulative->axis : 0};
  return {{in_memory_order(problem.inputs[0], other_axes(problem.inputs[0], axis)), axis}};
}

Bound reversed(Bound operand, int64_t axis) {
  operand.offset = operand.offset + (operand.shape[axis] - 1) * operand.strides[axis];
  operand.strides[axis] = -operand.strides[axis];
  return operand;
}

/// Adds what the scan reads and writes.
void add_operands(KernelSpec& spec, const Problem& problem) {
  const Layout layout = layout_of(problem);
  const auto* cumulative = problem.op.as<ops::Cumulative>();
  std::vector<Bound> operands = bound_operands(problem);
  spec.define("kProduct", cumulative != nullptr && cumulative->product);
  spec.constant("kFindsTrue", cumulative == nullptr);
  if (cumulative == nullptr) {
    Expr count;
    count.finish(count.cast(count.load(0, DType::boolean), DType::i64));
    spec.add("in", expression(count, Maths::exact, operands, layout));
    spec.add("positions", tensor(operands[1], layout));
    spec.add("count", tensor(operands[2], {}));
    return;
  }
  for (Bound& operand : operands) operand = cumulative->reverse ? reversed(operand, cumulative->axis) : operand;
  spec.constant("kExclusive", cumulative->exclusive);
  spec.add("in", expression(bare_load(0, operands[0].dtype), Maths::exact, operands, layout));
  add_result(spec, Epilogue::of(problem, operands), layout);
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
    const int64_t lanes = elements <= 64 || rows * 32 > threads ? 32 : kGeneralThreads;
    const int64_t parts = std::min(elements / (kLeastToShare * lanes), threads / (rows * lanes));
    return {lanes, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(parts, 1))))};
  }
  bool may_split() const { return length.upper() >= 2 * kLeastToShare * kGeneralThreads; }

  static constexpr int64_t kLeastToShare = 8;
  Dim count, length;
  bool are_neighbours;
};

KernelSpecs scan_specs(const Problem& problem, const Tactic& /*tactic*/, const Target& target) {
  const Rows rows(problem);
  const auto split = [rows, multiprocessors = target.multiprocessors](Symbols symbols) {
    return rows.balanced(symbols, multiprocessors);
  };
  const Number lanes([=](Symbols symbols) { return split(symbols).lanes; });
  const Number parts([=](Symbols symbols) { return split(symbols).parts; });
  const Number teams([=](Symbols symbols) { return rows.count.eval(symbols) * parts(symbols); });
  const Number blocks([=](Symbols symbols) { return ceil_div(teams(symbols) * lanes(symbols), kGeneralThreads); });
  const Number part_length(
      [=](Symbols symbols) { return round_up(ceil_div(rows.length.eval(symbols), parts(symbols)), lanes(symbols)); });
  const auto spec_for = [&](bool totals_only) {
    KernelSpec spec = general_spec("generic/reduction/scan.cuh", IndexRange(problem).is_always_narrow(), blocks);
    spec.define("kFixedLanes", rows.is_static() ? lanes({}) : 0);
    spec.define("kTotalsOnly", totals_only);
    add_operands(spec, problem);
    spec.pointer("totals", "void", BufferRef::workspace());
    spec.integer("rows", rows.count);
    spec.integer("length", rows.length);
    spec.integer("part_length", part_length);
    spec.integer("lanes", lanes);
    spec.divisor("parts", parts);
    return spec;
  };
  const bool may_split = rows.is_static() ? parts({}) > 1 : rows.may_split();
  if (!may_split) return {spec_for(false)};
  KernelSpec totals = spec_for(true);
  totals.launch_only_if(Number([=](Symbols symbols) { return parts(symbols) > 1; }));
  totals.use_workspace(Number([=](Symbols symbols) { return teams(symbols) * 8; }));
  return {totals, spec_for(false)};
}

std::vector<Tactic> scan_tactics(const Problem& problem, Symbols symbols, const Target& target) {
  if (!problem.op.is<ops::Cumulative>() && !problem.op.is<ops::NonZero>()) return {};
  const Rows rows(problem);
  const Split split = rows.balanced(symbols, target.multiprocessors);
  std::vector<Tactic> tactics = only_tactic(problem, symbols, target);
  tactics[0].variant = rows.is_static() ? fmt::format("lanes{}_parts{}", split.lanes, split.parts) : "adaptive";
  return tactics;
}

}  // namespace

extern const Family scan_family = {"scan", scan_tactics, scan_specs};

}  // namespace camshaft::core::cuda
