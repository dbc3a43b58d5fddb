"""RNN, GRU and LSTM layers, kept whole so that their length may be dynamic."""

import functools
from typing import Any

from camshaft._value import Value
from camshaft.torch._builder import Builder, size_of
from camshaft.torch._sizes import Unsupported
from camshaft.torch._table import converts


def _reordered(g: Builder, parameter: Value, order: tuple[int, ...]) -> Value:
    """With its gates in ONNX's order, and an axis for the direction."""
    width = size_of(parameter, 0) // len(order)
    return g.unsqueeze(g.concat([g.cast(parameter)[gate * width : (gate + 1) * width] for gate in order]), 0)


def _layers(
    op_type: str,
    order: tuple[int, ...],
    settings: dict[str, Any],
    g: Builder,
    x: Value,
    initial: Value | list[Value],
    parameters: list[Value],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    if training and dropout > 0:
        raise Unsupported("dropout between layers is for training")
    directions, each = 1 + bidirectional, 4 if has_biases else 2
    if len(parameters) != layers * directions * each:
        raise Unsupported("proj_size is not supported")
    states = [g.cast(state) for state in (initial if isinstance(initial, list) else [initial])]
    settings = settings | {"direction": "bidirectional" if bidirectional else "forward"}
    x = g.cast(x).transpose(1, 0, 2) if batch_first else g.cast(x)
    finals = []
    for layer in range(layers):
        rows = slice(layer * directions, (layer + 1) * directions)
        own = parameters[rows.start * each : rows.stop * each]
        weights, recurrence, *biases = (
            g.concat([_reordered(g, parameter, order) for parameter in own[kind::each]]) for kind in range(each)
        )
        inputs = (x, weights, recurrence, g.concat(biases, 1) if biases else None, None, *(s[rows] for s in states))
        sequence, *final = g.op(op_type, *inputs, outputs=1 + len(states), **settings)
        x = g.reshape(sequence.transpose(0, 2, 1, 3), [size_of(x, 0), size_of(x, 1), directions * size_of(sequence, 3)])
        finals.append(final)
    return [x.transpose(1, 0, 2) if batch_first else x, *(g.concat(parts) for parts in zip(*finals, strict=True))]


converts("lstm.input")(functools.partial(_layers, "LSTM", (0, 3, 1, 2), {}))
converts("gru.input")(functools.partial(_layers, "GRU", (1, 0, 2), {"linear_before_reset": 1}))
converts("rnn_tanh.input")(functools.partial(_layers, "RNN", (0,), {}))
converts("rnn_relu.input")(functools.partial(_layers, "RNN", (0,), {"activations": ["Relu", "Relu"]}))
