"""The proof that requests can be joined: what it must prove, what it must refuse, and that it is never wrong."""

from pathlib import Path
from random import Random

import numpy as np
import onnxruntime
import pytest

import camshaft
from support import gated_conv, parse, random

FIXTURES = Path(__file__).parents[1] / "fixtures"
NUMBERS = {"zero": 0, "one": 1, "two": 2, "four": 4, "minus_one": -1}
LISTS = {"l0": [0], "l1": [1], "l2": [2], "lm": [-1], "far": [-99], "flat": [-1, 4], "back": [-1, 4, 4]}
WEIGHTS = {name: np.array(value) for name, value in (NUMBERS | LISTS).items()} | {
    "split": np.array([4, -1, 4]),
    "w": random(4, 4),
    "table": random(9, 4, 4),
    "half": np.array(0.5, np.float32),
}
SIZE = "s = Shape(x)  n = Gather(s, zero) "
POSITIONS = SIZE + "r = Range(zero, n, one) "


def model_of(body):
    return parse(f"(float[N, 4, 4] x) => (float[N, 4, 4] y) {{ {body} }}", **WEIGHTS)


def why_not(model, **options):
    return camshaft.why_not_batchable(camshaft.build(model, device="reference", **options))


def loop(step):
    body = f"g (int64 i, bool go, float[N, 4, 4] a) => (bool on, float[N, 4, 4] b) {{ on = Identity(go)  {step} }}"
    return f'y = Loop<body = {body}>(two, "", x)'


def pick_from_flattened(stride):
    """x[arange(N), argmax] as exporters write it."""
    return POSITIONS + (
        "m = ReduceSum<keepdims = 0>(x, l2)  best = ArgMax<axis = 1, keepdims = 0>(m)"
        f"  start = Mul(r, {stride})  at = Add(start, best)  f = Reshape(x, flat)  g = Gather(f, at)"
        "  u = Unsqueeze(g, l1)  y = Add(x, u)"
    )


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("name", ["resnet", "mobilenet", "vit", "bert", "edits"])
def test_exported_models_are_proved(name, exporter):
    assert why_not(FIXTURES / f"{name}_{exporter}.onnx") == ""


@pytest.mark.parametrize("name", ["classifier", "masked_lstm", "nested", "signals", "transformer", "unet"])
def test_keras_models_are_proved(name):
    assert why_not(FIXTURES / "keras" / f"{name}_3.keras") == ""


@pytest.mark.parametrize(("kind", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers_are_proved_only_where_the_batch_is_not_their_time(kind, gates):
    def model(order):
        body = f"""t = Transpose<perm = {order}>(x)
            all = {kind}<hidden_size = 4, direction = "bidirectional">(t, w, w)
            s = ReduceSum<keepdims = 0>(all, axis)  y = Transpose<perm = {order}>(s)"""
        weights = {"w": random(2, 4 * gates, 4), "axis": np.array([1])}
        return parse(f"(float[N, T, 4] x) => (float[N, T, 4] y) {{ {body} }}", **weights)

    assert why_not(model([1, 0, 2])) == ""
    assert why_not(model([0, 1, 2])) != ""


@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8"])
def test_a_loaded_plan_is_proved_at_each_precision(precision):
    samples = [{"x": random(2, 3, 16, 16)}]
    plan = camshaft.build(gated_conv(), precision=precision, samples=samples, tune=False).serialize()
    assert camshaft.why_not_batchable(camshaft.load(plan, tune=False)) == ""


def test_inputs_may_name_the_batch_differently_but_must_all_have_it():
    text = "(float[A, 4] a, float[{}] b) => (float[A, 4] y) {{ y = Add(a, b) }}"
    assert why_not(parse(text.format("B, 4"))) == ""
    assert 'input "b" has no dynamic first axis' in why_not(parse(text.format("4")))


@pytest.mark.parametrize(
    "body",
    [
        pick_from_flattened("four"),
        loop("b = MatMul(a, w)"),
        "t = Transpose<perm = [1, 0, 2]>(x)  f = Reshape(t, flat)  m = MatMul(f, w)  b = Reshape(m, split)"
        "  y = Transpose<perm = [1, 0, 2]>(b)",
        "n = Neg(x)  c = Concat<axis = 0>(x, n)  e = Exp(c)  a, b = Split<num_outputs = 2>(e)  y = Add(a, b)",
        "v, i = TopK<axis = 2>(x, l2)  y = ScatterElements<axis = 2>(x, i, v)",
        "i = ArgMax<axis = 2>(x)  g = GatherElements<axis = 2>(x, i)  y = Sub(x, g)",
    ],
)
def test_rows_may_move_so_long_as_they_stay_apart(body):
    assert why_not(model_of(body)) == ""


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("[across] y = Softmax<axis = 0>(x)", '"across" (softmax) may mix the rows'),
        ("y = CumSum(x, zero)", "mix"),
        ("q, scale, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, scale, z)", "mix"),
        ("y = Slice(x, lm, far, l0, lm)", "mix"),
        ("g = Gather(x, zero)  y = Sub(x, g)", "mix"),
        ("b = Reshape(x, split)  y = Transpose<perm = [1, 0, 2]>(b)", "mix"),
        ("f = Flatten(x)  t = Transpose(f)  s = MatMul(f, t)  p = MatMul(s, f)  y = Reshape(p, back)", "mix"),
        ("m = ReduceMax(x, l1)  t = Transpose<perm = [1, 0, 2]>(m)  p = Mul(m, t)  y = ReduceSum(p, l1)", "node"),
        (pick_from_flattened("two"), "mix"),
        (loop("b = Softmax<axis = 0>(a)"), "mix"),
        (SIZE + "f = Cast<to = 1>(n)  y = Div(x, f)", "batch's size"),
        (POSITIONS + "y = Gather(table, r)", "node"),
        (POSITIONS + "f = Cast<to = 1>(r)  u = Unsqueeze(f, l1)  v = Unsqueeze(u, l1)  y = Add(x, v)", "position"),
        ("r = RandomNormalLike(x)  y = Add(x, r)", "node"),
        ("r = RandomUniformLike<seed = 1.0>(x)  y = Add(x, r)", "position"),
        ("r = RandomUniform<shape = [4]>()  y = Add(x, r)", "random"),
    ],
)
def test_anything_that_links_rows_is_refused(body, words):
    assert words in why_not(model_of(body))


