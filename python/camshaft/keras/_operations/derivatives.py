"""Derivatives of functions, which only a live model has."""

from collections.abc import Callable, Sequence
from typing import Any

from camshaft._core import Error
from camshaft.keras import _arrays as arrays
from camshaft.keras._call import Call
from camshaft.keras._derivatives import pull_back, push_forward
from camshaft.keras._description import leaves, map_leaves
from camshaft.keras._network import Tensor
from camshaft.keras._operations.registry import operation


def _tensors(call: Call, structure: Any) -> list[Tensor]:
    return [arrays.as_tensor(call.network, x) for x in leaves(structure)]


def _shaped_like(structure: Any, tensors: Sequence[Tensor]) -> Any:
    remaining = iter(tensors)
    return map_leaves(lambda _: next(remaining), structure)


def _differentiated(call: Call, function: Callable[[Any], Any], structure: Any) -> tuple[list[Tensor], Any]:
    inputs = _tensors(call, structure)
    if not all("float" in x.dtype for x in inputs):
        raise Error("only tensors of real floats can be differentiated")

    def flat(*given: Tensor) -> list[Tensor]:
        results = _tensors(call, function(_shaped_like(structure, given)))
        if any("complex" in y.dtype for y in results):
            raise Error("only functions with real results can be differentiated")
        return results

    return pull_back(flat, inputs)


@operation
def _grad(call: Call, function: Any, argnums: Any, *given: Any) -> Any:
    """Of the sum of the function's result."""
    places = leaves(argnums)

    def evaluate(chosen: list[Any]) -> Any:
        arguments = list(given)
        for place, x in zip(places, chosen, strict=True):
            arguments[place] = x
        return call.trace(function, *arguments)

    structure = [given[place] for place in places]
    results, backward = _differentiated(call, evaluate, structure)
    gradients = _shaped_like(structure, backward([arrays.apply("full_like", y, 1) for y in results]))
    return gradients[0] if isinstance(argnums, int) else gradients


@operation
def _jvp(call: Call, function: Any, primals: Any, tangents: Any, has_aux: bool = False) -> list[Any]:
    returned: list[Any] = []

    def evaluate(arguments: list[Any]) -> Any:
        result = call.trace(function, *arguments)
        returned.extend(result if has_aux else [result])
        return returned[0]

    results, backward = _differentiated(call, evaluate, primals)
    changes = push_forward(backward, results, _tensors(call, tangents))
    return [returned[0], _shaped_like(returned[0], changes), *returned[1:]]
