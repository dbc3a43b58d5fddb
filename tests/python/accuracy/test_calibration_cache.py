"""Building from tensors' ranges, and TensorRT's calibration-cache text."""

import struct

import numpy as np
import pytest

import camshaft
from support import ROOT, parse, python, random, refusal, relative_error, saved
from support.ranges import eight_bit_sources, true_ranges

CACHE = "TRT-8601-EntropyCalibration2\nx: 3c010a14\n(Unnamed Layer* 3) [Convolution]_output: 3f800000\nonnx::Add_7: 0\n"
RANGES = {
    "x": 127 * struct.unpack(">f", bytes.fromhex("3c010a14"))[0],
    "(Unnamed Layer* 3) [Convolution]_output": 127,
    "onnx::Add_7": 0,
}


def network():
    """Its tensors differ in size by orders of magnitude, so that a range under the wrong name shows."""
    body = """[one] a = Conv<pads = [1, 1, 1, 1]>(x, w0, bias)  [act] b = Relu(a)
              [pool] p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
              [two] c = Conv(p, w1)  [flat] f = Flatten(c)
              [left] l = MatMul(f, w2)  [right] r = MatMul(f, w3)
              [after_left] m = MatMul(l, w4)  [after_right] n = MatMul(r, w5)  [sum] y = Add(m, n)"""
    shapes = [(16, 8, 3, 3), (8, 16, 1, 1), (32, 16), (32, 16), (16, 8), (16, 8)]
    gains = [10, 1e-3, 3, 1, 1, 3]
    weights = {f"w{i}": random(*shapes[i], seed=i) * np.float32(gains[i]) for i in range(6)}
    return parse(f"(float[N, 8, 4, 4] x) => (float[N, 8] y) {{ {body} }}", bias=random(16), **weights)


X = {"x": random(16, 8, 4, 4)}


@pytest.mark.parametrize(
    "text",
    [
        CACHE,
        CACHE.rstrip().encode(),
        "\ufeff" + CACHE.replace("\n", "\r\n"),
        CACHE.replace("\n", "\r"),
        "\n  " + CACHE.replace(": ", " :\t ").replace("\n", "  \n\n ").replace("3c010a14", "3C010A14"),
        CACHE + "x: 3c010a14\nunmeasured: ffc00000\n\0",
    ],
)
def test_a_cache_is_read_however_it_was_saved(text):
    assert camshaft.read_calibration_cache(text) == RANGES


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", ["no scales"]),
        ("TRT-8601-MinMaxCalibration\n", ["no scales"]),
        ("x: 3c010a14\n", ["line 1", "TRT-"]),
        (CACHE + "\r\ny 3c010a14", ["line 6", "colon"]),
        (CACHE + "y: 0.0078", ["line 5", "hex"]),
        (CACHE + "y: 3c01", ["line 5", "cut short"]),
        (CACHE + "y: 3c010a14f", ["line 5", "hex"]),
        (CACHE + "y: bc010a14", ["line 5", "negative"]),
        (CACHE + "x: 3d010a14", ["line 5", '"x"']),
        (CACHE.encode("utf-16"), ["UTF-16"]),
    ],
)
def test_a_damaged_cache_is_refused(text, words):
    with refusal(*words):
        camshaft.read_calibration_cache(text)


def test_a_cache_is_written_as_tensorrt_writes_it():
    assert camshaft.write_calibration_cache({"x": RANGES["x"]}) == "TRT-101303-EntropyCalibration2\nx: 3c010a14\n"
    text = camshaft.write_calibration_cache(RANGES, "min_max")
    assert text.startswith("TRT-101303-MinMaxCalibration\n")
    assert camshaft.read_calibration_cache(text) == RANGES
    with refusal("line break"):
        camshaft.write_calibration_cache({"a\nb": 1})


def test_ranges_alone_build_an_int8_engine():
    ranges = true_ranges(network(), X) | {"of another model": 1}
    engine = camshaft.build(network(), precision="int8", ranges=ranges)
    assert eight_bit_sources(engine) >= {"one", "two", "left", "right", "after_left", "after_right"}
    assert relative_error(engine.run(X)["y"], camshaft.build(network()).run(X)["y"]) < 0.05
    assert not engine.notes


