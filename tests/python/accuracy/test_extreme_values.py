"""Rewrites and fast kernels keep the model's answer when values are huge, infinite or NaN."""

import numpy as np
import pytest

import camshaft
from support import parse, random
from support.judges import assert_agrees


@pytest.mark.parametrize("bad", [1e6, 1e10, -3.4e38, np.inf, np.nan])
@pytest.mark.parametrize("background", [1, 0])
def test_a_bad_pixel_reaches_only_the_windows_that_hold_it(bad, background):
    text = "(float[1, 64, 56, 56] x) => (float[1, 64, 56, 56] y) { y = Conv<pads = [1, 1, 1, 1]>(x, w) }"
    engine = camshaft.build(parse(text, w=random(64, 64, 3, 3) / 24), tune=False)
    x = random(1, 64, 56, 56) * background
    clean = engine.run({"x": x})["y"]
    outside = np.ones((56, 56), bool)
    for row, column in [(21, 22), (0, 55), (36, 7), (43, 40)]:
        x[0, 5, row, column] = bad
        outside[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] = False
    y = engine.run({"x": x})["y"]
    np.testing.assert_allclose(y[..., outside], clean[..., outside], rtol=0, atol=1e-4)
    assert np.isfinite(y[..., ~outside]).all() == np.isfinite(bad)


def test_a_softmax_without_its_maximum_keeps_an_infinity_to_itself():
    text = "(float[2, 3] x) => (float[2, 3] y) { e = Exp(x)  s = ReduceSum(e, axes)  y = Div(e, s) }"
    assert_agrees(parse(text, axes=np.int64([1])), {"x": np.float32([[1, np.inf, 2], [1, 2, 3]])})


def test_a_shift_that_rounds_a_product_is_not_cancelled():
    text = "(float[2, 2] x) => (float[2, 2] y) { p = MatMul(x, w)  a = Add(p, shift)  y = Sub(a, shift) }"
    model = parse(text, w=np.eye(2, dtype=np.float32), shift=np.float32([1.5 * 2**23]))
    y = camshaft.build(model, tune=False).run({"x": np.float32([[0.3, 1.7], [-2.4, 9.9]])})["y"]
    assert y.tolist() == [[0, 2], [-2, 10]]


def test_a_scale_is_not_folded_into_weights_that_it_would_overflow():
    text = "(float[1, 2] x) => (float[1, 2] y) { p = MatMul(x, w)  y = Mul(p, scale) }"
    model = parse(text, w=np.float32([[1, 2], [-3e38, 0]]), scale=np.float32([8]))
    assert camshaft.build(model, tune=False).run({"x": np.float32([[1, 0]])})["y"].tolist() == [[8, 16]]


@pytest.mark.parametrize("name", ["Sin", "Cos", "Tan"])
def test_an_angle_of_any_size_is_reduced_exactly(name):
    any_bits = np.random.default_rng(0).integers(0, 2**32, 20_000, np.uint32).view(np.float32)
    right_angles = np.float32(np.arange(-500, 500) * np.pi / 2)
    x = np.concatenate([any_bits, right_angles, np.float32([np.inf, -np.inf, np.nan, 0.5, -0.5])])
    y = camshaft.build(parse(f"(float[N] x) => (float[N] y) {{ y = {name}(x) }}")).run({"x": x})["y"]
    with np.errstate(invalid="ignore"):
        expected = getattr(np, name.lower())(x.astype(np.float64))
    np.testing.assert_allclose(y, expected, rtol=6e-7, atol=1e-9)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_a_fourier_transform_keeps_its_weak_frequencies_at_any_precision(precision):
    time = np.arange(1024) / 1024 * 2 * np.pi
    x = np.float32(np.cos(7 * time) + 1e-4 * np.cos(90 * time))[None, :, None]
    model = parse("(float[1, 1024, 1] x) => (float[1, 1024, 2] y) { y = DFT(x) }")
    y = camshaft.build(model, precision=precision).run({"x": x})["y"]
    np.testing.assert_allclose(y[0, :, 0], np.fft.fft(x[0, :, 0].astype(np.float64)).real, atol=5e-4)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_sampled_positions_are_not_narrowed(precision):
    stripes = np.float32(np.arange(4096) % 2)[None, None, None]
    grid = np.float32([[[[2 * column / 4095 - 1, 0] for column in range(4000, 4096)]]])
    signature = "(float[1, 1, 1, 4096] x, float[1, 1, 96, 2] grid) => (float[1, 1, 1, 96] y)"
    model = parse(
        signature + "{ s = GridSample<align_corners = 1>(x, grid)  y = Conv(s, w) }",
        w=np.ones((1, 1, 1, 1), np.float32),
    )
    y = camshaft.build(model, precision=precision).run({"x": stripes, "grid": grid})["y"]
    np.testing.assert_allclose(y, stripes[..., 4000:], atol=1e-2)
