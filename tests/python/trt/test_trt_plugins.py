"""Plugins written in Python, and the built-in ones."""

import json

import numpy as np
import pytest

from camshaft import trt
from support import ROOT, parse, random
from support.trt import Borrowed, Job, Log, run

X = random(2, 3, 4, 5)
FLOAT32, INT32 = trt.PluginFieldType.FLOAT32, trt.PluginFieldType.INT32


def view(address, desc, count):
    return Borrowed(address, trt.nptype(desc.type), count)


class Twice:
    """Gives two scaled copies of its input along the first axis."""

    num_outputs, plugin_version = 1, "1"

    def __init__(self, factor, form=trt.TensorFormat.LINEAR):
        self.factor, self.form = float(factor), form

    def clone(self):
        return type(self)(self.factor, self.form)

    def shape(self, inputs, builder):
        shape = trt.DimsExprs(inputs[0])
        shape[0] = builder.operation(trt.DimensionOperation.PROD, shape[0], builder.constant(2))
        return shape

    def enqueue(self, input_desc, output_desc, inputs, outputs, workspace, stream):
        n, c, h, w = input_desc[0].dims
        count = n * h * w * (4 if input_desc[0].format == trt.TensorFormat.CHW4 else c)
        x = view(inputs[0], input_desc[0], count).read()
        view(outputs[0], output_desc[0], 2 * count).write(np.tile(x * self.factor, 2))


class TwiceV2(Twice, trt.IPluginV2DynamicExt):
    plugin_type = "TwiceV2"

    def get_output_datatype(self, index, input_types):
        return input_types[0]

    def get_output_dimensions(self, output_index, inputs, expr_builder):
        return self.shape(inputs, expr_builder)

    def supports_format_combination(self, pos, in_out, num_inputs):
        return in_out[pos].format == self.form and in_out[pos].type == in_out[0].type

    def serialize(self):
        return str(self.factor)


class TwiceV3(Twice, trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime):
    plugin_name = "TwiceV3"

    def get_capability_interface(self, type):
        return self

    def get_output_data_types(self, input_types):
        return input_types

    def get_output_shapes(self, inputs, shape_inputs, expr_builder):
        return [self.shape(inputs, expr_builder)]

    def supports_format_combination(self, pos, in_out, num_inputs):
        return in_out[pos].desc.type == trt.float32

    def attach_to_context(self, resource_context):
        return self.clone()

    def get_fields_to_serialize(self):
        return trt.PluginFieldCollection([trt.PluginField("factor", trt.float32([self.factor]), FLOAT32)])


class Creator:
    plugin_version = "1"
    field_names = trt.PluginFieldCollection([trt.PluginField("factor", None, FLOAT32)])

    def create_plugin(self, name, fields, *phase):
        return (TwiceV3 if phase else TwiceV2)(fields[0].data[0])

    def deserialize_plugin(self, name, data):
        return TwiceV2(data.decode())


@pytest.fixture(params=[trt.IPluginCreator, trt.IPluginCreatorV3One])
def creator(request):
    name = "TwiceV2" if request.param is trt.IPluginCreator else "TwiceV3"
    creator = type("TwiceCreator", (Creator, request.param), {"name": name})()
    assert trt.get_plugin_registry().register_creator(creator)
    yield creator
    trt.get_plugin_registry().deregister_creator(creator)


def test_an_unknown_operator_finds_its_plugin_which_a_plan_needs_again(creator):
    registry, job = trt.get_plugin_registry(), Job()
    assert registry.get_creator(creator.name, "1") is creator
    body = f"t = Transpose<perm = [0, 1, 3, 2]>(x)  u = {creator.name}<factor = 3.0>(t)  y = Neg(u)"
    assert job.parse(parse(f"(float[N, 3, 4, 5] x) => (float[M, 3, 5, 4] y) {{ {body} }}")), job.log.errors
    job.profile("x", X[:1].shape, X.shape, X.shape)
    engine = job.engine()
    context = engine.create_execution_context()
    for x in X, X[:1]:
        np.testing.assert_allclose(run(engine, x, context=context)[0], np.concatenate([x, x]).swapaxes(2, 3) * -3)
    assert registry.deregister_creator(creator)
    log = Log()
    assert trt.Runtime(log).deserialize_cuda_engine(engine.serialize()) is None
    log.has_error(f'"{creator.name}" of version "1" in namespace ""')


@pytest.mark.parametrize("creator", [trt.IPluginCreatorV3One], indirect=True)
def test_a_plan_of_release_0_1_keeps_its_plugin_and_its_layers_parameters(creator):
    """It holds a 1x2 max pooling, then TwiceV3(3), and was built with detailed verbosity."""
    engine = trt.Runtime(Log()).deserialize_cuda_engine(
        (ROOT / "tests/python/fixtures/tensorrt_plugin.engine").read_bytes()
    )
    engine = trt.Runtime(Log()).deserialize_cuda_engine(engine.serialize())
    pooled = np.maximum(X[..., 1:], X[..., :-1])
    np.testing.assert_array_equal(run(engine, X)[0], 3 * np.concatenate([pooled, pooled]))
    layers = json.loads(engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON))[
        "Layers"
    ]
    assert [1, 2] in [layer.get("WindowSize") for layer in layers]


