"""`camshaft run`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

from camshaft import Error
from camshaft.cli import files, options, report, targets

_SHOWN = 8


def _describe(array: NDArray[Any]) -> dict[str, Any]:
    numbers = array.astype(np.float64)
    with np.errstate(all="ignore"):
        spread = {name: float(getattr(numbers, name)()) if array.size else np.nan for name in ("min", "mean", "max")}
    return {"dtype": array.dtype.name, "shape": array.shape, **spread, "first": array.flat[:_SHOWN].tolist()}


def _best(name: str, scores: NDArray[Any], count: int, labels: list[str] | None) -> list[list[dict[str, Any]]]:
    """The highest scores of each row."""
    scores = np.atleast_1d(scores).astype(np.float64)
    while scores.ndim > 2 and scores.shape[-1] == 1:
        scores = scores[..., 0]
    classes = scores.shape[-1]
    if labels is not None and len(labels) != classes:
        raise Error(f'there are {len(labels)} labels, but output "{name}" has {classes} classes; give one label a line')
    return [
        [
            {"index": int(i), "score": float(row[i]), "label": labels[i] if labels else None}
            for i in np.argsort(-row, kind="stable")[:count]
        ]
        for row in (scores.reshape(-1, classes) if classes else [])
    ]


def _print(outputs: dict[str, dict[str, Any]]) -> None:
    def row(name: str, o: dict[str, Any]) -> tuple[str, ...]:
        first = " ".join(f"{x:.4g}" if isinstance(x, float) else str(x) for x in o["first"])
        return name, o["dtype"], report.shape(o["shape"]), *(f"{o[key]:.4g}" for key in ("min", "mean", "max")), first

    report.table(
        ("output", "type", "shape", ">min", ">mean", ">max", "first"), (row(*item) for item in outputs.items())
    )
    for output in outputs.values():
        for best in output.get("top", []):
            report.line()
            report.table(
                (">class", ">score", "label"), ((b["index"], f"{b['score']:.4g}", b["label"] or "") for b in best)
            )


def run(
    source: options.Source,
    settings: options.Settings,
    inputs: options.InputFiles = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="OUT.npz", help="Save the outputs.")] = None,
    top: Annotated[int | None, typer.Option(min=1, metavar="K", help="List the first output's K best classes.")] = None,
    labels: Annotated[Path | None, typer.Option(metavar="FILE", help="Class names, one a line.")] = None,
    json: options.Json = False,
) -> None:
    """Run a plan or model on arrays or images."""
    targets.require_writable([output], [*settings.files_read(source), *files.input_paths(inputs), labels])
    names = None if labels is None else files.read_labels(labels)
    engine = settings.open(source)
    state = engine.state() if engine.state_tensors else None
    arrays = engine.run(files.read_inputs(inputs or [], engine, settings.images), state=state)
    if output is not None:
        files.write_outputs(output, arrays)

    described = {name: _describe(array) for name, array in arrays.items()}
    if top is not None or names is not None:
        first = next(iter(arrays))
        described[first]["top"] = _best(first, arrays[first], top or 5, names)
    if json:
        report.as_json({"outputs": described})
    else:
        _print(described)
