"""Calibrators, their caches and dynamic ranges."""

import numpy as np
import onnxruntime
import pytest

import camshaft
from camshaft import trt
from support import parse, random, relative_error, relu
from support.trt import Job, Memory, run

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


def int8_job(calibrator=None, **weights):
    job = Job()
    assert job.parse(model(**weights))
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


def cache_of(**ranges):
    return camshaft.write_calibration_cache(ranges, "min_max").encode()


@pytest.mark.parametrize(
    "cache",
    [cache_of(x=0.01), cache_of(x=0.01, other=1), cache_of(x=0.01, y=1, other=1), cache_of(x=0.01, b=1, d=1, more=1)],
)
def test_batches_come_before_another_networks_cache(cache):
    job = int8_job(Calibrator([X], cache))
    assert error_of(job.engine()) < 0.03
    assert "cache is not used" in job.log.text


def test_batches_come_before_the_cache_of_other_weights(calibrated):
    calibrator = Calibrator([X], calibrated[0].config.int8_calibrator.written)
    job = int8_job(calibrator, w=WEIGHTS["w"] * 50)
    assert error_of(job.engine(), w=WEIGHTS["w"] * 50) < 0.03


def test_with_no_batches_a_foreign_cache_is_still_not_used():
    job = int8_job(Calibrator([], cache_of(x=0.01, other=1)))
    assert error_of(job.engine()) < 0.003


def test_tensorrts_own_cache_is_used_despite_its_parsers_names():
    extra = {"(Unnamed Layer* 3) [Constant]_output": 1, "ONNXTRT_Broadcast_output": 1, "w_output": 1}
    calibrator = Calibrator([X * 100], cache_of(x=4.5, a=5, b=5, c=4, d=4, y=3, **extra))
    assert error_of(int8_job(calibrator).engine()) < 0.03
    assert calibrator.batches


def after_one_batch(failure):
    return lambda self, names: Calibrator.get_batch(self, names) or failure()


def raising(*arguments):
    raise OSError("no such picture")


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("method", "body", "words"),
    [
        ("get_batch", raising, "no such picture"),
        ("get_batch", after_one_batch(raising), "no such picture"),
        ("get_batch", after_one_batch(lambda: 7), "get_batch"),
        ("get_batch", after_one_batch(lambda: ["seven"]), "get_batch"),
        ("get_batch", after_one_batch(lambda: [0]), "no address"),
        ("get_algorithm", raising, "get_algorithm"),
        ("read_calibration_cache", raising, "read_calibration_cache"),
        ("read_calibration_cache", lambda self: 7, "read_calibration_cache"),
        ("write_calibration_cache", raising, "write_calibration_cache"),
    ],
)
def test_a_calibrator_that_fails_fails_the_build_and_gets_no_cache(method, body, words):
    calibrator = type("Faulty", (Calibrator,), {method: body})([X])
    job = int8_job(calibrator)
    assert (job.plan(), calibrator.written) == (None, None)
    job.log.has_error(words)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("get_batch_size", [raising, lambda self: 0, lambda self: 3])
def test_an_implicit_batch_needs_a_batch_size_that_fits(get_batch_size):
    job = Job()
    job.builder.max_batch_size = 2
    job.config.set_flag(trt.BuilderFlag.INT8)
    job.config.int8_calibrator = type("Faulty", (Calibrator,), {"get_batch_size": get_batch_size})([X])
    assert job.plan(job.network.add_convolution_nd(job.input(X[0]), 32, (3, 3), WEIGHTS["w"])) is None
    job.log.has_error("calibrator's")


def test_stop_iteration_ends_the_batches():
    calibrator = type("Iterating", (Calibrator,), {"get_batch": after_one_batch(iter(()).__next__)})([X])
    assert error_of(int8_job(calibrator).engine()) < 0.03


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