def random_step(choose, a, b, other):
    axis = choose([0, 1, 1, 2, 2])
    order = choose([[1, 0, 2], [0, 2, 1], [2, 1, 0]])
    step = choose(
        [
            "{b} = Softmax<axis = AXIS>({a})",
            "{b}c = Constant<value_int = AXIS>()  {b} = CumSum({a}, {b}c)",
            "{b}r = ReduceMax({a}, lAXIS)  {b} = Sub({a}, {b}r)",
            "{b} = Slice({a}, lm, far, lAXIS, lm)",
            "{b}i = ArgMax<axis = AXIS>({a})  {b}g = GatherElements<axis = AXIS>({a}, {b}i)  {b} = Mul({a}, {b}g)",
            "{b}f = Reshape({a}, flat)  {b}m = MatMul({b}f, w)  {b}s = Shape({a})  {b} = Reshape({b}m, {b}s)",
            "{b}r = Reshape({a}, split)  {b}t = Softmax<axis = AXIS>({b}r)  {b}s = Shape({a})"
            "  {b} = Reshape({b}t, {b}s)",
            "{b}t = Transpose<perm = ORDER>({a})  {b}s = Shape({a})  {b} = Reshape({b}t, {b}s)",
            "{b}t = Transpose<perm = ORDER>({a})  {b}m = Softmax({b}t)  {b} = Transpose<perm = ORDER>({b}m)",
            "{b}c = Concat<axis = AXIS>({a}, {other})  {b}p, {b}q = Split<axis = AXIS, num_outputs = 2>({b}c)"
            "  {b} = Max({b}p, {b}q)",
            "{b} = MatMul({a}, {other})",
            "{b} = Add({a}, {other})",
        ]
    )
    return step.replace("AXIS", str(axis)).replace("ORDER", str(order)).format(a=a, b=b, other=other)


def test_a_proved_graph_gives_each_row_its_own_answer_in_onnx_runtime():
    quiet = onnxruntime.SessionOptions()
    quiet.log_severity_level, quiet.intra_op_num_threads = 3, 1
    proved, x = 0, random(4, 4, 4)
    for seed in range(120):
        choose, names = Random(seed).choice, ["x", "a", "b", "y"]
        model = model_of("  ".join(random_step(choose, *names[i : i + 2], choose(names[: i + 1])) for i in range(3)))
        if why_not(model):
            continue
        proved += 1
        session = onnxruntime.InferenceSession(model.SerializeToString(), quiet)
        apart = np.concatenate([session.run(None, {"x": rows})[0] for rows in (x[:1], x[1:])])
        np.testing.assert_allclose(session.run(None, {"x": x})[0], apart, rtol=1e-4, atol=1e-5, err_msg=str(seed))
    assert 20 < proved < 100
