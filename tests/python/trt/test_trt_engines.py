"""Parsing, building and running through the TensorRT interface."""

import json

import numpy as np
import pytest

import camshaft
from camshaft import trt
from support import ROOT, gated_conv, needs_gpu, non_zero, parse, python, random, relu, saved
from support.trt import Job, Log, Memory, edit, fed, run

X = random(2, 3, 16, 16)


def gated_job(*batches):
    job = Job()
    assert job.parse(gated_conv()), job.log.errors
    for batch in batches or [(1, 2, 4)]:
        job.profile("x", *[(size, 3, 16, 16) for size in batch])
    return job


def native(x):
    return camshaft.build(gated_conv(), tune=False).run({"x": x})["y"]


def test_value_types_behave_as_tensorrts_do():
    assert (str(trt.float32), int(trt.int32), trt.float16.itemsize, trt.DataType(1)) == (
        "DataType.FLOAT",
        3,
        2,
        trt.float16,
    )
    assert trt.BuilderFlag.WEIGHTLESS is trt.BuilderFlag.STRIP_PLAN
    assert trt.ActivationType.RELU != trt.LayerType.CONVOLUTION
    assert (repr(trt.Dims([5])), trt.Dims3(1, 2, 3)[1:], trt.DimsHW(2, 3).w) == ("(5,)", (2, 3), 3)
    assert trt.__version__ == "10.13.3.9"
    with pytest.raises(ValueError, match="contiguous"):
        trt.Weights(X.T)


def test_a_parsed_model_runs_by_name_and_by_binding_in_each_profile():
    job = gated_job((1, 1, 1), (2, 2, 4))
    engine = job.engine()
    assert "Engine Layer Information:\nLayer(" in job.log.text
    assert (list(engine), engine.num_bindings, engine["x [profile 1]"]) == (["x", "y"], 4, 2)
    assert engine.get_tensor_shape("y") == (-1, 8, 16, 16)
    assert engine.get_profile_shape(1, 0)[2] == (4, 3, 16, 16)
    context = engine.create_execution_context()
    assert context.infer_shapes() == ["x"]
    assert not context.set_input_shape("x", X.shape)
    job.log.has_error('"x"', "(2, 3, 16, 16)", "(1, 3, 16, 16)")
    context.active_optimization_profile = 1
    assert context.set_binding_shape(2, X.shape)
    x, y = Memory(engine, X), Memory(engine, np.zeros((2, 8, 16, 16), np.float32))
    assert context.execute_v2([0, 0, x.address, y.address])
    np.testing.assert_allclose(y.read(context.get_binding_shape(3)), native(X), atol=1e-4)
    np.testing.assert_allclose(run(engine, X, context=context)[0], native(X), atol=1e-4)


def test_a_parsed_network_can_be_walked_and_edited():
    job = gated_job()
    layers = {layer.type: layer for layer in job.network}
    conv = layers[trt.LayerType.CONVOLUTION]
    conv.__class__ = trt.IConvolutionLayer
    assert (conv.num_output_maps, conv.padding, conv.kernel.shape) == (8, (1, 1), (216,))
    job.network.unmark_output(job.network.get_output(0))
    job.network.mark_output(conv.get_output(0))
    product = layers[trt.LayerType.ELEMENTWISE]
    product.set_input(1, conv.get_output(0))
    c, y = run(job.engine(job.network.add_unary(product.get_output(0), trt.UnaryOperation.SQRT)), X)
    np.testing.assert_allclose(y, np.abs(c), atol=1e-5)
    conv.stride, conv.bias = (2, 2), np.ones(8, np.float32)
    np.testing.assert_allclose(run(job.engine(), X)[0], c[..., ::2, ::2] + 1, atol=1e-5)


