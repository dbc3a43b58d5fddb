"""A setter, an output type or a flag of the TensorRT interface takes effect, or is an error."""

import os

import numpy as np
import pytest

import camshaft
from camshaft import trt
from support import ROOT, needs_gpu, parse, python, random
from support.trt import Job, Memory, edit, fed, run

X = np.arange(5, dtype=np.float32)
Op, Output = trt.ElementWiseOperation, trt.LoopOutput


def result(job, layer, *arrays):
    return run(job.engine(layer), *arrays)[0]


@pytest.mark.parametrize(
    ("dtype", "scale", "wanted"), [(trt.fp8, 4 / 448, [-4, 0.5, 2, 4]), (trt.int4, 0.25, [-2, 0.5, 1.75, 1.75])]
)
def test_a_quantize_layer_takes_its_output_type(dtype, scale, wanted):
    job, x = Job(), trt.float32([-4, 0.5, 2, 4])
    step = job.constant(trt.float32(scale))
    layer = job.network.add_quantize(job.input(x), step)
    layer.set_output_type(0, trt.fp4)
    layer.reset_output_type(0)
    assert layer.get_output(0).dtype == trt.int8
    layer.set_output_type(0, dtype)
    assert (layer.to_type, layer.get_output(0).dtype) == (dtype, dtype)
    np.testing.assert_allclose(result(job, job.network.add_dequantize(layer.get_output(0), step), x), wanted, rtol=1e-6)


def linspace(job):
    return edit(job.network.add_fill((2,), trt.FillOperation.LINSPACE), alpha=2**24, beta=1)


def dequantized(job):
    return job.network.add_dequantize(job.constant(trt.int8([2, 4])), job.constant(trt.float32(0.5)))


def shape(job):
    return job.network.add_shape(job.constant(random(2, 3)))


@pytest.mark.parametrize(
    ("make", "dtype", "wanted"),
    [
        (linspace, trt.int32, [2**24, 2**24 + 1]),
        (linspace, trt.int64, [2**24, 2**24 + 1]),
        (dequantized, trt.float16, [1, 2]),
        (shape, trt.int32, [2, 3]),
        (lambda job: job.network.add_non_zero(job.constant(trt.int32([0, 7]))), trt.int64, [[1]]),
        (lambda job: job.network.add_identity(job.constant(trt.bool([1, 0]))), trt.float32, [1, 0]),
    ],
)
def test_other_layers_take_theirs(make, dtype, wanted):
    job = Job()
    layer = make(job)
    assert layer.get_output(0).dtype != dtype
    layer.set_output_type(0, dtype)
    y = result(job, layer)
    assert (y.dtype, y.tolist()) == (trt.nptype(dtype), wanted)


@pytest.mark.parametrize(("node", "dtype"), [("Relu(x)", trt.int32), ("QuantizeLinear(x, s, z)", trt.fp8)])
def test_an_output_type_that_a_layer_cannot_give_fails_the_build(node, dtype):
    job = Job()
    graph = f"(float[5] x) => (float[5] y) {{ [it] t = {node}  y = Cast<to = 1>(t) }}"
    assert job.parse(parse(graph, s=np.float32(1), z=np.int8(0)))
    next(layer for layer in job.network if layer.name == "it").set_output_type(0, dtype)
    assert job.plan() is None
    job.log.has_error('layer "it"', dtype.name)


@pytest.mark.parametrize(
    ("then", "wanted"),
    [
        (lambda job, y: None, [-127, -42, 21, 123]),
        (lambda job, y: job.network.add_cast(y, trt.float32), np.float32([-127, -42, 21, 123]) * 300 / 127),
        (lambda job, y: job.network.add_dequantize(y, job.constant(trt.float32(2))), [-254, -84, 42, 246]),
    ],
)
def test_a_cast_to_int8_is_scaled_by_its_dynamic_range(then, wanted):
    job, x = Job(), trt.float32([-300, -100, 50, 290])
    job.config.set_flag(trt.BuilderFlag.INT8)
    cast = job.network.add_cast(job.input(x), trt.int8)
    assert cast.get_output(0).shape == (4,)
    cast.get_output(0).dynamic_range = (-300, 300)
    assert cast.get_output(0).dtype == trt.int8
    np.testing.assert_allclose(result(job, then(job, cast.get_output(0)) or cast, x), wanted, rtol=1e-3)


def sliced(job, x):
    return job.network.add_slice(x, (0,), (2,), (1,))


def filled(job, x):
    return job.network.add_fill((2,), trt.FillOperation.LINSPACE)


