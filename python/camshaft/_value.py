"""Tensors in a `Graph`, which behave as NumPy's arrays do."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from camshaft import _checks, _core, _dtypes
from camshaft._core import Error

if TYPE_CHECKING:
    from camshaft._graph import Graph

_INT64 = (-(2**63), 2**63 - 1)


@dataclass
class _View:
    """How a value follows the one that it was taken from, and how writes go back."""

    base: Value
    read: Callable[[_core.Value], _core.Value]
    write: Callable[[_core.Value, _core.Value], _core.Value]
    """Gives the new base, from the old one and the view's new contents."""
    seen: _core.Value
    """The base when it was last read."""
    contiguous: bool = False
    index: list[Any] | None = None


def _operators(name: str, symbol: str) -> tuple[Callable[[Value, Any], Value], ...]:
    """A binary operator's plain, reflected and in-place methods."""

    def plain(self: Value, other: Any) -> Value:
        return self.graph._binary(name, self, other)

    def reflected(self: Value, other: Any) -> Value:
        return self.graph._binary(name, other, self)

    def in_place(self: Value, other: Any) -> Value:
        result = plain(self, other)
        if not _dtypes.same_kind(result.dtype, self.dtype):
            raise Error(f"{symbol}= would store {result.dtype} in {self.dtype}; convert one side with astype")
        if len(result.shape) != len(self.shape):
            raise Error(f"{symbol}= would store shape {result.shape} in shape {self.shape}")
        self[...] = result
        return self

    return plain, reflected, in_place


