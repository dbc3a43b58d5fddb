"""FP16 and BF16 on graphs that they would spoil, with no samples unless a test gives some."""

import numpy as np
import onnx
import pytest

import camshaft
from support import ROOT, needs_gpu, parse, random, relative_error
from support.judges import session

f32 = np.float32


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


def error(model, inputs, device, precision="fp16", **options):
    """The worst over the outputs, against ONNX Runtime."""
    engine = camshaft.build(model, precision=precision, device=device, tune=False, **options)
    pairs = zip(engine.run(inputs).values(), session(model).run(None, inputs), strict=True)
    return np.max([relative_error(*pair) for pair in pairs])


def product_types(model, **options):
    """By the second factor, since a layer may convert its first as it reads it."""
    layers = camshaft.build(model, precision="fp16", tune=False, **options).layers()
    products = (each for each in layers if any(kind in each.kind for kind in ("matmul", "conv", "attention")))
    # A chain lists the inputs of the maths before its product first.
    return [each.inputs[-1 if each.kind == "pointwise+matmul" else 1].dtype for each in products]


def spectrum(tail):
    """A windowed Fourier transform, its power and a bank of filters, followed by `tail`."""
    angles = 2 * np.pi * np.outer(np.arange(64), np.arange(256)) / 256
    waves = np.concatenate([np.cos(angles), np.sin(angles)]) * np.hanning(256)
    bank = np.maximum(0, 1 - np.abs(np.arange(64)[:, None] - 4 * np.arange(16)) / 4)
    body = f"""c = Conv<strides = [128]>(x, waves)  t = Transpose<perm = [0, 2, 1]>(c)
               re, im = Split<axis = 2, num_outputs = 2>(t)  a = Mul(re, re)  b = Pow(im, two)  power = Add(a, b)
               mel = MatMul(power, bank)  {tail}"""
    weights = {"waves": f32(waves[:, None]), "bank": f32(bank), "two": f32(2), "floor": f32(1e-10)}
    return parse(f"(float[1, 1, N] x) => (float[1, T, 16] y) {{ {body} }}", w=random(16, 16) / 4, **weights)


@pytest.mark.parametrize("loudness", [1e-4, 8, 32767])
@pytest.mark.parametrize("tail", ["m = Max(mel, floor)  y = Log(m)", "y = Sqrt(mel)", "y = Identity(mel)"])
def test_a_spectrum_of_any_loudness(tail, loudness, device):
    wave = f32(loudness * np.sign(np.sin(np.arange(2048) * 0.13 + 0.1)))
    assert error(spectrum(tail), {"x": wave[None, None]}, device) < 2e-3


def test_the_network_after_a_front_end_stays_narrow():
    model = spectrum("m = Max(mel, floor)  l = Log(m)  y = MatMul(l, w)")
    assert product_types(model) == ["float32", "float32", "float16"]


@pytest.mark.parametrize(
    "tail",
    ["y = Log(h)", "y = Mul(h, gain)", "y = MatMul(h, loud)", "y = LayerNormalization<epsilon = 1e-20>(h, ones)"],
)
@pytest.mark.parametrize("mixed", [False, True])
def test_samples_show_underflow(tail, mixed, device):
    weights = {"w": np.abs(random(16, 16)), "loud": random(16, 16) * 1e3, "gain": f32(1e8), "ones": np.ones(16, f32)}
    model = parse(f"(float[N, 16] x) => (float[N, 16] y) {{ h = MatMul(x, w)  {tail} }}", **weights)
    faint = np.abs(random(4, 16)) * f32(1e-8)
    samples = [{"x": np.concatenate([faint, faint * f32(1e8)]) if mixed else faint}]
    assert error(model, {"x": faint}, device, samples=samples) < 1e-3


@pytest.mark.parametrize(
    "scaling",
    [
        "s = Add(span, tiny)  n = Div(d, s)",
        "s = Max(span, tiny)  n = Div(d, s)",
        "s = Add(span, tiny)  r = Reciprocal(s)  n = Mul(d, r)",
        "s = Add(span, tiny)  r = Pow(s, minus_one)  n = Mul(d, r)",
        "s = Add(span, tiny)  r = Sqrt(s)  n = Div(d, r)",
    ],
)
def test_a_guarded_divisor_keeps_its_guard(scaling, device):
    body = f"""h = MatMul(x, w)  low = ReduceMin<axes = [1]>(h)  high = ReduceMax<axes = [1]>(h)
               d = Sub(h, low)  span = Sub(high, low)  {scaling}  y = MatMul(n, w)"""
    weights = {"w": random(16, 16), "tiny": f32(1e-8), "minus_one": f32(-1)}
    model = parse(f"(float[2, 16] x) => (float[2, 16] y) {{ {body} }}", 13, **weights)
    assert error(model, {"x": random(2, 16) * f32([[0], [1]])}, device) < 2e-3
    assert product_types(model) == ["float16"] * 2


