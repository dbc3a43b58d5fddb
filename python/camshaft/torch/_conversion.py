"""Walks a functional graph of ATen operators, and converts each node through the table."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree as pytree

from camshaft._core import Error
from camshaft._value import Value
from camshaft.torch import _converters  # noqa: F401
from camshaft.torch._builder import Builder, Complex, type_name
from camshaft.torch._sizes import SYMBOLIC, Unsupported, formula_of
from camshaft.torch._table import COMPLEX_CONVERTERS, CONVERTERS, arguments_of, name_of

_FRAME = re.compile(r'File "(?P<file>[^"]+)", line (?P<line>\d+), in .*(?:\n +(?!File ")(?P<code>\S.*))?')
_LOST = object()
"""Stands for the result of a refused node, where nothing else can."""


@dataclass(frozen=True)
class Refusal:
    node: fx.Node
    reason: str

    @property
    def operator(self) -> str:
        return name_of(self.node.target)


def source_line(node: fx.Node) -> str:
    """The innermost line outside PyTorch that led to a node, or else the innermost."""
    frames = [each for each in _FRAME.finditer(node.meta.get("stack_trace") or "") if "<eval_with_key>" not in each[0]]
    outside = [frame for frame in frames if not Path(frame["file"]).is_relative_to(Path(torch.__file__).parent)]
    if not frames:
        return f"node {node.name}"
    frame = (outside or frames)[-1]
    return f"{frame['file']}:{frame['line']}" + (f": {frame['code']}" if frame["code"] else "")


def describe(refusals: Iterable[Refusal]) -> list[str]:
    """A line for each operator, with its first use."""
    by_operator: dict[str, list[Refusal]] = {}
    for refusal in refusals:
        by_operator.setdefault(refusal.operator, []).append(refusal)
    return [
        f"{operator}: {uses[0].reason} ({f'{len(uses)} uses, first ' if len(uses) > 1 else ''}at "
        f"{source_line(uses[0].node)})"
        for operator, uses in by_operator.items()
    ]


def _label(node: fx.Node) -> str:
    """Such as "layer1.0.conv1/convolution_1"."""
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    module = paths[-1].removeprefix("L['self']").lstrip(".") if paths else ""
    return f"{module}/{node.name}" if module else node.name


def has_complex(node: fx.Node) -> bool:
    examples = pytree.tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    is_complex = any(isinstance(example, torch.Tensor) and example.is_complex() for example in examples)
    return is_complex or any(isinstance(argument, complex) for argument in node.args)


class Conversion:
    """It goes on past a node that it must refuse, so that all of them are found at once."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.refusals: list[Refusal] = []
        self._stand_ins = 0

    def run(self, module: fx.GraphModule, inputs: Sequence[Any]) -> list[Any]:
        """Gives the graph's results. An input that is a tensor is a weight."""
        placeholders = module.graph.find_nodes(op="placeholder")
        values = dict(zip(placeholders, inputs, strict=True))
        self.builder.varying.update(
            node for node, value in values.items() if isinstance(value, Value) and not _is_symbolic(node)
        )
        for node in module.graph.nodes:
            if node.op == "get_attr":
                values[node] = fx.graph_module._get_attr(module, node.target)
            if node.op == "call_function":
                values[node] = self._attempt(node, values)
            elif isinstance(values.get(node), torch.Tensor) and node.users:
                values[node] = self._weight(node, values[node])
        results = module.graph.output_node().args[0]
        return list(fx.node.map_arg([results] if isinstance(results, fx.Node) else results, values.__getitem__))

    def _weight(self, node: fx.Node, tensor: torch.Tensor) -> Any:
        if tensor.is_meta or isinstance(tensor, torch._subclasses.FakeTensor):
            raise Error(f"the weight {node.name} has no elements: it is on the meta device. Load the weights first")
        try:
            type_name(tensor.dtype.to_real())
            if tensor.layout != torch.strided or torch.utils._python_dispatch.is_traceable_wrapper_subclass(tensor):
                raise Unsupported(f"its weight {node.name} is not a plain, dense tensor")
            return self.builder.weight(tensor)
        except Unsupported as error:
            self.refusals += [Refusal(user, str(error)) for user in node.users]
            return _LOST

    def _attempt(self, node: fx.Node, values: dict[fx.Node, Any]) -> Any:
        g, example, earlier = self.builder, node.meta.get("val"), len(self.refusals)
        g.node, g.label = node, _label(node)
        if not _is_symbolic(node) and not g.varying.isdisjoint(node.all_input_nodes):
            g.varying.add(node)
        try:
            result = self._convert(node, values)
        except (Error, TypeError, OverflowError) as error:  # The last two, for a number that is dynamic or too large.
            if len(self.refusals) == earlier:  # Else the cause lies inside a branch, and is listed.
                self.refusals.append(Refusal(node, str(error).replace(f' "{g.label}"', "", 1)))
            result = self.stand_in(example)
        self._learn_sizes(example, result)
        return result

    def _convert(self, node: fx.Node, values: dict[fx.Node, Any]) -> Any:
        g, example = self.builder, node.meta.get("val")
        if is_size_formula(node) and g.sizes.knows(example):
            return g.sizes.value(example)
        is_complex = has_complex(node)
        converter = (COMPLEX_CONVERTERS if is_complex else CONVERTERS).get(name_of(node.target))
        if converter is None:
            raise Unsupported("it is not supported on complex numbers" if is_complex else "it has no converter")
        arguments = fx.node.map_arg(tuple(arguments_of(node).values()), values.__getitem__)
        if any(values[each] is _LOST for each in node.all_input_nodes):
            return self.stand_in(example)
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            arguments = (self.run, *arguments)
        result = converter(g, *arguments)
        g.node = node
        if not isinstance(example, list | tuple):
            return self._conformed(result, example)
        for position, each in enumerate(result):
            if each is None and g.wants(position):
                raise Unsupported(f"its result number {position + 1} is not supported")
        return [self._conformed(*pair) for pair in zip(result, example, strict=True)]

    def _conformed(self, result: Any, example: Any) -> Any:
        """Gives `result` PyTorch's type, and refuses it unless it has PyTorch's shape."""
        if result is None or not isinstance(example, torch.Tensor):
            return result
        if isinstance(result, Complex):
            return Complex(*(self._conformed_part(part, example) for part in result))
        return self._conformed_part(result, example)

    def _conformed_part(self, result: Value, example: torch.Tensor) -> Value:
        shape = result.shape
        if len(shape) != example.ndim or any(
            isinstance(ours, int) and isinstance(theirs, int) and ours != theirs
            for ours, theirs in zip(shape, example.shape, strict=True)
        ):
            raise Unsupported(f"its result would have the shape {shape}, where PyTorch's has {tuple(example.shape)}")
        return self.builder.cast(result, type_name(example.dtype.to_real()))

    def _learn_sizes(self, example: Any, result: Any) -> None:
        if isinstance(example, list | tuple) and isinstance(result, list):
            for pair in zip(example, result, strict=True):
                self._learn_sizes(*pair)
        elif isinstance(example, SYMBOLIC) and isinstance(result, Value):
            self.builder.sizes.learn(example, result)
        elif isinstance(example, torch.Tensor) and isinstance(result, Value):
            for axis, size in enumerate(example.shape):
                if isinstance(size, SYMBOLIC) and not self.builder.sizes.knows(size):
                    self.builder.sizes.learn(size, result.size(axis))

    def stand_in(self, example: Any) -> Any:
        """A new input of the graph that looks like `example`."""
        g = self.builder
        if isinstance(example, list | tuple):
            return [self.stand_in(each) for each in example]
        self._stand_ins += 1
        name = f"stand-in {self._stand_ins}"
        if isinstance(example, SYMBOLIC):
            return g.input(name, example.node.pytype, [])
        if not isinstance(example, torch.Tensor):
            return _LOST if example is None else example
        try:
            sizes = [size if isinstance(size, int) else str(formula_of(size)) for size in example.shape]
            part = g.input(name, type_name(example.dtype.to_real()), sizes)
            if all(map(g.sizes.knows, example.shape)):
                part = g.reshape(part, [g.sizes.value(size) for size in example.shape])
        except Error:
            return _LOST
        return Complex(part, part) if example.is_complex() else part


def _is_symbolic(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), (*SYMBOLIC, bool, int, float))


def is_size_formula(node: fx.Node) -> bool:
    """Whether a node is a number that follows from the inputs' sizes, and from no tensor's elements."""
    example = node.meta.get("val")
    if not isinstance(example, SYMBOLIC):
        return False
    # The formula as traced: `expr` takes the program's assertions for granted.
    return not free_unbacked_symbols(example.node._expr)
