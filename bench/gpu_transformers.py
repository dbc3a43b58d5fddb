"""Times attention, and today's transformers, beside PyTorch on a GPU, and prints Markdown tables.

    python bench/gpu_transformers.py attention            # alone, beside cuDNN
    python bench/gpu_transformers.py models               # beside the faster of eager and frozen torch.compile
    python bench/gpu_transformers.py models qwen3:2 --layers --no-peers
    python bench/gpu_transformers.py fp8                  # beside Camshaft's own FP16
    python bench/gpu_transformers.py padding              # beside the same engine on a batch without padding
    python bench/gpu_transformers.py models --repeat      # 1,000 runs on each of two contexts must give the same bits

transformer_models.py has the models. Results are checked against FP32 before they are timed.
"""

from __future__ import annotations

import argparse
import copy
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import camshaft
import gpu_peers
import gpu_repeat
import gpu_row
import transformer_models
from gpu_row import Captured, Tensors

Row = dict[str, Any]

# Batch, heads, length and head size, and whether it is causal.
ATTENTION = ["8,12,1500,64", "8,32,2048,64", "1,24,4608,128", "4,16,4096,128,causal", "2,8,4096,40"]
FP8_TOLERANCE = 0.1


class Subject:
    """A model, with its inputs in FP16 and its FP32 result on them."""

    def __init__(self, name: str) -> None:
        case = transformer_models.make(name)
        self.module = case.module
        self.inputs = gpu_row.on_gpu_in_half(case.inputs)
        self.wide_inputs = {key: x.float() if x.is_floating_point() else x for key, x in self.inputs.items()}
        self.expected = self.module(**self.wide_inputs)
        self.program = torch.export.export(self.module, (), self.wide_inputs)

    def build(self, precision: str = "fp16", **more: Any) -> camshaft.Engine:
        return camshaft.build(
            self.program, device="cuda", precision=precision, io_precision="fp16", allow_fallback=False, **more
        )

    def peers(self) -> dict[str, Captured]:
        half = copy.deepcopy(self.module).half().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        inputs = [gpu_peers.peer_input(x) for x in self.inputs.values()]
        eager = transformer_models.ByPosition(half, list(self.inputs))
        forwards = {"eager": eager, "compiled": gpu_peers.compiled(copy.deepcopy(eager), inputs)}
        return {name: Captured(partial(forward, *inputs)) for name, forward in forwards.items()}


def captured(engine: camshaft.Engine, inputs: Tensors) -> Captured:
    (port,) = engine.outputs
    context, output = engine.context(), torch.empty(port.shape, dtype=torch.half, device="cuda")  # type: ignore[arg-type]

    def run() -> torch.Tensor:
        context.run(inputs, outputs={port.name: output}, stream=torch.cuda.current_stream())
        return output

    return Captured(run)


def checked(contender: Captured, expected: torch.Tensor, most: float = gpu_row.TOLERANCE) -> float:
    if not (error := contender.error(expected)) <= most:
        raise SystemExit(f"the result differs from FP32 by {error:.3g}, and at most {most} is allowed")
    return error


def show_layers(engine: camshaft.Engine, inputs: Tensors, options: argparse.Namespace) -> None:
    if options.layers:
        print(*gpu_row.layer_table(engine, engine.context(), inputs), sep="\n", file=sys.stderr)


def repeated(engine: camshaft.Engine, inputs: Tensors, options: argparse.Namespace) -> Row:
    if not options.repeat:
        return {}
    other = {key: x.flip(0 if len(x) > 1 else -1) for key, x in inputs.items()}
    return {"Runs that differ": gpu_repeat.count_differing(engine, [inputs, other], 1000)}


def attention(name: str, options: argparse.Namespace) -> Row:
    causal = name.endswith(",causal")
    batch, heads, length, size = shape = [int(size) for size in name.removesuffix(",causal").split(",")]
    inputs = {key: torch.randn(shape, dtype=torch.half, device="cuda") for key in "qkv"}
    graph = camshaft.Graph()
    graph.output("y", graph.attention(*(graph.input(key, "float16", shape) for key in inputs), causal=causal))  # type: ignore[misc]
    attend = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=causal)
    expected = attend(*(x.float() for x in inputs.values()))
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        contenders = {"cudnn": Captured(lambda: attend(*inputs.values()))}
    engine = camshaft.build(graph, device="cuda")
    contenders["camshaft"] = captured(engine, inputs)
    for contender in contenders.values():
        checked(contender, expected)
    show_layers(engine, inputs, options)
    flops = 4 * batch * heads * length * length * size / (2 if causal else 1)
    times = gpu_row.median_times(contenders)
    ours, theirs = (flops / times[key] / 1e9 for key in ("camshaft", "cudnn"))
    return {"Camshaft TFLOP/s": round(ours), "cuDNN TFLOP/s": round(theirs), "Ratio": ours / theirs}


