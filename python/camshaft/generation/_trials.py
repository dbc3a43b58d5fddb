"""A left-padded decoder's interface does not show what it assumes, so a few tokens are tried in several ways."""

from typing import Any

import numpy as np

from camshaft import _core
from camshaft._engine import Engine
from camshaft.generation._model import Model, Request

_PROMPT = [3, 2, 1]


def _agree(logits: Any, expected: Any, precision: str) -> bool:
    tolerance = 1e-4 if precision == "fp32" else 1e-2
    return bool(np.linalg.norm(logits - expected) <= tolerance * np.linalg.norm(expected - expected.mean()))


def _first_logits(generator: _core.Generator, prompts: list[list[int]]) -> Any:
    encoder = generator.encoder()
    rows = [] if encoder is None else encoder.inputs()
    inputs = {name: np.ones((len(prompts), *shape[1:]), np.float32) for name, _, shape in rows}
    return generator.logits([prompt[: generator.max_length()] for prompt in prompts], inputs)[0]


def _logits_after_padding(decoder: Engine, padding: int, chunk: int) -> Any:
    """The padding is put straight into the caches, since reading a long prompt could take minutes."""
    state = decoder.state()
    for cache in decoder.state_tensors:
        if cache.growing_axis is not None:
            shape = [1, *cache.shape[1:]]
            shape[cache.growing_axis] = padding
            state[cache.name] = np.zeros(shape, np.int64 if cache.dtype == "int64" else np.float32)
    greedy = {name: np.zeros(1, np.int64) for name in ("top_k", "seeds")}
    greedy |= {"temperature": np.zeros(1, np.float32), "top_p": np.ones(1, np.float32)}
    for first in range(0, len(_PROMPT), chunk):
        tokens = np.array([_PROMPT[first : first + chunk]], np.int32)
        outputs = decoder.run(greedy | {"tokens": tokens, "counts": np.array([tokens.size], np.int32)}, state=state)
    return outputs["logits"]


def _ignores_long_padding(generator: _core.Generator, chunk: int) -> bool:
    """An effect may start late, or at the edges of blocks. So the prompt lies last, and then across a power of two."""
    decoder = Engine(generator.decoder(), None)
    longest = generator.max_length() - len(_PROMPT)
    if longest < 1:
        return True
    expected = _logits_after_padding(decoder, 0, chunk)
    paddings = {longest, 2 ** ((longest + 1).bit_length() - 1) - 1}
    return all(_agree(_logits_after_padding(decoder, each, chunk), expected, decoder.precision) for each in paddings)


def with_safe_settings(
    model: Model, generator: _core.Generator, metadata: dict[str, str], request: Request
) -> _core.Generator:
    """The generator, or a slower one of the same engines, if its way of reading prompts would change their results."""
    if not model.step.pads_left or (model.encoder is not None and model.encoder.reads_tokens):
        return generator
    decoder, encoder = generator.decoder(), generator.encoder()
    one_by_one = {"generator.chunk": "1"}
    expected = _first_logits(_core.Generator(decoder, encoder, metadata | one_by_one), [_PROMPT])

    def agrees(prompts: list[list[int]]) -> bool:
        return _agree(_first_logits(generator, prompts), expected, decoder.precision())

    if model.may_lack_causal_mask and not agrees([_PROMPT]):
        request.log("info", "the decoder was exported for one token at a time, so it reads prompts that way")
        metadata |= one_by_one
        generator = _core.Generator(decoder, encoder, metadata)
    chunk = int(metadata["generator.chunk"])
    if generator.max_batch() > 1 and not (agrees([_PROMPT, _PROMPT * 3]) and _ignores_long_padding(generator, chunk)):
        request.log("info", "padding would move this model's positions, so only prompts of one length run together")
        generator = _core.Generator(decoder, encoder, metadata | {"generator.needs_equal_lengths": "1"})
    return generator
