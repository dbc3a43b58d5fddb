"""One step of each recurrent layer."""

from collections.abc import Callable
from typing import Any

import numpy as np

from camshaft import weights
from camshaft.keras import _arrays as arrays
from camshaft.keras import _recurrence
from camshaft.keras._call import Call, converts
from camshaft.keras._description import leaves
from camshaft.keras._layers.activations import activate, function_name
from camshaft.keras._network import Tensor
from camshaft.weights import Array

CELLS = {"SimpleRNNCell": ("rnn", 1), "GRUCell": ("gru", 3), "LSTMCell": ("lstm", 4)}
"""Each one's kind and number of gates."""

Stepper = Callable[[Tensor, list[Tensor]], tuple[Tensor, list[Tensor]]]
"""From an input and the states to an output and the next states."""


def _gate(call: Call, x: Tensor) -> Tensor:
    return activate(call, x, "recurrent_activation")


def lstm_step(call: Call, gates: Tensor, memory: Tensor) -> tuple[Tensor, list[Tensor]]:
    remember, keep, candidate, show = arrays.split(gates, 4, -1)
    memory = _gate(call, keep) * memory + _gate(call, remember) * activate(call, candidate)
    hidden = _gate(call, show) * activate(call, memory)
    return hidden, [hidden, memory]


class StockCell:
    """The weights and settings of a built-in cell, or of the layer that is named after it."""

    def __init__(self, call: Call, features: int | None) -> None:
        self.call = call
        self.kind, gates = CELLS[call.layer.kind.removesuffix("Cell") + "Cell"]
        self.units: int = call.get("units")
        self.states = 2 if self.kind == "lstm" else 1
        self.reset_after = self.kind == "gru" and bool(call.get("reset_after", False))
        call.ignore("dropout", "recurrent_dropout")
        width = gates * self.units
        self.kernel, self.recurrent = call.weight(features, width), call.weight(self.units, width)
        self.bias = call.bias(2, width) if self.reset_after else call.bias(width)

    def _activation(self, key: str, default: str) -> str:
        given = self.call.get(key, "linear" if key in self.call.config else default)
        return function_name(self.call, given) if isinstance(given, str) else ""

    def fused(self) -> _recurrence.Cell | None:
        """None if ONNX's recurrent operators lack its activations."""
        activations = self._activation("activation", "tanh"), self._activation("recurrent_activation", "sigmoid")
        if not all(name in _recurrence.ACTIVATIONS for name in activations):
            return None
        bias = self.bias
        if bias is not None and bias.ndim == 1:
            bias = np.stack([bias, np.zeros_like(bias)])
        reordered = weights.recurrent_to_torch(self.kind, self.kernel, self.recurrent, bias)
        return _recurrence.Cell(self.kind, reordered, bias is not None, *activations, self.reset_after)

    def step(self, x: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        call, hidden, units = self.call, states[0], self.units
        bias, recurrent_bias = self.bias if self.bias is not None and self.reset_after else (self.bias, None)

        def dense(x: Tensor, kernel: Array, bias: Array | None, part: str) -> Tensor:
            return call.network.dense(x, weights.to_torch(kernel, "dense"), bias, part)

        from_input = dense(call.floats(x), self.kernel, bias, "input")
        resets_first = self.kind == "gru" and not self.reset_after
        recurrent = self.recurrent[:, : 2 * units] if resets_first else self.recurrent
        from_state = dense(hidden, recurrent, recurrent_bias, "recurrent")
        if self.kind == "lstm":
            return lstm_step(call, from_input + from_state, states[1])
        if self.kind == "rnn":
            hidden = activate(call, from_input + from_state)
            return hidden, [hidden]
        update, reset = arrays.split(_gate(call, from_input[:, : 2 * units] + from_state[:, : 2 * units]), 2, 1)
        if resets_first:
            recalled = dense(reset * hidden, self.recurrent[:, -units:], None, "candidate")
        else:
            recalled = reset * from_state[:, -units:]
        hidden = update * hidden + (1 - update) * activate(call, from_input[:, -units:] + recalled)
        return hidden, [hidden]


@converts(*CELLS)
def _cell(call: Call, x: Tensor, states: Any = None) -> Any:
    given = call.get("states", states)
    output, after = StockCell(call, x.shape[-1]).step(x, leaves(given))
    return [output, after if isinstance(given, list) else after[0]]


@converts("StackedRNNCells")
def _stacked(call: Call, x: Tensor, states: Any = None) -> Any:
    after = []
    for cell, before in zip(call.layer.layers, call.get("states", states), strict=True):
        x, each = call.run(cell, [x, before if isinstance(before, list) else [before]], {})
        after.append(each)
    return [x, after[0] if len(after) == 1 else after]
