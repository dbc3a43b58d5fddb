"""The conditions on its inputs' sizes under which a program was traced, such as that a length is even.

A program from a file has them only as Python source. That is parsed here into formulas, and never run.
"""

import ast
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import sympy
from torch.utils._sympy import functions

from camshaft._core import Error
from camshaft.torch._sizes import SYMBOLIC, formula_of

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.Div: functions.IntTrueDiv,
    ast.FloorDiv: functions.FloorDiv,
    ast.Mod: functions.PythonMod,
    ast.And: sympy.And,
    ast.Or: sympy.Or,
    ast.Not: sympy.Not,
    ast.Eq: sympy.Eq,
    ast.NotEq: sympy.Ne,
    ast.Lt: sympy.Lt,
    ast.LtE: sympy.Le,
    ast.Gt: sympy.Gt,
    ast.GtE: sympy.Ge,
}
_CALLS: dict[str, Callable[..., Any]] = {
    "max": functions.Max,
    "min": functions.Min,
    "abs": sympy.Abs,
    "round": functions.RoundToInt,
    "float": functions.ToFloat,
    "torch.sym_float": functions.ToFloat,
    "math.floor": functions.FloorToInt,
    "math.ceil": functions.CeilToInt,
    "math.trunc": functions.TruncToInt,
    "math.sqrt": functions.OpaqueUnaryFn_sqrt,
    "torch._sym_sqrt": functions.OpaqueUnaryFn_sqrt,
}


def _argument(node: ast.expr, arguments: Mapping[str, Any]) -> Any:
    match node:
        case ast.Name("L"):
            return arguments
        case ast.Call(ast.Attribute(tensor, "size"), []):
            return _argument(tensor, arguments).shape
        case ast.Attribute(whole, name) if not name.startswith("_"):
            return getattr(_argument(whole, arguments), name)
        case ast.Subscript(ast.Subscript(ast.Name("L"), ast.Constant(name)), ast.Constant(key)) if (
            name not in arguments
        ):  # An item of *args or **kwargs.
            return arguments[key if isinstance(key, str) else f"{name!s}_{key!s}"]
        case ast.Subscript(whole, ast.Constant(key)):
            return _argument(whole, arguments)[key]
    raise KeyError(ast.unparse(node))


def _formula(node: ast.expr, arguments: Mapping[str, Any]) -> Any:
    def apply(function: Callable[..., Any], *operands: ast.expr) -> Any:
        return function(*(_formula(operand, arguments) for operand in operands))

    match node:
        case ast.Constant(value):
            return sympy.sympify(value, strict=True)
        case ast.BinOp(left, op, right):
            return apply(_OPERATORS[type(op)], left, right)
        case ast.Compare(left, [op], [right]):
            return apply(_OPERATORS[type(op)], left, right)
        case ast.UnaryOp(op, operand):
            return apply(_OPERATORS[type(op)], operand)
        case ast.BoolOp(op, operands):
            return apply(_OPERATORS[type(op)], *operands)
        case ast.Call(function, operands):
            return apply(_CALLS[ast.unparse(function)], *operands)
    return formula_of(_argument(node, arguments))


def size_guards(sources: list[str], arguments: Mapping[str, Any]) -> dict[Any, str]:
    """Each formula, with its text. `arguments` has the traced inputs under the names of `forward`'s parameters."""
    guards = {}
    for source in sources:
        if ".stride()" in source or ".storage_offset()" in source:
            continue  # An engine takes any layout.
        try:
            formula = _formula(ast.parse(source, mode="eval").body, arguments)
        except (LookupError, AttributeError, TypeError, SyntaxError):
            raise Error(f"the program holds only where {source}, which cannot be checked; fix those sizes") from None
        if formula != sympy.true:
            guards[formula] = re.sub(r"L\['(\w+)'\]", r"\1", source).replace(".size()", ".shape")
    return guards


def live_guards(examples: Iterable[Any]) -> dict[Any, str]:
    """Those that tracing in this process has met, which include any that a decomposition relies on."""
    sizes = [size for example in examples for size in example.shape if isinstance(size, SYMBOLIC)]
    if not sizes:
        return {}
    environment = sizes[0].node.shape_env
    symbols = set().union(*(formula_of(size).free_symbols for size in sizes))
    formulas = (environment.replace(guard.expr) for guard in environment.guards)
    return {formula: str(formula) for formula in formulas if formula.free_symbols and formula.free_symbols <= symbols}
