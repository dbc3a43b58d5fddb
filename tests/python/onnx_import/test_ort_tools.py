"""Whole models that ONNX Runtime's optimisers and quantisers have rewritten."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import camshaft
from support import exported, parse, random, refusal, relative_error, saved
from support.judges import session
from support.ort_tools import (
    PRETRAINED,
    PRETRAINED_CASES,
    bert_layer,
    cut_at_roundings,
    download,
    exact_session,
    operators_of,
    rewritten,
)

# Where two engines round one value to different steps, the layers after it spread the difference.
FLOAT, QUANTISED = 1e-5, 2e-2


@pytest.fixture
def block_size():
    """What ONNX Runtime uses on this processor."""
    flags = Path("/proc/cpuinfo").read_text().split()
    return 8 if "sse2" in flags and "avx512f" not in flags else 16


@pytest.fixture
def _stated_block_size(block_size, monkeypatch):
    """For small models of random weights, which may not show it."""
    monkeypatch.setenv("CAMSHAFT_NCHWC_BLOCK", str(block_size))


def convolutions():
    body = """a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)  r = Relu(a)
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
        b = Conv<pads = [1, 1, 1, 1]>(p, w2)  sum = Add(b, p)  s = LeakyRelu<alpha = 0.2>(sum)
        d = Conv<group = 32, pads = [1, 1, 1, 1]>(s, depthwise)  c = Clip(d, zero, six)
        g = GlobalAveragePool(c)  e = Conv(g, w3)  gate = Sigmoid(e)  m = Mul(c, gate)
        both = Concat<axis = 1>(m, s)  grouped = Conv<group = 2>(both, w4)  h = HardSigmoid(grouped)
        up = Resize<mode = "nearest", coordinate_transformation_mode = "asymmetric",
            nearest_mode = "floor">(h, "", twice)
        v = AveragePool<kernel_shape = [3, 3], strides = [2, 2]>(up)  maps = Conv(v, w5)
        f = Flatten(maps)  dense = Gemm<transB = 1>(f, w6, b6)  t = Tanh(dense)  y = Softmax(t)"""
    shapes = {"w1": (32, 3, 3, 3), "w2": (32, 32, 3, 3), "depthwise": (32, 1, 3, 3), "w3": (32, 32, 1, 1)}
    shapes |= {"w4": (32, 32, 1, 1), "w5": (10, 32, 1, 1), "w6": (7, 90), "b1": (32,), "b6": (7,)}
    weights = {
        name: random(*s, seed=i) / np.float32(np.prod(s[1:])) ** 0.5 for i, (name, s) in enumerate(shapes.items())
    }
    weights |= {"zero": np.float32(0), "six": np.float32(6), "twice": np.float32([1, 1, 2, 2])}
    model = parse(f"(float[N, 3, 8, 8] x) => (float[N, 7] y, float[N, 10, 3, 3] maps) {{ {body} }}", 17, **weights)
    return model, {"x": random(2, 3, 8, 8)}


def recurrence():
    body = 'y = LSTM<hidden_size = 8, direction = "bidirectional">(x, w, r, b)'
    weights = {"w": random(2, 32, 6) / 2, "r": random(2, 32, 8, seed=1) / 2, "b": random(2, 64, seed=2)}
    return parse(f"(float[S, 1, 6] x) => (float[S, 2, 1, 8] y) {{ {body} }}", 17, **weights), {"x": random(5, 1, 6)}


def worst_error(path, feeds, judge=session, **options):
    engine = camshaft.build(path, tune=False, allow_fallback=False, **options)
    pairs = zip(engine.run(feeds).values(), judge(onnx.load(path)).run(None, feeds), strict=True)
    return max(relative_error(actual, expected) for actual, expected in pairs), engine


def tolerance_of(recipe):
    return QUANTISED if "q" in recipe or "dynamic" in recipe else FLOAT


@pytest.mark.parametrize(
    ("make", "recipe", "operators"),
    [
        (convolutions, "extended", "FusedConv FusedGemm"),
        (convolutions, "all", ""),
        (convolutions, "qoperator", "QLinearAdd QLinearMul QLinearConcat QLinearSigmoid QLinearSoftmax QGemm"),
        (convolutions, "qoperator_by_channel", "QLinearLeakyRelu QLinearAveragePool QLinearGlobalAveragePool"),
        (convolutions, "qoperator+all", "QLinearConv NhwcMaxPool"),
        (convolutions, "qdq", "DequantizeLinear"),
        (convolutions, "qdq+all", "QLinearConv"),
        (convolutions, "dynamic", "ConvInteger"),
        (convolutions, "dynamic_unsigned", "ConvInteger"),
        (bert_layer, "all", "BiasGelu"),
        (bert_layer, "transformers", "Attention EmbedLayerNormalization SkipLayerNormalization"),
        (bert_layer, "transformers+dynamic", "QAttention QEmbedLayerNormalization"),
        (bert_layer, "transformers+dynamic_unsigned", "QAttention"),
        (bert_layer, "dynamic+all", "DynamicQuantizeMatMul MatMulIntegerToFloat"),
        (bert_layer, "qoperator", "QLinearMatMul"),
        (bert_layer, "qdq+all", ""),
        (bert_layer, "bitsandbytes", "MatMulBnb4"),
        (recurrence, "dynamic", "DynamicQuantizeLSTM"),
        (recurrence, "dynamic_unsigned", "DynamicQuantizeLSTM"),
    ],
)
@pytest.mark.usefixtures("_stated_block_size")
def test_a_rewritten_model_agrees_with_onnx_runtime(make, recipe, operators, tmp_path):
    model, feeds = make()
    path = rewritten(saved(model, tmp_path / "model.onnx"), recipe, feeds, tmp_path)
    assert set(operators.split()) <= operators_of(path)
    # ONNX Runtime fails to apply its exact setting to some files that it has optimised already.
    judge = session if recipe.endswith("all") else exact_session
    assert worst_error(path, feeds, judge)[0] < tolerance_of(recipe)


@pytest.mark.parametrize(("make", "recipe"), [(convolutions, "qoperator"), (bert_layer, "transformers+dynamic")])
def test_a_quantised_model_also_builds_in_fp16(make, recipe, tmp_path):
    model, feeds = make()
    path = rewritten(saved(model, tmp_path / "model.onnx"), recipe, feeds, tmp_path)
    assert worst_error(path, feeds, precision="fp16")[0] < QUANTISED


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(
    ("product", "shape", "weights", "axis"),
    [("MatMul", (2, 3, 64), (64, 48), 1), ("Conv<pads = [1, 1, 1, 1]>", (2, 16, 5, 5), (48, 16, 3, 3), 0)],
)
def test_weights_with_zero_points_are_multiplied_as_integers(product, shape, weights, axis, dtype, tmp_path):
    w, zeros = (np.random.default_rng(0).integers(256, size=size).astype(dtype) for size in (weights, 48))
    constants = {"w": w, "zeros": zeros, "scales": random(48) ** 2, "s": np.float32(0.03), "z": dtype(70)}
    body = f"""q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
        v = DequantizeLinear<axis = {axis}>(w, scales, zeros)  y = {product}(d, v)"""
    model = parse(f"(float{list(shape)} x) => (float[{', '.join('?' * len(shape))}] y) {{ {body} }}", **constants)
    error, engine = worst_error(saved(model, tmp_path / "model.onnx"), {"x": random(*shape)})
    assert error < FLOAT
    large = [tensor for layer in engine.layers() for tensor in layer.inputs if np.prod(tensor.shape) >= w.size]
    assert {tensor.dtype for tensor in large} == {"int8"}


@pytest.mark.usefixtures("_stated_block_size")
def test_the_layout_of_the_highest_level_cancels_between_layers(tmp_path):
    source, feeds = exported.path_of("mobilenet", "torchscript"), exported.inputs_for("mobilenet", 2)
    error, engine = worst_error(rewritten(source, "all", feeds, tmp_path), feeds)
    assert error < FLOAT
    assert len(engine.layers()) <= len(camshaft.build(source, tune=False).layers()) + 1


def test_a_block_size_that_the_file_does_not_show_is_never_guessed(monkeypatch):
    x = random(1, 1, 2, 2)

    def check(filters, kept):
        body = f"c = com.microsoft.nchwc.Conv(x, w)  y = com.microsoft.nchwc.ReorderOutput<channels = {kept}>(c)"
        model = parse(f"(float[1, 1, 2, 2] x) => (float[1, {kept}, 2, 2] y) {{ {body} }}", w=random(filters, 1, 1, 1))
        y = camshaft.build(model, tune=False).run({"x": x})["y"]
        np.testing.assert_allclose(y, x * random(filters, 1, 1, 1)[:kept, 0], rtol=1e-6)

    check(8, 8)
    check(16, 8)
    with refusal("CAMSHAFT_NCHWC_BLOCK"):
        check(16, 9)
    monkeypatch.setenv("CAMSHAFT_NCHWC_BLOCK", "16")
    check(16, 9)


@pytest.mark.parametrize(
    "body",
    [
        "y = MaxPool<kernel_shape = [2, 2]>(x)",
        "c = Conv(x, w)  g = GlobalAveragePool(c)  y = Add(c, g)",
    ],
)
def test_a_block_size_is_not_asked_for_if_it_does_not_matter_or_a_reshape_names_it(body, tmp_path):
    model = parse(f"(float[1, 32, 4, 4] x) => (float[1, 32, H, W] y) {{ {body} }}", 17, w=random(32, 32, 1, 1))
    feeds = {"x": random(1, 32, 4, 4)}
    path = rewritten(saved(model, tmp_path / "model.onnx"), "all", feeds, tmp_path)
    assert "ReorderOutput" in operators_of(path)
    assert worst_error(path, feeds)[0] < FLOAT


@pytest.mark.parametrize("block", [8, 16])
@pytest.mark.parametrize("spread", [0, 0.3])
def test_filters_of_unequal_magnitudes_show_the_block_size(block, spread):
    weights = [random(64, 64, 3, 3, seed=i) * np.exp(random(64, 1, 1, 1, seed=i + 9) * spread) / 24 for i in range(4)]
    # The input channels differ too, which must count for nothing.
    weights = [w * np.exp(random(64, 1, 1, seed=20) / 2) for w in weights]

    def chain(domain, first, last, arrays):
        layers = " ".join(f"v{i + 1} = {domain}Conv<pads = [1, 1, 1, 1]>(v{i}, w{i})" for i in range(4))
        graph = f"(float[1, 64, 3, 3] x) => (float[1, 64, 3, 3] y) {{ v0 = {first}(x)  {layers}  y = {last}(v4) }}"
        return parse(graph, **{f"w{i}": w for i, w in enumerate(arrays)})

    domain, count, feeds = "com.microsoft.nchwc.", 64 // block, {"x": random(1, 64, 3, 3)}
    in_blocks = [
        w.reshape(count, block, count, block, 3, 3).transpose(0, 2, 4, 5, 3, 1).reshape(w.shape) for w in weights
    ]
    model = chain(domain, f"{domain}ReorderInput", f"{domain}ReorderOutput<channels = 64>", in_blocks)
    if spread == 0:
        with refusal("CAMSHAFT_NCHWC_BLOCK"):
            camshaft.build(model, tune=False)
    else:
        (expected,) = session(chain("", "Identity", "Identity", weights)).run(None, feeds)
        assert relative_error(camshaft.build(model, tune=False).run(feeds)["y"], expected) < FLOAT


@pytest.mark.full
@pytest.mark.parametrize(("name", "recipe"), PRETRAINED_CASES)
def test_pretrained_models_through_each_tool(name, recipe, tmp_path):
    source, feeds = PRETRAINED[name](tmp_path)
    path = rewritten(source, recipe, feeds, tmp_path)
    # Rounding differences spread through a deep quantised model, but to less than quantising itself has cost.
    cost = relative_error(session(str(path)).run(None, feeds)[0], session(str(source)).run(None, feeds)[0])
    assert worst_error(path, feeds)[0] < max(cost, 1e-4)


@pytest.mark.full
@pytest.mark.parametrize(("name", "recipe"), [case for case in PRETRAINED_CASES if tolerance_of(case[1]) == QUANTISED])
def test_quantised_models_agree_layer_by_layer_from_the_same_inputs(name, recipe, tmp_path):
    source, feeds = PRETRAINED[name](tmp_path)
    model, feeds = cut_at_roundings(onnx.load(rewritten(source, recipe, feeds, tmp_path)), feeds)
    results, shares = camshaft.build(model, tune=False, allow_fallback=False).run(feeds), []
    for (output, actual), expected in zip(results.items(), exact_session(model).run(None, feeds), strict=True):
        if expected.dtype.kind == "f":
            assert relative_error(actual, expected) < FLOAT, output
        else:
            steps = np.abs(actual.astype(int) - expected)
            assert steps.max() <= 1, output
            shares.append(steps.mean())
    # In a few layers every sum lies halfway between two steps, as when 1 is added to a value from -1 to 1.
    assert not shares or np.quantile(shares, 0.8) < 1e-3


@pytest.mark.full
def test_kokoros_quantised_file_builds():
    engine = camshaft.build(download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx"), tune=False)
    assert [output.name for output in engine.outputs] == ["waveform"]