def assigned(job, x):
    return job.network.add_slice_assign(x, (0,), (1,), (1,), job.constant(trt.float32([9])))


@pytest.mark.parametrize(
    ("make", "index", "tensor", "field", "value", "wanted"),
    [
        (sliced, 1, trt.int32([3]), "start", (1,), [1, 2]),
        (sliced, 2, trt.int32([4]), "shape", (1,), [0]),
        (sliced, 3, trt.int32([3]), "stride", (2,), [0, 2]),
        (sliced, 5, trt.int32([7]), "axes", (0,), [0, 1]),
        (assigned, 2, trt.int32([3]), "start", (1,), [0, 9, 2, 3, 4]),
        (lambda job, x: job.network.add_topk(x, trt.TopKOperation.MAX, 1, 1), 1, trt.int32(4), "k", 2, [4, 3]),
        (lambda job, x: job.network.add_shuffle(x), 1, trt.int32([5, 1]), "reshape_dims", (1, 5), [X.tolist()]),
        (filled, 0, trt.int32([4]), "shape", (3,), [0, 1, 2]),
        (filled, 1, trt.float32(4), "alpha", 7, [7, 8]),
        (filled, 2, trt.float32([4]), "beta", 7, [0, 7]),
    ],
)
def test_a_setter_drops_the_input_that_overrode_it(make, index, tensor, field, value, wanted):
    job = Job()
    layer = make(job, job.input(X))
    layer.set_input(index, job.constant(tensor))
    assert str(getattr(layer, field)) in ("(invalid)", "-1", "-1.0")
    setattr(layer, field, value)
    assert (layer.get_input(index), getattr(layer, field)) == (None, value)
    assert result(job, layer, X).tolist() == wanted


@pytest.mark.parametrize(("kernel", "factor"), [(trt.float32([3]), 3), (trt.Weights(), 2)])
def test_a_kernel_drops_its_input_unless_it_is_empty(kernel, factor):
    job, x = Job(), X.reshape(1, 1, 1, 5)
    layer = job.network.add_convolution_nd(job.input(x), 1, (1, 1), trt.Weights())
    edit(fed(layer, in1=job.constant(trt.float32([[[[2]]]]))), kernel=kernel)
    np.testing.assert_array_equal(result(job, layer, x), x * factor)


def test_a_parsed_reshape_obeys_whichever_was_set_last():
    job = Job()
    assert job.parse(parse("(float[5] x) => (float[A, B] y) { y = Reshape(x, s) }", s=np.int64([5, 1])))
    layer = job.network[-1]
    layer.__class__ = trt.IShuffleLayer
    assert edit(layer, reshape_dims=(1, 5)).get_output(0).shape == (1, 5)
    assert fed(layer, in1=job.constant(trt.int64([1, 1, 5]))).get_output(0).shape == (1, 1, 5)


def test_a_resize_with_a_shape_input_refuses_a_static_shape():
    job = Job()
    layer = edit(fed(job.network.add_resize(job.input(X)), in1=job.constant(trt.int32([10]))), shape=(15,))
    assert layer.get_output(0).shape == (10,)
    job.log.has_error("input 1")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda job, layer: layer.set_input(1, layer.get_input(0)), "at most 1 inputs"),
        (lambda job, layer: edit(layer.get_input(0), location=trt.TensorLocation.HOST), "on the host"),
        (lambda job, layer: edit(layer.get_input(0), broadcast_across_batch=True), "broadcast_across_batch"),
    ],
)
def test_what_cannot_be_granted_fails_the_build(spoil, words):
    job = Job()
    job.builder.max_batch_size = 2
    layer = job.network.add_unary(job.input(trt.int32([1])), trt.UnaryOperation.NEG)
    spoil(job, layer)
    assert job.plan(layer) is None
    job.log.has_error(words)


def test_a_reverse_iterator_starts_from_the_last_trip():
    job = Job()
    loop = job.network.add_loop()
    loop.add_trip_limit(job.constant(trt.int32(3)), trt.TripLimit.COUNT)
    item = loop.add_iterator(job.input(X), reverse=True).get_output(0)
    assert result(job, loop.add_loop_output(item, Output.CONCATENATE), X).tolist() == [2, 1, 0]


@pytest.mark.parametrize(("flags", "rows", "runs"), [(0, 4, False), (1, 1, False), (1, 4, True)])
@pytest.mark.parametrize("refittable", [False, True])
def test_a_batch_size_needs_an_engine_that_computes_so_many(flags, rows, runs, refittable):
    job, x = Job(flags), random(rows, 3)
    job.config.flags = refittable << int(trt.BuilderFlag.REFIT)
    engine = job.engine(job.network.add_unary(job.input(x), trt.UnaryOperation.NEG))
    buffers = [Memory(engine, x), Memory(engine, x)]
    context = engine.create_execution_context()
    assert context.execute(4, [buffer.address for buffer in buffers]) == runs
    assert runs or job.log.has_error("max_batch_size")
    assert context.execute(1, [buffer.address for buffer in buffers])


