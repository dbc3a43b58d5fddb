"""`camshaft check`."""

import dataclasses
import math
import os
from pathlib import Path
from typing import Annotated

import typer

import camshaft
from camshaft import CheckReport, Error, LayerCheck
from camshaft.cli import bench, files, options, report, targets
from camshaft.cli.pages import markup
from camshaft.cli.pages.markup import Markup, tag
from camshaft.cli.saving import Saving

_USUAL_ERROR = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2, "bf16": 5e-2, "int8": 1e-1, "fp8": 1e-1}
_PRECISION_OF_TYPE = {"float16": "fp16", "bfloat16": "bf16", "int8": "int8", "uint8": "int8", "float8_e4m3fn": "fp8"}
_HEADERS = (">layer", "kind", "type", ">min", ">max", ">error", ">overflows", "name")


def _row(c: LayerCheck) -> tuple[object, ...]:
    return c.layer, c.kind, c.dtype, f"{c.min:.4g}", f"{c.max:.4g}", f"{c.error:.2e}", c.non_finite or "", c.name


def _usual_error(engine: camshaft.Engine, checks: CheckReport) -> float:
    """A model's own narrow types count as the engine's precision does."""
    types = {c.dtype for c in checks if "float" in c.dtype or not c.is_output}
    return max(_USUAL_ERROR[_PRECISION_OF_TYPE.get(name, engine.precision)] for name in ("", *types))


def _exceeds(error: float, tolerance: float) -> bool:
    return error > tolerance or math.isinf(error)


def _culprit(checks: CheckReport, tolerance: float) -> LayerCheck | None:
    """Where it first goes wrong, if that reaches an output."""
    if not any(_exceeds(error, tolerance) for error in checks.outputs.values()):
        return None
    suspects = [c for c in checks if c.non_finite] + [c for c in checks if _exceeds(c.error, tolerance)]
    return next(iter(suspects), None)


def _verdict(worst: float, culprit: LayerCheck | None, tolerance: float) -> str:
    side = "over" if _exceeds(worst, tolerance) else "within"
    overall = f"The outputs' error is {worst:.2e}, {side} the tolerance {tolerance:g}."
    if culprit is None:
        return overall
    where = f"Layer {culprit.layer} ({', '.join(culprit.sources) or culprit.name})"
    if not culprit.non_finite:
        return f"{overall} {where} is the first to depart: its error is {culprit.error:.2e}."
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


def _building_options(source: Path, accuracy: options.Accuracy) -> options.Accuracy:
    """Leaves out the samples and the tolerance where they can serve only the check."""
    if options.is_plan(source):
        return dataclasses.replace(accuracy, samples=None, tolerance=None)
    return accuracy if accuracy.samples else dataclasses.replace(accuracy, tolerance=None)


def _inputs(
    engine: camshaft.Engine, named: list[str], samples: Path | None, settings: options.Settings
) -> files.Arrays | camshaft.Sample:
    if samples is not None and not named:
        first = next(files.read_samples(samples, lambda: engine.inputs, settings.images))
        report.note(f"The layers are compared on {first.name}. To use another, pass --input.")
        return first
    given = files.read_inputs(named, engine, settings.images)
    if len(given) < len(engine.inputs):
        report.note("Inputs that were not given are made up. Real ones show more: pass --input.")
    return bench.complete(engine, given, {})


def check(
    source: options.Source,
    settings: options.Settings,
    accuracy: options.Accuracy,
    saving: Saving,
    inputs: options.InputFiles = None,
    page: Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Also write a page with plots.")] = None,
    json: options.Json = False,
) -> None:
    """Judge an engine against its model in FP32, and name the first layer that overflows or departs.

    It exits with 1 if an output's error is over --tolerance, or without that, over what is usual for its precision.
    """
    if accuracy.tolerance is not None and not accuracy.tolerance >= 0:
        raise Error(f"--tolerance is {accuracy.tolerance:g}, but must be zero or more")
    read = [*settings.files_read(source, accuracy), *files.input_paths(inputs)]
    targets.require_writable([page, *saving.files()], read)
    saving.require_possible(settings, accuracy)
    # A Keras or PyTorch model reaches the builder in memory, and must be kept however large it is.
    os.environ["CAMSHAFT_KEPT_MODEL_MIB"] = "inf"
    building = _building_options(source, accuracy)
    engine = settings.open(source, building, own_state=False)
    saving.save(engine, settings, accuracy)
    checks = camshaft.check(engine, _inputs(engine, inputs or [], accuracy.samples, settings))
    limit = _usual_error(engine, checks) if accuracy.tolerance is None else accuracy.tolerance
    on_samples = engine.accuracy if building.samples else {}
    worst = max([0, *checks.outputs.values(), *on_samples.values()])
    passed = not _exceeds(worst, limit)
    culprit = _culprit(checks, limit)
    verdict = " ".join((_verdict(worst, culprit, limit), *checks.not_compared))
    if page is not None:
        _write_page(page, f"{source.name} in {engine.precision}", verdict, checks, culprit)
    if json:
        outcome = {"passed": passed, "verdict": verdict, "culprit": culprit, "outputs": checks.outputs}
        report.as_json(outcome | {"accuracy": engine.accuracy, "not_compared": checks.not_compared, "layers": checks})
    else:
        report.table(_HEADERS, map(_row, checks))
        report.line(f"\nError of the outputs: {report.output_errors(engine, checks.outputs)}")
        if engine.accuracy:
            report.accuracy(engine)
        report.line(verdict)
    if not passed:
        raise typer.Exit(1)
