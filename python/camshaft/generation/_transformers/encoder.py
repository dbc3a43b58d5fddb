"""The encoder of an encoder-decoder model, with the projections that give the decoder its keys and values."""

from typing import Any

import numpy as np
from torch import Tensor
from transformers.cache_utils import DynamicCache, EncoderDecoderCache

from camshaft.generation._model import Encoder, Request, usual_shape
from camshaft.generation._step import Limits, declare_sizes
from camshaft.generation._transformers.tracing import ModelBuilder, Weights, add_call, cache_parameter


def trace_encoder(model: Any, weights: Weights, request: Request, limits: Limits) -> Encoder:
    g = ModelBuilder(weights)
    declare_sizes(g, limits)
    main = model.main_input_name
    if main == "input_ids":
        inputs = {name: g.input(name, "int64", [limits.batch, "source"]) for name in ("input_ids", "attention_mask")}
    else:
        example = request.example_inputs.get(main)
        shape = usual_shape(main, model.config.to_dict()) if example is None else np.shape(example)[1:]
        inputs = {main: g.input(main, "float32", [limits.batch, *shape])}

    def call(tensors: dict[str, Tensor]) -> list[Tensor]:
        encoded = model.get_encoder()(**tensors)
        # One token makes the decoder fill its cache. The rest of what it does is never used.
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        token = encoded[0].new_zeros((encoded[0].shape[0], 1)).long()
        model(encoder_outputs=encoded, decoder_input_ids=token, use_cache=True, **{cache_parameter(model): cache})
        return [encoded[0], *(x for layer in cache.cross_attention_cache.layers for x in (layer.keys, layer.values))]

    states, *cached = add_call(g, model, call, inputs)
    outputs = {f"encoder_{'values' if i % 2 else 'keys'}.{i // 2}": x for i, x in enumerate(cached)}
    return Encoder(g, inputs, outputs, states.shape)
