"""Models as files: external weights, damage, and what an unsupported model is told."""

import contextlib

import numpy as np
import onnx
import pytest

import camshaft
from support import gated_conv, parse, random, refusal, relu, saved
from support.judges import assert_agrees, assert_close, one_node

X = {"x": np.zeros(300, np.float32)}


def add_weights():
    return parse("(float[300] x) => (float[300] y) { [plus] y = Add(x, w) }", w=random(300))


def with_external_weights(folder, **entries):
    """Saves a model whose weights lie in the file w.bin, and then overrides what it says about them."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "w.bin").write_bytes(b"pad" + random(300).tobytes())
    model = add_weights()
    weights = model.graph.initializer[0]
    weights.ClearField("raw_data")
    weights.data_location = onnx.TensorProto.EXTERNAL
    for key, value in ({"location": "w.bin", "offset": 3} | entries).items():
        weights.external_data.add(key=key, value=str(value))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_weights_load_from_any_offset(tmp_path):
    assert_close(camshaft.build(with_external_weights(tmp_path)).run(X)["y"], random(300))


def test_a_hugging_face_cache_loads(tmp_path):
    snapshot, blobs = tmp_path / "snapshots/abc/onnx", tmp_path / "blobs"
    path = with_external_weights(snapshot)
    blobs.mkdir()
    for number, file in enumerate(sorted(snapshot.iterdir())):
        file.rename(blobs / str(number))
        file.symlink_to(f"../../../blobs/{number}")
    assert_close(camshaft.build(path).run(X)["y"], random(300))


def test_external_weights_cannot_leave_the_folder(tmp_path):
    with_external_weights(tmp_path / "other")
    (tmp_path / "model").mkdir()
    (tmp_path / "model/link.bin").symlink_to(tmp_path / "other/w.bin")
    for location in ("../other/w.bin", tmp_path / "other/w.bin", "link.bin"):
        with refusal("plus", '"w"', "outside the model's folder"):
            camshaft.build(with_external_weights(tmp_path / "model", location=location))


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"location": "gone.bin"}, "gone.bin"),
        ({"offset": 4}, "only 1203 bytes"),
        ({"offset": 2**64 - 1}, "only 1203 bytes"),
        ({"offset": -1}, "not a size"),
        ({"length": 8}, "needs 1200 bytes"),
    ],
)
def test_wrong_external_entries(tmp_path, entries, words):
    with refusal("model.onnx", '"w"', words):
        camshaft.build(with_external_weights(tmp_path, **entries))


def test_bytes_cannot_reach_external_weights(tmp_path):
    with refusal("w.bin", "give the model's path"):
        camshaft.build(with_external_weights(tmp_path).read_bytes())


@pytest.mark.full
def test_a_model_over_two_gigabytes(tmp_path):
    rows = 2**19 + 8
    model = parse("(int64[N] i) => (float[N, 1024] y) { y = Gather(table, i) }")
    table = model.graph.initializer.add(name="table", data_type=1, dims=[rows, 1024], data_location=1)
    table.external_data.add(key="location", value="table.bin")
    with (tmp_path / "table.bin").open("wb") as file:
        file.seek((rows - 1) * 4096)
        file.write(random(1024).tobytes())
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    found = camshaft.build(tmp_path / "model.onnx", tune=False).run({"i": np.array([-1, 0])})["y"]
    assert_close(found, np.stack([random(1024), np.zeros(1024, np.float32)]))


def test_one_error_lists_every_unsupported_node():
    model = parse("""(float[2, 2] x, bool test) => (float[2, 2] y) {
        [first] a = Frobnicate(x)
        [second] b = Relu<gain = 2>(x)
        [third] c = Pad<mode = "mirror">(x)
        [fourth] d = StringNormalizer(a)
        e = If(test) <then_branch = yes () => (float[2, 2] f) { [fifth] f = vendor.Magic(a) },
                      else_branch = no () => (float[2, 2] g) { g = Identity(b) }>
        [sixth] h = Neg(x, x)
        y = Sum(b, c, d, e, h) }""")
    nodes = ['Frobnicate "first"', 'Relu "second"', 'Pad "third"', '"fourth"', 'vendor.Magic "fifth"', 'Neg "sixth"']
    with refusal("6 nodes", *nodes, "attribute gain", '"mirror"', "strings", "input 1"):
        camshaft.build(model)


def test_a_newer_opset_is_refused():
    model = relu()
    model.opset_import[0].version = 99
    with refusal("opset 99"):
        camshaft.build(model)


def test_nodes_may_be_out_of_order_or_unused():
    model = parse("(float[2] x) => (float[2] y) { y = Neg(a)  unused = Frobnicate(x)  a = Abs(x) }")
    assert camshaft.build(model).run({"x": np.float32([1, -2])})["y"].tolist() == [-1, -2]


def test_a_cycle_is_refused():
    with refusal("nothing defines"):
        camshaft.build(parse("(float[2] x) => (float[2] y) { a = Neg(y)  y = Abs(a) }"))


def test_sparse_weights():
    model = add_weights()
    del model.graph.initializer[:]
    parts = onnx.numpy_helper.from_array(np.float32([4, 5]), "w"), onnx.numpy_helper.from_array(np.array([7, 299]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [300]))
    assert_agrees(model, X)


def test_every_truncation_is_refused():
    whole = gated_conv().SerializeToString()
    for length in range(len(whole)):
        with refusal():
            camshaft.build(whole[:length], tune=False)


def test_deep_nesting_is_refused(tmp_path):
    def field(number, payload):
        length = len(payload)
        return bytes([number << 3 | 2, length & 127 | 128, length >> 7 & 127 | 128, length >> 14]) + payload

    graph = b""
    for _ in range(5000):
        graph = field(1, field(5, field(6, graph)))
    with refusal("nest more than"):
        camshaft.build(field(7, graph))


def test_damaged_bytes_give_an_error_or_a_model(tmp_path):
    image = random(1, 2, 4, 4)
    models = [
        one_node("Conv", [image, random(2, 2, 1, 1).tolist()], strides=[2, 1], pads=[1, 0, 1, 0])[0],
        one_node("Slice", [image, [1, -3], [3, 9], [2, 3], [1, 2]], dynamic=(2,))[0],
        one_node("Einsum", [image, image], equation="...ij,...kj->...ik")[0],
    ]
    generator = np.random.default_rng(0)
    for model in models:
        whole = np.fromfile(saved(model, tmp_path / "model.onnx"), np.uint8)
        for _ in range(300):
            damaged = whole.copy()
            damaged[generator.integers(len(whole), size=2)] = generator.integers(256, size=2)
            with contextlib.suppress(camshaft.Error):
                assert camshaft.build(damaged.tobytes(), device="cpu", tune=False).outputs
