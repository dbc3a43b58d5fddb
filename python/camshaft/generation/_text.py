"""Text to tokens and back, with a model's own tokenizer and chat template."""

import datetime
import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from camshaft import _checks, _output
from camshaft._core import Error
from camshaft.generation._model import read_json

_EXTRA = '"camshaft[generate]"'
_CONTEXT = 8
"""So many of a prompt's tokens decide how the next is spelled, such as whether it keeps a leading space."""


def text_metadata(tokenizer: str, template: Any, settings: Mapping[str, Any]) -> dict[str, str]:
    """What a plan keeps. `settings` names the special tokens that a template may use."""
    if isinstance(template, list):
        template = {each.get("name"): each.get("template") for each in template if isinstance(each, dict)}
    if isinstance(template, dict):
        template = template.get("default")
    contents = {key: each.get("content") if isinstance(each, dict) else each for key, each in settings.items()}
    names = {key: each for key, each in contents.items() if key.endswith("_token") and isinstance(each, str)}
    chat = {"chat_template": template, "chat_variables": json.dumps(names)} if isinstance(template, str) else {}
    return {"tokenizer": tokenizer} | chat


def text_files(path: Path) -> dict[str, str]:
    """The same, from a tokenizer.json or its folder."""
    file = path / "tokenizer.json" if path.is_dir() else path
    settings = read_json(file.with_name("special_tokens_map.json")) | read_json(file.with_name("tokenizer_config.json"))
    own_file = file.with_name("chat_template.jinja")
    template = _checks.text_in("the chat template", own_file) if own_file.is_file() else settings.get("chat_template")
    return text_metadata(_checks.text_in("the tokenizer", file), template, settings)


def _refuse(message: object) -> NoReturn:
    raise Error(f"the chat template refuses these messages: {message}")


def _to_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


class Text:
    """It imports its packages when they are first needed, so token ids need none."""

    def __init__(self, metadata: Callable[[str], str | None]) -> None:
        self._metadata = metadata

    @functools.cached_property
    def tokenizer(self) -> Any:
        if (definition := self._metadata("tokenizer")) is None:
            raise Error("this model came with no tokenizer. Give it token ids, or build it with tokenizer=")
        package = _output.optional("tokenizers", _EXTRA)
        try:
            tokenizer = package.Tokenizer.from_str(definition)
        except Exception as error:
            raise Error(f"the model's tokenizer cannot be read: {error}") from None
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    @functools.cached_property
    def _template(self) -> Any:
        if (source := self._metadata("chat_template")) is None:
            raise Error("this model has no chat template; give it a plain prompt")
        sandbox = _output.optional("jinja2.sandbox", _EXTRA).ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = _to_json
        sandbox.globals["raise_exception"] = _refuse
        sandbox.globals["strftime_now"] = lambda layout: datetime.datetime.now().strftime(layout)
        # These tags only mark text for training.
        source = re.sub(r"({%[-+]?\s*)generation(\s*[-+]?%})", r"\1if true\2", source)
        return sandbox.from_string(re.sub(r"({%[-+]?\s*)endgeneration(\s*[-+]?%})", r"\1endif\2", source))

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        ids: list[int] = self.tokenizer.encode(
            _checks.string("a prompt", text), add_special_tokens=add_special_tokens
        ).ids
        return ids

    def encode_chat(self, messages: Sequence[Mapping[str, Any]]) -> list[int]:
        try:
            variables = json.loads(self._metadata("chat_variables") or "{}")
            text = self._template.render(variables | {"messages": list(messages), "add_generation_prompt": True})
        except Error:
            raise
        except Exception as error:
            raise Error(f"the model's chat template fails: {type(error).__name__}: {error}") from None
        return self.encode(text, add_special_tokens=False)

    def _context(self, prompt: Sequence[int]) -> list[int]:
        """The end of a prompt, cut where no character is."""
        for count in range(_CONTEXT, 2 * _CONTEXT):
            if "\ufffd" not in self.tokenizer.decode(prompt[-count:]):
                return list(prompt[-count:])
        return []

    def decode(self, prompt: Sequence[int], new: Sequence[int]) -> str:
        """The text that `new` adds to the prompt's, without special tokens."""
        context = self._context(prompt)
        return str(self.tokenizer.decode([*context, *new])).removeprefix(self.tokenizer.decode(context))

    def pieces(self, prompt: Sequence[int], new: Iterable[int]) -> Iterator[str]:
        """The same text, as soon as each character is whole."""
        tokenizer, seen, sent = self.tokenizer, [], 0
        stream = _output.optional("tokenizers.decoders").DecodeStream(skip_special_tokens=True)
        for token in self._context(prompt):
            stream.step(tokenizer, token)
        for token in new:
            seen.append(token)
            if piece := stream.step(tokenizer, token):
                sent += len(piece)
                yield piece
        if rest := self.decode(prompt, seen)[sent:]:
            yield rest
