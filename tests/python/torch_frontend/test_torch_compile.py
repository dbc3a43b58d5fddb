"""`torch.compile(backend="camshaft")`. Tensors are on the GPU if there is one."""

import copy
import tomllib

import numpy as np
import pytest
import torch
from torch import nn

import camshaft.torch
from support import ROOT
from torch_support import DEVICE, Compiled, assert_agree, error_of


@pytest.fixture(autouse=True)
def _device():
    with torch.device(DEVICE):
        yield


def network():
    return nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.GELU(), nn.Linear(16, 8)).eval()


def test_the_entry_point_names_the_back_end():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["entry-points"]["torch_dynamo_backends"] == {"camshaft": "camshaft.torch:backend"}
    assert callable(camshaft.torch.backend)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_transformer_is_one_engine(mode):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    fast, x, hidden = Compiled(layer), torch.randn(2, 5, 16), torch.arange(5) >= torch.tensor([[5], [3]])
    with mode():
        x = x.clone()  # Dynamo tells tensors made in inference mode from others.
        first, second = fast(x, src_key_padding_mask=hidden), fast(-x, src_key_padding_mask=hidden)
        assert error_of((first, second), tuple(layer(each, src_key_padding_mask=hidden) for each in (x, -x))) < 1e-5
    assert (fast.engines, fast.warnings) == (1, [])


def test_what_is_lacking_stays_in_pytorch_between_few_engines():
    weight = nn.Parameter(torch.randn(4, 4))

    def function(x):
        a = torch.lgamma(x.abs() + 1).sin()
        b = torch.lgamma(x.exp()).cos()
        return (a + b + x.tanh()) @ (weight.T * 2)

    fast = Compiled(function)
    assert_agree(fast, function, torch.randn(3, 4))
    assert fast.engines == 2
    (warning,) = fast.warnings
    assert all(part in warning for part in ("aten::lgamma", "no converter", "2 uses", __file__))


def test_graph_breaks_and_sizes_that_depend_on_data():
    def function(x):
        y = x.exp()
        y = y * 2 if y.sum() > 0 else y
        return y[y > 2].sqrt() + y.max().item()

    for settings in ({}, {"capture_scalar_outputs": True, "capture_dynamic_output_shape_ops": True}):
        torch.compiler.reset()
        with torch._dynamo.config.patch(settings):
            fast = Compiled(function)
            assert_agree(fast, function, torch.randn(20))
            assert_agree(fast, function, torch.randn(20))
            assert fast.engines >= 2


def test_new_shapes_do_not_rebuild_without_end():
    conv = nn.Conv2d(2, 4, 3, stride=2)

    def function(x, shift, scale):
        y = conv(x)
        return torch.lgamma(y.abs().flatten(2) + 1).view(y.shape).mean(1) * y.shape[2] * scale + shift

    fast = Compiled(function)
    for step in range(8):
        assert_agree(fast, function, torch.randn(2 + step, 2, 9 + step, 20 - step), 3 - 2 * step, 1.5 + step)
    assert fast.engines == 4
    assert sum("lgamma" in warning for warning in fast.warnings) == 2


EDITS = {
    "in place": lambda net: net[0].weight.mul_(2),
    "through data": lambda net: net[0].weight.data.add_(1),
    "one element": lambda net: net[3].weight.data[2, 5].neg_(),
    "new data": lambda net: setattr(net[0].weight, "data", torch.randn(16, 8)),
    "new parameter": lambda net: setattr(net[3], "bias", nn.Parameter(torch.randn(8))),
    "state dict": lambda net: net.load_state_dict(network().state_dict()),
    "buffer": lambda net: net[1].running_mean.data.add_(1),
    "swapped": lambda net: swap(net[0].bias, net[1].weight),
}


def swap(a, b):
    a.data, b.data = b.data, a.data


@pytest.mark.parametrize("edit", EDITS)
def test_changed_weights_are_noticed_by_every_graph(edit):
    net, x = network(), torch.randn(4, 8)
    first, second = Compiled(net), Compiled(lambda x: net(x) + 1)
    with torch.no_grad():
        for _ in range(2):
            first(x), second(x)
        before = net(x)
        EDITS[edit](net)
        actual = first(x), second(x)
        assert error_of(actual, (net(x), net(x) + 1)) < 1e-5
        assert error_of(actual[0], before) > 1e-3


VIEWS = {
    "moved along": lambda weight: weight.as_strided(weight.shape, weight.stride(), 4),
    "transposed": lambda weight: weight.transpose(0, -1),
    "negated": torch._neg_view,
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("shape", [(2, 2), (2, 1, 1, 1, 1, 2)])
def test_a_weight_that_becomes_another_view_of_its_memory_is_noticed(view, shape):
    net, x = nn.Module(), torch.randn(2)
    net.weight = nn.Parameter(torch.randn(8)[:4].view(shape))
    fast = Compiled(lambda x: x * net.weight)
    for _ in range(3):
        assert_agree(fast, lambda x: x * net.weight, x)
    net.weight.data = VIEWS[view](net.weight.data)
    assert_agree(fast, lambda x: x * net.weight, x)


def test_weights_that_change_their_type_or_shape_are_traced_again_or_refused():
    net, tokens = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 4), nn.Linear(4, 5)), torch.tensor([1, 4])
    fast = Compiled(net)

    def widen():
        net[2].weight.data, net[2].bias.data = torch.randn(7, 4), torch.randn(7)

    for change in (net.eval, net.double, net.float, widen):
        change()
        for _ in range(3):
            assert_agree(fast, net, tokens)
    net[1].bias.data = torch.randn(1)
    with torch.no_grad(), pytest.raises(camshaft.Error, match=r"\(4,\).* is now .*\(1,\).*reset"):
        fast(tokens)


