"""The options that commands share, and the engine that they describe."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer

import camshaft
from camshaft import Error, ShapeRange, _core
from camshaft.cli import files, report
from camshaft.cli.images import Preprocessing


def _building(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Building", **settings)


def _image(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Images", **settings)


Source = Annotated[Path, typer.Argument(metavar="PLAN|MODEL", help="A plan, or an ONNX or Keras file to build first.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document, for scripts.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show the build's log.")]
Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda[:N]", help="Where it runs.")]
Threads = Annotated[int | None, typer.Option(metavar="N", help="CPU threads. By default all.")]
Precision = Annotated[
    str | None,
    _building(metavar="P", help="The type to compute in: fp32 (the default), tf32, fp16, bf16, int8 or fp8."),
]
IoPrecision = Annotated[str | None, _building(metavar="P", help="The type of floating-point inputs and outputs.")]
Shapes = Annotated[
    list[str] | None,
    _building(
        "--shape",
        metavar="NAME=MIN:OPT:MAX",
        help="An input's shape, such as x=8x3x224x224, or its range. Naming an input again adds a profile.",
    ),
]
Samples = Annotated[
    Path | None,
    _building(metavar="DIR|FILE", help="Calibration data: .npy, .npz or image files, one sample or batch each."),
]
Tolerance = Annotated[
    float | None, _building(metavar="T", help="The most relative error on the samples. Layers are widened to fit.")
]
Calibration = Annotated[str, _building(metavar="M", help="For int8: best, entropy, min_max or percentile.")]
CalibrationCache = Annotated[
    Path | None, _building(metavar="FILE", help="Take tensors' ranges from a TensorRT calibration cache.")
]
SaveCalibrationCache = Annotated[Path | None, _building(metavar="FILE", help="Write the ranges used, as such a cache.")]
Pins = Annotated[list[str] | None, _building("--layer-precision", metavar="NODE=P", help="One layer's precision.")]
Mean = Annotated[str | None, _image(metavar="R,G,B", help="Subtracted from pixels of 0 to 1.")]
Std = Annotated[str | None, _image(metavar="R,G,B", help="Divides them. With neither, ImageNet's.")]
Crop = Annotated[float, _image(help="The fraction of the centre to keep. 0 stretches the whole.")]
Bgr = Annotated[bool, _image("--bgr", help="Order the channels blue, green, red.")]
InputFiles = Annotated[
    list[str] | None,
    typer.Option("--input", "-i", metavar="NAME=FILE", help="A .npy, .npz or image file. NAME may be left out."),
]
Tune = Annotated[bool, _building(help="Time the tactics. Without that, every build gives the same bytes.")]
Tactics = Annotated[Path | None, _building(metavar="FILE", help="Use the tactics in this file, with no timing.")]
SaveTactics = Annotated[Path | None, _building(metavar="FILE", help="Write the tactics chosen, as text.")]
Fallback = Annotated[bool, _building(help="Allow layers to run on the slow reference back end.")]
DisabledPasses = Annotated[list[str] | None, _building("--disable-pass", metavar="NAME", help="Skip an optimisation.")]

Profile = dict[str, ShapeRange]


def _parse_range(given: str, text: str) -> ShapeRange:
    parts = ["".join(part.split()) for part in text.split(":")]
    if len(parts) not in (1, 3) or not all(re.fullmatch(r"[0-9]+([xX,][0-9]+)*", part) for part in parts):
        raise Error(f"--shape {given.strip()}: expected NAME=1x3x224x224, or NAME=MIN:OPT:MAX with three such shapes")
    shapes = [tuple(map(int, re.split("[xX,]", part))) for part in parts]
    return ShapeRange(*shapes * (3 // len(shapes)))


def parse_profiles(options: list[str] | None) -> list[Profile]:
    """An input's nth range belongs to the nth profile. One named once has that range in all of them."""
    ranges: dict[str, list[ShapeRange]] = {}
    for given in options or []:
        name, _, text = given.replace("\ufeff", "").rpartition("=")
        ranges.setdefault(name.strip(), []).append(_parse_range(given, text if name else ""))
    count = max(map(len, ranges.values()), default=0)
    for name, each in ranges.items():
        if len(each) not in (1, count):
            raise Error(f'--shape names "{name}" {len(each)} times, but there are {count} profiles; give 1 or {count}')
    return [{name: each[i % len(each)] for name, each in ranges.items()} for i in range(count)]


