"""Samples, the accuracy budget, `check` and the hardware table."""

import json

import numpy as np
import pytest
from PIL import Image

import camshaft
from support import image_model, parse, python, random, refusal, relative_error, saved

WIDTH = 64


def stack(gain=1.0):
    """Four linear layers. The second's result is `gain` times larger, and the third's weights undo that."""
    weights = {f"w{i}": random(WIDTH, WIDTH, seed=i) / 8 for i in range(4)}
    weights["w1"] *= gain
    weights["w2"] /= gain**0.5
    body = """[first] a = MatMul(x, w0)  b = Relu(a)  [loud] c = MatMul(b, w1)  d = Relu(c)
              [third] e = MatMul(d, w2)  f = Relu(e)  [last] y = MatMul(f, w3)"""
    return parse(f"(float[N, {WIDTH}] x) => (float[N, {WIDTH}] y) {{ {body} }}", **weights)


def samples(count=6):
    return [{"x": random(16, WIDTH, seed=seed) * 4} for seed in range(count)]


def worst_error(engine, model):
    exact = camshaft.build(model, device="reference")
    return max(relative_error(engine.run(each)["y"], exact.run(each)["y"]) for each in samples())


def test_check_names_the_first_layer_that_overflows():
    engine = camshaft.build(stack(gain=100), precision="fp16")
    checks = camshaft.check(engine, {"x": samples()[0]["x"] * 300})
    culprit = next(c for c in checks if c.non_finite)
    assert "loud" in culprit.sources
    assert culprit.max > 65504
    assert all(c.error < 2e-3 for c in checks[: checks.index(culprit)])
    assert checks[-1].is_output


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_spelled_out_layer_norm_does_not_overflow(precision):
    body = """m = ReduceMean<axes = [-1]>(x)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean<axes = [-1]>(p)
              e = Add(v, tiny)  s = Sqrt(e)  y = Div(d, s)"""
    model = parse(f"(float[1, 4] x) => (float[1, 4] y) {{ {body} }}", 13, two=np.float32(2), tiny=np.float32(1e-5))
    engine = camshaft.build(model, precision=precision)
    np.testing.assert_allclose(engine.run({"x": np.float32([[-1e3, 1e3] * 2])})["y"], [[-1, 1] * 2], atol=1e-3)


