// Recurrent layers as one persistent kernel (recurrent/recurrent.cuh).
#include "ops/recurrent.h"

#include <algorithm>
#include <bit>

#include "backends/cuda/family.h"
#include "backends/cuda/operands/tensors.h"
#include "base/error.h"

namespace camshaft::core::cuda {
namespace {

using ops::Recurrent;

/// What decides which tilings fit.
struct Sizes {
  int directions, gates, width, element_bytes;

  static Sizes of(const Type& weights) {
    const auto size = [&](size_t axis) { return checked_int(weights.shape[axis].value()); };
    return {size(0), size(1) / size(2), size(2), static_cast<int>(size_of(weights.dtype))};
  }
  bool uses_tensor_cores() const { return element_bytes == 2; }
};

struct Tiling {
  int units, columns, split_warps, row_warps;

  int threads() const { return 32 * split_warps * row_warps; }
};

/// A tiling, with what follows from it.
struct Config : Tiling {
  Sizes sizes;

  int slices() const { return static_cast<int>(ceil_div(sizes.width, units)); }
  int warp_tiles() const { return static_cast<int>(ceil_div(units * sizes.gates, 16 * row_warps)); }
  int column_tiles() const { return static_cast<int>(ceil_div(columns, 8)); }
  int cells() const { return static_cast<int>(ceil_div(units * columns, threads())); }
  int turns() const { return static_cast<int>(ceil_div(sizes.width * sizes.element_bytes, 64 * split_warps)); }
  int state_bytes() const { return slices() * units * sizes.element_bytes; }

  /// The turns whose weights stay in registers. The others are loaded in each step. Negative if it does not fit.
  int held_turns() const {
    const int sums = warp_tiles() * (sizes.uses_tensor_cores() ? 4 * column_tiles() : 2 * columns);
    const int spare = std::min(255, 65536 / threads()) - 40 - sums - cells() * (sizes.gates + 5);
    const int each = warp_tiles() * 8 + column_tiles() * 4;
    if (spare >= turns() * each) return turns();
    return spare < each ? -1 : spare / each - 1;
  }
  /// The size of `Shared` in the kernel.
  int shared_bytes() const {
    const int sums = split_warps * columns * (row_warps * warp_tiles() * 16 + 4) * 4;
    return sums + (slices() == 1 ? columns * static_cast<int>(round_up(state_bytes(), 128) + 64) : 16);
  }
  bool fits(const Target& target) const {
    return held_turns() >= 0 && units <= threads() && slices() <= target.multiprocessors &&
           shared_bytes() <= target.shared_per_block;
  }

