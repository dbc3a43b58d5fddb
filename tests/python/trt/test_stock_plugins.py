"""TensorRT's stock plugins, by every way in, judged by PyTorch and torchvision."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from onnx import numpy_helper

import camshaft
from camshaft import trt
from support import random, refusal
from support.judges import assert_close, one_node
from support.trt import Job, Memory, run

T = torch.from_numpy


def as_model(name, inputs, outputs, version, fields):
    attributes = {k: numpy_helper.from_array(v) if isinstance(v, np.ndarray) else v for k, v in fields.items()}
    return one_node(f"TRT.{name}", inputs, outputs, plugin_version=version, plugin_namespace="", **attributes)


def through_build(name, inputs, outputs=1, version="1", **fields):
    model, feeds = as_model(name, inputs, outputs, version, fields)
    return list(camshaft.build(model, tune=False, allow_fallback=False).run(feeds).values())


def through_parser(name, inputs, outputs=1, version="1", **fields):
    job = Job()
    assert job.parse(as_model(name, inputs, outputs, version, fields)[0]), job.log.errors
    return run(job.engine(), *inputs)


def created(name, fields, version="1"):
    trt.init_libnvinfer_plugins(None, "")
    listed = []
    for key, value in fields.items():
        is_real = np.asarray(value).dtype.kind == "f"
        data = np.asarray(value, np.float32 if is_real else np.int32).reshape(-1)
        listed.append(trt.PluginField(key, data, trt.PluginFieldType.FLOAT32 if is_real else trt.PluginFieldType.INT32))
    return trt.get_plugin_registry().get_creator(name, version).create_plugin(name, trt.PluginFieldCollection(listed))


def through_creator(name, inputs, outputs=1, version="1", **fields):
    job = Job()
    return run(
        job.engine(job.network.add_plugin_v2([job.input(x) for x in inputs], created(name, fields, version))), *inputs
    )


@pytest.fixture(params=[through_build, through_parser, through_creator])
def plugin(request):
    return request.param


def candidates(box_classes):
    rng = np.random.default_rng(box_classes)
    low = rng.uniform(-0.1, 0.5, (2, 30, box_classes, 2))
    boxes = np.concatenate([low, low + rng.uniform(0.3, 0.6, low.shape)], -1)
    scores = rng.uniform(size=(2, 30, 3)) * [[[1]], [[0.33]]]
    return np.float32(boxes), np.float32(scores)


def survivors(boxes, scores, most, considered=30, background=-1, agnostic=False):
    """One item's (box, class) pairs, best first, at a score threshold of 0.3 and an overlap of 0.4."""
    ranks = np.argsort(np.argsort(-scores, 0), 0)
    box, category = np.nonzero((scores > 0.3) & (ranks < considered) & (np.arange(3) != background))
    corners = np.broadcast_to(boxes, (30, 3, 4))[box, category]
    kept = torchvision.ops.batched_nms(T(corners), T(scores[box, category]), T(category * (not agnostic)), 0.4)
    return box[kept.numpy()[:most]], category[kept.numpy()[:most]]


def assert_detections(results, boxes, scores, no_class, **settings):
    for item, (count, found, best, classes) in enumerate(zip(*results, strict=True)):
        box, category = survivors(boxes[item], scores[item], len(best), **settings)
        spare = len(best) - len(box)
        assert count == len(box) > 0
        assert classes.tolist() == [*category, *[no_class] * spare]
        assert best.tolist() == [*scores[item, box, category], *[0] * spare]
        assert found.tolist() == [*np.broadcast_to(boxes[item], (30, 3, 4))[box, category].tolist(), *[[0] * 4] * spare]


@pytest.mark.parametrize(("box_classes", "agnostic"), [(1, 0), (1, 1), (3, 0), (3, 1)])
def test_efficient_nms(plugin, box_classes, agnostic):
    boxes, scores = candidates(box_classes)
    fields = {"score_threshold": 0.3, "iou_threshold": 0.4, "max_output_boxes": 12, "background_class": 1}
    results = plugin("EfficientNMS_TRT", [boxes, scores], 4, class_agnostic=agnostic, **fields)
    assert_detections(results, boxes, scores, 0, background=1, agnostic=agnostic)


