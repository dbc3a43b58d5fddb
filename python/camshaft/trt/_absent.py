"""The names of what Camshaft cannot do. They exist so that programs import, and each raises when it is used."""

from typing import Any

from camshaft import _trt
from camshaft.trt._network import ILayer
from camshaft.trt._values import absent, extends

_CLASSES = [
    "CaffeParser",
    "IBlobNameToTensor",
    "ICaffePluginFactoryV2",
    "UffParser",
    # What tensorrt.plugin is built on in TensorRT, and its kernels that are compiled ahead of time.
    "IPluginCreatorV3Quick",
    "IPluginV3QuickAOTBuild",
    "IPluginV3QuickBuild",
    "IPluginV3QuickCore",
    "IPluginV3QuickRuntime",
    "ISymExpr",
    "ISymExprs",
    "KernelLaunchParams",
]
_LAYERS = ["IDistCollectiveLayer", "IMoELayer"]
__all__ = [*_CLASSES, *_LAYERS, "shutdown_protobuf_library"]

globals().update({name: type(name, (), {"__init__": absent(name)}) for name in _CLASSES})
globals().update({name: type(name, (ILayer,), {"__slots__": ()}) for name in _LAYERS})


def shutdown_protobuf_library() -> None:
    """There is none to shut down."""


@extends(_trt.INetworkDefinition)
class _Network:
    add_dist_collective = absent("add_dist_collective")
    add_moe = absent("add_moe")


@extends(_trt.IBuilderConfig)
class _Config:
    remote_auto_tuning_config = property(lambda self: "", absent("remote_auto_tuning_config"))


def _no_bytes(self: Any) -> int:
    return 0


@extends(_trt.ICudaEngine)
class _Engine:
    weight_streaming_budget = property(_no_bytes, absent("weight_streaming_budget"))
    weight_streaming_budget_v2 = property(_no_bytes, absent("weight_streaming_budget_v2"))
    minimum_weight_streaming_budget = property(_no_bytes)
    weight_streaming_scratch_memory_size = property(_no_bytes)
    get_weight_streaming_automatic_budget = _no_bytes


@extends(_trt.IExecutionContext)
class _Context:
    set_communicator = absent("set_communicator")


@extends(_trt.Runtime)
class _Runtime:
    load_runtime = absent("load_runtime")


@extends(_trt.Refitter)
class _Refitter:
    set_dynamic_range = absent("Refitter.set_dynamic_range")
    get_dynamic_range = absent("Refitter.get_dynamic_range")

    def get_tensors_with_dynamic_range(self) -> list[str]:
        """None can be refitted."""
        return []
