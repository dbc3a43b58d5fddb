"""Debug tensors, outputs for shapes, allocators, workspace limits, cache editing and the parser's queries."""

import re

import numpy as np
import pytest

from camshaft import trt
from support import parse, random
from support.trt import Borrowed, Job, Memory, run

X = random(2, 3)
CONVOLUTIONS = parse(
    "(float[1, 32, 24, 24] x) => (float[1, 32, 20, 20] y) { t = Conv(x, w)  y = Conv(t, w) }",
    w=random(32, 32, 3, 3) / 17,
)
IMAGE = random(1, 32, 24, 24)


def parsed(model=CONVOLUTIONS):
    job = Job()
    assert job.parse(model), job.log.errors
    return job


def test_a_listener_sees_the_debug_tensors_that_are_on():
    seen = {}

    class Listener(trt.IDebugListener):
        def process_debug_tensor(self, addr, location, type, shape, name, stream):
            seen[name] = Borrowed(addr, trt.nptype(type), trt.volume(shape)).read().reshape(tuple(shape))

    job = parsed(parse("(float[2, 3] x) => (float[2, 3] y) { a = Neg(x)  b = Relu(a)  y = Exp(b) }"))
    assert all(job.network.mark_debug(layer.get_output(0)) for layer in job.network)
    engine = job.engine()
    context = engine.create_execution_context()
    assert (list(engine), engine.is_debug_tensor("a"), engine.is_debug_tensor("x")) == (["x", "y"], True, False)
    assert context.set_debug_listener(Listener())
    assert context.set_tensor_debug_state("b", False)
    (y,) = run(engine, X, context=context)
    np.testing.assert_equal(seen, {"a": -X, "y": y})
    assert not context.set_tensor_debug_state("x", True)
    job.log.has_error('"x" is not a debug tensor')


def test_an_output_for_shapes_is_known_before_any_run():
    job = Job()
    x = job.input(X, (-1, 3))
    shape = job.network.add_shape(job.network.add_concatenation([x, x]).get_output(0)).get_output(0)
    shape.name = "shape"
    assert job.network.mark_output_for_shapes(shape)
    job.profile("x0", (1, 3), (2, 3), (9, 3))
    engine = job.engine()
    context, values = engine.create_execution_context(), trt.int64([0, 0])
    assert (engine.is_shape_inference_io("shape"), engine.get_tensor_location("shape")) == (
        True,
        trt.TensorLocation.HOST,
    )
    assert context.set_input_shape("x0", (4, 3))
    assert context.set_tensor_address("shape", values.ctypes.data)
    assert (context.infer_shapes(), values.tolist(), context.get_shape(1)) == ([], [8, 3], [8, 3])
    memory = Memory(engine, X)
    assert context.set_input_shape("x0", X.shape)
    assert context.set_tensor_address("x0", memory.address)
    assert (context.execute_async_v3(0), values.tolist()) == (True, [4, 3])


