"""Scores a data set with Ray Data, whose workers each get the engine by pickling."""

import os

os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # On Linux too, this keeps a new Ray on the loopback.

import numpy as np
import ray

import camshaft

Batch = dict[str, np.ndarray]


class Scorer:
    def __init__(self, engine: camshaft.Engine) -> None:
        self.engine = engine

    def __call__(self, batch: Batch) -> Batch:
        return {"id": batch["id"], "label": self.engine.run({"x": batch["x"]})["scores"].argmax(axis=1)}


rng = np.random.default_rng(0)
features, weights = rng.standard_normal((10_000, 32), np.float32), rng.standard_normal((10, 32), np.float32)

graph = camshaft.Graph()
graph.output("scores", graph.softmax(graph.linear(graph.input("x", "float32", ("batch", 32)), weights)))
engine = camshaft.build(graph, threads=1)

ray.init(include_dashboard=False)
rows = ray.data.from_items([{"id": i, "x": x} for i, x in enumerate(features)])
scored = rows.map_batches(
    Scorer,
    fn_constructor_args=(engine,),
    batch_size=256,
    compute=ray.data.ActorPoolStrategy(min_size=1, max_size=4),
    num_gpus=int(engine.device.id.startswith("cuda")),
).take_all()

expected = (features @ weights.T).argmax(axis=1)
print(
    f"{len(scored)} rows scored, {np.mean([row['label'] == expected[row['id']] for row in scored]):.1%} as NumPy does"
)
