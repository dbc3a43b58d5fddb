"""Pretrained models through sentence-transformers and Optimum, with each provider. Optimum needs an older transformers
than the other tests do, so test_onnxruntime.py runs this in a process of its own."""

# ruff: noqa: E402
import sys

# Optimum imports these if it finds them, and they need the newer transformers' companions.
sys.modules["diffusers"] = sys.modules["timm"] = None

import numpy as np
import onnxruntime
from optimum.onnxruntime import ORTModelForFeatureExtraction
from sentence_transformers import SentenceTransformer
from transformers import AutoTokenizer

import camshaft.ort

MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCES = ["A cat sleeps on the sill.", "The engine idles.", "Valves open as the camshaft turns, twice a cycle.", ""]


def settings(provider):
    """With the fallback off, a session cannot open unless the provider takes every node."""
    options = onnxruntime.SessionOptions()
    if provider == camshaft.ort.PROVIDER:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return {"provider": provider, "session_options": options}


def embeddings(provider):
    model = SentenceTransformer(
        MODEL, backend="onnx", device="cpu", model_kwargs=settings(provider) | {"file_name": "onnx/model.onnx"}
    )
    assert model[0].auto_model.providers[0] == provider
    return model.encode(SENTENCES, batch_size=3)


def hidden_states(provider):
    model = ORTModelForFeatureExtraction.from_pretrained(
        MODEL, subfolder="onnx", file_name="model.onnx", **settings(provider)
    )
    assert model.providers[0] == provider
    tokens = AutoTokenizer.from_pretrained(MODEL)(SENTENCES, padding=True, return_tensors="np")
    return model(**tokens).last_hidden_state


if __name__ == "__main__":
    camshaft.ort.register()
    for run in embeddings, hidden_states:
        ours, theirs = run(camshaft.ort.PROVIDER), run("CPUExecutionProvider")
        assert np.abs(theirs).max() > 0.1
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max())
