"""Keras's recurrent layers as ONNX's, with masks that may have gaps anywhere."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from camshaft._value import Value
from camshaft.weights import Array

# ONNX's name, then alpha and beta where it takes them.
ACTIVATIONS: dict[str, tuple[Any, ...]] = {
    "tanh": ("Tanh",),
    "sigmoid": ("Sigmoid",),
    "relu": ("Relu",),
    "softsign": ("Softsign",),
    "softplus": ("Softplus",),
    "linear": ("Affine", 1.0, 0.0),
    "hard_sigmoid": ("HardSigmoid", 1 / 6, 0.5),
    "hard_sigmoid_2": ("HardSigmoid", 0.2, 0.5),
}
# For each of ONNX's gates, its place in PyTorch.
_GATES = {"rnn": [0], "gru": [1, 0, 2], "lstm": [0, 3, 1, 2]}


@dataclass(frozen=True)
class Cell:
    kind: str
    """One of "rnn", "gru" and "lstm"."""
    weights: tuple[Array, Array, Array, Array]
    """As `weights.recurrent_to_torch` gives them."""
    has_bias: bool
    activation: str
    gate: str
    reset_after: bool

    @property
    def units(self) -> int:
        return int(self.weights[1].shape[1])

    @property
    def states(self) -> int:
        return 2 if self.kind == "lstm" else 1


def _attributes(cell: Cell) -> dict[str, Any]:
    names = {"rnn": [], "gru": [cell.gate], "lstm": [cell.gate, cell.activation]}[cell.kind] + [cell.activation]
    chosen = [ACTIVATIONS[name] for name in names]
    attributes: dict[str, Any] = {"hidden_size": cell.units, "activations": [each[0] for each in chosen]}
    if sloped := [each for each in chosen if len(each) == 3]:
        attributes |= {"activation_alpha": [s[1] for s in sloped], "activation_beta": [s[2] for s in sloped]}
    return attributes | ({"linear_before_reset": int(cell.reset_after)} if cell.kind == "gru" else {})


def add(op: Callable[..., Any], cell: Cell, x: Value, mask: Value | None, states: list[Value]) -> list[Value]:
    """ONNX takes only lengths, so the unmasked steps are moved to the front, and their outputs moved back."""
    graph, order, time = x.graph, _GATES[cell.kind], np.int64(1)
    w, r, *biases = (a.reshape(len(order), cell.units, -1)[order].reshape(1, *a.shape) for a in cell.weights)
    lengths = None
    if mask is not None:
        seen, skipped = (op("CumSum", each.astype("int64"), time) for each in (mask, ~mask))
        places = graph.where(mask, seen, seen[:, -1:] + skipped) - 1
        x = op("ScatterElements", x, op("Expand", places[..., None], op("Shape", x)), x, axis=1)
        lengths = seen[:, -1].astype("int32")
    inputs = (x.transpose(1, 0, 2), w, r, np.concatenate(biases, axis=1), lengths, *(state[None] for state in states))
    outputs, *last = op(cell.kind.upper(), *inputs, outputs=1 + cell.states, **_attributes(cell))
    outputs, last = outputs[:, 0].transpose(1, 0, 2), [state[0] for state in last]
    if mask is not None:
        places = op("Expand", graph.maximum(seen - 1, 0)[..., None], op("Shape", outputs))
        outputs = graph.where(seen[..., None] > 0, op("GatherElements", outputs, places, axis=1), 0.0)
        last = [graph.where(seen[:, -1:] > 0, new, states[i] if states else 0.0) for i, new in enumerate(last)]
    return [outputs, *last]
