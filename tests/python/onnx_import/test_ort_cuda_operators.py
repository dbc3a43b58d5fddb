"""What ONNX Runtime's tools write for its CUDA provider. The judges are the models that they were written from, as run
by its CPU provider, and PyTorch."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F

import camshaft
from support import parse, random, refusal, saved
from support.judges import assert_close, check_node, one_node, run_node, session
from support.ort_tools import bert_layer, operators_of, rewritten

MS, T = "com.microsoft.", torch.from_numpy


def ort_node(operator, *inputs, **settings):
    model, feeds = one_node(operator, list(inputs), **settings)
    return session(model).run(None, feeds)


def quantised_bert_layer():
    """With Q/DQ nodes where the optimiser's INT8 fusions look for them."""

    def stepped(x, scale):
        constants[f"{x}_scale"] = np.float32(scale)
        return f"{x}_q = QuantizeLinear({x}_real, {x}_scale, zero)  {x} = DequantizeLinear({x}_q, {x}_scale, zero)"

    def dense(y, x, name, columns=32):
        seed = len(constants)
        constants[f"w{name}"] = np.random.default_rng(seed).integers(-127, 128, (32, columns), np.int8)
        constants[f"s{name}"] = (1 + random(columns, seed=seed) ** 2) / 900
        constants[f"z{name}"], constants[f"b{name}"] = np.zeros(columns, np.int8), random(columns, seed=seed + 1) / 4
        weights = f"d{name} = DequantizeLinear<axis = 1>(w{name}, s{name}, z{name})"
        return f"{weights}  m{name} = MatMul({x}, d{name})  {y} = Add(m{name}, b{name})"

    constants = {"zero": np.int8(0), "gamma": random(32), "beta": random(32, seed=1)}
    constants |= {n: np.float32(v) for n, v in {"one": 1, "hidden": -10000, "root": 4}.items()}
    constants |= {
        n: np.int64(v) for n, v in {"split": [0, 0, 2, 16], "merge": [0, 0, 32], "l1": [1], "l2": [2]}.items()
    }
    heads = " ".join(
        f"{dense(f'{n}_real', 'h', n)}  {stepped(n, 0.04)}  "
        f"{n}2 = Reshape({n}, split)  {n}3 = Transpose<perm = {p}>({n}2)"
        for n, p in {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}.items()
    )
    body = f"""{stepped("h", 0.03)}  {heads}
        m0 = Unsqueeze(mask, l1)  m1 = Unsqueeze(m0, l2)  m2 = Cast<to = 1>(m1)  m3 = Sub(one, m2)  m = Mul(m3, hidden)
        s_real = MatMul(q3, k3)  {stepped("s", 0.2)}  s1 = Div(s, root)  s2 = Add(s1, m)
        p_real = Softmax<axis = 3>(s2)  {stepped("p", 1 / 127)}  c_real = MatMul(p, v3)  {stepped("c", 0.03)}
        c1 = Transpose<perm = [0, 2, 1, 3]>(c)  c2 = Reshape(c1, merge)  {dense("o1", "c2", "o")}
        o_real = Add(o1, h)  {stepped("o", 0.05)}  n_real = LayerNormalization(o, gamma, beta)  {stepped("n", 0.05)}
        {dense("f_real", "n", "f", 48)}  {stepped("f", 0.05)}  y_real = com.microsoft.Gelu(f)  {stepped("y", 0.04)}"""
    model = parse(f"(float[N, S, 32] h_real, int64[N, S] mask) => (float[N, S, 48] y) {{ {body} }}", 17, **constants)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model, {"h_real": random(2, 6, 32), "mask": np.int64([[1] * 6, [1] * 4 + [0] * 2])}


