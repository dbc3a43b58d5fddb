#include "backends/cuda/gemm/sm90/kernel.h"

#include <algorithm>

#include "backends/cuda/gemm/sm90/pack.h"
#include "base/error.h"

namespace camshaft::core::cuda::wgmma {
namespace {

/// More than this would push activations, and its own start, out of L2.
constexpr uint64_t kMostPrefetchedBytes = 12 << 20;

using FullOutputArgs = OutputArgs<kMaxStrided>;

int narrowed(int64_t value) {
  if (value > INT32_MAX - 4096)
    fail("a matrix product has {} rows or tiles, and at most 2^31 work; use smaller shapes", value);
  return static_cast<int>(value);
}

MappedTensor mapped(const View& view, DType dtype, const void* data, Symbols symbols, int row_bytes) {
  MappedTensor tensor{dtype, data, static_cast<int>(view.rank())};
  for (size_t i = 0; i < view.rank(); ++i) {
    tensor.sizes[i] = view.shape[view.rank() - 1 - i].eval(symbols);
    tensor.strides[i] = view.strides[view.rank() - 1 - i].eval(symbols);
  }
  tensor.swizzle = row_bytes == 128 ? Swizzle::bytes128 : row_bytes == 64 ? Swizzle::bytes64 : Swizzle::bytes32;
  return tensor;
}

TensorMap chunk_map(const Bound& matrix, void* buffer, Symbols symbols) {
  return tiled_map(mapped(matrix, matrix.dtype, address(buffer, matrix, symbols), symbols,
                          kChunk * static_cast<int>(size_of(matrix.dtype))),
                   {kChunk, kChunk, 1});
}

StridedArgs strided_args(const Bound& operand, void* buffer, Symbols symbols) {
  StridedArgs args{address(buffer, operand, symbols), {}, operand.strides.back().eval(symbols)};
  for (size_t axis = 0; axis + 1 < operand.rank(); ++axis) args.row_strides[axis] = operand.strides[axis].eval(symbols);
  return args;
}

class Launcher final : public ProductKernel {
 public:
  Launcher(GemmConfig config, const KernelRequest& request, const Device& device)
      : config_(std::move(config)),
        copies_input_(config_.inputs[0].copy != InputAccess::Copy::none),
        knows_weights_(has_known_weights(config_.product.sources[0])),
        product_rows_(config_.product.rows()),
        input_rows_(merged_axes(source().input, 0, source().input.rank() - 1)),
        copy_bytes_(copies_input_ ? element_count(config_.inputs[0].loaded.shape) * config_.element_bytes() : 0),
        product_(device.function(request.code[0], "wgmma_product")) {
    if (copies_input_) gather_input_ = device.function(request.code[1], "wgmma_gather");
    if (!knows_weights_) gather_weights_ = device.function(request.code.back(), "wgmma_gather");
    if (config_.tiling.multicast > 1) {
      const int clusters =
          device.resident_clusters(product_, config_.threads, config_.shared_bytes, config_.tiling.multicast);
      config_.resident_clusters = std::clamp<int64_t>(clusters, 1, config_.resident_clusters);
    }
    pack_constants(request, device);
  }

  bool packs(size_t input) const override {
    return std::count(packed_inputs_.begin(), packed_inputs_.end(), input) > 0;
  }

  size_t workspace_bytes(Symbols symbols) const override {
    if (knows_weights_) return copied_input_bytes(symbols);
    const Extent extent = config_.extent(symbols);
    return copied_input_bytes(symbols) +
           static_cast<size_t>(extent.batches * extent.steps * extent.padded_columns * config_.row_bytes);
  }

  ByteRange weights(const Launch& /*launch*/) const override {
    return {constants_.get(), std::min<uint64_t>(constant_bytes_, kMostPrefetchedBytes)};
  }

