#include "ir/view.h"

#include <algorithm>

namespace camshaft::core {
namespace {

View canonical(View view) {
  for (size_t i = 0; i < view.rank(); ++i) {
    if (view.shape[i] == 1) view.strides[i] = 0;
  }
  return view;
}

}  // namespace

View View::dense(const Shape& shape) {
  View view{shape, Shape(shape.size(), 1), 0};
  for (size_t i = shape.size(); i-- > 1;) view.strides[i - 1] = view.strides[i] * shape[i];
  return canonical(std::move(view));
}

bool View::is_dense() const { return strides == dense(shape).strides; }

View View::transposed(std::span<const int64_t> order) const {
  View view{{}, {}, offset};
  for (const int64_t axis : order) {
    view.shape.push_back(shape[axis]);
    view.strides.push_back(strides[axis]);
  }
  return view;
}

View View::broadcast(const Shape& to) const {
  View view{to, strides, offset};
  for (size_t i = 0; i < rank(); ++i) {
    if (shape[i] != to[i]) view.strides[i] = select(is_equal(shape[i], 1), 0, strides[i]);
  }
  return canonical(std::move(view));
}

View View::sliced(const Shape& starts, const Shape& steps, const Shape& sizes) const {
  View view{sizes, strides, offset};
  for (size_t i = 0; i < rank(); ++i) {
    view.offset = view.offset + starts[i] * strides[i];
    if (sizes[i] != 1) view.strides[i] = steps[i] * strides[i];
  }
  return canonical(std::move(view));
}

std::optional<View> View::reshaped(const Shape& to) const {
  if (to == shape) return *this;
  if (element_count(to) == 0) return dense(to);
  View runs = *this;
  coalesce({&runs, 1});
  // From the innermost axis out, each evenly strided run must be tiled by whole axes of the result.
  View view{to, Shape(to.size()), offset};
  size_t run = runs.rank() - 1;
  Dim left = runs.shape[run];
  Dim stride = runs.strides[run];
  for (size_t i = to.size(); i-- > 0;) {
    if (to[i] == 1) continue;
    view.strides[i] = stride;
    stride = stride * to[i];
    if (run == 0) continue;  // The element counts are equal, so the outermost run takes the rest.
    const std::optional<Dim> quotient = exact_div(left, to[i]);
    if (!quotient) return std::nullopt;
    left = *quotient;
    if (left != 1) continue;
    left = runs.shape[--run];
    stride = runs.strides[run];
  }
  return run == 0 ? std::optional(view) : std::nullopt;
}

void coalesce(std::span<View> views) {
  const Shape shape = views.front().shape;
  size_t kept = 0;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    const bool merges = kept > 0 && std::all_of(views.begin(), views.end(), [&](const View& view) {
                          return view.strides[kept - 1] == view.strides[i] * shape[i];
                        });
    if (!merges) ++kept;
    for (View& view : views) {
      view.shape[kept - 1] = merges ? view.shape[kept - 1] * shape[i] : shape[i];
      view.strides[kept - 1] = view.strides[i];
    }
  }
  for (View& view : views) {
    view.shape.resize(kept);
    view.strides.resize(kept);
    if (kept == 0) view = {{1}, {0}, view.offset};
  }
}

}  // namespace camshaft::core
