"""`keras.ops.grad` and `jvp` in traced code, as PyTorch's autograd judges them through Keras."""

import numpy as np
import pytest

import camshaft
from camshaft.keras._functions import FUNCTIONS
from camshaft.keras._slopes import CONSTANT, SLOPES
from support import random, refusal
from support.keras_judge import assert_converts, flat, predicted, traced
from support.keras_models import seeded

pytestmark = pytest.mark.full

OF_ONE = """
    abs arcsinh arctan celu cos cosh elu erf exp gelu hard_sigmoid hard_silu hard_tanh leaky_relu log_sigmoid negative
    reciprocal relu relu6 selu sigmoid silu sin sinh softplus softsign square tan tanh floor softmax log_softmax cumsum
    sort logsumexp var
"""
OF_A_FRACTION = "arccos arcsin arctanh log sqrt log1p"
OF_TWO = "add subtract multiply divide maximum minimum mod arctan2 logaddexp"
GROUPS = {
    "elementwise": lambda k, o: [
        *(lambda x, name=name: getattr(o, name)(x * 3) for name in OF_ONE.split()),
        *(lambda x, name=name: getattr(o, name)(o.sigmoid(x)) for name in OF_A_FRACTION.split()),
        *(lambda x, name=name: getattr(o, name)(x, x[0, :, :1] + 0.1) for name in OF_TWO.split()),
        lambda x: o.gelu(x, False) + o.arccosh(x * x + 2) + o.clip(x, -0.5, 1),
        k.layers.Activation("mish"),
        lambda x: x**3 + 2**x + o.exp(x) ** x[:1] + o.where(x > 0, x, x[0] * x[0]) + x * o.stop_gradient(x),
        lambda x: o.arctan2(x - o.stop_gradient(x), x[0]) + o.abs(o.polar(x, x * x) + 1),
    ],
    "movement": lambda k, o: [
        lambda x: o.concatenate([x[:, 1:], o.transpose(x, (0, 2, 1))[:, ::2, :1] * x[:, :2]], 2),
        lambda x: o.pad(o.flip(x, 1), ((0, 0), (1, 2), (0, 1))),
        lambda x: o.take(o.tile(x, (1, 2, 1)), [0, 0, 4], 1),
        lambda x: o.max(x, 1) * o.mean(x, (1, 2))[:, None] + o.prod(o.relu(x), 1) + o.min(x),
        lambda x: o.segment_sum(x[0], np.int32([1, 0, 1]), 2),
        lambda x: o.matmul(x, x[0, 0]) + o.matmul(x[0, :, 0], o.matmul(x, o.transpose(x[0]))),
        lambda x: o.einsum("...j,kj->...k", x, x[0]) + o.einsum("bij,ck->bi", x, x[0])[..., None],
    ],
}


def checked(keras, model, x):
    predicted(keras, model, x)
    assert_converts(keras, seeded(model), model, x, 5e-5)


@pytest.mark.parametrize("group", GROUPS)
def test_gradients_of_operations(keras, group):
    o = keras.ops
    functions = GROUPS[group](keras, o)
    checked(keras, traced(keras, lambda x: [o.grad(lambda x, f=f: o.sin(f(x)))(x) for f in functions]), random(2, 3, 4))


def test_every_function_of_floats_has_a_derivative():
    not_floats = ("logical_", "bitwise_", "is", "less", "greater", "equal", "not_equal")
    assert {name for name in FUNCTIONS if not name.startswith(not_floats)} == {*SLOPES, *CONSTANT, "where"}


def test_derivatives_through_layers(keras):
    layers, o = keras.layers, keras.ops

    class Saliency(keras.Model):
        def __init__(self):
            super().__init__()
            self.attention = layers.MultiHeadAttention(2, 3)
            self.body = keras.Sequential(
                [
                    layers.Conv2D(4, (3, 2), 2, "same", activation="tanh"),
                    layers.BatchNormalization(),
                    layers.UpSampling2D(interpolation="bilinear"),
                    layers.DepthwiseConv2D(2, dilation_rate=2, depth_multiplier=2),
                    layers.MaxPooling2D(3, 2, "same"),
                    layers.GroupNormalization(2),
                    layers.Conv2DTranspose(3, 3, 2, "same"),
                    layers.UpSampling2D(),
                    layers.AveragePooling2D(3, 2),
                    layers.Dense(5),
                    layers.LayerNormalization(),
                    layers.Reshape((-1, 5)),
                ]
            )

        def score(self, x):
            y = self.body(x)
            return o.sin(self.attention(y, y))

        def call(self, x):
            return [self.score(x), o.grad(self.score)(x)]

    checked(keras, Saliency(), random(2, 9, 8, 2))


def test_forward_and_second_derivatives(keras):
    import torch

    o, w = keras.ops, random(3, 3, seed=1)

    def field(x, y):
        return o.tanh(o.matmul(x, w)) * y

    def call(x):
        forward = o.jvp(lambda a, b: (field(a, b), a * 2), (x, x * x), (o.cos(x), x), has_aux=True)
        return flat([forward, o.grad(field, (1, 0))(x, x), o.grad(lambda y: x * y)(x)])

    checked(keras, traced(keras, call), random(2, 3))
    # Keras cannot nest gradients with PyTorch as its back end.
    x = torch.tensor(random(2, 3), requires_grad=True)
    (first,) = torch.autograd.grad(field(x, x).sum(), x, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), x)
    model = traced(keras, lambda x: o.grad(o.grad(lambda x: field(x, x)))(x))
    model.built = True
    engine = camshaft.build(model, example_inputs=keras.Input((3,)), tune=False)
    np.testing.assert_allclose(engine.run({"input": random(2, 3)})["output"], second, atol=1e-5)


def test_what_has_no_derivative_here_is_named(keras):
    o, layer = keras.ops, keras.layers.GRU(2)
    clipped = o.custom_gradient(lambda x: (x * 1.0, lambda *_, upstream: o.clip(upstream, 0, 0.5)))
    rounding = keras.layers.Dense(2, dtype="int8_from_float32")
    for function, words in (layer, "GRU"), (clipped, "custom_gradient"), (rounding, "quantised"):
        model = traced(keras, lambda x, function=function: o.grad(function)(x))
        model(random(1, 2, 3))
        with refusal(words, "cannot be differentiated"):
            camshaft.build(model)
