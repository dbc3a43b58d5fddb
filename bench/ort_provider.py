"""A model's time through ONNX Runtime's provider, over the native engine's. It fails past 1.05 times.

    python bench/ort_provider.py [resnet50:32] [minilm:32] [--precision fp16] [--device auto]

A row is MODEL:BATCH. Both sides have the same options and cache, and take turns. They are timed on NumPy arrays, and on
a GPU also on buffers that stay there: ONNX Runtime's I/O binding beside a context's. Each call waits for its result.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import camshaft
import models

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read as ONNX Runtime loads.
import onnxruntime

MOST_RATIO = 1.05
ROUNDS = 50
MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}

Arrays = dict[str, np.ndarray]
Pair = tuple[Callable[[], object], Callable[[], object]]


def model_and_inputs(name: str, batch: int) -> tuple[Path, Arrays]:
    if name == "minilm":  # With seeded weights.
        models.CONFIGURATIONS["BertModel"] = MINILM
        made = models.make("hf/BertModel")
        model = models.Model(name, made.module, made.sample, made.input_name)
    else:
        model = models.make(name)
    return models.export(model), {key: x.numpy() for key, x in model.inputs(batch).items()}


def open_session(path: Path, inputs: Arrays, options: dict[str, str]) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    shapes = ";".join(f"{name}={'x'.join(map(str, x.shape))}" for name, x in inputs.items())
    providers = [(camshaft.ort.PROVIDER, options | {"shapes": shapes})]
    return onnxruntime.InferenceSession(path, settings, providers=providers, enable_fallback=False)


def device_array(x: np.ndarray) -> camshaft.DeviceArray:
    """The kind of array that a context takes most quickly."""
    graph = camshaft.Graph()
    graph.output("y", graph.input("x", x.dtype.name, x.shape))
    return camshaft.build(graph, device="cuda", tune=False).run({"x": torch.from_numpy(x).cuda()})["y"]


def bound_on_gpu(engine: camshaft.Engine, session: onnxruntime.InferenceSession, inputs: Arrays) -> Pair:
    given = {name: device_array(x) for name, x in inputs.items()}
    results = engine.run(given)
    binding, context = session.io_binding(), engine.context()
    for name, x in given.items():
        binding.bind_input(name, "cuda", 0, inputs[name].dtype, x.shape, torch.from_dlpack(x).data_ptr())
    for name, y in results.items():
        binding.bind_output(name, "cuda", 0, np.float32, y.shape, torch.from_dlpack(y).data_ptr())
    return lambda: context.run(given, results), lambda: session.run_with_iobinding(binding)


def times_ms(pair: Pair, seconds: float, clock: Callable[[], float]) -> list[float]:
    """For each side, the median over rounds of a round's median."""
    rounds: list[list[float]] = [[], []]
    for _ in range(ROUNDS):
        for call, medians in zip(pair, rounds, strict=True):
            call()
            moments = [clock()]
            while moments[-1] < moments[0] + seconds / ROUNDS / 2:
                call()
                moments.append(clock())
            medians.append(statistics.median(np.diff(moments)) * 1e3)
    return [statistics.median(medians) for medians in rounds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", default=["resnet50:1", "resnet50:32", "minilm:1", "minilm:32"])
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--no-tune", action="store_true")
    parser.add_argument("--one-thread", action="store_true", help="and CPU time, for a busy machine")
    options = parser.parse_args()
    camshaft.ort.register()
    shared = {"precision": options.precision, "device": options.device, "tune": not options.no_tune}
    shared |= {"threads": 1} if options.one_thread else {}
    worst = 0.0
    for row in options.rows:
        name, batch = row.split(":")
        path, inputs = model_and_inputs(name, int(batch))
        engine = camshaft.build(path, shapes={key: x.shape for key, x in inputs.items()}, **shared)
        session = open_session(path, inputs, shared)
        for ours, theirs in zip(engine.run(inputs).values(), session.run(None, inputs), strict=True):
            if not np.linalg.norm(ours - theirs) <= 1e-2 * np.linalg.norm(ours):
                raise SystemExit(f"{row}: the answers differ")
        pairs = {"NumPy": (lambda e=engine, x=inputs: e.run(x), lambda s=session, x=inputs: s.run(None, x))}
        if engine.device.id != "cpu":
            pairs["GPU buffers"] = bound_on_gpu(engine, session, inputs)
        for kind, pair in pairs.items():
            clock = time.thread_time if options.one_thread else time.perf_counter
            native, provider = times_ms(pair, options.seconds, clock)
            worst = max(worst, float(provider / native))
            figures = f"native {native:8.3f} ms   provider {provider:8.3f} ms   {provider / native:5.2f}x"
            print(f"{row:14}{kind:13}{figures}   {options.precision} on {engine.device.name}", flush=True)
    sys.exit(worst > MOST_RATIO)


if __name__ == "__main__":
    main()
