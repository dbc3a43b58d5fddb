"""On an idle GPU, `torch.compile` starts the engine before Dynamo's guards have passed. No call may notice."""

import pytest
import torch
from torch import nn

import camshaft
from camshaft.torch._runner import Trial
from support import needs_gpu
from torch_support import DEVICE, Compiled, error_of

pytestmark = needs_gpu


@pytest.fixture(autouse=True)
def outcomes(monkeypatch):
    """What became of each early run."""
    seen = []
    for name in ("accept", "discard"):
        method = getattr(Trial, name)
        monkeypatch.setattr(Trial, name, lambda trial, name=name, method=method: seen.append(name) or method(trial))
    with torch.no_grad():
        yield seen


def agree(fast, model, *args, calls=1, **kwargs):
    for _ in range(calls):
        torch.cuda.synchronize()
        assert error_of(fast(*args, **kwargs), model(*args, **kwargs)) < 1e-5


class Scaled(nn.Module):
    def __init__(self, rows=5):
        super().__init__()
        self.table = nn.Embedding(rows, 4, device=DEVICE)

    def forward(self, tokens, negates=False):
        return -self.table(tokens) if negates else self.table(tokens)


def tokens(*values):
    return torch.tensor(values, device=DEVICE)


def test_results_follow_the_inputs_and_the_weights(outcomes):
    net, x = Scaled(), tokens(1, 2)
    fast = Compiled(net)
    agree(fast, net, x, calls=3)
    agree(fast, net, x.add_(1))
    agree(fast, net, tokens(0, 4))
    assert outcomes == ["accept"] * 4
    net.table.weight.data.add_(1)
    agree(fast, net, x, calls=12)
    assert outcomes[4] == "discard"
    assert outcomes[-1] == "accept"


@pytest.mark.parametrize("skips_guards", [False, True])
def test_a_run_for_another_graph_is_never_used(outcomes, skips_guards):
    net, x = Scaled(), tokens(1, 2)
    fast = Compiled(net)
    agree(fast, net, x, calls=2)
    agree(fast, net, x, negates=True)
    with torch.compiler.set_stance(skip_guard_eval_unsafe=skips_guards):
        agree(fast, net, x.add_(1))
    assert "discard" in outcomes


def test_wrong_guesses_become_rare(outcomes):
    nets, x = [Scaled(), Scaled()], tokens(1, 2)
    fast = Compiled(lambda net, x: net(x))
    for net in nets * 50:
        agree(lambda x, net=net: fast(net, x), net, x)
    assert 1 <= outcomes.count("discard") <= 5


def test_only_the_faults_of_real_calls_are_raised():
    small, large = Scaled(5), Scaled(9)
    fast = Compiled(lambda net, x: net(x), dynamic=False)
    for net, x in ((small, tokens(1, 2)), (large, tokens(7, 8)), (small, tokens(1, 2))):
        agree(lambda x, net=net: fast(net, x), net, x, calls=12)
    fast(small, tokens(7, 8))
    torch.cuda.synchronize()
    with pytest.raises(camshaft.Error, match="index"):
        fast(small, tokens(1, 2))
    agree(lambda x: fast(small, x), small, tokens(1, 2))


def test_streams_and_captures(outcomes):
    net, x = Scaled(), tokens(1, 2)
    fast = Compiled(net)
    agree(fast, net, x, calls=2)
    with torch.cuda.stream(torch.cuda.Stream()):
        agree(fast, net, x, calls=3)
        torch.cuda._sleep(50_000_000)
        assert error_of(fast(x.add_(1)), net(x)) == 0
    assert outcomes == ["accept"] * 3
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = fast(x)
    x.add_(1)
    graph.replay()
    assert error_of(y, net(x)) == 0
