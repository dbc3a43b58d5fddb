"""Every one of `keras.layers` is either converted, as Keras judges, or refused by name."""

import inspect
import re

import numpy as np
import pytest

import camshaft
from camshaft.keras import to_graph, to_torch
from camshaft.keras._call import LAYERS
from support import ROOT, random, refusal
from support.keras_files import run
from support.keras_judge import assert_converts, assert_matches, functional, predicted
from support.keras_models import inputs_for, seeded

pytestmark = pytest.mark.full

AUGMENTATIONS = """
    AugMix CutMix MixUp RandAugment RandomColorJitter RandomElasticTransform
    RandomErasing RandomFlip RandomGaussianBlur RandomGrayscale RandomInvert RandomPerspective RandomShear Solarization
    Mosaic
"""
WITH_A_FACTOR = """
    RandomBrightness RandomColorDegeneration RandomContrast RandomHue RandomRotation RandomSaturation RandomSharpness
    RandomZoom
"""


def pixels(k, x):
    return k.ops.sigmoid(x) * 255


def tokens(k, x, mask=True):
    return k.layers.Embedding(9, 4, mask_zero=mask)(x)


def stack(k):
    return [k.layers.LSTMCell(3), k.layers.GRUCell(2, use_bias=False), k.layers.SimpleRNNCell(4), k.layers.GRUCell(3)]


def conv_lstm(k, x, **settings):
    return getattr(k.layers, f"ConvLSTM{len(x.shape) - 3}D")(2, **settings)(x)


def seeded_by_an_encoder(k, x):
    _, *states = conv_lstm(k, x, kernel_size=2, padding="same", return_state=True)
    return k.layers.ConvLSTM2D(2, 3, padding="same", go_backwards=True)(x, initial_state=states)


def embedded_both_ways(k, x, **settings):
    layer = k.layers.ReversibleEmbedding(9, 4, **settings)
    return layer(layer(x) * 2, reverse=True)


