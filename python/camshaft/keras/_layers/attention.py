"""The attention layers."""

import operator
from functools import reduce
from typing import Any

from camshaft._core import Error
from camshaft.keras import _arrays as arrays
from camshaft.keras._call import Call, converts
from camshaft.keras._description import leaves
from camshaft.keras._layers.activations import masked_softmax
from camshaft.keras._layers.core import project
from camshaft.keras._network import Tensor

# From this version on, MultiHeadAttention ignores a recorded query mask, and deletes the masks of its inputs.
_TAKES_MASKS = (3, 8)


def lag(query: Tensor, key: Tensor, axis: int = 1) -> Tensor:
    """How far each key lies behind each query, as [queries, keys]."""
    behind: Tensor = query.network.positions(query, axis)[:, None] - key.network.positions(key, axis)
    return behind


def _operands(call: Call, given: tuple[Tensor, ...]) -> list[Tensor]:
    named = dict(zip(("query", "value", "key"), given, strict=False))
    query, value = call.get("query", named.get("query")), call.get("value", named.get("value"))
    key = call.get("key", named.get("key", value))
    return [arrays.as_tensor(call.network, x) for x in (query, value, key)]


def _mask(call: Call, operands: list[Tensor], takes_masks: bool) -> Tensor | None:
    """It broadcasts to [batch, heads, queries, keys], if the query is a sequence."""
    (query, value, key), masks = operands, []
    for name, x in (("query", query), ("value", value), ("key", key)):
        mask = call.mask(x, f"{name}_mask")
        if (mask := x.mask if name == "query" and takes_masks else mask) is not None:
            masks.append(mask[:, None, :, None] if name == "query" else mask[:, None, None])
    if call.get("use_causal_mask", False):
        masks.append(lag(query, value) >= 0)
    if (window := call.get("sliding_window", None)) is not None:
        masks.append(abs(lag(query, value)) < window)
    if masks and query.ndim != 3:
        raise Error(f"a query of shape {query.shape} is no sequence, and so takes no mask but attention_mask")
    if (given := call.mask(query.masked(None), "attention_mask")) is not None:
        masks.append(given[:, None] if given.ndim == query.ndim == 3 else given)
    return reduce(operator.and_, masks) if masks else None


def _projected(call: Call, x: Tensor, inputs: list[Any], outputs: list[int], part: str) -> Tensor:
    y = project(call, x, inputs, outputs, part)
    return y if len(outputs) == 1 else arrays.split_axis(y, y.ndim - 1, outputs)


