"""Element types by NumPy's names, and NumPy's rules for mixing them."""

from typing import Any

import numpy as np

from camshaft import _checks
from camshaft._core import Error

FROM_ML_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2")
"""The types that NumPy has only with the ml_dtypes package."""


def is_float(name: str) -> bool:
    return "float" in name


def name_of(dtype: Any) -> str:
    if isinstance(dtype, str) and dtype in FROM_ML_DTYPES:
        return dtype
    try:
        return np.dtype("" if dtype is None else dtype).name
    except (TypeError, ValueError, SyntaxError):
        _checks.refuse("dtype", 'a NumPy type or its name, such as "float32"', dtype)


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name not in FROM_ML_DTYPES:
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise Error(f"NumPy has no {name} type of its own; run: pip install ml_dtypes") from None
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


def _stand_in(name: str) -> str:
    """A type that NumPy knows the rules of."""
    return "float32" if name in FROM_ML_DTYPES else name


def common(*operands: str | float) -> str:
    """The type in which type names and Python numbers meet. A number only says what kind it must be."""
    names = {operand for operand in operands if isinstance(operand, str)}
    if len(names) == 1 and is_float(name := names.pop()):
        return name
    return np.result_type(*(np.dtype(_stand_in(x)) if isinstance(x, str) else x for x in operands)).name


def same_kind(source: str, target: str) -> bool:
    """Whether an in-place operator may store `source` in `target`."""
    return np.can_cast(_stand_in(source), _stand_in(target), "same_kind")


def of_quotient(name: str) -> str:
    return name if is_float(name) else "float64"


def of_sum(name: str) -> str:
    if is_float(name):
        return name
    return "uint64" if name.startswith("u") else "int64"
