"""Subclassed models, custom layers and Lambdas in a live model, whose code is traced."""

import numpy as np
import pytest

import camshaft
from camshaft.keras import Port, to_torch
from support import random, refusal
from support.keras_files import run
from support.keras_judge import assert_converts, assert_matches, predicted, traced
from support.keras_models import seeded

pytestmark = pytest.mark.full

TOKENS = np.int32([[3, 1, 4, 0, 0], [1, 5, 2, 6, 5]])


def transformer(keras):
    layers, ops = keras.layers, keras.ops

    class Positions(layers.Layer):
        def __init__(self):
            super().__init__()
            self.words, self.places = layers.Embedding(9, 4), layers.Embedding(16, 4)
            self.waves = ops.convert_to_tensor(random(1, 16, 4))

        def call(self, tokens):
            length = ops.shape(tokens)[-1]
            return self.words(tokens) + self.places(ops.arange(length)) + self.waves[:, :length]

        def compute_mask(self, tokens, mask=None):
            return ops.not_equal(tokens, 0)

    class Block(layers.Layer):
        def __init__(self, not_saved):
            super().__init__()
            self.attention, self.norm = layers.MultiHeadAttention(2, 2), layers.LayerNormalization()
            self.mlp = keras.Sequential([layers.Dense(8, "gelu"), layers.Dropout(0.5), layers.Dense(4)])
            self.gain = self.add_weight(shape=(4,), name="gain")
            self.supports_masking = True

        def call(self, x, training=None, mask=None):
            batch, length, _ = x.shape
            allowed = ops.logical_and(mask[:, None], ops.cast(ops.tri(length), "bool"))
            x = self.norm(x + self.attention(x, x, attention_mask=allowed))
            heads = ops.reshape(self.gain * self.mlp(x, training=training), (batch, length, 2, 2))
            return ops.reshape(ops.flip(heads, 2), (batch, -1, 4))

    class Transformer(keras.Model):
        def __init__(self):
            super().__init__()
            self.embed, self.blocks = Positions(), [Block(object()), Block(object())]
            self.pool, self.head = layers.GlobalAveragePooling1D(), layers.Dense(3)

        def call(self, tokens):
            x = self.embed(tokens)
            for block in self.blocks:
                x = block(x)
            return {"steps": x, "scores": self.head(self.pool(x))}

    model = Transformer()
    predicted(keras, model, TOKENS)
    return seeded(model)


def test_a_subclassed_model_takes_the_inputs_of_its_first_call(keras):
    model = transformer(keras)
    engine = camshaft.build(model, tune=False)
    assert [(x.name, x.dtype, x.shape) for x in engine.inputs] == [("input", "int32", ("batch", 5))]
    assert [y.name for y in engine.outputs] == ["scores", "steps"]
    assert_converts(keras, model, model, np.tile(TOKENS, (2, 1))[:3])


def test_example_inputs_can_leave_sizes_unknown(keras):
    model = transformer(keras)
    engine = camshaft.build(model, example_inputs=keras.Input((None,), dtype="int32"), tune=False)
    for tokens in (TOKENS, TOKENS[:1, :3]):
        assert_matches(list(engine.run({"input": tokens}).values()), predicted(keras, model, tokens))


def test_a_range_of_shapes_leaves_sizes_unknown(keras):
    model = transformer(keras)
    engine = camshaft.build(model, shapes={"input": ((1, 2), (1, 5), (4, 9))}, tune=False)
    assert_matches(list(engine.run({"input": TOKENS[:, :3]}).values()), predicted(keras, model, TOKENS[:, :3]))


def test_a_traced_model_stays_trainable_and_is_compared_by_layer(keras):
    model = transformer(keras)
    assert sum("gain" in name for name, _ in to_torch(model).named_parameters()) == 2
    assert Port(model).compare().first_beyond(1e-4) is None


def test_several_inputs_and_a_subclass_of_a_functional_model(keras):
    class Tower(keras.Model):
        def __init__(self):
            x = keras.Input((3,))
            super().__init__(x, keras.layers.Dense(2)(x))

    class Pair(keras.Model):
        def __init__(self):
            super().__init__()
            self.tower = Tower()

        def call(self, pair):
            self.add_loss(keras.ops.sum(pair["left"]))
            return self.tower(pair["left"]) - keras.ops.multiply(np.float32([1, 2]), self.tower(pair["right"]))

    model, pair = Pair(), {"left": random(2, 3), "right": random(2, 3, seed=1)}
    model(pair)
    assert_converts(keras, model, model, pair)
    assert_converts(keras, model.tower, model.tower, pair["left"])


