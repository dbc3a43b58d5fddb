"""Samples, and checking an engine against the reference."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from camshaft import _checks, _core
from camshaft._engine import Engine


class Sample(NamedTuple):
    """Inputs with a name for errors, such as their file. A model's only input may be named ""."""

    inputs: Mapping[str, Any]
    name: str


Samples: TypeAlias = Iterable[Sample | Mapping[str, Any] | Any]


@dataclass(frozen=True)
class LayerCheck:
    """How one fused layer's result compares with the reference's."""

    layer: int
    """Its position in `Engine.layers()`."""
    name: str
    kind: str
    sources: tuple[str, ...]
    dtype: str
    min: float
    max: float
    """Of the reference's finite values."""
    error: float
    """||engine - reference|| / ||reference||, which takes in the errors of earlier layers."""
    non_finite: int
    """Elements that are infinite or NaN where the reference's are not."""
    is_output: bool


def _sample(given: object, name: str) -> Sample:
    if isinstance(given, Sample):
        given, name = given
    inputs = given if isinstance(given, Mapping) else {"": given}
    named = {_checks.string("each input's name", key): array for key, array in inputs.items()}
    return Sample(named, name.encode(errors="replace").decode())


def read_samples(samples: Samples) -> Callable[[], Sample | None]:
    """A function that gives the next sample, or None after the last."""
    if isinstance(samples, Mapping | str | bytes) or not isinstance(samples, Iterable):
        _checks.refuse("samples", "an iterable of {name: array}", samples)
    numbered = (_sample(given, str(number)) for number, given in enumerate(samples))
    return lambda: next(numbered, None)


def check(engine: Engine, inputs: Mapping[str, Any]) -> list[LayerCheck]:
    """Runs the engine as built, fusions intact, beside plain loops in FP32 on the same stored weights.

    8-bit tensors are rounded on both sides. It is slow: seconds for each billion operations.
    """
    return [LayerCheck(*row) for row in _core.check(engine._native, _sample(inputs, "inputs"))]
