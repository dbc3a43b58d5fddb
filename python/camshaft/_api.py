"""The package's public names."""

from camshaft._accuracy import CheckReport, LayerCheck, Sample, check
from camshaft._batching import why_not_batchable
from camshaft._build import build, pass_names
from camshaft._calibration import read_calibration_cache, write_calibration_cache
from camshaft._core import Cancelled, DeviceArray, Error
from camshaft._core import version as _version
from camshaft._engine import Context, Engine, State, load
from camshaft._explain import Explanation, LayerExplanation, explain
from camshaft._graph import Graph
from camshaft._images import Pixels
from camshaft._info import (
    DeviceInfo,
    LayerInfo,
    Progress,
    ShapeRange,
    StateInfo,
    TensorInfo,
    cmake_dir,
    devices,
    fast_features,
    why_no_gpu,
)
from camshaft._plugin import Plugin
from camshaft._value import Value
from camshaft.generation._generator import Generator

__version__ = _version()

__all__ = [
    "Cancelled",
    "CheckReport",
    "Context",
    "DeviceArray",
    "DeviceInfo",
    "Engine",
    "Error",
    "Explanation",
    "Generator",
    "Graph",
    "LayerCheck",
    "LayerExplanation",
    "LayerInfo",
    "Pixels",
    "Plugin",
    "Progress",
    "Sample",
    "ShapeRange",
    "State",
    "StateInfo",
    "TensorInfo",
    "Value",
    "build",
    "check",
    "cmake_dir",
    "devices",
    "explain",
    "fast_features",
    "load",
    "pass_names",
    "read_calibration_cache",
    "why_no_gpu",
    "why_not_batchable",
    "write_calibration_cache",
]
