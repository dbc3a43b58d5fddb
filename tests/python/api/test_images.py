"""Layouts by choice, and preprocessing in the plan, against ONNX Runtime on inputs prepared with NumPy."""

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import camshaft
from camshaft import Pixels
from support import gated_conv, image_model, parse, python, random, refusal, relative_error, relu, saved

MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]
PIXELS = Pixels(1 / 255, MEAN, STD, reverse_channels=True)


def pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def prepared(images):
    """What `PIXELS` makes of NHWC images, as NCHW."""
    return ((images[..., ::-1] / 255 - MEAN) / STD).astype(np.float32).transpose(0, 3, 1, 2)


def judge(model, **inputs):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)[0]


def stem():
    body = """c = Conv<pads = [3, 3, 3, 3], strides = [2, 2]>(x, w, b)  r = Relu(c)
              y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(r)"""
    return parse(f"(float[N, 3, H, W] x) => (float[N, 64, P, Q] y) {{ {body} }}", w=random(64, 3, 7, 7), b=random(64))


@pytest.mark.parametrize("output_layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("input_layout", ["nchw", "NHWC"])
@pytest.mark.parametrize("fixed", [False, True])
def test_each_side_has_its_own_layout(input_layout, output_layout, fixed, tmp_path):
    images = pixels(2, 9, 6, 3)
    given = images if input_layout == "NHWC" else images.transpose(0, 3, 1, 2)
    settings = {"input_layout": input_layout, "output_layout": output_layout, "pixels": PIXELS, "tune": False}
    engine = camshaft.build(image_model(), shapes={"x": given.shape} if fixed else None, **settings)
    y = camshaft.load(engine.serialize()).run({"x": given})["y"]
    expected = judge(image_model(), x=prepared(images))
    assert relative_error(y.transpose(0, 3, 1, 2) if output_layout == "nhwc" else y, expected) < 1e-5


def test_channels_last_on_both_sides_leaves_the_convolution_alone():
    engine = camshaft.build(image_model(), input_layout="nhwc", output_layout="nhwc", tune=False)
    assert [info.shape for info in engine.inputs] == [("N", "H", "W", 3)]
    assert [layer.kind for layer in engine.layers()] == ["conv"]


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 2e-3), ("int8", 3e-2)])
def test_preprocessing_is_fused_into_the_first_layer(layout, precision, tolerance):
    images = pixels(2, 224, 224, 3)
    given = images if layout == "nhwc" else np.ascontiguousarray(images.transpose(0, 3, 1, 2))
    settings = {"input_layout": layout, "output_layout": "nhwc", "pixels": PIXELS, "precision": precision}
    samples = [{"x": given}] if precision == "int8" else None
    engine = camshaft.build(stem(), shapes={"x": given.shape}, samples=samples, tune=False, **settings)
    expected = judge(stem(), x=prepared(images)).transpose(0, 2, 3, 1)
    assert relative_error(engine.run({"x": given})["y"], expected) < tolerance
    assert engine.layers()[0].kind.startswith("pointwise+conv")


def test_only_what_is_named_changes():
    text = "(float[N, 3, 4, 5] a, float[N, 3, 4, 5] b, float[N] gain) => (float[N, 3, 4, 5] y, float[N] g)"
    model = parse(text + " { y = Sub(a, b)  g = Neg(gain) }")
    engine = camshaft.build(model, input_layout={"b": "nhwc"}, pixels={"a": Pixels(mean=[1, 2, 3])})
    a, b = pixels(1, 3, 4, 5), random(1, 4, 5, 3)
    y = engine.run({"a": a, "b": b, "gain": random(1)})["y"]
    assert relative_error(y, a - np.reshape([1, 2, 3], (3, 1, 1)) - b.transpose(0, 3, 1, 2)) < 1e-6
    everywhere = camshaft.build(model, input_layout="nhwc", pixels=Pixels())
    assert [(x.dtype, x.shape[1:]) for x in everywhere.inputs] == [("uint8", (4, 5, 3))] * 2 + [("float32", ())]


def test_the_layers_show_the_models_layout_where_the_shape_misleads():
    graph, kernel = camshaft.Graph(), random(2, 8, 1, 1)
    x = graph.input("x", "float32", (1, 3, 5, 8))
    graph.output("y", graph.conv((x * 2).transpose(0, 3, 1, 2), kernel))
    engine = camshaft.build(graph, input_layout="nchw", output_layout="nhwc")
    given = random(1, 8, 3, 5)
    assert (
        relative_error(engine.run({"x": given})["y"], np.einsum("nchw,kc->nhwk", given * 2, kernel[..., 0, 0])) < 1e-6
    )


