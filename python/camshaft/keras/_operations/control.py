"""Branches and loops, whose functions only a live model has. Both branches are computed, and every loop but
`while_loop` is unrolled."""

from collections.abc import Callable, Sequence
from typing import Any

from camshaft.keras import _arrays as arrays
from camshaft.keras._call import Call
from camshaft.keras._description import leaves, map_leaves
from camshaft.keras._loops import while_loop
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


@operation
def _associative_scan(call: Call, function: Any, elements: Any, reverse: bool = False, axis: int = 0) -> Any:
    """Each round joins every item with the one at twice the distance of the round before."""

    def flipped(x: Any) -> Tensor:
        x = arrays.as_tensor(call.network, x)
        return call.network.flip(x, x.axis(axis)) if reverse else x

    def part(key: slice) -> Any:
        return map_leaves(lambda x: arrays.cut(x, axis, key), elements)

    elements = map_leaves(flipped, elements)
    for level in range((arrays.fixed(leaves(elements)[0], axis) - 1).bit_length()):
        joined = call.trace(function, part(slice(-(2**level))), part(slice(2**level, None)))
        elements = _combined(call, lambda pair: arrays.concatenate(pair, axis), [part(slice(2**level)), joined])
    return map_leaves(flipped, elements)


@operation
def _while_loop(call: Call, loop_vars: Any, cond: Any, body: Any, maximum_iterations: Any = None) -> Any:
    def structured(tensors: Sequence[Tensor]) -> Any:
        remaining = iter(tensors)
        return map_leaves(lambda _: next(remaining), loop_vars)

    def traced(function: Any, tensors: Sequence[Tensor]) -> Any:
        given = structured(tensors)
        return call.trace(function, *(given if isinstance(given, list | tuple) else [given]))

    def goes_on(number: Tensor, *states: Tensor) -> Any:
        holds = arrays.reshape(arrays.cast(arrays.as_tensor(call.network, traced(cond, states)), "bool"), [])
        return holds if maximum_iterations is None else holds & (number < maximum_iterations)

    first = [arrays.as_tensor(call.network, x) for x in (0, *leaves(loop_vars))]
    return structured(while_loop(goes_on, lambda i, *states: [i + 1, *leaves(traced(body, states))], first)[1:])


register({"vectorized_map": lambda call, elements, function: _map(call, function, elements)})
