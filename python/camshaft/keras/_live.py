"""Describes Keras's objects in memory, as `_reading` describes its files."""

import json
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np

from camshaft._core import Error
from camshaft.keras._description import LISTS, PROJECTIONS, WRAPPERS, Declared, Layer, describe, leaves, map_leaves


def is_traceable(live: Any) -> bool:
    """Whether it is a layer of Keras 3, whose code calls `keras.ops` and not TensorFlow."""
    return any(base.__module__ == "keras.src.layers.layer" for base in type(live).__mro__)


def is_stock(live: Any) -> bool:
    return type(live).__module__.startswith("keras.") and type(live).__name__ not in ("Layer", "Model")


def live_layers(layer: Layer, live: Any) -> list[tuple[Layer, Any]]:
    """Pairs a description's layers, at every depth, with Keras's objects."""
    parts: list[tuple[Layer, Any]] = []
    if layer.is_model:
        by_name = {each.name: each for each in live.layers}
        parts = [(each, by_name[each.name]) for each in layer.layers if each.name in by_name]
    elif layer.layers:
        kind = layer.kind
        inner = getattr(live, LISTS[kind]) if kind in LISTS else [getattr(live, name) for name in WRAPPERS[kind]]
        parts = list(zip(layer.layers, inner, strict=True))
    return [(layer, live), *(pair for part in parts for pair in live_layers(*part))]


def _projections(live: Any) -> dict[str, Any]:
    found = {name: getattr(live, f"_{name}_dense", None) for name in PROJECTIONS}
    return {name: part for name, part in found.items() if part is not None}


def attach(root: Layer, live: Any) -> None:
    for layer, each in live_layers(root, live):
        layer.live = each if is_traceable(each) else None
        if layer.kind == "IntegerLookup":
            layer.vocabulary = each.get_vocabulary()
            layer.weights = [np.asarray(each.idf_weights_const)] if each.output_mode == "tf_idf" else []
        elif layer.built_in and any(getattr(part, "quantization_mode", None) for part in _projections(each).values()):
            layer.projections = {name: describe_live(part) for name, part in _projections(each).items()}
        elif layer.built_in and layer.quantization[0] and hasattr(each, "lora_enabled"):
            if each.lora_enabled:
                raise Error(
                    f"{layer} is quantised and has an adapter; save the model, which merges them, and pass the file"
                )
            stored: dict[str, Any] = {}
            each.save_own_variables(stored)  # In a file's order.
            layer.weights = [np.asarray(sys.modules["keras"].ops.convert_to_numpy(x)) for x in stored.values()]
        elif getattr(each, "lora_enabled", False):
            # Its last two weights are the adapter, which Keras adds to the first here and when it saves.
            merged = each.embeddings if hasattr(each, "embeddings") else each.kernel
            layer.weights = [sys.modules["keras"].ops.convert_to_numpy(merged), *each.get_weights()[1:-2]]
        elif not layer.layers:
            layer.weights = [np.asarray(array) for array in each.get_weights()]


def _serialized(live: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Keras warns that lambdas are unsafe to save.
        return json.loads(json.dumps(sys.modules["keras"].saving.serialize_keras_object(live)))


def _own_config(live: Any) -> dict[str, Any]:
    try:
        _serialized(config := live.get_config())
    except (NotImplementedError, TypeError, ValueError):
        return {"name": live.name, "trainable": live.trainable}
    return dict(config)


@contextmanager
def _with_configs(root: Any) -> Iterator[None]:
    """A layer that is traced need not be one that Keras could save."""
    with ExitStack() as stack:
        for live in reversed(root._flatten_layers()):
            if not is_stock(live) or type(live).__name__ == "Lambda":
                stack.enter_context(mock.patch.dict(vars(live), get_config=_own_config(live).copy))
        yield


def entry_of(live: Any) -> Any:
    """What `model.to_json()` holds, for any layer of Keras 3."""
    with _with_configs(live):
        entry = _serialized(live)
    return entry if is_stock(live) else entry | {"module": None}


def describe_live(live: Any) -> Layer:
    layer = describe(entry_of(live))
    attach(layer, live)
    return layer


def _recorded_inputs(live: Any) -> Any:
    """Keras records the shapes of a subclassed model's first call, but not the types."""
    if getattr(live, "_inputs_struct", None) is not None:
        return live.input
    shapes = (live.get_build_config() or {}).get("input_shape")
    if shapes is None:
        raise Error(f"{live.name!r} does not record its inputs; pass example_inputs")

    def declared(given: Any) -> Any:
        if isinstance(given, dict):
            return {key: declared(item) for key, item in given.items()}
        is_shape = all(size is None or isinstance(size, int) for size in given)
        return Declared("", None, [None, *given[1:]]) if is_shape else [declared(item) for item in given]

    return declared(shapes)


def _declared(example: Any) -> Declared:
    if isinstance(example, Declared):
        return example
    if not hasattr(example, "shape"):
        raise Error(f"example_inputs must hold arrays or keras.Input objects, not a {type(example).__name__}")
    keras = sys.modules["keras"]
    dtype = keras.backend.standardize_dtype(example.dtype)
    shape = list(example.shape) if isinstance(example, keras.KerasTensor) else [None, *example.shape[1:]]
    return Declared("", "float32" if "float" in dtype else dtype, shape)


def inputs_of_subclass(live: Any, example_inputs: Any) -> Any:
    """A `Declared` for each input, in the structure that the model takes."""
    if not live.built:
        raise Error(f"{live.name!r} has no weights yet; call it once, or load its weights")
    if isinstance(example_inputs, tuple) and len(example_inputs) == 1:
        example_inputs = example_inputs[0]
    structure = map_leaves(_declared, _recorded_inputs(live) if example_inputs is None else example_inputs)
    count = len(leaves(structure))
    is_named = isinstance(structure, dict) and len(structure) == count
    names = iter(sorted(structure) if is_named else ["input"] + [f"input_{i}" for i in range(1, count)])
    return map_leaves(lambda each: each._replace(name=next(names)), structure)