def test_the_builder_converts_to_the_type_and_format_that_a_plugin_takes():
    job = Job()
    job.network.mark_output(job.network.add_plugin_v2([job.input(X)], TwiceV2(2, trt.TensorFormat.CHW4)).get_output(0))
    job.config.set_flag(trt.BuilderFlag.FP16)
    (y,) = run(job.builder.build_engine(job.network, job.config), X)
    np.testing.assert_array_equal(y, 2 * np.concatenate([X, X]).astype(np.float16))


@pytest.mark.parametrize("level", [0, 3])
def test_each_context_attaches_its_own_plugin_for_as_long_as_it_lives(level):
    attached = []

    class Stateful(TwiceV2):
        def attach_to_context(self, cudnn, cublas, allocator):
            attached.append(self)

        def detach_from_context(self):
            attached.remove(self)

        def enqueue(self, *arguments):
            super().enqueue(*arguments)
            self.factor += 1

    job = Job()
    job.config.builder_optimization_level = level
    job.network.mark_output(job.network.add_plugin_v2([job.input(X)], Stateful(1)).get_output(0))
    engine = job.builder.build_engine(job.network, job.config)
    for _ in range(25):
        assert not attached
        context = engine.create_execution_context()
        assert len(attached) == 1
        np.testing.assert_array_equal(run(engine, X, context=context)[0][:2], X)
        del context


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_plugin_that_cannot_attach_gives_no_context():
    faulty = type("Faulty", (TwiceV3,), {"attach_to_context": lambda *_: 1 / 0})
    job = Job()
    job.network.mark_output(job.network.add_plugin_v3([job.input(X)], [], faulty(1)).get_output(0))
    assert job.builder.build_engine(job.network, job.config).create_execution_context() is None
    job.log.has_error("ZeroDivisionError")


class Positives(TwiceV3):
    """Its input's positive elements, each repeated as often as its shape input says, and how many they are."""

    plugin_name, num_outputs = "Positives", 2

    def get_output_data_types(self, input_types):
        return [trt.float32, trt.int32]

    def get_output_shapes(self, inputs, shape_inputs, expr_builder):
        count = expr_builder.declare_size_tensor(1, expr_builder.constant(1), inputs[0][0])
        assert count.is_size_tensor()
        return [trt.DimsExprs([shape_inputs[0][0], count]), trt.DimsExprs(0)]

    def supports_format_combination(self, pos, in_out, num_inputs):
        return in_out[pos].desc.type == (trt.int32 if pos == 2 else trt.float32)

    def enqueue(self, input_desc, output_desc, inputs, outputs, workspace, stream):
        x = view(inputs[0], input_desc[0], input_desc[0].dims[0]).read()
        rows = np.tile(x[x > 0], output_desc[0].dims[0])
        view(outputs[1], output_desc[1], 1).write([int((x > 0).sum())])
        if rows.size:
            view(outputs[0], output_desc[0], rows.size).write(rows)


def test_a_plugin_may_take_a_shape_input_and_give_a_size_that_depends_on_data():
    job = Job()
    layer = job.network.add_plugin_v3([job.input(random(6))], [job.input(trt.int32([0]))], Positives(0))
    assert layer.get_output(0).shape == (-1, -1)
    profile = job.builder.create_optimization_profile()
    profile.set_shape_input("x1", [1], [2], [3])
    job.config.add_optimization_profile(profile)
    job.network.mark_output(job.network.add_unary(layer.get_output(0), trt.UnaryOperation.NEG).get_output(0))
    engine = job.builder.build_engine(job.network, job.config)
    assert engine, job.log.errors
    context = engine.create_execution_context()
    for x, rows in (trt.float32([1, -2, 3, 0, 5, -6]), 3), (-np.ones(6, np.float32), 1), (np.ones(6, np.float32), 2):
        (y,) = run(engine, x, trt.int32([rows]), context=context)
        np.testing.assert_array_equal(y, -np.tile(x[x > 0], (rows, 1)))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("method", ["get_aliased_input", "get_fields_to_serialize"])
def test_a_plugin_that_aliases_or_cannot_be_stored_fails_the_build(method):
    faulty = type("Faulty", (TwiceV3, trt.IPluginV3OneBuildV2), {method: lambda *_: 0})
    job = Job()
    assert job.plan(job.network.add_plugin_v3([job.input(X)], [], faulty(1))) is None


def built_in(name, version="1", **fields):
    trt.init_libnvinfer_plugins(None, "")
    listed = [trt.PluginField(k, v, INT32 if v.dtype == np.int32 else FLOAT32) for k, v in fields.items()]
    return trt.get_plugin_registry().get_creator(name, version).create_plugin(name, trt.PluginFieldCollection(listed))


SKIP = "CustomSkipLayerNormPluginDynamic"


