// Weights that files hold as small integers, in blocks that each have a scale. They stay packed.
#include "import/onnx/converters/packed_weights.h"

#include <algorithm>
#include <utility>

#include "import/onnx/converters/onnxruntime/prepacked.h"
#include "import/onnx/converters/tables.h"
#include "ops/dequantize.h"

namespace camshaft::core::onnx {
namespace {

/// The first `count` steps of each row of bytes, each in a byte of its own.
Tensor unpacked(const Tensor& bytes, int64_t bits, int64_t count) {
  Ints shape = bytes.shape();
  const int64_t pitch = std::exchange(shape.back(), count);
  Tensor steps(DType::u8, shape);
  const uint8_t* in = bytes.as<uint8_t>().data();
  uint8_t* out = steps.as<uint8_t>().data();
  for (const uint8_t* end = out + steps.size(); out < end; in += pitch) {
    for (int64_t bit = 0; bit < count * bits; bit += bits) *out++ = (in[bit / 8] >> (bit % 8)) & ((1 << bits) - 1);
  }
  return steps;
}

/// Adds `offset` to the steps, and packs them along `axis`, which becomes the last and is padded to `depth`.
Tensor packed(const Tensor& steps, int64_t axis, int64_t depth, int64_t bits, int offset) {
  Ints shape = steps.shape();
  const int64_t count = shape[axis];
  const int64_t inner = dense_strides(shape)[axis];
  shape.erase(shape.begin() + axis);
  const int64_t rows = product(shape);
  shape.push_back(depth * bits / 8);
  Tensor result(DType::u8, shape);
  for (int64_t row = 0; row < rows; ++row) {
    const uint8_t* in = steps.as<uint8_t>().data() + row / inner * inner * count + row % inner;
    uint8_t* out = result.as<uint8_t>().data() + row * shape.back();
    for (int64_t k = 0; k < count; ++k)
      out[k * bits / 8] |= static_cast<uint8_t>(in[k * inner] + offset) << (k * bits % 8);
  }
  return result;
}

int64_t read_bits(Call& c) {
  const int64_t bits = c.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail("weights can be packed into 2, 4 or 8 bits, but not {}", bits);
  return bits;
}

/// The weights, from bytes [..., K * bits / 8] and scales [..., blocks], as ONNX Runtime's operators hold them.
Array dequantize_bytes(Call& c, Array bytes, const Array& scales, Array zero_points, ops::Dequantize op) {
  ops::QuantizedMatMul& format = op.format;
  const int64_t blocks = c.known_size(scales.size(-1), "the number of blocks");
  if (!zero_points && format.bits == 2) zero_points = full(c.b, scales.dtype(), scales.shape(), 2);
  if (zero_points && zero_points.dtype() == DType::u8 && format.bits < 8) {
    const Shape rows = joined(scales.sizes(0, scales.rank() - 1), {ceil_div(blocks * format.bits, 8)});
    zero_points =
        constant(c.b, unpacked(c.known(zero_points, "the zero points").reshaped(eval(rows)), format.bits, blocks));
  }
  if (format.bits == 2) {
    const int64_t depth = c.known_size(bytes.size(-1), "the weights' size") * 4;
    const Tensor steps = unpacked(c.known(bytes, "the weights"), 2, depth);
    format.bits = 4;
    bytes = constant(c.b, packed(steps, bytes.rank() - 1, depth, 4, 0));
  }
  const int64_t whole = blocks * format.group_size * format.bits / 8;
  if (bytes.size(-1) != whole) bytes = bytes.pad(-1, 0, whole - bytes.size(-1));
  if (!zero_points) return bytes.through(op, {scales});
  return bytes.through(op, {scales, zero_points.reshape(scales.shape())});
}

/// Whether `g_idx` leaves each input in the block that it would have without it.
bool keeps_order(Call& c, const Array& g_idx, int64_t blocks, int64_t block_size) {
  const Ints numbers = to_ints(c.known(g_idx, "g_idx"));
  bool is_kept = true;
  for (int64_t k = 0; k < std::ssize(numbers); ++k) {
    if (numbers[k] < 0 || numbers[k] >= blocks) fail("g_idx holds {}, but there are {} blocks", numbers[k], blocks);
    is_kept = is_kept && numbers[k] == k / block_size;
  }
  return is_kept;
}

Results matmul_by_blocks(Call& c) {
  const int64_t columns = c.positive("N");
  const int64_t depth = c.positive("K");
  const int64_t level = c.integer("accuracy_level", 0);
  const int64_t activation_bits = level == 4 ? 8 : level == 2 || level == 3 ? 16 : 0;
  const ops::Dequantize op{{read_bits(c), c.positive("block_size"), activation_bits}, c[0].dtype()};
  const int64_t blocks = ceil_div(depth, op.format.group_size);
  const int64_t block_bytes = op.format.group_size / (8 / op.format.bits);
  Array bytes = c[1].reshape({columns, Dim(blocks) * block_bytes});
  const int64_t layout = c.integer("weight_prepacked", 0);
  if (layout < 0 || layout > 2) fail("weight_prepacked must be 0, 1 or 2, but is {}", layout);
  if (layout != 0)
    bytes = constant(c.b, without_prepacking(c.known(bytes, "prepacked weights"), op.format.bits, layout == 1));
  const Array scales = c[2].reshape({columns, blocks});
  Array weights;
  if (c.has_elements(4) && !keeps_order(c, c[4], blocks, op.format.group_size)) {
    const auto read = [&](const Array& steps, const Array& zero_points) {
      return dequantize_bytes(c, steps, full(c.b, scales.dtype(), scales.shape(), 1), zero_points, op).wide();
    };
    const Array steps = read(bytes, full(c.b, scales.dtype(), scales.shape(), 0)).slice(1, 0, depth);
    const Array order = c[4].slice(0, 0, depth);
    const Array offsets = read(full(c.b, DType::u8, bytes.shape(), 0), c.optional(3));
    weights = (steps + offsets.take(order * op.format.group_size, 1)) * scales.wide().take(order, 1);
    weights = weights.cast(op.to);
  } else {
    weights = dequantize_bytes(c, bytes, scales, c.optional(3), op).slice(1, 0, depth);
  }
  return biased(matmul(c[0], weights.transpose({1, 0})), c.optional(5));
}

Array dequantized_table(Call& c) {
  const Array data = c[0];
  const int64_t axis = data.axis(c.integer("quantize_axis", 1));
  const int64_t block = c.positive("block_size", 128);
  const int64_t bits = read_bits(c);
  const Array scales = c[2].require_rank("scales", data.rank());
  if (c.item(0).packed_bits != 0 || data.dtype() != DType::u8) {
    const std::optional<Array> table = dequantize_blocks(c.item(0), scales, c.optional(3), axis, block, scales.dtype());
    if (!table) fail("data must be a constant of 4- or 8-bit integers, with a scale for each block");
    return *table;
  }
  if (axis != data.rank() - 1) fail("uint8 data must be quantised along its last axis");
  const Dim depth = data.size(-1) * (8 / bits);
  require_equal(c.b, scales.size(-1), ceil_div(depth, Dim(block)), "the number of blocks");
  return dequantize_bytes(c, data, scales, c.optional(3), {{bits, block}, scales.dtype()}).slice(-1, 0, depth);
}

/// An index that is out of range gives zeros.
Results gather_blocks(Call& c) {
  const Array table = dequantized_table(c);
  const int64_t axis = table.axis(c.integer("gather_axis", 0));
  const Dim& size = table.size(axis);
  const Dim lowest = -size;
  const Array is_inside = (c[1] >= lowest) & (c[1] < size);
  const Array rows = table.take(where(is_inside, c[1], 0), axis);
  return where(is_inside.reshape(joined(c[1].shape(), Shape(table.rank() - axis - 1, 1))), rows, 0);
}

constexpr Entry kTable[] = {
    {"com.microsoft.GatherBlockQuantized", gather_blocks},
    {"com.microsoft.MatMulNBits", matmul_by_blocks},
};

}  // namespace

std::optional<Array> dequantize_blocks(const Item& steps, const Array& scales, const Array& zero_points, int64_t axis,
                                       int64_t block, DType dtype) {
  const Array& x = steps.arrays[0];
  GraphBuilder& b = x.builder();
  const bool is_signed = x.dtype() == DType::i8;
  if ((!is_signed && x.dtype() != DType::u8) || !is_static(x.shape()) || x.count() == 0) return std::nullopt;
  Shape blocks = x.shape();
  blocks[axis] = ceil_div(blocks[axis], Dim(block));
  const bool has_usual_scales =
      scales.shape() == blocks && widened(scales.dtype()) == DType::f32 && size_of(scales.dtype()) > 1;
  if (!has_usual_scales || (zero_points && (zero_points.shape() != blocks || zero_points.dtype() != x.dtype())))
    return std::nullopt;
  const std::optional<Tensor> known = b.evaluate(x.value());
  const std::optional<Tensor> zeros = zero_points ? b.evaluate(zero_points.value()) : Tensor(x.dtype(), eval(blocks));
  if (!known || !zeros) return std::nullopt;

  const int64_t group_size = std::min(block, x.size(axis).value());
  const ops::QuantizedMatMul format{steps.packed_bits != 0 && group_size % 2 == 0 ? 4 : 8, group_size};
  const int offset = is_signed ? static_cast<int>(format.default_zero_point()) : 0;
  const int64_t groups = blocks[axis].value();
  const Array bytes = constant(b, packed(*known, axis, groups * group_size, format.bits, offset));
  const std::optional<Tensor> dense_scales = b.evaluate(scales.move_axis(axis, -1).value());
  Arrays others = {dense_scales ? constant(b, *dense_scales) : scales.move_axis(axis, -1)};
  const Tensor centres = packed(*zeros, axis, groups, 8, offset);
  if (std::ranges::count(centres.as<uint8_t>(), format.default_zero_point()) != centres.size())
    others.push_back(constant(b, centres));
  return bytes.through(ops::Dequantize{format, dtype}, others).slice(-1, 0, x.size(axis)).move_axis(-1, axis);
}

Table packed_weight_table() { return kTable; }

}  // namespace camshaft::core::onnx
