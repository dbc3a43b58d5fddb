"""The operations of `keras.ops.image`, and others that move an image's pixels."""

import itertools
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from camshaft.keras import _arrays as arrays
from camshaft.keras._arrays import apply, where
from camshaft.keras._call import Call
from camshaft.keras._layers import resizing, spatial
from camshaft.keras._network import Tensor, Window
from camshaft.keras._operations.decompositions import solve
from camshaft.keras._operations.registry import operation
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


def _depthwise(x: Tensor, filters: Any, pads: list[tuple[int, int]]) -> Tensor:
    """Applies each of [count, height, width] filters to every channel."""
    channels = arrays.fixed(x, -1)
    kernel = np.tile(filters[:, None], (channels, 1, 1, 1)).astype(np.float32)
    return x.network.conv(arrays.floats(x), kernel, None, Window([*filters.shape[1:]], [1, 1], [1, 1], pads), channels)


def _bell(sizes: Any, sigmas: Any) -> Any:
    bells = [np.exp(-0.5 * ((np.arange(n) - (n - 1) / 2) / s) ** 2) for n, s in zip(sizes, sigmas, strict=True)]
    return np.outer(*bells)[None] / np.outer(*bells).sum()


def _blurred(x: Tensor, sizes: Any, sigmas: Any) -> Tensor:
    return _depthwise(x, _bell(sizes, sigmas), [((n - 1) // 2, n // 2) for n in sizes])


@_image_operation
def _gaussian_blur(call: Call, x: Tensor, kernel_size: Any = (3, 3), sigma: Any = (1.0, 1.0)) -> Tensor:
    return _blurred(x, kernel_size, sigma)


@operation
def _sobel_edges(call: Call, x: Tensor) -> Tensor:
    down, mode = np.outer([-1, 0, 1], [1, 2, 1]), "reflect" if call.backend == "tensorflow" else "constant"
    padded = arrays.pad(spatial.to_channels_last(call, x), [(0, 0), (1, 1), (1, 1), (0, 0)], mode)
    edges = arrays.split_axis(_depthwise(padded, np.stack([down, down.T]), [(0, 0)] * 2), 3, [padded.size(3), 2])
    return arrays.moveaxis(edges, 3, 1) if spatial.is_channels_first(call) else edges


@operation
def _ssim(call: Call, x1: Tensor, x2: Tensor, filter_size: int = 11, filter_sigma: float = 1.5) -> Tensor:
    a, b = (spatial.to_channels_last(call, arrays.floats(x[None] if x.ndim == 3 else x)) for x in (x1, x2))
    c1, c2 = ((call.get(key, usual) * call.get("max_val", 1.0)) ** 2 for key, usual in (("k1", 0.01), ("k2", 0.03)))
    bell = _bell([filter_size] * 2, [filter_sigma] * 2)
    mean_a, mean_b, product, squares = (_depthwise(x, bell, [(0, 0)] * 2) for x in (a, b, a * b, a * a + b * b))
    shared, separate = 2 * mean_a * mean_b, mean_a * mean_a + mean_b * mean_b
    similarity = (shared + c1) * (2 * product - shared + c2) / ((separate + c1) * (squares - separate + c2))
    return arrays.cast(arrays.mean(similarity, None if x1.ndim == 3 else (1, 2, 3)), x1.dtype)


@operation
def _scale_and_translate(
    x: Tensor, output_shape: Any, x1: Tensor, x2: Tensor, spatial_dims: Any, method: str, antialias: bool = True
) -> Tensor:
    """`x1` has each axis's scale, and `x2` its translation."""
    kind = method if method.startswith("lanczos") else "bicubic" if method.endswith("cubic") else "bilinear"
    y = arrays.floats(x)
    for i, axis in enumerate(spatial_dims):
        y = resizing.scaled_axis(y, x.axis(axis), sizes_in(output_shape)[axis], x1[i], x2[i], kind, antialias)
    return (
        y
        if "float" in x.dtype
        else arrays.cast(arrays.clip(apply("round", y), arrays.smallest(x), arrays.largest(x)), x.dtype)
    )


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


def _warped(
    call: Call, x: Tensor, transforms: Tensor, is_projective: bool, fill_mode: str, fill_value: float
) -> Tensor:
    """Each row of `transforms` has the first eight terms of the matrix that takes a pixel to its source."""
    order = int(call.choice("interpolation", "bilinear", "nearest") == "bilinear")
    terms = [term[:, None, None] for term in unstack(transforms if transforms.ndim == 2 else transforms[None], 8, 1)]
    batch, row, column = (arrays.positions(x[..., 0], axis) for axis in range(3))
    source_column = terms[0] * column + terms[1] * row + terms[2]
    source_row = terms[3] * column + terms[4] * row + terms[5]
    if is_projective:
        depth = terms[6] * column + terms[7] * row + 1
        source_column, source_row = source_column / depth, source_row / depth
    return resizing.rounded_like(_sampled(x, [batch, source_row, source_column], order, fill_mode, fill_value), x)


@_image_operation
def _affine_transform(call: Call, x: Tensor, x2: Tensor, fill_mode: str = "constant", fill_value: float = 0) -> Tensor:
    """Only TensorFlow takes the projective terms."""
    return _warped(call, x, x2, call.backend == "tensorflow", fill_mode, fill_value)


@_image_operation
def _elastic_transform(
    call: Call, x: Tensor, alpha: float = 20.0, sigma: float = 5.0, fill_mode: str = "reflect", fill_value: float = 0
) -> Tensor:
    """Moves each pixel by blurred noise, which has the distribution of Keras's but not its numbers."""
    order, seed = int(call.choice("interpolation", "bilinear", "nearest") == "bilinear"), call.get("seed", None)
    like, size = arrays.full(call.network, [*x.lengths()[:3], 2], 0.0), int(6 * sigma) | 1
    draw = ("seeded_normal", like, seed) if isinstance(seed, int) else ("normal", like)
    noise = call.network.primitive(*draw)
    down, across = unstack(_blurred(noise, [size] * 2, [sigma] * 2) * (alpha * sigma), 2, -1)
    batch, row, column = (arrays.positions(down, axis) for axis in range(3))
    return resizing.rounded_like(_sampled(x, [batch, row + down, column + across], order, fill_mode, fill_value), x)


@_image_operation
def _perspective_transform(call: Call, x: Tensor, x1: Tensor, x2: Tensor, fill_value: float = 0) -> Tensor:
    """Takes the four points `x1` to the points `x2`. Each gives two equations for the transform's terms."""
    (from_x, from_y), (to_x, to_y) = (unstack(arrays.floats(points), 2, -1) for points in (x1, x2))
    plain, zeros = [to_x, to_y, apply("full_like", to_x, 1)], [apply("full_like", to_x, 0)] * 3
    across = arrays.stack([*plain, *zeros, -from_x * to_x, -from_x * to_y], -1)
    down = arrays.stack([*zeros, *plain, -from_y * to_x, -from_y * to_y], -1)
    transforms = solve(arrays.concatenate([across, down], -2), arrays.concatenate([from_x, from_y], -1))
    return _warped(call, x, transforms, True, "constant", fill_value)
