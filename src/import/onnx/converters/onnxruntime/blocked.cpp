// The NCHWc operators of ONNX Runtime's highest optimisation level. Their tensors are declared as [N, C, H, W], but
// hold [N, C / block, H, W, block]. Each converter undoes that layout and restores it, and the passes cancel the pairs.
#include "import/onnx/converters/onnxruntime/block_size.h"
#include "import/onnx/converters/shared.h"
#include "import/onnx/converters/tables.h"

namespace camshaft::core::onnx {
namespace {

int64_t block_size(Call& c) {
  Import& import = c.scope().import();
  if (!import.channel_block) import.channel_block = find_block_size(import);
  return *import.channel_block;
}

Dim block_count(Call& c, const Dim& channels) {
  return divide_evenly(c.b, channels, block_size(c), "the number of channels in blocks");
}

/// To plain [N, C, H, W], by way of channels-last, which is what convolutions take.
Array unblocked(Call& c, const Array& x) {
  x.require_rank("a tensor in blocks", 4);
  const Array blocks = x.reshape({x.size(0), block_count(c, x.size(1)), x.size(2), x.size(3), block_size(c)});
  return blocks.move_axis(1, 3).regroup(3, 5, {x.size(1)}).channels_first();
}

Array blocked(Call& c, const Array& x) {
  const Array blocks = x.channels_last().regroup(3, 4, {block_count(c, x.size(1)), block_size(c)});
  return blocks.move_axis(3, 1).reshape(x.shape());
}

/// Filters come in blocks, and so do their input channels if there are enough.
Array plain_filters(Call& c, const Array& w) {
  const int64_t block = block_size(c);
  const Dim outputs = block_count(c, w.require_rank("the weights", 4).size(0));
  const int64_t inputs = c.known_size(w.size(1), "the number of channels");
  const Dim input_blocks = inputs < block ? w.size(1) : block_count(c, inputs);
  const Array blocks = w.reshape({outputs, input_blocks, w.size(2), w.size(3), inputs < block ? 1 : block, block});
  const Array filters = blocks.transpose({0, 5, 1, 4, 2, 3}).reshape(w.shape());
  return constant(c.b, c.known(filters, "the weights"));
}

Results reorder_input(Call& c) {
  const Array given = c[0].require_rank("the input", 4);
  const Array x = c.flag("channels_last") ? given.channels_first() : given;
  const Dim block = block_size(c);
  return blocked(c, x.pad(1, 0, ceil_div(x.size(1), block) * block - x.size(1)));
}

Results reorder_output(Call& c) {
  const Array y = unblocked(c, c[0]).slice(1, 0, c.positive("channels"));
  return c.flag("channels_last") ? y.channels_last() : y;
}

/// An input of less than one block, such as an image, is not in blocks.
Results conv(Call& c) {
  const bool is_plain = c.known_size(c[0].size(1), "the number of channels") < block_size(c);
  const Array x = is_plain ? c[0] : unblocked(c, c[0]);
  const Array y = convert_as(c, "Conv", {x, plain_filters(c, c[1]), c.optional(2)})[0];
  return blocked(c, fused_activation(c, c.has(3) ? biased(y, unblocked(c, c[3])) : y));
}

Results pool(Call& c) { return blocked(c, convert_as(c, c.type, {unblocked(c, c[0])})[0]); }

Results upsample(Call& c) {
  const AttributeProto transformation{.name = "coordinate_transformation_mode",
                                      .strings = {c.text("coordinate_transformation_mode", "asymmetric")}};
  const AttributeProto rounding{.name = "nearest_mode", .strings = {"floor"}};
  const Arrays inputs = {unblocked(c, c[0]), {}, c.weights("scales")};
  return blocked(c, convert_as(c, "Resize", inputs, {transformation, rounding})[0]);
}

constexpr Entry kTable[] = {
    {"com.microsoft.nchwc.AveragePool", pool},
    {"com.microsoft.nchwc.Conv", conv},
    {"com.microsoft.nchwc.GlobalAveragePool", pool},
    {"com.microsoft.nchwc.GlobalMaxPool", pool},
    {"com.microsoft.nchwc.MaxPool", pool},
    {"com.microsoft.nchwc.ReorderInput", reorder_input},
    {"com.microsoft.nchwc.ReorderOutput", reorder_output},
    {"com.microsoft.nchwc.Upsample", upsample},
};

}  // namespace

Table blocked_table() { return kTable; }

}  // namespace camshaft::core::onnx
