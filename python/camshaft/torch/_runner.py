"""Runs an engine on PyTorch's tensors."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from camshaft._core import Error, Lent, lend
from camshaft._engine import Context, Engine
from camshaft.torch._builder import TYPE_NAMES

_MOST_SHAPES = 1024

Tensors = dict[str, torch.Tensor]


def _current_stream(gpu: int) -> int:
    handle: int = torch._C._cuda_getCurrentRawStream(gpu)
    return handle


def _from_engine(array: Any, dtype: torch.dtype) -> torch.Tensor:
    if isinstance(array, np.ndarray):
        return torch.from_numpy(array.view(f"u{array.itemsize}")).view(dtype)
    return torch.from_dlpack(array)


def _key(inputs: Mapping[str, torch.Tensor]) -> tuple[Any, ...]:
    return tuple([(x.shape, x.dtype) for x in inputs.values()])


class Trial(NamedTuple):
    """A run whose results may not be wanted. It keeps its context until that is known."""

    outputs: Tensors
    stream: torch.cuda.Stream
    context: Context
    idle: list[Context]

    def accept(self) -> Tensors | None:
        """None if the results are not on the stream that is current now."""
        if _current_stream(self.stream.device_index) != self.stream.cuda_stream:
            return None
        self.idle.append(self.context)
        return self.outputs

    def discard(self) -> None:
        with contextlib.suppress(Error):  # The stream was idle, so a fault is this run's.
            self.context.check()
        self.idle.append(self.context)


class Runner:
    """Any number of threads and streams may share one. Results are new tensors, from PyTorch's own allocator."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.device = torch.device(engine.device.id if engine.device.id.startswith("cuda") else "cpu")
        self._is_gpu = self.device.type == "cuda"
        self._dtypes = {output.name: getattr(torch, output.dtype) for output in engine.outputs}
        self._shapes_follow_inputs = engine.capturable
        self._output_shapes: dict[tuple[Any, ...], dict[str, tuple[int, ...]]] = {}
        self._idle: dict[int | None, list[Context]] = {}
        """By stream: a context's memory is free again only for work that comes after its last run."""
        self._stream: torch.cuda.Stream | None = None
        """The last trial's, since PyTorch is slow to make one."""

    def __call__(self, inputs: Mapping[str, torch.Tensor]) -> Tensors:
        """`inputs` must come in the same order on each call."""
        stream = _current_stream(self.device.index) if self._is_gpu else None
        lent = {name: self._lend(name, x) for name, x in inputs.items()}
        key = _key(inputs)
        shapes = self._output_shapes.get(key)
        idle = self._contexts(stream)
        try:
            context = idle.pop()
        except IndexError:
            context = self.engine.context()
        try:
            if shapes is None:
                return self._run_for_shapes(context, lent, stream, key)
            return self._run(context, lent, stream, shapes)
        finally:
            idle.append(context)

    def try_out(self, inputs: Mapping[str, torch.Tensor]) -> Trial | None:
        """Only on an idle stream, and for inputs like earlier ones, so an `Error` is an earlier run's.

        The stream must not be capturing.
        """
        shapes = self._output_shapes.get(_key(inputs))
        if shapes is None or not self._is_gpu:
            return None
        handle, stream = _current_stream(self.device.index), self._stream
        if stream is None or stream.cuda_stream != handle:
            stream = self._stream = torch.cuda.current_stream(self.device)
        is_plain = all(x.is_cuda and x.layout is torch.strided for x in inputs.values())
        if not is_plain or not stream.query() or not (idle := self._idle.get(handle)):
            return None
        lent = {name: self._lend(name, x) for name, x in inputs.items()}
        context = idle.pop()
        try:
            return Trial(self._run(context, lent, handle, shapes), stream, context, idle)
        except BaseException:
            idle.append(context)
            raise

    def _run(
        self, context: Context, lent: dict[str, Lent], stream: int | None, shapes: dict[str, tuple[int, ...]]
    ) -> Tensors:
        outputs, buffers = {}, {}
        for name, shape in shapes.items():
            outputs[name] = torch.empty(shape, dtype=self._dtypes[name], device=self.device)
            buffers[name] = self._lend(name, outputs[name])
        context._native.run(lent, buffers, stream)
        return outputs

    def _lend(self, name: str, x: torch.Tensor) -> Lent:
        dtype = TYPE_NAMES.get(x.dtype)
        if dtype is None or x.layout is not torch.strided:
            raise Error(f'input "{name}": a {x.layout} tensor of {x.dtype} is not supported')
        if x.device != self.device or x.is_neg():
            x = x.to(self.device).resolve_neg()
        return lend(x, dtype, x.shape, x.stride(), x.data_ptr(), self._is_gpu)

    def _contexts(self, stream: int | None) -> list[Context]:
        if stream not in self._idle and self._idle and torch.cuda.is_current_stream_capturing():
            # A capture has a stream of its own, and may not allocate. So it takes the context that was warmed up last.
            return next(reversed(self._idle.values()))
        return self._idle.setdefault(stream, [])

    def _run_for_shapes(self, context: Context, lent: dict[str, Lent], stream: int | None, key: Any) -> Tensors:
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
            self._output_shapes[key] = {name: tuple(y.shape) for name, y in outputs.items()}
        return outputs

    def check(self) -> None:
        for context in [context for idle in self._idle.values() for context in idle]:
            context.check()