ON_IMAGES = {
    "augmentations": lambda k, x: [
        *(getattr(k.layers, name)()(pixels(k, x)) for name in AUGMENTATIONS.split()),
        *(getattr(k.layers, name)(0.3)(pixels(k, x)) for name in WITH_A_FACTOR.split()),
        k.layers.Pipeline([k.layers.Equalization(), k.layers.Rescaling(2.0)])(pixels(k, x)),
        *(k.layers.RandomTranslation(0.1, 0.1)(x), k.layers.RandomPosterization(3)(x), k.layers.RandomCrop(3, 3)(x)),
    ],
    "crops": lambda k, x: [k.layers.CenterCrop(*size)(x) for size in ((3, 4), (6, 7), (8, 4), (9, 12))],
    "resizing": lambda k, x: [
        *(k.layers.Resizing(4, 9, kind)(x) for kind in ("nearest", "bilinear", "bicubic", "lanczos3")),
        k.layers.Resizing(3, 3, antialias=True)(x),
        k.layers.Resizing(3, 8, crop_to_aspect_ratio=True)(x),
        k.layers.Resizing(3, 8, pad_to_aspect_ratio=True, fill_value=2.0)(x),
        k.layers.Resizing(5, 2, data_format="channels_first")(x),
        k.layers.Resizing(12, 14)(k.ops.cast(pixels(k, x), "uint8")),
        k.layers.UpSampling2D(interpolation="bicubic")(x),
    ],
    "contrast": lambda k, x: [
        k.layers.AutoContrast()(pixels(k, x)),
        k.layers.AutoContrast((0, 1))(k.ops.sigmoid(x)),
        k.layers.ContrastLimitedAdaptiveHistogramEqualization(clip_limit=40, tile_grid_size=(2, 3))(pixels(k, x)),
    ],
    "adaptive": lambda k, x: [k.layers.AdaptiveAveragePooling2D((3, 4))(x), k.layers.AdaptiveMaxPooling2D(4)(x)],
    "wrappers": lambda k, x: [
        k.layers.SpectralNormalization(k.layers.Conv2D(2, 3))(x),
        k.layers.Pipeline([k.layers.Rescaling(2.0), k.layers.Dense(2), k.layers.RandomFlip(), k.layers.Dense(3)])(x),
    ],
    "attention": lambda k, x: [
        k.layers.MultiHeadAttention(2, 3, attention_axes=axes)(x, x * x, return_attention_scores=True)
        for axes in (None, 1, 2)
    ],
    "conv_lstm_1d": lambda k, x: conv_lstm(k, x, kernel_size=3, strides=2, return_sequences=True, return_state=True),
}
ON_FRAMES = {
    "conv_lstm": lambda k, x: [
        conv_lstm(k, x, kernel_size=(3, 2), padding="same", return_sequences=True, activation="relu"),
        conv_lstm(k, x, kernel_size=2, dilation_rate=2, use_bias=False, return_state=True),
        conv_lstm(k, x, kernel_size=2, data_format="channels_first", return_sequences=True),
        conv_lstm(k, k.ops.expand_dims(x, -1), kernel_size=2),
    ],
    "masked_frames": lambda k, x: k.layers.ConvLSTM2D(2, 2, return_sequences=True, return_state=True)(
        x, mask=x[:, :, 0, 0, 0] > -0.5
    ),
    "encoder": seeded_by_an_encoder,
    "both_ways": lambda k, x: k.layers.Bidirectional(k.layers.ConvLSTM2D(2, 2, return_sequences=True))(x),
}
ON_TOKENS = {
    "cells": lambda k, x: [
        k.layers.RNN(cell, return_sequences=True, return_state=True)(tokens(k, x)) for cell in stack(k)[:3]
    ],
    "initial_states": lambda k, x: [
        layer(tokens(k, x), initial_state=[tokens(k, x)[:, 3]] * count)
        for layer, count in (
            (k.layers.LSTM(4, return_sequences=True), 2),
            (k.layers.Bidirectional(k.layers.GRU(4, return_sequences=True)), 2),
            (k.layers.RNN(k.layers.SimpleRNNCell(4)), 1),
        )
    ],
    "stack": lambda k, x: k.layers.Bidirectional(k.layers.RNN(stack(k), return_sequences=True))(tokens(k, x)),
    "other_activations": lambda k, x: [
        k.layers.LSTM(3, "silu", return_sequences=True, return_state=True)(tokens(k, x)),
        k.layers.GRU(3, "elu", go_backwards=True)(tokens(k, x)),
        k.layers.GRU(3, "gelu", reset_after=False)(tokens(k, x, False)),
        k.layers.SimpleRNN(3, "selu", return_sequences=True, zero_output_for_mask=True)(tokens(k, x)),
    ],
    "single_head": lambda k, x: [
        layer([tokens(k, x), tokens(k, x)], use_causal_mask=causal, return_attention_scores=True)
        for layer, causal in (
            (k.layers.Attention(), False),
            (k.layers.Attention(use_scale=True), True),
            (k.layers.Attention(use_scale=True, score_mode="concat"), False),
            (k.layers.AdditiveAttention(), True),
        )
    ],
    "grouped_query": lambda k, x: [
        k.layers.GroupQueryAttention(3, 4, 2)(tokens(k, x, False), tokens(k, x), use_causal_mask=False),
        k.layers.GroupQueryAttention(3, 2, 1, use_gate=True, sliding_window=2)(*[tokens(k, x, False)] * 2),
        k.layers.MultiHeadAttention(2, 3, use_gate=True, sliding_window=3)(*[tokens(k, x, False)] * 2),
    ],
    "categories": lambda k, x: [k.layers.CategoryEncoding(9, mode)(x) for mode in ("one_hot", "multi_hot", "count")],
    "reversible": lambda k, x: [
        embedded_both_ways(k, x),
        embedded_both_ways(k, x, tie_weights=False, logit_soft_cap=2),
    ],
}
ON_SIGNALS = {
    "bins": lambda k, x: [
        k.layers.Discretization([-1, 0, 0.3], output_mode=mode)(x[..., 0]) for mode in ("int", "one_hot", "count")
    ],
    "mel": lambda k, x: [
        k.layers.MelSpectrogram(16, 4, length, num_mel_bins=4, power_to_db=decibels)(x[..., 0])
        for length, decibels in ((None, True), (10, False))
    ],
    "stft": lambda k, x: [
        *(k.layers.STFTSpectrogram(mode, 8, 3)(x) for mode in ("log", "magnitude", "psd", "real", "imag", "stft")),
        k.layers.STFTSpectrogram("angle", 8, 3, padding="same", expand_dims=True)(x),
    ],
    "ternary": lambda k, x: [k.layers.TernaryDense(3)(x), k.layers.TernaryDense(3, threshold=0.2)(x)],
    "activations": lambda k, x: [
        k.layers.Activation(name)(x * 2)
        for name in ("glu", "hard_shrink", "soft_shrink", "sparse_plus", "sparsemax", "squareplus", "tanh_shrink")
    ],
}

