#include "runtime/footprint.h"

#include <algorithm>

namespace camshaft::core {

Footprint::Footprint(const Operand& operand, Symbols symbols) : width_(static_cast<int64_t>(size_of(operand.dtype))) {
  first_ = operand.offset.eval(symbols) * width_;
  for (size_t axis = 0; axis < operand.rank(); ++axis) {
    const int64_t size = operand.shape[axis].eval(symbols), stride = operand.strides[axis].eval(symbols) * width_;
    if (size <= 1 || stride == 0) continue;
    first_ += std::min<int64_t>(stride, 0) * (size - 1);
    axes_.push_back({size, std::abs(stride)});
  }
}

std::optional<Footprint::Span> Footprint::within(int64_t period) const {
  Span span{first_ % period, first_ % period + width_};
  for (const Axis& axis : axes_) {
    if (axis.stride % period != 0) span.end += axis.stride * (axis.size - 1);
  }
  return span.first >= 0 && span.end <= period ? std::optional(span) : std::nullopt;
}

bool Footprint::may_meet(const Footprint& other) const {
  const auto are_apart = [&](int64_t period) {
    const std::optional<Span> mine = within(period), theirs = other.within(period);
    return mine && theirs && (mine->end <= theirs->first || theirs->end <= mine->first);
  };
  return !are_apart(INT64_MAX) && std::ranges::none_of(axes_, are_apart, &Axis::stride);
}

}  // namespace camshaft::core
