"""`camshaft check`."""

import html
import math
from pathlib import Path
from typing import Annotated

import typer

import camshaft
from camshaft import LayerCheck, _output
from camshaft.cli import bench, files, options, report

_USUAL_ERROR = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2, "bf16": 5e-2, "int8": 5e-2, "fp8": 1e-1}
_HEADERS = (">layer", "kind", "type", ">min", ">max", ">error", ">overflows", "name")

_PAGE = """<!doctype html><meta charset="utf-8"><title>{title}</title>
<style>body{{font:14px system-ui;margin:2em}}td,th{{padding:2px 10px;text-align:left}}.bad{{color:#c22;fill:#c22}}
svg{{width:100%;max-width:1000px}}rect{{fill:#47a}}text{{font-size:11px}}line{{stroke:#ccc}}</style>
<h1>{title}</h1><p>{verdict}</p><h2>Relative error by layer</h2>{errors}<h2>Largest magnitude by layer</h2>{ranges}
<table><tr>{headers}</tr>{rows}</table>
"""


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


def _plot(checks: list[LayerCheck], values: list[float], decades: range, culprit: LayerCheck | None) -> str:
    """Bars on a logarithmic scale."""

    def height(value: float) -> float:
        exponent = min(max(math.log10(value), decades[0]), decades[-1]) if value > 0 else decades[0]
        return 180 * (exponent - decades[0]) / (decades[-1] - decades[0])

    width = 950 / max(len(checks), 1)
    parts = [
        f'<line x1="45" x2="1000" y1="{y:.0f}" y2="{y:.0f}"/><text y="{y + 4:.0f}">1e{decade}</text>'
        for decade in decades
        for y in [190 - height(10.0**decade)]
    ]
    for i, (c, value) in enumerate(zip(checks, values, strict=True)):
        parts.append(
            f'<rect class="{"bad" if c is culprit else ""}" x="{50 + i * width:.1f}" y="{190 - height(value):.1f}" '
            f'width="{width * 0.85:.2f}" height="{height(value):.1f}">'
            f"<title>{html.escape(c.name)}: {value:.3g}</title></rect>"
        )
    return f'<svg viewBox="0 0 1000 200">{"".join(parts)}</svg>'


def _page(title: str, verdict: str, checks: list[LayerCheck], culprit: LayerCheck | None) -> str:
    def cells(c: LayerCheck) -> str:
        return "".join(f"<td>{html.escape(str(cell))}</td>" for cell in _row(c))

    return _PAGE.format(
        title=html.escape(title),
        verdict=html.escape(verdict),
        errors=_plot(checks, [c.error for c in checks], range(-8, 1), culprit),
        ranges=_plot(checks, [max(-c.min, c.max) for c in checks], range(-2, 7), culprit),
        headers="".join(f"<th>{header.lstrip('>')}</th>" for header in _HEADERS),
        rows="".join(f'<tr class="{"bad" if c is culprit else ""}">{cells(c)}</tr>' for c in checks),
    )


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
    engine = settings.open(source)
    given = files.read_inputs(inputs or [], engine, settings.images)
    if len(given) < len(engine.inputs):
        report.note("Inputs that were not given are made up. Real ones show more: pass --input.")
    checks = camshaft.check(engine, bench.complete(engine, given, {}))
    limit = _USUAL_ERROR[engine.precision] if tolerance is None else tolerance
    culprit = _culprit(checks, limit)
    verdict = _verdict(checks, culprit, limit)
    if page is not None:
        text = _page(f"{source.name} in {engine.precision}", verdict, checks, culprit)
        _output.replace_files({page: text.encode(errors="replace")})
    if json:
        report.as_json({"passed": culprit is None, "verdict": verdict, "culprit": culprit, "layers": checks})
    else:
        report.table(_HEADERS, map(_row, checks))
        report.line("\n" + verdict)
    if culprit is not None:
        raise typer.Exit(1)
