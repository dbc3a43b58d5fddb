"""A model as a `Graph`, with the layout and preprocessing of the user's choice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from camshaft import _checks
from camshaft._core import Error
from camshaft._graph import Graph
from camshaft._value import Value
from camshaft.keras._call import Converter
from camshaft.keras._description import Model
from camshaft.keras._lowering import lower
from camshaft.keras._network import first_order, last_order


@dataclass(frozen=True)
class Pixels:
    """Makes image inputs uint8. The model sees (pixels * scale - mean) / std, after any reversal of the channels."""

    scale: float = 1.0
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    reverse_channels: bool = False

    def _apply(self, x: Value) -> Value:
        mean, std = np.asarray(self.mean, np.float64), np.asarray(self.std, np.float64)
        if any(each.shape not in ((), (x.shape[-1],)) for each in (mean, std)) or not std.all():
            raise Error(f"mean and std must each be one number or {x.shape[-1]}, and std not zero; got {self}")
        x = (x[..., ::-1] if self.reverse_channels else x).astype("float32")
        return x * (self.scale / std).astype(np.float32) - (mean / std).astype(np.float32)


def is_torch_layout(what: str, layout: str) -> bool:
    if layout not in ("keras", "torch"):
        _checks.refuse(what, '"keras" or "torch"', layout)
    return layout == "torch"


def make_graph(
    model: Model, converters: Mapping[str, Converter], inputs_first: bool, outputs_first: bool, pixels: Pixels | None
) -> Graph:
    lowered = lower(model, converters)
    images = lowered.images() if inputs_first or outputs_first or pixels else set()
    image_inputs = {name for name, x in lowered.inputs.items() if x.id in images}
    image_outputs = {name for name, y in lowered.outputs.items() if y.id in images and outputs_first}
    if pixels and not image_inputs:
        raise Error("pixels needs an input that is a channels-last image, and this model has none")

    def declare(graph: Graph, name: str, dtype: str, shape: list[int | str]) -> Value:
        if name not in image_inputs:
            return graph.input(name, dtype, shape)
        order = first_order(len(shape)) if inputs_first else range(len(shape))
        x = graph.input(name, "uint8" if pixels else dtype, [shape[axis] for axis in order])
        x = x.transpose(last_order(x.ndim)) if inputs_first else x
        return pixels._apply(x) if pixels else x

    if inputs_first or pixels:
        lowered = lower(model, converters, declare)
    graph = lowered.network.graph
    for name, y in lowered.outputs.items():
        graph.output(name, y.value.transpose(first_order(y.ndim)) if name in image_outputs else y.value)
    return graph
