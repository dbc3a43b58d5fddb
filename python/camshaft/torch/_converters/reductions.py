"""Reductions, scans and sorting."""

import math
from collections.abc import Sequence
from typing import Any

from camshaft._value import Value
from camshaft.torch._builder import Builder, Operand, fixed, size_of, wide
from camshaft.torch._sizes import Size
from camshaft.torch._table import converts

Axes = int | Sequence[int] | None


def _axes(x: Value, given: Axes) -> list[int]:
    """None and an empty list mean all. A scalar has no axes, but PyTorch lets it be reduced along the first."""
    listed = [given] if isinstance(given, int) else given
    return [axis % x.ndim for axis in listed or range(x.ndim)] if x.ndim else []


def _reduce(g: Builder, op_type: str, x: Value, axes: Axes = None, keep: bool = False) -> Value:
    if g.dtype == "bool":
        op_type = {"ReduceSum": "ReduceMax", "ReduceProd": "ReduceMin"}.get(op_type, op_type)
    return g.reduce(op_type, g.cast(x), _axes(x, axes), keep)


def _reduction(op_type: str, along_axes: str, whole: str) -> None:
    converts(along_axes)(lambda g, x, axes, keep, *_: _reduce(g, op_type, x, axes, keep))
    converts(whole)(lambda g, x, *_: _reduce(g, op_type, x))


_reduction("ReduceSum", "sum.dim_IntList", "sum")
_reduction("ReduceMean", "mean.dim", "mean")
_reduction("ReduceProd", "prod.dim_int", "prod")
_reduction("ReduceMax", "amax", "max")
_reduction("ReduceMin", "amin", "min")


@converts("any any.dim any.dims")
def _any(g: Builder, x: Value, axes: Axes = None, keep: bool = False) -> Value:
    return g.reduce("ReduceMax", g.cast(x, "bool"), [] if axes == [] else _axes(x, axes), keep)


def _position(g: Builder, op_type: str, x: Value, axis: int | None, keep: bool) -> Value:
    x = g.cast(x, "uint8") if x.dtype == "bool" else x
    if axis is not None and x.ndim:
        return g.add(op_type, x, axis=axis, keepdims=keep)
    return g.reshape(g.add(op_type, g.flatten(x)), [1] * x.ndim if keep else [])


def _extreme(name: str, kind: str) -> None:
    converts(f"arg{name}")(lambda g, x, axis, keep: _position(g, f"Arg{kind}", x, axis, keep))
    converts(f"{name}.dim")(
        lambda g, x, axis, keep: (_reduce(g, f"Reduce{kind}", x, axis, keep), _position(g, f"Arg{kind}", x, axis, keep))
    )


_extreme("max", "Max")
_extreme("min", "Min")


@converts("var_mean.correction")
def _variance_and_mean(g: Builder, x: Value, axes: Axes, correction: Operand | None, keep: bool) -> tuple[Value, Value]:
    x, reduced = wide(x), _axes(x, axes)
    deviation = x - g.reduce("ReduceMean", x, reduced, True)
    variance = g.reduce("ReduceMean", deviation * deviation, reduced, keep)
    if isinstance(correction, Value) or correction != 0:
        count = g.cast(math.prod(size_of(x, axis) for axis in reduced), "float64")
        freedom = g.maximum(count - (1 if correction is None else correction), 0)
        variance = variance * g.cast(count / freedom, x.dtype)
    return variance, g.reduce("ReduceMean", x, reduced, keep)


converts("var.correction")(lambda g, *given: _variance_and_mean(g, *given)[0])
converts("var.dim")(lambda g, x, axes, unbiased, keep: _variance_and_mean(g, x, axes, int(unbiased), keep)[0])


@converts("linalg_vector_norm")
def vector_norm(g: Builder, x: Value, order: float, axes: Axes, keep: bool = False, *_: Any) -> Value:
    fixed("the order", order)
    x, reduced = g.cast(x), _axes(x, axes)
    if order == 0:
        return g.reduce("ReduceSum", g.cast(x != 0), reduced, keep)
    if order in (1, 2):
        return g.reduce(f"ReduceL{int(order)}", x, reduced, keep)
    if math.isinf(order):
        return g.reduce("ReduceMax" if order > 0 else "ReduceMin", abs(x), reduced, keep)
    return g.reduce("ReduceSum", abs(wide(x)) ** order, reduced, keep) ** (1 / order)


def _scan(name: str, op_type: str) -> None:
    @converts(name)
    def convert(g: Builder, x: Value, axis: int, _: Any) -> Value:
        return g.add(op_type, g.cast(x), g.cast(axis, "int64")) if x.ndim else x


_scan("cumsum", "CumSum")
_scan("cumprod", "CumProd")


@converts("topk")
def _top(g: Builder, x: Value, count: Size, axis: int, largest: bool, *_: Any) -> tuple[Value, Value]:
    if not x.ndim:
        return x, g.cast(0, "int64")
    x = g.cast(x, "uint8") if x.dtype == "bool" else x
    results: tuple[Value, Value] = g.op("TopK", x, g.vector([count]), axis=axis, largest=largest, outputs=2)
    return results


@converts("sort")
def _sort(g: Builder, x: Value, axis: int, descending: bool) -> tuple[Value, Value]:
    """It is always stable."""
    return _top(g, x, size_of(x, axis) if x.ndim else 1, axis, descending)


converts("sort.stable")(lambda g, x, _, axis, descending: _sort(g, x, axis, descending))
