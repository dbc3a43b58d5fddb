"""The options of `torch.compile`, which are those of `camshaft.build`."""

import inspect
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from camshaft import _checks
from camshaft._build import build
from camshaft._core import Error
from camshaft._graph import Graph

_OF_THE_INTERFACE = ("example_inputs", "io_precision", "input_layout", "output_layout", "model_layout", "pixels")
_OF_SHAPES = ("shapes", "profiles")
_OF_ONE_MODEL = ("samples", "tolerance", "ranges", "layer_precisions", "tactics", "log", "progress")
_LEVELS = {"info": logging.INFO, "warning": logging.WARNING}


class Options:
    """They are checked at once, since later a build that fails only leaves its part in PyTorch."""

    def __init__(self, given: Mapping[str, Any] | None) -> None:
        self.for_build = dict(given or {})
        known = list(inspect.signature(build).parameters)[1:]
        for name in self.for_build:
            if name not in known:
                raise Error(f'there is no option "{name}"; those of camshaft.build are {", ".join(known)}')
            if name in _OF_THE_INTERFACE:
                raise Error(f"{name} would change how the module is called; use camshaft.build for it")
            if name in _OF_SHAPES:
                raise Error(f"torch.compile takes {name} from the calls; bound a size with torch._dynamo.mark_dynamic")
        samples = self.for_build.pop("samples", None)
        self.samples = None if samples is None else _checks.items("samples", samples)
        if self.for_build.get("tolerance") is not None and samples is None:
            raise Error("a tolerance needs samples")

        graph = Graph()
        graph.output("y", -graph.input("x", "float32", [1]))
        trial = {name: value for name, value in self.for_build.items() if name not in _OF_ONE_MODEL}
        if self.samples is not None or "ranges" in self.for_build:
            trial["samples"] = [{"x": np.ones(1, np.float32)}]
        trial.update(device=trial.get("device", "cpu"), tune=False, log=lambda *_: None)
        build(graph, **trial)

    def log(self, severity: str, message: str) -> None:
        if (callback := self.for_build.get("log")) is not None:
            callback(severity, message)
        else:
            logging.getLogger("camshaft").log(_LEVELS[severity], "%s", message)
