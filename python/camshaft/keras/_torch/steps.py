"""Each of `Network`'s steps as lines of PyTorch. A tensor stays in whatever order it was computed in until a step
needs another, so a chain of convolutions holds no permutes."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from camshaft._core import Error
from camshaft.keras._functions import FUNCTIONS
from camshaft.keras._network import Size, Step, Tensor, Trip, Window, first_order
from camshaft.keras._primitives import PRIMITIVES
from camshaft.keras._recurrence import Cell
from camshaft.keras._torch.source import Held, Source, literal, plain
from camshaft.weights import Array

WRITERS: dict[str, Callable[..., None]] = {}
"""By the step's kind. Each takes the source, the step, its operands and its settings."""


def _writes(writer: Callable[..., None]) -> Callable[..., None]:
    WRITERS[writer.__name__.lstrip("_")] = writer
    return writer


def _call(function: str, *arguments: Any, **named: tuple[Any, Any]) -> str:
    """Each named argument is its value and its default, and is left out where they are equal."""

    def short(value: Any) -> Any:
        return value[0] if isinstance(value, list) and len(set(value)) == 1 else value

    changed = [f"{key}={literal(short(value))}" for key, (value, default) in named.items() if short(value) != default]
    return f"{function}({', '.join([*(literal(short(value)) for value in arguments), *changed])})"


def _argument(source: Source, given: Any) -> str:
    if isinstance(given, list):
        return f"[{', '.join(_argument(source, item) for item in given)}]"
    return source.read(given) if isinstance(given, Tensor) else literal(given)


def _index_text(source: Source, key: list[Any]) -> str:
    def text(item: Any) -> str:
        if not isinstance(item, slice):
            return _argument(source, item)
        bounds = ("" if bound is None else text(bound) for bound in (item.start, item.stop, item.step))
        return ":".join(bounds).removesuffix(":")

    return f"[{', '.join(map(text, key))}]"


def _pad_list(pads: list[tuple[int, int]]) -> str:
    while len(pads) > 1 and not any(pads[0]):
        pads = pads[1:]
    return literal([size for pair in reversed(pads) for size in pair])


@_writes
def _constant(source: Source, step: Step, **_: Any) -> None:
    source.constants[step.results[0].id] = step


@_writes
def _apply(source: Source, step: Step, *operands: Any, function: str) -> None:
    order = source.common_order([x for x in operands if isinstance(x, Tensor)], step.results[0].ndim)
    texts = [source.read(x, order) if isinstance(x, Tensor) else literal(x) for x in operands]
    source.assign(step, FUNCTIONS[function].torch.format(*texts), order)


@_writes
def _primitive(source: Source, step: Step, *_: Tensor, name: str, arguments: tuple[Any, ...]) -> None:
    source.assign(step, PRIMITIVES[name].torch.format(*(_argument(source, given) for given in arguments)))


def _in_place_order(source: Source, step: Step, x: Tensor, template: str) -> None:
    """For a step that works in any order."""
    source.assign(step, template.format(source.read(x, source.order(x))), source.order(x))


@_writes
def _cast(source: Source, step: Step, x: Tensor) -> None:
    _in_place_order(source, step, x, f"{{}}.to(torch.{step.results[0].dtype})")


@_writes
def _positions(source: Source, step: Step, x: Tensor, axis: int) -> None:
    device = source.read(x, source.order(x))
    source.assign(step, f"torch.arange({_size(source, Size(x, axis))}, device={device}.device)")


@_writes
def _dropout(source: Source, step: Step, x: Tensor, rate: float, module: str) -> None:
    order = first_order(x.ndim) if module.endswith("d") else source.order(x)
    source.assign(step, f"{source.module(step, _call(module, rate), {})}({source.read(x, order)})", order)


@_writes
def _transpose(source: Source, step: Step, x: Tensor, order: list[int]) -> None:
    now = source.order(x)
    source.held[step.results[0].id] = Held(source.read(x, now), tuple(order.index(axis) for axis in now))


def _size(source: Source, size: int | Size | Tensor) -> str:
    if not isinstance(size, Size):
        return _argument(source, size)
    order = source.order(size.of)
    return f"{source.read(size.of, order)}.shape[{order.index(size.axis)}]"


