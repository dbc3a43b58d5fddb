"""Engines and contexts by binding index, as in TensorRT 8, and other spellings of the calls by name."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from camshaft import _trt
from camshaft._addresses import array_at
from camshaft.trt._values import Weights, as_weights, extends, ignored, volume

__all__: list[str] = []


def _tensor(engine: Any, binding: int | str) -> Any:
    """The name of the tensor behind a binding's index or name."""
    index = engine.get_binding_index(binding) if isinstance(binding, str) else binding
    if not 0 <= index < engine.num_bindings:
        raise IndexError(f"the engine has no binding {binding!r}; it has {list(engine)}")
    return engine._tensor_at(index)


def _by_binding(method: str) -> Any:
    def ask(self: Any, index: int | str | None = None, *, name: str = "", binding: int | str = "") -> Any:
        return getattr(self, method)(
            _tensor(getattr(self, "engine", self), (name or binding) if index is None else index)
        )

    return ask


@extends(_trt.ICudaEngine)
class _Engine:
    device_memory_size = _trt.ICudaEngine.device_memory_size_v2
    get_device_memory_size_for_profile = _trt.ICudaEngine.get_device_memory_size_for_profile_v2

    get_binding_shape = _by_binding("get_tensor_shape")
    get_binding_dtype = _by_binding("get_tensor_dtype")
    get_binding_format = _by_binding("get_tensor_format")
    get_binding_format_desc = _by_binding("get_tensor_format_desc")
    get_binding_vectorized_dim = _by_binding("get_tensor_vectorized_dim")
    get_binding_components_per_element = _by_binding("get_tensor_components_per_element")
    get_binding_bytes_per_component = _by_binding("get_tensor_bytes_per_component")
    get_location = _by_binding("get_tensor_location")
    is_shape_binding = _by_binding("is_shape_inference_io")

    def binding_is_input(self: Any, index: int | str) -> Any:
        return self.get_tensor_mode(_tensor(self, index)) == _trt.TensorIOMode.INPUT

    def is_execution_binding(self: Any, binding: int | str) -> bool:
        return not self.is_shape_binding(binding)

    def get_tensor_profile_shape(self: Any, name: str, profile_index: int) -> list[Any]:
        return [self._profile_shape(name, profile_index, which) for which in _trt.OptProfileSelector]

    def get_profile_shape(self: Any, profile_index: int, binding: int | str) -> Any:
        return self.get_tensor_profile_shape(_tensor(self, binding), profile_index)

    def get_tensor_profile_values(self: Any, name: Any, profile_index: Any) -> list[Any]:
        if isinstance(profile_index, str):  # TensorRT takes them in the other order than its keywords say.
            name, profile_index = profile_index, name
        addresses = [self._profile_values(name, profile_index, which) for which in _trt.OptProfileSelector]
        return [array_at(address, volume(self.get_tensor_shape(name)), np.int64).tolist() for address in addresses]

    def get_profile_shape_input(self: Any, profile_index: int, binding: int | str) -> Any:
        return self.get_tensor_profile_values(_tensor(self, binding), profile_index)

    def create_execution_context_without_device_memory(self: Any) -> Any:
        return self.create_execution_context(_trt.ExecutionContextAllocationStrategy.USER_MANAGED)

    def __len__(self: Any) -> Any:
        return self.num_bindings

    def __iter__(self: Any) -> Iterator[str]:
        return map(self.get_tensor_name, range(self.num_io_tensors))

    def __getitem__(self: Any, key: int | str) -> Any:
        return self.get_binding_index(key) if isinstance(key, str) else self.get_binding_name(range(len(self))[key])


@extends(_trt.IExecutionContext)
class _Context:
    get_binding_shape = _by_binding("get_tensor_shape")
    get_strides = _by_binding("get_tensor_strides")
    device_memory = property(None, _trt.IExecutionContext._set_memory)
    temporary_allocator = ignored("temporary_allocator")

    def set_aux_streams(self: Any, aux_streams: Sequence[int]) -> None:
        self._ignore("aux_streams")

    def get_shape(self: Any, binding: int) -> Any:
        values = np.zeros(max(volume(self.engine.get_binding_shape(binding)), 0), np.int32)
        return values.tolist() if self._get_shape(binding, values.ctypes.data) else []

    def set_binding_shape(self: Any, binding: int, shape: Sequence[int]) -> Any:
        return self.set_input_shape(_tensor(self.engine, binding), shape)

    def set_shape_input(self: Any, binding: int, shape: Sequence[int]) -> Any:
        values = np.array(list(shape), np.int32)
        if values.size != volume(self.engine.get_binding_shape(binding)):
            raise ValueError(
                f"binding {binding} has the shape {self.engine.get_binding_shape(binding)}, but is given {shape}"
            )
        return self._set_shape_input(binding, values.ctypes.data)

    def execute_v2(self: Any, bindings: Sequence[int]) -> Any:
        return self._run(1, bindings, 0, True)

    def execute(self: Any, batch_size: int = 1, bindings: Sequence[int] = ()) -> Any:
        return self._run(batch_size, bindings, 0, True)

    def execute_async_v2(self: Any, bindings: Sequence[int], stream_handle: int, input_consumed: Any = None) -> Any:
        return self.execute_async(1, bindings, stream_handle, input_consumed)

    def execute_async(
        self: Any, batch_size: int = 1, bindings: Sequence[int] = (), stream_handle: int = 0, input_consumed: Any = None
    ) -> Any:
        return self._run(batch_size, bindings, stream_handle or 0, input_consumed is not None)


@extends(_trt.Runtime)
class _Runtime:
    temporary_directory = ignored("temporary_directory")


@extends(_trt.Refitter)
class _Refitter:
    def set_named_weights(self: Any, name: str, weights: Any, location: Any = _trt.TensorLocation.HOST) -> Any:
        return self._set_named(name, as_weights(weights), location)

    def set_weights(self: Any, layer_name: str, role: Any, weights: Any) -> Any:
        return self._set(layer_name, role, as_weights(weights))

    def get_weights_prototype(self: Any, weights_name: str) -> Weights:
        return Weights(*self._prototype(weights_name))

    def get_missing_weights(self) -> list[str]:
        """None, since the engine keeps all its weights."""
        return []

    def get_missing(self) -> tuple[list[str], list[Any]]:
        return [], []

    def refit_cuda_engine_async(self: Any, stream_handle: int) -> Any:
        return self.refit_cuda_engine()
