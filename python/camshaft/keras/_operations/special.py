"""Special functions, and operations on the divisors and the bits of numbers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from camshaft.keras import _arrays as arrays
from camshaft.keras._arrays import apply, where
from camshaft.keras._formulas import is_nan
from camshaft.keras._loops import while_loop
from camshaft.keras._network import Tensor
from camshaft.keras._operations.registry import operation, register

# The highest power comes first. These are from Giles, "Approximating the erfinv function".
_ERFINV_CENTRE = (
    2.81022636e-08,
    3.43273939e-07,
    -3.5233877e-06,
    -4.39150654e-06,
    0.00021858087,
    -0.00125372503,
    -0.00417768164,
    0.246640727,
    1.50140941,
)
_ERFINV_TAIL = (
    -0.000200214257,
    0.000100950558,
    0.00134934322,
    -0.00367342844,
    0.00573950773,
    -0.0076224613,
    0.00943887047,
    1.00167406,
    2.83297682,
)
# Abramowitz and Stegun, 9.8.1 and 9.8.2.
_I0_NEAR = (0.0045813, 0.0360768, 0.2659732, 1.2067492, 3.0899424, 3.5156229, 1.0)
_I0_FAR = (
    0.00392377,
    -0.01647633,
    0.02635537,
    -0.02057706,
    0.00916281,
    -0.00157565,
    0.00225319,
    0.01328592,
    0.39894228,
)
_STIRLING = (1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Any:
    y: Any = coefficients[0]
    for coefficient in coefficients[1:]:
        y = y * x + coefficient
    return y


def _broadcast(x1: Tensor, x2: Tensor) -> list[Tensor]:
    x1, x2 = arrays.alike([x1, x2])
    return [x1 + apply("full_like", x2, 0), x2 + apply("full_like", x1, 0)]


@operation
def _erfinv(x: Tensor) -> Any:
    w = -apply("log", (1 - x) * (1 + x))
    factor = where(w < 5, _polynomial(w - 2.5, _ERFINV_CENTRE), _polynomial(apply("sqrt", w) - 3, _ERFINV_TAIL))
    return x * where(apply("isinf", w), math.inf, factor)


@operation
def _i0(x: Tensor) -> Any:
    size = abs(arrays.floats(x))
    root = apply("exp", size / 2)  # The whole power would overflow before the result does.
    far = root * _polynomial(3.75 / size, _I0_FAR) / apply("sqrt", size) * root
    return where(size < 3.75, _polynomial(apply("square", size / 3.75), _I0_NEAR), far)


def _log_gamma(x: Tensor) -> Any:
    """Of positive FP64 values, by Stirling's series at a place where that is exact enough."""
    shift = 8
    z = where(x < shift, x + shift, x)
    series = (z - 0.5) * apply("log", z) - z + math.log(2 * math.pi) / 2 + _polynomial(1 / (z * z), _STIRLING) / z
    return series - where(x < shift, apply("log", arrays.product([x + i for i in range(shift)])), 0.0)


@operation
def _lgamma(x: Tensor) -> Tensor:
    """In FP32 the terms would cancel near 1 and 2."""
    wide = arrays.cast(x, "float64")
    positive = _log_gamma(where(wide > 0, wide, 1 - wide))
    reflected = apply("log", math.pi / abs(apply("sin", math.pi * (wide - apply("round", wide))))) - positive
    y = where(apply("isinf", wide), math.inf, where(wide > 0, positive, reflected))
    return arrays.cast(y, arrays.floats(x).dtype)


@operation
def _gammainc(x1: Tensor, x2: Tensor) -> Tensor:
    """Sums x^(a + n) e^-x / Gamma(a + n + 1) over n, which takes some sqrt(a) terms wherever the result is below 1."""
    given = _broadcast(arrays.floats(x1), arrays.floats(x2))
    a, x = (arrays.cast(each, "float64") for each in given)
    is_whole = x > a + 8 * apply("sqrt", a) + 25
    first = where(is_whole, 0.0, apply("exp", a * apply("log", x) - x - _log_gamma(a + 1)))

    def goes_on(_: Tensor, term: Tensor, sum_so_far: Tensor) -> Tensor:
        return x.network.reduce("any", term > 1e-10 * sum_so_far, None)

    def add_term(place: Tensor, term: Tensor, sum_so_far: Tensor) -> list[Tensor]:
        return [place + 1, term * x / place, sum_so_far + term * x / place]

    y = where(is_whole, 1.0, while_loop(goes_on, add_term, [a + 1, first, first])[2])
    y = where((a < 0) | (x < 0), math.nan, where(apply("isinf", a) & ~apply("isinf", x), 0.0, y))
    return arrays.cast(y, given[0].dtype)


@operation
def _gcd(x1: Tensor, x2: Tensor) -> Tensor:
    def step(a: Tensor, b: Tensor) -> list[Tensor]:
        return [where(b > 0, b, a), a % apply("maximum", b, 1)]

    return while_loop(lambda _, b: b.network.reduce("any", b > 0, None), step, _broadcast(abs(x1), abs(x2)))[0]


def _bits_as(x: Tensor, dtype: str) -> Tensor:
    return x if x.dtype == dtype else x.network.primitive(f"view_{dtype}", x)


def _width(dtype: str) -> int:
    return 16 if dtype == "bfloat16" else 8 * np.dtype(dtype).itemsize


@operation
def _view(x: Tensor, dtype: str | None = None) -> Tensor:
    """The last axis grows or shrinks to suit. The lowest bytes come first."""
    dtype = dtype or x.dtype
    old, new = _width(x.dtype), _width(dtype)
    bits = _bits_as(x, f"int{old}")
    weights = x.network.constant(2 ** np.arange(0, max(old, new), min(old, new), dtype=np.int64))
    if new < old:
        bits = arrays.merge_axes(arrays.cast(bits, "int64")[..., None] // weights, x.ndim - 1, x.ndim + 1)
    elif new > old:
        parts = arrays.split_axis(arrays.cast(bits, "int64"), x.ndim - 1, [x.length(-1) * old // new, new // old])
        bits = arrays.total(parts % 2**old * weights, -1)
    return _bits_as(arrays.cast(bits, f"int{new}"), dtype)


@operation
def _nextafter(x1: Tensor, x2: Tensor) -> Any:
    start, goal = arrays.alike([arrays.floats(x1), arrays.floats(x2)])
    bits = _bits_as(abs(start), f"int{_width(start.dtype)}")
    is_negative = where(apply("equal", start, 0), goal, start) < 0
    size = _bits_as(where(apply("equal", goal < start, is_negative), bits + 1, bits - 1), start.dtype)
    y = where(apply("equal", start, goal), goal, where(is_negative, -size, size))
    return where(is_nan(start) | is_nan(goal), math.nan, y)


register(
    {
        "lcm": lambda x1, x2: abs(x1 // apply("maximum", _gcd(x1, x2), 1) * x2),
        "view_as_real": lambda x: arrays.stack([x, apply("full_like", x, 0)], -1),
    }
)
