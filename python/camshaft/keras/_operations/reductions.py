"""Operations along axes: reductions, running totals and orderings."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from camshaft._core import Error
from camshaft.keras import _arrays as arrays
from camshaft.keras._arrays import apply, floats, largest, mean, smallest, total, where
from camshaft.keras._formulas import is_nan, logsumexp
from camshaft.keras._network import Tensor
from camshaft.keras._operations.registry import operation, register


def _as_one_axis(x: Tensor, axis: Any, keepdims: bool, compute: Callable[[Tensor], Tensor]) -> Tensor:
    """`compute` reduces the last axis, into which the given ones are merged, and keeps it. It may add first axes."""
    axes = x.axes(axis)
    kept = x.ndim - len(axes)
    y = compute(arrays.merge_axes(arrays.moveaxis(x, axes, list(range(kept, x.ndim))), kept, x.ndim))
    sizes = [1 if i in axes else x.size(i) for i in range(x.ndim) if keepdims or i not in axes]
    return arrays.reshape(y, [*map(y.size, range(y.ndim - kept - 1)), *sizes])


def by_primitive(name: str, x: Tensor, axis: Any = None, keepdims: bool = False, dtype: str | None = None) -> Tensor:
    x = arrays.cast(x, dtype or ("int32" if x.dtype == "bool" else x.dtype))
    return _as_one_axis(x, axis, keepdims, lambda x: x.network.primitive(name, x, x.ndim - 1))


def _running(name: str, x: Tensor, axis: int | None = None, dtype: str | None = None) -> Tensor:
    x, axis = arrays.on_axis(arrays.cast(x, dtype or ("int32" if x.dtype == "bool" else x.dtype)), axis)
    return x.network.primitive(name, x, axis)


def extreme(name: str, x: Tensor, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Any:
    y = x.network.reduce(name, x, axis, keepdims)
    return y if initial is None else apply(f"{name}imum", y, initial)


def truth(name: str, x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    return x.network.reduce(name, arrays.cast(x, "bool"), axis, keepdims)


@operation
def var(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    return mean(apply("square", x - mean(x, axis, keepdims=True)), axis, keepdims)


@operation
def _average(x: Tensor, weights: Any = None, axis: Any = None) -> Any:
    if weights is None:
        return mean(x, axis)
    weights = arrays.as_tensor(x.network, weights)
    weights = weights if weights.ndim == x.ndim else arrays.along(weights, x.axis(axis), x.ndim)
    return total(x * weights, axis) / total(weights, axis)


def _without_nan(x: Tensor, fill: float) -> Any:
    return where(is_nan(x), fill, x) if "float" in x.dtype else x


def _count(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    """Of the elements that are not NaN."""
    return total(floats(~is_nan(x)), axis, keepdims)


@operation
def _nanmean(x: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    return total(_without_nan(x, 0.0), axis, keepdims) / _count(x, axis, keepdims)


@operation
def _nanvar(x: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    return _nanmean(apply("square", x - _nanmean(x, axis, keepdims=True)), axis, keepdims)


def _skipping_nan(reduce: Callable[..., Tensor], fill: float, if_all: float) -> Callable[..., Any]:
    def compute(x: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
        y = reduce(_without_nan(x, fill), axis, keepdims)
        return where(_count(x, axis, keepdims) > 0, y, if_all) if "float" in x.dtype else y

    return compute


def _quantile_of_last_axis(x: Tensor, shares: Tensor, method: str, skips_nan: bool) -> Any:
    ordered, count = arrays.sort(_without_nan(x, math.inf), -1)[None], _count(x, -1, keepdims=True)
    place = arrays.along(shares, 0, ordered.ndim) * apply("maximum", count - 1, 0.0)

    def at(rounding: str) -> Tensor:
        return arrays.take_along_axis(ordered, apply(rounding, place), -1)

    if method in ("linear", "midpoint"):
        y = at("floor") + (at("ceil") - at("floor")) * (place - apply("floor", place) if method == "linear" else 0.5)
    else:
        y = at({"lower": "floor", "higher": "ceil", "nearest": "round"}[method])
    return where(count > 0 if skips_nan else count >= x.length(-1), y, math.nan)


def _quantile(
    skips_nan: bool, whole: int, x: Tensor, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    given = arrays.as_tensor(x.network, q)
    shares = arrays.on_axis(given / whole, None)[0]
    y = _as_one_axis(floats(x), axis, keepdims, lambda x: _quantile_of_last_axis(x, shares, method, skips_nan))
    return y if given.ndim else y[0]


def _median(skips_nan: bool, x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    return _quantile(skips_nan, 1, x, 0.5, axis, keepdims=keepdims)


@operation
def _top_k(x: Tensor, k: Any, sorted: bool = True, is_stable: bool = True) -> list[Tensor]:
    indices = x.network.primitive("ranked", x, x.ndim - 1, k, True)
    return [arrays.take_along_axis(x, indices, -1), indices]


@operation
def _in_top_k(x1: Tensor, x2: Tensor, k: int) -> Any:
    own = arrays.take_along_axis(x2, x1[..., None], -1)
    return total(arrays.cast(x2 > own, "int32"), -1) < k


@operation
def _diff(x: Tensor, n: int = 1, axis: int = -1) -> Tensor:
    for _ in range(n):
        later, earlier = arrays.cut(x, axis, slice(1, None)), arrays.cut(x, axis, slice(-1))
        x = apply("logical_xor" if x.dtype == "bool" else "subtract", later, earlier)
    return x


@operation
def _trapezoid(x1: Tensor, x: Tensor | None = None, dx: float = 1.0, axis: int = -1) -> Tensor:
    axis = x1.axis(axis)
    widths = dx if x is None else _diff(x if x.ndim > 1 else arrays.along(x, axis, x1.ndim), 1, axis)
    return total((arrays.cut(x1, axis, slice(1, None)) + arrays.cut(x1, axis, slice(-1))) * widths / 2, axis)


@operation
def norm(x: Tensor, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes, magnitude = [x.axis(each) for each in (range(x.ndim) if axis is None else np.ravel(axis))], abs(floats(x))
    if ord in (None, "fro") or (ord == 2 and len(axes) == 1):
        return apply("sqrt", total(magnitude * magnitude, axes, keepdims))
    if ord not in (1, -1, math.inf, -math.inf) and len(axes) > 1:
        raise Error(f"the matrix norm of order {ord!r} is not supported")
    if len(axes) > 1:
        magnitude = total(magnitude, axes[0 if abs(ord) == 1 else 1], keepdims=True)
    if len(axes) > 1 or math.isinf(ord):
        return (largest if ord > 0 else smallest)(magnitude, axes, keepdims)
    if ord == 0:
        return total(floats(magnitude > 0), axes, keepdims)
    return total(magnitude**ord, axes, keepdims) ** (1 / ord)


register(
    {
        "sum": total,
        "mean": mean,
        "max amax": partial(extreme, "max"),
        "min amin": partial(extreme, "min"),
        "any": partial(truth, "any"),
        "all": partial(truth, "all"),
        **{name: partial(by_primitive, name) for name in ("prod", "argmax", "argmin")},
        **{name: partial(_running, name) for name in ("cumsum", "cumprod")},
        "std": lambda x, axis=None, keepdims=False: apply("sqrt", var(x, axis, keepdims)),
        "moments": lambda x, axes, keepdims=False: [mean(x, axes, keepdims), var(x, axes, keepdims)],
        "ptp": lambda x, axis=None, keepdims=False: largest(x, axis, keepdims) - smallest(x, axis, keepdims),
        "count_nonzero": lambda x, axis=None: total(arrays.cast(apply("not_equal", x, 0), "int32"), axis),
        "logsumexp": logsumexp,
        "sort": arrays.sort,
        "argsort": arrays.argsort,
        "argpartition": lambda x, kth, axis=-1: arrays.argsort(x, axis),  # A full ordering is one valid partition.
        "median": partial(_median, False),
        "quantile": partial(_quantile, False, 1),
        "percentile": partial(_quantile, False, 100),
        "nanmedian": partial(_median, True),
        "nanquantile": partial(_quantile, True, 1),
        "nanpercentile": partial(_quantile, True, 100),
        "nansum": _skipping_nan(total, 0.0, 0.0),
        "nanprod": _skipping_nan(partial(by_primitive, "prod"), 1.0, 1.0),
        "nanmax": _skipping_nan(largest, -math.inf, math.nan),
        "nanmin": _skipping_nan(smallest, math.inf, math.nan),
        "nanargmax": _skipping_nan(partial(by_primitive, "argmax"), -math.inf, -1),
        "nanargmin": _skipping_nan(partial(by_primitive, "argmin"), math.inf, -1),
        "nanstd": lambda x, axis=None, keepdims=False: apply("sqrt", _nanvar(x, axis, keepdims)),
        "nancumsum": lambda x, axis=None, dtype=None: _running("cumsum", _without_nan(x, 0.0), axis, dtype),
        "nancumprod": lambda x, axis=None, dtype=None: _running("cumprod", _without_nan(x, 1.0), axis, dtype),
    }
)
