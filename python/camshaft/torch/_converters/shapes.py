"""Operators that rearrange elements without looking at indices."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from camshaft._value import Value
from camshaft.torch._builder import Builder, Operand, along, move_axis, size_of, sizes_of
from camshaft.torch._sizes import Size, Unsupported
from camshaft.torch._table import converts

converts("alias clone detach lift_fresh_copy")(lambda g, x, *_: x)
converts("view _unsafe_view view_copy")(lambda g, x, sizes: g.reshape(x, sizes))
converts("permute permute_copy")(lambda g, x, order: x.transpose(order) if order else x)
converts("unsqueeze")(lambda g, x, axis: g.unsqueeze(x, axis))
converts("t")(lambda g, x: x.T if x.ndim else x)
converts("copy")(lambda g, x, source, _: g.expand(g.cast(source), sizes_of(x)))
converts("tril")(lambda g, x, diagonal: g.add("Trilu", x, g.cast(diagonal, "int64"), upper=0))
converts("triu")(lambda g, x, diagonal: g.add("Trilu", x, g.cast(diagonal, "int64"), upper=1))


@converts("transpose.int")
def _swap_axes(g: Builder, x: Value, first: int, second: int) -> Value:
    if not x.ndim:
        return x
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    return x.transpose(order)


@converts("squeeze.dim squeeze.dims")
def _squeeze(g: Builder, x: Value, axes: int | list[int]) -> Value:
    if not x.ndim:
        return x
    traced = g.argument(0).shape
    listed = [axes] if isinstance(axes, int) else axes
    for axis in listed:
        if isinstance(x.shape[axis], str):
            g.require(x.size(axis) != 1, f"squeeze would drop axis {axis}, whose size is dynamic; name only fixed axes")
    return g.squeeze(x, *(axis for axis in listed if statically_known_true(traced[axis] == 1)))


@converts("expand")
def _expand(g: Builder, x: Value, sizes: list[Size], _: bool) -> Value:
    return g.expand(x, [1 if isinstance(size, int) and size == -1 else size for size in sizes])


@converts("repeat")
def _repeat(g: Builder, x: Value, counts: list[Size]) -> Value:
    return g.add("Tile", g.unsqueeze(x, *range(len(counts) - x.ndim)), g.vector(counts))


@converts("cat")
def _cat(g: Builder, parts: list[Value], axis: int) -> Value:
    # PyTorch lets a tensor of shape (0,) stand among those of any rank.
    kept = [g.cast(part) for part in parts if part.shape != (0,)]
    return g.add("Concat", *kept, axis=axis) if kept else g.full(g.shape, 0)


@converts("slice.Tensor slice_copy.Tensor")
def _slice(g: Builder, x: Value, axis: int, start: Size | None, stop: Size | None, step: Size) -> Value:
    part = x[along(axis % x.ndim, slice(start, stop, step))]
    size = g.example.shape[axis]
    if isinstance(part.shape[axis], int) or not g.sizes.knows(size):
        return part
    # PyTorch's formula has no clamps, so later sizes are seen to be equal. The reshape checks that it holds.
    sizes = sizes_of(part)
    sizes[axis] = g.sizes.value(size)
    return g.reshape(part, sizes)


@converts("select.int select_copy.int")
def _select(g: Builder, x: Value, axis: int, position: Size) -> Value:
    return g.add("Gather", x, g.cast(position, "int64"), axis=axis)


@converts("split_with_sizes")
def _split(g: Builder, x: Value, sizes: list[Size], axis: int) -> Any:
    return g.op("Split", x, g.vector(sizes), axis=axis, outputs=len(sizes)) if len(sizes) > 1 else [x] * len(sizes)


def assigned(x: Value, index: tuple[Any, ...], source: Value) -> Value:
    result = x.copy()
    result[index] = source
    return result


@converts("slice_scatter")
def _slice_scatter(
    g: Builder, x: Value, source: Value, axis: int, start: Size | None, stop: Size | None, step: Size
) -> Value:
    return assigned(x, along(axis % x.ndim, slice(start, stop, step)), source)


@converts("select_scatter")
def _select_scatter(g: Builder, x: Value, source: Value, axis: int, position: Size) -> Value:
    return assigned(x, along(axis % x.ndim, position), source)


@converts("flip")
def _flip(g: Builder, x: Value, axes: list[int]) -> Value:
    flipped = {axis % max(x.ndim, 1) for axis in axes}
    return x[tuple(slice(None, None, -1 if axis in flipped else 1) for axis in range(x.ndim))]


def _diagonal_index(g: Builder, length: Size, offset: int) -> tuple[Any, ...]:
    steps = g.iota(length)
    return ..., steps + max(-offset, 0), steps + max(offset, 0)


def _matrices_last(x: Value, rows: int, columns: int) -> list[int]:
    pair = [rows % x.ndim, columns % x.ndim]
    return [axis for axis in range(x.ndim) if axis not in pair] + pair


@converts("diagonal")
def _diagonal(g: Builder, x: Value, offset: int, rows: int, columns: int) -> Value:
    return x.transpose(_matrices_last(x, rows, columns))[_diagonal_index(g, g.shape[-1], offset)]


@converts("diagonal_scatter")
def _diagonal_scatter(g: Builder, x: Value, source: Value, offset: int, rows: int, columns: int) -> Value:
    result = x.copy()
    result.transpose(_matrices_last(x, rows, columns))[_diagonal_index(g, size_of(source, -1), offset)] = source
    return result


@converts("unfold")
def _unfold(g: Builder, x: Value, axis: int, length: int, step: int) -> Value:
    if not x.ndim:
        return g.flatten(x)[:length]
    axis %= x.ndim
    positions = g.unsqueeze(g.iota(g.shape[axis]) * step, 1) + g.iota(length)
    return move_axis(g.add("Gather", x, positions, axis=axis), axis + 1, -1)


def memory_order(tensor: torch.Tensor) -> list[int] | None:
    """A traced tensor's axes from the outermost in memory to the innermost. None if it has gaps or overlaps."""
    left = [axis for axis, size in enumerate(tensor.shape) if not statically_known_true(size == 1)]
    order: list[int] = []
    stride: Any = 1
    while left:
        axis = next((axis for axis in reversed(left) if statically_known_true(tensor.stride(axis) == stride)), None)
        if axis is None:
            return None
        left.remove(axis)
        order.insert(0, axis)
        stride = stride * tensor.shape[axis]
    if order == sorted(order):
        return list(range(tensor.ndim))
    return [axis for axis in range(tensor.ndim) if axis not in order] + order


