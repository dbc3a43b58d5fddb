"""Checks the PyTorch front end's targets on a GPU, in FP16, and prints Markdown tables.

    python bench/gpu_torch.py engines                # beside the same model through ONNX: within 3%
    python bench/gpu_torch.py engines bert:1,64
    python bench/gpu_torch.py builds                 # quicker than torch.onnx.export with a build, in little memory
    python bench/gpu_torch.py calls                  # torch.compile, by the wall clock: 1.5 times reduce-overhead

Each row has a process of its own, and its results are checked against FP32 before it is timed.
"""

from __future__ import annotations

import argparse
import ctypes
import gc
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

import camshaft
import camshaft.torch
import gpu
import gpu_peers
import gpu_row
import models

Row = dict[str, Any]

ROTARY = "hf/ModernBertModel"
MOST_SLOWDOWN, MOST_MEMORY, LEAST_SPEEDUP = 1.03, 1.5, 1.5
HALF = {"device": "cuda", "precision": "fp16", "io_precision": "fp16"}


def require_close(name: str, actual: torch.Tensor, expected: torch.Tensor) -> None:
    if not (error := gpu_row.relative_error(actual, expected)) <= 2 * gpu_row.TOLERANCE:
        raise SystemExit(f"{name} differs from FP32 by {error:.3g}")


def engines(model: models.Model, batch: int, lock: Path) -> Row:
    """The two builds share a timing cache, so equal layers get equal tactics and only the graphs differ."""
    with gpu_row.locked(lock.with_name(model.name.replace("/", "_")), alone=True):
        path = models.export(model)
    with gpu_row.locked(lock, alone=False):
        inputs = gpu_row.on_gpu_in_half(model.inputs(batch))
        expected = gpu_row.fp32_output(model, inputs)
    program = torch.export.export(model.module, tuple(model.inputs(batch).values()))
    through_onnx = gpu_row.build_beside_others(path, inputs, argparse.Namespace(lock=lock, dynamic=False))
    with gpu_row.turn_to_tune(lock) as progress:
        direct = camshaft.build(program, allow_fallback=False, progress=progress, **HALF)
    with gpu_row.locked(lock, alone=True):
        contenders = {}
        for name, engine in (("direct", direct), ("onnx", through_onnx)):
            module = camshaft.torch.as_module(engine)
            contenders[name] = gpu_row.Captured(lambda module=module: module(*inputs.values()))
            contenders[name].replay()
            require_close(name, contenders[name].output, expected)
        times = gpu_row.median_times(contenders)
    ratio = times["direct"] / times["onnx"]
    layers = f"{len(direct.layers())} / {len(through_onnx.layers())}"
    row = {"Direct ms": times["direct"], "Through ONNX ms": times["onnx"], "Ratio": ratio, "Layers": layers}
    ours, theirs = (Counter(layer.tactic for layer in engine.layers()) for engine in (direct, through_onnx))
    return row | {"Other tactics": (ours - theirs).total(), "Met": ratio <= MOST_SLOWDOWN}


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


