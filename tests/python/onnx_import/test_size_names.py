"""A size's name is a hint: inputs that share one need agree only where the graph needs them to."""

import numpy as np
import pytest
from onnx import numpy_helper

import camshaft
from support import parse, random, refusal, relative_error, saved
from support.judges import assert_agrees, assert_close, session


def assert_agrees_when_loaded(model, *feeds, **options):
    engine = assert_agrees(model, *feeds, **options)
    loaded = camshaft.load(engine.serialize())
    for inputs in feeds:
        for actual, expected in zip(loaded.run(inputs).values(), session(model).run(None, inputs), strict=True):
            assert_close(actual, expected)
    return engine


def merged_decoder():
    """The first step projects the encoder's states, and later ones read them from the past. Both use the mask."""
    attend = "t{0} = Transpose<perm = [0, 2, 1]>({1})  s{0} = MatMul(q, t{0})  m{0} = Add(s{0}, mask)  "
    attend += "p{0} = Softmax(m{0})  y{0} = MatMul(p{0}, {1})"
    body = f"""y, present = If(use_cache) <
        then_branch = later () => (float[B, 1, 8] y1, float[B, E, 8] k1) {{
            k1 = Identity(past)  {attend.format(1, "k1")} }},
        else_branch = first () => (float[B, 1, 8] y0, float[B, E, 8] k0) {{
            k0 = MatMul(states, w)  {attend.format(0, "k0")} }}>"""
    inputs = "float[B, 1, 8] q, float[B, 1, E] mask, float[B, E, 8] states, float[B, E, 8] past, bool[1] use_cache"
    return parse(f"({inputs}) => (float[B, 1, 8] y, float[B, E, 8] present) {{ {body} }}", w=random(8, 8))


def step(states, past, use_cache):
    feeds = {
        "q": random(2, 1, 8),
        "mask": random(2, 1, 5),
        "states": random(2, states, 8),
        "past": random(2, past, 8, seed=1),
    }
    return feeds | {"use_cache": np.array([use_cache])}


@pytest.mark.parametrize("shapes", [None, {"mask": (2, 1, 5)}, {"mask": ((1, 1, 1), (2, 1, 5), (4, 1, 9))}])
def test_a_merged_decoder_takes_anything_for_what_its_branch_does_not_read(shapes):
    engine = assert_agrees_when_loaded(
        merged_decoder(), step(5, 0, False), step(5, 5, True), step(1, 5, True), shapes=shapes
    )
    assert engine.layers()
    with refusal("must agree", "3", "5"):
        engine.run(step(5, 3, True))


def test_a_merged_decoder_can_be_tuned():
    engine, feeds = camshaft.build(merged_decoder()), step(5, 0, False)
    assert_close(engine.run(feeds)["y"], session(merged_decoder()).run(None, feeds)[0])


def pair(body, result="N, 4"):
    return parse(f"(float[N, 4] x, float[N, 1] t) => (float[{result}] y) {{ {body} }}")


def rows(x, t):
    return {"x": random(x, 4), "t": random(t, 1, seed=1)}


@pytest.mark.parametrize("shapes", [None, {name: ((1, n), (2, n), (4, n)) for name, n in [("x", 4), ("t", 1)]}])
def test_sizes_of_one_name_may_broadcast(shapes):
    engine = assert_agrees_when_loaded(
        pair("y = Add(x, t)"), rows(2, 2), rows(2, 1), rows(1, 3), rows(3, 3), shapes=shapes
    )
    with refusal('"N"', '2 on axis 0 of input "x"', '3 on axis 0 of input "t"'):
        engine.run(rows(2, 3))


def test_sizes_of_one_name_may_be_unrelated():
    assert_agrees_when_loaded(pair("u = Transpose(x)  v = ReduceSum(t)  y = Add(u, v)", "4, N"), rows(2, 5), rows(3, 3))
    assert_agrees_when_loaded(parse("(float[N, N] x) => (float[N, N] y) { y = Softmax(x) }"), {"x": random(2, 5)})


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_run_with_other_sizes_keeps_the_builds_options(precision):
    model, w = pair("s = Add(x, t)  y = MatMul(s, w)"), random(4, 4)
    model.graph.initializer.append(numpy_helper.from_array(w, "w"))
    engine = camshaft.build(model, tune=False, precision=precision, samples=[rows(64, 64)])
    feeds = rows(8, 1)
    assert relative_error(camshaft.load(engine.serialize()).run(feeds)["y"], (feeds["x"] + feeds["t"]) @ w) < 0.05


def test_given_shapes_outrank_names():
    shapes = {"x": ((1, 4), (2, 4), (4, 4)), "t": (1, 1)}
    assert_agrees_when_loaded(pair("y = Add(x, t)"), rows(3, 1), shapes=shapes)


def test_a_large_plan_does_not_hold_its_model_twice(tmp_path):
    w = random(4, 1 << 17)
    model = parse("(float[N, 4] x, float[N, 1] t) => (float[N, M] y) { s = Add(x, t)  y = MatMul(s, w) }", w=w)
    for source in (model, saved(model, tmp_path / "model.onnx")):
        engine = camshaft.build(source, tune=False)
        assert_close(engine.run(rows(2, 1))["y"], session(model).run(None, rows(2, 1))[0])
    plan = engine.serialize()
    assert len(plan) < 1.5 * w.nbytes
    with refusal('"N"', "shapes"):
        camshaft.load(plan).run(rows(2, 1))


def test_a_squeeze_without_axes_also_drops_dynamic_sizes_of_one():
    model = parse("(float[N, 1, T, 3] x) => (float[N, T, 3] y) { s = Squeeze(x)  y = Relu(s) }")
    feeds = [{"x": random(n, 1, t, 3)} for n, t in [(2, 4), (1, 4), (2, 1), (1, 1), (3, 2)]]
    assert assert_agrees_when_loaded(model, *feeds).layers()
    assert_agrees_when_loaded(model, *feeds, shapes={"x": ((1, 1, 1, 3), (1, 1, 4, 3), (4, 1, 4, 3))})
