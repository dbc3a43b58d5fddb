"""The spellings of the builder and its companions that are other calls in disguise."""

from collections.abc import Sequence
from typing import Any

from camshaft import _trt
from camshaft.trt._values import TimingCacheKey, TimingCacheValue, extends

__all__ = ["get_nv_onnx_parser_version"]


def get_nv_onnx_parser_version() -> Any:
    return _trt.PARSER_VERSION


def _own_config(builder: Any) -> Any:
    """TensorRT 7 kept the settings on the builder."""
    if "_config" not in vars(builder):
        builder._config = builder.create_builder_config()
    return builder._config


def _own_setting(name: str) -> property:
    return property(lambda self: getattr(_own_config(self), name), lambda self, v: setattr(_own_config(self), name, v))


def _own_flag(flag: Any) -> property:
    def write(self: Any, on: bool) -> None:
        _own_config(self).clear_flag(flag)
        if on:
            _own_config(self).set_flag(flag)

    return property(lambda self: _own_config(self).get_flag(flag), write)


@extends(_trt.Builder)
class _Builder:
    build_engine = _trt.Builder.build_engine_with_config
    max_workspace_size = _own_setting("max_workspace_size")
    int8_calibrator = _own_setting("int8_calibrator")
    fp16_mode = _own_flag(_trt.BuilderFlag.FP16)
    int8_mode = _own_flag(_trt.BuilderFlag.INT8)
    strict_type_constraints = _own_flag(_trt.BuilderFlag.STRICT_TYPES)

    def reset(self: Any) -> None:
        vars(self).pop("_config", None)
        self._reset()

    def create_network(self: Any, flags: int = 0) -> Any:
        network = self._create_network(int(flags))
        network.builder = self
        return network

    def build_cuda_engine(self: Any, network: Any) -> Any:
        return self.build_engine(network, _own_config(self))

    def build_serialized_network_to_stream(self: Any, network: Any, config: Any, writer: Any) -> bool:
        plan = self.build_serialized_network(network, config)
        return plan is not None and writer.write(bytes(plan)) == plan.nbytes


def _set_plugins(config: Any, paths: Sequence[str]) -> None:
    config._plugins = list(paths)
    config._set_plugins(config._plugins)


@extends(_trt.IBuilderConfig)
class _Config:
    plugins_to_serialize = property(lambda self: vars(self).get("_plugins", []), _set_plugins)

    def can_run_on_DLA(self, layer: Any) -> bool:
        return False

    def set_device_type(self: Any, layer: Any, device_type: Any) -> None:
        self._set_device(layer._layer, device_type)

    def get_device_type(self: Any, layer: Any) -> Any:
        return self._get_device(layer._layer)

    def is_device_type_set(self: Any, layer: Any) -> Any:
        return self._is_device_set(layer._layer)

    def reset_device_type(self: Any, layer: Any) -> None:
        self._reset_device(layer._layer)


@extends(_trt.OnnxParser)
class _Parser:
    parse_with_weight_descriptors = _trt.OnnxParser.parse

    def supports_model(self: Any, model: Any, path: str | None = None) -> tuple[bool, list[tuple[list[int], bool]]]:
        is_whole = self.supports_model_v2(model, path)
        return is_whole, [(self.get_subgraph_nodes(i), True) for i in range(self.num_subgraphs)]

    def get_used_vc_plugin_libraries(self) -> list[str]:
        return []


@extends(_trt.ITimingCache)
class _TimingCache:
    def queryKeys(self: Any) -> list[TimingCacheKey]:
        return list(map(TimingCacheKey, self._keys()))

    def query(self: Any, key: TimingCacheKey) -> TimingCacheValue:
        return TimingCacheValue(*self._query(key.data))

    def update(self: Any, key: TimingCacheKey, value: TimingCacheValue) -> Any:
        return self._update(key.data, value.tacticHash, value.timingMSec)


def _set_range(profile: Any, is_values: bool, name: str, *corners: Sequence[int]) -> None:
    least, best, most = (tuple(corner) for corner in corners)
    is_ordered = len(least) == len(best) == len(most) and all(
        0 <= a <= b <= c for a, b, c in zip(least, best, most, strict=True)
    )
    if not is_ordered:
        raise RuntimeError(
            f'"{name}" is given {least}, {best} and {most}, which need one rank and 0 <= min <= opt <= max'
        )
    for which, corner in zip(_trt.OptProfileSelector, corners, strict=True):
        profile._set(is_values, name, which, corner)


@extends(_trt.IOptimizationProfile)
class _Profile:
    def set_shape(self, input: str, min: Sequence[int], opt: Sequence[int], max: Sequence[int]) -> None:
        _set_range(self, False, input, min, opt, max)

    def set_shape_input(self, input: str, min: Sequence[int], opt: Sequence[int], max: Sequence[int]) -> None:
        _set_range(self, True, input, min, opt, max)

    def get_shape_input(self: Any, input: str) -> list[list[int]]:
        return [list(values) for values in self._values(input)]


@extends(_trt.IAlgorithmContext)
class _AlgorithmContext:
    def get_shape(self: Any, index: int) -> list[Any]:
        if not 0 <= index < self.num_inputs + self.num_outputs:
            raise IndexError(f"there is no tensor {index}: there are {self.num_inputs + self.num_outputs}")
        return [self._dimensions(index, which) for which in _trt.OptProfileSelector]


@extends(_trt.ParserError)
class _ParserError:
    def local_function_stack(self) -> list[str]:
        """None: an error inside a model's function is given for the node that calls it."""
        return []

    def local_function_stack_size(self) -> int:
        return 0

    def __repr__(self: Any) -> str:
        node = f"In node {self.node()} with name: {self.node_name()} and operator: {self.node_operator()}"
        return f"{node} ({self.func()}): {self.code().name}: {self.desc()}"
