"""Small models that Keras 3 and tf-keras 2 can both build. Each function takes the `keras` module."""

from collections.abc import Callable
from typing import Any

import numpy as np

Arrays = list[np.ndarray]


def seeded(model: Any, seed: int = 0) -> Any:
    """Replaces every weight, so that no bias is zero and no statistic trivial."""
    random = np.random.default_rng(seed)

    def draw(name: str, old: np.ndarray) -> np.ndarray:
        if "variance" in name or "gamma" in name:
            return random.uniform(0.5, 1.5, old.shape)
        return random.standard_normal(old.shape, np.float32) * (
            old.std() * 1.2 if "kernel" in name and old.size > 3 else 0.3
        )

    if not model.weights or model.name in ("lookups", "hashes"):
        return model
    model.set_weights([draw(w.name, old) for w, old in zip(model.weights, model.get_weights(), strict=True)])
    return model


def inputs_for(model: Any, batch: int = 3, unknown: int = 7) -> Arrays:
    """Integer inputs are tokens, with padding at the front, in the middle and at the end."""
    random, arrays = np.random.default_rng(1), []
    for x in model.inputs:
        shape = (batch, *(size or unknown for size in x.shape[1:]))
        if "int" in str(x.dtype):
            tokens = random.integers(1, 9, shape, np.int32)
            tokens[0, :2] = tokens[1, 2] = tokens[-1, -3:] = 0
            arrays.append(tokens)
        else:
            arrays.append(random.standard_normal(shape, np.float32))
    return arrays


def predict(model: Any, inputs: Arrays) -> Arrays:
    outputs = model(inputs if len(inputs) > 1 else inputs[0], training=False)
    listed = outputs if isinstance(outputs, list | tuple) else [outputs]
    return [y.detach().numpy() if hasattr(y, "detach") else np.asarray(y) for y in listed]


def classifier(keras: Any) -> Any:
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((8, 7, 3), name="image"),
            layers.Conv2D(4, (3, 2), strides=2, padding="same", name="conv"),
            layers.BatchNormalization(name="norm"),
            layers.Activation("hard_sigmoid", name="gate"),
            layers.Flatten(name="flat"),
            layers.Dropout(0.2, name="drop"),
            layers.Dense(5, activation="softmax", name="classes"),
        ]
    )
    model.compile(loss="categorical_crossentropy")
    return model


def unet(keras: Any) -> Any:
    layers, x = keras.layers, keras.Input((None, None, 2), name="image")
    skip = layers.SeparableConv2D(3, 3, padding="same", depth_multiplier=2, activation="relu")(x)
    y = layers.Conv2D(4, 3, strides=2, padding="same")(skip)
    y = layers.UpSampling2D(interpolation="bilinear")(layers.MaxPooling2D(3, 2, padding="same")(y))
    y = layers.Conv2DTranspose(3, 3, strides=2, padding="same")(y)
    model = keras.Model(x, layers.Conv2D(3, 1, activation="softmax", name="mask")(layers.Concatenate()([y, skip])))
    model.compile(loss="sparse_categorical_crossentropy")
    return model


def masked_lstm(keras: Any) -> Any:
    layers, x = keras.layers, keras.Input((None,), dtype="int32", name="tokens")
    y = layers.Embedding(9, 3, mask_zero=True)(x)
    steps = layers.Bidirectional(layers.LSTM(2, return_sequences=True), name="steps")(y)
    last = layers.GRU(3, go_backwards=True, reset_after=False, recurrent_activation="hard_sigmoid", name="last")(steps)
    return keras.Model(x, [steps, last])


def transformer(keras: Any) -> Any:
    layers, x = keras.layers, keras.Input((None,), dtype="int32", name="tokens")
    y = layers.Embedding(9, 4, mask_zero=True)(x)
    attended = layers.MultiHeadAttention(2, 3, value_dim=2)(y, y, use_causal_mask=True)
    y = layers.LayerNormalization()(layers.Add()([y, attended]))
    y = layers.Add()([y, layers.Dense(4, activation="gelu")(y)])
    return keras.Model(x, layers.GlobalAveragePooling1D()(y))


def nested(keras: Any) -> Any:
    """A shared inner model whose frozen and trainable weights interleave, and operators between layers."""
    layers, inner_input = keras.layers, keras.Input((4,))
    hidden = layers.BatchNormalization()(layers.Dense(4, trainable=False)(inner_input))
    inner = keras.Model(inner_input, layers.Dense(4)(hidden), name="tower")
    a, b = keras.Input((4,), name="a"), keras.Input((4,), name="b")
    left, right = inner(a), inner(inner(b))
    mixed = 1.0 - left * 2.0 + right
    return keras.Model([a, b], [keras.Sequential([layers.Dense(2)], name="head")(mixed), mixed[:, 1:3]])


def signals(keras: Any) -> Any:
    layers, x = keras.layers, keras.Input((9, 2), name="signal")
    y = layers.Conv1D(4, 2, dilation_rate=2, padding="causal")(layers.Normalization(mean=[1, 2], variance=[2, 3])(x))
    y = layers.AveragePooling1D(3, 2, padding="same")(layers.PReLU(shared_axes=[1])(y))
    y, h, c = layers.LSTM(3, return_sequences=True, return_state=True)(y)
    y = layers.LSTM(3, return_sequences=True)(y, initial_state=[h, c])
    return keras.Model(x, layers.TimeDistributed(layers.Dense(2))(y))


