"""`camshaft convert`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from camshaft import Error, _checks, _output, weights
from camshaft.cli import options, report, targets
from camshaft.cli.keras_options import KerasOptions

if TYPE_CHECKING:
    from camshaft import keras

_TARGETS = ("torch", "npz", "safetensors", "wts")


def _print_table(compared: "keras.Report") -> None:
    report.table(
        ("layer", "kind", "Keras", "PyTorch", ">difference", ">relative"),
        (
            (
                r.name,
                r.kind,
                *map(report.shape, (r.keras_shape, r.torch_shape)),
                f"{r.difference:.1e}",
                f"{r.error:.1e}",
            )
            for r in compared.layers
        ),
    )
    report.line(f"\nCompared with {compared.judge}.")


def convert(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A .keras or .h5 file, or a JSON architecture.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR|FILE", help="A folder for torch, else a file.")
    ],
    companions: KerasOptions,
    to: Annotated[
        str, typer.Option(metavar="|".join(_TARGETS), help="A PyTorch module, or its weights alone.")
    ] = "torch",
    layout: Annotated[
        str, typer.Option(metavar="torch|keras", help="Images channels first, or as in Keras.")
    ] = "torch",
    verify: Annotated[bool, typer.Option(help="Compare every layer before writing a module. It needs PyTorch.")] = True,
    tolerance: Annotated[float, typer.Option(metavar="T", help="The most relative difference of a layer.")] = 1e-4,
    size: Annotated[int, typer.Option(metavar="N", help="What unknown sizes are in the comparison.")] = 32,
    force: Annotated[bool, typer.Option("--force", help="Replace a module that is already in the folder.")] = False,
    json: options.Json = False,
) -> None:
    """Convert a Keras model to PyTorch, and show that each layer agrees."""
    from camshaft import keras

    if to not in _TARGETS:
        _checks.refuse("--to", f"one of {', '.join(_TARGETS)}", to)
    if to != "torch" and output.suffix != f".{to}":
        raise Error(f"--to {to} writes one file, whose name must end in .{to}; got {output}")
    read = [*_output.files_of_model(model), *filter(None, (companions.weights, companions.converters))]
    if to == "torch":
        _output.require_separate([output / name for name in keras.Port.FILES], read)
    else:
        targets.require_writable([output], read)
    port = keras.Port(model, layout, **companions.arguments())
    if to == "torch" and not force:
        port.require_room(output)
    compared = port.compare(size) if verify and to == "torch" else None
    culprit = compared and compared.first_beyond(tolerance)
    if culprit is None and to == "torch":
        port.save(output, force=force)
    elif culprit is None:
        weights.save(output, port.weights)
    if json:
        report.as_json({"written": None if culprit else str(output), "comparison": compared, "notes": port.notes})
    else:
        if compared:
            _print_table(compared)
        for line in (*port.notes, *([] if culprit else [f"Wrote {output}"])):
            report.line(line)
    if culprit:
        raise Error(
            f"{culprit.kind} {culprit.name!r} is the first to depart: its relative difference is {culprit.error:.1e}, "
            f"over the tolerance {tolerance:g}; nothing was written"
        )