def test_a_model_fused_into_ordered_operators(tmp_path):
    from onnxruntime.transformers.onnx_model_bert import (
        BertOnnxModel,
        FusionQOrderedGelu,
        FusionQOrderedLayerNormalization,
    )

    model, feeds = quantised_bert_layer()
    (expected,) = session(model).run(None, feeds)
    fused = BertOnnxModel(model, 2, 32)
    for fusion in FusionQOrderedLayerNormalization(fused), FusionQOrderedGelu(fused), fused.qordered_attention_fusion:
        fusion.apply()
    fused.fuse_qordered_mamtul()
    path = saved(fused.model, tmp_path / "fused.onnx")
    assert {f"QOrdered{name}" for name in ("Attention", "Gelu", "LayerNormalization", "MatMul")} <= operators_of(path)
    engine = camshaft.build(path, tune=False, allow_fallback=False)
    y = engine.run(feeds)["y"]
    # A tie may round the other way, and the layers after it then move by a step.
    assert np.abs(y - expected).max() < 0.041
    assert (y == expected).mean() > 0.97


def test_quantising_into_columns_and_back():
    x, scale = random(2, 3, 4), np.float32(0.02)
    (steps,) = run_node(MS + "QuantizeWithOrder", x, scale, order_input=1, order_output=0)
    wanted = np.round(x / scale).clip(-128, 127)
    assert_close(steps, np.int8(wanted).transpose(0, 2, 1).reshape(2, 3, 4))
    assert_close(
        run_node(MS + "DequantizeWithOrder", steps, scale, order_input=0, order_output=1, to=1)[0], wanted * scale
    )
    with refusal("order_output", "COL32"):
        run_node(MS + "QuantizeWithOrder", x, scale, order_input=1, order_output=2)


def test_a_model_in_packing_mode(tmp_path):
    model, feeds = bert_layer()
    padded = rewritten(saved(model, tmp_path / "model.onnx"), "transformers", feeds, tmp_path)
    packed = rewritten(padded, "packing", feeds, tmp_path)
    assert {"RemovePadding", "PackedAttention", "RestorePadding"} <= operators_of(packed)
    engine = camshaft.build(packed, tune=False, allow_fallback=False)
    for lengths in [6, 4], [1, 5]:
        feeds["mask"] = np.int64(np.arange(6) < np.c_[lengths])
        is_token = feeds["mask"] > 0
        assert_close(engine.run(feeds)["y"][is_token], session(str(padded)).run(None, feeds)[0][is_token])


LENGTHS = np.int32([1, 0, 4, 2])
IS_TOKEN = np.arange(4) < LENGTHS[:, None]
OFFSETS = np.int32([0, 1, 1, 5, 7])
PLACES = np.int32(np.argsort(~IS_TOKEN, None, stable=True)).reshape(4, 4)


def test_removing_and_restoring_padding():
    x = random(4, 4, 8)
    results = run_node(MS + "RemovePadding", x, LENGTHS, outputs=4)
    for actual, expected in zip(results, [x[IS_TOKEN], PLACES, OFFSETS, np.int32([4])], strict=True):
        assert_close(actual, expected, 0)
    assert_close(run_node(MS + "RestorePadding", x[IS_TOKEN], PLACES)[0], x * IS_TOKEN[..., None], 0)


@pytest.mark.parametrize("interleaved", [False, True])
def test_packed_multi_head_attention(interleaved):
    qkv, bias, added = random(3, 4, 4, 16), random(48, seed=1), random(4, 2, 4, 4, seed=2)
    (expected,) = ort_node(MS + "MultiHeadAttention", *qkv, bias, np.int32(IS_TOKEN), added, num_heads=2)
    packed = qkv[:, IS_TOKEN]
    packed[2, 0] = np.nan  # The first sequence's, which must reach no other.
    given = [packed.reshape(3, 7, 2, 8).transpose(1, 2, 0, 3).copy(), None, None] if interleaved else packed
    (y,) = run_node(MS + "PackedMultiHeadAttention", *given, bias, PLACES, OFFSETS, added, num_heads=2)
    assert np.isnan(y[0]).all()
    assert_close(y[1:], expected[IS_TOKEN][1:])