def test_the_cpu_rounds_the_operands_of_products_to_tf32():
    def rounded(values):
        return ((values.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32).astype(np.float64)

    # An odd last bit rules out ties, which may go either way.
    x, w = ((random(WIDTH, WIDTH, seed=seed).view(np.uint32) | 1).view(np.float32) for seed in range(2))
    model = parse(f"(float[N, {WIDTH}] x) => (float[N, {WIDTH}] y) {{ y = MatMul(x, w) }}", w=w)
    y = camshaft.build(model, device="cpu", precision="tf32").run({"x": x})["y"]
    assert relative_error(y, rounded(x) @ rounded(w)) < 1e-6 < 1e-4 < relative_error(y, x @ w)


def test_check_passes_a_sound_engine():
    checks = camshaft.check(camshaft.build(stack()), samples()[0])
    assert [c.kind for c in checks if c.is_output]
    assert max(c.error for c in checks) < 1e-5


def test_the_check_command_fails_past_the_tolerance_and_writes_a_page(tmp_path):
    model = stack(gain=100)
    model.graph.node[2].name = "<b>loud</b>"
    np.save(tmp_path / "x.npy", samples()[0]["x"] * 300)
    command = ("-m", "camshaft", "check", saved(model, tmp_path / "m.onnx"), "-i", tmp_path / "x.npy")
    assert "within the tolerance" in python(*command).stdout
    result = python(*command, "--precision", "fp16", "--json", "--html", tmp_path / "page.html", status=1)
    assert "<b>loud</b>" in json.loads(result.stdout)["culprit"]["sources"]
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;loud" in page and "<b>" not in page


def test_a_budget_mends_an_overflow_and_keeps_the_rest_narrow():
    model = stack(gain=3e4)
    engine = camshaft.build(model, precision="fp16", samples=iter(samples()), tolerance=5e-3)
    assert worst_error(engine, model) <= 5e-3
    first = next(layer for layer in engine.layers() if "first" in layer.sources and layer.kind != "reformat")
    assert "float16" in [operand.dtype for operand in first.inputs]
    assert "within the tolerance" in engine.notes[-1]


@pytest.mark.parametrize(("precision", "tolerance"), [("int8", 0.015), ("bf16", 0.004)])
def test_a_budget_widens_only_as_much_as_it_must(precision, tolerance):
    model = stack()
    assert worst_error(camshaft.build(model, precision=precision, samples=samples()), model) > tolerance
    engine = camshaft.build(model, precision=precision, samples=samples(), tolerance=tolerance)
    assert worst_error(engine, model) <= tolerance
    assert 0 < sum("is kept in" in note for note in engine.notes) < 4


def test_a_tolerance_that_cannot_be_met_is_an_error():
    with refusal("1e-06", "cannot be met"):
        camshaft.build(stack(), precision="fp16", io_precision="fp16", samples=samples(), tolerance=1e-6)
    with refusal("needs samples"):
        camshaft.build(stack(), precision="fp16", tolerance=1e-2)


@pytest.mark.parametrize("method", ["best", "entropy", "min_max", "percentile"])
def test_calibration_ignores_order_and_batching(method):
    def plan(data):
        return camshaft.build(stack(), precision="int8", samples=data, calibration=method, tune=False)

    engine = plan(samples())
    assert worst_error(engine, stack()) < 0.1
    rows = np.concatenate([each["x"] for each in samples()])[::-1]
    rebatched = plan(np.split(rows, 3))
    assert (rebatched.ranges, rebatched.graph_text()) == (engine.ranges, engine.graph_text())
    assert plan(samples()[::-1]).serialize() == engine.serialize()


def test_a_layer_can_be_pinned():
    engine = camshaft.build(stack(), precision="fp16", layer_precisions={"third": "fp32"})
    types = {
        name: layer.inputs[1].dtype for layer in engine.layers() if layer.kind == "matmul" for name in layer.sources
    }
    assert (types["first"], types["third"]) == ("float16", "float32")
    with refusal('"thrid"'):
        camshaft.build(stack(), precision="fp16", layer_precisions={"thrid": "fp32"})


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ([], ["no samples"]),
        ([random(2, WIDTH), random(2, 3)], ["sample 1", '"x"', "[2,3]"]),
        ([camshaft.Sample({"x": np.full((1, WIDTH), np.nan, np.float32)}, "odd.npy")], ["odd.npy", "finite"]),
        ([random(0, WIDTH)], ["sample 0", "empty"]),
        ([{"z": random(1, WIDTH)}], ['"z"', '"x"']),
        (samples()[0], ["iterable"]),
    ],
)
def test_bad_samples_are_named(data, words):
    with refusal(*words):
        camshaft.build(stack(), precision="int8", samples=data)


def test_an_error_in_the_samples_generator_comes_through():
    with pytest.raises(ZeroDivisionError):
        camshaft.build(stack(), precision="int8", samples=(1 / 0 for _ in "x"))


def test_samples_come_from_a_folder_as_people_keep_it(tmp_path):
    folder = tmp_path / "photos"
    (folder / "more").mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(0, 255, (40, 30, 3), np.uint8)
    for name, mode in {"a.JPG": "CMYK", "b.png": "RGBA", "more/c.jpeg": "L"}.items():
        Image.fromarray(pixels[: 20 + len(name)]).convert(mode).save(folder / name)
    for stray in ("notes.txt", "Thumbs.db", "._a.JPG"):
        (folder / stray).write_text("not an image")
    command = ("-m", "camshaft", "build", saved(image_model(), tmp_path / "m.onnx"), "-o", tmp_path / "m.plan")
    command += ("--precision", "fp16", "--shape", "x=2x3x16x16", "--samples", folder, "--tolerance", "0.01")
    command += ("--normalize", "unit")
    assert "on 3 samples" in python(*command).stdout
    (folder / "cut.png").write_bytes((folder / "b.png").read_bytes()[:60])
    assert "cut.png" in python(*command, status=1).stderr


@pytest.mark.parametrize(
    ("capabilities", "row"),
    [
        ("8.6 8.0", "yes yes yes yes yes no"),
        ("7.5", "no yes yes yes yes no"),
        ("7.2", "no yes yes yes yes yes"),
        ("7.0", "no yes yes yes no no"),
        ("6.1", "no no yes no no no"),
        ("6.2 6.0 5.3", "no yes no no no no"),
        ("5.2 5.0", "no no no no no no"),
    ],
)
def test_the_hardware_table(capabilities, row):
    columns = ("tf32", "fp16", "int8", "fp16-tensor-cores", "int8-tensor-cores", "dla")
    for capability in capabilities.split():
        fast = camshaft.fast_features(*map(int, capability.split(".")))
        assert " ".join("yes" if column in fast else "no" for column in columns) == row
