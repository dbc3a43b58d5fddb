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
    """As in `Engine.accuracy`, so it takes in the errors of earlier layers. The layer that finishes an output has that
    output's error."""
    non_finite: int
    """Elements that are infinite or NaN where the reference's are not."""
    is_output: bool


class CheckReport(list[LayerCheck]):
    """The layers that ran, in order, and the outputs' errors."""

    def __init__(self, layers: Iterable[LayerCheck], outputs: dict[str, float], not_compared: Iterable[str]) -> None:
        super().__init__(layers)
        self.outputs = outputs
        """Each output's error, as in `Engine.accuracy`."""
        self.not_compared = tuple(not_compared)
        """What could not be compared, and why. Empty if every output was judged against the model as written."""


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


def check(engine: Engine, inputs: Mapping[str, Any] | Sample) -> CheckReport:
    """Judges an engine's outputs against its model as written, run by plain loops in FP32 with no optimisation.

    The engine runs as built, fusions intact. Its layers are compared with plain loops too, to show where an error
    starts. It is slow: seconds for each billion operations.

    A loaded plan has no such model. It is compared with plain loops on its own graph and weights, which shows overflow
    and faulty kernels but not what quantising has cost, and `not_compared` says so.
    """
    rows, outputs, not_compared = _core.check(engine._native, _sample(inputs, "inputs"))
    return CheckReport((LayerCheck(*row) for row in rows), outputs, not_compared)
