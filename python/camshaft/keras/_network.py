"""The few steps that every Keras layer comes down to.

Each step is added to a `Graph`, which checks it and gives its shape, and is recorded for the PyTorch writer. Tensors
are in Keras's order, channels last. Kernels are in PyTorch's.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from camshaft._core import Error
from camshaft._graph import Graph
from camshaft._value import Value
from camshaft.keras import _recurrence
from camshaft.keras._description import Layer, leaves
from camshaft.keras._functions import FUNCTIONS
from camshaft.weights import Array


def _operators(function: str) -> tuple[Callable[[Tensor, Any], Tensor], ...]:
    return (lambda a, b: a.network.apply(function, a, b)), (lambda b, a: b.network.apply(function, a, b))


@dataclass(frozen=True, eq=False)
class Tensor:
    network: Network
    id: int
    value: Value
    mask: Tensor | None = None
    """Keras's mask: which positions hold data."""

    __array_ufunc__ = None  # Makes `array + tensor` call this class.

    @property
    def shape(self) -> tuple[int | None, ...]:
        return tuple(size if isinstance(size, int) else None for size in self.value.shape)

    @property
    def ndim(self) -> int:
        return self.value.ndim

    @property
    def dtype(self) -> str:
        return self.value.dtype

    def axis(self, axis: int) -> int:
        if not -self.ndim <= axis < self.ndim:
            raise Error(f"there is no axis {axis} in shape {self.shape}")
        return int(axis % self.ndim)

    def axes(self, given: int | Sequence[int] | None) -> list[int]:
        return list(range(self.ndim)) if given is None else sorted(self.axis(axis) for axis in leaves(given))

    def size(self, axis: int) -> int | Size:
        """For `Network.reshape`."""
        known = self.shape[axis]
        return Size(self, self.axis(axis)) if known is None else known

    def masked(self, mask: Tensor | None) -> Tensor:
        return replace(self, mask=mask)

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __pow__, __rpow__ = _operators("power")


class Size(NamedTuple):
    """A size that is known only at run time."""

    of: Tensor
    axis: int


@dataclass(frozen=True)
class Window:
    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    pads: list[tuple[int, int]] | None
    """Before and after each axis, or None for 'same' padding that depends on a size known only at run time."""

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]

    def attributes(self) -> dict[str, Any]:
        pads = {"auto_pad": "SAME_UPPER"} if self.pads is None else {"pads": _onnx_pads(self.pads)}
        return {"kernel_shape": self.kernel, "strides": self.strides, "dilations": self.dilations, **pads}


@dataclass(frozen=True)
class Step:
    kind: str
    """The method of `Network` that made it."""
    operands: list[Any]
    results: list[Tensor]
    settings: dict[str, Any]
    scope: tuple[Layer, ...]
    """The layer that it belongs to, after those that hold that layer."""
    part: str
    """Which of the layer's parts, if it has several with weights."""


def _onnx_pads(pads: Sequence[tuple[int, int]]) -> list[int]:
    return [before for before, _ in pads] + [after for _, after in pads]


def first_order(rank: int) -> tuple[int, ...]:
    """The transpose from channels last to channels first."""
    return (0, rank - 1, *range(1, rank - 1))


