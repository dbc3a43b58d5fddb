"""Layers whose meaning hangs on a type policy, or on a global setting that no file records. Keras is the judge."""

import numpy as np
import pytest

from camshaft.keras import to_torch
from support import random, refusal
from support.keras_files import run, run_torch

pytestmark = pytest.mark.full


def assert_gives(source, x, expected):
    for (y,) in (run(source, x), run_torch(to_torch(source, "keras"), x)):
        assert y.dtype == expected.dtype
        np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("data_format", "shape", "pools"),
    [
        ("channels_first", (3, 4, 5), False),
        ("channels_first", (3, 4, 3), True),
        ("channels_last", (4, 5, 3), False),
        ("channels_last", (3, 4, 3), True),
    ],
)
def test_a_scale_for_each_channel_follows_the_data_format(keras, tmp_path, data_format, shape, pools):
    keras.config.set_image_data_format(data_format)
    layers = [keras.layers.Rescaling([1, 10, 100], 0.5), *[keras.layers.MaxPooling2D(1)] * pools]
    model, x = keras.Sequential([keras.Input(shape), *layers]), random(2, *shape)
    expected = model.predict(x, verbose=0)
    assert_gives(model, x, expected)
    model.save(tmp_path / "m.keras")
    keras.config.set_image_data_format("channels_last")
    assert_gives(tmp_path / "m.keras", x, expected)


def test_a_file_that_does_not_show_its_data_format_is_refused(keras, tmp_path):
    keras.config.set_image_data_format("channels_first")
    model, x = keras.Sequential([keras.Input((3, 3, 3)), keras.layers.Rescaling([1, 10, 100])]), random(2, 3, 3, 3)
    model.save(tmp_path / "m.keras")
    assert_gives(tmp_path / "m.keras", x, model.predict(x, verbose=0))
    keras.config.set_image_data_format("channels_last")
    with refusal("Rescaling", "image_data_format"):
        run(tmp_path / "m.keras", x)


@pytest.mark.parametrize("dtype", ["int32", "int16"])
@pytest.mark.parametrize(
    "apply",
    [
        lambda layers, x, dtype: layers.Identity(dtype=dtype)(x),
        lambda layers, x, dtype: layers.Activation("linear", dtype=dtype)(x),
        lambda layers, x, dtype: layers.Flatten(dtype=dtype)(x),
        lambda layers, x, dtype: layers.Add(dtype=dtype)([x, x]),
        lambda layers, x, dtype: layers.Rescaling(0.3)(layers.Identity(dtype=dtype)(x)),
    ],
)
def test_a_layer_with_an_integer_type_casts_its_inputs(keras, apply, dtype):
    given, x = keras.Input((3, 4)), random(2, 3, 4) * 9
    model = keras.Model(given, apply(keras.layers, given, dtype))
    assert_gives(model, x, model.predict(x, verbose=0))


@pytest.mark.parametrize("kind", ["Rescaling", "ReLU"])
def test_integer_arithmetic_that_would_be_done_in_floats_is_refused(keras, kind):
    model = keras.Sequential([keras.Input((4,)), getattr(keras.layers, kind)(2.5, dtype="int32")])
    with refusal(kind, "int32"):
        run(model, random(2, 4))
