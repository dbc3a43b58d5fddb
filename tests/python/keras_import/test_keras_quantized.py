"""Models that Keras has quantised."""

import numpy as np
import pytest

import camshaft
from support import random, refusal
from support.keras_judge import assert_converts
from support.keras_models import seeded

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore:.*were skipped")]

TOKENS = np.int32([[1, 0, 6], [3, 3, 2]])
MODES = {
    "int8": lambda q: q.Int8QuantizationConfig(),
    "int8_weights": lambda q: q.Int8QuantizationConfig(activation_quantizer=None),
    "int4_groups": lambda q: q.Int4QuantizationConfig(block_size=4),
    "int4_columns": lambda q: q.Int4QuantizationConfig(None, q.AbsMaxQuantizer(value_range=(-7, 7)), block_size=None),
    "float8": lambda q: q.Float8QuantizationConfig(),
    "ternary": lambda q: q.TernaryQuantizationConfig(),
}


def quantised(keras, model, mode):
    seeded(model).quantize(config=MODES[mode](keras.quantizers), verbose=False)
    for weight in model.weights:
        if mode == "float8" and weight.name.endswith("_scale"):
            weight.assign(np.float32(0.004))
    return model


@pytest.mark.parametrize("mode", MODES)
def test_each_layer_in_each_mode(keras, mode, tmp_path):
    layers, tokens = keras.layers, keras.Input((3,), dtype="int32")
    x = layers.Dense(7, activation="tanh")(layers.Embedding(7, 9)(tokens))
    heads = layers.EinsumDense("abc,cde->abed", (None, 3, 2), bias_axes="d")(x)
    outputs = [
        layers.EinsumDense("abcd,cde->abe", (None, 5))(heads),
        layers.EinsumDense("...c,dc->...d", 3, bias_axes="d")(x),
        layers.TernaryDense(6, use_bias=False)(x),
    ]
    for is_tied in True, False:
        table = layers.ReversibleEmbedding(7, 7, tie_weights=is_tied)
        outputs.append(table(table(tokens) + x, reverse=True))
    model = quantised(keras, keras.Model(tokens, outputs), mode)
    model.save(tmp_path / "m.keras")
    for source in model, tmp_path / "m.keras":
        assert_converts(keras, model, source, TOKENS)


def test_the_older_format(keras, tmp_path):
    model = quantised(keras, keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)]), "int8")
    model.save(tmp_path / "m.h5")
    assert_converts(keras, model, tmp_path / "m.h5", random(2, 4))


def test_an_adapter_must_be_merged_by_saving(keras, tmp_path):
    model = quantised(keras, keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)]), "int8")
    model.layers[0].enable_lora(2)
    with refusal("adapter", "pass the file"):
        camshaft.build(model)
    model.save(tmp_path / "m.keras")
    assert_converts(keras, keras.saving.load_model(tmp_path / "m.keras"), tmp_path / "m.keras", random(2, 4))


@pytest.mark.parametrize("mode", ["int8", "int4_groups", "float8"])
def test_attention_whose_parts_are_quantised(keras, mode, tmp_path):
    x = keras.Input((3, 6))
    outputs = [keras.layers.MultiHeadAttention(2, 4)(x, x), keras.layers.GroupQueryAttention(3, 4, 2)(x, x)]
    model = quantised(keras, keras.Model(x, outputs), mode)
    assert_converts(keras, model, model, random(2, 3, 6))
    model.save(tmp_path / "m.keras")  # Keras cannot load it either.
    with refusal("Attention", "weight"):
        camshaft.build(tmp_path / "m.keras")


@pytest.mark.parametrize(("mode", "bits"), [("GPTQ", 2), ("GPTQ", 3), ("GPTQ", 4), ("AWQ", 4)])
def test_calibrated_weights(keras, mode, bits, tmp_path):
    layers, tokens = keras.layers, keras.Input((3,), dtype="int32")
    table = layers.Embedding(7, 8)
    block = keras.Sequential([layers.Dense(8), layers.EinsumDense("abc,dce->abde", (None, 2, 3), bias_axes="e")])
    model = seeded(keras.Model(tokens, block(table(tokens))))
    settings = {"activation_order": True} if mode == "GPTQ" else {}
    config = getattr(keras.quantizers, f"{mode}Config")(
        dataset=[TOKENS, TOKENS[:, ::-1]],
        tokenizer=lambda x: x,
        weight_bits=bits,
        group_size=4,
        num_samples=4,
        sequence_length=3,
        quantization_layer_structure={"pre_block_layers": [table], "sequential_blocks": [block]},
        **settings,
    )
    model.quantize(config=config, verbose=False)
    assert all(layer.quantization_mode == mode.lower() for layer in block.layers)
    model.save(tmp_path / "m.keras")
    for source in model, tmp_path / "m.keras":
        assert_converts(keras, model, source, TOKENS)
