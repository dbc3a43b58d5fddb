"""Convolution, pooling, padding, cropping and resizing."""

from collections.abc import Callable
from dataclasses import replace

from camshaft import weights
from camshaft._core import Error
from camshaft.keras._call import Call, converts
from camshaft.keras._layers.activations import activate
from camshaft.keras._network import Tensor, Window, first_order, last_order


def _ranks(*patterns: str) -> list[str]:
    return [pattern.format(f"{rank}D") for pattern in patterns for rank in (1, 2, 3)]


def _is_channels_first(call: Call) -> bool:
    return bool(call.choice("data_format", "channels_last", "channels_first") == "channels_first")


def to_channels_last(call: Call, x: Tensor) -> Tensor:
    return call.network.transpose(x, last_order(x.ndim)) if _is_channels_first(call) and x.ndim > 2 else x


def in_channels_last(call: Call, x: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
    """Computes on channels-last tensors, whatever the layer's `data_format`."""
    y = compute(to_channels_last(call, x)).masked(None)
    return call.network.transpose(y, first_order(y.ndim)) if _is_channels_first(call) and y.ndim > 2 else y


def _same_pads(size: int, span: int, stride: int) -> tuple[int, int]:
    total = max(span - (size % stride or stride), 0)
    return total // 2, total - total // 2


def _window(call: Call, x: Tensor, size_key: str) -> Window:
    rank = x.ndim - 2
    kernel = call.sizes(size_key, rank)
    strides = call.sizes("strides", rank, kernel if size_key == "pool_size" else 1)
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
    window, filters, (groups,) = _window(call, x, "kernel_size"), call.get("filters"), call.sizes("groups", 1, 1)
    kernel = call.weight(*window.kernel, _channels(x) // groups, filters)
    return call.network.conv(x, weights.to_torch(kernel), call.bias(filters), window, groups)


def _depthwise_kernel(call: Call, x: Tensor, window: Window) -> weights.Array:
    call.choice("groups", 1)
    return weights.to_torch(call.weight(*window.kernel, _channels(x), call.get("depth_multiplier", 1)), "depthwise")


@_convolution("DepthwiseConv{}")
def _depthwise(call: Call, x: Tensor) -> Tensor:
    window = _window(call, x, "kernel_size")
    kernel = _depthwise_kernel(call, x, window)
    return call.network.conv(x, kernel, call.bias(len(kernel)), window, _channels(x))


@_convolution("SeparableConv{}")
def _separable(call: Call, x: Tensor) -> Tensor:
    window, filters, ones = _window(call, x, "kernel_size"), call.get("filters"), [1] * (x.ndim - 2)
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
    rank, filters = x.ndim - 2, call.get("filters")
    call.choice("groups", 1)
    size, strides = call.sizes("kernel_size", rank), call.sizes("strides", rank, 1)
    window, extra = Window(size, strides, call.sizes("dilation_rate", rank, 1), None), call.get("output_padding", None)
    same = call.choice("padding", "valid", "same") == "same"
    axes = zip(window.spans, strides, extra if isinstance(extra, list) else [extra] * rank, strict=True)
    window = replace(window, pads=[_crop_of_transposed(*axis, same) for axis in axes])
    kernel = weights.to_torch(call.weight(*size, filters, _channels(x)), "transposed")
    return call.network.conv_transpose(x, kernel, call.bias(filters), window)


@converts(*_ranks("MaxPooling{}", "AveragePooling{}"))
def _pool(call: Call, x: Tensor) -> Tensor:
    average = call.layer.kind.startswith("Average")
    return in_channels_last(
        call, call.floats(x), lambda x: call.network.pool(x, _window(call, x, "pool_size"), average)
    )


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


@converts(*_ranks("UpSampling{}"))
def _upsampling(call: Call, x: Tensor) -> Tensor:
    linear, scales = call.choice("interpolation", "nearest", "bilinear") == "bilinear", call.sizes("size", x.ndim - 2)
    return in_channels_last(call, call.floats(x), lambda x: call.network.resize(x, linear, scales=scales))


@converts("Resizing")
def _resizing(call: Call, x: Tensor) -> Tensor:
    call.choice("interpolation", "bilinear")
    call.ignore("fill_mode", "fill_value")  # They go with pad_to_aspect_ratio, which is refused.
    sizes = call.sizes("height", 1) + call.sizes("width", 1)
    return in_channels_last(call, call.floats(x), lambda x: call.network.resize(x, linear=True, sizes=sizes))