  Dim tasks(const Dim& batch) const { return ceil_div(batch, columns) * sizes.directions; }
  /// The blocks of a team wait for each other, so all teams must fit on the GPU at once.
  Dim teams(const Dim& batch, const Target& target) const {
    return slices() == 1 ? tasks(batch) : min(tasks(batch), target.multiprocessors / slices());
  }
};

std::vector<Config> all_configs(const Sizes& sizes, const Target& target) {
  constexpr std::pair<int, int> kWarps[] = {{8, 1}, {4, 2}, {2, 4}, {1, 8}, {4, 1}, {2, 2},
                                            {1, 4}, {8, 2}, {4, 4}, {2, 8}, {1, 16}};
  const int fewest_units = 16 / sizes.element_bytes;
  const int most_units = std::max(fewest_units, static_cast<int>(std::bit_ceil(static_cast<unsigned>(sizes.width))));
  std::vector<Config> all;
  for (int units = fewest_units; units <= std::min(most_units, 512); units *= 2) {
    for (int columns = 1; columns <= (sizes.uses_tensor_cores() ? 32 : 8); columns *= 2) {
      for (const auto& [split_warps, row_warps] : kWarps) {
        const Config config{{units, columns, split_warps, row_warps}, sizes};
        if (config.fits(target)) all.push_back(config);
      }
    }
  }
  return all;
}

/// The clocks of one step of one task.
double step_clocks(const Config& config, const Target& target) {
  const double tiles = config.warp_tiles() * config.split_warps * config.row_warps, columns = config.columns;
  const double streamed = config.turns() - config.held_turns();
  // Each warp waits for the slowest of its pieces, and warps with different rows fetch the same ones.
  const double fetched = config.state_bytes() * columns * config.row_warps;
  const double exchange = config.slices() == 1 ? 60 + fetched / 128 : 900 + config.slices() * 3 + fetched / 24;
  const double each_turn = config.sizes.uses_tensor_cores()
                               ? 2 * config.column_tiles() * target.chip.mma_cycles * tiles + 40
                               : (2.5 * tiles + 4.0 * config.threads() / 32) * columns + 60;
  const double adding_up = tiles * 16 * columns / 12 + 10.0 * config.split_warps;
  const double cells = 200.0 * config.cells() + config.units * columns;
  return exchange + config.turns() * each_turn + streamed * (500 + tiles * 16) + adding_up + cells;
}

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  constexpr double kClocksPerMicrosecond = 1750;
  if (!problem.op.is<Recurrent>()) return {};
  const int64_t steps = problem.outputs[0].shape[0].eval(symbols);
  const int64_t batch = std::max<int64_t>(problem.outputs[0].shape[1].eval(symbols), 1);
  std::vector<Tactic> all;
  for (const Config& config : all_configs(Sizes::of(problem.inputs[Recurrent::kWeights].type()), target)) {
    const int64_t rounds = ceil_div(config.tasks(batch).value(), target.multiprocessors / config.slices());
    const double clocks = static_cast<double>(rounds * (steps + 2)) * step_clocks(config, target);
    const std::string variant =
        fmt::format("{}x{}_w{}x{}", config.units, config.columns, config.split_warps, config.row_warps);
    all.push_back(tactic_with<Tiling>(config, variant, kLaunchCost + clocks / kClocksPerMicrosecond));
  }
  all = cheapest(std::move(all), 6);
  if (!all.empty()) all.front().trusted = true;
  return all;
}

bool keeps_whole(const Op& op, std::span<const Type> inputs, const Target& target) {
  if (!op.is<Recurrent>()) return false;
  const Type& weights = inputs[Recurrent::kWeights];
  const auto is_supported = [](const Type& input) { return is_common_float(input.dtype) || !is_float(input.dtype); };
  if (!std::ranges::all_of(inputs, is_supported)) return false;
  if (!target.has_mma(weights.dtype == DType::f32 ? DType::f16 : weights.dtype)) return false;
  // Past this many products in a step, launches no longer matter, and a GEMM is faster.
  const double most_products = weights.dtype == DType::f32 ? 0x1p30 : 0x1p32;
  const auto batch = static_cast<double>(inputs[Recurrent::kProjected].shape[1].lower());
  return batch * static_cast<double>(element_count(weights.shape).value()) <= most_products &&
         !all_configs(Sizes::of(weights), target).empty();
}

/// Declares a function of the array of a cell's operands. An empty formula gives zero.
void add_formula(KernelSpec& spec, std::string_view name, const Expr& formula) {
  if (formula.empty()) return spec.declare_global(fmt::format("DEVICE f32 {}(const f32*) {{ return 0; }}\n", name));
  std::string arguments;
  for (const int64_t operand : loaded_operands(formula)) arguments += fmt::format(", operands[{}]", operand);
  // A gate's error adds up from step to step, so even FP16 gets exact maths.
  spec.declare_global(print_expr(fmt::format("{}_maths", name), formula, Maths::exact));
  spec.declare_global(
      fmt::format("DEVICE f32 {0}(const f32* operands) {{ return {0}_maths::apply(0{1}); }}\n", name, arguments));
}

void add_operands(KernelSpec& spec, const Problem& problem) {
  const Recurrent& op = *problem.op.as<Recurrent>();
  spec.add("weights", tensor(bound_input(problem, Recurrent::kWeights)));
  spec.add("projected", tensor(bound_input(problem, Recurrent::kProjected)));
  spec.add("parameters", tensor(bound_input(problem, problem.inputs.size() - 1)));
  spec.add("hidden", tensor(bound_input(problem, Recurrent::kHidden)));
  spec.add("all", tensor(bound_output(problem, 0)));
  spec.add("last_hidden", tensor(bound_output(problem, 1)));
  // The kernel names the cell state even where it has no use for it.
  spec.add("cell", tensor(bound_input(problem, op.has_cell() ? Recurrent::kCell : Recurrent::kHidden)));
  spec.add("last_cell", tensor(bound_output(problem, op.has_cell() ? 2 : 1)));
  const std::optional<size_t> lengths = op.lengths_input(problem.inputs.size());
  if (!lengths) return spec.declare("DEVICE int length(int) const { return steps; }\n");
  spec.add("lengths", tensor(bound_input(problem, *lengths)));
  spec.declare(
      "DEVICE int length(int sequence) const {\n"
      "  return int(op_min(op_max(*element(lengths, {0, 0, sequence, 0}), i64(0)), i64(steps)));\n"
      "}\n");
}

KernelSpecs specs(const Problem& problem, const Tactic& tactic, const Target& target) {
  const Recurrent& op = *problem.op.as<Recurrent>();
  const Operand& weights = problem.inputs[Recurrent::kWeights];
  const Config config{knobs_of<Tiling>(tactic), Sizes::of(weights.type())};
  const Dim &steps = problem.outputs[0].shape[0], &batch = problem.outputs[0].shape[1];
  KernelSpec spec("recurrent/recurrent.cuh", "operands/four_axes.cuh");
  spec.define_type("Element", weights.dtype);
  spec.define("kDirections", config.sizes.directions);
  spec.define("kGates", config.sizes.gates);
  spec.define("kWidth", config.sizes.width);
  spec.define("kParameters", problem.inputs.back().shape[1].value());
  spec.define("kReverse", op.reverse);
  spec.define("kHasCell", op.has_cell());
  spec.define("kUnits", config.units);
  spec.define("kColumns", config.columns);
  spec.define("kSlices", config.slices());
  spec.define("kSplitWarps", config.split_warps);
  spec.define("kRowWarps", config.row_warps);
  spec.define("kWarpTiles", config.warp_tiles());
  spec.define("kTurns", config.turns());
  spec.define("kHeldTurns", config.held_turns());
  add_formula(spec, "next_cell", op.next_cell);
  add_formula(spec, "next_hidden", op.next_hidden);
  spec.size("steps", steps);
  spec.size("batch", batch);
  spec.pointer("exchange", "u32", BufferRef::workspace());
  add_operands(spec, problem);

  const bool has_teams = config.slices() > 1;
  if (has_teams) {
    const Dim bytes = steps * batch * config.sizes.directions * config.state_bytes();
    spec.use_workspace(bytes);
    const Dim blocks = min(ceil_div(bytes, 16 * config.threads()), 4 * target.multiprocessors);
    spec.add_stage({"clear_exchange", blocks, config.threads()});
  }
  spec.add_stage({.function = "recurrent",
                  .blocks = config.teams(batch, target) * config.slices(),
                  .threads = config.threads(),
                  .shared_bytes = config.shared_bytes(),
                  .is_cooperative = has_teams});
  return {spec};
}

}  // namespace

extern const Family recurrent_family = {"recurrent", tactics, specs, 1, keeps_whole};

}  // namespace camshaft::core::cuda
