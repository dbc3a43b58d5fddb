"""Layers that join several tensors. A position stays if every mask keeps it, or from Keras 3.4 if any does."""

from functools import partial, reduce

from camshaft._core import Error
from camshaft.keras._call import Call, converts
from camshaft.keras._layers.normalization import unit_length
from camshaft.keras._network import Tensor


def _masks(call: Call, parts: list[Tensor]) -> list[Tensor]:
    call.ignore("mask")  # Keras 3 records the masks that the tensors carry.
    return [part.mask for part in parts if part.mask is not None]


def _joined_mask(call: Call, parts: list[Tensor]) -> Tensor | None:
    masks = _masks(call, parts)
    if not masks or (call.version >= (3, 4) and len(masks) < len(parts)):
        return None
    return reduce(partial(call.network.apply, "logical_and" if call.version < (3, 4) else "logical_or"), masks)


@converts("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum")
def _elementwise(call: Call, parts: list[Tensor]) -> Tensor:
    network, kind, mask = call.network, call.layer.kind, _joined_mask(call, parts)
    is_gated = call.version >= (3, 4) and kind in ("Multiply", "Maximum", "Minimum") and bool(_masks(call, parts))
    if is_gated and kind != "Multiply":
        raise Error("masked inputs are not supported")

    def operand(x: Tensor) -> Tensor:
        if is_gated and x.mask is not None:
            x = network.apply("where", network.expand(x.mask, -1), x, 1.0)
        while x.ndim < max(part.ndim for part in parts):
            x = network.expand(x, 1)
        return x

    y = reduce(partial(network.apply, "add" if kind == "Average" else kind.lower()), map(operand, parts))
    if is_gated and mask is not None:
        y = network.apply("where", network.expand(mask, -1), y, 0.0)
    return (y / len(parts) if kind == "Average" else y).masked(mask)


@converts("Concatenate")
def _concatenate(call: Call, parts: list[Tensor]) -> Tensor:
    network, axis = call.network, parts[0].axis(call.get("axis", -1))
    y = network.concat(parts, axis)
    if not _masks(call, parts):
        return y

    def everywhere(x: Tensor) -> Tensor:
        return network.apply("full_like", network.cast(network.index(x, [..., 0]), "bool"), True)

    parts = [part.masked(part.mask or everywhere(part)) for part in parts]
    return y.masked(_joined_mask(call, parts) if axis == y.ndim - 1 else network.concat(_masks(call, parts), axis))


@converts("Dot")
def _dot(call: Call, parts: list[Tensor]) -> Tensor:
    call.ignore("mask")
    given = call.get("axes")
    axes = [x.axis(axis) for x, axis in zip(parts, [given] * 2 if isinstance(given, int) else given, strict=True)]
    if call.get("normalize", False):
        parts = [unit_length(call, x, axis) for x, axis in zip(parts, axes, strict=True)]
    left, right = (
        "b" + "".join("k" if i == axis else letters[i] for i in range(1, x.ndim))
        for x, axis, letters in zip(parts, axes, ("_cdefghi", "_mnopqrs"), strict=True)
    )
    y = call.network.einsum(f"{left},{right}->{(left + right[1:]).replace('k', '')}", *parts)
    return y if y.ndim > 1 else call.network.expand(y, 1)
