"""Reading requests and batching them, without Ray. NVIDIA's client is the judge of the messages."""

import asyncio
import gzip
import json
import random as stdlib_random
import zlib

import ml_dtypes
import numpy as np
import pytest

import camshaft
from camshaft import TensorInfo
from camshaft.serving import _protocol
from camshaft.serving._batching import Batcher
from camshaft.serving._protocol import Refusal
from camshaft.serving._queue import BatchQueue
from support import gated_conv, lookup, non_zero, parse, random, relative_error, relu

X, Y = [TensorInfo("x", "float32", ("N", 2))], [TensorInfo("y", "float32", ("N", 2))]
GOOD = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2.5]}
BINARY = {"name": "x", "datatype": "FP32", "shape": [1, 2], "parameters": {"binary_data_size": 8}}
TYPES = ["bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64", "float16", "float32"]


def read(document, binary=b"", inputs=X):
    text = document if isinstance(document, bytes) else json.dumps(document).encode()
    return _protocol.read_request(text + binary, str(len(text)) if binary else None, inputs, Y)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("dtype", [*TYPES, "float64", "bfloat16"])
def test_every_type_goes_from_the_client_and_back(dtype, binary):
    http = pytest.importorskip("tritonclient.http")
    binary = binary or dtype == "bfloat16"  # The client has no other way.
    if "int" in dtype:
        x = np.array([[np.iinfo(dtype).min, np.iinfo(dtype).max]], dtype)
    else:
        x = np.array([[0, np.nan, -np.inf, 1 / 3]]).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    info = [TensorInfo("x", dtype, x.shape)]
    given = http.InferInput("x", x.shape, _protocol.describe(info)[0]["datatype"]).set_data_from_numpy(x, binary)
    wanted = [http.InferRequestedOutput("x", binary)]
    body, length = http.InferenceServerClient.generate_request_body([given], wanted, request_id="é")
    request = _protocol.read_request(body, length and str(length), info, info)
    body, headers = _protocol.write_response("m", request, request.inputs)
    result = http.InferenceServerClient.parse_response_body(body, header_length=headers.get(_protocol.HEADER_LENGTH))
    assert result.get_response()["id"] == "é"
    assert (result.as_numpy("x").dtype, result.as_numpy("x").shape) == (x.dtype, x.shape)
    assert result.as_numpy("x").tobytes() == x.tobytes()


def test_json_is_valid_whatever_the_outputs_hold_and_reads_back():
    y = np.array([[np.nan, np.inf], [-np.inf, 0.5]], np.float32)
    body, _ = _protocol.write_response("m", read({"inputs": [GOOD]}), {"y": y})
    (output,) = json.loads(body, parse_constant=pytest.fail)["outputs"]
    assert output["data"] == ["NaN", "Infinity", "-Infinity", 0.5]
    np.testing.assert_array_equal(read({"inputs": [output | {"name": "x"}]}).inputs["x"], y)


@pytest.mark.parametrize(
    ("declared", "has_batch", "shape"),
    [(("N", 2), False, (3, 2)), (("N", "L"), True, (1, 6)), ((2, 3), False, (2, 3)), (("N", 2, "L"), True, (1, 2, 3))],
)
def test_a_raw_request_is_its_input_s_bytes(declared, has_batch, shape):
    x = random(*shape)
    request = _protocol.read_request(x.tobytes(), "0", [TensorInfo("x", "float32", declared)], Y, has_batch)
    np.testing.assert_array_equal(request.inputs["x"], x, strict=True)
    assert request.outputs == {"y": True}


@pytest.mark.parametrize(
    ("inputs", "words"),
    [(X, "has 12 bytes"), (X * 2, "one input"), ([TensorInfo("x", "float32", ("N", "L"))], "several dynamic sizes")],
)
def test_a_raw_request_whose_shape_does_not_follow_is_refused(inputs, words):
    with pytest.raises(Refusal, match=words):
        _protocol.read_request(bytes(12), "0", inputs, Y)


def test_json_may_be_nested_and_have_a_byte_order_mark_and_stray_space():
    text = json.dumps({"inputs": [GOOD | {"data": [[1, 2.5]]}]}, indent=2).replace("\n", " \r\n\r\n")
    np.testing.assert_array_equal(read(text.encode("utf-8-sig")).inputs["x"], [[1, 2.5]])


