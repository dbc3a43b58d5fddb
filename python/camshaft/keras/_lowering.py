"""Runs a model's description on symbolic tensors, which turns its layers into a `Network`'s steps."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from camshaft import _dtypes
from camshaft._core import Error
from camshaft.keras import _arrays as arrays
from camshaft.keras import _operations
from camshaft.keras._call import LAYERS, Call, Converter
from camshaft.keras._description import Declared, Layer, Model, Reference, leaves, map_leaves
from camshaft.keras._layers import applications
from camshaft.keras._network import Network, Tensor
from camshaft.keras._operations import complex_numbers
from camshaft.keras._tracing import Tracer

_FLOAT_POLICIES = ("float32", "float16", "bfloat16", "mixed_float16", "mixed_bfloat16")
_INTEGER_POLICIES = ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
# Their type is that of their result, and they do not cast their inputs to it.
_ENCODERS = ("CategoryEncoding", "Discretization", "HashedCrossing", "Hashing", "IntegerLookup")
_SAME_IN_TRAINING = ("AutoContrast", "CenterCrop", "ContrastLimitedAdaptiveHistogramEqualization", "Resizing")
_SPATIAL = ("conv", "conv_transpose", "pool", "resize")
_KEEP_AXES = (
    "apply",
    "cast",
    "dropout",
    "pad",
    "index",
    "flip",
    "concat",
    "softmax",
    "batch_norm",
    "group_norm",
    "reduce",
)
_PER_PIXEL = ("dense", "layer_norm")


class _Located(Error):
    """An error that names its layer already."""


@dataclass
class Lowered:
    model: Model
    network: Network = field(default_factory=Network)
    inputs: dict[str, Tensor] = field(default_factory=dict)
    outputs: dict[str, Tensor] = field(default_factory=dict)
    results: dict[Layer, list[Tensor]] = field(default_factory=lambda: defaultdict(list))
    """The first output of each call of each layer."""

    def images(self) -> set[int]:
        """The tensors that are channels-last images or signals, which PyTorch's users expect channels first."""
        steps = self.network.steps
        found = {x.id for step in steps if step.kind in _SPATIAL for x in (step.operands[0], *step.results)}
        found |= self.network.images
        if not any(layer.config.get("data_format") == "channels_first" for layer in self.model.root.walk()):
            found |= {x.id for x in self.inputs.values() if x.ndim >= 4}
        groups = [
            {x.id for x in (*step.operands, y) if isinstance(x, Tensor) and x.ndim == y.ndim}
            for step in steps
            for y in step.results
            if step.kind in _KEEP_AXES or (step.kind in _PER_PIXEL and y.ndim >= 4)
        ]
        while joined := [group for group in groups if group & found and not group <= found]:
            found.update(*joined)
        return found


def _map_references(structure: Any, function: Callable[[Reference], Any]) -> Any:
    if isinstance(structure, Reference):
        return function(structure)
    if isinstance(structure, slice):
        return slice(*_map_references([structure.start, structure.stop, structure.step], function))
    if isinstance(structure, dict):
        return {key: _map_references(item, function) for key, item in structure.items()}
    return [_map_references(item, function) for item in structure] if isinstance(structure, list | tuple) else structure


def _references(structure: Any) -> list[Reference]:
    found: list[Reference] = []
    _map_references(structure, found.append)
    return found


