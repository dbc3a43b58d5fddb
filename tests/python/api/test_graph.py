"""A hand-written graph's operators and layers, judged by NumPy."""

import operator

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import camshaft
from support import random, refusal


def compute(function, *arrays):
    graph = camshaft.Graph()
    inputs = {f"in{i}": array for i, array in enumerate(arrays)}
    results = function(graph, *(graph.input(name, a.dtype, a.shape) for name, a in inputs.items()))
    for i, result in enumerate(results):
        graph.output(f"out{i}", result)
    return list(camshaft.build(graph, tune=False).run(inputs).values())


def assert_all_close(actual, expected):
    for i, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        np.testing.assert_allclose(ours, np.asarray(theirs), rtol=1e-5, atol=1e-5, strict=True, err_msg=f"result {i}")


def like_numpy(function, *arrays):
    assert_all_close(compute(function, *arrays), function(np, *arrays))


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "le", "gt", "ge", "eq", "ne"]
)
@pytest.mark.parametrize("dtypes", [("float32", "float32"), ("int32", "int64"), ("int8", "float32")], ids="-".join)
def test_operators_promote_and_broadcast(name, dtypes):
    f, column = getattr(operator, name), np.int16([[5], [-2]])
    a, b = np.array([[7, -7, 3], [1, -4, 9]], dtypes[0]), np.array([2, -4, 3], dtypes[1])
    like_numpy(lambda _, a, b: [f(a, b), f(a, 3), f(-5, b), f(a, 0.1), f(column, b), f(np.float32(2), a)], a, b)


def test_bits_and_booleans():
    def function(_, i, p):
        return [i & 6, 1 | i, i ^ i[::-1], ~i, p & (i > 2), p | ~p, p ^ True, p + p, p * (i > 2), p * 2.5, i**2]

    like_numpy(function, np.int32([1, 2, 7, -3]), np.array([True, False, True, False]))


def test_functions_that_numpy_has():
    def function(g, x):
        elementwise = [-x, abs(x), g.exp(x), g.log(abs(x)), g.sqrt(x * x), g.tanh(x), 2**x, x @ x.transpose(0, 2, 1)]
        mixed = [
            g.minimum(x, 0),
            g.maximum(x, x[0]),
            g.clip(x, -1, 0.5),
            g.where(x > 0, x, -1),
            g.concat([x, x[:, :1]], 1),
        ]
        reduced = [x.sum(), x.mean(-1), x.max((0, 2), keepdims=True), x.min(1), (x > 0).sum(0), x.argmax(1), x.argmax()]
        return [*elementwise, *mixed, *reduced, x.reshape(-1, 6), x.T, (x * 9).astype("int8"), *x]

    like_numpy(function, random(2, 3, 4))


