"""An overflow is found among other infinities, other rows and values that cancel it."""

import re

import numpy as np
import onnxruntime
import pytest

import camshaft
from support import parse, random, refusal, relative_error

WIDTH = 64
EYE = np.eye(WIDTH, dtype=np.float32)
MASK = np.where(np.arange(WIDTH) % 4 == 0, -np.inf, 0).astype(np.float32)


def model_of(body, result=f"float[N, {WIDTH}]", inputs=f"float[N, {WIDTH}] x", **weights):
    return parse(f"({inputs}) => ({result} y) {{ {body} }}", **weights)


def context_of(model, **options):
    return camshaft.build(model, precision="fp16", tune=False, **options).context()


def exact(model, inputs):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)[0]


# In each, a row of x that starts with 0 becomes infinite in any precision, and "grow" makes the others larger.
OWN_INFINITIES = {
    "Log(0)": "h = MatMul(x, eye)  l = Log(h)  s = Mul(l, h_scale)  m = Add(s, x)  [grow] g = MatMul(m, gain)",
    "a division by zero": "h = MatMul(x, eye)  d = Div(one, h)  m = Add(d, x)  [grow] g = MatMul(m, gain)",
    "a mask": "h = MatMul(x, eye)  c = Equal(x, zero)  m = Where(c, minus_infinity, h)  [grow] g = MatMul(m, gain)",
    "a loop": f"""h = MatMul(x, eye)  c = Equal(x, zero)  m = Where(c, minus_infinity, h)
        n = Constant<value_int = 2>()  on = Constant<value = bool {{1}}>()
        g = Loop(n, on, m) <body = trip (int64 i, bool go, float[N, {WIDTH}] a) => (bool again, float[N, {WIDTH}] b) {{
            again = Identity(go)  [grow] b = MatMul(a, step) }}>""",
}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("kind", OWN_INFINITIES)
def test_a_model_s_own_infinities_never_deafen_a_context(kind, sign):
    scalars = {"h_scale": 0.5, "one": 1, "zero": 0, "minus_infinity": -np.inf}
    weights = {name: np.array(value, np.float32) for name, value in scalars.items()}
    weights |= {"eye": EYE, "gain": sign * (EYE * 40 + 0.01), "step": sign * (EYE * 6 + 0.01)}
    body = f"{OWN_INFINITIES[kind]}  y = MatMul(g, shrink)"
    weights["shrink"] = EYE / 100 + 1e-4
    model = model_of(body, **{name: array for name, array in weights.items() if name in re.findall(r"\w+", body)})
    context = context_of(model)
    x = np.abs(random(3, WIDTH)) + 1
    x[0, 0] = 0
    expected = exact(model, {"x": x})
    assert np.isinf(expected[0]).all()
    large = x.copy()
    large[2, 5] = 15_000
    for _ in range(2):
        for _ in range(4):
            np.testing.assert_allclose(context.run({"x": x})["y"][1:], expected[1:], rtol=1e-2)
        with refusal("grow", "overflowed"):
            context.run({"x": large})


def test_values_that_only_come_near_the_range_beside_own_infinities_are_no_error():
    model = model_of("h = MatMul(x, eye)  m = Add(h, mask)  y = MatMul(m, w)", eye=EYE, mask=MASK, w=EYE + 0.5)
    context = context_of(model, io_precision="fp16")
    for value in (1, 1, 30_000, 1, 30_000):
        x = np.ones((2, WIDTH), np.float16)
        x[1, 1] = value
        assert np.isneginf(context.run({"x": x})["y"]).all()


def test_an_overflow_that_needs_the_caller_s_mask_is_found():
    """With zeros for the mask's infinities, the softmax would spread the large value too thinly to overflow."""
    body = """h = MatMul(x, small)  m = Add(h, mask)  p = Softmax(m)  v = Mul(p, x)  [grow] g = MatMul(v, gain)
        y = MatMul(g, small)"""
    inputs = f"float[N, {WIDTH}] x, float[N, {WIDTH}] mask"
    context = context_of(model_of(body, inputs=inputs, small=EYE * 1e-4, gain=EYE * 30))
    x = np.full((2, WIDTH), 5000, np.float32)
    mask = np.zeros((2, WIDTH), np.float32)
    context.run({"x": x, "mask": mask})
    mask[1, 1:] = -np.inf
    with refusal('layer "grow'):
        context.run({"x": x, "mask": mask})


