"""Reverse-mode differentiation of a `Network`'s steps. The derivative is made of steps too, and so has its own."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from camshaft._core import Error
from camshaft.keras import _arrays as arrays
from camshaft.keras._arrays import apply, total, where
from camshaft.keras._network import Step, Tensor, Window
from camshaft.keras._slopes import CONSTANT, SLOPES

_RULES: dict[str, Callable[..., Tensor]] = {}
"""By the step's kind. From the step, its result's gradient and an operand's place, each gives that one's gradient."""


def _rule(rule: Callable[..., Tensor]) -> Callable[..., Tensor]:
    _RULES[rule.__name__.lstrip("_")] = rule
    return rule


def _zeros_like(x: Tensor) -> Tensor:
    return arrays.full(x.network, x.lengths(), 0, x.dtype)


def _varying(steps: Sequence[Step], inputs: Sequence[Tensor]) -> set[int]:
    found = {x.id for x in inputs}
    for step in steps:
        is_constant = step.kind == "apply" and step.settings["function"] in CONSTANT
        if not is_constant and any(isinstance(x, Tensor) and x.id in found for x in step.operands):
            found |= {y.id for y in step.results if "float" in y.dtype}
    return found


def pull_back(function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]) -> tuple[list[Tensor], Any]:
    """The function's results, and a function from their gradients to those of the inputs."""
    network = inputs[0].network
    # Other uses of the same tensors, as in a closure, are not differentiated.
    inputs = [apply("identity", x).masked(x.mask) for x in inputs]
    first = len(network.steps)
    results = list(function(*inputs))
    steps = network.steps[first:]
    varying = _varying(steps, inputs)

    def backward(given: Sequence[Tensor]) -> list[Tensor]:
        gradients: dict[int, Tensor] = {}

        def add(x: Tensor, gradient: Tensor) -> None:
            gradients[x.id] = gradients[x.id] + gradient if x.id in gradients else gradient

        for y, gradient in zip(results, given, strict=True):
            if y.id in varying:
                add(y, gradient)
        for step in reversed(steps):
            if not any(y.id in gradients for y in step.results):
                continue
            if step.scope[-1].quantization[0] or step.scope[-1].projections:
                raise Error(f"{step.scope[-1]} cannot be differentiated: it is quantised")
            kind = step.settings["name"] if step.kind == "primitive" else step.kind
            if kind not in _RULES:
                raise Error(f"{step.scope[-1]} cannot be differentiated: its step {kind!r} has no derivative here")
            # A reshape's other operands only lend their sizes.
            for at, x in enumerate(step.operands[:1] if kind == "reshape" else step.operands):
                if isinstance(x, Tensor) and x.id in varying:
                    add(x, _RULES[kind](step, gradients[step.results[0].id], at, **step.settings))
        return [gradients.get(x.id) or _zeros_like(x) for x in inputs]

    return results, backward


def push_forward(backward: Any, results: Sequence[Tensor], tangents: Sequence[Tensor]) -> list[Tensor]:
    """`backward` is linear, so its own reverse derivative is the forward one."""
    _, forward = pull_back(lambda *gradients: backward(gradients), [_zeros_like(y) for y in results])
    return list(forward(tangents))


def _as(function: Callable[[Tensor], Tensor], step: Step, gradient: Tensor) -> Tensor:
    """The gradient through a function of simpler steps that computes the same as this one."""
    _, backward = pull_back(lambda x: [function(x)], step.operands[:1])
    result: Tensor = backward([gradient])[0]
    return result


def _summed_to(gradient: Tensor, x: Tensor) -> Tensor:
    """Undoes broadcasting."""
    if gradient.ndim > x.ndim:
        gradient = total(gradient, list(range(gradient.ndim - x.ndim)))
    spread = [axis for axis, size in enumerate(x.shape) if size == 1 and gradient.shape[axis] != 1]
    gradient = total(gradient, spread, keepdims=True) if spread else gradient
    for axis, size in enumerate(x.value.shape):
        if isinstance(size, str) and size != gradient.value.shape[axis]:  # It may be 1 when the model runs.
            either = where(apply("equal", x.length(axis), 1), total(gradient, axis, keepdims=True), gradient)
            gradient = arrays.take(either, x.network.positions(x, axis), axis)
    return gradient


