"""Arithmetic, comparisons, logic and casts."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from camshaft._dtypes import is_float
from camshaft._value import Value
from camshaft.torch._builder import HALF_TYPES, Builder, Operand, type_name, widened
from camshaft.torch._sizes import SYMBOLIC, Unsupported
from camshaft.torch._table import converts


def _survives_in(dtype: str, x: Operand) -> bool:
    if isinstance(x, Value):
        return x.dtype in (dtype, "bool")
    limits = torch.finfo(getattr(torch, dtype))
    return x == 0 or not math.isfinite(x) or limits.tiny <= abs(x) <= limits.max


def operands(g: Builder, *given: Operand) -> list[Value]:
    """In the result's type. PyTorch holds a number in FP32 beside 16-bit tensors, which matters if it is extreme."""
    dtype = g.dtype
    if dtype in HALF_TYPES and not all(_survives_in(dtype, x) for x in given):
        dtype = widened(dtype)
    return [g.cast(x, dtype) for x in given]


def _wide_operands(g: Builder, *given: Operand) -> list[Value]:
    return [g.cast(x, widened(g.dtype)) for x in given]


def _direct(name: str, op_type: str) -> None:
    converts(name)(lambda g, x: g.add(op_type, g.cast(x)))


def _formula(names: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    """For maths of several steps, none of which may round to 16 bits."""

    def enter(formula: Callable[..., Value]) -> Callable[..., Value]:
        converts(names)(lambda g, *given: formula(g, *_wide_operands(g, *given)))
        return formula

    return enter


for _type in (
    *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Erf", "Exp", "Log", "Neg", "Reciprocal"),
    *("Sigmoid", "Sin", "Sinh", "Sqrt", "Tan", "Tanh"),
):
    _direct(_type.lower(), _type)


def _rounding(name: str, op_type: str) -> None:
    converts(name)(lambda g, x: g.add(op_type, x) if is_float(x.dtype) else x)


for _type in ("Ceil", "Floor", "Round"):
    _rounding(_type.lower(), _type)


@converts("trunc")
def _trunc(g: Builder, x: Value) -> Value:
    return g.where(x < 0, g.add("Ceil", x), g.add("Floor", x)) if is_float(x.dtype) else x


@converts("round.decimals")
def _round_to_decimals(g: Builder, x: Value, decimals: int) -> Value:
    (x,) = _wide_operands(g, x)
    power = 10.0 ** abs(decimals)
    return g.add("Round", x * power) / power if decimals >= 0 else g.add("Round", x / power) * power


@converts("abs")
def _abs(g: Builder, x: Value) -> Value:
    return x if x.dtype == "bool" else abs(x)


@converts("sign")
def _sign(g: Builder, x: Value) -> Value:
    """PyTorch's sign of NaN is 0."""
    return x if x.dtype == "bool" else g.cast(x > 0) - g.cast(x < 0)


@converts("signbit")
def _is_negative(g: Builder, x: Value) -> Value:
    if not is_float(x.dtype):
        return g.cast(x, "int64") < 0
    return g.add("BitCast", x, to={"float64": 7, "float32": 6}.get(x.dtype, 5)) < 0  # ONNX's int64, int32 and int16.


@_formula("copysign.Tensor copysign.Scalar")
def _copysign(g: Builder, x: Value, sign: Value) -> Value:
    return g.where(_is_negative(g, sign), -abs(x), abs(x))


@_formula("rsqrt")
def _rsqrt(g: Builder, x: Value) -> Value:
    return g.add("Reciprocal", g.sqrt(x))


@_formula("exp2")
def _exp2(g: Builder, x: Value) -> Value:
    return 2**x


@_formula("expm1")
def _expm1(g: Builder, x: Value) -> Value:
    """The first form keeps the digits that subtracting 1 would cancel."""
    half = g.tanh(x * 0.5)
    return g.where(abs(x) < 1, 2 * half / (1 - half), g.exp(x) - 1)


@_formula("log1p")
def _log1p(g: Builder, x: Value) -> Value:
    """The first form keeps the digits that adding 1 would round away."""
    return g.where(abs(x) < 0.5, 2 * g.add("Atanh", x / (x + 2)), g.log(x + 1))


def _logarithm(g: Builder, x: Value, base: int) -> Value:
    """The whole part is split off, so that a power of the base gives a whole number: models take the floor of it."""
    most = math.floor(math.log(torch.finfo(getattr(torch, x.dtype)).max, base)) - 2
    whole = g.minimum(g.maximum(g.add("Round", g.log(x) / math.log(base)), -most), most)
    return whole + g.log(x / g.cast(base, x.dtype) ** whole) / math.log(base)


_formula("log2")(lambda g, x: _logarithm(g, x, 2))
_formula("log10")(lambda g, x: _logarithm(g, x, 10))


@_formula("atan2")
def atan2(g: Builder, y: Value, x: Value) -> Value:
    both_infinite = g.add("IsInf", x) & g.add("IsInf", y)
    slope = g.where(both_infinite, 1, g.where((x == 0) & (y == 0), 0, abs(y / x)))
    angle = g.add("Atan", slope)
    return _copysign(g, g.where(_is_negative(g, x), math.pi - angle, angle), y)


@_formula("hypot")
def hypot(g: Builder, a: Value, b: Value) -> Value:
    """Scaled by the larger, so that the squares cannot overflow."""
    large, small = g.maximum(abs(a), abs(b)), g.minimum(abs(a), abs(b))
    ratio = g.where(large == 0, 0, small / large)
    return g.where(g.add("IsInf", a) | g.add("IsInf", b), math.inf, large * g.sqrt(1 + ratio * ratio))


@converts("isnan")
def _isnan(g: Builder, x: Value) -> Value:
    return g.add("IsNaN", x) if is_float(x.dtype) else g.full(g.shape, False)


@converts("isinf")
def _isinf(g: Builder, x: Value) -> Value:
    return g.add("IsInf", x) if is_float(x.dtype) else g.full(g.shape, False)


def _is_one(x: Operand) -> bool:
    return not isinstance(x, Value) and x == 1


@converts("add.Tensor add.Scalar")
def _add(g: Builder, x: Operand, y: Operand, alpha: Operand) -> Value:
    a, b, factor = operands(g, x, y, alpha)
    return a + (b if _is_one(alpha) else b * factor)


@converts("sub.Tensor sub.Scalar")
def _sub(g: Builder, x: Operand, y: Operand, alpha: Operand) -> Value:
    a, b, factor = operands(g, x, y, alpha)
    return a - (b if _is_one(alpha) else b * factor)


@converts("mul.Tensor mul.Scalar")
def _mul(g: Builder, x: Operand, y: Operand) -> Value:
    a, b = operands(g, x, y)
    return a * b


@converts("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def _div(g: Builder, x: Operand, y: Operand, rounding: str | None = None) -> Value:
    a, b = operands(g, x, y)
    quotient = g.add("Div", a, b)
    if rounding is None:
        return quotient
    if rounding == "trunc":
        return _trunc(g, quotient)
    # Through the remainder: floor(1 / 0.1) is 10, but 1 // 0.1 is 9.
    a, b = _wide_operands(g, x, y)
    remainder = g.add("Mod", a, b, fmod=1)
    whole = g.add("Round", (a - remainder) / b) if is_float(a.dtype) else quotient
    floor = g.where((remainder != 0) & ((remainder < 0) != (b < 0)), whole - 1, whole)
    return g.where(b == 0, a / b, floor) if is_float(a.dtype) else floor


@_formula("fmod.Tensor fmod.Scalar")
def _fmod(g: Builder, a: Value, b: Value) -> Value:
    return g.add("Mod", a, b, fmod=1)


@_formula("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")
def _remainder(g: Builder, a: Value, b: Value) -> Value:
    return a % b


@converts("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar")
def _pow(g: Builder, base: Operand, exponent: Operand) -> Value:
    if g.dtype == "bool":
        return g.cast(base) | ~g.cast(exponent)
    if isinstance(exponent, Value) or exponent not in (-1, -0.5, 0.5, 1, 2, 3):
        return g.add("Pow", *_wide_operands(g, base, exponent))
    x = g.cast(base)
    if abs(exponent) == 0.5:
        return g.sqrt(x) if exponent > 0 else _rsqrt(g, *_wide_operands(g, x))
    return g.add("Pow", x, g.cast(exponent))


def _extreme(g: Builder, op_type: str, x: Operand, y: Operand) -> Value:
    a, b = g.cast(x), g.cast(y)
    return g.add({"Max": "Or", "Min": "And"}[op_type] if g.dtype == "bool" else op_type, a, b)


converts("maximum")(lambda g, x, y: _extreme(g, "Max", x, y))
converts("minimum")(lambda g, x, y: _extreme(g, "Min", x, y))
converts("fmax")(lambda g, x, y: g.where(x != x, g.cast(y), g.where(y != y, g.cast(x), _extreme(g, "Max", x, y))))
converts("fmin")(lambda g, x, y: g.where(x != x, g.cast(y), g.where(y != y, g.cast(x), _extreme(g, "Min", x, y))))


@converts("clamp clamp.Tensor hardtanh")
def _clamp(g: Builder, x: Value, low: Operand | None, high: Operand | None) -> Value:
    if x.dtype == g.dtype == "uint8" and isinstance(low, int) and low < 0:
        low = None
    x = x if low is None else _extreme(g, "Max", x, low)
    return x if high is None else _extreme(g, "Min", x, high)


def _comparison(name: str, compare: Callable[[Value, Value], Value]) -> None:
    @converts(f"{name}.Tensor {name}.Scalar")
    def convert(g: Builder, x: Operand, y: Operand) -> Value:
        examples: list[Any] = [g.argument(0), g.argument(1)]
        examples = [each.node.pytype(1) if isinstance(each, SYMBOLIC) else each for each in examples]
        dtype = type_name(torch.result_type(*examples))
        return compare(*(g.cast(each, "uint8" if dtype == "bool" else dtype) for each in (x, y)))


def _bitwise(name: str, combine: Callable[[Value, Value], Value]) -> None:
    overloads = " ".join(f"bitwise_{name}.{kind}" for kind in ("Tensor", "Scalar", "Scalar_Tensor"))
    converts(f"{overloads} logical_{name}")(lambda g, x, y: combine(g.cast(x), g.cast(y)))


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _comparison(_name, getattr(operator, _name))
for _name in ("and", "or", "xor"):
    _bitwise(_name, getattr(operator, f"__{_name}__"))
converts("bitwise_not logical_not")(lambda g, x: ~g.cast(x))


@converts("bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar __lshift__.Tensor __lshift__.Scalar")
def _shift_left(g: Builder, x: Operand, bits: Operand) -> Value:
    return g.add("BitShift", g.cast(x), g.cast(bits), direction="LEFT")


@converts("bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar __rshift__.Tensor __rshift__.Scalar")
def _shift_right(g: Builder, x: Operand, bits: Operand) -> Value:
    return g.add("BitShift", g.cast(x), g.cast(bits), direction="RIGHT")


@converts("where.self")
def _where(g: Builder, condition: Value, x: Operand, y: Operand) -> Value:
    return g.where(condition, g.cast(x), g.cast(y))


@converts("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(g: Builder, x: Value, mask: Value, fill: Operand) -> Value:
    return g.where(mask, g.cast(fill), x)


@converts("_to_copy prims::convert_element_type")
def _to(g: Builder, x: Value, *_: Any) -> Value:
    if g.dtype.startswith("float8") and x.dtype != g.dtype:
        return g.add("Cast", x, to=17 if g.dtype == "float8_e4m3fn" else 19, saturate=0)  # ONNX's numbers for them.
    return g.cast(x)


@converts("view.dtype")
def _reinterpret(g: Builder, x: Value, dtype: torch.dtype) -> Value:
    numbers = {"float32": 1, "uint8": 2, "int8": 3, "int16": 5, "int32": 6, "int64": 7, "float16": 10, "float64": 11}
    if g.dtype not in numbers or dtype.itemsize != g.argument(0).dtype.itemsize:
        raise Unsupported(f"{x.dtype} cannot be viewed as {g.dtype}")
    return g.add("BitCast", x, to=numbers[g.dtype])
