"""Layers that run a cell along a sequence."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from camshaft import weights
from camshaft._core import Error
from camshaft.keras import _arrays as arrays
from camshaft.keras._call import Call, converts
from camshaft.keras._description import Layer, leaves
from camshaft.keras._layers.cells import CELLS, Stepper, StockCell, lstm_step
from camshaft.keras._layers.spatial import is_channels_first, window_of
from camshaft.keras._network import Tensor, Window

# Takes the call, a sequence, its mask and any initial states. Gives every step's output, then the last states.
_Runner = Callable[[Call, Tensor, Tensor | None, list[Tensor]], list[Any]]


def handed_on(call: Call, mask: Tensor | None) -> Tensor | None:
    """In Keras 3.16 recurrent layers and their wrappers obey a mask, but their results carry none."""
    return mask if call.version < (3, 16) else None


def sequence_and_states(call: Call, given: Any) -> tuple[Tensor, list[Tensor]]:
    """Keras 2 lists the initial states after the sequence."""
    x, *states = leaves(given)
    return x, [arrays.as_tensor(call.network, state) for state in leaves(call.get("initial_state", states))]


def obeyed_mask(call: Call, x: Tensor, states: list[Tensor]) -> Tensor | None:
    """Keras 3 does not pass a sequence's own mask to a layer that is given initial states too."""
    return call.mask(x.masked(None) if states and call.version >= (3, 0) else x)


def _keeping(mask: Tensor, new: Tensor, old: Any) -> Any:
    return arrays.where(mask[(..., *[None] * (new.ndim - mask.ndim))], new, old)


