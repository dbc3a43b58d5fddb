#include "backends/cuda/gemm/sm90/access.h"

#include <algorithm>

#include "backends/cuda/codegen/print_expr.h"

namespace camshaft::core::cuda::wgmma {
namespace {

/// Whether TMA can address it.
bool is_mappable(const View& view, DType dtype) {
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    const Dim& stride = view.strides[axis];
    if (stride.lower() < 0 || (stride == 0 && view.shape[axis] != 1)) return false;
  }
  return has_aligned_rows(view, static_cast<int64_t>(16 / size_of(dtype)));
}

/// The hardware keeps an im2col map's corners, and a load's offsets, in eight bits each.
bool fits_im2col(const WindowAxis& axis) {
  const int64_t span = axis.span() - 1;
  const auto fits = [](const Dim& corner) { return corner.lower() >= -128 && corner.upper() <= 127; };
  return axis.stride <= 8 && span <= 255 && fits(-axis.before) && fits(axis.after - span);
}

/// A dense array of `shape` whose rows are padded to 16 bytes. A row of no elements is loaded as one of zeros.
View padded_rows(Shape shape, DType dtype) {
  const auto vector = static_cast<int64_t>(16 / size_of(dtype));
  shape.back() = ceil_div(max(shape.back(), 1), vector) * vector;
  return View::dense(shape);
}

std::optional<InputAccess> windowed_access(const GemmDesc& gemm, const Source& source) {
  const Window& window = source.window;
  const Bound& input = source.input;
  const bool slides = fits_im2col(window[0]) && fits_im2col(window[1]);
  InputAccess access{InputAccess::Copy::none, input, window};
  if (slides && input.dtype == gemm.element && is_mappable(input, input.dtype)) return access;

  const bool are_patches = window[0].stride >= window[0].taps && window[1].stride >= window[1].taps;
  if (slides && (source.groups > 1 || window.size() == 3 || (source.channels().value() >= 8 && !are_patches))) {
    access.copy = InputAccess::Copy::padded;
    access.loaded = padded_rows(input.shape, gemm.element);
    return access;
  }
  if (source.groups > 1) return std::nullopt;
  access = {InputAccess::Copy::unfolded,
            padded_rows({1, gemm.rows(), source.channels() * source.taps()}, gemm.element)};
  if (input.strides[2] == 1) access.k_order = {2, 0, 1};
  return access;
}

/// Drops row axes of size 1, and merges those that all the operands allow.
Shape merge_row_axes(const Shape& shape, const std::vector<Bound*>& operands) {
  if (operands.empty()) return {element_count(std::span(shape).first(shape.size() - 1))};
  std::vector<View> rows;
  for (const Bound* operand : operands) {
    rows.push_back({{shape.begin(), shape.end() - 1}, {operand->strides.begin(), operand->strides.end() - 1}, 0});
  }
  coalesce(rows);
  for (size_t i = 0; i < operands.size(); ++i) {
    rows[i].strides.push_back(operands[i]->strides.back());
    operands[i]->strides = rows[i].strides;
    operands[i]->shape = rows[i].shape;
    operands[i]->shape.push_back(shape.back());
  }
  return rows[0].shape;
}

/// `operand` as a matrix of 16-bit floats or of bytes that TMA can move.
std::optional<Bound> as_stageable(Bound operand, size_t batch_axes) {
  const std::optional<View> matrix = as_matrix(operand, batch_axes);
  const size_t width = is_float(operand.dtype) ? 2 : 1;
  if (size_of(operand.dtype) > width || operand.dtype == DType::boolean || !matrix ||
      !is_mappable(*matrix, operand.dtype)) {
    return std::nullopt;
  }
  operand.set_view(*matrix);
  return operand;
}

/// Whether TMA can bring the operand into the shared-memory slot that the result then overwrites. The two need one
/// width, and an integer is delivered as FP32, so the epilogue may only cast it to that.
bool can_be_residual(const Epilogue& epilogue, int64_t number) {
  const DType dtype = epilogue.operands[static_cast<size_t>(number)].dtype;
  if (size_of(dtype) != size_of(epilogue.output.dtype)) return false;
  const Expr& expr = epilogue.expr;
  const auto is_operand = [&](Reg reg) {
    return reg >= 0 && expr[reg].opcode == Opcode::load && expr[reg].integer == number;
  };
  const auto only_widens_it = [&](const Instruction& user) {
    return std::none_of(user.args.begin(), user.args.end(), is_operand) ||
           (user.opcode == Opcode::cast && user.type == DType::f32);
  };
  return is_float(dtype) ||
         (!is_operand(expr.result()) && std::all_of(expr.code().begin(), expr.code().end(), only_widens_it));
}

/// Chooses how many neighbouring columns a thread holds. Staged, they fill 4 bytes. Stored directly, they fill 8 if
/// they can, so that four lanes write a whole 32-byte sector.
void choose_run(OutputAccess& access, bool is_staged, int block_columns) {
  const auto width = static_cast<int>(size_of(access.output.dtype));
  for (int run = (is_staged ? 4 : 8) / width; run >= 2 && run * width >= 4; run /= 2) {
    if (is_staged || (block_columns % (4 * run) == 0 && moves_in_vectors(access.output, run))) {
      access.run = run;
      access.stores_runs = true;
      return;
    }
  }
}

}  // namespace

