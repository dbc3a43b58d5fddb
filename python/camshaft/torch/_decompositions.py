"""What PyTorch is asked to do with the operators that the table lacks: write them in terms of those that it has."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._decomp import decomposition_table, get_decompositions
from torch._subclasses.fake_impls import op_implementations_dict
from torch._subclasses.fake_tensor import is_fake
from torch.export.exported_program import (
    _override_composite_implicit_decomp,
    _split_decomp_table_to_cia_and_python_decomp,
)
from torch.nn import functional

from camshaft.torch import _converters  # noqa: F401
from camshaft.torch._table import CONVERTERS, name_of

aten = torch.ops.aten
Table = dict[Any, Callable[..., Any]]

# PyTorch has these decompositions, but does not use them by default.
_MORE = (
    *(aten.addbmm, aten.dist, aten.native_batch_norm, aten._native_batch_norm_legit_functional, aten.narrow_copy),
    *(aten.unbind_copy, aten.split_copy, aten._batch_norm_no_update, aten.index_reduce, aten.max_unpool2d),
)


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The fused form of `nn.MultiheadAttention`. A mask hides wherever it is not zero."""
    q, k, v = (
        functional.linear(x, weight, bias).unflatten(-1, (heads, width // heads)).transpose(1, 2)
        for x, weight, bias in zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    )
    visible = None if mask is None else (mask[:, None, None] if mask_type == 1 else mask) == 0
    weights = None
    if need_weights:
        scores = q @ k.transpose(2, 3) * (width // heads) ** -0.5
        weights = (scores if visible is None else scores.masked_fill(~visible, -torch.inf)).softmax(-1)
        mixed = weights @ v
        weights = weights.mean(1) if average_weights else weights
    else:
        mixed = functional.scaled_dot_product_attention(q, k, v, visible)
    return functional.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    """The fused form of `nn.TransformerEncoderLayer`."""
    projections, (is_gelu, norm_first, epsilon), norms, linears = rest[:4], rest[4:7], rest[7:11], rest[11:15]
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(y: Tensor) -> Tensor:
        arguments: tuple[Any, ...] = (y, y, y, width, heads, *projections, mask, False, False, mask_type)
        return _multi_head_attention(*arguments)[0]

    def feed_forward(y: Tensor) -> Tensor:
        hidden = functional.linear(y, *linears[:2])
        return functional.linear(functional.gelu(hidden) if is_gelu else hidden.relu(), *linears[2:])

    for step, (scale, shift) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norm_first:
            x = x + step(functional.layer_norm(x, (width,), scale, shift, epsilon))
        else:
            x = functional.layer_norm(x + step(x), (width,), scale, shift, epsilon)
    return x


def _lstm_cell(x: Tensor, state: list[Tensor], w: Tensor, r: Tensor, *biases: Tensor | None) -> tuple[Tensor, Tensor]:
    gates = functional.linear(x, w, *biases[:1]) + functional.linear(state[0], r, *biases[1:])
    admitted, kept, candidate, shown = gates.chunk(4, -1)
    cell = kept.sigmoid() * state[1] + admitted.sigmoid() * candidate.tanh()
    return shown.sigmoid() * cell.tanh(), cell


def _gru_cell(x: Tensor, state: Tensor, w: Tensor, r: Tensor, *biases: Tensor | None) -> Tensor:
    new, old = functional.linear(x, w, *biases[:1]).chunk(3, -1), functional.linear(state, r, *biases[1:]).chunk(3, -1)
    reset, update = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
    candidate = (new[2] + reset * old[2]).tanh()
    return candidate + update * (state - candidate)


# On a GPU, or outside export, PyTorch has fused kernels for these that it cannot take apart.
_OWN: Table = {
    aten._native_multi_head_attention.default: _multi_head_attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    aten.lstm_cell.default: _lstm_cell,
    aten.gru_cell.default: _gru_cell,
}


def decompositions() -> Table:
    """For `run_decompositions`. It keeps whole whatever the table converts."""
    table = torch.export.default_decompositions().materialize() | get_decompositions(_MORE) | _OWN
    return {op: rule for op, rule in table.items() if name_of(op) not in CONVERTERS}


@contextlib.contextmanager
def decomposing() -> Iterator[Table]:
    """The same for a trace outside export. Composite operators follow the table while this lasts; it gives the rest."""
    composite, rest = _split_decomp_table_to_cia_and_python_decomp(decompositions())
    with tracing(), _override_composite_implicit_decomp(composite):
        yield rest


def _recurrent_shapes(x: Tensor, initial: Any, *rest: Any) -> Any:
    states = list(initial) if isinstance(initial, list | tuple) else [initial]
    bidirectional = rest[5]
    sequence = x.new_empty((*x.shape[:2], states[0].shape[2] * (1 + bidirectional)))
    return sequence, *(state.new_empty(state.shape) for state in states)


def _recurrent_kernel(unrolled: Callable[..., Any], x: Tensor, *rest: Any) -> Any:
    return _recurrent_shapes(x, *rest) if is_fake(x) else unrolled(x, *rest)


def _recurrent_fake(mode: Any, _: Any, *args: Any) -> Any:
    with mode:
        return _recurrent_shapes(*args)


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """Mends two of PyTorch's rules for shapes, each of which would tie a dynamic size to the example's.

    To learn a recurrent layer's shapes it runs every step, and to count pooling windows it tests a remainder.
    """
    composite, autograd = torch._C.DispatchKey.CompositeImplicitAutograd, torch._C.DispatchKey.Autograd
    layers = (aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input)
    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch("torch._meta_registrations.div_rtn", operator.floordiv))
        patches.enter_context(mock.patch.dict(op_implementations_dict, dict.fromkeys(layers, _recurrent_fake)))
        patches.enter_context(mock.patch.dict(decomposition_table, dict.fromkeys(layers, _recurrent_shapes)))
        for layer in layers:
            kernel = functools.partial(_recurrent_kernel, layer.py_kernels[composite])
            patches.callback(layer._dispatch_cache.clear)
            patches.enter_context(mock.patch.dict(layer.py_kernels, {composite: kernel, autograd: kernel}))
            layer._dispatch_cache.clear()
        yield