def test_an_engine_and_its_contexts_take_their_memory_from_the_allocator():
    job, live = parsed(), {}
    plain = job.engine()

    class Allocator(trt.IGpuAllocator):
        def allocate(self, size, alignment, flags):
            memory = Memory(plain, np.zeros(size + alignment, np.uint8))
            address = -(-memory.address // alignment) * alignment
            live[address] = memory, size
            return address

        def deallocate(self, memory):
            return bool(live.pop(memory))

    runtime = trt.Runtime(job.log)
    runtime.gpu_allocator = Allocator()
    engine = runtime.deserialize_cuda_engine(plain.serialize())
    weights = set(live)
    assert bool(weights) != engine.runs_on_host
    config = engine.create_runtime_config()
    config.set_execution_context_allocation_strategy(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
    context = engine.create_execution_context(config)
    assert context.get_runtime_config().get_execution_context_allocation_strategy().name == "USER_MANAGED"
    assert all(size != engine.device_memory_size_v2 for address, (_, size) in live.items() if address not in weights)
    context = engine.create_execution_context()
    np.testing.assert_array_equal(run(engine, IMAGE, context=context), run(plain, IMAGE))
    assert any(memory.read((size,)).any() for memory, size in live.values() if size == engine.device_memory_size_v2)
    del context, config, engine
    assert not live


class Recorder(trt.IAlgorithmSelector):
    def __init__(self):
        self.reports = []

    def report_algorithms(self, contexts, choices):
        self.reports.append(max(choice.workspace_size for choice in choices))


def test_a_workspace_limit_is_kept_or_the_build_says_why_not():
    job = Job()
    job.config.builder_optimization_level = 3
    boxes, scores = trt.float32([[[0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6]]]), trt.float32([[[0.5], [0.6], [0.9]]])
    job.config.algorithm_selector = recorder = Recorder()
    job.engine(job.network.add_nms(job.input(boxes), job.input(scores), job.constant(trt.int32(3)), trt.int64))
    (needed,) = recorder.reports
    if needed == 0:
        pytest.skip("this device's tactics for the model need no workspace")
    job.config.max_workspace_size = 1 << 30
    job.engine()
    assert recorder.reports == [needed] * 2
    job.config.max_workspace_size = 0
    np.testing.assert_array_equal(run(job.engine(), boxes, scores)[0], trt.int64([[0, 0, 2], [0, 0, 1]]), strict=True)
    assert len(recorder.reports) == 4
    assert (recorder.reports[-1] == 0) != ("no tactic that needs less" in job.log.text)


def test_an_edited_timing_cache_decides_the_tactic():
    def build(serialized):
        job = parsed()
        job.config.set_flag(trt.BuilderFlag.EDITABLE_TIMING_CACHE)
        cache = job.config.create_timing_cache(serialized)
        job.config.set_timing_cache(cache, False)
        return job.engine(), cache, job.log.text

    engine, cache, log = build(b"")
    table = max(log.split("Autotuning op")[1:-1], key=lambda text: text.count("\n"))
    key = trt.TimingCacheKey.parse(re.search(r"key: (0x\w+)", table)[1])
    name, tactic = re.findall(r", 0, (.*), (0x\w+), \n", table)[1]
    assert key in cache.queryKeys()
    assert cache.query(key).tacticHash != int(tactic, 16)
    assert not cache.update(key, trt.TimingCacheValue(1, 1.0))
    assert cache.update(key, trt.TimingCacheValue(int(tactic, 16), 1.0))
    edited, cache, log = build(cache.serialize())
    assert name in log.partition("Engine Layer Information")[2]
    np.testing.assert_allclose(run(edited, IMAGE), run(engine, IMAGE), atol=1e-4)


def test_the_parser_lists_the_runs_of_nodes_that_it_supports():
    job = Job()
    model = parse("(float[2] x) => (float[2] y) { a = Neg(x)  b = Neg(a)  c = Unheard(b)  y = Neg(c) }")
    parser = trt.OnnxParser(job.network, job.log)
    assert parser.supports_model(model.SerializeToString()) == (False, [([0, 1], True), ([3], True)])


def test_a_model_loads_in_steps_with_other_initializers():
    job, first, second = Job(), trt.float32([1, 2, 3]), trt.float32([4, 5, 6])
    model = parse("(float[2, 3] x) => (float[2, 3] y) { y = Mul(x, w) }", w=np.ones(3, np.float32)).SerializeToString()
    parser = trt.OnnxParser(job.network, job.log)
    assert parser.load_model_proto(model)
    assert parser.load_initializer("w", first.ctypes.data, 4)
    assert not parser.parse_model_proto()
    job.log.has_error("has 12 bytes")
    assert parser.load_initializer("w", first.ctypes.data, first.nbytes)
    assert parser.parse_model_proto()
    job.config.set_flag(trt.BuilderFlag.REFIT)
    engine = job.engine()
    np.testing.assert_array_equal(run(engine, X)[0], X * first)

    refitter = trt.Refitter(engine, job.log)
    reader = trt.OnnxParserRefitter(refitter, job.log)
    assert reader.load_model_proto(model)
    assert reader.load_initializer("w", second.ctypes.data, second.nbytes)
    assert reader.refit_model_proto()
    assert refitter.refit_cuda_engine()
    np.testing.assert_array_equal(run(engine, X)[0], X * second)


def test_only_an_input_that_nothing_reads_can_be_removed():
    job = Job()
    spare, x = job.input(X), job.input(X)
    layer = job.network.add_identity(x)
    job.network.remove_tensor(spare)
    job.network.remove_tensor(x)
    assert list(job.engine(layer))[:-1] == ["x1"]
    job.log.has_error('reads "x1"')
