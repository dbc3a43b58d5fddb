"""Python's side of passing arrays. The extension calls these when the buffer protocol is not enough."""

import contextlib
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from camshaft._dtypes import FROM_ML_DTYPES


def is_numpy(array: object) -> bool:
    return isinstance(array, np.ndarray | np.generic)


def dlpack_capsule(array: Any, stream: int | None) -> object:
    """`stream` is the CUDA stream that will read the array, or None for one on the host."""
    torch: Any = sys.modules.get("torch")
    is_torch_on_gpu = stream is not None and torch is not None and isinstance(array, torch.Tensor)
    # PyTorch shares a tensor only while its GPU is the current one.
    with torch.cuda.device_of(array) if is_torch_on_gpu else contextlib.nullcontext():
        try:
            return array.__dlpack__(stream=stream, max_version=(1, 1))
        except TypeError:  # A library from before DLPack had versions.
            return array.__dlpack__(stream=stream)


def as_bits(array: NDArray[Any] | np.generic) -> tuple[NDArray[Any], bool] | None:
    """The elements as aligned, native unsigned integers, and whether they are the array's own memory.

    None for a type that Camshaft lacks.
    """
    dtype = array.dtype
    if not (dtype.name in FROM_ML_DTYPES or (dtype.type.__module__ == "numpy" and dtype.kind in "biuf")):
        return None
    if dtype.itemsize > 8:
        return None
    bits = np.asarray(array).view(np.dtype(f"u{dtype.itemsize}").newbyteorder(dtype.byteorder))
    if bits.dtype.isnative and bits.flags.aligned and not any(step % dtype.itemsize for step in bits.strides):
        return bits, True
    return bits.astype(f"=u{dtype.itemsize}", order="C"), False
