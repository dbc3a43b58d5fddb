"""Weights and images between TensorFlow's order and that of PyTorch and TensorRT, as contiguous copies."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from camshaft import _checks, _output
from camshaft._core import Error

Array: TypeAlias = NDArray[Any]

_KINDS = ("conv", "transposed", "depthwise", "dense")
# For each of PyTorch's gates, its place in Keras. Each order is its own inverse.
_GATES = {"rnn": (0,), "gru": (1, 0, 2), "lstm": (0, 1, 2, 3)}


def _numbers(what: str, given: ArrayLike, low: int, high: int = 64) -> Array:
    array = np.asarray(given)
    if array.dtype.kind in "OSU":
        _checks.refuse(what, "an array of numbers", given)
    if not low <= array.ndim <= high:
        ranks = f"{low}" if low == high else f"at least {low}" if high == 64 else f"{low} to {high}"
        raise Error(f"{what} must have {ranks} axes, but its shape is {array.shape}")
    return array


def _kernel(kernel: ArrayLike, kind: str) -> Array:
    if kind not in _KINDS:
        _checks.refuse("kind", f"one of {', '.join(_KINDS)}", kind)
    return _numbers("a dense kernel", kernel, 2, 2) if kind == "dense" else _numbers(f"a {kind} kernel", kernel, 3)


def _check_bias(bias: ArrayLike | None, kernel: Array, outputs: int, order: str) -> None:
    if bias is not None and np.shape(bias) != (outputs,):
        raise Error(
            f"the bias has shape {np.shape(bias)}, but in {order}'s order a kernel of shape {kernel.shape} has "
            f"{outputs} output channels; check the kernel's kind, and that it has not been converted already"
        )


def to_torch(kernel: ArrayLike, kind: str = "conv", *, bias: ArrayLike | None = None) -> Array:
    """A TensorFlow kernel in PyTorch's order. A bias needs no conversion; one given here is checked against it."""
    given = _kernel(kernel, kind)
    array = given.reshape(*given.shape[:-2], 1, -1) if kind == "depthwise" else given
    _check_bias(bias, given, array.shape[-2 if kind == "transposed" else -1], "TensorFlow")
    return np.moveaxis(array, (-1, -2), (0, 1)).copy()


def to_tensorflow(
    kernel: ArrayLike, kind: str = "conv", *, bias: ArrayLike | None = None, multiplier: int = 1
) -> Array:
    """The inverse of `to_torch`. `multiplier` is a depthwise kernel's outputs for each input channel."""
    given = _kernel(kernel, kind)
    _check_bias(bias, given, given.shape[1 if kind == "transposed" else 0], "PyTorch")
    array = np.moveaxis(given, (0, 1), (-1, -2)).copy()
    if kind != "depthwise":
        return array
    if given.shape[1] != 1 or given.shape[0] % _checks.integer("multiplier", multiplier, 1):
        raise Error(f"a depthwise kernel must be [channels * {multiplier}, 1, size...], but it is {given.shape}")
    return array.reshape(*array.shape[:-2], -1, multiplier)


def order_advice(shape: Sequence[int]) -> str:
    """What to tell one who gave a convolution's kernel of this shape in TensorFlow's order."""
    order = (len(shape) - 1, len(shape) - 2, *range(len(shape) - 2))
    return (
        f"the kernel of shape {tuple(shape)} seems to be in TensorFlow's order; pass "
        f'np.ascontiguousarray(kernel.transpose{order}), or camshaft.weights.to_torch(kernel, "depthwise") '
        "if it is depthwise"
    )


def is_in_tensorflow_order(shape: Sequence[int], window: Sequence[int]) -> bool:
    """Whether a kernel's shape shows that it is, and reading it in PyTorch's order would therefore scramble it."""
    sizes, channels = tuple(shape[:-2]), shape[-2:]
    moves = sum(size > 1 for size in (math.prod(sizes), *channels)) > 1
    return moves and sizes == tuple(window) != tuple(shape[2:])


def _flattened(shape: Sequence[int], features: int) -> list[int]:
    sizes = [_checks.integer("each size in shape", size, 1) for size in _checks.items("shape", shape)]
    if not sizes or math.prod(sizes) != features:
        raise Error(f"the kernel takes {features} features, but shape {tuple(sizes)} holds {math.prod(sizes)}")
    return sizes


def flat_dense_to_torch(kernel: ArrayLike, shape: Sequence[int]) -> Array:
    """The kernel of a Dense after a Flatten of `shape`, (size..., channels), for a channels-first flatten."""
    array = _kernel(kernel, "dense")
    return to_torch(array.reshape(1, *_flattened(shape, len(array)), -1)).reshape(array.shape[::-1])


