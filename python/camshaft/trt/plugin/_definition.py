"""A plugin that is defined by functions, as a plugin of the third generation and its creator."""

import dataclasses
import inspect
import typing
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from camshaft import _trt
from camshaft.trt._plugins import (
    ELEMENT_TYPES,
    FieldType,
    IPluginCreatorV3One,
    IPluginV3,
    IPluginV3OneBuild,
    IPluginV3OneCore,
    IPluginV3OneRuntime,
    PluginField,
    PluginFieldCollection,
)
from camshaft.trt._values import DimsExprs
from camshaft.trt.plugin._tensors import Shape, ShapeExpr, ShapeExprs, SizeTensorDesc, Tensor, TensorDesc, UnknownShape

_FIELD_TYPES = {
    int: FieldType.INT64,
    bool: FieldType.INT8,
    float: FieldType.FLOAT64,
    str: FieldType.CHAR,
    bytes: FieldType.UNKNOWN,
}


class AutoTuneCombination:
    """Types such as "FP32|FP16, FP32|FP16", layouts such as "LINEAR" or "LINEAR*HWC", and tactics.

    Each text has an entry for every input and output, or one for all. The choices that "|" splits go together from one
    tensor to the next, and those that "*" splits vary freely.
    """

    def __init__(
        self, io_types: str | None = None, layouts: str | None = None, tactics: Iterable[int] | None = None
    ) -> None:
        self._types = self._parse(io_types) if io_types else {}
        self._layouts = self._parse(layouts or "LINEAR")
        self._tactics = list(tactics or [])

    @staticmethod
    def _parse(text: str) -> dict[int | None, str]:
        entries = text.replace(" ", "").split(",")
        return {None: entries[0]} if len(entries) == 1 else dict(enumerate(entries))

    def pos(self, pos: Iterable[int], io_types: str, layouts: str = "LINEAR") -> None:
        for position in pos:
            self._types[position] = io_types.replace(" ", "")
            self._layouts[position] = layouts.replace(" ", "")

    def tactics(self, tactics: Iterable[int]) -> None:
        self._tactics = list(tactics)

    def allows(self, descs: list[Any]) -> bool:
        """Whether the first tensors may be as they are described."""
        types = [{"FLOAT": "FP32", "HALF": "FP16"}.get(desc.type.name, desc.type.name) for desc in descs]
        return self._match(self._types, types) and self._match(self._layouts, [desc.format.name for desc in descs])

    @staticmethod
    def _match(entries: dict[int | None, str], names: list[str]) -> bool:
        choices = [entries.get(i, entries.get(None, name)).split("|") for i, name in enumerate(names)]
        return any(
            all(
                name in options[min(turn, len(options) - 1)].split("*")
                for name, options in zip(names, choices, strict=True)
            )
            for turn in range(max(map(len, choices)))
        )


def _element_type(annotation: Any) -> np.dtype[Any]:
    """Of `numpy.typing.NDArray[type]`."""
    element = typing.get_args(annotation)[-1]
    return np.dtype((typing.get_args(element) or [element])[0])  # type: ignore[no-any-return]


@dataclasses.dataclass
class PluginDef:
    plugin_id: str
    register_func: Callable[..., Any]
    impl_func: Callable[..., Any] | None = None
    autotune_func: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        hints = typing.get_type_hints(self.register_func)
        names = inspect.signature(self.register_func).parameters
        if missing := [name for name in (*names, "return") if name not in hints]:
            raise ValueError(f"the function that describes {self.plugin_id} needs type annotations for {missing}")
        self.input_tensor_names = [name for name in names if hints[name] is TensorDesc]
        self.input_attrs = {name: hints[name] for name in names if hints[name] is not TensorDesc}
        self.num_outputs = len(typing.get_args(hints["return"])) or 1

    def __call__(self, *tensors: Any, **attributes: Any) -> Callable[[], tuple[list[Any], list[Any], Any]]:
        """What `add_plugin` takes."""
        if len(tensors) != len(self.input_tensor_names) or attributes.keys() != self.input_attrs.keys():
            raise ValueError(
                f"{self.plugin_id} takes tensors {self.input_tensor_names} and keywords {list(self.input_attrs)}"
            )
        return lambda: (list(tensors), [], _Plugin(self, attributes))

    def field(self, name: str, value: Any = None) -> PluginField:
        annotation = self.input_attrs[name]
        if annotation in _FIELD_TYPES:
            return PluginField(name, value if value is None else annotation(value), _FIELD_TYPES[annotation])
        dtype = _element_type(annotation)
        kind = next((kind for kind, element in ELEMENT_TYPES.items() if element == dtype), FieldType.INT8)
        return PluginField(name, value if value is None else np.asarray(value, dtype), kind)

    def attribute(self, field: PluginField) -> Any:
        annotation = self.input_attrs[field.name]
        if annotation in (str, bytes):
            return field.data.tobytes().decode() if annotation is str else field.data.tobytes()
        return (
            annotation(field.data.item())
            if annotation in _FIELD_TYPES
            else field.data.astype(_element_type(annotation))
        )