BATCHED = {
    "numClasses": 3,
    "topK": 9,
    "keepTopK": 9,
    "scoreThreshold": 0.3,
    "iouThreshold": 0.4,
    "backgroundLabelId": -1,
}


@pytest.mark.parametrize(("name", "box_classes"), [("BatchedNMS_TRT", 1), ("BatchedNMSDynamic_TRT", 3)])
def test_batched_nms(plugin, name, box_classes):
    boxes, scores = candidates(box_classes)
    results = plugin(name, [boxes, scores], 4, shareLocation=int(box_classes == 1), clipBoxes=0, **BATCHED)
    assert results[0].shape == ((2, 1) if "Dynamic" in name else (2,))
    assert results[3].dtype == np.float32
    assert_detections(results, boxes, scores, -1, considered=9)


def test_batched_nms_under_an_implicit_batch():
    boxes, scores = candidates(1)
    job = Job()
    job.builder.max_batch_size = 2
    plugin = created("BatchedNMS_TRT", BATCHED | {"clipBoxes": 0})
    engine = job.engine(job.network.add_plugin_v2([job.input(boxes[0]), job.input(scores[0])], plugin))
    empty = [np.zeros(2, np.int32), *(np.zeros(shape, np.float32) for shape in [(2, 9, 4), (2, 9), (2, 9)])]
    buffers = [Memory(engine, array) for array in (boxes, scores, *empty)]
    assert engine.create_execution_context().execute(2, [buffer.address for buffer in buffers])
    results = [buffer.read(array.shape) for buffer, array in zip(buffers[2:], empty, strict=True)]
    assert_detections(results, boxes, scores, -1, considered=9)


def test_batched_nms_clips_only_what_it_gives():
    boxes, scores = candidates(1)
    whole, clipped = (through_build("BatchedNMS_TRT", [boxes, scores], 4, clipBoxes=c, **BATCHED)[1] for c in (0, 1))
    assert whole.min() < 0
    assert_close(clipped, whole.clip(0, 1))


# The first two boxes overlap by 81/119, or by 100/142 if they include their last pixels.
@pytest.mark.parametrize(("overlap", "caffe", "kept"), [(0.5, 1, [0, 2]), (0.69, 1, [0, 2]), (0.69, 0, [0, 1, 2])])
def test_batched_nms_in_pixels(overlap, caffe, kept):
    boxes = np.float32([[0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]])
    fields = BATCHED | {"numClasses": 1, "iouThreshold": overlap, "isNormalized": 0, "caffeSemantics": caffe}
    inputs = [boxes[None, :, None], np.float32([[[0.9], [0.8], [0.7]]])]
    count, found, _, _ = through_build("BatchedNMSDynamic_TRT", inputs, 4, **fields)
    assert found[0, : count.item()].tolist() == boxes[kept].tolist()


def test_efficient_nms_as_indices(plugin):
    boxes, scores = candidates(1)
    fields = {"score_threshold": 0.3, "iou_threshold": 0.4, "max_output_boxes_per_class": 12}
    (rows,) = plugin("EfficientNMS_ONNX_TRT", [boxes[:, :, 0], scores[::-1].copy()], **fields)
    pairs = [survivors(boxes[item], scores[1 - item], 12) for item in range(2)]
    expected = [[item, c, b] for item in range(2) for b, c in zip(*pairs[item], strict=True)]
    assert len(expected) < 24
    assert rows.tolist() == expected + expected[-1:] * (24 - len(expected))