# Elementwise steps.


@_rule
def _apply(step: Step, gradient: Tensor, at: int, function: str) -> Tensor:
    if function == "where":
        share = where(step.operands[0], gradient, 0.0) if at == 1 else where(step.operands[0], 0.0, gradient)
    else:
        share = gradient * SLOPES[function][at](step.results[0], *step.operands)
    return _summed_to(share, step.operands[at])


@_rule
def _cast(step: Step, gradient: Tensor, _: int) -> Tensor:
    return arrays.cast(gradient, step.operands[0].dtype)


@_rule
def _dropout(step: Step, gradient: Tensor, _: int, **__: Any) -> Tensor:
    return gradient


# Steps that move elements.


@_rule
def _broadcast(step: Step, gradient: Tensor, _: int, **__: Any) -> Tensor:
    return _summed_to(gradient, step.operands[0])


@_rule
def _reshape(step: Step, gradient: Tensor, _: int, **__: Any) -> Tensor:
    return arrays.reshape(gradient, step.operands[0].lengths())


@_rule
def _transpose(step: Step, gradient: Tensor, _: int, order: list[int]) -> Tensor:
    return gradient.network.transpose(gradient, np.argsort(order).tolist())


@_rule
def _flip(step: Step, gradient: Tensor, _: int, axis: int) -> Tensor:
    return gradient.network.flip(gradient, axis)


@_rule
def _pad(step: Step, gradient: Tensor, _: int, pads: Sequence[tuple[int, int]]) -> Tensor:
    return gradient[tuple(slice(before, -after or None) for before, after in pads)]


@_rule
def _concat(step: Step, gradient: Tensor, at: int, axis: int) -> Tensor:
    start = sum(x.length(axis) for x in step.operands[:at])
    return arrays.cut(gradient, axis, slice(start, start + step.operands[at].length(axis)))


def _returned(pick: Callable[[Tensor], Tensor], x: Tensor, gradient: Tensor) -> Tensor:
    """Picking from the elements' own numbers shows where each part of the gradient belongs."""
    count = arrays.product(x.lengths())
    sources = pick(arrays.reshape(arrays.arange(x.network, 0, count), x.lengths()))
    sources, gradient = (arrays.on_axis(each[None], None)[0] for each in (sources, gradient))
    sums = arrays.scatter_rows(arrays.full(x.network, [count], 0, x.dtype), sources, gradient, "add")
    return arrays.reshape(sums, x.lengths())


@_rule
def _index(step: Step, gradient: Tensor, _: int, key: list[Any]) -> Tensor:
    x = step.operands[0]
    if all(item is None or (isinstance(item, slice) and item == arrays.ALL) for item in key):
        return arrays.reshape(gradient, x.lengths())
    return _returned(lambda numbers: x.network.index(numbers, key), x, gradient)


def _picked(step: Step, gradient: Tensor, _: int, name: str, arguments: tuple[Any, ...]) -> Tensor:
    return _returned(lambda numbers: gradient.network.primitive(name, numbers, *arguments[1:]), arguments[0], gradient)


def _scattered(step: Step, gradient: Tensor, at: int, name: str, **_: Any) -> Tensor:
    network, (_, indices, updates) = gradient.network, step.operands
    if at == 2:
        return network.primitive("take_along", gradient, indices, 0)
    return gradient if name == "scatter_add" else network.primitive(name, gradient, indices, _zeros_like(updates))


_RULES.update(take=_picked, take_along=_picked, scatter_add=_scattered, scatter_set=_scattered)

# Steps along axes.


@_rule
def _reduce(step: Step, gradient: Tensor, _: int, function: str, axes: list[int], keepdims: bool) -> Any:
    x, y = step.operands[0], step.results[0]
    if not keepdims:
        key = tuple(None if axis in axes else arrays.ALL for axis in range(x.ndim))
        gradient, y = gradient[key], y[key]
    if function in ("max", "min"):
        is_extreme = arrays.cast(apply("equal", x, y), x.dtype)
        return gradient * is_extreme / total(is_extreme, axes, keepdims=True)
    if function == "mean":
        gradient = gradient / arrays.product([x.length(axis) for axis in axes])
    return arrays.broadcast_to(gradient, x.lengths())


