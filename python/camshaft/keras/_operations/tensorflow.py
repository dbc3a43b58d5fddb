"""TensorFlow's functions, which Keras 2 records with all but their first argument by name."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

from camshaft.keras import _arrays as arrays
from camshaft.keras._arrays import apply
from camshaft.keras._call import Call, Converter
from camshaft.keras._formulas import ACTIVATIONS, ELEMENTWISE, logsumexp
from camshaft.keras._functions import BINARY, UNARY
from camshaft.keras._layers import resizing
from camshaft.keras._network import Tensor
from camshaft.keras._operations import algebra, elementwise, indexing, patches, reductions, shapes
from camshaft.keras._operations.registry import invoke, key_of


def _binary(function: str) -> Callable[..., Tensor]:
    return lambda call, a, y=None, other=None: call.network.apply(function, a, other if y is None else y)


def _bias_add(call: Call, x: Tensor, bias: Any, data_format: str | None = None) -> Any:
    axis = 1 if (data_format or "").startswith("NC") else x.ndim - 1
    return x + arrays.along(arrays.as_tensor(call.network, bias), axis, x.ndim)


def _matmul(call: Call, x: Tensor, b: Any, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    operands = ((x, transpose_a), (arrays.as_tensor(call.network, b), transpose_b))
    return algebra.matmul(*(arrays.moveaxis(each, -1, -2) if swapped else each for each, swapped in operands))


def _split(x: Tensor, num_or_size_splits: Any, axis: int = 0) -> list[Tensor]:
    if isinstance(num_or_size_splits, int):
        return arrays.split(x, num_or_size_splits, axis)
    sizes = list(num_or_size_splits)
    sizes = [arrays.fixed(x, axis) - sum(sizes) - 1 if size == -1 else size for size in sizes]
    return arrays.split(x, list(accumulate(sizes[:-1])), axis)


def _gather(call: Call, x: Tensor, indices: Any, axis: int = 0) -> Tensor:
    call.choice("batch_dims", 0)
    return arrays.take(x, indices, axis)


def _shape(call: Call, x: Tensor, out_type: str = "int32") -> Tensor:
    return arrays.stack([arrays.cast(arrays.as_tensor(call.network, length), out_type) for length in x.lengths()])


def _where(call: Call, condition: Any, x: Any, y: Any) -> Any:
    return arrays.where(arrays.as_tensor(call.network, condition), x, y)


def _resize(call: Call, x: Tensor, size: Any) -> Tensor:
    y = resizing.resize(call, x, shapes.sizes_in(size), "method")
    return arrays.cast(y, x.dtype) if call.get("method", None) == "nearest" else y


def _l2_normalize(x: Tensor, axis: Any = None, epsilon: float = 1e-12) -> Any:
    return x / apply("sqrt", apply("maximum", arrays.total(x * x, axis, keepdims=True), epsilon))


def _in_blocks(function: Callable[[Tensor, int], Tensor], call: Call, x: Tensor, block_size: int) -> Tensor:
    call.choice("data_format", "NHWC")
    return function(x, block_size)


def _argument_of(name: str, x: Tensor, axis: int = 0, output_type: str = "int64") -> Tensor:
    return arrays.cast(reductions.by_primitive(name, x, axis), output_type)


_BINARY_ALIASES = {"truediv": "divide", "realdiv": "divide", "pow": "power", "eq": "equal", "ne": "not_equal"}

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: elementwise.unary(name) for name in UNARY},
    **{name: _binary(name) for name in BINARY},
    **{name: _binary(ours) for name, ours in _BINARY_ALIASES.items()},
    **{name: ELEMENTWISE[name] for name in ("rsqrt", "log1p", "expm1", "erfc")},
    "floordiv": _binary("floor_divide"),
    "floormod": _binary("mod"),
    "swish": elementwise.unary("silu"),
    "elu": lambda x: apply("elu", x, 1.0),
    "leaky_relu": lambda x, alpha=0.2: apply("leaky_relu", x, alpha),
    "gelu": lambda x, approximate=False: apply("gelu_tanh" if approximate else "gelu", x),
    "softmax": ACTIVATIONS["softmax"],
    "log_softmax": ACTIVATIONS["log_softmax"],
    "squared_difference": lambda x, y: apply("square", x - y),
    "clip_by_value": lambda x, clip_value_min, clip_value_max: arrays.clip(x, clip_value_min, clip_value_max),
    "where": _where,
    "bias_add": _bias_add,
    "identity": lambda x: x,
    "stop_gradient": lambda x: x,
    "cast": arrays.cast,
    "convert_to_tensor": lambda x, dtype=None: arrays.cast(x, dtype or x.dtype),
    "zeros_like": lambda x, dtype=None: elementwise.filled_like(x, 0, dtype),
    "ones_like": lambda x, dtype=None: elementwise.filled_like(x, 1, dtype),
    "reduce_sum": arrays.total,
    "reduce_mean": arrays.mean,
    "reduce_max": arrays.largest,
    "reduce_min": arrays.smallest,
    "reduce_prod": partial(reductions.by_primitive, "prod"),
    "reduce_any": partial(reductions.truth, "any"),
    "reduce_all": partial(reductions.truth, "all"),
    "reduce_variance": reductions.var,
    "reduce_std": lambda x, axis=None, keepdims=False: apply("sqrt", reductions.var(x, axis, keepdims)),
    "reduce_logsumexp": logsumexp,
    "argmax": partial(_argument_of, "argmax"),
    "argmin": partial(_argument_of, "argmin"),
    "cumsum": lambda x, axis=0: arrays.cumsum(x, axis),
    "l2_normalize": _l2_normalize,
    "matmul": _matmul,
    "shape": _shape,
    "getitem": lambda call, x, slice_spec: indexing.get_item(call, x, slice_spec),
    "gather": _gather,
    "one_hot": lambda x, depth, axis=-1, dtype=None: indexing.one_hot(x, depth, axis, dtype),
    "reshape": lambda x, shape: arrays.reshape(x, shapes.sizes_in(shape)),
    "broadcast_to": lambda x, shape: arrays.broadcast_to(x, shapes.sizes_in(shape)),
    "expand_dims": shapes.expand_dims,
    "squeeze": shapes.squeeze,
    "transpose": lambda x, perm=None: shapes.transpose(x, perm),
    "reverse": shapes.flip,
    "roll": shapes.roll,
    "tile": lambda x, multiples: shapes.tile(x, multiples),
    "repeat": arrays.repeat,
    "pad": lambda x, paddings, mode="constant", constant_values=0: shapes.pad(
        x, constant_values, pad_width=paddings, mode=mode
    ),
    "concat": arrays.concatenate,
    "stack": arrays.stack,
    "unstack": shapes.unstack,
    "split": _split,
    "resize": _resize,
    "depth_to_space": partial(_in_blocks, patches.depth_to_space),
    "space_to_depth": partial(_in_blocks, patches.space_to_depth),
}
_BY_KEY = {key_of(name): function for name, function in _FUNCTIONS.items()}


def _convert(function: Callable[..., Any], call: Call, *given: Any) -> Any:
    call.ignore("function")
    return invoke(function, call, given, {name: value for name, value in call.arguments.items() if value is not None})


def find(path: str) -> Converter | None:
    """`path` is such as "math.reduce_mean"."""
    function = _BY_KEY.get(key_of(path.rpartition(".")[2]))
    return function and partial(_convert, function)
