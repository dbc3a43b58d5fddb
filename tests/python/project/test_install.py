"""Installed copies, used from outside the checkout: the wheel, and the CMake package."""

import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import camshaft
from support import ROOT, call, code_blocks, image_model, python, saved

# What a user's shell has none of.
OURS = ("PYTHONPATH", "LD_LIBRARY_PATH", "VIRTUAL_ENV")


@pytest.fixture
def outside(tmp_path):
    """Runs a program in an empty folder that has model.onnx and x.npy."""
    saved(image_model(), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", np.zeros((1, 3, 4, 4), np.float32))
    environment = {name: value for name, value in os.environ.items() if name not in OURS}
    return lambda *command: call(*command, cwd=tmp_path, env=environment).stdout


@pytest.fixture(scope="module", params=["native", pytest.param("portable", marks=pytest.mark.full)])
def wheel(request, tmp_path_factory):
    """$CAMSHAFT_WHEEL names one to test in place of building any."""
    if given := os.environ.get("CAMSHAFT_WHEEL"):
        return Path(given).resolve()
    portable = ["--portable"] * (request.param == "portable")
    if portable and not any(map(shutil.which, ("micromamba", "mamba", "conda"))):
        pytest.skip("needs micromamba")
    folder = tmp_path_factory.mktemp("dist")
    python(ROOT / "scripts/build_wheel.py", folder, *portable)
    (path,) = folder.glob("*manylinux_2_17*.whl" if portable else "*.whl")
    return path


def build_examples(outside, where):
    outside("cmake", "-S", ROOT / "examples/cpp", "-B", "examples", "-G", "Ninja", where)
    outside("cmake", "--build", "examples")
    assert outside("examples/run_model", "model.onnx", "model.plan") == "y: 8 x float32, first 1\n"
    assert outside("examples/slice_assignment").split() == ["5", "2", "5", "4", "9", "0", "7", "6"]


def install_and_run(outside, folder, requirement):
    python("-m", "venv", folder / "env")
    outside("env/bin/pip", "install", "--quiet", requirement)
    outside("env/bin/camshaft", "build", "model.onnx")
    outside("env/bin/camshaft", "run", "model.plan", "--input", "x.npy", "-o", "y.npy")
    np.testing.assert_array_equal(np.load(folder / "y.npy"), np.ones((1, 8, 4, 4)))


def test_a_cmake_project_links_against_an_installed_copy_that_was_moved(outside, tmp_path):
    outside("cmake", "--install", ROOT / "build", "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved here")
    build_examples(outside, f"-DCMAKE_PREFIX_PATH={prefix}")

    (tmp_path / "CMakeLists.txt").write_text(*code_blocks("docs/cpp.md", "cmake"))
    for page, first in ("docs/cpp.md", 1), ("docs/plugins.md", 3):
        (tmp_path / "main.cpp").write_text(*code_blocks(page, "cpp"))
        outside("cmake", "-B", "manual", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
        outside("cmake", "--build", "manual")
        assert outside("manual/app") == f"y starts with {first}\n"


def test_the_wheel_is_small_and_complete(wheel):
    assert "manylinux" in wheel.name
    assert wheel.name.startswith(f"camshaft-{camshaft.__version__}-")
    assert ("-cp312-abi3-" if sys.version_info >= (3, 12) else "-cp311-cp311-") in wheel.name
    assert wheel.stat().st_size < 30e6
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert {f"camshaft/{name}" for name in ("py.typed", "_core.pyi", "include/camshaft/camshaft.h")} <= names
    assert len([name for name in names if name.startswith("camshaft/_core.") and name.endswith(".so")]) == 1


def test_the_wheel_works_in_a_clean_environment(wheel, outside, tmp_path):
    install_and_run(outside, tmp_path, wheel)
    assert "PASSED" in outside("env/bin/camshaft-trtexec", "--onnx=model.onnx", "--shapes=x:1x3x4x4", "--duration=0")
    outside("env/bin/camshaft", "inspect", "model.plan", "--html", "page.html")
    # An exception must cross from one binary to the next, though each may have a C++ library of its own.
    catch = "import camshaft.trt\ntry: camshaft.load('x.npy')\nexcept camshaft.Error as error: print(error)"
    assert "x.npy" in outside("env/bin/python", "-c", catch)
    loaded = outside(
        "env/bin/python", "-c", "from camshaft import build; print(open('/proc/self/maps').read())"
    ).split()
    libraries = [path for path in loaded if any(name in path for name in ("libcamshaft", "libfmt", "libhwy"))]
    assert libraries
    assert all(path.startswith(str(tmp_path)) for path in libraries)

    outside("env/bin/camshaft", "triton", "model.plan", "-o", "served")
    provider = outside("env/bin/python", "-c", "import camshaft; print(camshaft.ort.library_path())").strip()
    backend = tmp_path / "served/backends/camshaft/libtriton_camshaft.so"
    for plug_in, home in (provider, tmp_path / "env"), (backend, backend.parent):
        linked = [line for line in outside("ldd", plug_in).splitlines() if re.search("lib(camshaft|fmt|hwy)", line)]
        assert linked and all(f"=> {home}/" in line for line in linked)
    register = "import camshaft, onnxruntime; camshaft.ort.register(); print(onnxruntime.get_available_providers())"
    with_ours = f"import sys; sys.path.append({str(Path(onnxruntime.__file__).parents[1])!r}); {register}"
    assert "CamshaftExecutionProvider" in outside("env/bin/python", "-c", with_ours)

    folder = outside("env/bin/python", "-c", "import camshaft; print(camshaft.cmake_dir())").strip()
    build_examples(outside, f"-DCamshaft_DIR={folder}")


@pytest.mark.full
def test_pip_installs_the_last_commit_from_git(outside, tmp_path):
    install_and_run(outside, tmp_path, f"git+{ROOT.as_uri()}")