def custom(keras: Any) -> Any:
    class Gain(keras.layers.Layer):
        def build(self, shape: Any) -> None:
            self.gain = self.add_weight(name="gain", shape=(shape[-1],), initializer="ones")

        def call(self, x: Any) -> Any:
            return x * self.gain

    x = keras.Input((3,), name="x")
    return keras.Model(x, Gain(name="gain")(keras.layers.Lambda(lambda x: x * 2 + 1, name="twice")(x)))


FIXTURES: dict[str, Callable[[Any], Any]] = {
    each.__name__: each for each in (classifier, unet, masked_lstm, transformer, nested, signals, custom)
}


def augmented(keras: Any) -> Any:
    """Keras 3.6 to 3.15 record `training=True` for these layers by themselves. RandomCrop has changed its meaning."""
    layers, x = keras.layers, keras.Input((9, 8, 3), name="image")
    y = layers.RandomRotation(0.1)(layers.RandomFlip()(layers.Resizing(10, 7)(x)))
    y = layers.RandAugment()(y) if hasattr(layers, "RandAugment") else y
    crops = [layers.CenterCrop(5, 4)(y), layers.CenterCrop(12, 6)(y), layers.RandomCrop(4, 4)(y)]
    resized = [layers.Resizing(5, 11, "nearest")(x), layers.Resizing(3, 6, crop_to_aspect_ratio=True)(x)]
    return keras.Model(x, [*crops, *resized, keras.applications.resnet50.preprocess_input(y)])


def cells(keras: Any) -> Any:
    layers, x = keras.layers, keras.Input((None, 4, 3, 2), name="frames")
    y = layers.ConvLSTM2D(2, (3, 2), padding="same", return_sequences=True)(x)
    y = layers.TimeDistributed(layers.Flatten())(y)
    y = layers.RNN([layers.LSTMCell(3), layers.GRUCell(2), layers.LSTMCell(3, "elu")], return_sequences=True)(y)
    attended = layers.Attention(use_scale=True)([y, y], use_causal_mask=True)
    return keras.Model(x, layers.AdditiveAttention()([attended, y]))


def lookups(keras: Any) -> Any:
    """It needs TensorFlow."""
    layers, x = keras.layers, keras.Input((6,), dtype="int32", name="tokens")
    adapted = layers.IntegerLookup(mask_token=0)
    adapted.adapt(np.array([7, 7, 2, 5, 5, 5]))
    outputs = [
        adapted(x),
        layers.IntegerLookup(vocabulary=[8, 3, 4], num_oov_indices=2)(x),
        layers.IntegerLookup(vocabulary=[8, 3, 4], mask_token=0, output_mode="count")(x),
        layers.IntegerLookup(vocabulary=[80, 30, 40], invert=True)(x),
        layers.CategoryEncoding(9)(x),
        layers.Discretization([1.5, 4.0])(x),
    ]
    return keras.Model(x, outputs, name="lookups")


def hashes(keras: Any) -> Any:
    """It needs TensorFlow. The numbers have up to 20 characters."""
    layers, x = keras.layers, keras.Input((8,), dtype="int32", name="tokens")
    wide = keras.ops.cast(x - 4, "int64") * np.int64([1, 37, 1111, 10**6 + 1, 10**7 + 3, 10**15 + 7, 10**16, 2**60])
    outputs = [
        layers.Hashing(1000)(wide),
        layers.Hashing(1000, salt=[133, 137])(wide),
        layers.Hashing(1000, mask_value=3, salt=7)(x),
        layers.Hashing(3, output_mode="count")(x),
        layers.HashedCrossing(1000)((x[:, 3], wide[:, 7])),
        layers.HashedCrossing(3, output_mode="one_hot")((x[:, :1], wide[:, 5:6])),
        layers.IntegerLookup(vocabulary=[8, 3], num_oov_indices=5, oov_method="farmhash")(x),
        layers.IntegerLookup(vocabulary=[8, 3], num_oov_indices=5, oov_method="farmhash", salt=3)(x),
        layers.IntegerLookup(vocabulary=[8, 3, 4], idf_weights=[0.5, 2.0, 3.0], output_mode="tf_idf")(x),
    ]
    return keras.Model(x, outputs, name="hashes")


def edges_and_waves(keras: Any) -> Any:
    """What TensorFlow computes otherwise than PyTorch."""
    x = keras.Input((4, 5, 2), name="x")
    outputs = [keras.ops.image.sobel_edges(x), keras.ops.istft((x[..., 0], x[..., 1]), 8, 3, 8)]
    return keras.Model(x, outputs, name="edges_and_waves")


def operators(keras: Any) -> Any:
    """TensorFlow's own, which only Keras 2 takes between layers."""
    import tensorflow as tf

    x = keras.Input((4, 2, 4), name="x")
    first, second = tf.split(x, [1, -1], axis=-1)
    outputs = [
        tf.reshape(tf.nn.leaky_relu(x, 0.1), (tf.shape(x)[0], -1)),
        tf.pad(first, [[0, 0], [1, 2], [0, 1], [0, 0]], "REFLECT"),
        tf.matmul(second, second, transpose_b=True) / tf.math.reduce_std(x, axis=[1, 2, 3], keepdims=True),
        tf.stack([tf.math.l2_normalize(x, -1), tf.reverse(x, [1]), tf.where(x > 0, x, tf.cumsum(x, 2))], 1),
        tf.nn.depth_to_space(tf.tile(tf.gather(x, [2, 0], axis=1), [1, 1, 2, 1]), 2),
        tf.one_hot(tf.argmax(x, -1), 4),
        tf.image.resize(x, (3, 5)),
    ]
    return keras.Model(x, outputs)


# Each is stored for only some versions.
BY_VERSION: dict[str, Callable[[Any], Any]] = {
    each.__name__: each for each in (augmented, cells, lookups, hashes, edges_and_waves, operators)
}
