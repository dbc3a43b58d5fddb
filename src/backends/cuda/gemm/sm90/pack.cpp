#include "backends/cuda/gemm/sm90/pack.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "backends/cuda/primitives/split_fp32.cuh"
#include "base/huge_pages.h"

namespace camshaft::core::cuda::wgmma {
namespace {

std::byte* append_zeros(Bytes& packed, int64_t bytes) {
  const size_t start = packed.size(), end = start + static_cast<size_t>(round_up(bytes, 256));
  packed.reserve(end);
  prefer_huge_pages(packed.data(), end);
  packed.resize(end);
  return packed.data() + start;
}

/// The offset of each position on some axes of `view`, in row-major order.
Ints offsets_along(const View& view, std::span<const size_t> axes) {
  Ints offsets = {0};
  for (const size_t axis : axes) {
    Ints finer;
    const int64_t size = view.shape[axis].value(), stride = view.strides[axis].value();
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < size; ++i) finer.push_back(offset + i * stride);
    }
    offsets = std::move(finer);
  }
  return offsets;
}

template <class T>
T unchanged(T bits) {
  return bits;
}

/// Tensor cores truncate FP32 to TF32, which biases every sum towards zero. Adding half of TF32's last bit rounds it.
uint32_t rounded_to_tf32(uint32_t single) {
  constexpr uint32_t kExponent = 0x7f800000;
  return ((single + kHalfOfTf32Step) & kExponent) == kExponent || (single & kExponent) == kExponent
             ? single
             : single + kHalfOfTf32Step;
}

float high_part(float x) {
  const float finite = std::isnan(x) ? 0 : std::clamp(x, -kLargestTf32, kLargestTf32);
  return std::bit_cast<float>((std::bit_cast<uint32_t>(finite) + kHalfOfTf32Step) & kTf32Bits);
}
float low_part(float x) { return (x - high_part(x)) * kLowPartScale; }

/// One source's weights, as lists of offsets.
struct WeightTable {
  /// So few columns are read side by side that the cache holds their rows from one step to the next.
  static constexpr size_t kBlockColumns = 32;

  const void* data = nullptr;
  int run = 2;
  bool is_k_contiguous = false;
  Ints batches, columns, taps, k_offsets;
  /// For each column, where its group's channels start among those that its tile loads.
  Ints starts;

  WeightTable(const Bound& weights, const InputAccess& access, const OutputAccess& output, Constants constants)
      : run(output.run) {
    data = address(constants[weights.buffer.index]->data(), weights, {});
    const size_t column = weights.rank() - 4;
    std::vector<size_t> axes(column);
    for (size_t axis = 0; axis < column; ++axis) axes[axis] = axis;
    batches = offsets_along(weights, axes);
    columns = offsets_along(weights, std::array{column});
    axes.clear();
    for (const size_t axis : access.k_order) axes.push_back(column + 1 + axis);
    const size_t tap_axes = access.copy == InputAccess::Copy::unfolded ? 0 : 2;
    taps = offsets_along(weights, std::span(axes).first(tap_axes));
    k_offsets = offsets_along(weights, std::span(axes).subspan(tap_axes));
    is_k_contiguous = k_offsets == axis_range(0, k_offsets.size());
    starts.resize(columns.size());
  }

  /// Writes one step for a block of columns: a row for each, with its 16-byte pieces swizzled as TMA would leave them.
  template <class T, T (*kConvert)(T) = unchanged<T>>
  void pack_step(size_t first_column, int64_t offset, int64_t first, int row_bytes, std::byte* to) const {
    constexpr auto kPiece = static_cast<int64_t>(16 / sizeof(T));
    const int64_t width = row_bytes / static_cast<int64_t>(sizeof(T));
    for (size_t column = first_column; column < std::min(first_column + kBlockColumns, columns.size()); ++column) {
      const int64_t row_start = int64_t{packed_column(static_cast<int>(column), run)} * row_bytes;
      const T* from = static_cast<const T*>(data) + offset + columns[column];
      const int64_t shift = first - starts[column];
      const int64_t end = std::min(width, static_cast<int64_t>(k_offsets.size()) - shift);
      const int64_t swizzle = (row_start >> 3 & (row_bytes - 16)) / static_cast<int64_t>(sizeof(T));
      T* row = reinterpret_cast<T*>(to + row_start);
      int64_t i = std::max<int64_t>(0, -shift);
      for (; is_k_contiguous && shift >= 0 && i + kPiece <= end; i += kPiece)
        std::transform(from + shift + i, from + shift + i + kPiece, row + (i ^ swizzle), kConvert);
      for (; i < end; ++i) row[i ^ swizzle] = kConvert(from[k_offsets[static_cast<size_t>(i + shift)]]);
    }
  }

  using StepPacker = void (WeightTable::*)(size_t, int64_t, int64_t, int, std::byte*) const;

