// Operators of the default domain that the standard lacks or has dropped, but that ONNX Runtime runs.
#include "import/onnx/converters/shared.h"
#include "import/onnx/converters/tables.h"

namespace camshaft::core::onnx {
namespace {

Results scale(Call& c) { return scaled(c[0], c.real("scale", 1)); }
Results copy(Call& c) { return Items{c.item(0)}; }
Results dynamic_slice(Call& c) { return convert_as(c, "Slice", {c[0], c[1], c[2], c.optional(3)}); }

Results image_scaler(Call& c) {
  const Array x = scaled(c[0].require_rank("the input", 4), c.real("scale", 1));
  if (!c.has_attribute("bias")) return x;
  return biased(x, c.weights("bias").cast(x.dtype()).along(1, 4));
}

/// `border` is left, top, right, bottom. `scale`, if given, is the height and width that are kept.
Results crop(Call& c) {
  Array x = c[0].require_rank("the input", 4);
  const Ints border = spatial_attribute(c, "border", 2, {}, 0, 2);
  const Ints kept = c.has_attribute("scale") ? spatial_attribute(c, "scale", 2, {}, 0) : Ints();
  for (const int64_t axis : {2, 3}) {
    const int64_t before = border[3 - axis], after = border[5 - axis];
    x = x.slice(axis, before, kept.empty() ? x.size(axis) - before - after : kept[axis - 2]);
  }
  return x;
}

constexpr Entry kTable[] = {
    {"Crop", crop},           {"DynamicSlice", dynamic_slice}, {"ImageScaler", image_scaler},
    {"MemcpyFromHost", copy}, {"MemcpyToHost", copy},          {"Scale", scale},
};

}  // namespace

Table legacy_table() { return kTable; }

}  // namespace camshaft::core::onnx