def normalized(t, gamma, beta):
    return (t - t.mean(-1, keepdims=True)) / t.std(-1, keepdims=True) * gamma + beta


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 5e-3)])
@pytest.mark.parametrize("extra", [{}, {"bias": random(8, seed=5)}])
@pytest.mark.parametrize("version", ["1", "6"])
def test_skip_layer_norm(dtype, tolerance, extra, version):
    x, skip = (random(3, 2, 8, 1, 1, seed=seed).astype(dtype) for seed in (1, 2))
    gamma, beta = random(8, seed=3), random(8, seed=4)
    assert built_in(SKIP, version, gamma=gamma) is None
    fields = {"ld": trt.int32([8]), "type_id": trt.int32([dtype == np.float16]), "gamma": gamma, "beta": beta}
    job = Job()
    layer = job.network.add_plugin_v3([job.input(x), job.input(skip)], [], built_in(SKIP, version, **fields, **extra))
    (y,) = run(job.engine(layer), x, skip)
    t = (x.astype(float) + skip)[..., 0, 0] + extra.get("bias", 0)
    np.testing.assert_allclose(y[..., 0, 0], normalized(t, gamma, beta), atol=tolerance)


@pytest.mark.parametrize(
    ("version", "shape", "axis", "extra"),
    [
        ("1", (3, 2, 8, 1, 1), 2, {}),
        ("2", (3, 2, 8, 1, 1), 2, {"bias": random(8, seed=5)}),
        ("3", (1, 8, 5, 1), 1, {}),
        ("8", (1, 8, 5, 1), 1, {}),
    ],
)
def test_skip_layer_norm_in_int8(version, shape, axis, extra):
    x, skip = (np.random.default_rng(seed).integers(-127, 128, shape, np.int8) for seed in (1, 2))
    gamma, beta = random(8, seed=3), random(8, seed=4)
    plugin = built_in(SKIP, version, ld=trt.int32([8]), type_id=trt.int32([2]), gamma=gamma, beta=beta, **extra)
    job = Job()
    job.config.set_flag(trt.BuilderFlag.INT8)
    layer = job.network.add_plugin_v3([job.input(x), job.input(skip)], [], plugin)
    layer.get_input(0).dynamic_range, layer.get_input(1).dynamic_range = (-1, 1), (-2, 2)
    for i in range(layer.num_outputs):
        layer.get_output(i).dtype, layer.get_output(i).dynamic_range = trt.int8, (-6, 6)
    t = np.moveaxis((x + 2.0 * skip) / 127, axis, -1) + extra.get("bias", 0)
    results = run(job.engine(layer), x, skip)
    assert len(results) == 1 + (version == "8")
    for y, wanted in zip(results, (normalized(t, gamma, beta), t), strict=False):
        assert y.dtype == np.int8
        np.testing.assert_allclose(np.moveaxis(y, axis, -1), (wanted * 127 / 6).clip(-128, 127), atol=0.6)


@pytest.mark.parametrize(
    ("coding", "change", "corners"), [(0, [0, 1, 2, 3], [2, 5, 6, 11]), (1, [0.5, 0, 0, np.log(2)], [2, -4, 6, 12])]
)
def test_efficient_nms_decodes_anchors(coding, change, corners):
    boxes, scores = trt.float32([[change]]), trt.float32([[[0.9]]])
    job = Job()
    plugin = built_in("EfficientNMS_TRT", box_coding=trt.int32([coding]), max_output_boxes=trt.int32([1]))
    inputs = [job.input(boxes), job.input(scores), job.constant(trt.float32([[[2, 4, 4, 8]]]))]
    found = run(job.engine(job.network.add_plugin_v2(inputs, plugin)), boxes, scores)[1]
    np.testing.assert_allclose(found, [[corners]], atol=1e-5)


@pytest.mark.parametrize(("agnostic", "kept"), [(0, [(2, 1), (1, 0), (0, 1)]), (1, [(2, 1), (1, 0)])])
def test_efficient_nms(agnostic, kept):
    boxes = trt.float32([[[0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6]]] * 2)
    scores = trt.float32([[[0.5, 0.25], [0.6, 0], [0, 0.9]], np.zeros((3, 2))])
    limits = {
        "score_threshold": trt.float32([0.25]),
        "iou_threshold": trt.float32([0.5]),
        "max_output_boxes": trt.int32([8]),
    }
    job = Job()
    plugin = built_in("EfficientNMS_TRT", class_agnostic=trt.int32([agnostic]), **limits)
    layer = job.network.add_plugin_v2([job.input(boxes), job.input(scores)], plugin)
    count, found, best, classes = run(job.engine(layer), boxes, scores)
    rows, columns = map(list, zip(*kept, strict=True))
    assert count.tolist() == [[len(kept)], [0]]
    assert classes[0].tolist() == columns + [0] * (8 - len(kept))
    np.testing.assert_array_equal(found[0, : len(kept)], boxes[0, rows])
    np.testing.assert_array_equal(best[0, : len(kept)], scores[0, rows, columns])
