"""The layout in which an engine takes and gives images, and preprocessing as part of its plan."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from camshaft import _checks

_LAYOUTS = ("nchw", "nhwc")


@dataclass(frozen=True)
class Pixels:
    """Makes image inputs uint8. The model sees (pixels * scale - mean) / std, after any reversal of the channels."""

    scale: float = 1.0
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    reverse_channels: bool = False


Layouts: TypeAlias = str | Mapping[str, str] | None
PixelsByInput: TypeAlias = Pixels | Mapping[str, Pixels] | None


class ImageOptions(NamedTuple):
    """Checked, as the extension reads them. The name "" stands for all that have four or more axes."""

    input_layout: dict[str, int]
    output_layout: dict[str, int]
    model_layout: dict[str, int]
    pixels: dict[str, tuple[float, list[float], list[float], bool]]


def _by_name(what: str, given: object, check: Callable[[str, Any], Any]) -> dict[str, Any]:
    if given is None:
        return {}
    named = given if isinstance(given, Mapping) else {"": given}
    return {_checks.string(f"each name in {what}", name): check(what, each) for name, each in named.items()}


def _layout(what: str, given: object) -> int:
    if not isinstance(given, str) or given.lower() not in _LAYOUTS:
        _checks.refuse(what, '"nchw" or "nhwc"', given)
    return _LAYOUTS.index(given.lower())


def _per_channel(what: str, given: Any) -> list[float]:
    numbers = _checks.items(what, given) if isinstance(given, list | tuple) or np.ndim(given) else [given]
    if not all(np.ndim(number) == 0 and np.asarray(number).dtype.kind in "iuf" for number in numbers):
        _checks.refuse(what, "a number, or one for each channel", given)
    return [float(number) for number in numbers]


def _pixels(what: str, given: object) -> tuple[float, list[float], list[float], bool]:
    if not isinstance(given, Pixels):
        _checks.refuse(what, "a camshaft.Pixels", given)
    if not isinstance(given.scale, Real):
        _checks.refuse("scale", "a number", given.scale)
    mean, std = _per_channel("mean", given.mean), _per_channel("std", given.std)
    return float(given.scale), mean, std, bool(given.reverse_channels)


def image_options(
    input_layout: Layouts = None,
    output_layout: Layouts = None,
    model_layout: Layouts = None,
    pixels: PixelsByInput = None,
) -> ImageOptions:
    return ImageOptions(
        _by_name("input_layout", input_layout, _layout),
        _by_name("output_layout", output_layout, _layout),
        _by_name("model_layout", model_layout, _layout),
        _by_name("pixels", pixels, _pixels),
    )