def test_signals_and_volumes():
    for shape, named in (((2, 6, 9), True), ((2, 6, 3, 4, 5), False)):
        graph, x = camshaft.Graph(), random(*shape)
        graph.output("y", graph.max_pool(graph.input("x", "float32", shape), 1))
        engine = camshaft.build(graph, input_layout={"x": "nhwc"} if named else "nhwc")
        np.testing.assert_array_equal(engine.run({"x": np.moveaxis(x, 1, -1)})["y"], x)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_a_model_whose_structure_needs_its_sizes(layout):
    body = """c = Conv(x, w)  rows = SplitToSequence<axis = 2>(c)  y = ConcatFromSequence<axis = 3>(rows)"""
    model = parse(f"(float[1, C, H, W] x) => (float[1, 2, 1, ?] y) {{ {body} }}", w=random(2, 3, 2, 2))
    x = random(1, 3, 5, 7)
    given = x.transpose(0, 2, 3, 1) if layout == "nhwc" else x
    for shapes in ({"x": given.shape}, None):
        engine = camshaft.build(model, input_layout=layout, shapes=shapes, tune=False)
        assert relative_error(engine.run({"x": given})["y"], judge(model, x=x)) < 1e-5


def test_a_layout_is_never_guessed():
    with refusal("channels first or last", "model layout"):
        camshaft.build(relu("1, 8, 6, 7"), input_layout="nhwc")
    engine = camshaft.build(relu("1, 8, 6, 7"), input_layout="nhwc", model_layout="nchw")
    assert engine.inputs[0].shape == (1, 6, 7, 8)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"input_layout": "hwc"}, ['"nchw" or "nhwc"']),
        ({"output_layout": {"x": "nhwc"}}, ['"x"', "no output", '"y"']),
        ({"pixels": Pixels(mean=[1, 2])}, ['input "x"', "one number or 3"]),
        ({"pixels": Pixels(mean=[])}, ["one number or 3"]),
        ({"pixels": Pixels(std=[1, 0, 1])}, ["std not zero"]),
        ({"pixels": Pixels(scale=float("nan"))}, ["finite"]),
        ({"pixels": Pixels(mean="red")}, ["mean must be a number"]),
        ({"pixels": True}, ["camshaft.Pixels"]),
        ({"input_layout": "nhwc", "shapes": {"x": (1, 3, 16, 16)}}, ['"x"']),
    ],
)
def test_mistakes_are_explained(settings, words):
    with refusal(*words):
        camshaft.build(gated_conv(), **settings)


def test_a_model_without_images_is_told_so():
    with refusal("no input of four or more axes", '"x" [N,3]'):
        camshaft.build(relu(), pixels=Pixels())


def test_floats_given_to_an_engine_of_pixels_are_explained():
    with refusal("raw pixels", "unscaled"):
        camshaft.build(gated_conv(), pixels=PIXELS, tune=False).run({"x": random(1, 3, 16, 16)})


def test_the_commands_options_mean_the_same_in_a_plan_and_outside_one(tmp_path):
    model, image, plan = saved(gated_conv(), tmp_path / "m.onnx"), pixels(16, 16, 3), tmp_path / "m.plan"
    Image.fromarray(image).save(tmp_path / "a.png")
    scaling = ("--mean", "0.6,0.5,0.4", "--std", "0.25,0.3,0.2", "--bgr", "--no-tune")
    python("-m", "camshaft", "build", model, "-o", plan, "--uint8", "--input-layout", "x=nhwc", *scaling)
    assert [(x.dtype, x.shape) for x in camshaft.load(plan).inputs] == [("uint8", ("N", 16, 16, 3))]
    run = ("-m", "camshaft", "run", "-i", tmp_path / "a.png", "-o", tmp_path / "y.npy")
    for arguments in ([plan], [model, *scaling], [model, "--uint8", *scaling]):
        python(*run, *arguments)
        assert relative_error(np.load(tmp_path / "y.npy"), judge(gated_conv(), x=prepared(image[None]))) < 1e-5
    assert "--scale 1/255" in python(*run, model, "--uint8", status=1).stderr
    assert "is a plan" in python(*run, plan, "--input-layout", "nchw", status=1).stderr
