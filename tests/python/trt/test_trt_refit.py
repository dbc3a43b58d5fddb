"""Giving an engine other weights."""

import numpy as np
import onnx
import onnxruntime
import pytest

from camshaft import trt
from support import parse, random, relative_error
from support.exported import MODELS, inputs_for, path_of
from support.trt import Job, Log, Memory, run

X = random(2, 3, 8, 8)
Role = trt.WeightsRole


def small_weights(seed):
    shapes = {"kernel": (4, 3, 3, 3), "bias": (4,), "scale": (4,), "offset": (1, 4, 1, 1)}
    return {name: random(*shape, seed=10 * seed + i) for i, (name, shape) in enumerate(shapes.items())}


def expected(weights):
    body = "c = Conv(x, kernel, bias)  s = Mul(c, scale)  r = Relu(s)  y = Add(r, offset)"
    given = weights | {"scale": weights["scale"].reshape(4, 1, 1)}
    model = parse(f"(float[2, 3, 8, 8] x) => (float[2, 4, 6, 6] y) {{ {body} }}", **given)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X})[0]


def small_job(weights, flag=trt.BuilderFlag.REFIT):
    job = Job()
    job.config.set_flag(flag)
    conv = job.network.add_convolution_nd(job.input(X), 4, (3, 3), weights["kernel"], weights["bias"])
    scale = job.network.add_scale(conv.get_output(0), trt.ScaleMode.CHANNEL, scale=weights["scale"])
    conv.name, scale.name = "conv", "gain"
    relu = job.network.add_activation(scale.get_output(0), trt.ActivationType.RELU).get_output(0)
    total = job.network.add_elementwise(relu, job.constant(weights["offset"]), trt.ElementWiseOperation.SUM)
    assert job.network.set_weights_name(weights["offset"], "offset")
    job.network.mark_output(total.get_output(0))
    return job


def test_a_loaded_engine_and_its_contexts_take_weights_by_name_and_by_role():
    # Ones and zeros are what a build would otherwise drop.
    old, new = small_weights(0) | {"scale": np.ones(4, np.float32), "bias": np.zeros(4, np.float32)}, small_weights(1)
    job = small_job(old)
    engine = job.engine()
    context, refitter = engine.create_execution_context(), trt.Refitter(engine, job.log)
    np.testing.assert_allclose(run(engine, X, context=context)[0], expected(old), atol=1e-4)
    assert engine.refittable
    assert refitter.get_all_weights() == ["conv BIAS", "conv KERNEL", "gain SCALE", "offset"]
    assert ("gain", Role.SCALE) in zip(*refitter.get_all(), strict=True)
    assert refitter.get_weights_prototype("conv KERNEL").size == 108

    assert refitter.set_weights("conv", Role.KERNEL, new["kernel"])
    assert (refitter.get_missing_weights(), refitter.refit_cuda_engine()) == ([], True)
    half = old | {"kernel": new["kernel"]}
    np.testing.assert_allclose(run(engine, X, context=context)[0], expected(half), atol=1e-4)

    engine = trt.Runtime(job.log).deserialize_cuda_engine(engine.serialize())
    refitter, offset = trt.Refitter(engine, job.log), Memory(engine, new["offset"])
    assert refitter.set_named_weights("offset", trt.Weights(trt.float32, offset.address, 4), trt.TensorLocation.DEVICE)
    assert refitter.set_named_weights("conv BIAS", new["bias"])
    assert refitter.set_weights("gain", Role.SCALE, new["scale"])
    assert refitter.refit_cuda_engine_async(0)
    np.testing.assert_allclose(run(engine, X)[0], expected(new), atol=1e-4)


def test_weights_that_do_not_fit_are_refused():
    job = small_job(small_weights(0))
    refitter = trt.Refitter(job.engine(), job.log)
    assert not refitter.set_named_weights("offset", random(5))
    assert not refitter.set_named_weights("offset", random(4).astype(np.float16))
    assert not refitter.set_named_weights("ofset", random(4))
    assert not refitter.set_weights("conv", Role.SHIFT, random(4))
    job.log.has_error("4 values of FLOAT, but is given 5", "4 of HALF", '"ofset"', 'no layer "conv"', "SHIFT")


