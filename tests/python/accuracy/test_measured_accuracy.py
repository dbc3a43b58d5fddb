"""A lower precision is measured on the samples, held to a tolerance, and judged against the model as written."""

import json
import math
import struct

import numpy as np
import onnx
import pytest

import camshaft
from support import ROOT, gated_conv, parse, python, random, refusal, relative_error, saved
from support.lopsided import X, lopsided, right
from support.stored import stored_model


def labelling():
    return lopsided("y = ArgMax<axis = 1, keepdims = 0>(s)", "int64[N] y")


def int8(model, samples=(X,), **options):
    return camshaft.build(model, precision="int8", samples=samples, tune=False, **options)


def true_error(engine, x=X):
    return relative_error(engine.run({"x": x})["y"], right(lopsided(), x))


def product_types(engine):
    return [layer.inputs[1].dtype for layer in engine.layers() if layer.kind == "matmul"]


def test_int8_holds_a_default_tolerance_by_widening_only_the_layer_at_fault():
    engine = int8(lopsided())
    assert true_error(engine) < 0.1
    assert product_types(engine) in (["float16", "int8"], ["float32", "int8"])
    assert engine.accuracy == {"y": pytest.approx(true_error(engine), rel=1e-3)}


def test_fp8_holds_the_default_tolerance():
    x = random(200, 32) * np.float32([1e7] + [1] * 31)
    model = lopsided()
    model.graph.initializer[0].CopyFrom(
        onnx.numpy_helper.from_array(random(32, 32, seed=1) * np.float32([[1e-7]] + [[1]] * 31), "w")
    )
    for tolerance, holds in ((math.inf, False), (None, True)):
        engine = camshaft.build(model, precision="fp8", samples=[x], tolerance=tolerance, device="cpu", tune=False)
        assert (relative_error(engine.run({"x": x})["y"], right(model, x)) < 0.1) == holds


def test_an_infinite_tolerance_widens_nothing_but_still_measures():
    engine = int8(lopsided(), tolerance=math.inf)
    assert product_types(engine) == ["int8", "int8"]
    assert true_error(engine) > 0.5
    assert engine.accuracy == {"y": pytest.approx(true_error(engine), rel=1e-3)}
    assert camshaft.build(lopsided(), precision="fp16", tolerance=math.inf, tune=False).accuracy == {}


@pytest.mark.parametrize("precision", ["tf32", "fp16", "bf16"])
def test_every_lower_precision_is_measured_on_its_worst_sample(precision):
    parts = np.split(X, 4)
    engine = camshaft.build(lopsided(), precision=precision, samples=parts, tune=False)
    assert engine.accuracy == {"y": pytest.approx(max(true_error(engine, x) for x in parts), rel=1e-2)}


def test_fp32_is_not_measured():
    assert camshaft.build(lopsided(), samples=[X], tune=False).accuracy == {}


@pytest.mark.parametrize(
    ("tail", "output"),
    [
        ("y = ArgMax<axis = 1, keepdims = 0>(s)", "int64[N] y"),
        ("zero = Constant<value_float = 0.0>()  y = Greater(s, zero)", "bool[N, 16] y"),
    ],
)
def test_integer_and_boolean_outputs_count_by_the_share_that_differ(tail, output):
    model = lopsided(tail, output)

    def share(engine):
        return np.mean(engine.run({"x": X})["y"] != right(model))

    assert share(int8(model, tolerance=0.001)) <= 0.001
    assert share(int8(model)) <= 0.1
    loose = int8(model, tolerance=math.inf)
    assert loose.accuracy["y"] == pytest.approx(share(loose)) and share(loose) > 0.2
    # The two FP32 references may round an element that is next to zero to different signs.
    assert camshaft.check(loose, {"x": X}).outputs == pytest.approx(loose.accuracy, abs=2 / 3200)


def test_labels_are_counted_over_all_the_samples():
    engine = int8(labelling(), np.split(X, 25), tolerance=math.inf)
    wrong = engine.run({"x": X})["y"] != right(labelling())
    assert engine.accuracy["y"] == pytest.approx(wrong.mean())
    assert wrong.mean() < wrong.reshape(25, -1).mean(1).max()


def test_the_default_is_held_on_a_bounded_subset_and_a_given_tolerance_on_all():
    rows = np.split(X, 50)
    engine = int8(lopsided(), iter(rows))
    assert "on 32 of the 50 samples" in engine.notes[-1]
    assert int8(lopsided(), rows[::-1]).serialize() == engine.serialize()
    assert "on 50 samples" in int8(lopsided(), rows, tolerance=0.1).notes[-1]


