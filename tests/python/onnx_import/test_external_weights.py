"""A model that is built on first use keeps the external weights that it was given."""

import numpy as np
import onnx
import pytest

import camshaft
from support import parse, random, refusal

X, W = random(4, 16), random(16, 16, seed=1)
IN_MAIN_GRAPH = "p = MatMul(x, w)  y = ReduceSum<keepdims = 0>(p, axes)"
# The importer meets the run-time axes before it reads the weights.
AFTER_THE_AXES = "s = ReduceSum<keepdims = 1>(x, axes)  e = Add(x, s)  y = MatMul(e, w)"
RIGHT = {
    IN_MAIN_GRAPH: lambda axis: (X @ W).sum(axis),
    AFTER_THE_AXES: lambda axis: (X + X.sum(axis, keepdims=True)) @ W,
}


def export(folder, body, w):
    output = "float[A]" if body == IN_MAIN_GRAPH else "float[4, 16]"
    model = parse(f"(float[4, 16] x, int64[1] axes) => ({output} y) {{ {body} }}", w=w)
    # The same inode is written again, as most exporters do.
    (folder / "m.data").write_bytes(b"")
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    return folder / "m.onnx"


def assert_right(engine, body, axis):
    y = engine.run({"x": X, "axes": np.array([axis])})["y"]
    np.testing.assert_allclose(y, RIGHT[body](axis), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("body", RIGHT)
def test_a_later_export_changes_neither_the_engine_nor_its_plan(body, tmp_path):
    engine = camshaft.build(export(tmp_path, body, W))
    assert_right(engine, body, 0)
    export(tmp_path, body, -W)
    assert_right(engine, body, 1)
    engine.save(tmp_path / "m.plan")
    (tmp_path / "m.data").unlink()
    loaded = camshaft.load(tmp_path / "m.plan")
    (tmp_path / "m.plan").write_bytes(b"")
    assert_right(loaded, body, 1)
    assert_right(camshaft.load(loaded.serialize()), body, 0)
    assert loaded.weight_bytes > W.nbytes


def test_the_weights_of_a_branch_are_kept_too(tmp_path):
    body = """s = ReduceSum<keepdims = 1>(x, axes)  e = Add(x, s)
        y = If(flag) <then_branch = a () => (float[4, 16] p) { p = MatMul(e, w) },
                      else_branch = b () => (float[4, 16] q) { q = Identity(e) }>"""
    model = parse(f"(float[4, 16] x, int64[1] axes, bool flag) => (float[4, 16] y) {{ {body} }}")
    model.graph.node[-1].attribute[0].g.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    engine = camshaft.build(tmp_path / "m.onnx")
    (tmp_path / "m.data").unlink()
    y = engine.run({"x": X, "axes": np.array([1]), "flag": np.array(True)})["y"]
    np.testing.assert_allclose(y, RIGHT[AFTER_THE_AXES](1), rtol=1e-4, atol=1e-4)


def test_missing_weights_are_an_error_of_the_build(tmp_path):
    path = export(tmp_path, AFTER_THE_AXES, W)
    (tmp_path / "m.data").unlink()
    with refusal('"w"', "m.data"):
        camshaft.build(path)
