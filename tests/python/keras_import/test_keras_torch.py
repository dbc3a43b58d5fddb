"""The same files as PyTorch modules, and their losses."""

import runpy

import numpy as np
import pytest

from camshaft import keras
from support import python, relative_error
from support.keras_files import CUSTOM, FILES, FOLDER, edited, known_traps, layer_of, recorded, run_torch

pytestmark = pytest.mark.full

IMAGES = {"classifier": (True, False), "unet": (True, True), "signals": (True, False)}
IMAGES |= {"augmented": (True, True), "cells": (True, False)}
# Some of their outputs are put together from pieces, and so keep Keras's layout.
PARTLY_IMAGES = ("operators", "augmented_3")
# The installed Keras judges these. It cannot load the rest, or would read their masks otherwise.
JUDGED_BY_KERAS = ("classifier_3", "unet_3", "masked_lstm_3.", "transformer_3.", "nested_3", "signals_3")
JUDGED_BY_KERAS += ("cells_3",)


def laid_out(file, layout):
    """The recorded inputs and outputs, as a module of this layout takes and gives them."""
    moved = IMAGES.get(file.rpartition("_")[0], (False, False)) if layout == "torch" else (False, False)
    return (
        [np.moveaxis(a, -1, 1) if move else a for a in side] for side, move in zip(recorded(file), moved, strict=True)
    )


@pytest.mark.parametrize(
    ("file", "layout"),
    [(file, "keras") for file in (*FILES, "custom_3.keras")]
    + [(file, "torch") for file in (*FILES, "custom_3.keras") if not file.startswith(PARTLY_IMAGES)],
)
def test_a_module_agrees_with_keras(file, layout):
    inputs, expected = laid_out(file, layout)
    module = keras.to_torch(FOLDER / file, layout, converters=CUSTOM)
    assert not module.training
    for actual, wanted in zip(run_torch(module, *inputs), expected, strict=True):
        assert relative_error(actual, wanted) < 1e-5


@pytest.mark.parametrize("file", FILES)
def test_every_layer_is_compared(file):
    report = keras.Port(FOLDER / file).compare(size=8)
    if file not in ("nested_3.h5", "cells_3early.h5"):  # Keras cannot read back all that it has written.
        assert report.judge == ("Keras" if file.startswith(JUDGED_BY_KERAS) else "Camshaft's reference")
    assert report.first_beyond(1e-5) is None
    assert any(row.kind != "output" for row in report.layers)


@pytest.mark.parametrize("layout", ["keras", "torch"])
@pytest.mark.parametrize("file", [file for file in FILES if file.startswith(("classifier", "unet"))])
def test_the_loss_is_what_keras_computed(file, layout):
    import torch

    (x,), _ = laid_out(file, layout)
    module, stored = keras.to_torch(FOLDER / file, layout), np.load(FOLDER / f"{file.partition('.')[0]}.npz")
    logits = module(torch.tensor(x), logits=True)
    other_form = stored["target"].argmax(1) if file.startswith("classifier") else stored["target"][..., 0]
    for target in (stored["target"], other_form):
        assert module.loss(logits, target).item() == pytest.approx(stored["loss"], rel=1e-5)
    module.loss(logits, stored["target"]).backward()
    assert all(parameter.grad is not None for parameter in module.parameters())


def test_shared_layers_are_converted_once_and_frozen_ones_stay_so():
    parameters = list(keras.to_torch(FOLDER / "nested_2.h5").parameters())
    assert [parameter.requires_grad for parameter in parameters] == [False] * 2 + [True] * 6


@pytest.mark.parametrize("layout", ["keras", "torch"])
def test_known_ports_that_went_wrong_elsewhere(tmp_path, layout):
    for path, x, expected in known_traps(tmp_path):
        actual = run_torch(keras.to_torch(path, layout), np.moveaxis(x, -1, 1) if layout == "torch" else x)[0]
        np.testing.assert_allclose(actual.squeeze(), expected, rtol=1e-4, atol=1e-6)


def test_awkward_names_run(tmp_path):
    def rename(model):
        for old, new in {"conv": "forward", "norm": "'\n", "drop": "torch", "flat": "None", "image": "logits"}.items():
            layer_of(model, old)["name"] = new

    inputs, (expected,) = recorded("classifier_3")
    module = keras.to_torch(edited(FOLDER / "classifier_3.keras", tmp_path, rename), "keras")
    assert relative_error(run_torch(module, *inputs)[0], expected) < 1e-5


def test_the_command_proves_its_result_or_writes_nothing(tmp_path):
    command = ("-m", "camshaft", "convert", FOLDER / "unet_2.h5", "--to", "torch", "-o", tmp_path / "port")
    assert "nothing was written" in python(*command, "--tolerance", "0", status=1).stderr
    assert not (tmp_path / "port").exists()
    rows = [" ".join(line.split()) for line in python(*command).stdout.splitlines()]
    assert any(row.startswith("mask Conv2D [2, 32, 32, 3] [2, 3, 32, 32]") for row in rows)
    inputs, (expected,) = laid_out("unet_2.h5", "torch")
    module = runpy.run_path(str(tmp_path / "port/model.py"))["load"]()
    assert relative_error(run_torch(module, *inputs)[0], expected) < 1e-5