def test_custom_parts_of_a_functional_model(keras):
    layers, ops = keras.layers, keras.ops

    class Doubled(layers.Conv1D):
        def call(self, x):
            return super().call(x) * 2

    class ClassToken(layers.Layer):
        def build(self, shape):
            self.token = self.add_weight(shape=(1, 1, shape[-1]))

        def call(self, x):
            return ops.concatenate([ops.tile(self.token, [ops.shape(x)[0], 1, 1]), x], axis=1)

        def compute_output_shape(self, shape):
            return (shape[0], None, shape[2])

    class Cell(layers.Layer):
        def __init__(self):
            super().__init__()
            self.state_size, self.dense, self.inner = [3, 2], layers.Dense(3), layers.GRUCell(2)

        def build(self, shape):
            self.dense.build((None, shape[-1] + 3))
            self.inner.build((None, 3))

        def call(self, x, states):
            first = ops.tanh(self.dense(ops.concatenate([x, states[0]], -1)))
            _, second = self.inner(first, [states[1]])
            return first, [first, second[0]]

    def relu(x):
        return ops.sin(x)

    x = keras.Input((None, 2))
    y = ClassToken()(Doubled(3, 2, padding="same")(layers.Lambda(lambda x: x * x - 1)(x)))
    y = layers.TimeDistributed(layers.Dense(3, relu))(layers.Activation(lambda x: x / 2)(y))
    model = seeded(keras.Model(x, list(layers.RNN(Cell(), return_sequences=True, return_state=True)(y))))
    assert_converts(keras, model, model, random(2, 5, 2))


def test_a_converter_comes_before_tracing(keras):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x + 1, name="mine")])
    engine = camshaft.build(model, converters={"mine": lambda call, x: x * 3}, tune=False)
    assert engine.run({engine.inputs[0].name: np.float32([[1, 2]])})["mine"].tolist() == [[3, 6]]


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (lambda k, x: x + k.random.normal((2,)), ["random numbers", "keras.random.normal"]),
        (lambda k, x: x if k.ops.sum(x) > 0 else -x, ["branches on a value", "keras.ops.where"]),
        (lambda k, x: x.softmax(-1), ["cannot be traced", "softmax"]),
    ],
)
def test_code_that_cannot_be_traced_is_refused_and_keras_still_works(keras, code, words):
    model, x = traced(keras, lambda x: code(keras, x)), random(1, 2)
    predicted(keras, model, x)
    with refusal("Traced", *words):
        camshaft.build(model)
    assert predicted(keras, model, x)[0].shape == (1, 2)


def test_dropout_that_traced_code_keeps_on_is_refused(keras):
    dropout = keras.layers.Dropout(0.5)
    model = traced(keras, lambda x: dropout(x, training=True))
    model(random(1, 2))
    with refusal("Dropout", "training=True"):
        camshaft.build(model)


def test_code_in_a_file_is_never_run(keras, tmp_path):
    calls = []
    model = keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: (calls.append(1), x)[1], name="mine")])
    model.save(tmp_path / "m.keras")
    calls.clear()
    with refusal("Lambda 'mine'", "never run"):
        run(tmp_path / "m.keras", random(1, 2))
    assert not calls


def test_a_model_that_was_never_called_is_refused(keras):
    with refusal("no weights yet", "call it once"):
        camshaft.build(traced(keras, keras.ops.sin))


def test_patches_of_an_image_whose_batch_is_dynamic(keras):
    layers, ops = keras.layers, keras.ops

    class Patches(layers.Layer):
        def __init__(self):
            super().__init__()
            self.project, self.places = layers.Dense(4), layers.Embedding(4, 4)

        def call(self, images):
            batch, height, width, channels = ops.shape(images)
            patches = ops.image.extract_patches(images, size=3)
            patches = ops.reshape(patches, (batch, (height // 3) * (width // 3), 9 * channels))
            places = self.places(ops.expand_dims(ops.arange(start=0, stop=4, step=1), axis=0))
            return self.project(patches) + places / ops.sqrt(ops.cast(ops.shape(patches)[-1], "float32"))

    x = keras.Input((8, 8, 3))
    augment = keras.Sequential([layers.Resizing(6, 6), layers.RandomFlip(), layers.RandomZoom(0.2)])
    model = seeded(keras.Model(x, layers.Dense(2)(layers.Flatten()(Patches()(augment(x))))))
    assert_converts(keras, model, model, random(3, 8, 8, 3))


def test_states_pass_between_the_layers_of_a_subclass(keras):
    class Translator(keras.Model):
        def __init__(self):
            super().__init__()
            self.embed = keras.layers.Embedding(9, 4, mask_zero=True)
            self.encode = keras.layers.LSTM(4, return_sequences=True, return_state=True)
            self.decode = keras.layers.LSTM(4, return_sequences=True)
            self.attend, self.norm = keras.layers.Attention(), keras.layers.BatchNormalization()

        def call(self, pair, training=False):
            source, target = pair
            memory, *states = self.encode(self.embed(source))
            steps = self.decode(self.embed(target), initial_state=states)
            return self.norm(self.attend([steps, memory]), training=training)

    model, pair = Translator(), [TOKENS, TOKENS[::-1, :4].copy()]
    predicted(keras, model, pair)
    assert_converts(keras, seeded(model), model, pair)