def test_reading_the_weights_builds_nothing():
    net, x = network(), torch.randn(4, 8)
    fast = Compiled(net)
    for read in (lambda: None, net[0].weight.data_ptr, lambda: copy.deepcopy(net), lambda: net[0].weight.data.mul_(1)):
        read()
        assert_agree(fast, net, x)
    assert fast.engines == 1


def test_weights_that_numpy_shares_are_compared_on_each_call():
    array = np.ones((2, 2), np.float32)
    with torch.device("cpu"):
        net, x = nn.Linear(2, 2), torch.ones(1, 2)
    net.weight = nn.Parameter(torch.from_numpy(array))
    bias, fast = net.bias.detach().numpy(), Compiled(net)
    for edited in (array, bias, array):
        edited += 1
        assert_agree(fast, net, x)


def test_weights_in_a_mapped_file_are_watched_without_being_read(tmp_path, monkeypatch):
    with torch.device("cpu"):
        net, x = network(), torch.randn(4, 8)
    torch.save(net.state_dict(), tmp_path / "weights.pt")
    net.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=True), assign=True)
    fast = Compiled(net)
    with torch.inference_mode():
        first = fast(x)
        with monkeypatch.context() as patch:
            patch.delattr("camshaft.torch._compile.weights._digest")
            assert error_of(fast(x), first) == 0
        net[0].weight.data.add_(1)
        assert error_of(fast(x), net(x)) < 1e-5
    assert fast.engines == 2


def test_weights_that_keep_changing_do_not_rebuild_without_end():
    net, x = network(), torch.randn(4, 8)
    fast = Compiled(net)
    for _ in range(40):
        net[0].bias.data.add_(0.1)
        assert_agree(fast, net, x)
    assert fast.engines <= 6


def test_modules_of_one_class_keep_their_own_weights():
    blocks, x = [network() for _ in range(4)], torch.randn(4, 8)
    fast = Compiled(lambda block, x: block(x))
    for block in blocks * 2:
        assert_agree(lambda x, block=block: fast(block, x), block, x)
    assert fast.engines == 4


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4, 3))
        self.norm = nn.BatchNorm1d(3)
        self.last = torch.zeros(4, 3)

    def forward(self, x):
        self.total[1:] += x[1:]
        x[0].mul_(2)
        self.last = self.last + self.norm(x)
        return self.total + self.last


def test_edits_to_inputs_and_buffers_are_written_back():
    ours, theirs = Stateful(), Stateful()
    fast = Compiled(ours)
    for _ in range(5):
        assert_agree(fast, theirs, torch.randn(4, 3))
    assert error_of(ours.state_dict(), theirs.state_dict()) < 1e-5
    assert 1 <= fast.engines <= 2


def test_results_keep_their_aliases_and_strides():
    def function(x, image):
        y = x.exp()
        return y, y[1].view(2, 2), x.t(), (image + 1).relu(), (y + 1).t()

    x, image = torch.randn(3, 4), torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    actual, expected = Compiled(function)(x, image), function(x, image)
    for results in (actual, expected):
        results[1].zero_()
    x.add_(1)
    assert error_of(actual, expected) < 1e-6
    assert [each.stride() for each in actual] == [each.stride() for each in expected]


def test_a_call_that_needs_gradients_runs_in_pytorch():
    net, x = network(), torch.randn(4, 8)
    fast = Compiled(net)
    gradients = [torch.autograd.grad(each(x).square().sum(), list(net.parameters())) for each in (fast, net)]
    assert error_of(*gradients) < 1e-6
    assert fast.engines == 0
    assert "needs gradients" in fast.warnings[0]
    assert_agree(fast, net, x)
    assert fast.engines == 1


def test_random_numbers_are_those_of_pytorch():
    def function(x):
        late = torch.bernoulli(x.sigmoid())
        return nn.functional.dropout(x.sin()) + late * torch.randn(5, 5, device=x.device)

    x, results = torch.randn(5, 5), []
    for each in (Compiled(function), function):
        torch.manual_seed(1)
        results.append(each(x))
    assert error_of(*results) < 1e-6


def test_autocast():
    net, x = network(), torch.randn(4, 8)
    fast = Compiled(net)
    with torch.autocast(x.device.type, torch.bfloat16):
        assert_agree(fast, net, x, tolerance=3e-2)
    assert (fast.engines, fast.warnings) == (1, [])


def test_options_are_those_of_build():
    net, x = network(), torch.randn(64, 8)
    with torch.no_grad():
        for options, least, most in (
            ({"precision": "fp16"}, 1e-5, 3e-3),
            ({"precision": "int8", "samples": [x]}, 1e-3, 0.1),
        ):
            fast = Compiled(lambda x: net(x), options)
            assert least < error_of(fast(x), net(x)) < most


@pytest.mark.parametrize(
    ("options", "words"),
    [({"precison": "fp16"}, 'no option "precison"'), ({"precision": "fp17"}, "fp17"), ({"shapes": {}}, "mark_dynamic")],
)
def test_a_bad_option_is_an_error(options, words):
    with pytest.raises(Exception, match=words):
        Compiled(torch.nn.ReLU(), options)(torch.ones(1))
