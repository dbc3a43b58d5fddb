"""The `camshaft` command."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import camshaft
from support import gated_conv, parse, python, random, relu, saved

X = random(2, 3, 4, 5)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(relu("N, 3, H, W"), Path("relu.onnx"))
    np.save("x.npy", X)


def identity(kind):
    return saved(parse(f"({kind} x) => ({kind} y) {{ y = Identity(x) }}"), Path("identity.onnx"))


def test_build_then_run_bench_and_inspect(command):
    saved(gated_conv(), Path("conv.onnx"))
    assert "Wrote conv.plan" in command("build conv.onnx --shape x=1x3x16x16:2x3x16x16:4x3x16x16")
    x = random(3, 3, 16, 16)
    np.save("x.npy", x)
    assert "[3, 8, 16, 16]" in command("run conv.plan --input x=x.npy -o out.npz")
    np.testing.assert_array_equal(np.load("out.npz")["y"], camshaft.load("conv.plan").run({"x": x})["y"])

    facts = command("inspect conv.plan --json")
    assert facts["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["N", 3, 16, 16]}]
    assert facts["profiles"][0]["x"]["max"] == [4, 3, 16, 16]
    assert all(layer["tactic"] in command("inspect conv.plan --graph") for layer in facts["layers"])

    timed = command("bench conv.plan --runs 7 --layers --json")
    assert (timed["runs"], timed["shapes"]) == (7, {"x": [2, 3, 16, 16]})
    assert 0 < timed["device_ms"]["min"] <= timed["device_ms"]["p50"] <= timed["device_ms"]["p99"]
    assert [layer["name"] for layer in timed["layers"]] == [layer["name"] for layer in facts["layers"]]
    printed = command("bench conv.plan --runs 3 --layers --shape x=4x3x16x16")
    assert all(word in printed for word in ("p99", "[4, 3, 16, 16]", "share"))


@pytest.mark.parametrize(
    "resave",
    [
        str.encode,
        lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
        lambda text: ("\n" + text.replace("\n", " \n\n\t")).encode(),
        lambda text: text.encode("utf-16"),
    ],
    ids=["plain", "windows", "untidy", "utf-16"],
)
def test_saved_tactics_give_the_same_plan_without_timing(command, monkeypatch, resave):
    saved(gated_conv(), Path("conv.onnx"))
    command("build conv.onnx -o tuned.plan --save-tactics tactics.txt")
    text = Path("tactics.txt").read_text()
    assert text == camshaft.load("tuned.plan").tactics
    Path("tactics.txt").write_bytes(resave(text))
    monkeypatch.setenv("CAMSHAFT_CACHE_DIR", "empty")
    command("build conv.onnx -o again.plan --tactics tactics.txt")
    assert Path("again.plan").read_bytes() == Path("tuned.plan").read_bytes()
    assert not any(layer.tuned_ms for layer in camshaft.build("conv.onnx", tactics=text).layers())


def test_devices_and_version(command):
    assert [device["id"] for device in command("devices --json")["devices"]] == [d.id for d in camshaft.devices()]
    assert camshaft.why_no_gpu() in command("devices")
    assert command("--version") == f"camshaft {camshaft.__version__}\n"


def test_a_shape_for_an_unknown_input_writes_no_plan():
    shape = "input=1x3x416x416:1x3x960x960:1x3x1024x1024"
    result = python("-m", "camshaft", "build", "relu.onnx", "-o", "a.plan", "--shape", shape, status=1)
    assert result.stdout == ""
    assert result.stderr.startswith("error: ")
    assert result.stderr.count("\n") == 1
    assert '"input"' in result.stderr
    assert "x" in result.stderr.replace('"', " ").split()
    assert not Path("a.plan").exists()


@pytest.mark.parametrize("shape", ["x=2x3x4x5", " x = 2 x 3 x 4 x 5 ", "x=2X3X4X5\r\n", "\ufeffx=2,3,4,5"])
def test_spellings_of_a_shape(command, shape):
    assert command("build relu.onnx --json --shape", shape)["profiles"][0]["x"]["opt"] == [2, 3, 4, 5]


def test_naming_an_input_again_adds_a_profile(command):
    profiles = command("build relu.onnx --json --shape x=1x3x4x4 --shape x=8x3x2x2")["profiles"]
    assert [profile["x"]["opt"] for profile in profiles] == [[1, 3, 4, 4], [8, 3, 2, 2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("build missing.onnx", "missing.onnx"),
        ("build relu.onnx -o relu.onnx", "would replace the model"),
        ("build relu.onnx -o nowhere/a.plan", "no folder nowhere"),
        ("build relu.onnx --shape 1x3x4x4", "expected NAME="),
        ("build relu.onnx --shape x=1x3x4x4:2x3x4x4", "MIN:OPT:MAX"),
        ("build relu.onnx --shape x=-1x3x4x4", "expected NAME="),
        ("build relu.onnx --precision fp12", "fp12"),
        ("run relu.onnx", '"x"'),
        ("run relu.onnx -i x=missing.npy", "missing.npy: No such file"),
        ("run relu.onnx -i z=x.npy", 'no input "z"; it has x'),
        ("run relu.onnx -i x.npy -i x=x.npy", "twice"),
        ("run relu.onnx -i relu.onnx", "relu.onnx is not a .npy"),
        ("run relu.onnx -i cut.npy", "cut.npy is not a readable"),
        ("run relu.onnx -i objects.npy", "objects.npy is not a readable"),
        ("run relu.onnx -i doubles.npy", "float64"),
        ("run relu.onnx -i x.npy -o nowhere/y.npz", "nowhere/y.npz"),
        ("run relu.plan -i x.npy --precision fp16", "relu.plan is a plan"),
        ("run cut.plan -i x.npy", "cut.plan"),
        ("bench relu.plan --shape z=1x3x4x4", 'no input "z"'),
        ("inspect relu.plan --profile 3", "profile"),
    ],
)
def test_a_mistake_is_named(command, text, message):
    command("build relu.onnx")
    Path("cut.plan").write_bytes(Path("relu.plan").read_bytes()[:5])
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-4])
    np.save("objects.npy", np.array([{}]))
    np.save("doubles.npy", X.astype(float))
    with pytest.raises(camshaft.Error, match=message):
        command(text)


@pytest.mark.parametrize(
    "write",
    [
        lambda file: np.save(file, np.asfortranarray(X)),
        lambda file: np.save(file, X.astype(">f4")),
        lambda file: np.lib.format.write_array(file, np.asfortranarray(X.astype(">f4")), version=(3, 0)),
        lambda file: np.savez(file, x=X, other=X[0]),
        lambda file: np.savez_compressed(file, X),
    ],
    ids=["fortran", "big-endian", "both, format 3", "npz", "compressed npz without names"],
)
def test_array_files_read_the_same(command, write):
    with open("mes données=1.bin", "wb") as file:
        write(file)
    command("run relu.onnx -o y.npy --input", "x=mes données=1.bin")
    np.testing.assert_array_equal(np.load("y.npy"), np.maximum(X, 0), strict=True)


def test_one_archive_holds_all_inputs_and_one_all_outputs(command):
    text = "(float[2] a, float[2] b) => (float[2] file, float[2] q) { file = Sub(a, b)  q = Div(a, b) }"
    saved(parse(text), Path("two.onnx"))
    np.savez("in.npz", a=np.float32([5, 0]), b=np.float32([1, 0]))
    assert command("run two.onnx -i in.npz -o out.npz --json")["outputs"]["q"]["first"] == [5, None]
    assert np.load("out.npz")["file"].tolist() == [4, 0]


@pytest.mark.parametrize(
    "data",
    [
        "ant\nbée\n[red]cat\n".encode(),
        "\ufeffant\r\nbée\r\n[red]cat".encode(),
        "\n ant \n\n\tbée\n[red]cat  \n\n".encode(),
        "ant\r\nbée\r\n[red]cat\r\n".encode("utf-16"),
    ],
    ids=["plain", "windows", "untidy", "utf-16"],
)
def test_labels_read_the_same(command, data):
    np.save("x.npy", np.float32([[2, 1, 3]]))
    Path("labels.txt").write_bytes(data)
    printed = command(f"run {identity('float[1, 3]')} -i x.npy --labels labels.txt")
    assert [row.split() for row in printed.splitlines()[-3:]] == [
        ["2", "3", "[red]cat"],
        ["0", "2", "ant"],
        ["1", "1", "bée"],
    ]


def test_too_few_labels_are_refused(command):
    Path("labels.txt").write_text("ant\nbee\n")
    with pytest.raises(camshaft.Error, match=r"2 labels.*5 classes"):
        command("run relu.onnx -i x.npy --labels labels.txt")


def pixels_of(command, kind, arguments):
    command(f"run {identity(kind)} -o y.npy {arguments}")
    return np.load("y.npy")


def test_an_image_takes_the_input_s_layout_and_type(command):
    rgb = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)
    Image.fromarray(rgb).convert("RGBA").save("a.png")
    np.testing.assert_array_equal(pixels_of(command, "uint8[N, H, W, 3]", "-i a.png -i a.png"), [rgb, rgb])
    np.testing.assert_array_equal(pixels_of(command, "uint8[4, 4, 3]", "-i a.png --bgr"), rgb[:, 1:5, ::-1])
    imagenet = (rgb / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    for options, expected in (
        ("--normalize imagenet", imagenet),
        ("--mean 0", rgb / 255),
        ("--mean 0.5 --std 0.5", rgb / 127.5 - 1),
    ):
        y = pixels_of(command, "float[1, 3, 4, 6]", f"-i a.png {options}")
        np.testing.assert_allclose(y[0].transpose(1, 2, 0), expected, atol=1e-5)


def test_an_image_is_turned_upright_and_sixteen_bits_are_scaled(command):
    grey = np.uint8([[0, 50], [100, 150], [200, 250], [10, 20]])
    turn = Image.Exif()
    turn[0x0112] = 6  # Orientation: a quarter turn clockwise.
    Image.fromarray(grey).save("turned.png", exif=turn)
    Image.fromarray(grey.astype(np.uint16) * 257).save("deep.png")
    np.testing.assert_array_equal(pixels_of(command, "uint8[1, H, W]", "-i turned.png")[0], np.rot90(grey, -1))
    np.testing.assert_array_equal(pixels_of(command, "uint8[1, H, W]", "-i deep.png")[0], grey)


def test_a_terminal_shows_progress_and_ctrl_c_stops_the_build():
    chain = "  ".join(f"v{i + 1} = Softmax(v{i})" for i in range(50_000))
    saved(parse(f"(float[4] v0) => (float[4] v50000) {{ {chain} }}"), Path("long.onnx"))
    screen, terminal = pty.openpty()
    arguments = [sys.executable, "-m", "camshaft", "build", "long.onnx"]

    def heed_ctrl_c():  # A shell's background jobs ignore it, and pass that on.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    settings = {"stderr": terminal, "env": os.environ | {"TERM": "xterm"}, "preexec_fn": heed_ctrl_c}
    with subprocess.Popen(arguments, **settings) as process:
        os.close(terminal)
        shown = b""
        while not any(phase in shown for phase in (b"import", b"optimise")):
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        with pytest.raises(OSError, match="Input/output"):  # The terminal closes.
            while True:
                shown += os.read(screen, 4096)
    os.close(screen)
    assert process.returncode == 130
    assert b"Traceback" not in shown
    assert not Path("long.plan").exists()
