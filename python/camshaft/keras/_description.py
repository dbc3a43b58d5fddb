"""One description of a model, whichever version of Keras wrote its configuration."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from camshaft._core import Error
from camshaft.weights import Array

Version = tuple[int, int]

MODELS = ("Sequential", "Functional", "Model")
WRAPPERS = {
    "Bidirectional": ("forward_layer", "backward_layer"),
    "RNN": ("cell",),
    "SpectralNormalization": ("layer",),
    "TimeDistributed": ("layer",),
}
"""The attributes in which a layer holds others."""
LISTS = {"Pipeline": "layers", "StackedRNNCells": "cells"}
"""The attribute in which a layer holds a list of others."""
PROJECTIONS = ("query", "key", "gate", "value", "output")
"""The dense layers that an attention layer may hold, in the order of its weights."""


class Reference(NamedTuple):
    """One output of one call of a layer."""

    layer: str
    call: int
    output: int


class Declared(NamedTuple):
    """One of a model's inputs."""

    name: str
    dtype: str | None
    """None if nothing records it."""
    shape: list[int | None]


class Arguments(NamedTuple):
    """What a layer was called with, holding a `Reference` for each tensor."""

    positional: list[Any]
    named: dict[str, Any]


@dataclass(eq=False)
class Layer:
    name: str
    kind: str
    """The class's name."""
    config: dict[str, Any]
    built_in: bool = True
    is_operation: bool = False
    """A function applied to tensors, such as `x + y`."""
    weights: list[Array] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    """A model's layers, or what a wrapper wraps."""
    calls: list[Arguments] = field(default_factory=list)
    inputs: Any = None
    outputs: Any = None
    """A Functional model's references, in the structure that it takes and returns. A subclass has `Declared` inputs."""
    vocabulary: list[Any] | None = None
    """What a lookup was adapted to."""
    projections: dict[str, Layer] = field(default_factory=dict)
    """Those of a live attention layer, if any is quantised, by the names in `PROJECTIONS`."""
    live: Any = None
    """Keras 3's own object, whose code can be traced. A layer from a file has none."""

    @property
    def is_model(self) -> bool:
        return self.built_in and self.kind in MODELS

    @property
    def dtype(self) -> str:
        """An input's type, or another layer's policy."""
        given = self.config.get("dtype") or "float32"
        if not isinstance(given, dict):
            return str(given)
        policy = given["config"]
        if "mode" in policy:
            return f"{policy['mode']}_from_{policy['source_name']}"
        return str(policy.get("name", given["class_name"]))

    @property
    def quantization(self) -> list[str]:
        """The policy's mode, which is empty for plain weights, and then any settings."""
        return self.dtype.rpartition("_from_")[0].split("/")

    def walk(self) -> Iterator[Layer]:
        yield self
        for layer in self.layers:
            yield from layer.walk()

    def __str__(self) -> str:
        return f"{self.kind} {self.name!r}"


@dataclass
class Model:
    root: Layer
    version: Version
    """The Keras that saved it, on which some layers' meaning depends."""
    training: dict[str, Any]
    """The arguments of `compile`, if they were recorded."""
    data_format: str | None = None
    """Keras's global `image_data_format`, which no file records. None where nothing shows what it was."""
    backend: str = "tensorflow"
    """The back end that Keras would use here, on which a few results depend."""


def leaves(structure: Any) -> list[Any]:
    """In Keras's order: a dictionary's by sorted key."""
    if isinstance(structure, dict):
        structure = [structure[key] for key in sorted(structure)]
    if type(structure) in (list, tuple):
        return [leaf for item in structure for leaf in leaves(item)]
    return [structure]


def map_leaves(function: Callable[[Any], Any], structure: Any) -> Any:
    """Calls `function` in the order of `leaves`. Tuples become lists."""
    if isinstance(structure, dict):
        return {key: map_leaves(function, structure[key]) for key in sorted(structure)}
    if type(structure) in (list, tuple):
        return [map_leaves(function, item) for item in structure]
    return function(structure)