def measured(work: Callable[[], object]) -> tuple[float, int]:
    """The seconds that `work` takes, and the most host memory that it adds."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Or `work` would reuse free memory unseen.
    before, peak, done = resident_bytes(), 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.005):
            peak = max(peak, resident_bytes())

    watcher = threading.Thread(target=watch)
    watcher.start()
    began = time.perf_counter()
    work()
    seconds = time.perf_counter() - began
    done.set()
    watcher.join()
    return seconds, max(peak - before, 0)


def builds(model: models.Model, batch: int, lock: Path) -> Row:
    """Both routes start with empty caches, after a tiny model has loaded the libraries that each needs.

    NVRTC takes memory for each core, whatever the model. A further build, which finds its kernels in the cache, shows
    what the weights take.
    """

    def direct(module: torch.nn.Module, inputs: tuple[torch.Tensor, ...], cache: str) -> None:
        camshaft.build(module, example_inputs=inputs, cache_dir=cache, **HALF)

    def through_onnx(module: torch.nn.Module, inputs: tuple[torch.Tensor, ...], cache: str) -> None:
        torch.onnx.export(module, inputs, f"{cache}/model.onnx", verbose=False)
        camshaft.build(f"{cache}/model.onnx", cache_dir=cache, **HALF)

    tiny = torch.nn.Sequential(torch.nn.Conv2d(8, 8, 3), torch.nn.Linear(8, 8)).eval()
    inputs = tuple(model.inputs(batch).values())
    with (
        gpu_row.locked(lock, alone=True),
        tempfile.TemporaryDirectory() as ours,
        tempfile.TemporaryDirectory() as theirs,
    ):
        direct(tiny, (torch.ones(1, 8, 10, 10),), ours)
        seconds, first_memory = measured(lambda: direct(model.module, inputs, ours))
        _, memory = measured(lambda: direct(model.module, inputs, ours))
        through_onnx(tiny, (torch.ones(1, 8, 10, 10),), theirs)
        onnx_seconds, _ = measured(lambda: through_onnx(model.module, inputs, theirs))
    weights = sum(weight.nbytes for weight in model.module.state_dict().values())
    row = {"Cores": len(os.sched_getaffinity(0)), "Direct s": seconds, "Through ONNX s": onnx_seconds}
    row |= {"Extra memory / weights": first_memory / weights, "With kernels cached": memory / weights}
    return row | {"Met": seconds < onnx_seconds and first_memory / weights <= MOST_MEMORY}


def wall_milliseconds(forward: gpu_peers.Forward, inputs: list[torch.Tensor]) -> float:
    """The median of single calls, each waited for."""
    times = []
    for _ in range(200):
        began = time.perf_counter()
        forward(*inputs)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e3


def calls(model: models.Model, batch: int, lock: Path) -> Row:
    """Camshaft compiles first, since freezing the peer changes how Dynamo traces from then on."""
    with gpu_row.locked(lock, alone=False):
        given = gpu_row.on_gpu_in_half(model.inputs(batch))
        expected, inputs = gpu_row.fp32_output(model, given), [gpu_peers.peer_input(x) for x in given.values()]
    with gpu_row.turn_to_tune(lock) as progress:
        ours = torch.compile(
            gpu_peers.half_module(model), backend=camshaft.torch.backend, options={"progress": progress}
        )
        require_close("camshaft", ours(*inputs), expected)
    with gpu_row.locked(lock, alone=False):
        theirs = gpu_peers.compiled(gpu_peers.half_module(model), inputs, mode="reduce-overhead")
        for _ in range(3):
            require_close("reduce-overhead", theirs(*inputs), expected)
    with gpu_row.locked(lock, alone=True):
        rounds = [[wall_milliseconds(forward, inputs) for forward in (ours, theirs)] for _ in range(5)]
    our_time, their_time = map(statistics.median, zip(*rounds, strict=True))
    row = {"Camshaft ms": our_time, "reduce-overhead ms": their_time, "Ratio": their_time / our_time}
    return row | {"Met": their_time / our_time >= LEAST_SPEEDUP}


MEASURES = {
    "engines": (engines, [*gpu.TARGETS, f"{ROTARY}:8"]),
    "builds": (builds, ["resnet50:1", "bert:1"]),
    "calls": (calls, ["resnet50:1", "bert:1"]),
}


def run_apart(kind: str, row: str, lock: Path) -> Row | None:
    result = subprocess.run([sys.executable, __file__, kind, row, "--lock", lock], stdout=subprocess.PIPE, text=True)
    measured_row = json.loads(result.stdout.splitlines()[-1]) if result.returncode == 0 else None
    print(row, measured_row or "failed", file=sys.stderr, flush=True)
    return measured_row


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=MEASURES)
    parser.add_argument("rows", nargs="*", metavar="MODEL[:BATCH,...]", help="see models.py")
    parser.add_argument("--jobs", type=int, default=10, help="rows that prepare side by side")
    parser.add_argument("--lock", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    measure, usual_rows = MEASURES[options.kind]
    names = gpu.expand(options.rows or usual_rows)
    if options.lock:
        name, _, batch = names[0].partition(":")
        with torch.no_grad():
            print(
                json.dumps({"Model": name, "Batch": int(batch)} | measure(models.make(name), int(batch), options.lock))
            )
        return 0

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(lambda row: run_apart(options.kind, row, Path(folder) / "gpu"), names))
    rows = [row for row in results if row is not None]
    for cells in [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)] if rows else []:
        print("|", " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells), "|")
    return 0 if len(rows) == len(results) and all(row["Met"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