@pytest.mark.parametrize("packed", [False, True])
def test_gated_relative_position_bias(packed):
    query, bias, table = random(4, 4, 16), random(16, seed=1), random(1, 2, 4, 4, seed=2)
    w, b, factor = random(8, 6, seed=3), random(6, seed=4), random(1, 2, 1, 1, seed=5)
    terms = T((query + bias).reshape(4, 4, 2, 8).transpose(0, 2, 1, 3) @ w + b)
    u, r = terms.view(4, 2, 4, 2, 3).sum(-1).sigmoid().chunk(2, -1)
    inputs = [query[IS_TOKEN] if packed else query, bias, table, w, b, factor, *[PLACES] * packed]
    (y,) = run_node(MS + "GatedRelativePositionBias", *inputs, num_heads=2)
    expected = ((u * (r * T(factor) - 1) + 2) * T(table)).numpy()
    assert_close(y.transpose(0, 2, 1, 3)[IS_TOKEN], expected.transpose(0, 2, 1, 3)[IS_TOKEN])


def test_attention_with_a_rotary_embedding_and_a_shared_buffer():
    x, w, bias, past = random(2, 1, 16), random(16, 48, seed=1) / 4, random(48, seed=2), random(2, 2, 2, 6, 8, seed=3)
    q, k, v = T(x @ w + bias).view(2, 1, 3, 2, 8).permute(2, 0, 3, 1, 4)
    angles = (3 * 1e4 ** -(torch.arange(4) / 4)).repeat(2)
    q, k = (t * angles.cos() + torch.cat([-t[..., 4:], t[..., :4]], -1) * angles.sin() for t in (q, k))
    present = past.copy()
    present[:, :, :, 3:4] = torch.stack([k, v])
    expected = F.scaled_dot_product_attention(q, *T(present[:, :, :, :4])).numpy().reshape(2, 1, 16)
    for operator in "Attention", "DecoderMaskedSelfAttention":
        settings = {"outputs": 2, "num_heads": 2, "do_rotary": 1, "past_present_share_buffer": 1}
        results = run_node(MS + operator, x, w, bias, np.ones((2, 6), np.int32), past, None, np.int32([3]), **settings)
        assert_close(results[0], expected)
        assert_close(results[1], present)


def test_decoder_masked_multi_head_attention():
    (q, k, v), (keys, values), bias = random(3, 2, 1, 16), random(2, 2, 2, 6, 8, seed=1), random(48, seed=2)
    mask, name = np.int32([[1, 1, 1, 1], [0, 1, 1, 1]]), MS + "DecoderMaskedMultiHeadAttention"
    filled = [keys[:, :, :3].copy(), values[:, :, :3].copy()]
    expected = ort_node(MS + "MultiHeadAttention", q, k, v, bias, mask, None, *filled, outputs=3, num_heads=2)
    later = [mask, None, keys, values, np.int32([3]), None, None, bias]
    for first in [q, k, v], [np.concatenate([q, k, v], -1), None, None]:
        y, *present = run_node(name, *first, *later, outputs=3, num_heads=2, past_present_share_buffer=1)
        assert_close(y, expected[0])
        assert_close(np.stack(present)[:, :, :, :4], np.stack(expected[1:]))
    check_node(name, q, keys, values, num_heads=2)


def test_grouped_attention_with_the_norms_of_its_heads_fused_in():
    def normal(x, scale, epsilon):
        return F.rms_norm(T(x).unflatten(-1, (-1, 8)), [8], T(scale), epsilon).flatten(-2).numpy()

    q, (k, v), (q_scale, k_scale) = random(1, 3, 32), random(2, 1, 3, 16, seed=1), random(2, 8, seed=2)
    later, settings = [None, None, np.int32([2]), np.int32(3)], {"outputs": 3, "num_heads": 4, "kv_num_heads": 2}
    name, epsilons = MS + "GroupQueryAttention", {"qk_norm_epsilon": 0.1, "k_norm_epsilon": 0.3}
    expected = ort_node(name, normal(q, q_scale, 0.1), normal(k, k_scale, 0.3), v, *later, **settings)
    results = run_node(name, q, k, v, *later, *[None] * 7, q_scale, k_scale, **settings, **epsilons)
    for actual, wanted in zip(results, expected, strict=True):
        assert_close(actual, wanted)


