"""Small models that other engines have answered wrongly, or refused. NumPy gives the right answers."""

import numpy as np
import pytest

import camshaft
from support import parse, refusal

COMBINE = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def check(model, inputs, *expected):
    for actual, wanted in zip(camshaft.build(model).run(inputs).values(), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


def scalar(value, dtype=np.float32):
    return np.array(value, dtype)


def test_a_fused_clip_keeps_its_upper_bound():
    text = "(float[2, 3] x) => (float[2, 4] y) { p = MatMul(x, w)  q = Add(p, b)  y = Clip(q, low, high) }"
    w, x = np.full((3, 4), 2, np.float32), np.float32([[1, 2, 3], [-1, -2, -3]])
    model = parse(text, 13, w=w, b=np.zeros(4, np.float32), low=scalar(0), high=scalar(6))
    check(model, {"x": x}, np.clip(x @ w, 0, 6))


def test_clip_passes_nan_on():
    x = np.float32([np.nan, -2, 0.5, 3])
    model = parse("(float[4] x) => (float[4] y) { y = Clip(x, low, high) }", 17, low=scalar(-1), high=scalar(1))
    check(model, {"x": x}, np.clip(x, -1, 1))


@pytest.mark.parametrize("reduction", COMBINE)
def test_scatter_elements_honours_its_reduction(reduction):
    node = f'y = ScatterElements<axis = 2, reduction = "{reduction}">(x, i, u)'
    model = parse(f"(float[1, 1, 4] x, int64[1, 1, 3] i, float[1, 1, 3] u) => (float[1, 1, 4] y) {{ {node} }}", 18)
    inputs = {"x": np.ones((1, 1, 4), np.float32), "i": np.array([[[1, 1, 3]]]), "u": np.float32([[[10, 20, 30]]])}
    expected = inputs["x"].copy()
    COMBINE[reduction].at(expected[0, 0], [1, 1, 3], [10, 20, 30])
    check(model, inputs, expected)


def scatter_nd(reduction):
    node = f'y = ScatterND<reduction = "{reduction}">(x, i, u)'
    return parse(f"(float[4] x, int64[N, 1] i, float[N] u) => (float[4] y) {{ {node} }}", 18)


@pytest.mark.parametrize("reduction", COMBINE)
def test_scatter_nd_honours_its_reduction(reduction):
    inputs = {"x": np.float32([5, 5, 5, 5]), "i": np.array([[0], [2], [2]]), "u": np.float32([1, 9, 7])}
    expected = inputs["x"].copy()
    COMBINE[reduction].at(expected, [0, 2, 2], [1, 9, 7])
    check(scatter_nd(reduction), inputs, expected)


def test_the_default_reduction_may_be_written_out():
    inputs = {"x": np.float32([1, 2, 3, 4]), "i": np.array([[1], [3]]), "u": np.float32([9, 8])}
    check(scatter_nd("none"), inputs, np.float32([1, 9, 3, 8]))


def test_channels_are_interleaved_into_a_constant():
    x, expected = np.arange(1, 13, dtype=np.float32).reshape(1, 2, 2, 3), np.zeros((1, 4, 2, 3), np.float32)
    positions = np.moveaxis(np.indices(expected.shape), 0, -1)
    text = "(float[1, 2, 2, 3] x) => (float[1, 4, 2, 3] y) { a = ScatterND(base, even, x)  y = ScatterND(a, odd, z) }"
    model = parse(text, 16, base=expected, even=positions[:, 0::2], odd=positions[:, 1::2], z=0 * x)
    expected[:, 0::2] = x
    check(model, {"x": x}, expected)


def test_an_index_out_of_range_is_an_error():
    engine = camshaft.build(parse("(float[3, 2] x, int64[2] i) => (float[2, 2] y) { [pick] y = Gather(x, i) }"))
    x = np.arange(1, 7, dtype=np.float32).reshape(3, 2)
    for index in (5, 3, -4):
        with refusal("pick", f"index {index}", "3"):
            engine.run({"x": x, "i": np.array([0, index])})
    np.testing.assert_array_equal(engine.run({"x": x, "i": np.array([0, -1])})["y"], x[[0, -1]])


@pytest.mark.parametrize("k", [4096, 5000])
def test_top_k_of_any_k(k):
    x = np.random.default_rng(0).permutation(5000).astype(np.float32)[None]
    model = parse("(float[1, 5000] x) => (float[1, K] v, int64[1, K] i) { v, i = TopK(x, k) }", 17, k=np.array([k]))
    check(model, {"x": x}, -np.sort(-x)[:, :k], np.argsort(-x)[:, :k])


def test_two_running_sums_keep_their_own_axes():
    text = "(float[4, 2] x) => (float[4, 2] a, float[4, 2] b) { a = CumSum(x, first)  b = CumSum(x, second) }"
    x = np.arange(8, dtype=np.float32).reshape(4, 2)
    check(parse(text, 14, first=np.array(0), second=np.array(1)), {"x": x}, x.cumsum(0), x.cumsum(1))


@pytest.mark.parametrize("batch", [1, 4])
def test_a_known_condition_allows_branches_of_different_rank(batch):
    text = """(float[N, 1, 2, 3] x) => (float[N, 2, 3] y) {
        shape = Shape(x)  size = Gather(shape, one)  single = Equal(size, one)
        y = If(single) <then_branch = yes () => (float[N, 2, 3] a) { a = Squeeze<axes = [1]>(x) },
                        else_branch = no () => (float[N, 1, 2, 3] b) { b = Identity(x) }> }"""
    x = np.arange(6 * batch, dtype=np.float32).reshape(batch, 1, 2, 3)
    check(parse(text, 11, one=np.array(1)), {"x": x}, x.squeeze(1))


def test_a_quantised_table_may_have_a_zero_point():
    text = "(int64[3] i) => (float[3, 1] y) { rows = Gather(table, i)  y = DequantizeLinear(rows, scale, zero) }"
    model = parse(text, 13, table=np.uint8([[0], [128], [255]]), scale=scalar(0.5), zero=scalar(128, np.uint8))
    check(model, {"i": np.array([2, 0, 1])}, np.float32([[63.5], [-64], [0]]))


def test_a_mask_selects_some_elements_or_none():
    text = "(float[2, 3] x, bool[2, 3] m) => (float[N] y) { a = NonZero(m)  b = Transpose(a)  y = GatherND(x, b) }"
    engine, x = camshaft.build(parse(text, 13)), np.arange(1, 7, dtype=np.float32).reshape(2, 3)
    for mask in (np.bool_([[1, 0, 1], [0, 0, 1]]), np.zeros((2, 3), bool)):
        np.testing.assert_array_equal(engine.run({"x": x, "m": mask})["y"], x[mask], strict=True)
