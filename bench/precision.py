"""Times Camshaft's lower precisions beside its own wider one, and gives each one's error against FP32.

    python bench/precision.py                    # on a GPU: INT8 ResNet-50 and FP8 BERT beside FP16
    python bench/precision.py --device cpu       # INT8 ResNet-50 beside FP32
    python bench/precision.py vit_b_16:8:fp16,bf16,int8

A row is MODEL:BATCH:PRECISIONS, and its speed-ups are over the first precision. The weights are seeded, and the
calibration sample is the first few rows of the timed input, so the errors show breakage, not accuracy on real data.
"""

from __future__ import annotations

import argparse
import statistics

import numpy as np

import camshaft
import models

ROWS = {"cuda": ["resnet50:128:fp16,int8", "bert:64:fp16,fp8"], "cpu": ["resnet50:1:fp32,int8"]}
BROKEN = 0.25
CALIBRATION_ROWS = 8
ROUNDS = 9


def measure(row: str, device: str) -> None:
    name, batch, listed = row.split(":")
    model = models.make(name)
    path = models.export(model)
    inputs = {key: x.numpy() for key, x in model.inputs(int(batch)).items()}
    sample = {key: x[:CALIBRATION_ROWS] for key, x in inputs.items()}
    shapes = {key: (sample[key].shape, x.shape, x.shape) for key, x in inputs.items()}
    (exact,) = camshaft.build(path, device=device, shapes=shapes, tune=False).run(inputs).values()

    contexts, errors = {}, {}
    for precision in listed.split(","):
        samples = [sample] if precision in ("int8", "fp8") else None
        engine = camshaft.build(path, device=device, precision=precision, shapes=shapes, samples=samples)
        (output,) = engine.run(inputs).values()
        errors[precision] = float(np.linalg.norm(output - exact) / np.linalg.norm(exact))
        if not errors[precision] < BROKEN:
            raise SystemExit(f"{name} in {precision} differs from FP32 by {errors[precision]:.3g}")
        contexts[precision] = engine.context()

    rounds = [{p: statistics.median(c.time(inputs, 5)) for p, c in contexts.items()} for _ in range(ROUNDS)]
    times = {precision: statistics.median(each[precision] for each in rounds) for precision in contexts}
    baseline = next(iter(times.values()))
    for precision, time in times.items():
        cells = (engine.device.name, name, batch, precision, f"{time:.3f}", f"{baseline / time:.2f}")
        print("|", " | ".join(cells), f"| {errors[precision]:.1e} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="MODEL:BATCH:PRECISIONS")
    parser.add_argument("--device", choices=list(ROWS), default="cuda")
    options = parser.parse_args()
    print("| Device | Model | Batch | Precision | ms | Speed-up | Error |\n|---|---|--:|---|--:|--:|--:|")
    for row in options.rows or ROWS[options.device]:
        measure(row, options.device)


if __name__ == "__main__":
    main()
