// Elementwise layers, copies, and the ops that make a tensor out of sizes.
#include "backends/cuda/generic/pointwise/pointwise.h"

#include <algorithm>
#include <bit>

#include "backends/cuda/operands/padding.h"
#include "base/error.h"
#include "ir/expr_edit.h"
#include "ops/pointwise.h"

namespace camshaft::core::cuda {
namespace {

struct Knobs {
  /// A thread takes `rounds` vectors of `width`, unless there is a tile to transpose.
  int width, rounds, tile_rows, tile_columns;
};

constexpr int kTileElements = 4096;

/// The maths with its axes in the output's memory order. A bare copy moves bits, which keeps NaNs as they are.
Epilogue canonical(Epilogue maths) {
  if (const Instruction only = maths.expr[0]; maths.expr.result() == 0 && only.opcode == Opcode::load) {
    maths.change_views([](Bound& operand) { operand = as_bits(operand); });
    maths.expr = bare_load(only.integer, maths.output.dtype);
  }
  const Ints order = in_memory_order(maths.output, axis_range(0, maths.output.rank()));
  maths.change_views([&](Bound& operand) { operand.set_view(operand.transposed(order)); });
  return maths;
}

Layout flat(const Epilogue& maths, int width) { return {{axis_range(0, maths.output.rank())}, 0, width}; }

int lanes_in_16_bytes(const Operand& operand) { return static_cast<int>(16 / size_of(operand.dtype)); }

/// Enough elements to fill 16 bytes of the narrowest operand, or as many of those as some operand has contiguous.
int best_width(Epilogue maths) {
  const Layout layout = flat(maths, 1);
  int width = 1;
  int most = widest_vector(maths.output, layout, 16);
  maths.change_views([&](const Bound& operand) {
    width = std::max(width, widest_vector(operand, layout, lanes_in_16_bytes(operand)));
    most = std::min(most, 2 * lanes_in_16_bytes(operand));
  });
  return std::min(width, most);
}

KernelSpec flat_spec(const Problem& problem, const Epilogue& maths, int width, int rounds) {
  const Dim count = element_count(maths.output.shape);
  KernelSpec spec = thread_each_spec("generic/pointwise/pointwise.cuh", problem, ceil_div(count, Dim(width * rounds)));
  spec.define("kRounds", rounds);
  add_result(spec, maths, flat(maths, width));
  spec.integer("count", count);
  // The padding is last in memory only if the tokens' axis is outermost there too.
  const std::optional<Bound> padding = problem.outputs[0].is_dense() ? padding_of(problem) : std::nullopt;
  spec.add("padding", padding_record(padding, count, tokens_of(problem.outputs[0])));
  return spec;
}

/// An input that runs along another axis than the output does. The axes up to that one are rows, and the rest columns.
struct TransposedInput {
  int64_t operand;
  Ints rows, columns;
};

std::optional<TransposedInput> find_transposed(const Epilogue& maths) {
  const size_t rank = maths.output.rank();
  for (const int64_t number : loaded_operands(maths.expr)) {
    const Operand& operand = maths.operands[number];
    if (rank < 2 || operand.strides.back() == 0) continue;
    const auto fastest = static_cast<size_t>(in_memory_order(operand, axis_range(0, rank)).back());
    if (fastest + 1 < rank) return TransposedInput{number, axis_range(0, fastest + 1), axis_range(fastest + 1, rank)};
  }
  return std::nullopt;
}

KernelSpec transpose_spec(const Problem& problem, Epilogue maths, const Knobs& knobs) {
  const TransposedInput transposed = find_transposed(maths).value();
  const Bound& input = maths.operands[transposed.operand];
  maths.expr = transformed(maths.expr, [&](Expr& copy, const Instruction& step, Reg) {
    const bool is_transposed = step.opcode == Opcode::load && step.integer == transposed.operand;
    return is_transposed ? std::optional(copy.acc(step.type)) : std::nullopt;
  });
  Layout reading{{transposed.rows, transposed.columns}, 0};
  Layout writing{reading.groups, 1};
  reading.width = widest_vector(input, reading, std::min(lanes_in_16_bytes(input), knobs.tile_rows));
  writing.width = widest_vector(maths.output, writing, std::min(lanes_in_16_bytes(maths.output), knobs.tile_columns));
  const Dim rows = positions(maths.output, transposed.rows);
  const Dim columns = positions(maths.output, transposed.columns);
  const Dim column_tiles = ceil_div(columns, Dim(knobs.tile_columns));
  const Dim tiles = ceil_div(rows, Dim(knobs.tile_rows)) * column_tiles;
  KernelSpec spec = general_spec("generic/pointwise/transpose.cuh", IndexRange(problem).is_always_narrow(), tiles);
  spec.define("kRows", knobs.tile_rows);
  spec.define("kColumns", knobs.tile_columns);
  spec.add("in", tensor(input, reading));
  add_result(spec, maths, writing);
  spec.integer("rows", rows);
  spec.integer("columns", columns);
  spec.divisor("column_tiles", column_tiles);
  return spec;
}

std::vector<Tactic> pointwise_tactics(const Problem& problem, Symbols symbols, const Target& target) {
  if (!problem.is_pointwise() && !problem.op.is<ops::Iota>()) return {};
  const Epilogue maths = canonical(Epilogue::of(problem));
  const std::optional<TransposedInput> transposed = find_transposed(maths);
  const int64_t count = element_count(maths.output.shape).eval(symbols);
  // Several rounds keep more loads in flight, once there are more than enough blocks to fill the GPU.
  const int64_t full = int64_t{16} * kGeneralThreads * target.multiprocessors;
  std::vector<Tactic> tactics;
  const auto add_flat = [&](int width, int rounds, double efficiency) {
    const double cost = streaming_cost(problem, symbols, target, transposed ? efficiency / 3 : efficiency);
    tactics.push_back(
        tactic_with(Knobs{width, rounds}, fmt::format("width{}_rounds{}", width, rounds), cost, width == 1));
  };
  add_flat(1, count > full ? 4 : 1, 0.5);
  if (const int width = best_width(maths); width > 1) add_flat(width, count / width > full ? 2 : 1, 0.85);
  if (!transposed) return tactics;
  const auto columns = static_cast<uint64_t>(positions(maths.output, transposed->columns).eval(symbols));
  const int tile_columns = static_cast<int>(std::bit_ceil(std::clamp<uint64_t>(columns, 8, 64)));
  const int tile_rows = kTileElements / tile_columns;
  const double filled = static_cast<double>(columns + 1) / static_cast<double>(round_up(columns, tile_columns) + 1);
  tactics.push_back(tactic_with(Knobs{0, 0, tile_rows, tile_columns},
                                fmt::format("transposing{}x{}", tile_rows, tile_columns),
                                streaming_cost(problem, symbols, target, 0.7 * filled)));
  return tactics;
}

KernelSpecs pointwise_specs(const Problem& problem, const Tactic& tactic, const Target& /*target*/) {
  const auto knobs = knobs_of<Knobs>(tactic);
  const Epilogue maths = canonical(Epilogue::of(problem));
  if (knobs.tile_rows > 0) return {transpose_spec(problem, maths, knobs)};
  return {flat_spec(problem, maths, knobs.width, knobs.rounds)};
}

std::vector<Tactic> from_dims_tactics(const Problem& problem, Symbols symbols, const Target& target) {
  return problem.op.is<FromDims>() ? only_tactic(problem, symbols, target) : std::vector<Tactic>{};
}

KernelSpecs from_dims_specs(const Problem& problem, const Tactic& /*tactic*/, const Target& /*target*/) {
  constexpr int64_t kMostValues = 128;
  const Shape& values = problem.op.as<FromDims>()->values;
  Epilogue cast{.output = bound_output(problem)};
  cast.expr.finish(cast.expr.cast(cast.expr.acc(DType::i64), cast.output.dtype));
  KernelSpecs specs;
  for (int64_t first = 0; first < std::ssize(values); first += kMostValues) {
    std::vector<Record> literals(std::min(kMostValues, std::ssize(values) - first));
    for (size_t i = 0; i < literals.size(); ++i) literals[i].integer("value", values[first + i]);
    KernelSpec& spec = specs.emplace_back(general_spec("generic/pointwise/write_literals.cuh", true, 1, 1));
    add_result(spec, cast, flat(cast, 1));
    spec.integer("first", first);
    spec.add_array("literals", literals);
  }
  return specs;
}

}  // namespace

KernelSpec pointwise_spec(const Problem& problem, const Epilogue& maths) {
  const Epilogue ordered = canonical(maths);
  return flat_spec(problem, ordered, best_width(ordered), 2);
}

KernelSpec copy_spec(const Problem& problem, size_t input) {
  Epilogue copy = Epilogue::of(problem);
  copy.expr = bare_load(input, copy.output.dtype);
  return pointwise_spec(problem, copy);
}

extern const Family pointwise_family = {"pointwise", pointwise_tactics, pointwise_specs};
extern const Family from_dims_family = {"from_dims", from_dims_tactics, from_dims_specs};

}  // namespace camshaft::core::cuda