def test_a_pin_that_breaks_the_default_tolerance_is_an_error():
    with refusal("default tolerance 0.1", "given a precision"):
        int8(lopsided(), layer_precisions={"first": "int8"})


def test_a_random_output_is_left_out_and_named():
    model = lopsided("y = Identity(s)  n = RandomNormalLike(s)  z = Mul(s, n)", "float[N, 16] y, float[N, 16] z")
    engine = int8(model)
    assert list(engine.accuracy) == ["y"]
    assert any(note.endswith("not measured: z") for note in engine.notes)
    checks = camshaft.check(engine, {"x": X})
    assert list(checks.outputs) == ["y"] and '"z"' in checks.not_compared[0]


def test_a_calibration_cache_keeps_what_was_widened():
    engine = int8(lopsided())
    ranges = camshaft.read_calibration_cache(camshaft.write_calibration_cache(engine.ranges))
    again = int8(lopsided(), None, ranges=ranges)
    np.testing.assert_array_equal(again.run({"x": X})["y"], engine.run({"x": X})["y"])
    assert again.ranges == engine.ranges


def test_the_plan_keeps_the_accuracy():
    engine = int8(lopsided())
    plan = engine.serialize()
    assert struct.unpack_from("<Q", plan, 8) == (2,)
    assert camshaft.load(plan).accuracy == engine.accuracy != {}
    old = camshaft.load(ROOT / "tests/python/fixtures/format1.plan")
    assert old.accuracy == camshaft.load(old.serialize()).accuracy == {}


@pytest.mark.parametrize("given_as", ["bytes", "file"])
def test_check_reports_what_quantising_costs_and_where_it_starts(given_as, tmp_path):
    model = lopsided() if given_as == "bytes" else saved(lopsided(), tmp_path / "m.onnx")
    engine = int8(model, tolerance=math.inf)
    checks = camshaft.check(engine, {"x": X})
    assert checks.outputs == {"y": pytest.approx(true_error(engine), rel=1e-3)}
    assert [c.error for c in checks if c.is_output] == [checks.outputs["y"]]
    assert "first" in next(c for c in checks if c.error > 0.1).sources
    assert checks.not_compared == ()
    assert max(c.error for c in camshaft.check(int8(model), {"x": X})) < 0.1


def residual_network():
    body = """a = Conv<pads = [1, 1, 1, 1]>(x, w0)  b = Relu(a)  c = Conv<pads = [1, 1, 1, 1]>(b, w1)  d = Add(c, b)
        e = Relu(d)  p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(e)  f = Conv<pads = [1, 1, 1, 1]>(p, w2)
        t = Reshape(f, rows)  q = MatMul(t, m0)  k = MatMul(t, m1)  kt = Transpose<perm = [0, 2, 1]>(k)
        s = MatMul(q, kt)  g = Softmax(s)  h = MatMul(g, t)  n = LayerNormalization(h, gain)  y = MatMul(n, m2)"""
    weights = {f"w{i}": random(16, 16, 3, 3, seed=i) / 12 for i in range(3)}
    weights |= {f"m{i}": random(16, 16, seed=i) / 16 for i in range(3)}
    weights |= {"rows": np.array([-1, 16, 16]), "gain": random(16)}
    return parse(f"(float[N, 16, 8, 8] x) => (float[N, 16, 16] y) {{ {body} }}", **weights)


@pytest.mark.parametrize(("precision", "most"), [("fp32", 1e-5), ("fp16", 5e-3), ("int8", 0.1), ("fp8", 0.1)])
def test_check_blames_no_layer_of_a_sound_engine(precision, most):
    # Its sizes are all alike, so that a layer matched with the wrong tensor would not be told by its shape.
    x = random(2, 16, 8, 8)
    engine = camshaft.build(residual_network(), precision=precision, samples=[x], device="cpu", tune=False)
    checks = camshaft.check(engine, {"x": x})
    error = relative_error(engine.run({"x": x})["y"], right(residual_network(), x))
    assert checks.outputs["y"] == pytest.approx(error, abs=1e-5)
    assert max(c.error for c in checks) < most


