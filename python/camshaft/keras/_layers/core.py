"""Dense layers, embeddings, reshapes, and layers that act only in training."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from camshaft import weights
from camshaft._core import Error
from camshaft.keras._call import Call, converts
from camshaft.keras._description import leaves
from camshaft.keras._layers.activations import activate
from camshaft.keras._layers.spatial import in_channels_last, to_channels_last
from camshaft.keras._network import Tensor
from camshaft.keras._quantized import Kernel, projection, rounded_input, tables


def project(call: Call, x: Tensor, inputs: list[Any], outputs: list[int], part: str = "") -> Tensor:
    """Applies the next kernel, [*inputs, *outputs], and its bias. Both sets of axes are flat in the tensors."""
    shape, bias_shape = [*inputs, *outputs], outputs if call.get("use_bias", True) else None
    axes = Kernel(shape, range(len(inputs)), range(len(inputs), len(shape)))
    reader = call.fresh(call.layer.projections[part]) if call.layer.projections else call
    x, kernel, bias = projection(reader, x, -1, axes, bias_shape)
    matrix = weights.to_torch(kernel.reshape(-1, math.prod(outputs)), "dense")
    return call.network.dense(x, matrix, None if bias is None else bias.ravel(), part)


@converts("Dense")
def _dense(call: Call, x: Tensor) -> Tensor:
    return activate(call, project(call, x, [x.shape[-1]], [call.get("units")])).masked(call.mask(x))


@converts("TernaryDense")
def _ternary_dense(call: Call, x: Tensor) -> Any:
    units, threshold = call.get("units"), call.get("threshold", None)
    if call.layer.quantization[0]:
        return _dense(call, x)
    stored = call.weight(x.shape[-1], units)
    scale = np.abs(stored).mean()
    kernel = np.sign(stored) * (np.abs(stored) > (scale / 2 if threshold is None else threshold))
    kernel = weights.to_torch(kernel * scale if threshold is None else kernel, "dense")
    return activate(call, call.network.dense(call.floats(x), kernel, call.bias(units))).masked(call.mask(x))


def _by_label(term: str, items: Sequence[Any]) -> dict[str, Any]:
    """Pairs the letters of one term of an equation with an item for each axis."""
    before, _, after = term.partition("...")
    return dict(zip(before, items, strict=False)) | dict(zip(after[::-1], items[::-1], strict=False))


@converts("EinsumDense")
def _einsum_dense(call: Call, x: Tensor) -> Tensor:
    network, equation = call.network, call.get("equation")
    given, own, result = re.split(",|->", equation)
    # The result's shape is recorded without its batch.
    sizes = _by_label(result, [None, *leaves(call.get("output_shape"))]) | _by_label(given, x.shape)
    axes = Kernel(
        [sizes[label] for label in own],
        [axis for axis, label in enumerate(own) if label not in result],
        [own.index(label) for label in result if label in own],
        [axis for axis, label in enumerate(own) if label in result and label in given],
    )
    summed = [axis for label, axis in _by_label(given, range(x.ndim)).items() if label not in result]
    bias_shape = None
    if call.get("bias_axes", None):
        bias_shape = call.weights[0 if call.layer.quantization[0] in ("gptq", "awq") else 1].shape
    x, kernel, bias = projection(call, x, summed, axes, bias_shape)
    y = network.einsum(equation, x, network.constant(kernel, "kernel", trainable=True))
    return activate(call, y if bias is None else y + network.constant(bias, "bias", trainable=True))


def _looked_up(call: Call, x: Tensor, table: weights.Array) -> Tensor:
    network = call.network
    y = network.embedding(x if x.dtype in ("int32", "int64") else network.cast(x, "int32"), table)
    return y.masked(network.apply("not_equal", x, 0) if call.get("mask_zero", False) else None)


@converts("Embedding")
def _embedding(call: Call, x: Tensor) -> Tensor:
    return _looked_up(call, x, *tables(call, call.get("input_dim"), call.get("output_dim"), 1))


@converts("ReversibleEmbedding")
def _reversible_embedding(call: Call, x: Tensor) -> Any:
    call.ignore("reverse_dtype", "mask_zero")
    cap, count = call.get("logit_soft_cap", None), 1 if call.get("tie_weights", True) else 2
    stored = tables(call, call.get("input_dim"), call.get("output_dim"), count)
    if not call.get("reverse", False):
        return _looked_up(call, x, stored[0])
    y = call.network.dense(rounded_input(call, call.floats(x), None), np.ascontiguousarray(stored[-1]), None, "reverse")
    return y if cap is None else call.network.apply("tanh", y / cap) * cap


@converts("Masking")
def _masking(call: Call, x: Tensor) -> Tensor:
    network = call.network
    mask = network.reduce("any", network.apply("not_equal", x, call.get("mask_value", 0.0)), -1)
    return network.apply("where", network.expand(mask, -1), x, 0.0).masked(mask)


@converts("Flatten")
def _flatten(call: Call, x: Tensor) -> Tensor:
    x = to_channels_last(call, x)
    sizes = [size for size in x.shape[1:] if size is not None]
    return call.network.reshape(x, [x.size(0), math.prod(sizes) if len(sizes) == x.ndim - 1 else -1])


@converts("Reshape")
def _reshape(call: Call, x: Tensor) -> Tensor:
    return call.network.reshape(x, [x.size(0), *call.get("target_shape")])


@converts("Permute")
def _permute(call: Call, x: Tensor) -> Tensor:
    return call.network.transpose(x, [0, *call.get("dims")]).masked(None)


@converts("RepeatVector")
def _repeat_vector(call: Call, x: Tensor) -> Tensor:
    return call.network.apply("multiply", call.network.expand(x, 1), np.ones((call.get("n"), 1), x.dtype))


def _oriented_scale(call: Call, x: Tensor) -> weights.Array:
    """Under a global channels_first, Keras 3 pads the scale's shape to three axes. It leaves the offset's alone."""
    last = np.asarray(call.get("scale"), float)
    if call.version < (3, 0) or last.size == 1 or last.ndim >= 3:
        return last
    first = last.reshape(last.shape + (1,) * (3 - last.ndim))

    def fits(scale: weights.Array) -> bool:
        pairs = zip(reversed(scale.shape), reversed(x.shape[1:]), strict=False)
        return scale.ndim < x.ndim and all(size in (1, wanted) for size, wanted in pairs)

    if fits(first) != fits(last):
        return first if fits(first) else last
    if call.data_format is None and x.ndim > 3:
        raise Error(
            f"its scale suits both the channels-first and the channels-last reading of shape {x.shape}, and the file "
            "does not record Keras's image_data_format; pass the model as loaded in Keras, or give it a converter"
        )
    return first if call.data_format == "channels_first" else last


@converts("Rescaling")
def _rescaling(call: Call, x: Tensor) -> Tensor:
    if "float" not in call.layer.dtype:  # Keras would round the scale to that type.
        call.refuse("dtype")
    y: Tensor = call.floats(x) * _oriented_scale(call, x) + np.asarray(call.get("offset", 0.0), float)
    return y.masked(call.mask(x) if call.version >= (3, 0) else None)


@converts("Dropout", "AlphaDropout")
def _dropout(call: Call, x: Tensor) -> Tensor:
    call.ignore("noise_shape")
    return call.network.dropout(x, call.get("rate"), call.layer.kind).masked(call.mask(x))


@converts("SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D")
def _spatial_dropout(call: Call, x: Tensor) -> Tensor:
    call.ignore("noise_shape")
    y = in_channels_last(call, x, lambda x: call.network.dropout(x, call.get("rate"), f"Dropout{x.ndim - 2}d"))
    return y.masked(call.mask(x))


@converts("Identity", "ActivityRegularization", "GaussianNoise", "GaussianDropout")
def _identity(call: Call, x: Tensor) -> Tensor:
    call.ignore("l1", "l2", "stddev", "rate")
    return x.masked(call.mask(x))
