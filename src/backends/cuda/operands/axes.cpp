#include "backends/cuda/operands/axes.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace camshaft::core::cuda {
namespace {

/// The stride's size at a modest value of each symbol, with zero counted as the largest.
int64_t typical_stride(const View& view, int64_t axis) {
  const auto modest = [](const Symbol& symbol) { return Dim(std::clamp<int64_t>(16, symbol.min, symbol.max)); };
  const int64_t stride = std::abs(view.strides[axis].substitute(modest).value());
  return stride == 0 ? INT64_MAX : stride;
}

}  // namespace

Ints axis_range(size_t begin, size_t end) {
  Ints axes(end - begin);
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

Ints other_axes(const View& view, const Ints& axes) {
  Ints others = axis_range(0, view.rank());
  std::erase_if(others, [&](int64_t axis) { return std::ranges::count(axes, axis) > 0; });
  return others;
}

Dim positions(const View& view, const Ints& axes) {
  Dim size = 1;
  for (const int64_t axis : axes) size = size * view.shape[axis];
  return size;
}

Ints in_memory_order(const View& view, Ints axes) {
  std::ranges::stable_sort(axes, std::greater(), [&](int64_t axis) { return typical_stride(view, axis); });
  return axes;
}

bool has_fastest_axis(const View& view, const Ints& axes) {
  const Ints order = in_memory_order(view, axis_range(0, view.rank()));
  return !order.empty() && std::ranges::count(axes, order.back()) > 0;
}

View merged_axes(const View& view, const Ints& axes) {
  if (axes.empty()) return {{1}, {0}, view.offset};
  View merged{{}, {}, view.offset};
  for (const int64_t axis : axes) {
    merged.shape.push_back(view.shape[axis]);
    merged.strides.push_back(view.strides[axis]);
  }
  coalesce({&merged, 1});
  return merged;
}

std::optional<View> as_matrix(const View& view, size_t batch_axes) {
  const View batches = merged_axes(view, axis_range(0, batch_axes));
  const View rows = merged_axes(view, axis_range(batch_axes, view.rank() - 1));
  if (batches.rank() != 1 || rows.rank() != 1) return std::nullopt;
  return View{{batches.shape[0], rows.shape[0], view.shape.back()},
              {batches.strides[0], rows.strides[0], view.strides.back()},
              view.offset};
}

void insert_axis(View& view, size_t axis, const Dim& size) {
  view.shape.insert(view.shape.begin() + static_cast<ptrdiff_t>(axis), size);
  view.strides.insert(view.strides.begin() + static_cast<ptrdiff_t>(axis), 0);
}

int dividing_power(const Dim& size, int most) {
  while (most > 1 && !size.divisible_by(most)) most /= 2;
  return most;
}

bool has_aligned_rows(const View& view, int64_t elements) {
  const auto is_aligned = [&](const Dim& stride) { return stride.divisible_by(elements); };
  return view.strides.back() == 1 && is_aligned(view.offset) &&
         std::all_of(view.strides.begin(), view.strides.end() - 1, is_aligned);
}

bool moves_in_vectors(const View& view, int64_t width) {
  return has_aligned_rows(view, width) && view.shape.back().divisible_by(width);
}

bool varies_by_column_alone(const View& view) {
  return std::all_of(view.strides.begin(), view.strides.end() - 1, [](const Dim& stride) { return stride == 0; });
}

}  // namespace camshaft::core::cuda
