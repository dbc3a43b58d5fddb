"""Native plugins in Python: a shape rule and a kernel."""

import numpy as np
import pytest

import camshaft
from support import python, random, refusal


def on_either(function):
    """A kernel from a function of NumPy arrays or PyTorch tensors."""

    def kernel(inputs, outputs, stream):
        if isinstance(outputs[0], np.ndarray):
            return function(*inputs, *outputs)
        torch = pytest.importorskip("torch")
        with torch.cuda.stream(torch.cuda.ExternalStream(stream)):
            return function(*(torch.as_tensor(x, device="cuda") for x in inputs + outputs))

    return kernel


def split(x, even, total):
    even[...] = x[:, ::2]
    total[...] = (x > 0).sum(1)


def split_graph():
    plugin = camshaft.Plugin(
        "Split", on_either(split), lambda x: [(x[0], (x[1] + 1) // 2), (x[0],)], dtypes=["float32", "int64"]
    )
    graph = camshaft.Graph()
    even, total = plugin(-graph.input("x", "float32", ("rows", "columns")), name="halves")
    graph.output("even", even * 2)
    graph.output("total", total)
    return graph


def test_a_plugin_runs_at_any_shape_and_a_plan_needs_it_again(tmp_path):
    camshaft.build(split_graph(), tune=False).save(tmp_path / "split.plan")
    engine = camshaft.load(tmp_path / "split.plan")
    for x in random(2, 5), random(7, 8):
        even, total = engine.run({"x": x}).values()
        np.testing.assert_array_equal(even, -2 * x[:, ::2])
        np.testing.assert_array_equal(total, (x < 0).sum(1))
    failed = python("-c", "import camshaft; camshaft.load('split.plan')", cwd=tmp_path, status=1)
    assert 'layer "halves": no plugin "Split" is registered' in failed.stderr


def test_a_kernels_exception_fails_the_run():
    graph = camshaft.Graph()
    graph.output("y", camshaft.Plugin("Broken", lambda *_: 1 / 0)(graph.input("x", "float32", (3,))))
    engine = camshaft.build(graph, tune=False)
    with refusal('"Broken"', "ZeroDivisionError"):
        engine.run({"x": random(3)})


def test_a_wrong_rule_is_named():
    x = camshaft.Graph().input("x", "float32", (3,))
    with refusal('"Odd"', "2 dtypes", "1 shapes"):
        camshaft.Plugin("Odd", print, dtypes=["float32", "int32"])(x)
    with refusal("kernel", "a function"):
        camshaft.Plugin("Odd", "print")
