"""Normalisation layers, each kept whole."""

from typing import Any

import torch
from torch import fx

from camshaft._value import Value
from camshaft.torch._builder import Builder, size_of, sizes_of, wide, widened
from camshaft.torch._sizes import Size, Unsupported
from camshaft.torch._table import converts, name_of

Results = tuple[Value | None, ...]


def _or_filled(g: Builder, parameter: Value | None, sizes: list[Size], fill: float) -> Value:
    return g.full(sizes, fill) if parameter is None else parameter


def _statistics(g: Builder, x: Value, axes: list[int], epsilon: float, keep: bool) -> Results:
    """The mean, and the reciprocal of the standard deviation, which only gradients usually need."""
    if not (g.wants(1) or g.wants(2)):
        return None, None
    x = wide(x)
    deviation = x - g.reduce("ReduceMean", x, axes, True)
    variance = g.reduce("ReduceMean", deviation * deviation, axes, keep)
    return g.reduce("ReduceMean", x, axes, keep), 1 / g.sqrt(variance + epsilon)


@converts("layer_norm")
def _layer_norm(
    g: Builder, x: Value, sizes: list[Size], scale: Value | None, shift: Value | None, epsilon: float, *_: Any
) -> Value:
    scale = _or_filled(g, scale, [1], 1)
    return g.add("LayerNormalization", g.cast(x), scale, shift, axis=-len(sizes), epsilon=float(epsilon))


@converts("native_layer_norm")
def _native_layer_norm(
    g: Builder, x: Value, sizes: list[Size], scale: Value | None, shift: Value | None, epsilon: float
) -> Results:
    axes = list(range(x.ndim - len(sizes), x.ndim))
    return _layer_norm(g, x, sizes, scale, shift, epsilon), *_statistics(g, x, axes, epsilon, True)


@converts("rms_norm")
def _rms_norm(g: Builder, x: Value, sizes: list[Size], scale: Value | None, epsilon: float | None) -> Value:
    if epsilon is None:
        epsilon = torch.finfo(getattr(torch, widened(x.dtype))).eps
    return g.add("RMSNormalization", x, g.cast(_or_filled(g, scale, [1], 1)), axis=-len(sizes), epsilon=float(epsilon))


converts("_fused_rms_norm")(lambda g, *given: (_rms_norm(g, *given), None))


@converts("group_norm")
def _group_norm(
    g: Builder, x: Value, groups: int, scale: Value | None, shift: Value | None, epsilon: float, *_: Any
) -> Value:
    channels = [size_of(x, 1)]
    parameters = _or_filled(g, scale, channels, 1), _or_filled(g, shift, channels, 0)
    return g.add("GroupNormalization", g.cast(x), *parameters, num_groups=groups, epsilon=float(epsilon))


@converts("native_group_norm")
def _native_group_norm(
    g: Builder,
    x: Value,
    scale: Value | None,
    shift: Value | None,
    batch: Size,
    channels: Size,
    area: Size,
    groups: int,
    epsilon: float,
) -> Results:
    rows = g.reshape(x, [batch, groups, channels // groups * area])
    return _group_norm(g, x, groups, scale, shift, epsilon), *_statistics(g, rows, [2], epsilon, False)


@converts("_native_batch_norm_legit_no_training")
def _batch_norm(
    g: Builder, x: Value, scale: Value | None, shift: Value | None, mean: Value, variance: Value, _: Any, epsilon: float
) -> Results:
    channels = [size_of(x, 1)]
    parameters = _or_filled(g, scale, channels, 1), _or_filled(g, shift, channels, 0)
    return g.add("BatchNormalization", x, *parameters, mean, variance, epsilon=float(epsilon)), None, None


@converts("_native_batch_norm_legit")
def _batch_norm_in_either_mode(g: Builder, *given: Any) -> Results:
    *tensors, training, momentum, epsilon = given
    if training:
        raise Unsupported("batch norm is in training mode")
    return _batch_norm(g, *[*tensors, momentum, epsilon])


def _instances(g: Builder, x: Value) -> Value:
    """PyTorch's instance norm first folds the batch into the channels. Undoing that keeps the layout free to change."""
    source = g.node.args[0]
    if not isinstance(source, fx.Node) or name_of(source.target) != "aten::view":
        return x
    before = source.all_input_nodes[0].meta["val"].shape
    if len(before) != x.ndim or str(before[2:]) != str(g.example.shape[2:]) or not all(map(g.sizes.knows, before)):
        return x
    return g.reshape(x, [g.sizes.value(size) for size in before])


@converts("_native_batch_norm_legit.no_stats")
def _norm_by_own_statistics(
    g: Builder, x: Value, scale: Value | None, shift: Value | None, training: bool, _: Any, epsilon: float
) -> Results:
    if x.shape[0] == 1 and x.ndim > 2:
        rows = _instances(g, x)
        result = g.add("InstanceNormalization", rows, g.full([1], 1), g.full([1], 0), epsilon=float(epsilon))
        parameter_sizes = sizes_of(rows)[:2] + [1] * (x.ndim - 2)
    else:
        order = [1, 0, *range(2, x.ndim)]
        normal = g.add("LayerNormalization", x.transpose(order), g.full([1], 1), axis=1, epsilon=float(epsilon))
        result = normal.transpose(order)
        parameter_sizes = [size_of(x, 1), *[1] * (x.ndim - 2)]
    if scale is not None:
        result = result * g.reshape(g.cast(scale), parameter_sizes)
    if shift is not None:
        result = result + g.reshape(g.cast(shift), parameter_sizes)
    return g.reshape(result, sizes_of(x)), *_statistics(g, x, [0, *range(2, x.ndim)], epsilon, False)
