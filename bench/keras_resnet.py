"""Keras's ResNet50 beside the same network imported from ONNX, and the time that converting it takes.

    python bench/keras_resnet.py [--batch 1] [--size 224] [--device auto] [--precision fp32] [--no-tune]

The ONNX file is PyTorch's export of the converted module, so both engines hold the same weights. It fails if the Keras
engine is over 5% slower, or if a conversion takes over 10 s.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import camshaft
from camshaft.keras import Port, to_graph
from camshaft.weights import channels_first

MOST_RATIO = 1.05
MOST_SECONDS = 10
ROUNDS = 15


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--tune", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    os.environ.setdefault("KERAS_BACKEND", "torch")
    import keras

    keras.utils.set_random_seed(0)
    images = np.random.default_rng(0).standard_normal((arguments.batch, arguments.size, arguments.size, 3), np.float32)
    model = keras.applications.ResNet50(
        weights=None, input_tensor=keras.Input(images.shape[1:], name="x"), classifier_activation=None
    )
    expected = model.predict(images, verbose=0)
    settings = {"device": arguments.device, "precision": arguments.precision, "tune": arguments.tune}
    with tempfile.TemporaryDirectory() as scratch:
        saved, exported = Path(scratch, "model.keras"), Path(scratch, "model.onnx")
        model.save(saved)
        conversions = {
            "a graph": seconds(lambda: to_graph(saved)),
            "PyTorch": seconds(lambda: Port(saved).save(scratch)),
        }
        inputs = {saved: images, exported: channels_first(images)}
        torch.onnx.export(
            Port(saved).module(), (torch.tensor(inputs[exported]),), exported, input_names=["x"], dynamo=False
        )
        engines = {path: camshaft.build(path, shapes={"x": x.shape}, **settings) for path, x in inputs.items()}

    for path, engine in engines.items():
        (actual,) = engine.run({"x": inputs[path]}).values()
        error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
        if not error < (1e-4 if arguments.precision == "fp32" else 2e-2):
            sys.exit(f"{path.name} differs from Keras by {error:.1e}")
    contexts = {path: engine.context() for path, engine in engines.items()}
    rounds = [[min(contexts[path].time({"x": x}, 5)) for path, x in inputs.items()] for _ in range(ROUNDS)]
    for (path, engine), times in zip(engines.items(), zip(*rounds, strict=True), strict=True):
        print(f"{path.name}: {statistics.median(times):.3f} ms, {len(engine.layers())} layers, on {engine.device.name}")
    ratio = statistics.median(ours / theirs for ours, theirs in rounds)
    print(f"Keras over ONNX: {ratio:.3f}")
    for target, taken in conversions.items():
        print(f"Converted to {target} in {taken:.1f} s")
    sys.exit(ratio > MOST_RATIO or max(conversions.values()) > MOST_SECONDS)


if __name__ == "__main__":
    main()
