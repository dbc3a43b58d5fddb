"""Plain descriptions of devices, tensors and layers."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from camshaft import _checks, _core


@dataclass(frozen=True)
class DeviceInfo:
    id: str
    """What `device=` takes: "cpu", "cuda:0"."""
    name: str
    architecture: str
    processors: int
    """Multiprocessors, or usable CPU threads."""
    memory_bytes: int
    features: tuple[str, ...]


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: str
    """NumPy's name, such as "float32"."""
    shape: tuple[int | str, ...]
    """A dynamic size is its name or formula."""


@dataclass(frozen=True)
class StateInfo(TensorInfo):
    """An input that an output feeds in the next run."""

    output: str
    growing_axis: int | None
    """The axis along which it grows with each run. `shape` has its capacity there."""


@dataclass(frozen=True)
class LayerInfo:
    """One fused layer of an engine."""

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    name: str
    kind: str
    sources: tuple[str, ...]
    """The model's nodes that it computes."""
    tactic: str
    tactic_id: tuple[int, int]
    """Stable between builds, processes and machines."""
    tuned_ms: float
    """Zero unless this build timed it: plans hold no timings."""
    flops: float
    bytes: float
    fallback: bool
    """It runs on the reference back end in place of the device."""


class ShapeRange(NamedTuple):
    """The shapes that one input may take, and the one to tune for."""

    min: tuple[int, ...]
    opt: tuple[int, ...]
    max: tuple[int, ...]


@dataclass(frozen=True)
class Progress:
    phase: str
    """One of "import", "optimise", "calibrate", "budget", "compile", "tune" and "prepare"."""
    done: int
    total: int


def devices() -> list[DeviceInfo]:
    """The CPU, then every usable GPU."""
    return [DeviceInfo(*fields) for fields in _core.devices()]


def fast_features(major: int, minor: int) -> tuple[str, ...]:
    """What NVIDIA GPUs of a compute capability do quickly beside FP32, such as "tf32" and "int8-tensor-cores"."""
    return tuple(
        _core.fast_features(_checks.integer("major", major, 0, 99) * 10 + _checks.integer("minor", minor, 0, 9))
    )


def why_no_gpu() -> str:
    """Why `devices()` lists no GPU, and what to install. Empty when it lists one."""
    return _core.why_no_gpu()


def cmake_dir() -> Path:
    """What to set `Camshaft_DIR` to, for `find_package(Camshaft)` to find the copy in this package."""
    return Path(__file__).parent / "lib" / "cmake" / "Camshaft"
