"""Scaled dot-product attention, kept whole."""

import math

from camshaft._value import Value
from camshaft.torch._builder import Builder, fixed, sizes_of
from camshaft.torch._sizes import Size, Unsupported
from camshaft.torch._table import converts


def _with_four_axes(g: Builder, x: Value, batch: list[Size]) -> Value:
    """As [batch, heads, rows, columns]. `batch` has the result's sizes before its heads."""
    x = g.unsqueeze(x, *range(max(len(batch) + 3, 4) - x.ndim))
    if len(batch) <= 1:
        return x
    rest = sizes_of(x)[-3:]
    return g.reshape(g.expand(x, batch + rest), [math.prod(batch), *rest])


@converts("scaled_dot_product_attention")
def _attention(
    g: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    dropout: float,
    causal: bool,
    scale: float | Value | None,
    grouped: bool,
) -> Value:
    if dropout != 0:
        raise Unsupported("attention with dropout is for training")
    if isinstance(scale, Value):
        query, scale = query * g.cast(scale), 1.0
    shape = g.shape
    batch = shape[:-3]
    q, k, v = (_with_four_axes(g, g.cast(x), batch) for x in (query, key, value))
    # The op shares keys and values among heads, and broadcasts nothing else.
    if len({q.shape[0], k.shape[0], v.shape[0]}) > 1 or k.shape[1] != v.shape[1] or q.shape[1] == 1 != k.shape[1]:
        leading: list[Size] = [math.prod(batch), 1 if grouped or len(shape) < 3 else shape[-3], 1, 1]
        q, k, v = (g.expand(x, leading) for x in (q, k, v))
    settings = {"is_causal": fixed("is_causal", causal)[0]} | ({} if scale is None else {"scale": float(scale)})
    result = g.add("Attention", q, k, v, None if mask is None else _with_four_axes(g, mask, batch), **settings)
    return result if len(shape) == 4 else g.reshape(result, shape)
