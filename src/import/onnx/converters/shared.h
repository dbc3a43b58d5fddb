// Pieces of one family's converters that other families use.
#pragma once

#include "import/onnx/call.h"
#include "import/onnx/tensors.h"
#include "ops/conv.h"

namespace camshaft::core::onnx {

/// Applies an activation that takes at most two parameters, by its operator's name. A missing one has its default.
Array activate(std::string_view type, const Array& x, std::optional<double> alpha = {},
               std::optional<double> beta = {});
/// How many parameters that activation takes.
int activation_parameters(std::string_view type);

/// Applies the activation, if any, that the attributes of one of ONNX Runtime's fused operators name.
Array fused_activation(Call& c, const Array& x);

/// To a type that may be packed. Without `saturate`, what overflows an 8-bit float becomes infinity or NaN.
Item cast_to(const Array& x, const ElementType& type, bool saturate = true);

/// An attribute with `per_axis` entries for each spatial axis, none of them below `least`.
Ints spatial_attribute(Call& c, std::string_view name, size_t axes, std::optional<int64_t> fallback, int64_t least,
                       size_t per_axis = 1);
/// The sizes of the weights' spatial axes, checked against kernel_shape.
Shape read_taps(Call& c, const Array& x, const Array& weights);
/// Reads strides, dilations, pads and auto_pad.
ops::Window read_window(Call& c, const Shape& sizes, const Shape& taps);
/// How many windows fit along one spatial axis.
Dim window_count(const ops::Window& window, size_t axis, const Dim& size, const Dim& taps);
/// The input position on one spatial axis, for window `number` and `tap`.
Array tap_position(const ops::Window& window, size_t axis, const Array& number, const Array& tap);
/// Convolves arrays in ONNX's layout by the node's attributes. The result is channels-last.
/// The padding holds the scalar `fill`, or zeros if that is empty.
Array convolve(Call& c, const Array& x, const Array& weights, const Array& fill = {});

/// Keys's cubic convolution kernel at a distance `d` that is not negative.
Array cubic_weight(const Array& d, double a);

/// [batch, tokens, heads * size] to [batch, heads, tokens, size], and back.
Array split_heads(const Array& x, int64_t heads);
Array merge_heads(const Array& x);
/// The attribute `scale`, by default one over the root of the head size. If that size is dynamic, it scales `q`
/// instead.
double read_scale(Call& c, Array& q, bool zero_is_default = false);

/// Normalises from `axis` on, then scales and shifts. `shift` may be empty.
Array layer_norm(const Array& x, const Array& scale, const Array& shift, int64_t axis, double epsilon,
                 bool center = true);

}  // namespace camshaft::core::onnx
