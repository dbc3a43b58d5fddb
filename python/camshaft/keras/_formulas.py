"""Keras's activations and elementwise functions that are made of simpler ones, under Keras's names."""

import math
from collections.abc import Callable
from typing import Any

from camshaft.keras import _arrays as arrays
from camshaft.keras._arrays import apply, clip, floats, where
from camshaft.keras._network import Tensor

# Below this, adding 1 loses more digits than three terms of a series do.
_SMALL = 0.02


def _glu(x: Tensor, axis: int = -1) -> Any:
    value, gate = arrays.split(x, 2, axis)
    return value * apply("sigmoid", gate)


def _sparsemax(x: Tensor, axis: int = -1) -> Any:
    """The threshold is the largest of (the sum of the k largest - 1) / k."""
    sums = arrays.cumsum(-arrays.sort(-x, axis), axis)
    threshold = arrays.largest((sums - 1) / (arrays.positions(x, axis) + 1), axis, keepdims=True)
    return apply("maximum", x - threshold, 0.0)


def _softmax(x: Tensor, axis: Any = -1) -> Any:
    axes = x.axes(axis)
    return x.network.softmax(floats(x), axes[0]) if len(axes) == 1 else apply("exp", _log_softmax(x, axes))


def _log_softmax(x: Tensor, axis: Any = -1) -> Any:
    axes = x.axes(axis)
    return x.network.softmax(floats(x), axes[0], log=True) if len(axes) == 1 else x - logsumexp(x, axes, True)


def logsumexp(x: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    peak = arrays.largest(floats(x), axis, keepdims=True)
    peak = where(apply("isinf", peak), 0.0, peak)
    y = apply("log", arrays.total(apply("exp", x - peak), axis, keepdims=True)) + peak
    return y if keepdims else arrays.total(y, axis)


ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "glu": _glu,
    "sparsemax": _sparsemax,
    "leaky_relu": lambda x, negative_slope=0.2: apply("leaky_relu", x, negative_slope),
    "elu": lambda x, alpha=1.0: apply("elu", x, alpha),
    "celu": lambda x, alpha=1.0: apply("celu", x) if alpha == 1 else apply("celu", x / alpha) * alpha,
    "hard_shrink": lambda x, threshold=0.5: where(abs(x) > threshold, x, 0.0),
    "soft_shrink": lambda x, threshold=0.5: x - clip(x, -threshold, threshold),
    "tanh_shrink": lambda x: x - apply("tanh", x),
    "sparse_plus": lambda x: where(x < 1, apply("square", apply("maximum", x + 1, 0.0)) / 4, x),
    "sparse_sigmoid": lambda x: clip((x + 1) / 2, 0.0, 1.0),
    "squareplus": lambda x, b=4: (x + apply("sqrt", x * x + b)) / 2,
    "threshold": lambda x, threshold, default_value: where(x > threshold, x, default_value),
}


def _log1p(x: Tensor) -> Any:
    return where(abs(x) < _SMALL, x * (1 - x * (1 / 2 - x / 3)), apply("log", x + 1))


def _signbit(x: Tensor) -> Any:
    return (x < 0) | (1 / x < 0)  # The quotient shows the sign of a zero.


def _copysign(x1: Tensor, x2: Tensor) -> Any:
    return where(_signbit(x2), -abs(floats(x1)), abs(x1))


def arctan2(x1: Tensor, x2: Tensor) -> Any:
    """The smaller operand is divided by the larger, so that it has a derivative on the axes too."""
    x1, x2 = floats(x1), floats(x2)
    is_steep, side = abs(x1) > abs(x2), where(_signbit(x1), -1.0, 1.0)
    below = where(is_steep, x1, where(apply("equal", x2, 0), 1.0, x2))
    angle = apply("arctan", where(is_steep, x2, x1) / below)
    return where(is_steep, side * (math.pi / 2) - angle, where(_signbit(x2), angle + side * math.pi, angle))


def _logaddexp(x1: Tensor, x2: Tensor) -> Any:
    gap = where(apply("equal", x1, x2), 0.0, abs(x1 - x2))  # Equal infinities have no difference.
    return apply("maximum", x1, x2) + _log1p(apply("exp", -gap))


