"""A model as a `Graph`, with the layout and preprocessing of the user's choice."""

from collections.abc import Mapping

from camshaft import _checks, _core
from camshaft._core import Error
from camshaft._graph import Graph
from camshaft._images import Pixels, image_options
from camshaft.keras._call import Converter
from camshaft.keras._description import Model, leaves
from camshaft.keras._lowering import lower


def is_torch_layout(what: str, layout: str) -> bool:
    if layout not in ("keras", "torch"):
        _checks.refuse(what, '"keras" or "torch"', layout)
    return layout == "torch"


def make_graph(
    model: Model, converters: Mapping[str, Converter], inputs_first: bool, outputs_first: bool, pixels: Pixels | None
) -> Graph:
    lowered = lower(model, converters)
    graph = lowered.network.graph
    for name, y in lowered.outputs.items():
        graph.output(name, y.value)
    for state in leaves(list(lowered.network.states.values())):
        graph._state[state.name] = f"{state.name}/next"
        graph.output(graph._state[state.name], state.latest.value)
    if not (inputs_first or outputs_first or pixels):
        return graph
    images = lowered.images()
    inputs, outputs = (
        [name for name, x in side.items() if x.id in images] for side in (lowered.inputs, lowered.outputs)
    )
    if pixels and not inputs:
        raise Error("pixels needs an input that is a channels-last image, and this model has none")
    options = image_options(
        dict.fromkeys(inputs, "nchw") if inputs_first else None,
        dict.fromkeys(outputs, "nchw") if outputs_first else None,
        dict.fromkeys(inputs + outputs, "nhwc"),
        dict.fromkeys(inputs, pixels) if pixels else None,
    )
    wrapped = Graph()
    wrapped._native = _core.with_images(graph._native, options)
    wrapped._state = graph._state
    return wrapped
