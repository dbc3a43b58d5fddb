// Rotary embeddings, with the norm before them (rotary/rotary.cuh).
#include "backends/cuda/rotary/rotary.h"

#include <algorithm>

#include "backends/cuda/family.h"
#include "backends/cuda/operands/padding.h"
#include "backends/cuda/rotary/rotation.h"
#include "base/error.h"

namespace camshaft::core::cuda {
namespace {

constexpr int kThreads = 256;

struct Knobs {
  int repeats;
};

bool keeps_whole(const Op& op, std::span<const Type> inputs, const Target& /*target*/) {
  const auto* rotary = op.as<ops::Rotary>();
  return rotary != nullptr && Rotation::piece_columns(*rotary, inputs[0].shape[3].value()) > 0 &&
         std::ranges::all_of(inputs, [](const Type& type) { return is_common_float(type.dtype); });
}

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  if (!problem.op.is<ops::Rotary>() || !Rotation::of(problem, bound_operands(problem))) return {};
  std::vector<Tactic> tactics = {tactic_with(Knobs{1}, "rows1", streaming_cost(problem, symbols, target, 0.5), true)};
  const auto is_shared = [](const Operand& table) { return table.strides[2] == 0; };
  if (!std::ranges::all_of(std::span(problem.inputs).subspan(1, problem.anchor_inputs - 1), is_shared)) return tactics;
  for (const int repeats : {2, 4}) {
    if (!problem.outputs[0].shape[2].divisible_by(repeats)) continue;
    const double cost = streaming_cost(problem, symbols, target, 0.6 + 0.05 * repeats) + 0.1 * repeats;
    tactics.push_back(tactic_with(Knobs{repeats}, fmt::format("rows{}", repeats), cost));
  }
  return tactics;
}

KernelSpecs specs(const Problem& problem, const Tactic& tactic, const Target& /*target*/) {
  return {rotary_spec(problem, bound_operands(problem), knobs_of<Knobs>(tactic).repeats)};
}

}  // namespace

void add_rotation(KernelSpec& spec, const Problem& layer, const std::vector<Bound>& operands) {
  spec.add("rotation", Rotation::of(layer, operands).value().record());
  spec.add("epilogue", stored_expression(layer.epilogue, operands));
  spec.add("out", tensor(operands.back()));
}

KernelSpec rotary_spec(const Problem& layer, const std::vector<Bound>& operands, int repeats) {
  const Shape& shape = layer.outputs[0].shape;
  KernelSpec spec = four_axes_spec("rotary/rotary.cuh");
  spec.define("kThreads", kThreads);
  spec.define("kRepeats", repeats);
  spec.add("x", tensor(operands[0]));
  add_rotation(spec, layer, operands);
  const Dim runs = floor_div(shape[2], repeats), units = shape[0] * shape[1] * runs;
  spec.size("size1", shape[1]);
  spec.size("runs", runs);
  spec.size("units", units);
  spec.add("padding", padding_record(padding_of(layer, operands), units, tokens_of(layer.outputs[0])));
  const int rows_each = kThreads / Rotation::of(layer, operands).value().row_threads();
  spec.add_stage({"rotary", ceil_div(units, rows_each), kThreads});
  return spec;
}

extern const Family rotary_family = {"rotary", tactics, specs, 1, keeps_whole};

}  // namespace camshaft::core::cuda