def _attend(
    call: Call, operands: list[Tensor], mask: Tensor | None, sizes: tuple[int, ...], shape: Any
) -> list[Tensor]:
    """The result and the scores, for sequences of [batch, length, features]."""
    network, (query, value, key), (heads, shared_heads, key_size, value_size) = call.network, operands, sizes
    q = _projected(call, query, [query.shape[-1]], [heads, key_size], "query")
    k = _projected(call, key, [key.shape[-1]], [shared_heads, key_size], "key")
    has_gate = call.get("use_gate", False)
    gate = _projected(call, query, [query.shape[-1]], [heads, value_size], "gate") if has_gate else None
    v = _projected(call, value, [value.shape[-1]], [shared_heads, value_size], "value")
    if shared_heads != heads:
        k, v = (arrays.repeat(x, heads // shared_heads, 2) for x in (k, v))
    products = network.matmul(network.transpose(q, [0, 2, 1, 3]), network.transpose(k, [0, 2, 3, 1])) * key_size**-0.5
    # Keras goes through its Softmax layer only for these, and otherwise through a fused function.
    is_spelled_out = bool(call.get("dropout", 0) or call.get("return_attention_scores", False))
    scores = masked_softmax(call, products, mask, zeroed=is_spelled_out)
    y = network.matmul(network.dropout(scores, call.get("dropout", 0)), network.transpose(v, [0, 2, 1, 3]))
    y = network.transpose(y, [0, 2, 1, 3])
    y = y if gate is None else y * network.apply("sigmoid", gate)
    y = network.reshape(y, [query.size(0), query.size(1), heads * value_size])
    return [_projected(call, y, [heads, value_size], leaves(shape), "output"), scores]


def _attend_over(
    call: Call, operands: list[Tensor], mask: Tensor | None, axes: list[int], sizes: tuple[int, ...], shape: Any
) -> list[Tensor]:
    """Flattens `axes` into one sequence, and the other axes but the last into the batch."""
    network, rank = call.network, operands[0].ndim
    order = [axis for axis in range(rank - 1) if axis not in axes] + axes
    count = len(order) - len(axes)
    moved = [network.transpose(x, [*order, rank - 1]) for x in operands]
    flat = [arrays.merge_axes(arrays.merge_axes(x, count, rank - 1), 0, count) for x in moved]
    queries, keys = moved[0].lengths()[:-1], moved[1].lengths()[count:-1]
    if mask is not None:
        while mask.ndim < len(queries) + 1 + len(keys):
            mask = network.expand(mask, -2 * len(axes) - 1)
        mask = arrays.broadcast_to(mask, [*queries[:count], mask.length(count), *queries[count:], *keys])
        groups = queries[:count], [mask.length(count)], queries[count:], keys
        mask = network.reshape(mask, [arrays.product(group) for group in groups])
    y, scores = _attend(call, flat, mask, sizes, shape)
    y = arrays.moveaxis(network.reshape(y, [*queries, *y.lengths()[2:]]), list(range(rank - 1)), order)
    return [y, network.reshape(scores, [*queries[:count], sizes[0], *queries[count:], *keys])]


@converts("MultiHeadAttention")
def _multi_head(call: Call, *given: Tensor) -> Any:
    operands, takes_masks = _operands(call, given), call.version >= _TAKES_MASKS
    query = operands[0]
    call.ignore("query_shape", "key_shape", "value_shape")
    heads, key_size = call.get("num_heads"), call.get("key_dim")
    sizes, shape = (heads, heads, key_size, call.get("value_dim", key_size)), call.get("output_shape", query.shape[-1])
    axes = query.axes(call.get("attention_axes", list(range(1, query.ndim - 1))))
    if not axes or axes[0] == 0 or axes[-1] == query.ndim - 1:
        call.refuse("attention_axes")
    mask = _mask(call, operands, takes_masks)
    if query.ndim == 3:
        y, scores = _attend(call, operands, mask, sizes, shape)
    else:
        y, scores = _attend_over(call, operands, mask, axes, sizes, shape)
    if takes_masks:
        call.network.unmasked |= {id(x.value) for x in operands}
    y = y.masked(query.mask)
    return [y, scores] if call.get("return_attention_scores", False) else y


@converts("GroupQueryAttention", "GroupedQueryAttention")
def _grouped_query(call: Call, *given: Tensor) -> Any:
    operands, size = _operands(call, given), call.get("head_dim")
    sizes = (call.get("num_query_heads"), call.get("num_key_value_heads"), size, size)
    y, scores = _attend(call, operands, _mask(call, operands, False), sizes, operands[0].shape[-1])
    y = y.masked(operands[0].mask)
    return [y, scores] if call.get("return_attention_scores", False) else y


def _single_head_products(call: Call, query: Tensor, key: Tensor) -> Any:
    network, is_additive = call.network, call.layer.kind == "AdditiveAttention"

    def parameter(name: str, *shape: int | None) -> Tensor:
        return network.constant(call.weight(*shape), name, trainable=True)

    scale: Any = parameter("scale", *query.shape[-1:] * is_additive) if call.get("use_scale", is_additive) else 1.0
    if call.choice("score_mode", "dot", "concat") == "dot" and not is_additive:
        return network.matmul(query, arrays.moveaxis(key, -1, -2)) * scale
    pairs = query[..., None, :] + key[..., None, :, :]
    if is_additive:
        return arrays.total(network.apply("tanh", pairs) * scale, -1)
    return arrays.total(network.apply("tanh", pairs * scale), -1) * parameter("score_weight")


@converts("Attention", "AdditiveAttention")
def _single_head(call: Call, given: list[Tensor]) -> Any:
    network = call.network
    query, value, key = (call.floats(arrays.as_tensor(network, x)) for x in (given[0], given[1], given[-1]))
    query_mask, value_mask = (
        x.mask if mask is None else network.cast(arrays.as_tensor(network, mask), "bool")
        for x, mask in zip((query, value), call.get("mask", [None, None]), strict=False)
    )
    masks = [] if value_mask is None else [value_mask[..., None, :]]
    if call.get("use_causal_mask", False) | call.get("causal", False):
        masks.append(lag(query, value, -2) >= 0)
    mask = reduce(operator.and_, masks) if masks else None
    scores = masked_softmax(call, _single_head_products(call, query, key), mask, zeroed=call.version >= (3, 16))
    y = network.matmul(network.dropout(scores, call.get("dropout", 0)), value)
    if query_mask is not None:
        y = arrays.where(query_mask[..., None], y, 0.0).masked(query_mask)
    return [y, scores] if call.get("return_attention_scores", False) else y
