"""Lets commands share a list of options, as a dataclass."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any


def _options(function: Callable[..., Any]) -> Iterator[inspect.Parameter]:
    for parameter in inspect.signature(function).parameters.values():
        if dataclasses.is_dataclass(parameter.annotation):
            yield from _options(parameter.annotation)  # type: ignore[arg-type]
        else:
            yield parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)


def _call(function: Callable[..., Any], given: dict[str, Any]) -> Any:
    def argument(parameter: inspect.Parameter) -> Any:
        kind: Any = parameter.annotation
        return _call(kind, given) if dataclasses.is_dataclass(kind) else given[parameter.name]  # type: ignore[arg-type]

    return function(**{name: argument(each) for name, each in inspect.signature(function).parameters.items()})


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the fields of each parameter that is a dataclass, and gives `command` the instance. Groups nest."""

    @functools.wraps(command)
    def flat(**given: Any) -> None:
        _call(command, given)

    options = list(_options(command))
    flat.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    flat.__annotations__ = {option.name: option.annotation for option in options}
    return flat
