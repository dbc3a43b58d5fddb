"""The GPU at shapes far from the tuning shape, and at values far from the usual."""

import re

import numpy as np
import pytest

import camshaft
from support import needs_gpu, parse, random, relative_error
from support.judges import session

pytestmark = needs_gpu


@pytest.mark.parametrize(("optimum", "side"), [(1, "+"), (64, "-")])
def test_bucket_tactics_are_right_and_are_kept_in_the_plan(optimum, side):
    body = "a = Conv<pads = [1, 1, 1, 1]>(x, u)  b = Relu(a)  c = Conv(b, v)  y = Add(c, x)"
    weights = {"u": random(256, 256, 3, 3) / 48, "v": random(256, 256, 1, 1) / 16}
    model = parse(f"(float[N, 256, 14, 14] x) => (float[N, 256, 14, 14] y) {{ {body} }}", **weights)
    options = {"precision": "fp16", "shapes": {"x": [(n, 256, 14, 14) for n in (1, optimum, 64)]}}
    engine = camshaft.build(model, **options)
    assert re.search(rf" \{side}\d=", engine.tactics)
    assert not engine.notes

    loaded, judge = camshaft.load(engine.serialize()), session(model)
    for rows in (64, 1, 3, 8, 23, 2):
        inputs = {"x": random(rows, 256, 14, 14)}
        y = engine.run(inputs)["y"]
        assert relative_error(y, judge.run(None, inputs)[0]) < 2e-3
        np.testing.assert_array_equal(loaded.run(inputs)["y"], y)
    assert camshaft.build(model, tactics=engine.tactics, **options).serialize() == engine.serialize()


@pytest.mark.parametrize("tune", [True, False])
def test_a_mean_is_right_far_past_the_tuning_shape(tune):
    engine = camshaft.build(parse("(float[N] x) => (float[1] y) { y = ReduceMean(x) }"), tune=tune)
    for size in (1, 1000, 3_000_000, 48_000_000):
        np.testing.assert_allclose(engine.run({"x": np.full(size, 1.1, np.float32)})["y"], 1.1, rtol=1e-5)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 2e-3)])
def test_a_product_gets_tactics_for_long_sums_and_for_many_rows(precision, tolerance):
    model = parse("(float[N, K] x, float[K, 64] w) => (float[N, 64] y) { y = MatMul(x, w) }")
    engine = camshaft.build(model, precision=precision)
    assert re.search(r" \+1\d=", engine.tactics)
    loaded = camshaft.load(engine.serialize())
    assert not loaded.notes
    for rows, depth in [(1, 1), (2, 1_000_000), (200_000, 24), (500, 5000)]:
        inputs = {"x": np.full((rows, depth), 1.1, np.float32), "w": np.abs(random(depth, 64)) / 100}
        assert relative_error(loaded.run(inputs)["y"], inputs["x"].astype(np.float64) @ inputs["w"]) < tolerance


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(("channels", "groups", "taps", "stride"), [(128, 32, 3, 1), (64, 64, 5, 1), (3, 1, 7, 2)])
def test_a_bad_pixel_reaches_only_its_own_windows_and_group(channels, groups, taps, stride, bad):
    body = f"y = Conv<group = {groups}, pads = {[taps // 2] * 4}, strides = {[stride] * 2}>(x, w)"
    weights = random(max(channels, 64), channels // groups, taps, taps) / 4
    model = parse(f"(float[2, {channels}, 32, 32] x) => (float[2, C, H, W] y) {{ {body} }}", w=weights)
    x = random(2, channels, 32, 32)
    x[0, 1, 0, 0] = x[1, 2, 9, 14] = bad
    y, expected = camshaft.build(model, precision="fp16").run({"x": x})["y"], session(model).run(None, {"x": x})[0]
    np.testing.assert_allclose(y, expected, atol=0.03)


@pytest.mark.full
def test_a_product_of_more_elements_than_32_bits_count():
    weights = random(64, 16)
    engine = camshaft.build(parse("(float[N, 64] x) => (float[N, 16] y) { y = MatMul(x, w) }", w=weights))
    rows = random(1000, 64)
    y = engine.run({"x": np.tile(rows, (34_000, 1))})["y"]
    for part in (y[:1000], y[-1000:]):
        assert relative_error(part, rows @ weights) < 1e-5
