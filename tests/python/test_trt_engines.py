"""Parsing, building and running through the TensorRT interface."""

import json

import numpy as np
import pytest

import camshaft
from camshaft import trt
from support import ROOT, gated_conv, parse, python, random, relative_error, relu
from trt_support import Job, Log, Memory, fed, run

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
    conv.stride = (2, 2)
    assert job.plan() is None
    job.log.has_error("cannot be changed")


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


class Calibrator(trt.IInt8MinMaxCalibrator):
    def __init__(self, batches):
        engine = gated_job().engine()
        self.batches = [Memory(engine, batch) for batch in batches]

    def get_batch(self, names):
        self.last = self.batches and self.batches.pop()
        return self.last and [self.last.address]


@pytest.mark.parametrize("batches", [[X, X / 2], []])
def test_int8_uses_the_calibrators_batches_or_says_that_it_has_none(batches):
    job = Job()
    body = "a = Conv(x, w)  b = Relu(a)  c = Conv(b, v)  d = Relu(c)  [last] y = Conv(d, v)"
    weights = {"w": random(32, 3, 3, 3), "v": random(32, 32, 3, 3) / 10}
    model = parse(f"(float[2, 3, 16, 16] x) => (float[2, 32, 10, 10] y) {{ {body} }}", **weights)
    assert job.parse(model)
    job.config.set_flag(trt.BuilderFlag.INT8)
    job.config.int8_calibrator = Calibrator(batches)
    for layer in job.network:
        if layer.name in ("last", "v"):
            layer.precision = trt.float32
    (y,) = run(job.engine(), X)
    assert ("(Int8[" in job.log.text.replace("Uint8", "Int8"), "not INT8" in job.log.text) == (
        bool(batches),
        not batches,
    )
    assert relative_error(y, camshaft.build(model, tune=False).run({"x": X})["y"]) < 0.05


def test_settings_without_effect_are_logged():
    job = gated_job()
    job.config.max_aux_streams = 2
    job.config.set_flag(trt.BuilderFlag.REFIT)
    assert job.plan()
    assert "ignored: max_aux_streams" in job.log.text
    assert "REFIT is not supported" in job.log.text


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
