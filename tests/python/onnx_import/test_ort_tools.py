"""Whole models that ONNX Runtime's optimisers and quantisers have rewritten."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import camshaft
from support import exported, networks, parse, random, relative_error, saved
from support.judges import session
from support.ort_tools import operators_of, rewritten

# Where two engines round one value to different steps, the layers after it spread the difference.
FLOAT, QUANTISED = 1e-5, 2e-2


@pytest.fixture(autouse=True)
def _block_size(monkeypatch):
    """What ONNX Runtime uses on this processor."""
    flags = Path("/proc/cpuinfo").read_text().split()
    monkeypatch.setenv("CAMSHAFT_NCHWC_BLOCK", "8" if "sse2" in flags and "avx512f" not in flags else "16")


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


def attention():
    """A BERT layer in the form that the transformer optimiser looks for."""
    heads = "\n".join(
        f"{n}0 = MatMul(h, w{n})  {n}1 = Add({n}0, b{n})  {n}2 = Reshape({n}1, split)  "
        f"{n} = Transpose<perm = {order}>({n}2)"
        for n, order in {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}.items()
    )
    body = f"""e = Gather(words, ids)  size = Shape(ids)  length = Gather(size, i1)  end = Unsqueeze(length, l0)
        places = Slice(counting, l0, end, l1, l1)  p = Gather(positions, places)  t = Gather(types, segments)
        e1 = Add(e, t)  e2 = Add(e1, p)  h = LayerNormalization(e2, gamma, beta)
        m0 = Unsqueeze(mask, l1)  m1 = Unsqueeze(m0, l2)  m2 = Cast<to = 1>(m1)  m3 = Sub(one, m2)  m = Mul(m3, hidden)
        {heads}
        s0 = MatMul(q, k)  s1 = Div(s0, root)  s2 = Add(s1, m)  s = Softmax<axis = 3>(s2)  c0 = MatMul(s, v)
        c1 = Transpose<perm = [0, 2, 1, 3]>(c0)  c = Reshape(c1, merge)  o0 = MatMul(c, wo)  o1 = Add(o0, bo)
        o2 = Add(o1, h)  o = LayerNormalization(o2, gamma, beta)
        f0 = MatMul(o, wf)  f1 = Add(f0, bf)  g0 = Div(f1, root2)  g1 = Erf(g0)  g2 = Add(g1, one)  g3 = Mul(f1, g2)
        y = Mul(g3, half)"""
    weights = {f"w{n}": random(32, 32, seed=i) / 6 for i, n in enumerate("qkvof")}
    weights |= {n: random(32, seed=i) for i, n in enumerate(["bq", "bk", "bv", "bo", "bf", "gamma", "beta"], 5)}
    weights |= {"words": random(20, 32, seed=20), "positions": random(16, 32, seed=21), "types": random(2, 32, seed=22)}
    reals = {"one": 1, "hidden": -10000, "root": 4, "root2": 2**0.5, "half": 0.5}
    wholes = {
        "split": [0, 0, 2, 16],
        "merge": [0, 0, 32],
        "i1": 1,
        "l0": [0],
        "l1": [1],
        "l2": [2],
        "counting": [range(16)],
    }
    weights |= {n: np.float32(v) for n, v in reals.items()} | {n: np.int64(v) for n, v in wholes.items()}
    inputs = "int64[N, S] ids, int64[N, S] segments, int64[N, S] mask"
    ids = np.random.default_rng(0).integers(20, size=(2, 6))
    feeds = {"ids": ids, "segments": ids % 2, "mask": np.int64([[1] * 6, [1] * 4 + [0] * 2])}
    return parse(f"({inputs}) => (float[N, S, 32] y) {{ {body} }}", 17, **weights), feeds


def recurrence():
    body = 'y = LSTM<hidden_size = 8, direction = "bidirectional">(x, w, r, b)'
    weights = {"w": random(2, 32, 6) / 2, "r": random(2, 32, 8, seed=1) / 2, "b": random(2, 64, seed=2)}
    return parse(f"(float[S, 1, 6] x) => (float[S, 2, 1, 8] y) {{ {body} }}", 17, **weights), {"x": random(5, 1, 6)}


def worst_error(path, feeds, **options):
    engine = camshaft.build(path, tune=False, allow_fallback=False, **options)
    pairs = zip(engine.run(feeds).values(), session(str(path)).run(None, feeds), strict=True)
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
        (attention, "all", "BiasGelu"),
        (attention, "transformers", "Attention EmbedLayerNormalization SkipLayerNormalization"),
        (attention, "transformers+dynamic", "QAttention QEmbedLayerNormalization"),
        (attention, "transformers+dynamic_unsigned", "QAttention"),
        (attention, "dynamic+all", "DynamicQuantizeMatMul MatMulIntegerToFloat"),
        (attention, "qoperator", "QLinearMatMul"),
        (attention, "qdq+all", ""),
        (recurrence, "dynamic", "DynamicQuantizeLSTM"),
        (recurrence, "dynamic_unsigned", "DynamicQuantizeLSTM"),
    ],
)
def test_a_rewritten_model_agrees_with_onnx_runtime(make, recipe, operators, tmp_path):
    model, feeds = make()
    path = rewritten(saved(model, tmp_path / "model.onnx"), recipe, feeds, tmp_path)
    assert set(operators.split()) <= operators_of(path)
    assert worst_error(path, feeds)[0] < tolerance_of(recipe)


@pytest.mark.parametrize(("make", "recipe"), [(convolutions, "qoperator"), (attention, "transformers+dynamic")])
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


def test_the_layout_of_the_highest_level_cancels_between_layers(tmp_path):
    source, feeds = exported.path_of("mobilenet", "torchscript"), exported.inputs_for("mobilenet", 2)
    error, engine = worst_error(rewritten(source, "all", feeds, tmp_path), feeds)
    assert error < FLOAT
    assert len(engine.layers()) <= len(camshaft.build(source, tune=False).layers()) + 1


def test_a_block_size_that_the_file_does_not_show_is_never_guessed(monkeypatch):
    body = "c = com.microsoft.nchwc.Conv(x, w)  y = com.microsoft.nchwc.ReorderOutput<channels = 8>(c)"
    x = random(1, 1, 2, 2)

    def check(filters):
        model = parse(f"(float[1, 1, 2, 2] x) => (float[1, 8, 2, 2] y) {{ {body} }}", w=random(filters, 1, 1, 1))
        y = camshaft.build(model, tune=False).run({"x": x})["y"]
        np.testing.assert_allclose(y, x * random(filters, 1, 1, 1)[:8, 0], rtol=1e-6)

    check(16)
    monkeypatch.delenv("CAMSHAFT_NCHWC_BLOCK")
    check(8)
    with pytest.raises(camshaft.Error, match="CAMSHAFT_NCHWC_BLOCK"):
        check(16)


def download(repository, name):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name))


def pretrained_resnet18(folder):
    from safetensors.numpy import load_file
    from skimage.data import chelsea

    model = networks.resnet18(load_file(download("timm/resnet18.a1_in1k", "model.safetensors")))
    image = (chelsea()[38:262, 113:337].transpose(2, 0, 1)[None] / 255 - 0.45) / 0.225
    return saved(model, folder / "resnet18.onnx"), {model.graph.input[0].name: np.ascontiguousarray(image, np.float32)}


def pretrained_minilm(folder):
    ids = np.random.default_rng(0).integers(1000, 30000, (1, 128))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return saved(onnx.load(download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")), folder / "minilm.onnx"), feeds


RECIPES = ["basic", "extended", "all", "qoperator", "qoperator+all", "qdq", "qdq+all", "dynamic", "dynamic+all"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("make", "recipe"),
    [
        *((pretrained_resnet18, recipe) for recipe in RECIPES),
        *((pretrained_minilm, recipe) for recipe in [*RECIPES, "transformers", "transformers+dynamic"]),
    ],
)
def test_pretrained_models_through_each_tool(make, recipe, tmp_path):
    source, feeds = make(tmp_path)
    path = rewritten(source, recipe, feeds, tmp_path)
    # Rounding differences spread through a deep quantised model, but to less than quantising itself has cost.
    cost = relative_error(session(str(path)).run(None, feeds)[0], session(str(source)).run(None, feeds)[0])
    assert worst_error(path, feeds)[0] < max(cost, 1e-4)


@pytest.mark.full
def test_kokoros_quantised_file_builds():
    engine = camshaft.build(download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx"), tune=False)
    assert [output.name for output in engine.outputs] == ["waveform"]
