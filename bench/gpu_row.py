"""One row of gpu.py's table: a model at one batch size, measured in a process of its own."""

from __future__ import annotations

import argparse
import copy
import fcntl
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

import camshaft
import gpu_peers
import models

TOLERANCE = 1e-2
ROUNDS = 15
# An H100's, for the floors beside the times by layer.
PEAK_FLOPS, PEAK_BYTES = 798e12, 3.0e12
# For scripts whose rows may be run side by side, in processes of their own.
LOCK = Path(tempfile.gettempdir()) / "camshaft-gpu.lock"

Tensors = dict[str, torch.Tensor]


@contextmanager
def locked(path: Path, alone: bool) -> Iterator[None]:
    """Processes share the GPU while they prepare, and have it alone while they time."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()


def as_type(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Integers stay as they are."""
    return x.to(dtype) if x.is_floating_point() else x


def on_gpu_in_half(inputs: Tensors) -> Tensors:
    return {name: as_type(x, torch.half).cuda() for name, x in inputs.items()}


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual.float() - expected).norm() / expected.norm())


class Captured:
    """Work in a CUDA graph, and the tensor that it leaves its result in."""

    def __init__(self, work: Callable[[], torch.Tensor]) -> None:
        self.work = work  # It owns the weights that the graph reads.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                work()
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, stream=stream):
                self.output = work()
            self.replay = graph.replay
        except RuntimeError:
            print("a contender cannot be captured, so its calls are timed", file=sys.stderr)
            self.output = work()
            self.replay = lambda: self.output.copy_(work())

    def error(self, expected: torch.Tensor) -> float:
        self.output.fill_(float("nan"))
        self.replay()
        return relative_error(self.output, expected)

    def milliseconds(self, replays: int) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        self.replay()
        start.record()
        for _ in range(replays):
            self.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end) / replays)


def captured(inputs: list[torch.Tensor], **forwards: Callable[..., torch.Tensor]) -> dict[str, Captured]:
    return {name: Captured(lambda forward=forward: forward(*inputs)) for name, forward in forwards.items()}


class Table:
    """Prints rows in Markdown as they come. Each has "Met", which says whether it reached its target."""

    def __init__(self) -> None:
        self.rows: list[dict[str, str | bool]] = []

    def add(self, row: dict[str, str | bool]) -> None:
        if not self.rows:
            print(torch.cuda.get_device_name(), end="\n\n")
            print("|", " | ".join(row), "|\n" + "|---" * len(row) + "|")
        print("|", " | ".join(map(str, row.values())), "|", flush=True)
        self.rows.append(row)

    def exit_status(self) -> int:
        return 0 if all(row["Met"] for row in self.rows) else 1


