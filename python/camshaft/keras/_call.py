"""One call of a layer, as its converter sees it. What no converter reads is refused, so nothing is dropped silently."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, TypeAlias

import numpy as np

from camshaft._core import Error
from camshaft.keras._description import Layer, Version
from camshaft.keras._network import Network, Tensor
from camshaft.weights import Array

Converter: TypeAlias = Callable[..., Any]
"""Takes a `Call`, then the layer's positional arguments, and returns its tensor or a list of them."""

LAYERS: dict[str, Converter] = {}

# Fields that bear only on training, or on how Keras computes the same result.
_HARMLESS = frozenset(
    {"name", "trainable", "dtype", "seed", "autocast", "input_shape", "batch_input_shape", "input_length"}
    | {"implementation", "unroll", "unit_forget_bias", "use_cudnn", "synchronized", "fused", "flash_attention"}
    | {"renorm", "renorm_clipping", "renorm_momentum", "lora_rank", "lora_alpha"}
)
_HARMLESS_ENDINGS = ("_initializer", "_regularizer", "_constraint")
_REQUIRED: Any = object()


def converts(*kinds: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        LAYERS.update(dict.fromkeys(kinds, converter))
        return converter

    return register


@dataclass
class Call:
    layer: Layer
    network: Network
    version: Version
    """The Keras that saved the model, such as (3, 8)."""
    arguments: dict[str, Any]
    """The keyword arguments of this call."""
    converters: Mapping[str, Converter]
    run: Callable[[Layer, Sequence[Any], dict[str, Any]], Any]
    """Calls another layer."""
    tracer: Callable[..., Any]
    """Takes this call, then what `trace` does."""
    data_format: str | None = None
    """Keras's global `image_data_format`, where it is known."""
    backend: str = "tensorflow"
    _read: set[str] = field(default_factory=set)
    _weights_taken: int = 0

    @property
    def config(self) -> dict[str, Any]:
        return self.layer.config

    @property
    def weights(self) -> list[Array]:
        return self.layer.weights

    def get(self, key: str, default: Any = _REQUIRED) -> Any:
        """A keyword argument or a field of the configuration. One that is None counts as absent."""
        self._read.add(key)
        for source in (self.arguments, self.config):
            if source.get(key) is not None:
                return source[key]
        if default is _REQUIRED:
            raise Error(f"its configuration lacks {key!r}")
        return default

    def ignore(self, *keys: str) -> None:
        self._read.update(keys)

    def refuse(self, key: str) -> NoReturn:
        raise Error(f"{key}={self.get(key, None)!r} is not supported; give the layer a converter")

    def choice(self, key: str, *allowed: Any) -> Any:
        """The first that is allowed is the default."""
        value = self.get(key, allowed[0])
        return value if value in allowed else self.refuse(key)

    def sizes(self, key: str, count: int, default: Any = _REQUIRED) -> list[int]:
        value = self.get(key, default)
        sizes = [value] * count if isinstance(value, int) else list(value)
        if len(sizes) != count or not all(type(size) is int and size > 0 for size in sizes):
            raise Error(f"{key} must be {count} positive integers, got {value!r}")
        return sizes

    def weight(self, *shape: int | None) -> Array:
        """The next weight, which must have this shape. None stands for any size."""
        return self.stored("float32", *shape)

    def next_shape(self) -> tuple[int, ...]:
        if self._weights_taken == len(self.weights):
            raise Error(f"it needs more than the {len(self.weights)} weights stored; was the model built when saved?")
        return self.weights[self._weights_taken].shape

    def stored(self, dtype: str, *shape: int | None) -> Array:
        """As `weight`, in any type. Bytes and floats cannot stand for each other."""
        self.next_shape()
        array = self.weights[self._weights_taken]
        self._weights_taken += 1
        if array.dtype != dtype and 1 in (array.itemsize, np.dtype(dtype).itemsize):
            raise Error(
                f"weight {self._weights_taken - 1} is {array.dtype}, but the layer's dtype policy needs {dtype}; "
                "if only its parts were quantised, which no file records, pass the live model"
            )
        if array.ndim != len(shape) or any(
            want not in (None, size) for want, size in zip(shape, array.shape, strict=True)
        ):
            raise Error(f"weight {self._weights_taken - 1} has shape {array.shape}, but the layer needs {shape}")
        return array.astype(dtype, copy=False)

    def skip_weights(self) -> None:
        """For those that only training or adapting reads."""
        self._weights_taken = len(self.weights)

    def trace(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Converts a live function that is written with Keras's layers and operations."""
        return self.tracer(self, function, *arguments)

    def fresh(self, layer: Layer) -> Call:
        """For reading a layer's fields and weights from the start."""
        return replace(self, layer=layer, arguments={}, _read=set(), _weights_taken=0)

    @contextmanager
    def part(self, layer: Layer) -> Iterator[Call]:
        """For reading the fields and weights of a layer that this one holds."""
        inner, outer = self.fresh(layer), self.network.scope
        self.network.scope = (*outer, layer)
        yield inner
        self.network.scope = outer
        inner.check_all_was_read()

    def bias(self, *shape: int | None) -> Array | None:
        return self.weight(*shape) if self.get("use_bias", True) else None

    def mask(self, x: Tensor, key: str = "mask") -> Tensor | None:
        """The mask given by keyword, else the one that `x` carries."""
        given = self.get(key, None)
        given = given[0] if isinstance(given, list) else given
        if given is not None and not isinstance(given, Tensor):
            given = self.network.constant(given)
        return x.mask if given is None else self.network.cast(given, "bool")

    def floats(self, x: Tensor) -> Tensor:
        return self.network.cast(x, "float32").masked(x.mask)

    def check_all_was_read(self) -> None:
        for key, value in (self.config | self.arguments).items():
            is_off = value is None or value is False
            if not (is_off or key in self._read or key in _HARMLESS or key.endswith(_HARMLESS_ENDINGS)):
                self.refuse(key)
        if self._weights_taken != len(self.weights):
            raise Error(f"{len(self.weights)} weights are stored, but its configuration needs {self._weights_taken}")