  /// One for each of a step's parts.
  static std::vector<StepPacker> step_packers(const GemmDesc& gemm) {
    if (gemm.splits_operands())
      return {&WeightTable::pack_step<float, high_part>, &WeightTable::pack_step<float, low_part>};
    if (gemm.element == DType::f32) return {&WeightTable::pack_step<uint32_t, rounded_to_tf32>};
    return {size_of(gemm.element) == 1 ? &WeightTable::pack_step<uint8_t> : &WeightTable::pack_step<uint16_t>};
  }

  void pack(const GemmDesc& gemm, int64_t channel_blocks, int64_t padded_columns, int row_bytes, Bytes& packed) const {
    const auto width = static_cast<int64_t>(size_of(gemm.element));
    const std::vector<StepPacker> parts = step_packers(gemm);
    const int64_t part_bytes = padded_columns * row_bytes;
    const int64_t steps = std::ssize(batches) * channel_blocks * std::ssize(taps);
    std::byte* const to = append_zeros(packed, steps * std::ssize(parts) * part_bytes);
    for (size_t column = 0; column < columns.size(); column += kBlockColumns) {
      for (int64_t step = 0; step < steps; ++step) {
        const int64_t tap = step % std::ssize(taps), load = step / std::ssize(taps);
        const int64_t offset = batches[load / channel_blocks] + taps[tap];
        const int64_t first = load % channel_blocks * row_bytes / width;
        for (int64_t part = 0; part < std::ssize(parts); ++part)
          (this->*parts[part])(column, offset, first, row_bytes, to + (step * std::ssize(parts) + part) * part_bytes);
      }
    }
  }
};

/// Both products' weights as one matrix, in which each tile's columns are followed by its gate's.
Tensor with_gate(const GemmConfig& config, Constants constants, int64_t padded_columns) {
  const GemmDesc& gemm = config.gemm;
  const int64_t depth = gemm.sources[0].channels().value(), tile = config.result_columns();
  const int64_t row_bytes = depth * config.element_bytes(), columns = gemm.columns().value();
  Tensor both(gemm.gate->weights.dtype, {padded_columns, 1, 1, depth});
  for (const int product : {0, 1}) {
    const Tensor dense =
        gather_constant(product == 0 ? gemm.sources[0].weights : gemm.gate->weights, constants, {0, 1, 2, 3});
    for (int64_t first = 0; first < columns; first += tile) {
      std::copy_n(static_cast<const char*>(dense.data()) + first * row_bytes,
                  std::min(tile, columns - first) * row_bytes,
                  static_cast<char*>(both.data()) + (2 * first + product * tile) * row_bytes);
    }
  }
  return both;
}

GatherAxis gather_axis(const View& view, size_t axis, Symbols symbols) {
  return {Divisor(view.shape[axis].eval(symbols)), view.strides[axis].eval(symbols), 0, 0};
}

void add_row_axis(GatherArgs& args, const GatherAxis& axis) { args.row_axes[args.row_rank++] = axis; }

/// Counts the rows, and chooses how threads read them.
void finish_gather(GatherArgs& args, int64_t offset, DType element, int64_t k_size, int64_t padded_k_size) {
  const auto vector = static_cast<int64_t>(16 / size_of(element));
  const std::span<const GatherAxis> row_axes(args.row_axes, static_cast<size_t>(args.row_rank));
  int64_t rows = 1;
  for (const GatherAxis& axis : row_axes) rows *= axis.size.value;
  args.rows = Divisor(rows);
  args.vectors = Divisor(padded_k_size / vector);
  args.k_size = static_cast<int>(k_size);
  const GatherAxis& inner = args.k_axes[0];
  const auto is_aligned = [&](const GatherAxis& axis) { return axis.stride % vector == 0; };
  args.reads_vectors = inner.stride == 1 && inner.size.value % vector == 0 && is_aligned(args.k_axes[1]) &&
                       is_aligned(args.k_axes[2]) && std::all_of(row_axes.begin(), row_axes.end(), is_aligned) &&
                       (offset + args.start) % vector == 0;
  args.rows_are_inner = std::abs(row_axes[0].stride) < std::abs(inner.stride);
}

void unfold(GatherArgs& args, const Source& source, const InputAccess& access, Symbols symbols) {
  const Bound& input = source.input;
  std::array<GatherAxis, 3> k_axes = {{{}, {}, gather_axis(input, 3, symbols)}};
  for (size_t i = 0; i < 2; ++i) {
    const WindowAxis& axis = source.window[i];
    const int64_t stride = input.strides[2 - i].eval(symbols), before = axis.before.eval(symbols);
    const auto moving = [&](int64_t count, int64_t pixels) {
      return GatherAxis{Divisor(count), stride * pixels, static_cast<int>(i == 1 ? pixels : 0),
                        static_cast<int>(i == 0 ? pixels : 0)};
    };
    add_row_axis(args, moving(axis.outputs.eval(symbols), axis.stride));
    k_axes[1 - i] = moving(axis.taps, axis.dilation);
    (i == 0 ? args.left : args.top) = static_cast<int>(-before);
    (i == 0 ? args.width : args.height) = static_cast<int>(input.shape[2 - i].eval(symbols));
    args.start -= before * stride;
  }
  add_row_axis(args, gather_axis(input, 0, symbols));
  for (size_t i = 0; i < 3; ++i) args.k_axes[i] = k_axes[access.k_order[2 - i]];
}

}  // namespace