  void launch_amid(const Launch& launch, const Surroundings& around) const override {
    const Extent extent = config_.extent(launch.symbols);
    if (product_rows_.eval(launch.symbols) == 0) return;  // A phase of a transposed convolution may be empty.
    narrowed(extent.batches * extent.rows);
    char* const workspace = static_cast<char*>(launch.workspace);
    ProductArgs args = product_args(extent);
    args.next_weights = around.next_weights, args.is_reversed = around.is_reversed;
    if (copies_input_) gather(launch, gather_input_, gather_input(config_, input_rows_, launch, workspace));
    if (!knows_weights_) {
      char* const packed = workspace + copied_input_bytes(launch.symbols);
      gather(launch, gather_weights_, gather_weights(config_, extent, launch, packed));
      args.weights = packed;
    }
    const Product& product = config_.product;
    const Geometry geometry{{extent.clusters * config_.tiling.cluster(), 1, 1}, config_.threads, config_.shared_bytes};
    enqueue(launch, product_, geometry, args, source_args(0, extent, launch),
            output_args(product.epilogue, config_.output, column_values_at_, extent, launch),
            config_.inputs.size() > 1 ? source_args(1, extent, launch) : SourceArgs{},
            config_.second_gemm ? output_args(product.second_gemm->epilogue, *config_.second_gemm,
                                              second_gemm_values_at_, extent, launch)
                                : FullOutputArgs{},
            around.norm);
  }

 private:
  const Source& source() const { return config_.product.sources[0]; }
  const char* constant_at(size_t offset) const { return static_cast<const char*>(constants_.get()) + offset; }
  size_t copied_input_bytes(Symbols symbols) const {
    return static_cast<size_t>(round_up(copy_bytes_.eval(symbols), 1024));
  }

  static void gather(const Launch& launch, const Function& function, const GatherArgs& args) {
    narrowed(args.rows.value);
    enqueue(launch, function, {{ceil_div(args.rows.value * args.vectors.value, kGatherThreads), 1, 1}, kGatherThreads},
            args);
  }

  void pack_constants(const KernelRequest& request, const Device& device) {
    Bytes packed;
    std::vector<size_t> loaded;
    const auto note = [](std::vector<size_t>& inputs, std::span<const Bound> operands) {
      for (const Bound& operand : operands) inputs.push_back(operand.index);
    };
    const auto pack_output = [&](const OutputAccess& access, int64_t columns) {
      const size_t start = packed.size();
      pack_column_values(access.per_column, columns, request.constants, packed);
      note(packed_inputs_, access.per_column);
      note(loaded, access.strided);
      if (access.residual) loaded.push_back(access.residual->index);
      return start;
    };
    column_values_at_ = pack_output(config_.output, config_.extent(request.symbols).padded_columns);
    if (config_.second_gemm) {
      second_gemm_values_at_ = pack_output(*config_.second_gemm, config_.second_gemm_columns);
      second_gemm_weights_at_ = packed.size();
      pack_second_gemm_weights(config_, request.constants, packed);
      packed_inputs_.push_back(config_.product.second_gemm->source.weights.index);
    }
    weights_at_ = packed.size();
    if (knows_weights_) pack_weights(config_, request.constants, request.symbols, packed);
    for (const Source& source : config_.product.sources) {
      loaded.push_back(source.input.index);
      (knows_weights_ ? packed_inputs_ : loaded).push_back(source.weights.index);
    }
    // A chain may use one buffer in two ways.
    for (const size_t input : loaded) std::erase(packed_inputs_, input);
    constant_bytes_ = packed.size();
    if (!packed.empty()) constants_ = device.upload(packed.data(), packed.size());
  }

  ProductArgs product_args(const Extent& extent) const {
    const std::array<Slide, 2>& window = config_.inputs[0].window;
    ProductArgs args{};
    args.weights = constant_at(weights_at_), args.second_gemm_weights = constant_at(second_gemm_weights_at_);
    args.column_tiles = Divisor(extent.column_tiles), args.row_tiles = Divisor(extent.row_tiles);
    if (source().groups > 1) {
      args.group_columns = Divisor(extent.columns / source().groups);
      args.group_channels = narrowed(source().channels().value());
    }
    args.items = narrowed(extent.items), args.parts = narrowed(extent.parts);
    args.padded_columns = narrowed(extent.padded_columns);
    args.loads = narrowed(extent.loads);
    if (config_.halo) {
      args.taps_down = narrowed(window[1].taps);
      args.shift_across = narrowed(window[0].dilation * config_.row_bytes / 16);
      args.shift_down = narrowed(window[1].dilation * config_.halo->width * config_.row_bytes / 16) -
                        narrowed(window[0].taps) * args.shift_across;
    }
    args.pieces = config_.pieces, args.piece_rows = config_.piece_rows;
    args.input_stages = config_.input_stages, args.weight_stages = config_.weight_stages, args.slots = config_.slots;
    args.inputs_at = config_.inputs_at, args.weights_at = config_.weights_at,
    args.column_values_at = config_.column_values_at;
    args.weights_are_constant = knows_weights_;
    args.weights_stay = config_.holds_weights && extent.batches == 1 && extent.clusters % extent.column_tiles == 0;
    return args;
  }

