"""A masked attention is one layer, and gives what the model's own arithmetic does."""

import numpy as np
import onnx
import pytest

import camshaft
from support import parse, random, relative_error
from support.judges import assert_agrees, assert_close, check_node, one_node, session

LENGTH = 40
SHAPE = (1, 2, LENGTH, 16)
LOWEST = float(np.finfo(np.float32).min)
TRIANGLE = np.tri(LENGTH, dtype=bool)
SELECTED = "m = Where(keep, s, fill)  p = Softmax(m)"
ADDED = "b = Where(keep, zero, fill)  m = Add(s, b)  p = Softmax(m)"


def attention(masking, fill, keep=None, **weights):
    """`masking` makes p from the scores s. Without `keep`, that is an input."""
    inputs = ", ".join(f"float{list(SHAPE)} {name}" for name in "qkv")
    if keep is None:
        inputs += f", bool[{LENGTH}, {LENGTH}] keep"
    else:
        weights["keep"] = keep
    body = f"t = Transpose<perm = [0, 1, 3, 2]>(k)  s = MatMul(q, t)  {masking}  y = MatMul(p, v)"
    constants = {"fill": np.array(fill, np.float32), "zero": np.zeros((), np.float32)}
    return parse(f"({inputs}) => (float{list(SHAPE)} y) {{ {body} }}", **constants, **weights)


def operands(spread=1.0):
    return {"q": random(*SHAPE, seed=1) * spread, "k": random(*SHAPE, seed=2) * spread, "v": random(*SHAPE, seed=3)}


def whole_numbers(spread):
    """Their scores are exact in any order, however large."""
    return {name: np.round(x * 4) * np.float32(1 if name == "v" else spread) for name, x in operands().items()}


def check_fused(model, feeds):
    engine = assert_agrees(model, feeds, tolerance=1e-4)
    assert not any("softmax" in layer.kind or "matmul" in layer.kind for layer in engine.layers())
    return engine


@pytest.mark.parametrize("masking", [SELECTED, ADDED])
@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize(
    ("fill", "spread"), [(-1, 2**-3), (-1e4, 2**5), (-65504, 2**7), (-1e9, 2**14), (-1e30, 2**49), (LOWEST, 2**49)]
)
def test_scores_may_outweigh_a_finite_mask(masking, is_constant, fill, spread):
    feeds = whole_numbers(spread) | ({} if is_constant else {"keep": TRIANGLE})
    check_fused(attention(masking, fill, TRIANGLE if is_constant else None), feeds)


@pytest.mark.parametrize("masking", [SELECTED, ADDED])
@pytest.mark.parametrize("fill", [-np.inf, LOWEST])
def test_a_triangle_that_no_score_outweighs_needs_no_mask(masking, fill):
    assert "causal=1" in check_fused(attention(masking, fill, TRIANGLE), operands()).graph_text()


@pytest.mark.parametrize("bad", [np.nan, np.inf, 3e38])
@pytest.mark.parametrize("fill", [-np.inf, LOWEST, -1e9, -1e4])
def test_a_select_hides_any_key(bad, fill):
    feeds = operands() | {"keep": np.broadcast_to(np.arange(LENGTH) % 7 != 3, (LENGTH, LENGTH))}
    feeds["k"][:, :, 3::7] = bad
    assert np.isfinite(check_fused(attention(SELECTED, fill), feeds).run(feeds)["y"]).all()


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("fill", [-np.inf, LOWEST, -1e9, -1e4])
def test_a_select_hides_any_key_in_sixteen_bits(precision, fill):
    feeds = operands(0.5) | {"keep": np.broadcast_to(np.arange(LENGTH) % 7 != 3, (LENGTH, LENGTH))}
    feeds["k"][:, :, 3::7] = np.nan
    model = attention(SELECTED, fill)
    actual = camshaft.build(model, precision=precision, tune=False).run(feeds)["y"]
    assert relative_error(actual, session(model).run(None, feeds)[0]) < 1e-2


@pytest.mark.parametrize(
    "masking",
    [
        "a = Add(s, bias)  m = Where(keep, a, fill)  p = Softmax(m)",
        "a = Where(keep, s, fill)  m = Add(a, bias)  p = Softmax(m)",
        "a = Where(keep, s, fill)  m = Mul(a, half)  p = Softmax(m)",
    ],
)
@pytest.mark.parametrize("fill", [-np.inf, LOWEST, -1e4, -3])
def test_a_select_goes_with_a_bias_or_a_scale(masking, fill):
    feeds = operands() | {"keep": np.broadcast_to(np.arange(LENGTH) != 3, (LENGTH, LENGTH))}
    feeds["k"][:, :, 3] = np.nan
    model = attention(masking, fill, bias=random(LENGTH, LENGTH) * 3, half=np.array(0.5, np.float32))
    if fill <= LOWEST:
        check_fused(model, feeds)
    else:
        assert_agrees(model, feeds, tolerance=1e-4)


