"""Models made by Keras 3 as the test runs, which Keras then judges."""

import random
from functools import partial

import numpy as np
import pytest

import camshaft
from camshaft.keras import Port, to_torch
from support import ROOT, code_blocks, python, refusal, relative_error
from support.keras_files import run, run_torch
from support.keras_models import FIXTURES, inputs_for, predict, seeded

pytestmark = pytest.mark.full


def assert_agrees(model, source=None, inputs=None, tolerance=1e-5):
    inputs = inputs or inputs_for(model)
    expected, source = predict(model, inputs), source or model
    for outputs in (run(source, *inputs), run_torch(to_torch(source, "keras"), *inputs)):
        for actual, wanted in zip(outputs, expected, strict=True):
            assert relative_error(actual, wanted) < tolerance


@pytest.mark.parametrize("name", [name for name in FIXTURES if name != "custom"])
def test_live_models(keras, name):
    model = seeded(FIXTURES[name](keras))
    assert_agrees(model, inputs=inputs_for(model, unknown=8))


def random_layer(layers, choose, rank, data_format, channels):
    def sizes(most):
        return tuple(choose.randint(1, most) for _ in range(rank))

    def make(pattern, *arguments, **named):
        return getattr(layers, pattern.format(f"{rank}D"))(*arguments, data_format=data_format, **named)

    window = {"padding": choose.choice(["same", "same", "valid"]), "strides": sizes(3)}
    spread = window | {"strides": 1, "dilation_rate": sizes(2)} if choose.random() < 0.3 else window
    conv = spread | {"activation": choose.choice([None, "relu", "tanh", "silu"]), "use_bias": choose.random() < 0.7}
    square = conv | {"strides": choose.randint(1, 2), "dilation_rate": 1, "depth_multiplier": choose.randint(1, 2)}
    axis = -1 if data_format == "channels_last" else 1
    options = [
        lambda: make("Conv{}", channels * choose.randint(1, 2), sizes(4), groups=choose.choice([1, channels]), **conv),
        lambda: make("Conv{}Transpose", 3, sizes(4), **conv),
        lambda: make("MaxPooling{}", sizes(3), **window),
        lambda: make("AveragePooling{}", sizes(3), **window),
        lambda: make("ZeroPadding{}", sizes(2) * 2 if rank == 1 else [(n, n - 1) for n in sizes(2)]),
        lambda: layers.BatchNormalization(axis=axis, scale=choose.random() < 0.5, center=choose.random() < 0.5),
        lambda: layers.LayerNormalization(axis=axis),
        lambda: layers.GroupNormalization(1, axis=axis),
        lambda: layers.PReLU(shared_axes=[2] if axis == 1 else [1]),
        lambda: layers.Softmax(axis=choose.randint(1, rank + 1)),
        lambda: layers.Dense(4),
    ]
    if rank < 3:
        options += [
            lambda: make("DepthwiseConv{}", sizes(3), **square),
            lambda: make("SeparableConv{}", 3, sizes(3), **square),
        ]
    if rank == 2:
        options.append(lambda: make("UpSampling{}", sizes(3), interpolation=choose.choice(["nearest", "bilinear"])))
        options.append(lambda: make("Cropping{}", ((0, 1), (2, 0))))
    return choose.choice(options)()


@pytest.mark.parametrize("seed", range(48))
def test_random_stacks(keras, seed):
    choose, rank = random.Random(seed), (2, 1, 2, 3)[seed % 4]
    data_format = "channels_first" if seed % 3 == 0 else "channels_last"
    x = y = keras.Input([choose.choice([5, 7, 8, 11]) for _ in range(rank + 1)])
    for _ in range(5):
        channels = y.shape[-1 if data_format == "channels_last" else 1]
        if min(y.shape[1:]) >= 3 and np.prod(y.shape[1:]) < 4000:
            layer = random_layer(keras.layers, choose, rank, data_format, channels)
            try:
                y = z if min((z := layer(y)).shape[1:]) > 0 else y
            except ValueError:  # The kernel is larger than what is left.
                continue
    model = seeded(keras.Model(x, [y, keras.layers.Dense(3)(keras.layers.Flatten(data_format)(y))]), seed)
    assert_agrees(model, tolerance=1e-4)
    assert Port(model, "torch").compare().first_beyond(1e-4) is None