class _Plugin(IPluginV3, IPluginV3OneCore, IPluginV3OneBuild, IPluginV3OneRuntime):
    plugin_version = "1"

    def __init__(self, definition: PluginDef, attributes: dict[str, Any]) -> None:
        if definition.impl_func is None:
            raise ValueError(f"{definition.plugin_id} has no function that is marked with tensorrt.plugin.impl")
        self.definition = definition
        self.attributes = attributes
        self.plugin_namespace, self.plugin_name = definition.plugin_id.split("::")
        self.num_outputs = definition.num_outputs
        self.declared_types: list[Any] = []
        self.tactics: list[int] = []
        self.tactic = 0

    def get_capability_interface(self, type: Any) -> "_Plugin":
        return self

    def clone(self) -> "_Plugin":
        return _Plugin(self.definition, self.attributes)

    def _call(self, function: Any, inputs: list[Any], **offered: Any) -> Any:
        """Calls it with the inputs, and with those of the attributes and the other arguments that it names."""
        offered |= self.attributes
        wanted = list(inspect.signature(function).parameters)[len(inputs) :]
        return function(*inputs, **{name: offered[name] for name in wanted})

    def _describe(self, inputs: list[TensorDesc]) -> list[TensorDesc]:
        results = self._call(self.definition.register_func, inputs)
        outputs = [results] if isinstance(results, TensorDesc) else list(results)
        if len(outputs) != self.num_outputs:
            raise ValueError(
                f"{self.plugin_name} describes {len(outputs)} outputs, but is annotated with {self.num_outputs}"
            )
        for index, output in enumerate(outputs):
            if isinstance(output, SizeTensorDesc):
                output.index = index
        return outputs

    def get_output_data_types(self, input_types: list[Any]) -> list[Any]:
        types = [output.dtype for output in self._describe([TensorDesc(UnknownShape(), t) for t in input_types])]
        # The builder asks first with the network's own types, and then with those that it tries.
        self.declared_types = self.declared_types or [*input_types, *types]
        return types

    def get_output_shapes(self, inputs: list[Any], shape_inputs: list[Any], builder: Any) -> list[DimsExprs]:
        descs = [TensorDesc(ShapeExprs(shape), t) for shape, t in zip(inputs, self.declared_types, strict=False)]
        return [DimsExprs([ShapeExpr(size).build(builder) for size in y.shape_expr]) for y in self._describe(descs)]

    def _combinations(self, tensors: list[Any], inputs: int) -> list[AutoTuneCombination]:
        descs = []
        for tensor in tensors:
            descs.append(TensorDesc(None, tensor.desc.type, tensor.desc.format, tensor.desc.scale))
            descs[-1].shape = Shape(tensor.desc.dims)
        return list(self._call(self.definition.autotune_func, descs[:inputs], outputs=tuple(descs[inputs:])))

    def supports_format_combination(self, pos: int, in_out: list[Any], num_inputs: int) -> bool:
        descs = [tensor.desc for tensor in in_out[: pos + 1]]
        if self.definition.autotune_func is None:
            return bool(descs[pos].type == self.declared_types[pos] and descs[pos].format == _trt.TensorFormat.LINEAR)
        return any(combination.allows(descs) for combination in self._combinations(in_out, num_inputs))

    def configure_plugin(self, inputs: Any, outputs: Any) -> None:
        if self.definition.autotune_func is not None:
            descs = [tensor.desc for tensor in (*inputs, *outputs)]
            combinations = self._combinations([*inputs, *outputs], len(inputs))
            self.tactics = [tactic for c in combinations if c.allows(descs) for tactic in c._tactics]

    def get_valid_tactics(self) -> list[int]:
        return self.tactics

    def set_tactic(self, tactic: int) -> None:
        self.tactic = tactic

    def get_fields_to_serialize(self) -> PluginFieldCollection:
        return PluginFieldCollection(self.definition.field(*item) for item in self.attributes.items())

    def enqueue(
        self, input_desc: Any, output_desc: Any, inputs: Any, outputs: Any, workspace: int, stream: int
    ) -> None:
        pairs = zip([*inputs, *outputs], [*input_desc, *output_desc], strict=True)
        tensors = [Tensor(address, desc, stream, _trt.uses_host()) for address, desc in pairs]
        given, results = tensors[: len(inputs)], tuple(tensors[len(inputs) :])
        self._call(self.definition.impl_func, given, outputs=results, stream=stream, tactic=self.tactic)


class Creator(IPluginCreatorV3One):
    plugin_version = "1"

    def __init__(self, definition: PluginDef) -> None:
        self.definition = definition
        self.plugin_namespace, self.name = definition.plugin_id.split("::")
        self.field_names = PluginFieldCollection(map(definition.field, definition.input_attrs))

    def create_plugin(self, name: str, field_collection: Iterable[PluginField], phase: Any) -> _Plugin:
        return _Plugin(self.definition, {field.name: self.definition.attribute(field) for field in field_collection})
