"""Engines, their contexts, and loading them from plans."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from camshaft import _checks, _core, _output
from camshaft._graph import Graph
from camshaft._info import DeviceInfo, LayerInfo, ShapeRange, StateInfo, TensorInfo
from camshaft._options import LogCallback, Options, ProgressCallback, load_options

Bytes: TypeAlias = bytes | bytearray | memoryview
Arrays: TypeAlias = Mapping[str, Any]
"""NumPy or DLPack arrays by name."""

_MOST_RUNS = 10_000_000


def _tensors(rows: tuple[Any, ...]) -> tuple[TensorInfo, ...]:
    return tuple(TensorInfo(*row) for row in rows)


def _stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))  # PyTorch's and CuPy's streams.
    return _checks.integer("stream", handle)


class State:
    """The tensors that one stream of runs keeps on the device, from `Engine.state`. Use it in one run at a time.

    It starts as zeros, or empty along an axis that grows. Dynamic sizes, such as the batch's, are taken from the first
    run's inputs, and hold until `reset`. After runs that were only enqueued, call `Context.check` before these methods.
    """

    def __init__(self, engine: _core.Engine) -> None:
        self._engine = engine
        self._native = engine.state()

    def reset(self) -> None:
        """Returns it to how it started."""
        self._native.reset()

    @property
    def length(self) -> int:
        """The positions that its growing tensors hold."""
        return self._native.length()

    def __getitem__(self, name: str) -> Any:
        """A NumPy copy of one tensor, by its input's name."""
        return self._native.get(_checks.string("the name", name))

    def __setitem__(self, name: str, array: Any) -> None:
        """One that grows also sets `length`."""
        self._native.set(self._engine, {_checks.string("the name", name): array})


def _native_state(state: State | None) -> _core.State | None:
    if state is not None and not isinstance(state, State):
        _checks.refuse("state", "what the engine's state() gave", state)
    return None if state is None else state._native


class Context:
    """What one caller runs with: activation memory and captured CUDA graphs. Use it from one thread at a time."""

    def __init__(self, native: _core.Context) -> None:
        self._native = native

    def run(
        self, inputs: Arrays, outputs: Arrays | None = None, stream: Any = None, *, state: State | None = None
    ) -> dict[str, Any]:
        """Runs the model, and returns all its outputs in order.

        Args:
            outputs: Contiguous arrays to write some or all of the outputs into. Where a size depends on data, the
                array may have any shape that is large enough, and the result is a view of its front.
            stream: A CUDA stream or its handle. The run is then only enqueued, and can be captured.
            state: For an engine that has state, the one to read and update.
        """
        return self._native.run(
            _checks.by_name("inputs", inputs),
            None if outputs is None else _checks.by_name("outputs", outputs),
            None if stream is None else _stream_handle(stream),
            _native_state(state),
        )

    def check(self) -> None:
        """Waits for enqueued runs, and raises if one of them met a bad index."""
        self._native.check()

    def time(self, inputs: Arrays, runs: int = 100) -> list[float]:
        """The milliseconds of each of `runs` runs, on the device's clock and without host transfers."""
        return self._time(inputs, runs, by_layer=False)

    def time_layers(self, inputs: Arrays, runs: int = 10) -> list[float]:
        """The median milliseconds of each of `engine.layers(context.profile)`, over `runs` whole runs."""
        return self._time(inputs, runs, by_layer=True)

    def _time(self, inputs: Arrays, runs: int, by_layer: bool) -> list[float]:
        runs = _checks.integer("runs", runs, 1, _MOST_RUNS)
        return self._native.time(_checks.by_name("inputs", inputs), runs, by_layer)

    @property
    def profile(self) -> int:
        """The profile that the last run used."""
        return self._native.profile()

    @property
    def memory_bytes(self) -> int:
        """Device memory now held for activations and workspace."""
        return self._native.memory_bytes()


