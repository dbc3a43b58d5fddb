"""Models written by hand."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from camshaft import _checks, _core, _dtypes
from camshaft._core import Error
from camshaft._value import Value

# What NumPy's operators mean for booleans, which ONNX's arithmetic does not take.
_ON_BOOLEANS = {"BitwiseAnd": "And", "BitwiseOr": "Or", "BitwiseXor": "Xor", "Add": "Or", "Mul": "And"}


def _is_number(x: object) -> bool:
    return isinstance(x, int | float) and not isinstance(x, np.generic)


def _attribute(name: str, value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, list | tuple):
        return [_attribute(name, item) for item in value]
    if isinstance(value, int):
        return int(_checks.integer(f'attribute "{name}"', value, -(2**63)))
    return _checks.string(f'attribute "{name}"', value) if isinstance(value, str) else value


def _per_axis(what: str, given: int | Sequence[int], axes: int) -> list[int]:
    sizes = [given] * axes if isinstance(given, int | np.integer) else _checks.items(what, given)
    if len(sizes) != axes:
        _checks.refuse(what, f"one integer, or one for each of {axes} spatial axes", given)
    return [_checks.integer(what, size) for size in sizes]


class Graph:
    """A model written by hand. Types and shapes are checked as each operator is added.

    Wherever a `Value` is taken, an array or a number becomes a constant.
    """

    def __init__(self) -> None:
        self._native = _core.Graph()
        self._files: Sequence[_checks.Path] = ()  # Those that it was read from, which its plan must not replace.
        self._state: dict[str, str] = {}  # The model's own, as `build` takes it.

    def input(self, name: str, dtype: Any, shape: Sequence[int | str]) -> Value:
        """A string in `shape` names a dynamic size. Sizes of one name are equal."""
        what = f'each size of input "{name}"'
        sizes = [
            (_checks.string if isinstance(n, str) else _checks.integer)(what, n) for n in _checks.items("shape", shape)
        ]
        return Value(self, self._native.input(_checks.string("name", name), _dtypes.name_of(dtype), sizes))

    def constant(self, array: Any, dtype: Any = None) -> Value:
        """A copy of anything that `numpy.asarray` takes."""
        name = None if dtype is None else _dtypes.name_of(dtype)
        try:
            elements = np.asarray(array, "float64" if name in _dtypes.FROM_ML_DTYPES else name)
        except (TypeError, ValueError, OverflowError, RuntimeError) as error:
            raise Error(f"cannot make a constant of this {type(array).__name__}: {error}") from None
        value = Value(self, self._native.constant(elements))
        return value.astype(name) if name in _dtypes.FROM_ML_DTYPES else value

    def output(self, name: str, value: Any) -> None:
        """Makes `value`, as it is now, an output."""
        self._native.output(_checks.string("name", name), self._value(value)._native)

    def op(self, op_type: str, /, *inputs: Any, outputs: int = 1, name: str = "", **attributes: Any) -> Any:
        """Adds any ONNX operator, with its meaning at opset 21 (or at its first opset, if that is later).

        It returns a `Value`, or a tuple of them when `outputs` is above one. None skips an optional input.
        `name` appears in errors and in `Engine.layers`.
        """
        natives = self._native.op(
            _checks.string("op_type", op_type),
            [None if x is None else self._value(x)._native for x in inputs],
            {key: _attribute(key, value) for key, value in attributes.items()},
            _checks.integer("outputs", outputs, 1, 1 << 20),
            _checks.string("name", name),
        )
        values = tuple(Value(self, native) for native in natives)
        return values[0] if outputs == 1 else values

    # Elementwise.

    def exp(self, x: Any) -> Value:
        return self._op1("Exp", x)

    def log(self, x: Any) -> Value:
        return self._op1("Log", x)

    def sqrt(self, x: Any) -> Value:
        return self._op1("Sqrt", x)

    def tanh(self, x: Any) -> Value:
        return self._op1("Tanh", x)

    def sigmoid(self, x: Any) -> Value:
        return self._op1("Sigmoid", x)

    def relu(self, x: Any) -> Value:
        return self._op1("Relu", x)

    def gelu(self, x: Any) -> Value:
        return self._op1("Gelu", x)

    def silu(self, x: Any) -> Value:
        return self._binary("Mul", x, self.sigmoid(x))

    def minimum(self, a: Any, b: Any) -> Value:
        return self._binary("Min", a, b)

    def maximum(self, a: Any, b: Any) -> Value:
        return self._binary("Max", a, b)

    def clip(self, x: Any, low: Any, high: Any) -> Value:
        return self.minimum(self.maximum(x, low), high)

    def where(self, condition: Any, if_true: Any, if_false: Any) -> Value:
        return self._op1("Where", self._value(condition).astype("bool"), *self._promoted(if_true, if_false))

    def concat(self, parts: Sequence[Any], axis: int = 0) -> Value:
        return self._op1("Concat", *self._promoted(*_checks.items("parts", parts)), axis=axis)

    # Layers. Weights are laid out as PyTorch's, and take the type of `x`. Images are [batch, channels, spatial...].

    def linear(self, x: Value, weight: Any, bias: Any = None) -> Value:
        """`weight` is [outputs, inputs]."""
        weight, bias = self._like(x, weight, bias)
        y: Value = x @ weight.T
        return y if bias is None else y + bias

    def conv(
        self,
        x: Value,
        weight: Any,
        bias: Any = None,
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
    ) -> Value:
        """`weight` is [outputs, inputs / groups, kernel...]."""
        x = self._value(x)
        dilations = _per_axis("dilation", dilation, x.ndim - 2)
        window = self._window(x, stride, padding)
        weight, bias = self._like(x, weight, bias)
        return self._op1("Conv", x, weight, bias, dilations=dilations, group=groups, **window)

    def max_pool(
        self, x: Value, kernel: int | Sequence[int], stride: int | Sequence[int] | None = None, padding: int = 0
    ) -> Value:
        """The stride is the kernel's size by default."""
        return self._pool("MaxPool", x, kernel, stride, padding)

    def average_pool(
        self, x: Value, kernel: int | Sequence[int], stride: int | Sequence[int] | None = None, padding: int = 0
    ) -> Value:
        """The stride is the kernel's size by default. Padding counts as zeros."""
        return self._pool("AveragePool", x, kernel, stride, padding, count_include_pad=1)

    def batch_norm(self, x: Value, scale: Any, bias: Any, mean: Any, variance: Any, epsilon: float = 1e-5) -> Value:
        return self._op1("BatchNormalization", x, *self._like(x, scale, bias, mean, variance), epsilon=epsilon)

    def layer_norm(self, x: Value, scale: Any, bias: Any = None, epsilon: float = 1e-5) -> Value:
        """Normalises as many last axes as `scale` has."""
        scale, bias = self._like(x, scale, bias)
        return self._op1("LayerNormalization", x, scale, bias, axis=-scale.ndim, epsilon=epsilon)

    def softmax(self, x: Any, axis: int = -1) -> Value:
        return self._op1("Softmax", x, axis=axis)

    def attention(self, query: Value, key: Value, value: Value, mask: Any = None, causal: bool = False) -> Value:
        """Scaled dot-product attention on [batch, heads, length, size]. `mask` is added, or is true where allowed."""
        return self._op1("Attention", query, key, value, mask, is_causal=causal)

    def _value(self, x: Any) -> Value:
        if not isinstance(x, Value):
            return self.constant(x)
        if x.graph is not self:
            raise Error(f"{x} belongs to another Graph")
        return x

    def _op1(self, op_type: str, *inputs: Any, **attributes: Any) -> Value:
        """`op`, for an operator with one result."""
        value: Value = self.op(op_type, *inputs, **attributes)
        return value

    def _native_op(self, op_type: str, *inputs: _core.Value, **attributes: Any) -> _core.Value:
        return self._native.op(op_type, list(inputs), attributes, 1, "")[0]

    def _like(self, x: Value, *weights: Any) -> list[Any]:
        """Each array as a constant of `x`'s type."""
        dtype = self._value(x).dtype
        return [w if w is None or isinstance(w, Value) else self.constant(w, dtype) for w in weights]

    def _promoted(self, *operands: Any) -> list[Value]:
        """The operands in their common type, by NumPy's rules."""
        if not operands:
            raise Error("at least one value is needed")
        typed = [x if _is_number(x) else self._value(x) for x in operands]
        dtype = _dtypes.common(*(x.dtype if isinstance(x, Value) else x for x in typed))
        return [x.astype(dtype) if isinstance(x, Value) else self.constant(x, dtype) for x in typed]

    def _binary(self, op: str, left: Any, right: Any) -> Value:
        a, b = self._promoted(left, right)
        if op == "Div":
            a, b = (x.astype(_dtypes.of_quotient(x.dtype)) for x in (a, b))
        if op == "FloorDiv":
            # Through the remainder, as NumPy does: floor(1 / 0.1) is 10, but 1 // 0.1 is 9.
            whole = self._op1("Div", a - a % b, b)
            return self.where(b == 0, a / b, self._op1("Round", whole)) if _dtypes.is_float(a.dtype) else whole
        return self._op1(_ON_BOOLEANS.get(op, op) if a.dtype == "bool" else op, a, b)

    def _window(self, x: Value, stride: int | Sequence[int], padding: int | Sequence[int]) -> dict[str, list[int]]:
        axes = self._value(x).ndim - 2
        return {"strides": _per_axis("stride", stride, axes), "pads": _per_axis("padding", padding, axes) * 2}

    def _pool(self, op: str, x: Value, kernel: Any, stride: Any, padding: Any, **attributes: int) -> Value:
        window = self._window(x, kernel if stride is None else stride, padding)
        return self._op1(
            op, x, kernel_shape=_per_axis("kernel", kernel, self._value(x).ndim - 2), **window, **attributes
        )
