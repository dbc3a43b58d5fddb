"""A model on which INT8 loses accuracy."""

from support import parse, random
from support.judges import session

X = random(200, 32)
X[:, 0] *= 1e4


def lopsided(tail="y = Identity(s)", outputs="float[N, 16] y"):
    """One scale for all of `x` leaves its other features no steps, so INT8 loses the first layer's result."""
    w = random(32, 32, seed=1)
    w[0] /= 1e4
    body = f"[first] h = MatMul(x, w)  [act] r = Relu(h)  [second] s = MatMul(r, v)  {tail}"
    return parse(f"(float[N, 32] x) => ({outputs}) {{ {body} }}", w=w, v=random(32, 16, seed=2))


def right(model, x=X):
    return session(model).run(None, {"x": x})[0]
