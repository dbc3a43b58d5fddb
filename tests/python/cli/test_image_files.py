"""Image files given to the command: how they are scaled, and the forms in which people save them."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support import parse, refusal, saved

RAMP = np.linspace(0, 1, 24).reshape(4, 6)
GREY = np.round(RAMP * 255).astype(np.uint8)
RGB = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)
PHOTOMETRIC, SAMPLE_FORMAT = 262, 339


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, channels in (("colour", 3), ("grey", 1)):
        kind = f"float[1, {channels}, 4, 6]"
        saved(parse(f"({kind} x) => ({kind} y) {{ y = Identity(x) }}"), Path(f"{name}.onnx"))
    Image.fromarray(RGB).save("a.png")


def seen(command, arguments):
    command(f"run {arguments} -o y.npy")
    return np.load("y.npy")[0].transpose(1, 2, 0)


@pytest.mark.parametrize(
    "arguments",
    [
        "run colour.onnx -i a.png",
        "run grey.onnx -i a.png",
        "bench colour.onnx -i a.png",
        "check colour.onnx -i a.png",
        "build colour.onnx --precision int8 --samples a.png",
        "build colour.onnx --uint8",
    ],
)
def test_scaling_is_never_guessed(command, arguments):
    with refusal("--normalize"):
        command(arguments)
    assert not Path("colour.plan").exists()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("imagenet", (RGB / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]),
        ("unit", RGB / 255),
        ("signed", RGB / 127.5 - 1),
        ("none", RGB),
    ],
)
def test_each_normalisation_is_the_same_in_the_command_and_in_a_plan(command, name, expected):
    np.testing.assert_allclose(seen(command, f"colour.onnx -i a.png --normalize {name}"), expected, atol=1e-5)
    command(f"build colour.onnx --uint8 --normalize {name}")
    np.testing.assert_allclose(seen(command, "colour.plan -i a.png"), expected, atol=1e-5)
    with refusal("uint8", "--normalize"):
        command("run colour.plan -i a.png --normalize unit")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("colour.onnx --normalize caffe", "expected imagenet"),
        ("colour.onnx --normalize unit --mean 0.5", "give it or them"),
        ("colour.onnx --mean 123.7,116.3,103.5", "--scale 1"),
        ("grey.onnx --normalize imagenet", "three channels"),
    ],
)
def test_scaling_that_does_not_add_up_is_refused(command, arguments, words):
    with refusal(words):
        command(f"run {arguments} -i a.png")


def levels(white, dtype=np.uint16):
    return np.round(RAMP * white).astype(dtype)


def pgm(path, white):
    path.write_bytes(b"P5 6 4 %d\n" % white + levels(white, ">u2" if white > 255 else np.uint8).tobytes())


def white_is_zero(path, dtype):
    """Relabels a negative, since Pillow would invert some depths as it saved them."""
    Image.fromarray(~levels(np.iinfo(dtype).max, dtype)).save(path)
    entry = PHOTOMETRIC.to_bytes(2, "little") + b"\3\0\1\0\0\0"
    path.write_bytes(path.read_bytes().replace(entry + b"\1", entry + b"\0"))


def ink(path, mode):
    Image.fromarray(np.dstack([np.zeros_like(GREY), 255 - GREY])).convert(mode).save(path)


RAMPS = {
    "7.pgm": lambda path: pgm(path, 127),
    "12.pgm": lambda path: pgm(path, 4095),
    "16.pgm": lambda path: pgm(path, 65535),
    "16.png": lambda path: Image.fromarray(levels(65535)).save(path),
    "16.tif": lambda path: Image.fromarray(levels(65535)).save(path),
    "big-endian.tif": lambda path: Image.fromarray(levels(65535, ">u2")).save(path),
    "negative8.tif": lambda path: white_is_zero(path, np.uint8),
    "negative16.tif": lambda path: white_is_zero(path, np.uint16),
    "palette.gif": lambda path: Image.fromarray(GREY).convert("P").save(path),
    "cmyk.tif": lambda path: Image.fromarray(GREY).convert("CMYK").save(path),
    "ink.png": lambda path: ink(path, "RGBA"),
    "grey-ink.png": lambda path: ink(path, "LA"),
    "keyed16.png": lambda path: Image.fromarray(np.where(RAMP < 1, levels(65535), 7)).save(path, transparency=7),
}


@pytest.mark.parametrize("name", RAMPS)
def test_a_ramp_is_a_ramp_however_it_is_saved(command, name):
    RAMPS[name](Path(name))
    for model in ("grey", "colour"):
        y = seen(command, f"{model}.onnx -i {name} --normalize unit --background white")
        np.testing.assert_allclose(y, np.broadcast_to(RAMP[..., None], y.shape), atol=1 / 160)


def test_sixteen_bits_keep_their_fine_steps(command):
    Image.fromarray(levels(200)).save("dark.png")
    y = seen(command, "grey.onnx -i dark.png --normalize unit")
    np.testing.assert_allclose(y[..., 0], levels(200) / 65535, atol=1e-7)


AMBIGUOUS = {
    "int16.tif": (lambda path: Image.fromarray(levels(32767)).save(path, tiffinfo={SAMPLE_FORMAT: 2}), "signed"),
    "int32.tif": (lambda path: Image.fromarray(levels(2**31 - 1, np.int32)).save(path), "black and white"),
    "float.tif": (lambda path: Image.fromarray(np.float32(RAMP)).save(path), "floating-point"),
    "ink.png": (lambda path: ink(path, "RGBA"), "--background"),
    "keyed.gif": (lambda path: Image.fromarray(GREY).convert("P").save(path, transparency=0), "--background"),
    "pages.tif": (
        lambda path: Image.fromarray(GREY).save(path, save_all=True, append_images=[Image.fromarray(GREY)]),
        "2 frames",
    ),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_a_file_that_does_not_settle_its_look_is_refused_with_the_cause(command, name):
    write, words = AMBIGUOUS[name]
    write(Path(name))
    with refusal(name, words):
        command(f"run colour.onnx -i {name} --normalize unit")
