"""Keras, for the tests that it judges as they run."""

import os

import pytest


@pytest.fixture
def keras():
    os.environ.setdefault("KERAS_BACKEND", "torch")
    import keras

    keras.utils.set_random_seed(0)
    yield keras
    keras.config.set_image_data_format("channels_last")
