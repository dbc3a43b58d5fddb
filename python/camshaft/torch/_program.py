"""Turns an exported program into a graph."""

from collections.abc import Iterator
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from camshaft._core import Error
from camshaft._info import ShapeRange
from camshaft._value import Value
from camshaft.torch._builder import Builder, Complex
from camshaft.torch._conversion import Conversion, describe
from camshaft.torch._export import decompose, unique_name
from camshaft.torch._guards import live_guards, size_guards
from camshaft.torch._inputs import add_inputs, bounds_of
from camshaft.torch._signature import METADATA_KEY, Signature, Tree, constant_tree, tree_of
from camshaft.torch._sizes import SYMBOLIC, formula_of


def _leaf(example: Any, name: str) -> Tree:
    if isinstance(example, torch.Tensor):
        return {"tensor": name}
    return {"number": name} if isinstance(example, SYMBOLIC) else constant_tree(example)


class Program:
    """A decomposed program, with the names that its engine's inputs will have."""

    def __init__(self, exported: ExportedProgram) -> None:
        self.exported = decompose(exported)
        for spec in self.exported.graph_signature.output_specs:
            if spec.kind in (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION):
                raise Error(
                    f'the module changes its own "{spec.target}" as it runs, and an engine\'s weights are fixed. '
                    'Make that an argument of forward, or use torch.compile(module, backend="camshaft")'
                )
        self._placeholders = self.exported.graph.find_nodes(op="placeholder")
        self._specs = self.exported.graph_signature.input_specs
        self._names: dict[torch.fx.Node, str] = {}
        self.examples: dict[str, Any] = {}
        """The traced inputs by name, constants included."""

        call = exported.call_spec.in_spec
        by_position, by_keyword = call.children()
        listed = exported.module_call_graph[0].signature.forward_arg_names or []
        self.positional = listed[: by_position.num_children] or [f"args_{i}" for i in range(by_position.num_children)]
        specs = dict(
            zip(self.positional + by_keyword.context, by_position.children() + by_keyword.children(), strict=True)
        )
        users = iter(node for node, spec in self._inputs() if spec.kind == InputKind.USER_INPUT)
        self._arguments = {
            name: tree_of(spec, name, lambda path: self._name(next(users), path)) for name, spec in specs.items()
        }

        args, kwargs = pytree.tree_unflatten(list(self.examples.values()), call)
        traced = dict(zip(self.positional, args, strict=True)) | kwargs | {"flat_args": list(self.examples.values())}
        self.guards = size_guards(exported._guards_code, traced)
        self.guards |= {key: text for key, text in live_guards(self.tensors.values()).items() if key not in self.guards}
        self.bounds = self._bounds()

    def _inputs(self) -> Iterator[tuple[torch.fx.Node, Any]]:
        return zip(self._placeholders, self._specs, strict=True)

    def _name(self, node: torch.fx.Node, path: str) -> Tree:
        name = self._names[node] = unique_name(path, self.examples)
        self.examples[name] = node.meta.get("val")
        return _leaf(self.examples[name], name)

    def _bounds(self) -> dict[sympy.Basic, tuple[int, int]]:
        """A trace starts each range at 2 unless told more, and PyTorch then lets the program run on 1."""
        bounds = {formula: bounds_of(values) for formula, values in self.exported.range_constraints.items()}
        return {formula: (least if least > 2 else 1, most) for formula, (least, most) in bounds.items()}

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: example for name, example in self.examples.items() if isinstance(example, torch.Tensor)}

    def ranges(self) -> dict[str, ShapeRange]:
        """Each dynamic input's range, about the shape that it was traced with."""
        ranges = {}
        for name, example in self.tensors.items():
            sizes = [(size,) * 3 if isinstance(size, int) else self._range(size) for size in example.shape]
            if any(least < most for least, _, most in sizes):
                ranges[name] = ShapeRange(*zip(*sizes, strict=True))
        return ranges

    def _range(self, size: torch.SymInt) -> tuple[int, int, int]:
        formula = formula_of(size)
        least, most = self.bounds.get(formula) or bounds_of(size.node.shape_env.bound_sympy(formula))
        return least, min(max(size.node.hint or least, least), most), most

    def flat_inputs(self, given: dict[str, Any]) -> list[Any]:
        """The graph's arguments: the weights, and `given` or else the constants that were traced."""
        stored = self.exported.state_dict | self.exported.constants
        inputs = []
        for node, spec in self._inputs():
            if spec.kind == InputKind.USER_INPUT:
                inputs.append(given.get(self._names[node], node.meta.get("val")))
            elif isinstance(stored.get(spec.target), torch.Tensor):
                inputs.append(stored[spec.target])
            else:
                inputs.append(None)  # A token or a custom object, whose operators will be refused.
        return inputs

    def user_results(self, results: list[Any]) -> list[Any]:
        specs = self.exported.graph_signature.output_specs
        return [result for result, spec in zip(results, specs, strict=True) if spec.kind == OutputKind.USER_OUTPUT]

    def to_graph(self) -> Builder:
        g = Builder()
        dynamic = {name: each for name, each in self.examples.items() if isinstance(each, (torch.Tensor, *SYMBOLIC))}
        inputs = add_inputs(g, dynamic, self.bounds)
        g.label = "the inputs' sizes"
        for formula, text in self.guards.items():
            g.require(g.sizes.value(formula), f"the model was traced for inputs with {text}")
        conversion = Conversion(g)
        results = conversion.run(self.exported.graph_module, self.flat_inputs(inputs))
        if conversion.refusals:
            lines = "".join(f"\n  {line}" for line in describe(conversion.refusals))
            raise Error(
                f"these operators cannot be converted:{lines}\n"
                'torch.compile(module, backend="camshaft") leaves them in PyTorch, and builds engines around them'
            )
        g._native.set_metadata(METADATA_KEY, self._add_outputs(g, results).to_json())
        return g

    def _add_outputs(self, g: Builder, results: list[Any]) -> Signature:
        taken = list(self.examples)
        traced = torch.fx.node.map_arg(self.exported.graph.output_node().args[0], lambda node: node.meta.get("val"))
        pairs = zip(self.user_results(results), self.user_results(list(traced)), strict=True)

        def add(path: str, result: Any) -> str:
            taken.append(unique_name(path or "output", taken))
            if isinstance(result, Complex):
                raise Error(f'output "{taken[-1]}" is complex; return torch.view_as_real of it')
            g.output(taken[-1], result)
            return taken[-1]

        def leaf(path: str) -> Tree:
            result, example = next(pairs)
            return _leaf(example, add(path, result)) if isinstance(result, Value | Complex) else constant_tree(result)

        signature = Signature(self.positional, self._arguments, tree_of(self.exported.call_spec.out_spec, "", leaf))
        by_placeholder = {node.name: name for node, name in self._names.items()}
        for result, spec in zip(results, self.exported.graph_signature.output_specs, strict=True):
            if spec.kind == OutputKind.USER_INPUT_MUTATION:
                name = by_placeholder[str(spec.target)]
                signature.updates[name] = add(f"{name}_updated", result)
        if len(taken) == len(self.examples):
            raise Error("the module gives no tensor, so an engine would have nothing to compute")
        return signature
