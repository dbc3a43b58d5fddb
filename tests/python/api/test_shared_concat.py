"""Concatenations of the same parts share one buffer."""

import numpy as np

import camshaft
from support import parse

X = np.arange(-8, 8, dtype=np.float32).reshape(2, 8)


def test_nested_concatenations_copy_nothing() -> None:
    model = parse("""
        (float[2, 8] x) => (float[2, 1] first, float[2, 1] second) <int64[1] axes = {1}> {
            a = Relu(x)
            b = Abs(x)
            ab = Concat <axis = 1> (a, b)
            first = ReduceSum(ab, axes)
            c = Mul(x, first)
            abc = Concat <axis = 1> (a, b, c)
            second = ReduceSum(abc, axes)
        }""")
    engine = camshaft.build(model, device="cpu", tune=False)
    first = (np.maximum(X, 0) + abs(X)).sum(1, keepdims=True)
    outputs = engine.run({"x": X})
    np.testing.assert_array_equal(outputs["first"], first)
    np.testing.assert_array_equal(outputs["second"], first + (X * first).sum(1, keepdims=True))
    assert "reformat" not in [layer.kind for layer in engine.layers()]


def test_an_assignment_to_a_part_leaves_an_earlier_concatenation_alone() -> None:
    def network(x, relu, concat):
        a, b = relu(x), abs(x)
        ab = concat([a, b], 1)
        a[:, :4] = ab.sum(1, keepdims=True)
        return ab + concat([a, b, -x], 1).sum(1, keepdims=True)

    graph = camshaft.Graph()
    graph.output("y", network(graph.input("x", X.dtype, X.shape), graph.relu, graph.concat))
    expected = network(X, lambda x: np.maximum(x, 0), np.concatenate)
    np.testing.assert_array_equal(camshaft.build(graph, tune=False).run({"x": X})["y"], expected)
