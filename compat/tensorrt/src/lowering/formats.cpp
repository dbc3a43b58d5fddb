#include "lowering/formats.h"

#include <algorithm>

namespace camshaft::trt {
namespace {

/// In the order of `TensorFormat`.
constexpr Format kFormats[] = {{1, 0, false, "Row major linear format"},
                               {2, 2, false, "Two wide channel vectorized row major format"},
                               {8, 2, true, "Channel major format where channel % 8 == 0"},
                               {4, 2, false, "Four wide channel vectorized row major format"},
                               {16, 2, false, "Sixteen wide channel vectorized row major format"},
                               {32, 2, false, "Thirty-two wide channel vectorized row major format"},
                               {8, 3, true, "Channel major format of three spatial axes where channel % 8 == 0"},
                               {32, 3, false, "Thirty-two wide channel vectorized format of three spatial axes"},
                               {1, 2, true, "Channel major format"},
                               {},
                               {},
                               {16, 2, true, "Channel major format where channel % 16 == 0"},
                               {1, 3, true, "Channel major format of three spatial axes"}};

/// Moves each vector of channels to the innermost axis, or back. The shape stays the padded logical one.
Value rearrange(const Ops& ops, Value x, const Format& format, bool to_format) {
  const int64_t rank = ops.rank(x), axis = format.channel_axis(rank), channels = ops.dims(x)[axis];
  const int64_t lanes = format.channels_last ? channels : format.width;
  const Value outer = ops.list({ops.shape(x, 0, axis), ops.ints({channels / lanes})});
  const Value inner = ops.shape(x, axis + 1, rank), vector = ops.ints({lanes});
  const Value moved = to_format ? ops.move_axis(ops.reshape(x, ops.list({outer, vector, inner})), axis + 1, rank)
                                : ops.move_axis(ops.reshape(x, ops.list({outer, inner, vector})), rank, axis + 1);
  return ops.reshape(moved, ops.shape(x));
}

}  // namespace

const Format& Format::of(TensorFormat format) {
  const Format& found = look_up(kFormats, format);
  if (found.description == nullptr) fail("the format {} is the DLA's, which is not supported", name_of_enum(format));
  return found;
}

bool Format::fits(const Ints& dims) const {
  return spatial == 0 || (std::ssize(dims) > spatial && dims[channel_axis(std::ssize(dims))] > 0);
}

Ints Format::padded(Ints dims) const {
  if (spatial == 0) return dims;
  int64_t& channels = dims[channel_axis(std::ssize(dims))];
  channels = (channels + width - 1) / width * width;
  return dims;
}

Ints Format::strides(const Ints& dims) const {
  Ints sizes = padded(dims), order = range(0, std::ssize(dims));
  if (spatial > 0) {
    const auto channels = order.begin() + channel_axis(std::ssize(dims));
    sizes[*channels] /= width;
    if (channels_last) std::rotate(channels, channels + 1, order.end());
  }
  Ints strides(dims.size());
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); stride *= sizes[*axis++]) strides[*axis] = stride;
  return strides;
}

std::span<const TensorFormat> all_formats() {
  using enum TensorFormat;
  static constexpr TensorFormat kAll[] = {kLINEAR, kHWC,  kDHWC,  kHWC8,  kDHWC8, kHWC16,
                                          kCHW2,   kCHW4, kCHW16, kCHW32, kCDHW32};
  return kAll;
}

float scale_of(const ITensor& tensor) {
  const TensorRecord& record = tensor.record;
  return record.has_range ? std::max(std::abs(record.range_min), std::abs(record.range_max)) / 127 : 0;
}

Value store(const Ops& ops, Value x, const Storage& storage) {
  if (storage.dtype == DType::i8 && storage.scale > 0 && is_float(ops.dtype(x))) {
    x = ops.cast(x, DType::f32);
    x = ops.op("Round", {ops.op("Div", {x, ops.like(x, storage.scale)})});
    x = ops.op("Clip", {x, ops.like(x, -128), ops.like(x, 127)});
  }
  x = ops.cast(x, storage.dtype);
  const Format& format = Format::of(storage.format);
  if (format.spatial == 0) return x;
  const Ints dims = ops.dims(x);
  const int64_t axis = format.channel_axis(std::ssize(dims));
  x = ops.op("Pad", {x, ops.ints({0, format.padded(dims)[axis] - dims[axis]}), std::nullopt, ops.ints({axis})});
  return rearrange(ops, x, format, true);
}

Value restore(const Ops& ops, Value stored, const Storage& storage, const Ints& dims, DType dtype) {
  const Format& format = Format::of(storage.format);
  if (format.spatial > 0) {
    const int64_t axis = format.channel_axis(std::ssize(dims));
    stored = ops.slice(rearrange(ops, stored, format, false), axis, 0, dims[axis]);
  }
  const Value x = ops.cast(stored, dtype);
  const bool is_scaled = storage.dtype == DType::i8 && storage.scale > 0 && is_float(dtype);
  return is_scaled ? ops.op("Mul", {x, ops.like(x, storage.scale)}) : x;
}

}  // namespace camshaft::trt
