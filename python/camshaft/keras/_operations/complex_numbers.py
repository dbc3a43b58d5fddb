"""The operations that make complex tensors, and those that take them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from camshaft._core import Error
from camshaft.keras import _arrays as arrays
from camshaft.keras import _complex
from camshaft.keras._arrays import apply
from camshaft.keras._call import Call, Converter
from camshaft.keras._complex import Complex, as_complex, is_complex
from camshaft.keras._description import leaves, map_leaves
from camshaft.keras._formulas import ELEMENTWISE, arctan2
from camshaft.keras._network import Tensor
from camshaft.keras._operations.registry import invoke, key_of, operation

# These move, add or drop elements, and so act on each part alone.
_LINEAR = """
    append array_split broadcast_to column_stack concatenate copy cumsum diag diagflat diagonal diff dsplit dstack
    expand_dims extract_sequences flip fliplr flipud get_item hsplit hstack mean moveaxis ravel rearrange repeat reshape
    roll rot90 slice split squeeze stack stop_gradient sum swapaxes take take_along_axis tile trace transpose tril triu
    unstack vsplit vstack zeros_like
"""
_BILINEAR = "dot einsum inner kron matmul outer tensordot"


def _polar(size: Any, angle: Tensor) -> Complex:
    return Complex(size * apply("cos", angle), size * apply("sin", angle))


@operation
def polar(x1: Tensor, x2: Tensor) -> Complex:
    return _polar(x1, x2)


@operation
def _view_as_complex(x: Tensor) -> Complex:
    if x.shape[-1:] != (2,):
        raise Error(f"the last size of shape {x.shape} must be 2")
    return Complex(x[..., 0], x[..., 1])


def _angle(x: Complex) -> Any:
    return arctan2(x.imag, x.real)


def _exp(x: Complex) -> Complex:
    return _polar(apply("exp", x.real), x.imag)


def _log(x: Complex) -> Complex:
    return Complex(apply("log", abs(x)), _angle(x))


def _equal(x1: Complex, x2: Complex) -> Any:
    return apply("equal", x1.real, x2.real) & apply("equal", x1.imag, x2.imag)


def _power(x1: Complex, x2: Complex) -> Complex:
    zero = as_complex(x1.network, 0)
    at_zero = _complex.where(_equal(x2, zero), 1.0, arrays.where(x2.real > 0, 0.0, float("nan")))
    return _complex.where(_equal(x1, zero), at_zero, _exp(x2 * _log(x1)))


def _cast(x: Complex, dtype: str | None = None) -> Any:
    if dtype == "bool":
        return ~_equal(x, as_complex(x.network, 0))
    return x if dtype is None or dtype.startswith("complex") else arrays.cast(x.real, dtype)


# Each takes its operands as complex tensors.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "real": lambda x: x.real,
    "imag": lambda x: x.imag,
    "view_as_real": lambda x: arrays.stack([x.real, x.imag], -1),
    "abs absolute": lambda x: abs(x),
    "angle": _angle,
    "conj conjugate": lambda x: x.conjugate(),
    "negative": lambda x: -x,
    "square": lambda x: x * x,
    "reciprocal": lambda x: as_complex(x.network, 1) / x,
    "sqrt": lambda x: _polar(apply("sqrt", abs(x)), _angle(x) / 2),
    "exp": _exp,
    "log": _log,
    "isreal": lambda x: apply("equal", x.imag, 0),
    "isnan": lambda x: apply("isnan", x.real) | apply("isnan", x.imag),
    "isinf": lambda x: apply("isinf", x.real) | apply("isinf", x.imag),
    "isfinite": lambda x: ELEMENTWISE["isfinite"](x.real) & ELEMENTWISE["isfinite"](x.imag),
    "add": lambda x1, x2: x1 + x2,
    "subtract": lambda x1, x2: x1 - x2,
    "multiply": lambda x1, x2: x1 * x2,
    "divide true_divide": lambda x1, x2: x1 / x2,
    "power": _power,
    "equal": _equal,
    "not_equal": lambda x1, x2: ~_equal(x1, x2),
    "cast convert_to_tensor array": _cast,
}
_BY_KEY = {key_of(name): function for names, function in _FUNCTIONS.items() for name in names.split()}


def _on_each_part(convert: Converter, call: Call, given: tuple[Any, ...]) -> Any:
    count = 2 if key_of(call.layer.kind) == "append" else 1
    operands = map_leaves(partial(as_complex, call.network), given[:count])
    real = convert(call, *map_leaves(lambda x: x.real, operands), *given[count:])
    imag = iter(leaves(convert(call, *map_leaves(lambda x: x.imag, operands), *given[count:])))
    return map_leaves(lambda part: Complex(part, next(imag)), real)


def _product(multiply: Callable[..., Any], operands: list[Any]) -> Any:
    """Expands the first complex operand, and then the others."""
    at = next((i for i, x in enumerate(operands) if isinstance(x, Complex)), None)
    if at is None:
        return multiply(*operands)
    parts = operands[at].real, operands[at].imag
    real, imag = (_product(multiply, [*operands[:at], part, *operands[at + 1 :]]) for part in parts)
    return Complex(real.real - imag.imag, real.imag + imag.real) if isinstance(real, Complex) else Complex(real, imag)


def is_involved(call: Call, given: tuple[Any, ...]) -> bool:
    is_cast = str(call.config.get("dtype")).startswith("complex")
    return is_cast or any(map(is_complex, leaves([given, call.arguments])))


def convert_complex(convert: Converter, call: Call, *given: Any) -> Any:
    """`convert` is the operation's converter for real tensors."""
    key, network = key_of(call.layer.kind), call.network
    if key in _BY_KEY:
        return invoke(_BY_KEY[key], call, tuple(as_complex(network, x) for x in given), call.config | call.arguments)
    if key in map(key_of, _LINEAR.split()):
        return _on_each_part(convert, call, given)
    if key in map(key_of, _BILINEAR.split()):
        return _product(partial(convert, call), [as_complex(network, x) if is_complex(x) else x for x in given])
    if key == "eig":
        return convert(call, *given)
    if key == "where" and len(given) == 3:
        return _complex.where(arrays.as_tensor(network, given[0]), *given[1:])
    raise Error("it cannot take or give complex tensors; work on keras.ops.real and imag")
