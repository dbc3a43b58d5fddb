"""Writes a small image classifier by hand, saves its plan, and runs that at two batch sizes."""

import tempfile
from pathlib import Path

import numpy as np

import camshaft

rng = np.random.default_rng(0)

graph = camshaft.Graph()
image = graph.input("image", "float32", ("batch", 3, 32, 32))
image[:, :, :4, :4] = 0.0  # Blanks a corner. The caller's array is not changed.
x = graph.relu(graph.conv(image, rng.normal(size=(16, 3, 3, 3)) / 5, padding=1))
x[x > 2.0] = 2.0
x = graph.max_pool(x, 2).mean(axis=(2, 3))
graph.output("scores", graph.softmax(graph.linear(x, rng.normal(size=(10, 16)))))

with tempfile.TemporaryDirectory() as folder:
    plan = Path(folder) / "classifier.plan"
    camshaft.build(graph).save(plan)
    engine = camshaft.load(plan)

for batch in (1, 4):
    scores = engine.run({"image": rng.random((batch, 3, 32, 32), np.float32)})["scores"]
    print(f"batch {batch}: shape {scores.shape}, total {scores.sum():.3f}")
