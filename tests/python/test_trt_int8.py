"""Calibrators, their caches and dynamic ranges."""

import numpy as np
import onnxruntime
import pytest

import camshaft
from camshaft import trt
from support import parse, random, relative_error, relu
from trt_support import Job, Memory, run

X = random(2, 32, 12, 12)
WEIGHTS = {"w": random(32, 32, 3, 3) / 17, "v": random(32, 32, 3, 3, seed=1) / 17}
# The first node has the name of another tensor.
BODY = "[d] a = Conv(x, w)  b = Relu(a)  c = Conv(b, v)  [second] d = Relu(c)  [last] y = Conv(d, v)"


def model(**weights):
    return parse(f"(float[2, 32, 12, 12] x) => (float[2, 32, 6, 6] y) {{ {BODY} }}", **WEIGHTS | weights)


def error_of(engine, **weights):
    (wanted,) = onnxruntime.InferenceSession(model(**weights).SerializeToString()).run(None, {"x": X})
    return relative_error(run(engine, X)[0], wanted)


class Calibrator(trt.IInt8MinMaxCalibrator):
    def __init__(self, batches=(), cache=None):
        job = Job()
        job.parse(relu("1"))
        engine = job.engine()
        self.batches, self.cache, self.written = [Memory(engine, batch) for batch in batches], cache, None

    def get_batch(self, names):
        self.last = self.batches and self.batches.pop()
        return self.last and [self.last.address]

    def read_calibration_cache(self):
        return self.cache

    def write_calibration_cache(self, cache):
        self.written = cache.tobytes()


def int8_job(calibrator=None):
    job = Job()
    assert job.parse(model())
    job.config.set_flag(trt.BuilderFlag.INT8)
    job.config.int8_calibrator = calibrator
    return job


def eight_bit_convolutions(job):
    lines = [line.split(" -> ")[0].lower() for line in job.log.text.splitlines() if "Layer(Convolution)" in line]
    return sum("int8[" in line for line in lines)


@pytest.fixture(scope="module")
def calibrated():
    job = int8_job(Calibrator([X, X / 2]))
    return job, job.engine()


def test_batches_give_a_cache_by_tensor_name(calibrated):
    job, engine = calibrated
    written = job.config.int8_calibrator.written
    assert written.startswith(b"TRT-101303-MinMaxCalibration\n")
    stages = parse(f"(float[2, 32, 12, 12] x) => (float[N, C, H, W] b, float[N, C, h, w] d) {{ {BODY} }}", **WEIGHTS)
    b, d = onnxruntime.InferenceSession(stages.SerializeToString()).run(None, {"x": X})
    ranges = camshaft.read_calibration_cache(written)
    assert [ranges[name] for name in "xbd"] == pytest.approx([np.abs(X).max(), b.max(), d.max()], rel=0.01)
    assert eight_bit_convolutions(job) == 3
    assert error_of(engine) < 0.03


def test_a_cache_stands_in_for_batches_here_and_natively(calibrated):
    job, engine = calibrated
    cache = job.config.int8_calibrator.written
    calibrator = Calibrator([X * 100], cache)
    np.testing.assert_array_equal(run(int8_job(calibrator).engine(), X)[0], run(engine, X)[0])
    assert (len(calibrator.batches), calibrator.written) == (1, None)
    native = camshaft.build(model(), precision="int8", ranges=camshaft.read_calibration_cache(cache), tune=False)
    assert relative_error(native.run({"x": X})["y"], run(engine, X)[0]) < 2e-3


@pytest.mark.parametrize(
    "cache", [b"junk", b"TRT-8601-MinMaxCalibration\nother: 3c010a14\n", b"TRT-8601-EntropyCalibration2\nx: 3c010a14\n"]
)
def test_a_cache_that_is_damaged_foreign_or_of_another_algorithm_is_made_again(cache):
    calibrator = Calibrator([X], cache)
    assert error_of(int8_job(calibrator).engine()) < 0.03
    assert calibrator.written


def test_with_no_ranges_the_build_says_so_and_stays_in_floats():
    job = int8_job(Calibrator())
    assert error_of(job.engine()) < 0.003
    assert ("not INT8" in job.log.text, eight_bit_convolutions(job)) == (True, 0)


def set_ranges(job, **ranges):
    tensors = [job.network.get_input(0), *(layer.get_output(0) for layer in job.network)]
    for tensor in tensors:
        if tensor.name in ranges:
            tensor.dynamic_range = (-ranges[tensor.name], ranges[tensor.name] / 2)
    return job


def test_dynamic_ranges_quantise_the_layers_that_have_them():
    job = set_ranges(int8_job(), x=4.5, b=5)
    assert error_of(job.engine()) < 0.03
    assert eight_bit_convolutions(job) == 2
    assert "no range: last" in job.log.text


def test_a_dynamic_range_comes_before_the_calibrators():
    job = set_ranges(int8_job(Calibrator([X])), x=0.5)
    clipped = onnxruntime.InferenceSession(model().SerializeToString()).run(None, {"x": X.clip(-0.504, 0.5)})[0]
    assert relative_error(run(job.engine(), X)[0], clipped) < 0.03


def test_a_layer_can_be_kept_in_fp32():
    job = int8_job(Calibrator([X]))
    for layer in job.network:
        if layer.name in ("last", "v"):
            layer.precision = trt.float32
    assert error_of(job.engine()) < 0.03
    assert eight_bit_convolutions(job) == 2


def test_a_refit_keeps_the_calibration():
    job = int8_job(Calibrator([X]))
    job.config.set_flag(trt.BuilderFlag.REFIT)
    engine = job.engine()
    refitter = trt.Refitter(engine, job.log)
    assert refitter.set_named_weights("w", -WEIGHTS["w"])
    assert refitter.refit_cuda_engine(), job.log.errors
    assert 0.003 < error_of(engine, w=-WEIGHTS["w"]) < 0.05
