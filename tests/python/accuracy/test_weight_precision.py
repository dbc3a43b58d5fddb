"""Packing the weights of a float model."""

import numpy as np
import pytest

import camshaft
from support import parse, random, refusal, relative_error, saved

WEIGHTS = random(96, 80, seed=1)
LINEAR = parse("(float[N, 96] x) => (float[N, 80] y) { [layer] y = MatMul(x, w) }", w=WEIGHTS)


def build(model, **options):
    return camshaft.build(model, tune=False, allow_fallback=False, **options)


def weights_in(engine, depth=96):
    return engine.run({"x": np.eye(depth, dtype=np.float32)})["y"]


def min_max_rounded(weights, bits):
    groups = weights.reshape(-1, 32, weights.shape[1])
    extreme = np.take_along_axis(groups, np.abs(groups).argmax(1, keepdims=True), 1)
    lowest = -(2 ** (bits - 1))
    scales = (extreme / lowest).astype(np.float16).astype(np.float32)
    return (np.clip(np.round(groups / scales), lowest, -lowest - 1) * scales).reshape(weights.shape)


@pytest.mark.parametrize(("name", "bits", "gain"), [("int4", 4, 0.96), ("int8", 8, 1)])
def test_weights_are_packed_with_less_error_than_by_their_extremes(name, bits, gain, tmp_path):
    engine = build(LINEAR, weight_precision=name)
    assert engine.weight_bytes == WEIGHTS.size * (bits / 8 + 2 / 32)
    assert (
        0 < relative_error(weights_in(engine), WEIGHTS) < gain * relative_error(min_max_rounded(WEIGHTS, bits), WEIGHTS)
    )
    engine.save(tmp_path / "packed.plan")
    np.testing.assert_array_equal(weights_in(camshaft.load(tmp_path / "packed.plan")), weights_in(engine))


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16", "int8"])
@pytest.mark.parametrize("rows", [1, 3, 50])
def test_activations_keep_their_precision(precision, rows):
    x = random(rows, 96)
    exact = x @ weights_in(build(LINEAR, weight_precision="int4"))
    y = build(LINEAR, weight_precision="int4", precision=precision, ranges={"x": 5.0}).run({"x": x})["y"]
    assert relative_error(y, exact) < {"fp32": 5e-5, "fp16": 1e-3, "bf16": 8e-3, "int8": 1e-2}[precision]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("size", [1e-12, 1e12])
def test_weights_outside_the_range_of_fp16(size, precision):
    model = parse("(float[N, 96] x) => (float[N, 80] y) { y = MatMul(x, w) }", w=WEIGHTS * np.float32(size))
    engine = build(model, weight_precision="int8", precision=precision)
    assert relative_error(weights_in(engine) / size, WEIGHTS) < 0.01


def test_weights_that_are_not_finite_stay_floats():
    weights = WEIGHTS.copy()
    weights[5, 7] = np.inf
    engine = build(
        parse("(float[N, 96] x) => (float[N, 80] y) { y = MatMul(x, w) }", w=weights), weight_precision="int4"
    )
    y = engine.run({"x": np.ones((1, 96), np.float32)})["y"]
    np.testing.assert_allclose(y[0], weights.sum(0), atol=1e-4)


@pytest.mark.parametrize(
    ("x_shape", "w_shape"), [((2, 5, 100), (100, 17)), ((3, 4, 64), (3, 64, 32)), ((4, 64), (3, 64, 32))]
)
def test_ragged_sizes_and_batches_of_weights(x_shape, w_shape):
    x, w = random(*x_shape), random(*w_shape, seed=1)
    g = camshaft.Graph()
    g.output("y", g.input("x", "float32", x_shape) @ g.constant(w))
    engine = build(g, weight_precision="int8")
    assert relative_error(engine.run({"x": x})["y"], x @ w) < 0.01
    assert engine.weight_bytes < 0.4 * w.nbytes


@pytest.mark.parametrize("head", ["turned = Transpose(table)", "turned = Identity(copy)"])
def test_tied_embeddings_are_stored_once(head):
    table, ids = random(300, 64), np.array([7, 299, 0])
    text = (
        f"(int64[N] i) => (float[N, 64] e, float[N, 300] y) {{ e = Gather(table, i)  {head}  y = MatMul(e, turned) }}"
    )
    engine = build(parse(text, table=table, copy=table.T.copy()), weight_precision="int4")
    assert engine.weight_bytes < table.size * 4.5 / 8 + 16
    assert relative_error(engine.run({"i": ids})["e"], table[ids]) < 0.1
    assert relative_error(engine.run({"i": ids})["y"], table[ids] @ table.T) < 0.12
    with refusal("300"):
        engine.run({"i": np.array([300])})


def test_a_table_of_factors_stays_exact():
    angles, x = random(5000, 64), random(2, 64, seed=1)
    text = "(int64[N] i, float[N, 64] x) => (float[N, 64] y) { rows = Gather(angles, i)  y = Mul(x, rows) }"
    y = build(parse(text, angles=angles), weight_precision="int4").run({"i": np.array([1, 9]), "x": x})["y"]
    np.testing.assert_array_equal(y, x * angles[[1, 9]])


def test_a_layer_with_a_precision_of_its_own():
    assert (
        relative_error(weights_in(build(LINEAR, weight_precision="int4", layer_precisions={"layer": "fp32"})), WEIGHTS)
        == 0
    )
    eight = build(LINEAR, weight_precision="int4", layer_precisions={"layer": "int8"}, ranges={"x": 5.0})
    assert relative_error(weights_in(eight), WEIGHTS) < 0.01


def test_samples_measure_the_error_and_a_tolerance_holds():
    samples = [{"x": random(4, 96)}]
    assert 0.02 < build(LINEAR, weight_precision="int4", samples=samples).accuracy["y"] < 0.5
    assert build(LINEAR, weight_precision="int4", samples=samples, tolerance=1e-3).accuracy["y"] < 1e-3


def test_the_command(command, tmp_path):
    command(f"build {saved(LINEAR, tmp_path / 'm.onnx')} -o {tmp_path / 'm.plan'} --weight-precision int4 --no-tune")
    assert camshaft.load(tmp_path / "m.plan").weight_bytes == WEIGHTS.size * 4.5 / 8


def test_an_unknown_name_is_refused():
    with refusal("int3", "int8, int4"):
        build(LINEAR, weight_precision="int3")


@pytest.mark.parametrize("rows", ["N", "last"])
def test_weights_that_meet_large_activations_are_rounded_best(rows):
    gain = np.where(np.arange(96) % 32 == 5, 30, 1).astype(np.float32)
    g = camshaft.Graph()
    x = g.input("x", "float32", ["N", 96]) * g.constant(gain)
    g.output("y", (x[-1:] if rows == "last" else x) @ g.constant(WEIGHTS))
    engine = build(g, weight_precision="int4")
    rounded = np.concatenate([engine.run({"x": row[None]})["y"] for row in np.eye(96, dtype=np.float32)])
    exact = WEIGHTS * gain[:, None]
    assert relative_error(rounded, exact) < 0.6 * relative_error(min_max_rounded(WEIGHTS, 4) * gain[:, None], exact)
