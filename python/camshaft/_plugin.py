"""Layers whose kernels are the caller's."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from camshaft import _checks, _core, _dtypes
from camshaft._addresses import array_at
from camshaft._core import Error
from camshaft._value import Value

Kernel = Callable[[list[Any], list[Any], int], object]
_Operand = tuple[int, str, tuple[int, ...], bool]
_KERNELS: dict[str, Kernel] = {}


@dataclass(frozen=True)
class GpuOperand:
    """A dense tensor on the GPU, for `torch.as_tensor`, `cupy.asarray` or a launch of your own."""

    address: int
    dtype: str
    shape: tuple[int, ...]

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        typestr = _dtypes.numpy_dtype(self.dtype).str
        return {"shape": self.shape, "typestr": typestr, "data": (self.address, False), "version": 3}


def _array(operand: _Operand, writable: bool) -> Any:
    address, name, shape, on_gpu = operand
    if on_gpu:
        return GpuOperand(address, name, shape)
    array = array_at(address, math.prod(shape), _dtypes.numpy_dtype(name)).reshape(shape)
    array.flags.writeable = writable
    return array


def run_kernel(type: str, inputs: list[_Operand], outputs: list[_Operand], stream: int) -> None:
    """The extension calls this for each run of a plugin's layer."""
    _KERNELS[type]([_array(x, False) for x in inputs], [_array(y, True) for y in outputs], stream)


class Plugin:
    """A shape rule and a kernel. Call it on `Value`s to add it to their graph.

    `kernel(inputs, outputs, stream)` fills the outputs: NumPy arrays on the CPU, and on a GPU objects with
    `__cuda_array_interface__`, whose work goes on that CUDA stream. None of them outlasts the call.
    `shapes` gets each input's sizes, a dynamic one as a scalar `Value`, and returns a shape for each output.
    By default there is one output like the first input. `dtypes` gives the outputs other types than that input's.

    A plan holds only `name`, so make the plugin again before loading one. A later plugin of one name replaces it.
    """

    def __init__(
        self,
        name: str,
        kernel: Kernel,
        shapes: Callable[..., Sequence[Sequence[int | Value]]] = lambda first, *_: [first],
        dtypes: Sequence[Any] | None = None,
    ) -> None:
        for what, function in ("kernel", kernel), ("shapes", shapes):
            if not callable(function):
                _checks.refuse(what, "a function", function)
        self.name = _checks.string("name", name)
        self._shapes = shapes
        self._dtypes = None if dtypes is None else [_dtypes.name_of(dtype) for dtype in _checks.items("dtypes", dtypes)]
        _KERNELS[name] = kernel
        _core.register_kernel(name)

    def __call__(self, first: Value, /, *others: Any, name: str = "") -> Any:
        """A `Value`, or a tuple of them for several outputs. `name` appears in errors and in `Engine.layers`."""
        if not isinstance(first, Value):
            _checks.refuse(f'the first input of "{self.name}"', "a Value", first)
        graph = first.graph
        inputs = [graph._value(x) for x in (first, *others)]
        sizes = [tuple(x.size(axis) if isinstance(n, str) else n for axis, n in enumerate(x.shape)) for x in inputs]
        what = f'each shape that "{self.name}" gives'
        shapes = [_checks.items(what, shape) for shape in _checks.items("the result of shapes", self._shapes(*sizes))]
        dtypes = self._dtypes or [first.dtype] * len(shapes)
        if len(dtypes) != len(shapes):
            raise Error(f'"{self.name}" has {len(dtypes)} dtypes, but its rule gives {len(shapes)} shapes')

        def vector(shape: Sequence[Any]) -> _core.Value:
            parts = [n[None] if isinstance(n, Value) else np.array([_checks.integer(what, n)]) for n in shape]
            return graph.concat([np.zeros(0, np.int64), *parts])._native

        results = [(dtype, vector(shape)) for dtype, shape in zip(dtypes, shapes, strict=True)]
        natives = _core.add_plugin(
            graph._native, self.name, [x._native for x in inputs], results, _checks.string("name", name)
        )
        values = tuple(Value(graph, native) for native in natives)
        return values[0] if len(values) == 1 else values