GROUPS = [(ON_IMAGES, (6, 7, 3)), (ON_FRAMES, (3, 4, 5, 2)), (ON_TOKENS, (6,)), (ON_SIGNALS, (40, 2))]
CASES = {name: (case, shape) for group, shape in GROUPS for name, case in group.items()}
WITH_UNKNOWN_SIZES = {
    **dict.fromkeys(("crops", "resizing", "adaptive", "contrast"), (None, None, 3)),
    **dict.fromkeys(("encoder", "both_ways"), (None, 4, 5, 2)),
    **dict.fromkeys(("other_activations", "single_head", "grouped_query"), (None,)),
    "mel": (None, 2),
}


def case_of(keras, name, declared=None):
    case, shape = CASES[name]
    model = functional(keras, case, declared or shape, "int32" if name in ON_TOKENS else "float32")
    return model, inputs_for(model, unknown=6)[0] if name in ON_TOKENS else random(2, *shape)


@pytest.mark.parametrize("name", CASES)
def test_layers_in_a_file(keras, name, tmp_path):
    model, x = case_of(keras, name)
    model.save(tmp_path / "m.keras")
    assert_converts(keras, model, tmp_path / "m.keras", x, 1e-4)


@pytest.mark.parametrize("name", ["stack", "wrappers", "bins", "grouped_query", "encoder"])
def test_layers_live_and_in_an_hdf5_file(keras, name, tmp_path):
    model, x = case_of(keras, name)
    model.save(tmp_path / "m.h5")
    for source in (model, tmp_path / "m.h5"):
        assert_matches(run(source, x), predicted(keras, model, x))


@pytest.mark.parametrize("name", WITH_UNKNOWN_SIZES)
def test_layers_with_unknown_sizes(keras, name):
    model, x = case_of(keras, name, WITH_UNKNOWN_SIZES[name])
    assert_converts(keras, model, model, x, 1e-4)


def test_every_layer_is_converted_or_listed_as_absent(keras):
    classes = [each for each in vars(keras.layers).values() if inspect.isclass(each) and issubclass(each, keras.Layer)]
    page = (ROOT / "docs/reference/keras.md").read_text()
    absent = set(re.findall(r"`(\w+)`", page.partition("### Absent layers")[2].partition("\n#")[0]))
    assert {each.__name__ for each in classes} - {*LAYERS, "InputLayer", "Lambda", "Layer", "Wrapper"} == absent


def test_low_rank_adapters_are_merged(keras, tmp_path):
    layers, x = keras.layers, np.int32([[1, 4, 2, 0]])
    parts = [layers.Embedding(5, 6), layers.Conv1D(4, 2), layers.Dense(4), layers.EinsumDense("abc,cd->abd", (None, 3))]
    model = keras.Sequential([keras.Input((4,), dtype="int32"), *parts])
    for part in parts:
        part.enable_lora(2, lora_alpha=3)
    seeded(model).save(tmp_path / "m.keras")
    for source in model, tmp_path / "m.keras":
        assert_converts(keras, model, source, x)
    model.save(tmp_path / "m.h5")
    with refusal("weight"):
        camshaft.build(tmp_path / "m.h5")


