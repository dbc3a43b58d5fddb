"""Which range, and which sign, each 8-bit tensor gets."""

import math

import numpy as np
import pytest

import camshaft
from support import parse, random, relative_error
from support.judges import session
from support.ranges import eight_bit_sources, true_ranges

f32 = np.float32
INT8 = {"precision": "int8", "tune": False}


def error(engine, model, inputs):
    assert "last" in eight_bit_sources(engine)
    return relative_error(engine.run(inputs)["y"], session(model).run(None, inputs)[0])


def then_product(body):
    weights = {"w": random(32, 16), "two": f32(2), "three": f32(3), "nought": f32(0), "low": f32(-1)}
    return parse(f"(float[8, 32] x) => (float[8, 16] y) {{ {body}  [last] y = MatMul(h, w) }}", **weights)


@pytest.mark.parametrize("body", ["h = Identity(x)", "h = Tanh(x)", "h = LeakyRelu<alpha = 0.9>(x)"])
def test_samples_do_not_prove_a_sign(body):
    model, x = then_product(body), np.random.default_rng(0).random((8, 32), f32)
    assert error(camshaft.build(model, samples=[{"x": x}], tolerance=math.inf, **INT8), model, {"x": x / -2}) < 0.05


@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        ("h = LogSoftmax(x)", "int8"),
        ("p = Softmax(x)  h = Log(p)", "int8"),
        ("t = Tanh(x)  h = Pow(t, three)", "int8"),
        ("h = Clip(x, low, three)", "int8"),
        ("r = Relu(x)  h = Min(r, x)", "int8"),
        ("r = Sigmoid(x)  h = Mul(r, x)", "int8"),
        ("h = Softmax(x)", "uint8"),
        ("h = Clip(x, nought, three)", "uint8"),
        ("t = Tanh(x)  h = Pow(t, two)", "uint8"),
        ("k = Greater(x, nought)  h = Cast<to = 1>(k)", "uint8"),
    ],
)
def test_only_a_proof_makes_a_tensor_unsigned(body, dtype):
    model, inputs = then_product(body), {"x": random(8, 32)}
    engine = camshaft.build(model, ranges=true_ranges(model, inputs), **INT8)
    assert error(engine, model, inputs) < 0.05
    assert engine.layers()[-1].inputs[0].dtype == dtype


ROW = {
    "gather": "r = Gather<axis = 1>(h, first)",
    "slice": "r = Slice(h, zero, one, one)",
    "slice and reshape": "s = Slice(h, zero, one, one)  r = Reshape(s, flat)",
    "transpose": "t = Transpose<perm = [1, 0, 2]>(h)  r = Gather(t, first)",
    "split": "r, rest = Split<axis = 1>(h, sizes)",
    "split, read twice": "r, rest = Split<axis = 1>(h, sizes)  other = MatMul(rest, w)",
}
WHOLE = {
    "input": "h = Identity(x)",
    "maths": "h = Relu(x)",
    "product": "h = MatMul(x, v)",
    "kept": "h = Relu(x)  also = Neg(h)",
}


def one_row(whole, row):
    """A product reads row 0 of `h`, whose other rows are 100 times larger."""
    body = f"{WHOLE[whole]}  {ROW[row]}  [last] y = MatMul(r, w)"
    numbers = {"first": 0, "zero": [0], "one": [1], "flat": [4, 32], "sizes": [1, 5]}
    weights = {name: np.int64(value) for name, value in numbers.items()} | {"w": random(32, 16), "v": random(32, 32)}
    model = parse(f"(float[4, 6, 32] x) => (float y) {{ {body} }}", **weights)
    for name in ("also", "other"):
        if f"{name} =" in body:
            model.graph.output.add().CopyFrom(model.graph.output[0])
            model.graph.output[-1].name = name
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return model, {"x": random(4, 6, 32) * f32([1, 100, 100, 100, 100, 100])[:, None]}


@pytest.mark.parametrize("row", ROW)
@pytest.mark.parametrize("whole", WHOLE)
def test_a_row_has_its_own_range(whole, row):
    model, inputs = one_row(whole, row)
    truth = true_ranges(model, inputs)
    # The model gives no name to that row of `x` which the first product reads.
    given = {name: most for name, most in truth.items() if name != "x" or whole != "product"}
    assert error(camshaft.build(model, ranges=given, **INT8), model, inputs) < 0.05

    if (whole, row) == ("product", "split, read twice"):
        return  # With samples the first product reads all of `x`, on one scale.
    sampled = camshaft.build(model, samples=[inputs], tolerance=math.inf, calibration="min_max", **INT8)
    assert error(sampled, model, inputs) < 0.05
    assert "r" in sampled.ranges
    for name in sampled.ranges.keys() & truth.keys():
        assert sampled.ranges[name] == pytest.approx(truth[name], rel=1e-4), name
    cached = camshaft.build(model, ranges=sampled.ranges, **INT8)
    np.testing.assert_array_equal(cached.run(inputs)["y"], sampled.run(inputs)["y"])


@pytest.mark.parametrize("whole", ["input", "maths"])
def test_a_row_without_a_range_takes_its_tensors(whole):
    model, _ = one_row(whole, "gather")
    inputs = {"x": random(4, 6, 32)}
    assert error(camshaft.build(model, ranges={"x": 4, "h": 4}, **INT8), model, inputs) < 0.05


def test_a_pooling_that_drops_the_outliers_has_its_own_range():
    body = "p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)  [last] y = Conv(p, w)"
    model = parse(f"(float[1, 8, 8, 8] x) => (float[1, 8, 4, 4] y) {{ {body} }}", w=random(8, 8, 1, 1))
    inputs = {"x": random(1, 8, 8, 8)}
    inputs["x"][..., ::2, ::2] = -500
    assert error(camshaft.build(model, ranges=true_ranges(model, inputs), **INT8), model, inputs) < 0.05