def _strided_positions(
    g: Builder, sizes: Sequence[Size], strides: Sequence[Size], offset: Size | None
) -> tuple[list[int], Value]:
    """The first argument's axes in memory order, and the positions there that a strided view of it reads."""
    traced = g.argument(0)
    order = memory_order(traced)
    start = 0 if offset is None else offset - g.sizes.value(traced.storage_offset())
    if order is None:
        raise Unsupported("the tensor must lie in memory without gaps; call contiguous() first")
    last = start + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    if not any(isinstance(size, int) and size == 0 for size in sizes):
        g.require((start >= 0) & (last < g.sizes.value(traced.numel())), "the view must not reach outside the tensor")
    positions = g.cast(start, "int64")
    for size, stride in zip(sizes, strides, strict=True):
        positions = g.unsqueeze(positions, -1) + g.iota(size) * stride
    return order, positions


@converts("as_strided as_strided_copy")
def _as_strided(g: Builder, x: Value, sizes: list[Size], strides: list[Size], offset: Size | None) -> Value:
    order, positions = _strided_positions(g, sizes, strides, offset)
    return g.add("Gather", g.flatten(x.transpose(order) if order else x), positions)


@converts("as_strided_scatter")
def _as_strided_scatter(
    g: Builder, x: Value, source: Value, sizes: list[Size], strides: list[Size], offset: Size | None
) -> Value:
    order, positions = _strided_positions(g, sizes, strides, offset)
    result = x.copy()
    ordered = result.transpose(order) if order else result
    flat = assigned(g.flatten(ordered), (g.flatten(positions),), g.flatten(source))
    ordered[...] = g.reshape(flat, sizes_of(ordered))
    return result


def _pad(g: Builder, x: Value, amounts: list[Size], mode: str, fill: Operand = 0) -> Value:
    """PyTorch lists the last axis first."""
    axes = [x.ndim - 1 - pair for pair in range(len(amounts) // 2)]
    if not axes:
        return x
    return g.add("Pad", x, g.vector([*amounts[::2], *amounts[1::2]]), g.cast(fill), g.vector(axes), mode=mode)


def _pad_from_within(g: Builder, x: Value, amounts: list[Size], mode: str) -> Value:
    """It grows before it crops, so that the new elements may come from those that are then cut off."""
    if all(isinstance(amount, int) and amount >= 0 for amount in amounts):
        return _pad(g, x, amounts, mode)
    growth: list[Size] = [g.maximum(g.cast(amount, "int64"), 0) for amount in amounts]
    cuts: list[Size] = [g.minimum(g.cast(amount, "int64"), 0) for amount in amounts]
    return _pad(g, _pad(g, x, growth, mode), cuts, "constant")


converts("constant_pad_nd")(lambda g, x, amounts, fill: _pad(g, x, amounts, "constant", fill))
for _axes in (1, 2, 3):
    converts(f"reflection_pad{_axes}d")(lambda g, x, amounts: _pad_from_within(g, x, amounts, "reflect"))
    converts(f"replication_pad{_axes}d")(lambda g, x, amounts: _pad_from_within(g, x, amounts, "edge"))
