"""Models that compute with their inputs' dynamic sizes, judged by ONNX Runtime."""

import numpy as np
import pytest

import camshaft
from support import parse, random, refusal
from support.judges import assert_agrees, check_node

NUMBERS = {name: np.float32([value]) for name, value in {"half": 0.5, "three": 3, "factor": 0.7, "most": 9}.items()}


@pytest.mark.parametrize(
    "steps",
    [
        "r = Mul(s, factor)",  # 10 * 0.7f is 7 only once it is rounded to FP32.
        "q = Div(s, three)  r = Ceil(q)",
        "q = Mul(s, half)  r = Round(q)",
        "q = Sub(s, three)  p = Div(q, factor)  f = Floor(p)  r = Relu(f)",
        "r = Pow(s, half)",
        "q = Sqrt(s)  p = Mul(q, q)  r = Min(p, most)",
        "q = Reciprocal(s)  p = Mul(q, most)  r = Min(p, most)",
        "q = Cast<to = 11>(s)  f = Cast<to = 11>(factor)  r = Mul(q, f)",
        "small = LessOrEqual(s, most)  q = Mul(s, half)  r = Where(small, s, q)",
        "both = Concat<axis = 0>(factor, s)  p = Mul(both, both)  first, r = Split<num_outputs = 2>(p)",
    ],
)
@pytest.mark.parametrize("shapes", [None, {"x": ((0,), (8,), (60,))}], ids=["unbounded", "bounded"])
def test_sizes_worked_out_in_floating_point_need_no_read_back(steps, shapes):
    body = f"n = Shape(x)  s = Cast<to = 1>(n)  {steps}  size = Cast<to = 7>(r)  y = ConstantOfShape(size)"
    model = parse(f"(float[N] x) => (float[M] y, int64[1] size) {{ {body} }}", **NUMBERS)
    feeds = [{"x": random(n)} for n in range(61)]
    built = assert_agrees(model, *feeds, shapes=shapes)
    loaded = camshaft.load(built.serialize())
    assert loaded.capturable
    assert [loaded.run(inputs)["y"].shape for inputs in feeds] == [built.run(inputs)["y"].shape for inputs in feeds]


def test_a_float_made_from_a_size_is_also_data():
    body = (
        "n = Shape(x)  s = Cast<to = 1>(n)  r = Sqrt(s)  y = Div(x, r)  total = ReduceSum(r)  k = Cast<to = 7>(total)"
    )
    assert_agrees(parse(f"(float[N] x) => (float[N] y, int64[1] k) {{ {body} }}"), {"x": random(10)})


def test_resizing_a_dynamic_image_needs_no_read_back():
    assert check_node("Resize", random(1, 2, 10, 7), None, [1.0, 1, 0.7, 1.3], mode="linear", dynamic=(2, 3)).capturable


ROWS = """(float[N, 3] x) => (float[?, 3] y) {
    rows = SplitToSequence(x)
    count = SequenceLength(rows)
    none = SequenceEmpty()
    reversed = Loop(count, , none)
        <body = step (int64 i, bool on, seq(float[1, 3]) s) => (bool next, seq(float[1, 3]) t) {
        next = Identity(on)
        zero = Constant<value = int64 {0}>()
        row = SequenceAt(rows, i)
        t = SequenceInsert(s, row, zero) }>
    y = ConcatFromSequence<axis = 0>(reversed) }"""


def test_a_sequence_as_long_as_a_dynamic_axis_is_built_for_each_shape():
    engine = assert_agrees(
        parse(ROWS), *({"x": random(n, 3)} for n in (4, 1, 4, 7)), shapes={"x": [(1, 3), (4, 3), (8, 3)]}
    )
    x = random(5, 3)
    np.testing.assert_array_equal(camshaft.load(engine.serialize()).run({"x": x})["y"], x[::-1])
    with refusal('"x"', "axis 0", "[1, 8]"):
        engine.run({"x": random(9, 3)})


def test_branches_of_different_rank_follow_a_dynamic_size():
    text = """(float[N] x) => (float[?] y) {
        size = Size(x)  long = Greater(size, two)
        z = If(long) <then_branch = yes () => (float a) { a = ReduceSum<keepdims = 0>(x) },
                      else_branch = no () => (float[N] b) { b = Neg(x) }>
        y = Add(x, z) }"""
    assert_agrees(parse(text, two=np.array(2)), *({"x": random(n)} for n in (1, 5, 2)))


def test_a_structure_that_depends_on_large_data_is_refused_when_built():
    text = """(float[N, 2000] x) => (float[?, ?] y) {
        found = NonZero(x)  [cut] parts = SplitToSequence<axis = 1>(found)  first = SequenceAt(parts, zero)
        y = Cast<to = 1>(first) }"""
    with refusal("cut", "the length of a sequence", "depends on data"):
        camshaft.build(parse(text, zero=np.array(0)))
