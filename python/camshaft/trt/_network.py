"""The network and its layers.

A layer is a thin handle, since callers turn a plain `ILayer` into its own class by assigning to `__class__`.
"""

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from camshaft import _trt
from camshaft.trt._values import as_weights, extends
from camshaft.weights import is_in_tensorflow_order, order_advice

__all__ = ["ILayer"]

_WEIGHTS = {"kernel", "bias", "shift", "scale", "power", "weights"}


def _forwarded(name: str) -> property:
    return property(lambda self: getattr(self._layer, name), lambda self, value: setattr(self._layer, name, value))


class ILayer:
    # So that setting a field that the class lacks is an error.
    __slots__ = ("_layer", "_network")

    def __init__(self, layer: Any, network: Any) -> None:
        self._layer = layer
        self._network = network

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ILayer) and self._layer is other._layer

    def __hash__(self) -> int:
        return id(self._layer)


for _name in vars(_trt._Layer):
    if not _name.startswith("_"):
        setattr(ILayer, _name, _forwarded(_name))


def _kept_weights(network: Any, value: Any) -> Any:
    """The library holds weights by address, so the network keeps them alive."""
    weights = as_weights(value)
    vars(network).setdefault("_weights", []).append(weights)
    return weights


def _field(name: str, field: Any) -> property:
    def write(self: ILayer, value: Any) -> None:
        field.set(self._layer, _kept_weights(self._network, value) if name in _WEIGHTS else value)

    return property(lambda self: field.get(self._layer), write)


class ILoopBoundaryLayer(ILayer):
    __slots__ = ()
    loop = property(lambda self: _trt.loop_of(self._layer))


class IIfConditionalBoundaryLayer(ILayer):
    __slots__ = ()
    conditional = property(lambda self: _trt.conditional_of(self._layer))


_classes: dict[str, type] = {
    "ILayer": ILayer,
    "ILoopBoundaryLayer": ILoopBoundaryLayer,
    "IIfConditionalBoundaryLayer": IIfConditionalBoundaryLayer,
}
_CLASS_OF: dict[Any, type] = {}
for _name, (_type, _base, _fields) in _trt.LAYER_CLASSES.items():
    if _base == "BoundaryLayer":
        _base = "IIfConditionalBoundaryLayer" if "Condition" in _name else "ILoopBoundaryLayer"
    _members = {name: _field(name, field) for name, field in _fields.items()}
    _classes[_name] = _CLASS_OF[_type] = type(_name, (_classes.get(_base, ILayer),), {"__slots__": (), **_members})
LAYER_CLASSES = {name: cls for name, cls in _classes.items() if name.startswith("I")}
# One layer stands for an attention and for its boundaries.
for _name in "IAttention", "IAttentionBoundaryLayer", "IAttentionInputLayer":
    LAYER_CLASSES[_name] = LAYER_CLASSES["IAttentionOutputLayer"]


@extends(LAYER_CLASSES["IAttention"])
class _Attention:
    attention = property(lambda self: self)


@extends(LAYER_CLASSES["INormalizationLayer"])
class _Normalization:
    is_v2 = property(lambda self: _trt.is_normalization_v2(self._layer))


def _fill_parameter(name: str, index: int) -> property:
    """It takes a list too: one of several numbers, a step for each axis, becomes the layer's input."""
    plain: Any = getattr(LAYER_CLASSES["IFillLayer"], name)

    def write(self: Any, value: Any) -> None:
        values = np.ravel(value)
        if values.size == 1 and float(values[0]) == values[0].item():
            plain.fset(self, float(values[0]))
            return
        values = values.astype(np.int64 if values.dtype.kind in "iu" else np.float32)
        shape = values.shape if name == "beta" else ()
        self.set_input(index, self._network.add_constant(shape, values).get_output(0))

    return property(plain.fget, write)


@extends(LAYER_CLASSES["IFillLayer"])
class _Fill:
    alpha = _fill_parameter("alpha", 1)
    beta = _fill_parameter("beta", 2)

    def is_alpha_beta_int64(self: Any) -> Any:
        return self.to_type == _trt.DataType.INT64


