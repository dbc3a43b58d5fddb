"""Connectionist temporal classification, and the distinct items of a sequence."""

import math
from typing import Any

from camshaft.keras import _arrays as arrays
from camshaft.keras._arrays import apply, take, take_along_axis, where
from camshaft.keras._call import Call
from camshaft.keras._formulas import logsumexp
from camshaft.keras._loops import repeat
from camshaft.keras._network import Tensor
from camshaft.keras._operations.registry import operation


def _delayed(x: Tensor, steps: int, fill: Any) -> Tensor:
    """Along axis 1."""
    return arrays.pad_axis(x, 1, steps, 0, fill=fill)[:, :-steps]


@operation
def _ctc_decode(call: Call, x1: Tensor, x2: Tensor, merge_repeated: bool = True, mask_index: Any = 0) -> list[Tensor]:
    """`x1` has the scores, [batch, time, classes], and `x2` the lengths."""
    call.choice("strategy", "greedy")
    call.ignore("beam_width", "top_paths")
    blank = x1.length(2) - 1 if mask_index is None else mask_index
    best = call.network.primitive("argmax", x1, 2)[..., 0]
    is_inside = arrays.positions(best, 1) < x2[:, None]
    is_kept = is_inside & apply("not_equal", best, blank)
    if merge_repeated:
        is_kept = is_kept & apply("not_equal", best, _delayed(best, 1, -1))
    labels = take_along_axis(where(is_kept, best, -1), arrays.argsort(arrays.cast(~is_kept, "int32"), 1), 1)
    cost = -arrays.total(where(is_inside, arrays.largest(arrays.floats(x1), 2), 0.0), 1, keepdims=True)
    return [arrays.cast(labels, "int32")[None], cost]


@operation
def _ctc_loss(x1: Tensor, x2: Tensor, label_lengths: Any, lengths: Any, mask_index: int = 0) -> Any:
    """Sums the paths through the labels `x1`, with a blank around each, under the scores `x2`."""
    network, never = x1.network, -math.inf
    label_lengths, lengths = (arrays.as_tensor(network, each)[:, None] for each in (label_lengths, lengths))
    place = arrays.arange(network, 0, 2 * x1.length(1) + 1)[None]
    is_label = apply("equal", place % 2, 1) & (place < 2 * label_lengths)
    labels = where(is_label, take(arrays.pad_axis(arrays.cast(x1, "int64"), 1, 0, 1), place[0] // 2, 1), mask_index)
    may_skip = is_label & apply("not_equal", labels, _delayed(labels, 2, -1))
    emitted = take_along_axis(network.softmax(arrays.floats(x2), 2, log=True), labels[:, None], 2)

    def step(time: Any, paths: Tensor) -> list[Tensor]:
        ways = [paths, _delayed(paths, 1, never), where(may_skip, _delayed(paths, 2, never), never)]
        return [where(lengths > time, logsumexp(arrays.stack(ways), 0) + take(emitted, time, 1), paths)]

    start = arrays.broadcast_to(where(apply("equal", place, 0), 0.0, never), labels.lengths())
    (paths,) = repeat(x2.length(1), step, [start])
    is_end = (place <= 2 * label_lengths) & (place >= 2 * label_lengths - 1)
    return -logsumexp(where(is_end, paths, never), 1)


@operation
def _unique(call: Call, x: Tensor, axis: int | None = None, size: int | None = None, fill_value: Any = None) -> Any:
    call.ignore("sorted")  # Sorted items serve for both.
    network, (items, along) = call.network, arrays.on_axis(x, axis)
    rows = arrays.merge_axes(arrays.moveaxis(items, along, 0)[..., None], 1, items.ndim + 1)

    def sort_by(number: Any, order: Tensor) -> list[Tensor]:
        keys = take(take(rows, rows.length(1) - 1 - number, 1), order, 0)
        return [take(order, arrays.argsort(keys, 0), 0)]

    (order,) = repeat(rows.length(1), sort_by, [network.positions(rows, 0)])
    ordered = take(rows, order, 0)
    differs = network.reduce("any", apply("not_equal", ordered, arrays.pad_axis(ordered, 0, 1, 0)[:-1]), 1)
    is_new = differs | apply("equal", network.positions(rows, 0), 0)
    starts = network.primitive("nonzero", is_new)[0]

    def fitted(y: Tensor, fill: Any, on: int = 0) -> Tensor:
        if size is None:
            return y
        return take(arrays.pad_axis(y, on, 0, size, fill=fill), arrays.arange(network, 0, size), on)

    firsts = take(order, starts, 0)
    inverse = take(arrays.cumsum(arrays.cast(is_new, "int64"), 0) - 1, arrays.argsort(order, 0), 0)
    counts = arrays.pad_axis(starts, 0, 0, 1, fill=rows.length(0))[1:] - starts
    extras = {
        "return_index": fitted(firsts, 1),
        "return_inverse": arrays.reshape(inverse, x.lengths()) if axis is None else inverse,
        "return_counts": fitted(counts, 0),
    }
    values = fitted(take(items, firsts, along), fill_value or 0, along)
    wanted = [y for key, y in extras.items() if call.get(key, False)]
    return [values, *wanted] if wanted else values
