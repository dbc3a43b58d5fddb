"""The few steps that every Keras layer comes down to.

Each step is added to a `Graph`, which checks it and gives its shape, and is recorded for the PyTorch writer. Tensors
are in Keras's order, channels last. Kernels are in PyTorch's.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from camshaft import _dtypes
from camshaft._core import Error
from camshaft._graph import Graph
from camshaft._value import Value
from camshaft.keras import _recurrence
from camshaft.keras._description import Layer, leaves, map_leaves
from camshaft.keras._functions import FRACTIONAL, FUNCTIONS
from camshaft.keras._primitives import PRIMITIVES
from camshaft.weights import Array


def _operators(function: str) -> tuple[Callable[[Tensor, Any], Tensor], ...]:
    return (lambda a, b: a.network.apply(function, a, b)), (lambda b, a: b.network.apply(function, a, b))


@dataclass(frozen=True, eq=False)
class Tensor:
    network: Network = field(repr=False)
    id: int
    value: Value
    shape: tuple[int | None, ...]
    dtype: str
    array: Array | None = None
    """A constant's contents."""
    mask: Tensor | None = None
    """Keras's mask: which positions hold data."""

    __array_ufunc__ = None  # Makes `array + tensor` call this class.

    @property
    def ndim(self) -> int:
        return len(self.shape)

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

    def length(self, axis: int) -> Any:
        """A size to compute with: an integer, or a scalar tensor if it is known only at run time."""
        known = self.shape[self.axis(axis)]
        return self.network.primitive("length", self, self.axis(axis)) if known is None else known

    def lengths(self) -> list[Any]:
        return [self.length(axis) for axis in range(self.ndim)]

    def masked(self, mask: Tensor | None) -> Tensor:
        return replace(self, mask=mask)

    def __getitem__(self, key: Any) -> Tensor:
        return self.network.index(self, key if isinstance(key, tuple) else [key])

    def __neg__(self) -> Tensor:
        return self.network.apply("negative", self)

    def __abs__(self) -> Tensor:
        return self.network.apply("abs", self)

    def __invert__(self) -> Tensor:
        return self.network.apply("logical_not", self)

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("mod")
    __pow__, __rpow__ = _operators("power")
    __and__, __rand__ = _operators("logical_and")
    __or__, __ror__ = _operators("logical_or")
    __lt__, __gt__ = _operators("less")
    __le__, __ge__ = _operators("less_equal")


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


class Trip(NamedTuple):
    """The body of a loop."""

    items: list[Tensor]
    states: list[Tensor]
    steps: list[Step]
    output: Tensor
    next_states: list[Tensor]


@dataclass
class State:
    """What a layer keeps from one run to the next."""

    name: str
    """That of the graph's input."""
    latest: Tensor


def bounds_in(key: Sequence[Any]) -> list[Any]:
    """An index's items, with each slice as its three bounds."""
    return [b for item in key for b in ((item.start, item.stop, item.step) if type(item) is slice else (item,))]