@extends(LAYER_CLASSES["IRNNv2Layer"])
class _Rnn:
    data_length = property(lambda self: self.get_input(0).shape[-1])

    def set_weights_for_gate(self: Any, layer_index: int, gate: Any, is_w: bool, weights: Any) -> None:
        _trt.set_gate(self._layer, False, layer_index, gate, is_w, _kept_weights(self._network, weights))

    def set_bias_for_gate(self: Any, layer_index: int, gate: Any, is_w: bool, bias: Any) -> None:
        _trt.set_gate(self._layer, True, layer_index, gate, is_w, _kept_weights(self._network, bias))

    def get_weights_for_gate(self: Any, layer_index: int, gate: Any, is_w: bool) -> Any:
        return _trt.get_gate(self._layer, False, layer_index, gate, is_w)

    def get_bias_for_gate(self: Any, layer_index: int, gate: Any, is_w: bool) -> Any:
        return _trt.get_gate(self._layer, True, layer_index, gate, is_w)


def typed_layer(layer: Any, network: Any) -> Any:
    return layer and _CLASS_OF[layer.type](layer, network)


def _check_kernel_order(kernel: Any, window: Any) -> None:
    """The library sees only a count of weights, which is the same in TensorFlow's order."""
    shape = getattr(getattr(kernel, "_array", kernel), "shape", ())
    if len(shape) > 2 and is_in_tensorflow_order(shape, window):
        raise ValueError(order_advice(shape))


def _adder(kind: str, parameters: str, **defaults: Any) -> Any:
    """A method that calls the C++ `add<kind>`. A parameter that ends in "*" takes weights."""
    names = [name.rstrip("*") for name in parameters.split()]
    takes_weights = [name.endswith("*") for name in parameters.split()]
    plain = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature(
        [
            inspect.Parameter(name, plain, default=defaults.get(name, inspect.Parameter.empty))
            for name in ["self", *names]
        ]
    )

    def add(*arguments: Any, **keywords: Any) -> Any:
        bound = signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        network, *values = bound.args
        if "kernel_shape" in names:
            _check_kernel_order(bound.arguments["kernel"], bound.arguments["kernel_shape"])
        values = [_kept_weights(network, v) if kept else v for v, kept in zip(values, takes_weights, strict=True)]
        return typed_layer(network._add(kind, tuple(values)), network)

    add.__signature__ = signature  # type: ignore[attr-defined]
    return add


_FILTER = "input num_output_maps kernel_shape kernel* bias*"
_FLOAT, _INT8, _INT32 = _trt.DataType.FLOAT, _trt.DataType.INT8, _trt.DataType.INT32


