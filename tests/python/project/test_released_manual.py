"""The samples in the manual of release 0.1 run unchanged."""

import shlex
from pathlib import Path

import numpy as np
import pytest

from support import ROOT, call, code_blocks, image_model, needs_gpu, python, random, saved

MANUAL = "tests/python/fixtures/release_0_1/manual"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(image_model(), Path("model.onnx"))
    np.save("x.npy", random(1, 3, 32, 32))


def run_python(page, keep=lambda block: True):
    blocks, names = [block for block in code_blocks(f"{MANUAL}/{page}.md", "python") if keep(block)], {}
    assert blocks
    for block in blocks:
        exec(compile(block, page, "exec"), names)


@pytest.mark.parametrize("page", ["README", "python", "dynamic-shapes", "tensorrt", "plugins", "precision", "images"])
def test_python_samples(page, monkeypatch):
    if page == "plugins":
        monkeypatch.setenv("CAMSHAFT_DEVICE", "cpu")
    run_python(page, lambda block: "torch" not in block)


@needs_gpu
@pytest.mark.parametrize("page", ["python", "plugins"])
def test_python_samples_with_gpu_tensors(page):
    pytest.importorskip("torch")
    run_python(page, lambda block: "torch" in block)


def run_commands(page):
    lines = "".join(code_blocks(f"{MANUAL}/{page}.md", "sh")).splitlines()
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("camshaft ")]
    assert commands
    for command in commands:
        assert python("-m", *command).stdout


@pytest.mark.parametrize("page", ["README", "commands", "precision", "images"])
def test_command_samples(page):
    run_commands(page)


@pytest.mark.parametrize(("page", "first"), [("cpp", 1), ("plugins", 3)])
def test_cpp_samples(page, first):
    Path("main.cpp").write_text(*code_blocks(f"{MANUAL}/{page}.md", "cpp"))
    library = ROOT / "build/src"
    call("c++", "-std=c++20", f"-I{ROOT}/include", "main.cpp", f"-L{library}", f"-Wl,-rpath,{library}", "-lcamshaft")
    assert call("./a.out").stdout == f"y starts with {first}\n"


@pytest.mark.full
def test_keras_samples():
    python(ROOT / "examples/keras_digits.py")  # It writes digits.keras.
    run_python("keras")
    run_commands("keras")
