"""8-bit products with no samples, and what samples add: ranges by channel, zero points and better rounding."""

import math

import numpy as np
import pytest

import camshaft
from support import parse, random, refusal, relative_error
from support.judges import session
from support.ranges import eight_bit_sources

f32 = np.float32


def build(model, precision="int8", **options):
    return camshaft.build(model, precision=precision, tune=False, **options)


def error(engine, model, x):
    return relative_error(engine.run({"x": x})["y"], session(model).run(None, {"x": x})[0])


def scales_rows(engine):
    return any("quantize_rows" in layer.kind for layer in engine.layers())


def block(width=64):
    body = """n = LayerNormalization(x, gain, shift)  [up] a = MatMul(n, w)  b = Add(a, bias)  g = Gelu(b)
              [down] d = MatMul(g, v)  y = Add(d, n)"""
    weights = {"w": random(width, 96) / 8, "v": random(96, width, seed=1) / 10, "bias": random(96)}
    weights |= {"gain": random(width, seed=2), "shift": random(width, seed=3)}
    return parse(f"(float[B, S, {width}] x) => (float[B, S, {width}] y) {{ {body} }}", 20, **weights)


def linear(weights):
    return parse(f"(float[N, {len(weights)}] x) => (float[N, M] y) {{ [only] y = MatMul(x, w) }}", w=weights)


@pytest.mark.parametrize("width", [64, 24, 37])
@pytest.mark.parametrize(("precision", "most"), [("int8", 0.015), ("fp8", 0.06)])
def test_linear_layers_need_no_samples(precision, most, width):
    engine = build(block(width), precision)
    if precision not in engine.device.features and engine.device.id != "cpu":
        pytest.skip(f"this GPU has no {precision}")
    assert [
        layer.inputs[1].dtype.startswith(("int8", "float8")) for layer in engine.layers() if layer.kind == "matmul"
    ] == [True] * 2
    assert (engine.accuracy, engine.ranges, list(engine.notes)) == ({}, {}, [])
    loaded = camshaft.load(engine.serialize())
    for shape in ((1, 1), (3, 17)):
        assert error(loaded, block(width), random(*shape, width)) < most
    assert engine.run({"x": random(0, 2, width)})["y"].shape == (0, 2, width)


def test_the_norm_and_the_scaling_of_its_rows_are_one_layer():
    engine = build(block(), shapes={"x": (4, 64, 64)})
    assert "norm+quantize_rows" in [layer.kind for layer in engine.layers()]


def test_each_row_has_its_own_scale():
    model = linear(random(64, 16))
    x = random(6, 64) * f32([1e-20, 1e-3, 1, 1e4, 1e20, 0])[:, None]
    y, right = build(model).run({"x": x})["y"], session(model).run(None, {"x": x})[0]
    assert max(relative_error(y[i] / x[i].max(), right[i] / x[i].max()) for i in range(5)) < 0.02
    assert not y[5].any()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_spoils_its_own_row_and_no_other(bad):
    engine, x = build(linear(random(64, 16))), random(3, 64)
    clean = engine.run({"x": x})["y"].copy()
    x[1, 5] = bad
    y = engine.run({"x": x})["y"]
    assert not np.isfinite(y[1]).any()
    np.testing.assert_array_equal(y[[0, 2]], clean[[0, 2]])


def test_an_outlier_is_spread_over_its_neighbours():
    weights, x = random(256, 32), random(40, 256)
    weights[7] /= 40
    x[:, 7] = 60
    steps = np.abs(x).max(1, keepdims=True) / 127
    unspread = relative_error(np.round(x / steps) * steps @ weights, x @ weights)
    assert error(build(linear(weights)), linear(weights), x) < unspread / 2.5


def test_an_overflow_before_the_scaling_is_reported():
    text = "(float[N, 64] x) => (float[N, 64] y) { [loud] h = MatMul(x, w)  r = Relu(h)  y = MatMul(r, v) }"
    engine = build(parse(text, w=random(64, 64), v=random(64, 64, seed=1) / 1e3), "fp8")
    with refusal("loud"):
        engine.run({"x": random(4, 64) * 2e4})


def convolutions(gains=1):
    """A residual block. Its inner channels differ in size by `gains`, which the weights after them undo."""
    body = """[a] a = Conv(x, w0)  r = Relu(a)  [b] b = Conv<pads = [1, 1, 1, 1]>(r, w1)  s = Relu(b)
              [c] c = Conv(s, w2)  t = Add(c, r)  u = Relu(t)  [d] y = Conv(u, w3)"""
    gains = np.broadcast_to(f32(gains), 16)
    inward, outward = gains[:, None, None, None], 1 / gains[:, None, None]
    weights = {"w0": random(16, 8, 1, 1) * inward, "w1": random(16, 16, 3, 3, seed=1) * inward * outward / 12}
    weights |= {"w2": random(16, 16, 1, 1, seed=2) * inward * outward / 4, "w3": random(8, 16, 1, 1, seed=3) * outward}
    return parse(f"(float[N, 8, 12, 12] x) => (float[N, 8, 12, 12] y) {{ {body} }}", **weights)