class _Lowering:
    def __init__(self, model: Model, converters: Mapping[str, Converter]) -> None:
        self.converters = converters
        self.lowered = Lowered(model)
        self.network = self.lowered.network
        self.tracer = Tracer()

    def _custom(self, layer: Layer) -> Converter | None:
        keys = (layer.name, layer.kind, str(layer.config.get("function")) if layer.is_operation else "")
        return next((self.converters[key] for key in keys if key in self.converters), None)

    @staticmethod
    def _built_in(layer: Layer) -> Converter | None:
        if layer.is_operation:
            return _operations.find(layer)
        if not layer.built_in:
            return None
        return applications.preprocess_input if applications.preprocessing_mode(layer) else LAYERS.get(layer.kind)

    def _is_traced(self, layer: Layer) -> bool:
        return layer.live is not None and (not layer.built_in or (layer.kind == "Lambda" and not self._built_in(layer)))

    def unknown(self, layer: Layer) -> list[Layer]:
        if self._custom(layer) or self._is_traced(layer) or layer.kind == "InputLayer":
            return []
        if layer.is_model or self._built_in(layer):
            return [found for each in layer.layers for found in self.unknown(each)]
        return [layer]

    def run(self, layer: Layer, positional: Sequence[Any], named: dict[str, Any]) -> Any:
        outer = self.network.scope
        self.network.scope = (*outer, layer)
        try:
            result = self._convert(layer, positional, named)
        except _Located:
            raise
        except Error as error:
            raise _Located(f"{layer}: {error}") from None
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RuntimeError) as error:
            cause = "its configuration or arguments are malformed"
            if self._custom(layer):
                cause = "its converter failed"
            elif self._is_traced(layer) or any(map(callable, positional)):
                cause = "its code cannot be traced; write it with Keras's layers and keras.ops, or give it a converter"
            raise _Located(f"{layer}: {cause} ({type(error).__name__}: {error})") from error
        finally:
            self.network.scope = outer
        if not self.network.loops:
            self.lowered.results[layer].append(leaves(result)[0])
        return result

    def _autocast(self, given: Any, dtype: str) -> Any:
        """Keras 3 casts a layer's floating-point inputs to its type, even an integer one."""
        if isinstance(given, list):
            return [self._autocast(item, dtype) for item in given]
        is_float = isinstance(given, Tensor) and _dtypes.is_float(given.dtype)
        return self.network.cast(given, dtype).masked(given.mask) if is_float else given

    def _convert(self, layer: Layer, positional: Sequence[Any], named: dict[str, Any]) -> Any:
        model = self.lowered.model
        trace, settings = self.tracer.call_function, (model.data_format, model.backend)
        call = Call(layer, self.network, model.version, named, self.converters, self.run, trace, *settings)
        has_policy = not (layer.is_model or layer.is_operation or layer.kind in _ENCODERS)
        is_integer = has_policy and layer.dtype in _INTEGER_POLICIES
        if is_integer and model.version >= (3, 0) and layer.config.get("autocast", True):
            positional = self._autocast(list(positional), layer.dtype)
        if custom := self._custom(layer):
            result = custom(call, *positional)
            if not all(isinstance(x, Tensor) for x in leaves(result)):
                raise Error(f"its converter must return a tensor or a list of them, not {type(result).__name__}")
            return result
        if call.get("training", False) and layer.kind not in _SAME_IN_TRAINING:
            raise Error("it is called with training=True, and only inference is converted")
        if self._is_traced(layer):
            return self.tracer.call_layer(call, *positional)
        if layer.is_model:
            given = [arrays.as_tensor(self.network, x) for x in leaves(list(positional) or call.get("inputs"))]
            masks = leaves(call.get("mask", [None] * len(given)))
            return self.run_model(layer, [x.masked(mask or x.mask) for x, mask in zip(given, masks, strict=True)])
        if layer.weights and has_policy and layer.dtype.rpartition("_from_")[2] not in _FLOAT_POLICIES:
            raise Error(f"its dtype policy is {layer.dtype}; save the model in float32")
        if (converter := self._built_in(layer)) is None:
            raise Error("no converter is built in for it; pass one in converters=")
        if layer.is_operation and complex_numbers.is_involved(call, tuple(positional)):
            converter = partial(complex_numbers.convert_complex, converter)
        result = converter(call, *(positional or ([call.get("inputs")] if "inputs" in named else [])))
        call.check_all_was_read()
        if is_integer and model.version >= (3, 0) and any(_dtypes.is_float(y.dtype) for y in leaves(result)):
            raise Error(f"it computes in {layer.dtype}, which is not supported for this layer; give it a converter")
        return map_leaves(lambda y: y and y.masked(None), result) if layer.is_operation else result

    def run_model(self, model: Layer, inputs: list[Tensor]) -> Any:
        if model.kind != "Sequential":
            return self._run_functional(model, inputs)
        x: Any = inputs[0] if len(inputs) == 1 else inputs
        for layer in model.layers:
            x = x if layer.kind == "InputLayer" else self.run(layer, [x], {})
        return x

    def _run_functional(self, model: Layer, inputs: list[Tensor]) -> Any:
        # Versions of Keras number a layer's calls from different starts, but all keep their order.
        numbers = defaultdict(set)
        for reference in _references([model.outputs, [layer.calls for layer in model.layers]]):
            numbers[reference.layer].add(reference.call)
        waiting = [
            (layer, number, call)
            for layer in model.layers
            for number, call in zip(sorted(numbers[layer.name]), layer.calls, strict=bool(layer.calls))
        ]
        done = {(r.layer, r.call): [x] for r, x in zip(leaves(model.inputs), inputs, strict=True)}

        def resolve(structure: Any) -> Any:
            return _map_references(structure, lambda r: self.network.current(done[r.layer, r.call][r.output]))

        while waiting:
            blocked = []
            for layer, number, call in waiting:
                if all((r.layer, r.call) in done for r in _references(call)):
                    positional, named = resolve(call)
                    if (3, 0) <= self.lowered.model.version < (3, 16):
                        named.pop("training", None)  # These versions record a default, and override it in `predict`.
                    done[layer.name, number] = leaves(self.run(layer, positional, named))
                else:
                    blocked.append((layer, number, call))
            if len(blocked) == len(waiting):
                raise Error(f"{blocked[0][0]} takes a tensor that no layer gives")
            waiting = blocked
        outputs = resolve(model.outputs)
        return outputs[0] if isinstance(outputs, list) and len(outputs) == 1 else outputs