def _recurrent(kind, wrapper=None, **settings):
    def make(k, x):
        layer = getattr(k.layers, kind)(3, **settings)
        layer = layer if wrapper is None else k.layers.Bidirectional(layer, **wrapper)
        return layer(k.layers.Embedding(9, 4, mask_zero=True)(x))

    return make


def _embedded(k, x, mask=True):
    return k.layers.Embedding(9, 4, mask_zero=mask)(x)


def _two_blocks(k, x):
    y = _embedded(k, x)
    for _ in range(2):
        y = k.layers.Add()([y, k.layers.MultiHeadAttention(2, 3, dropout=0.1)(y, y)])
    return y


ON_TOKENS = {
    "two_blocks": _two_blocks,
    "lstm": _recurrent("LSTM", return_sequences=True, return_state=True),
    "backward_lstm": _recurrent("LSTM", return_sequences=True, go_backwards=True, activation="relu", use_bias=False),
    "gru": _recurrent("GRU", return_sequences=True, zero_output_for_mask=True),
    "simple": _recurrent("SimpleRNN", return_state=True, activation=None),
    "both_ways": _recurrent("GRU", {"merge_mode": "ave"}, return_state=True),
    "unmerged": _recurrent("SimpleRNN", {"merge_mode": None}, return_sequences=True),
    "unmasked": lambda k, x: k.layers.Bidirectional(k.layers.GRU(2))(_embedded(k, x, False)),
    "product": lambda k, x: k.layers.GRU(2)(k.layers.Multiply()([_embedded(k, x), _embedded(k, x)])),
    "joined": lambda k, x: k.layers.GRU(2)(k.layers.Concatenate()([_embedded(k, x), _embedded(k, x)])),
    "longer": lambda k, x: k.layers.GRU(2)(k.layers.Concatenate(1)([_embedded(k, x), _embedded(k, x, False)])),
    "scores": lambda k, x: k.layers.MultiHeadAttention(2, 3, output_shape=5)(
        _embedded(k, x), _embedded(k, x), return_attention_scores=True
    ),
}
ACTIVATIONS = """
    relu6 elu selu celu gelu mish softplus softsign exponential hard_silu hard_tanh leaky_relu log_sigmoid log_softmax
"""
ON_FLOATS = {
    "activations": lambda k, x: [k.layers.Activation(name)(x * 4) for name in ACTIVATIONS.split()],
    "rectifiers": lambda k, x: [
        layer(x) for layer in (k.layers.ReLU(1, 0.1, 0.3), k.layers.ReLU(1), k.layers.LeakyReLU(0.4), k.layers.ELU(0.5))
    ],
    "merges": lambda k, x: [
        layer([x, k.layers.Dense(4)(x)])
        for layer in (k.layers.Average(), k.layers.Maximum(), k.layers.Subtract(), k.layers.Dot(2, normalize=True))
    ],
    "norms": lambda k, x: [
        layer(x)
        for layer in (
            *(k.layers.UnitNormalization(), k.layers.RMSNormalization(), k.layers.LayerNormalization([1, 2])),
            *(k.layers.BatchNormalization(axis=1), k.layers.Rescaling([1, 2, 3, 4], 0.5), k.layers.Softmax([1, 2])),
        )
    ],
    "shapes": lambda k, x: [
        k.layers.Reshape((-1, 3))(k.layers.Permute((2, 1))(k.layers.UpSampling1D(3)(k.layers.Cropping1D((1, 2))(x)))),
        k.layers.RepeatVector(2)(k.layers.GlobalMaxPooling1D()(x)),
        k.layers.Resizing(9, 3)(k.ops.expand_dims(x, -1)),
    ],
    "einsum": lambda k, x: k.layers.EinsumDense("abc,cde->abde", (6, 2, 3), "relu", bias_axes="d")(x),
    "masking": lambda k, x: k.layers.LSTM(2)(k.layers.Masking()(k.layers.ReLU(threshold=1)(x))),
    "longer_transposed": lambda k, x: [
        k.layers.Conv1DTranspose(2, size, 3, padding, output_padding=extra)(x)
        for size, padding, extra in ((3, "same", 1), (4, "same", 2), (2, "valid", 2))
    ],
    "distributed": lambda k, x: k.layers.TimeDistributed(
        k.Sequential([k.layers.Reshape((4, 1)), k.layers.Conv1D(2, 3), k.layers.BatchNormalization()])
    )(x),
    "operations": lambda k, x: [
        k.ops.gelu(x) * k.ops.gelu(x, approximate=False) + k.ops.softmax(x, axis=1) + k.ops.ones_like(x),
        k.ops.mean(k.ops.square(x) / 3, axis=1, keepdims=True) - k.ops.clip(x, -1, 0.5),
        k.ops.concatenate([k.ops.transpose(x, (0, 2, 1))[:, 0], k.ops.max(k.ops.maximum(0.1, x), -1)], axis=1),
    ],
}


