"""The front ends that turn other frameworks' models into a `Graph` for `build`.

Each is listed here with a test that needs no framework, and is imported only for a model that passes it.
"""

import importlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from camshaft import _checks
from camshaft._core import Error
from camshaft._graph import Graph
from camshaft._images import ImageOptions
from camshaft._info import ShapeRange

Profile = Mapping[str, ShapeRange]


@dataclass(frozen=True)
class Request:
    """The options of `build` that decide how a model is read."""

    example_inputs: object
    profiles: Sequence[Profile]
    images: ImageOptions
    converters: Mapping[str, Callable[..., object]] | None = None


class Imported(NamedTuple):
    graph: Graph
    shapes: Profile
    """For a build that is given none."""


class FrontEnd(NamedTuple):
    accepts: Callable[[object], bool]
    module: str
    """It has `import_model(model, request) -> Imported`."""


def _is_pytorch(model: object) -> bool:
    if isinstance(model, str | os.PathLike):
        return os.fsdecode(_checks.path("model", model)).lower().endswith(".pt2")
    is_torch = any(base.__module__.partition(".")[0] == "torch" for base in type(model).__mro__)
    return is_torch and not _checks.is_keras_object(model)


def _is_keras(model: object) -> bool:
    if not isinstance(model, str | os.PathLike):
        return _checks.is_keras_object(model)
    path = os.fsdecode(_checks.path("model", model))
    is_saved_model = os.path.basename(path) == "saved_model.pb" or os.path.exists(f"{path}/saved_model.pb")
    return path.lower().endswith((".keras", ".h5", ".hdf5", ".json")) or is_saved_model


_FRONT_ENDS = (FrontEnd(_is_pytorch, "camshaft.torch._frontend"), FrontEnd(_is_keras, "camshaft.keras._frontend"))


def import_model(model: object, request: Request) -> Imported | None:
    """None for a model that no front end takes."""
    if request.converters is not None and not _is_keras(model):
        raise Error(f"converters is for a Keras model, but the model is a {type(model).__name__}")
    for front_end in _FRONT_ENDS:
        if front_end.accepts(model):
            imported: Imported = importlib.import_module(front_end.module).import_model(model, request)
            return imported
    if request.example_inputs is not None:
        raise Error(f"example_inputs is for a PyTorch or Keras model, but the model is a {type(model).__name__}")
    return None
