"""What the tests of Keras models share. fixtures/make_keras.py writes the files."""

import json
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import camshaft
from support import random
from support.keras_models import FIXTURES

FOLDER = Path(__file__).parents[1] / "fixtures" / "keras"
FILES = [f"{name}_{v}.{kind}" for name in FIXTURES if name != "custom" for v in (2, 3) for kind in ("keras", "h5")]
FILES += ["masked_lstm_3early.keras", "masked_lstm_3early.h5", "transformer_3early.keras", "transformer_3early.h5"]
_IN_BOTH_FORMATS = ("augmented_3early", "cells_2", "cells_3early")
FILES += [f"{stem}.{kind}" for stem in _IN_BOTH_FORMATS for kind in ("keras", "h5")]
FILES += ["augmented_2.h5", "augmented_3first.keras", "lookups_2.keras", "lookups_3.keras", "operators_2.h5"]
FILES += ["hashes_3.keras"]
CUSTOM = {
    "twice": lambda call, x: x * 2 + 1,
    "Gain": lambda call, x: x * call.network.constant(call.weights[0], "gain", trainable=True),
}


def recorded(file: str) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The inputs that Keras was given, and its outputs."""
    with np.load(FOLDER / f"{file.partition('.')[0]}.npz") as arrays:
        return tuple([arrays[name] for name in arrays if name[0] == side] for side in "xy")


def run(model: Any, *inputs: np.ndarray) -> list[np.ndarray]:
    engine = camshaft.build(model, tune=False)
    return list(engine.run({info.name: x for info, x in zip(engine.inputs, inputs, strict=True)}).values())


def run_torch(module: Any, *inputs: np.ndarray) -> list[np.ndarray]:
    import torch

    with torch.no_grad():
        outputs = module(*map(torch.tensor, inputs))
    return [y.numpy() for y in (outputs if isinstance(outputs, tuple) else [outputs])]


def layer_of(model: dict[str, Any], name: str) -> dict[str, Any]:
    return next(layer["config"] for layer in model["config"]["layers"] if layer["config"]["name"] == name)


def edited(path: Path, folder: Path, edit: Callable[[dict[str, Any]], object]) -> Path:
    """A copy of a .keras file with another configuration."""
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(folder / path.name, "w") as new:
        model = json.loads(old.read("config.json"))
        edit(model)
        for name in old.namelist():
            new.writestr(name, json.dumps(model) if name == "config.json" else old.read(name))
    return folder / path.name


def _sequential(path: Path, version: int, x: np.ndarray, *layers: tuple[str, dict[str, Any], list[Any]]) -> Path:
    """Writes layers, each a class, its fields and its weights, that take a batch like `x`."""
    entries = [{"class_name": kind, "config": config | {"name": kind, "trainable": True}} for kind, config, _ in layers]
    entries[0]["config"]["batch_input_shape"] = [None, *x.shape[1:]]
    model = json.dumps({"class_name": "Sequential", "config": {"layers": entries}})
    with h5py.File(path, "w") as file:
        file.attrs.update(model_config=model, keras_version=f"{version}.0.0", layer_names=[each[0] for each in layers])
        for kind, _, weights in layers:
            file.create_group(kind).attrs["weight_names"] = [str(i) for i in range(len(weights))]
            file[kind].update({str(i): np.float32(weight) for i, weight in enumerate(weights)})
    return path


def known_traps(folder: Path) -> Iterator[tuple[Path, np.ndarray, Any]]:
    """Small files that hand ports get wrong, each with an input and the right result."""
    conv = {"filters": 1, "strides": 2, "use_bias": False, "groups": 1}
    slope, ramp = {"activation": "hard_sigmoid"}, np.array([[-2.5, 1, 2.5]])
    same, doubled = conv | {"kernel_size": 3, "padding": "same"}, np.kron([[1, 2], [3, 4]], np.ones((2, 2)))
    cases = [
        (3, "Conv2D", same, [np.ones((3, 3, 1, 1))], np.arange(16).reshape(1, 4, 4, 1), [[45, 39], [66, 50]]),
        (3, "BatchNormalization", {"epsilon": 1e-3}, [[1], [0], [0], [1e-3]], np.ones((1, 1, 1, 1)), 22.3607),
        (2, "Activation", slope, [], ramp, [0, 0.7, 1]),
        (3, "Activation", slope, [], ramp, [1 / 12, 2 / 3, 11 / 12]),
        (
            2,
            "Conv2DTranspose",
            conv | {"kernel_size": 2},
            [np.ones((2, 2, 1, 1))],
            doubled[None, ::2, ::2, None],
            doubled,
        ),
    ]
    for index, (version, kind, config, weights, x, expected) in enumerate(cases):
        yield _sequential(folder / f"{index}.h5", version, x, (kind, config, weights)), np.float32(x), expected

    x, taps, rows = random(1, 128, 1), random(2, 1, 2, seed=1), random(254, 1, seed=2)
    layers = (
        ("Conv1D", {"filters": 2, "kernel_size": 2, "use_bias": False}, [taps]),
        ("Flatten", {}, []),
        ("Dense", {"units": 1, "use_bias": False}, [rows]),
    )
    steps = x[0, :-1] @ taps[0] + x[0, 1:] @ taps[1]
    yield (
        _sequential(folder / "flat.h5", 3, x, *layers),
        x,
        sum(steps[t, c] * rows[t * 2 + c, 0] for t, c in np.ndindex(127, 2)),
    )