def _value_of(given: Any) -> Any:
    if isinstance(given, slice):
        return slice(*map(_value_of, bounds_in([given])))
    return given.value if isinstance(given, Tensor) else given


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
    images: set[int] = field(default_factory=set)
    """The `id` of each tensor that a layer knows to be a channels-last image, though its steps may not show it."""
    loops: int = 0
    """How many loops the next step is inside."""
    states: dict[int, list[State]] = field(default_factory=dict)
    """Those of each stateful layer."""
    _tensors: int = 0

    def tensor(self, value: Value) -> Tensor:
        """A value that no step computes: an input."""
        self._tensors += 1
        shape = tuple(size if isinstance(size, int) else None for size in value.shape)
        return Tensor(self, self._tensors, value, shape, value.dtype)

    def state(self, name: str, like: Tensor) -> State:
        return State(name, self.tensor(self.graph.input(name, like.dtype, like.value.shape)))

    def current(self, x: Tensor) -> Tensor:
        """`x`, without its mask if a layer has removed that since."""
        return x.masked(None) if x.mask and id(x.value) in self.unmasked else x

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
        result = self._record("constant", [], self.graph.constant(array), part, array=array, trainable=trainable)
        return replace(result, array=array)

    def apply(self, function: str, *operands: Any) -> Tensor:
        """An elementwise function of tensors, arrays and numbers, which broadcast as in NumPy."""
        if function not in FUNCTIONS:
            raise Error(f"there is no function {function!r}; there are {', '.join(FUNCTIONS)}")
        given = [x if isinstance(x, Tensor) else self._operand(x) for x in operands]
        given = self._promoted(function, given)
        if function in ("maximum", "minimum") and not isinstance(given[0], Tensor):
            given.reverse()
        value = FUNCTIONS[function].add(self.graph, *(x.value if isinstance(x, Tensor) else x for x in given))
        return self._record("apply", given, value, function=function)

    def _promoted(self, function: str, given: list[Any]) -> list[Any]:
        """In Keras, integers take the type of the floats that they meet, where NumPy would widen both."""
        if function == "full_like":
            return given
        condition, values = (given[:1], given[1:]) if function == "where" else ([], given)
        if not any(isinstance(x, Tensor) for x in values):
            values = [self.constant(np.int32(values[0]) if type(values[0]) is int else values[0]), *values[1:]]
        floats = [x.dtype for x in values if isinstance(x, Tensor) and _dtypes.is_float(x.dtype)]
        if function.startswith("logical_"):
            return [self.cast(x, "bool") if isinstance(x, Tensor) else bool(x) for x in values]
        if floats or function in FRACTIONAL or any(isinstance(x, float) for x in values):
            dtype = floats[0] if floats else "float32"
            values = [self.cast(x, dtype) if isinstance(x, Tensor) and x.dtype not in floats else x for x in values]
        return condition + values

    def primitive(self, name: str, *arguments: Any) -> Tensor:
        """One of `PRIMITIVES`. An argument is a tensor, an integer, or a list of those."""
        value = PRIMITIVES[name].add(self.graph, *map_leaves(_value_of, arguments))
        tensors = [x for x in leaves(arguments) if isinstance(x, Tensor)]
        return self._record("primitive", tensors, value, name=name, arguments=arguments)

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

    def reshape(self, x: Tensor, shape: Sequence[int | Size | Tensor]) -> Tensor:
        value = x.value.reshape([n.of.value.size(n.axis) if isinstance(n, Size) else _value_of(n) for n in shape])
        sources = [n.of if isinstance(n, Size) else n for n in shape if isinstance(n, Size | Tensor)]
        return self._record("reshape", [x, *sources], value, shape=shape)

    def index(self, x: Tensor, key: Sequence[Any]) -> Tensor:
        """`x[key]`, for integers, tensors, forward slices, None and Ellipsis."""
        bounds = bounds_in(key)
        if not all(bound is None or bound is ... or type(bound) in (int, Tensor) for bound in bounds):
            raise Error("only integers, tensors and slices can index a tensor")
        value = x.value[tuple(map(_value_of, key))]
        used = sum(i.ndim if type(i) is Tensor and i.dtype == "bool" else i is not None and i is not ... for i in key)
        at = key.index(...) if ... in key else len(key)
        whole_key = [*key[:at], *[slice(None)] * (x.ndim - used), *key[at + 1 :]]
        return self._record("index", [x, *(b for b in bounds if type(b) is Tensor)], value, key=whole_key)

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

    def conv_transpose(self, x: Tensor, weight: Array, bias: Array | None, window: Window, part: str = "") -> Tensor:
        """The window's pads are cropped from the result. A negative one at the end lengthens it."""
        pads = window.pads or []
        attributes = replace(window, pads=[(before, max(after, 0)) for before, after in pads]).attributes()
        longer = [max(-after, 0) for _, after in pads]
        value = self._spatial("ConvTranspose", x, weight, bias, output_padding=longer, **attributes)
        return self._record("conv_transpose", [x], value, part, weight=weight, bias=bias, window=window)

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

    def scan(self, body: Callable[..., Any], sequences: list[Tensor], states: list[Tensor]) -> list[Tensor]:
        """The output of every step along axis 1, then the last states.

        `body` takes one item of each sequence and the states, and may use no other tensor from outside. It gives the
        output and the next states.
        """
        graph, outer_steps, trips = self.graph, self.steps, []

        def add_trip(number: Any, carried: list[Any], captured: list[Any]) -> list[Any]:
            self.steps = []
            items = [self.tensor(Value(graph, each)[:, Value(graph, number)]) for each in captured]
            before = [self.tensor(Value(graph, each)) for each in carried]
            output, after = body(items, before)
            trips.append(Trip(items, before, self.steps, output, after))
            return [y.value._native for y in (*after, output)]

        length = sequences[0].value.size(1)
        initial, captures = ([x.value._native for x in each] for each in (states, sequences))
        self.loops += 1
        try:
            *last, stacked = (
                Value(graph, y) for y in graph._native.add_scan(length._native, initial, captures, add_trip)
            )
        finally:
            self.steps = outer_steps
            self.loops -= 1
        stacked = stacked.reshape(length, *map(stacked.size, range(1, stacked.ndim)))
        results = [self.tensor(y) for y in (stacked.transpose(1, 0, *range(2, stacked.ndim)), *last)]
        self.steps.append(Step("scan", [*sequences, *states], results, {"trip": trips[-1]}, self.scope, ""))
        return results
