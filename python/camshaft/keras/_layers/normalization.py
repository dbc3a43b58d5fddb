"""The normalisations."""

from collections.abc import Callable

import numpy as np

from camshaft._core import Error
from camshaft.keras._call import Call, converts
from camshaft.keras._network import Tensor
from camshaft.weights import Array

_KERAS_EPSILON = 1e-7


def _along(call: Call, x: Tensor, compute: Callable[[Tensor, list[int]], Tensor], several: bool = False) -> Tensor:
    """Computes with the layer's `axis` moved to the end. `compute` also gets the sizes there."""
    axes = x.axes(call.get("axis", -1))
    sizes = [size for axis in axes if (size := x.shape[axis]) is not None]
    if len(sizes) != len(axes) or (len(axes) > 1 and not several):
        call.refuse("axis")
    order = [axis for axis in range(x.ndim) if axis not in axes] + axes
    y = compute(call.network.transpose(call.floats(x), order), sizes)
    return call.network.transpose(y, np.argsort(order).tolist()).masked(call.mask(x))


def _affine(call: Call, sizes: list[int]) -> dict[str, Array]:
    return {name: call.weight(*sizes) for name, key in (("weight", "scale"), ("bias", "center")) if call.get(key, True)}


@converts("BatchNormalization", "SyncBatchNormalization")
def _batch_norm(call: Call, x: Tensor) -> Tensor:
    def compute(x: Tensor, sizes: list[int]) -> Tensor:
        arrays = _affine(call, sizes) | {"running_mean": call.weight(*sizes), "running_var": call.weight(*sizes)}
        return call.network.batch_norm(x, arrays, float(call.get("epsilon", 1e-3)), 1 - call.get("momentum", 0.99))

    return _along(call, x, compute)


@converts("LayerNormalization")
def _layer_norm(call: Call, x: Tensor) -> Tensor:
    epsilon = float(call.get("epsilon", 1e-3))
    return _along(call, x, lambda x, sizes: call.network.layer_norm(x, _affine(call, sizes), epsilon, sizes), True)


@converts("GroupNormalization")
def _group_norm(call: Call, x: Tensor) -> Tensor:
    if call.version < (3, 0) and call.mask(x) is not None:
        raise Error("a masked input is not supported")

    def compute(x: Tensor, sizes: list[int]) -> Tensor:
        groups = sizes[0] if call.get("groups") == -1 else int(call.get("groups"))
        return call.network.group_norm(x, _affine(call, sizes), float(call.get("epsilon", 1e-3)), groups)

    return _along(call, x, compute)


@converts("RMSNormalization")
def _rms_norm(call: Call, x: Tensor) -> Tensor:
    network = call.network

    def compute(x: Tensor, sizes: list[int]) -> Tensor:
        power = network.reduce("mean", x * x, list(range(-len(sizes), 0)), keepdims=True)
        scale = network.constant(call.weight(*sizes), "scale", trainable=True)
        return x / network.apply("sqrt", power + call.get("epsilon", 1e-6)) * scale

    return _along(call, x, compute, several=True).masked(None)


def unit_length(call: Call, x: Tensor, axes: object) -> Tensor:
    network = call.network
    squares = network.reduce("sum", x * x, axes, keepdims=True)
    return x / network.apply("sqrt", network.apply("maximum", squares, 1e-12 if call.version < (3, 0) else 1e-24))


@converts("UnitNormalization")
def _unit_norm(call: Call, x: Tensor) -> Tensor:
    return unit_length(call, call.floats(x), call.get("axis", -1)).masked(call.mask(x))


@converts("Normalization")
def _normalization(call: Call, x: Tensor) -> Tensor:
    axes = x.axes(call.get("axis", []))
    sizes = [x.shape[axis] or 0 for axis in axes]
    if call.get("mean", None) is None:
        mean, variance, _count = call.weight(*sizes), call.weight(*sizes), call.weight()
    else:
        mean, variance = (np.asarray(call.get(key), np.float32) for key in ("mean", "variance"))
    shape = [x.shape[axis] or 0 if axis in axes else 1 for axis in range(x.ndim)]
    mean, variance = (a.reshape(shape) if a.size > 1 else a.reshape(()) for a in (mean, variance))
    deviation, y = np.maximum(np.sqrt(variance), _KERAS_EPSILON), call.floats(x)
    y = y * deviation + mean if call.get("invert", False) else (y - mean) / deviation
    return y.masked(call.mask(x) if call.version >= (3, 0) else None)