@_writes
def _reshape(source: Source, step: Step, x: Tensor, *_: Tensor, shape: list[int | Size | Tensor]) -> None:
    source.assign(step, f"{source.read(x)}.reshape({', '.join(_size(source, size) for size in shape) or '()'})")


@_writes
def _index(source: Source, step: Step, x: Tensor, *_: Tensor, key: list[Any]) -> None:
    if all(isinstance(item, slice) for item in key):
        _in_place_order(source, step, x, "{}" + _index_text(source, [key[axis] for axis in source.order(x)]))
    else:
        source.assign(step, source.read(x) + _index_text(source, key))


@_writes
def _flip(source: Source, step: Step, x: Tensor, axis: int) -> None:
    _in_place_order(source, step, x, f"{{}}.flip({source.order(x).index(axis)})")


@_writes
def _pad(source: Source, step: Step, x: Tensor, pads: list[tuple[int, int]]) -> None:
    _in_place_order(source, step, x, f"F.pad({{}}, {_pad_list([pads[axis] for axis in source.order(x)])})")


@_writes
def _concat(source: Source, step: Step, *parts: Tensor, axis: int) -> None:
    order = source.common_order(parts, parts[0].ndim)
    source.assign(step, f"torch.cat([{', '.join(source.read(x, order) for x in parts)}], {order.index(axis)})", order)


@_writes
def _reduce(source: Source, step: Step, x: Tensor, function: str, axes: list[int], keepdims: bool) -> None:
    order, method = source.order(x), {"max": "amax", "min": "amin"}.get(function, function)
    kept = [axis for axis in order if keepdims or axis not in axes]
    call = f"{method}({literal([order.index(axis) for axis in axes])}{', keepdim=True' * keepdims})"
    source.assign(step, f"{source.read(x, order)}.{call}", tuple(sorted(kept).index(axis) for axis in kept))


@_writes
def _softmax(source: Source, step: Step, x: Tensor, axis: int, log: bool) -> None:
    _in_place_order(source, step, x, f"{{}}.{'log_' * log}softmax({source.order(x).index(axis)})")


@_writes
def _matmul(source: Source, step: Step, a: Tensor, b: Tensor) -> None:
    source.assign(step, f"{source.read(a)} @ {source.read(b)}")


@_writes
def _einsum(source: Source, step: Step, *operands: Tensor, equation: str) -> None:
    source.assign(step, f"torch.einsum({equation!r}, {', '.join(map(source.read, operands))})")


@_writes
def _dense(source: Source, step: Step, x: Tensor, weight: Array, bias: Array | None) -> None:
    constructor = _call("Linear", *weight.shape[::-1], bias=(bias is not None, True))
    source.assign(step, f"{source.module(step, constructor, {'weight': weight, 'bias': bias})}({source.read(x)})")


@_writes
def _embedding(source: Source, step: Step, x: Tensor, weight: Array) -> None:
    source.assign(
        step, f"{source.module(step, _call('Embedding', *weight.shape), {'weight': weight})}({source.read(x)})"
    )


def _own_padding(step: Step, window: Window) -> list[int] | None:
    """The padding that a torch.nn layer can add itself. A shared layer's strided padding varies from call to call."""
    is_shared = any(len(layer.calls) > 1 for layer in step.scope) and max(window.strides) > 1
    if window.pads is None or any(before != after for before, after in window.pads) or is_shared:
        return None
    return [before for before, _ in window.pads]


def _padded(source: Source, step: Step, x: str, window: Window, fill: str = "") -> str:
    if _own_padding(step, window) is not None:
        return x
    if window.pads is not None:
        return f"F.pad({x}, {_pad_list(window.pads)}{fill})"
    return f"{source.helper('pad_same')}({x}, {literal(window.spans)}, {literal(window.strides)}{fill})"


def _convolution(source: Source, step: Step, kind: str, channels: tuple[int, int], **named: tuple[Any, Any]) -> str:
    window, bias = step.settings["window"], step.settings["bias"]
    named = {
        "stride": (window.strides, 1),
        **named,
        "dilation": (window.dilations, 1),
        "bias": (bias is not None, True),
    }
    constructor = _call(f"{kind}{len(window.kernel)}d", *channels, window.kernel, **named)
    return source.module(step, constructor, {"weight": step.settings["weight"], "bias": bias})


