"""Recurrent layers, their wrappers, and attention."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np

from camshaft import weights
from camshaft._core import Error
from camshaft.keras import _recurrence
from camshaft.keras._call import Call, converts
from camshaft.keras._description import leaves
from camshaft.keras._layers.activations import function_name, masked_softmax
from camshaft.keras._network import Tensor

_CELLS = {"SimpleRNN": ("rnn", 1), "GRU": ("gru", 3), "LSTM": ("lstm", 4)}
# From this version on, attention ignores a recorded query mask, and deletes the masks of the tensors that it is given.
_TAKES_MASKS = (3, 8)
_ALL = slice(None)


def _handed_on(call: Call, mask: Tensor | None) -> Tensor | None:
    """In Keras 3.16 recurrent layers and their wrappers obey a mask, but their results carry none."""
    return mask if call.version < (3, 16) else None


def _cell_activation(call: Call, key: str, default: str) -> str:
    given = call.get(key, "linear" if key in call.config else default)
    name = function_name(call, given) if isinstance(given, str) else ""
    return name if name in _recurrence.ACTIVATIONS else call.refuse(key)


def _cell(call: Call, x: Tensor) -> _recurrence.Cell:
    (kind, gates), units = _CELLS[call.layer.kind], call.get("units")
    reset_after = kind == "gru" and bool(call.get("reset_after", False))
    kernel, recurrent = call.weight(x.shape[-1], gates * units), call.weight(units, gates * units)
    bias = call.bias(2, gates * units) if reset_after else call.bias(gates * units)
    if bias is not None and bias.ndim == 1:
        bias = np.stack([bias, np.zeros_like(bias)])
    activations = (
        _cell_activation(call, "activation", "tanh"),
        _cell_activation(call, "recurrent_activation", "sigmoid"),
    )
    arrays = weights.recurrent_to_torch(kind, kernel, recurrent, bias)
    return _recurrence.Cell(kind, arrays, bias is not None, *activations, reset_after)


def _sequence_and_states(call: Call, given: Any) -> tuple[Tensor, list[Tensor]]:
    """Keras 2 lists the initial states after the sequence."""
    x, *states = leaves(given)
    return x, leaves(call.get("initial_state", states))


@converts(*_CELLS)
def _recurrent(call: Call, *given: Any) -> Any:
    network, (x, states) = call.network, _sequence_and_states(call, list(given))
    call.ignore("dropout", "recurrent_dropout")
    cell, mask = _cell(call, x), call.mask(x)
    if len(states) not in (0, cell.states):
        raise Error(f"it has {cell.states} states, but {len(states)} were given")
    x, order_mask = call.floats(x), mask
    if call.get("go_backwards", False):
        x, order_mask = network.flip(x, 1), mask and network.flip(mask, 1)
    y, *last = network.recurrent(x, cell, order_mask, states)
    if call.get("zero_output_for_mask", False) and order_mask is not None:
        y = network.apply("where", network.expand(order_mask, -1), y, 0.0)
    y = y.masked(_handed_on(call, mask)) if call.get("return_sequences", False) else network.index(y, [_ALL, -1])
    return [y, *last] if call.get("return_state", False) else y


@converts("Bidirectional")
def _bidirectional(call: Call, *given: Any) -> Any:
    network, (x, states) = call.network, _sequence_and_states(call, list(given))
    x, half = x.masked(call.mask(x)), len(states) // 2
    sequences = bool(call.layer.layers[0].config.get("return_sequences"))
    (forward, *first), (backward, *second) = (
        leaves(call.run(layer, [x], {"initial_state": share, "zero_output_for_mask": sequences}))
        for layer, share in zip(call.layer.layers, (states[:half], states[half:]), strict=True)
    )
    backward = network.flip(backward, 1) if sequences else backward
    if call.get("merge_mode", None) is None:
        outputs = [forward, backward]
    elif (mode := call.choice("merge_mode", "concat", "sum", "ave", "mul")) == "concat":
        outputs = [network.concat([forward, backward])]
    else:
        outputs = [
            forward * backward if mode == "mul" else (forward + backward) / 2 if mode == "ave" else forward + backward
        ]
    outputs = [y.masked(_handed_on(call, x.mask) if sequences else None) for y in outputs] + first + second
    return outputs if len(outputs) > 1 else outputs[0]


@converts("TimeDistributed")
def _time_distributed(call: Call, x: Tensor) -> Tensor:
    network, mask = call.network, call.mask(x)

    def merged(x: Tensor) -> Tensor:
        return network.reshape(x, [-1, *map(x.size, range(2, x.ndim))])

    inner_mask = merged(mask) if mask is not None and mask.ndim > 2 else None
    y = call.run(call.layer.layers[0], [merged(x).masked(inner_mask)], {})

    def parted(y: Tensor) -> Tensor:
        return network.reshape(y, [x.size(0), x.size(1), *map(y.size, range(1, y.ndim))])

    # Keras 2 hands on the inner layer's mask, and Keras 3 only the one that came in.
    return parted(y).masked(parted(y.mask) if y.mask is not None and call.version < (3, 0) else _handed_on(call, mask))


def _attention_mask(call: Call, query: Tensor, value: Tensor, key: Tensor) -> Tensor | None:
    """It broadcasts to [batch, heads, queries, keys]."""
    network, masks = call.network, []
    for name, x in (("query", query), ("value", value), ("key", key)):
        mask = call.mask(x, f"{name}_mask")
        if (mask := x.mask if name == "query" and call.version >= _TAKES_MASKS else mask) is not None:
            masks.append(network.index(mask, [_ALL, None, _ALL, None] if name == "query" else [_ALL, None, None]))
    if call.get("use_causal_mask", False):
        rows = network.expand(network.positions(query, 1), 1)
        masks.append(network.apply("greater_equal", rows, network.positions(value, 1)))
    if (given := call.mask(query.masked(None), "attention_mask")) is not None:
        masks.append(network.expand(given, 1) if given.ndim == 3 else given)
    return reduce(partial(network.apply, "logical_and"), masks) if masks else None


@converts("MultiHeadAttention")
def _attention(call: Call, *given: Tensor) -> Any:
    network, named = call.network, dict(zip(("query", "value", "key"), given, strict=False))
    query, value = call.get("query", named.get("query")), call.get("value", named.get("value"))
    key = call.get("key", named.get("key", value))
    if query.ndim != 3:
        raise Error(f"only sequences, [batch, length, features], are supported, but the query is {query.shape}")
    if query.axes(call.get("attention_axes", 1)) != [1]:
        call.refuse("attention_axes")
    call.ignore("query_shape", "key_shape", "value_shape")
    heads, key_size = call.get("num_heads"), call.get("key_dim")
    value_size, shape = call.get("value_dim", key_size), leaves(call.get("output_shape", query.shape[-1]))

    def linear(x: Tensor, inputs: list[Any], outputs: list[int], part: str) -> Tensor:
        kernel, bias = call.weight(*inputs, *outputs).reshape(-1, math.prod(outputs)), call.bias(*outputs)
        y = network.dense(x, weights.to_torch(kernel, "dense"), None if bias is None else bias.ravel(), part)
        return y if len(outputs) == 1 else network.reshape(y, [x.size(0), x.size(1), *outputs])

    q = network.transpose(linear(call.floats(query), [query.shape[-1]], [heads, key_size], "query"), [0, 2, 1, 3])
    k = network.transpose(linear(call.floats(key), [key.shape[-1]], [heads, key_size], "key"), [0, 2, 3, 1])
    v = network.transpose(linear(call.floats(value), [value.shape[-1]], [heads, value_size], "value"), [0, 2, 1, 3])
    mask, products = _attention_mask(call, query, value, key), network.matmul(q, k) * key_size**-0.5
    # Keras goes through its Softmax layer only for these, and otherwise through a fused function.
    is_spelled_out = bool(call.get("dropout", 0) or call.get("return_attention_scores", False))
    scores = masked_softmax(call, products, mask, zeroed=is_spelled_out)
    y = network.transpose(network.matmul(network.dropout(scores, call.get("dropout", 0)), v), [0, 2, 1, 3])
    y = network.reshape(y, [query.size(0), query.size(1), heads * value_size])
    y = linear(y, [heads, value_size], shape, "output").masked(query.mask)
    if call.version >= _TAKES_MASKS:
        network.unmasked |= {id(x.value) for x in (query, value, key)}
    return [y, scores] if call.get("return_attention_scores", False) else y