def _is_reference(value: Any) -> bool:
    return isinstance(value, list) and len(value) in (3, 4) and isinstance(value[0], str) and type(value[1]) is int


def _decode(value: Any, bare_references: bool = False) -> Any:
    """Undoes Keras's encoding of tuples, arrays, slices and tensors."""
    if bare_references and _is_reference(value):
        return _decode(value[2]) if value[0] == "_CONSTANT_VALUE" else Reference(*value[:3])
    if isinstance(value, list):
        return [_decode(item, bare_references) for item in value]
    if not isinstance(value, dict):
        return value
    config: Any = value.get("config")
    match value.get("class_name"):
        case "__keras_tensor__":
            return Reference(*config["keras_history"])
        case "__tuple__" | "TensorShape":
            items = value["items"] if "items" in value else config["value"] if isinstance(config, dict) else config
            return _decode(items, bare_references)
        case "__numpy__" | "__tensor__":
            return np.array(config["value"], config["dtype"])
        case "__slice__":
            return slice(*(_decode(config[key]) for key in ("start", "stop", "step")))
        case "__ellipsis__":
            return ...
    return {key: _decode(item, bare_references) for key, item in value.items()}


def _arguments(node: Any) -> Arguments:
    if isinstance(node, dict) and "args" in node:
        return Arguments(_decode(node["args"]), _decode(node.get("kwargs", {})))
    # Keras 2 lists the first argument's tensors, and repeats the other arguments after each.
    first = node
    while not _is_reference(first):
        first = next(iter(first.values())) if isinstance(first, dict) else first[0]
    tensors = _decode(node, bare_references=True)
    is_single = isinstance(node, list) and node == [first]
    named = _decode(first[3], bare_references=True) if len(first) == 4 else {}
    return Arguments([tensors[0] if is_single else tensors], named)


def describe(entry: dict[str, Any]) -> Layer:
    """A layer or a model, without its weights."""
    kind, config = entry["class_name"], entry["config"]
    # Before Keras 2.2.3, a Sequential model's configuration was the list of its layers.
    config = {"layers": config} if isinstance(config, list) else dict(config)
    built_in = "module" not in entry or str(entry["module"]).partition(".")[0] in ("keras", "tf_keras")
    layer = Layer(str(entry.get("name", config.get("name", kind))), kind, {}, built_in)
    layer.calls = [_arguments(node) for node in entry.get("inbound_nodes", [])]
    if layer.is_model:
        if "layers" not in config:
            raise Error(f"{layer} records no layers; only Sequential and Functional models can be converted")
        layer.layers = [describe(each) for each in config.pop("layers")]
        layer.inputs = _decode(config.pop("input_layers", None), bare_references=True)
        layer.outputs = _decode(config.pop("output_layers", None), bare_references=True)
        config.setdefault("build_input_shape", (entry.get("build_config") or {}).get("input_shape"))
    elif built_in and kind == "Bidirectional":
        forward, backward = config.pop("layer"), config.pop("backward_layer", None)
        layer.layers = [describe(forward), describe(backward or forward)]
        if backward is None:
            layer.layers[1].config["go_backwards"] = not layer.layers[0].config.get("go_backwards")
    elif built_in and kind in WRAPPERS:
        layer.layers = [describe(config.pop(name)) for name in WRAPPERS[kind]]
    elif built_in and kind in LISTS:
        layer.layers = [describe(each) for each in config.pop(LISTS[kind])]
    elif built_in and kind not in ("InputLayer", "Discretization"):  # These two record no "trainable".
        is_keras_op = ".ops." in entry["module"] if "module" in entry else "trainable" not in config
        layer.is_operation = is_keras_op or kind in ("TFOpLambda", "SlicingOpLambda")
    layer.config = _decode(config)
    return layer