def test_only_an_engine_built_for_it_can_be_refitted():
    job = small_job(small_weights(0), trt.BuilderFlag.DEBUG)
    engine = job.engine()
    assert not engine.refittable
    assert not trt.Refitter(engine, job.log).refit_cuda_engine()
    job.log.has_error("the flag REFIT")


def test_single_weights_can_be_marked():
    job = small_job(small_weights(0), trt.BuilderFlag.REFIT_INDIVIDUAL)
    assert job.network.mark_weights_refittable("offset")
    assert trt.Refitter(job.engine(), job.log).get_all_weights() == ["offset"]


def test_damage_to_the_stored_weights_is_caught():
    weights = small_weights(0)
    plan, log = bytearray(small_job(weights).plan()), Log()
    plan[plan.index(weights["kernel"].tobytes())] ^= 1
    assert trt.Runtime(log).deserialize_cuda_engine(plan) is None
    log.has_error("damaged")


def parsed(model, inputs, *flags):
    job = Job()
    assert job.parse(model), job.log.errors
    profile = job.builder.create_optimization_profile()
    for name, array in inputs.items():
        profile.set_shape(name, (1, *array.shape[1:]), array.shape, array.shape)
    job.config.add_optimization_profile(profile)
    for flag in flags:
        job.config.set_flag(flag)
    return job


@pytest.mark.parametrize("name", MODELS)
def test_an_exported_model_keeps_its_fusions_and_takes_another_files_weights(name):
    model, inputs = onnx.load(path_of(name, "dynamo")), inputs_for(name, 2)
    job = parsed(model, inputs, trt.BuilderFlag.REFIT)
    engine = job.engine()
    assert engine.num_layers == parsed(model, inputs).engine().num_layers
    before = run(engine, *inputs.values())[0]
    for i, tensor in enumerate(model.graph.initializer):
        values = onnx.numpy_helper.to_array(tensor)
        if values.dtype == np.float32 and values.size > 4:
            tensor.CopyFrom(onnx.numpy_helper.from_array(values * (1 + random(*values.shape, seed=i) / 9), tensor.name))
    refitter = trt.Refitter(engine, job.log)
    assert trt.OnnxParserRefitter(refitter, job.log).refit_from_bytes(model.SerializeToString()), job.log.errors
    assert refitter.refit_cuda_engine(), job.log.errors
    (wanted,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    assert relative_error(run(engine, *inputs.values())[0], wanted) < 1e-4
    assert name == "edits" or relative_error(before, wanted) > 1e-3


def test_weights_that_decide_shapes_stay_fixed_and_another_model_is_refused():
    text = '(float[2, 3, 8, 8] x) => (float[2, 4, 12, 12] y) {{ [conv] c = Conv(x, {})  y = Resize(c, "", s) }}'
    scales = trt.float32([1, 1, 2, 2])
    job = parsed(parse(text.format("w"), w=random(4, 3, 3, 3), s=scales), {}, trt.BuilderFlag.REFIT)
    engine = job.engine()
    refitter = trt.Refitter(engine, job.log)
    assert (refitter.get_all_weights(), engine.get_tensor_shape("y")) == (["w"], (2, 4, 12, 12))
    assert refitter.set_weights("conv", Role.KERNEL, np.zeros(108, np.float32))
    assert refitter.refit_cuda_engine()
    assert not run(engine, X)[0].any()
    reader = trt.OnnxParserRefitter(refitter, job.log)
    assert not reader.refit_from_bytes(parse(text.format("v"), v=random(4, 3, 3, 3), s=scales).SerializeToString())
    assert (reader.get_error(0).code(), '"w"' in reader.get_error(0).desc()) == (trt.ErrorCode.REFIT_FAILED, True)
