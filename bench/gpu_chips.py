"""Times the kernels for older GPUs on a newer one, which is held to each chip's instructions and shared memory.

    python bench/gpu_chips.py                                      # needs nvcc, and sm_89 or later
    CAMSHAFT_CUDA_PORTABLE=sm_86 python bench/gpu.py bert:64 --peers eager

A product of 4096 cubed is set beside a loop of nothing but the chip's `mma.sync` instruction (mma_loop.cu).
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import camshaft

SIZE = 4096
# The chip, the precision, and the share of the loop's rate to reach. They are in mma_loop.cu's order.
ROWS = [("sm_75", "fp16", 0.7), ("sm_86", "fp16", 0.9), ("sm_89", "fp8", None)]
TOLERANCES = {"fp16": 2e-3, "fp8": 6e-2}


def product(precision: str) -> tuple[camshaft.Context, dict[str, np.ndarray]]:
    """A checked engine, whose last layer is the product."""
    rng = np.random.default_rng(0)
    x, weights = rng.standard_normal((2, SIZE, SIZE), np.float32)
    graph = camshaft.Graph()
    graph.output("y", graph.linear(graph.input("x", "float32", x.shape), weights / 64))
    ranges = {"ranges": {"x": 6.0}} if precision == "fp8" else {}
    engine = camshaft.build(graph, device="cuda", precision=precision, io_precision="fp16", **ranges)
    context, inputs = engine.context(), {"x": x.astype(np.float16)}
    expected = x[::97] @ weights.T / 64
    error = np.linalg.norm(context.run(inputs)["y"][::97] - expected) / np.linalg.norm(expected)
    if not error <= TOLERANCES[precision] or not engine.layers()[-1].tactic.startswith("mma_product"):
        raise SystemExit(f"{engine.layers()[-1].tactic} has an error of {error:.3g}")
    return context, inputs


def teraflops(context: camshaft.Context, inputs: dict[str, np.ndarray]) -> float:
    return 2 * SIZE**3 / statistics.median(context.time_layers(inputs, 20)[-1] for _ in range(3)) / 1e9


def held_rate(chip: str, precision: str) -> float:
    """A process opens a GPU once, so each chip has its own."""
    held = os.environ | {"CAMSHAFT_CUDA_PORTABLE": chip, "CAMSHAFT_CUDA_LIBRARIES": "none"}
    return float(subprocess.check_output([sys.executable, __file__, "--only", precision], env=held))


def loop_rates() -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "loop"
        subprocess.check_call(["nvcc", "-arch=native", "-o", program, Path(__file__).with_name("mma_loop.cu")])
        return [float(rate) for rate in subprocess.check_output([program]).split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", help=argparse.SUPPRESS)
    if precision := parser.parse_args().only:
        print(teraflops(*product(precision)))
        return
    print("| Held to | Precision | TFLOP/s | The loop's | Share | Target |\n|---|---|--:|--:|--:|--:|")
    for (chip, precision, target), loop in zip(ROWS, loop_rates(), strict=True):
        rate = held_rate(chip, precision)
        print(f"| {chip} | {precision} | {rate:.0f} | {loop:.0f} | {rate / loop:.2f} | {target or ''} |")


if __name__ == "__main__":
    main()
