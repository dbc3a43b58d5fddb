"""The default INT8 tolerance, through a calibrator, its cache and a refit."""

import numpy as np
import pytest
from test_trt_int8 import Calibrator

import camshaft
from camshaft import trt
from support import relative_error
from support.lopsided import X, lopsided, right
from support.trt import Job, run


def int8_job(calibrator):
    model = lopsided()
    for value in (model.graph.input[0], model.graph.output[0]):
        value.type.tensor_type.shape.dim[0].dim_value = len(X)
    job = Job()
    assert job.parse(model)
    job.config.set_flag(trt.BuilderFlag.INT8)
    job.config.int8_calibrator = calibrator
    return job


def error_of(engine):
    return relative_error(run(engine, X)[0], right(lopsided()))


@pytest.mark.parametrize("algorithm", trt.CalibrationAlgoType)
def test_a_calibrator_holds_the_tolerance_and_so_does_its_cache(algorithm, monkeypatch):
    monkeypatch.setattr(Calibrator, "get_algorithm", lambda self: algorithm)
    calibrator = Calibrator([X])
    engine = int8_job(calibrator).engine()
    assert 0.002 < error_of(engine) < 0.1
    from_cache = Calibrator([], calibrator.written)
    np.testing.assert_array_equal(run(int8_job(from_cache).engine(), X)[0], run(engine, X)[0])
    assert from_cache.written is None
    native = camshaft.build(lopsided(), precision="int8", ranges=camshaft.read_calibration_cache(calibrator.written))
    assert relative_error(native.run({"x": X})["y"], right(lopsided())) < 0.1


def test_a_refit_keeps_what_was_widened():
    job = int8_job(Calibrator([X]))
    job.config.set_flag(trt.BuilderFlag.REFIT)
    engine = job.engine()
    refitter = trt.Refitter(engine, job.log)
    v = np.frombuffer(lopsided().graph.initializer[1].raw_data, np.float32)
    assert refitter.set_named_weights("v", -v)
    assert refitter.refit_cuda_engine(), job.log.errors
    assert relative_error(run(engine, X)[0], -right(lopsided())) < 0.1


def test_a_dynamic_range_is_obeyed_and_its_cost_is_told():
    job = int8_job(Calibrator([X]))
    job.network.get_input(0).dynamic_range = (-4, 4)
    assert error_of(job.engine()) > 0.1
    assert 'output "y" has an error of' in job.log.text
