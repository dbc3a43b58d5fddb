"""The derivatives of the elementwise functions."""

import math
from collections.abc import Callable
from typing import Any

from camshaft.keras._arrays import apply, where
from camshaft.keras._network import Tensor

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_GELU_FACTOR, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715

CONSTANT = ("ceil", "floor", "floor_divide", "full_like", "round", "sign", "stop_gradient")
"""Those whose derivative is zero."""


def _between(x: Tensor, low: float, high: float, slope: Any = 1.0) -> Any:
    return where((x > low) & (x < high), slope, 0.0)


def _bell(x: Any) -> Any:
    return apply("exp", -(x * x))


def _gelu_tanh(_: Tensor, x: Tensor) -> Any:
    tanh = apply("tanh", _GELU_FACTOR * x * (1 + _GELU_CUBIC * x * x))
    return (1 + tanh + x * (1 - tanh * tanh) * _GELU_FACTOR * (1 + 3 * _GELU_CUBIC * x * x)) / 2


def _mish(_: Tensor, x: Tensor) -> Any:
    tanh = apply("tanh", apply("softplus", x))
    return tanh + x * (1 - tanh * tanh) * apply("sigmoid", x)


def _of_extreme(y: Tensor, own: Any, other: Any) -> Any:
    """Equal operands share the gradient."""
    return where(apply("equal", y, own), where(apply("equal", y, other), 0.5, 1.0), 0.0)


def _of_base(_: Tensor, base: Any, exponent: Any) -> Any:
    return exponent * base ** where(apply("equal", exponent, 0), 0, exponent - 1)


def _of_exponent(y: Tensor, base: Any, _: Any) -> Any:
    return y * apply("log", where(apply("equal", base, 0), 1.0, base))


# Each takes the result, and then the operands.
_OF_FIRST: dict[str, Callable[..., Any]] = {
    "abs": lambda y, x: apply("sign", x),
    "arccos": lambda y, x: -1 / apply("sqrt", 1 - x * x),
    "arccosh": lambda y, x: 1 / apply("sqrt", x * x - 1),
    "arcsin": lambda y, x: 1 / apply("sqrt", 1 - x * x),
    "arcsinh": lambda y, x: 1 / apply("sqrt", x * x + 1),
    "arctan": lambda y, x: 1 / (1 + x * x),
    "arctanh": lambda y, x: 1 / (1 - x * x),
    "celu": lambda y, x: where(x > 0, 1.0, y + 1),
    "clip": lambda y, x, low, high: where((x >= low) & (x <= high), 1.0, 0.0),
    "cos": lambda y, x: -apply("sin", x),
    "cosh": lambda y, x: apply("sinh", x),
    "elu": lambda y, x, alpha: where(x > 0, 1.0, y + alpha),
    "erf": lambda y, x: _bell(x) * (2 / math.sqrt(math.pi)),
    "exp": lambda y, x: y,
    "gelu": lambda y, x: (
        (1 + apply("erf", x / math.sqrt(2))) / 2 + x * _bell(x / math.sqrt(2)) / math.sqrt(2 * math.pi)
    ),
    "gelu_tanh": _gelu_tanh,
    "hard_sigmoid": lambda y, x: _between(x, -3, 3, 1 / 6),
    "hard_sigmoid_2": lambda y, x: _between(x, -2.5, 2.5, 0.2),
    "hard_silu": lambda y, x: apply("hard_sigmoid", x) + _between(x, -3, 3, x / 6),
    "hard_tanh": lambda y, x: _between(x, -1, 1),
    "identity": lambda y, x: 1.0,
    "leaky_relu": lambda y, x, slope: where(x > 0, 1.0, float(slope)),
    "log": lambda y, x: 1 / x,
    "log_sigmoid": lambda y, x: apply("sigmoid", -x),
    "mish": _mish,
    "negative": lambda y, x: -1.0,
    "reciprocal": lambda y, x: -(y * y),
    "relu": lambda y, x: where(x > 0, 1.0, 0.0),
    "relu6": lambda y, x: _between(x, 0, 6),
    "selu": lambda y, x: where(x > 0, _SELU_SCALE, y + _SELU_SCALE * _SELU_ALPHA),
    "sigmoid": lambda y, x: y * (1 - y),
    "silu": lambda y, x: y + apply("sigmoid", x) * (1 - y),
    "sin": lambda y, x: apply("cos", x),
    "sinh": lambda y, x: apply("cosh", x),
    "softplus": lambda y, x: apply("sigmoid", x),
    "softsign": lambda y, x: 1 / apply("square", 1 + abs(x)),
    "sqrt": lambda y, x: 0.5 / y,
    "square": lambda y, x: 2 * x,
    "tan": lambda y, x: 1 + y * y,
    "tanh": lambda y, x: 1 - y * y,
}
_OF_EXTREME = (lambda y, a, b: _of_extreme(y, a, b), lambda y, a, b: _of_extreme(y, b, a))

SLOPES: dict[str, tuple[Callable[..., Any], ...]] = {
    **{name: (slope,) for name, slope in _OF_FIRST.items()},
    "add": (lambda y, a, b: 1.0, lambda y, a, b: 1.0),
    "subtract": (lambda y, a, b: 1.0, lambda y, a, b: -1.0),
    "multiply": (lambda y, a, b: b, lambda y, a, b: a),
    "divide": (lambda y, a, b: 1 / b, lambda y, a, b: -y / b),
    "mod": (lambda y, a, b: 1.0, lambda y, a, b: -(a // b)),
    "power": (_of_base, _of_exponent),
    "maximum": _OF_EXTREME,
    "minimum": _OF_EXTREME,
}
"""For each operand."""
