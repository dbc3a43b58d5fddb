"""A small seeded detector with deformable attention, written with TensorRT's stock plugin and in ordinary operators.

python bench/deformable.py [PRECISION ...]

It has three levels of an image of 512 by 512, two encoder layers and two decoder layers of 300 queries. It needs a GPU.
The target is a ratio of at most 1.
"""

import statistics
import sys
from collections.abc import Callable

import numpy as np

import camshaft
from camshaft import Value

WIDTH, HEADS, POINTS, QUERIES, CLASSES = 256, 8, 4, 300, 80
SIDES = (64, 32, 16)
STARTS = np.cumsum([0, *(side * side for side in SIDES)])
# Takes the values [N, pixels, heads, size], the locations [N, queries, heads, levels, points, 2] and their weights.
Sampler = Callable[[Value, Value, Value], Value]


def with_plugin(value: Value, locations: Value, weights: Value) -> Value:
    sizes = np.int32([[side, side] for side in SIDES])
    plugin = "MultiscaleDeformableAttnPlugin_TRT"
    y: Value = value.graph.op(plugin, value, sizes, np.int32(STARTS[:-1]), locations, weights)
    return y


def with_grid_sample(value: Value, locations: Value, weights: Value) -> Value:
    """As PyTorch exports it."""
    graph, batch, queries, size = value.graph, locations.shape[0], locations.shape[1], WIDTH // HEADS
    samples = []
    for level, side in enumerate(SIDES):
        maps = value[:, int(STARTS[level]) : int(STARTS[level + 1])].transpose(0, 2, 3, 1).reshape(-1, size, side, side)
        grid = (locations[:, :, :, level] * 2 - 1).transpose(0, 2, 1, 3, 4).reshape(-1, queries, POINTS, 2)
        samples.append(graph.op("GridSample", maps, grid))
    shares = weights.transpose(0, 2, 1, 3, 4).reshape(-1, 1, queries, len(SIDES) * POINTS)
    return (graph.concat(samples, 3) * shares).sum(3).reshape(batch, HEADS, size, queries).transpose(0, 3, 1, 2)


def detector(sample: Sampler, batch: int) -> camshaft.Graph:
    graph, random = camshaft.Graph(), np.random.default_rng(0)

    def seeded(*shape: int) -> np.ndarray:
        return random.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) ** 0.5)

    def dense(x: Value, width: int) -> Value:
        return graph.linear(x, seeded(width, int(x.shape[-1])), seeded(width) / 10)

    def layer(x: Value, memory: Value, centres: np.ndarray) -> Value:
        shape = (batch, x.shape[1], HEADS, len(SIDES), POINTS)
        steps = dense(x, HEADS * len(SIDES) * POINTS * 2).reshape(*shape, 2)
        locations = steps * np.float32(2 / np.array(SIDES))[:, None, None] + centres[:, None, None, None]
        weights = graph.softmax(dense(x, HEADS * len(SIDES) * POINTS).reshape(*shape[:3], -1)).reshape(*shape)
        sampled = sample(dense(memory, WIDTH).reshape(batch, -1, HEADS, WIDTH // HEADS), locations, weights)
        x = graph.layer_norm(x + dense(sampled.reshape(batch, -1, WIDTH), WIDTH), np.ones(WIDTH, np.float32))
        return graph.layer_norm(x + dense(graph.relu(dense(x, 4 * WIDTH)), WIDTH), np.ones(WIDTH, np.float32))

    x, levels = graph.input("image", "float32", (batch, 3, 512, 512)), []
    for width in (32, 64, WIDTH, WIDTH, WIDTH):
        x = graph.relu(graph.conv(x, seeded(width, int(x.shape[1]), 3, 3) * 1.4, stride=2, padding=1))
        levels.append(x.reshape(batch, width, -1).transpose(0, 2, 1))
    memory = graph.concat(levels[2:], 1)
    pixels = np.concatenate([(np.indices((side, side)).reshape(2, -1).T[:, ::-1] + 0.5) / side for side in SIDES])
    for _ in range(2):
        memory = layer(memory, memory, np.float32(pixels))
    x = memory[:, -QUERIES:]
    for _ in range(2):
        x = layer(x, memory, random.random((QUERIES, 2), np.float32))
    graph.output("detections", dense(x, CLASSES + 4))
    return graph


def main() -> None:
    print(f"{camshaft.devices()[1].name}\n\n| Precision | Batch | Plugin, ms | Operators, ms | Ratio |\n{'|---' * 5}|")
    for precision in sys.argv[1:] or ["fp32", "fp16"]:
        for batch in (1, 8):
            inputs = {"image": np.random.default_rng(1).standard_normal((batch, 3, 512, 512), np.float32)}
            engines = [camshaft.build(detector(f, batch), precision=precision) for f in (with_plugin, with_grid_sample)]
            ours, theirs = (engine.run(inputs)["detections"] for engine in engines)
            assert np.linalg.norm(ours - theirs) < 1e-2 * np.linalg.norm(theirs)
            plugin, plain = (statistics.median(engine.context().time(inputs, 200)) for engine in engines)
            print(f"| {precision} | {batch} | {plugin:.3f} | {plain:.3f} | {plugin / plain:.2f} |", flush=True)


if __name__ == "__main__":
    main()
