"""camshaft-trtexec, and the C++ examples of the TensorRT interface."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import camshaft
from camshaft import trt
from support import ROOT, call, needs_gpu, parse, random, relative_error, relu, saved

TRTEXEC = Path(os.environ.get("CAMSHAFT_TEST_TRTEXEC", ROOT / "build/camshaft-trtexec"))
QUICK = ("--warmUp=0", "--duration=0", "--iterations=12")


@pytest.fixture
def trtexec(tmp_path):
    saved(relu(), tmp_path / "model.onnx")
    return lambda *flags, **settings: call(TRTEXEC, *flags, cwd=tmp_path, **settings)


def test_trtexec_builds_saves_loads_times_and_exports(trtexec, tmp_path):
    trtexec(
        "--onnx=model.onnx", "--minShapes=x:1x3", "--maxShapes='x':8x3", "--saveEngine=model.plan", "--skipInference"
    )
    x = random(5, 3)
    x.tofile(tmp_path / "x.bin")
    exports = [f"--export{name}={name}.json" for name in ("Output", "Times", "Profile", "LayerInfo")]
    printed = trtexec("--loadEngine=model.plan", "--shapes=x:5x3", "--loadInputs=x:x.bin", *QUICK, *exports).stdout
    assert re.search(r"\] \[I\] GPU Compute Time: min = \S+ ms, max = .*percentile\(99%\) = \S+ ms\n", printed)
    assert printed.splitlines()[-1].startswith("&&&& PASSED TensorRT.trtexec [TensorRT v101303] [b9] # ")
    (output,), times, profile, layers = (json.loads((tmp_path / flag.split("=")[1]).read_text()) for flag in exports)
    assert (output["dimensions"], len(times), profile[0]) == ("5x3", 12, {"count": 12})
    assert [row["name"] for row in profile[1:]] == layers["Layers"]
    np.testing.assert_array_equal(np.float32(output["values"]), np.maximum(x, 0).reshape(-1))
    np.testing.assert_array_equal(camshaft.load(tmp_path / "model.plan").run({"x": x})["y"], np.maximum(x, 0))


def test_trtexec_makes_random_half_inputs(trtexec, tmp_path):
    formats = ("--inputIOFormats=fp16:chw", "--outputIOFormats=fp16:chw")
    trtexec("--onnx=model.onnx", "--fp16", "--shapes=x:200x3", "--exportOutput=y.json", *formats, *QUICK)
    values = json.loads((tmp_path / "y.json").read_text())[0]["values"]
    assert (min(values), round(max(values)), np.mean(values)) == (0, 1, pytest.approx(0.25, abs=0.05))


def test_trtexec_runs_several_contexts_at_once(trtexec, tmp_path):
    printed = trtexec("--onnx=model.onnx", "--shapes=x:2x3", "--infStreams=3", *QUICK).stdout
    assert "Timing trace has 36 queries" in printed


def test_trtexec_takes_int8_ranges_from_a_cache_or_makes_them_up(trtexec, tmp_path):
    x, w = random(4, 64) * 10, random(64, 64, seed=1)
    saved(parse("(float[4, 64] x) => (float[4, 64] y) { y = MatMul(x, w) }", w=w), tmp_path / "model.onnx")
    x.tofile(tmp_path / "x.bin")
    (tmp_path / "x.cache").write_text(camshaft.write_calibration_cache({"x": np.abs(x).max()}))
    flags = ("--onnx=model.onnx", "--int8", "--loadInputs=x:x.bin", "--exportOutput=y.json", *QUICK)
    for extra, seen in (["--calib=x.cache"], x), ([], x.clip(-2.016, 2)):
        assert ("good only for timing" in trtexec(*flags, *extra).stderr) == (not extra)
        y = np.reshape(json.loads((tmp_path / "y.json").read_text())[0]["values"], (4, 64))
        assert 0.002 < relative_error(y, seen @ w) < 0.02


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--optShapes=input:1x3", ['"input"', '"x"']),
        ("--fp61", ["unknown flag"]),
        ("--useDLACore=0", ["not supported"]),
    ],
)
def test_trtexec_refuses_and_writes_no_plan(trtexec, tmp_path, flag, words):
    result = trtexec("--onnx=model.onnx", "--saveEngine=model.plan", flag, status=1)
    assert all(word in result.stderr for word in words)
    assert "&&&& FAILED" in result.stdout
    assert not (tmp_path / "model.plan").exists()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_the_cpp_examples_compile_as_cpp11_against_an_installed_copy(tmp_path, device):
    if device == "cuda" and shutil.which("nvcc") is None:
        pytest.skip("needs nvcc")
    source, settings = ROOT / "examples/tensorrt", {"cwd": tmp_path, "env": os.environ | {"CAMSHAFT_DEVICE": device}}
    call("cmake", "--install", ROOT / "build", "--prefix", tmp_path / "prefix")
    options = (f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}", f"-DON_GPU={device == 'cuda'}")
    call("cmake", "-S", source, "-B", tmp_path, "-G", "Ninja", *options)
    call("cmake", "--build", tmp_path)
    printed = call("./three_styles", source / "tiny.wts", **settings).stdout
    assert printed.splitlines() == [f"{style}: 0 2 10 14 1 1 1 1" for style in (8, 10, 11)]
    log = call("./silu_plugin", "build", "silu.plan", **settings).stderr
    assert re.search(r"Layer\(Plugin\).*\(Half\[-1,-1,64\]\) -> .*\(Half\[-1,-1,64\]\)", log)
    assert call("./silu_plugin", "run", "silu.plan", **settings).stdout == "640 values agree\n4096 values agree\n"

    # As a Makefile that was written for TensorRT links it.
    folders = {"CPATH": "include/camshaft/tensorrt", "LIBRARY_PATH": "lib/camshaft/tensorrt", "LD_LIBRARY_PATH": "lib"}
    settings["env"] |= {name: f"{tmp_path}/prefix/{folder}:{os.getenv(name, '')}" for name, folder in folders.items()}
    libraries = ("-lnvinfer", "-lnvinfer_plugin", "-lnvonnxparser")
    compiler = ("c++", "-std=c++11") if device == "cpu" else ("nvcc", "-x", "cu")
    call(*compiler, source / "three_styles.cpp", *libraries, "-o", "plain", **settings)
    assert call("./plain", source / "tiny.wts", **settings).stdout == printed


FIND_TENSORRT = """cmake_minimum_required(VERSION 3.24)
project(theirs CXX)
find_path(TRT_INCLUDE NvInfer.h HINTS ${TENSORRT_ROOT} PATH_SUFFIXES include REQUIRED)
add_executable(theirs theirs.cpp)
target_include_directories(theirs PRIVATE ${TRT_INCLUDE})
foreach(name nvinfer nvinfer_plugin nvonnxparser)
  find_library(${name}_FILE ${name} HINTS ${TENSORRT_ROOT} PATH_SUFFIXES lib NO_CMAKE_SYSTEM_PATH REQUIRED)
  target_link_libraries(theirs PRIVATE ${${name}_FILE})
