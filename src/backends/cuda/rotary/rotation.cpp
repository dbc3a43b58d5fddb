#include "backends/cuda/rotary/rotation.h"

#include <algorithm>
#include <bit>

namespace camshaft::core::cuda {

int Rotation::piece_columns(const ops::Rotary& op, int64_t columns) {
  for (int width = 8; width >= (op.interleaved ? 2 : 1); width /= 2) {
    if (op.rotated % (2 * width) == 0 && columns % (2 * width) == 0) return columns <= 64 * width ? width : 0;
  }
  return 0;
}

std::optional<Rotation> Rotation::of(const Problem& layer, std::span<const Bound> operands) {
  const auto* op = layer.op.as<ops::Rotary>();
  if (op == nullptr) return std::nullopt;
  operands = operands.first(layer.anchor_inputs);
  const Rotation rotation{*op, {operands.begin(), operands.end()}};
  const bool are_floats = std::ranges::all_of(operands, [](const Bound& each) { return is_common_float(each.dtype); });
  return are_floats && rotation.width() > 0 ? std::optional(rotation) : std::nullopt;
}

int Rotation::row_threads() const {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(columns() / (2 * width()))));
}

Record Rotation::record() const {
  Record record;
  record.constant("kRowThreads", row_threads());
  record.constant("kWidth", width());
  record.constant("kColumns", columns());
  record.constant("kRotated", op.rotated);
  record.constant("kInterleaved", op.interleaved);
  record.constant("kTablesByPair", inputs[1].shape[3] != op.rotated);
  record.constant("kNormalizes", op.normalizes);
  record.constant("kEpsilonBits", std::bit_cast<int32_t>(static_cast<float>(op.epsilon)));
  record.add("cos", tensor(inputs[1]));
  record.add("sin", tensor(inputs[2]));
  record.add("gain", tensor(inputs[op.normalizes ? 3 : 1]));
  return record;
}

}  // namespace camshaft::core::cuda