def test_a_parsed_layers_fields_can_be_set():
    body = """
        [n] a = LayerNormalization(x, g)  [e] b = Add(a, g)  [t] c = Transpose<perm = [0, 1, 3, 2]>(b)
        [r] d = Reshape(c, s)  [p] y = GlobalAveragePool(d)
    """
    job, gain = Job(), random(16)
    model = parse(f"(float[2, 3, 16, 16] x) => (float[2, 3, 1] y) {{ {body} }}", g=gain, s=np.int64([0, 0, -1]))
    assert job.parse(model), job.log.errors
    edits = {
        "n": (trt.INormalizationLayer, {"compute_precision": trt.float32, "epsilon": 1.0}),
        "e": (trt.IElementWiseLayer, {"op": trt.ElementWiseOperation.SUB}),
        "t": (trt.IShuffleLayer, {"zero_is_placeholder": True}),
        "r": (trt.IShuffleLayer, {"reshape_dims": (2, 48, 16)}),
        "p": (trt.IReduceLayer, {"op": trt.ReduceOperation.MAX}),
    }
    for layer in job.network:
        if layer.name in edits:
            layer.__class__, fields = edits[layer.name]
            edit(layer, **fields)
    a = (X - X.mean(3, keepdims=True)) / np.sqrt(X.var(3, keepdims=True) + 1) * gain
    wanted = (a - gain).swapaxes(2, 3).reshape(2, 48, 16).max(2, keepdims=True)
    np.testing.assert_allclose(run(job.engine(), X)[0], wanted, atol=1e-5)


def test_subgraphs_and_sequences_pass_through_the_parser():
    branches = "then_branch = t () => (float[3] a) { a = Neg(s) }, else_branch = e () => (float[3] b) { b = Abs(s) }"
    job = Job()
    body = f"q = SequenceConstruct(x, w)  s = SequenceAt(q, i)  y = If<{branches}>(c)"
    assert job.parse(parse(f"(float[3] x, bool c) => (float[3] y) {{ {body} }}", w=random(3), i=np.int64(0))), (
        job.log.errors
    )
    np.testing.assert_array_equal(run(job.engine(), random(3), np.array(True))[0], -random(3))


def test_the_parser_lists_every_unsupported_node():
    job = Job()
    assert not job.parse(parse("(float[3] x) => (float[3] y) { [a] t = Odd(x)  u = Relu(t)  [b] y = Odder(u) }"))
    errors = [job.parser.get_error(i) for i in range(job.parser.num_errors)]
    assert [(error.node_name(), error.code()) for error in errors] == [
        (n, trt.ErrorCode.UNSUPPORTED_NODE) for n in "ab"
    ]
    assert 'operator: Odd (parse): UNSUPPORTED_NODE: the operator Odd is not supported, and no plugin "Odd"' in str(
        errors[0]
    )
    assert not trt.OnnxParser(Job().network, Log()).parse(b"not a model")


def test_a_profile_is_required_and_must_name_inputs():
    job = Job()
    job.parse(relu())
    assert job.plan() is None
    job.log.has_error('input "x"', "optimization profile")
    with pytest.raises(RuntimeError, match="min <= opt"):
        job.profile("x", (2, 3), (1, 3), (4, 3))


def test_a_shape_tensor_is_read_on_the_host():
    job = Job()
    layer = fed(job.network.add_shuffle(job.input(random(12))), in1=job.input(trt.int32([0, 0])))
    profile = job.builder.create_optimization_profile()
    profile.set_shape_input("x1", (1, 1), (3, 4), (12, 12))
    job.config.add_optimization_profile(profile)
    engine = job.engine(layer)
    assert engine.get_tensor_profile_values(0, "x1") == [[1, 1], [3, 4], [12, 12]]
    context = engine.create_execution_context()
    for shape in (2, 6), (4, 3):
        np.testing.assert_array_equal(
            run(engine, random(12), trt.int32(shape), context=context)[0], random(12).reshape(shape)
        )
        assert context.set_shape_input(1, shape)
        assert context.get_shape(1) == list(shape)


def test_inputs_and_outputs_may_have_other_types_and_formats():
    job = Job()
    x = job.input(random(1, 3, 2, 2))
    layer = job.network.add_unary(x, trt.UnaryOperation.NEG)
    x.dtype, x.allowed_formats = trt.float16, 1 << int(trt.TensorFormat.HWC)
    y = layer.get_output(0)
    y.dtype, y.allowed_formats, y.dynamic_range = trt.int8, 1 << int(trt.TensorFormat.CHW4), (-63.5, 63.5)
    engine = job.engine(layer)
    context = engine.create_execution_context()
    assert context.get_tensor_strides(y.name) == (4, 4, 2, 1)
    pixels = np.arange(12, dtype=np.float16).reshape(4, 3)
    source, target = Memory(engine, pixels), Memory(engine, np.ones(16, np.int8))
    assert context.execute_v2([source.address, target.address])
    np.testing.assert_array_equal(target.read((4, 4)), np.pad(-2 * pixels, [(0, 0), (0, 1)]))


