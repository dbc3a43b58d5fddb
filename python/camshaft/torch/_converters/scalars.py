"""Numbers that depend on a tensor's elements, and the checks that a program makes on them."""

import operator
from collections.abc import Callable
from typing import Any

from camshaft._core import Error
from camshaft._dtypes import is_float
from camshaft._value import Value
from camshaft.torch._builder import Builder, Operand, count_of, size_of
from camshaft.torch._sizes import FUNCTIONS, UNBOUNDED, formula_of
from camshaft.torch._table import converts

# The arithmetic on sizes alone never comes here: it is taken from PyTorch's formulas.
_PYTHON: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "pow", "neg", "abs")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "and_", "or_")},
    "truediv": FUNCTIONS["IntTrueDiv"],
    "floor": FUNCTIONS["FloorToInt"],
    "ceil": FUNCTIONS["CeilToInt"],
    "round": FUNCTIONS["RoundToInt"],
    "trunc": FUNCTIONS["TruncToInt"],
    "sym_int": FUNCTIONS["TruncToInt"],
    "sym_float": FUNCTIONS["ToFloat"],
    "sym_max": FUNCTIONS["Max"],
    "sym_min": FUNCTIONS["Min"],
    "sym_not": FUNCTIONS["Not"],
    "sym_ite": FUNCTIONS["Where"],
    "_sym_sqrt": FUNCTIONS["OpaqueUnaryFn_sqrt"],
}


def _on_scalars(name: str, function: Callable[..., Value]) -> None:
    converts(f"python::{name}")(lambda g, *given: function(*map(g._value, given)))


for _name, _function in _PYTHON.items():
    _on_scalars(_name, _function)
converts("python::sym_sum")(lambda g, terms: FUNCTIONS["Add"](*map(g._value, terms)))
converts("python::getitem")(lambda g, results, position: results[position])
converts("sym_size.int")(lambda g, x, axis: size_of(x, axis))
converts("sym_numel")(lambda g, x: count_of(x))
# Layout is no part of an engine, so these are what they were when the model was traced.
converts("sym_stride.int sym_storage_offset sym_is_contiguous")(lambda g, *_: g.sizes.value(g.example))


@converts("_local_scalar_dense")
def _item(g: Builder, x: Value) -> Value:
    x = g.reshape(x, [])
    if is_float(x.dtype):
        return x.astype("float64")
    if x.dtype == "bool":
        return x
    formula = formula_of(g.example)
    is_size = formula.is_Symbol and g.example.node.shape_env.bound_sympy(formula).lower >= 0
    # Read once, so that all the sizes that follow from it are known to agree.
    return g.read(x, UNBOUNDED) if is_size else x.astype("int64")


@converts("_assert_scalar _assert_async _assert_async.msg")
def _assert(g: Builder, condition: Operand, message: str = "an assertion in the model failed") -> None:
    holds = g.reshape(g.cast(condition, "bool"), [])
    try:
        g.require(holds, message)
    except Error:
        g.require(g.read(holds, 1), message)  # It depends on data, so the host must read it.


@converts("sym_constrain_range sym_constrain_range_for_size")
def _constrain(g: Builder, size: Operand, least: int | None, most: int | None) -> None:
    if least is not None:
        _assert(g, size >= least, f"a size must be at least {least}")
    if most is not None:
        _assert(g, size <= most, f"a size must be at most {most}")


@converts("_assert_tensor_metadata")
def _already_checked(g: Builder, *_: Any) -> None:
    """An engine checks the types and shapes of its inputs, and the rest follow from those."""
