"""Branches and loops, whose functions only a live model has. Both branches are computed, and loops are unrolled."""

from collections.abc import Callable
from typing import Any

from camshaft.keras import _arrays as arrays
from camshaft.keras._call import Call
from camshaft.keras._description import leaves, map_leaves
from camshaft.keras._network import Tensor
from camshaft.keras._operations.registry import operation, register


def _combined(call: Call, combine: Callable[[list[Tensor]], Tensor], structures: list[Any]) -> Any:
    """Combines the tensors that have the same place in several structures."""
    places = zip(*map(leaves, structures), strict=True)
    results = iter([combine([arrays.as_tensor(call.network, x) for x in place]) for place in places])
    return map_leaves(lambda _: next(results), structures[0])


def _items(call: Call, given: Any) -> list[Any]:
    tensors = map_leaves(lambda x: arrays.as_tensor(call.network, x), given)
    return [map_leaves(lambda x, i=i: x[i], tensors) for i in range(arrays.fixed(leaves(tensors)[0], 0))]  # type: ignore[misc]


@operation
def _cond(call: Call, x: Tensor, true_fn: Any, false_fn: Any) -> Any:
    return _combined(call, lambda pair: arrays.where(x, *pair), [call.trace(true_fn), call.trace(false_fn)])


@operation
def _switch(call: Call, x: Tensor, branches: list[Any], *operands: Any) -> Any:
    chosen = arrays.clip(x, 0, len(branches) - 1)
    results = [call.trace(branch, *operands) for branch in branches]
    return _combined(call, lambda choices: arrays.take(arrays.stack(choices), chosen, 0), results)


@operation
def _fori_loop(call: Call, state: Any, lower: Any, upper: Any, body_fun: Any) -> Any:
    for i in range(*(int(arrays.known(bound, "a loop's bound")) for bound in (lower, upper))):
        state = call.trace(body_fun, i, state)
    return state


@operation
def _map(call: Call, function: Any, elements: Any) -> Any:
    return _combined(call, arrays.stack, [call.trace(function, item) for item in _items(call, elements)])


@operation
def _scan(
    call: Call, function: Any, state: Any, elements: Any = None, length: Any = None, reverse: bool = False
) -> Any:
    elements = call.get("xs", elements)
    order, outputs = slice(None, None, -1 if reverse else 1), []
    for item in ([None] * length if elements is None else _items(call, elements))[order]:
        state, output = call.trace(function, state, item)
        outputs.append(output)
    return [state, None if outputs[0] is None else _combined(call, arrays.stack, outputs[order])]


register({"vectorized_map": lambda call, elements, function: _map(call, function, elements)})
