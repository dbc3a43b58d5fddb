"""Compares a PyTorch module, layer by layer, with Keras where that can judge, and else with the reference back end."""

import math
import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from camshaft import _checks, _output
from camshaft._engine import compile_graph
from camshaft._options import load_options
from camshaft.keras._description import Layer, leaves
from camshaft.keras._live import live_layers
from camshaft.keras._lowering import Lowered
from camshaft.keras._network import Tensor
from camshaft.keras._reading import parse_version
from camshaft.keras._torch.module import Module
from camshaft.weights import Array

_BATCH = 2
_SAFE_KERAS = (3, 12)  # Earlier versions could be made to run code from a file despite safe_mode.


@dataclass(frozen=True)
class LayerDifference:
    name: str
    kind: str
    keras_shape: tuple[int, ...]
    torch_shape: tuple[int, ...]
    difference: float
    """The largest, in absolute terms."""
    error: float
    """The same, over the largest magnitude that the judge gave."""


def sample_inputs(lowered: Lowered, size: int) -> list[Array]:
    """Seeded. `size` stands for the sizes that are unknown. Integers and tokens include zeros, which masks drop."""
    random, arrays = np.random.default_rng(0), []
    tables = [len(step.settings["weight"]) for step in lowered.network.steps if step.kind == "embedding"]
    are_tokens = {step.operands[0].id for step in lowered.network.steps if step.kind == "cast" and tables}
    for x in lowered.inputs.values():
        shape = [known or (size if axis else _BATCH) for axis, known in enumerate(x.shape)]
        if "float" in x.dtype and x.id not in are_tokens:
            arrays.append(random.standard_normal(shape).astype(x.dtype))
        else:
            tokens = random.integers(0, min(tables, default=100), shape) * (random.random(shape) > 0.2)
            arrays.append(tokens.astype(x.dtype))
    return arrays


def _load_in_keras(source: Any, lowered: Lowered, notes: list[str]) -> Any:
    if _checks.is_keras_object(source):
        return source
    if lowered.model.version < (3, 0) or not find_spec("keras") or not str(source).endswith((".keras", ".h5", ".hdf5")):
        return None
    if any(layer.weights and layer.dtype != "float32" for layer in lowered.model.root.walk()):
        return None  # Keras would compute in 16 bits.
    if not find_spec("tensorflow"):
        os.environ.setdefault("KERAS_BACKEND", "torch")
    try:
        keras = _output.optional("keras")
        installed = parse_version(keras.__version__)
        # What masks, RandomCrop and a recorded `training` mean has changed between versions.
        is_masked = any(y.mask for results in lowered.results.values() for y in results)
        has_changed = is_masked or any(
            layer.kind == "RandomCrop" or any(call.named.get("training") for call in layer.calls)
            for layer in lowered.model.root.walk()
        )
        if installed >= _SAFE_KERAS and (installed == lowered.model.version or not has_changed):
            return keras.saving.load_model(source, compile=False, safe_mode=True)
    except Exception as error:  # Keras raises many kinds.
        notes.append(f"Keras could not load the model: {str(error).splitlines()[0][:200]}")
    return None


def _to_numpy(x: Any) -> Array:
    return np.asarray(x.detach().cpu().float() if hasattr(x, "detach") else x)


def _run_keras(live: Any, lowered: Lowered, inputs: list[Array]) -> tuple[dict[Layer, Array], list[Array]]:
    """Each layer's first output, caught by wrapping its `call` for one run, and the model's outputs."""
    caught: dict[Layer, list[Array]] = defaultdict(list)

    def record(layer: Layer, call: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        result = call(*arguments, **named)
        caught[layer].append(_to_numpy(leaves(result)[0]))
        return result

    root = lowered.model.root
    pairs = live_layers(root, live)
    wrapped = {part for layer, _ in pairs if not layer.is_model for each in layer.layers for part in each.walk()}
    originals = [(layer, each, each.call) for layer, each in pairs if not layer.is_model and layer not in wrapped]
    given = dict(zip(sorted(root.inputs), inputs, strict=True)) if isinstance(root.inputs, dict) else None
    try:
        for layer, each, call in originals:
            each.call = partial(record, layer, call)
        outputs = live(given or (inputs if len(inputs) > 1 else inputs[0]), training=False)
    finally:
        for _, each, call in originals:
            each.call = call
    once = {layer: arrays[0] for layer, arrays in caught.items() if len(arrays) == 1}
    return once, [_to_numpy(y) for y in leaves(outputs)]


def _run_reference(lowered: Lowered, tensors: list[Tensor], inputs: list[Array]) -> list[Array]:
    graph = lowered.network.graph
    for index, y in enumerate(tensors):
        graph.output(f"compared/{index}", y.value)
    engine = compile_graph(graph, load_options(device="reference"))
    return list(engine.run(dict(zip(lowered.inputs, inputs, strict=True))).values())


def _difference(name: str, kind: str, expected: Array, actual: Array, order: tuple[int, ...]) -> LayerDifference:
    wanted = expected.transpose(order).astype(np.float64) if expected.ndim == len(order) else expected
    difference = error = math.inf
    if wanted.shape == actual.shape:
        agree = (wanted == actual) | (np.isnan(wanted) & np.isnan(actual))
        with np.errstate(invalid="ignore"):
            difference = float(np.nan_to_num(np.abs(wanted - actual)[~agree], nan=math.inf).max(initial=0))
        error = difference / (float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0)) or 1)
    return LayerDifference(name, kind, expected.shape, actual.shape, difference, error)


def compare(module: Module, source: Any, may_load: bool, size: int) -> tuple[str, list[LayerDifference]]:
    """The judge's name, and a row for each layer that is called once, then for each output of the module as written."""
    torch, lowered, held = _output.optional("torch", "torch"), module.lowered, module.source.held
    inputs, outputs = sample_inputs(lowered, size), list(lowered.outputs.values())
    layers = {x: ys[0] for x, ys in lowered.results.items() if len(ys) == 1 and ys[0].id in held and not x.is_model}
    live = _load_in_keras(source, lowered, module.notes) if may_load or _checks.is_keras_object(source) else None
    if live is None:
        arrays = _run_reference(lowered, [*layers.values(), *outputs], inputs)
        expected, expected_outputs = dict(zip(layers, arrays, strict=False)), arrays[len(layers) :]
    else:
        with torch.no_grad():
            expected, expected_outputs = _run_keras(live, lowered, inputs)
    given = [
        torch.tensor(a).permute(module.outer_order(x)) for a, x in zip(inputs, lowered.inputs.values(), strict=True)
    ]
    with torch.no_grad():
        inner = module.instance([f"return [{', '.join(held[y.id].variable for y in layers.values())}]"])(*given)
        outer = leaves(module.instance()(*given))
    rows = [
        _difference(layer.name, layer.kind, expected[layer], actual.numpy(), held[y.id].order)
        for (layer, y), actual in zip(layers.items(), inner, strict=True)
        if layer in expected
    ]
    for (name, y), wanted, actual in zip(lowered.outputs.items(), expected_outputs, outer, strict=True):
        rows.append(_difference(name, "output", wanted, actual.numpy(), module.outer_order(y)))
    return "Camshaft's reference" if live is None else "Keras", rows
