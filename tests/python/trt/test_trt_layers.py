"""Each layer of the TensorRT interface against NumPy or ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest

from camshaft import trt
from support import parse, random
from support.trt import Job, Memory, edit, fed, run

X = random(2, 4, 6, 7)
W, B = random(6, 2, 3, 3, seed=1), random(6, seed=2)
C4 = random(4, seed=3)
Act, Op, Mode, Pad, Mat = (
    trt.ActivationType,
    trt.ElementWiseOperation,
    trt.SampleMode,
    trt.PaddingMode,
    trt.MatrixOperation,
)
i32 = trt.int32


def onnx(body, **weights):
    model = parse(f"(float[2, 4, 6, 7] x) => (float[a, b, c, d] y) {{ y = {body} }}", **weights)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X})[0]


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def padded_slice(mode):
    return lambda n, x, c: edit(n.add_slice(x, (0, 0, -2, -1), (2, 4, 10, 9), (1, 1, 1, 1)), mode=mode)


def padded(mode):
    return np.pad(X, [(0, 0), (0, 0), (2, 2), (1, 1)], mode)


def assigned(index, value):
    y = X.copy()
    y[index] = value
    return y


# name: (adds the layer, given the network, the input and a maker of constants; gives the right result)
CASES = {
    "convolution": (
        lambda n, x, c: edit(
            n.add_convolution_nd(x, 6, (3, 3), W, B), num_groups=2, stride_nd=(2, 1), padding_nd=(1, 0)
        ),
        lambda: onnx("Conv<group = 2, strides = [2, 1], pads = [1, 0, 1, 0]>(x, w, b)", w=W, b=B),
    ),
    "convolution rounded up": (
        lambda n, x, c: edit(
            n.add_convolution(x, 6, (3, 3), W), num_groups=2, stride=(2, 2), padding_mode=Pad.EXPLICIT_ROUND_UP
        ),
        lambda: onnx("Conv<group = 2, strides = [2, 2], pads = [0, 0, 1, 0]>(x, w)", w=W),
    ),
    "convolution same": (
        lambda n, x, c: edit(
            n.add_convolution(x, 6, (3, 3), W), num_groups=2, stride=(2, 2), padding_mode=Pad.SAME_LOWER
        ),
        lambda: onnx("Conv<group = 2, strides = [2, 2], pads = [1, 1, 0, 1]>(x, w)", w=W),
    ),
    "deconvolution": (
        lambda n, x, c: edit(n.add_deconvolution_nd(x, 3, (3, 3), W), stride_nd=(2, 2), padding_mode=Pad.SAME_UPPER),
        lambda: onnx("ConvTranspose<strides = [2, 2], pads = [0, 0, 1, 1]>(x, w)", w=W.reshape(4, 3, 3, 3)),
    ),
    "max pooling": (
        lambda n, x, c: n.add_pooling_nd(x, trt.PoolingType.MAX, (2, 3)),
        lambda: onnx("MaxPool<kernel_shape = [2, 3]>(x)"),
    ),
    "average pooling": (
        lambda n, x, c: edit(
            n.add_pooling(x, trt.PoolingType.AVERAGE, trt.DimsHW(3, 3)),
            stride=(2, 2),
            padding=(1, 1),
            padding_mode=Pad.EXPLICIT_ROUND_UP,
            average_count_excludes_padding=False,
        ),
        lambda: np.nanmean(
            np.lib.stride_tricks.sliding_window_view(
                np.pad(
                    np.pad(X, [(0, 0), (0, 0), (1, 1), (1, 1)]),
                    [(0, 0), (0, 0), (0, 1), (0, 0)],
                    constant_values=np.nan,
                ),
                (3, 3),
                (2, 3),
            )[:, :, ::2, ::2],
            (4, 5),
        ),
    ),
    "fully connected": (
        lambda n, x, c: n.add_fully_connected(x, 6, random(6, 168) / 9, B),
        lambda: (X.reshape(2, -1) @ random(6, 168).T / 9 + B).reshape(2, 6, 1, 1),
    ),
    "leaky": (lambda n, x, c: n.add_activation(x, Act.LEAKY_RELU), lambda: np.where(X > 0, X, X / 100)),
    "scaled tanh": (
        lambda n, x, c: edit(n.add_activation(x, Act.SCALED_TANH), alpha=2, beta=3),
        lambda: 2 * np.tanh(3 * X),
    ),
    "clip": (lambda n, x, c: edit(n.add_activation(x, Act.CLIP), alpha=0, beta=1), lambda: X.clip(0, 1)),
    "floor divide": (
        lambda n, x, c: n.add_elementwise(c(i32([-7, 7])), c(np.int64([2, -2])), Op.FLOOR_DIV),
        lambda: np.int64([-4, -4]),
    ),
    "less": (lambda n, x, c: n.add_elementwise(x, c(X[:1, :, :1].copy()), Op.LESS), lambda: np.less(X, X[:1, :, :1])),
    "unary": (lambda n, x, c: n.add_unary(x, trt.UnaryOperation.CEIL), lambda: np.ceil(X)),
    "scale": (
        lambda n, x, c: n.add_scale(x, trt.ScaleMode.CHANNEL, C4, 2 * C4, np.full(4, 2, np.float32)),
        lambda: (X * 2 * C4[:, None, None] + C4[:, None, None]) ** 2,
    ),
    "softmax": (lambda n, x, c: n.add_softmax(x), lambda: softmax(X, 1)),
    "concatenation": (lambda n, x, c: n.add_concatenation([x, x]), lambda: np.concatenate([X, X], 1)),
    "shuffle": (
        lambda n, x, c: edit(
            n.add_shuffle(x), first_transpose=(1, 0, 3, 2), reshape_dims=(0, -1, 6), second_transpose=(2, 0, 1)
        ),
        lambda: X.transpose(1, 0, 3, 2).reshape(4, -1, 6).transpose(2, 0, 1),
    ),
    "slice": (
        lambda n, x, c: n.add_slice(x, (1, 3, 0, 2), (1, 4, 3, 2), (1, -1, 2, 0)),
        lambda: X[1:, ::-1, ::2, [2, 2]],
    ),
    "slice by tensors": (
        lambda n, x, c: fed(
            n.add_slice(x, (), (), ()), in1=c(i32([1])), in2=c(i32([3])), in3=c(i32([2])), in5=c(i32([-1]))
        ),
        lambda: X[..., 1::2],
    ),
    "slice fill": (padded_slice(Mode.FILL), lambda: padded("constant")),
    "slice clamp": (padded_slice(Mode.CLAMP), lambda: padded("edge")),
    "slice wrap": (padded_slice(Mode.WRAP), lambda: padded("wrap")),
    "slice reflect": (padded_slice(Mode.REFLECT), lambda: padded("reflect")),
    "slice assign": (
        lambda n, x, c: n.add_slice_assign(x, (0, 3, 1, 0), (2, 2, 2, 4), (1, -2, 1, 2), c(C4)),
        lambda: assigned(np.s_[:, ::-2, 1:3, ::2], C4),
    ),
    "transposed product": (
        lambda n, x, c: n.add_matrix_multiply(x, Mat.TRANSPOSE, x, Mat.NONE),
        lambda: X.swapaxes(2, 3) @ X,
    ),
    "vector product": (
        lambda n, x, c: n.add_matrix_multiply(c(B.reshape(1, 1, 6)), Mat.VECTOR, x, Mat.NONE),
        lambda: B @ X,
    ),
    "einsum": (lambda n, x, c: n.add_einsum([x, c(C4)], "abcd,b->ad"), lambda: np.einsum("abcd,b->ad", X, C4)),
    "reduce": (lambda n, x, c: n.add_reduce(x, trt.ReduceOperation.AVG, 0b1010, False), lambda: X.mean((1, 3))),
    "resize nearest": (lambda n, x, c: edit(n.add_resize(x), scales=[1, 1, 2, 2]), lambda: X.repeat(2, 2).repeat(2, 3)),
    "resize linear": (
        lambda n, x, c: edit(
            n.add_resize(x), scales=[1, 1, 1.5, 1.5], resize_mode=trt.ResizeMode.LINEAR, align_corners=True
        ),
        lambda: onnx(
            'Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, "", "", s)',
            s=np.int64([2, 4, 9, 10]),
        ),
    ),
    "cast": (lambda n, x, c: n.add_cast(x, trt.float16), lambda: X.astype(np.float16)),
    "shape": (lambda n, x, c: n.add_shape(x), lambda: np.int64(X.shape)),
    "gather": (lambda n, x, c: n.add_gather(x, c(i32([[3, 0]])), 2), lambda: X[:, :, [[3, 0]]]),
    "gather by item": (
        lambda n, x, c: edit(n.add_gather(x, c(i32([[3, 0, 1], [5, 5, 2]])), 2), num_elementwise_dims=1),
        lambda: np.stack([X[0].take([3, 0, 1], 1), X[1].take([5, 5, 2], 1)]),
    ),
    "scatter": (
        lambda n, x, c: n.add_scatter(x, c(i32([[1, 2]])), c(X[:1, 0].copy()), trt.ScatterMode.ND),
        lambda: assigned((1, 2), X[0, 0]),
    ),
    "top k": (
        lambda n, x, c: n.add_topk(x, trt.TopKOperation.MIN, 2, 1 << 2),
        lambda: [np.sort(X, 2)[:, :, :2], i32(np.argsort(X, 2)[:, :, :2])],
    ),
    "padding": (
        lambda n, x, c: n.add_padding_nd(x, (1, -1), (0, 2)),
        lambda: np.pad(X[..., 1:], [(0, 0), (0, 0), (1, 0), (0, 2)]),
    ),
    "parametric relu": (
        lambda n, x, c: n.add_parametric_relu(x, c(C4.reshape(1, 4, 1, 1))),
        lambda: np.where(X > 0, X, X * C4[:, None, None]),
    ),
    "channel norm": (
        lambda n, x, c: n.add_normalization(x, c(C4.reshape(1, 4, 1, 1)), c(C4.reshape(1, 4, 1, 1)), 0b10),
        lambda: (standardized(X, 1) + 1) * C4[:, None, None],
    ),
    "group norm": (
        lambda n, x, c: edit(
            n.add_normalization(x, c(C4[:2].reshape(1, 2, 1, 1)), c(C4[2:].reshape(1, 2, 1, 1)), 0b1100), num_groups=2
        ),
        lambda: (standardized(X.reshape(2, 2, -1), 2) * C4[:2, None] + C4[2:, None]).reshape(X.shape),
    ),
    "quantize": (
        lambda n, x, c: n.add_dequantize(
            n.add_quantize(x, c(trt.float32(1 / 64))).get_output(0), c(trt.float32([1 / 64]))
        ),
        lambda: (X * 64).round().clip(-128, 127) / 64,
    ),
    "fill": (
        lambda n, x, c: fed(n.add_fill((2, 3), trt.FillOperation.LINSPACE, i32), in1=c(i32(5)), in2=c(i32([10, 1]))),
        lambda: i32([[5, 6, 7], [15, 16, 17]]),
    ),
    "lrn": (
        lambda n, x, c: n.add_lrn(x, 3, 0.1, 0.5, 2),
        lambda: onnx("LRN<size = 3, alpha = 0.1, beta = 0.5, bias = 2.0>(x)"),
    ),
    "grid sample": (
        lambda n, x, c: n.add_grid_sample(x, c(random(2, 3, 3, 2))),
        lambda: onnx("GridSample(x, g)", g=random(2, 3, 3, 2)),
    ),
    "unsqueeze": (lambda n, x, c: n.add_unsqueeze(x, c(i32([1]))), lambda: X[:, None]),
    "non-zero": (
        lambda n, x, c: n.add_non_zero(n.add_activation(x, Act.RELU).get_output(0)),
        lambda: i32(np.nonzero(X > 0)),
    ),
    "one-hot": (
        lambda n, x, c: n.add_one_hot(c(i32([2, 0])), c(i32([0, 1])), c(i32(3)), -1),
        lambda: i32([[0, 0, 1], [1, 0, 0]]),
    ),
    "cumulative": (
        lambda n, x, c: n.add_cumulative(x, c(i32(3)), trt.CumulativeOperation.SUM, False, False),
        lambda: X.cumsum(3),
    ),
    "reverse sequence": (
        lambda n, x, c: edit(n.add_reverse_sequence(x, c(i32([3, 1]))), batch_axis=0, sequence_axis=2),
        lambda: assigned(np.s_[0, :, :3], X[0, :, 2::-1]),
    ),
    "ragged softmax": (
        lambda n, x, c: n.add_ragged_softmax(c(C4.reshape(1, 1, 4)), c(i32([[[3]]]))),
        lambda: trt.float32([[[*softmax(C4[:3], 0), 0]]]),
    ),
    "nms": (
        lambda n, x, c: n.add_nms(
            c(trt.float32([[[0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6]]])),
            c(trt.float32([[[0.5, 0], [0.6, 0], [0, 0.9]]])),
            c(i32(5)),
        ),
        lambda: [i32([[0, 1, 2], [0, 0, 1]]), i32(2)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_layer_knows_its_shape_at_once_and_gives_the_right_values(name):
    add, right = CASES[name]
    job = Job()
    layer = add(job.network, job.input(X), job.constant)
    expected = right() if layer.num_outputs > 1 else [right()]
    for i, array in enumerate(expected):
        assert job.log.errors == ""
        assert all(size in (-1, true) for size, true in zip(layer.get_output(i).shape, array.shape, strict=True))
    for actual, array in zip(run(job.engine(layer), X), expected, strict=True):
        np.testing.assert_allclose(actual, array, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    "name", ["convolution", "fully connected", "scale", "softmax", "max pooling", "padding", "lrn"]
)
def test_an_implicit_batch_gives_what_an_explicit_one_does(name):
    add, right = CASES[name]
    job = Job()
    layer = add(job.network, job.input(X[0]), job.constant)
    job.builder.max_batch_size = 3
    engine = job.engine(layer)
    assert engine.has_implicit_batch_dimension
    assert engine.get_binding_shape(1) == right().shape[1:]
    x, y = Memory(engine, X), Memory(engine, np.zeros_like(right()))
    context = engine.create_execution_context()
    assert context.execute(batch_size=2, bindings=[x.address, y.address])
    np.testing.assert_allclose(y.read(right().shape), right(), rtol=1e-4, atol=1e-5)
    assert not context.execute(4, [x.address, y.address])
    job.log.has_error("batch size is 4", "1 to 3")


def test_shapes_follow_edits_to_earlier_layers():
    job = Job()
    pool = job.network.add_pooling_nd(job.input(X), trt.PoolingType.MAX, (2, 2))
    y = job.network.add_identity(pool.get_output(0)).get_output(0)
    assert y.shape == (2, 4, 5, 6)
    pool.stride_nd = (2, 2)
    assert y.shape == (2, 4, 3, 3)
    assert y.name == "(Unnamed Layer* 1) [Identity]_output"
    pool.set_input(0, y)
    assert job.plan(pool) is None
    job.log.has_error("depends on itself")


def test_a_slice_of_the_wrong_size_is_explained():
    job = Job()
    part = job.network.add_slice(job.input(random(4, 4)), (1, 1), (3, 3), (1, 1)).get_output(0)
    layer = edit(job.network.add_elementwise(part, job.constant(random(2, 2)), Op.SUM), name="update")
    with pytest.raises(ValueError, match="not valid"):
        len(layer.get_output(0).shape)
    assert job.plan(layer) is None
    job.log.has_error('"update"', "(3, 3)", "(2, 2)", "add_slice takes a size, not an end")


@pytest.mark.parametrize(
    ("add", "words"),
    [
        (lambda n, x: n.add_convolution_nd(x, 6, (3, 3), W), ["kernel has 108 values", "216"]),
        (lambda n, x: n.add_slice(x, (0, 0, 0, -1), (1, 1, 1, 1), (1, 1, 1, 1)), ["out of bounds"]),
        (lambda n, x: edit(n.add_softmax(x), axes=3), ["one bit"]),
        (lambda n, x: edit(n.add_shuffle(x), first_transpose=(0, 0, 1, 2)), ["not an order"]),
    ],
)
def test_an_invalid_layer_fails_the_build(add, words):
    job = Job()
    assert job.plan(add(job.network, job.input(X))) is None
    job.log.has_error("Unnamed Layer* 0", *words)


def rounded(x, dtype):
    largest = float(ml_dtypes.finfo(dtype).max)
    return x.clip(-largest, largest).astype(dtype).astype(np.float32)


FP4, FP8 = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e4m3fn
ROWS = random(6, 32) * trt.float32([[0], [1e-2], [1], [3], [7], [50]])


@pytest.mark.parametrize("dtype", [trt.int4, trt.fp4])
def test_four_bit_tensors_are_rounded_by_block(dtype):
    x, scales = np.arange(-48, 48, dtype=np.float32).reshape(6, 16) / 4, trt.float32([[1, 2]] * 6)
    job = Job()
    narrow = job.network.add_quantize(job.input(x), job.constant(scales), dtype).get_output(0)
    assert narrow.dtype == dtype
    (y,) = run(job.engine(job.network.add_dequantize(narrow, job.constant(scales))), x)
    steps = scales.repeat(8, 1)
    wanted = (x / steps).round().clip(-8, 7) if dtype == trt.int4 else rounded(x / steps, FP4)
    np.testing.assert_array_equal(y, wanted * steps)
    job.network.mark_output(narrow)
    assert job.plan() is None
    job.log.has_error(dtype.name, "Dequantize")


@pytest.mark.parametrize(("dtype", "kind"), [(trt.int4, ml_dtypes.int4), (trt.fp4, FP4)])
def test_four_bit_weights_are_packed_with_the_low_half_first(dtype, kind):
    codes = np.arange(16, dtype=np.uint8)
    packed, x, job = codes[::2] | codes[1::2] << 4, np.ones(16, np.float32), Job()
    weights = job.network.add_constant((16,), trt.Weights(dtype, packed.ctypes.data, 16)).get_output(0)
    real = job.network.add_dequantize(weights, job.constant(trt.float32(2))).get_output(0)
    (y,) = run(job.engine(job.network.add_elementwise(job.input(x), real, Op.PROD)), x)
    np.testing.assert_array_equal(y, codes.view(kind).astype(np.float32) * 2)


@pytest.mark.parametrize("kind", ["NVFP4", "MXFP8"])
def test_dynamic_quantize_finds_a_scale_for_each_block(kind):
    job, blocks = Job(), ROWS.reshape(6, 2, 16)
    largest = np.abs(blocks).max(2, keepdims=True)
    if kind == "NVFP4":
        outer = job.constant(trt.float32(0.25))
        layer = fed(job.network.add_dynamic_quantize(job.input(ROWS), 1, 16, trt.fp4, trt.fp8), in1=outer)
        scales = job.network.add_dequantize(layer.get_output(1), outer).get_output(0)
        steps = rounded(largest / 1.5, FP8) * 0.25
    else:
        layer = job.network.add_dynamic_quantize(job.input(ROWS), -1, 16, trt.fp8, trt.e8m0)
        scales = layer.get_output(1)
        assert scales.dtype == trt.e8m0
        steps = 2 ** np.ceil(np.log2(np.maximum(largest / 448, 2.0**-126)))
    assert scales.shape == (6, 2)
    (y,) = run(job.engine(job.network.add_dequantize(layer.get_output(0), scales)), ROWS)
    wanted = rounded(blocks / np.where(steps == 0, 1, steps), FP4 if kind == "NVFP4" else FP8) * steps
    np.testing.assert_array_equal(y, wanted.reshape(6, 32))
