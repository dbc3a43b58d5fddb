"""Declares a graph's inputs from traced tensors, whose sizes may be symbols or formulas of them."""

from collections.abc import Mapping
from typing import Any

import sympy
import torch

from camshaft._core import Error
from camshaft._value import Value
from camshaft.torch._builder import Builder, type_name
from camshaft.torch._sizes import SYMBOLIC, UNBOUNDED, Unsupported, formula_of


def bounds_of(values: Any) -> tuple[int, int]:
    """One of PyTorch's ranges, within what a size can be."""
    return int(max(values.lower, 0)), int(min(values.upper, UNBOUNDED))


def _root(g: Builder, formula: Any, size: Value) -> Value | None:
    """The value of a derived size's one symbol: 2*n + 1 gives (size - 1) // 2."""
    (symbol,) = formula.free_symbols
    factor = formula.coeff(symbol)
    rest = formula - factor * symbol
    is_linear = factor.is_Integer and factor > 0 and rest.is_Integer
    return (size - int(rest)) // int(factor) if is_linear else None


def add_inputs(
    g: Builder, examples: Mapping[str, Any], bounds: Mapping[sympy.Basic, tuple[int, int]]
) -> dict[str, Value]:
    """A dynamic size is named for the first place that it has, such as "x_0" for the first axis of `x`."""
    names: dict[sympy.Basic, str] = {}
    values: dict[str, Value] = {}
    derived: list[tuple[str, int, Any]] = []
    for name, example in examples.items():
        if isinstance(example, SYMBOLIC):
            values[name] = g.input(name, example.node.pytype, [])
            g.sizes.learn(example, values[name])
            continue
        formulas = [formula_of(size) for size in example.shape]
        for axis, formula in enumerate(formulas):
            if formula.free_symbols and formula not in names:
                names[formula] = f"{name}_{axis}"
                least, most = bounds.get(formula, (0, UNBOUNDED))
                g._native.limit_size(names[formula], most, least)
        try:
            if example.layout != torch.strided:
                raise Unsupported(f"the layout {example.layout} is not supported")
            dtype = type_name(example.dtype)
        except Unsupported as error:
            raise Error(f'input "{name}": {error}') from None
        values[name] = g.input(name, dtype, [names.get(formula) or int(formula) for formula in formulas])
        for axis, formula in enumerate(formulas):
            if formula.is_Symbol:
                g.sizes.symbols.setdefault(formula, values[name].size(axis))
            elif formula.free_symbols:
                derived.append((name, axis, formula))

    for name, axis, formula in derived:
        is_open = len(formula.free_symbols) == 1 and not g.sizes.knows(formula)
        if is_open and (root := _root(g, formula, values[name].size(axis))) is not None:
            g.sizes.symbols[next(iter(formula.free_symbols))] = root
    readable = {symbol: sympy.Symbol(names.get(symbol, "n")) for symbol in g.sizes.symbols}
    for name, axis, formula in derived:
        g.label = name
        rule = f'axis {axis} of input "{name}" must have the size {formula.xreplace(readable)}'
        g.require(values[name].size(axis) == g.sizes.value(formula), rule)
    for name in dict.fromkeys(name for name, _, _ in derived):
        values[name] = g.reshape(values[name], [g.sizes.value(size) for size in examples[name].shape])
    return values
