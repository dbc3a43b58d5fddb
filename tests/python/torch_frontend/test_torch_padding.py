"""A GPU skips padded tokens where they reach no output, and `skip_padding` makes that so where they do."""

import numpy as np
import pytest
import torch
from torch.nn.functional import gelu, scaled_dot_product_attention

import camshaft
from support import refusal, relative_error
from torch_cases import build, check, kinds, normal, on_gpu, run

BATCH, LENGTH, WIDTH, HEADS = 12, 100, 128, 2
POSITIONS = torch.arange(LENGTH)
LENGTHS = torch.tensor([1, 100, 7, 64, 33, 99, 16, 2, 65, 31, 50, 12])[:, None]
MASKS = {
    "right": POSITIONS < LENGTHS,
    "left": POSITIONS >= LENGTH - LENGTHS,
    "holes": (POSITIONS < LENGTHS) & (POSITIONS % 9 != 4),
    "none": torch.ones(BATCH, LENGTH, dtype=torch.bool),
    "nearly all": (POSITIONS == 0).expand(BATCH, LENGTH).contiguous(),
}


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = torch.nn.Linear(WIDTH, 3 * WIDTH), torch.nn.Linear(WIDTH, WIDTH)
        self.up, self.down = torch.nn.Linear(WIDTH, 2 * WIDTH), torch.nn.Linear(2 * WIDTH, WIDTH)
        self.norms = torch.nn.ModuleList(torch.nn.LayerNorm(WIDTH) for _ in range(2))

    def forward(self, x, mask, angles):
        q, k, v = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in self.qkv(x).chunk(3, -1))
        if angles is not None:
            q, k = (y * angles.cos() + torch.cat([-y[..., 32:], y[..., :32]], -1) * angles.sin() for y in (q, k))
        x = self.norms[0](x + self.out(scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)))
        return self.norms[1](x + self.down(gelu(self.up(x))))


class Encoder(torch.nn.Module):
    def __init__(self, pool, fill=None, is_causal=False):
        super().__init__()
        torch.manual_seed(0)
        self.blocks = torch.nn.ModuleList(Block() for _ in range(2))
        self.pool, self.fill, self.is_causal = pool, fill, is_causal

    def forward(self, x, shown):
        mask, angles = shown[:, None, None], None
        if self.is_causal:
            positions = torch.arange(x.shape[1])
            mask, angles = mask & (positions <= positions[:, None]), positions[:, None] * torch.linspace(0, 1, 64)
        if self.fill is not None:
            mask = (1 - mask.float()) * self.fill
        for block in self.blocks:
            x = block(x, mask, angles)
        return self.pool(x, shown)


POOLS = {
    "first": lambda x, shown: x[:, 0],
    "mean": lambda x, shown: (x * shown[..., None]).sum(1) / shown.sum(1, keepdim=True),
    "largest": lambda x, shown: x.masked_fill(~shown[..., None], -1e3).amax(1),
    "last": lambda x, shown: x[torch.arange(len(x)), (shown * torch.arange(x.shape[1])).argmax(1)],
}


def everything(x, shown):
    return x


def is_packed(engine):
    return "pack_tokens" in kinds(engine)


def check_all_masks(model, **options):
    x = normal(BATCH, LENGTH, WIDTH)
    engine = check(model, x, MASKS["right"], **options)
    for name, shown in MASKS.items():
        with torch.no_grad():
            assert relative_error(run(engine, [x, shown]), model(x, shown).numpy()) < 3e-3, name
    return engine


@pytest.mark.parametrize("pool", POOLS)
def test_padding_that_reaches_no_output_is_skipped_unasked(pool):
    engine = check_all_masks(Encoder(POOLS[pool], is_causal=pool == "last"))
    assert is_packed(engine) == on_gpu(engine)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_finite_mask_that_hides_a_whole_sequence_leaves_it_attending_to_all(precision):
    model, shown = Encoder(POOLS["first"], fill=torch.finfo(torch.float32).min), MASKS["right"].clone()
    shown[3] = False
    engine = check(model, normal(BATCH, LENGTH, WIDTH), shown, precision=precision)
    assert is_packed(engine) == on_gpu(engine)


@pytest.mark.parametrize("model", [Encoder(everything), Encoder(lambda x, _: x.mean(1)), Encoder(POOLS["first"], -5.0)])
def test_padding_that_has_an_effect_is_computed(model):
    assert not is_packed(check_all_masks(model))


def test_packed_keys_are_rotated_by_their_own_positions_in_fp16():
    shown = torch.arange(LENGTH) < LENGTHS.repeat(10, 1)
    engine = check(Encoder(POOLS["last"], is_causal=True), normal(len(shown), LENGTH, WIDTH), shown, precision="fp16")
    assert is_packed(engine) == on_gpu(engine)


def test_a_bad_value_stays_in_its_own_sequence():
    model, inputs = Encoder(POOLS["mean"]), [normal(BATCH, LENGTH, WIDTH), MASKS["right"]]
    engine = build(model, inputs)
    expected = run(engine, inputs)
    inputs[0][[0, 4], 0, 3] = torch.nan
    actual = run(engine, inputs)
    assert np.isnan(actual[[0, 4]]).all()
    np.testing.assert_array_equal(np.delete(actual, [0, 4], 0), np.delete(expected, [0, 4], 0))


def test_one_engine_packs_batches_of_any_size():
    model, inputs = Encoder(POOLS["mean"]), [normal(BATCH, LENGTH, WIDTH), MASKS["holes"]]
    shapes = {
        "x": ((1, 2, WIDTH), (BATCH, LENGTH, WIDTH), (64, 512, WIDTH)),
        "shown": ((1, 2), (BATCH, LENGTH), (64, 512)),
    }
    engine = build(model, inputs, shapes=shapes)
    assert is_packed(engine) == on_gpu(engine)
    for batch, length in [(BATCH, LENGTH), (1, 2), (5, 67)]:
        x, shown = (tensor[:batch, :length].contiguous() for tensor in inputs)
        with torch.no_grad():
            assert relative_error(run(engine, [x, shown]), model(x, shown).numpy()) < 3e-3


@pytest.mark.parametrize(("fill", "is_causal"), [(None, False), (-1e4, False), (torch.finfo(torch.float32).min, True)])
def test_skip_padding_gives_zeros_at_hidden_tokens(fill, is_causal):
    model, x = Encoder(everything, fill, is_causal), normal(BATCH, LENGTH, WIDTH)
    engine = camshaft.load(build(model, [x, MASKS["right"]], skip_padding=True).serialize())
    assert is_packed(engine) == on_gpu(engine)
    for shown in MASKS.values():
        actual = run(engine, [x, shown])
        assert not actual[~shown].any()
        with torch.no_grad():
            assert relative_error(actual[shown], model(x, shown)[shown].numpy()) < 3e-3


def test_an_overflow_is_reported_and_what_it_leaves_in_skipped_rows_is_not():
    model, x = Encoder(POOLS["mean"]), normal(BATCH, LENGTH, WIDTH)
    context = build(model, [x, MASKS["none"]]).context()
    huge = x.clone()
    huge[-1, -1] = 60_000 * model.blocks[0].qkv.weight[-1].detach().sign()
    with refusal("overflowed"):
        context.run({"x": huge.numpy(), "shown": MASKS["none"].numpy()})
    (actual,) = context.run({"x": x.numpy(), "shown": MASKS["right"].numpy()}).values()
    with torch.no_grad():
        assert relative_error(actual, model(x, MASKS["right"]).numpy()) < 3e-3