def windows(x, size, stride, pad, fill=0):
    x = np.pad(x, ((0, 0), (0, 0), (pad, pad), (pad, pad)), constant_values=fill)
    return sliding_window_view(x, (size, size), (2, 3))[:, :, ::stride, ::stride]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def test_layers():
    x, kernel, matrix = random(2, 3, 6, 6), random(4, 3, 3, 3, seed=1), random(4, 6, seed=2)
    bias, gain, (scale, shift, mean, variance) = random(4, seed=3), random(6, seed=4), abs(random(4, 3, 1, 1, seed=5))
    causal = np.where(np.tri(6), x @ x.swapaxes(2, 3) / np.float32(6**0.5), -np.inf)
    pairs = [
        (lambda g, x: g.linear(x, matrix, bias), x @ matrix.T + bias),
        (
            lambda g, x: g.conv(x, kernel.astype(float), bias, stride=2, padding=1),
            np.einsum("nchwij,ocij->nohw", windows(x, 3, 2, 1), kernel) + bias[:, None, None],
        ),
        (lambda g, x: g.max_pool(x, 3, 2, 1), windows(x, 3, 2, 1, -np.inf).max((4, 5))),
        (lambda g, x: g.average_pool(x, 2, padding=1), windows(x, 2, 2, 1).mean((4, 5))),
        (
            lambda g, x: g.batch_norm(x, scale.ravel(), shift.ravel(), mean.ravel(), variance.ravel(), 0.01),
            (x - mean) / np.sqrt(variance + 0.01) * scale + shift,
        ),
        (
            lambda g, x: g.layer_norm(x, gain),
            (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain,
        ),
        (lambda g, x: g.softmax(x), softmax(x)),
        (lambda g, x: g.attention(x, x, x, causal=True), softmax(causal) @ x),
        (lambda g, x: g.relu(x) + g.silu(x), np.maximum(x, 0) + x / (1 + np.exp(-x))),
        (lambda g, x: g.gelu(x) - g.gelu(-x), x),
    ]
    assert_all_close(compute(lambda g, x: [layer(g, x) for layer, _ in pairs], x), [y for _, y in pairs])


def test_any_onnx_operator():
    def function(g, x):
        filled = g.op("ConstantOfShape", [2], value=np.int32([7]))
        return [
            *g.op("TopK", x, [2], outputs=2),
            g.op("Clip", x, None, np.float32(2)),
            g.op("Elu", -x, alpha=0),
            filled,
        ]

    expected = [np.float32([3, 2]), [0, 2], np.float32([2, 1, 2]), np.float32([0, 0, 0]), np.int32([7, 7])]
    assert_all_close(compute(function, np.float32([3, 1, 2])), expected)


def test_dynamic_sizes_have_names_and_can_shape_a_result():
    graph = camshaft.Graph()
    x = graph.input("x", np.float32, ("batch", 4, "length"))
    assert (x.shape, x.dtype, x.T[:, 0].shape) == (("batch", 4, "length"), "float32", ("length", "batch"))
    graph.output("y", x.reshape(x.size(0), 2, -1))
    assert camshaft.build(graph).run({"x": random(3, 4, 5)})["y"].shape == (3, 2, 10)


def test_a_constant_is_copied_and_a_graph_can_grow_after_a_build():
    graph, array = camshaft.Graph(), np.float32([1, 2])
    x = graph.input("x", "float32", (2,)) + graph.constant(array)
    array[:] = 0
    graph.output("y", x)
    first = camshaft.build(graph)
    graph.output("z", -x)
    assert {name: y.tolist() for name, y in first.run({"x": array}).items()} == {"y": [1, 2]}
    assert camshaft.build(graph).run({"x": array})["z"].tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda g, x: g.input("x", "float32", (1,)), ['"x"']),
        (lambda g, x: g.input("z", "float33", (1,)), ["float33"]),
        (lambda g, x: g.input("z", "complex64", (1,)), ["complex64"]),
        (lambda g, x: g.input("z", "float32", (-1,)), ['"z"', "-1"]),
        (lambda g, x: [g.output("y", x), g.output("y", -x)], ['"y"']),
        (lambda g, x: camshaft.build(g), ["output"]),
        (lambda g, x: x + camshaft.Graph().constant(1.0), ["another"]),
        (lambda g, x: x + random(2), ["Add", "2", "3"]),
        (lambda g, x: x @ x, ["MatMul", "2", "3"]),
        (lambda g, x: x + None, ["object"]),
        (lambda g, x: x.reshape(4, -1), ["Reshape"]),
        (lambda g, x: x.transpose(0, 0), ["Transpose"]),
        (lambda g, x: g.op("Frobnicate", x), ["Frobnicate"]),
        (lambda g, x: g.op("Relu", x, name="first", slope=2), ["first", "slope"]),
        (lambda g, x: g.op("Relu", x, outputs=2), ["Relu"]),
        (lambda g, x: g.op("Softmax", x, axis={}), ['"axis"']),
        (lambda g, x: g.conv(x[None, None], random(1, 1, 1, 1), stride=(1, 1, 1)), ["stride", "2 spatial"]),
    ],
)
def test_a_mistake_is_named_at_once(mistake, words):
    graph = camshaft.Graph()
    x = graph.input("x", "float32", (2, 3))
    with refusal(*words):
        mistake(graph, x)
