"""What a Keras file may need beside it: its weights, and converters for its custom layers."""

import runpy
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from camshaft import Error


def _keras(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Keras", **settings)


def _converters_in(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise Error(f"--converters {path}: there is no such file")
    try:
        converters = runpy.run_path(str(path)).get("CONVERTERS")
    except Exception as error:  # The user's own code.
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"line {lines[-1]}: " if lines else ""
        raise Error(f"--converters {path}: {where}{type(error).__name__}: {error}") from error
    if not isinstance(converters, Mapping) or not all(map(callable, converters.values())):
        raise Error(f'--converters {path}: it must define CONVERTERS = {{"a layer\'s name or class": function}}')
    return dict(converters)


@dataclass
class KerasOptions:
    weights: Annotated[Path | None, _keras(metavar="FILE", help="The weights of a JSON architecture.")] = None
    converters: Annotated[
        Path | None, _keras(metavar="FILE.py", help="Your code, which is run. It defines CONVERTERS for custom layers.")
    ] = None

    def is_given(self) -> bool:
        return bool(self.weights or self.converters)

    def arguments(self) -> dict[str, Any]:
        """For `to_graph` and `Port`."""
        return {"weights": self.weights, "converters": self.converters and _converters_in(self.converters)}
