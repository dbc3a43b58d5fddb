#include "backends/cpu/expr/mapper.h"

#include <algorithm>

#include "base/pool.h"

namespace camshaft::core::cpu {
namespace {

/// The side of the square blocks in which a transposition is done.
constexpr int64_t kSquare = 32;

int64_t product_of(std::span<const Dim> sizes, Symbols symbols) {
  int64_t result = 1;
  for (const Dim& size : sizes) result *= size.eval(symbols);
  return result;
}

Shape permuted(const Shape& values, const Axes& axes) {
  Shape result;
  for (const int64_t axis : axes.rows) result.push_back(values[axis]);
  for (const int64_t axis : axes.columns) result.push_back(values[axis]);
  return result;
}

void unflatten(int64_t position, const int64_t* sizes, int64_t* index, size_t rank) {
  for (size_t axis = rank - 1; axis > 0; --axis) {
    index[axis] = position % sizes[axis];
    position /= sizes[axis];
  }
  index[0] = position;
}

}  // namespace

Axes Axes::last_of(size_t rank) { return along(rank == 0 ? Ints{} : Ints{static_cast<int64_t>(rank) - 1}, rank); }

Axes Axes::along(const Ints& columns, size_t rank) {
  Axes axes{{}, columns};
  for (int64_t axis = 0; axis < static_cast<int64_t>(rank); ++axis) {
    if (std::find(columns.begin(), columns.end(), axis) == columns.end()) axes.rows.push_back(axis);
  }
  return axes;
}

Expr load_expr(int64_t operand, DType type, std::optional<DType> as) {
  Expr expr;
  const Reg value = expr.load(operand, type);
  return expr.finish(as && as != type ? expr.cast(value, *as) : value);
}

Mapper::Mapper(const Simd& simd, const Expr& expr, std::span<const Operand> inputs, const Operand* output,
               const Shape& shape, const Axes& axes)
    : program_(simd, expr, output != nullptr ? output->dtype : carrier(expr.type())),
      shape_(permuted(shape, axes)),
      row_axes_(axes.rows.size()) {
  const auto place = [&](const Operand& operand) {
    return Place{View{{}, permuted(operand.strides, axes), operand.offset}, width_of(operand.dtype)};
  };
  int64_t acc_width = 0;
  for (const Instruction& instruction : expr.code()) {
    if (instruction.opcode == Opcode::acc) acc_width = width_of(carrier(instruction.type));
  }
  for (const int64_t source : program_.sources()) {
    places_.push_back(source == Program::kAcc ? Place{{}, acc_width} : place(inputs[source]));
  }
  places_.push_back(output != nullptr ? place(*output) : Place{{}, program_.result_width()});
}

Mapper Mapper::writer(const Simd& simd, const Expr& expr, std::span<const Operand> inputs, const Operand& output,
                      const Axes& axes) {
  return {simd, expr, inputs, &output, output.shape, axes};
}

Mapper Mapper::reader(const Simd& simd, const Expr& expr, std::span<const Operand> inputs, const Shape& shape,
                      const Axes& axes) {
  return {simd, expr, inputs, nullptr, shape, axes};
}

Mapper Mapper::reader(const Simd& simd, std::span<const Operand> inputs, size_t index, const Axes& axes) {
  return reader(simd, load_expr(static_cast<int64_t>(index), inputs[index].dtype), inputs, inputs[index].shape, axes);
}

int64_t Mapper::rows(Symbols symbols) const { return product_of(std::span(shape_).first(row_axes_), symbols); }
int64_t Mapper::columns(Symbols symbols) const { return product_of(std::span(shape_).subspan(row_axes_), symbols); }

Mapper::Bound::Bound(const Mapper& mapper, std::span<void* const> inputs, void* output, Symbols symbols)
    : mapper_(mapper), count_(mapper.places_.size()) {
  for (size_t i = 0; i < count_; ++i) {
    const Place& place = mapper.places_[i];
    arrays_[i].width = place.width;
    if (!place.view) continue;
    void* base = i + 1 < count_ ? inputs[mapper.program_.sources()[i]] : output;
    arrays_[i].data = static_cast<std::byte*>(base) + place.view->offset.eval(symbols) * place.width;
  }
  rows_ = add_axes(0, mapper.row_axes_, symbols);
  row_axes_ = rank_;
  columns_ = add_axes(mapper.row_axes_, mapper.shape_.size(), symbols);
  for (size_t i = 0; i < count_; ++i) {
    const auto& strides = arrays_[i].strides;
    transposes_ |= strides[row_axes_ - 1] == 1 && std::abs(strides[rank_ - 1]) > 1;
  }
}

/// Appends the mapper's axes in [first, end), merged wherever every array allows, and returns their element count.
int64_t Mapper::Bound::add_axes(size_t first, size_t end, Symbols symbols) {
  const size_t start = rank_;
  int64_t total = 1;
  for (size_t axis = first; axis < end; ++axis) {
    const int64_t size = mapper_.shape_[axis].eval(symbols);
    total *= size;
    if (size == 1) continue;
    bool merges = rank_ > start;
    for (size_t i = 0; i < count_; ++i) {
      const std::optional<View>& view = mapper_.places_[i].view;
      auto& strides = arrays_[i].strides;
      strides[rank_] = view ? view->strides[axis].eval(symbols) : 0;
      merges = merges && strides[rank_ - 1] == strides[rank_] * size;
    }
    if (merges) {
      sizes_[rank_ - 1] *= size;
      for (size_t i = 0; i < count_; ++i) arrays_[i].strides[rank_ - 1] = arrays_[i].strides[rank_];
    } else {
      sizes_[rank_++] = size;
    }
  }
  if (rank_ == start) {
    for (size_t i = 0; i < count_; ++i) arrays_[i].strides[rank_] = 0;
    sizes_[rank_++] = 1;
  }
  return total;
}

void Mapper::Bound::run(const Region& region, Matrix matrix) const {
  // Cuts the region where the innermost axis of rows or of columns ends. Within the pieces, strides are even.
  int64_t index[kMaxRank + 2];
  for (int64_t row = 0, rows = 0; row < region.rows; row += rows) {
    unflatten(region.row + row, sizes_.data(), index, row_axes_);
    rows = std::min(region.rows - row, sizes_[row_axes_ - 1] - index[row_axes_ - 1]);
    for (int64_t column = 0, columns = 0; column < region.columns; column += columns) {
      unflatten(region.column + column, sizes_.data() + row_axes_, index + row_axes_, rank_ - row_axes_);
      columns = std::min(region.columns - column, sizes_[rank_ - 1] - index[rank_ - 1]);
      run_even({row, rows, column, columns}, matrix, index);
    }
  }
}

/// `region` is relative to `matrix`, and `index` is where it starts in the tensor.
void Mapper::Bound::run_even(const Region& region, Matrix matrix, const int64_t* index) const {
  std::array<Strided, Program::kMaxSources + 1> corners, blocks;
  for (size_t i = 0; i < count_; ++i) {
    const Array& array = arrays_[i];
    if (!mapper_.places_[i].view) {
      const int64_t offset = region.row * matrix.pitch + region.column;
      corners[i] = {static_cast<std::byte*>(matrix.data) + offset * array.width, matrix.pitch, 1};
      continue;
    }
    int64_t offset = 0;
    for (size_t axis = 0; axis < rank_; ++axis) offset += index[axis] * array.strides[axis];
    corners[i] = {array.data + offset * array.width, array.strides[row_axes_ - 1], array.strides[rank_ - 1]};
  }

  const Program& program = mapper_.program_;
  if (program.is_copy() && !transposes_) return program.run(corners.data(), corners[1], region.rows, region.columns);
  const auto is_adjacent = [](const Strided& corner) { return corner.column_stride == 1; };
  if (program.streams() && std::all_of(corners.begin(), corners.begin() + count_, is_adjacent)) {
    return program.run(corners.data(), corners[count_ - 1], region.rows, region.columns);
  }
  const int64_t size = program.block_size();
  const int64_t widest =
      transposes_ ? std::max(size / std::min(region.rows, kSquare) / kMaxLanes * kMaxLanes, kMaxLanes) : size;
  const int64_t width = std::min({region.columns, widest, size}), height = size / width;
  for (int64_t row = 0; row < region.rows; row += height) {
    for (int64_t column = 0; column < region.columns; column += width) {
      for (size_t i = 0; i < count_; ++i) {
        blocks[i] = corners[i];
        blocks[i].data += (row * corners[i].row_stride + column * corners[i].column_stride) * arrays_[i].width;
      }
      program.run(blocks.data(), blocks[count_ - 1], std::min(height, region.rows - row),
                  std::min(width, region.columns - column));
    }
  }
}

void map_all(const Mapper::Bound& mapper, int threads) {
  const int64_t rows = mapper.rows(), columns = mapper.columns();
  if (rows == 0 || columns == 0) return;
  constexpr int64_t kLeastTask = 4096, kLargestTask = 65536;
  const int64_t task = std::clamp(rows * columns / (4 * threads), kLeastTask, kLargestTask);
  const int64_t least_rows = mapper.transposes() ? std::min(rows, kSquare) : 1;
  const int64_t width = std::min(columns, round_up(task / least_rows, 4 * kMaxLanes));
  const int64_t height = round_up(ceil_div(task, width), least_rows), across = ceil_div(columns, width);
  parallel_for(threads, ceil_div(rows, height) * across, [&](int64_t i, int /*slot*/) {
    const int64_t row = i / across * height, column = i % across * width;
    mapper.run({row, std::min(height, rows - row), column, std::min(width, columns - column)});
  });
}

}  // namespace camshaft::core::cpu
