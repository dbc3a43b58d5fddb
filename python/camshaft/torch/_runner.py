"""Runs an engine on PyTorch's tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import to_dlpack

from camshaft._engine import Context, Engine

_DLPACK_CPU, _DLPACK_CUDA = 1, 2
_MOST_SHAPES = 1024

Tensors = dict[str, torch.Tensor]


class _Lent:
    """A tensor that is used on the stream that made it. PyTorch's own DLPack methods cost more than a short engine."""

    __slots__ = ("_device", "_tensor")

    def __init__(self, tensor: torch.Tensor, device: tuple[int, int]) -> None:
        self._tensor = tensor
        self._device = device

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(self, stream: int | None = None, max_version: Any = None) -> Any:
        return to_dlpack(self._tensor)


def _from_engine(array: Any, dtype: torch.dtype) -> torch.Tensor:
    if isinstance(array, np.ndarray):
        return torch.from_numpy(array.view(f"u{array.itemsize}")).view(dtype)
    return torch.from_dlpack(array)


class Runner:
    """Any number of threads and streams may share one. Results are new tensors, from PyTorch's own allocator."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.device = torch.device(engine.device.id if engine.device.id.startswith("cuda") else "cpu")
        self._is_gpu = self.device.type == "cuda"
        self._dlpack_device = (_DLPACK_CUDA, self.device.index) if self._is_gpu else (_DLPACK_CPU, 0)
        self._dtypes = {output.name: getattr(torch, output.dtype) for output in engine.outputs}
        self._shapes_follow_inputs = engine.capturable
        self._output_shapes: dict[tuple[torch.Size, ...], dict[str, torch.Size]] = {}
        self._idle: dict[int | None, list[Context]] = {}
        """By stream: a context's memory is free again only for work that comes after its last run."""

    def __call__(self, inputs: Mapping[str, torch.Tensor]) -> Tensors:
        """`inputs` must come in the same order on each call."""
        device, place = self.device, self._dlpack_device
        stream = torch._C._cuda_getCurrentRawStream(device.index) if self._is_gpu else None
        lent = {name: _Lent(x.to(device).resolve_neg(), place) for name, x in inputs.items()}
        key = tuple(x.shape for x in inputs.values())
        shapes = self._output_shapes.get(key)
        idle = self._contexts(stream)
        try:
            context = idle.pop()
        except IndexError:
            context = self.engine.context()
        try:
            if shapes is None:
                return self._run_for_shapes(context, lent, stream, key)
            outputs = {
                name: torch.empty(shape, dtype=self._dtypes[name], device=device) for name, shape in shapes.items()
            }
            context._native.run(lent, {name: _Lent(y, place) for name, y in outputs.items()}, stream)
            return outputs
        finally:
            idle.append(context)

    def _contexts(self, stream: int | None) -> list[Context]:
        if stream not in self._idle and self._idle and torch.cuda.is_current_stream_capturing():
            # A capture has a stream of its own, and may not allocate. So it takes the context that was warmed up last.
            return next(reversed(self._idle.values()))
        return self._idle.setdefault(stream, [])

    def _run_for_shapes(self, context: Context, lent: dict[str, _Lent], stream: int | None, key: Any) -> Tensors:
        """The engine allocates the results, whose shapes it alone knows."""
        arrays = context._native.run(lent, None, stream)
        outputs = {
            name: _from_engine(array, self._dtypes[name]).to(self.device, copy=True) for name, array in arrays.items()
        }
        if self._is_gpu:
            torch.cuda.current_stream(self.device).synchronize()  # The copies must end before `arrays` is freed.
            context.check()
        if self._shapes_follow_inputs:
            if len(self._output_shapes) >= _MOST_SHAPES:
                self._output_shapes.clear()
            self._output_shapes[key] = {name: y.shape for name, y in outputs.items()}
        return outputs

    def check(self) -> None:
        for context in [context for idle in self._idle.values() for context in idle]:
            context.check()
