"""`Generator`."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from camshaft import _checks, _core, _output
from camshaft._core import Error
from camshaft._engine import Arrays, Engine
from camshaft._options import LogCallback, ProgressCallback, load_options
from camshaft.generation import _building
from camshaft.generation._settings import GenerateOptions, Settings, token_ids
from camshaft.generation._text import Text

_MOST_LENGTH, _MOST_BATCH, _USUAL_BATCH = 2**24, 4096, 8


def _is_one_prompt(given: Any) -> bool:
    if isinstance(given, str):
        return True
    items = _checks.items("prompts", given)
    return bool(items) and (
        isinstance(items[0], Mapping) or getattr(items[0], "ndim", None) == 0 or isinstance(items[0], int)
    )


class Generator:
    """Generates tokens or text with a decoder, or with an encoder and a decoder. Threads can share it.

    A prompt is text, a list of token ids, or a chat: a list of {"role": ..., "content": ...}. Text and chats give text,
    and ids give ids. Prompts go to the encoder if that reads tokens, and otherwise to the decoder.
    """

    def __init__(
        self,
        model: _checks.Path | Any,
        *,
        device: str = "auto",
        precision: str | None = None,
        weight_precision: str | None = None,
        max_length: int | None = None,
        max_batch: int | None = None,
        tokenizer: _checks.Path | None = None,
        example_inputs: Mapping[str, Any] | None = None,
        tune: bool = True,
        threads: int | None = None,
        disabled_passes: Iterable[str] = (),
        cache_dir: _checks.Path | None = None,
        allow_fallback: bool = True,
        log: LogCallback | None = None,
        progress: ProgressCallback | None = None,
    ) -> None:
        """Builds a model, or loads a plan. The options that are not listed here are those of `build`.

        Args:
            model: A Hugging Face name or folder, a transformers model, a decoder's ONNX file or folder, or a plan.
            precision: By default "fp32".
            max_length: The most tokens in a prompt and what follows it. By default the model's, up to 2,048.
            max_batch: The most prompts that run together, by default 8. More take turns.
            tokenizer: A tokenizer.json or its folder, in place of the model's own.
            example_inputs: Arrays like the encoder's inputs, by name, where the config does not give their shapes.
        """
        options = load_options(device, threads, tune, None, cache_dir, allow_fallback, log, progress)
        options.disabled_passes = [
            _checks.string("each disabled pass", name) for name in _checks.items("disabled_passes", disabled_passes)
        ]
        self._files: list[Path] = []
        if _building.is_plan(model):
            asked = (precision, weight_precision, max_length, max_batch, tokenizer, example_inputs)
            if any(each is not None for each in asked) or options.disabled_passes:
                raise Error(f"{model} is a plan, whose precision and sizes are fixed; build its model again instead")
            self._native = _core.load_generator(_checks.path("model", model), options)
        else:
            options.precision = _checks.string("precision", precision or "fp32")
            if weight_precision is not None:
                options.weight_precision = _checks.string("weight_precision", weight_precision)
            self._native, self._files = _building.build_generator(
                model,
                options,
                None if max_length is None else _checks.integer("max_length", max_length, 2, _MOST_LENGTH),
                _USUAL_BATCH if max_batch is None else _checks.integer("max_batch", max_batch, 1, _MOST_BATCH),
                tokenizer,
                _checks.by_name("example_inputs", example_inputs or {}),
            )
        self._threads = threads
        self._text = Text(self._native.metadata)
        encoder = self.encoder
        self._continues = encoder is None or all(each.name != "input_ids" for each in encoder.inputs)
        """Whether the new tokens follow the prompt."""

    def generate(
        self, prompts: Any, *, chat: bool = False, inputs: Arrays | None = None, **options: Unpack[GenerateOptions]
    ) -> Any:
        """What follows each of a list of prompts, or what follows one. Ids include the stop token that ended them.

        Args:
            max_new_tokens: By default it goes on until a stop token or `max_length`.
            temperature: 0 always takes the likeliest token. That is the default, unless `top_k`, `top_p` or `seed` is
                given, which make it 1.
            top_k: Draws from only so many of the likeliest tokens.
            top_p: Draws from only the fewest likeliest tokens whose probabilities come to this.
            seed: The same seed and prompts give the same tokens.
            stop_tokens: In place of the model's own. An empty list never stops early.
            chat: Takes text as a user's message, and puts it in the model's chat template.
            inputs: An encoder's other inputs, each with a row for each prompt.
        """
        settings = Settings(options)
        is_one, encoded = self._prompts(prompts, chat)
        drawn = self._native.generate([ids for ids, _ in encoded], settings, _arrays(inputs))
        results = [
            self._text.decode(ids if self._continues else [], new) if is_text else new
            for (ids, is_text), new in zip(encoded, drawn, strict=True)
        ]
        return results[0] if is_one else results

    def stream(
        self, prompt: Any, *, chat: bool = False, inputs: Arrays | None = None, **options: Unpack[GenerateOptions]
    ) -> Iterator[Any]:
        """What `generate` gives for one prompt, as it comes: pieces of text, or ids. Dropping it ends the work."""
        settings = Settings(options)
        ids, is_text = self._prompt(prompt, chat)
        generation = self._native.start([ids], settings, _arrays(inputs))
        tokens = (drawn[0] for drawn in iter(generation.next, []))
        return self._text.pieces(ids if self._continues else [], tokens) if is_text else tokens

    def logits(self, prompts: Any, *, chat: bool = False, inputs: Arrays | None = None) -> NDArray[np.float32]:
        """The scores of the token after each prompt, as [prompts, vocabulary], or as [vocabulary] for one."""
        is_one, encoded = self._prompts(prompts, chat)
        scores: NDArray[np.float32] = self._native.logits([ids for ids, _ in encoded], _arrays(inputs))
        return scores[0] if is_one else scores

    def save(self, path: _checks.Path) -> None:
        """Writes the plan, with the tokenizer in it. The file appears whole or not at all."""
        encoded = _checks.path("path", path)
        _output.require_separate([path], self._files)
        self._native.save(encoded)

    @property
    def max_length(self) -> int:
        return self._native.max_length()

    @property
    def max_batch(self) -> int:
        return self._native.max_batch()

    @property
    def stop_tokens(self) -> list[int]:
        return self._native.stop_tokens()

    @property
    def tokenizer(self) -> Any:
        """A `tokenizers.Tokenizer`."""
        return self._text.tokenizer

    @property
    def decoder(self) -> Engine:
        """For its layers and sizes. Its first profile is a step of one sequence, and its last reads prompts."""
        return Engine(self._native.decoder(), self._threads)

    @property
    def encoder(self) -> Engine | None:
        native = self._native.encoder()
        return None if native is None else Engine(native, self._threads)

    def __repr__(self) -> str:
        return f"<camshaft.Generator of {self.max_length} tokens, {self.decoder.precision} on {self.decoder.device.id}>"

    def _prompts(self, given: Any, chat: bool) -> tuple[bool, list[tuple[list[int], bool]]]:
        """Whether it is one prompt and not a list, and what `_prompt` makes of each."""
        listed = given if isinstance(given, str) else _checks.items("prompts", given)
        is_one = _is_one_prompt(listed)
        return is_one, [self._prompt(each, chat) for each in ([listed] if is_one else listed)]

    def _prompt(self, given: Any, chat: bool) -> tuple[list[int], bool]:
        """Its tokens, and whether it was text."""
        if isinstance(given, str) and chat:
            given = [{"role": "user", "content": given}]
        if isinstance(given, str):
            # A tokenizer's own special tokens would end the start of a transcript or caption.
            return self._text.encode(given, not (self._continues and self._native.encoder())), True
        if isinstance(given, list | tuple) and given and all(isinstance(each, Mapping) for each in given):
            return self._text.encode_chat(given), True
        if chat:
            _checks.refuse("a chat", "text, or a list of messages", given)
        return token_ids("a prompt", given), False


def _arrays(inputs: Arrays | None) -> dict[str, Any]:
    """The core takes them from the host, where it splits them into batches."""
    given = _checks.by_name("inputs", {} if inputs is None else inputs)
    return {name: array.cpu() if hasattr(array, "cpu") else array for name, array in given.items()}
