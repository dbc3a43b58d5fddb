"""What a front end gives a generator, and the files that models of any format come with."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from camshaft import _checks
from camshaft._core import Error
from camshaft._graph import Graph
from camshaft._value import Value
from camshaft.generation._step import Limits, SpecialTokens, Step

_USUAL_LENGTH = 2048
_LENGTH_KEYS = ("max_target_positions", "max_position_embeddings", "n_positions", "max_seq_len", "context_length")
# Settings of transformers' `generate` that change its tokens, with the values that do not.
_NOT_APPLIED = {
    "repetition_penalty": 1,
    "no_repeat_ngram_size": 0,
    "num_beams": 1,
    "min_length": 0,
    "min_new_tokens": 0,
    "bad_words_ids": None,
    "forced_bos_token_id": None,
}


@dataclass(frozen=True)
class Request:
    """The options of `Generator` that decide how a model is read."""

    max_length: int | None
    max_batch: int
    chunk: int
    example_inputs: Mapping[str, Any]
    log: Callable[[str, str], object]
    progress: Callable[[str], None]
    """Notes that a phase begins."""

    def limits(self, config: Mapping[str, Any]) -> Limits:
        known = next(
            (config[key] for key in _LENGTH_KEYS if isinstance(config.get(key), int) and config[key] > 0), None
        )
        length = self.max_length or min(known or _USUAL_LENGTH, _USUAL_LENGTH)
        return Limits(length, self.max_batch, min(self.chunk, length))

    def special_tokens(self, settings: Mapping[str, Any]) -> SpecialTokens:
        """From a generation config, laid over the model's."""

        def tokens(key: str) -> list[int]:
            given = settings.get(key)
            listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
            return [_checks.integer(f"each of the model's {key}", token, -1) for token in listed]

        unused = [key for key, usual in _NOT_APPLIED.items() if settings.get(key) not in (None, usual)]
        if unused:
            self.log(
                "warning", f"the model's generation config sets {', '.join(unused)}, which Camshaft does not apply"
            )
        return SpecialTokens(
            tokens("decoder_start_token_id") or tokens("bos_token_id"),
            tokens("eos_token_id"),
            tokens("suppress_tokens"),
            tokens("begin_suppress_tokens"),
        )


@dataclass
class Encoder:
    """Its outputs are the keys and values that the decoder attends to."""

    graph: Graph
    inputs: dict[str, Value]
    outputs: dict[str, Value]
    states_shape: tuple[int | str, ...]
    """That of its last hidden states."""

    @property
    def reads_tokens(self) -> bool:
        return "input_ids" in self.inputs


@dataclass
class Model:
    step: Step
    encoder: Encoder | None
    special: SpecialTokens
    text: dict[str, str] = field(default_factory=dict)
    """The metadata that `Text` reads."""
    files: list[Path] = field(default_factory=list)
    """Those that it was read from."""
    owners: list[object] = field(default_factory=list)
    """What holds the graphs' weights until they are built."""
    may_lack_causal_mask: bool = False


def usual_shape(name: str, config: Mapping[str, Any]) -> tuple[int, ...]:
    """That of an encoder's input, without the batch, by the fields that configs use for it."""
    vision = config.get("encoder") or config.get("vision_config") or config
    if name == "input_features" and {"num_mel_bins", "max_source_positions"} <= config.keys():
        return config["num_mel_bins"], 2 * config["max_source_positions"]
    if name == "pixel_values" and "image_size" in vision:
        sides = vision["image_size"]
        return vision.get("num_channels", 3), *([sides] * 2 if isinstance(sides, int) else sides)
    raise Error(
        f'the config does not give the shape of the encoder\'s "{name}". Pass example_inputs={{"{name}": array}}'
    )


def read_json(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    if not path.is_file():
        return {}
    try:
        content = json.loads(_checks.text_in(path.name, path))
    except (ValueError, RecursionError) as error:
        raise Error(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise Error(f"{path} must hold a JSON object")
    return content
