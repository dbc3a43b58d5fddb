"""Loops whose bodies are functions of tensors, and may use tensors from outside."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any
from unittest import mock

from camshaft._value import Value
from camshaft.keras import _arrays as arrays
from camshaft.keras._network import Step, Tensor, Trip

# A loop costs a wait for the device at each trip.
_MOST_UNROLLED = 8

Body = Callable[..., Sequence[Tensor]]


def _trip(test: Callable[..., Tensor], body: Body, like: list[Tensor], values: list[Value]) -> Trip:
    """One trip from these states, whose steps are kept apart. Its output says whether to go on."""
    network = like[0].network
    outer_steps, network.steps = network.steps, []
    network.loops += 1
    try:
        before = [network.tensor(value) for value in values]
        after = [arrays.cast(arrays.as_tensor(network, y), x.dtype) for x, y in zip(like, body(*before), strict=True)]
        return Trip([], before, network.steps, test(*after), after)
    finally:
        network.steps = outer_steps
        network.loops -= 1


def _from_outside(trip: Trip) -> list[Tensor]:
    inside = {x.id for x in trip.states} | {y.id for step in trip.steps for y in step.results}
    used = [*(x for step in trip.steps for x in step.operands), trip.output, *trip.next_states]
    return list({id(x.value): x for x in used if isinstance(x, Tensor) and x.id not in inside}.values())


def while_loop(test: Callable[..., Tensor], body: Body, states: list[Tensor]) -> list[Tensor]:
    """The states, after `body` has replaced them for as long as `test` gives a true scalar."""
    network, graph = states[0].network, states[0].network.graph
    # A graph's loop must list what it reads from outside, which a rehearsal shows.
    captures = _from_outside(_trip(test, body, states, [Value(graph, x.value._native) for x in states]))
    trips = []

    def add_trip(carried: list[Any], captured: list[Any]) -> list[Any]:
        with ExitStack() as stack:
            for x, native in zip(captures, captured, strict=True):
                stack.enter_context(mock.patch.dict(vars(x.value), vars(Value(graph, native)), clear=True))
            trips.append(_trip(test, body, states, [Value(graph, each) for each in carried]))
            return [y.value._native for y in (trips[-1].output, *trips[-1].next_states)]

    start = test(*states)
    initial, outside = ([x.value._native for x in each] for each in (states, captures))
    natives = graph._native.add_while(start.value._native, initial, outside, add_trip)
    results = [network.tensor(Value(graph, each)) for each in natives]
    network.steps.append(Step("loop", [start, *states, *captures], results, {"trip": trips[-1]}, network.scope, ""))
    return results


def repeat(count: Any, body: Body, states: list[Tensor]) -> list[Tensor]:
    """`body` takes the trip's number, an integer or a scalar tensor, and then the states."""
    if isinstance(count, int) and count <= _MOST_UNROLLED:
        for number in range(count):
            states = list(body(number, *states))
        return states
    first = arrays.full(states[0].network, [], 0, "int64")
    return while_loop(lambda i, *_: i < count, lambda i, *now: [i + 1, *body(i, *now)], [first, *states])[1:]
