#include "backends/cuda/gemm/gemm_desc.h"

#include <algorithm>

#include "backends/cuda/operands/padding.h"
#include "ir/expr_edit.h"
#include "ops/matmul.h"
#include "runtime/preprocessing.h"

namespace camshaft::core::cuda {
namespace {

/// Batch axes along which the weights do not differ are just more rows, so they move behind those along which they do.
void arrange_matmul(GemmDesc& gemm) {
  Source& source = gemm.sources[0];
  const size_t rank = source.weights.rank();
  Ints order = axis_range(0, rank);
  const auto differs = [&](int64_t axis) { return source.weights.strides[axis] != 0; };
  gemm.batch_axes = std::stable_partition(order.begin(), order.end() - 2, differs) - order.begin();
  const auto reorder = [&](Bound& operand) { operand.set_view(operand.transposed(order)); };
  reorder(source.input);
  gemm.epilogue.change_views(reorder);

  const View weights = source.weights.transposed(order);
  View& arranged = source.weights;
  arranged = weights;
  arranged.shape.resize(gemm.batch_axes);
  arranged.strides.resize(gemm.batch_axes);
  arranged.shape.insert(arranged.shape.end(), {weights.shape[rank - 1], 1, 1, weights.shape[rank - 2]});
  arranged.strides.insert(arranged.strides.end(), {weights.strides[rank - 1], 0, 0, weights.strides[rank - 2]});
}

std::optional<GemmDesc> describe(const Problem& layer, std::vector<Bound> operands) {
  const auto* conv = layer.op.as<ops::Conv>();
  const auto* transposed = layer.op.as<ops::ConvTranspose>();
  if (conv == nullptr && transposed == nullptr && !layer.op.is<ops::MatMul>()) return std::nullopt;
  GemmDesc gemm{.element = operands[0].dtype, .allow_tf32 = layer.allow_tf32, .sources = {{operands[0], operands[1]}}};
  const Shape& result = layer.outputs[0].shape;
  if (element_count(result) == tokens_of(layer.outputs[0]) * result.back()) gemm.padding = padding_of(layer, operands);
  gemm.epilogue = Epilogue::of(layer, std::move(operands));
  if (layer.op.is<ops::MatMul>()) {
    arrange_matmul(gemm);
    return gemm;
  }
  Source& source = gemm.sources[0];
  const Shape taps(source.weights.shape.begin() + 1, source.weights.shape.end() - 1);
  source.window = window_of(conv != nullptr ? conv->window : transposed->window, taps, gemm.epilogue.output.shape);
  source.groups = conv != nullptr ? conv->groups : transposed->groups;
  source.is_transposed = transposed != nullptr;
  return gemm;
}

}  // namespace

std::optional<GemmDesc> GemmDesc::of(const Problem& layer) { return describe(layer, bound_operands(layer)); }

std::optional<GemmDesc> GemmDesc::of(const Problem& chain, size_t link) {
  return describe(chain.links[link].problem, bound_operands(chain, link));
}

std::optional<GemmDesc> GemmDesc::of_preprocessed(const Problem& chain) {
  const std::optional<Preprocessing> found = find_preprocessing(chain);
  if (!found) return std::nullopt;
  GemmDesc gemm = of(chain, 1).value();
  gemm.prologue = {with_acc_at(chain.links[0].problem.epilogue, found->load), bound_operands(chain, 0)};
  gemm.sources[0].input = gemm.prologue->operands[found->image];
  return gemm;
}

bool GemmDesc::make_planar() {
  Source& source = sources[0];
  if (source.window.empty()) return true;
  if (source.window.size() > 2 || source.is_transposed || !is_static(source.weights.shape)) return false;
  if (source.window.size() == 2) return true;
  const auto add_axis = [](Bound& operand) { insert_axis(operand, 1); };
  add_axis(source.input);
  add_axis(source.weights);
  epilogue.change_views(add_axis);
  source.window.emplace_back();
  return true;
}

bool GemmDesc::suits_tensor_cores() const {
  using enum DType;
  const DType weights = sources[0].weights.dtype;
  if (element == i8 || element == u8) return weights == i8 || weights == u8;
  return element == weights && (is_16_bit_float(element) || element == f8e4m3 || element == f32);
}

bool GemmDesc::is_too_small_to_split(Symbols symbols) const {
  constexpr int64_t kFewestRows = 8, kFewestProducts = 1 << 20;
  if (!splits_operands()) return false;
  const auto value = [&](const Dim& size) { return static_cast<double>(size.eval(symbols)); };
  const double each_row = value(columns()) * value(sources[0].channels() * sources[0].taps());
  return value(rows()) < kFewestRows || value(batches()) * value(rows()) * each_row < kFewestProducts;
}

Dim GemmDesc::batches() const { return positions(epilogue.output, axis_range(0, batch_axes)); }

Dim GemmDesc::rows() const { return positions(epilogue.output, axis_range(batch_axes, epilogue.output.rank() - 1)); }

}  // namespace camshaft::core::cuda
