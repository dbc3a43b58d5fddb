"""An FP16 build with no samples tries made-up inputs. That is quick, small and harmless, whatever the model."""

import json

import numpy as np
import onnxruntime
import pytest

import camshaft
from support import parse, python, random, refusal, relative_error, saved

LOUD = random(8, 8) * 30_000
QUIET = random(8, 8, seed=1) / 30_000
PLAIN = random(8, 8, seed=2) / 3


def test_a_plugin_does_not_run_and_the_layers_after_it_are_measured():
    calls = []

    def copy(inputs, outputs, _stream):
        calls.append(1)
        outputs[0][...] = inputs[0]

    graph = camshaft.Graph()
    x = graph.input("x", "float32", (4, 8))
    copied = camshaft.Plugin("Counted", copy)(x @ graph.constant(PLAIN))
    graph.output("y", abs(copied @ graph.constant(LOUD)) @ graph.constant(QUIET))
    engine = camshaft.build(graph, precision="fp16", device="cpu", tune=False)
    assert not calls
    feed = random(4, 8)
    assert relative_error(engine.run({"x": feed})["y"], abs(feed @ PLAIN @ LOUD) @ QUIET) < 1e-2
    feed[0, 0] = np.nan
    assert np.isnan(engine.run({"x": feed})["y"][0]).all()
    feed[0, 0] = 1e6
    with refusal('input "x"'):
        engine.run({"x": feed})


BODY = "step (int64 i, bool go, float[M, 8] a) => (bool again, float[K, 8] b)"
# Each makes h, of a size or by a course that depends on data.
DATA_DEPENDENT = {
    "NonZero": "c = ReduceSum<keepdims = 0>(x, one)  p = Greater(c, nought)  h = Compress<axis = 0>(x, p)",
    "TopK": "k = Sub(count, one)  h, where = TopK<axis = 0>(x, k)",
    "Range": "n = Squeeze(count)  i = Range(zero, n, unit)  h = Gather(x, i)",
    "Tile": "times = Concat<axis = 0>(count, one)  h = Tile(x, times)",
    "a division of sizes": """less = Sub(count, one)  s = Shape<end = 1>(x)  end = Div(s, less)
        h = Slice(x, first, end, first)""",
    "Unique": "h = Unique<axis = 0>(x)",
    "If": """n = Squeeze(count)  c = Greater(n, unit)
        h = If(c) <then_branch = a () => (float[A, 8] t) { big = MatMul(x, loud)  p = Relu(big)  t = MatMul(p, quiet) },
                   else_branch = b () => (float[B, 8] e) { e = Concat<axis = 0>(x, x) }>""",
    "a loop that grows": f"""n = Squeeze(count)  on = Constant<value = bool {{1}}>()
        h = Loop(n, on, x) <body = {BODY} {{
            again = Identity(go)  m = MatMul(a, plain)  b = Concat<axis = 0>(a, m) }}>""",
    "a loop that made-up inputs would never end": f"""on = Constant<value = bool {{1}}>()  n = Squeeze(count)
        h = Loop("", on, x) <body = {BODY} {{
            next = Add(i, two)  same = Equal(next, n)  again = Not(same)  b = MatMul(a, plain) }}>""",
}


@pytest.mark.parametrize("kind", DATA_DEPENDENT)
def test_overflow_from_weights_is_found_after_what_depends_on_data(kind):
    body = f"{DATA_DEPENDENT[kind]}  l = MatMul(h, loud)  r = Relu(l)  y = MatMul(r, quiet)"
    integers = {"one": [1], "first": [0], "zero": 0, "unit": 1, "two": 2}
    weights = {name: np.array(value) for name, value in integers.items()}
    weights |= {"loud": LOUD, "quiet": QUIET, "plain": PLAIN, "nought": np.array(0, np.float32)}
    model = parse(f"(float[N, 8] x, int64[1] count) => (float[R, 8] y) {{ {body} }}", **weights)
    feed = {"x": random(6, 8), "count": np.array([3])}
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0]
    y = camshaft.build(model, precision="fp16", tune=False).run(feed)["y"]
    assert relative_error(y, expected) < 2e-2


IMAGE = "float[1, 8, 16384, 16384] x"
# At their declared sizes each needs gigabytes, or hours.
HUGE = {
    "a product of two inputs": ("float[64, 262144] x, float[262144, 65536] z", "y = MatMul(x, z)"),
    "weights that are an input": ("float[1, 16384, 8, 8] x, float[16384, 16384, 3, 3] z", "y = Conv(x, z)"),
    "a huge pool": (IMAGE, "c = Conv(x, w)  y = MaxPool<kernel_shape = [4096, 4096]>(c)"),
    "a wide pool": (IMAGE, "c = Conv(x, w)  y = MaxPool<kernel_shape = [601, 601]>(c)"),
    "a wide dilation": (IMAGE, "y = Conv<dilations = [8000, 8000]>(x, w)"),
    "wide padding": ("float[1, 8, 8, 8] x", "y = Conv<pads = [1400, 1400, 1400, 1400]>(x, w)"),
}
MEASURE = """
import json, resource, sys, camshaft
def peak(precision):
    for path in sys.argv[1:]:
        camshaft.build(path, precision=precision, device="cpu", tune=False)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
print(json.dumps([peak("bf16"), peak("fp16")]))
"""


def test_huge_declared_sizes_take_little_memory(tmp_path):
    paths = []
    for number, (inputs, body) in enumerate(HUGE.values()):
        result = "float[A, B]" if "MatMul" in body else "float[A, B, C, D]"
        model = parse(f"({inputs}) => ({result} y) {{ {body} }}", w=random(8, 8, 3, 3))
        paths.append(saved(model, tmp_path / f"{number}.onnx"))
    without_made_up_inputs, with_them = json.loads(python("-c", MEASURE, *paths).stdout)
    assert with_them - without_made_up_inputs < 100 << 20