@pytest.mark.parametrize("name", [*ON_TOKENS, *ON_FLOATS])
def test_layers(keras, name, tmp_path):
    x = keras.Input((6,), dtype="int32") if name in ON_TOKENS else keras.Input((6, 4))
    y = (ON_TOKENS | ON_FLOATS)[name](keras, x)
    model = seeded(keras.Model(x, list(y) if isinstance(y, tuple) else y))
    model.save(tmp_path / "m.keras")
    assert_agrees(model, tmp_path / "m.keras")


def test_a_layer_shared_between_models_and_sizes(keras, tmp_path):
    conv, x = keras.layers.Conv1D(2, 3, 2, "same"), keras.Input((9, 2))
    model = seeded(keras.Model(x, keras.Sequential([conv])(conv(keras.layers.Cropping1D((0, 1))(conv(x))))))
    model.save(tmp_path / "m.keras")
    assert_agrees(model, tmp_path / "m.keras")


def test_a_frozen_batch_norm_keeps_its_statistics_in_training(keras):
    model = seeded(keras.Sequential([keras.Input((4,)), keras.layers.BatchNormalization(trainable=False)]))
    inputs = inputs_for(model)
    assert relative_error(run_torch(to_torch(model).train(), *inputs)[0], predict(model, inputs)[0]) < 1e-6


def test_a_mixed_precision_model_is_read_as_fp32(keras, tmp_path):
    model = seeded(keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, dtype="mixed_float16")]))
    model.save(tmp_path / "m.keras")
    (x,), (kernel, bias) = inputs_for(model), model.get_weights()
    assert relative_error(run(tmp_path / "m.keras", x)[0], x @ kernel + bias) < 1e-6
    assert Port(tmp_path / "m.keras").compare().first_beyond(1e-5) is None


def test_dropout_that_stays_on_is_refused(keras):
    x = keras.Input((4,))
    with refusal("Dropout", "training=True"):
        camshaft.build(keras.Model(x, keras.layers.Dropout(0.5)(x, training=True)))


@pytest.mark.parametrize("layout", ["keras", "torch"])
@pytest.mark.parametrize(
    ("loss", "settings", "activation"),
    [
        ("BinaryCrossentropy", {"label_smoothing": 0.1}, "sigmoid"),
        ("BinaryCrossentropy", {}, "hard_sigmoid"),
        ("BinaryCrossentropy", {"from_logits": True}, None),
        ("CategoricalCrossentropy", {"label_smoothing": 0.1}, "softmax"),
        ("CategoricalCrossentropy", {}, "softplus"),
        ("SparseCategoricalCrossentropy", {"from_logits": True}, None),
        ("MeanSquaredError", {}, None),
        ("MeanAbsoluteError", {}, "tanh"),
    ],
)
def test_losses(keras, loss, settings, activation, layout):
    import torch

    x, units, generator = keras.Input((4, 4, 2)), 4 if "Categorical" in loss else 1, np.random.default_rng(0)
    dense = partial(keras.layers.Dense, units, activation)
    model = seeded(keras.Model(x, [dense()(x), dense()(keras.layers.Flatten()(x))]))
    model.compile(loss=[getattr(keras.losses, loss)(**settings)] * 2, loss_weights=[1, 0.5])
    targets = [generator.integers(0, max(units, 2), shape) for shape in ((3, 4, 4), (3,))]
    targets = [np.eye(4)[target] if loss.startswith("Categorical") else target for target in targets]
    (images,), module = inputs_for(model), to_torch(model, layout)
    logits = module(torch.tensor(np.moveaxis(images, -1, 1) if layout == "torch" else images), logits=True)
    assert module.loss(logits, targets).item() == pytest.approx(model.test_on_batch(images, targets)[0], rel=1e-5)


