"""Times FP16 plans for a wide range of shapes across that range, beside eager PyTorch in a CUDA graph.

python bench/gpu_dynamic.py [resnet50] [bert]
"""

from __future__ import annotations

import sys

import torch

import camshaft
import gpu_peers
import gpu_row
import models

Size = tuple[int, int | None]
"""A batch, and a length for a model that has one."""

# The least and most, the optimum of each plan, and the sizes to time.
RANGES: dict[str, tuple[tuple[Size, Size], list[Size], list[Size]]] = {
    "resnet50": (((1, None), (256, None)), [(1, None), (128, None)], [(n, None) for n in (1, 8, 32, 128)]),
    "bert": (((1, 16), (128, 512)), [(1, 128), (64, 128)], [(1, 16), (1, 128), (8, 128), (64, 128), (32, 512)]),
}


def inputs_at(model: models.Model, size: Size) -> gpu_row.Tensors:
    return gpu_row.on_gpu_in_half(model.inputs(size[0], length=size[1]))


def label(size: Size) -> str:
    return "x".join(str(n) for n in size if n is not None)


def build(model: models.Model, sizes: tuple[Size, Size, Size]) -> camshaft.Engine:
    each = [inputs_at(model, size) for size in sizes]
    shapes = {name: [tuple(inputs[name].shape) for inputs in each] for name in each[0]}
    return camshaft.build(models.export(model), device="cuda", precision="fp16", io_precision="fp16", shapes=shapes)


def captured(engine: camshaft.Engine, inputs: gpu_row.Tensors) -> gpu_row.Captured:
    context = engine.context()
    output = torch.from_dlpack(context.run(inputs)["output"])

    def work() -> torch.Tensor:
        context.run(inputs, outputs={"output": output}, stream=torch.cuda.current_stream())
        return output

    return gpu_row.Captured(work)


@torch.no_grad()
def measure(name: str) -> None:
    (least, most), optima, sizes = RANGES[name]
    model = models.make(name)
    engines = {f"Tuned for {label(optimum)}": build(model, (least, optimum, most)) for optimum in optima}
    eager = gpu_peers.half_module(model)
    print(f"\n| {name} on {torch.cuda.get_device_name()} |", " | ".join(engines), "| Eager |")
    for size in sizes:
        inputs = inputs_at(model, size)
        theirs = [gpu_peers.peer_input(x) for x in inputs.values()]
        contenders = {title: captured(engine, inputs) for title, engine in engines.items()}
        contenders["Eager"] = gpu_row.Captured(lambda theirs=theirs: eager(*theirs))
        expected = gpu_row.fp32_output(model, inputs)
        for title, contender in contenders.items():
            if not contender.error(expected) <= gpu_row.TOLERANCE:
                raise SystemExit(f"{name} at {label(size)}: {title} differs from FP32")
        print("|", label(size), *(f"| {ms:.3f}" for ms in gpu_row.median_times(contenders).values()), "|", flush=True)


if __name__ == "__main__":
    for chosen in sys.argv[1:] or RANGES:
        measure(chosen)
