"""Matrix products and distances."""

from typing import Any

import numpy as np

from camshaft._value import Value
from camshaft.torch._builder import Builder, Operand, fixed, size_of
from camshaft.torch._converters.reductions import vector_norm
from camshaft.torch._table import converts

converts("mm bmm matmul")(lambda g, a, b: g.cast(a) @ g.cast(b))


@converts("linear")
def _linear(g: Builder, x: Value, weight: Value, bias: Value | None) -> Value:
    return g.linear(g.cast(x), g.cast(weight), None if bias is None else g.cast(bias))


@converts("addmm baddbmm addmv")
def _add_product(g: Builder, bias: Value, a: Value, b: Value, beta: Operand, alpha: Operand) -> Value:
    product = g.cast(a) @ g.cast(b)
    if isinstance(alpha, Value) or alpha != 1:
        product = product * g.cast(alpha)
    if isinstance(beta, Value) or beta not in (0, 1):
        return product + g.cast(bias) * g.cast(beta)
    return product + g.cast(bias) if beta else product  # With a factor of 0, not even a NaN is read.


@converts("einsum")
def _einsum(g: Builder, equation: str, operands: list[Value], _: Any) -> Value:
    return g.add("Einsum", *map(g.cast, operands), equation=equation.replace(" ", ""))


@converts("_cdist_forward")
def _distances(g: Builder, a: Value, b: Value, order: float, _: Any) -> Value:
    return vector_norm(g, g.unsqueeze(a, -2) - g.unsqueeze(b, -3), order, -1)


@converts("_pdist_forward")
def _pair_distances(g: Builder, x: Value, order: float) -> Value:
    first, second = np.triu_indices(fixed("the number of rows", size_of(x, 0))[0], 1)
    return vector_norm(g, x[first] - x[second], order, -1)
