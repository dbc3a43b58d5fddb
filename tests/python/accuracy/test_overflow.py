"""An overflow of FP16 or BF16 that spoils an answer is an error, and nothing else is."""

import numpy as np
import onnxruntime
import pytest

import camshaft
from support import parse, random, refusal, relative_error

WIDTH = 32
SMALL = np.abs(random(WIDTH, WIDTH)) / 1000


def model_of(body, result="float", shape=f"N, {WIDTH}", **weights):
    return parse(f"(float[N, {WIDTH}] x) => ({result}[{shape}] y) {{ {body} }}", **weights)


def built(model, precision="fp16", **options):
    return camshaft.build(model, precision=precision, tune=False, **options)


def exact(model, x):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]


def with_outlier(value, rows=4):
    x = random(rows, WIDTH)
    x[1, 3] = value
    return x


def scalar(value):
    return np.array(value, np.float32)


def assert_right_or_refused(runner, model, x):
    """The build may have seen the danger, and kept the tensor in FP32."""
    try:
        y = runner.run({"x": x})["y"]
    except camshaft.Error as error:
        assert "overflowed" in str(error)
    else:
        np.testing.assert_allclose(y, exact(model, x), rtol=1e-2, atol=1e-2)


def test_an_input_that_does_not_fit_is_named_and_the_context_goes_on():
    model = model_of("[project] y = MatMul(x, w)", w=SMALL)
    engine = built(model)
    context = engine.context()
    for runner in (engine, context, context):
        with refusal('input "x" reaches 250000', '"project', "float16", "65504", "bf16 or fp32"):
            runner.run({"x": with_outlier(250_000)})
        x = with_outlier(1)
        assert relative_error(runner.run({"x": x})["y"], exact(model, x)) < 1e-2


def test_the_layer_that_overflowed_is_named():
    body = "[first] a = MatMul(x, v)  b = Relu(a)  [grow] c = MatMul(b, u)  d = Relu(c)  [shrink] y = MatMul(d, w)"
    engine = built(model_of(body, v=np.eye(WIDTH, dtype=np.float32), u=np.abs(random(WIDTH, WIDTH)) * 30, w=SMALL))
    with refusal('layer "grow', "layer_precisions"):
        engine.run({"x": with_outlier(30_000)})


