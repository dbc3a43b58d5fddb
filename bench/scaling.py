"""What must stay cheap at the extremes: slice assignment, huge graphs, and the call itself.

python bench/scaling.py [slice] [graph] [call]    # on $CAMSHAFT_DEVICE, else the GPU, else the CPU
"""

import multiprocessing
import os
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import camshaft

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read as ONNX Runtime loads.
import onnxruntime

SIDE = 8192  # A square of floats with this side is 256 MiB.
WIDTH = 8


def verdict(what: str, value: float, most: float) -> bool:
    print(f"{what}: {value:.3f} (at most {most}: {'met' if value <= most else 'MISSED'})")
    return value <= most


def slice_assignment() -> bool:
    """The time that assigning 1% of an intermediate tensor adds, against that of copying the tensor."""

    def assigning(key: object) -> Callable:
        def function(x):
            y = x + 1
            if key is not None:
                y[key] = 0
            return y.max(axis=1)

        return function

    part = slice(100, 100 + SIDE // 100)
    functions = {"copy": lambda x: x.copy(), "none": assigning(None)}
    functions |= {"rows": assigning(part), "columns": assigning((slice(None), part))}
    inputs = {"x": np.random.default_rng(0).random((SIDE, SIDE), np.float32)}
    contexts = {}
    for name, function in functions.items():
        graph = camshaft.Graph()
        graph.output("y", function(graph.input("x", "float32", (SIDE, SIDE))))
        # Unfused, or the baseline would never write the intermediate tensor at all.
        contexts[name] = camshaft.build(graph, disabled_passes=["fuse_elementwise"]).context()
        np.testing.assert_array_equal(contexts[name].run(inputs)["y"], function(inputs["x"]))

    rounds = [[min(context.time(inputs, 3)) for context in contexts.values()] for _ in range(10)]
    ms = dict(zip(contexts, np.min(rounds, axis=0), strict=True))
    print(", ".join(f"{name} {value:.3f} ms" for name, value in ms.items()))
    added = {name: (ms[name] - ms["none"]) / ms["copy"] for name in ("rows", "columns")}
    return all([verdict(f"1% of the {name}, added time / copy", ratio, 0.1) for name, ratio in added.items()])


def chain(nodes: int) -> onnx.ModelProto:
    """Residual blocks of five nodes, each with weights of its own."""
    rng, made, weights = np.random.default_rng(0), [], []
    for i in range(nodes // 5):
        weights.append(numpy_helper.from_array(rng.standard_normal((WIDTH, WIDTH), np.float32), f"w{i}"))
        made += [
            helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"a{i}"]),
            helper.make_node("Tanh", [f"a{i}"], [f"b{i}"]),
            helper.make_node("Add", [f"b{i}", f"x{i}"], [f"c{i}"]),
            helper.make_node("Softmax", [f"c{i}"], [f"d{i}"]),
            helper.make_node("Neg", [f"d{i}"], [f"x{i + 1}"]),
        ]
    ends = [[helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, ["batch", WIDTH])] for i in (0, nodes // 5)]
    graph = helper.make_graph(made, "chain", *ends, weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def memory_mb(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def cost_of_build(model: Path) -> tuple[float, float]:
    """Seconds and added peak memory, once a small build has paid what every process pays."""
    camshaft.build(chain(10), cache_dir="")
    before, start = memory_mb("VmRSS"), time.perf_counter()
    engine = camshaft.build(model, cache_dir="")
    cost = time.perf_counter() - start, memory_mb("VmHWM") - before
    assert np.isclose(next(iter(engine.run({"x0": np.ones((1, WIDTH), np.float32)}).values())).sum(), -1)
    return cost


def graph_size() -> bool:
    costs = []
    with tempfile.TemporaryDirectory() as folder:
        for nodes in (10_000, 100_000):
            onnx.save(chain(nodes), path := Path(folder) / f"{nodes}.onnx")
            with multiprocessing.get_context("spawn").Pool(1) as fresh_process:
                costs.append(fresh_process.apply(cost_of_build, (path,)))
            print(f"{nodes} nodes: {costs[-1][0]:.2f} s, {costs[-1][1]:.0f} MB")
    ratios = zip(("time", "memory"), np.divide(costs[1], costs[0]), strict=True)
    return all([verdict(f"ten times the nodes, {what} ratio", ratio, 15) for what, ratio in ratios])


def call_overhead() -> bool:
    """A one-node model on the CPU, where the call is all that there is."""
    header = '<ir_version: 10, opset_import: ["": 21]>'
    model = onnx.parser.parse_model(header + "main (float[4] x) => (float[4] y) { y = Relu(x) }").SerializeToString()
    engine = camshaft.build(model, device="cpu")
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    inputs = {"x": np.float32([1, -2, 3, -4])}
    np.testing.assert_array_equal(engine.run(inputs)["y"], session.run(["y"], inputs)[0])
    calls = (lambda: engine.run(inputs), lambda: session.run(["y"], inputs))
    ours, theirs = np.min([[timeit.timeit(call, number=1000) * 1e3 for call in calls] for _ in range(50)], axis=0)
    print(f"Camshaft {ours:.2f} us, ONNX Runtime {theirs:.2f} us")
    return verdict("call time / ONNX Runtime's", ours / theirs, 1)


if __name__ == "__main__":
    cases = {"slice": slice_assignment, "graph": graph_size, "call": call_overhead}
    if not cases.keys() >= set(sys.argv[1:]):
        sys.exit(__doc__)
    sys.exit(0 if all([cases[name]() for name in sys.argv[1:] or cases]) else 1)