def models(name: str, options: argparse.Namespace) -> Row:
    subject = Subject(name)
    with gpu_row.locked(gpu_row.LOCK, alone=True):
        began = time.perf_counter()
        engine = subject.build(cache_dir="")
        seconds = time.perf_counter() - began
    contenders = {"camshaft": captured(engine, subject.inputs)}
    error = checked(contenders["camshaft"], subject.expected)
    print(f"{name} was built in {seconds:.1f} s, and its error is {error:.1e}", file=sys.stderr)
    peers = {} if options.no_peers else subject.peers()
    for peer in peers.values():
        checked(peer, subject.expected, 5 * gpu_row.TOLERANCE)
    show_layers(engine, subject.inputs, options)
    times = gpu_row.median_times(contenders | peers)
    row: Row = {f"{key} ms": each for key, each in times.items()}
    if peers:
        row["Ratio"] = min(times[key] for key in peers) / times["camshaft"]
    return row | {"Error": f"{error:.1e}", "Build s": seconds} | repeated(engine, subject.inputs, options)


def fp8(name: str, options: argparse.Namespace) -> Row:
    subject = Subject(name)
    sample = {key: x.cpu().numpy() for key, x in subject.wide_inputs.items()}
    engine = subject.build("fp8", samples=[sample], tolerance=float("inf"))
    contenders = {"fp16": captured(subject.build(), subject.inputs), "fp8": captured(engine, subject.inputs)}
    error = checked(contenders["fp8"], subject.expected, FP8_TOLERANCE)
    show_layers(engine, subject.inputs, options)
    times = gpu_row.median_times(contenders)
    row = {"FP8 ms": times["fp8"], "FP16 ms": times["fp16"], "Ratio": times["fp16"] / times["fp8"], "Error": error}
    return row | repeated(engine, subject.inputs, options)


def padding(name: str, options: argparse.Namespace) -> Row:
    subject = Subject(name)
    engine = subject.build()
    full = subject.inputs | {"attention_mask": torch.ones_like(subject.inputs["attention_mask"])}
    contenders = {"padded": captured(engine, subject.inputs), "full": captured(engine, full)}
    checked(contenders["padded"], subject.expected)
    checked(contenders["full"], subject.module(**full))
    show_layers(engine, subject.inputs, options)
    times = gpu_row.median_times(contenders)
    row = {"Padded ms": times["padded"], "Full ms": times["full"], "Ratio": times["full"] / times["padded"]}
    return row | repeated(engine, subject.inputs, options)


MEASURES = {
    "attention": (attention, ATTENTION),
    "models": (models, ["qwen3", "modernbert", "whisper", "sam", "unet", "flux"]),
    "fp8": (fp8, ["flux"]),
    "padding": (padding, ["bert_classifier"]),
}


def table(kind: str, names: list[str], options: argparse.Namespace) -> Iterator[list[Any]]:
    for index, name in enumerate(names):
        row = {torch.cuda.get_device_name(): name} | MEASURES[kind][0](name, options)
        if index == 0:
            yield from (list(row), ["---"] * len(row))
        yield list(row.values())
        if row.get("Runs that differ"):
            raise SystemExit(f"runs of {name} differ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=MEASURES)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="a model, with :LAYERS if wanted, or attention's sizes")
    parser.add_argument("--layers", action="store_true", help="also print each layer's time")
    parser.add_argument("--no-peers", action="store_true", help="time a model without PyTorch beside it")
    parser.add_argument("--repeat", action="store_true", help="also count a model's runs that give other bits")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    with torch.no_grad():
        for cells in table(options.kind, options.rows or MEASURES[options.kind][1], options):
            print("|", " | ".join(f"{x:.3f}" if isinstance(x, float) else str(x) for x in cells), "|", flush=True)


if __name__ == "__main__":
    main()
