"""Masks, biases, rotary embeddings and gates, as models spell them, are fused and give what PyTorch does."""

import numpy as np
import pytest
import torch
from torch.nn.functional import gelu, layer_norm, rms_norm, scaled_dot_product_attention

from support import relative_error
from torch_cases import build, check, kinds, normal, on_gpu, run
from torch_support import Function

BATCH, HEADS, LENGTH, SIZE = 3, 2, 200, 32
LOWEST = torch.finfo(torch.float32).min
QUERY, KEY = torch.arange(LENGTH)[:, None], torch.arange(LENGTH)
SLOPES = torch.tensor([0.05, 0.01])[:, None, None]
TABLE = normal(HEADS, LENGTH, LENGTH, seed=9)

# The first sequence is padded on the right, the second on the left and within, and the third throughout.
SHOWN = torch.stack([KEY < 70, (KEY >= 45) & (KEY % 50 != 7), KEY < 0])


def operands(length=LENGTH):
    return [normal(BATCH, HEADS, length, SIZE, seed=seed) for seed in range(3)]


def keys_of(shown):
    return shown[:, None, None]


def filled(shown, fill=LOWEST):
    return torch.where(shown, 0.0, fill)


MASKS = {
    "padding": keys_of,
    "causal and padding": lambda shown: keys_of(shown) & (KEY <= QUERY),
    "window and padding": lambda shown: keys_of(shown) & ((KEY - QUERY).abs() <= 20),
    "lowest float": lambda shown: filled(keys_of(shown) & (KEY <= QUERY)),
    "product": lambda shown: (1 - keys_of(shown).float()) * LOWEST,
    "alibi": lambda shown: SLOPES * -(KEY - QUERY).abs().float() + filled(keys_of(shown), -torch.inf),
    "table": lambda shown: torch.where(keys_of(shown), TABLE, LOWEST),
    "table and sum": lambda shown: TABLE + filled(keys_of(shown)),
}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", MASKS)
def test_a_mask_is_summarised_and_never_stored(name, precision):
    def attend(q, k, v, shown):
        return scaled_dot_product_attention(q, k, v, MASKS[name](shown))

    engine = check(attend, *operands(), SHOWN, precision=precision)
    assert kinds(engine).count("attention") == 1
    if on_gpu(engine):
        assert "block_mask" in kinds(engine)
        stored = [output.shape for layer in engine.layers() for output in layer.outputs]
        assert not any(shape[0] == BATCH and tuple(shape[-2:]) == (LENGTH, LENGTH) for shape in stored)


def test_a_mask_that_is_an_input_may_hold_any_bias():
    bias = filled(keys_of(SHOWN) & (KEY <= QUERY + 30)) + normal(BATCH, 1, LENGTH, LENGTH)
    check(lambda q, k, v, mask: scaled_dot_product_attention(q, k, v, mask), *operands(), bias)


def test_a_mask_of_other_numbers_than_zero_and_one_keeps_its_values():
    def attend(q, k, v, mask):
        return scaled_dot_product_attention(q, k, v, (1 - keys_of(mask)) * LOWEST)

    check(attend, *operands(), torch.where(SHOWN, 1.0, 0.5) * (KEY != 5))


@pytest.mark.parametrize(("rows", "columns"), [(14, 14), (5, 32), (9, 7)])
def test_a_bias_for_rows_and_one_for_columns_are_added_in_the_kernel(rows, columns):
    length = rows * columns

    def attend(q, k, v, by_row, by_column):
        return scaled_dot_product_attention(q, k, v, (by_row[..., None] + by_column[..., None, :]).flatten(-2))

    biases = [normal(BATCH, HEADS, length, size, seed=size + i) for i, size in enumerate((rows, columns))]
    engine = check(attend, *operands(length), *biases)
    if on_gpu(engine):
        assert not any(layer.outputs[0].shape[-2:] in [(rows, columns), (length, length)] for layer in engine.layers())


def test_repeated_keys_are_not_copied():
    def repeated(x):
        return x[:, :, None].expand(BATCH, HEADS, 2, LENGTH, SIZE).flatten(1, 2)

    def attend(q, k, v):
        return scaled_dot_product_attention(q, repeated(k), repeated(v), is_causal=True)

    engine = check(attend, normal(BATCH, 2 * HEADS, LENGTH, SIZE, seed=5), *operands()[1:], precision="fp32")
    assert kinds(engine) == ["attention"]


