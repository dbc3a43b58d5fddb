"""Times the GPU's general kernels beside eager PyTorch in a CUDA graph, and prints a Markdown table.

    python bench/gpu_general.py [--layers] [CASE ...]

FP32 is true FP32 on both sides. Outputs are compared first. The ratio is PyTorch's time over Camshaft's.
"""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable
from dataclasses import dataclass

import torch

import camshaft
import models

Tensors = dict[str, torch.Tensor]
Formula = Callable[..., torch.Tensor]


@dataclass(frozen=True)
class Case:
    engine: camshaft.Engine
    peer: Formula
    inputs: Tensors


def network(name: str, batch: int) -> Case:
    model = models.make(name)
    path = models.export(model)
    inputs = {key: value.cuda() for key, value in model.inputs(batch).items()}
    shapes = {key: tuple(value.shape) for key, value in inputs.items()}
    return Case(camshaft.build(path, device="cuda", shapes=shapes), model.module.cuda(), inputs)


def layer(ours: Callable[..., camshaft.Value], peer: Formula, *tensors: torch.Tensor) -> Case:
    inputs = {f"x{i}": tensor for i, tensor in enumerate(tensors)}
    graph = camshaft.Graph()
    values = [graph.input(name, str(x.dtype).removeprefix("torch."), tuple(x.shape)) for name, x in inputs.items()]
    graph.output("y", ours(graph, *values))
    return Case(camshaft.build(graph, device="cuda"), peer, inputs)


def floats(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda")


def indices(limit: int, *shape: int) -> torch.Tensor:
    return torch.randint(limit, shape, device="cuda")


CASES: dict[str, Callable[[], Case]] = {
    "resnet50:1": lambda: network("resnet50", 1),
    "resnet50:32": lambda: network("resnet50", 32),
    "bert:1": lambda: network("bert", 1),
    "bert:16": lambda: network("bert", 16),
    "matmul": lambda: layer(lambda g, a, b: a @ b, torch.matmul, floats(4096, 4096), floats(4096, 4096)),
    "matrix-vector": lambda: layer(lambda g, a, b: a @ b, torch.matmul, floats(1, 4096), floats(4096, 8192)),
    "add": lambda: layer(lambda g, a, b: a + b, torch.add, floats(8192, 8192).half(), floats(8192).half()),
    "gelu": lambda: layer(lambda g, x: g.gelu(x), torch.nn.functional.gelu, floats(8192, 8192).half()),
    "transpose": lambda: layer(
        lambda g, x: g.op("Transpose", x), lambda x: x.T.contiguous(), floats(8192, 8192).half()
    ),
    "sum": lambda: layer(lambda g, x: g.op("ReduceSum", x, keepdims=0), torch.sum, floats(8192, 8192).abs()),
    "column-softmax": lambda: layer(lambda g, x: g.softmax(x, 1), lambda x: x.softmax(1), floats(8, 21, 512, 512)),
    "argmax": lambda: layer(
        lambda g, x: g.op("ArgMax", x, axis=1, keepdims=0), lambda x: x.argmax(1), floats(64, 50257)
    ),
    "cumsum": lambda: layer(
        lambda g, x: g.op("CumSum", x, g.constant(1, "int64")), lambda x: x.cumsum(1), floats(512, 32768)
    ),
    "top-k": lambda: layer(
        lambda g, x: g.op("TopK", x, g.constant([50], "int64"), outputs=2)[0], lambda x: x.topk(50)[0], floats(8, 50257)
    ),
    "embedding": lambda: layer(
        lambda g, x, i: g.op("Gather", x, i), lambda x, i: x[i], floats(30522, 768).half(), indices(30522, 32768)
    ),
    "scatter-add": lambda: layer(
        lambda g, x, i, y: g.op("ScatterElements", x, i, y, axis=1, reduction="add"),
        lambda x, i, y: x.scatter_add(1, i, y),
        *(floats(64, 4096), indices(4096, 64, 16384), floats(64, 16384)),
    ),
}


def peer_milliseconds(case: Case) -> float:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        case.peer(*case.inputs.values())
    times = []
    for _ in range(11):
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        graph.replay()
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop))
    return statistics.median(times)


def report(name: str, case: Case, by_layer: bool) -> None:
    (actual,) = case.engine.run(case.inputs).values()
    expected = case.peer(*case.inputs.values())
    error = float((torch.from_dlpack(actual).double() - expected).norm() / expected.double().norm())
    if not error < (2e-3 if expected.dtype == torch.half else 1e-4):
        raise SystemExit(f"{name} is off by {error:.1e}")
    context = case.engine.context()
    ours, theirs = statistics.median(context.time(case.inputs, 21)), peer_milliseconds(case)
    print(f"| {name} | {ours:.3f} | {theirs:.3f} | {theirs / ours:.2f} | {error:.0e} |")
    if by_layer:
        for info, milliseconds in zip(case.engine.layers(), context.time_layers(case.inputs, 1), strict=True):
            print(f"|   {info.name[-40:]} {info.tactic} | {milliseconds:.4f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--layers", action="store_true", help="also print Camshaft's time by layer")
    options = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    print(
        f"{torch.cuda.get_device_name()}\n\n| Case | Camshaft ms | PyTorch ms | Ratio | Error |\n|---|--:|--:|--:|--:|"
    )
    for name in options.cases:
        report(name, CASES[name](), options.layers)


if __name__ == "__main__":
    main()