@pytest.mark.parametrize(
    ("document", "binary", "words"),
    [
        (b"{", b"", "not valid JSON"),
        (b"\xff\xfe\xfd", b"", "not valid JSON"),
        pytest.param(b"[" * 100_000, b"", "not valid JSON", id="deep"),
        ([], b"", "must be an object"),
        ({}, b"", 'lacks "inputs"'),
        ({"inputs": []}, b"", "lacks the inputs: x"),
        ({"inputs": [GOOD, GOOD]}, b"", "named twice"),
        ({"inputs": [GOOD | {"name": "z"}]}, b"", 'no input "z"; its inputs are: x'),
        ({"inputs": [GOOD | {"datatype": "FP64"}]}, b"", "must be FP32"),
        ({"inputs": [GOOD | {"shape": [-1, 2]}]}, b"", "integers from 0"),
        ({"inputs": [GOOD | {"shape": [10**9, 10**9]}]}, b"", "has 2 elements"),
        ({"inputs": [GOOD | {"shape": [0, 2**39, 2**39], "data": []}]}, b"", "too large"),
        ({"inputs": [GOOD | {"data": [1, "2"]}]}, b"", 'holds "2"'),
        ({"inputs": [GOOD | {"data": [1, None]}]}, b"", "holds null"),
        ({"inputs": [GOOD | {"data": [1, [2]]}]}, b"", "holds an array"),
        ({"inputs": [GOOD | {"data": [1, 1e39]}]}, b"", "outside the range of FP32"),
        ({"inputs": [GOOD | {"parameters": {"shared_memory_region": "r"}}]}, b"", "not supported"),
        ({"inputs": [GOOD], "outputs": [{"name": "q"}]}, b"", 'no output "q"'),
        ({"inputs": [GOOD], "outputs": [{"name": "y", "parameters": {"classification": 3}}]}, b"", "not supported"),
        ({"inputs": [BINARY]}, bytes(7), "only 7 are left"),
        ({"inputs": [BINARY]}, bytes(9), "1 bytes that belong to no input"),
        ({"inputs": [BINARY | {"shape": [2, 2]}]}, bytes(8), "needs 16"),
        ({"inputs": [BINARY | {"data": [1, 2]}]}, bytes(8), "has both"),
    ],
)
def test_a_malformed_request_is_refused_with_its_cause(document, binary, words):
    with pytest.raises(Refusal, check=lambda refusal: refusal.status == 400 and words in str(refusal)):
        read(document, binary)


@pytest.mark.parametrize("value", [256, -1, 1.5, True])
def test_an_integer_is_never_wrapped_or_truncated(value):
    entry = {"name": "x", "datatype": "UINT8", "shape": [], "data": [value]}
    with pytest.raises(Refusal, match="UINT8"):
        read({"inputs": [entry]}, inputs=[TensorInfo("x", "uint8", ())])


def test_any_value_in_any_field_is_read_or_refused():
    values = [None, True, -1, 0, 2**70, 0.5, "", "x", "\ud800", [], [[]], [{}], {}, {"binary_data_size": None}]
    choose = stdlib_random.Random(0).choice

    def mutate(node):
        if not node or not isinstance(node, dict | list) or choose(range(4)) == 0:
            return choose(values)
        copy, key = node.copy(), choose(list(node) if isinstance(node, dict) else range(len(node)))
        copy[key] = mutate(node[key])
        return copy

    outputs = [{"name": "y", "parameters": {"binary_data": True}}]
    refused = 0
    for entry, binary in [(GOOD, b""), (BINARY, bytes(8))] * 1500:
        document = {"id": "a", "inputs": [entry], "outputs": outputs, "parameters": {"binary_data_output": False}}
        try:
            request = read(mutate(document), binary)
            _protocol.write_response("m", request, {"y": request.inputs["x"]})
        except Refusal:
            refused += 1
    assert 1000 < refused < 3000


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_a_compressed_request_is_held_to_the_limit_too(encoding, compress):
    assert _protocol.decompress(compress(bytes(1000)), encoding, 1000) == bytes(1000)
    with pytest.raises(Refusal, check=lambda refusal: refusal.status == 413):
        _protocol.decompress(compress(bytes(10**7)), encoding, 1000)
    for damaged in (compress(bytes(1000))[:-3], b"plain"):
        with pytest.raises(Refusal, match=encoding):
            _protocol.decompress(damaged, encoding, 1000)


class Watched:
    """A batcher, with its warnings and the size of each run."""

    def __init__(self, model, most_rows=32, **options):
        self.engine, self.warnings, self.runs = camshaft.build(model, tune=False, **options), [], []
        self.batcher = Batcher(self.engine, most_rows, self.warnings.append, self.runs.append)

    def run(self, requests):
        """Checks that each answer, or error, is that of the request alone."""
        self.runs.clear()
        for request, result in zip(requests, self.batcher.run(requests), strict=True):
            try:
                expected = self.engine.run(request)["y"]
            except camshaft.Error as error:
                assert str(result) == str(error)
            else:
                np.testing.assert_allclose(result["y"], expected, rtol=1e-4, atol=1e-5)
        return sorted(self.runs)


