"""What generation is compared with: a transformers model's weights under torch.compile, in CUDA graphs.

The layers are written out over static caches, with their projections merged. One layer's function is compiled, with
coordinate descent tuning, and serves all the layers. A step attends to a fixed number of keys, so it needs no mask.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

Weights = tuple[Tensor, ...]


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False, fullgraph=True, options={"coordinate_descent_tuning": True})


def attend(query: Tensor, keys: Tensor, values: Tensor, causal: bool = False) -> Tensor:
    """FlashAttention splits one query's keys over the GPU, and cuDNN is quicker for many queries."""
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION if query.shape[2] == 1 else SDPBackend.CUDNN_ATTENTION):
        result = F.scaled_dot_product_attention(query, keys, values, is_causal=causal, enable_gqa=True)
    return result.transpose(1, 2).flatten(2)


def heads(x: Tensor, size: int) -> Tensor:
    return x.unflatten(-1, (-1, size)).transpose(1, 2)


def cached(cache: Tensor, new: Tensor, positions: Tensor, length: int) -> Tensor:
    cache.index_copy_(2, positions, new)
    return cache[:, :, :length]


class Llama:
    """Reads `width` tokens of each sequence, the last of which is at position `length - 1`."""

    def __init__(self, model: Any, batch: int, width: int, length: int) -> None:
        config = model.config
        self.model, self.length, self.size = model, length, config.head_dim
        self.splits = [config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads]
        self.positions = torch.arange(length - width, length, device="cuda")
        self.tokens = torch.zeros(batch, width, dtype=torch.long, device="cuda")
        shape = (2, batch, config.num_key_value_heads, length, self.size)
        self.caches = [
            [*map(torch.clone, torch.zeros(shape, dtype=model.dtype, device="cuda"))] for _ in model.model.layers
        ]
        self.weights = [self._merged(layer) for layer in model.model.layers]
        self._layer, self._start, self._end = map(compiled, (self.layer, self.start, self.end))

    @staticmethod
    def _merged(layer: Any) -> Weights:
        attention, mlp = layer.self_attn, layer.mlp
        qkv = torch.cat([attention.q_proj.weight, attention.k_proj.weight, attention.v_proj.weight])
        gate_up = torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight])
        norms = layer.input_layernorm.weight, layer.post_attention_layernorm.weight
        return *norms, qkv, attention.o_proj.weight, gate_up, mlp.down_proj.weight

    def fill(self, past: Any) -> None:
        """From a transformers cache of one sequence."""
        for (keys, values), layer in zip(self.caches, past.layers, strict=True):
            keys[:, :, : layer.keys.shape[2]] = layer.keys
            values[:, :, : layer.keys.shape[2]] = layer.values

    def norm(self, x: Tensor, gain: Tensor) -> Tensor:
        return F.rms_norm(x, gain.shape, gain, self.model.config.rms_norm_eps)

    def start(self, tokens: Tensor, positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = self.model.model.embed_tokens(tokens)
        rotary = self.model.model.rotary_emb
        angles = (positions[:, None] * rotary.inv_freq.float()).repeat(1, 2)
        return x, angles.cos().to(x.dtype), angles.sin().to(x.dtype)

    def layer(self, x: Tensor, cos: Tensor, sin: Tensor, weights: Weights, keys: Tensor, values: Tensor) -> Tensor:
        def rotated(y: Tensor) -> Tensor:
            first, second = y.chunk(2, -1)
            return y * cos + torch.cat([-second, first], -1) * sin

        first_gain, second_gain, qkv, out, gate_up, down = weights
        q, k, v = heads(F.linear(self.norm(x, first_gain), qkv), self.size).split(self.splits, 1)
        k, v = cached(keys, rotated(k), self.positions, self.length), cached(values, v, self.positions, self.length)
        x = x + F.linear(attend(rotated(q), k, v, causal=x.shape[1] > 1), out)
        gate, up = F.linear(self.norm(x, second_gain), gate_up).chunk(2, -1)
        return x + F.linear(F.silu(gate) * up, down)

    def end(self, x: Tensor) -> tuple[Tensor, Tensor]:
        logits = F.linear(self.norm(x[:, -1], self.model.model.norm.weight), self.model.lm_head.weight)
        return logits, logits.argmax(-1)

    def __call__(self) -> Tensor:
        x, cos, sin = self._start(self.tokens, self.positions)
        for weights, cache in zip(self.weights, self.caches, strict=True):
            x = self._layer(x, cos, sin, weights, *cache)
        logits, _ = self._end(x)
        return logits


def _pair(module: Any) -> Weights:
    return module.weight, torch.zeros_like(module.weight[:, 0]) if module.bias is None else module.bias


def _joined(*modules: Any) -> Weights:
    return tuple(torch.cat(parts) for parts in zip(*map(_pair, modules), strict=True))


def _normed(x: Tensor, weights: Weights) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], *weights)


