"""Times recurrent layers beside cuDNN's, through PyTorch, and prints a Markdown table.

    python bench/gpu_recurrent.py
    python bench/gpu_recurrent.py gru:256:1:500:fp32

A row is KIND:WIDTH:BATCH:STEPS:PRECISION. Each model has two layers that run both ways. The ratio is cuDNN's time over
Camshaft's, and must be at least 1.5. Errors are against PyTorch in FP64.
"""

from __future__ import annotations

import argparse
import copy
import sys

import torch

import camshaft
import camshaft.torch
import gpu_row

LEAST_SPEEDUP = 1.5
KINDS = {"lstm": torch.nn.LSTM, "gru": torch.nn.GRU, "rnn": torch.nn.RNN}
PRECISIONS = {"fp32": (torch.float32, 1e-5), "fp16": (torch.float16, 2e-3), "bf16": (torch.bfloat16, 2e-2)}
ROWS = [
    "lstm:512:16:200:fp16",
    "gru:512:16:200:fp16",
    "lstm:512:16:200:fp32",
    "lstm:128:1:500:fp16",
    "lstm:256:256:50:fp16",
    "lstm:1024:32:100:fp16",
]


class Sequence(torch.nn.Module):
    """Gives every step's output, without the last states."""

    def __init__(self, kind: str, width: int) -> None:
        super().__init__()
        self.layers = KINDS[kind](width, width, num_layers=2, bidirectional=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self.layers(x)[0]
        return outputs


def measure(row: str) -> dict[str, str | bool]:
    kind, width, batch, steps, precision = row.split(":")
    dtype, tolerance = PRECISIONS[precision]
    torch.manual_seed(0)
    module, x = Sequence(kind, int(width)).eval(), torch.randn(int(steps), int(batch), int(width))
    exact = copy.deepcopy(module).to("cuda", torch.double)(x.to("cuda", torch.double))
    engine = camshaft.build(module, example_inputs=(x,), device="cuda", precision=precision, io_precision=precision)
    peer = copy.deepcopy(module).to("cuda", dtype)
    peer.layers.flatten_parameters()
    contenders = gpu_row.captured([x.to("cuda", dtype)], camshaft=camshaft.torch.as_module(engine), cudnn=peer)
    errors = {name: contender.error(exact) for name, contender in contenders.items()}
    if not errors["camshaft"] <= tolerance:
        raise SystemExit(f"{row} differs from FP64 by {errors['camshaft']:.3g}")
    times = gpu_row.median_times(contenders)
    ratio = times["cudnn"] / times["camshaft"]
    return {
        "Row": row,
        "Camshaft ms": f"{times['camshaft']:.3f}",
        "cuDNN ms": f"{times['cudnn']:.3f}",
        "Ratio": f"{ratio:.2f}",
        "Error": f"{errors['camshaft']:.1e}",
        "cuDNN's error": f"{errors['cudnn']:.1e}",
        "Met": ratio >= LEAST_SPEEDUP,
    }


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", default=ROWS, metavar="KIND:WIDTH:BATCH:STEPS:PRECISION")
    table = gpu_row.Table()
    for row in parser.parse_args().rows:
        table.add(measure(row))
    return table.exit_status()


if __name__ == "__main__":
    sys.exit(main())
