"""State in modules that come through the PyTorch front end."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import camshaft


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 4)

    def forward(self, x, h, c):
        y, (h, c) = self.lstm(x, (h, c))
        return {"y": y, "next_h": h, "next_c": c}


def test_an_lstm_in_pieces_equals_the_whole():
    module, x, zeros = Recurrent().eval(), torch.randn(9, 2, 4), torch.zeros(1, 2, 4)
    shapes = {"x": [(1, 2, 4), (3, 2, 4), (5, 2, 4)]}
    engine = camshaft.build(
        module, example_inputs=(x, zeros, zeros), shapes=shapes, state={"h": "next_h", "c": "next_c"}
    )
    state = engine.state()
    pieces = [engine.run({"x": piece.numpy()}, state=state)["y"] for piece in x.split([3, 1, 5])]
    np.testing.assert_allclose(np.concatenate(pieces), module(x, zeros, zeros)["y"].detach(), atol=1e-5)


class Growing(nn.Module):
    def forward(self, x, cache):
        positions = torch.arange(cache.shape[2], cache.shape[2] + x.shape[2])
        cache = torch.cat([cache, x], 2)
        visible = torch.arange(cache.shape[2]) <= positions[:, None]
        return functional.scaled_dot_product_attention(x, cache, cache, visible), cache


class Indexed(nn.Module):
    def forward(self, x, cache, positions):
        cache.index_copy_(2, positions, x)
        return functional.scaled_dot_product_attention(x, cache, cache, torch.arange(8) <= positions[:, None])


@pytest.mark.parametrize("least_past", [0, 1, None])
def test_auto_finds_a_modules_cache(least_past):
    x, shapes = torch.randn(1, 2, 7, 8), {"x": [(1, 2, n, 8) for n in (1, 3, 4)]}
    if least_past is None:
        module, inputs = Indexed(), (x, torch.zeros(1, 2, 8, 8), torch.arange(7))
        shapes["positions"] = [(1,), (3,), (4,)]
    else:
        module, inputs = Growing(), (x, x)
        shapes["cache"] = [(1, 2, n, 8) for n in (least_past, 2, 6)]
    engine = camshaft.build(module, example_inputs=inputs, shapes=shapes, state="auto")
    state, names, pieces = engine.state(), [each.name for each in engine.inputs], []
    for positions in torch.arange(7).split([4, 1, 2]):
        given = {"x": x[:, :, positions].numpy(), "positions": positions.numpy()}
        pieces += engine.run({name: given[name] for name in names}, state=state).values()
    expected = functional.scaled_dot_product_attention(x, x, x, is_causal=True)
    np.testing.assert_allclose(np.concatenate(pieces, 2), expected, atol=1e-5)
