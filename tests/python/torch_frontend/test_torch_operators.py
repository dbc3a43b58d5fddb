"""Each converter against PyTorch, on PyTorch's own OpInfo samples."""

import pytest
import torch

import camshaft
import operator_samples
from support import ROOT, python
from torch_support import engine_module


def check(verdicts):
    assert [line for verdict in verdicts.values() for line in verdict.wrong] == []


def test_core_operators():
    verdicts = operator_samples.judge([torch.float32, torch.int64], samples_each=3, calls_each=3)
    check(verdicts)
    core = operator_samples.core_operators()
    assert sum(verdicts[name].passed > 0 for name in core) >= 0.95 * len(core)


@pytest.mark.full
@pytest.mark.parametrize("dtype", [*operator_samples.HALF_TYPES, torch.float64, torch.uint8], ids=str)
def test_other_types(dtype):
    check(operator_samples.judge([dtype], samples_each=10, calls_each=10))


@pytest.mark.full
def test_the_documented_table():
    """The script fails on any wrong result."""
    python(ROOT / "scripts/torch_operator_table.py", "--check")


def test_random_numbers_have_their_distributions_and_change_each_run():
    def draw(x):
        dropped = torch.ops.aten.native_dropout(x + 1, 0.25, None)[0]
        return torch.rand(x.shape), torch.randn(x.shape), torch.randperm(len(x)), dropped, torch.rand_like(x).half()

    zeros = torch.zeros(20_000)
    fast = engine_module(draw, (zeros,))
    uniform, normal, order, dropped, other = (each.cpu() for each in fast(zeros))
    assert 0 <= uniform.min() < uniform.max() < 1
    assert (uniform.mean(), uniform.var()) == pytest.approx((1 / 2, 1 / 12), abs=0.02)
    assert (normal.mean(), normal.var()) == pytest.approx((0, 1), abs=0.07)
    assert order.sort().values.tolist() == list(range(len(zeros))) != order.tolist()
    assert dropped.unique().tolist() == pytest.approx([0, 4 / 3])
    assert dropped.mean() == pytest.approx(1, abs=0.03)
    assert not torch.allclose(uniform, other.float(), atol=0.1)
    assert not torch.equal(uniform, fast(zeros)[0].cpu())


@pytest.mark.parametrize(("function", "base", "most"), [(torch.log2, 2, 127), (torch.log10, 10, 38)])
def test_the_logarithm_of_a_power_of_its_base_is_whole(function, base, most):
    class Logarithm(torch.nn.Module):
        def forward(self, x):
            return function(x)

    exponents = torch.arange(1 - most, most + 1, dtype=torch.float64)
    x = (base**exponents).float()
    y = camshaft.build(Logarithm(), example_inputs=(x,)).run({"x": x.numpy()})
    assert next(iter(y.values())).tolist() == exponents.tolist()