class Engine:
    """A model made ready for one device, by `build` or `load`. It is immutable, and threads can share it."""

    def __init__(self, native: _core.Engine, threads: int | None, files: Sequence[_checks.Path] = ()) -> None:
        self._native = native
        self._files = files  # Those that a front end read, which `save` must not replace.
        self._threads = threads  # For pickling.

    def run(self, inputs: Arrays, *, state: State | None = None) -> dict[str, Any]:
        """Runs the model, and returns its outputs in order. They are the caller's: no later run changes them.

        They are NumPy arrays, or `DeviceArray`s if any input is on the GPU. An engine that has state reads and
        updates `state`.
        """
        return self._native.run(_checks.by_name("inputs", inputs), _native_state(state))

    def state(self) -> State:
        """A new state, for one stream of runs."""
        return State(self._native)

    def context(self) -> Context:
        """A new context, for a caller that manages memory and streams."""
        return Context(self._native.context())

    def save(self, path: _checks.Path) -> None:
        """Writes the plan. The file appears whole or not at all, and never replaces the model or its weights."""
        encoded = _checks.path("path", path)
        _output.require_separate([path], self._files)
        self._native.save(encoded)

    def serialize(self) -> bytes:
        """The plan, as `load` takes it."""
        return self._native.serialize()

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return _tensors(self._native.inputs())

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return _tensors(self._native.outputs())

    @property
    def state_tensors(self) -> tuple[StateInfo, ...]:
        """The tensors that last from run to run. They are not among the inputs and outputs."""
        rows = self._native.state_tensors()
        return tuple(
            StateInfo(name, dtype, shape, output, None if axis < 0 else axis)
            for (name, dtype, shape), output, axis in rows
        )

    @property
    def profiles(self) -> list[dict[str, ShapeRange]]:
        return [{name: ShapeRange(*shapes) for name, shapes in ranges.items()} for ranges in self._native.profiles()]

    @property
    def device(self) -> DeviceInfo:
        return DeviceInfo(*self._native.device())

    @property
    def precision(self) -> str:
        return self._native.precision()

    @property
    def capturable(self) -> bool:
        """False when the host must read a value mid-run: NonZero, or an If or Loop that depends on data."""
        return self._native.capturable()

    @property
    def weight_bytes(self) -> int:
        return self._native.weight_bytes()

    @property
    def notes(self) -> tuple[str, ...]:
        """From building or loading: warnings, such as that the plan was tuned again, and what a tolerance widened."""
        return self._native.notes()

    @property
    def accuracy(self) -> dict[str, float]:
        """Each output's error against FP32 on the build's samples. A plan keeps it.

        For a float it is ||y - y32|| / ||y32|| on the worst sample, and for an integer or a boolean the share of
        elements that differ. It is empty if there were no samples, or no lower precision.
        """
        return self._native.accuracy()

    @property
    def metadata(self) -> dict[str, str]:
        """The model's own, such as the class names in ONNX's `metadata_props`. A plan keeps it."""
        return self._native.metadata()

    @property
    def ranges(self) -> dict[str, float]:
        """The tensors' ranges that the build measured or was given, to pass back to `build`. A plan has none."""
        return _core.ranges_of(self._native)

    @property
    def tactics(self) -> str:
        """The tactic of each layer, as text to review, keep and pass back to `build`."""
        return self._native.tactics()

    def layers(self, profile: int = 0) -> list[LayerInfo]:
        """The fused layers, in the order in which they run."""
        rows = self._native.layers(self._profile(profile))
        return [LayerInfo(_tensors(inputs), _tensors(outputs), *rest) for inputs, outputs, *rest in rows]

    def activation_bytes(self, profile: int = 0) -> int:
        """Device memory that a context needs at a profile's optimum shapes."""
        return self._native.activation_bytes(self._profile(profile))

    def graph_text(self) -> str:
        """The optimised, portable graph."""
        return self._native.graph_text()

    def _profile(self, index: int) -> int:
        return _checks.integer("profile", index, 0, max(len(self._native.profiles()) - 1, 0))

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(tensor.name for tensor in side) for side in (self.inputs, self.outputs))
        return f"<camshaft.Engine ({inputs}) -> ({outputs}), {self.precision} on {self.device.id}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process has its own GPUs, or none.
        device = "auto" if self.device.id.startswith("cuda") else self.device.id
        return _unpickle, (self.serialize(), device, self._threads)


def compile_graph(graph: Graph, options: Options) -> Engine:
    """The last step of `build` for every front end, whose options have been checked already."""
    return Engine(_core.build_graph(graph._native, options), options.threads or None, graph._files)


def load(
    plan: _checks.Path | Bytes,
    *,
    device: str = "auto",
    tune: bool = True,
    tactics: _checks.Path | None = None,
    threads: int | None = None,
    cache_dir: _checks.Path | None = None,
    allow_fallback: bool = True,
    log: LogCallback | None = None,
    progress: ProgressCallback | None = None,
) -> Engine:
    """Loads a plan from its path or bytes. One made for another device is tuned again, with a warning.

    The options are those of `build`.
    """
    options = load_options(device, threads, tune, tactics, cache_dir, allow_fallback, log, progress)
    if isinstance(plan, Bytes):
        return Engine(_core.load_bytes(bytes(plan), options), threads)
    return Engine(_core.load_file(_checks.path("plan", plan), options), threads)


def _unpickle(plan: bytes, device: str, threads: int | None) -> Engine:
    return load(plan, device=device, threads=threads)
