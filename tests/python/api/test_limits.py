"""A few bytes of model can ask for any amount of work. Each is refused or built quickly, under a cap on memory."""

import json
import textwrap

import numpy as np
import onnx
import pytest

from support import parse, python, saved

MOST_BYTES, MOST_CPU_SECONDS = 1 << 30, 20


def chain(step, count, first):
    """Nodes from v0 to v`count`. `step` makes {b} of {a}."""
    return first + " ".join(step.format(a=f"v{i}", b=f"v{i + 1}") for i in range(count))


def growing_size(step, count):
    body = chain(step, count, "s = Shape<end = 1>(x)  t = Shape<start = 1>(x)  v0 = Add(s, t) ")
    return parse(f"(float[N, M] x) => (float[K] y) {{ {body} y = ConstantOfShape(v{count}) }}", c=np.array([3]))


def doubling_functions(depth):
    functions = " ".join(
        f'<domain: "f", opset_import: ["": 21, "f": 1]> f{i} (a) => (c) {{ b = {inner}(a)  c = {inner}(b) }}'
        for i in range(depth)
        for inner in [f"f.f{i - 1}" if i else "Identity"]
    )
    header = '<ir_version: 10, opset_import: ["": 21, "f": 1]>'
    return onnx.parser.parse_model(f"{header} g (float[2] x) => (float[2] y) {{ y = f.f{depth - 1}(x) }} {functions}")


def recursive_function():
    function = '<domain: "f", opset_import: ["f": 1]> again (a) => (b) { b = f.again(a) }'
    header = '<ir_version: 10, opset_import: ["": 21, "f": 1]>'
    return onnx.parser.parse_model(f"{header} g (float[2] x) => (float[2] y) {{ y = f.again(x) }} {function}")


def weights_that_claim(*shape, sparse=False):
    model = parse("(float[1] x) => (float[N] y) { y = Add(x, w) }")
    values = onnx.numpy_helper.from_array(np.float32([1]), "w")
    if sparse:
        indices = onnx.numpy_helper.from_array(np.array([0]))
        model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, shape))
    else:
        values.dims[:] = shape
        model.graph.initializer.append(values)
    return model


def with_x(body, output="float[N]", **weights):
    return parse(f"(float[1] x) => ({output} y) {{ {body} }}", **{k: np.array(v) for k, v in weights.items()})


MANY_CONSTANTS = " ".join(
    f"a{i} = Constant<value_float = {i}.5>()  b{i} = Add(r, a{i})  v{i + 1} = Mul(v{i}, b{i})" for i in range(400)
)
RAMP = "i = Range(zero, n, one)  r = Cast<to = 1>(i) "

# What the refusal must say. None where the model is sound and must build, with that work left for run time.
CASES = {
    "rank": (lambda: with_x("y = Reshape(x, s)", s=[1] * 13), "12"),
    "elements": (lambda: with_x("y = Expand(x, s)", s=[2**39] * 3), "too"),
    "claimed weights": (lambda: weights_that_claim(2**36), '"w"'),
    "sparse weights": (lambda: weights_that_claim(2**36, sparse=True), "too large to make dense"),
    "recursion": (recursive_function, "nest"),
    "doubling functions": (lambda: doubling_functions(30), "500000"),
    "a wide formula": (lambda: growing_size("{b}_ = Add({a}, c) {b} = Mul({a}, {b}_)", 40), None),
    "a deep formula": (lambda: growing_size("{b}_ = Div({a}, t) {b} = Add({b}_, s)", 1000), None),
    "a pool's window": (
        lambda: parse(
            "(float[1, 1, H, W] x) => (float[1, 1, A, B] y) { y = MaxPool<kernel_shape = [99999, 99999]>(x) }"
        ),
        "window",
    ),
    "a huge constant": (lambda: with_x(RAMP + "s = Sin(r)  y = Add(x, s)", zero=0, n=2**33, one=1), None),
    "many constants": (
        lambda: with_x(RAMP + f"v0 = Identity(x) {MANY_CONSTANTS} y = Identity(v400)", zero=0, n=2**20, one=1),
        None,
    ),
    "axes from a huge constant": (
        lambda: with_x("i = Range(zero, n, one)  a = ReduceMin(i)  y = Squeeze(x, a)", "float", zero=0, n=2**33, one=1),
        "too large to make",
    ),
}


@pytest.mark.parametrize(("model", "words"), CASES.values(), ids=CASES)
def test_a_small_model_cannot_take_much_time_or_memory(tmp_path, model, words):
    code = f"""
        import json, resource, sys, camshaft
        held = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (held + {MOST_BYTES},) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, ({MOST_CPU_SECONDS},) * 2)
        try:
            camshaft.build(sys.argv[1], device="cpu", threads=2, tune=False)
            print("null")
        except camshaft.Error as error:
            print(json.dumps(str(error).replace(sys.argv[1], "")))
    """
    message = json.loads(python("-c", textwrap.dedent(code), saved(model(), tmp_path / "model.onnx")).stdout)
    if words is None:
        assert message is None
    else:
        assert words in message and "out of host memory" not in message
