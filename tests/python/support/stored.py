"""The model that fixtures/format1.plan was built from."""

import numpy as np

from support import parse, random


def stored_model():
    """What fixtures/format1.plan was built from, on the reference back end. Never write that file again."""
    body = """
        c = Conv<pads = [1, 1, 1, 1]>(x, w)  r = Relu(c)  p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
        f = Flatten(p)  m = MatMul(f, v)  n = LayerNormalization(m, gain)  s = Softmax(n)
        y = Loop(trips, "", s) <body = step (int64 i, bool go, float[N, 4] a) => (bool on, float[N, 4] b) {
            on = Identity(go)  b = Tanh(a)
        }>
        big = Greater(m, gain)  found = NonZero(big)
    """
    weights = {"w": random(2, 3, 3, 3), "v": random(8, 4, seed=1), "gain": random(4, seed=2), "trips": np.array(3)}
    return parse(f"(float[N, 3, 4, 4] x) => (float[N, 4] y, int64[2, M] found) {{ {body} }}", **weights)
