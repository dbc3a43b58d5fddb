// Questions about a view's axes and strides, whose answers hold for all symbol values.
#pragma once

#include <optional>

#include "ir/view.h"

namespace camshaft::core::cuda {

/// The numbers from `begin` up to `end`.
Ints axis_range(size_t begin, size_t end);
/// The axes of `view` that are not among `axes`.
Ints other_axes(const View& view, const Ints& axes);
/// The product of those axes' sizes.
Dim positions(const View& view, const Ints& axes);
/// `axes` from the largest stride to the smallest. Strides are judged at a modest value of each symbol.
Ints in_memory_order(const View& view, Ints axes);
/// Whether the axis of `view` with the smallest stride is one of `axes`.
bool has_fastest_axis(const View& view, const Ints& axes);

/// The given axes alone, merged wherever strides allow. At least one remains.
View merged_axes(const View& view, const Ints& axes);
/// [batch, row, column], if strides allow.
std::optional<View> as_matrix(const View& view, size_t batch_axes);
/// Adds an axis along which the view repeats.
void insert_axis(View& view, size_t axis, const Dim& size = 1);

/// The largest power of two, up to `most`, that divides `size`.
int dividing_power(const Dim& size, int most);
/// Whether columns are neighbours, and the offset and every other stride are multiples of `elements`.
bool has_aligned_rows(const View& view, int64_t elements);
/// Whether every run of `width` columns that starts at a multiple of it can move as one vector.
bool moves_in_vectors(const View& view, int64_t width);
/// Whether it is the same along every axis but the last.
bool varies_by_column_alone(const View& view);

}  // namespace camshaft::core::cuda
