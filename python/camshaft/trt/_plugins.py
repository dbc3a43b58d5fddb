"""The classes that plugins and their creators derive from, and the fields that they exchange."""

from typing import Any

import numpy as np

from camshaft import _trt
from camshaft.trt._values import IVersionedInterface, abstract

__all__ = [
    "IPluginCapability",
    "IPluginCreator",
    "IPluginCreatorInterface",
    "IPluginCreatorV3One",
    "IPluginResource",
    "IPluginResourceContext",
    "IPluginV2",
    "IPluginV2DynamicExt",
    "IPluginV2DynamicExtBase",
    "IPluginV2Ext",
    "IPluginV3",
    "IPluginV3OneBuild",
    "IPluginV3OneBuildV2",
    "IPluginV3OneCore",
    "IPluginV3OneRuntime",
    "PluginField",
    "PluginFieldCollection",
    "PluginFieldCollection_",
]

FieldType = _trt.PluginFieldType
ELEMENT_TYPES = {
    kind: np.dtype(getattr(np, kind.name.lower(), np.int8)) for kind in FieldType if kind != FieldType.CHAR
}
ELEMENT_TYPES |= {FieldType.CHAR: np.dtype(np.int8), FieldType.BF16: np.dtype(np.uint16)}


class PluginField:
    def __init__(self, name: str = "", data: Any = None, type: Any = FieldType.UNKNOWN) -> None:
        self.name = name
        self.type = type
        self.data = data

    @property
    def data(self) -> np.ndarray:
        """An array that was given, or else the text, bytes or numbers as an array of the field's type."""
        given = self._given.encode() if isinstance(self._given, str) else self._given
        if isinstance(given, bytes | bytearray):
            return np.frombuffer(given, ELEMENT_TYPES[self.type])
        if given is None or isinstance(given, list | tuple | int | float):
            return np.array([] if given is None else given, ELEMENT_TYPES[self.type], ndmin=1)
        return np.ascontiguousarray(given)

    @data.setter
    def data(self, data: Any) -> None:
        self._given = data

    @property
    def size(self) -> int:
        return self.data.size


class PluginFieldCollection(list[PluginField]):
    pass


PluginFieldCollection_ = PluginFieldCollection


class IPluginResource(IVersionedInterface):
    """Something that plugins share through the registry."""

    clone = abstract("clone")
    release = abstract("release")


class IPluginResourceContext:
    """What a context offers a plugin that attaches to it."""

    gpu_allocator: Any = None
    error_recorder: Any = None


class IPluginV2:
    plugin_namespace = ""
    plugin_version = "1"
    tensorrt_version = _trt.VERSION[0] * 10000 + _trt.VERSION[1] * 100 + _trt.VERSION[2]
    clone = abstract("clone")


class IPluginV2Ext(IPluginV2):
    def attach_to_context(self, cudnn: Any, cublas: Any, allocator: Any) -> None:
        pass

    def detach_from_context(self) -> None:
        pass


class _Defaults:
    def configure_plugin(self, inputs: Any, outputs: Any) -> None:
        pass

    def get_workspace_size(self, inputs: Any, outputs: Any) -> int:
        return 0


class IPluginV2DynamicExt(IPluginV2Ext, _Defaults):
    FORMAT_COMBINATION_LIMIT = 100
    get_output_datatype = abstract("get_output_datatype")
    get_output_dimensions = abstract("get_output_dimensions")
    supports_format_combination = abstract("supports_format_combination")
    enqueue = abstract("enqueue")

    def initialize(self) -> int:
        return 0

    def terminate(self) -> None:
        pass

    def destroy(self) -> None:
        pass

    def serialize(self) -> bytes:
        return b""

    def get_serialization_size(self) -> int:
        return len(self.serialize())


IPluginV2DynamicExtBase = IPluginV2DynamicExt


class IPluginV3(IVersionedInterface):
    get_capability_interface = abstract("get_capability_interface")
    clone = abstract("clone")

    def destroy(self) -> None:
        pass


class IPluginCapability(IVersionedInterface):
    pass


class IPluginV3OneCore(IPluginCapability):
    plugin_namespace = ""


class IPluginV3OneBuild(IPluginCapability, _Defaults):
    DEFAULT_FORMAT_COMBINATION_LIMIT = format_combination_limit = 100
    timing_cache_id = metadata_string = ""
    get_output_data_types = abstract("get_output_data_types")
    get_output_shapes = abstract("get_output_shapes")
    supports_format_combination = abstract("supports_format_combination")

    def get_valid_tactics(self) -> list[int]:
        return []


class IPluginV3OneBuildV2(IPluginV3OneBuild):
    def get_aliased_input(self, output_index: int) -> int:
        return -1


class IPluginV3OneRuntime(IPluginCapability):
    enqueue = abstract("enqueue")

    def set_tactic(self, tactic: int) -> None:
        pass

    def on_shape_change(self, inputs: Any, outputs: Any) -> None:
        pass

    def attach_to_context(self: Any, resource_context: Any) -> Any:
        return self.clone()

    def get_fields_to_serialize(self) -> PluginFieldCollection:
        return PluginFieldCollection()


class IPluginCreatorInterface(IVersionedInterface):
    plugin_namespace = ""


class IPluginCreator(IPluginCreatorInterface):
    tensorrt_version = IPluginV2.tensorrt_version
    create_plugin = abstract("create_plugin")
    deserialize_plugin = abstract("deserialize_plugin")


class IPluginCreatorV3One(IPluginCreatorInterface):
    create_plugin = abstract("create_plugin")