@pytest.mark.parametrize(("precision", "bound"), [("fp16", 2e-3), ("bf16", 1e-2)])
@pytest.mark.parametrize(
    "angles",
    [
        "a = MatMul(t, rates)",
        "a = Gemm(t, rates, rates)",
        "a = Mul(t, rates)",
        "u = MatMul(t, rates)  a = MatMul(u, mix)",
        "u = MatMul(t, rates)  a = Mod<fmod = 1>(u, turn)",
    ],
)
def test_angles_keep_their_digits(angles, precision, bound, device):
    body = f"{angles}  s = Sin(a)  c = Cos(a)  e = Concat<axis = 1>(s, c)  y = MatMul(e, w)"
    rates = f32(1e-4 ** (np.arange(16) / 16))[None]
    weights = {"rates": rates, "mix": random(16, 16) / 4, "w": random(32, 8), "turn": f32(2 * np.pi)}
    model = parse(f"(float[N, 1] t) => (float[N, 8] y) {{ {body} }}", **weights)
    assert error(model, {"t": f32([[937.3], [12.5], [501.7]])}, device, precision) < bound
    assert product_types(model)[-1] == "float16"


@pytest.mark.parametrize(("precision", "bound"), [("fp16", 2e-3), ("bf16", 2e-2)])
@pytest.mark.parametrize(
    "masking",
    [
        "m = Add(s, mask)",
        "m = Add(s, fixed)",
        "u = Neg(mask)  m = Sub(s, u)",
        "a = Add(mask, s)  m = Mul(a, half)",
    ],
)
def test_a_mask_does_not_swallow_its_scores(masking, precision, bound, device):
    body = f"t = Transpose(k)  s = MatMul(q, t)  {masking}  p = Softmax(m)  y = MatMul(p, k)"
    mask = np.zeros((8, 8), f32)
    mask[2], mask[:, 5] = -1e4, -1e4
    ports = "(float[8, 4] q, float[8, 4] k, float[8, 8] mask) => (float[8, 4] y, float[8, 8] p)"
    model = parse(f"{ports} {{ {body} }}", fixed=mask, half=f32(0.5))
    assert error(model, {"q": random(8, 4), "k": random(8, 4, seed=1), "mask": mask}, device, precision) < bound
    assert product_types(model) == ["float16"] * 2


@pytest.mark.parametrize(
    "head", ["p = Softmax(h)  y = Log(p)", "p = Sigmoid(h)  y = Log(p)", "r = Relu(h)  p = Add(r, one)  y = Log(p)"]
)
def test_a_harmless_logarithm_widens_no_product(head, device):
    model = parse(
        f"(float[4, 16] x) => (float[4, 16] y) {{ h = MatMul(x, w)  {head} }}", w=random(16, 16) * 2, one=f32(1)
    )
    assert product_types(model) == ["float16"]
    if "Sigmoid" not in head:
        assert error(model, {"x": random(4, 16)}, device) < 2e-3


LOUD = {"w": random(32, 32) / 6, "up": random(32, 32, seed=1) * 1e4, "down": random(32, 32, seed=2) / 1e3}
LOUD_LAYERS = "a = MatMul({}, w)  b = MatMul(a, up)  c = Relu(b)  d = MatMul(c, down)  {} = Tanh(d)"


@pytest.mark.parametrize("shape", ["N, T", "3, 40", "4096, 512"])
def test_overflow_that_weights_cause_is_found_behind_a_lookup(shape, device):
    body = f"""e = Gather(table, ids)  m = Cast<to = 1>(mask)  u = Unsqueeze(m, last)  x = Mul(e, u)
               {LOUD_LAYERS.format("x", "t")}  y = MatMul(t, w)"""
    ports = f"(int64[{shape}] ids, bool[{shape}] mask) => (float[{shape}, 32] y)"
    model = parse(f"{ports} {{ {body} }}", table=random(50, 32) * 2, last=np.int64([2]), **LOUD)
    assert product_types(model) == ["float16", "float16", "float32", "float16"]
    if "4096" not in shape:
        ids = np.arange(120).reshape(3, 40) % 50
        assert error(model, {"ids": ids, "mask": ids > 3}, device) < 2e-2


