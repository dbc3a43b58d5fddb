"""Kernels and images between TensorFlow's order and PyTorch's."""

import re
import struct

import numpy as np
import pytest
from safetensors.numpy import load_file

import camshaft
from camshaft import trt, weights
from support import random, refusal
from support.trt import Job, fed


@pytest.mark.parametrize("size", [(3,), (3, 2), (2, 3, 4)])
@pytest.mark.parametrize("kind", ["conv", "transposed"])
def test_convolutions_of_any_rank(size, kind):
    kernel = random(*size, 5, 6)
    converted = weights.to_torch(kernel, kind)
    assert converted.shape == (6, 5, *size)
    assert all(converted[(i[-1], i[-2], *i[:-2])] == kernel[i] for i in np.ndindex(kernel.shape))
    restored = weights.to_tensorflow(converted, kind)
    np.testing.assert_array_equal(restored, kernel)
    assert converted.flags.c_contiguous and restored.flags.c_contiguous


def test_a_depthwise_output_channel_is_channel_times_multiplier_plus_index():
    kernel = random(3, 2, 4, 5)
    converted = weights.to_torch(kernel, "depthwise", bias=np.zeros(20))
    assert all((converted[c * 5 + m, 0] == kernel[:, :, c, m]).all() for c, m in np.ndindex(4, 5))
    np.testing.assert_array_equal(weights.to_tensorflow(converted, "depthwise", multiplier=5), kernel)
    with refusal("channels * 3"):
        weights.to_tensorflow(converted, "depthwise", multiplier=3)


@pytest.mark.parametrize("shape", [(4,), (127, 2), (3, 4, 5)])
def test_dense_after_a_flatten(shape):
    x, kernel = random(2, *shape), random(np.prod(shape), 3, seed=1)
    converted = weights.flat_dense_to_torch(kernel, shape)
    actual = np.moveaxis(x, -1, 1).reshape(2, -1) @ converted.T
    np.testing.assert_allclose(actual, x.reshape(2, -1) @ kernel, atol=1e-4)
    np.testing.assert_array_equal(weights.flat_dense_to_tensorflow(converted, shape), kernel)
    assert converted.flags.c_contiguous


@pytest.mark.parametrize(("kind", "order"), [("rnn", [0]), ("gru", [1, 0, 2]), ("lstm", [0, 1, 2, 3])])
def test_recurrent_gates(kind, order):
    gates = np.repeat(np.arange(len(order), dtype=np.float32), 2)
    given = np.tile(gates, (5, 1)), np.tile(gates, (2, 1)), np.stack([gates, -gates]) if kind == "gru" else gates
    converted = weights.recurrent_to_torch(kind, *given)
    for array in (converted[0][:, 0], converted[1][:, 0], converted[2]):
        np.testing.assert_array_equal(array, np.repeat(order, 2))
    np.testing.assert_array_equal(converted[3], -converted[2] if kind == "gru" else 0)
    assert all(array.flags.c_contiguous for array in converted)
    np.testing.assert_equal(weights.recurrent_to_tensorflow(kind, *converted), given)


def test_mistakes_are_explained():
    with refusal("[8]", "has 3 output channels", "converted already"):
        weights.to_torch(random(8, 4, 3, 3), bias=random(8))
    with refusal("has 3 output channels"):
        weights.to_tensorflow(random(3, 3, 4, 8), bias=random(8))
    with refusal("at least 3 axes"):
        weights.to_torch(random(3, 4))
    with refusal("kind must be one of"):
        weights.to_torch(random(3, 4), "linear")
    with refusal("takes 12 features", "holds 10"):
        weights.flat_dense_to_torch(random(12, 2), (5, 2))
    with refusal("reset_after=False"):
        weights.recurrent_to_torch("gru", random(4, 6), random(2, 6), random(6))
    with refusal("8 gate entries"):
        weights.recurrent_to_torch("lstm", random(4, 6), random(2, 6))


def test_a_kernel_still_in_tensorflows_order_is_caught():
    graph, kernel = camshaft.Graph(), random(3, 2, 4, 16)
    with refusal("TensorFlow's order", "kernel.transpose(3, 2, 0, 1)"):
        graph.conv(graph.input("x", "float32", [1, 4, 8, 8]), kernel)
    image = graph.input("image", "float32", [1, 3, 32, 32])
    for operands, settings in (
        ([random(3, 3, 3, 8), random(8)], {}),
        ([random(3, 3, 3, 8)], {"kernel_shape": [3, 3]}),
        ([random(5, 5, 3, 2)], {"group": 3}),
    ):
        with refusal("TensorFlow's order"):
            graph.op("Conv", image, *operands, **settings)
    with refusal("TensorFlow's order"):
        graph.op("ConvTranspose", image, random(2, 2, 8, 3))
    assert graph.op("Conv", image, random(3, 3, 3, 8)).shape == (1, 3, 30, 25)  # It may be meant.
    builder = trt.Builder(trt.Logger())
    network = builder.create_network(0)
    x = network.add_input("x", trt.float32, (1, 4, 8, 8))
    for given in (kernel, trt.Weights(kernel)):
        with pytest.raises(ValueError, match=r"kernel.transpose\(3, 2, 0, 1\)"):
            network.add_convolution_nd(x, 16, (3, 2), given)
    assert network.add_convolution_nd(x, 16, (3, 2), weights.to_torch(kernel))
    assert network.add_convolution_nd(x, 1, (1, 1), random(1, 1, 4, 1))  # The same bytes in either order.


