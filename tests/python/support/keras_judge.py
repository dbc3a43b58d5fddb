"""Compares small models with what Keras itself computes."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from camshaft.keras import to_torch
from support.keras_files import run, run_torch
from support.keras_models import seeded


def flat(structure: Any) -> list[Any]:
    if isinstance(structure, dict):
        structure = [structure[key] for key in sorted(structure)]
    return [x for item in structure for x in flat(item)] if isinstance(structure, list | tuple) else [structure]


def predicted(keras: Any, model: Any, x: Any) -> list[np.ndarray]:
    """As `predict`, but for results that have no batch axis too."""
    import torch

    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [keras.ops.convert_to_numpy(y) for y in flat(model(x, training=False))]


def assert_matches(actual: list[np.ndarray], expected: list[np.ndarray], tolerance: float = 2e-5) -> None:
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        found, wanted = ((y.shape, y.dtype.kind) for y in (ours, theirs))
        assert found == wanted, f"output {index} is {found}, and not {wanted}"
        scale = np.abs(theirs[np.isfinite(theirs)].astype(float)).max(initial=1e-3)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, err_msg=f"output {index}")


def assert_converts(keras: Any, model: Any, source: Any, x: Any, tolerance: float = 2e-5) -> None:
    """Both as an engine and as a PyTorch module."""
    expected = predicted(keras, model, x)
    assert_matches(run(source, *flat(x)), expected, tolerance)
    assert_matches(run_torch(to_torch(source, "keras"), *flat(x)), expected, tolerance)


def functional(keras: Any, case: Callable[..., Any], shape: tuple[Any, ...], dtype: str = "float32") -> Any:
    x = keras.Input(shape, dtype=dtype)
    return seeded(keras.Model(x, flat(case(keras, x))))


def traced(keras: Any, function: Callable[..., Any]) -> Any:
    class Traced(keras.Model):
        def call(self, x):
            return function(x)

    return Traced()
