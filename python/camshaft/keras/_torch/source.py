"""The state of a module being written: its names, lines and weights, and the order in which tensors lie."""

import builtins
import keyword
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from camshaft.keras._network import Step, Tensor
from camshaft.keras._torch.helpers import HELPERS
from camshaft.weights import Array

Order = tuple[int, ...]
"""For each axis of a PyTorch tensor, the axis that it is in Keras."""

_MODULE_ATTRIBUTES = """
    add_module apply bfloat16 buffers call_super_init children compile cpu cuda double dump_patches eval extra_repr
    float forward half ipu modules mtia parameters to to_empty train training type xpu zero_grad share_memory state_dict
    load_state_dict loss adapt_target
"""
_MODULE_PREFIXES = ("register_", "named_", "get_", "set_", "requires_grad")


class Names:
    """Turns any text into distinct identifiers, so that a model's names never become code."""

    def __init__(self, taken: Sequence[str]) -> None:
        self._taken = {*taken, *keyword.kwlist}

    def new(self, wanted: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", wanted).strip("_")
        stem = stem if stem[:1].isalpha() and not stem.startswith(_MODULE_PREFIXES) else f"layer_{stem}".rstrip("_")
        name, count = stem, 1
        while name in self._taken:
            count += 1
            name = f"{stem}_{count}"
        self._taken.add(name)
        return name


class Held(NamedTuple):
    """Where a tensor is."""

    variable: str
    order: Order


def literal(value: Any) -> str:
    """Numbers, and lists of them. Nothing else from a model's file is written as code."""
    if isinstance(value, list | tuple):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    if value is None or isinstance(value, bool | int):
        return repr(value)
    return repr(float(value)) if math.isfinite(value) else f'float("{float(value)}")'


def plain(rank: int) -> Order:
    return tuple(range(rank))


@dataclass
class Source:
    attributes: Names = field(default_factory=lambda: Names(_MODULE_ATTRIBUTES.split()))
    variables: Names = field(
        default_factory=lambda: Names(["self", "torch", "nn", "F", "logits", *HELPERS, *dir(builtins)])
    )
    constructor: list[str] = field(default_factory=list)
    forward: list[str] = field(default_factory=list)
    state: dict[str, Array] = field(default_factory=dict)
    keras_names: dict[str, str] = field(default_factory=dict)
    always_eval: list[str] = field(default_factory=list)
    helpers: set[str] = field(default_factory=set)
    held: dict[int, Held] = field(default_factory=dict)
    constants: dict[int, Step] = field(default_factory=dict)
    _members: dict[Any, str] = field(default_factory=dict)

    def helper(self, name: str) -> str:
        self.helpers.add(name)
        return name

    def order(self, x: Tensor) -> Order:
        return self.held[x.id].order if x.id in self.held else plain(x.ndim)

    def common_order(self, tensors: Sequence[Tensor], rank: int) -> Order:
        """The order in which to combine tensors. Constants are stored to suit."""
        computed = [x for x in tensors if x.id not in self.constants]
        if not computed or any(0 < x.ndim < rank for x in computed):
            return plain(rank)
        return max((self.order(x) for x in computed if x.ndim == rank), default=plain(rank))

    def read(self, x: Tensor, order: Order | None = None) -> str:
        """An expression for `x` with its axes in `order`, by default Keras's."""
        order = plain(x.ndim) if order is None else order
        if x.id in self.constants:
            return self._constant(self.constants[x.id], order)
        variable, now = self.held[x.id]
        if now == order or (now == plain(x.ndim) and len(order) > x.ndim):
            return variable
        moved = f"{variable}.permute{literal([now.index(axis) for axis in order if axis < x.ndim])}"
        return moved if len(order) == x.ndim else self.read(x)

    def assign(self, step: Step, expression: str, order: Order | None = None) -> None:
        names = [self.variables.new(step.scope[-1].name) for _ in step.results]
        self.forward.append(f"{', '.join(names)} = {expression}")
        for name, y in zip(names, step.results, strict=True):
            self.held[y.id] = Held(name, plain(y.ndim) if order is None else order)

    def _member(self, step: Step, detail: Any) -> tuple[str, bool]:
        """The attribute for a part of a layer, and whether it is new. Every call of a shared layer gets the same."""
        layer = step.scope[-1]
        # A layer that several models share is described once in each, with the same arrays.
        key = (id(layer.weights[0]) if layer.weights else layer, step.kind, step.part, detail)
        if is_new := key not in self._members:
            self._members[key] = self.attributes.new(f"{layer.name}_{step.part}")
            self.keras_names[self._members[key]] = layer.name
        return self._members[key], is_new

    def module(self, step: Step, constructor: str, arrays: dict[str, Any], frozen: Sequence[str] = ()) -> str:
        name, is_new = self._member(step, None)
        if is_new:
            self.state |= {f"{name}.{key}": array for key, array in arrays.items() if array is not None}
            freeze = "" if _is_trainable(step) or not arrays else ".requires_grad_(False)"
            self.constructor.append(f"self.{name} = nn.{constructor}{freeze}")
            self.constructor += [f"self.{name}.{key}.requires_grad_(False)" for key in frozen]
            if step.kind == "batch_norm" and not _is_trainable(step):
                self.always_eval.append(f"self.{name}.eval()")
        return f"self.{name}"

    def _constant(self, step: Step, order: Order) -> str:
        array, trainable = step.settings["array"], step.settings["trainable"]
        if order != plain(len(order)):
            array = array.reshape((1,) * (len(order) - array.ndim) + array.shape).transpose(order)
        name, is_new = self._member(step, (array.shape, array.dtype, array.tobytes()))
        if is_new:
            self.state[name] = array
            zeros = f"torch.zeros({literal(array.shape)}, dtype=torch.{np.dtype(array.dtype).name})"
            is_parameter = trainable and _is_trainable(step)
            self.constructor.append(
                f"self.{name} = nn.Parameter({zeros})" if is_parameter else f'self.register_buffer("{name}", {zeros})'
            )
        return f"self.{name}"


def _is_trainable(step: Step) -> bool:
    return all(layer.config.get("trainable", True) for layer in step.scope)