def test_a_damaged_plan_is_refused():
    job = gated_job()
    job.config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    plan = bytes(job.plan())
    for damaged in b"", b"ftrt" + plan, plan[:40], plan[:30] + b"?" + plan[31:], plan[:-1]:
        log = Log()
        assert trt.Runtime(log).deserialize_cuda_engine(damaged) is None
        log.has_error("deserializeCudaEngine")


def test_the_inspector_and_the_profiler_see_the_same_layers():
    job = gated_job()
    job.config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    engine, times = job.engine(), []
    described = json.loads(engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON))
    context = engine.create_execution_context()
    context.profiler = type("Times", (trt.IProfiler,), {"report_layer_time": lambda _, *row: times.append(row)})()
    run(engine, X, context=context)
    assert [name for name, _ in times] == [layer["Name"] for layer in described["Layers"]]
    assert (len(times), described["Bindings"]) == (engine.num_layers, ["x", "y"])
    (conv,) = (layer for layer in described["Layers"] if layer.get("ParameterType") == "Convolution")
    assert (conv["Kernel"], conv["PrePadding"], conv["Weights"]["Count"], conv["HasBias"]) == ([3, 3], [1, 1], 216, 0)


class Monitor(trt.IProgressMonitor):
    def __init__(self, goes_on):
        self.open, self.steps, self.goes_on = [], 0, goes_on

    def phase_start(self, phase_name, parent_phase, num_steps):
        self.open.append(phase_name)

    def step_complete(self, phase_name, step):
        self.steps += phase_name == self.open[-1]
        return self.goes_on

    def phase_finish(self, phase_name):
        self.open.remove(phase_name)


@pytest.mark.parametrize("goes_on", [True, False])
def test_a_progress_monitor_can_cancel(goes_on):
    job = gated_job()
    monitor = job.config.progress_monitor = Monitor(goes_on)
    assert bool(job.plan()) == goes_on
    assert monitor.steps > 0
    assert monitor.open == []


class Selector(trt.IAlgorithmSelector):
    def __init__(self, choose):
        self.choose, self.reported = choose, {}

    def select_algorithms(self, context, choices):
        return self.choose(context.name, [choice.algorithm_variant.tactic for choice in choices])

    def report_algorithms(self, contexts, choices):
        self.reported = {c.name: a.algorithm_variant.tactic for c, a in zip(contexts, choices, strict=True)}
        self.last = contexts[-1].get_shape(0), choices[-1].get_algorithm_io_info(0).dtype, choices[-1].timing_msec


def build_with(choose, *flags):
    job = gated_job()
    job.config.builder_optimization_level = 3
    job.config.flags = sum(1 << flag for flag in flags)
    selector = job.config.algorithm_selector = Selector(choose)
    return job.plan(), selector, job.log


def test_replaying_a_selectors_choices_gives_the_same_plan():
    plan, first, _ = build_with(lambda name, tactics: [len(tactics) - 1])
    again, second, _ = build_with(lambda name, tactics: [tactics.index(first.reported[name])])
    assert bytes(again) == bytes(plan)
    assert second.reported == first.reported != {}
    shapes, dtype, milliseconds = first.last
    assert ([shape[0] for shape in shapes], dtype, milliseconds > 0) == ([1, 2, 4], trt.float32, True)


def test_a_new_process_replays_recorded_choices_to_the_same_bytes_and_results(tmp_path, monkeypatch):
    monkeypatch.setenv("CAMSHAFT_CACHE_DIR", "")
    saved(gated_conv(), tmp_path / "model.onnx")
    for mode in "record", "replay":
        script = ROOT / "examples/tensorrt/replay_tactics.py"
        python("-m", "camshaft.trt", script, mode, "model.onnx", "tactics.json", f"{mode}.plan", cwd=tmp_path)
    first, second = ((tmp_path / f"{mode}.plan").read_bytes() for mode in ("record", "replay"))
    assert first == second
    results = [run(trt.Runtime(Log()).deserialize_cuda_engine(plan), X)[0] for plan in (first, second)]
    assert results[0].tobytes() == results[1].tobytes()
    (tmp_path / "tactics.json").write_text("{}")
    missed = python("-m", "camshaft.trt", script, "replay", "model.onnx", "tactics.json", "x", cwd=tmp_path, status=1)
    assert "chose nothing" in missed.stderr


