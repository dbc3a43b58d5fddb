"""Weights and images between TensorFlow's order and that of PyTorch and TensorRT, as contiguous copies."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from camshaft import _checks, _core, _output
from camshaft._core import Error

Array: TypeAlias = NDArray[Any]

# In the order of their enumerations in camshaft/weights.h.
_KINDS = ("conv", "transposed", "depthwise", "dense")
_CELLS = ("rnn", "gru", "lstm")


def _numbers(what: str, given: ArrayLike) -> Array:
    array = np.asarray(given)
    if array.dtype.kind in "OSU":
        _checks.refuse(what, "an array of numbers", given)
    return array


def _bias(given: ArrayLike | None) -> Array | None:
    return None if given is None else _numbers("bias", given)


def _position(kind: str, kinds: Sequence[str]) -> int:
    if kind not in kinds:
        _checks.refuse("kind", f"one of {', '.join(kinds)}", kind)
    return kinds.index(kind)


def _sizes(what: str, shape: Sequence[int], low: int = 0) -> list[int]:
    return [_checks.integer(f"each size in {what}", size, low) for size in _checks.items(what, shape)]


def _reordered(what: str, given: ArrayLike, reorder: Callable[..., Array], *arguments: Any) -> Array:
    """Elements of a type that the library lacks, such as complex numbers, follow their positions."""
    array = _numbers(what, given)
    if array.dtype.kind in "cmM" or array.itemsize > 8:
        return array.take(reorder(np.arange(array.size).reshape(array.shape), *arguments))
    return reorder(array, *arguments)


def _shape_only(bias: ArrayLike | None) -> Array | None:
    return None if bias is None else np.zeros(np.shape(bias), bool)


def to_torch(kernel: ArrayLike, kind: str = "conv", *, bias: ArrayLike | None = None) -> Array:
    """A TensorFlow kernel in PyTorch's order. A bias needs no conversion; one given here is checked against it."""
    return _reordered("kernel", kernel, _core.kernel_to_torch, _position(kind, _KINDS), _shape_only(bias))


def to_tensorflow(
    kernel: ArrayLike, kind: str = "conv", *, bias: ArrayLike | None = None, multiplier: int = 1
) -> Array:
    """The inverse of `to_torch`. `multiplier` is a depthwise kernel's outputs for each input channel."""
    settings = _position(kind, _KINDS), _shape_only(bias), _checks.integer("multiplier", multiplier, 1)
    return _reordered("kernel", kernel, _core.kernel_to_tensorflow, *settings)


def order_advice(shape: Sequence[int]) -> str:
    """What to tell one who gave a convolution's kernel of this shape in TensorFlow's order."""
    return _core.kernel_order_advice(_sizes("shape", shape))


def is_in_tensorflow_order(shape: Sequence[int], window: Sequence[int]) -> bool:
    """Whether a kernel's shape shows that it is, and reading it in PyTorch's order would therefore scramble it."""
    return _core.is_in_tensorflow_order(_sizes("shape", shape), _sizes("window", tuple(window), -(2**63)))


def flat_dense_to_torch(kernel: ArrayLike, shape: Sequence[int]) -> Array:
    """The kernel of a Dense after a Flatten of `shape`, (size..., channels), for a channels-first flatten."""
    return _reordered("kernel", kernel, _core.flat_dense_to_torch, _sizes("shape", shape, 1))


def flat_dense_to_tensorflow(kernel: ArrayLike, shape: Sequence[int]) -> Array:
    """The inverse of `flat_dense_to_torch`, with the same channels-last `shape`."""
    return _reordered("kernel", kernel, _core.flat_dense_to_tensorflow, _sizes("shape", shape, 1))


def recurrent_to_torch(
    kind: str, kernel: ArrayLike, recurrent_kernel: ArrayLike, bias: ArrayLike | None = None
) -> tuple[Array, Array, Array, Array]:
    """Keras's "lstm", "gru" or "rnn" weights as PyTorch's weight_ih, weight_hh, bias_ih and bias_hh.

    PyTorch's GRU is Keras's with reset_after=True, whose bias has two rows. A bias of one row is refused.
    """
    matrices = _numbers("kernel", kernel), _numbers("recurrent_kernel", recurrent_kernel)
    return _core.recurrent_to_torch(_position(kind, _CELLS), *matrices, _bias(bias))


def recurrent_to_tensorflow(
    kind: str, weight_ih: ArrayLike, weight_hh: ArrayLike, bias_ih: ArrayLike, bias_hh: ArrayLike
) -> tuple[Array, Array, Array]:
    """PyTorch's four arrays as Keras's kernel, recurrent kernel and bias."""
    matrices = _numbers("weight_ih", weight_ih), _numbers("weight_hh", weight_hh)
    first, second = _numbers("bias_ih", bias_ih), _numbers("bias_hh", bias_hh)
    both = np.result_type(first, second)
    return _core.recurrent_to_tensorflow(_position(kind, _CELLS), *matrices, first.astype(both), second.astype(both))


def channels_first(images: ArrayLike, batch: bool | None = None) -> Array:
    """[H, W, C] as [C, H, W], or [N, size..., C] as [N, C, size...]. Three axes are one image unless `batch` is set."""
    return _reordered("images", images, _core.move_channels, True, None if batch is None else bool(batch))


def channels_last(images: ArrayLike, batch: bool | None = None) -> Array:
    """The inverse of `channels_first`."""
    return _reordered("images", images, _core.move_channels, False, None if batch is None else bool(batch))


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
        _checks.string("each name", name): np.asarray(_numbers(repr(name), array), order="C")
        for name, array in _checks.by_name("arrays", arrays).items()
    }
    writers = {".npz": _output.npz, ".safetensors": _output.safetensors, ".wts": _wts}
    if Path(path).suffix not in writers:
        _checks.refuse("the file's name", "one that ends in .npz, .safetensors or .wts", str(path))
    _output.replace_files({Path(path): writers[Path(path).suffix](named)})