@pytest.mark.parametrize("body", ["Mul(x, zero)", "Sub(x, x)", "Div(x, x)", "MatMul(x, zeros)"])
def test_strict_nans_holds(body):
    job, x, zeros = Job(), trt.float32([[np.nan, 1], [np.inf, 0]]), np.zeros((2, 2), np.float32)
    job.config.set_flag(trt.BuilderFlag.STRICT_NANS)
    job.config.set_flag(trt.BuilderFlag.SPARSE_WEIGHTS)
    assert job.parse(parse(f"(float[2, 2] x) => (float[2, 2] y) {{ y = {body} }}", zero=np.float32(0), zeros=zeros))
    assert np.isnan(run(job.engine(), x)[0][:, 0]).all()
    assert "STRICT_NANS" not in job.log.text


LOOKUP = "(float[2, 3] x, int64[2] i) => (int64[2] y) { t = Gather(x, i)  y = ArgMax<axis = 1, keepdims = 0>(t) }"


def test_release_8_binds_int32_in_place_of_int64(monkeypatch):
    monkeypatch.setenv("CAMSHAFT_TRT_VERSION", "8.6.1")
    job = Job()
    assert job.parse(parse(LOOKUP))
    shape_layer = job.network.add_shape(job.network.get_input(0))
    assert {t.dtype for t in (job.network.get_input(1), job.network.get_output(0))} == {trt.int32}
    engine = job.engine(shape_layer)
    x, spare = trt.float32([[0, 0, 1], [0, 1, 0]]), np.full(4, -1, np.int32)
    buffers = [Memory(engine, array) for array in (x, trt.int32([1, 0]), spare, spare)]
    assert engine.create_execution_context().execute_v2([buffer.address for buffer in buffers])
    assert [buffer.read((4,)).tolist() for buffer in buffers[2:]] == [[1, 2, -1, -1], [2, 3, -1, -1]]


def test_release_8_refuses_what_it_would_overrun(monkeypatch):
    plan = camshaft.build(parse(LOOKUP), tune=False).serialize()
    monkeypatch.setenv("CAMSHAFT_TRT_VERSION", "8.6.1")
    job = Job()
    assert trt.Runtime(job.log).deserialize_cuda_engine(plan) is None
    assert job.network.add_input("wide", trt.int64, (1,)) is None
    job.log.has_error('"i" is INT64', '"wide"')


WITH_THE_DRIVER_ALONE = """
import ctypes, threading
from support import relu
from support.trt import Job, trt

driver = ctypes.CDLL("libcuda.so.1")
assert driver.cuInit(0) == 0
statuses = []

def allocate_after(step):
    step()
    statuses.append(driver.cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(256)))

job = Job()
job.parse(relu("2"))
allocate_after(job.plan)
plan, engine = job.plan(), job.engine()
for step in lambda: trt.Runtime(job.log).deserialize_cuda_engine(plan), engine.create_execution_context:
    thread = threading.Thread(target=allocate_after, args=[step])
    thread.start()
    thread.join()
print(statuses)
"""


@needs_gpu
def test_the_primary_context_becomes_current_where_none_was():
    path = os.pathsep.join([str(ROOT / "tests/python"), os.environ["PYTHONPATH"]])
    environment = os.environ | {"PYTHONPATH": path, "CAMSHAFT_DEVICE": "cuda"}
    assert python("-c", WITH_THE_DRIVER_ALONE, env=environment).stdout == "[0, 0, 0]\n"


def test_a_block_shape_says_what_a_block_size_would():
    job, x = Job(), random(2, 32)
    rows = job.input(x)
    by_size = job.network.add_dynamic_quantize(rows, 1, 16, trt.fp8, trt.float32)
    by_shape = job.network.add_dynamic_quantize_v2(rows, (1, 16), trt.fp8, trt.float32)
    restored = [job.network.add_dequantize(layer.get_output(0), layer.get_output(1)) for layer in (by_size, by_shape)]
    restored[1].block_shape = (1, 16)
    first, second = run(job.engine(*restored), x)
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(second, x, rtol=0.07)
    restored[1].block_shape = (2, 16)
    assert job.plan() is None
    job.log.has_error("block shape is (2, 16)")
