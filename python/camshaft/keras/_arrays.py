"""NumPy's ways with arrays, made of a `Network`'s steps. A length may be an integer or a scalar tensor."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from camshaft._core import Error
from camshaft.keras._description import leaves
from camshaft.keras._network import Network, Tensor

ALL = slice(None)


def apply(function: str, *operands: Any) -> Any:
    """`Network.apply`, or NumPy's function if every operand is a plain number."""
    network = next((x.network for x in operands if isinstance(x, Tensor)), None)
    return network.apply(function, *operands) if network else getattr(np, function)(*operands).tolist()


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    if isinstance(condition, bool):
        return if_true if condition else if_false
    return apply("where", cast(condition, "bool"), if_true, if_false)


def clip(x: Any, low: Any, high: Any) -> Any:
    return apply("minimum", apply("maximum", x, low), high)


def product(lengths: Sequence[Any]) -> Any:
    return reduce(operator.mul, lengths) if lengths else 1


def cast(x: Tensor, dtype: str) -> Tensor:
    return x.network.cast(x, dtype)


def floats(x: Tensor) -> Tensor:
    return x if "float" in x.dtype else cast(x, "float32")


def as_tensor(network: Network, given: Any) -> Tensor:
    """Python's integers become int32, as in Keras."""
    if isinstance(given, Tensor):
        return given
    if any(isinstance(item, Tensor) for item in leaves(given)):
        return stack([as_tensor(network, item) for item in given])
    array = np.asarray(given)
    fits = array.dtype == np.int64 and not isinstance(given, np.ndarray) and np.all(np.abs(array) < 2**31)
    return network.constant(array.astype(np.int32) if fits else array)


def known(given: Any, what: str) -> Any:
    """The contents of a constant."""
    if not isinstance(given, Tensor):
        return np.asarray(given)
    if given.array is None:
        raise Error(f"{what} must be constant")
    return given.array


def fixed(x: Tensor, axis: int) -> int:
    size = x.shape[x.axis(axis)]
    if size is None:
        raise Error(f"axis {axis} of shape {x.shape} must have a fixed size")
    return size


def alike(parts: Sequence[Tensor]) -> list[Tensor]:
    """In one type, which is floating point if any is."""
    dtypes = [x.dtype for x in parts if "float" in x.dtype] or [x.dtype for x in parts]
    dtype = dtypes[0] if len(set(dtypes)) == 1 else np.result_type(*dtypes).name
    return [cast(x, dtype) for x in parts]


# Making tensors.


def broadcast_to(x: Tensor, shape: Sequence[Any]) -> Tensor:
    return x if x.shape == tuple(shape) else x.network.primitive("broadcast", x, list(shape))


def full(network: Network, shape: Sequence[Any], fill: Any, dtype: str = "float32") -> Tensor:
    return broadcast_to(cast(as_tensor(network, fill), dtype), shape)


def arange(network: Network, start: Any, stop: Any, step: Any = 1, dtype: str = "int64") -> Tensor:
    if not any(isinstance(bound, Tensor) for bound in (start, stop, step)):
        return network.constant(np.arange(start, stop, step, dtype=dtype))
    return network.primitive("arange", *(cast(as_tensor(network, bound), dtype) for bound in (start, stop, step)))


