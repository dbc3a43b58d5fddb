"""Activations, as layers and as another layer's field."""

from typing import Any, cast

from camshaft._core import Error
from camshaft.keras._call import Call, converts
from camshaft.keras._description import describe, leaves
from camshaft.keras._formulas import ACTIVATIONS
from camshaft.keras._functions import UNARY
from camshaft.keras._network import Tensor

_ALIASES = {"swish": "silu", "hard_swish": "hard_silu", "exponential": "exp"}
_VERY_NEGATIVE = -1e9


def function_name(call: Call, name: str) -> str:
    """Keras 3 changed the slope of hard_sigmoid, and kept its name."""
    return "hard_sigmoid_2" if name == "hard_sigmoid" and call.version < (3, 0) else _ALIASES.get(name, name)


def _built_in(call: Call, name: str, x: Tensor) -> Any:
    name = function_name(call, name)
    if name == "linear":
        return x
    if name in ACTIVATIONS:
        return ACTIVATIONS[name](x)
    return call.network.apply(name, x) if name in UNARY else None


def activate(call: Call, x: Tensor, key: str = "activation") -> Tensor:
    """Applies the function in one of the layer's fields."""
    given = call.get(key, "linear")
    is_layer = isinstance(given, dict) and given.get("class_name") not in ("function", "__lambda__", None)
    if is_layer and call.layer.live is None:
        return cast(Tensor, call.run(describe(given), [x], {}))
    name = given if isinstance(given, str) else given.get("config")
    name = name if isinstance(name, str) else "lambda"
    if name in call.converters:
        return cast(Tensor, call.converters[name](call, x))
    # A function of the user's own may have a built-in one's name.
    is_stock = isinstance(given, str) or str(given.get("module")).startswith(("keras.", "tf_keras.", "tensorflow."))
    if is_stock and (y := _built_in(call, name, x)) is not None:
        return cast(Tensor, y)
    if call.layer.live is not None:
        return cast(Tensor, call.trace(getattr(call.layer.live, key), x))
    raise Error(f"the activation {name!r} is not built in; pass converters={{{name!r}: function}}")


@converts("Activation")
def _activation(call: Call, x: Tensor) -> Tensor:
    if "float" not in x.dtype and call.get("activation", "linear") == "linear":  # This is how a model casts.
        return x.masked(call.mask(x))
    return activate(call, call.floats(x)).masked(call.mask(x))


@converts("ReLU")
def _relu(call: Call, x: Tensor) -> Tensor:
    network, x = call.network, call.floats(x)
    cap, slope, threshold = call.get("max_value", None), call.get("negative_slope", 0), call.get("threshold", 0)
    if threshold:
        y = network.apply("where", network.apply("greater", x, threshold), x, (x - threshold) * slope if slope else 0.0)
        y = y if cap is None else network.apply("minimum", y, cap)
    elif slope:
        y = network.apply("leaky_relu", x, slope)
        y = y if cap is None else network.apply("minimum", y, cap)
    else:
        y = network.apply("relu", x) if cap is None else network.apply("clip", x, 0.0, cap)
    return y.masked(call.mask(x))


@converts("LeakyReLU")
def _leaky_relu(call: Call, x: Tensor) -> Tensor:
    slope = call.get("negative_slope", call.get("alpha", 0.3))
    return call.network.apply("leaky_relu", call.floats(x), slope).masked(call.mask(x))


@converts("ELU")
def _elu(call: Call, x: Tensor) -> Tensor:
    return call.network.apply("elu", call.floats(x), call.get("alpha", 1.0)).masked(call.mask(x))


@converts("ThresholdedReLU")
def _thresholded_relu(call: Call, x: Tensor) -> Tensor:
    above = call.network.apply("greater", x, call.get("theta"))
    return call.network.apply("where", above, call.floats(x), 0.0).masked(call.mask(x))


@converts("PReLU")
def _prelu(call: Call, x: Tensor) -> Tensor:
    network, shared = call.network, x.axes(call.get("shared_axes", []))
    alpha = call.weight(*(1 if axis in shared else x.shape[axis] for axis in range(1, x.ndim)))
    below = x * network.constant(alpha, "alpha", trainable=True)
    return network.apply("where", network.apply("greater", x, 0), x, below).masked(call.mask(x))


def masked_softmax(call: Call, x: Tensor, mask: Tensor | None, axis: Any = -1, zeroed: bool = True) -> Tensor:
    """Where all is masked the weights are equal, or from Keras 3.10 they are `zeroed`."""
    network, axes = call.network, leaves(axis)
    if mask is not None:
        x = network.apply("where", mask, x, _VERY_NEGATIVE)
    if len(axes) == 1:
        y = network.softmax(x, axes[0])
    else:
        y = network.apply("exp", x - network.reduce("max", x, axes, keepdims=True))
        y = y / network.reduce("sum", y, axes, keepdims=True)
    return y if mask is None or not zeroed or call.version < (3, 10) else network.apply("where", mask, y, 0.0)


@converts("Softmax")
def _softmax(call: Call, x: Tensor) -> Tensor:
    return masked_softmax(call, call.floats(x), call.mask(x), call.get("axis", -1)).masked(x.mask)