def _looped(step: Stepper, x: Tensor, mask: Tensor | None, states: list[Tensor]) -> list[Tensor]:
    """A masked step keeps the states and repeats the output before it."""
    if mask is None:
        return x.network.scan(lambda items, before: step(items[0], before), [x], states)

    def masked_step(items: list[Tensor], before: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        output, after = step(items[0], before[1:])
        kept = [_keeping(items[1], new, old) for new, old in zip([output, *after], before, strict=True)]
        return kept[0], kept

    first_output = arrays.apply("full_like", step(x[:, 0], states)[0], 0.0)
    outputs, _, *last = x.network.scan(masked_step, [x, mask], [first_output, *states])
    return [outputs, *last]


def _initial(x: Tensor, given: list[Tensor], shapes: list[list[Any]]) -> list[Tensor]:
    if len(given) not in (0, len(shapes)):
        raise Error(f"it has {len(shapes)} states, but {len(given)} were given")
    return given or [arrays.full(x.network, [x.length(0), *shape], 0.0) for shape in shapes]


def _run_stock(call: Call, x: Tensor, mask: Tensor | None, states: list[Tensor]) -> list[Tensor]:
    cell = StockCell(call, x.shape[-1])
    initial, fused = _initial(x, states, [[cell.units]] * cell.states), cell.fused()
    return call.network.recurrent(x, fused, mask, states) if fused else _looped(cell.step, x, mask, initial)


def _is_stock(cell: Layer) -> bool:
    return cell.built_in and cell.kind in CELLS


def _state_sizes(cell: Layer) -> list[int]:
    if _is_stock(cell):
        return [cell.config["units"]] * (2 if cell.kind == "LSTMCell" else 1)
    if cell.live is None:
        raise Error(f"a file does not record the states of {cell}; pass the model as loaded in Keras")
    return [int(size) for size in np.ravel(cell.live.state_size)]


def _run_custom(call: Call, cell: Layer, x: Tensor, mask: Tensor | None, states: list[Tensor]) -> list[Tensor]:
    def step(x: Tensor, before: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        output, after = call.run(cell, [x, before], {})
        return output, leaves(after)

    if not states:
        sizes = _state_sizes(cell)
        if hasattr(cell.live, "get_initial_state"):
            made = call.trace(lambda batch: cell.live.get_initial_state(batch_size=batch), x.length(0))
            states = [arrays.as_tensor(call.network, state) for state in leaves(made)]
        else:
            states = _initial(x, [], [[size] for size in sizes])
    return _looped(step, x, mask, states)


def _run_cell(call: Call, cell: Layer, x: Tensor, mask: Tensor | None, states: list[Tensor]) -> list[Any]:
    if _is_stock(cell):
        with call.part(cell) as inner:
            return _run_stock(inner, x, mask, states)
    if not (cell.built_in and cell.kind == "StackedRNNCells"):
        return _run_custom(call, cell, x, mask, states)
    # No cell depends on a later one, so each can take the whole sequence in turn.
    last = []
    with call.part(cell) as inner:
        for each in cell.layers:
            count = len(_state_sizes(each))
            x, *after = _run_cell(inner, each, x, mask, states[:count])
            states = states[count:]
            last.append(after)
    return [x, *last]


def _run_convolutional(call: Call, x: Tensor, mask: Tensor | None, states: list[Tensor]) -> list[Tensor]:
    network, filters, first = call.network, call.get("filters"), is_channels_first(call)
    call.ignore("dropout", "recurrent_dropout")
    if first:
        x, states = arrays.moveaxis(x, 2, -1), [arrays.moveaxis(state, 1, -1) for state in states]
    # The input's share of the gates is computed for all frames at once.
    frames = arrays.merge_axes(x, 0, 2)
    window = window_of(call, frames, "kernel_size")
    kernel, recurrent = (weights.to_torch(call.weight(*window.kernel, n, 4 * filters)) for n in (x.shape[-1], filters))
    gates = network.conv(frames, kernel, call.bias(4 * filters), window, 1, "input")
    gates = arrays.split_axis(gates, 0, x.lengths()[:2])
    ones = [1] * len(window.kernel)
    same = Window(window.kernel, ones, ones, [((n - 1) // 2, n // 2) for n in window.kernel])

    def step(from_input: Tensor, before: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        return lstm_step(call, from_input + network.conv(before[0], recurrent, None, same, 1, "recurrent"), before[1])

    outputs, *last = _looped(step, gates, mask, _initial(x, states, [[*gates.lengths()[2:-1], filters]] * 2))
    if first:
        return [arrays.moveaxis(outputs, -1, 2), *(arrays.moveaxis(state, -1, 1) for state in last)]
    return [outputs, *last]


def _continued(run: _Runner, call: Call, x: Tensor, mask: Tensor | None, given: list[Tensor]) -> list[Any]:
    """Starts from the states that the layer's last call left, in this run or the one before."""
    network, layer = call.network, call.layer
    if network.loops or any(each.is_operation for each in network.scope):
        raise Error("a stateful layer cannot be inside a loop, a branch or a derivative")
    if given and call.version < (3, 0):
        raise Error("in Keras 2, a stateful layer that is given initial states is not supported")
    # A layer that several models share is described once in each.
    key = id(layer.weights if layer.live is None else layer.live)
    if key not in network.states:
        # A rehearsal shows the states' shapes. Nothing reads its results.
        examples = leaves(run(call.fresh(layer), x, mask, given)[1:])
        path = "/".join(each.name for each in network.scope)
        network.states[key] = [network.state(f"{path}/state_{i}", each) for i, each in enumerate(examples)]
    states = network.states[key]
    results = run(call, x, mask, given or [state.latest for state in states])
    for state, after in zip(states, leaves(results[1:]), strict=True):
        state.latest = after
    return results


def _along_time(call: Call, given: Any, run: _Runner) -> Any:
    network, (x, states) = call.network, sequence_and_states(call, list(given))
    carried, mask, is_time_major = call.mask(x), obeyed_mask(call, x, states), call.get("time_major", False)
    if mask is not None and (mask.ndim != 2 or is_time_major):
        raise Error(f"its mask must be [batch, time], but has shape {mask.shape}")
    x, order_mask = call.floats(arrays.moveaxis(x, 0, 1) if is_time_major else x), mask
    if call.get("go_backwards", False):
        x, order_mask = network.flip(x, 1), mask and network.flip(mask, 1)
    y, *last = (partial(_continued, run) if call.get("stateful", False) else run)(call, x, order_mask, states)
    if call.get("zero_output_for_mask", False) and order_mask is not None:
        y = _keeping(order_mask, y, 0.0)
    if call.get("return_sequences", False):
        y = arrays.moveaxis(y, 0, 1) if is_time_major else y.masked(handed_on(call, carried))
    else:
        y = y[:, -1]
    return [y, *last] if call.get("return_state", False) else y


@converts("SimpleRNN", "GRU", "LSTM")
def _recurrent(call: Call, *given: Any) -> Any:
    return _along_time(call, given, _run_stock)


@converts("RNN")
def _with_cell(call: Call, *given: Any) -> Any:
    return _along_time(call, given, lambda call, *rest: _run_cell(call, call.layer.layers[0], *rest))


@converts("ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D")
def _conv_lstm(call: Call, *given: Any) -> Any:
    return _along_time(call, given, _run_convolutional)
