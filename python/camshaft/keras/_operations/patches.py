"""Operations that cut an image into patches or blocks, and those that put it together again."""

from collections.abc import Callable
from typing import Any

import numpy as np

from camshaft._core import Error
from camshaft.keras import _arrays as arrays
from camshaft.keras._call import Call
from camshaft.keras._layers import resizing, spatial
from camshaft.keras._network import Tensor, Window
from camshaft.keras._operations.registry import operation, register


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


def _summed(patches: Tensor, window: Window, sizes: list[Any]) -> Tensor:
    """Adds what `_patches` gives into images of these sizes, which begin after the window's first pads."""
    for i, size in enumerate(sizes):
        x = arrays.moveaxis(patches, [i + 1, len(sizes) + 1], [0, 1])
        starts = arrays.arange(x.network, 0, x.length(0)) * window.strides[i] - (window.pads or [])[i][0]
        places = arrays.merge_axes(starts[:, None] + np.arange(window.kernel[i]) * window.dilations[i], 0, 2)
        # What falls outside goes to one more place, which is dropped.
        places = arrays.where((places >= 0) & (places < size), places, size)
        empty = arrays.full(x.network, [size + 1, *x.lengths()[2:]], 0, x.dtype)
        patches = arrays.moveaxis(arrays.scatter_rows(empty, places, arrays.merge_axes(x, 0, 2), "add")[:-1], 0, i + 1)
    return patches


@operation
def _reconstruct_patches(call: Call, x: Tensor, size: Any, output_size: Any = None) -> Tensor:
    rank = 2 if isinstance(size, int) else len(size)
    kernel = call.sizes("size", rank)
    strides, is_cropped = call.sizes("strides", rank, kernel), call.choice("padding", "valid", "same") == "same"
    is_mean = call.choice("reduction", "mean", "sum") == "mean"

    def compute(x: Tensor) -> Tensor:
        covered = [(x.length(i + 1) - 1) * strides[i] + kernel[i] for i in range(rank)]
        sizes = list(output_size or covered)
        margins = [
            arrays.apply("maximum", a - b, 0) // 2 if is_cropped else 0 for a, b in zip(covered, sizes, strict=True)
        ]
        window = Window(kernel, strides, [1] * rank, [(margin, 0) for margin in margins])
        patches = arrays.split_axis(arrays.floats(x), rank + 1, [*kernel, x.length(-1) // arrays.product(kernel)])
        y = _summed(patches, window, sizes)
        if is_mean:
            counts = _summed(arrays.full(x.network, [1, *patches.lengths()[1:-1], 1], 1.0), window, sizes)
            y = y / arrays.apply("maximum", counts, 1.0)
        return resizing.rounded_like(y, x)

    y = spatial.in_channels_last(call, x[None] if x.ndim == rank + 1 else x, compute)
    return y[0] if x.ndim == rank + 1 else y


def _folding_window(call: Call) -> Window:
    pads = [(size, size) for size in np.broadcast_to(call.get("padding", 0), 2).tolist()]
    return Window(call.sizes("kernel_size", 2), call.sizes("stride", 2, 1), call.sizes("dilation", 2, 1), pads)


@operation
def _unfold(call: Call, x: Tensor) -> Tensor:
    patches = call.network.transpose(_patches(arrays.moveaxis(x, 1, -1), _folding_window(call)), [0, 5, 3, 4, 1, 2])
    return arrays.merge_axes(arrays.merge_axes(patches, 4, 6), 1, 4)


@operation
def _fold(call: Call, x: Tensor) -> Tensor:
    window, sizes = _folding_window(call), call.sizes("output_size", 2)
    axes = zip(sizes, window.pads or [], window.spans, window.strides, strict=True)
    counts = [(size + sum(pads) - span) // stride + 1 for size, pads, span, stride in axes]
    patches = arrays.reshape(x, [x.size(0), x.length(1) // arrays.product(window.kernel), *window.kernel, *counts])
    return arrays.moveaxis(_summed(call.network.transpose(patches, [0, 4, 5, 2, 3, 1]), window, sizes), -1, 1)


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


register({function.__name__: _in_blocks(function) for function in (depth_to_space, space_to_depth)})