@pytest.mark.parametrize("name", ["resnet", "mobilenet", "vit"])
@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_measured_ranges_have_the_names_of_their_tensors(name, exporter):
    import onnx

    model = onnx.load(ROOT / f"tests/python/fixtures/{name}_{exporter}.onnx")
    (port,) = model.graph.input
    inputs = {port.name: random(2, 3, *[16 if name == "vit" else 32] * 2)}
    engine = camshaft.build(model, precision="int8", samples=[inputs], calibration="min_max", tune=False)
    truth = true_ranges(model, inputs)
    named = {name: magnitude for name, magnitude in engine.ranges.items() if "#" not in name}
    # Merged projections share the widest of their ranges, and rows that no output needs are not computed.
    ratios = np.array([magnitude / truth[name] for name, magnitude in named.items()])
    assert np.mean(np.abs(ratios - 1) < 1e-3) > (0.99 if name != "vit" else 0.5)
    assert ratios.min() > 0.3 and ratios.max() < 3
    foreign = camshaft.build(model, precision="int8", ranges=truth, tune=False)
    assert eight_bit_sources(foreign) == eight_bit_sources(engine) != set()


def test_a_layer_without_a_range_stays_a_float():
    truth = true_ranges(network(), X)
    engine = camshaft.build(network(), precision="int8", ranges={name: truth[name] for name in "pfl"})
    assert eight_bit_sources(engine) & {"one", "two", "left", "after_left", "after_right"} == {
        "two",
        "left",
        "after_left",
    }
    assert "no range: one, after_right" in engine.notes[0]


def test_given_ranges_come_before_samples():
    engine = camshaft.build(network(), precision="int8", samples=[X], calibration="min_max", ranges={"x": 127})
    assert engine.ranges["x"] == 127
    assert engine.ranges["b"] == pytest.approx(true_ranges(network(), X)["b"], rel=1e-5)


def test_a_graph_names_tensors_by_their_nodes():
    graph = camshaft.Graph()
    x = graph.input("x", "float32", [4, 16])
    hidden = graph.op("Gemm", x, random(16, 16), random(16), name="first")
    graph.output("y", graph.op("MatMul", hidden, random(16, 16), name="second"))
    engine = camshaft.build(graph, precision="int8", ranges={"x": 4, "first": 16})
    assert eight_bit_sources(engine) == {"first", "second"}


@pytest.mark.parametrize(
    ("ranges", "words"),
    [
        ({"stranger": 1}, ["none of the 1", '"stranger"']),
        ({"x": -1}, ['"x"', "magnitude"]),
        ({"x": float("nan")}, ['"x"', "magnitude"]),
        ({"x": (-1, 1)}, ['"x"', "a number"]),
        ("absent.cache", ["absent.cache"]),
        (__file__, [__file__, "line 1"]),
    ],
)
def test_bad_ranges_are_named(ranges, words):
    with refusal(*words):
        camshaft.build(network(), precision="int8", ranges=ranges)


def test_a_saved_cache_gives_the_same_engine(tmp_path):
    np.save(tmp_path / "x.npy", X["x"])
    command = ("-m", "camshaft", "build", saved(network(), tmp_path / "m.onnx"), "--precision", "int8", "--no-tune")
    python(*command, "--samples", "x.npy", "--save-calibration-cache", "m.cache", "-o", "a.plan", cwd=tmp_path)
    python(*command, "--calibration-cache", "m.cache", "-o", "b.plan", cwd=tmp_path)
    sampled, cached = (camshaft.load(tmp_path / name) for name in ("a.plan", "b.plan"))
    assert (sampled.graph_text(), sampled.tactics) == (cached.graph_text(), cached.tactics)
    np.testing.assert_array_equal(sampled.run(X)["y"], cached.run(X)["y"])
    assert (list(sampled.accuracy), cached.accuracy) == (["y"], {})
