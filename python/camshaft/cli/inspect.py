"""`camshaft inspect`."""

from pathlib import Path
from typing import Annotated

import typer

import camshaft
from camshaft import Error
from camshaft.cli import options, report, targets
from camshaft.cli.floor import Limits
from camshaft.cli.pages import inspection
from camshaft.cli.survey import survey


def _print_profiles(engine: camshaft.Engine) -> None:
    dynamic = {info.name for info in engine.inputs if any(isinstance(size, str) for size in info.shape)}
    rows = [
        (index, name, *map(report.shape, shapes))
        for index, profile in enumerate(engine.profiles)
        for name, shapes in profile.items()
        if name in dynamic
    ]
    if rows:
        report.line()
        report.table((">profile", "input", "min", "opt", "max"), rows)


def _print_metadata(engine: camshaft.Engine) -> None:
    if engine.metadata:
        report.line()
        report.table(("metadata", ""), engine.metadata.items())


def _write_page(page: Path, sources: list[Path], engines: list[camshaft.Engine], profile: int, tune: bool) -> None:
    names = [source.name for source in sources]
    titles = names if len(set(names)) == len(names) else map(str, sources)
    limits = {engine.device.id: Limits(engine.device) for engine in engines}
    surveys = [
        survey(title, engine, profile, tune, limits[engine.device.id])
        for title, engine in zip(titles, engines, strict=True)
    ]
    inspection.write(page, surveys)


def inspect(
    source: options.Source,
    settings: options.Settings,
    profile: Annotated[int, typer.Option(metavar="N", help="The profile whose layers to list.")] = 0,
    graph: Annotated[bool, typer.Option("--graph", help="Also print the optimised graph.")] = False,
    page: Annotated[
        Path | None,
        typer.Option(
            "--html", metavar="FILE", help="Time each layer, and write a page with the graph in place of the list."
        ),
    ] = None,
    against: Annotated[
        Path | None, typer.Option(metavar="PLAN|MODEL", help="A second plan, for the page to compare with the first.")
    ] = None,
    json: options.Json = False,
) -> None:
    """List a plan's inputs, outputs and fused layers, or draw them on a web page."""
    if against is not None and page is None:
        raise Error("--against makes a page that compares two plans; also give --html FILE")
    sources = [source] if against is None else [source, against]
    targets.require_writable([page], (file for each in sources for file in settings.files_read(each)))
    engines = [settings.open(each) for each in sources]
    engine = engines[0]
    layers = engine.layers(profile)
    if page is not None:
        _write_page(page, sources, engines, profile, settings.tune)
    if json:
        report.as_json(
            report.facts(engine, profile) | {"layers": layers} | ({"graph": engine.graph_text()} if graph else {})
        )
        return
    if page is not None:
        report.line(f"Wrote {page} ({report.size(page.stat().st_size)})")
        return
    report.summary(engine, profile)
    _print_profiles(engine)
    _print_metadata(engine)
    report.line()
    report.table(
        ("kind", "tactic", "result", ">tuned ms", ">nodes", "layer"),
        (
            (
                layer.kind,
                layer.tactic + (" (fallback)" if layer.fallback else ""),
                ", ".join(result.dtype + report.shape(result.shape) for result in layer.outputs),
                f"{layer.tuned_ms:.4f}" if layer.tuned_ms else "",
                len(layer.sources),
                layer.name,
            )
            for layer in layers
        ),
    )
    if graph:
        report.line("\n" + engine.graph_text())