def halves(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * torch.cat([cos, cos], -1) + torch.cat([-second, first], -1) * torch.cat([sin, sin], -1)


def neighbours(x, cos, sin):
    first, second = x.unflatten(-1, (-1, 2)).unbind(-1)
    turned = torch.stack([-second, first], -1).flatten(-2)
    return x * cos.repeat_interleave(2, -1) + turned * sin.repeat_interleave(2, -1)


def joined(x, cos, sin):
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def stacked(x, cos, sin):
    first, second = x[..., ::2], x[..., 1::2]
    return torch.stack([first * cos - second * sin, first * sin + second * cos], -1).flatten(-2)


@pytest.mark.parametrize("rotate", [halves, neighbours, joined, stacked])
@pytest.mark.parametrize(("rotated", "normalizes"), [(SIZE, False), (SIZE, True), (SIZE // 2, False)])
def test_a_rotary_embedding_is_one_op(rotate, rotated, normalizes):
    gain = normal(SIZE, seed=4)

    def embed(x, cos, sin):
        x = (rms_norm(x, [SIZE], gain, 1e-6) if normalizes else x).transpose(1, 2)
        return (
            rotate(x, cos, sin)
            if rotated == SIZE
            else torch.cat([rotate(x[..., :rotated], cos, sin), x[..., rotated:]], -1)
        )

    angles = normal(9, rotated // 2, seed=2)
    engine = check(embed, normal(BATCH, 9, 4, SIZE), angles.cos(), angles.sin(), precision="fp32")
    if on_gpu(engine):
        assert kinds(engine).count("rotary") == 1
        assert "norm" not in kinds(engine)


@pytest.mark.parametrize("rotate", [halves, neighbours])
def test_a_rotation_by_constant_tables_reads_one_value_for_each_pair(rotate):
    angles = normal(9, SIZE // 2, seed=2)
    cos, sin = angles.cos(), angles.sin()
    engine = check(lambda x: rotate(x, cos, sin), normal(BATCH, 4, 9, SIZE), precision="fp32")
    assert [layer.inputs[1].shape[-1] for layer in engine.layers() if layer.kind == "rotary"] == [SIZE // 2]


def test_maths_that_only_resembles_a_rotation_keeps_its_meaning():
    def swapped(x, cos, sin):
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat([-first, second], -1) * sin

    check(swapped, *operands(9), precision="fp32")


def test_a_gate_is_the_epilogue_of_a_product():
    linear = torch.nn.Linear(32, 96)

    def gated(x):
        value, gate = linear(x).chunk(2, -1)
        return value * gelu(gate)

    module = Function(gated)
    module.linear = linear
    assert kinds(check(module, normal(2, 50, 32), precision="fp32")) == ["matmul", "matmul"]


def test_an_adaptive_norm_is_one_layer():
    def modulated(x, scale, shift):
        return layer_norm(x, [64]) * (1 + scale) + shift

    inputs = normal(2, 50, 64), normal(2, 1, 64, seed=1), normal(2, 1, 64, seed=2)
    assert kinds(check(modulated, *inputs, precision="fp32")) == ["norm"]


def test_long_attention_runs_in_fp8():
    inputs = [normal(1, 1, 1100, 128, seed=seed) for seed in range(3)]
    attend = Function(lambda q, k, v: scaled_dot_product_attention(q, k, v))
    names = [port.name for port in build(attend, inputs, device="cpu").inputs]
    sample = {name: x.numpy() for name, x in zip(names, inputs, strict=True)}
    engine = build(attend, inputs, "fp8", samples=[sample], tolerance=np.inf)
    assert 0.01 < relative_error(run(engine, inputs), attend(*inputs).numpy()) < 0.07


def test_two_streams_that_attend_together_are_quantised_before_they_are_joined():
    def attend(text, image):
        q, k, v = (torch.cat([text * i, image.tanh() * i], 1).transpose(1, 2) for i in (0.5, -0.75, 2))
        return scaled_dot_product_attention(q, k, v)

    inputs = [normal(1, 76, 2, 128), normal(1, 1024, 2, 128, seed=1)]
    names = [port.name for port in build(attend, inputs, device="cpu").inputs]
    sample = {name: x.numpy() for name, x in zip(names, inputs, strict=True)}
    engine = build(attend, inputs, "fp8", samples=[sample], tolerance=np.inf)
    assert relative_error(run(engine, inputs), attend(*inputs).numpy()) < 0.07
    joins = [line for line in engine.graph_text().splitlines() if "= concat" in line]
    assert len(joins) == 3
    assert all("f8e4m3" in line for line in joins)
