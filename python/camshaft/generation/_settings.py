"""The options of one generation, checked and put in the form that the extension reads."""

import secrets
import struct
from collections.abc import Iterable
from numbers import Real
from typing import Any, TypedDict

from camshaft import _checks


class GenerateOptions(TypedDict, total=False):
    """`Generator.generate` describes them."""

    max_new_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    seed: int | None
    stop_tokens: Iterable[int] | None


class Settings:
    """`python/bindings/generator.cpp` reads these attributes by name."""

    def __init__(self, options: GenerateOptions) -> None:
        known = GenerateOptions.__annotations__
        if unknown := [name for name in options if name not in known]:
            raise TypeError(f"generation has no option {unknown[0]!r}. It has {', '.join(known)}, chat and inputs")
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        asks_to_sample = not given.keys().isdisjoint({"top_k", "top_p", "seed"})
        count, stops = given.get("max_new_tokens"), given.get("stop_tokens")
        self.max_new_tokens = None if count is None else _checks.integer("max_new_tokens", count)
        self.temperature = _number("temperature", given.get("temperature", float(asks_to_sample)))
        self.top_k = _checks.integer("top_k", given.get("top_k", 0))
        self.top_p = _number("top_p", given.get("top_p", 1))
        self.seed = _checks.integer("seed", given.get("seed", secrets.randbits(64)), 0, 2**64 - 1)
        self.stop_tokens = None if stops is None else token_ids("stop_tokens", stops)


def _number(what: str, value: object) -> float:
    if not isinstance(value, Real):
        _checks.refuse(what, "a number", value)
    return float(value)


def token_ids(what: str, given: Any) -> list[int]:
    tokens = _checks.items(what, given.tolist() if hasattr(given, "tolist") else given)
    layout = f"{len(tokens)}q"
    try:  # Checking a long prompt's tokens one by one would keep a GPU waiting.
        return list(struct.unpack(layout, struct.pack(layout, *tokens)))
    except (struct.error, TypeError):
        return [_checks.integer(f"each token in {what}", token, -(2**63)) for token in tokens]
