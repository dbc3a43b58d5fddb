"""`torch.cond` and `torch.while_loop`."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from torch import fx

from camshaft import _core
from camshaft._value import Value
from camshaft.torch._builder import Builder, Operand
from camshaft.torch._sizes import Unsupported
from camshaft.torch._table import converts

Convert: TypeAlias = Callable[[fx.GraphModule, Sequence[Any]], list[Any]]
"""Converts a sub-graph, from its inputs to its results."""
Natives: TypeAlias = list[_core.Value]


def _natives(g: Builder, values: Sequence[Any]) -> Natives:
    if not all(isinstance(value, Value | int | float) for value in values):
        raise Unsupported("it must take and give real tensors or numbers")
    return [g._value(value)._native for value in values]


def _captures(g: Builder, operands: Sequence[Any]) -> Natives:
    """A body can see nothing else, so the sizes go in too."""
    return _natives(g, [*operands, *g.sizes.symbols.values()])


def _body(g: Builder, convert: Convert, module: fx.GraphModule, given: Natives) -> Natives:
    values = [Value(g, each) for each in given]
    count = len(values) - len(g.sizes.symbols)
    with g.scope(dict(zip(g.sizes.symbols, values[count:], strict=True))):
        return _natives(g, convert(module, values[:count]))


@converts("higher_order::cond")
def _cond(
    g: Builder, convert: Convert, test: Operand, if_true: fx.GraphModule, if_false: fx.GraphModule, operands: list[Any]
) -> list[Value]:
    results = g._native.add_if(
        g.cast(test, "bool")._native,
        _captures(g, operands),
        lambda captured: _body(g, convert, if_true, captured),
        lambda captured: _body(g, convert, if_false, captured),
    )
    return [Value(g, result) for result in results]


@converts("higher_order::while_loop")
def _while_loop(
    g: Builder, convert: Convert, test: fx.GraphModule, body: fx.GraphModule, initial: list[Any], operands: list[Any]
) -> list[Value]:
    def trip(carried: Natives, captured: Natives) -> Natives:
        following = _body(g, convert, body, carried + captured)
        return _body(g, convert, test, following + captured) + following

    first, captures = _natives(g, initial), _captures(g, operands)
    (start,) = _body(g, convert, test, first + captures)
    return [Value(g, result) for result in g._native.add_while(start, first, captures, trip)]
