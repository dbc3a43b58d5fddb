"""`camshaft check`."""

import math
from pathlib import Path
from typing import Annotated

import typer

import camshaft
from camshaft import LayerCheck
from camshaft.cli import bench, files, options, report, targets
from camshaft.cli.pages import markup
from camshaft.cli.pages.markup import Markup, tag

_USUAL_ERROR = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2, "bf16": 5e-2, "int8": 5e-2, "fp8": 1e-1}
_HEADERS = (">layer", "kind", "type", ">min", ">max", ">error", ">overflows", "name")


def _row(c: LayerCheck) -> tuple[object, ...]:
    return c.layer, c.kind, c.dtype, f"{c.min:.4g}", f"{c.max:.4g}", f"{c.error:.2e}", c.non_finite or "", c.name


def _culprit(checks: list[LayerCheck], tolerance: float) -> LayerCheck | None:
    """Where it first goes wrong, if that reaches an output."""
    if all(c.error <= tolerance for c in checks if c.is_output):
        return None
    return next((c for c in checks if c.non_finite), None) or next(c for c in checks if c.error > tolerance)


def _verdict(checks: list[LayerCheck], culprit: LayerCheck | None, tolerance: float) -> str:
    if culprit is None:
        worst = max((c.error for c in checks if c.is_output), default=0)
        return f"The outputs' error is {worst:.2e}, within the tolerance {tolerance:g}."
    where = f"Layer {culprit.layer} ({', '.join(culprit.sources) or culprit.name})"
    if not culprit.non_finite:
        return f"{where} is the first to depart: its error is {culprit.error:.2e}, over the tolerance {tolerance:g}."
    return (
        f"{where} is the first to overflow: {culprit.non_finite} of its {culprit.dtype} values are not finite, where "
        f"the reference reaches {max(-culprit.min, culprit.max):.4g}. Build with --samples and --tolerance to mend it."
    )


def _plot(checks: list[LayerCheck], values: list[float], decades: range, culprit: LayerCheck | None) -> Markup:
    """Bars on a logarithmic scale."""

    def height(value: float) -> float:
        exponent = min(max(math.log10(value), decades[0]), decades[-1]) if value > 0 else decades[0]
        return round(180 * (exponent - decades[0]) / (decades[-1] - decades[0]), 1)

    width = 950 / max(len(checks), 1)
    parts = []
    for decade in decades:
        y = round(190 - height(10.0**decade))
        parts += [tag("line", x1=45, x2=1000, y1=y, y2=y), tag("text", f"1e{decade}", y=y + 4)]
    for i, (c, value) in enumerate(zip(checks, values, strict=True)):
        place = {"x": f"{50 + i * width:.1f}", "y": f"{190 - height(value):.1f}", "width": f"{width * 0.85:.2f}"}
        title = tag("title", f"{c.name}: {value:.3g}")
        parts.append(tag("rect", title, class_="bad" if c is culprit else None, height=height(value), **place))
    return tag("svg", parts, viewBox="0 0 1000 200")


def _write_page(path: Path, title: str, verdict: str, checks: list[LayerCheck], culprit: LayerCheck | None) -> None:
    body = (
        tag("h1", title),
        tag("p", verdict),
        tag("h2", "Relative error by layer"),
        _plot(checks, [c.error for c in checks], range(-8, 1), culprit),
        tag("h2", "Largest magnitude by layer"),
        _plot(checks, [max(-c.min, c.max) for c in checks], range(-2, 7), culprit),
        markup.table(_HEADERS, (markup.row(_HEADERS, _row(c), class_="bad" if c is culprit else None) for c in checks)),
    )
    markup.write(path, title, body, "check.css")


def check(
    source: options.Source,
    settings: options.Settings,
    inputs: options.InputFiles = None,
    tolerance: Annotated[
        float | None, typer.Option(metavar="T", help="The most relative error of an output. By default, by precision.")
    ] = None,
    page: Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Also write a page with plots.")] = None,
    json: options.Json = False,
) -> None:
    """Compare each layer with the reference, and name the first that overflows or departs."""
    targets.require_writable([page], [*settings.files_read(source), *files.input_paths(inputs)])
    engine = settings.open(source)
    given = files.read_inputs(inputs or [], engine, settings.images)
    if len(given) < len(engine.inputs):
        report.note("Inputs that were not given are made up. Real ones show more: pass --input.")
    checks = camshaft.check(engine, bench.complete(engine, given, {}))
    limit = _USUAL_ERROR[engine.precision] if tolerance is None else tolerance
    culprit = _culprit(checks, limit)
    verdict = _verdict(checks, culprit, limit)
    if page is not None:
        _write_page(page, f"{source.name} in {engine.precision}", verdict, checks, culprit)
    if json:
        report.as_json({"passed": culprit is None, "verdict": verdict, "culprit": culprit, "layers": checks})
    else:
        report.table(_HEADERS, map(_row, checks))
        report.line("\n" + verdict)
    if culprit is not None:
        raise typer.Exit(1)
