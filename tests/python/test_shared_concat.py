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
