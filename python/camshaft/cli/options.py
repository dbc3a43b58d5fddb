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
from camshaft import Error, ShapeRange, _core, _output
from camshaft.cli import files, report
from camshaft.cli.images import Preprocessing
from camshaft.cli.keras_options import KerasOptions


def building(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Building", **settings)


Source = Annotated[Path, typer.Argument(metavar="PLAN|MODEL", help="A plan, or an ONNX, Keras or .pt2 file to build.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document, for scripts.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show the build's log.")]
Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda[:N]", help="Where it runs.")]
Threads = Annotated[int | None, typer.Option(metavar="N", help="CPU threads. By default all.")]
Precision = Annotated[
    str | None,
    building(metavar="P", help="The type to compute in: fp32 (the default), tf32, fp16, bf16, int8 or fp8."),
]
IoPrecision = Annotated[str | None, building(metavar="P", help="The type of floating-point inputs and outputs.")]
WeightPrecision = Annotated[
    str | None, building(metavar="P", help="int8 or int4: packs the weights of linear layers and embeddings.")
]
SkipPadding = Annotated[
    bool, building("--skip-padding", help="Gives zeros at the tokens that an attention mask hides, and skips them.")
]
Shapes = Annotated[
    list[str] | None,
    building(
        "--shape",
        metavar="NAME=MIN:OPT:MAX",
        help="An input's shape, such as x=8x3x224x224, or its range. Naming an input again adds a profile.",
    ),
]
StatePairs = Annotated[
    list[str] | None,
    building(
        "--state", metavar="IN=OUT|auto", help="An input that an output feeds in the next run. auto finds caches."
    ),
]
MaxLength = Annotated[int | None, building(metavar="N", help="The capacity of state that grows.")]
Samples = Annotated[
    Path | None,
    building(metavar="DIR|FILE", help="Calibration data: .npy, .npz or image files, one sample or batch each."),
]
Tolerance = Annotated[
    float | None,
    building(
        metavar="T",
        help="The most error of an output on the samples. Layers are widened to fit. "
        "By default 0.1 in int8 and fp8; inf widens nothing.",
    ),
]
Calibration = Annotated[str, building(metavar="M", help="For int8: best, entropy, min_max or percentile.")]
CalibrationCache = Annotated[
    Path | None, building(metavar="FILE", help="Take tensors' ranges from a TensorRT calibration cache.")
]
SaveCalibrationCache = Annotated[Path | None, building(metavar="FILE", help="Write the ranges used, as such a cache.")]
Pins = Annotated[list[str] | None, building("--layer-precision", metavar="NODE=P", help="One layer's precision.")]
InputFiles = Annotated[
    list[str] | None,
    typer.Option("--input", "-i", metavar="NAME=FILE", help="A .npy, .npz or image file. NAME may be left out."),
]
Tune = Annotated[bool, building(help="Time the tactics. Without that, every build gives the same bytes.")]
Tactics = Annotated[Path | None, building(metavar="FILE", help="Use the tactics in this file, with no timing.")]
SaveTactics = Annotated[Path | None, building(metavar="FILE", help="Write the tactics chosen, as text.")]
Fallback = Annotated[bool, building(help="Allow layers to run on the slow reference back end.")]
DisabledPasses = Annotated[list[str] | None, building("--disable-pass", metavar="NAME", help="Skip an optimisation.")]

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


def parse_state(options: list[str] | None) -> dict[str, str] | str | None:
    if options == ["auto"]:
        return "auto"
    pairs = [given.partition("=") for given in options or []]
    if not all(name.strip() and output.strip() for name, _, output in pairs):
        raise Error("--state takes INPUT=OUTPUT, such as h_in=h_out, or else auto alone")
    return {name.strip(): output.strip() for name, _, output in pairs} or None


@contextmanager
def progress_bar() -> Iterator[Any]:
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
    return path.suffix == ".plan" or (not path.is_dir() and _core.is_plan(os.fsencode(path)))


@dataclass
class Accuracy:
    samples: Samples = None
    tolerance: Tolerance = None
    calibration: Calibration = "best"
    calibration_cache: CalibrationCache = None
    pins: Pins = None

    def is_given(self) -> bool:
        return bool(self.samples or self.pins or self.calibration_cache) or self.tolerance is not None

    def arguments(self, inputs: Callable[[], Sequence[camshaft.TensorInfo]], images: Preprocessing) -> dict[str, Any]:
        """For `camshaft.build`. `inputs` is asked only if the samples need it."""
        pins = [given.rpartition("=") for given in self.pins or []]
        if not all(name for name, _, _ in pins):
            raise Error("--layer-precision takes NODE=PRECISION, such as /head/Gemm=fp32")
        return {
            "samples": None if self.samples is None else files.read_samples(self.samples, inputs, images),
            "tolerance": self.tolerance,
            "calibration": self.calibration,
            "ranges": self.calibration_cache,
            "layer_precisions": {name.strip(): precision.strip() for name, _, precision in pins},
        }


@dataclass
class Settings:
    """What every command that makes an engine takes. See `groups.grouped`."""

    device: Device = "auto"
    threads: Threads = None
    precision: Precision = None
    io_precision: IoPrecision = None
    weight_precision: WeightPrecision = None
    skip_padding: SkipPadding = False
    shapes: Shapes = None
    state: StatePairs = None
    max_length: MaxLength = None
    tune: Tune = True
    verbose: Verbose = False
    fallback: Fallback = True
    disabled_passes: DisabledPasses = None
    tactics: Tactics = None
    images: Preprocessing = field(default_factory=Preprocessing)
    keras: KerasOptions = field(default_factory=KerasOptions)

    def _log(self, severity: str, message: str) -> None:
        if severity == "warning" or self.verbose:
            report.note(f"{severity}: {message}")

    def _changes_plan(self) -> bool:
        asked = (self.precision, self.io_precision, self.weight_precision, self.shapes, self.disabled_passes)
        more = (self.skip_padding, self.state, self.max_length)
        return any((*asked, *more)) or self.images.changes_plan() or self.keras.is_given()

    def _model(self, source: Path) -> Path | camshaft.Graph:
        if not self.keras.is_given():
            return source
        from camshaft import keras

        return keras.to_graph(source, **self.keras.arguments())

    def files_read(self, source: Path, accuracy: Accuracy | None = None) -> Iterator[Path | None]:
        """What `open` reads, for `targets.require_writable`."""
        yield from _output.files_of_model(source)
        yield from (self.tactics, self.keras.weights, self.keras.converters)
        if accuracy is not None:
            yield accuracy.calibration_cache
            yield from files.sample_files(accuracy.samples) if accuracy.samples else ()

    def open(self, source: Path, accuracy: Accuracy | None = None, own_state: bool = True) -> camshaft.Engine:
        """Loads a plan, or builds a model. Without `own_state`, a stateful model's states are inputs and outputs."""
        accuracy = accuracy or Accuracy()
        common: dict[str, Any] = {"device": self.device, "threads": self.threads, "tune": self.tune, "log": self._log}
        with progress_bar() as progress:
            common |= {"progress": progress, "allow_fallback": self.fallback, "tactics": self.tactics}
            if is_plan(source):
                if self._changes_plan() or accuracy.is_given():
                    raise Error(
                        f"{source} is a plan, whose precision and shapes are fixed; build its model again instead"
                    )
                return camshaft.load(source, **common)
            model, images = self._model(source), self.images.arguments()
            first, *others = parse_profiles(self.shapes) or [{}]
            tuning_shapes = {name: shapes.opt for name, shapes in first.items()}

            def inputs() -> Sequence[camshaft.TensorInfo]:
                return camshaft.build(model, device="reference", shapes=tuning_shapes, **images).inputs

            return camshaft.build(
                model,
                precision=self.precision or "fp32",
                io_precision=self.io_precision,
                weight_precision=self.weight_precision,
                skip_padding=self.skip_padding,
                shapes=first,
                profiles=others,
                state=parse_state(self.state) or (None if own_state else {}),
                max_length=self.max_length,
                disabled_passes=self.disabled_passes or (),
                **images,
                **accuracy.arguments(inputs, self.images),
                **common,
            )
