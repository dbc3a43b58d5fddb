"""Measures ResNet-50's images a second in INT8, on one GPU.

    python bench/gpu_int8.py [BATCH ...] [--layers] [--untuned]

FP16 images are already on the device, and one CUDA graph is replayed for about a second. No layer is widened. Weights
are seeded, so the error against FP32 shows breakage, not accuracy on real data.
"""

from __future__ import annotations

import argparse
import math
import sys
from pathlib import Path

import torch

import camshaft
import camshaft.torch
import gpu_row
import models

TARGET, BROKEN = 100_000, 0.1
SUSTAINED_MILLISECONDS = 1000
SAMPLES = 8


def calibrate(model: models.Model, path: Path) -> dict[str, float]:
    samples = [{"image": model.inputs(SAMPLES, seed=2)["image"].numpy()}]
    quick = {"calibration": "min_max", "tolerance": math.inf, "tune": False}
    return camshaft.build(path, device="cpu", precision="int8", samples=samples, **quick).ranges


def measure(model: models.Model, batch: int, options: argparse.Namespace) -> dict[str, str | bool]:
    path, inputs = models.export(model), gpu_row.on_gpu_in_half(model.inputs(batch))
    expected = gpu_row.fp32_output(model, inputs)
    with gpu_row.turn_to_tune(gpu_row.LOCK) as progress:
        engine = camshaft.build(
            path,
            device="cuda",
            precision="int8",
            io_precision="fp16",
            shapes={"image": tuple(inputs["image"].shape)},
            ranges=calibrate(model, path),
            tune=not options.untuned,
            progress=progress,
        )
    ours = gpu_row.captured(list(inputs.values()), ours=camshaft.torch.as_module(engine))["ours"]
    if not (error := ours.error(expected)) < BROKEN:
        raise SystemExit(f"INT8 differs from FP32 by {error:.3g}")
    with gpu_row.locked(gpu_row.LOCK, alone=True):
        milliseconds = ours.milliseconds(math.ceil(SUSTAINED_MILLISECONDS / ours.milliseconds(2)))
        if options.layers:
            print(*gpu_row.layer_table(engine, engine.context(), inputs), sep="\n")
    rate = batch / milliseconds * 1e3
    row = {"Batch": str(batch), "ms": f"{milliseconds:.3f}", "Images a second": f"{rate:,.0f}", "Error": f"{error:.1e}"}
    return row | {"Met": rate >= TARGET}


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("batches", nargs="*", type=int, default=[256], metavar="BATCH")
    parser.add_argument("--layers", action="store_true", help="also print the time by layer")
    parser.add_argument("--untuned", action="store_true", help="choose tactics by their estimated costs")
    options = parser.parse_args()
    model, table = models.make("resnet50"), gpu_row.Table()
    for batch in options.batches:
        table.add(measure(model, batch, options))
    return table.exit_status()


if __name__ == "__main__":
    sys.exit(main())
