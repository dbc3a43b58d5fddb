"""True FP32 on tensor cores keeps FP32's accuracy and range."""

import numpy as np
import pytest

import camshaft
from support import needs_gpu

pytestmark = needs_gpu
ROWS, COLUMNS = 192, 160
LARGEST = np.finfo(np.float32).max


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


@pytest.fixture(params=[True, False], ids=["constant weights", "weights as an input"])
def multiply(request):
    def run(x, w):
        graph, inputs = camshaft.Graph(), {"x": x} if request.param else {"x": x, "w": w}
        values = {name: graph.input(name, "float32", array.shape) for name, array in inputs.items()}
        graph.output("y", values["x"] @ values.get("w", w))
        engine = camshaft.build(graph, device="cuda", tune=False)
        if not any("mma" in layer.tactic for layer in engine.layers()):
            pytest.skip("this GPU's tensor cores are too slow to be used for FP32")
        return engine.run(inputs)["y"]

    return run


def exact(x, w):
    with np.errstate(invalid="ignore", over="ignore"):
        return (x.astype(np.float64) @ w.astype(np.float64)).astype(np.float32)


@pytest.mark.parametrize("scale", [1.0, 1e-30, 1e30])
def test_a_long_sum_of_one_sign_is_not_biased(multiply, scale):
    x, w = np.abs(normal(ROWS, 16384)) * np.float32(scale), np.abs(normal(16384, COLUMNS, seed=1))
    errors = multiply(x, w).astype(np.float64) / exact(x, w) - 1
    assert abs(errors.mean()) < 4e-7
    assert np.abs(errors).max() < 4e-6


def test_infinities_keep_their_signs(multiply):
    x, w = normal(ROWS, 2048), normal(2048, COLUMNS, seed=1)
    # Whole numbers have a low part of zero, and large ones a low part that could overflow.
    w[:, :40], w[:, 40:80] = np.round(w[:, :40] * 4), w[:, 40:80] * 1e6
    x[3, 5], x[70, 2047], x[100, 0], w[9, 150] = np.inf, -np.inf, np.nan, -np.inf
    actual, expected = multiply(x, w), exact(x, w)
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~is_finite], expected[~is_finite])
    assert np.isfinite(actual[is_finite]).all()


def test_the_largest_numbers_stay_finite(multiply):
    x = np.tile(np.nextafter(LARGEST, 0) * np.float32([1, -1, 0.9999, 0.5]), (ROWS, 512))
    w = np.eye(2048, COLUMNS, dtype=np.float32)
    np.testing.assert_allclose(multiply(x, w), x[:, :COLUMNS], rtol=5e-7)