def is_nan(x: Tensor) -> Any:
    return apply("isnan", x)


def _isclose(x1: Tensor, x2: Tensor, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    is_near = (abs(x1 - x2) <= atol + rtol * abs(x2)) & ~apply("isinf", x2)
    close = is_near | apply("equal", x1, x2)
    return close | (is_nan(x1) & is_nan(x2)) if equal_nan else close


def _nan_to_num(x: Tensor, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    most = 65504.0 if x.dtype == "float16" else 3.4028234663852886e38
    finite = where(x > 0, most if posinf is None else float(posinf), -most if neginf is None else float(neginf))
    return where(is_nan(x), nan, where(apply("isinf", x), arrays.cast(finite, floats(x).dtype), x))


def _rounded(function: str, x: Tensor) -> Any:
    return apply(function, x) if "float" in x.dtype else x


def _round(x: Tensor, decimals: int = 0) -> Any:
    if decimals == 0:
        return _rounded("round", x)
    return arrays.cast(apply("round", x * 10.0**decimals) / 10.0**decimals, x.dtype)


def _ignoring_nan(function: str) -> Callable[..., Any]:
    return lambda x1, x2: where(is_nan(x1), x2, where(is_nan(x2), x1, apply(function, x1, x2)))


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "allclose": lambda x1, x2, rtol=1e-5, atol=1e-8, equal_nan=False: x1.network.reduce(
        "all", _isclose(x1, x2, rtol, atol, equal_nan), None
    ),
    "angle": lambda x: where(x < 0, math.pi, 0.0),
    "arctan2": arctan2,
    "cbrt": lambda x: apply("sign", x) * abs(x) ** (1 / 3),
    "clip": lambda x, x_min, x_max: clip(x, x_min, x_max),
    "copysign": _copysign,
    "deg2rad": lambda x: x * (math.pi / 180),
    "divide_no_nan": lambda x1, x2: where(apply("equal", x2, 0), 0.0, x1 / x2),
    "erfc": lambda x: 1 - apply("erf", x),
    "exp2": lambda x: 2.0**x,
    "expm1": lambda x: where(abs(x) < _SMALL, x * (1 + x * (1 / 2 + x / 6)), apply("exp", x) - 1),
    "fabs": lambda x: abs(floats(x)),
    "float_power": lambda x1, x2: floats(x1) ** x2,
    "fmax": _ignoring_nan("maximum"),
    "fmin": _ignoring_nan("minimum"),
    "fmod": lambda x1, x2: apply("sign", x1) * (abs(x1) % abs(x2)),
    "heaviside": lambda x1, x2: where(x1 < 0, 0.0, where(x1 > 0, 1.0, x2)),
    "hypot": lambda x1, x2: apply("sqrt", x1 * x1 + x2 * x2),
    "imag": lambda x: apply("full_like", x, 0),
    "isclose": _isclose,
    "isfinite": lambda x: ~(is_nan(x) | apply("isinf", x)),
    "isneginf": lambda x: apply("isinf", x) & (x < 0),
    "isposinf": lambda x: apply("isinf", x) & (x > 0),
    "isreal": lambda x: apply("full_like", arrays.cast(x, "bool"), True),
    "ldexp": lambda x1, x2: x1 * 2.0**x2,
    "left_shift": lambda x1, x2: x1 * arrays.cast(2**x2, x1.dtype),
    "log10": lambda x: apply("log", x) / math.log(10),
    "log1p": _log1p,
    "log2": lambda x: apply("log", x) / math.log(2),
    "logaddexp": _logaddexp,
    "logaddexp2": lambda x1, x2: _logaddexp(x1 * math.log(2), x2 * math.log(2)) / math.log(2),
    "nan_to_num": _nan_to_num,
    "rad2deg": lambda x: x * (180 / math.pi),
    "right_shift": lambda x1, x2: x1 // arrays.cast(2**x2, x1.dtype),
    "round": _round,
    "rsqrt": lambda x: 1 / apply("sqrt", x),
    "signbit": _signbit,
    "sinc": lambda x: where(apply("equal", x, 0), 1.0, apply("sin", x * math.pi) / (x * math.pi)),
    "trunc": lambda x: where(x < 0, _rounded("ceil", x), _rounded("floor", x)),
}