@pytest.mark.parametrize("rows", [1, 7, 1000])
def test_one_overflow_is_found_in_any_row(rows):
    context = built(model_of("y = MatMul(x, w)", w=SMALL)).context()
    for row in {0, rows // 2, rows - 1}:
        x = random(rows, WIDTH)
        x[row, -1] = -1e5
        with refusal('input "x"'):
            context.run({"x": x})


# Each hides the infinities in h, whose true values are under 1.
HIDERS = {
    "ArgMax": ("y = ArgMax<axis = 1>(h)", "int64", "N, 1"),
    "ArgMin": ("y = ArgMin<axis = 1>(h)", "int64", "N, 1"),
    "TopK": ("k = Constant<value_ints = [3]>()  top, y = TopK(h, k)", "int64", "N, 3"),
    "Greater": ("y = Greater(h, limit)", "bool"),
    "Cast": ("y = Cast<to = 6>(h)", "int32"),
    "Sigmoid": ("y = Sigmoid(h)",),
    "Tanh": ("y = Tanh(h)",),
    "Clip": ("low = Neg(limit)  y = Clip(h, low, limit)",),
    "Min": ("y = Min(h, limit)",),
    "Reciprocal": ("y = Reciprocal(h)",),
    "Relu": ("n = Sub(limit, h)  y = Relu(n)",),
    "Exp": ("n = Neg(h)  y = Exp(n)",),
    "Where": ("c = Less(h, limit)  y = Where(c, x, limit)",),
    "IsInf": ("y = IsInf(h)", "bool"),
    "NonZero": ("c = Less(h, limit)  y = NonZero(c)", "int64", "2, M"),
    "Softmax": ("y = Softmax(h)",),
    "Sigmoid, then a product": ("s = Sigmoid(h)  y = MatMul(s, w)",),
}


@pytest.mark.parametrize("hider", HIDERS)
def test_an_overflow_is_found_behind_an_op_that_hides_it(hider):
    body, *types = HIDERS[hider]
    weights = SMALL / 1000
    weights[0, 0] = 1e-3
    model = model_of(f"h = MatMul(x, w)  {body}", *types, w=weights, limit=scalar(6))
    context = built(model).context()
    context.run({"x": with_outlier(1)})
    with refusal('input "x"'):
        context.run({"x": with_outlier(250_000)})


def test_infinities_that_cancel_under_a_relu_are_found():
    body = "a = MatMul(x, v)  b = MatMul(x, w)  c = Add(a, b)  d = Relu(c)  y = MatMul(d, u)"
    v = np.full((WIDTH, WIDTH), -3, np.float32)
    model = model_of(body, v=v, w=-1.2 * v, u=SMALL)
    assert_right_or_refused(built(model), model, with_outlier(30_000))


@pytest.mark.parametrize("hider", ["y = Sigmoid(h)", "y = Tanh(h)", "y = Min(h, limit)", "n = Neg(h)  y = Relu(n)"])
def test_an_overflow_that_saturates_anyway_is_no_error(hider):
    model = model_of(f"h = MatMul(x, w)  {hider}", w=SMALL * 100 + 0.1, limit=scalar(6))
    x = with_outlier(250_000)
    assert relative_error(built(model).run({"x": x})["y"], exact(model, x)) < 1e-2


def test_an_overflow_in_a_row_that_is_not_chosen_is_no_error():
    body = "h = MatMul(x, w)  m = ReduceMax(x, axes)  keep = Less(m, limit)  y = Where(keep, h, limit)"
    model = model_of(body, w=SMALL, axes=np.array([1]), limit=scalar(6))
    x = with_outlier(250_000)
    assert relative_error(built(model).run({"x": x})["y"], exact(model, x)) < 1e-2


OWN_INFINITIES = {
    "Log(0)": "h = MatMul(x, w)  r = Relu(h)  y = Log(r)",
    "a mask": "h = MatMul(x, w)  y = Add(h, mask)",
    "a mask, then a product": "h = MatMul(x, w)  m = Add(h, mask)  y = MatMul(m, w)",
    "a division by zero": "h = MatMul(x, w)  r = Relu(h)  y = Div(x, r)",
}


@pytest.mark.parametrize("io_precision", [None, "fp16"])
@pytest.mark.parametrize("kind", OWN_INFINITIES)
def test_a_model_s_own_infinities_are_no_error_and_hide_no_overflow(kind, io_precision):
    mask = np.where(np.arange(WIDTH) % 4 == 0, -np.inf, 0).astype(np.float32)
    model = model_of(OWN_INFINITIES[kind], w=np.eye(WIDTH, dtype=np.float32) + SMALL / 10, mask=mask)
    context = built(model, io_precision=io_precision).context()
    dtype = np.float16 if io_precision else np.float32
    x = (np.sign(random(4, WIDTH)) * 2).astype(dtype)
    expected = exact(model, x.astype(np.float32))
    assert np.isinf(expected).any()
    for _ in range(4):
        np.testing.assert_allclose(context.run({"x": x})["y"], expected, rtol=1e-2)
    if io_precision is None:
        assert_right_or_refused(context, model, with_outlier(250_000))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("ending", ["y = Identity(h)", "y = Sigmoid(h)"])
def test_the_caller_s_own_infinities_are_no_error_and_hide_no_overflow(value, ending):
    model = model_of(f"h = MatMul(x, w)  {ending}", w=SMALL / 1000 + np.eye(WIDTH, k=-31, dtype=np.float32))
    context = built(model).context()
    x = with_outlier(value)
    for _ in range(3):
        np.testing.assert_allclose(context.run({"x": x})["y"], exact(model, x), atol=1e-2)
    x[2, 5] = 250_000
    with refusal('input "x" reaches 250000'):
        context.run({"x": x})


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_an_fp16_model_s_own_arithmetic_is_no_error(precision):
    model = parse("(float16[1, 2] x) => (float16[1, 2] y) { y = MatMul(x, w) }", w=np.full((2, 2), 100, np.float16))
    engine = built(model, precision)
    for each in (engine, camshaft.load(engine.serialize())):
        assert np.isposinf(each.run({"x": np.full((1, 2), 1000, np.float16)})["y"]).all()


def test_bf16_overflows_only_where_fp32_does_not():
    context = built(model_of("y = MatMul(x, w)", w=SMALL), "bf16").context()
    with refusal('input "x"', "bfloat16"):
        context.run({"x": with_outlier(np.finfo(np.float32).max)})
    assert np.isfinite(context.run({"x": with_outlier(1e30)})["y"]).all()
    large = built(model_of("y = MatMul(x, w)", w=SMALL + 100), "bf16")
    assert np.isposinf(large.run({"x": with_outlier(1e38)})["y"][1]).all()


@pytest.mark.parametrize(
    "options", [{"precision": "fp16"}, {"precision": "fp32", "layer_precisions": {"project": "fp16"}}]
)
def test_a_loaded_plan_is_guarded(options):
    engine = camshaft.load(built(model_of("[project] y = MatMul(x, w)", w=SMALL), **options).serialize())
    with refusal('input "x"'):
        engine.run({"x": with_outlier(250_000)})


def test_an_overflow_in_a_loop_is_found():
    body = f"""n = Constant<value_int = 4>()  on = Constant<value = bool {{1}}>()
        h = Loop(n, on, x) <body = step (int64 i, bool go, float[N, {WIDTH}] a) => (bool again, float[N, {WIDTH}] b) {{
            again = Identity(go)  [grow] b = MatMul(a, w) }}>
        y = ArgMax<axis = 1>(h)"""
    model = model_of(body, "int64", "N, 1", w=random(WIDTH, WIDTH))
    context = built(model).context()
    context.run({"x": with_outlier(1)})
    with refusal("grow", "overflowed"):
        context.run({"x": with_outlier(5000)})


def test_an_overflow_between_convolutions_is_found():
    body = """[expand] a = Conv(x, u)  b = Relu(a)  c = Conv<pads = [1, 1, 1, 1], group = 32>(b, v)
        d = Clip(c, low, high)  y = Conv(d, w)"""
    weights = {"u": random(32, 16, 1, 1) * 10, "v": random(32, 1, 3, 3) / 1e5, "w": random(16, 32, 1, 1)}
    weights["v"][0, 0, 0, 0] = 1e-3
    signature = "(float[1, 16, 12, 12] x) => (float[1, 16, 12, 12] y)"
    model = parse(f"{signature} {{ {body} }}", low=scalar(0), high=scalar(6), **weights)
    context = camshaft.build(model, precision="fp16").context()
    x = random(1, 16, 12, 12) * 100
    for _ in range(10):  # False alarms from a limit on the input must not wear it down.
        assert relative_error(context.run({"x": x})["y"], exact(model, x)) < 1e-2
    with refusal("expand", "overflowed"):
        context.run({"x": x * 30})


def test_harmless_runs_leave_the_guard_awake():
    model = model_of("h = MatMul(x, w)  y = Sigmoid(h)", w=SMALL / 50 + 1e-5)
    context = built(model).context()
    for value in (1e9, np.nan, np.inf) * 3:
        context.run({"x": with_outlier(value)})
    with refusal('input "x"'):
        context.run({"x": with_outlier(70_000)})


def test_timing_ignores_an_overflow():
    context = built(model_of("y = MatMul(x, w)", w=SMALL)).context()
    assert len(context.time({"x": with_outlier(250_000)}, runs=3)) == 3
    assert np.isfinite(context.run({"x": with_outlier(1)})["y"]).all()


def test_the_guard_can_be_turned_off():
    engine = built(model_of("y = MatMul(x, w)", w=SMALL), disabled_passes=["guard_overflow"])
    assert np.isposinf(engine.run({"x": with_outlier(250_000)})["y"][1]).all()