@contextmanager
def _progress_bar() -> Iterator[Any]:
    """A callback that draws a build's progress, or None where there is no terminal."""
    if not report.errors.is_terminal:
        yield None
        return
    from rich import progress

    columns = (progress.TextColumn("{task.description:8}"), progress.BarColumn(), progress.MofNCompleteColumn())
    with progress.Progress(*columns, progress.TimeElapsedColumn(), console=report.errors, transient=True) as bar:
        task = bar.add_task("start", total=None)
        # One more than the total, so that the end of a phase does not stop the clock.
        yield lambda step: bar.update(
            task, description=step.phase, completed=step.done, total=max(step.total, step.done + 1)
        )


def is_plan(path: Path) -> bool:
    """A damaged plan counts, so that the error speaks of plans."""
    return path.suffix == ".plan" or _core.is_plan(os.fsencode(path))


@dataclass
class Accuracy:
    samples: Path | None = None
    tolerance: float | None = None
    calibration: str = "best"
    pins: list[str] | None = None
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    calibration_cache: Path | None = None

    def is_given(self) -> bool:
        return bool(self.samples or self.pins or self.calibration_cache) or self.tolerance is not None

    def arguments(self, inputs: Callable[[], Sequence[camshaft.TensorInfo]]) -> dict[str, Any]:
        """For `camshaft.build`. `inputs` is asked only if the samples need it."""
        pins = [given.rpartition("=") for given in self.pins or []]
        if not all(name for name, _, _ in pins):
            raise Error("--layer-precision takes NODE=PRECISION, such as /head/Gemm=fp32")
        return {
            "samples": None if self.samples is None else files.read_samples(self.samples, inputs, self.preprocessing),
            "tolerance": self.tolerance,
            "calibration": self.calibration,
            "ranges": self.calibration_cache,
            "layer_precisions": {name.strip(): precision.strip() for name, _, precision in pins},
        }


@dataclass
class Settings:
    device: str = "auto"
    threads: int | None = None
    precision: str | None = None
    io_precision: str | None = None
    shapes: list[str] | None = None
    tune: bool = True
    verbose: bool = False
    fallback: bool = True
    disabled_passes: list[str] | None = None
    tactics: Path | None = None
    accuracy: Accuracy = field(default_factory=Accuracy)

    def _log(self, severity: str, message: str) -> None:
        if severity == "warning" or self.verbose:
            report.note(f"{severity}: {message}")

    def open(self, source: Path) -> camshaft.Engine:
        """Loads a plan, or builds a model."""
        common: dict[str, Any] = {"device": self.device, "threads": self.threads, "tune": self.tune, "log": self._log}
        with _progress_bar() as progress:
            common |= {"progress": progress, "allow_fallback": self.fallback, "tactics": self.tactics}
            if is_plan(source):
                if (
                    self.precision
                    or self.io_precision
                    or self.shapes
                    or self.disabled_passes
                    or self.accuracy.is_given()
                ):
                    raise Error(
                        f"{source} is a plan, whose precision and shapes are fixed; build its model again instead"
                    )
                return camshaft.load(source, **common)
            first, *others = parse_profiles(self.shapes) or [{}]
            tuning_shapes = {name: shapes.opt for name, shapes in first.items()}
            accuracy = self.accuracy.arguments(
                lambda: camshaft.build(source, device="reference", shapes=tuning_shapes).inputs
            )
            return camshaft.build(
                source,
                precision=self.precision or "fp32",
                io_precision=self.io_precision,
                shapes=first,
                profiles=others,
                disabled_passes=self.disabled_passes or (),
                **accuracy,
                **common,
            )
