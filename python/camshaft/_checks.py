"""Checks on arguments, so that a wrong one is an `Error` that names it."""

import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn, TypeAlias

from camshaft._core import Error

Path: TypeAlias = str | os.PathLike[str]


def refuse(what: str, expected: str, value: object) -> NoReturn:
    shown = repr(value)
    raise Error(f"{what} must be {expected}, got {shown if len(shown) <= 60 else type(value).__name__}")


def integer(what: str, value: Any, low: int = 0, high: int = 2**63 - 1) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        refuse(what, "an integer", value)
    if number < low:
        refuse(what, f"at least {low}", value)
    if number > high:
        refuse(what, f"at most {high}", value)
    return number


def string(what: str, value: object) -> str:
    if not isinstance(value, str):
        refuse(what, "a string", value)
    try:
        value.encode()
    except UnicodeEncodeError:
        refuse(what, "valid Unicode", value)
    return value


def items(what: str, value: Any) -> list[Any]:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0:
        refuse(what, "a list or tuple", value)
    return list(value)


def by_name(what: str, value: Any) -> dict[str, Any]:
    if type(value) is dict:
        return value
    if not isinstance(value, Mapping):
        refuse(what, "a dict keyed by name", value)
    return dict(value)


def path(what: str, value: Any) -> bytes:
    if not isinstance(value, str | os.PathLike):
        refuse(what, "a path", value)
    encoded = os.fsencode(value)
    if b"\0" in encoded:
        refuse(what, "a path without null characters", value)
    return encoded


def text_in(what: str, file: Any) -> str:
    """A text file's contents, in UTF-8 or, with a byte-order mark, UTF-16."""
    try:
        with open(path(what, file), "rb") as stream:
            data = stream.read()
        return data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except OSError as error:
        raise Error(f"cannot read {what} from {file}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise Error(f"cannot read {what} from {file}: byte {error.start} is not text; save it as UTF-8") from None


def is_keras_object(value: object) -> bool:
    return any(base.__module__.partition(".")[0] in ("keras", "tf_keras") for base in type(value).__mro__)
