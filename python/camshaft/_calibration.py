"""Tensors' ranges, and TensorRT's calibration-cache text."""

import os
from collections.abc import Mapping
from numbers import Real

from camshaft import _checks, _core
from camshaft._core import Error

_METHODS = ("best", "entropy", "min_max", "percentile")


def method_number(calibration: str) -> int:
    if calibration not in _METHODS:
        _checks.refuse("calibration", f"one of {', '.join(_METHODS)}", calibration)
    return _METHODS.index(calibration)


def _checked(ranges: Mapping[str, float]) -> dict[str, float]:
    checked = {}
    for name, magnitude in _checks.by_name("ranges", ranges).items():
        if not isinstance(magnitude, Real):
            _checks.refuse(f'ranges["{name}"]', "a number: the largest magnitude", magnitude)
        checked[_checks.string("each name in ranges", name)] = float(magnitude)
    return checked


def given_ranges(ranges: Mapping[str, float] | _checks.Path) -> dict[str, float]:
    if not isinstance(ranges, str | os.PathLike):
        return _checked(ranges)
    text = _checks.text_in("ranges", ranges)
    try:
        return read_calibration_cache(text)
    except Error as error:
        raise Error(f"{os.fsdecode(ranges)}: {error}") from None


def read_calibration_cache(cache: str | bytes | bytearray | memoryview) -> dict[str, float]:
    """The ranges in the text of a TensorRT calibration cache, of any version and algorithm."""
    if isinstance(cache, bytes | bytearray | memoryview):
        return _core.read_calibration_cache(bytes(cache))
    return _core.read_calibration_cache(_checks.string("cache", cache).encode())


def write_calibration_cache(ranges: Mapping[str, float], calibration: str = "best") -> str:
    """The text of a calibration cache. TensorRT takes it if `calibration` is its calibrator's: entropy or min-max."""
    return _core.write_calibration_cache(_checked(ranges), method_number(calibration))
