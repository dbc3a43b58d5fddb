"""Plugins: the registry, those written in C++, and bridges that give Python's two generations one form."""

import copy
import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from camshaft import _trt
from camshaft._addresses import array_at
from camshaft.trt._network import typed_layer
from camshaft.trt._values import DynamicPluginTensorDesc, extends

__all__ = [
    "IPluginCreator",
    "IPluginCreatorInterface",
    "IPluginCreatorV3One",
    "IPluginRegistry",
    "IPluginV2",
    "IPluginV2DynamicExt",
    "IPluginV2Ext",
    "IPluginV3",
    "IPluginV3OneBuild",
    "IPluginV3OneBuildV2",
    "IPluginV3OneCore",
    "IPluginV3OneRuntime",
    "PluginField",
    "PluginFieldCollection",
    "PluginFieldCollection_",
    "get_builder_plugin_registry",
    "get_plugin_registry",
    "init_libnvinfer_plugins",
]

FieldType, Capability, Phase = _trt.PluginFieldType, _trt.PluginCapabilityType, _trt.TensorRTPhase
_ELEMENTS = {kind: np.dtype(getattr(np, kind.name.lower(), np.int8)) for kind in FieldType if kind != FieldType.CHAR}
_ELEMENTS |= {FieldType.CHAR: np.dtype(np.int8), FieldType.BF16: np.dtype(np.uint16)}


class PluginField:
    def __init__(self, name: str = "", data: Any = None, type: Any = FieldType.UNKNOWN) -> None:
        self.name, self.data, self.type = name, data, type

    def _array(self) -> np.ndarray:
        data = self.data.encode() if isinstance(self.data, str) else b"" if self.data is None else self.data
        return np.frombuffer(data, np.int8) if isinstance(data, bytes) else np.ascontiguousarray(data)

    @property
    def size(self) -> int:
        return self._array().size


class PluginFieldCollection(list[PluginField]):
    pass


PluginFieldCollection_ = PluginFieldCollection


def _collection(described: Iterable[tuple[str, int, Any, int]]) -> PluginFieldCollection:
    return PluginFieldCollection(
        PluginField(name, array_at(address, count, _ELEMENTS[kind]).copy(), kind)
        for name, address, kind, count in described
    )


class IPluginV2:
    plugin_namespace = ""
    plugin_version = "1"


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
    def initialize(self) -> int:
        return 0

    def terminate(self) -> None:
        pass

    def destroy(self) -> None:
        pass

    def serialize(self) -> bytes:
        return b""


class IPluginV3:
    def destroy(self) -> None:
        pass


class IPluginV3OneCore:
    plugin_namespace = ""


class IPluginV3OneBuild(_Defaults):
    def get_valid_tactics(self) -> list[int]:
        return []


class IPluginV3OneBuildV2(IPluginV3OneBuild):
    def get_aliased_input(self, output_index: int) -> int:
        return -1


class IPluginV3OneRuntime:
    def set_tactic(self, tactic: int) -> None:
        pass

    def on_shape_change(self, inputs: Any, outputs: Any) -> None:
        pass

    def attach_to_context(self: Any, resource_context: Any) -> Any:
        return self.clone()

    def get_fields_to_serialize(self) -> PluginFieldCollection:
        return PluginFieldCollection()


class IPluginCreatorInterface:
    plugin_namespace = ""


class IPluginCreator(IPluginCreatorInterface):
    pass


class IPluginCreatorV3One(IPluginCreatorInterface):
    create_plugin: Any


class _BridgeV2:
    """What the extension calls for one instance of a plugin."""

    def __init__(self, plugin: Any) -> None:
        self.plugin, self.num_outputs = plugin, plugin.num_outputs
        self.name, self.version, self.namespace = plugin.plugin_type, plugin.plugin_version, plugin.plugin_namespace
        self.initialize, self.terminate, self.destroy = plugin.initialize, plugin.terminate, plugin.destroy
        self.output_type = plugin.get_output_datatype
        self.supports, self.configure = plugin.supports_format_combination, plugin.configure_plugin
        self.workspace, self.enqueue = plugin.get_workspace_size, plugin.enqueue

    def serialize(self) -> Any:
        data = self.plugin.serialize()
        return data.encode() if isinstance(data, str) else data

    def clone(self) -> "_BridgeV2":
        return _BridgeV2(self.plugin.clone())

    def attach(self) -> None:
        self.plugin.attach_to_context(None, None, None)

    def detach(self) -> None:
        self.plugin.detach_from_context()

    def output_shape(self, index: int, inputs: list[Any], shape_inputs: list[Any], builder: Any) -> Any:
        if shape_inputs:
            raise TypeError("only an IPluginV3 takes shape inputs")
        return self.plugin.get_output_dimensions(index, inputs, builder)


