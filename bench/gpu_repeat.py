"""Checks that an engine gives the same bits on every run, while a second context runs beside the first.

python bench/gpu_repeat.py                  # the named models
python bench/gpu_repeat.py resnet50:8 bert:1
python bench/gpu_repeat.py vit_b_16:1 --runs 100000
python bench/gpu_repeat.py resnet50:8 --precision fp32
"""

from __future__ import annotations

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor

import torch

import camshaft
import gpu_row
import models

CONTEXTS = 2
ROWS = [
    "resnet50:1",
    "resnet50:128",
    "mobilenet_v2:1",
    "mobilenet_v2:128",
    "vit_b_16:1",
    "vit_b_16:64",
    "bert:1",
    "bert:64",
    "yolo:1",
]


def differing_runs(name: str, batch: int, runs: int, precision: str) -> int:
    model = models.make(name)
    # Two inputs take turns, so that a stale result shows as well as a race.
    turns = [gpu_row.on_gpu_in_half(model.inputs(batch, seed)) for seed in (1, 2)]
    shapes = {key: tuple(x.shape) for key, x in turns[0].items()}
    path = models.export(model)
    engine = camshaft.build(path, device="cuda", precision=precision, io_precision="fp16", shapes=shapes)
    return count_differing(engine, turns, runs)


def count_differing(engine: camshaft.Engine, turns: list[gpu_row.Tensors], runs: int) -> int:
    """For an engine whose one output is FP16, and two sets of inputs."""
    name = engine.outputs[0].name
    expected = [torch.from_dlpack(engine.run(inputs)[name]) for inputs in turns]
    if not all(y.isfinite().all() for y in expected) or torch.equal(*expected):
        raise SystemExit("the outputs are not finite, or do not depend on the input")
    torch.cuda.synchronize()

    def count(first: int) -> int:
        context, stream = engine.context(), torch.cuda.Stream()
        with torch.cuda.stream(stream):
            output, differing = torch.empty_like(expected[0]), torch.zeros((), dtype=torch.int64, device="cuda")
            for run in range(first, first + runs):
                context.run(turns[run % 2], outputs={name: output}, stream=stream)
                differing += (output.view(torch.int16) != expected[run % 2].view(torch.int16)).any()
            return int(differing)

    with gpu_row.locked(gpu_row.LOCK, alone=True), ThreadPoolExecutor(CONTEXTS) as pool:
        return sum(pool.map(count, range(CONTEXTS)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", default=ROWS, metavar="MODEL[:BATCH]", help="see models.py")
    parser.add_argument("--runs", type=int, default=1000, help="on each context")
    parser.add_argument("--precision", default="fp16", help="inputs and outputs are always FP16")
    options = parser.parse_args()
    failures = 0
    for row in options.rows:
        name, _, batch = row.partition(":")
        print(f"{row} on {torch.cuda.get_device_name()}:", end=" ", flush=True)
        differing = differing_runs(name, int(batch or 1), options.runs, options.precision)
        print(f"{differing} of {CONTEXTS} x {options.runs} runs differ", flush=True)
        failures += differing
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
