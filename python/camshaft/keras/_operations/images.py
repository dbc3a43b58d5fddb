"""The operations of `keras.ops.image`, and others that move an image's pixels."""

import itertools
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from camshaft._core import Error
from camshaft.keras import _arrays as arrays
from camshaft.keras._arrays import apply, where
from camshaft.keras._call import Call
from camshaft.keras._layers import resizing, spatial
from camshaft.keras._network import Tensor, Window
from camshaft.keras._operations.registry import operation, register
from camshaft.keras._operations.shapes import sizes_in, unstack

# SciPy's names for the ways to fill what lies outside, and NumPy's.
_FILL_MODES = {"constant": "constant", "nearest": "edge", "wrap": "wrap", "mirror": "reflect", "reflect": "symmetric"}


def _image_operation(function: Callable[..., Any]) -> Callable[..., Any]:
    """Registers a function of a channels-last batch for every layout."""

    @wraps(function)
    def convert(call: Call, x: Tensor, *given: Any, **named: Any) -> Tensor:
        return resizing.on_images(call, x, lambda x: function(call, x, *given, **named))

    return operation(convert)


@operation
def _resize(call: Call, x: Tensor, size: Any) -> Tensor:
    return resizing.rounded_like(resizing.resize(call, x, sizes_in(size)), x)


@_image_operation
def _rgb_to_grayscale(call: Call, x: Tensor) -> Tensor:
    if x.shape[-1] == 1:
        return x
    return arrays.cast(arrays.total(x * np.array([0.2989, 0.587, 0.114]), -1, keepdims=True), x.dtype)


@_image_operation
def _rgb_to_hsv(call: Call, x: Tensor) -> Tensor:
    (red, green, blue), value = unstack(x, 3, -1), arrays.largest(x, -1)
    chroma = value - arrays.smallest(x, -1)
    sixths = where(green >= value, (blue - red) / chroma + 2, (red - green) / chroma + 4)
    sixths = where(red >= value, (green - blue) / chroma, sixths)
    return arrays.stack([where(chroma > 0, sixths / 6 % 1.0, 0.0), where(value > 0, chroma / value, 0.0), value], -1)


@_image_operation
def _hsv_to_rgb(call: Call, x: Tensor) -> Any:
    hue, saturation, value = arrays.split(x, 3, -1)
    distance = abs((hue * 6 + np.array([0.0, 4.0, 2.0])) % 6.0 - 3)
    return value * (1 + saturation * (arrays.clip(distance - 1, 0.0, 1.0) - 1))


def _margins(call: Call, x: Tensor, word: str, sign: int) -> list[tuple[Any, Any]]:
    """Of each axis's two margins and target, one may be missing."""
    margins = []
    for axis, (first, second, side) in enumerate((("top", "bottom", "height"), ("left", "right", "width")), 1):
        before, after = call.get(f"{first}_{word}", None), call.get(f"{second}_{word}", None)
        if (target := call.get(f"target_{side}", None)) is not None:
            change = sign * (target - x.length(axis))
            before, after = (change - after, after) if before is None else (before, change - before)
        margins.append((before, after))
    return margins


@_image_operation
def _pad_images(call: Call, x: Tensor) -> Tensor:
    return arrays.pad(x, [(0, 0), *_margins(call, x, "padding", 1), (0, 0)])


@_image_operation
def _crop_images(call: Call, x: Tensor) -> Tensor:
    (top, bottom), (left, right) = _margins(call, x, "cropping", -1)
    return x[:, top : x.length(1) - bottom, left : x.length(2) - right]


def _patches(x: Tensor, window: Window) -> Tensor:
    """[batch, windows..., places in a window..., channels]."""
    if window.pads is None:
        raise Error(f"'same' padding with strides needs fixed sizes, but the shape is {x.shape}")
    rank = len(window.kernel)
    x = arrays.pad(x, [(0, 0), *window.pads, (0, 0)])
    for i in reversed(range(rank)):
        count = (x.length(i + 1) - window.spans[i]) // window.strides[i] + 1
        starts = arrays.arange(x.network, 0, count) * window.strides[i]
        x = arrays.take(x, starts[:, None] + np.arange(window.kernel[i]) * window.dilations[i], i + 1)
    return x.network.transpose(x, [0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), -1])


@operation
def _extract_patches(call: Call, x: Tensor, size: Any) -> Tensor:
    rank = 2 if isinstance(size, int) else len(size)

    def compute(x: Tensor) -> Tensor:
        patches = _patches(x, spatial.window_of(call, x, "size"))
        return arrays.merge_axes(patches, rank + 1, patches.ndim)

    if spatial.is_channels_first(call):  # Keras's back ends disagree on the layout of the result.
        call.refuse("data_format")
    return compute(x[None])[0] if x.ndim == rank + 1 else compute(x)


@operation
def _unfold(call: Call, x: Tensor, padding: Any = 0) -> Tensor:
    pads = [(size, size) for size in np.broadcast_to(padding, 2).tolist()]
    window = Window(call.sizes("kernel_size", 2), call.sizes("stride", 2, 1), call.sizes("dilation", 2, 1), pads)
    patches = call.network.transpose(_patches(arrays.moveaxis(x, 1, -1), window), [0, 5, 3, 4, 1, 2])
    return arrays.merge_axes(arrays.merge_axes(patches, 4, 6), 1, 4)