def test_a_selector_may_abstain_unless_that_is_forbidden():
    assert build_with(lambda *_: [])[0]
    build_with(lambda *_: [], trt.BuilderFlag.REJECT_EMPTY_ALGORITHMS)[2].has_error("chose nothing")
    build_with(lambda *_: [99])[2].has_error("index 99")


def test_the_timing_cache_grows_and_survives_foreign_bytes():
    job = gated_job()
    job.config.builder_optimization_level = 3
    cache = job.config.create_timing_cache(b"someone else's")
    empty = cache.serialize().nbytes
    assert job.config.set_timing_cache(cache, ignore_mismatch=False)
    assert job.plan()
    assert job.config.create_timing_cache(cache.serialize()).serialize().nbytes > empty
    job.config.set_flag(trt.BuilderFlag.ERROR_ON_TIMING_CACHE_MISS)
    assert job.plan(), job.log.errors
    assert cache.reset()
    assert job.plan() is None
    job.log.has_error("ERROR_ON_TIMING_CACHE_MISS")


def test_settings_without_effect_are_logged():
    job = gated_job()
    job.config.max_aux_streams = 2
    job.config.set_flag(trt.BuilderFlag.WEIGHT_STREAMING)
    job.network.get_layer(1).precision = trt.int8
    job.builder.max_threads = 3
    job.engine().create_execution_context().debug_sync = True
    assert "ignored: max_aux_streams" in job.log.text
    assert "WEIGHT_STREAMING is not supported" in job.log.text
    assert all(f"{name} is ignored" in job.log.text for name in ("max_threads", "debug_sync", "the network's fp32"))


def test_errors_go_to_a_recorder_if_there_is_one():
    job, errors = Job(), []
    job.builder.error_recorder = type(
        "Errors", (trt.IErrorRecorder,), {"report_error": lambda _, *e: errors.append(e)}
    )()
    assert job.plan() is None
    assert ("no outputs" in errors[0][1], job.log.errors) == (True, "")


def test_contexts_can_share_the_callers_memory():
    job = Job()
    body = "a = Conv<pads = [1, 1, 1, 1]>(x, w)  b = Softmax<axis = 2>(a)  y = Conv<pads = [1, 1, 1, 1]>(b, w)"
    model = parse(f"(float[N, 3, 16, 16] x) => (float[N, 3, 16, 16] y) {{ {body} }}", w=random(3, 3, 3, 3))
    assert job.parse(model)
    job.profile("x", X[:1].shape, X.shape, (8, 3, 16, 16))
    engine = job.engine()
    size, guard = engine.device_memory_size, 512
    contexts = [engine.create_execution_context_without_device_memory() for _ in range(2)]
    for x in X, random(8, 3, 16, 16):
        shared = Memory(engine, np.full(size + guard, 255, np.uint8))
        contexts[0].device_memory = shared.address
        contexts[1].set_device_memory(shared.address, size)
        for context in contexts * 2:
            np.testing.assert_array_equal(run(engine, x, context=context)[0], run(engine, x)[0])
        used = shared.read((size + guard,)) != 255
        assert not used[size:].any()
        assert used.any() or x is not X


def test_a_size_that_depends_on_data_has_a_bound():
    job = Job()
    assert job.parse(non_zero())
    job.profile("x", (1,), (4,), (10,))
    context = job.engine().create_execution_context()
    assert context.set_input_shape("x", (10,))
    assert context.get_max_output_size("y") == 10 * 8


@needs_gpu
def test_a_run_records_the_event_for_its_inputs():
    torch = pytest.importorskip("torch")
    engine = gated_job().engine()
    context, stream = engine.create_execution_context(), torch.cuda.Stream()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
    for event in events[::-1]:
        event.record(stream)
        event.synchronize()
    assert context.set_input_consumed_event(events[1].cuda_event)
    run(engine, X, context=context)
    events[1].synchronize()
    assert events[0].elapsed_time(events[1]) > 0


