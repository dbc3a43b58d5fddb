"""The weights of layers that Keras may have quantised, as floats, and the rounding of those layers' inputs."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from camshaft._core import Error
from camshaft.keras import _arrays as arrays
from camshaft.keras._call import Call
from camshaft.keras._network import Tensor
from camshaft.weights import Array

_FLOAT8_MOST = 448.0
# Earlier versions laid these modes out otherwise, in arrays that may have the same shapes.
_FIRST_READ = {"int4": (3, 14), "gptq": (3, 16), "awq": (3, 16)}


class Kernel(NamedTuple):
    """The axes of a product's weights."""

    shape: Sequence[Any]
    """Only a kernel of floats may have unknown sizes."""
    summed: Sequence[int]
    kept: Sequence[int]
    """In the result's order."""
    shared: Sequence[int] = ()
    """Those of the kept axes that the input has too."""

    def size(self, axes: Sequence[int]) -> int:
        return math.prod(self.shape[axis] for axis in axes)


class Projection(NamedTuple):
    x: Tensor
    kernel: Array
    bias: Array | None


def _mode(call: Call) -> str:
    mode = call.layer.quantization[0]
    call.ignore("quantization_config")
    if call.version < _FIRST_READ.get(mode, (0, 0)):
        raise Error(
            f"its {mode} weights are in the layout of Keras {call.version[0]}.{call.version[1]}; quantise the model "
            f"with Keras {'.'.join(map(str, _FIRST_READ[mode]))} or later"
        )
    return mode


def _rounded(array: Array, digits: int, least_exponent: int) -> Array:
    """To a float with that many binary digits."""
    step = np.exp2(np.maximum(np.frexp(array)[1] - 1, least_exponent) + 1.0 - digits)
    return np.asarray(np.round(array / step) * step, np.float32)


def _fields(packed: Array, base: int, per_byte: int, count: int) -> Array:
    """The first `count` digits that each row of bytes holds."""
    digits = packed.view(np.uint8)[..., None] // (base ** np.arange(per_byte)).astype(np.uint8) % base
    return np.asarray(digits.reshape(len(packed), -1)[:, :count], np.float32)


def _nibbles(packed: Array, count: int) -> Array:
    return np.asarray((_fields(packed, 16, 2, count) + 8) % 16 - 8)


def _by_groups(steps: Array, scales: Array, zeros: Array, groups: Array) -> Array:
    """`groups` has each row's group."""
    rows = groups.astype(np.int64)
    return np.asarray((steps - zeros[rows]) * scales[rows], np.float32)


def rounded_input(call: Call, x: Tensor, axes: Any) -> Any:
    """To integer steps, with a scale for each run along `axes`, if the layer quantises its input."""
    usual: Any = {"class_name": "AbsMaxQuantizer", "config": {}} if _mode(call) == "int8" else None
    settings = call.get("quantization_config", None)
    quantizer = usual if settings is None else settings["config"].get("activation_quantizer")
    if quantizer is None or _mode(call) not in ("int8", "int4"):
        return x
    if quantizer["class_name"] != "AbsMaxQuantizer" or not quantizer.get("module", "keras").startswith("keras"):
        raise Error(f"its input's quantiser, {quantizer['class_name']}, is not supported")
    low, high = quantizer["config"].get("value_range", (-127, 127))
    axes = quantizer["config"].get("axis", -1) if axes is None else axes
    scale = high / (arrays.largest(abs(x), axes, keepdims=True) + quantizer["config"].get("epsilon", 1e-7))
    steps = arrays.clip(arrays.apply("round", x * scale), float(low), float(high))
    return steps / scale


def _float8(call: Call, x: Tensor, kernel: Array, bias: Array | None) -> Projection:
    # After each scale comes its history, which only training reads, as it does the last scale.
    input_scale, _, scale, *_ = (call.weight(*shape) for shape in [(), (None,)] * 3)
    inside = arrays.clip(x / float(input_scale), -_FLOAT8_MOST, _FLOAT8_MOST)
    x = arrays.cast(arrays.cast(inside, "float8_e4m3fn"), "float32") * float(input_scale)
    kernel = _rounded(np.clip(kernel / scale, -_FLOAT8_MOST, _FLOAT8_MOST), 4, -6) * scale
    is_narrowed = bias is not None and call.layer.dtype.endswith("_float32")
    return Projection(x, kernel, _rounded(bias, 8, -126) if bias is not None and is_narrowed else bias)


