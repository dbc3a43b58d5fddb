"""The command table, and the commands that are short."""

import time
from pathlib import Path
from typing import Annotated

import typer

import camshaft
from camshaft.cli import options, report, targets
from camshaft.cli.bench import bench
from camshaft.cli.check import check
from camshaft.cli.convert import convert
from camshaft.cli.generate import generate
from camshaft.cli.groups import grouped
from camshaft.cli.help import Command, Group
from camshaft.cli.inspect import inspect
from camshaft.cli.run import run
from camshaft.cli.saving import Saving
from camshaft.cli.serve import serve
from camshaft.cli.triton import triton

_CAPABILITIES = (121, 120, 110, 103, 100, 90, 89, 87, 86, 80, 75, 72, 70, 62, 61, 60, 53, 52, 50)

app = typer.Typer(
    cls=Group, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _print_version(wanted: bool) -> None:
    if wanted:
        report.line(f"camshaft {camshaft.__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Compile ONNX, PyTorch and Keras models into fast engines for GPUs and CPUs, and run them."""


@app.command(cls=Command)
@grouped
def build(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="An ONNX, Keras or .pt2 file, or a plan to tune for this device.")
    ],
    settings: options.Settings,
    accuracy: options.Accuracy,
    saving: Saving,
    json: options.Json = False,
) -> None:
    """Optimise and tune a model, and save its plan."""
    plan = saving.plan = saving.plan or Path(f"{model.stem}.plan")
    targets.require_writable(saving.files(), settings.files_read(model, accuracy))
    saving.require_possible(settings, accuracy)
    start = time.perf_counter()
    engine = settings.open(model, accuracy)
    saving.save(engine, settings, accuracy)
    seconds, size = time.perf_counter() - start, plan.stat().st_size
    if json:
        report.as_json({"plan": str(plan), "plan_bytes": size, "seconds": seconds} | report.facts(engine))
        return
    report.line(f"Wrote {plan} ({report.size(size)}) in {seconds:.1f} s")
    for note in engine.notes if accuracy.samples else ():
        report.line(note)
    report.summary(engine)


app.command(cls=Command)(grouped(run))
app.command(cls=Command)(generate)
app.command(cls=Command)(grouped(bench))
app.command(cls=Command)(grouped(check))
app.command(cls=Command)(grouped(convert))
app.command(cls=Command)(grouped(inspect))
app.command(cls=Command)(serve)
app.command(cls=Command)(triton)


@app.command(cls=Command)
def devices(
    table: Annotated[
        bool, typer.Option("--table", help="List what each NVIDIA compute capability does quickly.")
    ] = False,
    json: options.Json = False,
) -> None:
    """List the CPU and every usable GPU."""
    if table:
        known = {f"{c // 10}.{c % 10}": camshaft.fast_features(c // 10, c % 10) for c in _CAPABILITIES}
        if json:
            report.as_json(known)
        else:
            report.table((">capability", "fast, beside fp32"), ((c, " ".join(fast)) for c, fast in known.items()))
            report.line("\nCamshaft does not use a DLA.")
        return
    found, why = camshaft.devices(), camshaft.why_no_gpu()
    if json:
        report.as_json({"devices": found, "why_no_gpu": why or None})
        return
    report.table(
        ("device", "name", "architecture", ">processors", ">memory", "features"),
        (
            (d.id, d.name, d.architecture, d.processors, report.size(d.memory_bytes), " ".join(d.features))
            for d in found
        ),
    )
    if why:
        report.line(f"\nNo GPU: {why}")
