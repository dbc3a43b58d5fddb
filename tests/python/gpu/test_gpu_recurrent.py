"""Recurrent layers as one persistent kernel."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import camshaft
from support import needs_gpu

pytestmark = needs_gpu


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def built(torch, layers, steps, batch, **options):
    torch.manual_seed(0)
    module, x = layers(torch.nn).eval(), torch.randn(steps, batch, 24)
    shapes = {"input": ((1, 1, 24), x.shape, (500, 64, 24))}
    return module, x, camshaft.build(module, example_inputs=(x,), shapes=shapes, device="cuda", **options)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 2e-6), ("fp16", 3e-3), ("bf16", 2e-2)])
@pytest.mark.parametrize(
    "layers",
    [
        lambda nn: nn.LSTM(24, 200, num_layers=2, bidirectional=True),
        lambda nn: nn.GRU(24, 50, bidirectional=True),
        lambda nn: nn.RNN(24, 300, nonlinearity="relu"),
    ],
    ids=["lstm", "gru", "rnn"],
)
def test_it_matches_pytorch_at_any_size(torch, layers, precision, tolerance):
    module, _, engine = built(torch, layers, 20, 5, precision=precision, tune=False)
    assert precision == "bf16" or sum(layer.kind == "recurrent" for layer in engine.layers()) == module.num_layers
    for steps, batch in ((20, 5), (1, 1), (300, 37)):
        x = torch.randn(steps, batch, 24)
        with torch.no_grad():
            expected = torch.utils._pytree.tree_leaves(module(x))
        for actual, wanted in zip(engine.run({"input": x.numpy()}).values(), expected, strict=True):
            assert np.linalg.norm(actual - wanted.numpy()) <= tolerance * np.linalg.norm(wanted.numpy())


def test_contexts_that_each_fill_the_gpu_do_not_wait_for_each_other(torch):
    _, x, engine = built(torch, lambda nn: nn.LSTM(24, 640, bidirectional=True), 30, 48, precision="fp16")
    x, busy = x.cuda(), torch.randn(2048, 2048, device="cuda")
    name = engine.outputs[0].name
    expected = torch.from_dlpack(engine.run({"input": x})[name])
    torch.cuda.synchronize()

    def count_differences(priority):
        context, stream = engine.context(), torch.cuda.Stream(priority=priority)
        with torch.cuda.stream(stream):
            differing = torch.zeros((), dtype=torch.int64, device="cuda")
            for _ in range(250):
                busy @ busy
                differing += (torch.from_dlpack(context.run({"input": x}, stream=stream)[name]) != expected).any()
            return int(differing)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count_differences, [0, -1, 0, -1])) == [0] * 4
