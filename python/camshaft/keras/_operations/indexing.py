"""Operations that pick, place or count elements by their indices."""

from functools import partial
from typing import Any

import numpy as np

from camshaft._core import Error
from camshaft.keras import _arrays as arrays
from camshaft.keras._arrays import apply, where
from camshaft.keras._call import Call
from camshaft.keras._network import Tensor
from camshaft.keras._operations.registry import operation, register
from camshaft.keras._operations.shapes import sizes_in

_EMPTY_SEGMENT = {"add": 0.0, "mul": 1.0, "max": -np.inf, "min": np.inf}


def _mirrored(bound: Any) -> Any:
    """The same place, counted from the other end."""
    return None if bound is None else -1 - bound


@operation
def get_item(call: Call, x: Tensor, key: Any) -> Tensor:
    items: list[Any] = []
    for item in key if isinstance(key, list | tuple) else [key]:
        if isinstance(item, dict):
            items.append(slice(item["start"], item["stop"], item["step"]))
        else:
            items.append(arrays.as_tensor(call.network, item) if isinstance(item, list | np.ndarray) else item)
    # PyTorch has no negative steps, so those axes are reversed first.
    widths = [i.ndim if isinstance(i, Tensor) and i.dtype == "bool" else int(i not in (None, ...)) for i in items]
    for at, item in enumerate(items):
        if isinstance(item, slice) and isinstance(item.step, int) and item.step < 0:
            x = call.network.flip(x, x.ndim - sum(widths[at:]) if ... in items[:at] else sum(widths[:at]))
            items[at] = slice(_mirrored(item.start), _mirrored(item.stop), -item.step)
    return call.network.index(x, items)


@operation
def _slice(x: Tensor, start_indices: Any, shape: Any) -> Tensor:
    for axis, (start, size) in enumerate(zip(sizes_in(start_indices), sizes_in(shape), strict=True)):
        if isinstance(start, Tensor) and size != -1:
            x = arrays.take(x, arrays.arange(x.network, 0, size) + start, axis)  # Its size then stays known.
        else:
            x = arrays.cut(x, axis, slice(start, None if size == -1 else start + size))
    return x


@operation
def _slice_update(x: Tensor, start_indices: Any, x2: Tensor) -> Any:
    spans = zip(sizes_in(start_indices), x2.lengths(), x.lengths(), strict=True)
    pads = [(start, whole - start - part) for start, part, whole in spans]
    is_new = arrays.pad(arrays.full(x.network, x2.lengths(), 1.0), pads) > 0
    return where(is_new, arrays.pad(arrays.cast(x2, x.dtype), pads), x)


@operation
def _scatter_update(x: Tensor, x1: Tensor, x2: Tensor, reduction: str | None = None) -> Tensor:
    """Puts `x2` at the indices `x1`."""
    depth = arrays.fixed(x1, -1)
    rows: Any = 0
    for axis in range(depth):
        rows = rows * x.length(axis) + x1[..., axis] % x.length(axis)
    updates = arrays.merge_axes(x2, 0, x1.ndim - 1)
    flat = arrays.merge_axes(x, 0, depth)
    y = arrays.scatter_rows(flat, arrays.on_axis(rows, None)[0], updates, reduction or "set")
    return arrays.reshape(y, x.lengths())


@operation
def _scatter(x1: Tensor, x2: Tensor, shape: Any) -> Tensor:
    return _scatter_update(arrays.full(x2.network, sizes_in(shape), 0, x2.dtype), x1, x2, "add")


def _segments(reduction: str, x1: Tensor, x2: Tensor, num_segments: Any = None, sorted: bool = False) -> Tensor:
    """Rows whose segment is out of range go to an extra one, which is dropped."""
    count = arrays.largest(x2) + 1 if num_segments is None else num_segments
    fill = _EMPTY_SEGMENT[reduction]
    if "float" not in x1.dtype:
        fill = int(np.clip(fill, np.iinfo(np.int32).min, np.iinfo(np.int32).max))
    empty = arrays.full(x1.network, [count + 1, *x1.lengths()[1:]], fill, x1.dtype)
    return arrays.scatter_rows(empty, where((x2 >= 0) & (x2 < count), x2, count), x1, reduction)[:-1]


@operation
def _bincount(x: Tensor, weights: Any = None, minlength: int = 0) -> Tensor:
    hot = arrays.one_hot(x, apply("maximum", arrays.largest(x) + 1, minlength), "int32")
    return arrays.total(hot if weights is None else hot * arrays.as_tensor(x.network, weights)[..., None], -2)


@operation
def _histogram(x: Tensor, bins: Any = 10, range: Any = None) -> list[Tensor]:
    values = arrays.floats(arrays.on_axis(x, None)[0])
    if not isinstance(bins, int):
        raise Error("bins must be a number")
    low, high = range or (arrays.smallest(values), arrays.largest(values))
    edges = low + (high - low) * x.network.constant(np.linspace(0, 1, bins + 1))
    places = arrays.search_sorted(edges[1:-1], values, right=True)
    return [arrays.total(arrays.one_hot(where((values >= low) & (values <= high), places, -1), bins), 0), edges]


@operation
def one_hot(x: Tensor, num_classes: Any, axis: int = -1, dtype: str | None = None) -> Tensor:
    return arrays.moveaxis(arrays.one_hot(x, num_classes, dtype or "float32"), -1, axis)


@operation
def _multi_hot(x: Tensor, num_classes: int, axis: int = -1, dtype: str | None = None) -> Tensor:
    return arrays.largest(one_hot(x, num_classes, axis, dtype), min(x.ndim - 1, 1))


@operation
def _unravel_index(x: Tensor, shape: Any) -> list[Tensor]:
    sizes = sizes_in(shape)
    return [x // arrays.product(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes)]


@operation
def _extract_sequences(x: Tensor, sequence_length: int, sequence_stride: int) -> Tensor:
    starts = arrays.arange(x.network, 0, (x.length(-1) - sequence_length) // sequence_stride + 1) * sequence_stride
    return arrays.take(x, starts[:, None] + np.arange(sequence_length), -1)


register(
    {
        "take": arrays.take,
        "take_along_axis": arrays.take_along_axis,
        "nonzero": lambda x: [x.network.primitive("nonzero", x)[axis] for axis in range(x.ndim)],
        "digitize": lambda x1, x2: arrays.search_sorted(x2, x1, right=True),
        "searchsorted": lambda x1, x2, side="left": arrays.search_sorted(x1, x2, side == "right"),
        "segment_sum": partial(_segments, "add"),
        "segment_prod": partial(_segments, "mul"),
        "segment_max": partial(_segments, "max"),
        "segment_min": partial(_segments, "min"),
    }
)