class _BridgeV3:
    """The same calls. Those of the build stop once it has been initialised."""

    def __init__(self, plugin: Any, tactic: int = 0, workspace: int = 0) -> None:
        self.plugin, self.tactic, self.workspace_size, self.is_built = plugin, tactic, workspace, False
        core = self._part(Capability.CORE)
        self.name, self.version, self.namespace = core.plugin_name, core.plugin_version, core.plugin_namespace
        self.num_outputs = (self._part(Capability.BUILD) or plugin).num_outputs

    def _part(self, capability: Any) -> Any:
        return self.plugin.get_capability_interface(capability)

    def clone(self) -> "_BridgeV3":
        other = copy.copy(self)
        other.plugin = self.plugin if self.is_built else self.plugin.clone()
        return other

    def attach(self) -> None:
        self.plugin = self._part(Capability.RUNTIME).attach_to_context(None)

    def detach(self) -> None:
        pass

    def initialize(self) -> None:
        self.is_built = True

    def terminate(self) -> None:
        pass

    def destroy(self) -> None:
        self.plugin.destroy()

    def output_type(self, index: int, inputs: list[Any]) -> Any:
        return self._part(Capability.BUILD).get_output_data_types(inputs)[index]

    def output_shape(self, index: int, inputs: list[Any], shape_inputs: list[Any], builder: Any) -> Any:
        return self._part(Capability.BUILD).get_output_shapes(inputs, shape_inputs, builder)[index]

    def supports(self, position: int, tensors: list[Any], inputs: int) -> Any:
        ranged = [DynamicPluginTensorDesc(t, t.dims, t.dims, t.dims) for t in tensors]
        return self._part(Capability.BUILD).supports_format_combination(position, ranged, inputs)

    def configure(self, inputs: list[Any], outputs: list[Any]) -> None:
        if self.is_built:
            runtime = self._part(Capability.RUNTIME)
            runtime.set_tactic(self.tactic)
            runtime.on_shape_change([t.desc for t in inputs], [t.desc for t in outputs])
            return
        build = self._part(Capability.BUILD)
        if isinstance(build, IPluginV3OneBuildV2) and any(
            build.get_aliased_input(i) != -1 for i in range(len(outputs))
        ):
            raise ValueError(f"an output of {self.name} is to share an input's memory, which no plugin's may")
        build.configure_plugin(inputs, outputs)
        self.workspace_size = int(build.get_workspace_size(inputs, outputs))
        self.tactic = int(next(iter(build.get_valid_tactics()), 0))

    def workspace(self, inputs: list[Any], outputs: list[Any]) -> int:
        return self.workspace_size

    def enqueue(self, *arguments: Any) -> None:
        self._part(Capability.RUNTIME).enqueue(*arguments)

    def serialize(self) -> bytes:
        fields = self._part(Capability.RUNTIME).get_fields_to_serialize()
        listed = [(field.name, int(field.type), field._array().tobytes().hex()) for field in fields]
        return json.dumps([self.tactic, self.workspace_size, listed]).encode()


def _bridge(plugin: Any) -> Any:
    return _BridgeV3(plugin) if isinstance(plugin, IPluginV3) else _BridgeV2(plugin)


class _CreatorBridge:
    def __init__(self, creator: Any) -> None:
        self.creator, self.name, self.version = creator, creator.name, creator.plugin_version
        self.fields = [(field.name, 0, field.type, field.size) for field in creator.field_names]

    def create(self, name: str, fields: Any) -> Any:
        phase = [Phase.BUILD] if isinstance(self.creator, IPluginCreatorV3One) else []
        return _bridge(self.creator.create_plugin(name, _collection(fields), *phase))

    def deserialize(self, name: str, data: bytes) -> Any:
        if not isinstance(self.creator, IPluginCreatorV3One):
            return _BridgeV2(self.creator.deserialize_plugin(name, data))
        tactic, workspace, listed = json.loads(data)
        fields = PluginFieldCollection(
            PluginField(field, np.frombuffer(bytearray.fromhex(text), _ELEMENTS[FieldType(kind)]), FieldType(kind))
            for field, kind, text in listed
        )
        return _BridgeV3(self.creator.create_plugin(name, fields, Phase.RUNTIME), tactic, workspace)


