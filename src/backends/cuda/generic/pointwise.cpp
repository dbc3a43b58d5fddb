// Elementwise layers, copies, and the ops that make a tensor out of sizes.
#include "backends/cuda/generic/pointwise.h"

#include <algorithm>
#include <bit>

#include "backends/cuda/codegen/print_expr.h"
#include "base/error.h"
#include "ops/pointwise.h"

namespace camshaft::core::cuda {
namespace {

enum Knob { kWidth, kRounds, kTileRows, kTileColumns };

constexpr int kTileElements = 4096;

/// The layer with its axes in the output's memory order. A bare copy moves bits, which keeps NaNs as they are.
Problem canonical(Problem problem) {
  if (problem.op.is<ops::Iota>()) problem.epilogue = bare_acc(DType::i64);
  Operand& output = problem.outputs[0];
  if (const Instruction only = problem.epilogue[0]; problem.epilogue.result() == 0 && only.opcode == Opcode::load) {
    problem.inputs[only.integer] = as_bits(problem.inputs[only.integer]);
    output = as_bits(output);
    problem.epilogue = bare_load(only.integer, output.dtype);
  }
  const Ints order = in_memory_order(output, axis_range(0, output.rank()));
  for (const int64_t input : loaded_operands(problem.epilogue)) {
    static_cast<View&>(problem.inputs[input]) = problem.inputs[input].transposed(order);
  }
  static_cast<View&>(output) = output.transposed(order);
  return problem;
}

Layout flat(const Problem& problem, int width) { return {{axis_range(0, problem.outputs[0].rank())}, 0, width}; }

int lanes_in_16_bytes(const Operand& operand) { return static_cast<int>(16 / size_of(operand.dtype)); }

/// Enough elements to fill 16 bytes of the narrowest operand, or as many of those as some operand has in line.
int best_width(const Problem& problem) {
  const Operand& output = problem.outputs[0];
  std::vector<const Operand*> operands = {&output};
  for (const int64_t input : loaded_operands(problem.epilogue)) operands.push_back(&problem.inputs[input]);
  const int written = widest_vector(output, flat(problem, 1), 16);
  int width = 1, most = 16;
  for (const Operand* operand : operands) {
    width = std::max(width, widest_vector(*operand, flat(problem, 1), lanes_in_16_bytes(*operand)));
    most = std::min(most, 2 * lanes_in_16_bytes(*operand));
  }
  return std::min({width, most, written});
}

Step flat_step(const Problem& problem, int width, int rounds) {
  Step step(problem);
  const Dim count = element_count(problem.outputs[0].shape);
  const std::string out = step.sink(problem, flat(problem, width));
  step.numbers({count});
  return step.finish("generic/pointwise.cuh", instance("Pointwise", {out, text(Step::kThreads), text(rounds)}),
                     {ceil_div(count, Dim(Step::kThreads * width * rounds))});
}

/// An input that runs along another axis than the output does. The axes up to that one are rows, and the rest columns.
struct Turn {
  size_t input;
  Ints rows, columns;
};

std::optional<Turn> find_turn(const Problem& problem) {
  const size_t rank = problem.outputs[0].rank();
  for (const int64_t input : loaded_operands(problem.epilogue)) {
    const Operand& operand = problem.inputs[input];
    if (rank < 2 || operand.strides.back() == 0) continue;
    const auto fastest = static_cast<size_t>(in_memory_order(operand, axis_range(0, rank)).back());
    if (fastest + 1 < rank)
      return Turn{static_cast<size_t>(input), axis_range(0, fastest + 1), axis_range(fastest + 1, rank)};
  }
  return std::nullopt;
}

Step transposing_step(Problem problem, const Turn& turn, int tile_rows, int tile_columns) {
  const Operand &input = problem.inputs[turn.input], &output = problem.outputs[0];
  Expr epilogue;
  const auto leaf = [&](const Instruction& load) {
    return load.integer == static_cast<int64_t>(turn.input) ? epilogue.acc(load.type) : epilogue.add(load);
  };
  problem.epilogue = epilogue.finish(epilogue.splice(problem.epilogue, leaf));

  Layout reading{{turn.rows, turn.columns}, 0}, writing{{turn.rows, turn.columns}, 1};
  reading.width = widest_vector(input, reading, std::min(lanes_in_16_bytes(input), tile_rows));
  writing.width = widest_vector(output, writing, std::min(lanes_in_16_bytes(output), tile_columns));
  Step step(problem);
  const std::string type =
      instance("Transposing", {step.strided(BufferRef::input(turn.input), input, reading), step.sink(problem, writing),
                               text(Step::kThreads), text(tile_rows), text(tile_columns)});
  const Dim rows = positions(output, turn.rows), columns = positions(output, turn.columns);
  const Dim column_tiles = ceil_div(columns, Dim(tile_columns));
  step.numbers({rows, columns});
  step.divisors({column_tiles});
  return step.finish("generic/pointwise.cuh", type, {ceil_div(rows, Dim(tile_rows)) * column_tiles});
}

std::vector<Tactic> pointwise_tactics(const Problem& original, Symbols symbols, const Target& target) {
  if (!original.is_pointwise() && !original.op.is<ops::Iota>()) return {};
  const Problem problem = canonical(original);
  const std::optional<Turn> turn = find_turn(problem);
  const int64_t count = element_count(problem.outputs[0].shape).eval(symbols);
  // Several rounds keep more loads in flight, once there are more than enough blocks to fill the GPU.
  const int64_t full = int64_t{16} * Step::kThreads * target.multiprocessors;
  std::vector<Tactic> tactics;
  const auto add_flat = [&](int width, int rounds, double efficiency) {
    tactics.push_back({.variant = fmt::format("width{}_rounds{}", width, rounds),
                       .cost = streaming_cost(problem, symbols, target, turn ? efficiency / 3 : efficiency),
                       .trusted = width == 1,
                       .knobs = {width, rounds}});
  };
  add_flat(1, count > full ? 4 : 1, 0.5);
  if (const int width = best_width(problem); width > 1) add_flat(width, count / width > full ? 2 : 1, 0.85);
  if (turn) {
    const auto columns = static_cast<uint64_t>(positions(problem.outputs[0], turn->columns).eval(symbols));
    const int tile_columns = static_cast<int>(std::bit_ceil(std::clamp<uint64_t>(columns, 8, 64)));
    const int tile_rows = kTileElements / tile_columns;
    const double filled = static_cast<double>(columns + 1) / static_cast<double>(round_up(columns, tile_columns) + 1);
    tactics.push_back({.variant = fmt::format("transposing{}x{}", tile_rows, tile_columns),
                       .cost = streaming_cost(problem, symbols, target, 0.7 * filled),
                       .knobs = {0, 0, tile_rows, tile_columns}});
  }
  return tactics;
}

StepList pointwise_program(const Problem& original, const Tactic& tactic) {
  const Problem problem = canonical(original);
  const auto& knobs = tactic.knobs;
  if (const std::optional<Turn> turn = find_turn(problem); turn && knobs[kTileRows] > 0) {
    return {{transposing_step(problem, *turn, knobs[kTileRows], knobs[kTileColumns])}};
  }
  return {{flat_step(problem, knobs[kWidth], knobs[kRounds])}};
}

std::vector<Tactic> from_dims_tactics(const Problem& problem, Symbols symbols, const Target& target) {
  return problem.op.is<FromDims>() ? only_tactic(problem, symbols, target) : std::vector<Tactic>{};
}

StepList from_dims_program(const Problem& problem, const Tactic& /*tactic*/) {
  constexpr int64_t kMostValues = 128;
  const Shape& values = problem.op.as<FromDims>()->values;
  Expr cast;
  cast.finish(cast.cast(cast.acc(DType::i64), problem.outputs[0].dtype));
  StepList program;
  for (int64_t first = 0; first < std::ssize(values); first += kMostValues) {
    const int64_t count = std::min(kMostValues, std::ssize(values) - first);
    Step step(problem);
    const std::string out = step.sink(cast, {}, BufferRef::output(0), problem.outputs[0], flat(problem, 1));
    step.numbers({first});
    for (int64_t i = 0; i < count; ++i) step.numbers({values[first + i]});
    program.steps.push_back(step.finish("generic/pointwise.cuh", instance("Literals", {out, text(count)}), {1, 1}));
  }
  return program;
}

}  // namespace

Step pointwise_step(const Problem& layer) {
  const Problem problem = canonical(layer);
  return flat_step(problem, best_width(problem), 2);
}

Step copy_step(const Problem& problem, size_t input) {
  Problem copy{.inputs = problem.inputs, .outputs = {problem.outputs[0]}};
  copy.epilogue = bare_load(input, copy.outputs[0].dtype);
  return pointwise_step(copy);
}

extern const Family pointwise_family = step_family<pointwise_program>("pointwise", pointwise_tactics);
extern const Family from_dims_family = step_family<from_dims_program>("from_dims", from_dims_tactics);

}  // namespace camshaft::core::cuda
