"""A part of a traced graph that becomes one engine."""

from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import fx

from camshaft._build import build
from camshaft._info import ShapeRange
from camshaft.torch._builder import Builder
from camshaft.torch._compile.sizes import Symbols, Traced, symbols_in
from camshaft.torch._conversion import Conversion, describe
from camshaft.torch._converters.shapes import memory_order
from camshaft.torch._inputs import add_inputs
from camshaft.torch._runner import Runner, Tensors, Trial
from camshaft.torch._sizes import SYMBOLIC, UNBOUNDED, Unsupported, formula_of


def _order(node: fx.Node) -> list[int] | None:
    """An engine sees a tensor's axes as they lie in memory, so that channels-last ones are neither copied nor lost."""
    order = memory_order(node.meta["val"])
    return None if order == list(range(node.meta["val"].ndim)) else order


def _inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


class Segment:
    """It is called with the values of `arguments`, and gives those of `outputs`. Until it is built, PyTorch runs it."""

    def __init__(
        self, root: fx.GraphModule, nodes: list[fx.Node], outputs: list[fx.Node], frozen: set[fx.Node], symbols: Symbols
    ) -> None:
        own = set(nodes)
        outside = list(dict.fromkeys(each for node in nodes for each in node.all_input_nodes if each not in own))
        self._symbols = symbols
        self.weights = [node for node in outside if node in frozen]
        tensors = [node for node in outside if node not in frozen and isinstance(node.meta["val"], torch.Tensor)]
        shown = {formula_of(size) for node in tensors for size in node.meta["val"].shape}
        carried = sorted(symbols_in([*nodes, *outside]) - shown, key=str)
        self._varying = list(dict.fromkeys([*tensors, *(symbols.sources[symbol] for symbol in carried)]))
        self.inputs = list(dict.fromkeys([*self._varying, *outside]))
        self.outputs = outputs
        self._tensors = [(node.name, self.inputs.index(node), _order(node)) for node in tensors]
        self._carried = [
            (symbol, self.inputs.index(symbols.sources[symbol]), symbols.is_size(symbol)) for symbol in carried
        ]
        self._results = [(node.name, (order := _order(node)) and _inverse(order)) for node in outputs]
        self._device = outputs[0].meta["val"].device

        graph = fx.Graph()
        copies = {node: graph.placeholder(node.name) for node in self.inputs}
        for node, copy in copies.items():
            copy.meta["val"] = node.meta["val"]
        for node in nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(tuple(copies[node] for node in outputs))
        self._module = fx.GraphModule(root, graph)
        self._runner: Runner | None = None
        self.samples: list[dict[str, torch.Tensor]] | None = None
        """While this is a list, each call adds its inputs."""

    @property
    def arguments(self) -> list[fx.Node]:
        """The front of `inputs`, once an engine has the weights."""
        return self.inputs if self._runner is None else self._varying

    def __call__(self, *args: Any) -> Sequence[torch.Tensor]:
        if self._runner is None:
            if self.samples is not None:
                self.samples.append(self._engine_inputs(args, torch.device("cpu"), copy=True))
            return self._module(*args)
        outputs = self._runner(self._engine_inputs(args, self._runner.device))
        if self._runner.device != self._device:
            outputs = {name: y.to(self._device) for name, y in outputs.items()}
        return self.results(outputs)

    def try_out(self, args: Sequence[torch.Tensor]) -> Trial | None:
        if self._runner is None or self._runner.device != self._device or self._carried:
            return None
        return self._runner.try_out(self._engine_inputs(args, self._device))

    def results(self, outputs: Tensors) -> Sequence[torch.Tensor]:
        return [outputs[name].permute(order) if order else outputs[name] for name, order in self._results]

    def _engine_inputs(self, args: Sequence[Any], device: torch.device, copy: bool = False) -> dict[str, torch.Tensor]:
        inputs = {name: args[i].permute(order) if order else args[i] for name, i, order in self._tensors}
        for symbol, i, is_size in self._carried:
            if is_size:
                inputs[symbol.name] = torch.empty((args[i], 0), dtype=torch.uint8, device=device)
            else:
                inputs[symbol.name] = torch.tensor(args[i], dtype=torch.int64 if symbol.is_integer else torch.float64)
        return {name: x.detach().to(device, copy=True) for name, x in inputs.items()} if copy else inputs

    def _examples(self) -> dict[str, Any]:
        examples: dict[str, Any] = {}
        for name, i, order in self._tensors:
            example = self.inputs[i].meta["val"]
            examples[name] = Traced(tuple(example.shape[axis] for axis in order or range(example.ndim)), example.dtype)
        return examples | {symbol.name: self._symbols.carrier(symbol) for symbol, _, _ in self._carried}

    def _shapes(self, examples: Mapping[str, Any], values: Mapping[sympy.Symbol, Any]) -> dict[str, ShapeRange]:
        """Tuned for the sizes of this call."""
        bounds, shapes = self._symbols.bounds(), {}
        for name, example in examples.items():
            formulas = [formula_of(size) for size in getattr(example, "shape", ())]
            if any(formula.free_symbols for formula in formulas):
                now = [int(formula.xreplace(values)) for formula in formulas]
                limits = [bounds.get(f, (0, UNBOUNDED)) if f.free_symbols else (int(f), int(f)) for f in formulas]
                least, most = zip(*limits, strict=True)
                shapes[name] = ShapeRange(least, tuple(now), most)
        return shapes

    def build(
        self, weights: Mapping[fx.Node, torch.Tensor], values: Mapping[sympy.Symbol, Any], options: Mapping[str, Any]
    ) -> None:
        g, examples = Builder(), self._examples()
        declared = add_inputs(g, examples, self._symbols.bounds())
        given: dict[fx.Node, Any] = {node: weights[node] for node in self.weights}
        for name, i, order in self._tensors:
            given[self.inputs[i]] = declared[name].transpose(_inverse(order)) if order else declared[name]
        for node in self.inputs:
            if isinstance(node.meta["val"], SYMBOLIC):
                given[node] = g.sizes.value(node.meta["val"])
        conversion = Conversion(g)
        results = conversion.run(self._module, [given.get(node, node.meta["val"]) for node in self.inputs])
        if conversion.refusals:
            raise Unsupported("; ".join(describe(conversion.refusals)))
        for result, (name, order) in zip(results, self._results, strict=True):
            g.output(name, result.transpose(_inverse(order)) if order else result)
        settings = {"device": str(self._device), **options, "samples": self.samples}
        self.samples = None
        self._runner = Runner(build(g, shapes=self._shapes(examples, values), **settings))