class Whisper:
    """`encode` fills the cross-attention caches, and `step` reads one token at position `length - 1`."""

    def __init__(self, model: Any, features: Tensor, length: int) -> None:
        self.model, self.features, self.length = model, features, length
        config, decoder = model.config, model.model.decoder
        self.size = config.d_model // config.decoder_attention_heads
        self.position = torch.tensor([length - 1], device="cuda")
        self.token = torch.zeros(1, 1, dtype=torch.long, device="cuda")
        self.encoder_weights = [self._weights(layer) for layer in model.model.encoder.layers]
        self.decoder_weights = [self._weights(layer) for layer in decoder.layers]
        self.cross_weights = [_joined(each.encoder_attn.k_proj, each.encoder_attn.v_proj) for each in decoder.layers]

        def cache(positions: int) -> Tensor:
            return features.new_zeros(1, config.decoder_attention_heads, positions, self.size)

        sizes = (length, length, config.max_source_positions, config.max_source_positions)
        self.caches = [[*map(cache, sizes)] for _ in decoder.layers]
        self._stem, self._layer, self._cross, self._end = map(compiled, (self.stem, self.layer, self.cross, self.end))

    @staticmethod
    def _weights(layer: Any) -> list[Weights]:
        own = layer.self_attn
        modules = [layer.self_attn_layer_norm, own.out_proj, layer.final_layer_norm, layer.fc1, layer.fc2]
        if hasattr(layer, "encoder_attn"):
            modules += [layer.encoder_attn_layer_norm, layer.encoder_attn.q_proj, layer.encoder_attn.out_proj]
        return [_joined(own.q_proj, own.k_proj, own.v_proj), *map(_pair, modules)]

    def stem(self, features: Tensor) -> Tensor:
        encoder = self.model.model.encoder
        return (F.gelu(encoder.conv2(F.gelu(encoder.conv1(features)))).mT + encoder.embed_positions.weight).contiguous()

    def layer(self, x: Tensor, weights: list[Weights], caches: list[Tensor]) -> Tensor:
        qkv, first_norm, out, last_norm, up, down, *cross = weights
        q, k, v = heads(F.linear(_normed(x, first_norm), *qkv), self.size).chunk(3, 1)
        if caches:
            k, v = cached(caches[0], k, self.position, self.length), cached(caches[1], v, self.position, self.length)
        x = x + F.linear(attend(q, k, v), *out)
        if caches:
            q = heads(F.linear(_normed(x, cross[0]), *cross[1]), self.size)
            x = x + F.linear(attend(q, *caches[2:]), *cross[2])
        return x + F.linear(F.gelu(F.linear(_normed(x, last_norm), *up)), *down)

    def cross(self, x: Tensor, weights: Weights, keys: Tensor, values: Tensor) -> None:
        k, v = heads(F.linear(x, *weights), self.size).chunk(2, 1)
        keys.copy_(k)
        values.copy_(v)

    def end(self, x: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.model.proj_out(self.model.model.decoder.layer_norm(x[:, -1]))
        return logits, logits.argmax(-1)

    def encode(self) -> Tensor:
        x = self._stem(self.features)
        for weights in self.encoder_weights:
            x = self._layer(x, weights, [])
        x = self.model.model.encoder.layer_norm(x)
        for weights, caches in zip(self.cross_weights, self.caches, strict=True):
            self._cross(x, weights, *caches[2:])
        return x

    def step(self) -> Tensor:
        decoder = self.model.model.decoder
        x = decoder.embed_tokens(self.token) + decoder.embed_positions.weight[self.length - 1]
        for weights, caches in zip(self.decoder_weights, self.caches, strict=True):
            x = self._layer(x, weights, caches)
        logits, _ = self._end(x)
        return logits
