"""A decoder's step."""

import contextlib
import inspect
from typing import Any
from unittest import mock

from torch import Tensor
from transformers.cache_utils import EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from camshaft._core import Error
from camshaft._value import Value
from camshaft.generation._model import Encoder, Request
from camshaft.generation._step import Limits, Step
from camshaft.generation._transformers import attention
from camshaft.generation._transformers.tracing import ModelBuilder, Weights, add_call, cache_parameter, configs_of


def _add_step(
    model: Any, weights: Weights, encoder: Encoder | None, limits: Limits, pads_left: bool
) -> tuple[Step, Value]:
    g = ModelBuilder(weights)
    step = g.step = Step(g, limits, pads_left, reads_source=encoder is not None and encoder.reads_tokens)
    parameters = inspect.signature(model.forward).parameters
    own = "decoder_" if encoder else ""
    arguments = {f"{own}input_ids": step.ids}
    if f"{own}position_ids" in parameters:
        arguments[f"{own}position_ids"] = step.positions
    elif not pads_left:
        raise Error("it takes no positions")
    if pads_left:
        arguments[f"{own}attention_mask"] = step.mask
    if step.encoder_mask is not None:
        arguments["attention_mask"] = step.encoder_mask
    encoded = (
        {name: step.from_encoder(name, x.dtype, x.shape) for name, x in encoder.outputs.items()} if encoder else {}
    )
    states = {"states": step.stand_in(encoder.states_shape)} if encoder else {}

    def call(tensors: dict[str, Tensor]) -> list[Tensor]:
        given: dict[str, Any] = {name: tensors[name] for name in arguments}
        length = given[f"{own}attention_mask"].shape[1] if pads_left else limits.max_length
        cache = attention.traced_cache(length - given[f"{own}input_ids"].shape[1] if pads_left else None, length)
        if encoder:
            cache = EncoderDecoderCache(cache, attention.filled_cache([tensors[name] for name in encoded]))
            given["encoder_outputs"] = BaseModelOutput(tensors["states"])
        if "logits_to_keep" in parameters:
            given["logits_to_keep"] = 1
        return [model(**given, **{cache_parameter(model): cache}, use_cache=True, return_dict=True).logits[:, -1]]

    (logits,) = add_call(g, model, call, arguments | encoded | states, unread="states")
    if not any(name.startswith("keys.") for name in step.state):
        raise Error(f"{type(model).__name__} keeps no keys and values in its cache, and other state is not supported")
    return step, logits


def add_decoder(
    model: Any, weights: Weights, encoder: Encoder | None, request: Request, limits: Limits
) -> tuple[Step, Value]:
    """Gives the last column's logits. It prefers Camshaft's own attention, over a length for each sequence."""
    with contextlib.ExitStack() as patches:
        for config in configs_of(model):
            patches.enter_context(mock.patch.object(config, "_attn_implementation_internal", attention.NAME))
        try:
            return _add_step(model, weights, encoder, limits, pads_left=False)
        except Error as error:
            request.log(
                "info", f"the model is traced with its own attention and masks, and padded on the left: {error}"
            )
    return _add_step(model, weights, encoder, limits, pads_left=True)
