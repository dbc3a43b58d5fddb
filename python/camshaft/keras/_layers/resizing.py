"""Layers that resize an image, or cut one to a size."""

from collections.abc import Callable
from typing import Any

from camshaft.keras import _arrays as arrays
from camshaft.keras._arrays import apply, clip, where
from camshaft.keras._call import Call, converts
from camshaft.keras._formulas import ELEMENTWISE
from camshaft.keras._layers.spatial import in_channels_last
from camshaft.keras._network import Tensor


def _cubic(distance: Tensor, slope: float = -0.5) -> Any:
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * slope
    return where(distance < 1, near, where(distance < 2, far, 0.0))


def _lanczos(radius: int) -> Callable[[Tensor], Any]:
    sinc = ELEMENTWISE["sinc"]
    return lambda distance: where(distance < radius, sinc(distance) * sinc(distance / radius), 0.0)


# A source pixel's weight, from its distance.
_FILTERS: dict[str, Callable[[Tensor], Any]] = {
    "bilinear": lambda distance: apply("maximum", 1 - distance, 0.0),
    "bicubic": _cubic,
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
}


def _shares(x: Tensor, axis: int, centres: Tensor, step: Any, method: str, antialias: bool) -> Any:
    """For each of a column of centres, the weight of each place along the axis."""
    width = apply("maximum", step, 1.0) if antialias else 1.0
    shares = _FILTERS[method](abs(x.network.positions(x, axis) - centres) / width)
    return shares / arrays.total(shares, 1, keepdims=True)


def _resampled_axis(call: Call, x: Tensor, axis: int, size: Any, method: str, antialias: bool) -> Tensor:
    network, length = call.network, x.length(axis)
    targets = arrays.arange(network, 0, size)
    if method == "nearest":
        return arrays.take(x, (2 * targets + 1) * length // (2 * size), axis)
    step = length / size
    centres = ((targets + 0.5) * step - 0.5)[:, None]
    if method == "bicubic" and not antialias and call.backend == "torch":
        # PyTorch has a steeper cubic than the other back ends, and repeats the pixels at the edge.
        x = arrays.pad_axis(x, axis, 2, 2, "edge")
        shares = _cubic(abs(network.positions(x, axis) - 2 - centres), -0.75)
    else:
        shares = _shares(x, axis, centres, step, method, antialias)
    return network.einsum("ih,bhwc->biwc" if axis == 1 else "iw,bhwc->bhic", shares, x)


def scaled_axis(x: Tensor, axis: int, size: Any, scale: Any, shift: Any, method: str, antialias: bool) -> Tensor:
    """What lies at a place goes to `place * scale + shift`. Zeros fill what nothing covers."""
    centres = ((arrays.arange(x.network, 0, size) + 0.5 - shift) / scale - 0.5)[:, None]
    shares = _shares(x, axis, centres, 1 / scale, method, antialias)
    shares = where((centres >= -0.5) & (centres <= x.length(axis) - 0.5), shares, 0.0)
    return arrays.moveaxis(x.network.matmul(arrays.moveaxis(x, axis, -1), arrays.moveaxis(shares, 0, 1)), -1, axis)


def _resampled(call: Call, x: Tensor, sizes: list[Any], method: str = "bilinear", antialias: bool = False) -> Tensor:
    if method == "bilinear" and not antialias and all(isinstance(size, int) for size in sizes):
        return call.network.resize(x, linear=True, sizes=sizes)
    for axis, size in enumerate(sizes, 1):
        x = _resampled_axis(call, x, axis, size, method, antialias)
    return x


def _in_proportion(x: Tensor, sizes: list[Any]) -> list[Any]:
    """For each side, the length that would give the image the proportions of `sizes`."""
    return [x.length(2) * sizes[0] // sizes[1], x.length(1) * sizes[1] // sizes[0]]


def _largest_box(x: Tensor, sizes: list[Any]) -> list[Any]:
    return [clip(wanted, 1, x.length(axis)) for axis, wanted in enumerate(_in_proportion(x, sizes), 1)]


def _centre(x: Tensor, box: list[Any]) -> Tensor:
    top, left = ((x.length(axis) - length) // 2 for axis, length in enumerate(box, 1))
    return x[:, top : top + box[0], left : left + box[1]]


def on_images(call: Call, x: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
    """Computes on a channels-last batch, whatever the `data_format`, and even if `x` is one image."""

    def marked(x: Tensor) -> Tensor:
        y = compute(x)
        call.network.images |= {x.id, y.id}
        return y

    return in_channels_last(call, x[None], marked)[0] if x.ndim == 3 else in_channels_last(call, x, marked)


def resize(call: Call, x: Tensor, sizes: list[Any], method_key: str = "interpolation") -> Tensor:
    """Gives floats."""
    method, fill = call.choice(method_key, *_FILTERS, "nearest"), call.get("fill_value", 0.0)
    call.choice("fill_mode", "constant")

    def compute(x: Tensor) -> Tensor:
        if call.get("crop_to_aspect_ratio", False):
            x = _centre(x, _largest_box(x, sizes))
        elif call.get("pad_to_aspect_ratio", False):
            wanted = enumerate(_in_proportion(x, sizes), 1)
            margins = [apply("maximum", length - x.length(axis), 0) // 2 for axis, length in wanted]
            x = arrays.pad(x, [(margin, margin) for margin in (0, *margins, 0)], fill=fill)
        return _resampled(call, x, sizes, method, call.get("antialias", False))

    return on_images(call, call.floats(x), compute)


def _target(call: Call) -> list[int]:
    return call.sizes("height", 1) + call.sizes("width", 1)


@converts("Resizing")
def _resizing(call: Call, x: Tensor) -> Tensor:
    y = resize(call, x, _target(call))
    return rounded_like(y, x) if call.version >= (3, 6) else y


def rounded_like(y: Tensor, x: Tensor) -> Tensor:
    """Keras 3 gives an image of integers back in its own type."""
    return y if "float" in x.dtype else arrays.saturated(apply("round", y), x.dtype)


@converts("UpSampling1D", "UpSampling2D", "UpSampling3D")
def _upsampling(call: Call, x: Tensor) -> Tensor:
    method, scales = call.choice("interpolation", "nearest", *_FILTERS), call.sizes("size", x.ndim - 2)

    def compute(x: Tensor) -> Tensor:
        if method in ("nearest", "bilinear"):
            return call.network.resize(x, method == "bilinear", scales=scales)
        return _resampled(call, x, [x.length(axis) * scale for axis, scale in enumerate(scales, 1)], method)

    return (on_images if x.ndim == 4 else in_channels_last)(call, call.floats(x), compute)


@converts("CenterCrop")
def _centre_crop(call: Call, x: Tensor) -> Tensor:
    """An image that is too small is cut to the target's proportions, and enlarged."""
    sizes = _target(call)

    def compute(x: Tensor) -> Tensor:
        fits = (x.length(1) >= sizes[0]) & (x.length(2) >= sizes[1])
        y = _centre(x, [where(fits, size, other) for size, other in zip(sizes, _largest_box(x, sizes), strict=True)])
        return y if fits is True else _resampled(call, y, sizes)

    return on_images(call, call.floats(x), compute)


@converts("RandomCrop")
def _random_crop(call: Call, x: Tensor) -> Tensor:
    """At inference it resizes the image's centre, but from Keras 3.6 does nothing."""
    sizes = _target(call)
    if call.version >= (3, 6):
        call.ignore("data_format")
        return call.floats(x).masked(None)
    return on_images(call, call.floats(x), lambda x: _resampled(call, _centre(x, _largest_box(x, sizes)), sizes))