def flat_dense_to_tensorflow(kernel: ArrayLike, shape: Sequence[int]) -> Array:
    """The inverse of `flat_dense_to_torch`, with the same channels-last `shape`."""
    array = _kernel(kernel, "dense")
    *sizes, channels = _flattened(shape, array.shape[1])
    return to_tensorflow(array.reshape(-1, channels, 1, *sizes)).reshape(array.shape[::-1])


def _reorder_gates(kind: str, arrays: Sequence[Array]) -> list[Array]:
    """`arrays` are PyTorch's four in shape: [gates * units, ...]."""
    if kind not in _GATES:
        _checks.refuse("kind", f"one of {', '.join(_GATES)}", kind)
    order = _GATES[kind]
    rows = len(order) * arrays[1].shape[1]
    if any(len(array) != rows for array in arrays):
        sizes = ", ".join(str(len(array)) for array in arrays)
        raise Error(f"each array of this {kind} must have {rows} gate entries, but they have {sizes}")
    return [array.reshape(len(order), rows // len(order), -1)[list(order)].reshape(array.shape) for array in arrays]


def recurrent_to_torch(
    kind: str, kernel: ArrayLike, recurrent_kernel: ArrayLike, bias: ArrayLike | None = None
) -> tuple[Array, Array, Array, Array]:
    """Keras's "lstm", "gru" or "rnn" weights as PyTorch's weight_ih, weight_hh, bias_ih and bias_hh.

    PyTorch's GRU is Keras's with reset_after=True, whose bias has two rows. A bias of one row is refused.
    """
    inputs, hidden = to_torch(kernel, "dense"), to_torch(recurrent_kernel, "dense")
    biases = np.zeros((2, len(hidden)), hidden.dtype) if bias is None else _numbers("bias", bias, 1, 2)
    if biases.ndim == 1 and kind == "gru":
        raise Error(
            "a GRU bias of one row means reset_after=False, which torch.nn.GRU does not compute; "
            "camshaft.keras.to_torch converts such a layer"
        )
    if biases.ndim == 1:
        biases = np.stack([biases, np.zeros_like(biases)])
    if len(biases) != 2:
        raise Error(f"the bias must have one row or two, but its shape is {biases.shape}")
    first, second, third, fourth = map(np.ascontiguousarray, _reorder_gates(kind, [inputs, hidden, *biases]))
    return first, second, third, fourth


def recurrent_to_tensorflow(
    kind: str, weight_ih: ArrayLike, weight_hh: ArrayLike, bias_ih: ArrayLike, bias_hh: ArrayLike
) -> tuple[Array, Array, Array]:
    """PyTorch's four arrays as Keras's kernel, recurrent kernel and bias."""
    matrices = [_numbers("weight_ih", weight_ih, 2, 2), _numbers("weight_hh", weight_hh, 2, 2)]
    biases = [_numbers("bias_ih", bias_ih, 1, 1), _numbers("bias_hh", bias_hh, 1, 1)]
    inputs, hidden, first, second = _reorder_gates(kind, matrices + biases)
    return inputs.T.copy(), hidden.T.copy(), np.stack([first, second]) if kind == "gru" else first + second


def channels_first(images: ArrayLike, batch: bool | None = None) -> Array:
    """[H, W, C] as [C, H, W], or [N, size..., C] as [N, C, size...]. Three axes are one image unless `batch` is set."""
    array = _numbers("images", images, 2)
    return np.moveaxis(array, -1, int(array.ndim > 3 if batch is None else batch)).copy()


def channels_last(images: ArrayLike, batch: bool | None = None) -> Array:
    """The inverse of `channels_first`."""
    array = _numbers("images", images, 2)
    return np.moveaxis(array, int(array.ndim > 3 if batch is None else batch), -1).copy()


def _wts(arrays: Mapping[str, Array]) -> bytes:
    lines = [str(len(arrays))]
    for name, array in arrays.items():
        if name.split() != [name]:
            raise Error(f"a .wts file cannot hold the name {name!r}, as white space parts its fields")
        lines.append(f"{name} {array.size} {array.astype('>f4').tobytes().hex(' ', 4)}")
    return "\n".join([*lines, ""]).encode()


def save(path: _checks.Path, arrays: Mapping[str, ArrayLike]) -> None:
    """Writes a .npz, .safetensors or .wts (FP32 words as hexadecimal text) file, whole or not at all."""
    _checks.path("path", path)
    named = {
        _checks.string("each name", name): np.asarray(_numbers(repr(name), array, 0), order="C")
        for name, array in _checks.by_name("arrays", arrays).items()
    }
    writers = {".npz": _output.npz, ".safetensors": _output.safetensors, ".wts": _wts}
    if Path(path).suffix not in writers:
        _checks.refuse("the file's name", "one that ends in .npz, .safetensors or .wts", str(path))
    _output.replace_files({Path(path): writers[Path(path).suffix](named)})