@pytest.mark.parametrize("maths", ["Div(x, z)", "Pow(z, minus_one)", "Exp(x)"])
def test_an_overflow_of_maths_that_could_be_infinite_anyway_is_found(maths):
    body = f"d = {maths}  y = MatMul(d, w)"
    inputs = f"float[N, {WIDTH}] x, float[N, {WIDTH}] z"
    model = model_of(body, inputs=inputs, w=EYE / 1000 + 1e-5, minus_one=np.array(-1, np.float32))
    context = context_of(model)
    for numerator, divisor in [(10, 1)] * 4 + [(12, 1e-5)]:
        feed = {"x": np.full((2, WIDTH), numerator, np.float32), "z": np.full((2, WIDTH), divisor, np.float32)}
        try:
            y = context.run(feed)["y"]
        except camshaft.Error as error:
            assert numerator == 12, error
        else:  # The build may have kept the tensor in FP32.
            assert relative_error(y, exact(model, feed)) < 1e-2


@pytest.mark.parametrize("ending", ["y = Identity(c)", "y = ReduceMax<keepdims = 0>(c, axes)"])
def test_a_small_spoiled_row_is_found_among_large_ones(ending):
    body = f"h = MatMul(x, w)  s = Sigmoid(h)  c = Mul(s, scale)  {ending}"
    result = "float[N]" if "Max" in ending else f"float[N, {WIDTH}]"
    weights = {"w": np.full((WIDTH, WIDTH), 1e-5, np.float32), "axes": np.array([1])}
    weights["w"][0] = 1e-2
    context = context_of(model_of(body, result, f"float[N, {WIDTH}] x, float[N, 1] scale", **weights))
    x = random(500, WIDTH)
    scale = np.full((500, 1), 1000, np.float32)
    scale[7] = 0.01
    context.run({"x": x, "scale": scale})
    x[7, 3] = 70_000
    with refusal('input "x"'):
        context.run({"x": x, "scale": scale})


def test_a_small_spoiled_column_is_found_beside_large_ones():
    w = np.full((WIDTH, WIDTH), 1e-2, np.float32)
    w[3, -1] = 1e-5
    scale = np.append(np.full(WIDTH - 1, 600), 1).astype(np.float32)
    context = context_of(model_of("h = MatMul(x, w)  s = Sigmoid(h)  y = Mul(s, scale)", w=w, scale=scale))
    x = random(4, WIDTH) / 10
    x[1, 3] = 70_000
    with refusal('input "x"'):
        context.run({"x": x})


def test_rounding_in_rows_that_an_overflow_does_not_reach_is_no_error():
    body = """h = MatMul(x, w)  m = ReduceMax(x, axes)  keep = Less(m, cap)  k = Where(keep, h, cap)
        y = MatMul(k, column)"""
    weights = {"w": random(WIDTH, WIDTH) / 8, "column": random(WIDTH, 1), "cap": np.array(6, np.float32)}
    model = model_of(body, "float[N, 1]", axes=np.array([1]), **weights)
    x = random(2000, WIDTH, seed=1)
    x[5, 3] = 250_000
    y, expected = context_of(model).run({"x": x})["y"], exact(model, {"x": x})
    assert np.abs(y / expected - 1).max() > 0.05
    assert relative_error(y, expected) < 1e-2


@pytest.mark.parametrize("order", ["a, b", "b, a"])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("narrow", [16, WIDTH])
def test_one_infinity_that_a_product_would_cancel_under_a_relu_is_found(narrow, sign, order):
    body = f"""a = MatMul(x, u)  t = MatMul(x, pick)  n = Relu(t)  b = MatMul(n, v)  s = Add({order})  r = Relu(s)
        y = MatMul(r, w)"""
    u, v = random(WIDTH, WIDTH) / 20, random(narrow, WIDTH, seed=1) / 20
    u[3, 0], v[3, 0] = (-30, 36) if sign > 0 else (36, -30)
    model = model_of(body, u=u, v=v, pick=EYE[:, :narrow].copy(), w=random(WIDTH, WIDTH, seed=2) / 100)
    context = context_of(model)
    x = random(4, WIDTH)
    for value in (1, 1700, 1700, 1700, 1):
        x[1, 3] = value
        assert relative_error(context.run({"x": x})["y"], exact(model, {"x": x})) < 1e-2
    x[1, 3] = 3000
    for each in (context, context_of(model)):
        try:
            y = each.run({"x": x})["y"]
        except camshaft.Error as error:
            assert "overflowed" in str(error)
        else:  # Both products may have shared one FP32 accumulator.
            assert relative_error(y, exact(model, {"x": x})) < 1e-2