@needs_gpu
@pytest.mark.parametrize("end", ["cuCtxDetach", "cuCtxDestroy_v2"])
def test_an_engine_lives_in_a_cuda_context_that_the_caller_made(tmp_path, end):
    """As under PyCUDA, which gives up its context before the engine is destroyed."""
    code = """if True:
        import sys, ctypes as c, numpy as np
        from camshaft import trt
        cuda, context, stream = c.CDLL("libcuda.so.1"), c.c_void_p(), c.c_void_p()
        def call(name, *arguments):
            assert getattr(cuda, name)(*arguments) == 0, name
        call("cuInit", 0), call("cuCtxCreate_v2", c.byref(context), 0, 0), call("cuStreamCreate", c.byref(stream), 1)
        builder = trt.Builder(trt.Logger())
        network = builder.create_network()
        assert trt.OnnxParser(network, builder.logger).parse_from_file("model.onnx")
        engine = builder.build_engine(network, builder.create_builder_config())
        x, addresses, size = np.float32([-1, 2, -3]), [c.c_void_p(), c.c_void_p()], c.c_size_t(12)
        for address in addresses:
            call("cuMemAlloc_v2", c.byref(address), size)
        call("cuMemcpyHtoDAsync_v2", addresses[0], c.c_void_p(x.ctypes.data), size, stream)
        runner = engine.create_execution_context()
        assert runner.execute_async_v2([address.value for address in addresses], stream.value)
        call("cuMemcpyDtoHAsync_v2", c.c_void_p(x.ctypes.data), addresses[1], size, stream)
        call("cuStreamSynchronize", stream)
        flags, is_active = c.c_uint(), c.c_int()
        call("cuDevicePrimaryCtxGetState", 0, c.byref(flags), c.byref(is_active))
        call(sys.argv[1], context)
        del runner, engine
        print(x.tolist(), is_active.value)
    """
    saved(relu("3"), tmp_path / "model.onnx")
    assert python("-c", code, end, cwd=tmp_path).stdout == "[0.0, 2.0, 0.0] 0\n"


@needs_gpu
def test_a_program_may_reset_the_device_before_it_drops_an_engine(tmp_path):
    code = """if True:
        import ctypes, numpy as np, camshaft
        first = camshaft.build("model.onnx")
        first.run({"x": np.zeros(3, np.float32)})
        assert ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxReset_v2(0) == 0
        second = camshaft.build("model.onnx")
        del first
        print(second.run({"x": np.float32([-1, 2, -3])})["y"].tolist())
    """
    saved(relu("3"), tmp_path / "model.onnx")
    assert python("-c", code, cwd=tmp_path).stdout == "[0.0, 2.0, 0.0]\n"


def test_the_processes_that_a_program_starts_get_camshaft_too(tmp_path):
    (tmp_path / "program.py").write_text("""
import multiprocessing, subprocess, sys
import tensorrt
if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=print, args=[tensorrt.camshaft_version])
    child.start(), child.join()
    subprocess.run([sys.executable, "-c", "from tensorrt.tensorrt import camshaft_version as v; print(v)"])
""")
    assert python("-m", "camshaft.trt", tmp_path / "program.py").stdout.split() == [camshaft.__version__] * 2


def test_the_assignment_example_runs_as_a_tensorrt_program():
    if Job().builder.platform_has_fast_fp16:
        pytest.importorskip("torch")
    lines = python("-m", "camshaft.trt", ROOT / "examples/tensorrt/slice_assignment.py").stdout.splitlines()
    for line, block in zip(lines, np.repeat([[50] * 4, [-1, -2, -3, -4], [5, 6, 0, 0]], 2, axis=0), strict=True):
        expected = np.arange(16).reshape(4, 4)
        expected[1:3, 1:3] = block.reshape(2, 2)
        assert line.split(": ")[1] == " ".join(map(str, expected.flat))


def test_one_network_runs_in_the_styles_of_three_releases():
    if Job().builder.platform_has_fast_fp16:
        pytest.importorskip("torch")
    lines = python("-m", "camshaft.trt", ROOT / "examples/tensorrt/three_styles.py").stdout.splitlines()
    assert lines == [f"{style}: 0 2 10 14 1 1 1 1" for style in (8, 10, 11)]
