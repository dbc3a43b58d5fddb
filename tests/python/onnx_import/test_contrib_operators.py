"""Single operators from outside the standard: ONNX Runtime's and ModelOpt's."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper

import camshaft
from support import parse, random, refusal
from support.judges import assert_agrees, assert_close, check_node, one_node, run_node, session

MS = "com.microsoft."


def steps(*shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape).astype(dtype)


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize("auto_pad", ["VALID", "SAME_UPPER", "SAME_LOWER"])
def test_in_pooling_auto_pad_outranks_pads(operator, auto_pad):
    check_node(operator, random(1, 2, 6, 5), kernel_shape=[3, 2], strides=[2, 1], pads=[1, 1, 1, 1], auto_pad=auto_pad)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("ImageScaler", [], {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("Affine", [], {"alpha": 2.0, "beta": 0.5}),
        ("ScaledTanh", [], {"alpha": 2.0, "beta": 0.5}),
        ("ParametricSoftplus", [], {"alpha": 2.0, "beta": 0.5}),
        ("Scale", [], {"scale": 3.0}),
        ("Crop", [], {"border": [1, 2, 0, 1]}),
        ("Crop", [], {"border": [1, 2, 0, 0], "scale": [2, 3]}),
        ("DynamicSlice", [[1], [3], [2]], {}),
    ],
)
def test_operators_that_the_standard_dropped(operator, inputs, attributes):
    check_node(operator, random(2, 3, 5, 4), *inputs, opset=9, **attributes)


X, ROWS = random(2, 4, 5, 5), random(2, 3, 16)
CACHES = [random(9, 4, seed=1), random(9, 4, seed=2)]


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        (
            "FusedConv",
            [X, random(4, 4, 1, 1), random(4), X + 1],
            {"activation": "Clip", "activation_params": [0.0, 1.5]},
        ),
        ("FusedConv", [X, random(3, 4, 2, 2)], {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]}),
        ("FusedGemm", [random(3, 4), random(4, 5)], {"activation": "LeakyRelu", "activation_alpha": 0.3, "alpha": 2.0}),
        (
            "FusedGemm",
            [random(3, 4), random(4, 5), random(5)],
            {"activation": "Selu", "activation_alpha": 1.5, "activation_gamma": 2.0},
        ),
        ("RotaryEmbedding", [ROWS, np.int64([2]), *CACHES], {}),
        ("RotaryEmbedding", [ROWS, np.int64([[0, 4, 2], [8, 1, 1]]), *CACHES], {"interleaved": 1, "scale": 2.0}),
        ("RotaryEmbedding", [ROWS, np.int64([0]), *CACHES], {"num_heads": 1, "rotary_embedding_dim": 8}),
        ("RotaryEmbedding", [random(2, 2, 3, 8), np.int64([1]), *CACHES], {}),
        ("ScaledSiLU", [ROWS], {"alpha": 0.5}),
        ("GatedAdd", [ROWS, ROWS + 1, random(2, 3, 1)], {}),
        ("GatedRMSNorm", [ROWS / 300, random(8), ROWS + 1], {}),
        ("CausalConvWithState", [random(2, 4, 5), random(4, 1, 3)], {"outputs": 2}),
        ("GridSample", [X, random(2, 3, 3, 2)], {"mode": "bilinear"}),
        ("Trilu", [X], {"upper": 0}),
        ("MatMulNBits", [ROWS, steps(5, 1, 16), random(5)], {"bits": 8, "K": 16, "N": 5, "block_size": 16}),
        ("DynamicQuantizeMatMul", [ROWS, steps(16, 5), random(5), steps(5, seed=1), random(5)], {}),
    ],
)
def test_an_operator_agrees_with_onnx_runtime(operator, inputs, attributes):
    check_node(MS + operator, *inputs, **attributes)


def test_a_quantised_gemm_of_unsigned_and_signed_bytes():
    def gemm(weights, zero_point):
        inputs = [steps(4, 3), [0.1], np.uint8(9), weights, np.float32(0.2), zero_point]
        return one_node(MS + "QGemm", inputs, transA=1, alpha=2.0)

    weights = steps(4, 5, dtype=np.int8)
    model, feeds = gemm(weights, np.int8(0))
    (actual,) = camshaft.build(model, tune=False, allow_fallback=False).run(feeds).values()
    # Without VNNI, ONNX Runtime's products with signed weights saturate at 16 bits, and its setting against that
    # reaches only constant weights. So it gets the same values as unsigned bytes.
    model, feeds = gemm(weights.view(np.uint8) ^ np.uint8(128), np.uint8(128))
    assert_close(actual, session(model).run(None, feeds)[0])


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("operator", ["QLinearAdd", "QLinearMul", "QLinearWhere", "QLinearSoftmax", "QLinearSigmoid"])
def test_quantised_maths_is_within_a_step(operator, dtype):
    a, b = (
        [steps(3, 4, 5, dtype=dtype), np.float32(0.03), dtype(7)],
        [steps(5, dtype=dtype), np.float32(0.02), dtype(90)],
    )
    result = [np.float32(1 / 256 if operator in ("QLinearSoftmax", "QLinearSigmoid") else 0.07), dtype(3)]
    inputs = {"QLinearWhere": [random(4, 5) > 0, *a, *b], "QLinearSoftmax": a, "QLinearSigmoid": a}.get(operator, a + b)
    model, feeds = one_node(MS + operator, inputs + result)
    if operator == "QLinearSoftmax":
        model.graph.node[0].attribute.extend([helper.make_attribute("opset", 11), helper.make_attribute("axis", 1)])
    (actual,), (expected,) = camshaft.build(model, tune=False).run(feeds).values(), session(model).run(None, feeds)
    assert actual.dtype == expected.dtype
    assert np.abs(actual.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("groups", [1, 2])
def test_an_integer_convolution_with_both_zero_points(groups):
    check_node(
        "ConvInteger",
        steps(1, 4, 5, 5),
        steps(6, 4 // groups, 3, 3),
        np.uint8(200),
        np.uint8(17),
        group=groups,
        pads=[1] * 4,
    )


def multi_head(**more):
    q, k, v = (random(4, 1, 16, seed=seed) for seed in range(3))
    later = {
        "bias": None,
        "mask": None,
        "added": None,
        "keys": None,
        "values": None,
        "length": None,
        "beams": None,
    } | more
    return [q, k, v, *later.values()]


PAST = {"keys": random(4, 2, 5, 8, seed=3), "values": random(4, 2, 5, 8, seed=4)}


def test_multi_head_attention_gives_its_scores():
    inputs = multi_head(added=random(1, 2, 1, 6), **PAST)[:8]
    model, feeds = one_node(MS + "MultiHeadAttention", inputs, outputs=4, num_heads=2)
    model.graph.output[3].type.tensor_type.elem_type = TensorProto.FLOAT
    assert_agrees(model, feeds)


@pytest.mark.parametrize("beams", [None, np.random.default_rng(0).integers(2, size=(2, 2, 5), dtype=np.int32)])
def test_multi_head_attention_with_caches_of_a_fixed_size(beams):
    inputs = multi_head(length=np.int32([3]), beams=beams, **PAST)
    y, keys, values = run_node(MS + "MultiHeadAttention", *inputs, outputs=3, num_heads=2)
    rows = np.arange(4)[:, None] if beams is None else np.arange(4)[:, None] // 2 * 2 + beams.reshape(4, 5)[:, :3]
    filled = {name: cache[rows, :, np.arange(3)].transpose(0, 2, 1, 3) for name, cache in PAST.items()}
    model, feeds = one_node(MS + "MultiHeadAttention", multi_head(**filled)[:8], outputs=3, num_heads=2)
    expected = session(model).run(None, feeds)
    assert_close(y, expected[0])
    for actual, cache, grown in zip((keys, values), PAST.values(), expected[1:], strict=True):
        assert_close(actual, np.concatenate([cache[:, :, :3], grown[:, :, 3:], cache[:, :, 4:]], 2))


# ONNX Runtime has these only for CUDA, so PyTorch judges them.
def test_channels_last_convolution_and_group_norm():
    x, skip, w, bias = random(2, 5, 5, 4), random(2, 4, seed=1), random(6, 3, 3, 4), random(6)
    gamma, beta, shift = (random(4, seed=seed) for seed in (2, 3, 4))

    def planar(array):
        return torch.from_numpy(array).permute(0, 3, 1, 2)

    (y,) = run_node(MS + "NhwcConv", x, w, bias, strides=[2, 2])
    assert_close(planar(y).numpy(), F.conv2d(planar(x), planar(w), torch.from_numpy(bias), 2).numpy())
    y, total = run_node(MS + "SkipGroupNorm", x, gamma, beta, skip, shift, outputs=2, groups=2, activation=1)
    assert_close(total, x + shift + skip[:, None, None])
    normal = F.group_norm(planar(total), 2, torch.from_numpy(gamma), torch.from_numpy(beta))
    assert_close(planar(y).numpy(), F.silu(normal).numpy())
    (y,) = run_node(MS + "GroupNorm", planar(total).numpy(), gamma, beta, groups=2, activation=0, channels_last=0)
    assert_close(y, normal.numpy())


def test_fused_maths_for_cuda():
    x, bias, w = torch.from_numpy(ROWS), torch.from_numpy(random(16, seed=1)), torch.from_numpy(random(16, 16) / 4)
    gate, up = x[..., :8].clamp(max=1), x[..., 8:].clamp(-1, 1)
    for operator, inputs, attributes, expected in [
        ("BiasAdd", [x, bias, x * 2], {}, x * 3 + bias),
        ("BiasDropout", [x, bias, x * 2], {}, x * 3 + bias),
        ("BiasSoftmax", [x, x[:, :1]], {"axis": 2, "is_inner_broadcast": 1}, (x + x[:, :1]).softmax(2)),
        ("GatedAdd", [x, x * 2, x, w[:, :1]], {}, x + x * 2 * (x @ w[:, :1]).sigmoid()),
        ("GemmFastGelu", [x, w, bias], {}, F.gelu(x @ w + bias, approximate="tanh")),
        ("SwiGLU", [x], {"limit": 1.0, "activation_beta": 1.0}, F.silu(gate) * (up + 1)),
    ]:
        assert_close(run_node(MS + operator, *(t.numpy() for t in inputs), **attributes)[0], expected.numpy())


@pytest.mark.full
@pytest.mark.parametrize("bidirectional", [0, 1])
def test_relative_position_bias(bidirectional):
    from transformers.models.t5.modeling_t5 import T5Attention

    table, place = random(32, 3), torch.arange(150)
    buckets = T5Attention._relative_position_bucket(place - place[:, None], bidirectional)
    by_columns = np.ascontiguousarray(table.T).reshape(32, 3)
    settings = {"max_distance": 128, "is_bidirectional": bidirectional}
    (y,) = run_node(MS + "RelativePositionBias", by_columns, [150], [150], **settings)
    assert_close(y, table[buckets].transpose(2, 0, 1)[None])


@pytest.mark.parametrize(("kind", "expected"), [("FP8", [0.5, 0.5625, -9, 224]), ("INT4", [0.5, 0.5, -4, 3.5])])
def test_modelopts_quantisers(kind, expected):
    body = f"q = trt.TRT_{kind}QuantizeLinear(x, s)  y = trt.TRT_{kind}DequantizeLinear(q, s)"
    engine = camshaft.build(parse(f"(float[4] x) => (float[4] y) {{ {body} }}", 17, s=np.float32(0.5)), tune=False)
    assert engine.run({"x": np.float32([0.5, 0.54, -9.4, 1000])})["y"].tolist() == expected


def test_fp8_weights_may_be_stored_as_bytes():
    bits = torch.tensor([1.5, -448]).to(torch.float8_e4m3fn).view(torch.uint8).numpy()
    assert run_node("trt.TRT_FP8DequantizeLinear", bits, [0.5])[0].tolist() == [0.75, -224]


@pytest.mark.parametrize(
    ("operator", "attributes", "words"),
    [
        ("ai.onnx.ml.TreeEnsembleRegressor", {}, "camshaft.ort.register()"),
        *(
            (MS + name, {}, "camshaft.Generator")
            for name in ("BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch")
        ),
        (MS + "PagedAttention", {}, "GroupQueryAttention"),
        ("vllm.ort.ext.PagedAttention", {}, "camshaft.Generator"),
        (MS + "DynamicTimeWarping", {}, "camshaft.ort.register()"),
        (MS + "MatMulNBits", {"bits": 3, "N": 1, "K": 1}, "2, 4 or 8 bits, but not 3"),
    ],
)
def test_what_is_left_is_refused_by_name(operator, attributes, words):
    with refusal(operator, words):
        run_node(operator, ROWS, **attributes)


def test_many_nodes_of_a_few_unknown_operators_take_a_line_each():
    body = " ".join(f"v{i + 1} = other.Op{i % 3}(v{i})" for i in range(182))
    with refusal("182 nodes", "Op0", "Op1", "Op2") as caught:
        camshaft.build(parse(f"(float[2] v0) => (float[2] v182) {{ {body} }}"))
    assert len(str(caught.value).splitlines()) == 4
