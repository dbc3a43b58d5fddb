"""Camshaft: an inference compiler and runtime for GPUs and CPUs."""

from camshaft._build import build, load, pass_names
from camshaft._core import Cancelled, DeviceArray, Error
from camshaft._core import version as _version
from camshaft._engine import Context, Engine
from camshaft._graph import Graph
from camshaft._info import DeviceInfo, LayerInfo, Progress, ShapeRange, TensorInfo, cmake_dir, devices, why_no_gpu
from camshaft._value import Value

__version__ = _version()

__all__ = [
    "Cancelled",
    "Context",
    "DeviceArray",
    "DeviceInfo",
    "Engine",
    "Error",
    "Graph",
    "LayerInfo",
    "Progress",
    "ShapeRange",
    "TensorInfo",
    "Value",
    "build",
    "cmake_dir",
    "devices",
    "load",
    "pass_names",
    "why_no_gpu",
]
