"""Gives both generations of Python's plugins, and their creators, the one form that the extension calls."""

import copy
import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from camshaft import _trt
from camshaft._addresses import array_at
from camshaft.trt._plugins import (
    ELEMENT_TYPES,
    FieldType,
    IPluginCreatorV3One,
    IPluginResourceContext,
    IPluginV3,
    IPluginV3OneBuildV2,
    PluginField,
    PluginFieldCollection,
)
from camshaft.trt._values import DynamicPluginTensorDesc

Capability = _trt.PluginCapabilityType
Phase = _trt.TensorRTPhase


def field_collection(described: Iterable[tuple[str, int, Any, int]]) -> PluginFieldCollection:
    return PluginFieldCollection(
        PluginField(name, array_at(address, count, ELEMENT_TYPES[kind]).copy(), kind)
        for name, address, kind, count in described
    )


class _BridgeV2:
    """What the extension calls for one instance of a plugin."""

    def __init__(self, plugin: Any) -> None:
        self.plugin = plugin
        self.num_outputs = plugin.num_outputs
        self.name = plugin.plugin_type
        self.version = plugin.plugin_version
        self.namespace = plugin.plugin_namespace
        self.initialize = plugin.initialize
        self.terminate = plugin.terminate
        self.destroy = plugin.destroy
        self.output_type = plugin.get_output_datatype
        self.supports = plugin.supports_format_combination
        self.configure = plugin.configure_plugin
        self.workspace = plugin.get_workspace_size
        self.enqueue = plugin.enqueue

    def serialize(self) -> Any:
        data = self.plugin.serialize()
        return data.encode() if isinstance(data, str) else data

    def clone(self) -> "_BridgeV2":
        return _BridgeV2(self.plugin.clone())

    def attach(self, allocator: Any) -> None:
        self.plugin.attach_to_context(None, None, allocator)

    def detach(self) -> None:
        self.plugin.detach_from_context()

    def output_shape(self, index: int, inputs: list[Any], shape_inputs: list[Any], builder: Any) -> Any:
        if shape_inputs:
            raise TypeError("only an IPluginV3 takes shape inputs")
        return self.plugin.get_output_dimensions(index, inputs, builder)


class _BridgeV3:
    """The same calls. Those of the build stop once it has been initialised."""

    def __init__(self, plugin: Any, tactic: int = 0, workspace: int = 0) -> None:
        self.plugin = plugin
        self.tactic = tactic
        self.workspace_size = workspace
        self.is_built = False
        core = self._part(Capability.CORE)
        self.name = core.plugin_name
        self.version = core.plugin_version
        self.namespace = core.plugin_namespace
        self.num_outputs = (self._part(Capability.BUILD) or plugin).num_outputs

    def _part(self, capability: Any) -> Any:
        return self.plugin.get_capability_interface(capability)

    def clone(self) -> "_BridgeV3":
        other = copy.copy(self)
        other.plugin = self.plugin if self.is_built else self.plugin.clone()
        return other

    def attach(self, allocator: Any) -> None:
        resources = IPluginResourceContext()
        resources.gpu_allocator = allocator
        self.plugin = self._part(Capability.RUNTIME).attach_to_context(resources)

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
        listed = [(field.name, int(field.type), field.data.tobytes().hex()) for field in fields]
        return json.dumps([self.tactic, self.workspace_size, listed]).encode()


def bridge(plugin: Any) -> Any:
    return _BridgeV3(plugin) if isinstance(plugin, IPluginV3) else _BridgeV2(plugin)


class CreatorBridge:
    def __init__(self, creator: Any) -> None:
        self.creator = creator
        self.name = creator.name
        self.version = creator.plugin_version
        self.fields = [(field.name, 0, field.type, field.size) for field in creator.field_names]

    def create(self, name: str, fields: Any) -> Any:
        phase = [Phase.BUILD] if isinstance(self.creator, IPluginCreatorV3One) else []
        return bridge(self.creator.create_plugin(name, field_collection(fields), *phase))

    def deserialize(self, name: str, data: bytes) -> Any:
        if not isinstance(self.creator, IPluginCreatorV3One):
            return _BridgeV2(self.creator.deserialize_plugin(name, data))
        tactic, workspace, listed = json.loads(data)
        fields = PluginFieldCollection(
            PluginField(field, np.frombuffer(bytearray.fromhex(text), ELEMENT_TYPES[FieldType(kind)]), FieldType(kind))
            for field, kind, text in listed
        )
        return _BridgeV3(self.creator.create_plugin(name, fields, Phase.RUNTIME), tactic, workspace)
