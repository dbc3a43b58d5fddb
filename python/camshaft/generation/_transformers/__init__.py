"""Reads a transformers model through the PyTorch front end. Nothing here knows an architecture."""

from pathlib import Path
from typing import Any

from camshaft._core import Error
from camshaft.generation._model import Model, Request
from camshaft.generation._transformers import loading
from camshaft.generation._transformers.decoder import add_decoder
from camshaft.generation._transformers.encoder import trace_encoder
from camshaft.generation._transformers.tracing import prepared


def _caches_keys(layer_type: str) -> bool:
    return not any(word in layer_type for word in ("linear", "conv", "mamba", "hybrid", "recurrent"))


def read_model(source: Any, request: Request) -> Model:
    """`source` is a name, a folder or a model."""
    is_named = isinstance(source, str | Path)
    if is_named:
        request.progress("download")
    model = loading.load_model(source) if is_named else source
    if not loading.can_generate(model):
        raise Error(
            f"the model must be a name, a path or a transformers model that generates, got {type(model).__name__}"
        )
    config = model.config.get_text_config(decoder=True).to_dict() | model.config.to_dict()
    layer_types = getattr(model.config.get_text_config(decoder=True), "layer_types", None) or ()
    others = sorted(kind for kind in set(layer_types) if not _caches_keys(kind))
    if others or getattr(model, "_is_stateful", False):
        raise Error(
            f"{type(model).__name__} has {' and '.join(others) or 'recurrent'} layers, and a generator keeps no state "
            "but keys and values. Such a model can be built with state=, and run in a loop"
        )
    settings = {key: value for key, value in model.generation_config.to_dict().items() if value is not None}
    special = request.special_tokens(config | settings)
    limits = request.limits(config)
    request.progress("trace")
    with prepared(model, limits) as weights:
        encoder = trace_encoder(model, weights, request, limits) if model.config.is_encoder_decoder else None
        step, logits = add_decoder(model, weights, encoder, request, limits)
    step.finish(logits, special)
    text = loading.load_text(source) if is_named else {}
    files = list(Path(source).iterdir()) if is_named and Path(source).is_dir() else []
    return Model(step, encoder, special, text, [file for file in files if file.suffix != ".plan"])
