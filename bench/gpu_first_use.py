"""Times what a new user meets first on a GPU, and prints Markdown tables.

    python bench/gpu_first_use.py defaults [MODEL:BATCH ...]    # no options on either side: 1.3 times eager PyTorch
    python bench/gpu_first_use.py numpy [MODEL:BATCH ...]       # FP16 on NumPy arrays: at most 3 times the GPU's time

With no options, Camshaft is true FP32 and PyTorch's convolutions are TF32. Errors are against PyTorch in FP64.
"""

from __future__ import annotations

import argparse
import copy
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
import torch

import camshaft
import camshaft.torch
import gpu_row
import models

Row = dict[str, str | bool]

LEAST_SPEEDUP, MOST_FP32_ERROR, MOST_NUMPY_RATIO = 1.3, 1e-5, 3


def defaults(model: models.Model, batch: int) -> Row:
    inputs = {name: x.cuda() for name, x in model.inputs(batch).items()}
    exact = copy.deepcopy(model.module).cuda().double()(*(gpu_row.as_type(x, torch.double) for x in inputs.values()))
    eager = copy.deepcopy(model.module).cuda()
    engine = camshaft.build(model.module, example_inputs=tuple(model.inputs(batch).values()), device="cuda")
    contenders = gpu_row.captured(list(inputs.values()), camshaft=camshaft.torch.as_module(engine), eager=eager)
    errors = {name: contender.error(exact) for name, contender in contenders.items()}
    times = gpu_row.median_times(contenders)
    ratio = times["eager"] / times["camshaft"]
    return {
        "Camshaft ms": f"{times['camshaft']:.3f}",
        "Eager ms": f"{times['eager']:.3f}",
        "Ratio": f"{ratio:.2f}",
        "Error": f"{errors['camshaft']:.1e}",
        "Eager's error": f"{errors['eager']:.1e}",
        "Met": ratio >= LEAST_SPEEDUP and errors["camshaft"] < MOST_FP32_ERROR,
    }


def wall_milliseconds(call: Callable[[], object], runs: int = 40) -> float:
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e3


def from_numpy(model: models.Model, batch: int) -> Row:
    examples = tuple(model.inputs(batch).values())
    engine = camshaft.build(model.module, example_inputs=examples, device="cuda", precision="fp16")
    on_host = {port.name: x.numpy() for port, x in zip(engine.inputs, examples, strict=True)}
    on_device = {name: torch.from_numpy(x).cuda() for name, x in on_host.items()}
    for name, result in engine.run(on_device).items():
        if not np.array_equal(engine.run(on_host)[name], torch.from_dlpack(result).cpu().numpy()):
            raise SystemExit(f"{model.name} gives other results from NumPy than from the device")
    with gpu_row.locked(gpu_row.LOCK, alone=True):
        host_time, device_time = (wall_milliseconds(lambda x=x: engine.run(x)) for x in (on_host, on_device))
    return {
        "From NumPy ms": f"{host_time:.3f}",
        "On the device ms": f"{device_time:.3f}",
        "Ratio": f"{host_time / device_time:.2f}",
        "Met": host_time / device_time <= MOST_NUMPY_RATIO,
    }


MEASURES = {
    "defaults": (defaults, ["resnet50:1", "resnet50:32", "bert:8"]),
    "numpy": (from_numpy, ["resnet50:1", "resnet50:64", "bert:64"]),
}


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=MEASURES)
    parser.add_argument("rows", nargs="*", metavar="MODEL:BATCH", help="see models.py")
    options = parser.parse_args()
    measure, usual_rows = MEASURES[options.kind]
    table = gpu_row.Table()
    for row in options.rows or usual_rows:
        name, batch = row.split(":")
        table.add({"Model": name, "Batch": batch} | measure(models.make(name), int(batch)))
    return table.exit_status()


if __name__ == "__main__":
    sys.exit(main())
