"""The one table of PyTorch's operators and their converters."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import torch
from torch import fx

Converter: TypeAlias = Callable[..., Any]
"""It takes the `Builder`, then all of the operator's arguments in the schema's order. A tensor comes as a `Value`, and
a dynamic size as a scalar one. It gives the results, with None for any that nothing reads."""

CONVERTERS: dict[str, Converter] = {}
COMPLEX_CONVERTERS: dict[str, Converter] = {}
"""For nodes that take or give a complex tensor."""

_Function = TypeVar("_Function", bound=Converter)


def converts(names: str, table: dict[str, Converter] = CONVERTERS) -> Callable[[_Function], _Function]:
    """Enters a converter under each of some overloads, such as "relu add.Tensor torchvision::nms"."""

    def enter(converter: _Function) -> _Function:
        for name in names.split():
            table[name if "::" in name else f"aten::{name}"] = converter
        return converter

    return enter


def name_of(target: Any) -> str:
    """What the table, and errors, call an operator."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target.name())
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order::{target.name()}"
    return f"python::{getattr(target, '__name__', target)}"


def arguments_of(node: fx.Node) -> dict[str, Any]:
    """All of a node's arguments by name, in order and with the defaults filled in."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return {str(position): argument for position, argument in enumerate(node.args)} | dict(node.kwargs)
    return {
        each.name: node.args[position] if position < len(node.args) else node.kwargs.get(each.name, each.default_value)
        for position, each in enumerate(node.target._schema.arguments)
    }
