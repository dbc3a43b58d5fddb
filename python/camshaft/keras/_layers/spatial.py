"""Convolution, pooling, padding and cropping."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from camshaft import weights
from camshaft._core import Error
from camshaft.keras import _arrays as arrays
from camshaft.keras._call import Call, converts
from camshaft.keras._layers.activations import activate
from camshaft.keras._network import Tensor, Window, first_order, last_order


def _ranks(*patterns: str) -> list[str]:
    return [pattern.format(f"{rank}D") for pattern in patterns for rank in (1, 2, 3)]


def is_channels_first(call: Call) -> bool:
    return bool(call.choice("data_format", "channels_last", "channels_first") == "channels_first")


def to_channels_last(call: Call, x: Tensor) -> Tensor:
    return call.network.transpose(x, last_order(x.ndim)) if is_channels_first(call) and x.ndim > 2 else x


def in_channels_last(call: Call, x: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
    """Computes on channels-last tensors, whatever the layer's `data_format`."""
    y = compute(to_channels_last(call, x)).masked(None)
    return call.network.transpose(y, first_order(y.ndim)) if is_channels_first(call) and y.ndim > 2 else y


def _same_pads(size: int, span: int, stride: int) -> tuple[int, int]:
    total = max(span - (size % stride or stride), 0)
    return total // 2, total - total // 2


def window_of(call: Call, x: Tensor, size_key: str, size: list[int] | None = None) -> Window:
    """`size` stands in for the field. Only a convolution's stride is 1 by default."""
    rank = x.ndim - 2
    kernel = size or call.sizes(size_key, rank)
    strides = call.sizes("strides", rank, 1 if size_key == "kernel_size" else kernel)
    window = Window(kernel, strides, call.sizes("dilation_rate", rank, 1), None)
    axes = list(zip(x.shape[1:-1], window.spans, strides, strict=True))
    match call.choice("padding", "valid", "same", "causal"):
        case "valid":
            pads = [(0, 0)] * rank
        case "causal":
            pads = [(span - 1, 0) for _, span, _ in axes]
        case _ if any(size is None and stride > 1 and span > 1 for size, span, stride in axes):
            return window
        case _:
            pads = [_same_pads(size or 1, span, stride) for size, span, stride in axes]
    return replace(window, pads=pads)


def _channels(x: Tensor) -> int:
    if x.shape[-1] is None:
        raise Error(f"the number of channels in shape {x.shape} is unknown")
    return x.shape[-1]


def _convolution(*kinds: str) -> Callable[[Callable[[Call, Tensor], Tensor]], object]:
    def register(compute: Callable[[Call, Tensor], Tensor]) -> object:
        def convert(call: Call, x: Tensor) -> Tensor:
            return activate(call, in_channels_last(call, call.floats(x), lambda x: compute(call, x)))

        return converts(*_ranks(*kinds))(convert)

    return register


