"""Models and tokenizers by name or folder. No code of a repository's is ever run."""

import os
from pathlib import Path
from typing import Any

import transformers

from camshaft._core import Error
from camshaft.generation._text import text_metadata

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "spiece.model", "vocab.json")


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')}"


def can_generate(model: Any) -> bool:
    return isinstance(model, transformers.PreTrainedModel) and model.can_generate()


def _auto_class(config: Any) -> Any:
    kinds = ("Seq2SeqLM", "SpeechSeq2Seq") if config.is_encoder_decoder else ("CausalLM",)
    for kind in (*kinds, "ImageTextToText"):
        auto = getattr(transformers, f"AutoModelFor{kind}")
        if type(config) in auto._model_mapping:
            return auto
    raise Error(f'a model of the type "{config.model_type}" does not generate tokens')


def load_model(source: str | Path) -> Any:
    """Its weights keep the type in which they are stored."""
    name = os.fspath(source)
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if getattr(config, "quantization_config", None):
            raise Error(f'"{name}" is quantised for another library. Use the plain model, with weight_precision')
        model, report = _auto_class(config).from_pretrained(
            name, config=config, dtype="auto", trust_remote_code=False, output_loading_info=True
        )
    except Error:
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise Error(f'"{name}" needs code of its own, and Camshaft never runs a repository\'s code') from None
        where = "the folder" if os.path.isdir(name) else "it is no file or folder, and the Hugging Face model"
        raise Error(f'cannot read "{name}": {where} does not load. {first_line(error)}') from error
    if missing := sorted(report["missing_keys"]):
        raise Error(f'"{name}" lacks {len(missing)} of its weights, such as {missing[0]}')
    return model


def load_text(source: str | Path) -> dict[str, str]:
    """Empty for a model with no tokenizer that the `tokenizers` package can run."""
    if os.path.isdir(source) and not any(Path(source, name).is_file() for name in _TOKENIZER_FILES):
        return {}
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(os.fspath(source), trust_remote_code=False)
        return text_metadata(
            tokenizer.backend_tokenizer.to_str(), tokenizer.chat_template, tokenizer.special_tokens_map
        )
    except (OSError, ValueError, TypeError, AttributeError, ImportError):
        return {}