void pack_weights(const GemmConfig& config, Constants constants, Symbols symbols, Bytes& packed) {
  const Extent extent = config.extent(symbols);
  if (config.gemm.gate) {
    const Tensor both = with_gate(config, constants, extent.padded_columns);
    const Bound weights{{View::dense({both.shape().begin(), both.shape().end()}), both.dtype()}, {}};
    return WeightTable(weights, config.inputs[0], config.output, std::array{&both})
        .pack(config.gemm, extent.channel_blocks[0], extent.padded_columns, config.row_bytes, packed);
  }
  for (size_t i = 0; i < config.inputs.size(); ++i) {
    const Source& source = config.gemm.sources[i];
    WeightTable table(source.weights, config.inputs[i], config.output, constants);
    const Ints in_order = table.columns;
    for (size_t column = 0; column < config.column_order.size(); ++column)
      table.columns[column] = in_order[static_cast<size_t>(config.column_order[column])];
    for (int64_t column = 0; source.groups > 1 && column < extent.columns; ++column) {
      table.starts[static_cast<size_t>(column)] =
          column / (extent.columns / source.groups) * source.channels().value() -
          config.first_channel(column - column % config.tiling.columns);
    }
    table.pack(config.gemm, extent.channel_blocks[i], extent.padded_columns, config.row_bytes, packed);
  }
}

void pack_second_gemm_weights(const GemmConfig& config, Constants constants, Bytes& packed) {
  const Source& source = config.gemm.second_gemm->source;
  WeightTable(source.weights, {}, *config.second_gemm, constants)
      .pack(config.gemm, source.channels().value() / config.output.chunk_columns, config.second_gemm_columns,
            config.second_gemm_row_bytes(), packed);
}

void pack_column_values(std::span<const Bound> operands, int64_t columns, Constants constants, Bytes& packed) {
  const auto count = static_cast<int64_t>(operands.size());
  auto* to = reinterpret_cast<float*>(append_zeros(packed, round_up(columns, kChunk) * count * 4));
  for (int64_t i = 0; i < count; ++i) {
    const Bound& operand = operands[static_cast<size_t>(i)];
    const auto* from = static_cast<const char*>(address(constants[operand.buffer.index]->data(), operand, {}));
    const int64_t stride = operand.strides.back().value() * static_cast<int64_t>(size_of(operand.dtype));
    for (int64_t column = 0; column < operand.shape.back().value(); ++column) {
      convert(operand.dtype, from + column * stride, DType::f32,
              to + (column / kChunk * count + i) * kChunk + column % kChunk, 1);
    }
  }
}

GatherArgs gather_input(const GemmConfig& config, const View& rows, Symbols symbols) {
  const Source& source = config.gemm.sources[0];
  const InputAccess& access = config.inputs[0];
  const bool unfolds = access.copy == InputAccess::Copy::unfolded;
  GatherArgs args{.height = 1, .width = 1};
  if (unfolds) {
    unfold(args, source, access, symbols);
  } else {
    for (size_t axis = rows.rank(); axis-- > 0;) add_row_axis(args, gather_axis(rows, axis, symbols));
    args.k_axes[0] = gather_axis(source.input, source.input.rank() - 1, symbols);
  }
  const int64_t k_size = source.input.shape.back().eval(symbols) * (unfolds ? source.taps() : 1);
  finish_gather(args, source.input.offset.eval(symbols), config.gemm.element, k_size,
                access.loaded.shape.back().eval(symbols));
  if (unfolds && is_padded(source.window)) args.reads_vectors = 0;
  return args;
}

GatherArgs gather_weights(const GemmConfig& config, Symbols symbols) {
  const Extent extent = config.extent(symbols);
  const Bound& weights = config.gemm.sources[0].weights;
  const InputAccess& access = config.inputs[0];
  const size_t column = weights.rank() - 4;
  const auto axis = [&](size_t index) { return gather_axis(weights, index, symbols); };
  GatherArgs args{.height = 1, .width = 1};
  add_row_axis(args, axis(column));
  if (access.copy == InputAccess::Copy::unfolded) {
    for (size_t i = 0; i < 3; ++i) args.k_axes[i] = axis(column + 1 + access.k_order[2 - i]);
  } else {
    args.k_axes[0] = axis(column + 3);
    add_row_axis(args, axis(column + 2));
    add_row_axis(args, axis(column + 1));
  }
  for (size_t batch = column; batch-- > 0;) add_row_axis(args, axis(batch));
  finish_gather(args, weights.offset.eval(symbols), config.gemm.element, config.k_sizes[0].eval(symbols),
                extent.channel_blocks[0] * config.tile_k());
  args.columns = Divisor(extent.columns);
  args.taps = Divisor(access.taps());
  args.run = config.output.run;
  args.row_bytes = config.row_bytes;
  args.padded_columns = static_cast<int>(extent.padded_columns);
  return args;
}

}  // namespace camshaft::core::cuda::wgmma