def test_convolutions_without_samples_stay_floats_and_say_so():
    engine = build(convolutions())
    assert not eight_bit_sources(engine)
    assert "need samples" in engine.notes[0]


def test_uneven_channels_are_evened_out_and_a_cache_keeps_that():
    model, unseen = convolutions(np.geomspace(1, 300, 16)), random(4, 8, 12, 12, seed=9)
    engine = build(model, samples=[random(2, 8, 12, 12, seed=seed) for seed in range(6)], tolerance=math.inf)
    assert eight_bit_sources(engine) >= set("abcd")
    by_tensor = {name: most for name, most in engine.ranges.items() if "#" not in name}
    assert error(engine, model, unseen) < 0.04 < 0.2 < error(build(model, ranges=by_tensor), model, unseen)
    cached = camshaft.read_calibration_cache(camshaft.write_calibration_cache(engine.ranges))
    assert error(build(model, ranges=cached), model, unseen) < 0.04


def test_a_one_sided_tensor_gets_zero_points():
    text = "(float[N, 16, 8, 8] x) => (float[N, 8, 8, 8] y) { y = Conv(x, w) }"
    weights = random(8, 16, 1, 1)
    model = parse(text, w=weights - weights.mean(1, keepdims=True))
    samples = [random(2, 16, 8, 8, seed=seed) + 30 for seed in range(5)]
    engine = build(model, samples=samples[1:], tolerance=math.inf)
    assert [layer.inputs[0].dtype for layer in engine.layers() if layer.kind == "conv"] == ["uint8"]
    plain = build(model, ranges={"x": engine.ranges["x"]})
    assert error(engine, model, samples[0]) < 0.65 * error(plain, model, samples[0])


def correlated(seed, rows=128):
    """Rows that lie near a few directions, as real activations do."""
    return random(rows, 6, seed=seed) @ random(6, 96, seed=100) + random(rows, 96, seed=seed + 50) / 20


def test_four_bit_weights_are_rounded_to_suit_the_samples():
    model = linear(random(96, 48))
    packed = {"precision": "fp32", "weight_precision": "int4"}
    fitted = build(model, samples=[correlated(seed) for seed in range(4)], **packed)
    assert error(fitted, model, correlated(9)) < error(build(model, **packed), model, correlated(9)) / 2


def test_weights_are_rounded_to_suit_the_samples_and_a_cache_warns_of_it():
    # One large weight leaves the others in its column few steps, and no balance of the channels mends that.
    weights = random(96, 96)
    weights += f32(400) * (np.eye(96, dtype=f32) - np.linalg.pinv(random(6, 96, seed=100)) @ random(6, 96, seed=100))
    model = linear(weights)

    def near(seed):
        return random(128, 6, seed=seed) @ random(6, 96, seed=100)

    engine = build(model, samples=[near(seed) for seed in range(4)], tolerance=math.inf)
    again = build(model, ranges=engine.ranges)
    assert error(engine, model, near(9)) < 0.85 * error(again, model, near(9))
    assert "rounded its weights" in again.notes[0]


def test_rows_of_very_different_sizes_are_scaled_as_they_run():
    text = "(float[N, 64] x) => (float[N, 32] y) { [only] h = MatMul(x, w)  y = LayerNormalization(h, gain) }"
    model = parse(text, w=random(64, 32), gain=np.ones(32, f32))
    samples = [random(32, 64, seed=seed) * np.geomspace(1, 500, 32, dtype=f32)[:, None] for seed in range(5)]
    for given in ({}, {"ranges": {"x": 2000}}):
        engine = build(model, samples=samples[1:], **given)
        assert scales_rows(engine) and "only" in eight_bit_sources(engine)
        assert error(engine, model, samples[0]) < 0.03
        again = build(model, ranges=engine.ranges)
        np.testing.assert_array_equal(again.run({"x": samples[0]})["y"], engine.run({"x": samples[0]})["y"])


def test_a_layer_that_is_slower_in_eight_bits_stays_a_float(monkeypatch):
    monkeypatch.setenv("CAMSHAFT_CPU_ISA", "portable")
    options = {"device": "cpu", "shapes": {"x": (256, 256)}}
    engine = build(linear(random(256, 256)), **options)
    assert not eight_bit_sources(engine)
    assert "would take longer" in engine.notes[0]
    assert eight_bit_sources(build(linear(random(256, 256)), layer_precisions={"only": "int8"}, **options))