def _calibrated(call: Call, kernel: Kernel) -> Array:
    """GPTQ's and AWQ's weights are a matrix, whose rows are the shared axes and then the summed ones."""
    mode, bits, _ = call.layer.quantization
    free = [axis for axis in sorted(kernel.kept) if axis not in kernel.shared]
    rows, columns = kernel.size([*kernel.shared, *kernel.summed]), kernel.size(free)
    per_byte = 8 // int(bits) if bits in ("2", "4") else 1
    packed = call.stored("uint8", rows, math.ceil(columns / per_byte))
    steps = packed if per_byte == 1 else _fields(packed, 2 ** int(bits), per_byte, columns)
    scales, zeros = call.weight(None, columns), call.stored("uint8", None, columns)
    divisors = call.weight(rows)[:, None] if mode == "awq" else np.float32(1)
    matrix = _by_groups(steps.astype(np.float32), scales, zeros, call.weight(rows)) / divisors
    order = [*kernel.shared, *kernel.summed, *free]
    return matrix.reshape([kernel.shape[axis] for axis in order]).transpose(np.argsort(order).tolist())


def _scaled_int8(call: Call, steps: Array, kernel: Kernel) -> Array:
    """The scales are shaped to divide the result."""
    scales = call.weight(*call.next_shape()).reshape([steps.shape[axis] for axis in kernel.kept])
    shape = [size if axis in kernel.kept else 1 for axis, size in enumerate(steps.shape)]
    return np.asarray(steps / scales.transpose(np.argsort(kernel.kept).tolist()).reshape(shape))


def _scaled_int4(call: Call, steps: Array) -> Array:
    rows, columns = steps.shape
    if len(call.next_shape()) == 1:
        return steps / call.weight(columns)
    return _by_groups(steps, call.weight(None, columns), call.stored("int8", None, columns), call.weight(rows))


def projection(call: Call, x: Tensor, axes: Any, kernel: Kernel, bias_shape: Sequence[Any] | None) -> Projection:
    """Reads the next weights, of a product that sums those axes of `x`."""
    mode, x = _mode(call), call.floats(x)

    def read_bias() -> Array | None:
        return None if bias_shape is None else call.weight(*bias_shape)

    if mode in ("", "float8"):
        plain = Projection(x, call.weight(*kernel.shape), read_bias())
        return _float8(call, *plain) if mode else plain
    if mode in ("gptq", "awq"):
        bias = read_bias()
        return Projection(x, _calibrated(call, kernel), bias)
    rows, columns = kernel.size(kernel.summed), kernel.size(kernel.kept)
    if mode == "int8":
        steps, bias = call.stored("int8", *kernel.shape), read_bias()
        matrix = _scaled_int8(call, steps, kernel)
    elif mode == "int4":
        packed, bias = call.stored("int8", rows, math.ceil(columns / 2)), read_bias()
        matrix = _scaled_int4(call, _nibbles(packed, columns))
    elif mode == "ternary":
        packed, bias = call.stored("uint8", rows, math.ceil(columns / 5)), read_bias()
        matrix = (_fields(packed, 3, 5, columns) - 1) * call.weight()
    else:
        raise Error(f"its quantisation mode, {mode}, is not supported")
    return Projection(rounded_input(call, x, axes), matrix.reshape(kernel.shape), bias)


def tables(call: Call, tokens: int, features: int, count: int) -> list[Array]:
    """An embedding's table, as [tokens, features]. A second one is stored transposed, and shares the first's groups."""
    mode = _mode(call)
    if mode not in ("", "int8", "int4"):
        raise Error(f"its quantisation mode, {mode}, is not supported")
    found, groups = [], None
    for is_transposed in (False, True)[:count]:

        def read(dtype: str, width: int | None, is_transposed: bool = is_transposed) -> Array:
            return call.stored(dtype, width, tokens).T if is_transposed else call.stored(dtype, tokens, width)

        if not mode:
            found.append(read("float32", features))
            continue
        steps = read("int8", features) if mode == "int8" else _nibbles(read("int8", math.ceil(features / 2)), features)
        if len(call.next_shape()) == 1:
            found.append(steps / call.weight(tokens)[:, None])
            continue
        scales, zeros = read("float32", None), read("int8", None)
        groups = call.weight(features) if groups is None else groups
        found.append(_by_groups(steps.T, scales.T, zeros.T, groups).T)
    return found