@pytest.mark.parametrize("shape", ["N, 3, H, W", "256, 3, 1024, 1024"])
def test_overflow_that_weights_cause_is_found_in_images_of_any_size(shape):
    body = """s = Conv<strides = [2, 2]>(x, stem)  p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(s)
              r = Resize(p, , scales)  g = GlobalAveragePool(r)  f = Flatten(g)  """
    weights = {"stem": random(32, 3, 3, 3) / 3, "scales": f32([1, 1, 2, 2]), **LOUD}
    model = parse(f"(float[{shape}] x) => (float[N, 32] y) {{ {body} {LOUD_LAYERS.format('f', 'y')} }}", **weights)
    assert product_types(model) == ["float16", "float16", "float16", "float32"]


@pytest.mark.parametrize("with_samples", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        f"""y = If(go) <then_branch = a () => (float[4, 32] p) {{ p = Relu(x) }},
                        else_branch = b () => (float[4, 32] q) {{ {LOUD_LAYERS.format("x", "q")} }}>""",
        f"""y = Loop(trips, , x) <body = b (int64 i, bool on, float[4, 32] h) => (bool more, float[4, 32] q) {{
                more = Identity(on)  {LOUD_LAYERS.format("h", "q")} }}>""",
    ],
    ids=["if", "loop"],
)
def test_overflow_that_weights_cause_is_found_in_control_flow(body, with_samples):
    model = parse(f"(float[4, 32] x, bool go, int64 trips) => (float[4, 32] y) {{ {body} }}", **LOUD)
    inputs = {"x": random(4, 32) * 2, "go": np.array(False), "trips": np.array(1)}
    assert error(model, inputs, "cpu", **({"samples": [inputs]} if with_samples else {})) < 2e-2


@pytest.mark.parametrize(
    "start",
    [
        """x = Loop(endless, , v) <body = b (int64 i, bool on, float[4, 32] h) => (bool more, float[4, 32] q) {
               more = Identity(on)  q = Neg(h) }>""",
        "i = Sub(n, far)  x = Gather(v, i)",
        "k = Greater(v, nought)  z = NonZero(k)  r = Gather(z, first)  x = Gather(v, r)",
        "s = Concat<axis = 0>(n, width)  o = ConstantOfShape(s)  e = ReduceSum(o)  x = Add(v, e)",
        "l = Sub(nought, v)  g = Log(l)  k = IsNaN(g)  x = Where(k, v, g)",
    ],
    ids=["endless", "bad index", "data-dependent size", "size from an input", "nan"],
)
def test_made_up_inputs_get_past_anything(start):
    weights = {"endless": np.int64(2**62), "far": np.int64(1000), "nought": f32(0), "first": np.int64(0), **LOUD}
    body = f"{start}  {LOUD_LAYERS.format('x', 'y')}"
    model = parse(f"(float[4, 32] v, int64[1] n) => (float[M, 32] y) {{ {body} }}", width=np.int64([32]), **weights)
    assert product_types(model) == ["float16", "float16", "float32"]
    plans = {bytes(camshaft.build(model, precision="fp16", tune=False).serialize()) for _ in range(2)}
    assert len(plans) == 1


@pytest.mark.parametrize("name", ["resnet", "mobilenet", "vit", "bert"])
@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_ordinary_models_keep_every_product_narrow(name, exporter):
    assert set(product_types(onnx.load(ROOT / f"tests/python/fixtures/{name}_{exporter}.onnx"))) == {"float16"}


def test_underflow_that_weights_cause_and_undo_is_found(device):
    body = "a = MatMul(x, soft)  b = MatMul(a, soft)  c = Relu(b)  d = MatMul(c, loud)  y = MatMul(d, loud)"
    weights = {"soft": random(16, 16) / 2e4, "loud": random(16, 16) * 1e3}
    model = parse(f"(float[4, 16] x) => (float[4, 16] y) {{ {body} }}", **weights)
    assert error(model, {"x": random(4, 16)}, device) < 2e-3