def along(values: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, shaped to broadcast along one axis."""
    return values[(None,) * axis + (ALL,) + (None,) * (rank - axis - 1)]


def positions(x: Tensor, axis: int) -> Tensor:
    return along(x.network.positions(x, axis), x.axis(axis), x.ndim)


def one_hot(x: Tensor, count: Any, dtype: str = "float32") -> Tensor:
    return cast(apply("equal", cast(x, "int64")[..., None], arange(x.network, 0, count)), dtype)


# Moving elements.


def reshape(x: Tensor, shape: Sequence[Any]) -> Tensor:
    return x.network.reshape(x, shape)


def merge_axes(x: Tensor, start: int, stop: int) -> Tensor:
    lengths = x.lengths()
    return reshape(x, [*lengths[:start], product(lengths[start:stop]), *lengths[stop:]])


def split_axis(x: Tensor, axis: int, parts: Sequence[Any]) -> Tensor:
    return reshape(x, [*map(x.size, range(axis)), *parts, *map(x.size, range(axis + 1, x.ndim))])


def on_axis(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """No axis means the only one of the flattened tensor."""
    return (merge_axes(x, 0, x.ndim), 0) if axis is None else (x, x.axis(axis))


def moveaxis(x: Tensor, source: Any, destination: Any) -> Tensor:
    moved = {x.axis(to): x.axis(axis) for axis, to in zip(leaves(source), leaves(destination), strict=True)}
    others = (axis for axis in range(x.ndim) if axis not in moved.values())
    return x.network.transpose(x, [moved[place] if place in moved else next(others) for place in range(x.ndim)])


def cut(x: Tensor, axis: int, key: Any) -> Tensor:
    """Indexes one axis."""
    return x[(ALL,) * x.axis(axis) + (key,)]


def concatenate(xs: Sequence[Tensor], axis: int | None = 0) -> Tensor:
    parts = alike([on_axis(x, axis)[0] for x in xs])
    return parts[0].network.concat(parts, axis or 0)


def stack(xs: Sequence[Tensor], axis: int = 0) -> Tensor:
    return concatenate([x.network.expand(x, axis) for x in xs], axis)


def split(x: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    if isinstance(indices_or_sections, int):
        each, left_over = x.length(axis) // indices_or_sections, x.length(axis) % indices_or_sections
        ends = [each * i + apply("minimum", left_over, i) for i in range(1, indices_or_sections)]
    else:
        ends = known(indices_or_sections, "the places to split at").tolist()
    return [cut(x, axis, slice(start, stop)) for start, stop in zip([None, *ends], [*ends, None], strict=True)]


def take(x: Tensor, indices: Any, axis: int | None = None) -> Tensor:
    x, axis = on_axis(x, axis)
    return x.network.primitive("take", x, _indices(x, indices), axis)


def take_along_axis(x: Tensor, indices: Any, axis: int | None = None) -> Tensor:
    x, axis = on_axis(x, axis)
    at = _indices(x, indices)
    shared = [(at if size == 1 else x).length(i) for i, size in enumerate(x.shape)]
    x, at = (broadcast_to(y, [*shared[:axis], y.length(axis), *shared[axis + 1 :]]) for y in (x, at))
    return x.network.primitive("take_along", x, at, axis)


def _indices(x: Tensor, given: Any) -> Tensor:
    indices = as_tensor(x.network, given)
    return indices if indices.dtype in ("int32", "int64") else cast(indices, "int64")


def scatter_rows(x: Tensor, rows: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """`rows` is a vector. `reduction` is "set", "add", "mul", "max" or "min"."""
    indices = broadcast_to(along(_indices(x, rows), 0, x.ndim), updates.lengths())
    return x.network.primitive(f"scatter_{reduction}", x, indices, cast(updates, x.dtype))


def repeat(x: Tensor, repeats: Any, axis: int | None = None) -> Tensor:
    x, axis = on_axis(x, axis)
    if np.ndim(repeats) if not isinstance(repeats, Tensor) else repeats.ndim:
        return take(x, np.repeat(np.arange(fixed(x, axis)), known(repeats, "a list of repeats")), axis)
    lengths = x.lengths()
    spread = broadcast_to(x.network.expand(x, axis + 1), [*lengths[: axis + 1], repeats, *lengths[axis + 1 :]])
    return merge_axes(spread, axis, axis + 2)


def folded_back(at: Tensor, length: Any, mode: str) -> Any:
    """Brings positions that lie outside an axis inside it, in one of `numpy.pad`'s modes."""
    match mode:
        case "wrap":
            return at % length
        case "symmetric":
            at = at % (2 * length)
            return apply("minimum", at, 2 * length - 1 - at)
        case "reflect":
            at = at % apply("maximum", 2 * length - 2, 1)
            return apply("minimum", at, 2 * length - 2 - at)
        case "constant" | "edge":
            return clip(at, 0, length - 1)
    raise Error(f"the mode {mode!r} is not supported")


def pad(x: Tensor, pads: Sequence[Sequence[Any]], mode: str = "constant", fill: Any = 0) -> Tensor:
    if mode == "constant" and all(type(n) is int for n in leaves(pads)) and type(fill) in (int, float) and fill == 0:
        return x.network.pad(x, [(before, after) for before, after in pads])
    fill = cast(as_tensor(x.network, fill), x.dtype)
    for axis, (before, after) in enumerate(pads):
        if before or after:
            length = x.length(axis)
            at = arange(x.network, 0, before + length + after) - before
            x = take(x, folded_back(at, length, mode), axis)
            x = where(along((at >= 0) & (at < length), axis, x.ndim), x, fill) if mode == "constant" else x
    return x


def pad_axis(x: Tensor, axis: int, before: Any, after: Any, mode: str = "constant", fill: Any = 0) -> Tensor:
    return pad(x, [(before, after) if i == x.axis(axis) else (0, 0) for i in range(x.ndim)], mode, fill)


# Along axes.


def total(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    return x.network.reduce("sum", x, axis, keepdims)


def mean(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    return x.network.reduce("mean", floats(x), axis, keepdims)


def largest(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    return x.network.reduce("max", x, axis, keepdims)


def smallest(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    return x.network.reduce("min", x, axis, keepdims)


def cumsum(x: Tensor, axis: int) -> Tensor:
    return x.network.primitive("cumsum", x, x.axis(axis))


def argsort(x: Tensor, axis: int | None = -1) -> Tensor:
    x, axis = on_axis(x, axis)
    return x.network.primitive("ranked", x, axis, x.length(axis), False)


def sort(x: Tensor, axis: int | None = -1) -> Tensor:
    return take_along_axis(x, argsort(x, axis), axis)


def search_sorted(table: Tensor, values: Tensor, right: bool) -> Tensor:
    """How many of the table's entries are below each value, or with `right` not above it."""
    size, count = fixed(table, 0), full(values.network, values.lengths(), 0, "int32")
    for bit in reversed(range(math.ceil(math.log2(size + 1)))):
        more = count + (1 << bit)
        entry = take(table, apply("minimum", more, size) - 1, 0)
        is_past = entry > values if right else entry >= values
        count = where(is_past | (more > size), count, more)
    return count


def saturated(x: Tensor, dtype: str) -> Tensor:
    """Casts, after clipping to what the type holds."""
    if dtype.startswith(("int", "uint")) and x.dtype != "bool":
        limits = np.iinfo(dtype)
        if "float" in x.dtype:
            # The nearest float to a large limit lies beyond it, so the limit itself is put in after the cast.
            inside = cast(clip(x, float(limits.min), float(limits.max)), dtype)
            return cast(where(x >= float(limits.max), x.network.constant(np.array(limits.max, dtype)), inside), dtype)
        own = np.iinfo(x.dtype)
        x = clip(x, max(limits.min, own.min), min(limits.max, own.max))
    elif dtype == "float16":
        x = clip(x, -65504.0, 65504.0)
    return cast(x, dtype)