@_writes
def _conv(source: Source, step: Step, x: Tensor, weight: Array, window: Window, groups: int, **_: Any) -> None:
    channels, padding = (weight.shape[1] * groups, len(weight)), _own_padding(step, window) or 0
    module = _convolution(source, step, "Conv", channels, padding=(padding, 0), groups=(groups, 1))
    order = first_order(x.ndim)
    source.assign(step, f"{module}({_padded(source, step, source.read(x, order), window)})", order)


@_writes
def _conv_transpose(source: Source, step: Step, x: Tensor, weight: Array, window: Window, **_: Any) -> None:
    pads, order = window.pads or [], first_order(x.ndim)
    padding, longer = [before for before, _ in pads], [max(before - after, 0) for before, after in pads]
    module = _convolution(
        source, step, "ConvTranspose", weight.shape[:2], padding=(padding, 0), output_padding=(longer, 0)
    )
    crop = [slice(None, min(before - after, 0) or None) for before, after in [(0, 0), (0, 0), *pads]]
    cropped = _index_text(source, crop) if any(item.stop for item in crop) else ""
    source.assign(step, f"{module}({source.read(x, order)}){cropped}", order)


@_writes
def _pool(source: Source, step: Step, x: Tensor, window: Window, average: bool) -> None:
    order, padding = first_order(x.ndim), _own_padding(step, window)
    named: dict[str, Any] = {"stride": (window.strides, None), "padding": (padding or 0, 0)}
    given = source.read(x, order)
    if not average:
        module = source.module(step, _call(f"MaxPool{x.ndim - 2}d", window.kernel, **named), {})
        source.assign(step, f"{module}({_padded(source, step, given, window, ', value=-torch.inf')})", order)
        return
    named["count_include_pad"] = (not any(padding or []), True)
    module = source.module(step, _call(f"AvgPool{x.ndim - 2}d", window.kernel, **named), {})
    expression = f"{module}({_padded(source, step, given, window)})"
    if padding is None:
        expression += f" / {module}({_padded(source, step, f'torch.ones_like({given}[:1, :1])', window)})"
    source.assign(step, expression, order)


@_writes
def _resize(source: Source, step: Step, x: Tensor, linear: bool, scales: list[int], sizes: list[int]) -> None:
    order, target = first_order(x.ndim), f"size={literal(sizes)}" if sizes else f"scale_factor={literal(scales)}"
    mode = ("linear", "bilinear", "trilinear")[x.ndim - 3] if linear else "nearest-exact"
    source.assign(step, f'F.interpolate({source.read(x, order)}, {target}, mode="{mode}")', order)


def _norm(source: Source, step: Step, constructor: str, shape: Any, channels_first: bool, **more: Array) -> None:
    """A scale or a shift that Keras's layer lacks is there, but frozen."""
    (x,), arrays = step.operands, step.settings["arrays"]
    neutral = {"weight": np.ones(shape, np.float32), "bias": np.zeros(shape, np.float32)}
    module = source.module(step, constructor, neutral | arrays | more, [key for key in neutral if key not in arrays])
    order = first_order(x.ndim) if channels_first else plain(x.ndim)
    source.assign(step, f"{module}({source.read(x, order)})", order)


@_writes
def _batch_norm(source: Source, step: Step, x: Tensor, epsilon: float, momentum: float, **_: Any) -> None:
    if not 2 <= x.ndim <= 5:
        raise Error(f"{step.scope[-1]}: PyTorch has no batch norm for {x.ndim} axes")
    settings = {"eps": (epsilon, None), "momentum": (round(momentum, 12), None)}
    constructor = _call(f"BatchNorm{max(x.ndim - 2, 1)}d", x.shape[-1], **settings)
    _norm(source, step, constructor, x.shape[-1], True, num_batches_tracked=np.zeros((), np.int64))


@_writes
def _layer_norm(source: Source, step: Step, x: Tensor, epsilon: float, shape: list[int], **_: Any) -> None:
    _norm(source, step, _call("LayerNorm", tuple(shape), eps=(epsilon, None)), shape, False)