def test_the_queue_joins_those_that_wait_and_drops_those_that_gave_up():
    watched, requests = Watched(relu(), most_rows=4), [{"x": random(1, 3, seed=seed)} for seed in range(7)]

    async def ask():
        queue = BatchQueue(watched.batcher, wait_s=0.05)
        asked = [asyncio.create_task(queue.answer(request)) for request in requests]
        await asyncio.sleep(0)
        asked.pop().cancel()
        return await asyncio.gather(*asked)

    for request, result in zip(requests[:6], asyncio.run(ask()), strict=True):
        np.testing.assert_array_equal(result["y"], np.maximum(request["x"], 0))
    assert watched.runs == [4, 2]


def images(*counts):
    return [{"x": random(count, 3, 16, 16, seed=seed)} for seed, count in enumerate(counts)]


def test_batches_stay_within_the_plan_s_range_and_the_limit():
    shapes = {"x": [(n, 3, 16, 16) for n in (1, 2, 4)]}
    watched = Watched(gated_conv(), shapes=shapes)
    assert watched.run(images(*[1] * 10)) == [2, 4, 4]
    assert watched.run(images(3, 1, 5, 2, 2)) == [1, 2, 2]
    assert Watched(gated_conv(), 3, shapes=shapes).run(images(*[1] * 6)) == [3, 3]
    assert not watched.warnings


def test_requests_are_joined_only_with_those_of_their_own_other_sizes():
    requests = [{"x": random(1, 2 + seed % 3, seed=seed)} for seed in range(9)]
    assert Watched(relu("N, L")).run(requests) == [3, 3, 3]


def test_a_bad_request_spoils_no_batch():
    good = [{"i": np.array([i])} for i in range(3)]
    watched = Watched(lookup())
    assert watched.run(good) == [3]
    for bad in (np.array([7]), np.array(1), np.zeros((1, 1), np.int64), np.zeros(0, np.int64)):
        watched.run([good[0], {"i": bad}, good[1]])
    assert watched.run(good) == [3]


def test_a_request_with_a_nan_runs_alone():
    requests = images(1, 1, 1)
    watched = Watched(gated_conv())
    requests[1]["x"][0, 0, -1, -1] = np.nan
    assert watched.run(requests) == [1, 2]


def test_a_model_that_mixes_rows_only_for_rare_inputs_is_never_batched():
    body = "q, scale, zero = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, scale, zero)"
    watched = Watched(parse(f"(float[N, 4] x) => (float[N, 4] y) {{ {body} }}"))
    for step in range(5):
        requests = [{"x": np.float32([[0, 1, 0.3 + 0.1 * i, 0.01 * step]])} for i in range(3)]
        requests[0]["x"] *= 255 if step == 4 else 1
        assert watched.run(requests) == [1, 1, 1]
    assert len(watched.warnings) == 1


def test_one_request_s_overflow_fails_no_other():
    body = "h = MatMul(x, w)  y = MatMul(h, w)"
    watched = Watched(parse(f"(float[N, 4] x) => (float[N, 4] y) {{ {body} }}", w=random(4, 4)), precision="fp16")
    requests = [{"x": random(1, 4, seed=seed)} for seed in range(3)]
    expected = [watched.engine.run(request)["y"] for request in requests]
    results = watched.batcher.run([*requests, {"x": np.full((1, 4), 1e30, np.float32)}])
    for result, alone in zip(results[:3], expected, strict=True):
        assert relative_error(result["y"], alone) < 2e-3


@pytest.mark.parametrize(
    ("model", "shape", "words"),
    [
        (relu("1, 3"), (1, 3), "no dynamic first axis"),
        (relu("N, N"), (1, 1), "and no other"),
        (non_zero(), (2,), "non_zero"),
    ],
)
def test_a_model_with_no_batch_axis_says_so(model, shape, words):
    requests = [{"x": random(*shape, seed=seed)} for seed in range(3)]
    watched = Watched(model)
    assert watched.run(requests) == [1, 1, 1]
    assert words in watched.warnings[0]


def test_half_precision_is_batched():
    engine, warnings = camshaft.build(gated_conv(), precision="fp16", tune=False), []
    batcher, requests = Batcher(engine, 8, warnings.append), images(1, 2, 1)
    results = batcher.run(requests)
    assert not warnings
    assert relative_error(results[1]["y"], engine.run(requests[1])["y"]) < 1e-2