@_rule
def _cumsum(step: Step, gradient: Tensor, _: int, arguments: tuple[Any, ...], **__: Any) -> Tensor:
    flip, axis = gradient.network.flip, arguments[1]
    return flip(arrays.cumsum(flip(gradient, axis), axis), axis)


@_rule
def _prod(step: Step, gradient: Tensor, _: int, arguments: tuple[Any, ...], **__: Any) -> Any:
    """The product of the others, which no division gives where one is zero."""
    (x, axis), network = arguments, gradient.network

    def of_earlier(x: Tensor) -> Tensor:
        return network.primitive("cumprod", arrays.cut(arrays.pad_axis(x, axis, 1, 0, fill=1), axis, slice(-1)), axis)

    return gradient * of_earlier(x) * network.flip(of_earlier(network.flip(x, axis)), axis)


@_rule
def _softmax(step: Step, gradient: Tensor, _: int, axis: int, log: bool) -> Any:
    y = step.results[0]
    if log:
        return gradient - apply("exp", y) * total(gradient, axis, keepdims=True)
    return y * (gradient - total(gradient * y, axis, keepdims=True))


# Products.


@_rule
def _matmul(step: Step, gradient: Tensor, at: int) -> Tensor:
    network, (a, b) = gradient.network, step.operands
    if b.ndim == 1:
        b, gradient = b[:, None], gradient[..., None]
    if a.ndim == 1:
        a, gradient = a[None], gradient[..., None, :]
    if at == 0:
        share = _summed_to(network.matmul(gradient, arrays.moveaxis(b, -1, -2)), a)
    else:
        share = _summed_to(network.matmul(arrays.moveaxis(a, -1, -2), gradient), b)
    return arrays.reshape(share, step.operands[at].lengths())


@_rule
def _einsum(step: Step, gradient: Tensor, at: int, equation: str) -> Tensor:
    given, arrow, result = equation.replace(" ", "").partition("->")
    terms, x = given.split(","), step.operands[at]
    own, letters = terms.pop(at), given.replace(",", "").replace("...", "")
    if not arrow:
        result = "..." * ("..." in given) + "".join(sorted(each for each in letters if letters.count(each) == 1))
    if len(set(own.replace("...", ""))) < len(own.replace("...", "")):
        raise Error(f"{step.scope[-1]} cannot be differentiated: {equation!r} takes a diagonal")
    others = [*step.operands[:at], *step.operands[at + 1 :]]
    if any(letter not in "".join([result, *terms]) for letter in own):
        terms, others = [*terms, own], [*others, apply("full_like", x, 1)]
    wanted = "..." + own if "..." in result and "..." not in own else own
    share = x.network.einsum(f"{','.join([result, *terms])}->{wanted}", gradient, *others)
    return arrays.broadcast_to(_summed_to(share, x), x.lengths())


@_rule
def _dense(step: Step, gradient: Tensor, _: int, weight: Any, **__: Any) -> Tensor:
    return gradient.network.matmul(gradient, gradient.network.constant(weight))


# Windows.


def _part(step: Step) -> str:
    """In PyTorch, steps of one layer that name the same part share their weights."""
    return f"gradient_{step.results[0].id}"


def _pads(window: Window) -> list[tuple[int, int]]:
    if window.pads is None:
        raise Error("a derivative through 'same' padding with strides needs fixed image sizes")
    return window.pads


@_rule
def _conv(step: Step, gradient: Tensor, _: int, weight: Any, window: Window, groups: int, **__: Any) -> Tensor:
    """A convolution by the mirrored kernel, of the gradient with zeros between its elements."""
    x, spatial = step.operands[0], range(1, gradient.ndim - 1)
    for axis, stride, span, (before, _) in zip(spatial, window.strides, window.spans, _pads(window), strict=True):
        spaced = arrays.pad_axis(gradient.network.expand(gradient, axis + 1), axis + 1, 0, stride - 1)
        padded = arrays.pad_axis(arrays.merge_axes(spaced, axis, axis + 2), axis, span - 1, span - 1)
        gradient = arrays.cut(padded, axis, slice(before, before + x.length(axis) + span - 1))
    by_group = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    mirrored = np.flip(by_group.reshape(-1, *by_group.shape[2:]), tuple(axis + 1 for axis in spatial)).copy()
    plain = replace(window, strides=[1] * len(spatial), pads=[(0, 0)] * len(spatial))
    return arrays.reshape(x.network.conv(gradient, mirrored, None, plain, groups, _part(step)), x.lengths())


