"""Convolution and pooling."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from camshaft._value import Value
from camshaft.torch._builder import Builder, fixed, sizes_of, wide
from camshaft.torch._sizes import Size
from camshaft.torch._table import converts

PerAxis = Size | Sequence[Size]


def _per_axis(what: str, given: PerAxis, axes: int) -> list[int]:
    listed = fixed(what, *(given if isinstance(given, Sequence) else [given]))
    return listed * axes if len(listed) == 1 else listed


@converts("convolution")
def _convolution(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: PerAxis,
    padding: PerAxis,
    dilation: PerAxis,
    transposed: bool,
    output_padding: PerAxis,
    groups: Size,
) -> Value:
    axes = weight.ndim - 2
    window = {
        "strides": _per_axis("the stride", stride, axes),
        "pads": _per_axis("the padding", padding, axes) * 2,
        "dilations": _per_axis("the dilation", dilation, axes),
        "group": fixed("the number of groups", groups)[0],
    }
    if transposed:
        window["output_padding"] = _per_axis("the output's padding", output_padding, axes)
    bias = None if bias is None else g.cast(bias)
    return g.add("ConvTranspose" if transposed else "Conv", g.cast(x), g.cast(weight), bias, **window)


@converts("col2im")
def _fold(
    g: Builder, x: Value, sizes: list[Size], kernel: PerAxis, dilation: PerAxis, padding: PerAxis, stride: PerAxis
) -> Value:
    image = g.add(
        "Col2Im",
        g.unsqueeze(x, *range(3 - x.ndim)),
        g.vector(sizes),
        g.vector(_per_axis("the kernel", kernel, 2)),
        dilations=_per_axis("the dilation", dilation, 2),
        pads=_per_axis("the padding", padding, 2) * 2,
        strides=_per_axis("the stride", stride, 2),
    )
    return g.squeeze(image, *range(3 - x.ndim))


def _pooling(*patterns: str) -> Callable[[Callable[..., Any]], None]:
    """Enters a converter for one, two and three axes. It gets their number, and an input that has a batch axis."""

    def convert(pool: Callable[..., Any], axes: int, g: Builder, x: Value, *rest: Any) -> Any:
        missing = range(axes + 2 - x.ndim)
        results = pool(g, axes, g.unsqueeze(x, *missing), *rest)
        if isinstance(results, Value):
            return g.squeeze(results, *missing)
        return [None if result is None else g.squeeze(result, *missing) for result in results]

    def enter(pool: Callable[..., Any]) -> None:
        for pattern in patterns:
            name, _, counts = pattern.partition(":")
            for axes in counts:
                converts(name.format(axes))(functools.partial(convert, pool, int(axes)))

    return enter


def _window(axes: int, kernel: PerAxis, stride: PerAxis, padding: PerAxis) -> dict[str, Any]:
    taps = _per_axis("the kernel", kernel, axes)
    strides = _per_axis("the stride", stride, axes) or taps
    return {"kernel_shape": taps, "strides": strides, "pads": _per_axis("the padding", padding, axes) * 2}


@_pooling("max_pool{}d_with_indices:23")
def _max_pool(
    g: Builder, axes: int, x: Value, kernel: PerAxis, stride: PerAxis, padding: PerAxis, dilation: PerAxis, ceil: bool
) -> tuple[Value, Value | None]:
    window = _window(axes, kernel, stride, padding)
    window["dilations"] = _per_axis("the dilation", dilation, axes)
    if not g.wants(1):
        return g.add("MaxPool", x, ceil_mode=ceil, **window), None
    maxima, positions = g.op("MaxPool", x, ceil_mode=ceil, outputs=2, **window)
    return maxima, positions % math.prod(sizes_of(x)[2:])


@_pooling("avg_pool{}d:123")
def _average_pool(
    g: Builder,
    axes: int,
    x: Value,
    kernel: PerAxis,
    stride: PerAxis,
    padding: PerAxis,
    ceil: bool,
    counts_padding: bool,
    divisor: int | None = None,
) -> Value:
    window = _window(axes, kernel, stride, padding)
    if divisor is None:
        return g.add("AveragePool", x, ceil_mode=ceil, count_include_pad=counts_padding, **window)
    # With zeros under all of every window, each mean is its sum over the same number.
    before = window.pop("pads")[:axes]
    after = [
        (count - 1) * step + taps - size - first
        for count, step, taps, size, first in zip(
            g.shape[-axes:], window["strides"], window["kernel_shape"], sizes_of(x)[2:], before, strict=True
        )
    ]
    padded = g.add("Pad", wide(x), g.vector([0, 0, *before, 0, 0, *after]))
    return g.add("AveragePool", padded, **window) * (math.prod(window["kernel_shape"]) / divisor)


def _pool_adaptively(g: Builder, x: Value, counts: Sequence[Size], kind: str) -> Value:
    """`kind` is "Mean" or "Max"."""
    sizes = sizes_of(x)[2:]
    if all(isinstance(count, int) and count == 1 for count in counts):
        return g.reduce(f"Reduce{kind}", x, range(2, x.ndim), True)
    pairs = list(zip(sizes, counts, strict=True))
    if all(isinstance(size, int) and isinstance(count, int) and count and size % count == 0 for size, count in pairs):
        taps = [size // count for size, count in pairs]
        return g.add("MaxPool" if kind == "Max" else "AveragePool", x, kernel_shape=taps, strides=taps)
    x = wide(x)
    for axis, (size, count) in enumerate(pairs, 2):
        windows = g.unsqueeze(g.iota(count), 1)
        start, stop = windows * size // count, ((windows + 1) * size + count - 1) // count
        positions = start + g.iota(size // count + 2)
        taken = g.add("Gather", x, g.minimum(positions, stop - 1), axis=axis)
        if kind == "Max":
            x = g.reduce("ReduceMax", taken, [axis + 1])
            continue
        later = range(2, x.ndim - axis + 1)
        total = g.reduce("ReduceSum", g.where(g.unsqueeze(positions < stop, *later), taken, 0), [axis + 1], True)
        x = g.squeeze(total / g.cast(g.unsqueeze(stop - start, *later), x.dtype), axis + 1)
    return x


@_pooling("adaptive_avg_pool{}d:123", "_adaptive_avg_pool{}d:23")
def _adaptive_average_pool(g: Builder, axes: int, x: Value, _: Any) -> Value:
    return _pool_adaptively(g, x, g.shape[-axes:], "Mean")


@_pooling("adaptive_max_pool{}d:23")
def _adaptive_max_pool(g: Builder, axes: int, x: Value, _: Any) -> tuple[Value, None]:
    return _pool_adaptively(g, x, g.shape[-axes:], "Max"), None
