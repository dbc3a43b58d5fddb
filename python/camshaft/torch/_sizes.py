"""PyTorch's symbolic sizes, as scalars of a graph. The core folds those back into formulas of its own."""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import sympy
import torch

from camshaft._core import Error
from camshaft._graph import Graph
from camshaft._value import Value

Size: TypeAlias = int | Value

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
UNBOUNDED = 2**40 - 1
"""The most that the core allows a size to be."""


class Unsupported(Error):
    """An operator cannot be converted exactly, with these arguments."""


def _real(x: Value) -> Value:
    return x.astype("float64")


def _to_integer(rounding: str) -> Callable[[Value], Value]:
    return lambda x: x.graph._op1(rounding, _real(x)).astype("int64")


def _folded(combine: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda *terms: functools.reduce(combine, terms)


# By the names of SymPy's and PyTorch's classes of expressions.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    "Add": _folded(operator.add),
    "Mul": _folded(operator.mul),
    "Max": _folded(lambda a, b: a.graph.maximum(a, b)),
    "Min": _folded(lambda a, b: a.graph.minimum(a, b)),
    "And": _folded(operator.and_),
    "Or": _folded(operator.or_),
    "Not": operator.invert,
    "Abs": abs,
    "Identity": lambda x: x,
    "Where": lambda condition, a, b: condition.graph.where(condition, a, b),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), operator.pow),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), lambda a, b: _real(a) / _real(b)),
    **dict.fromkeys(("FloorToInt", "floor"), _to_integer("Floor")),
    **dict.fromkeys(("CeilToInt", "ceiling"), _to_integer("Ceil")),
    "RoundToInt": _to_integer("Round"),
    "TruncToInt": lambda x: x.astype("int64"),
    "TruncToFloat": lambda x: _real(x.astype("int64")),
    "ToFloat": _real,
    "OpaqueUnaryFn_sqrt": lambda x: x.graph.sqrt(_real(x)),
    "OpaqueUnaryFn_log": lambda x: x.graph.log(_real(x)),
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
}


def formula_of(size: Any) -> Any:
    """The SymPy form of a number that may be symbolic."""
    return size.node.expr if isinstance(size, SYMBOLIC) else sympy.sympify(size)


class Sizes:
    """The values of the symbols that are known so far, and of the formulas over them."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.symbols: dict[sympy.Symbol, Value] = {}
        self._formulas: dict[sympy.Basic, Value] = {}

    def knows(self, size: Any) -> bool:
        return bool(formula_of(size).free_symbols <= self.symbols.keys())

    def learn(self, size: Any, value: Value) -> None:
        """Notes the value of `size`, if that is a new symbol."""
        if isinstance(size, SYMBOLIC) and (formula := formula_of(size)).is_Symbol and formula not in self.symbols:
            self.symbols[formula] = value

    def value(self, size: Any) -> Any:
        """A number if `size` is constant, and else a scalar."""
        formula = formula_of(size) if isinstance(size, SYMBOLIC) else size
        if not isinstance(formula, sympy.Basic):
            return formula
        if formula.free_symbols:
            return self._scalar(formula)
        if formula.is_Boolean:
            return bool(formula)
        return int(formula) if formula.is_Integer else float(formula)

    def _scalar(self, formula: Any) -> Value:
        if formula in self.symbols:
            return self.symbols[formula]
        if formula not in self._formulas:
            self._formulas[formula] = self._compute(formula)
        return self._formulas[formula]

    def _compute(self, formula: Any) -> Value:
        if not formula.free_symbols:
            return self._graph.constant(self.value(formula))
        kind = type(formula).__name__
        if formula.is_Pow and formula.exp.is_Integer and formula.exp > 0:
            return FUNCTIONS["Mul"](*[self._scalar(formula.base)] * int(formula.exp))
        if formula.is_Symbol or kind not in FUNCTIONS:
            raise Unsupported(f"the size {formula} cannot be worked out from the inputs")
        terms = [self._scalar(term) for term in formula.args]
        if formula.is_Pow and not formula.exp.is_nonnegative:
            terms = [_real(term) for term in terms]
        return FUNCTIONS[kind](*terms)
