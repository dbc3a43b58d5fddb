"""Runs a model's description on symbolic tensors, which turns its layers into a `Network`'s steps."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from camshaft import _dtypes
from camshaft._core import Error
from camshaft.keras._call import LAYERS, Call, Converter
from camshaft.keras._description import Layer, Model, Reference, leaves
from camshaft.keras._layers import operations
from camshaft.keras._network import Network, Tensor

_FLOAT_POLICIES = ("float32", "float16", "bfloat16", "mixed_float16", "mixed_bfloat16")
_INTEGER_POLICIES = ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
_SPATIAL = ("conv", "conv_transpose", "pool", "resize")
_KEEP_AXES = ("apply", "cast", "dropout", "pad", "index", "concat", "softmax", "batch_norm", "group_norm", "reduce")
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

    def _custom(self, layer: Layer) -> Converter | None:
        keys = (layer.name, layer.kind, str(layer.config.get("function")) if layer.is_operation else "")
        return next((self.converters[key] for key in keys if key in self.converters), None)

    @staticmethod
    def _built_in(layer: Layer) -> Converter | None:
        return operations.find(layer) if layer.is_operation else LAYERS.get(layer.kind) if layer.built_in else None

    def unknown(self, layer: Layer) -> list[Layer]:
        if self._custom(layer) or layer.kind == "InputLayer":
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
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            cause = "its converter failed" if self._custom(layer) else "its configuration or arguments are malformed"
            raise _Located(f"{layer}: {cause} ({type(error).__name__}: {error})") from error
        finally:
            self.network.scope = outer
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
        call = Call(layer, self.network, model.version, named, self.converters, self.run, model.data_format)
        is_integer = layer.dtype in _INTEGER_POLICIES and not (layer.is_model or layer.is_operation)
        if is_integer and model.version >= (3, 0) and layer.config.get("autocast", True):
            positional = self._autocast(list(positional), layer.dtype)
        if custom := self._custom(layer):
            result = custom(call, *positional)
            if not all(isinstance(x, Tensor) for x in leaves(result)):
                raise Error(f"its converter must return a tensor or a list of them, not {type(result).__name__}")
            return result
        if call.get("training", False):
            raise Error("it is called with training=True, and only inference is converted")
        if layer.is_model:
            given = leaves(list(positional) or call.get("inputs"))
            masks = leaves(call.get("mask", [None] * len(given)))
            return self.run_model(layer, [x.masked(mask or x.mask) for x, mask in zip(given, masks, strict=True)])
        if layer.weights and layer.dtype not in _FLOAT_POLICIES:
            raise Error(f"its dtype policy is {layer.dtype}; save the model in float32, unquantised")
        if (converter := self._built_in(layer)) is None:
            raise Error("it is not built in; give it a converter")
        if layer.is_operation:
            call.ignore("function")
        result = converter(call, *(positional or ([call.get("inputs")] if "inputs" in named else [])))
        call.check_all_was_read()
        if is_integer and model.version >= (3, 0) and any(_dtypes.is_float(y.dtype) for y in leaves(result)):
            raise Error(f"it computes in {layer.dtype}, which is not supported for this layer; give it a converter")
        return result.masked(None) if layer.is_operation else result

    def run_model(self, model: Layer, inputs: list[Tensor]) -> Any:
        if model.kind != "Sequential":
            return self._run_functional(model, inputs)
        x: Any = inputs[0] if len(inputs) == 1 else inputs
        for layer in model.layers:
            x = x if layer.kind == "InputLayer" else self.run(layer, [x], {})
        return x

    def _current(self, x: Tensor) -> Tensor:
        return x.masked(None) if id(x.value) in self.network.unmasked else x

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
            return _map_references(structure, lambda r: self._current(done[r.layer, r.call][r.output]))

        while waiting:
            blocked = []
            for layer, number, call in waiting:
                if all((r.layer, r.call) in done for r in _references(call)):
                    done[layer.name, number] = leaves(self.run(layer, *resolve(call)))
                else:
                    blocked.append((layer, number, call))
            if len(blocked) == len(waiting):
                raise Error(f"{blocked[0][0]} takes a tensor that no layer gives")
            waiting = blocked
        return resolve(model.outputs)


def _declared_inputs(root: Layer) -> list[tuple[str, str, Any]]:
    """Each input's name, type and shape."""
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
        declared.append((name, layer.dtype if is_input else "float32", shape))
    return declared


def _output_names(root: Layer, count: int) -> list[str]:
    if isinstance(root.outputs, dict) and len(root.outputs) == count:
        return sorted(root.outputs)
    names = [root.layers[-1].name] * count if root.kind == "Sequential" else [r.layer for r in leaves(root.outputs)]
    return [f"{name}_{names[:i].count(name)}" if name in names[:i] else name for i, name in enumerate(names)]


def lower(model: Model, converters: Mapping[str, Converter]) -> Lowered:
    lowering = _Lowering(model, converters)
    lowered, root = lowering.lowered, model.root
    if unknown := lowering.unknown(root):
        listed = ", ".join(f"{x} ({x.config['function']})" if x.kind == "TFOpLambda" else str(x) for x in unknown)
        raise Error(
            f"no converter is built in for {listed}, and code in a file is never run; "
            f"pass converters={{{unknown[0].name!r}: function}} to camshaft.keras.to_graph or to_torch, "
            "or give the command --converters FILE.py"
        )
    try:
        for name, dtype, shape in _declared_inputs(root):
            sizes = [(f"{name}_{i}" if i else "batch") if size is None else size for i, size in enumerate(shape)]
            lowered.inputs[name] = lowered.network.tensor(lowered.network.graph.input(name, dtype, sizes))
        outputs = leaves(lowering.run_model(root, list(lowered.inputs.values())))
        lowered.outputs = dict(zip(_output_names(root, len(outputs)), outputs, strict=True))
    except _Located as error:
        raise Error(str(error)) from error.__cause__
    except Error:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise Error(f"the architecture of {root} is damaged ({type(error).__name__}: {error})") from error
    return lowered