def test_check_judges_loops_sizes_from_data_and_preprocessing():
    checks = camshaft.check(camshaft.build(stored_model(), tune=False), {"x": random(3, 3, 4, 4)})
    assert checks.outputs == {"y": pytest.approx(0, abs=1e-5), "found": 0}
    engine = camshaft.build(gated_conv(), input_layout="nhwc", pixels=camshaft.Pixels(), tune=False)
    image = np.random.default_rng(0).integers(0, 255, (1, 16, 16, 3), np.uint8)
    checks = camshaft.check(engine, {"x": image})
    assert checks.outputs["y"] < 1e-5 and checks.not_compared == ()


def test_a_run_that_overflows_counts_as_an_infinite_error():
    text = "(float[N, 32] x) => (float[N, 32] y) { [loud] h = MatMul(x, w)  [last] y = MatMul(h, w) }"
    model = parse(text, w=random(32, 32))
    x = random(8, 32) * 5e3
    engine = camshaft.build(model, precision="fp16", tune=False)
    checks = camshaft.check(engine, {"x": x})
    assert checks.outputs == {"y": math.inf}
    assert "loud" in next(c for c in checks if c.non_finite).sources
    # An output in FP16 cannot hold the result, whatever is widened.
    narrow = {"precision": "fp16", "io_precision": "fp16", "samples": [x], "tune": False}
    assert camshaft.build(model, **narrow).accuracy == {"y": math.inf}
    with refusal("cannot be met", "still inf"):
        camshaft.build(model, **narrow, tolerance=0.1)


def test_check_sees_the_rounding_of_weights_and_inputs():
    graph = camshaft.Graph()
    weights = np.float32([[1 + 2**-12], [-1]])
    graph.output("y", graph.op("MatMul", graph.input("x", "float32", [1, 2]), weights))
    engine = camshaft.build(graph, precision="fp16", io_precision="fp16", tune=False)
    assert camshaft.check(engine, {"x": np.float32([[1, 1]])}).outputs == {"y": 1}
    assert camshaft.check(engine, {"x": np.float32([[0, 1 + 2**-12]])}).outputs["y"] == pytest.approx(2**-12, rel=1e-3)


def test_check_says_when_it_has_no_model_to_judge_by(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(lopsided(), path, save_as_external_data=True, location="m.data")
    engine = int8(path, tolerance=math.inf)
    assert camshaft.check(engine, {"x": X}).outputs["y"] > 0.5
    (tmp_path / "m.data").write_bytes(b"other weights")
    for each, why in ((engine, "m.data"), (camshaft.load(engine.serialize()), "a plan does not hold")):
        checks = camshaft.check(each, {"x": X})
        assert why in checks.not_compared[0]
        assert checks.outputs["y"] < 1e-2


def test_a_model_in_memory_is_kept_only_up_to_a_size(monkeypatch):
    monkeypatch.setenv("CAMSHAFT_KEPT_MODEL_MIB", "0.001")
    assert "too large to keep" in camshaft.check(int8(lopsided()), {"x": X}).not_compared[0]
    monkeypatch.setenv("CAMSHAFT_KEPT_MODEL_MIB", "1 GB")
    with refusal("CAMSHAFT_KEPT_MODEL_MIB", '"1 GB"'):
        int8(lopsided())


def test_the_commands_print_the_accuracy_and_check_takes_samples(tmp_path):
    saved(lopsided(), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", X)

    def command(*arguments, status=0):
        return python("-m", "camshaft", *arguments, cwd=tmp_path, status=status).stdout

    options = ("m.onnx", "--precision", "int8", "--samples", "x.npy", "--no-tune")
    built = command("build", *options, "--tolerance", "inf")
    error = camshaft.load(tmp_path / "m.plan").accuracy["y"]
    assert f"y {error:.3g}" in built and f"y {error:.3g}" in command("inspect", "m.plan")
    assert "not compared with its model" in command("check", "m.plan", "-i", "x.npy", "--tolerance", "0.01")
    assert "within the tolerance 0.1" in command("check", *options)
    (tmp_path / "cache").write_text(camshaft.write_calibration_cache(int8(lopsided(), tolerance=math.inf).ranges))
    from_cache = ("m.onnx", "--precision", "int8", "--calibration-cache", "cache", "--no-tune")
    result = json.loads(command("check", *from_cache, "-i", "x.npy", "--json", status=1))
    cached = camshaft.build(lopsided(), precision="int8", ranges=tmp_path / "cache", tune=False)
    assert result["outputs"] == {
        "y": pytest.approx(relative_error(cached.run({"x": X})["y"], right(lopsided())), rel=1e-3)
    }
    assert "first" in result["culprit"]["sources"]