std::optional<InputAccess> input_access(const GemmDesc& gemm, const Source& source) {
  if (!source.window.empty()) return windowed_access(gemm, source);
  const Bound& input = source.input;
  const size_t row_axes = input.rank() - 1;
  View rows = merged_axes(input, axis_range(0, row_axes));
  if (input.dtype == gemm.element && input.shape.back().lower() > 0) {
    const std::optional<View> matrix = as_matrix(input, gemm.batch_axes);
    if (matrix && is_mappable(*matrix, input.dtype)) return InputAccess{InputAccess::Copy::none, *matrix};
    // Rows along two or three axes are the pixels of an image.
    if (!matrix && gemm.batch_axes == 0 && rows.rank() <= 3) {
      View pixels = rows;
      if (pixels.rank() == 2)
        pixels = {{1, rows.shape[0], rows.shape[1]}, {0, rows.strides[0], rows.strides[1]}, rows.offset};
      pixels.shape.push_back(input.shape.back());
      pixels.strides.push_back(input.strides.back());
      InputAccess access{InputAccess::Copy::none, pixels};
      access.window[0].outputs = pixels.shape[2];
      access.window[1].outputs = pixels.shape[1];
      if (is_mappable(pixels, input.dtype)) return access;
    }
  }
  if (rows.rank() > kMaxGatherAxes) return std::nullopt;
  return InputAccess{InputAccess::Copy::padded,
                     padded_rows({gemm.batches(), gemm.rows(), input.shape.back()}, gemm.element)};
}

std::optional<HaloGrid> halo_grid(const InputAccess& access) {
  constexpr int64_t kMostUnrolledTaps = 11;
  if (access.taps() == 1 || access.window[0].taps > kMostUnrolledTaps || !access.size_along(0).is_static())
    return std::nullopt;
  std::array<Dim, 2> sizes;
  for (size_t i = 0; i < 2; ++i) {
    const WindowAxis& axis = access.window[i];
    if (axis.stride != 1 || !axis.before.is_static() || !axis.after.is_static()) return std::nullopt;
    const int64_t least = std::min(axis.before.value(), axis.after.value());
    const int64_t most = std::max(axis.before.value(), axis.after.value());
    if (least < 0 || least > (axis.taps - 1) * axis.dilation || most > 127) return std::nullopt;
    sizes[i] = access.size_along(i) + most;
  }
  const auto span = [&](size_t i) { return (access.window[i].taps - 1) * access.window[i].dilation; };
  return HaloGrid{sizes[0].value(), sizes[1], span(1) * sizes[0].value() + span(0)};
}

std::optional<OutputAccess> output_access(const GemmDesc& gemm, const Epilogue& epilogue, bool is_staged, bool has_halo,
                                          int block_columns) {
  using Kind = OutputAccess::Kind;
  OutputAccess access;
  for (const int64_t number : loaded_operands(epilogue.expr)) {
    const Bound& operand = epilogue.operands[static_cast<size_t>(number)];
    const bool may_stage = is_staged && !access.residual && can_be_residual(epilogue, number);
    const std::optional<Bound> staged = may_stage ? as_stageable(operand, gemm.batch_axes) : std::nullopt;
    if (gemm.gate && gemm.gate->operand == number) {
      access.kinds.push_back(Kind::gate);
    } else if (is_per_column(operand)) {
      access.kinds.push_back(Kind::per_column);
      access.per_column.push_back(operand);
    } else if (staged) {
      access.residual = staged;
      access.kinds.push_back(Kind::residual);
    } else {
      access.kinds.push_back(Kind::strided);
      access.strided.push_back(operand);
    }
  }
  // TMA stores whole pieces of 16 bytes, even past the end of a row.
  if (is_staged && !epilogue.columns().divisible_by(static_cast<int64_t>(16 / size_of(epilogue.output.dtype))))
    return std::nullopt;
  const std::optional<Bound> output = is_staged ? as_stageable(epilogue.output, gemm.batch_axes) : epilogue.output;
  if (!output || access.strided.size() > kMaxStrided) return std::nullopt;
  access.output = *output;
  choose_run(access, is_staged, block_columns);

  std::vector<Bound*> addressed;
  for (Bound& operand : access.strided) addressed.push_back(&operand);
  if (!is_staged) addressed.push_back(&access.output);
  const Shape& shape = epilogue.output.shape;
  access.row_sizes = has_halo ? Shape(shape.begin(), shape.end() - 1) : merge_row_axes(shape, addressed);
  if (access.row_sizes.size() > kMaxRowAxes) return std::nullopt;
  return access;
}

}  // namespace camshaft::core::cuda::wgmma
