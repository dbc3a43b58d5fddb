#include "backends/cuda/quantized/scale_table.h"

#include <algorithm>
#include <numeric>

namespace camshaft::core::cuda {
namespace {

constexpr int kShortestUnit = 16;

int unit_of(int64_t group_size, int64_t depth, int chunk_depth) {
  return group_size == depth ? chunk_depth : static_cast<int>(std::gcd(group_size, chunk_depth));
}

/// Writes `values`, [column, group], into each chunk's record from byte `start` on.
template <class Entry>
void arrange(const ScaleTable& table, const Tensor& values, int64_t start, std::byte* records) {
  const int64_t columns = values.shape()[0], groups = values.shape()[1];
  const int64_t unit = table.unit(), units = table.chunk_depth() / unit;
  const int64_t tile_bytes = table.tile_bytes(), chunk_bytes = table.chunk_bytes();
  // For each unit of a column: its group, and its place among the entries of the column's tile.
  std::vector<std::pair<int64_t, int64_t>> places;
  for (int64_t i = 0; i * unit < table.depth; ++i)
    places.emplace_back(i * unit / table.group_size, i / units * chunk_bytes / int64_t{sizeof(Entry)} + i % units * 2);
  for (int64_t column = 0; column < columns; ++column) {
    const Entry* const from = static_cast<const Entry*>(values.data()) + column * groups;
    Entry* const to = reinterpret_cast<Entry*>(records + column / kChunkColumns * tile_bytes + start) +
                      column % 8 * units * 2 + column % kChunkColumns / 8;
    for (const auto& [group, place] : places) to[place] = from[group];
  }
}

void arrange(const ScaleTable& table, const Bound& part, Constants constants, int64_t start, std::byte* records) {
  const Tensor values = gather_constant(part, constants, {0, 1});
  if (size_of(part.dtype) == 1) arrange<uint8_t>(table, values, start, records);
  if (size_of(part.dtype) == 2) arrange<uint16_t>(table, values, start, records);
  if (size_of(part.dtype) == 4) arrange<uint32_t>(table, values, start, records);
}

int part_bytes(const ScaleTable& table, const Bound& part) {
  return kChunkColumns * table.chunk_depth() / table.unit() * static_cast<int>(size_of(part.dtype));
}

}  // namespace

bool ScaleTable::suits(const ops::QuantizedMatMul& op, int64_t depth) {
  return depth > 0 && depth * op.bits % 128 == 0 &&
         unit_of(op.group_size, depth, static_cast<int>(kChunkRowBytes * 8 / op.bits)) >= kShortestUnit;
}

std::optional<ScaleTable> ScaleTable::of(const Problem& layer, std::span<const Bound> operands) {
  const auto* op = layer.op.as<ops::QuantizedMatMul>();
  if (op == nullptr || !std::ranges::all_of(operands.subspan(1, layer.anchor_inputs - 1), is_packable))
    return std::nullopt;
  const int64_t depth = operands[1].shape[1].value() * 8 / op->bits;
  if (!suits(*op, depth)) return std::nullopt;
  const std::optional<Bound> zero_points = layer.anchor_inputs > 3 ? std::optional(operands[3]) : std::nullopt;
  return ScaleTable{static_cast<int>(op->bits), op->group_size, depth, operands[2], zero_points};
}

int ScaleTable::unit() const { return unit_of(group_size, depth, chunk_depth()); }

int ScaleTable::chunk_bytes() const {
  return part_bytes(*this, scales) + (zero_points ? part_bytes(*this, *zero_points) : 0);
}

bool ScaleTable::has_format_of(const ScaleTable& other) const {
  return bits == other.bits && unit() == other.unit() && scales.dtype == other.scales.dtype &&
         chunk_bytes() == other.chunk_bytes();
}

void ScaleTable::declare(KernelSpec& spec) const {
  spec.define("kBits", bits);
  spec.define("kUnit", unit());
  spec.define("kHasZeroPoints", zero_points.has_value());
  spec.define_type("Scale", scales.dtype);
  spec.define_type("ZeroPoint", zero_points ? zero_points->dtype : DType::u8);
}

BufferRef ScaleTable::pack(KernelSpec& spec) const {
  return spec.pack_shared([table = *this](Constants constants, Symbols, Bytes& packed) {
    packed.resize(ceil_div(table.scales.shape[0].value(), kChunkColumns) * table.tile_bytes());
    arrange(table, table.scales, constants, 0, packed.data());
    if (table.zero_points)
      arrange(table, *table.zero_points, constants, part_bytes(table, table.scales), packed.data());
  });
}

}  // namespace camshaft::core::cuda