def test_stateful_layers_go_on_from_the_run_before(keras, tmp_path):
    layers, x, kept = keras.layers, keras.Input(batch_shape=(2, 3, 4), name="x"), {"stateful": True}
    shared = layers.GRU(4, return_sequences=True, **kept)
    outputs = [
        *layers.LSTM(2, return_state=True, **kept)(layers.Masking()(x)),
        keras.Sequential([shared])(shared(x)),
        layers.Bidirectional(layers.SimpleRNN(3, **kept))(x),
        layers.RNN([layers.LSTMCell(3), layers.GRUCell(2, activation="elu")], **kept)(x),
        layers.ConvLSTM1D(2, 2, **kept)(x[..., None]),
    ]
    model = seeded(keras.Model(x, outputs))
    model.save(tmp_path / "m.keras")
    stream = random(3, 2, 3, 4)
    stream[1, 0] = 0
    expected = [predicted(keras, model, chunk) for chunk in stream]
    for source in model, tmp_path / "m.keras", to_graph(model, input_layout="torch"):
        engine = camshaft.build(source, tune=False)
        state = engine.state()
        for chunk, wanted in zip(stream, expected, strict=True):
            assert_matches(list(engine.run({"x": chunk}, state=state).values()), wanted)
        state.reset()
        assert_matches(list(engine.run({"x": stream[0]}, state=state).values()), expected[0])
    assert len(camshaft.build(model, state={}, tune=False).inputs) == 1 + len(engine.state_tensors)
    with refusal("stateful=True", "not to PyTorch"):
        to_torch(model)


@pytest.mark.parametrize(("axes", "shape"), [(None, (2, 3, 4, 3, 4)), (None, (2, 2, 1, 4, 3, 1)), (2, (2, 3, 4, 4))])
def test_a_mask_for_attention_over_an_image(keras, axes, shape):
    x, mask = keras.Input((3, 4, 5)), keras.Input(shape[1:], dtype="bool")
    layer = keras.layers.MultiHeadAttention(2, 3, attention_axes=axes)
    model = seeded(keras.Model([x, mask], list(layer(x, x, attention_mask=mask, return_attention_scores=True))))
    assert_converts(keras, model, model, [random(2, 3, 4, 5), random(*shape) > -0.5])


def test_resizing_is_the_same_in_training(keras):
    x = keras.Input((4, 4, 1))
    model = keras.Model(x, keras.layers.Resizing(2, 3)(x, training=True))
    assert_converts(keras, model, model, random(2, 4, 4, 1))


def test_the_preprocessing_of_every_application(keras, tmp_path):
    x = keras.Input((4, 5, 3))
    families = [each for each in vars(keras.applications).values() if hasattr(each, "preprocess_input")]
    outputs = [each.preprocess_input(x * 1.0) for each in families]
    outputs += [keras.layers.Lambda(each.preprocess_input)(x) for each in families]
    model = keras.Model(x, outputs)
    model.save(tmp_path / "m.keras")
    assert_converts(keras, model, tmp_path / "m.keras", np.abs(random(2, 4, 5, 3)) * 100)


def test_the_layers_of_the_applications(keras, tmp_path):
    from keras.src.applications import convnext, inception_resnet_v2

    x = keras.Input((8, 8, 4))
    y = convnext.ConvNeXtBlock(4, drop_path_rate=0.2, name="block")(x)
    model = seeded(keras.Model(x, inception_resnet_v2.CustomScaleLayer(0.3)([x, y])))
    for name in ("m.keras", "m.h5"):
        model.save(tmp_path / name)
        assert_converts(keras, model, tmp_path / name, random(2, 8, 8, 4))
