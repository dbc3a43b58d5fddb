"""Operators that make tensors: constants, ranges and random numbers."""

from typing import Any

import torch

from camshaft._dtypes import is_float
from camshaft._value import Value
from camshaft.torch._builder import Builder, Operand, size_of, widened
from camshaft.torch._table import converts

converts("full full_like fill.Scalar")(lambda g, _, fill, *rest: g.full(g.shape, fill))
converts("scalar_tensor")(lambda g, number, *_: g.cast(number))
converts("empty.memory_format empty_strided empty_permuted")(lambda g, *_: g.full(g.shape, 0))


@converts("arange.start_step")
def _arange(g: Builder, start: Operand, end: Operand, step: Operand, *_: Any) -> Value:
    dtype = "float64" if is_float(g.dtype) else "int64"
    numbers = g.cast(g.iota(g.shape[0]), dtype)
    if isinstance(step, Value) or step != 1:
        numbers = numbers * g.cast(step, dtype)
    return numbers + g.cast(start, dtype) if isinstance(start, Value) or start != 0 else numbers


def _uniform(g: Builder, dtype: str) -> Value:
    return g.add("RandomUniformLike", g.full(g.shape, 0, dtype))


@converts("rand rand_like")
def _rand(g: Builder, *_: Any) -> Value:
    """In whole steps of the type, so that rounding cannot reach 1."""
    step = torch.finfo(g.example.dtype).eps / 2
    return g.add("Floor", _uniform(g, widened(g.dtype)) / step) * step


@converts("randn randn_like")
def _randn(g: Builder, *_: Any) -> Value:
    return g.add("RandomNormalLike", g.full(g.shape, 0, widened(g.dtype)))


@converts("randperm")
def _randperm(g: Builder, *_: Any) -> Value:
    keys = _uniform(g, "float64")  # Narrower keys would tie.
    order: Value = g.op("TopK", keys, g.vector([size_of(keys, 0)]), outputs=2)[1]
    return order