@_rule
def _conv_transpose(step: Step, gradient: Tensor, _: int, weight: Any, window: Window, **__: Any) -> Any:
    x, pads = step.operands[0], [(before, max(after, 0)) for before, after in window.pads or []]
    y = x.network.conv(gradient, weight, None, replace(window, pads=pads), 1, _part(step))
    return x.network.index(y, [slice(length) for length in x.lengths()])


def _pooled(x: Tensor, window: Window, average: bool, like: Tensor) -> Any:
    """One axis at a time. The last goes first, so that the first of equal maxima wins."""
    for axis in reversed(range(1, x.ndim - 1)):
        starts = x.network.positions(like, axis) * window.strides[axis - 1] - _pads(window)[axis - 1][0]
        places = starts[:, None] + np.arange(window.kernel[axis - 1])
        is_inside = ((places >= 0) & (places < x.length(axis)))[(..., *[None] * (x.ndim - axis - 1))]
        taps = arrays.take(x, arrays.clip(places, 0, x.length(axis) - 1), axis)
        if average:
            x = total(where(is_inside, taps, 0.0), axis + 1) / total(arrays.cast(is_inside, x.dtype), 1)
        else:
            best = x.network.primitive("argmax", taps, axis + 1)
            x = arrays.cut(arrays.take_along_axis(taps, best, axis + 1), axis + 1, 0)
    return x


@_rule
def _pool(step: Step, gradient: Tensor, _: int, window: Window, average: bool) -> Tensor:
    return _as(partial(_pooled, window=window, average=average, like=gradient), step, gradient)


@_rule
def _resize(step: Step, gradient: Tensor, _: int, linear: bool, **__: Any) -> Tensor:
    def along(x: Tensor, axis: int) -> Any:
        length, targets = x.length(axis), x.network.positions(gradient, axis)
        if not linear:
            return arrays.take(x, targets * length // gradient.length(axis), axis)
        place = arrays.clip((targets + 0.5) * length / gradient.length(axis) - 0.5, 0.0, length - 1)
        low = arrays.cast(place, "int64")
        share = arrays.along(place - low, axis, x.ndim)
        high = apply("minimum", low + 1, length - 1)
        return arrays.take(x, low, axis) * (1 - share) + arrays.take(x, high, axis) * share

    return _as(lambda x: reduce(along, range(1, x.ndim - 1), x), step, gradient)


# Norms. Their shifts change no derivative.


def _standardised(x: Tensor, axes: Sequence[int], epsilon: float) -> Any:
    centred = x - arrays.mean(x, list(axes), keepdims=True)
    return centred / apply("sqrt", arrays.mean(centred * centred, list(axes), keepdims=True) + epsilon)


def _scaled(step: Step, gradient: Tensor) -> Any:
    return gradient * step.settings["arrays"].get("weight", 1.0)


@_rule
def _batch_norm(step: Step, gradient: Tensor, _: int, epsilon: float, **__: Any) -> Any:
    return _scaled(step, gradient) / np.sqrt(step.settings["arrays"]["running_var"] + epsilon)


@_rule
def _layer_norm(step: Step, gradient: Tensor, _: int, epsilon: float, shape: Sequence[int], **__: Any) -> Tensor:
    return _as(lambda x: _standardised(x, range(-len(shape), 0), epsilon), step, _scaled(step, gradient))


@_rule
def _group_norm(step: Step, gradient: Tensor, _: int, epsilon: float, groups: int, **__: Any) -> Tensor:
    def normalised(x: Tensor) -> Tensor:
        grouped = arrays.split_axis(x, x.ndim - 1, [groups, arrays.fixed(x, -1) // groups])
        return arrays.reshape(_standardised(grouped, [*range(1, x.ndim - 1), x.ndim], epsilon), x.lengths())

    return _as(normalised, step, _scaled(step, gradient))