  SourceArgs source_args(size_t index, const Extent& extent, const Launch& launch) const {
    const Symbols symbols = launch.symbols;
    const InputAccess& access = config_.inputs[index];
    const Bound& input = config_.product.sources[index].input;
    const void* data = copies_input_ ? launch.workspace : address(launch.inputs[input.index], input, symbols);
    MappedTensor tensor = mapped(access.loaded, config_.product.element, data, symbols, config_.row_bytes);
    tensor.rounds_to_tf32 = true;
    const auto depth = static_cast<uint32_t>(config_.step_depth()), rows = static_cast<uint32_t>(config_.piece_rows);
    SourceArgs args{};
    args.loads = narrowed(extent.source_loads[index]);
    if (!access.is_im2col()) {
      args.map = tiled_map(tensor, {depth, rows, 1});
      return args;
    }
    std::array<int, 3> lower = {}, upper = {};
    for (size_t i = 0; i < 2; ++i) {
      const Slide& slide = access.window[i];
      const int64_t before = slide.before.eval(symbols), after = slide.after.eval(symbols);
      args.stride[i] = narrowed(slide.stride), args.dilation[i] = narrowed(slide.dilation),
      args.before[i] = narrowed(before);
      tensor.steps[i + 1] = static_cast<uint32_t>(slide.stride);
      lower[i] = narrowed(-before);
      upper[i] = narrowed(config_.halo ? std::max(before, after) - before : after - (slide.taps - 1) * slide.dilation);
    }
    args.map = im2col_map(tensor, lower, upper, depth, rows);
    args.is_im2col = 1;
    args.width = Divisor(config_.halo ? config_.halo->width : access.window[0].outputs.eval(symbols));
    args.height = Divisor((config_.halo ? config_.halo->height : access.window[1].outputs).eval(symbols));
    if (!config_.halo)
      args.taps_across = Divisor(access.window[0].taps), args.taps_down = Divisor(access.window[1].taps);
    return args;
  }

  FullOutputArgs output_args(const Epilogue& epilogue, const OutputAccess& access, size_t values_at,
                             const Extent& extent, const Launch& launch) const {
    const Symbols symbols = launch.symbols;
    FullOutputArgs args{};
    args.column_values = reinterpret_cast<const float*>(constant_at(values_at));
    args.rows = narrowed(extent.rows), args.columns = narrowed(epilogue.columns().eval(symbols));
    for (size_t axis = 1; axis < access.row_sizes.size(); ++axis)
      args.row_sizes[axis - 1] = Divisor(access.row_sizes[axis].eval(symbols));
    if (config_.halo) {
      args.valid_height = narrowed(args.row_sizes[0].value), args.valid_width = narrowed(args.row_sizes[1].value);
      args.row_sizes[0] = Divisor(config_.halo->height.eval(symbols)), args.row_sizes[1] = Divisor(config_.halo->width);
    }
    for (size_t i = 0; i < access.strided.size(); ++i) {
      args.strided[i] = strided_args(access.strided[i], launch.inputs[access.strided[i].index], symbols);
    }
    if (access.residual) args.residual = chunk_map(*access.residual, launch.inputs[access.residual->index], symbols);
    if (config_.tiling.is_staged == 0) {
      args.direct = strided_args(access.output, launch.outputs[access.output.index], symbols);
    } else if (epilogue.is_stored) {
      args.map = chunk_map(access.output, launch.outputs[access.output.index], symbols);
    }
    return args;
  }

  GemmConfig config_;
  bool copies_input_, knows_weights_;
  Dim product_rows_;
  View input_rows_;
  Dim copy_bytes_;
  Function product_, gather_input_, gather_weights_;
  std::shared_ptr<void> constants_;
  size_t constant_bytes_ = 0, weights_at_ = 0, column_values_at_ = 0, second_gemm_weights_at_ = 0,
         second_gemm_values_at_ = 0;
  std::vector<size_t> packed_inputs_;
};

}  // namespace

void ProductKernel::launch(const Launch& launch) const {
  // Every other layer starts with the rows that the one before it wrote last, which L2 still has.
  launch_amid(launch, {next_weights(launch), launch.layer % 2 != 0});
}

std::unique_ptr<ProductKernel> make_kernel(GemmConfig config, const KernelRequest& request, const Device& device) {
  return std::make_unique<Launcher>(std::move(config), request, device);
}

}  // namespace camshaft::core::cuda::wgmma