def test_weights_that_are_not_numbers_become_zeros_where_the_model_says_so():
    masking = "b = Where(keep, zero, fill)  m = Add(s, b)  w = Softmax(m)  n = IsNaN(w)  p = Where(n, zero, w)"
    feeds = operands() | {"keep": np.tri(LENGTH, k=-1, dtype=bool)}
    feeds["q"][0, 0, 5, 0] = np.nan
    assert not check_fused(attention(masking, -np.inf), feeds).run(feeds)["y"][0, 0, [0, 5]].any()


def test_the_boolean_mask_of_the_standard_operator_hides_any_key():
    q, k, v = operands().values()
    keep = np.broadcast_to(np.arange(LENGTH) != 3, (LENGTH, LENGTH))
    model, feeds = one_node("Attention", [q, k, v, keep], opset=23)
    (expected,) = session(model).run(None, feeds)
    k[:, :, 3] = np.nan
    assert_close(camshaft.build(model, tune=False).run(feeds)["out0"], expected)


def test_a_plan_keeps_the_mask_level():
    feeds = operands() | {"keep": np.broadcast_to(np.arange(LENGTH) != 3, (LENGTH, LENGTH))}
    feeds["k"][:, :, 3] = np.nan
    engine = camshaft.build(attention(SELECTED, -1e9), tune=False)
    assert_close(camshaft.load(engine.serialize()).run(feeds)["y"], engine.run(feeds)["y"], 0)


def two_microsoft_layers(dtype, filter_value):
    settings = {"domain": "com.microsoft", "num_heads": 2, "unidirectional": 1, "mask_filter_value": filter_value}
    nodes = [onnx.helper.make_node("Attention", [x, "w", "b", "mask"], [y], **settings) for x, y in ("xh", "hy")]
    kind = {np.float16: "float16", np.float32: "float"}[dtype]
    weights = {"w": (random(16, 48) / 4).astype(np.float16).astype(dtype), "b": np.zeros(48, dtype)}
    model = parse(f"({kind}[2, 6, 16] x, int32[2, 6] mask) => ({kind}[2, 6, 16] y) {{ }}", **weights)
    model.graph.node.extend(nodes)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


@pytest.mark.parametrize("filter_value", [-10000.0, -1e9, -3.4e38, LOWEST, -np.inf])
@pytest.mark.parametrize(("dtype", "most"), [(np.float16, 3e-3), (np.float32, 1e-3)])
def test_left_padding_spoils_no_token_of_a_microsoft_decoder(dtype, most, filter_value):
    x, mask = random(2, 6, 16).astype(np.float16), np.int32([[0, 0, 1, 1, 1, 1], [1] * 6])
    (expected,) = session(two_microsoft_layers(np.float32, filter_value)).run(None, {"x": np.float32(x), "mask": mask})
    engine = camshaft.build(two_microsoft_layers(dtype, filter_value), tune=False)
    assert relative_error(engine.run({"x": x.astype(dtype), "mask": mask})["y"], expected) < most


@pytest.mark.parametrize(("queries", "keys"), [(3, 5), (1, 5), (5, 3), (4, 4)])
@pytest.mark.parametrize("past", [0, 2])
@pytest.mark.parametrize("dynamic", [(), (1,)])
def test_unidirectional_heads_count_from_the_past(queries, keys, past, dynamic):
    inputs = [random(2, queries, 8), random(2, keys, 8, seed=1), random(2, keys, 8, seed=2)]
    if past:
        inputs += [None, None, None, random(2, 2, past, 4, seed=3), random(2, 2, past, 4, seed=4)]
    settings = {"num_heads": 2, "unidirectional": 1, "outputs": 3 if past else 1, "dynamic": dynamic}
    check_node("com.microsoft.MultiHeadAttention", *inputs, **settings)


def test_unidirectional_heads_take_a_bias_that_hides_a_whole_row():
    bias = np.tile(np.float32([-np.inf, 0, 1]), (1, 2, 3, 1))
    inputs = [*(random(1, 3, 8, seed=seed) for seed in range(3)), None, None, bias]
    assert_agrees(*one_node("com.microsoft.MultiHeadAttention", inputs, num_heads=2, unidirectional=1))