def encoded(boxes, priors, coding):
    """SSD's four ways to give boxes as changes to priors, before the variances divide them."""
    sizes = priors[..., 2:] - priors[..., :2]
    if coding in (0, 2):
        return (boxes - priors) / (np.tile(sizes, 2) if coding else 1)
    moves = (boxes[..., :2] + boxes[..., 2:] - priors[..., :2] - priors[..., 2:]) / 2 / sizes
    return np.concatenate([moves, np.log((boxes[..., 2:] - boxes[..., :2]) / sizes)], -1)


@pytest.mark.parametrize(
    ("name", "coding"), [("NMS_TRT", 0), ("NMS_TRT", 3), ("NMSDynamic_TRT", 1), ("NMSDynamic_TRT", 2)]
)
def test_ssds_detection_output(plugin, name, coding):
    (boxes, scores), priors = candidates(3 if coding % 2 else 1), candidates(2)[0][:1, :, :1]
    variances = np.broadcast_to(np.float32([0.1, 0.15, 0.2, 0.25]), priors.shape)
    changes = (encoded(boxes, priors, coding) / variances)[..., [1, 0, 3, 2] if coding == 3 else slice(None)]
    inputs = [
        changes.reshape(2, -1, 1, 1),
        np.stack([priors, variances], 1).reshape(1, 2, -1, 1),
        scores.reshape(2, -1, 1, 1),
    ]
    fields = {"numClasses": 3, "topK": 9, "keepTopK": 9, "confidenceThreshold": 0.3, "nmsThreshold": 0.4}
    fields |= {"backgroundLabelId": 1, "isNormalized": 1, "shareLocation": 1 - coding % 2, "codeType": coding}
    rows, counts = plugin(name, inputs, 2, **fields)
    for item in range(2):
        box, category = survivors(boxes[item], scores[item], 9, considered=9, background=1)
        corners = np.broadcast_to(boxes[item], (30, 3, 4))[box, category].clip(0, 1)
        expected = np.float32([[item, -1, 0, 0, 0, 0, 0]] * 9)
        expected[: len(box), 1:] = np.column_stack([category, scores[item, box, category], corners])
        assert_close(rows[item, 0], expected)
        assert counts.view(np.int32)[item].item() == len(box)
    model, feeds = as_model(name, inputs, 2, "1", fields)
    if plugin is through_build and coding == 0:
        assert camshaft.build(model, tune=False, precision="fp16").run(feeds)["out1"].view(np.int32).min() > 0


def test_deformable_attention_by_hand():
    value, locations = np.float32([1, 2, 3, 4]).reshape(1, 4, 1, 1), np.float32([[0.5, 0.5], [0.75, 0.25]])
    inputs = [
        value,
        np.int32([[2, 2]]),
        np.int32([0]),
        locations[None, None, None, None],
        np.float32([[[[[0.25, 0.75]]]]]),
    ]
    assert through_build("MultiscaleDeformableAttnPlugin_TRT", inputs)[0].tolist() == [[[[2.125]]]]


def test_deformable_attention(plugin):
    sizes, starts = np.int32([[4, 6], [2, 3]]), np.int32([0, 24])
    value, locations, weights = random(2, 30, 3, 8), random(2, 5, 3, 2, 4, 2) / 2 + 0.5, random(2, 5, 3, 2, 4, seed=1)
    expected = 0
    for level, ((height, width), start) in enumerate(zip(sizes, starts, strict=True)):
        maps = T(value)[:, start : start + height * width].permute(0, 2, 3, 1).reshape(6, 8, height, width)
        grid = T(locations)[:, :, :, level].transpose(1, 2).reshape(6, 5, 4, 2) * 2 - 1
        samples = F.grid_sample(maps, grid, align_corners=False).reshape(2, 3, 8, 5, 4)
        expected += torch.einsum("nhdqp,nqhp->nqhd", samples, T(weights)[:, :, :, level])
    (y,) = plugin("MultiscaleDeformableAttnPlugin_TRT", [value, sizes, starts, locations, weights])
    assert_close(y, expected.numpy())