endforeach()
"""


def test_a_projects_own_search_finds_a_folder_laid_out_as_tensorrts(tmp_path):
    call("cmake", "--install", ROOT / "build", "--prefix", tmp_path / "prefix")
    (tmp_path / "CMakeLists.txt").write_text(FIND_TENSORRT)
    source = '#include <NvInferPlugin.h>\nint main() { return !initLibNvInferPlugins(nullptr, ""); }\n'
    (tmp_path / "theirs.cpp").write_text(source)
    root = tmp_path / "prefix/lib/camshaft/tensorrt"
    call("cmake", "-S", tmp_path, "-B", tmp_path / "out", "-G", "Ninja", f"-DTENSORRT_ROOT={root}")
    call("cmake", "--build", tmp_path / "out")
    call(tmp_path / "out/theirs", env=os.environ | {"LD_LIBRARY_PATH": f"{root}/lib:{tmp_path}/prefix/lib"})


LIBRARY = """#include <NvInfer.h>
using namespace nvinfer1;
struct Creator : IPluginCreatorV3One {
  char const* getPluginName() const noexcept override { return "FromLibrary"; }
  char const* getPluginVersion() const noexcept override { return "1"; }
  char const* getPluginNamespace() const noexcept override { return ""; }
  PluginFieldCollection const* getFieldNames() noexcept override { return nullptr; }
  IPluginV3* createPlugin(char const*, PluginFieldCollection const*, TensorRTPhase) noexcept override { return {}; }
};
REGISTER_TENSORRT_PLUGIN(Creator);
"""


def test_a_plugin_library_can_be_deregistered_and_loaded_again(tmp_path):
    library, registry = tmp_path / "libtheirs.so", trt.get_plugin_registry()
    flags = ("-std=c++11", "-shared", "-fPIC", "-I", ROOT / "compat/tensorrt/include", "-o", library)
    call("c++", *flags, "-x", "c++", "-", "-x", "none", os.fsdecode(camshaft._trt.LIBRARY), input=LIBRARY)
    for _ in range(2):
        handle = registry.load_library(library)
        assert registry.get_creator("FromLibrary", "1").name == "FromLibrary"
        registry.deregister_library(handle)
        assert registry.get_creator("FromLibrary", "1") is None
