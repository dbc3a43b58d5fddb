"""The cache, mask and attention that a decoder is traced with, as transformers lets a library supply them."""

from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._python_dispatch import _disable_current_modes
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.cache_utils import Cache, DynamicLayer

from camshaft._value import Value
from camshaft.generation._transformers.tracing import ModelBuilder
from camshaft.torch._table import converts

NAME = "camshaft"
_MOST_LAYERS = 1024
_PROBED_QUERIES = 32


@torch.library.custom_op("camshaft::append", mutates_args=())
def _append(new: Tensor, name: str, length: int) -> Tensor:
    """The cache of that name, which then has `length` positions. It exists only in traces."""
    raise NotImplementedError


@_append.register_fake
def _(new: Tensor, name: str, length: int) -> Tensor:
    return new.new_empty((*new.shape[:-2], length, new.shape[-1]))


@converts("camshaft::append")
def _(g: ModelBuilder, new: Value, name: str, length: object) -> Value:
    return g.step.append(name, new, new.ndim - 2)


@torch.library.custom_op("camshaft::attend", mutates_args=())
def _attend(query: Tensor, key: Tensor, value: Tensor, scale: float, window: int, softcap: float) -> Tensor:
    """Causal attention, in which each sequence has its own length. It exists only in traces."""
    raise NotImplementedError


@_attend.register_fake
def _(query: Tensor, key: Tensor, value: Tensor, scale: float, window: int, softcap: float) -> Tensor:
    return query.new_empty((*query.shape[:-1], value.shape[-1]))


@converts("camshaft::attend")
def _(g: ModelBuilder, query: Value, key: Value, value: Value, scale: float, window: int, softcap: float) -> Value:
    settings = {"is_causal": 1, "scale": scale, "softcap": softcap, "left_window_size": window - 1}
    return g.add("Attention", query, key, value, None, None, None, g.step.lengths + g.step.width, **settings)


class _NoSharedLength:
    """Stands for the caches' length where each sequence has its own. A model that uses it cannot be traced so."""

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError("the model needs one length for all sequences")

    __bool__ = __eq__ = __ne__ = __index__ = __add__ = __radd__ = _refuse


class _Layer(DynamicLayer):
    def __init__(self, index: int, past: Any, length: Any) -> None:
        super().__init__()
        self.is_initialized = False
        self._index, self._past, self._length = index, past, length

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        if self.is_initialized:
            raise NotImplementedError("a layer updates its cache twice")
        self.is_initialized = True
        self.keys = _append(keys, f"keys.{self._index}", self._length)
        self.values = _append(values, f"values.{self._index}", self._length)
        return self.keys, self.values

    def get_seq_length(self) -> Any:
        return self._length if self.is_initialized and not isinstance(self._past, _NoSharedLength) else self._past

    def get_mask_sizes(self, *_: Any) -> tuple[Any, int]:
        return self._length, 0


def traced_cache(past: Any, length: Any) -> Cache:
    """It has `past` positions before the call and `length` after. With None, each sequence has a past of its own."""
    past = _NoSharedLength() if past is None else past
    return Cache(layers=[_Layer(index, past, length) for index in range(_MOST_LAYERS)])


def filled_cache(tensors: list[Tensor]) -> Cache:
    """From each layer's keys and then its values."""
    layers = [DynamicLayer() for _ in tensors[::2]]
    for layer, keys, values in zip(layers, tensors[::2], tensors[1::2], strict=True):
        layer.keys, layer.values, layer.is_initialized = keys, values, True
    return Cache(layers=layers)


@dataclass(frozen=True)
class _CausalMask:
    """It is no tensor, so a model that does anything with its mask but pass it on cannot be traced so."""

    length: int
    window: int

    def __getitem__(self, index: Any) -> "_CausalMask":
        """The last queries have the same mask, since queries are placed from the end of the keys."""
        match index:
            case (batches, heads, slice(start=int(start), stop=None, step=None), keys):
                if start < 0 and batches == heads == keys == slice(None):
                    return self
        raise NotImplementedError("it takes a part of its mask")


class _OtherMask:
    """Neither causal nor a sliding window. That matters only if a layer uses it."""


def _mask(kv_length: Any, mask_function: Any, attention_mask: Tensor | None = None, **settings: Any) -> Any:
    """Tells what a mask is from its values."""
    length = kv_length if isinstance(kv_length, int) else _PROBED_QUERIES
    window = settings.get("local_size") or length
    with _disable_current_modes():
        edges = torch.tensor([min(window + offset, length - 1) for offset in (-1, 0, 1)])
        queries = torch.cat([torch.linspace(0, length - 1, _PROBED_QUERIES).long(), edges]).view(1, 1, -1, 1)
        keys, zero = torch.arange(length).view(1, 1, 1, -1), torch.zeros(1, 1, 1, 1, dtype=torch.long)
        visible = mask_function(zero, zero, queries, keys)
        sees_all = bool(visible.all())
        is_causal = bool((visible == ((keys <= queries) & (keys > queries - window))).all())
    if is_causal and attention_mask is None:
        return _CausalMask(length, window if window < length else 0)
    if not sees_all:
        return _OtherMask()
    return None if attention_mask is None else attention_mask[:, None, None, :]


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **settings: Any
) -> tuple[Tensor, None]:
    tensors = {name for name, each in settings.items() if isinstance(each, Tensor)} - {"position_ids", "cache_position"}
    if tensors:
        raise NotImplementedError(f"its attention takes {', '.join(sorted(tensors))}")
    if isinstance(attention_mask, _OtherMask):
        raise NotImplementedError("the mask is neither causal nor a sliding window")
    scale = query.shape[-1] ** -0.5 if settings.get("scaling") is None else settings["scaling"]
    softcap = settings.get("softcap") or 0.0
    if isinstance(attention_mask, _CausalMask) and key.shape[2] == attention_mask.length:
        result = _attend(query, key, value, float(scale), attention_mask.window, float(softcap))
    elif not softcap and not settings.get("is_causal", getattr(module, "is_causal", True)):
        result = functional.scaled_dot_product_attention(
            query, key, value, attention_mask, scale=scale, enable_gqa=True
        )
    else:
        raise NotImplementedError("its attention does not use the usual mask")
    return result.transpose(1, 2).contiguous(), None


AttentionInterface.register(NAME, _attention)
AttentionMaskInterface.register(NAME, _mask)