@_convolution("Conv{}")
def _conv(call: Call, x: Tensor) -> Tensor:
    window, filters, (groups,) = window_of(call, x, "kernel_size"), call.get("filters"), call.sizes("groups", 1, 1)
    kernel = call.weight(*window.kernel, _channels(x) // groups, filters)
    return call.network.conv(x, weights.to_torch(kernel), call.bias(filters), window, groups)


def _depthwise_kernel(call: Call, x: Tensor, window: Window) -> weights.Array:
    call.choice("groups", 1)
    return weights.to_torch(call.weight(*window.kernel, _channels(x), call.get("depth_multiplier", 1)), "depthwise")


@_convolution("DepthwiseConv{}")
def _depthwise(call: Call, x: Tensor) -> Tensor:
    window = window_of(call, x, "kernel_size")
    kernel = _depthwise_kernel(call, x, window)
    return call.network.conv(x, kernel, call.bias(len(kernel)), window, _channels(x))


@_convolution("SeparableConv{}")
def _separable(call: Call, x: Tensor) -> Tensor:
    window, filters, ones = window_of(call, x, "kernel_size"), call.get("filters"), [1] * (x.ndim - 2)
    y = call.network.conv(x, _depthwise_kernel(call, x, window), None, window, _channels(x), "depthwise")
    kernel = weights.to_torch(call.weight(*ones, _channels(y), filters))
    return call.network.conv(
        y, kernel, call.bias(filters), Window(ones, ones, ones, [(0, 0)] * len(ones)), 1, "pointwise"
    )


def _crop_of_transposed(span: int, stride: int, extra: int | None, same: bool) -> tuple[int, int]:
    """What to take from each end of the full result, to leave the size that Keras gives."""
    if not same:
        return 0, -(max(stride - span, 0) if extra is None else extra)
    total = span - stride if extra is None else span // 2 * 2 - extra
    return max(total, 0) // 2, total - max(total, 0) // 2


@_convolution("Conv{}Transpose")
def _transposed(call: Call, x: Tensor) -> Tensor:
    size, filters = call.sizes("kernel_size", x.ndim - 2), call.get("filters")
    call.choice("groups", 1)
    kernel = weights.to_torch(call.weight(*size, filters, _channels(x)), "transposed")
    return call.network.conv_transpose(x, kernel, call.bias(filters), transposed_window(call, size))


def transposed_window(call: Call, size: list[int]) -> Window:
    rank = len(size)
    strides = call.sizes("strides", rank, 1)
    window, extra = Window(size, strides, call.sizes("dilation_rate", rank, 1), None), call.get("output_padding", None)
    same = call.choice("padding", "valid", "same") == "same"
    axes = zip(window.spans, strides, extra if isinstance(extra, list) else [extra] * rank, strict=True)
    return replace(window, pads=[_crop_of_transposed(*axis, same) for axis in axes])


@converts(*_ranks("MaxPooling{}", "AveragePooling{}"))
def pool(call: Call, x: Tensor) -> Tensor:
    average = call.layer.kind.startswith("Average")
    return in_channels_last(
        call, call.floats(x), lambda x: call.network.pool(x, window_of(call, x, "pool_size"), average)
    )


def _adaptive_axis(x: Tensor, axis: int, count: int, average: bool) -> Any:
    """Window i runs from floor(i * length / count) to ceil((i + 1) * length / count)."""
    length = x.length(axis)
    if isinstance(length, int) and length % count == 0:
        return x.network.reduce(
            "mean" if average else "max", arrays.split_axis(x, axis, [count, length // count]), axis + 1
        )
    x = x.network.expand(x, axis)
    window, place = arrays.along(arrays.arange(x.network, 0, count), axis, x.ndim), arrays.positions(x, axis + 1)
    inside = (place >= window * length // count) & (place * count < (window + 1) * length)
    if average:
        return arrays.total(arrays.where(inside, x, 0.0), axis + 1) / arrays.total(arrays.floats(inside), axis + 1)
    return arrays.largest(arrays.where(inside, x, float("-inf")), axis + 1)


@converts(*_ranks("AdaptiveMaxPooling{}", "AdaptiveAveragePooling{}"))
def adaptive_pool(call: Call, x: Tensor) -> Tensor:
    def compute(x: Tensor) -> Tensor:
        for axis, count in enumerate(call.sizes("output_size", x.ndim - 2), 1):
            x = _adaptive_axis(x, axis, count, "Average" in call.layer.kind)
        return x

    return in_channels_last(call, call.floats(x), compute)


@converts(*_ranks("GlobalMaxPooling{}", "GlobalAveragePooling{}"))
def _global_pool(call: Call, x: Tensor) -> Tensor:
    network, keep, axes = call.network, call.get("keepdims", False), list(range(1, x.ndim - 1))
    mask = call.mask(x) if call.layer.kind == "GlobalAveragePooling1D" else None

    def compute(x: Tensor) -> Tensor:
        if mask is None:
            return network.reduce("max" if "Max" in call.layer.kind else "mean", x, axes, keep)
        counted = network.expand(mask, -1)
        total = network.reduce("sum", network.apply("where", counted, x, 0.0), axes, keep)
        return total / network.reduce("sum", call.floats(counted), axes, keep)

    return in_channels_last(call, call.floats(x), compute)


def _margins(call: Call, key: str, rank: int) -> list[tuple[int, int]]:
    given = call.get(key)
    pairs = [given] * rank if isinstance(given, int) or (rank == 1 and isinstance(given[0], int)) else given
    return [(pair, pair) if isinstance(pair, int) else (int(pair[0]), int(pair[1])) for pair in pairs]


@converts(*_ranks("ZeroPadding{}"))
def _zero_padding(call: Call, x: Tensor) -> Tensor:
    pads = [(0, 0), *_margins(call, "padding", x.ndim - 2), (0, 0)]
    return in_channels_last(call, x, lambda x: call.network.pad(x, pads))


@converts(*_ranks("Cropping{}"))
def _cropping(call: Call, x: Tensor) -> Tensor:
    key = [slice(before or None, -after or None) for before, after in _margins(call, "cropping", x.ndim - 2)]
    return in_channels_last(call, x, lambda x: call.network.index(x, [slice(None), *key]))
