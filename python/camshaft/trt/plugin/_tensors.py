"""What a plugin's functions are given: formulas for sizes, descriptions of tensors, and the tensors themselves."""

import copy
import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from camshaft import _trt
from camshaft.trt._values import absent, nptype, volume

Operation = _trt.DimensionOperation


def operation(op: Any, a: "ShapeExpr | int", b: "ShapeExpr | int") -> "ShapeExpr":
    left, right = ShapeExpr(a), ShapeExpr(b)
    return ShapeExpr(lambda builder: builder.operation(op, left.build(builder), right.build(builder)))


def _operator(op: Any, reflected: bool = False) -> Any:
    return lambda self, other: operation(op, other, self) if reflected else operation(op, self, other)


class ShapeExpr:
    """A size. It is built on demand, since a description also runs to give types, when there is no builder."""

    def __init__(self, value: Any = None) -> None:
        self.build: Callable[[Any], Any]
        self._constant: int | None = None
        if isinstance(value, ShapeExpr):
            vars(self).update(vars(value))
        elif isinstance(value, _trt.IDimensionExpr):
            self.build = lambda builder: value
            self._constant = value.get_constant_value() if value.is_constant() else None
        elif value is None or callable(value):
            self.build = value
        else:
            self._constant = operator.index(value)
            self.build = lambda builder: builder.constant(self._constant)

    is_fake = property(lambda self: self.build is None)
    is_size_tensor = False

    @property
    def is_constant(self) -> bool:
        return self._constant is not None

    def constant_value(self) -> int:
        if self._constant is None:
            raise RuntimeError("this size is not known to be constant")
        return self._constant

    __add__ = __radd__ = _operator(Operation.SUM)
    __mul__ = __rmul__ = _operator(Operation.PROD)
    __sub__ = _operator(Operation.SUB)
    __rsub__ = _operator(Operation.SUB, reflected=True)
    __floordiv__ = _operator(Operation.FLOOR_DIV)
    __rfloordiv__ = _operator(Operation.FLOOR_DIV, reflected=True)
    __lt__ = _operator(Operation.LESS)
    __gt__ = _operator(Operation.LESS, reflected=True)
    __eq__ = _operator(Operation.EQUAL)
    __hash__ = object.__hash__


class ShapeExprs(list[Any]):
    def __init__(self, sizes: int | Iterable[Any] = ()) -> None:
        super().__init__(map(ShapeExpr, [None] * sizes if isinstance(sizes, int) else sizes))

    @classmethod
    def from_tuple(cls, shape_exprs: Iterable[Any]) -> "ShapeExprs":
        return cls(shape_exprs)

    def numel(self) -> ShapeExpr:
        return functools.reduce(operator.mul, self, ShapeExpr(1))


class UnknownShape(ShapeExprs):
    """Stands for any shape while only types are being worked out."""

    def __getitem__(self, index: Any) -> Any:
        return UnknownShape() if isinstance(index, slice) else ShapeExpr()

    def __setitem__(self, index: Any, value: Any) -> None:
        pass


class Shape(tuple[int, ...]):
    def numel(self) -> int:
        return volume(self)

    is_dynamic = property(lambda self: -1 in self)


class TensorDesc:
    def __init__(
        self, shape_expr: Any = None, dtype: Any = None, format: Any = None, scale: float | None = None
    ) -> None:
        self.shape_expr = shape_expr
        self.dtype = dtype
        self.format = format
        self.scale = scale
        self.shape: Shape | None = None

    ndim = property(lambda self: len(self.shape_expr if self.shape is None else self.shape))
    has_shape = property(lambda self: self.shape is not None)
    has_shape_expr = property(lambda self: self.shape_expr is not None)
    is_size_tensor = False
    aliased = absent("TensorDesc.aliased")

    def numel(self) -> Any:
        return (self.shape_expr if self.shape is None else self.shape).numel()

    def like(self) -> "TensorDesc":
        return TensorDesc(copy.copy(self.shape_expr), self.dtype)


class SizeTensorDesc(TensorDesc):
    """An output to which the plugin writes a size that depends on data."""

    is_size_tensor = True

    def __init__(self, size_tensor: Any) -> None:
        super().__init__(ShapeExprs(), _trt.DataType.INT32)
        self.opt, self.upper_bound = map(ShapeExpr, size_tensor)
        self.index = -1

    def expr(self) -> ShapeExpr:
        def declare(builder: Any) -> Any:
            return builder.declare_size_tensor(self.index, self.opt.build(builder), self.upper_bound.build(builder))

        size = ShapeExpr(declare)
        size.is_size_tensor = True
        return size


class Tensor:
    """Memory that is valid during one call. On a GPU it has `__cuda_array_interface__`, and on the CPU NumPy's."""

    def __init__(self, address: int, desc: Any, stream: int, on_host: bool) -> None:
        self.data_ptr = address
        self.dtype = desc.type
        self.format = desc.format
        self.scale = desc.scale
        self.shape = Shape(desc.dims)
        self.ndim = len(self.shape)
        self.strides = tuple(volume(self.shape[axis + 1 :]) for axis in range(self.ndim))
        self._stream = stream
        self._on_host = on_host

    def numel(self) -> int:
        return self.shape.numel()

    def aliased(self, desc: TensorDesc) -> "Tensor":
        """The start of the same memory, under a shape of integers."""
        other = copy.copy(self)
        other.shape = Shape(ShapeExpr(size).constant_value() for size in desc.shape or desc.shape_expr)
        if other.numel() > self.numel():
            raise ValueError(f"a tensor of shape {self.shape} has no room for the shape {other.shape}")
        return other

    def _interface(self, on_host: bool) -> dict[str, Any]:
        if on_host != self._on_host:
            raise AttributeError(f"this tensor is in the memory of the {'CPU' if self._on_host else 'GPU'}")
        typestr = np.dtype(nptype(self.dtype)).str
        return {"shape": tuple(self.shape), "typestr": typestr, "data": (self.data_ptr, False), "version": 3}

    __array_interface__ = property(lambda self: self._interface(True))
    # That interface writes the default stream as 1.
    __cuda_array_interface__ = property(lambda self: self._interface(False) | {"stream": self._stream or 1})
