"""Functions applied to tensors between layers: `keras.ops` in Keras 3, and TensorFlow's operators in Keras 2."""

from collections.abc import Callable
from functools import partial
from typing import Any

from camshaft.keras._call import Call, Converter
from camshaft.keras._description import Layer, leaves
from camshaft.keras._functions import BINARY, UNARY
from camshaft.keras._network import Tensor

_ALIASES = {
    **{"truediv": "divide", "truedivide": "divide", "pow": "power", "absolute": "abs", "swish": "silu"},
    **{"eq": "equal", "ne": "notequal", "concat": "concatenate", "clipbyvalue": "clip", "hardswish": "hardsilu"},
}


def _argument(call: Call, given: tuple[Any, ...], position: int, names: str, *default: Any) -> Any:
    """One that may come by position, or under any of several names."""
    if position < len(given):
        return given[position]
    present = [name for name in names.split() if name in call.arguments or name in call.config]
    return call.get((present or names.split())[0], *default)


def _unary(function: str, call: Call, x: Tensor) -> Tensor:
    if function == "gelu" and call.get("approximate", call.version >= (3, 0)):
        function = "gelu_tanh"
    return call.network.apply(function, x)


def _binary(function: str, call: Call, *given: Any) -> Tensor:
    return call.network.apply(function, _argument(call, given, 0, "x1 x"), _argument(call, given, 1, "x2 y other"))


def _reduce(function: str, call: Call, *given: Any) -> Tensor:
    axes, keep = _argument(call, given, 1, "axis", None), _argument(call, given, 2, "keepdims", False)
    x = call.network.cast(given[0], "bool") if function in ("any", "all") else given[0]
    return call.network.reduce(function, x, axes, keep)


def _filled(fill: int, call: Call, x: Tensor) -> Tensor:
    x = call.network.cast(
        x, (call.arguments if call.version < (3, 0) else call.config | call.arguments).get("dtype") or x.dtype
    )
    return call.network.apply("full_like", x, bool(fill) if x.dtype == "bool" else fill)


def _get_item(call: Call, *given: Any) -> Tensor:
    key = _argument(call, given, 1, "key slice_spec", None)
    items = key if isinstance(key, list) else [key]
    slices = [slice(i["start"], i["stop"], i["step"]) if isinstance(i, dict) else i for i in items]
    if any(isinstance(item, slice) and (item.step or 1) < 0 for item in slices):
        call.refuse("key" if call.version >= (3, 0) else "slice_spec")
    return call.network.index(given[0], slices)


def _squeeze(call: Call, *given: Any) -> Tensor:
    x: Tensor = given[0]
    axes = x.axes(_argument(call, given, 1, "axis", [axis for axis, size in enumerate(x.shape) if size == 1]))
    return call.network.reshape(x, [x.size(axis) for axis in range(x.ndim) if axis not in axes])


def _transpose(call: Call, *given: Any) -> Tensor:
    return call.network.transpose(given[0], _argument(call, given, 1, "axes perm", range(given[0].ndim)[::-1]))


def _clip(call: Call, *given: Any) -> Tensor:
    low, high = _argument(call, given, 1, "x_min clip_value_min"), _argument(call, given, 2, "x_max clip_value_max")
    return call.network.apply("minimum", call.network.apply("maximum", given[0], low), high)


def _with(names: str, method: Callable[..., Tensor], *default: Any) -> Converter:
    """An operation of a tensor and one more argument."""

    def convert(call: Call, *given: Any) -> Tensor:
        if call.config.get("axis", 0) is None:  # Keras 3 then flattens the tensor.
            call.refuse("axis")
        return method(call.network, given[0], _argument(call, given, 1, names, *default))

    return convert


_OPERATIONS: dict[str, Converter] = {
    **{name.replace("_", ""): partial(_unary, name) for name in UNARY},
    **{name.replace("_", ""): partial(_binary, name) for name in BINARY},
    **{
        p + name: partial(_reduce, name) for name in ("sum", "mean", "max", "min", "any", "all") for p in ("", "reduce")
    },
    "zeroslike": partial(_filled, 0),
    "oneslike": partial(_filled, 1),
    "getitem": _get_item,
    "squeeze": _squeeze,
    "transpose": _transpose,
    "clip": _clip,
    "where": lambda call, condition, a, b: call.network.apply("where", call.network.cast(condition, "bool"), a, b),
    "cast": _with("dtype", lambda network, x, dtype: network.cast(x, dtype)),
    "converttotensor": _with("dtype", lambda network, x, dtype: network.cast(x, dtype or x.dtype), None),
    "reshape": _with("newshape shape", lambda network, x, shape: network.reshape(x, leaves(shape))),
    "expanddims": _with("axis", lambda network, x, axis: network.expand(x, axis)),
    "concatenate": _with("axis", lambda network, parts, axis: network.concat(parts, axis), 0),
    "softmax": _with("axis", lambda network, x, axis: network.softmax(x, axis), -1),
    "logsoftmax": _with("axis", lambda network, x, axis: network.softmax(x, axis, log=True), -1),
    "matmul": _with("x2 b", lambda network, a, b: network.matmul(a, b)),
}


def find(layer: Layer) -> Converter | None:
    name = str(layer.config.get("function", layer.kind)).rpartition(".")[2].replace("_", "").lower()
    return _OPERATIONS.get(_ALIASES.get(name, name))
