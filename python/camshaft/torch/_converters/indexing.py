"""Gathers, scatters and searches."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from camshaft._dtypes import is_float
from camshaft._value import Value
from camshaft.torch._builder import Builder, Operand, count_of, size_of, sizes_of, type_name, wide
from camshaft.torch._converters.shapes import assigned
from camshaft.torch._sizes import UNBOUNDED, Size, Unsupported
from camshaft.torch._table import converts

_COMBINATIONS = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}


def _from_zero(g: Builder, index: Value, position: int, size: Size) -> Value:
    """Where PyTorch refuses a negative index, it must not count from the end: it is moved out of range."""
    return g.where(index < 0, index - size, index) if g.node.args[position] in g.varying else index


def _not_scalar(g: Builder, x: Value) -> Value:
    return x if x.ndim else g.flatten(x)


@converts("embedding")
def _embedding(g: Builder, table: Value, index: Value, *_: Any) -> Value:
    return g.add("Gather", table, _from_zero(g, index, 1, size_of(table, 0)))


@converts("index_select")
def _index_select(g: Builder, x: Value, axis: int, index: Value) -> Value:
    data = _not_scalar(g, x)
    taken = g.add("Gather", data, _from_zero(g, _not_scalar(g, index), 2, size_of(data, axis)), axis=axis)
    return taken if x.ndim else g.reshape(taken, [])


@converts("gather")
def _gather(g: Builder, x: Value, axis: int, index: Value, _: bool) -> Value:
    if 0 in index.shape:
        return g.full(g.shape, 0)
    data = _not_scalar(g, x)
    taken = g.add("GatherElements", data, _from_zero(g, _not_scalar(g, index), 2, size_of(data, axis)), axis=axis)
    return taken if index.ndim else g.reshape(taken, [])


def _scatter(g: Builder, x: Value, axis: int, index: Value, source: Operand, combination: str = "none") -> Value:
    if 0 in index.shape:
        return x
    data, index, updates = _not_scalar(g, x), _not_scalar(g, index), g.cast(source, x.dtype)
    if updates.ndim == 0:
        updates = g.expand(updates, sizes_of(index))
    elif updates.shape != index.shape:
        updates = updates[tuple(slice(size) for size in sizes_of(index))]
    if x.dtype == "bool" and combination != "none":
        data, updates = data.astype("int32"), updates.astype("int32")
    index = _from_zero(g, index, 2, size_of(data, axis))
    result = g.add("ScatterElements", data, index, updates, axis=axis, reduction=combination).astype(x.dtype)
    return result if x.ndim else g.reshape(result, [])


converts("scatter.src scatter.value")(_scatter)
converts("scatter_add")(lambda g, x, axis, index, source: _scatter(g, x, axis, index, source, "add"))


@converts("scatter.reduce scatter.value_reduce")
def _scatter_combining(g: Builder, x: Value, axis: int, index: Value, source: Operand, how: str) -> Value:
    return _scatter(g, x, axis, index, source, "add" if how == "add" else "mul")


def _neutral(combination: str, dtype: str) -> Operand:
    if combination in ("add", "mul"):
        return int(combination == "mul")
    if dtype == "bool":
        return combination == "min"
    if is_float(dtype):
        return math.inf if combination == "min" else -math.inf
    limits = torch.iinfo(getattr(torch, dtype))
    return limits.max if combination == "min" else limits.min


@converts("scatter_reduce.two")
def _scatter_reduce(g: Builder, x: Value, axis: int, index: Value, source: Value, how: str, with_self: bool) -> Value:
    combination = _COMBINATIONS[how]
    if not with_self:
        x = _scatter(g, x, axis, index, _neutral(combination, x.dtype))
    result = _scatter(g, x, axis, index, source, combination)
    if how != "mean":
        return result
    counts = g.maximum(_scatter(g, g.full(sizes_of(x), int(with_self), "int64"), axis, index, 1, "add"), 1)
    return result / g.cast(counts) if is_float(x.dtype) else result // counts


def _numpy_index(g: Builder, indices: Sequence[Value | None]) -> tuple[Any, ...]:
    """A scalar becomes an array of one position, which spares the host reading it."""

    def item(index: Value) -> Value:
        return index.astype("bool") if index.dtype in ("bool", "uint8") else _not_scalar(g, index)

    return tuple(slice(None) if index is None else item(index) for index in indices)


def _are_scalars(indices: Sequence[Value | None]) -> bool:
    return all(index is None or (index.ndim == 0 and index.dtype not in ("bool", "uint8")) for index in indices)


@converts("index.Tensor")
def _index(g: Builder, x: Value, indices: list[Value | None]) -> Value:
    taken = x[_numpy_index(g, indices)]
    return g.reshape(taken, g.shape) if _are_scalars(indices) else taken


@converts("index_put")
def _index_put(g: Builder, x: Value, indices: list[Value | None], source: Value, accumulate: bool) -> Value:
    index = _numpy_index(g, indices)
    if _are_scalars(indices):
        kept = [size for axis, size in enumerate(sizes_of(x)) if axis >= len(indices) or indices[axis] is None]
        source = g.reshape(g.expand(source, kept), sizes_of(x[index]))
    if not accumulate:
        return assigned(x, index, source)
    positions = g.reshape(g.iota(count_of(x)), sizes_of(x))[index]
    dtype = "int32" if x.dtype == "bool" else x.dtype
    updates = g.flatten(g.expand(g.cast(source, dtype), sizes_of(positions)))
    total = g.add("ScatterElements", g.flatten(g.cast(x, dtype)), g.flatten(positions), updates, reduction="add")
    return g.reshape(total, sizes_of(x))


@converts("masked_scatter")
def _masked_scatter(g: Builder, x: Value, mask: Value, source: Value) -> Value:
    mask = g.expand(mask, g.shape)
    counts = g.reshape(g.add("CumSum", g.flatten(mask).astype("int64"), g.cast(0, "int64")), g.shape)
    # Position 0 serves the elements that the mask leaves, so the source may be empty.
    elements = g.concat([g.full([1], 0), g.flatten(source)])
    return g.where(mask, g.add("Gather", elements, counts), x)


@converts("nonzero")
def _nonzero(g: Builder, x: Value) -> Value:
    return g.add("NonZero", x).T


def _segments(g: Builder, starts: Value, length: Size) -> Value:
    """For each of `length` positions, how many of the rising `starts` are at or before it."""
    ones = g.full(sizes_of(starts), 1, "int64")
    marks = g.add("ScatterElements", g.full([length + 1], 0, "int64"), starts, ones, reduction="add")
    return g.add("CumSum", marks[:-1], g.cast(0, "int64"))


@converts("repeat_interleave.Tensor")
def _repeated_positions(g: Builder, counts: Value, length: Size | None) -> Value:
    counts = counts.astype("int64")
    ends = g.add("CumSum", counts, g.cast(0, "int64"))
    return _segments(g, ends, g.read(counts.sum(), UNBOUNDED) if length is None else length)


@converts("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    g: Builder,
    table: Value,
    index: Value,
    offsets: Value,
    _frequency: bool,
    mode: int,
    _sparse: bool,
    weights: Value | None,
    _has_end: bool,
    padding: int,
) -> tuple[Value | None, ...]:
    bags, width = g.shape
    rows = wide(_embedding(g, table, index))
    if weights is not None:
        rows = rows * g.unsqueeze(wide(weights), 1)
    # One more bag takes the padding, and whatever lies past the last offset.
    bag = _segments(g, offsets.astype("int64"), size_of(index, 0)) - 1
    bag = g.unsqueeze(g.where(index == padding, bags, bag), 1)
    is_mean, is_max = mode == 1, mode == 2
    empty = g.full([bags + 1, width], -math.inf if is_max else 0, rows.dtype)
    totals = g.add("ScatterND", empty, bag, rows, reduction="max" if is_max else "add")[:-1]
    counts = g.add("ScatterND", g.full([bags + 1, 1], 0, "int64"), bag, g.cast(1, "int64"), reduction="add")[:-1]
    result = totals / g.cast(counts, rows.dtype) if is_mean else totals
    return g.where(counts > 0, result, 0), None, None, None


def _search(g: Builder, edges: Value, x: Operand, right: bool, dtype: torch.dtype) -> Value:
    """It compares with every edge, which suits the short lists that models have."""
    edges, x = g.cast(edges, type_name(dtype)), g.unsqueeze(g.cast(x, type_name(dtype)), -1)
    edges = g.unsqueeze(edges, -2) if edges.ndim > 1 else edges
    return g.reduce("ReduceSum", g.cast(~(edges > x if right else edges >= x)), [-1])


@converts("bucketize.Tensor bucketize.Scalar")
def _bucketize(g: Builder, x: Operand, edges: Value, _: bool, right: bool) -> Value:
    return _search(g, edges, x, right, torch.result_type(g.argument(0), g.argument(1)))


@converts("searchsorted.Tensor searchsorted.Scalar")
def _searchsorted(g: Builder, edges: Value, x: Operand, _: bool, right: bool, side: str | None, order: Any) -> Value:
    if order is not None:
        raise Unsupported("sorter is not supported; sort the sequence first")
    return _search(g, edges, x, right or side == "right", torch.result_type(g.argument(0), g.argument(1)))
