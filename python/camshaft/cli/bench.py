"""`camshaft bench`."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

import camshaft
from camshaft import Error, _dtypes
from camshaft.cli import files, options, report
from camshaft.cli.card_report import write_card_report

Shape = tuple[int, ...]

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_FEWEST_RUNS, _MOST_RUNS = 10, 100_000
# A stretch of runs cannot be interrupted, so each is kept about this short.
_STRETCH_MS = 200


def _made_up(info: camshaft.TensorInfo, shape: tuple[int, ...]) -> NDArray[Any]:
    """Masks hide nothing, and other integers are zero, the one index that is always in range."""
    dtype = _dtypes.numpy_dtype(info.dtype)
    if "mask" in info.name.lower() or info.dtype == "bool":
        return np.ones(shape, dtype)
    if not _dtypes.is_float(info.dtype):
        return np.zeros(shape, dtype)
    return np.random.default_rng(0).random(shape, np.float32).astype(dtype)


def _tuning_shapes(engine: camshaft.Engine, known: dict[str, Shape]) -> dict[str, Shape]:
    """Those of the first profile that holds the shapes already known."""

    def holds(profile: options.Profile) -> bool:
        return all(
            low <= size <= high
            for name in known.keys() & profile.keys()
            for low, size, high in zip(profile[name].min, known[name], profile[name].max, strict=False)
        )

    profiles = engine.profiles or [{}]
    index = next((i for i, profile in enumerate(profiles) if holds(profile)), 0)
    tuned = zip(engine.inputs, engine._native.tuning_shapes(index), strict=False)
    return {name: sizes.opt for name, sizes in profiles[index].items()} | {x.name: tuple(shape) for x, shape in tuned}


def complete(engine: camshaft.Engine, given: files.Arrays, shapes: options.Profile) -> files.Arrays:
    """Makes up the inputs that are not given. A size comes from an input that shares its name, else from tuning."""
    names = [info.name for info in engine.inputs]
    for name in shapes.keys() - names:
        raise Error(f'--shape: the model has no input "{name}"; it has {", ".join(names)}')
    known = {name: sizes.opt for name, sizes in shapes.items()} | {name: array.shape for name, array in given.items()}
    named_sizes = {
        declared: size
        for info in engine.inputs
        for declared, size in zip(info.shape, known.get(info.name, ()), strict=False)
        if isinstance(declared, str)
    }
    tuned = _tuning_shapes(engine, known)
    arrays = dict(given)
    for info in (info for info in engine.inputs if info.name not in given):
        usual = tuned.get(info.name) or [1 if isinstance(size, str) else size for size in info.shape]
        shared = (named_sizes.get(str(declared), size) for declared, size in zip(info.shape, usual, strict=True))
        arrays[info.name] = _made_up(info, known.get(info.name, tuple(shared)))
    return arrays


def _sample(measure: Callable[[int], list[float]], runs: int, each_ms: float) -> dict[str, float]:
    stretch = max(int(_STRETCH_MS / each_ms), 1)
    times = [ms for done in range(0, runs, stretch) for ms in measure(min(stretch, runs - done))]
    return {"mean": float(np.mean(times))} | {name: float(np.percentile(times, p)) for name, p in _PERCENTILES.items()}


def _print_layers(layers: list[dict[str, Any]]) -> None:
    total = sum(layer["ms"] for layer in layers) or 1
    report.line()
    report.table(
        (">ms", ">share", "kind", "tactic", "layer"),
        (
            (f"{layer['ms']:.4f}", f"{layer['ms'] / total:.1%}", layer["kind"], layer["tactic"], layer["name"])
            for layer in sorted(layers, key=lambda layer: -layer["ms"])
        ),
    )


def bench(
    settings: options.Settings,
    source: Annotated[
        Path | None, typer.Argument(metavar="PLAN|MODEL", help="A plan, or an ONNX, Keras or .pt2 file to build.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", "-i", metavar="NAME=FILE", help="Real data, in place of made-up data."),
    ] = None,
    runs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Timed runs. By default a second's worth.")
    ] = None,
    warmup: Annotated[int, typer.Option(min=0, metavar="N", help="Runs before the timing starts.")] = 3,
    layers: Annotated[bool, typer.Option("--layers", help="Also time each layer, slowest first.")] = False,
    card_report: Annotated[
        Path | None,
        typer.Option(
            "--report", metavar="FILE", help="In place of a model, check and time built-in layers on the GPU."
        ),
    ] = None,
    json: options.Json = False,
) -> None:
    """Time a plan or model. With a plan, --shape picks the shapes to time."""
    if card_report is not None and source is None:
        return write_card_report(card_report, settings)
    if card_report is not None or source is None:
        raise Error("give either a plan or model to time, or --report FILE")
    engine = (replace(settings, shapes=None) if options.is_plan(source) else settings).open(source)
    given = files.read_inputs(inputs or [], engine, settings.images)
    arrays = complete(engine, given, (options.parse_profiles(settings.shapes) or [{}])[0])
    context = engine.context()
    state = engine.state() if engine.state_tensors else None

    def call() -> float:
        if state is not None and state.length:
            state.reset()  # So that it never fills.
        start = time.perf_counter()
        context.run(arrays, state=state)
        return (time.perf_counter() - start) * 1e3

    each_ms = min(call() for _ in range(warmup + 1))
    runs = runs or min(max(int(1000 / each_ms), _FEWEST_RUNS), _MOST_RUNS)
    result: dict[str, Any] = {
        "device": engine.device,
        "precision": engine.precision,
        "shapes": {name: array.shape for name, array in arrays.items()},
        "runs": runs,
        "device_ms": _sample(lambda count: context.time(arrays, count), runs, each_ms),
        "call_ms": _sample(lambda count: [call() for _ in range(count)], runs, each_ms),
    }
    if layers:
        timed = zip(context.time_layers(arrays, min(runs, 20)), engine.layers(context.profile), strict=True)
        result["layers"] = [{"name": one.name, "kind": one.kind, "tactic": one.tactic, "ms": ms} for ms, one in timed]
    if json:
        report.as_json(result)
        return

    report.line(f"{runs} runs, {engine.precision} on {engine.device.id} ({engine.device.name})")
    report.line(", ".join(f"{name} {report.shape(array.shape)}" for name, array in arrays.items()) + "\n")
    rows = (("on the device", result["device_ms"]), ("from Python", result["call_ms"]))
    report.table(
        ("milliseconds", *(f">{name}" for name in result["call_ms"])),
        ((title, *(f"{ms:.4f}" for ms in times.values())) for title, times in rows),
    )
    if layers:
        _print_layers(result["layers"])