def last_order(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


@dataclass
class Network:
    graph: Graph = field(default_factory=Graph)
    steps: list[Step] = field(default_factory=list)
    scope: tuple[Layer, ...] = ()
    unmasked: set[int] = field(default_factory=set)
    """The `id` of each value whose mask a layer has removed for all that read it later."""
    _tensors: int = 0

    def tensor(self, value: Value) -> Tensor:
        """A value that no step computes: an input."""
        self._tensors += 1
        return Tensor(self, self._tensors, value)

    def _record(self, kind: str, operands: Sequence[Any], value: Value, part: str = "", **settings: Any) -> Tensor:
        result = self.tensor(value)
        self.steps.append(Step(kind, list(operands), [result], settings, self.scope, part))
        return result

    def _op(self, op_type: str, *inputs: Any, **attributes: Any) -> Any:
        return self.graph.op(op_type, *inputs, name=self.scope[-1].name if self.scope else "", **attributes)

    def _spatial(self, op_type: str, x: Tensor, *inputs: Any, **attributes: Any) -> Any:
        """The layout pass cancels these transposes."""
        y = self._op(op_type, x.value.transpose(first_order(x.ndim)), *inputs, **attributes)
        return y.transpose(last_order(x.ndim))

    # Values.

    def constant(self, array: Any, part: str = "", trainable: bool = False) -> Tensor:
        """Floating-point values become float32. A `trainable` one is a parameter in PyTorch, named after `part`."""
        array = np.asarray(array)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        return self._record("constant", [], self.graph.constant(array), part, array=array, trainable=trainable)

    def apply(self, function: str, *operands: Any) -> Tensor:
        """An elementwise function of tensors, arrays and numbers, which broadcast as in NumPy."""
        if function not in FUNCTIONS:
            raise Error(f"there is no function {function!r}; there are {', '.join(FUNCTIONS)}")
        given = [x if isinstance(x, Tensor) else self._operand(x) for x in operands]
        if function in ("maximum", "minimum") and not isinstance(given[0], Tensor):
            given.reverse()
        value = FUNCTIONS[function].add(self.graph, *(x.value if isinstance(x, Tensor) else x for x in given))
        return self._record("apply", given, value, function=function)

    def _operand(self, given: Any) -> Any:
        array = np.asarray(given)
        if array.dtype.kind not in "biuf":
            raise Error(f"{given!r} is not a number or an array of numbers")
        return self.constant(array) if array.ndim else array.item()

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return x if x.dtype == dtype else self._record("cast", [x], x.value.astype(dtype))

    def positions(self, x: Tensor, axis: int) -> Tensor:
        """0, 1, 2... for the length of an axis."""
        value = self._op("Range", np.int64(0), x.value.size(axis), np.int64(1))
        return self._record("positions", [x], value, axis=x.axis(axis))

    def dropout(self, x: Tensor, rate: float, kind: str = "Dropout") -> Tensor:
        """It does nothing, except in a PyTorch module that is being trained. `kind` is a class of torch.nn."""
        return self._record("dropout", [x], x.value, "dropout", rate=float(rate), module=kind) if rate else x

    # Shapes.

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        order = [x.axis(axis) for axis in order]
        if order == list(range(x.ndim)):
            return x
        return self._record("transpose", [x], x.value.transpose(order), order=order)

    def reshape(self, x: Tensor, shape: Sequence[int | Size]) -> Tensor:
        value = x.value.reshape([size.of.value.size(size.axis) if isinstance(size, Size) else size for size in shape])
        return self._record("reshape", [x, *(size.of for size in shape if isinstance(size, Size))], value, shape=shape)

    def index(self, x: Tensor, key: Sequence[Any]) -> Tensor:
        """`x[key]`, for integers, slices of integers, None and Ellipsis."""
        bounds = [b for item in key for b in ((item.start, item.stop, item.step) if type(item) is slice else (item,))]
        if not all(bound is None or bound is ... or type(bound) is int for bound in bounds):
            raise Error("only constant integers and slices can index a tensor")
        value = x.value[tuple(key)]
        rest = [slice(None)] * (x.ndim - sum(item is not None and item is not ... for item in key))
        at = key.index(...) if ... in key else len(key)
        return self._record("index", [x], value, key=[*key[:at], *rest, *key[at + 1 :]])

    def expand(self, x: Tensor, axis: int) -> Tensor:
        """Inserts an axis of size 1."""
        return self.index(x, [*[slice(None)] * (axis % (x.ndim + 1)), None])

    def flip(self, x: Tensor, axis: int) -> Tensor:
        return self._record("flip", [x], x.value[(slice(None),) * axis + (slice(None, None, -1),)], axis=axis)

    def pad(self, x: Tensor, pads: Sequence[tuple[int, int]]) -> Tensor:
        """Zeros before and after every axis."""
        return self._record("pad", [x], self._op("Pad", x.value, np.array(_onnx_pads(pads), np.int64)), pads=pads)

    def concat(self, parts: Sequence[Tensor], axis: int = -1) -> Tensor:
        axis = parts[0].axis(axis)
        return self._record("concat", parts, self.graph.concat([part.value for part in parts], axis), axis=axis)

    # Along axes.

    def reduce(self, function: str, x: Tensor, axes: Any, keepdims: bool = False) -> Tensor:
        """`function` is "sum", "mean", "max" or "min", or "any" or "all" for booleans."""
        axes, keepdims = x.axes(axes), bool(keepdims)
        if function not in ("sum", "mean", "max", "min", "any", "all"):
            raise Error(f"there is no reduction {function!r}")
        if function in ("any", "all"):
            value = (Value.max if function == "any" else Value.min)(x.value.astype("int32"), axes, keepdims) != 0
        else:
            value = getattr(x.value, function)(axes, keepdims)
        return self._record("reduce", [x], value, function=function, axes=axes, keepdims=keepdims)

    def softmax(self, x: Tensor, axis: int = -1, log: bool = False) -> Tensor:
        value = self._op("LogSoftmax" if log else "Softmax", x.value, axis=x.axis(axis))
        return self._record("softmax", [x], value, axis=x.axis(axis), log=log)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return self._record("matmul", [a, b], self._op("MatMul", a.value, b.value))

    def einsum(self, equation: str, *operands: Tensor) -> Tensor:
        value = self._op("Einsum", *(x.value for x in operands), equation=equation)
        return self._record("einsum", operands, value, equation=equation)

    # Layers.

    def dense(self, x: Tensor, weight: Array, bias: Array | None, part: str = "") -> Tensor:
        y = self._op("MatMul", x.value, weight.T)
        return self._record("dense", [x], y if bias is None else y + bias, part, weight=weight, bias=bias)

    def embedding(self, x: Tensor, weight: Array) -> Tensor:
        return self._record("embedding", [x], self._op("Gather", weight, x.value), weight=weight)

    def conv(self, x: Tensor, weight: Array, bias: Array | None, window: Window, groups: int, part: str = "") -> Tensor:
        value = self._spatial("Conv", x, weight, bias, group=groups, **window.attributes())
        return self._record("conv", [x], value, part, weight=weight, bias=bias, window=window, groups=groups)

    def conv_transpose(self, x: Tensor, weight: Array, bias: Array | None, window: Window) -> Tensor:
        """The window's pads are cropped from the result. A negative one at the end lengthens it."""
        pads = window.pads or []
        attributes = replace(window, pads=[(before, max(after, 0)) for before, after in pads]).attributes()
        longer = [max(-after, 0) for _, after in pads]
        value = self._spatial("ConvTranspose", x, weight, bias, output_padding=longer, **attributes)
        return self._record("conv_transpose", [x], value, weight=weight, bias=bias, window=window)

    def pool(self, x: Tensor, window: Window, average: bool) -> Tensor:
        """Padding counts in neither the maximum nor the average."""
        value = self._spatial("AveragePool" if average else "MaxPool", x, **window.attributes())
        return self._record("pool", [x], value, window=window, average=average)

    def resize(self, x: Tensor, linear: bool, scales: Sequence[int] = (), sizes: Sequence[int] = ()) -> Tensor:
        """By whole `scales`, or to `sizes`."""
        exact = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        inputs = (None, np.array(sizes, np.int64)) if sizes else (np.array(scales, np.float32),)
        mode = {"mode": "linear"} if linear else exact
        value = self._spatial("Resize", x, None, *inputs, axes=list(range(2, x.ndim)), **mode)
        return self._record("resize", [x], value, linear=linear, scales=scales, sizes=sizes)

    def batch_norm(self, x: Tensor, arrays: dict[str, Array], epsilon: float, momentum: float) -> Tensor:
        """`arrays` has PyTorch's names, and may lack "weight" and "bias", here and in the next two."""
        scale = arrays.get("weight", 1) / np.sqrt(arrays["running_var"].astype(np.float64) + epsilon)
        shift = arrays.get("bias", 0) - arrays["running_mean"] * scale
        value = self._op("Add", self._op("Mul", x.value, scale.astype(np.float32)), shift.astype(np.float32))
        return self._record("batch_norm", [x], value, arrays=arrays, epsilon=epsilon, momentum=momentum)

    def layer_norm(self, x: Tensor, arrays: dict[str, Array], epsilon: float, shape: Sequence[int]) -> Tensor:
        weight, bias = arrays.get("weight", np.ones(shape, np.float32)), arrays.get("bias")
        value = self._op("LayerNormalization", x.value, weight, bias, axis=-len(shape), epsilon=epsilon)
        return self._record("layer_norm", [x], value, arrays=arrays, epsilon=epsilon, shape=shape)

    def group_norm(self, x: Tensor, arrays: dict[str, Array], epsilon: float, groups: int) -> Tensor:
        ones = np.ones(x.shape[-1] or 0, np.float32)
        weights = arrays.get("weight", ones), arrays.get("bias", ones * 0)
        value = self._spatial("GroupNormalization", x, *weights, num_groups=groups, epsilon=epsilon)
        return self._record("group_norm", [x], value, arrays=arrays, epsilon=epsilon, groups=groups)

    def recurrent(self, x: Tensor, cell: _recurrence.Cell, mask: Tensor | None, states: list[Tensor]) -> list[Tensor]:
        """The output of every step, then the last states. A masked step repeats the output before it, or gives 0."""
        values = _recurrence.add(
            self._op, cell, x.value, mask.value if mask else None, [state.value for state in states]
        )
        results = [self.tensor(value) for value in values]
        self.steps.append(Step("recurrent", [x, mask, *states], results, {"cell": cell}, self.scope, ""))
        return results
