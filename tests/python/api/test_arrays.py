"""Arrays in and out: layouts, types, ownership and refusals."""

import enum
import gc
import sys

import ml_dtypes
import numpy as np
import pytest

import camshaft
from support import lookup, non_zero, parse, random, refusal, relu


class OnlyDlpack:
    """Hides everything of an array but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldDlpack(OnlyDlpack):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__(stream=stream)


class EnumDlpack(OnlyDlpack):
    """Names its device as PyTorch does."""

    def __init__(self, array):
        super().__init__(array)
        self.__dlpack_device__ = lambda: (enum.IntEnum("DeviceType", ["cpu"]).cpu, 0)


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def misaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


def field_of_records(x):
    records = np.zeros(x.shape, [("value", x.dtype), ("tag", "u1")])
    records["value"] = x
    return records["value"]


LAYOUTS = {
    "dense": lambda x: x,
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "gaps": lambda x: np.repeat(x, 3, axis=1)[:, ::3],
    "read-only": read_only,
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "big-endian fortran": lambda x: np.asfortranarray(x.astype(x.dtype.newbyteorder(">"))),
    "misaligned": misaligned,
    "field of records": field_of_records,
    "memoryview": memoryview,
    "dlpack": OnlyDlpack,
    "dlpack with strides": lambda x: OnlyDlpack(np.asfortranarray(x)[::-1].copy("F")[::-1]),
    "dlpack read-only": lambda x: OnlyDlpack(read_only(x)),
    "dlpack without versions": OldDlpack,
    "dlpack with an enumerated device": EnumDlpack,
}
DTYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float16", "float32"]
DTYPES += ["float64", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


@pytest.fixture(scope="module")
def engine():
    return camshaft.build(relu())


@pytest.fixture(params=["engine", "context"])
def run(request, engine):
    return engine.run if request.param == "engine" else engine.context().run


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read_by_its_meaning(run, layout):
    x = random(5, 3)
    np.testing.assert_array_equal(run({"x": LAYOUTS[layout](x)})["y"], np.maximum(x, 0), strict=True)


def test_a_broadcast_array_is_read_by_its_meaning(run):
    x = np.broadcast_to(np.float32([1, -2, 3]), (4, 3))
    assert run({"x": x})["y"].tolist() == [[1, 0, 3]] * 4


def test_a_permuted_view_is_not_read_as_dense():
    x = np.arange(12, dtype=np.float32).reshape(1, 2, 2, 3).transpose(0, 3, 1, 2)
    y = camshaft.build(relu("1, 3, 2, 2")).run({"x": x})["y"]
    assert y.ravel().tolist() == [0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11]


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: np.dtype(dtype).name)
def test_every_type_goes_in_and_comes_out(dtype):
    graph = camshaft.Graph()
    graph.output("y", graph.input("x", dtype, (2, 3)).T)
    engine = camshaft.build(graph)
    x = np.arange(6).reshape(3, 2).astype(dtype).T
    np.testing.assert_array_equal(engine.run({"x": x})["y"], x.T, strict=True)
    buffer = np.zeros((3, 2), dtype)
    engine.context().run({"x": x}, outputs={"y": buffer})
    np.testing.assert_array_equal(buffer, x.T)


def test_scalars_and_empty_arrays(run):
    assert run({"x": np.zeros((0, 3), np.float32)})["y"].shape == (0, 3)
    negate = camshaft.build(parse("(float x) => (float y) { y = Neg(x) }"))
    for x in (np.float32(2), np.array(2, np.float32), np.array(2, ">f4")):
        np.testing.assert_array_equal(negate.run({"x": x})["y"], np.array(-2, np.float32), strict=True)


def test_results_belong_to_the_caller():
    engine = camshaft.build(relu())
    context = engine.context()
    x = np.ones((2, 3), np.float32)
    results = [run({"x": x * k})["y"] for k, run in enumerate([engine.run, engine.run, context.run, context.run])]
    del engine, context
    gc.collect()
    for k, y in enumerate(results):
        y += 1
        np.testing.assert_array_equal(y, x * k + 1)


def test_an_input_or_a_constant_passed_through_is_a_copy():
    model = parse("(float[2] x) => (float[2] y, float[2] z) { y = Identity(x)  z = Identity(w) }", w=np.float32([3, 4]))
    engine, x = camshaft.build(model), np.float32([1, 2])
    for result in engine.run({"x": x}).values():
        result[:] = 0
    assert {name: y.tolist() for name, y in engine.run({"x": x}).items()} == {"y": [1, 2], "z": [3, 4]}


def test_outputs_come_in_the_model_s_order():
    model = parse("(float[1] x) => (float[1] z, float[1] a, float[1] m) { a = Neg(x)  m = Abs(x)  z = Exp(x) }")
    assert list(camshaft.build(model).run({"x": random(1)})) == ["z", "a", "m"]


@pytest.mark.parametrize("wrap", [lambda x: x, OnlyDlpack])
def test_a_run_keeps_no_reference(run, wrap):
    x = random(2, 3)
    given = wrap(x)
    before = sys.getrefcount(x)
    run({"x": given})
    with pytest.raises(camshaft.Error):
        run({"x": given, "other": given})
    assert sys.getrefcount(x) == before


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"input": random(2, 3)}, ['"input"', "x"]),
        ({"x": random(2, 3), "extra": random(1)}, ['"extra"']),
        ({}, ['"x"']),
        ({"x": np.zeros((2, 3))}, ['"x"', "float64", "float32"]),
        ({"x": random(2, 4)}, ['"x"', "4", "3"]),
        ({"x": random(3)}, ['"x"', "3"]),
        ({"x": [[1.0, 2.0, 3.0]]}, ['"x"', "list", "numpy.asarray"]),
        ({"x": None}, ['"x"', "NoneType"]),
        ({"x": np.zeros((2, 3), np.complex64)}, ['"x"', "complex64"]),
        ({"x": OnlyDlpack(np.zeros((2, 3), np.complex64))}, ['"x"', "not supported"]),
        ({"x": OnlyDlpack(np.zeros((2, 3), ">f4"))}, ['"x"', "DLPack"]),
        ({"x": np.zeros((2, 3), object)}, ['"x"', "object"]),
        ({"x": np.zeros((2, 3), "U1")}, ['"x"', "str"]),
        ({"x": np.zeros((2, 3), "datetime64[s]")}, ['"x"', "datetime64"]),
        ({"x": np.zeros((2, 3), ml_dtypes.int4)}, ['"x"', "int4"]),
        ({0: random(2, 3)}, ["names", "strings"]),
        (random(2, 3), ["inputs", "dict"]),
    ],
)
def test_a_wrong_input_is_named_and_does_no_harm(run, inputs, words):
    run({"x": random(2, 3)})
    with refusal(*words):
        run(inputs)
    assert run({"x": np.float32([[1, -1, 2]])})["y"].tolist() == [[1, 0, 2]]


def test_sizes_of_one_name_must_agree():
    engine = camshaft.build(parse("(float[N] a, float[N] b) => (float[N] y) { y = Add(a, b) }"))
    with refusal('"b"', "2", "3"):
        engine.run({"a": random(2), "b": random(3)})


def test_a_bad_index_names_its_node():
    engine = camshaft.build(lookup())
    with refusal("pick", "5"):
        engine.run({"i": np.array([0, 5])})
    assert engine.run({"i": np.array([0, -1])})["y"].tolist() == [[1, 2], [5, 6]]


def test_a_context_writes_into_the_caller_s_buffer_for_that_run_only(engine):
    context, buffer = engine.context(), np.zeros((1, 3), np.float32)
    assert context.run({"x": np.float32([[1, -2, 3]])}, outputs={"y": buffer})["y"] is buffer
    assert context.run({"x": np.float32([[7, 8, 9]])})["y"].tolist() == [[7, 8, 9]]
    assert buffer.tolist() == [[1, 0, 3]]


def test_a_buffer_for_a_size_that_depends_on_data():
    context, buffer = camshaft.build(non_zero()).context(), np.full(4, -1)
    y = context.run({"x": np.float32([0, 1, 0, 2])}, outputs={"y": buffer})["y"]
    assert y.tolist() == [[1, 3]]
    assert np.shares_memory(y, buffer)
    with refusal('"y"'):
        context.run({"x": np.ones(5, np.float32)}, outputs={"y": buffer})


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda x: {"z": x.copy()}, ['"z"', '"y"']),
        (lambda x: {"y": np.zeros((3, 2), np.float32)}, ['"y"', "(3, 2)", "(2, 3)"]),
        (lambda x: {"y": np.zeros((2, 3), np.int32)}, ['"y"', "int32", "float32"]),
        (lambda x: {"y": np.asfortranarray(x)}, ['"y"', "contiguous"]),
        (lambda x: {"y": read_only(x)}, ['"y"', "read-only"]),
        (lambda x: {"y": OnlyDlpack(read_only(x))}, ['"y"', "read-only"]),
        (lambda x: {"y": x.astype(">f4")}, ['"y"', "byte order"]),
        (lambda x: {"y": x}, ['"y"', "overlaps", '"x"']),
    ],
)
def test_an_unfit_buffer_is_refused(engine, make, words):
    x = random(2, 3)
    with refusal(*words):
        engine.context().run({"x": x}, outputs=make(x))


def test_a_stream_may_be_given_with_host_arrays(engine):
    context, buffer = engine.context(), np.zeros((1, 3), np.float32)
    assert context.run({"x": np.float32([[1, -2, 3]])}, stream=0)["y"].tolist() == [[1, 0, 3]]
    context.run({"x": np.float32([[4, -5, 6]])}, outputs={"y": buffer}, stream=0)
    context.check()
    assert buffer.tolist() == [[4, 0, 6]]