def test_modulated_deformable_convolution(plugin):
    x, offsets, mask = random(2, 4, 7, 6), random(2, 24, 4, 4, seed=1), random(2, 12, 4, 4, seed=2)
    w, bias = random(6, 2, 3, 2, seed=3), random(6)
    window = {"stride": [2, 1], "padding": [1, 0], "dilation": [1, 2]}
    (y,) = plugin("ModulatedDeformConv2d", [x, offsets, mask, w, bias], group=2, deformable_group=2, **window)
    assert_close(y, torchvision.ops.deform_conv2d(T(x), T(offsets), T(w), T(bias), mask=T(mask), **window).numpy())


@pytest.mark.parametrize("shifts", [0, 1])
def test_roi_align(plugin, shifts):
    x, regions, items = random(2, 3, 8, 8), np.float32([[1, 2, 9, 13], [0, 0, 6.5, 5]]), np.int32([1, 0])
    fields = {"output_height": 2, "output_width": 3, "sampling_ratio": 2, "spatial_scale": 0.5, "mode": 1}
    (y,) = plugin("ROIAlign_TRT", [x, regions, items], coordinate_transformation_mode=shifts, **fields)
    rows = T(np.float32(np.column_stack([items, regions])))
    assert_close(y, torchvision.ops.roi_align(T(x), rows, (2, 3), 0.5, 2, bool(shifts)).numpy())


def test_instance_and_group_norm(plugin):
    x, scale, shift = random(2, 4, 3, 5), random(4, seed=1), random(4, seed=2)
    (y,) = plugin("InstanceNormalization_TRT", [x], epsilon=0.1, scales=scale, bias=shift, relu=1, alpha=0.2)
    assert_close(y, F.leaky_relu(F.instance_norm(T(x), weight=T(scale), bias=T(shift), eps=0.1), 0.2).numpy())
    (y,) = plugin("GroupNormalizationPlugin", [x, scale, shift], eps=0.1, num_groups=2)
    assert_close(y, F.group_norm(T(x), 2, T(scale), T(shift), 0.1).numpy())


def test_a_bert_layer(plugin):
    def padded(rows):
        return np.ascontiguousarray(rows)[..., None, None]

    ids, mask = np.random.default_rng(0).integers(9, size=(5, 2), dtype=np.int32), np.int32([[1, 1]] * 3 + [[1, 0]] * 2)
    tables = {"word_embeddings": random(9, 16), "token_type_embeddings": random(2, 16, seed=1)}
    tables |= {"position_embeddings": random(7, 16, seed=2)}
    gamma, beta, bias, w = random(16, seed=3), random(16, seed=4), random(16, seed=5), random(16, 48, seed=6) / 4
    fields = {
        f"bert_embeddings_{k}": v for k, v in (tables | {"layernorm_gamma": gamma, "layernorm_beta": beta}).items()
    }
    words, types, positions = tables.values()

    x, lengths = plugin("CustomEmbLayerNormPluginDynamic", [ids, ids % 2, mask], 2, output_fp16=0, **fields)
    rows = F.layer_norm(T(words[ids] + types[ids % 2] + positions[:5, None]), [16], T(gamma), T(beta), 0)
    assert_close(x, padded(rows))
    assert lengths.tolist() == [[5], [3]]

    (qkv,) = plugin("CustomFCPluginDynamic", [x], out_dims=48, type_id=0, W=w)
    assert_close(qkv, padded(rows @ T(w)))

    (context,) = plugin("CustomQKVToContextPluginDynamic", [qkv, lengths], hidden_size=16, num_heads=2, has_mask=1)
    q, k, v = T(qkv).reshape(5, 2, 2, 3, 8).permute(3, 1, 2, 0, 4)
    attended = F.scaled_dot_product_attention(q, k, v, T(mask.T > 0)[:, None, None]).permute(2, 0, 1, 3).flatten(2)
    assert_close(context, padded(attended))

    (y,) = plugin("CustomSkipLayerNormPluginDynamic", [context, x], ld=16, type_id=0, gamma=gamma, beta=beta, bias=bias)
    assert_close(y, padded(F.layer_norm(attended + rows + T(bias), [16], T(gamma), T(beta), 0)))

    (y,) = plugin("CustomGeluPluginDynamic", [x], type_id=0, bias=bias)
    assert_close(y, padded(F.gelu(rows + T(bias), approximate="tanh")))