def _declared_inputs(root: Layer) -> list[Declared]:
    if not root.is_model:
        return leaves(root.inputs)
    by_name = {layer.name: layer for layer in root.layers}
    layers = root.layers[:1] if root.kind == "Sequential" else [by_name[r.layer] for r in leaves(root.inputs)]
    names = sorted(root.inputs) if isinstance(root.inputs, dict) and len(root.inputs) == len(layers) else None
    declared = []
    for index, layer in enumerate(layers):
        config, is_input = layer.config, layer.kind == "InputLayer"
        shape = config.get("batch_shape") or config.get("batch_input_shape") or root.config["build_input_shape"]
        if not shape:
            raise Error(f"{root} records no input shape; start it with keras.Input, and save it again")
        if config.get("sparse") or config.get("ragged") or config.get("optional"):
            raise Error(f"{layer}: sparse, ragged and optional inputs are not supported")
        name = names[index] if names else layer.name if is_input else "input"
        declared.append(Declared(name, layer.dtype if is_input else "float32", shape))
    return declared


def _distinct(names: list[str]) -> list[str]:
    """Numbers each repeat, past any name that another layer has."""
    result: list[str] = []
    for name in names:
        numbered = (f"{name}_{number}" for number in itertools.count(1))
        result.append(next(n for n in numbered if n not in names + result) if name in result else name)
    return result


def _output_names(root: Layer, outputs: Any) -> list[str]:
    count = len(leaves(outputs))
    if isinstance(outputs, dict) and len(outputs) == count:
        return sorted(outputs)
    if not root.is_model:
        names = ["output"] * count
    elif root.kind == "Sequential":
        names = [root.layers[-1].name] * count
    else:
        names = [r.layer for r in leaves(root.outputs)]
    return _distinct(names)


def _token_inputs(lowered: Lowered) -> set[str]:
    """Those that an embedding looks up."""
    steps = lowered.network.steps
    looked_up = {step.operands[0].id for step in steps if step.kind == "embedding"}
    names = set()
    for name, x in lowered.inputs.items():
        casts = [s.results[0].id for s in steps if s.kind == "cast" and s.operands[0].id == x.id]
        if looked_up.intersection(casts):
            names.add(name)
    return names


def lower(model: Model, converters: Mapping[str, Converter]) -> Lowered:
    lowered = _lower(model, converters, set())
    untyped = {each.name for each in _declared_inputs(model.root) if each.dtype is None}
    tokens = untyped and untyped & _token_inputs(lowered)
    return _lower(model, converters, tokens) if tokens else lowered


def _lower(model: Model, converters: Mapping[str, Converter], tokens: set[str]) -> Lowered:
    """An input whose type is not recorded is float32, or int32 if it is among `tokens`."""
    lowering = _Lowering(model, converters)
    lowered, root = lowering.lowered, model.root
    if unknown := lowering.unknown(root):
        listed = ", ".join(f"{x} ({x.config['function']})" if x.kind == "TFOpLambda" else str(x) for x in unknown)
        raise Error(
            f"no converter is built in for {listed}, and code in a file is never run; "
            f"pass converters={{{unknown[0].name!r}: function}}, give the command --converters FILE.py, "
            "or for custom layers pass the model as loaded in Keras 3"
        )
    try:
        for name, dtype, shape in _declared_inputs(root):
            sizes = [(f"{name}_{i}" if i else "batch") if size is None else size for i, size in enumerate(shape)]
            value = lowered.network.graph.input(name, dtype or ("int32" if name in tokens else "float32"), sizes)
            lowered.inputs[name] = lowered.network.tensor(value)
        if root.is_model:
            outputs = lowering.run_model(root, list(lowered.inputs.values()))
        else:
            outputs = lowering.run(root, [map_leaves(lambda each: lowered.inputs[each.name], root.inputs)], {})
        lowered.outputs = dict(zip(_output_names(root, outputs), leaves(outputs), strict=True))
    except _Located as error:
        raise Error(str(error)) from error.__cause__
    except Error:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise Error(f"the architecture of {root} is damaged ({type(error).__name__}: {error})") from error
    if names := [name for name, y in lowered.outputs.items() if "complex" in y.dtype]:
        raise Error(f"the output {names[0]!r} is complex, and no plan's tensor is; end with keras.ops.view_as_real")
    return lowered
