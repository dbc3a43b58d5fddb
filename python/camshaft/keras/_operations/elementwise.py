"""Operations on each element, and casts."""

from collections.abc import Callable
from typing import Any

from camshaft.keras import _arrays as arrays
from camshaft.keras._arrays import apply, where
from camshaft.keras._call import Call
from camshaft.keras._formulas import ACTIVATIONS, ELEMENTWISE
from camshaft.keras._functions import BINARY, UNARY
from camshaft.keras._network import Tensor
from camshaft.keras._operations.registry import operation, register


def unary(function: str) -> Callable[..., Tensor]:
    return lambda x: x.network.apply(function, x)


def binary(function: str) -> Callable[..., Tensor]:
    """Plain numbers stay so, and take the other operand's type."""
    return lambda call, a, b: call.network.apply(function, a, b)


def _cast(x: Tensor, dtype: str | None = None) -> Tensor:
    return arrays.cast(x, dtype or x.dtype)


def filled_like(x: Tensor, fill_value: Any, dtype: str | None = None) -> Tensor:
    return arrays.full(x.network, x.lengths(), fill_value, dtype or x.dtype)


register({name: unary(name) for name in UNARY} | {name: binary(name) for name in BINARY})
register(ACTIVATIONS | ELEMENTWISE)
register(
    {
        "absolute": unary("abs"),
        "bitwise_invert": unary("bitwise_not"),
        "swish": unary("silu"),
        "hard_swish": unary("hard_silu"),
        "true_divide": binary("divide"),
        "bitwise_left_shift": ELEMENTWISE["left_shift"],
        "bitwise_right_shift": ELEMENTWISE["right_shift"],
        "gelu": lambda x, approximate=True: apply("gelu_tanh" if approximate else "gelu", x),
        "cast convert_to_tensor array": _cast,
        "saturate_cast": arrays.saturated,
        "copy real conj conjugate": lambda x: x,
        "stop_gradient": lambda x: x if x.array is not None else apply("stop_gradient", x),
        "full_like": filled_like,
        "zeros_like empty_like": lambda x, dtype=None: filled_like(x, 0, dtype),
        "ones_like": lambda x, dtype=None: filled_like(x, 1, dtype),
    }
)


@operation
def _where(call: Call, condition: Any, a: Any = None, b: Any = None) -> Any:
    condition = arrays.as_tensor(call.network, condition)
    a, b = call.get("x1", a), call.get("x2", b)
    return call.network.primitive("nonzero", condition) if a is None else where(condition, a, b)


@operation
def _select(xs: list[Tensor], choicelist: list[Any], default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(xs, choicelist, strict=True))):
        default = where(condition, choice, default)
    return default


@operation
def _isin(x1: Tensor, x2: Tensor, assume_unique: bool = False, invert: bool = False) -> Tensor:
    found = x1.network.reduce("any", apply("equal", x1[..., None], arrays.merge_axes(x2, 0, x2.ndim)), -1)
    return ~found if invert else found