def median_times(contenders: dict[str, Captured]) -> dict[str, float]:
    """Contenders take turns, so that all of them meet the same clocks and heat."""
    replays = {name: max(2, round(8 / captured.milliseconds(2))) for name, captured in contenders.items()}
    rounds = [{name: c.milliseconds(replays[name]) for name, c in contenders.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(times[name] for times in rounds) for name in contenders}


def fp32_output(model: models.Model, inputs: Tensors) -> torch.Tensor:
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        return copy.deepcopy(model.module).cuda()(*(x.float() if x.is_floating_point() else x for x in inputs.values()))


def build(path: Path, inputs: Tensors, options: argparse.Namespace, **more: Any) -> camshaft.Engine:
    shapes: dict[str, Any] = {name: tuple(x.shape) for name, x in inputs.items()}
    if options.dynamic:
        shapes = {name: ((1, *shape[1:]), shape, (2 * shape[0], *shape[1:])) for name, shape in shapes.items()}
    return camshaft.build(
        path, device="cuda", precision="fp16", io_precision="fp16", shapes=shapes, allow_fallback=False, **more
    )


@contextmanager
def turn_to_tune(lock: Path) -> Iterator[Callable[[camshaft.Progress], None]]:
    """A progress callback for a build that compiles while others do, and takes the GPU when tuning starts."""
    with ExitStack() as held:
        has_gpu = False

        def progress(step: camshaft.Progress) -> None:
            nonlocal has_gpu
            if step.phase == "tune" and not has_gpu:
                has_gpu = True
                held.enter_context(locked(lock, alone=True))

        yield progress


def build_beside_others(path: Path, inputs: Tensors, options: argparse.Namespace) -> camshaft.Engine:
    with turn_to_tune(options.lock) as progress:
        return build(path, inputs, options, progress=progress)


def timed_builds(path: Path, inputs: Tensors, options: argparse.Namespace) -> tuple[camshaft.Engine, list[float]]:
    """The seconds of a build with empty caches, of a second one, and of loading the plan."""
    with locked(options.lock, alone=True), tempfile.TemporaryDirectory() as cache:
        seconds = []
        for _ in range(2):
            began = time.perf_counter()
            engine = build(path, inputs, options, cache_dir=cache)
            seconds.append(time.perf_counter() - began)
        engine.save(plan := Path(cache) / "model.plan")
        began = time.perf_counter()
        engine = camshaft.load(plan, device="cuda")
        return engine, [*seconds, time.perf_counter() - began]


def layer_table(engine: camshaft.Engine, context: camshaft.Context, inputs: Tensors) -> list[str]:
    lines = ["| Layer | Output | Tactic | Tuned us | Alone us | Floor us |", "|---|---|---|--:|--:|--:|"]
    for layer, alone in zip(engine.layers(), context.time_layers(inputs), strict=True):
        floor = max(layer.flops / PEAK_FLOPS, layer.bytes / PEAK_BYTES)
        shape = "x".join(map(str, layer.outputs[0].shape))
        times = f"{layer.tuned_ms * 1e3:.1f} | {alone * 1e3:.1f} | {floor * 1e6:.1f}"
        lines.append(f"| {layer.kind} | {shape} | {layer.tactic} | {times} |")
    return lines


def check(
    contenders: dict[str, Captured], expected: torch.Tensor, eager: Callable[[], torch.Tensor]
) -> dict[str, float]:
    """Camshaft must be within the tolerance, or no worse than PyTorch's own FP16. A peer need only be sane."""
    errors = {name: captured.error(expected) for name, captured in contenders.items()}
    most = TOLERANCE
    if not all(error <= most for error in errors.values()):
        most = max(most, relative_error(eager(), expected))
    for name, error in errors.items():
        allowed = most if name == "camshaft" else 5 * most
        if not error <= allowed:
            raise SystemExit(f"{name} differs from FP32 by {error:.3g}, and at most {allowed:.3g} is allowed")
    return errors


@torch.no_grad()
def measure(name: str, batch: int, options: argparse.Namespace) -> dict[str, Any]:
    model = models.make(name)
    with locked(options.lock.with_name(name.replace("/", "_")), alone=True):
        path = models.export(model)
    torch.backends.cudnn.benchmark = True
    with locked(options.lock, alone=False):
        inputs = on_gpu_in_half(model.inputs(batch))
        expected = fp32_output(model, inputs)
        theirs = [gpu_peers.peer_input(x) for x in inputs.values()]
        forwards = gpu_peers.peers(model, options.peers, theirs)
    row: dict[str, Any] = {"model": name, "batch": batch, "device": torch.cuda.get_device_name()}
    if options.build_times:
        engine, row["build_seconds"] = timed_builds(path, inputs, options)
    else:
        engine = build_beside_others(path, inputs, options)

    with locked(options.lock, alone=True):
        context, output = engine.context(), torch.empty_like(expected, dtype=torch.half).contiguous()

        def ours() -> torch.Tensor:
            context.run(inputs, outputs={"output": output}, stream=torch.cuda.current_stream())
            return output

        contenders = {"camshaft": Captured(ours)}
        # cuDNN picks its kernels by timing, on the first call.
        contenders |= captured(theirs, **forwards)
        row["errors"] = check(contenders, expected, lambda: gpu_peers.half_module(model)(*theirs))
        row["milliseconds"] = median_times(contenders)
        row["activation_bytes"] = context.memory_bytes
        if options.layers:
            row["layers"] = layer_table(engine, context, inputs)
    return row
