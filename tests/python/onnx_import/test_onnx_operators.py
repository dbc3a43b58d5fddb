"""What ONNX's node tests leave out: dynamic sizes, older opsets, rare attributes and ONNX Runtime's own operators."""

import itertools

import numpy as np
import pytest

import camshaft
from support import parse, random, refusal
from support.judges import assert_agrees, assert_close, check_node, one_node

IMAGE = random(2, 4, 7, 10)
TRANSFORMS = ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners"]


def run_node(operator, *inputs, **settings):
    model, feeds = one_node(operator, list(inputs), **settings)
    return list(camshaft.build(model, tune=False).run(feeds).values())


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng(1).integers(low, high, shape).astype(dtype)


@pytest.mark.parametrize("dynamic", [(), (0, 2, 3)])
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(mode, transform, dynamic):
    settings = {"mode": mode, "coordinate_transformation_mode": transform, "dynamic": dynamic}
    check_node("Resize", IMAGE, None, [1.0, 1, 2, 0.7], **settings)
    check_node("Resize", IMAGE, None, None, [2, 4, 3, 23], **settings)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_whole_upsampling_repeats_only_where_that_is_right(rounding, transform):
    check_node("Resize", IMAGE, None, [1.0, 1, 2, 3], nearest_mode=rounding, coordinate_transformation_mode=transform)


def test_nearest_upsampling_needs_no_indices():
    assert "gather" not in check_node("Resize", IMAGE, None, [1.0, 1, 2, 2], dynamic=(2, 3)).graph_text()


@pytest.mark.parametrize("producer", ["", "pytorch", "tf2onnx"])
def test_corners_align_to_the_rounded_size_whoever_wrote_the_file(producer):
    settings = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    ramp = np.arange(25, dtype=np.float32).reshape(1, 1, 5, 5)
    model, feeds = one_node("Resize", [ramp, None, [1.0, 1, 0.5, 0.5]], **settings)
    model.producer_name = producer
    assert assert_agrees(model, feeds).run(feeds)["out0"].ravel().tolist() == [0, 4, 20, 24]


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("dynamic", [(), (2, 3)])
def test_corners_align_under_scales_that_give_no_whole_size(mode, dynamic):
    settings = {"mode": mode, "coordinate_transformation_mode": "align_corners", "dynamic": dynamic}
    check_node("Resize", IMAGE, None, [1.0, 1, 0.7, 1.3], **settings)


@pytest.mark.parametrize(("operator", "opset"), [("Upsample", 9), ("Resize", 10)])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_older_resizing(operator, opset, mode):
    check_node(operator, IMAGE, [1.0, 1, 1.5, 2 if opset == 9 else 0.6], mode=mode, opset=opset)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("align", [0, 1])
def test_grid_sample(mode, padding, align):
    check_node("GridSample", IMAGE, 2 * random(2, 5, 3, 2), mode=mode, padding_mode=padding, align_corners=align)


