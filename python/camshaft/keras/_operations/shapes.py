"""Operations that make tensors, or rearrange them in ways that depend only on sizes."""

import re
from typing import Any

import numpy as np

from camshaft._core import Error
from camshaft.keras import _arrays as arrays
from camshaft.keras._arrays import apply, where
from camshaft.keras._call import Call
from camshaft.keras._description import leaves
from camshaft.keras._network import Tensor
from camshaft.keras._operations.registry import operation, register


def sizes_in(given: Any) -> list[Any]:
    """A shape, which may have come as one number or as a vector."""
    if isinstance(given, Tensor) and given.ndim == 1:
        return [given[i] for i in range(arrays.fixed(given, 0))]
    sizes = given.tolist() if isinstance(given, np.ndarray) else given
    if any(size is None for size in leaves(sizes)):
        raise Error(f"the shape {sizes} has a size that is None")
    return leaves(sizes)


def _at_least(x: Tensor, rank: int) -> Tensor:
    return x[(None,) * max(rank - x.ndim, 0)] if x.ndim < rank else x


def _full(call: Call, fill_value: Any, shape: Any, dtype: str | None = None) -> Tensor:
    return arrays.full(call.network, sizes_in(shape), fill_value, dtype or "float32")


def _diagonal_numbers(call: Call, rows: Any, columns: Any) -> Any:
    """0 on the main diagonal, 1 on the one above it, and so on."""
    columns = rows if columns is None else columns
    return arrays.arange(call.network, 0, columns) - arrays.arange(call.network, 0, rows)[:, None]


@operation
def _arange(call: Call, start: Any, stop: Any = None, step: Any = None, dtype: str | None = None) -> Tensor:
    bounds = [*((0, start) if stop is None else (start, stop)), 1 if step is None else step]
    is_whole = not any("float" in arrays.as_tensor(call.network, bound).dtype for bound in bounds)
    return arrays.cast(
        arrays.arange(call.network, bounds[0], bounds[1], bounds[2], "int64" if is_whole else "float32"),
        dtype or ("int32" if is_whole else "float32"),
    )


@operation
def _linspace(x1: Tensor, x2: Tensor, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0) -> Tensor:
    shares = arrays.arange(x1.network, 0, num) / apply("maximum", num - int(endpoint), 1)
    y = x1[..., None] + (x2 - x1)[..., None] * shares
    return arrays.cast(arrays.moveaxis(y, -1, axis), dtype or "float32")


@operation
def _logspace(x1: Tensor, x2: Tensor, num: int = 50, endpoint: bool = True, base: float = 10, axis: int = 0) -> Any:
    return float(base) ** _linspace(x1, x2, num, endpoint, None, axis)


@operation
def _geomspace(x1: Tensor, x2: Tensor, num: int = 50, endpoint: bool = True, axis: int = 0) -> Any:
    exponents = _linspace(apply("log", abs(x1)), apply("log", abs(x2)), num, endpoint, None, -1)
    return arrays.moveaxis(apply("exp", exponents) * apply("sign", x1)[..., None], -1, axis)


@operation
def _meshgrid(call: Call, *given: Any, indexing: str = "xy") -> list[Tensor]:
    vectors = [arrays.on_axis(arrays.as_tensor(call.network, x), None)[0] for x in given]
    axes = [1, 0, *range(2, len(given))] if indexing == "xy" else list(range(len(given)))
    shape = [vectors[axis].length(0) for axis in axes]
    return [arrays.broadcast_to(arrays.along(x, axis, len(axes)), shape) for x, axis in zip(vectors, axes, strict=True)]


@operation
def expand_dims(x: Tensor, axis: Any) -> Tensor:
    rank = x.ndim + len(leaves(axis))
    for each in sorted(each % rank for each in leaves(axis)):
        x = x.network.expand(x, each)
    return x


@operation
def squeeze(x: Tensor, axis: Any = None) -> Tensor:
    axes = x.axes([i for i, size in enumerate(x.shape) if size == 1] if axis is None else axis)
    return arrays.reshape(x, [x.size(i) for i in range(x.ndim) if i not in axes])


@operation
def transpose(x: Tensor, axes: Any = None) -> Tensor:
    return x.network.transpose(x, range(x.ndim)[::-1] if axes is None else axes)


@operation
def _swapaxes(x: Tensor, axis1: int, axis2: int) -> Tensor:
    return arrays.moveaxis(x, [axis1, axis2], [axis2, axis1])


@operation
def flip(x: Tensor, axis: Any = None) -> Tensor:
    for each in x.axes(axis):
        x = x.network.flip(x, each)
    return x


