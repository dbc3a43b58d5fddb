"""The symbolic sizes of a traced graph, as the parts that it is cut into need them."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils import _pytree as pytree

from camshaft.torch._conversion import is_size_formula
from camshaft.torch._inputs import bounds_of
from camshaft.torch._sizes import SYMBOLIC, formula_of


class Traced(NamedTuple):
    """What `add_inputs` reads of a traced tensor."""

    shape: tuple[Any, ...]
    dtype: torch.dtype
    layout: torch.layout = torch.strided


def symbols_in(nodes: Iterable[fx.Node]) -> set[sympy.Symbol]:
    examples = pytree.tree_leaves([node.meta.get("val") for node in nodes])
    return {symbol for each in examples if isinstance(each, (torch.Tensor, *SYMBOLIC)) for symbol in free_symbols(each)}


def _evaluator(example: Any, symbols: list[sympy.Symbol]) -> Callable[..., Any]:
    formula, kind = formula_of(example), example.node.pytype

    @functools.lru_cache(maxsize=256)
    def evaluate(*values: Any) -> Any:
        return kind(formula.xreplace(dict(zip(symbols, map(sympy.sympify, values), strict=True))))

    def size(*values: Any) -> Any:
        """A graph can call only a plain function."""
        return evaluate(*values)

    return size


class Symbols:
    """Each symbol's node. Making this rewrites the graph, so that no size waits for the tensor that has it."""

    def __init__(self, graph: fx.Graph) -> None:
        self.sources: dict[sympy.Symbol, fx.Node] = {}
        placeholders = graph.find_nodes(op="placeholder")
        formulas = [node for node in graph.nodes if node.op == "call_function" and is_size_formula(node)]
        for node in placeholders:
            if isinstance(example := node.meta.get("val"), SYMBOLIC) and formula_of(example).is_Symbol:
                self.sources.setdefault(formula_of(example), node)
        with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
            for node in placeholders:
                for axis, size in enumerate(getattr(node.meta.get("val"), "shape", ())):
                    if formula_of(size).is_Symbol and formula_of(size) not in self.sources:
                        source = self.sources[formula_of(size)] = graph.call_function(
                            torch.ops.aten.sym_size.int, (node, axis)
                        )
                        source.meta["val"] = size
        for node in formulas:
            symbols = list(formula_of(node.meta["val"]).free_symbols)
            if all(symbol in self.sources for symbol in symbols):
                node.target = _evaluator(node.meta["val"], symbols)
                node.args, node.kwargs = tuple(self.sources[symbol] for symbol in symbols), {}

    def _range(self, symbol: sympy.Symbol) -> Any:
        return self.sources[symbol].meta["val"].node.shape_env.bound_sympy(symbol)

    def bounds(self) -> dict[sympy.Basic, tuple[int, int]]:
        """Dynamo's guards hold every call to them."""
        return {symbol: bounds_of(self._range(symbol)) for symbol in self.sources if self.is_size(symbol)}

    def is_size(self, symbol: sympy.Symbol) -> bool:
        return bool(symbol.is_integer and self._range(symbol).lower >= 0)

    def carrier(self, symbol: sympy.Symbol) -> Any:
        """The input that tells an engine a symbol. A size comes as an empty tensor's shape, which costs no copy."""
        return Traced((symbol, 0), torch.uint8) if self.is_size(symbol) else self.sources[symbol].meta["val"]

    def values(self, graph: fx.Graph, args: Sequence[Any]) -> dict[sympy.Symbol, Any]:
        """On a call with `args`."""
        given = dict(zip(graph.find_nodes(op="placeholder"), args, strict=True))
        return {
            symbol: sympy.sympify(given[node] if node in given else given[node.args[0]].shape[node.args[1]])
            for symbol, node in self.sources.items()
        }
