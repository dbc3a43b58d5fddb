"""NVIDIA's Polygraphy, unmodified. Running an engine needs a GPU, since Polygraphy allocates CUDA memory."""

import importlib.util

import numpy as np
import pytest

import camshaft
from support import needs_gpu, parse, python, random, saved

pytestmark = pytest.mark.skipif(importlib.util.find_spec("polygraphy") is None, reason="needs Polygraphy")
PROFILE = "--trt-min-shapes x:[1,32,12,12] --trt-opt-shapes x:[2,32,12,12] --trt-max-shapes x:[4,32,12,12]"


@pytest.fixture
def polygraphy(tmp_path):
    body = """
        [conv] a = Conv<pads = [1, 1, 1, 1]>(x, w)  b = Relu(a)  c = MaxPool<kernel_shape = [2, 2]>(b)  d = Conv(c, w)
        e = GlobalAveragePool(d)  f = Flatten(e)  y = Gemm(f, v)
    """
    weights = {"w": random(32, 32, 3, 3) / 17, "v": random(32, 10) / 6}
    saved(parse(f"(float[N, 32, 12, 12] x) => (float[N, 10] y) {{ {body} }}", **weights), tmp_path / "model.onnx")

    def call(line):
        return python("-m", "camshaft.trt", "polygraphy", *line.split(), cwd=tmp_path).stdout

    return call


def test_convert_and_inspect(polygraphy, tmp_path):
    polygraphy(f"convert model.onnx -o model.engine --fp16 {PROFILE}")
    printed = polygraphy("inspect model model.engine --show layers attrs")
    assert all(words in printed for words in ("==== TensorRT Engine ====", "max=(4, 32, 12, 12)", "Op: Convolution"))
    printed = polygraphy("inspect model model.onnx --display-as trt --show layers attrs weights")
    assert all(words in printed for words in ("LayerType.CONVOLUTION", "conv.num_output_maps = 32"))


def test_loading_saved_tactics_gives_the_same_plan(polygraphy, tmp_path, monkeypatch):
    monkeypatch.setenv("CAMSHAFT_CACHE_DIR", "")
    polygraphy(f"convert model.onnx -o first.engine --fp16 --save-tactics tactics.json {PROFILE}")
    polygraphy(f"convert model.onnx -o second.engine --fp16 --load-tactics tactics.json {PROFILE}")
    assert (tmp_path / "first.engine").read_bytes() == (tmp_path / "second.engine").read_bytes()
    assert "Layer: conv" in polygraphy("inspect tactics tactics.json")


@needs_gpu
@pytest.mark.parametrize(
    "options",
    [
        "",
        "--fp16 --atol 1e-2 --rtol 1e-2",
        f"--input-shapes x:[3,32,12,12] {PROFILE}",
        "--trt-outputs mark all --onnx-outputs mark all",
    ],
    ids=["fp32", "fp16", "dynamic", "every tensor"],
)
def test_run_agrees_with_onnx_runtime(polygraphy, options):
    assert "PASSED | Runtime" in polygraphy(f"run model.onnx --trt --onnxrt {options}")


@needs_gpu
def test_int8_writes_a_cache_and_then_reads_it(polygraphy, tmp_path):
    line = "run model.onnx --trt --onnxrt --int8 --calibration-cache model.cache --atol 5e-2 --rtol 5e-2 -vv"
    first, second = polygraphy(line), polygraphy(line)
    assert "calibrating on the calibrator's batches" in first
    assert "ranges from the calibration cache" in second
    assert all("Int8[" in printed.replace("Uint8", "Int8") for printed in (first, second))
    ranges = camshaft.read_calibration_cache((tmp_path / "model.cache").read_bytes())
    np.testing.assert_allclose(ranges["x"], 1, atol=0.05)


@needs_gpu
def test_a_converted_engine_runs(polygraphy):
    polygraphy(f"convert model.onnx -o model.engine {PROFILE}")
    polygraphy("run model.onnx --onnxrt --input-shapes x:[4,32,12,12] --save-inputs x.json --save-outputs y.json")
    assert "PASSED | Runtime" in polygraphy("run model.engine --trt --load-inputs x.json --load-outputs y.json")