@_writes
def _group_norm(source: Source, step: Step, x: Tensor, epsilon: float, groups: int, **_: Any) -> None:
    _norm(source, step, _call("GroupNorm", groups, x.shape[-1], eps=(epsilon, None)), x.shape[-1], True)


def _function_text(name: str) -> str:
    template = "{0}" if name == "linear" else FUNCTIONS[name].torch
    return template[:-5] if re.fullmatch(r"[\w.]+\(\{0\}\)", template) else f"lambda v: {template.format('v')}"


@_writes
def _recurrent(source: Source, step: Step, x: Tensor, mask: Tensor | None, *states: Tensor, cell: Cell) -> None:
    names = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")[: 4 if cell.has_bias else 2]
    settings = {"bias": (cell.has_bias, True), "batch_first": (True, False)}
    constructor = _call(cell.kind.upper(), cell.weights[0].shape[1], cell.units, **settings)
    module = source.module(step, constructor, dict(zip(names, cell.weights, strict=False)))
    given = [source.read(state) for state in states]
    is_usual = (cell.activation, cell.gate) == ("tanh", "sigmoid") and (cell.kind != "gru" or cell.reset_after)
    if mask is not None or not is_usual:
        functions = f"{_function_text(cell.activation)}, {_function_text(cell.gate)}, reset_after={cell.reset_after}"
        arguments = f"{module}, {source.read(x)}, [{', '.join(given)}], {mask and source.read(mask)}, {functions}"
        source.assign(step, f"{source.helper('recur')}({arguments})")
        return
    initial = ", ".join(f"{state}[None]" for state in given)
    initial = initial and (f", ({initial})" if cell.kind == "lstm" else f", {initial}")
    outputs, *last = (
        source.variables.new(f"{step.scope[-1].name}_{part}") for part in ("steps", "h", "c")[: 1 + cell.states]
    )
    unpacked = f"({', '.join(last)})" if cell.kind == "lstm" else last[0]
    source.forward.append(f"{outputs}, {unpacked} = {module}({source.read(x)}{initial})")
    for y, variable in zip(step.results, [outputs, *(f"{state}[0]" for state in last)], strict=True):
        source.held[y.id] = Held(variable, plain(y.ndim))


def _loop_variables(source: Source, step: Step, tensors: list[Tensor]) -> str:
    for x in tensors:
        source.held[x.id] = Held(source.variables.new(step.scope[-1].name), plain(x.ndim))
    return ", ".join(map(source.read, tensors))


def _loop_body(source: Source, trip: Trip, ending: str, states: str) -> None:
    """`ending` is what to do with the trip's output."""
    first_line = len(source.forward)
    for inner in trip.steps:
        WRITERS[inner.kind](source, inner, *inner.operands, **inner.settings)
    source.forward.append(ending.format(source.read(trip.output)))
    source.forward.append(f"{states} = {', '.join(map(source.read, trip.next_states))}")
    source.forward[first_line:] = [f"    {line}" for line in source.forward[first_line:]]


@_writes
def _scan(source: Source, step: Step, *operands: Tensor, trip: Trip) -> None:
    sequences, initial = operands[: len(trip.items)], operands[len(trip.items) :]
    items, states = (_loop_variables(source, step, each) for each in (trip.items, trip.states))
    outputs = source.variables.new(f"{step.scope[-1].name}_steps")
    source.forward.append(f"{outputs}, {states} = [], {', '.join(map(source.read, initial))}")
    source.forward.append(f"for [{items}] in zip({', '.join(f'{source.read(x)}.unbind(1)' for x in sequences)}):")
    _loop_body(source, trip, f"{outputs}.append({{}})", states)
    source.assign(step, f"torch.stack({outputs}, 1), {states}")


@_writes
def _loop(source: Source, step: Step, *operands: Tensor, trip: Trip) -> None:
    states, goes_on = _loop_variables(source, step, trip.states), source.variables.new("goes_on")
    source.forward.append(f"{goes_on}, {states} = {', '.join(map(source.read, operands[: 1 + len(trip.states)]))}")
    source.forward.append(f"while {goes_on}:")
    _loop_body(source, trip, f"{goes_on} = {{}}", states)
    source.assign(step, states)
