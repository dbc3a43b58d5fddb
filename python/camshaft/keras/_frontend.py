"""What `camshaft.build` calls for a Keras model or its file."""

from collections.abc import Sequence
from typing import Any

from camshaft import _checks
from camshaft._frontends import Imported, Profile, Request
from camshaft.keras._description import Declared, map_leaves
from camshaft.keras._engine import make_graph
from camshaft.keras._reading import files_read, read


def _with_ranges(declared: Declared, profiles: Sequence[Profile]) -> Declared:
    """A size that the profiles let vary becomes dynamic."""
    ranges = [profile[declared.name] for profile in profiles if declared.name in profile]
    shapes = [shape for each in ranges for shape in (each.min, each.max) if len(shape) == len(declared.shape)]
    varying = {axis for axis, sizes in enumerate(zip(*shapes, strict=True)) if len(set(sizes)) > 1}
    return declared._replace(shape=[None if axis in varying else size for axis, size in enumerate(declared.shape)])


def import_model(source: Any, request: Request) -> Imported:
    model = read(source, None, request.example_inputs)
    if not model.root.is_model:
        model.root.inputs = map_leaves(lambda each: _with_ranges(each, request.profiles), model.root.inputs)
    graph = make_graph(model, _checks.by_name("converters", request.converters or {}), False, False, None)
    graph._files = files_read(source, None)
    return Imported(graph, {})