@extends(_trt.INetworkDefinition)
class _Network:
    add_activation = _adder("Activation", "input type")
    add_assertion = _adder("Assertion", "condition message")
    add_attention = _adder("Attention", "query key value norm_op causal")
    add_attention_v2 = _adder("AttentionV2", "query key value norm_op causal_kind")
    add_cast = _adder("Cast", "input to_type")
    add_concatenation = _adder("Concatenation", "inputs")
    add_constant = _adder("Constant", "shape weights*")
    add_convolution = add_convolution_nd = _adder("ConvolutionNd", _FILTER, bias=None)
    add_cumulative = _adder("Cumulative", "input axis op exclusive reverse")
    add_deconvolution = add_deconvolution_nd = _adder("DeconvolutionNd", _FILTER, bias=None)
    add_dequantize = _adder("Dequantize", "input scale output_type", output_type=_FLOAT)
    add_dynamic_quantize = _adder("DynamicQuantize", "input axis block_size output_type scale_type")
    add_dynamic_quantize_v2 = _adder("DynamicQuantizeV2", "input block_shape output_type scale_type")
    add_einsum = _adder("Einsum", "inputs equation")
    add_elementwise = _adder("ElementWise", "input1 input2 op")
    add_fill = _adder("Fill", "shape op output_type", output_type=_FLOAT)
    add_fully_connected = _adder("FullyConnected", "input num_outputs kernel* bias*", bias=None)
    add_gather = _adder("Gather", "input indices axis")
    add_gather_v2 = _adder("GatherV2", "input indices mode")
    add_grid_sample = _adder("GridSample", "input grid")
    add_identity = _adder("Identity", "input")
    add_kv_cache_update = _adder("KVCacheUpdate", "cache update write_indices cache_mode")
    add_lrn = _adder("LRN", "input window alpha beta k")
    add_matrix_multiply = _adder("MatrixMultiply", "input0 op0 input1 op1")
    add_nms = _adder("NMS", "boxes scores max_output_boxes_per_class indices_type", indices_type=_INT32)
    add_non_zero = _adder("NonZero", "input indices_type", indices_type=_INT32)
    add_normalization = _adder("Normalization", "input scale bias axesMask")
    add_normalization_v2 = _adder("NormalizationV2", "input scale bias axesMask")
    add_one_hot = _adder("OneHot", "indices values depth axis")
    add_padding = add_padding_nd = _adder("PaddingNd", "input pre_padding post_padding")
    add_parametric_relu = _adder("ParametricReLU", "input slopes")
    add_pooling = add_pooling_nd = _adder("PoolingNd", "input type window_size")
    add_quantize = _adder("Quantize", "input scale output_type", output_type=_INT8)
    add_ragged_softmax = _adder("RaggedSoftMax", "input bounds")
    add_reduce = _adder("Reduce", "input op axes keep_dims")
    add_resize = _adder("Resize", "input")
    add_reverse_sequence = _adder("ReverseSequence", "input sequence_lens")
    add_rnn_v2 = _adder("RNNv2", "input layer_count hidden_size max_seq_length op")
    add_rotary_embedding = _adder("RotaryEmbedding", "input cos_cache sin_cache interleaved rotary_embedding_dim")
    add_scale = _adder("Scale", "input mode shift* scale* power*", shift=None, scale=None, power=None)
    add_scatter = _adder("Scatter", "data indices updates mode")
    add_select = _adder("Select", "condition then_input else_input")
    add_shape = _adder("Shape", "input")
    add_shuffle = _adder("Shuffle", "input")
    add_slice = _adder("Slice", "input start shape stride")
    add_slice_assign = _adder("SliceAssign", "input start shape stride value")
    add_softmax = _adder("SoftMax", "input")
    add_squeeze = _adder("Squeeze", "input axes")
    add_topk = _adder("TopK", "input op k axes indices_type", indices_type=_INT32)
    add_unary = _adder("Unary", "input op")
    add_unsqueeze = _adder("Unsqueeze", "input axes")

    def add_scale_nd(
        self: Any, input: Any, mode: Any, shift: Any = None, scale: Any = None, power: Any = None, channel_axis: int = 0
    ) -> Any:
        weights = [_kept_weights(self, value) for value in (shift, scale, power)]
        return typed_layer(self._add("ScaleNd", (input, mode, *weights, channel_axis)), self)

    def set_weights_name(self: Any, weights: Any, name: str) -> Any:
        return self._name_weights(_kept_weights(self, weights), name)

    def get_layer(self: Any, index: int) -> Any:
        layer = self._layer(index)
        return layer and ILayer(layer, self)

    def __len__(self: Any) -> Any:
        return self.num_layers

    def __bool__(self) -> bool:
        return True

    def __getitem__(self: Any, index: int) -> Any:
        return self.get_layer(range(len(self))[index])

    def __iter__(self: Any) -> Iterator[ILayer]:
        return map(self.get_layer, range(len(self)))


@extends(_trt.ILoop)
class _Loop:
    add_trip_limit = _adder("TripLimit", "tensor kind")
    add_recurrence = _adder("Recurrence", "initial_value")
    add_iterator = _adder("Iterator", "tensor axis reverse", axis=0, reverse=False)
    add_loop_output = _adder("LoopOutput", "tensor kind axis", axis=0)


@extends(_trt.IIfConditional)
class _Conditional:
    set_condition = _adder("Condition", "condition")
    add_input = _adder("Input", "input")
    add_output = _adder("Output", "true_subgraph_output false_subgraph_output")


@extends(_trt.ITensor)
class _Tensor:
    dynamic_range = property(lambda self: self._dynamic_range(), lambda self, ends: self.set_dynamic_range(*ends))
