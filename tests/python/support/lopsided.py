"""A model on which INT8 loses accuracy."""

import numpy as np

from support import parse, random
from support.judges import session

# It is no channel, so neither a range for each channel nor a scale for each row can set it apart.
DIRECTION = random(32, seed=3) / np.linalg.norm(random(32, seed=3))
X = random(200, 32) + 2500 * random(200, 1, seed=4) * DIRECTION


def lopsided(tail="y = Identity(s)", outputs="float[N, 16] y"):
    """`x` lies far out along a direction that the weights ignore, so INT8 loses the first layer's result."""
    w = random(32, 32, seed=1)
    w -= np.outer(DIRECTION, DIRECTION @ w)
    body = f"[first] h = MatMul(x, w)  [act] r = Relu(h)  [second] s = MatMul(r, v)  {tail}"
    return parse(f"(float[N, 32] x) => ({outputs}) {{ {body} }}", w=w, v=random(32, 16, seed=2))


def right(model, x=X):
    return session(model).run(None, {"x": x})[0]
