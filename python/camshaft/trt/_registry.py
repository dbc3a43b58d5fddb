"""The plugin registry, creators that are written in C++, and adding a plugin to a network."""

import threading
from collections import Counter
from collections.abc import Iterable
from typing import Any

from camshaft import _trt
from camshaft.trt._network import LAYER_CLASSES, typed_layer
from camshaft.trt._plugin_bridges import CreatorBridge, bridge, field_collection
from camshaft.trt._plugins import IPluginCreator, IPluginCreatorV3One, IPluginV2, IPluginV3, PluginField
from camshaft.trt._values import absent, extends

__all__ = ["IPluginRegistry", "get_builder_plugin_registry", "get_plugin_registry", "init_libnvinfer_plugins"]


class _NativeCreator:
    def __init__(self, native: Any) -> None:
        self._native = native
        self.name, self.plugin_version, self.plugin_namespace, fields, _ = native.describe()
        self.field_names = field_collection((name, 0, kind, 0) for name, _, kind, _ in fields)

    def create_plugin(
        self, name: str, field_collection: Iterable[PluginField], phase: Any = _trt.TensorRTPhase.BUILD
    ) -> Any:
        fields = [(field, field.data) for field in field_collection]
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
    if isinstance(found, CreatorBridge):
        return found.creator
    return found and (_NativeCreatorV2 if found.describe()[-1] else _NativeCreatorV3)(found)


class IPluginRegistry:
    """The process's registry, which C++ plugin libraries share."""

    parent_search_enabled = True
    error_recorder: Any = None

    def __init__(self) -> None:
        self._resources: dict[str, Any] = {}
        self._users: Counter[str] = Counter()
        self._lock = threading.RLock()

    def acquire_plugin_resource(self, key: str, resource: Any) -> Any:
        """The first call for a key keeps a clone of `resource`. Every call returns that, until all are released."""
        with self._lock:
            if key not in self._resources:
                self._resources[key] = resource.clone()
            self._users[key] += 1
            return self._resources[key]

    def release_plugin_resource(self, key: str) -> int:
        with self._lock:
            if key not in self._resources:
                raise KeyError(f"no plugin resource has the key {key!r}")
            self._users[key] -= 1
            if self._users[key] == 0:
                self._resources.pop(key).release()
            return 0

    def get_creator(self, name: str, version: str, namespace: str = "") -> Any:
        return _creator(_trt.find_creator(name, version, namespace))

    def get_plugin_creator(self, type: str, version: str, plugin_namespace: str = "") -> Any:
        creator = self.get_creator(type, version, plugin_namespace)
        return creator if isinstance(creator, IPluginCreator) else None

    @property
    def all_creators(self) -> list[Any]:
        return list(map(_creator, _trt.all_creators()))

    all_creators_recursive = all_creators

    @property
    def plugin_creator_list(self) -> list[Any]:
        return [creator for creator in self.all_creators if isinstance(creator, IPluginCreator)]

    def register_creator(self, creator: Any, plugin_namespace: str = "") -> Any:
        return _trt.register_creator(CreatorBridge(creator), plugin_namespace)

    def deregister_creator(self, creator: Any) -> bool:
        bridges = [found for found in _trt.all_creators() if getattr(found, "creator", None) is creator]
        return any([_trt.deregister_creator(found) for found in bridges or [getattr(creator, "_native", 0)]])

    def load_library(self, plugin_path: str) -> Any:
        return _trt.load_library(str(plugin_path)) or None

    def deregister_library(self, handle: int) -> None:
        _trt.deregister_library(handle)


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


@extends(LAYER_CLASSES["IPluginV2Layer"], LAYER_CLASSES["IPluginV3Layer"])
class _PluginLayer:
    @property
    def plugin(self: Any) -> Any:
        """The one that was added, or for a parsed layer the layer's own."""
        if self in vars(self._network).get("_plugins", {}):
            return self._network._plugins[self]
        found = _trt.plugin_of(self._layer)
        if not isinstance(found, _trt.NativePlugin):
            return found.plugin
        found._network = self._network  # The network owns it.
        return found


@extends(_trt.INetworkDefinition)
class _Network:
    def add_plugin_v2(self: Any, inputs: list[Any], plugin: Any) -> Any:
        return self.add_plugin_v3(inputs, [], plugin)

    def add_plugin_v3(self, inputs: list[Any], shape_inputs: list[Any], plugin: Any) -> Any:
        if not isinstance(plugin, _trt.NativePlugin | IPluginV2 | IPluginV3):
            raise TypeError(f"expected a plugin, not {plugin!r}")
        # The extension destroys the instance that it is given, once the layer has its own.
        given = plugin if isinstance(plugin, _trt.NativePlugin) else bridge(plugin).clone()
        layer = typed_layer(_trt.add_plugin(self, inputs, shape_inputs, given), self)
        if layer is not None:
            vars(self).setdefault("_plugins", {})[layer] = plugin
        return layer

    def add_plugin(self: Any, func: Any, aot: bool = False) -> Any:
        """Takes what an operator of `tensorrt.plugin` returns, or the three arguments of `add_plugin_v3`."""
        if aot:
            absent("add_plugin with aot=True")()
        return self.add_plugin_v3(*(func() if callable(func) else func))