class _NativeCreator:
    def __init__(self, native: Any) -> None:
        self._native = native
        self.name, self.plugin_version, self.plugin_namespace, fields, _ = native.describe()
        self.field_names = _collection((name, 0, kind, 0) for name, _, kind, _ in fields)

    def create_plugin(self, name: str, field_collection: Iterable[PluginField], phase: Any = Phase.BUILD) -> Any:
        fields = [(field, field._array()) for field in field_collection]
        plugin = self._native.create(name, [(f.name, a.ctypes.data, f.type, a.size) for f, a in fields], phase)
        if plugin is not None:
            plugin._fields = fields  # Some plugins go on pointing into them.
        return plugin


class _NativeCreatorV2(_NativeCreator, IPluginCreator):
    def deserialize_plugin(self, name: str, serialized_plugin: Any) -> Any:
        return self._native.deserialize(name, serialized_plugin)


class _NativeCreatorV3(_NativeCreator, IPluginCreatorV3One):
    pass


def _creator(found: Any) -> Any:
    if isinstance(found, _CreatorBridge):
        return found.creator
    return found and (_NativeCreatorV2 if found.describe()[-1] else _NativeCreatorV3)(found)


class IPluginRegistry:
    """The process's registry, which C++ plugin libraries share."""

    def get_creator(self, name: str, version: str, namespace: str = "") -> Any:
        return _creator(_trt.find_creator(name, version, namespace))

    def get_plugin_creator(self, type: str, version: str, plugin_namespace: str = "") -> Any:
        creator = self.get_creator(type, version, plugin_namespace)
        return creator if isinstance(creator, IPluginCreator) else None

    @property
    def all_creators(self) -> list[Any]:
        return list(map(_creator, _trt.all_creators()))

    @property
    def plugin_creator_list(self) -> list[Any]:
        return [creator for creator in self.all_creators if isinstance(creator, IPluginCreator)]

    def register_creator(self, creator: Any, plugin_namespace: str = "") -> Any:
        return _trt.register_creator(_CreatorBridge(creator), plugin_namespace)

    def deregister_creator(self, creator: Any) -> bool:
        bridges = [found for found in _trt.all_creators() if getattr(found, "creator", None) is creator]
        return any([_trt.deregister_creator(found) for found in bridges or [getattr(creator, "_native", 0)]])

    def load_library(self, plugin_path: str) -> Any:
        return _trt.load_library(str(plugin_path)) or None


_REGISTRY = IPluginRegistry()


def get_plugin_registry() -> IPluginRegistry:
    return _REGISTRY


def get_builder_plugin_registry(capability: Any) -> IPluginRegistry:
    return _REGISTRY


def init_libnvinfer_plugins(logger: Any, namespace: str) -> Any:
    return _trt.init_plugins(namespace)


@extends(_trt.Builder, _trt.Runtime)
class _HasRegistry:
    def get_plugin_registry(self) -> IPluginRegistry:
        return _REGISTRY


@extends(_trt.NativePlugin)
class _NativePlugin:
    plugin_type = property(lambda self: self.describe()[0])
    plugin_version = property(lambda self: self.describe()[1])
    plugin_namespace = property(lambda self: self.describe()[2])
    num_outputs = property(lambda self: self.describe()[3])


@extends(_trt.INetworkDefinition)
class _Network:
    def add_plugin_v2(self: Any, inputs: list[Any], plugin: Any) -> Any:
        return self.add_plugin_v3(inputs, [], plugin)

    def add_plugin_v3(self, inputs: list[Any], shape_inputs: list[Any], plugin: Any) -> Any:
        if not isinstance(plugin, _trt.NativePlugin | IPluginV2 | IPluginV3):
            raise TypeError(f"expected a plugin, not {plugin!r}")
        vars(self).setdefault("_plugins", []).append(plugin)
        # The extension destroys the instance that it is given, once the layer has its own.
        given = plugin if isinstance(plugin, _trt.NativePlugin) else _bridge(plugin).clone()
        layer = typed_layer(_trt.add_plugin(self, inputs, shape_inputs, given), self)
        if layer is not None:
            layer.plugin = plugin
        return layer
