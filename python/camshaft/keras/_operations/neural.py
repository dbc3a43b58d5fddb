"""The operations of `keras.ops.nn` that are not activations."""

import math
from typing import Any

import numpy as np

from camshaft import weights
from camshaft.keras import _arrays as arrays
from camshaft.keras._arrays import apply, mean, total
from camshaft.keras._call import Call
from camshaft.keras._formulas import ACTIVATIONS
from camshaft.keras._layers import spatial
from camshaft.keras._layers.activations import masked_softmax
from camshaft.keras._layers.attention import lag
from camshaft.keras._network import Tensor, Window
from camshaft.keras._operations.indexing import one_hot
from camshaft.keras._operations.reductions import norm, var
from camshaft.keras._operations.registry import operation, register

_KERAS_EPSILON = 1e-7


def _kernel(given: Any) -> Any:
    return arrays.known(given, "a convolution's kernel").astype(np.float32)


def _convolved(call: Call, x: Tensor, kernel: Any, kind: str) -> Tensor:
    window = spatial.window_of(call, x, "kernel_size", list(kernel.shape[:-2]))
    reordered = weights.to_torch(kernel, kind)
    return call.network.conv(arrays.floats(x), reordered, None, window, arrays.fixed(x, -1) // reordered.shape[1])


@operation
def _conv(call: Call, x: Tensor, kernel: Any) -> Tensor:
    return spatial.in_channels_last(call, x, lambda x: _convolved(call, x, _kernel(kernel), "conv"))


@operation
def _depthwise_conv(call: Call, x: Tensor, kernel: Any) -> Tensor:
    return spatial.in_channels_last(call, x, lambda x: _convolved(call, x, _kernel(kernel), "depthwise"))


@operation
def _separable_conv(call: Call, x: Tensor, depthwise_kernel: Any, pointwise_kernel: Any) -> Tensor:
    def compute(x: Tensor) -> Tensor:
        y, ones = _convolved(call, x, _kernel(depthwise_kernel), "depthwise"), [1] * (x.ndim - 2)
        window = Window(ones, ones, ones, [(0, 0)] * len(ones))
        return call.network.conv(y, weights.to_torch(_kernel(pointwise_kernel)), None, window, 1, "pointwise")

    return spatial.in_channels_last(call, x, compute)


@operation
def _conv_transpose(call: Call, x: Tensor, kernel: Any) -> Tensor:
    array = _kernel(kernel)
    reordered, window = weights.to_torch(array, "transposed"), spatial.transposed_window(call, list(array.shape[:-2]))
    return spatial.in_channels_last(call, x, lambda x: call.network.conv_transpose(x, reordered, None, window))


def _affine(x: Tensor, axes: Any, scale: Any, shift: Any = None) -> Tensor:
    for function, given in (("multiply", scale), ("add", shift)):
        if given is not None:
            x = apply(function, x, _spread(x, axes, given))
    return x


def _spread(x: Tensor, axes: Any, given: Any) -> Tensor:
    """Shapes values along some axes of `x` to broadcast with it."""
    values = arrays.as_tensor(x.network, given)
    if values.ndim != len(x.axes(axes)):
        return values
    return values[tuple(arrays.ALL if axis in x.axes(axes) else None for axis in range(x.ndim))]


@operation
def _batch_norm(
    x: Tensor, x1: Tensor, x2: Tensor, offset: Any = None, scale: Any = None, *, axis: int, epsilon: float = 1e-3
) -> Tensor:
    """`x1` is the mean and `x2` the variance."""
    return _affine((x - _spread(x, axis, x1)) / apply("sqrt", _spread(x, axis, x2) + epsilon), axis, scale, offset)


@operation
def _layer_norm(
    x: Tensor, gamma: Any = None, beta: Any = None, axis: Any = -1, epsilon: Any = None, rms_scaling: bool = False
) -> Tensor:
    deviation = apply("sqrt", var(x, axis, keepdims=True) + (_KERAS_EPSILON if epsilon is None else epsilon))
    if rms_scaling:
        return _affine(x / deviation, axis, gamma)
    return _affine((x - mean(x, axis, keepdims=True)) / deviation, axis, gamma, beta)


@operation
def _rms_norm(x: Tensor, scale: Any = None, axis: Any = -1, epsilon: Any = None) -> Any:
    y = x / apply("sqrt", mean(x * x, axis, keepdims=True) + (_KERAS_EPSILON if epsilon is None else epsilon))
    return y if scale is None else y * scale


@operation
def _normalize(x: Tensor, axis: Any = -1, order: int = 2, epsilon: Any = None) -> Any:
    length = norm(x, None if order == 2 else order, axis, keepdims=True)
    return x / apply("maximum", length, _KERAS_EPSILON if epsilon is None else epsilon)


@operation
def _dot_product_attention(
    call: Call, x: Tensor, x1: Tensor, x2: Tensor, bias: Any = None, mask: Any = None, scale: Any = None
) -> Tensor:
    """Of a query, a key and a value, each [batch, length, heads, size]."""
    network, groups = call.network, arrays.fixed(x, 2) // arrays.fixed(x1, 2)
    key, value = (arrays.repeat(each, groups, 2) if groups > 1 else each for each in (x1, x2))
    products = network.matmul(network.transpose(x, [0, 2, 1, 3]), network.transpose(key, [0, 2, 3, 1]))
    products = products * (arrays.fixed(x, 3) ** -0.5 if scale is None else scale)
    allowed = None if mask is None else arrays.cast(arrays.as_tensor(network, mask), "bool")
    if call.get("is_causal", False):
        allowed = (lag(x, key) >= 0) & (True if allowed is None else allowed)
    scores = masked_softmax(call, products if bias is None else products + bias, allowed, zeroed=False)
    return network.transpose(network.matmul(scores, network.transpose(value, [0, 2, 1, 3])), [0, 2, 1, 3])


@operation
def _binary_crossentropy(x1: Tensor, x2: Tensor, from_logits: bool = False) -> Any:
    if from_logits:
        return apply("softplus", x2) - x1 * x2
    chance = arrays.clip(x2, _KERAS_EPSILON, 1 - _KERAS_EPSILON)
    return -(x1 * apply("log", chance) + (1 - x1) * apply("log", 1 - chance))


@operation
def _categorical_crossentropy(x1: Tensor, x2: Tensor, from_logits: bool = False, axis: int = -1) -> Tensor:
    if from_logits:
        return -total(x1 * ACTIVATIONS["log_softmax"](x2, axis), axis)
    chances = arrays.clip(x2 / total(x2, axis, keepdims=True), _KERAS_EPSILON, 1 - _KERAS_EPSILON)
    return -total(x1 * apply("log", chances), axis)


@operation
def _sparse_categorical_crossentropy(x1: Tensor, x2: Tensor, from_logits: bool = False, axis: int = -1) -> Tensor:
    labels = arrays.cut(x1, axis, 0) if x1.ndim == x2.ndim else x1
    return _categorical_crossentropy(one_hot(labels, x2.length(axis), axis), x2, from_logits, axis)


@operation
def _psnr(x1: Tensor, x2: Tensor, max_val: float) -> Any:
    return apply("log", max_val**2 / mean(apply("square", x1 - x2))) * (10 / math.log(10))


register(
    {
        "max_pool average_pool": spatial.pool,
        "adaptive_max_pool adaptive_average_pool": spatial.adaptive_pool,
    }
)