class Value:
    """A tensor in a `Graph`. Operators, indexing and assignment follow NumPy's rules.

    Assignment changes what this handle stands for from then on, and never a caller's buffer.
    """

    __array_ufunc__ = None  # Makes `array + value` call this class.

    def __init__(self, graph: Graph, native: _core.Value, view: _View | None = None) -> None:
        self.graph = graph
        self._current = native
        self._view = view

    @property
    def _native(self) -> _core.Value:
        """A view is read again if its base has been assigned to since."""
        view = self._view
        if view is not None and (base := view.base._native) is not view.seen:
            self._current = view.read(base)
            view.seen = base
        return self._current

    def _rebind(self, native: _core.Value) -> None:
        if self._view is None:
            self._current = native
        else:
            self._view.base._rebind(self._view.write(self._view.base._native, native))

    def _viewed(self, read: Callable[..., _core.Value], write: Callable[..., _core.Value], **facts: Any) -> Value:
        base = self._native
        return Value(self.graph, read(base), _View(self, read, write, base, **facts))

    @property
    def dtype(self) -> str:
        return self.graph._native.info(self._current)[1]

    @property
    def shape(self) -> tuple[int | str, ...]:
        """A dynamic size is its name or formula; `size` gives it as a value."""
        return self.graph._native.info(self._current)[2]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def size(self, axis: int) -> Value:
        """An axis's size as an int64 scalar, for bounds and shapes known only at run time."""
        return self.graph._op1("Shape", self)[axis]

    def __repr__(self) -> str:
        return f"Value({self.dtype}, {self.shape})"

    def __bool__(self) -> NoReturn:
        raise Error("a Value has no truth until the model runs; use &, | and ~, or Graph.where")

    def __iter__(self) -> Iterator[Value]:
        if not self.shape or isinstance(length := self.shape[0], str):
            raise Error(f"only a Value whose first size is static can be iterated over, not {self}")
        return (self[i] for i in range(length))

    # Indexing.

    def _bound(self, bound: Any) -> int | _core.Value | None:
        if bound is None:
            return None
        if isinstance(bound, Value):
            return bound._native
        if not hasattr(bound, "__index__"):
            _checks.refuse("a slice bound", "an integer, None or a scalar Value", bound)
        return min(max(operator.index(bound), _INT64[0]), _INT64[1])

    def _index_item(self, item: Any) -> Any:
        if item is None or item is Ellipsis:
            return item
        if isinstance(item, slice):
            return tuple(self._bound(bound) for bound in (item.start, item.stop, item.step))
        if isinstance(item, int | np.integer) and not isinstance(item, bool):
            return _checks.integer("an index", item, *_INT64)
        if isinstance(item, list | tuple) and not item:
            item = np.zeros(0, np.int64)
        return self.graph._value(item)._native

    def _index(self, key: Any) -> list[Any]:
        return [self._index_item(item) for item in (key if isinstance(key, tuple) else (key,))]

    def __getitem__(self, key: Any) -> Value:
        native, index = self.graph._native, self._index(key)
        result = self._viewed(
            lambda base: native.index(base, index), lambda base, new: native.assign(base, index, new), index=index
        )
        # As in NumPy, what arrays pick is a copy, and so is a single element.
        arrays = (native.info(item) for item in index if isinstance(item, _core.Value))
        picks = any(shape or dtype == "bool" for _, dtype, shape in arrays)
        return result.copy() if picks or not (result.shape or Ellipsis in index) else result

    def __setitem__(self, key: Any, value: Any) -> None:
        index = self._index(key)
        view = value._view if isinstance(value, Value) else None
        if view is not None and view.base is self and view.index == index:
            return  # The last step of `x[i] += y`, which has written through its view already.
        source = value if isinstance(value, Value) else self.graph.constant(value, self.dtype)
        self._rebind(self.graph._native.assign(self._native, index, source._native))

    # Shape and type.

    def copy(self) -> Value:
        """The same contents under a handle of their own. It costs nothing at run time."""
        return Value(self.graph, self._native)

    def astype(self, dtype: Any) -> Value:
        return Value(self.graph, self.graph._native.cast(self._native, _dtypes.name_of(dtype)))

    def transpose(self, *axes: int | Sequence[int]) -> Value:
        """A view with its axes in the given order, or reversed."""
        given = _spread(axes) or range(self.ndim - 1, -1, -1)
        order = [_checks.integer("an axis", axis, -self.ndim, self.ndim - 1) % self.ndim for axis in given]
        inverse = sorted(range(len(order)), key=order.__getitem__)
        add = self.graph._native_op
        return self._viewed(
            lambda base: add("Transpose", base, perm=order), lambda _, new: add("Transpose", new, perm=inverse)
        )

    @property
    def T(self) -> Value:
        return self.transpose()

    def reshape(self, *shape: int | Value | Sequence[int | Value]) -> Value:
        """One size may be -1. The result is a view, unless this is itself a slice or a transpose."""
        graph, add = self.graph, self.graph._native_op
        parts = [
            (size if isinstance(size, Value) else graph.constant(_checks.integer("a size", size, -1))).astype("int64")
            for size in _spread(shape)
        ]
        sizes = (graph.concat([size[None] for size in parts]) if parts else graph.constant([], "int64"))._native
        result = self._viewed(
            lambda base: add("Reshape", base, sizes, allowzero=1),
            lambda base, new: add("Reshape", new, add("Shape", base), allowzero=1),
            contiguous=True,
        )
        return result if self._view is None or self._view.contiguous else result.copy()

    # Reductions.

    def _reduce(self, op: str, axis: int | Sequence[int] | None, keepdims: bool, dtype: str) -> Value:
        axes = list(range(self.ndim)) if axis is None else _spread((axis,))
        return self.graph._op1(
            op, self.astype(dtype), self.graph.constant(axes, "int64"), keepdims=keepdims, noop_with_empty_axes=1
        )

    def sum(self, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Value:
        return self._reduce("ReduceSum", axis, keepdims, _dtypes.of_sum(self.dtype))

    def mean(self, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Value:
        return self._reduce("ReduceMean", axis, keepdims, _dtypes.of_quotient(self.dtype))

    def max(self, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Value:
        return self._reduce("ReduceMax", axis, keepdims, self.dtype)

    def min(self, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Value:
        return self._reduce("ReduceMin", axis, keepdims, self.dtype)

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> Value:
        if axis is not None:
            return self.graph._op1("ArgMax", self, axis=axis, keepdims=keepdims)
        return self.reshape(-1).argmax(0).reshape([1] * self.ndim if keepdims else [])

    # Operators.

    __add__, __radd__, __iadd__ = _operators("Add", "+")
    __sub__, __rsub__, __isub__ = _operators("Sub", "-")
    __mul__, __rmul__, __imul__ = _operators("Mul", "*")
    __truediv__, __rtruediv__, __itruediv__ = _operators("Div", "/")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("FloorDiv", "//")
    __mod__, __rmod__, __imod__ = _operators("Mod", "%")
    __pow__, __rpow__, __ipow__ = _operators("Pow", "**")
    __matmul__, __rmatmul__, __imatmul__ = _operators("MatMul", "@")
    __and__, __rand__, __iand__ = _operators("BitwiseAnd", "&")
    __or__, __ror__, __ior__ = _operators("BitwiseOr", "|")
    __xor__, __rxor__, __ixor__ = _operators("BitwiseXor", "^")
    __lt__, __gt__, _ = _operators("Less", "<")
    __le__, __ge__, _ = _operators("LessOrEqual", "<=")
    del _

    def __eq__(self, other: Any) -> Value:  # type: ignore[override]
        return self.graph._binary("Equal", self, other)

    def __ne__(self, other: Any) -> Value:  # type: ignore[override]
        return ~self.graph._binary("Equal", self, other)

    __hash__ = object.__hash__

    def __neg__(self) -> Value:
        return self.graph._op1("Neg", self)

    def __abs__(self) -> Value:
        return self.graph._op1("Abs", self)

    def __invert__(self) -> Value:
        return self.graph._op1("Not" if self.dtype == "bool" else "BitwiseNot", self)


def _spread(arguments: tuple[Any, ...]) -> list[Any]:
    """Reads `f((1, 2))` as `f(1, 2)`."""
    return list(arguments[0] if len(arguments) == 1 and isinstance(arguments[0], list | tuple) else arguments)
