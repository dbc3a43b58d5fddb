"""Printing, for people and for scripts. Names from a model stay plain text."""

import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, is_dataclass
from typing import Any, TextIO

from rich.console import Console
from rich.table import Column, Table

import camshaft


def _console(stream: TextIO) -> Console:
    width = None if stream.isatty() else 1000  # A pipe gets whole lines.
    return Console(stderr=stream is sys.stderr, width=width, markup=False, emoji=False, highlight=False)


output, errors = _console(sys.stdout), _console(sys.stderr)


def printable(text: object) -> str:
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))


def line(text: str = "") -> None:
    output.print(printable(text), soft_wrap=True)


def note(text: str) -> None:
    errors.print(printable(text), soft_wrap=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A header that starts with ">" aligns its column to the right."""
    columns = (
        Column(h.lstrip(">"), justify="right" if h.startswith(">") else "left", overflow="fold") for h in headers
    )
    grid = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        grid.add_row(*map(printable, row))
    output.print(grid)


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, camshaft.ShapeRange):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def json_text(document: object) -> str:
    return json.dumps(_plain(document), indent=2) + "\n"


def as_json(document: object) -> None:
    print(json_text(document), end="")


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count:.0f} B"


def shape(sizes: Sequence[int | str]) -> str:
    return f"[{', '.join(map(str, sizes))}]"


def facts(engine: camshaft.Engine, profile: int = 0) -> dict[str, Any]:
    names = ("device", "precision", "inputs", "outputs", "profiles", "capturable", "weight_bytes", "notes", "metadata")
    measured: dict[str, Any] = {"activation_bytes": engine.activation_bytes(profile), "accuracy": engine.accuracy}
    if engine.state_tensors:
        measured["state"] = engine.state_tensors
    return {name: getattr(engine, name) for name in names} | measured


def output_errors(engine: camshaft.Engine, found: Mapping[str, float]) -> str:
    """Each output's error, such as "y 0.0123, labels 1.5% differ"."""
    is_float = {output.name: "float" in output.dtype for output in engine.outputs}
    return ", ".join(
        f"{name} {error:.3g}" if is_float[name] or math.isinf(error) else f"{name} {100 * error:.3g}% differ"
        for name, error in found.items()
    )


def accuracy(engine: camshaft.Engine) -> None:
    if engine.accuracy:
        line(f"Error against FP32 on the build's samples: {output_errors(engine, engine.accuracy)}")
    elif engine.precision != "fp32":
        line("Error against FP32: not measured. Build with --samples to measure it")


def summary(engine: camshaft.Engine, profile: int = 0) -> None:
    layers = engine.layers(profile)
    line(f"{engine.precision} on {engine.device.id} ({engine.device.name})")
    line(
        f"{len(layers)} layers, {size(engine.weight_bytes)} of weights, "
        f"{size(engine.activation_bytes(profile))} of activations"
    )
    accuracy(engine)
    if slow := sum(layer.fallback for layer in layers):
        line(f"{slow} of the layers fall back to the reference back end")
    sides = (("input", engine.inputs), ("output", engine.outputs), ("state", engine.state_tensors))
    line()
    table(
        ("", "name", "type", "shape"), ((side, t.name, t.dtype, shape(t.shape)) for side, each in sides for t in each)
    )
