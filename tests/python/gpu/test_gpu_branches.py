"""Independent layers run side by side in the CUDA graph."""

import numpy as np

import camshaft
from support import needs_gpu, random, relative_error

pytestmark = needs_gpu


def towers():
    """Blocks of four towers of different depths, whose results are joined."""
    graph = camshaft.Graph()
    x = graph.input("x", "float32", ("rows", 64))
    for block in range(3):
        parts = []
        for depth in range(1, 5):
            y = x
            for layer in range(depth):
                width = 16 if layer == depth - 1 else 64
                y = graph.op("Tanh", y @ (random(64, width, seed=100 * block + 10 * depth + layer) / np.float32(8)))
            parts.append(y)
        x = graph.op("Concat", *parts, axis=1)
    graph.output("y", x)
    return graph


def test_branches_never_read_a_stale_or_overwritten_tensor():
    on_gpu, on_cpu = (camshaft.build(towers(), device=device, tune=False) for device in ("cuda", "cpu"))
    inputs = [{"x": random(rows, 64, seed=seed)} for seed, rows in enumerate((3, 3, 500, 500))]
    first = [on_gpu.run(each)["y"] for each in inputs]
    for each, result in zip(inputs, first, strict=True):
        assert relative_error(result, on_cpu.run(each)["y"]) < 1e-5
    for run in range(400):
        np.testing.assert_array_equal(on_gpu.run(inputs[run % 4])["y"], first[run % 4])