def test_a_bert_layer_on_packed_sequences(plugin):
    offsets, longest = np.int32([0, 3, 4, 8]), np.zeros(5, np.int32)
    ids = np.random.default_rng(0).integers(9, size=8, dtype=np.int32)
    tables = {"word_embeddings": random(9, 16), "token_type_embeddings": random(2, 16, seed=1)}
    tables |= {"position_embeddings": random(7, 16, seed=2)}
    gamma, beta, bias = random(3, 16, seed=3)
    fields = {
        f"bert_embeddings_{k}": v for k, v in (tables | {"layernorm_gamma": gamma, "layernorm_beta": beta}).items()
    }
    words, types, positions = tables.values()
    total = words[ids] + types[ids % 2] + positions[[0, 1, 2, 0, 0, 1, 2, 3]]

    x, mask = plugin("CustomEmbLayerNormPluginDynamic", [ids, ids % 2, offsets, longest], 2, "2", **fields)
    assert_close(x, F.layer_norm(T(total), [16], T(gamma), T(beta), 0).numpy()[..., None, None])
    _, skip = plugin("CustomEmbLayerNormPluginDynamic", [ids, ids % 2, offsets, longest], 2, "3", **fields)
    assert_close(skip, total[..., None, None])

    qkv, sizes = random(8, 2, 3, 8), {"hidden_size": 16, "num_heads": 2}
    parts = [F.scaled_dot_product_attention(*T(part).permute(2, 1, 0, 3)) for part in np.split(qkv, offsets[1:-1])]
    expected = torch.cat(parts, 1).transpose(0, 1).reshape(8, 16, 1, 1).numpy()
    inputs = [qkv.reshape(8, 48, 1, 1), mask, offsets, longest]
    assert_close(
        plugin("CustomQKVToContextPluginDynamic", inputs, 1, "2", has_mask=1, var_seqlen=1, **sizes)[0], expected
    )
    inputs = [qkv.transpose(2, 1, 3, 0).reshape(1, 48, 8, 1), offsets, longest]
    assert_close(plugin("CustomQKVToContextPluginDynamic", inputs, 1, "3", **sizes)[0], expected.transpose(2, 1, 0, 3))

    (y,) = plugin("CustomGeluPluginDynamic", [x], type_id=0, bias=bias)
    assert_close(y, F.gelu(T(x) + T(bias)[:, None, None], approximate="tanh").numpy())


def test_a_detector_has_a_dynamic_batch_and_results_of_a_fixed_size():
    graph = camshaft.Graph()
    inputs = graph.input("boxes", "float32", ("n", 30, 1, 4)), graph.input("scores", "float32", ("n", 30, 3))
    fields = {"score_threshold": 0.3, "iou_threshold": 0.4, "max_output_boxes": 100}
    for i, result in enumerate(graph.op("EfficientNMS_TRT", *inputs, outputs=4, **fields)):
        graph.output(f"y{i}", result)
    engine = camshaft.build(graph, tune=False)
    boxes, scores = candidates(1)
    for n in (1, 2):
        assert_detections(engine.run({"boxes": boxes[:n], "scores": scores[:n]}).values(), boxes, scores, 0)


def test_another_version_or_an_unknown_field_is_refused():
    with refusal("CustomGeluPluginDynamic", "plugin_version"):
        camshaft.build(one_node("CustomGeluPluginDynamic", [random(2)], plugin_version="9")[0])
    with refusal("CustomGeluPluginDynamic", "exact"):
        through_build("CustomGeluPluginDynamic", [random(2)], exact=1)
