"""A model whose structure depends on its inputs takes the same options as any other."""

import math

import numpy as np
import pytest

import camshaft
from camshaft import Pixels
from support import parse, random, refusal, relative_error, saved
from support.judges import session

WEIGHTS = {"w1": random(32, 32, seed=1) / 5, "w2": random(32, 32, seed=2) / 5}
PRODUCTS = "[first] p = MatMul(x, w1)  r = Relu(p)  [second] q = MatMul(r, w2)"


def by_value():
    body = f"{PRODUCTS}  y = ReduceMax<keepdims = 0>(q, axes)"
    return parse(f"(float[N, 32] x, int64[1] axes) => (float[A] y) {{ {body} }}", **WEIGHTS)


def by_size():
    body = f"{PRODUCTS}  rows = SplitToSequence<axis = 0>(q)  y = ConcatFromSequence<axis = 1>(rows)"
    return parse(f"(float[N, 32] x) => (float[1, A] y) {{ {body} }}", **WEIGHTS)


def reduced(axis, seed=0, rows=8):
    return {"x": random(rows, 32, seed=seed), "axes": np.array([axis])}


def rows(count, seed=0):
    return {"x": random(count, 32, seed=seed)}


def error(engine, model, inputs):
    return relative_error(engine.run(inputs)["y"], session(model).run(None, inputs)[0])


def layer_types(engine, inputs):
    return {layer.dtype for layer in camshaft.check(engine, inputs)}


@pytest.mark.parametrize(
    ("model", "samples", "unseen"),
    [
        (by_value(), [reduced(1, seed) for seed in range(8)], reduced(0, seed=9)),
        (by_size(), [rows(3 + seed % 2, seed) for seed in range(16)], rows(5, seed=20)),
    ],
    ids=["by value", "by size"],
)
def test_samples_calibrate_forms_that_none_of_them_had(model, samples, unseen):
    engine = camshaft.build(model, precision="int8", samples=iter(samples))
    assert engine.accuracy["y"] == pytest.approx(max(error(engine, model, each) for each in samples), rel=0.01)
    assert 1e-3 < error(engine, model, unseen) < 0.1
    assert "int8" in layer_types(engine, unseen)

    loaded = camshaft.load(engine.serialize())
    assert loaded.accuracy == engine.accuracy
    from_ranges = camshaft.build(model, precision="int8", ranges=engine.ranges)
    for other in (loaded, from_ranges):
        np.testing.assert_array_equal(other.run(unseen)["y"], engine.run(unseen)["y"])


def test_a_range_is_the_widest_of_any_form():
    large = {"x": 50 * random(3, 32)}
    for samples in ([large, rows(4)], [rows(4), large]):
        engine = camshaft.build(by_size(), precision="int8", samples=samples, calibration="min_max", tolerance=math.inf)
        assert engine.ranges["x"] == pytest.approx(np.abs(large["x"]).max(), rel=0.01)


@pytest.mark.parametrize(("precision", "tolerance"), [("int8", 3e-3), ("int8", 1e-5), ("fp16", 1e-5)])
def test_a_tolerance_is_held_by_the_engine_and_its_plan(precision, tolerance):
    model, samples = by_value(), [reduced(seed % 2, seed) for seed in range(4)]
    loose = camshaft.build(model, precision=precision, samples=samples, tolerance=math.inf)
    assert loose.accuracy["y"] > tolerance
    engine = camshaft.load(camshaft.build(model, precision=precision, samples=samples, tolerance=tolerance).serialize())
    assert max(error(engine, model, each) for each in samples) <= tolerance


def test_layer_precisions():
    model, inputs = by_size(), rows(3)
    assert error(camshaft.build(model, precision="bf16"), model, inputs) > 1e-3
    pinned = camshaft.build(model, precision="bf16", layer_precisions={"first": "fp32", "second": "fp32"})
    assert error(camshaft.load(pinned.serialize()), model, inputs) < 1e-5


def image_model():
    body = "c = Conv(x, w)  m = ReduceMean<keepdims = 1>(c, axes)  d = Sub(c, m)  y = Conv(d, v)"
    weights = {"w": random(8, 3, 2, 2), "v": random(8, 8, 1, 1)}
    return parse(f"(float[N, 3, H, W] x, int64[1] axes) => (float[N, 8, A, B] y) {{ {body} }}", **weights)


@pytest.mark.parametrize("shapes", [None, {"x": (2, 7, 4, 3)}])
def test_layouts_and_preprocessing(shapes):
    model, mean = image_model(), np.float32([0.1, 0.5, 0.9])
    settings = {"input_layout": "nhwc", "output_layout": "nhwc", "pixels": Pixels(1 / 255, mean, 0.5, True)}
    built = camshaft.build(model, shapes=shapes, **settings)
    assert (built.inputs[0].dtype, built.inputs[0].shape) == ("uint8", (2, 7, 4, 3) if shapes else ("N", "H", "W", 3))
    image = np.random.default_rng(0).integers(0, 256, (2, 7, 4, 3), np.uint8)
    x = ((image[..., ::-1] / np.float32(255) - mean) / np.float32(0.5)).transpose(0, 3, 1, 2)
    for engine in (built, camshaft.load(built.serialize())):
        for axes in np.array([[2], [3]]):
            (right,) = session(model).run(None, {"x": x, "axes": axes})
            assert relative_error(engine.run({"x": image, "axes": axes})["y"], right.transpose(0, 2, 3, 1)) < 1e-5


def test_one_runs_sizes_are_not_taken_for_a_layout():
    body = "rows = SplitToSequence<axis = 2>(x)  y = ConcatFromSequence<axis = 2>(rows)"
    model = parse(f"(float[1, C, H, W] x) => (float[1, C, H, W] y) {{ {body} }}")
    with refusal("channels first or last", '"x"'):
        camshaft.build(model, input_layout="nhwc")
    narrow = {"x": random(1, 8, 5, 3)}
    with refusal("channels first or last", '"y"'):
        camshaft.build(model, output_layout="nhwc").run(narrow)
    engine = camshaft.build(model, output_layout="nhwc", model_layout="nchw")
    np.testing.assert_array_equal(engine.run(narrow)["y"], narrow["x"].transpose(0, 2, 3, 1))


def test_the_commands_build_and_check_it(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(by_size(), tmp_path / "m.onnx")
    np.savez("x.npz", random(6, 32))
    assert command("build m.onnx --precision int8 --samples x.npz --json")["accuracy"]["y"] < 0.1
    report = command("check m.plan -i x.npz --json")
    assert report["passed"]
    assert 1e-3 < report["outputs"]["y"] < 0.1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"layer_precisions": {"third": "fp32"}}, ['"third"', "no node"]),
        ({"tolerance": 0.1}, ["needs samples"]),
        ({"precision": "int8", "samples": []}, ["no samples"]),
        ({"precision": "int8", "samples": [rows(2)]}, ["sample 0", '"axes"']),
        ({"output_layout": {"z": "nhwc"}}, ['"z"', "no output"]),
        ({"tactics": "any\ntext"}, ["tactics cannot be chosen", "constants"]),
    ],
)
def test_mistakes_are_errors_of_the_build(options, words):
    with refusal(*words):
        camshaft.build(by_value(), **options)