def test_a_loss_with_no_counterpart_is_noted(keras):
    model = FIXTURES["classifier"](keras)
    model.compile(loss="huber")
    assert Port(model).notes == ("No loss was written: the loss is 'huber'.",)


# One model of each family in keras.applications, and the least size that it takes.
APPLICATIONS = {
    "ConvNeXtTiny": ("convnext", 32),
    "DenseNet121": ("densenet", 32),
    "EfficientNetB0": ("efficientnet", 32),
    "EfficientNetV2B0": ("efficientnet_v2", 32),
    "InceptionResNetV2": ("inception_resnet_v2", 75),
    "InceptionV3": ("inception_v3", 75),
    "MobileNet": ("mobilenet", 32),
    "MobileNetV2": ("mobilenet_v2", 32),
    "MobileNetV3Small": ("mobilenet_v3", 32),
    "NASNetMobile": ("nasnet", 32),
    "ResNet50": ("resnet", 32),
    "ResNet50V2": ("resnet_v2", 32),
    "VGG16": ("vgg16", 32),
    "VGG19": ("vgg19", 32),
    "Xception": ("xception", 71),
}


def application(keras, name, seeded_share):
    """Seeded, behind its `preprocess_input`, with the rest of its batch-norm statistics from data, and two images."""
    import torch

    family, side = APPLICATIONS[name]
    pixels = keras.Input((side, side, 3))
    prepared = getattr(keras.applications, family).preprocess_input(pixels)
    body = getattr(keras.applications, name)(
        weights=None, input_shape=(side, side, 3), classes=10, classifier_activation=None
    )
    model = keras.Model(pixels, seeded(body)(prepared))
    images = np.random.default_rng(1).uniform(0, 255, (8, side, side, 3)).astype(np.float32)
    for layer in body.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = seeded_share
    with torch.no_grad():
        model(images, training=True)
    return model, images[:2]


def test_every_family_of_applications_is_tested(keras):
    families = {name for name, each in vars(keras.applications).items() if hasattr(each, "preprocess_input")}
    assert families - {family for family, _ in APPLICATIONS.values()} == {"imagenet_utils", "resnet50"}


@pytest.mark.parametrize("name", APPLICATIONS)
def test_applications(keras, name, tmp_path):
    # Statistics taken mostly from data keep the signal alive to the last layer. The seeded share keeps variances from
    # being so small that rounding swamps it, and must be less where the signal is as faint as in the MobileNets.
    model, images = application(keras, name, 0.002 if name.startswith("MobileNet") else 0.05)
    expected = predict(model, [images])[0]
    assert relative_error(expected[0], expected[1]) > 2e-3
    model.save(tmp_path / "m.keras")
    assert_agrees(model, tmp_path / "m.keras", [images], 1e-4)


@pytest.mark.parametrize("name", ["ResNet50", "InceptionV3", "EfficientNetV2B0"])
def test_tiny_variances_magnify_our_rounding_about_as_much_as_that_of_keras(keras, name):
    model, images = application(keras, name, 0.0)
    module = to_torch(model, "keras")
    results = predict(model, [images])[0], run(model, images)[0], run_torch(module, images)[0]
    (exact,) = run_torch(module.double(), images.astype(np.float64))
    theirs, *ours = (relative_error(result, exact) for result in results)
    assert theirs < 1e-3
    assert max(ours) < 4 * theirs


def test_the_digits_example_and_the_manual(keras, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = python(ROOT / "examples/keras_digits.py").stdout.splitlines()
    accuracy = {name: float(value.strip(" %")) for name, value in (line.split(":") for line in lines)}
    assert accuracy["Keras"] > 90
    assert accuracy["engine, fp32"] == accuracy["PyTorch"] == accuracy["Keras"]
    assert accuracy["engine, int8"] >= accuracy["Keras"] - 1
    assert accuracy["PyTorch, trained on"] >= accuracy["Keras"] - 1
    names = {}
    for block in code_blocks("docs/keras.md", "python") + code_blocks("docs/keras-to-pytorch.md", "python"):
        exec(block, names)