@pytest.mark.parametrize("kind", ["convolution", "deconvolution"])
def test_the_facades_library_catches_a_kernel_tensor_in_tensorflows_order(kind):
    job = Job()
    layer = getattr(job.network, f"add_{kind}_nd")(job.input(random(1, 4, 8, 8)), 16, (3, 2), trt.Weights())
    assert not job.plan(fed(layer, in1=job.constant(random(3, 2, 4, 16))))
    assert job.log.has_error("TensorFlow's order", "kernel.transpose(3, 2, 0, 1)")


def test_the_facade_explains_a_wrong_shape():
    job = Job()
    context = job.engine(job.network.add_identity(job.input(random(1, 3, 8, 6)))).create_execution_context()
    for shape, fix in (((1, 8, 6, 3), "x.transpose(0, 3, 1, 2)"), ((3, 8, 6), "x[None]")):
        assert not context.set_input_shape("x0", shape)
        assert job.log.has_error(fix)


def test_images_and_batches():
    batch = random(2, 4, 5, 3)
    np.testing.assert_array_equal(weights.channels_first(batch), batch.transpose(0, 3, 1, 2))
    np.testing.assert_array_equal(weights.channels_first(batch[0]), batch[0].transpose(2, 0, 1))
    assert weights.channels_first(batch[0], batch=True).shape == (4, 3, 5)
    for array in (batch, batch[0]):
        np.testing.assert_array_equal(weights.channels_last(weights.channels_first(array)), array)


@pytest.mark.parametrize("dtype", ["uint8", "float16", ">f4", "int64", "complex64", "complex128"])
def test_any_type_and_strides(dtype):
    kernel = np.arange(240).astype(dtype).reshape(2, 3, 8, 5)[::-1, :, ::2]
    converted = weights.to_torch(kernel)
    np.testing.assert_array_equal(converted, kernel.transpose(3, 2, 0, 1))
    assert converted.dtype.name == kernel.dtype.name and converted.flags.writeable


@pytest.mark.parametrize(
    ("takes", "shape", "dtype", "words"),
    [
        ((1, 3, 8, 6), (1, 8, 6, 3), "float32", ["channels-last", "x.transpose(0, 3, 1, 2)"]),
        (("n", "h", "w", 3), (2, 3, 8, 6), "float32", ["channels-first", "x.transpose(0, 2, 3, 1)"]),
        (("n", 3, "h", "w"), (8, 6, 3), "float32", ["channels-last", "x[None].transpose(0, 3, 1, 2)"]),
        ((3, 8, 6), (8, 6, 3), "float32", ["channels-last", "x.transpose(2, 0, 1)"]),
        (("n", 2, 9), (4, 9, 2), "float32", ["channels-last", "x.transpose(0, 2, 1)"]),
        (("n", 2, 4, 5, 6), (1, 4, 5, 6, 2), "float32", ["x.transpose(0, 4, 1, 2, 3)"]),
        (("n", 8, 6, 3), (8, 6, 3), "float32", ["batch axis", "x[None]"]),
        (("n", 8, 6, 1), (5, 8, 6), "float32", ["channel axis", "x[..., None]"]),
        (("n", 1, 8, 6), (5, 8, 6), "float32", ["channel axis", "x[:, None]"]),
        ((8, 6), (1, 8, 6), "float32", ["x[0]"]),
        ((8, 6), (8, 6), "float64", ["NumPy's default", 'x.astype("float32")']),
        ((1, 3, 8, 6), (1, 3, 8, 6), "uint8", ["raw pixels", "as in training"]),
    ],
)
def test_a_wrong_input_gets_a_fix_that_works(takes, shape, dtype, words):
    graph, x = camshaft.Graph(), np.zeros(shape, dtype)
    graph.output("y", -graph.input("x", "float32", takes))
    engine = camshaft.build(graph, device="reference")
    with refusal(*words) as caught:
        engine.run({"x": x})
    fix = re.search(r"\bx(\[.*?\]|\.\w+\(.*?\))+", str(caught.value))[0]
    assert engine.run({"x": eval(fix)})["y"].size == x.size


def test_saving(tmp_path):
    arrays = {"file": random(2, 3).T, "conv.bias": random(3)}
    for suffix, load in ((".npz", np.load), (".safetensors", load_file)):
        weights.save(tmp_path / f"w{suffix}", arrays)
        np.testing.assert_equal(dict(load(tmp_path / f"w{suffix}")), arrays)
    weights.save(tmp_path / "w.wts", arrays)
    count, first, _ = (tmp_path / "w.wts").read_text().splitlines()
    assert first.split() == ["file", "6", *(struct.pack(">f", x).hex() for x in arrays["file"].flat)]
    assert count == "2"
    with refusal("'a b'", "white space"):
        weights.save(tmp_path / "w.wts", {"a b": random(1)})
    with refusal("cannot write"):
        weights.save(tmp_path / "absent/w.npz", arrays)
