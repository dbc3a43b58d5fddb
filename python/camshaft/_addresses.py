"""Host memory that the extension passes by address."""

import ctypes
from typing import Any

import numpy as np


def array_at(address: int, count: int, dtype: Any) -> np.ndarray:
    """A flat view, which is valid only while the memory's owner keeps it."""
    if not address or count <= 0:
        return np.empty(0, dtype)
    return np.frombuffer(memoryview((ctypes.c_char * (count * np.dtype(dtype).itemsize)).from_address(address)), dtype)