@pytest.mark.parametrize(("mode", "ratio", "opset"), [("avg", 0, 16), ("avg", 2, 10), ("max", 0, 16)])
def test_roi_align(mode, ratio, opset):
    regions = np.float32([[0, 0, 19, 13], [3.3, 2.1, 5, 9.7], [-6, -4, 30, 7], [4, 4, 4, 4]])
    settings = {"mode": mode, "sampling_ratio": ratio, "output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    check_node("RoiAlign", IMAGE, regions, np.array([1, 0, 1, 0]), opset=opset, **settings)


def test_max_roi_pool():
    regions = np.float32([[1, 0, 0, 19, 13], [0, 3.3, 2.1, 5, 9.7], [0, 12, 9, 40, 30]])
    check_node("MaxRoiPool", IMAGE, regions, pooled_shape=[2, 3], spatial_scale=0.5)


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
def test_automatic_padding_of_dynamic_sizes(auto_pad):
    settings = {"auto_pad": auto_pad, "strides": [2, 3], "dynamic": (0, 2, 3)}
    check_node("Conv", IMAGE, random(6, 2, 3, 4), random(6), group=2, **settings)
    check_node("ConvTranspose", IMAGE, random(4, 3, 3, 4), random(6), group=2, **settings)
    check_node("AveragePool", IMAGE, kernel_shape=[3, 4], **settings)
    check_node("MaxPool", IMAGE, kernel_shape=[3, 4], outputs=2, **settings)


def test_rare_pooling():
    window = {"kernel_shape": [2, 3], "strides": [2, 3], "pads": [1, 0, 0, 1], "ceil_mode": 1}
    check_node("LpPool", IMAGE, p=3, **window)
    check_node("MaxPool", IMAGE, outputs=2, storage_order=1, **window)
    check_node("GlobalLpPool", IMAGE, p=3)
    check_node("LRN", IMAGE, size=3, alpha=0.5, dynamic=(0, 2))


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_padding_and_cropping_at_once(mode):
    for pads in ([0, 0, 2, -3, 0, 0, -1, 4], np.array([0, 0, 2, -3, 0, 0, -1, 4])):
        check_node("Pad", IMAGE, pads, mode=mode)


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_padding_wider_than_the_input(mode):
    x = random(1, 3)
    assert_close(run_node("Pad", x, [2, 7, 1, 5], mode=mode)[0], np.pad(x, [(2, 1), (7, 5)], mode))


def test_a_flag_is_0_or_1():
    with refusal("ReduceSum", "keepdims must be 0 or 1"):
        run_node("ReduceSum", IMAGE, keepdims=2)


def test_slices_with_bounds_known_only_at_run_time():
    model = parse("(float[N] x, int64[1] a, int64[1] b, int64[1] s) => (float[M] y) { y = Slice(x, a, b, , s) }")
    bounds = [-(2**63), -9, -2, 0, 3, 9]
    cases = itertools.product([1, 5], bounds, bounds, [-2, -1, 1, 3])
    assert_agrees(model, *({"x": random(n), "a": [a], "b": [b], "s": [s]} for n, a, b, s in cases))


def test_reshape_by_a_run_time_shape():
    model = parse("(float[A, B] x, int64[3] shape) => (float[?, ?, ?] y) { [fold] y = Reshape(x, shape) }")
    shapes = [[0, -1, 2], [2, 0, 2], [-1, 1, 1], [2, 3, 4]]
    engine = assert_agrees(model, *({"x": random(4, 6), "shape": shape} for shape in shapes))
    for shape in ([-1, -1, 24], [5, 5, 1], [-1, 5, 1], [-2, -12, 1], [4, 6, 0]):
        with refusal("fold"):
            engine.run({"x": random(4, 6), "shape": np.array(shape)})


@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax", "Hardmax"])
def test_the_softmax_family_flattens_before_opset_13(operator):
    check_node(operator, IMAGE, axis=2, opset=11)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ab,bc,cd->da", [(2, 3), (3, 4), (4, 5)]),
        ("iij,k->kj", [(3, 3, 2), (4,)]),
        ("bA,Ab", [(2, 3), (3, 2)]),
        ("bA", [(2, 3)]),
        ("ij,ij->i", [(2, 1), (2, 3)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [random(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert_close(run_node("Einsum", *operands, equation=equation)[0], np.asarray(np.einsum(equation, *operands)))


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("operator", "gates", "settings"),
    [
        ("RNN", 1, {"clip": 0.7}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {"clip": 0.9}),
        ("LSTM", 4, {"input_forget": 1}),
    ],
)
def test_recurrent_layers(operator, gates, settings, direction):
    d = 2 if direction == "bidirectional" else 1
    weights = [random(d, gates * 4, 5, seed=1), random(d, gates * 4, 4, seed=2), random(d, gates * 8, seed=3)]
    state = [random(d, 3, 4, seed=4), *([random(d, 3, 4, seed=5), random(d, 12)] if operator == "LSTM" else [])]
    inputs = [random(6, 3, 5), *(w.tolist() for w in weights), np.int32([6, 2, 0]), *state]
    outputs = 3 if operator == "LSTM" else 2
    check_node(operator, *inputs, hidden_size=4, direction=direction, outputs=outputs, dynamic=(0,), **settings)


def test_recurrent_activations_take_their_parameters_in_turn():
    settings = {"activations": ["HardSigmoid", "LeakyRelu"], "activation_alpha": [0.3, 0.1], "activation_beta": [0.4]}
    check_node("GRU", random(3, 2, 5), random(1, 12, 5), random(1, 12, 4), hidden_size=4, outputs=2, **settings)


@pytest.mark.parametrize("length", [7, 1030, 4096])
def test_fourier_transforms(length):
    x = random(2, length, 2)
    spectrum = np.fft.fft(x[..., 0] + 1j * x[..., 1])
    assert_close(run_node("DFT", x)[0], np.float32(np.stack([spectrum.real, spectrum.imag], -1)))
    half = run_node("DFT", x[..., :1], onesided=1)[0]
    assert_close(run_node("DFT", half, np.int64(length), onesided=1, inverse=1)[0], x[..., :1])


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression_of_many_boxes(centred):
    boxes, scores = np.abs(random(2, 300, 4)), random(2, 3, 300, seed=1)
    for limit, threshold in ((500, 0.2), (7, 0.2), (500, 99.0)):
        check_node("NonMaxSuppression", boxes, scores, [limit], [0.3], [threshold], center_point_box=centred)


@pytest.mark.parametrize("zeros", [[np.int8(0)] * 3, np.int8([2, 2, 2])])
def test_quantised_products_with_a_scale_for_each_channel(zeros):
    x, scales = integers(0, 256, 2, 4, 7, 10, dtype=np.uint8), np.float32([0.01, 0.02, 0.03])
    # Round scales would put some results exactly halfway between two integers.
    first, last = [x, np.float32(0.05), np.uint8(120)], [np.float32(0.9137), np.uint8(100)]
    filters, matrix = integers(-60, 60, 3, 4, 3, 3, dtype=np.int8), integers(-60, 60, 10, 3, dtype=np.int8)
    bias = np.int32([5, -700, 90])
    check_node("QLinearConv", *first, filters, scales, zeros, *last, bias, pads=[1, 1, 1, 1])
    check_node("QLinearMatMul", *first, matrix, scales, zeros, *last)
    check_node("MatMulInteger", x, matrix, np.uint8(3), np.int8([1, -2, 3]))


def test_four_bit_values_inside_a_model():
    body = "q = QuantizeLinear(x, scale, zero)  a = DequantizeLinear(q, scale, zero)  b = DequantizeLinear(w, scale)"
    model = parse(f"(float[3] x) => (float[3] y) {{ {body}  y = Add(a, b) }}", scale=np.array(0.5, np.float32))
    model.graph.initializer.add(name="zero", data_type=22, raw_data=b"\x01")
    model.graph.initializer.add(name="w", data_type=22, dims=[3], raw_data=b"\x78\x0f")
    assert_agrees(model, {"x": np.float32([-100, 1.2, 100])})


def test_random_numbers_have_the_right_distributions():
    shape = {"shape": [100_000]}
    for seed in ({}, {"seed": 3.0}):
        (normal,) = run_node("RandomNormal", mean=2.0, scale=3.0, **shape, **seed)
        np.testing.assert_allclose([normal.mean(), normal.std()], [2, 3], atol=0.06)
        (uniform,) = run_node("RandomUniform", low=-1.0, high=3.0, **shape, **seed)
        np.testing.assert_allclose(np.quantile(uniform, [0, 0.25, 0.5, 1]), [-1, 0, 1, 3], atol=0.04)
    (coins,) = run_node("Bernoulli", np.full(100_000, 0.2, np.float32))
    assert abs(coins.mean() - 0.2) < 0.01
    (dice,) = run_node("Multinomial", np.log(np.float32([[1, 3, 6]])), sample_size=100_000)
    np.testing.assert_allclose(np.bincount(dice[0]) / 100_000, [0.1, 0.3, 0.6], atol=0.01)


def test_unseeded_random_numbers_differ_between_nodes_and_runs():
    text = "(float[9] x) => (float[9] a, float[9] b) { a = RandomUniformLike(x)  b = RandomUniformLike(x) }"
    engine = camshaft.build(parse(text))
    draws = [draw.tobytes() for _ in range(4) for draw in engine.run({"x": random(9)}).values()]
    assert len(set(draws)) == 8


HIDDEN = random(2, 5, 16)
PADDING = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])


@pytest.mark.parametrize("mask", [None, PADDING, np.int32([5, 3]), np.int32([5, 4, 1, 0]), np.stack([PADDING] * 5, 1)])
def test_fused_attention(mask):
    weights = [random(16, 48, seed=1) / 4, random(48, seed=2)]
    check_node("com.microsoft.Attention", HIDDEN, *weights, mask, num_heads=2)
    check_node("com.microsoft.Attention", HIDDEN, *weights, mask, None, random(1, 2, 5, 5), num_heads=2, scale=0.2)


def test_fused_attention_with_a_past():
    inputs = [HIDDEN, random(16, 48, seed=1) / 4, random(48, seed=2), None, random(2, 2, 2, 3, 8, seed=3)]
    check_node("com.microsoft.Attention", *inputs, num_heads=2, unidirectional=1, outputs=2)


def test_multi_head_attention():
    operator, keys, values = "com.microsoft.MultiHeadAttention", random(2, 5, 16, seed=1), random(2, 5, 16, seed=2)
    past = [random(2, 2, 3, 8, seed=seed) for seed in (3, 4)]
    check_node(operator, HIDDEN, keys, values, random(48), PADDING, random(2, 1, 5, 5), num_heads=2)
    check_node(operator, HIDDEN, keys, values, None, None, None, *past, num_heads=2, unidirectional=1, outputs=3)
    check_node(operator, HIDDEN, *past, random(48), num_heads=2)


def test_fused_norms_and_activations():
    vectors = [random(16, seed=seed) for seed in range(3)]
    check_node("com.microsoft.SkipLayerNormalization", HIDDEN, random(2, 5, 16, seed=1), *vectors)
    check_node("com.microsoft.SkipSimplifiedLayerNormalization", HIDDEN, random(2, 5, 16, seed=1), *vectors[:2])
    check_node("SimplifiedLayerNormalization", HIDDEN, vectors[0], opset=17)
    ids, tables = [integers(0, 9, 2, 5, dtype=np.int32), PADDING], [random(n, 16, seed=n) for n in (9, 7, 2)]
    check_node("com.microsoft.EmbedLayerNormalization", *ids, *tables, *vectors[:2], PADDING, outputs=3)
    for operator in ("Gelu", "QuickGelu"):
        check_node(f"com.microsoft.{operator}", HIDDEN)
    for operator in ("BiasGelu", "FastGelu"):
        check_node(f"com.microsoft.{operator}", HIDDEN, vectors[0])
    check_node("com.microsoft.FusedMatMul", HIDDEN, random(3, 2, 16), alpha=0.5, transB=1, transBatchB=1)


@pytest.mark.parametrize("taps", [(3, 3, 2), (1, 3, 3), (3, 1, 1), (2, 2, 2), (1, 1, 1), (5, 2, 1)])
@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize(
    "window",
    [{}, {"pads": [1, 0, 0, 2, 0, 0]}, {"pads": [3, 1, 0, 1, 1, 1], "strides": [2, 1, 2], "dilations": [2, 1, 1]}],
)
def test_convolutions_of_volumes(taps, groups, window):
    check_node("Conv", random(2, 4, 6, 5, 7), random(6, 4 // groups, *taps, seed=1), group=groups, **window)
