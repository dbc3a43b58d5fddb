"""Tiny models from both of PyTorch's exporters (see fixtures/make_exported.py): their layers, and their answers."""

from __future__ import annotations

import numpy as np
import onnxruntime
import pytest

import camshaft
from support import relative_error
from support.exported import MODELS, inputs_for, path_of

EXPORTERS = ["dynamo", "torchscript"]
ENCODER_LAYER = "attention matmul norm matmul matmul norm"
LAYERS = {
    "resnet": "conv pool" + " conv" * 7 + " reduce matmul",
    "mobilenet": "conv " * 10 + "reduce matmul",
    "vit": f"conv pointwise norm matmul {ENCODER_LAYER} matmul {ENCODER_LAYER} matmul",
    "bert": f"gather norm matmul pointwise {ENCODER_LAYER} matmul {ENCODER_LAYER}",
}


def worst_error(engine: camshaft.Engine, model: str, session: onnxruntime.InferenceSession) -> float:
    errors = []
    for batch in (1, 3):
        inputs = inputs_for(model, batch)
        (expected,) = session.run(None, inputs)
        (actual,) = engine.run(inputs).values()
        assert actual.dtype == expected.dtype
        errors.append(relative_error(actual, expected))
    return float(np.max(errors))


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("model", LAYERS)
def test_layers_are_fused_with_no_copies(model: str, exporter: str) -> None:
    # The reference takes no chains, so each fused layer is listed.
    engine = camshaft.build(path_of(model, exporter), device="reference", tune=False)
    assert " ".join(layer.kind for layer in engine.layers()) == LAYERS[model]
    assert all(layer.sources for layer in engine.layers())


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_slice_assignments_need_no_indices(exporter: str) -> None:
    engine = camshaft.build(path_of("edits", exporter), device="reference", tune=False)
    assert {layer.kind for layer in engine.layers()} == {"pointwise", "reformat"}


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("model", MODELS)
def test_agrees_with_onnx_runtime_with_each_pass_turned_off(model: str, exporter: str) -> None:
    path = path_of(model, exporter)
    session = onnxruntime.InferenceSession(path)
    names = camshaft.pass_names()
    for disabled in ([], *([name] for name in names), names):
        engine = camshaft.build(path, tune=False, disabled_passes=disabled)
        assert worst_error(engine, model, session) < 1e-5, disabled


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 3e-3), ("bf16", 3e-2)])
@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("model", LAYERS)
def test_narrow_precisions_stay_close(model: str, exporter: str, precision: str, tolerance: float) -> None:
    path = path_of(model, exporter)
    engine = camshaft.build(path, precision=precision, tune=False)
    assert 1e-5 < worst_error(engine, model, onnxruntime.InferenceSession(path)) < tolerance
