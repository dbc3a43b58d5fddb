"""Sub-graphs, functions, sequences, and inputs that decide a model's structure."""

import numpy as np
import onnx

import camshaft
from support import parse, random, refusal
from support.judges import assert_agrees


def test_branches_capture_values_and_may_differ_in_size():
    model = parse("""(bool test, float[N] x, float[N] z) => (float[M] y) {
        chosen = If(test) <
            then_branch = yes () => (float[?] a) { a = Concat<axis = 0>(x, x) },
            else_branch = no () => (float[?] b) { b = Sub(z, x) }>
        y = Neg(chosen) }""")
    assert_agrees(model, *({"test": t, "x": random(n), "z": random(n, seed=1)} for t in (True, False) for n in (3, 1)))


def test_a_loop_grows_what_it_carries_and_stops_on_its_data():
    model = parse(
        """(int64 most, float[N] x, float limit) => (float[M] y, float[T] totals) {
        go = Constant<value = bool {1}>()
        y, totals = Loop(most, go, x) <body = step (int64 i, bool on, float[?] v) => (bool next, float[?] w, float t) {
            w = Concat<axis = 0>(v, x)
            t = ReduceL1<keepdims = 0>(w)
            next = Less(t, limit) }> }"""
    )
    cases = [(9, 8), (2, 100), (0, 100)]
    assert_agrees(model, *({"most": m, "x": np.float32([1, 2]), "limit": np.float32(limit)} for m, limit in cases))


def test_a_branch_inside_a_loop_reads_the_outermost_graph():
    model = parse("""(float[N] x, float[N] z) => (float[N] y) {
        five = Constant<value = int64 {5}>()
        two = Constant<value = int64 {2}>()
        y = Loop(five, , x) <body = step (int64 i, bool on, float[N] v) => (bool next, float[N] w) {
            next = Identity(on)
            early = Less(i, two)
            w = If(early) <then_branch = yes () => (float[N] a) { a = Add(v, z) },
                           else_branch = no () => (float[N] b) { b = Mul(v, x) }> }> }""")
    assert_agrees(model, *({"x": random(n), "z": random(n, seed=1)} for n in (4, 1)))


def test_scan_along_any_axis_in_either_direction():
    model = parse("""(float[2] start, float[2, T] x) => (float[2] last, float[2, T] all) {
        last, all = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
            scan_output_axes = [1], scan_output_directions = [1],
            body = step (float[2] s, float[2] v) => (float[2] next, float[2] out) {
                next = Sub(v, s)  out = Mul(next, v) }> }""")
    assert_agrees(model, *({"start": random(2), "x": random(2, n, seed=1)} for n in (5, 1)))


def test_the_first_scan_has_a_batch_and_a_length_for_each_sample():
    text = """(int64[B] lengths, float[B, 2] start, float[B, T, 2] x) => (float[B, 2] last, float[B, T, 2] all) {
        last, all = Scan(lengths, start, x) <num_scan_inputs = 1, directions = [1],
            body = step (float[2] s, float[2] v) => (float[2] next, float[2] out) {
                next = Sub(v, s)  out = Mul(next, v) }> }"""
    assert_agrees(parse(text, 8), {"lengths": [4, 1, 3], "start": random(3, 2), "x": random(3, 4, 2, seed=1)})


def test_sequences_of_known_length():
    model = parse("""(float[N, 3] x, int64 which) => (float[N, 4] y, float[N] picked) {
        three = Constant<value = int64 {3}>()
        columns = SplitToSequence<axis = 1, keepdims = 0>(x)
        picked = SequenceAt(columns, which)
        fewer = SequenceErase(columns)
        one = SequenceErase(fewer)
        more = Loop(three, , one) <body = step (int64 i, bool on, seq(float[N]) s) => (bool next, seq(float[N]) t) {
            next = Identity(on)
            column = SequenceAt(columns, i)
            negated = Neg(column)
            t = SequenceInsert(s, negated, i) }>
        y = ConcatFromSequence<axis = 1, new_axis = 1>(more) }""")
    assert_agrees(model, *({"x": random(n, 3), "which": which} for n, which in ((2, 0), (5, -1))))


def with_functions(graph, functions):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    text = f'<ir_version: 10, opset_import: ["": 21, "local": 1]> main {graph}'
    return onnx.parser.parse_model(text + "".join(f"\n{header} {function}" for function in functions))


def test_functions_pass_on_their_attributes():
    model = with_functions(
        "(float[N] x) => (float[N] y) { a = local.Outer<slope = 0.5>(x)  y = local.Inner(a) }",
        [
            "Inner <alpha: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }",
            "Outer <slope> (x) => (y) { a = Neg(x)  y = local.Inner<alpha: float = @slope>(a) }",
        ],
    )
    assert camshaft.build(model).run({"x": np.float32([8, -8])})["y"].tolist() == [-1, 8]


def test_a_function_that_calls_itself_is_refused():
    model = with_functions("(float[N] x) => (float[N] y) { y = local.F(x) }", ["F (x) => (y) { y = local.F(x) }"])
    with refusal("nest more than"):
        camshaft.build(model)


def test_axes_may_be_run_time_inputs():
    model = parse("(float[N, 3, 4] x, int64[1] axes) => (float[?, ?] y) { y = ReduceSum<keepdims = 0>(x, axes) }")
    engine = assert_agrees(model, *({"x": random(n, 3, 4), "axes": [axis]} for n in (2, 5) for axis in (0, -1, 1, 0)))
    with refusal("ReduceSum", "axis 7"):
        engine.run({"x": random(2, 3, 4), "axes": np.array([7])})


def test_a_squeeze_of_a_dynamic_size_is_checked_when_it_runs():
    model = parse(
        """(float[N] x) => (float y) {
        size = Size(x)
        one = Constant<value = int64 {1}>()
        single = Equal(size, one)
        [maybe] y = If(single) <then_branch = yes () => (float a) { a = Squeeze<axes = [0]>(x) },
                                else_branch = no () => (float[N] b) { b = Identity(x) }> }""",
        opset=11,
    )
    engine = camshaft.build(model)
    assert engine.run({"x": np.float32([7])})["y"].tolist() == 7
    with refusal("maybe", "differ in rank"):
        engine.run({"x": random(2)})
