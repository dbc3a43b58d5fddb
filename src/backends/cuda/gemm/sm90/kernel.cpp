#include "backends/cuda/gemm/sm90/kernel.h"

#include <algorithm>

#include "backends/cuda/codegen/print_expr.h"
#include "backends/cuda/gemm/sm90/pack.h"
#include "backends/cuda/gemm/sm90/source.h"
#include "backends/cuda/gemm/streamed_weights.h"
#include "backends/cuda/operands/padding.h"

namespace camshaft::core::cuda::wgmma {
namespace {

using FullOutputArgs = OutputArgs<kMaxStrided>;
/// Shared by the specs' callbacks. Loading the kernel updates it with how many clusters the GPU can hold.
using SharedConfig = std::shared_ptr<GemmConfig>;

MappedTensor mapped(const View& view, DType dtype, const void* data, Symbols symbols, int row_bytes) {
  MappedTensor tensor{dtype, data, static_cast<int>(view.rank())};
  for (size_t i = 0; i < view.rank(); ++i) {
    tensor.sizes[i] = view.shape[view.rank() - 1 - i].eval(symbols);
    tensor.strides[i] = view.strides[view.rank() - 1 - i].eval(symbols);
  }
  tensor.swizzle = row_bytes == 128 ? Swizzle::bytes128 : row_bytes == 64 ? Swizzle::bytes64 : Swizzle::bytes32;
  return tensor;
}

TensorMap chunk_map(const Bound& matrix, uint32_t columns, const LaunchContext& at) {
  const int row_bytes = static_cast<int>(columns) * static_cast<int>(size_of(matrix.dtype));
  return tiled_map(mapped(matrix, matrix.dtype, at.address(matrix), at.symbols, row_bytes), {columns, kChunk, 1});
}

StridedArgs strided_args(const Bound& operand, const LaunchContext& at) {
  StridedArgs args{at.address(operand), {}, operand.strides.back().eval(at.symbols)};
  for (size_t axis = 0; axis + 1 < operand.rank(); ++axis)
    args.row_strides[axis] = operand.strides[axis].eval(at.symbols);
  return args;
}

/// The caller adds the weights' addresses and `is_reversed`.
GemmArgs gemm_args(const GemmConfig& config, const LaunchContext& at) {
  const Extent extent = config.extent(at.symbols);
  checked_int(extent.batches * extent.rows);
  const Source& source = config.gemm.sources[0];
  GemmArgs args{};
  args.next_weights = at.next_weights;
  args.column_tiles = Divisor(extent.column_tiles);
  args.row_tiles = Divisor(extent.row_tiles);
  if (source.groups > 1) {
    args.group_columns = Divisor(extent.columns / source.groups);
    args.group_channels = checked_int(source.channels().value());
  }
  args.row_step = checked_int(config.row_step.eval(at.symbols));
  args.items = checked_int(extent.items);
  args.parts = checked_int(extent.parts);
  args.padded_columns = checked_int(extent.padded_columns);
  args.loads = checked_int(extent.loads);
  if (config.halo) {
    const WindowAxis &across = config.inputs[0].window[0], &down = config.inputs[0].window[1];
    args.taps_down = checked_int(down.taps);
    args.shift_across = checked_int(across.dilation * config.row_bytes / 16);
    args.shift_down =
        checked_int(down.dilation * config.halo->width * config.row_bytes / 16 - across.taps * args.shift_across);
  }
  args.pieces = config.pieces;
  args.piece_rows = config.piece_rows;
  args.input_stages = config.input_stages;
  args.weight_stages = config.weight_stages;
  args.slots = config.slots;
  args.inputs_at = config.inputs_at;
  args.weights_at = config.weights_at;
  args.column_values_at = config.column_values_at;
  args.weights_are_constant =
      source.has_known_weights() ||
      (!config.mapped_weights.empty() && std::ranges::all_of(config.mapped_weights, &Bound::constant));
  args.weights_stay = config.holds_weights && extent.batches == 1 && extent.clusters % extent.column_tiles == 0;
  return args;
}

SourceArgs source_args(const GemmConfig& config, size_t index, const void* data, Symbols symbols) {
  const InputAccess& access = config.inputs[index];
  MappedTensor tensor = mapped(access.loaded, config.gemm.element, data, symbols, config.row_bytes);
  tensor.rounds_to_tf32 = !config.gemm.splits_operands();
  const auto tile_k = static_cast<uint32_t>(config.tile_k());
  const auto rows = static_cast<uint32_t>(config.piece_rows);
  SourceArgs args{};
  args.loads = checked_int(config.extent(symbols).source_loads[index]);
  if (!access.is_im2col()) {
    args.map = tiled_map(tensor, {tile_k, rows, 1});
    return args;
  }
  std::array<int, 3> lower = {}, upper = {};
  for (size_t i = 0; i < access.window.size(); ++i) {
    const WindowAxis& axis = access.window[i];
    const int before = checked_int(axis.before.eval(symbols));
    const int after = checked_int(axis.after.eval(symbols));
    args.stride[i] = checked_int(axis.stride);
    args.dilation[i] = checked_int(axis.dilation);
    args.before[i] = before;
    tensor.steps[i + 1] = static_cast<uint32_t>(axis.stride);
    lower[i] = -before;
    upper[i] = config.halo && i < 2 ? std::max(before, after) - before : checked_int(after + 1 - axis.span());
  }
  if (config.gemm.pools) {
    args.stride[1] = 2;
    tensor.steps[2] = 2;
    upper[0] = checked_int(config.halo->width - access.size_along(0).value() - args.before[0]);
    upper[1] = args.before[1] - 1;
  }
  args.map = im2col_map(tensor, lower, upper, tile_k, rows);
  args.is_im2col = 1;
  args.width = Divisor(config.halo ? config.halo->width : access.window[0].outputs.eval(symbols));
  args.height = Divisor((config.halo ? config.halo->height : access.window[1].outputs).eval(symbols));
  args.taps_across = Divisor(config.halo ? 1 : access.window[0].taps);
  args.taps_down = Divisor(config.halo ? 1 : access.window[1].taps);
  if (access.window.size() == 2) return args;
  args.depth = Divisor(access.window[2].outputs.eval(symbols));
  args.taps_deep = Divisor(access.window[2].taps);
  return args;
}

/// The caller adds `column_values`.
FullOutputArgs output_args(const GemmConfig& config, const Epilogue& epilogue, const OutputAccess& access,
                           const LaunchContext& at) {
  FullOutputArgs args{};
  const int pooled = config.gemm.pools ? 2 : 1;
  args.rows = checked_int(config.rows.eval(at.symbols) / pooled);
  args.columns = checked_int(epilogue.columns().eval(at.symbols));
  for (size_t axis = 1; axis < access.row_sizes.size(); ++axis)
    args.row_sizes[axis - 1] = Divisor(access.row_sizes[axis].eval(at.symbols));
  if (config.halo) {
    args.valid_height = checked_int(args.row_sizes[0].value);
    args.valid_width = checked_int(args.row_sizes[1].value);
    args.row_sizes[0] = Divisor(config.halo->height.eval(at.symbols));
    args.row_sizes[1] = Divisor(config.halo->width / pooled);
  }
  for (size_t i = 0; i < access.strided.size(); ++i) args.strided[i] = strided_args(access.strided[i], at);
  if (access.loads_residual()) args.residual = chunk_map(*access.residual, access.chunk_columns, at);
  if (!epilogue.is_stored()) return args;
  if (config.tiling.is_staged == 0) {
    args.direct = strided_args(access.output, at);
  } else {
    args.map = chunk_map(access.output, access.chunk_columns, at);
  }
  return args;
}

/// Adds the operands of one of the config's epilogues, as the member `name` of the kernel's `type`.
void add_output(KernelSpec& spec, const SharedConfig& config, std::string_view name, std::string_view type,
                const Epilogue& epilogue, const OutputAccess& access) {
  const bool is_second = config->second_gemm && &access == &*config->second_gemm;
  const BufferRef values = spec.pack([config, is_second, &access](Constants constants, Symbols symbols, Bytes& packed) {
    const int64_t columns = is_second ? config->second_gemm_columns : config->extent(symbols).padded_columns;
    pack_column_values(access.per_column, columns, constants, packed);
  });
  for (const Bound& operand : access.strided) spec.reads(operand.buffer);
  if (access.loads_residual()) spec.reads(access.residual->buffer);
  const auto fill = [config, values, &epilogue, &access](const LaunchContext& at) {
    FullOutputArgs args = output_args(*config, epilogue, access, at);
    args.column_values = reinterpret_cast<const float*>(at.address(values));
    return args;
  };
  const size_t bytes =
      offsetof(FullOutputArgs, strided) + std::max<size_t>(access.strided.size(), 1) * sizeof(StridedArgs);
  spec.structure<FullOutputArgs>(name, type, fill, round_up(bytes, alignof(FullOutputArgs)));
}

/// `copy` is where the source's input has been copied to, if it has been.
void add_source(KernelSpec& spec, const SharedConfig& config, size_t index, const BufferRef& copy) {
  const Bound& input = config->gemm.sources[index].input;
  const bool is_copied = config->inputs[index].copy != InputAccess::Copy::none;
  if (!is_copied) spec.reads(input.buffer);
  spec.structure<SourceArgs>(index == 0 ? "source" : "next_source", "SourceArgs", [=, &input](const LaunchContext& at) {
    return source_args(*config, index, is_copied ? at.address(copy) : at.address(input), at.symbols);
  });
}

/// The kernel that copies `from` into the workspace, as `describe` says, in `parts` parts that add up to it.
KernelSpec gather_spec(const Bound& from, DType element, int parts, const BufferRef& to,
                       std::function<GatherArgs(Symbols)> describe) {
  KernelSpec spec("gemm/sm90/gather.cuh", "gemm/sm90/epilogue.cuh");
  spec.define_type("Element", element);
  spec.define("kParts", parts);
  spec.data(from);
  spec.pointer("to", "char", to);
  spec.structure<GatherArgs>("gather", "GatherArgs",
                             [describe](const LaunchContext& at) { return describe(at.symbols); });
  const Number blocks([describe](Symbols symbols) {
    const GatherArgs args = describe(symbols);
    return ceil_div(checked_int(args.rows.value) * args.vectors.value, kGatherThreads);
  });
  spec.add_stage({"wgmma_gather", blocks, kGatherThreads});
  return spec;
}

/// Gives the weights as [1, column, K], for a tensor map.
Bound add_mapped_weights(KernelSpec& spec, const Bound& matrix) {
  Bound weights = streamable(spec, matrix);
  spec.reads(weights.buffer);
  if (is_packable(weights) && weights.is_dense() && weights.offset == 0)
    spec.name_weights(weights.buffer, element_count(weights.shape).value() * 2);
  insert_axis(weights, 0);
  return weights;
}

/// A box is one product's columns of a tile, or the share of them that each block of a multicast loads for all.
TensorMap weights_map(const GemmConfig& config, const Bound& weights, const LaunchContext& at) {
  const auto columns =
      static_cast<uint32_t>(std::min(config.result_columns(), config.tiling.columns / config.tiling.multicast));
  return tiled_map(mapped(weights, weights.dtype, at.address(weights), at.symbols, config.row_bytes),
                   {static_cast<uint32_t>(config.tile_k()), columns, 1});
}

void add_gemm(KernelSpec& spec, const SharedConfig& config, const Placement& placement, const BufferRef& copied_input,
              const BufferRef& copied_weights) {
  spec.include("gemm/sm90/epilogue.cuh");
  spec.take_part_in_prefetching();
  declare_gemm(spec, *config);
  add_source(spec, config, 0, copied_input);
  add_output(spec, config, "first", "First::Args", config->gemm.epilogue, config->output);
  if (config->inputs.size() > 1) add_source(spec, config, 1, {});
  if (config->second_gemm)
    add_output(spec, config, "second", "Second::Args", config->gemm.second_gemm->epilogue, *config->second_gemm);
  if (config->shortcut)
    add_output(spec, config, "shortcut", "Shortcut::Args", *config->gemm.shortcut, *config->shortcut);
  // The kernel names these members even where it has no use for them.
  if (config->inputs.size() == 1) spec.add("next_source", {});
  if (!config->second_gemm) spec.add("second", {});
  if (config->norm_part == NormPart::none) spec.add("norm", {});
  spec.add("padding", padding_record(config->gemm.padding, 1, 1));

  const BufferRef second_weights = spec.pack([config](Constants constants, Symbols, Bytes& packed) {
    if (config->second_gemm) pack_second_gemm_weights(*config, constants, packed);
  });
  const auto pack = [config](Constants constants, Symbols symbols, Bytes& packed) {
    pack_weights(*config, constants, symbols, packed);
  };
  const BufferRef weights = config->gemm.sources[0].has_known_weights() ? spec.pack(pack) : copied_weights;
  std::vector<Bound> mapped_weights;
  for (const Bound& matrix : config->mapped_weights) mapped_weights.push_back(add_mapped_weights(spec, matrix));
  spec.structure<GemmArgs>("gemm", "GemmArgs", [=](const LaunchContext& at) {
    GemmArgs args = gemm_args(*config, at);
    args.weights = at.address(weights);
    for (size_t i = 0; i < mapped_weights.size(); ++i)
      args.weight_maps[i] = weights_map(*config, mapped_weights[i], at);
    args.second_gemm_weights = at.address(second_weights);
    // Every other layer starts with the rows that the one before it wrote last, which L2 still has.
    args.is_reversed = placement.is_reversed.value_or(at.launch.layer % 2 != 0);
    return args;
  });

  const Number blocks(
      [config](Symbols symbols) { return config->extent(symbols).clusters * config->tiling.cluster(); });
  const auto count_clusters = [config](const Device& device, const Function& function) {
    if (config->tiling.multicast == 1) return;
    const int clusters =
        device.resident_clusters(function, config->threads, config->shared_bytes, config->tiling.multicast);
    config->resident_clusters = std::clamp<int64_t>(clusters, 1, config->resident_clusters);
  };
  spec.add_stage({"wgmma_gemm", blocks, config->threads, config->shared_bytes, count_clusters});
}

}  // namespace

KernelSpecs gemm_specs(GemmConfig config, const Placement& placement) {
  return gemm_specs(std::move(config), placement, {"gemm/sm90/gemm.cuh", "primitives/common.cuh"});
}

KernelSpecs gemm_specs(GemmConfig given, const Placement& placement, KernelSpec taker) {
  const auto config = std::make_shared<GemmConfig>(std::move(given));
  const Source& source = config->gemm.sources[0];
  const InputAccess& access = config->inputs[0];
  const bool copies_input = access.copy != InputAccess::Copy::none;
  const Dim input_bytes = copies_input ? element_count(access.loaded.shape) * config->element_bytes() : 0;
  const BufferRef copied_input = BufferRef::workspace(placement.workspace_start);
  const BufferRef copied_weights =
      BufferRef::workspace(placement.workspace_start + ceil_div(input_bytes, Dim(1024)) * 1024);

  KernelSpecs specs;
  if (copies_input) {
    const View rows = merged_axes(source.input, axis_range(0, source.input.rank() - 1));
    specs.push_back(gather_spec(source.input, config->gemm.element, 1, copied_input,
                                [config, rows](Symbols symbols) { return gather_input(*config, rows, symbols); }));
    specs.back().use_workspace(copied_weights.byte_offset);
  }
  if (!source.has_known_weights() && config->mapped_weights.empty()) {
    specs.push_back(gather_spec(source.weights, source.weights.dtype, config->weight_parts(), copied_weights,
                                [config](Symbols symbols) { return gather_weights(*config, symbols); }));
    specs.back().use_workspace(Number([config, start = copied_weights.byte_offset](Symbols symbols) {
      const Extent extent = config->extent(symbols);
      const int64_t stages = extent.batches * extent.steps * config->weight_parts();
      return start.eval(symbols) + stages * extent.padded_columns * config->row_bytes;
    }));
  }
  add_gemm(specs.emplace_back(std::move(taker)), config, placement, copied_input, copied_weights);
  // A phase of a transposed convolution may be empty.
  for (KernelSpec& spec : specs) spec.launch_only_if(config->gemm.rows());
  return specs;
}

}  // namespace camshaft::core::cuda::wgmma
