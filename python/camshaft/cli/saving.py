"""What a command saves of an engine that it has built."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

import camshaft
from camshaft import Error, _output
from camshaft.cli import options


@dataclass
class Saving:
    plan: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PLAN",
            help="Save the plan. By default `build` saves it in this folder, under the model's name.",
        ),
    ] = None
    save_calibration_cache: options.SaveCalibrationCache = None
    save_tactics: options.SaveTactics = None

    def files(self) -> list[Path | None]:
        return [self.plan, self.save_tactics, self.save_calibration_cache]

    def require_possible(self, settings: options.Settings, accuracy: options.Accuracy) -> None:
        has_ranges = (accuracy.samples or accuracy.calibration_cache) and settings.precision in ("int8", "fp8")
        if self.save_calibration_cache and not has_ranges:
            raise Error("--save-calibration-cache needs --precision int8 or fp8, with --samples or --calibration-cache")

    def save(self, engine: camshaft.Engine, settings: options.Settings, accuracy: options.Accuracy) -> None:
        if self.plan is not None:
            engine.save(self.plan)
        if self.save_tactics is not None:
            _output.replace_files({self.save_tactics: engine.tactics.encode()})
        if self.save_calibration_cache is not None:
            method = "min_max" if settings.precision == "fp8" else accuracy.calibration
            text = camshaft.write_calibration_cache(engine.ranges, method)
            _output.replace_files({self.save_calibration_cache: text.encode()})