@pytest.mark.full
def test_longformer_attention():
    from transformers.models.longformer.modeling_longformer import LongformerConfig, LongformerSelfAttention

    torch.manual_seed(0)
    layer = LongformerSelfAttention(
        LongformerConfig(attention_window=[4], hidden_size=16, num_attention_heads=2), 0
    ).eval()
    parts = [getattr(layer, name + kind) for kind in ("", "_global") for name in ("query", "key", "value")]
    w, b = (np.stack([getattr(p, name).detach().numpy().T for p in parts]) for name in ("weight", "bias"))
    x, flags, mask = random(2, 8, 16), np.zeros((2, 8), np.int32), np.zeros((2, 8), np.float32)
    flags[0, 0] = flags[1, 0] = flags[1, 4] = 1
    mask[1, 6:] = -10000
    expected = layer(
        T(x),
        T(mask + 10000 * flags).float(),
        is_index_masked=T(mask < 0),
        is_index_global_attn=T(flags > 0),
        is_global_attn=True,
    )[0]
    merged = [np.hstack(w[:3]), b[:3].ravel(), mask, np.hstack(w[3:]), b[3:].ravel()]
    stacked = [w[:3], b[[0, 1, 2, 4, 5]].ravel(), mask, w[3:], b[3]]
    for inputs in merged, stacked:
        assert_close(
            run_node(MS + "LongformerAttention", x, *inputs, flags, window=2, num_heads=2)[0], expected.detach().numpy()
        )

    def projection(w, b):
        return np.int8(np.round(w / 0.002)).T.copy().reshape(16, 48), np.float32(0.002), b / np.float32(0.02)

    step, orders = np.float32(0.02), {"order_input": 1, "order_output": 1, "order_weight": 0, "order_global_weight": 0}
    inputs = [np.int8(np.round(x / 0.03)), np.float32(0.03), *projection(*merged[:2]), step, step, np.float16(mask)]
    inputs += [*projection(*merged[3:]), step, flags, step]
    (y,) = run_node(MS + "QOrderedLongformerAttention", *inputs, window=2, num_heads=2, **orders)
    assert np.abs(y * step - expected.detach().numpy()).max() < 2 * step


@pytest.mark.parametrize(
    ("operator", "others", "attributes"),
    [
        ("Conv", [random(6, 4, 3, 2), random(6)], {"strides": [2, 1]}),
        ("ConvTranspose", [random(4, 2, 2, 2)], {"strides": [2, 2]}),
        ("BatchNormalization", list(random(4, 4) ** 2), {}),
        ("MaxPool", [], {"kernel_shape": [2, 3]}),
        ("GlobalAveragePool", [], {}),
        ("DepthToSpace", [], {"blocksize": 2, "mode": "CRD"}),
        ("GridSample", [random(2, 3, 3, 2)], {}),
    ],
)
def test_the_channels_last_domain(operator, others, attributes):
    x = random(2, 4, 5, 6)
    (y,) = run_node(f"com.ms.internal.nhwc.{operator}", x.transpose(0, 2, 3, 1).copy(), *others, **attributes)
    assert_close(y.transpose(0, 3, 1, 2), ort_node(operator, x, *others, **attributes)[0])


def test_other_fused_maths():
    a, b = random(3, 4), random(4, 5, seed=1)
    assert_close(run_node(MS + "FusedMatMulActivation", a, b, activation="Softmax")[0], T(a @ b).softmax(1).numpy())
    assert_close(run_node(MS + "FusedMatMulActivation", a, b, activation="Relu", alpha=2.0)[0], (2 * a @ b).clip(0))
    angles, (q, q_turned, k, k_turned) = random(2, 3, 8), random(4, 2, 2, 3, 8, seed=1)
    results = run_node(MS + "GemmaRotaryEmbedding", angles, q, q_turned, k, k_turned, outputs=2)
    cosine, sine = np.cos(angles)[:, None], np.sin(angles)[:, None]
    assert_close(np.stack(results), np.stack([q * cosine + q_turned * sine, k * cosine + k_turned * sine]))