@operation
def _rot90(x: Tensor, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    for _ in range(k % 4):
        x = _swapaxes(flip(x, axes[1]), *axes)
    return x


@operation
def roll(x: Tensor, shift: Any, axis: Any = None) -> Tensor:
    if axis is None:
        return arrays.reshape(roll(arrays.on_axis(x, None)[0], shift, 0), x.lengths())
    shifts, axes = leaves(shift), leaves(axis)
    for i in range(max(len(shifts), len(axes))):
        each = axes[i % len(axes)]
        start = -shifts[i % len(shifts)] % x.length(each)
        x = arrays.take(x, (x.network.positions(x, each) + start) % x.length(each), each)
    return x


@operation
def tile(x: Tensor, repeats: Any) -> Tensor:
    counts = sizes_in(repeats)
    x = _at_least(x, len(counts))
    pairs = list(zip([1] * (x.ndim - len(counts)) + counts, x.lengths(), strict=True))
    spread = arrays.broadcast_to(x[(None, arrays.ALL) * x.ndim], leaves(pairs))
    return arrays.reshape(spread, [count * length for count, length in pairs])


@operation
def pad(x: Tensor, constant_values: Any = None, *, pad_width: Any, mode: str = "constant") -> Tensor:
    widths = leaves(pad_width.tolist() if isinstance(pad_width, np.ndarray) else pad_width)
    widths = widths * (2 * x.ndim // len(widths)) if len(widths) <= 2 else widths
    pairs = list(zip(widths[::2], widths[1::2], strict=True))
    if len(pairs) != x.ndim:
        raise Error(f"pad_width must have a pair for each of {x.ndim} axes")
    return arrays.pad(x, pairs, mode.lower(), 0 if constant_values is None else constant_values)


@operation
def unstack(x: Tensor, num: int | None = None, axis: int = 0) -> list[Tensor]:
    return [arrays.cut(x, axis, i) for i in range(num or arrays.fixed(x, axis))]


@operation
def _rearrange(call: Call, x: Tensor, pattern: str) -> Tensor:
    before, after = (
        [group.strip("()").split() for group in re.findall(r"\w+|\(.*?\)", side)] for side in pattern.split("->")
    )
    lengths: dict[str, Any] = {}
    for group, length in zip(before, x.lengths(), strict=True):
        given = {name: call.get(name) for name in group if name in call.arguments}
        lengths |= {
            name: given[name] if name in given else length // arrays.product([*given.values()]) for name in group
        }
    names = leaves(before)
    x = arrays.reshape(x, [lengths[name] for name in names])
    x = x.network.transpose(x, [names.index(name) for name in leaves(after)])
    return arrays.reshape(x, [arrays.product([lengths[name] for name in group]) for group in after])


def _triangle(call: Call, x: Tensor, k: int, is_lower: bool) -> Any:
    numbers = _diagonal_numbers(call, x.length(-2), x.length(-1))
    return where(numbers <= k if is_lower else numbers >= k, x, False if x.dtype == "bool" else 0)


@operation
def diagonal(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    x = arrays.moveaxis(x, [axis1, axis2], [-2, -1])[..., max(-offset, 0) :, max(offset, 0) :]
    steps = arrays.arange(x.network, 0, apply("minimum", x.length(-2), x.length(-1)))
    return arrays.take(arrays.merge_axes(x, x.ndim - 2, x.ndim), steps * (x.length(-1) + 1), -1)


@operation
def _diagflat(call: Call, x: Tensor, k: int = 0) -> Any:
    values = arrays.pad_axis(arrays.on_axis(x, None)[0], 0, max(k, 0), max(-k, 0))
    return where(apply("equal", _diagonal_numbers(call, values.length(0), None), k), values, 0)


def _with_depth(x: Tensor) -> Tensor:
    return x if x.ndim >= 3 else _at_least(x, 2)[..., None]


register(
    {
        "reshape": lambda x, newshape: arrays.reshape(x, sizes_in(newshape)),
        "ravel": lambda x: arrays.on_axis(x, None)[0],
        "broadcast_to": lambda x, shape: arrays.broadcast_to(x, sizes_in(shape)),
        "moveaxis": arrays.moveaxis,
        "fliplr": lambda x: flip(x, 1),
        "flipud": lambda x: flip(x, 0),
        "repeat": arrays.repeat,
        "concatenate": arrays.concatenate,
        "append": lambda x1, x2, axis=None: arrays.concatenate([x1, x2], axis),
        "stack": arrays.stack,
        "hstack": lambda xs: arrays.concatenate([_at_least(x, 1) for x in xs], int(xs[0].ndim > 1)),
        "vstack": lambda xs: arrays.concatenate([_at_least(x, 2) for x in xs], 0),
        "dstack": lambda xs: arrays.concatenate([_with_depth(x) for x in xs], 2),
        "column_stack": lambda xs: arrays.concatenate([x if x.ndim > 1 else x[:, None] for x in xs], 1),
        "split array_split": arrays.split,
        "hsplit": lambda x, indices_or_sections: arrays.split(x, indices_or_sections, int(x.ndim > 1)),
        "vsplit": lambda x, indices_or_sections: arrays.split(x, indices_or_sections, 0),
        "dsplit": lambda x, indices_or_sections: arrays.split(x, indices_or_sections, 2),
        "tril": lambda call, x, k=0: _triangle(call, x, k, True),
        "triu": lambda call, x, k=0: _triangle(call, x, k, False),
        "diag": lambda call, x, k=0: _diagflat(call, x, k) if x.ndim == 1 else diagonal(x, k),
        "full": _full,
        "zeros empty": lambda call, shape, dtype=None: _full(call, 0, shape, dtype),
        "ones": lambda call, shape, dtype=None: _full(call, 1, shape, dtype),
        "tri": lambda call, N, M=None, k=0, dtype=None: arrays.cast(
            _diagonal_numbers(call, N, M) <= k, dtype or "float32"
        ),
        "eye": lambda call, N, M=None, k=0, dtype=None: arrays.cast(
            apply("equal", _diagonal_numbers(call, N, M), k), dtype or "float32"
        ),
    }
)
