"""The plans, caches and tactics files that release 0.1 made still open and give their answers."""

import re

import numpy as np
import onnx
import pytest

import camshaft
from camshaft import trt
from support import ROOT, refusal
from support.judges import assert_close
from support.trt import Job, Log, run

FOLDER = ROOT / "tests/python/fixtures/release_0_1"
MODEL = FOLDER / "classifier.onnx"
OP_PLANS = ["windows", "reductions", "movement", "maths", "data_dependent", "plugin"]
# The whole registry of that release but for "fused", which is made on loading and never stored.
VERSION_1_OPS = """
    constant from_dims map iota reshape transpose broadcast slice concat assign pad gather scatter reduce arg_reduce
    cumulative top_k softmax norm matmul attention conv conv_transpose pool read_dim non_zero if loop plugin bit_cast
    suppress unique determinant entropy
"""
# Another processor may sum in another order, and so round a narrow float the other way.
TOLERANCES = {"fp32": 1e-5, "tf32": 1e-3, "fp16": 1e-3, "bf16": 8e-3, "int8": 2e-3, "fp8": 2e-3}


@pytest.fixture(scope="module", autouse=True)
def _plugin():
    def cube(inputs, outputs, stream):
        outputs[0][...] = inputs[0] ** 3

    camshaft.Plugin("StoredCube", cube)


def load(name):
    return camshaft.load(FOLDER / f"{name}.plan", device="cpu", threads=1)


def assert_answers(engine, name, tolerance=1e-5):
    stored = dict(np.load(FOLDER / f"{name}.npz"))
    outputs = engine.run({port.name: stored.pop(port.name) for port in engine.inputs})
    assert outputs.keys() == stored.keys()
    for output, expected in stored.items():
        assert_close(outputs[output], expected, tolerance)


@pytest.mark.parametrize("name", [*OP_PLANS, "holds_onnx"])
def test_a_plan_gives_its_answers_and_can_be_saved_again(name):
    engine = load(name)
    assert_answers(engine, name)
    assert_answers(camshaft.load(engine.serialize(), device="cpu", threads=1), name)


def test_the_plans_hold_every_op():
    stored = b"".join((FOLDER / f"{name}.plan").read_bytes() for name in OP_PLANS)
    # Text is stored after its length, which is doubled as a zigzag varint.
    assert [op for op in VERSION_1_OPS.split() if bytes([2 * len(op)]) + op.encode() not in stored] == []
    assert len(set(VERSION_1_OPS.split())) == 34


@pytest.mark.parametrize("precision", TOLERANCES)
def test_a_plan_keeps_its_precision(precision):
    engine = load(precision)
    assert engine.precision == precision
    assert_answers(engine, precision, TOLERANCES[precision])


def assert_classifies(engine):
    stored = np.load(FOLDER / "fp32.npz")
    assert_close(run(engine, stored["x"])[0], stored["y"])


@pytest.mark.parametrize(("name", "header"), [("tensorrt", b"CAMSTRT1"), ("tensorrt_refittable", b"CAMSTRT2")])
def test_a_plan_with_the_tensorrt_header(name, header):
    plan, log = (FOLDER / f"{name}.engine").read_bytes(), Log()
    assert plan.startswith(header)
    engine = trt.Runtime(log).deserialize_cuda_engine(plan)
    assert engine, log.errors
    assert (engine.name, engine.refittable) == ("classifier", name == "tensorrt_refittable")
    assert_classifies(engine)
    if engine.refittable:
        refitter = trt.Refitter(engine, log)
        assert refitter.set_named_weights("v", np.zeros((32, 8), np.float32)) and refitter.refit_cuda_engine()
        assert_close(run(engine, np.ones((2, 4, 4, 4), np.float32))[0], np.full((2, 8), 1 / 8, np.float32))


def test_a_timing_cache_opens_whole():
    job, stored = Job(), (FOLDER / "timing.cache").read_bytes()
    cache = job.config.create_timing_cache(stored)
    assert bytes(cache.serialize()) == stored
    job.config.builder_optimization_level = 3
    assert job.config.set_timing_cache(cache, ignore_mismatch=False)
    assert job.parse(onnx.load(MODEL))
    assert_classifies(job.engine())


def test_a_calibration_cache_gives_the_same_int8_engine():
    engine = camshaft.build(MODEL, device="cpu", precision="int8", ranges=FOLDER / "calibration.cache", tune=False)
    assert_answers(engine, "int8", TOLERANCES["int8"])


def test_a_tactics_file_is_followed_where_it_matches_and_tuned_where_it_does_not():
    text = (FOLDER / "tactics.txt").read_text()
    assert_answers(camshaft.build(MODEL, device="cpu", threads=1, tactics=text), "fp32")

    engine = camshaft.build(MODEL, device="cpu", threads=1, tactics=text.replace("pool/plain", "pool/retired"))
    assert_answers(engine, "fp32")
    (note,) = engine.notes
    assert "another release" in note and '"pool"' in note and '"softmax"' not in note

    with refusal("cannot use pool/retired", "Record them again"):
        camshaft.build(MODEL, device="cpu", threads=1, tactics=re.sub(r"pool/\S+", "pool/retired", engine.tactics))
