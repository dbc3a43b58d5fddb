"""Times Camshaft's lower precisions beside its own wider one, and checks each one's error against FP32.

    python bench/precision.py                    # on a GPU: INT8 ResNet-50 and FP8 BERT beside FP16
    python bench/precision.py --device cpu       # INT8 ResNet-50 beside FP32
    python bench/precision.py resnet50:8:tf32,bf16 bert:8:tf32,bf16,int8 --untuned

A row is MODEL:BATCH:PRECISIONS, and its speed-ups are over the first precision. "int8-rows" and "fp8-rows" are built
without samples, and so scale each row as they run. The weights are seeded, and the
calibration sample is the first few rows of the timed input, so the errors show breakage, not accuracy on real data.
A GPU engine's error on those rows may be 1.5 times that of the same plan on the CPU, and in TF32 and BF16 of PyTorch's.
"""

from __future__ import annotations

import argparse
import copy
import statistics

import numpy as np
import torch

import camshaft
import gpu_row
import models

ROWS = {"cuda": ["resnet50:128:fp16,int8", "bert:64:fp16,fp8,int8-rows,fp8-rows"], "cpu": ["resnet50:1:fp32,int8"]}
BROKEN, MOST_ERROR_RATIO, FP32_ERROR = 0.25, 1.5, 1e-5
SAMPLE_ROWS = 8
ROUNDS = 9

Arrays = dict[str, np.ndarray]


@torch.no_grad()
def in_pytorch(model: models.Model, inputs: Arrays, device: str, precision: str = "fp32") -> np.ndarray:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    tensors = (torch.from_numpy(x).to(device, dtype if x.dtype.kind == "f" else None) for x in inputs.values())
    output: np.ndarray = copy.deepcopy(model.module).to(device, dtype)(*tensors).float().cpu().numpy()
    return output


def checked_errors(model: models.Model, engine: camshaft.Engine, precision: str, inputs: Arrays) -> dict[str, float]:
    """The engine's error on the first rows, and that of whatever it is held to."""
    device = engine.device.id.partition(":")[0]
    exact, sample = in_pytorch(model, inputs, device), {key: x[:SAMPLE_ROWS] for key, x in inputs.items()}
    outputs = {"ours": engine.run(inputs)["output"]}
    if not np.linalg.norm(outputs["ours"] - exact) < BROKEN * np.linalg.norm(exact):
        raise SystemExit(f"{model.name} in {precision} is far from FP32")
    if device == "cuda":
        same_plan = camshaft.load(engine.serialize(), device="cpu", tune=False, log=lambda *_: None)
        outputs["cpu"] = same_plan.run(sample)["output"]
        if precision in ("tf32", "bf16"):
            outputs["pytorch"] = in_pytorch(model, sample, device, precision)
    exact = exact[:SAMPLE_ROWS]
    errors = {who: float(np.linalg.norm(y[:SAMPLE_ROWS] - exact) / np.linalg.norm(exact)) for who, y in outputs.items()}
    if not errors["ours"] <= max(MOST_ERROR_RATIO * min(errors.values()), FP32_ERROR):
        raise SystemExit(f"{model.name} in {precision} is less accurate than it should be: {errors}")
    return errors


def measure(row: str, options: argparse.Namespace) -> None:
    name, batch, listed = row.split(":")
    model = models.make(name)
    path = models.export(model)
    inputs = {key: x.numpy() for key, x in model.inputs(int(batch)).items()}
    sample = {key: x[:SAMPLE_ROWS] for key, x in inputs.items()}
    shapes = {key: (sample[key].shape, x.shape, x.shape) for key, x in inputs.items()}

    contexts, errors = {}, {}
    for precision in listed.split(","):
        samples = [sample] if precision in ("int8", "fp8") else None
        engine = camshaft.build(
            path,
            device=options.device,
            precision=precision.removesuffix("-rows"),
            shapes=shapes,
            samples=samples,
            tune=not options.untuned,
            tolerance=float("inf"),  # Each precision is timed with no layer widened.
        )
        errors[precision] = checked_errors(model, engine, precision, inputs)
        contexts[precision] = engine.context()
        if options.layers:
            for layer, time in zip(engine.layers(), contexts[precision].time_layers(inputs), strict=True):
                print(f"{time * 1e3:8.1f} us", layer.kind, layer.outputs[0].shape, layer.outputs[0].dtype, layer.tactic)

    with gpu_row.locked(gpu_row.LOCK, alone=True):
        rounds = [{p: statistics.median(c.time(inputs, 5)) for p, c in contexts.items()} for _ in range(ROUNDS)]
    times = {precision: statistics.median(each[precision] for each in rounds) for precision in contexts}
    baseline = next(iter(times.values()))
    for precision, time in times.items():
        found = errors[precision]
        cells = [engine.device.name, name, batch, precision, f"{time:.3f}", f"{baseline / time:.2f}"]
        cells += [f"{found[who]:.1e}" if who in found else "" for who in ("ours", "cpu", "pytorch")]
        print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="MODEL:BATCH:PRECISIONS")
    parser.add_argument("--device", choices=list(ROWS), default="cuda")
    parser.add_argument("--untuned", action="store_true", help="quicker, where only the errors matter")
    parser.add_argument("--layers", action="store_true", help="also print the time by layer")
    options = parser.parse_args()
    print("| Device | Model | Batch | Precision | ms | Speed-up | Error | The CPU's | PyTorch's |")
    print("|---|---|--:|---|--:|--:|--:|--:|--:|")
    for row in options.rows or ROWS[options.device]:
        measure(row, options)


if __name__ == "__main__":
    main()