def depth_to_space(x: Tensor, block_size: int) -> Tensor:
    blocks = arrays.split_axis(x, 3, [block_size, block_size, x.length(3) // block_size**2])
    return arrays.merge_axes(arrays.merge_axes(x.network.transpose(blocks, [0, 1, 3, 2, 4, 5]), 3, 5), 1, 3)


def space_to_depth(x: Tensor, block_size: int) -> Tensor:
    for axis in (2, 1):
        x = arrays.split_axis(x, axis, [x.length(axis) // block_size, block_size])
    return arrays.merge_axes(x.network.transpose(x, [0, 1, 3, 2, 4, 5]), 3, 6)


def _in_blocks(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def convert(call: Call, x: Tensor, block_size: int) -> Tensor:
        if not spatial.is_channels_first(call):
            return function(x, block_size)
        if call.backend == "tensorflow":
            return spatial.in_channels_last(call, x, lambda x: function(x, block_size))
        # On the other back ends, a block's places then vary faster than the channels, and not slower.
        x, places = arrays.moveaxis(x, 1, -1), block_size**2
        if function is depth_to_space:
            y = function(_regrouped(x, x.length(3) // places, places), block_size)
        else:
            y = _regrouped(function(x, block_size), places, x.length(3))
        return arrays.moveaxis(y, -1, 1)

    return convert


def _regrouped(x: Tensor, outer: Any, inner: Any) -> Tensor:
    return arrays.merge_axes(arrays.moveaxis(arrays.split_axis(x, 3, [outer, inner]), 3, 4), 3, 5)


def _depthwise(x: Tensor, filters: Any, pads: list[tuple[int, int]]) -> Tensor:
    """Applies each of [count, height, width] filters to every channel."""
    channels = arrays.fixed(x, -1)
    kernel = np.tile(filters[:, None], (channels, 1, 1, 1)).astype(np.float32)
    return x.network.conv(arrays.floats(x), kernel, None, Window([*filters.shape[1:]], [1, 1], [1, 1], pads), channels)


@_image_operation
def _gaussian_blur(call: Call, x: Tensor, kernel_size: Any = (3, 3), sigma: Any = (1.0, 1.0)) -> Tensor:
    bells = [np.exp(-0.5 * ((np.arange(n) - (n - 1) / 2) / s) ** 2) for n, s in zip(kernel_size, sigma, strict=True)]
    kernel = np.outer(*bells)
    return _depthwise(x, kernel[None] / kernel.sum(), [((n - 1) // 2, n // 2) for n in kernel_size])


def _taps(place: Tensor, order: int) -> list[tuple[Tensor, Any]]:
    """The whole positions that a fractional one is read from, and their weights."""
    if order == 0:
        return [(apply("round", place), 1.0)]
    before = apply("floor", place)
    return [(before, 1 - (place - before)), (before + 1, place - before)]


def _sampled(x: Tensor, places: list[Tensor], order: int, fill_mode: str, fill_value: float) -> Any:
    """Reads `x` at one coordinate for each of its first axes. Those of integer type are exact."""
    rows, lengths = arrays.merge_axes(x, 0, len(places)), x.lengths()
    y: Any = 0.0
    taps = [_taps(place, order) if "float" in place.dtype else [(place, 1.0)] for place in places]
    other_axes = (..., *[None] * (x.ndim - len(places)))
    for corner in itertools.product(*taps):
        row, weight = 0, 1.0
        is_inside: Any = True
        for (place, share), length in zip(corner, lengths, strict=False):
            at = arrays.cast(place, "int64")
            row = row * length + arrays.folded_back(at, length, _FILL_MODES[fill_mode])
            weight = weight * share
            is_inside = (at >= 0) & (at < length) & is_inside
        values = arrays.take(rows, row, 0)
        values = where(is_inside[other_axes], values, fill_value) if fill_mode == "constant" else values
        y = y + values * (weight[other_axes] if isinstance(weight, Tensor) else weight)
    return y


@operation
def _map_coordinates(x1: Tensor, x2: Tensor, order: int, fill_mode: str = "constant", fill_value: float = 0) -> Tensor:
    return resizing.rounded_like(_sampled(x1, unstack(x2), order, fill_mode, fill_value), x1)


@_image_operation
def _affine_transform(call: Call, x: Tensor, x2: Tensor, fill_mode: str = "constant", fill_value: float = 0) -> Tensor:
    order = int(call.choice("interpolation", "bilinear", "nearest") == "bilinear")
    terms = [term[:, None, None] for term in unstack(x2 if x2.ndim == 2 else x2[None], 8, 1)]
    batch, row, column = (arrays.positions(x[..., 0], axis) for axis in range(3))
    source_column = terms[0] * column + terms[1] * row + terms[2]
    source_row = terms[3] * column + terms[4] * row + terms[5]
    if call.backend == "tensorflow":  # The other back ends leave out the projective terms.
        depth = terms[6] * column + terms[7] * row + 1
        source_column, source_row = source_column / depth, source_row / depth
    return resizing.rounded_like(_sampled(x, [batch, source_row, source_column], order, fill_mode, fill_value), x)


register({function.__name__: _in_blocks(function) for function in (depth_to_space, space_to_depth)})
