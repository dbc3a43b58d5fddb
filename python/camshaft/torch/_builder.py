"""The graph that converters add to, which knows the PyTorch node being converted."""

import contextlib
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import fx

from camshaft import _dtypes
from camshaft._graph import Graph
from camshaft._value import Value
from camshaft.torch._sizes import Size, Sizes, Unsupported

Number: TypeAlias = bool | int | float
Operand: TypeAlias = Value | Number

HALF_TYPES = ("float16", "bfloat16")
TYPE_NAMES = {
    getattr(torch, name): name
    for name in (
        *("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
        *("float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"),
    )
}


class Complex(NamedTuple):
    """A complex tensor, which engines hold as two real ones."""

    real: Value
    imag: Value


def type_name(dtype: torch.dtype) -> str:
    if dtype not in TYPE_NAMES:
        raise Unsupported(f"the type {dtype} is not supported there")
    return TYPE_NAMES[dtype]


def widened(dtype: str) -> str:
    """The type in which PyTorch does arithmetic on `dtype`."""
    return "float32" if dtype in HALF_TYPES else dtype


def wide(x: Value) -> Value:
    return x.astype(widened(x.dtype))


def size_of(x: Value, axis: int) -> Size:
    size = x.shape[axis]
    return size if isinstance(size, int) else x.size(axis)


def sizes_of(x: Value) -> list[Size]:
    return [size_of(x, axis) for axis in range(x.ndim)]


def count_of(x: Value) -> Size:
    return math.prod(sizes_of(x))


def fixed(what: str, *numbers: Any) -> list[Any]:
    """Numbers that an operator must know when the engine is built."""
    if any(isinstance(number, Value) for number in numbers):
        raise Unsupported(f"{what} must not be dynamic")
    return list(numbers)


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """The index that applies `item` to one axis."""
    return (*[slice(None)] * axis, item)


def move_axis(x: Value, source: int, target: int) -> Value:
    order = list(range(x.ndim))
    order.insert(target % x.ndim, order.pop(source))
    return x.transpose(order)


class Builder(Graph):
    """Its operators take the name of `node`, and its weights stay in PyTorch's memory until an engine is built."""

    node: fx.Node

    def __init__(self) -> None:
        super().__init__()
        self.sizes = Sizes(self)
        self.label = ""
        self.varying: set[fx.Node] = set()
        """The nodes that depend on the elements of an input."""
        self._constants: dict[tuple[Any, ...], Value] = {}
        self._borrowed: list[torch.Tensor] = []

    def op(self, op_type: str, /, *inputs: Any, outputs: int = 1, name: str = "", **attributes: Any) -> Any:
        return super().op(op_type, *inputs, outputs=outputs, name=name or self.label, **attributes)

    def add(self, op_type: str, /, *inputs: Any, **attributes: Any) -> Value:
        """An ONNX operator with one result."""
        return self._op1(op_type, *inputs, **attributes)

    @contextlib.contextmanager
    def scope(self, symbols: dict[Any, Value]) -> Iterator[None]:
        """For the body of a branch or loop, which can use no value from outside."""
        outer = self.sizes, self._constants
        self.sizes, self._constants = Sizes(self), {}
        self.sizes.symbols = symbols
        try:
            yield
        finally:
            self.sizes, self._constants = outer

    def weight(self, tensor: torch.Tensor) -> Value | Complex:
        """Tied weights become one constant."""
        tensor = tensor.detach().resolve_conj().resolve_neg()
        if tensor.is_complex():
            return Complex(*(self.constant_like(part) for part in (tensor.real, tensor.imag)))
        key = (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        if key not in self._constants:
            self._borrowed.append(tensor)
            is_host = tensor.device.type == "cpu"
            self._constants[key] = Value(self, self._native.borrow(tensor)) if is_host else self.constant_like(tensor)
        return self._constants[key]

    def constant_like(self, tensor: torch.Tensor) -> Value:
        """A copy of `tensor`."""
        return Value(self, self._native.constant(tensor.cpu()))

    def require(self, condition: Operand, message: str) -> None:
        """Fails the build, or else the run, unless `condition`, which follows from sizes, holds."""
        text = message.replace("{", "(").replace("}", ")")  # The core puts values where it finds braces.
        self._native.add_assertion(self.cast(condition, "bool")._native, text)

    def read(self, scalar: Value, most: int) -> Value:
        """An integer that the host reads as the engine runs, so that sizes can depend on it."""
        limit = self.cast(most, "int64")
        return Value(self, self._native.read_size(scalar.astype("int64")._native, limit._native))

    # What PyTorch says of the node.

    @property
    def example(self) -> Any:
        """The node's first result, without elements."""
        example = self.node.meta["val"]
        return example[0] if isinstance(example, list | tuple) else example

    @property
    def dtype(self) -> str:
        """The type of the node's first result, or of its parts if it is complex."""
        dtype: torch.dtype = self.example.dtype
        return type_name(dtype.to_real())

    @property
    def shape(self) -> list[Size]:
        """The shape of the node's first result."""
        return [self.sizes.value(size) for size in self.example.shape]

    def argument(self, position: int) -> Any:
        """A positional argument as PyTorch traced it: a tensor without elements, a symbolic size or a constant."""
        return fx.node.map_arg(self.node.args[position], lambda node: node.meta["val"])

    def wants(self, position: int) -> bool:
        """Whether anything reads that result of the node."""
        return any(
            user.target is not operator.getitem or (user.args[1] == position and user.users) for user in self.node.users
        )

    # Steps that many converters take.

    def cast(self, x: Operand, dtype: str | None = None) -> Value:
        """By default to the result's type. Integers wrap, as in PyTorch."""
        dtype = dtype or self.dtype
        if isinstance(x, Value):
            return x if x.dtype == dtype else x.astype(dtype)
        if isinstance(x, complex):
            raise Unsupported("complex numbers are not supported there")
        if _dtypes.is_float(dtype):
            return self.constant(x, "float64").astype(dtype)
        return self.constant(np.array(x).astype(dtype))

    def vector(self, sizes: Sequence[Size]) -> Value:
        if not any(isinstance(size, Value) for size in sizes):
            return self.constant(sizes, "int64")
        return self.add("Concat", *(self.unsqueeze(self.cast(size, "int64"), 0) for size in sizes), axis=0)

    def reshape(self, x: Value, sizes: Sequence[Size]) -> Value:
        return self.add("Reshape", x, self.vector(sizes), allowzero=1)

    def flatten(self, x: Value) -> Value:
        return self.reshape(x, [count_of(x)])

    def unsqueeze(self, x: Value, *axes: int) -> Value:
        return self.add("Unsqueeze", x, self.vector(axes)) if axes else x

    def squeeze(self, x: Value, *axes: int) -> Value:
        return self.add("Squeeze", x, self.vector(axes)) if axes else x

    def expand(self, x: Value, sizes: Sequence[Size]) -> Value:
        return self.add("Expand", x, self.vector(sizes))

    def full(self, sizes: Sequence[Size], fill: Operand, dtype: str | None = None) -> Value:
        return self.expand(self.cast(fill, dtype), sizes)

    def iota(self, length: Size) -> Value:
        return self.add("Range", *(self.cast(bound, "int64") for bound in (0, length, 1)))

    def reduce(self, op_type: str, x: Value, axes: Sequence[int], keep: bool = False) -> Value:
        return self.add(op_type, x, self.vector(axes), keepdims=keep, noop_with_empty_axes=1)
