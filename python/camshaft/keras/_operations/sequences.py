"""Connectionist temporal classification, and the distinct items of a sequence."""

import math
from typing import Any, NamedTuple

import numpy as np

from camshaft._core import Error
from camshaft.keras import _arrays as arrays
from camshaft.keras._arrays import apply, take, take_along_axis, where
from camshaft.keras._call import Call
from camshaft.keras._formulas import logsumexp
from camshaft.keras._loops import repeat, while_loop
from camshaft.keras._network import Tensor
from camshaft.keras._operations.registry import operation


def _delayed(x: Tensor, steps: int, fill: Any) -> Tensor:
    """Along axis 1."""
    return arrays.pad_axis(x, 1, steps, 0, fill=fill)[:, :-steps]


class _Beams(NamedTuple):
    """The likeliest label sequences so far, along axis 1. A place that holds none has scores of minus infinity."""

    labels: Tensor
    """Padded with -1."""
    on_blank: Tensor
    """The log probability of the paths that end with a blank."""
    on_label: Tensor

    def score(self) -> Any:
        return _log_add(self.on_blank, self.on_label)


def _log_add(a: Tensor, b: Tensor) -> Any:
    return logsumexp(arrays.stack([a, b]), 0)


def _advanced(beams: _Beams, scores: Tensor, blank: Any) -> _Beams:
    """After one more frame, whose `scores` are [batch, classes]."""
    network, labels, never = scores.network, beams.labels, -math.inf
    width, classes, score = arrays.fixed(labels, 1), scores.length(1), beams.score()
    place, label = network.positions(labels, 2), network.positions(scores, 1)
    sizes = arrays.total(arrays.cast(labels >= 0, "int64"), 2, keepdims=True)
    is_last = apply("equal", place, sizes - 1)
    last = arrays.largest(where(is_last, labels, -1), 2, keepdims=True)
    # A label repeats only after a blank.
    extended = where(apply("equal", label, last), beams.on_blank[..., None], score[..., None]) + scores[:, None]
    extended = arrays.merge_axes(where(apply("equal", label, blank), never, extended), 1, 3)

    # An extension that is already a beam adds to that beam.
    is_alive, last = score > never, apply("maximum", last[..., 0], 0)
    is_parent = network.reduce("all", apply("equal", where(is_last, -1, labels)[:, :, None], labels[:, None]), 3)
    is_parent = is_parent & is_alive[:, None] & is_alive[..., None] & (sizes > 0)
    parent = network.primitive("argmax", arrays.cast(is_parent, "int32"), 2)[..., 0]
    source = where(network.reduce("any", is_parent, 2), parent * classes + last, width * classes)
    extended = arrays.pad_axis(extended, 1, 0, 1, fill=never)  # For the beams that have no parent.
    repeated = beams.on_label + take_along_axis(scores, last, 1)
    on_label = _log_add(repeated, take_along_axis(extended, source, 1))
    on_blank = score + take(scores, blank, 1)[:, None]
    columns, merged = (arrays.moveaxis(x, 0, 1) for x in (extended, source))
    columns = network.primitive("scatter_set", columns, merged, arrays.full(network, merged.lengths(), never))
    extended = arrays.moveaxis(columns, 0, 1)[:, :-1]

    best = network.primitive("ranked", arrays.concatenate([_log_add(on_blank, on_label), extended], 1), 1, width, True)
    is_new = best >= width
    origin = where(is_new, (best - width) // classes, best)[..., None]
    is_added = is_new[..., None] & apply("equal", place, take_along_axis(sizes, origin, 1))
    return _Beams(
        where(is_added, ((best - width) % classes)[..., None], take_along_axis(labels, origin, 1)),
        where(is_new, never, take_along_axis(on_blank, origin[..., 0], 1)),
        take_along_axis(arrays.concatenate([on_label, extended], 1), best, 1),
    )


def _beam_search(scores: Tensor, lengths: Tensor, blank: Any, width: int, count: int) -> list[Tensor]:
    network, (batch, frames, _) = scores.network, scores.lengths()
    if not 1 <= count <= width:
        raise Error(f"top_paths must be from 1 to beam_width, {width}, but is {count}")
    never = arrays.full(network, [batch, width], -math.inf)
    empty = where(apply("equal", network.positions(never, 1), 0), 0.0, never)
    lengths = apply("maximum", lengths, 1)[:, None]  # Keras always reads the first frame.

    def step(time: Tensor, *before: Tensor) -> list[Tensor]:
        after, is_inside = _advanced(_Beams(*before), take(scores, time, 1), blank), lengths > time
        kept = [where(is_inside, new, old) for new, old in zip(after[1:], before[1:], strict=True)]
        return [time + 1, where(is_inside[..., None], after.labels, before[0]), *kept]

    start = [network.constant(np.int64(0)), arrays.full(network, [batch, width, frames], -1, "int64"), empty, never]
    beams = _Beams(*while_loop(lambda time, *_: time < frames, step, start)[1:])
    score = beams.score()[:, :count]
    labels = where(score[..., None] > -math.inf, beams.labels[:, :count], -1)
    return [arrays.cast(arrays.moveaxis(labels, 0, 1), "int32"), score]


@operation
def _ctc_decode(call: Call, x1: Tensor, x2: Tensor, merge_repeated: bool = True, mask_index: Any = 0) -> list[Tensor]:
    """`x1` has the scores, [batch, time, classes], and `x2` the lengths."""
    blank = x1.length(2) - 1 if mask_index is None else mask_index
    width, count = call.get("beam_width", 100), call.get("top_paths", 1)
    if call.choice("strategy", "greedy", "beam_search") == "beam_search":
        return _beam_search(call.network.softmax(arrays.floats(x1), 2, log=True), x2, blank, width, count)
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
