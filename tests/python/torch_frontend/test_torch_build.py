"""`camshaft.build` of modules, exported programs and .pt2 files, and `as_module`."""

import collections
import inspect
import pickle
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional

import camshaft
from support import needs_gpu, python, refusal, relu
from torch_support import DEVICE, Function, assert_agree, engine_module, error_of


def small_network():
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1)
    network = nn.Sequential(*layers, nn.Flatten(), nn.Dropout(), nn.Linear(8, 4))
    network(torch.randn(4, 3, 8, 8))
    return network.eval()


def test_a_plan_runs_without_pytorch(tmp_path):
    network, x = small_network(), torch.randn(2, 3, 8, 8)
    engine = camshaft.build(network, example_inputs=(x,), tune=False)
    assert [each.name for each in (*engine.inputs, *engine.outputs)] == ["input", "output"]
    assert "0/convolution" in engine.layers()[0].sources + engine.layers()[1].sources
    engine.save(tmp_path / "model.plan")
    np.save(tmp_path / "x.npy", x.numpy())
    script = """import sys, numpy, camshaft
numpy.save("y.npy", camshaft.load("model.plan").run({"input": numpy.load("x.npy")})["output"])
assert "torch" not in sys.modules"""
    python("-c", script, cwd=tmp_path)
    assert error_of(torch.from_numpy(np.load(tmp_path / "y.npy")), network(x)) < 1e-5


def test_a_pt2_file_with_a_dynamic_batch_through_the_commands(tmp_path):
    network, x = small_network(), torch.randn(5, 3, 8, 8)
    program = torch.export.export(network, (x[:2].clone(),), dynamic_shapes=({0: Dim("batch", max=16)},))
    torch.export.save(program, tmp_path / "model.pt2")
    python("-m", "camshaft", "build", "model.pt2", "--no-tune", cwd=tmp_path)
    engine = camshaft.load(tmp_path / "model.plan")
    assert engine.profiles == [{"input": ((1, 3, 8, 8), (2, 3, 8, 8), (16, 3, 8, 8))}]
    assert_agree(camshaft.torch.as_module(engine), network, x)


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_text("version 1"), "not a .pt2 archive"),
        (lambda path: torch.save({"w": torch.ones(1)}, path), "not torch.save"),
    ],
)
def test_a_file_that_holds_no_program(tmp_path, write, words):
    write(tmp_path / "model.pt2")
    with refusal("model.pt2", words):
        camshaft.build(tmp_path / "model.pt2")


def test_options_apply():
    network, x = small_network(), torch.rand(4, 3, 8, 8)
    fast = engine_module(network, (x,), precision="int8", samples=[{"input": x}], tolerance=0.05)
    assert fast.engine.precision == "int8"
    assert_agree(fast, network, x, tolerance=0.05)

    shapes = {"input": ((1, 6, 8, 3), (2, 8, 8, 3), (4, 10, 8, 3))}
    fast = engine_module(network, (x,), shapes=shapes, input_layout="nhwc", pixels=camshaft.Pixels(1 / 255))
    pixels = torch.randint(256, (3, 10, 8, 3), dtype=torch.uint8)
    assert error_of(fast(pixels), network(pixels.permute(0, 3, 1, 2) / 255)) < 1e-5


Pair = collections.namedtuple("Pair", "low high")


class Nested(nn.Module):
    def forward(self, pair, table, scale=2, *, mask=None, extra=None):
        total = pair[0] + pair[1] * table["Weight"] * scale
        return {"total": total * mask, "more": [Pair(*total.aminmax()), None, 3], "same": pair[0], "top": total.topk(1)}


def test_nested_inputs_and_outputs_from_a_loaded_plan():
    a, b, c, mask = torch.randn(4, 3)
    engine = camshaft.build(Nested(), example_inputs={"pair": (a, b), "table": {"Weight": c}, "scale": 3, "mask": mask})
    assert [each.name for each in engine.inputs] == ["pair_0", "pair_1", "table_Weight", "mask"]
    fast = camshaft.torch.as_module(camshaft.load(engine.serialize()))
    for module in (fast, pickle.loads(pickle.dumps(fast))):
        actual, expected = (each([b, a], {"Weight": c}, 3, mask=mask, extra=None) for each in (module, Nested()))
        assert list(actual) == list(expected)
        assert actual["more"][1:] == [None, 3]
        ours, theirs = ((y["total"], y["more"][0].high, y["same"], y["top"].indices) for y in (actual, expected))
        assert error_of(ours, theirs) < 1e-6
    with refusal("scale=3", "given 4"):
        fast((a, b), {"Weight": c}, 4, mask=mask)
    with refusal('"scale" is missing'):
        fast((a, b), {"Weight": c}, mask=mask)
    with refusal('"table"', "Weight"):
        fast((a, b), {"weight": c}, 3, mask=mask)
    with refusal('without the argument "extra"'):
        fast((a, b), {"Weight": c}, 3, mask=mask, extra=a)


def test_any_engine_can_be_a_module():
    fast, x = camshaft.torch.as_module(camshaft.build(relu())), torch.randn(2, 3, requires_grad=True)
    first, second = fast(x), fast(x=-x)
    assert error_of((first, second), (x.relu(), (-x).relu())) == 0
    with refusal("float32", "float64"):
        fast(x.double())


def test_one_tensor_given_twice_as_an_example_is_two_inputs():
    x = torch.randn(3)
    assert_agree(engine_module(torch.sub, (x, x)), torch.sub, x, x.flip(0))


def test_an_engine_keeps_its_own_copy_of_tied_weights():
    network = nn.Sequential(nn.Embedding(64, 32), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 32)).eval()
    network[3].weight = network[1].weight
    ids = torch.tensor([[1, 63]])
    fast, expected = engine_module(network, (ids,)), network(ids)
    assert fast.engine.weight_bytes == sum(weight.nbytes for weight in network.parameters())
    for weight in network.parameters():
        weight.data.zero_()
    assert error_of(fast(ids), expected) < 1e-6
    assert max(layer.error for layer in camshaft.check(fast.engine, {"input": ids})) < 1e-5
    with refusal("out of range"):
        fast(torch.tensor([[1, -1]]))
        fast.check()


def edits(x, y):
    z = x * 2
    z[:, 1:3] += y[:, :2]
    z.t()[0].mul_(3)
    z.diagonal().zero_()
    z[z > 1] = 1
    y.view(-1)[::2].add_(z.sum())
    return z.unsqueeze_(0), y + 1


def test_edits_in_place_and_through_views():
    x, y = torch.randn(2, 4, 4)
    fast = engine_module(edits, (x, y))
    assert_agree(fast, edits, x, y)
    with refusal("must not share"):
        fast(x, x.t())


def test_dynamic_sizes_from_an_example_of_one():
    def function(x, y):
        z = functional.interpolate(functional.max_pool2d(x, 2), size=x.shape[2:], mode="bilinear")
        return (z + x).flatten(2)[:, :, 1:].mean(-1) * y / x.shape[2] ** 0.5

    shapes = {"args_0": ((1, 2, 4, 4), (1, 2, 8, 8), (4, 2, 20, 20)), "args_1": ((1, 2), (1, 2), (4, 2))}
    fast = engine_module(function, (torch.randn(1, 2, 8, 8), torch.randn(1, 2)), shapes=shapes)
    for batch, height, width in ((1, 4, 4), (3, 7, 20)):
        assert_agree(fast, function, torch.randn(batch, 2, height, width), torch.randn(batch, 2))
    with refusal("outside the range"):
        fast(torch.randn(5, 2, 8, 8), torch.randn(5, 2))


def test_derived_sizes():
    def function(x, y):
        return x.view(-1, 2).sum(1) + y[1:]

    half = Dim("half", max=10)
    sizes = {"args": ({0: 2 * half}, {0: half + 1})}
    fast = engine_module(
        torch.export.export(Function(function), (torch.randn(8), torch.randn(5)), dynamic_shapes=sizes)
    )
    assert_agree(fast, function, torch.randn(12), torch.randn(7))
    with refusal("must have the size"):
        fast(torch.randn(12), torch.randn(6))
    with refusal("must have the size"):
        fast(torch.randn(13), torch.randn(7))


def test_a_path_that_depends_on_a_size_holds_only_where_it_was_traced(tmp_path):
    def function(x):
        return x + 1 if x.shape[0] % 3 == 0 else x - 1

    program = torch.export.export(Function(function), (torch.randn(6),), dynamic_shapes={"args": ({0: Dim.AUTO},)})
    torch.export.save(program, tmp_path / "model.pt2")
    fast = engine_module(tmp_path / "model.pt2")
    assert_agree(fast, function, torch.randn(9))
    with refusal("traced for", "% 3"):
        fast(torch.randn(7))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x * 2 if x.shape[0] == 1 else x, "another path"),
        (lambda x: x * 2 if x.shape[0] > 5 else x, "cannot be from 1 to 8"),
        (lambda x: x.view(4, 3), "does not take all of the shapes"),
    ],
)
def test_shapes_that_the_trace_does_not_cover_are_refused(function, words):
    with refusal(words):
        engine_module(function, (torch.randn(4, 3),), shapes={"args_0": ((1, 3), (4, 3), (8, 3))})


def test_squeeze_never_drops_a_dynamic_axis_silently():
    fast = engine_module(torch.squeeze, (torch.randn(4, 1, 3),), shapes={"args_0": ((1, 1, 3), (4, 1, 3), (8, 1, 3))})
    assert_agree(fast, torch.squeeze, torch.randn(2, 1, 3))
    with refusal("squeeze would drop axis 0"):
        fast(torch.randn(1, 1, 3))


def test_sizes_that_depend_on_data():
    def function(x, counts):
        length = counts[0].item()
        torch._check(length >= 0)
        torch._check(length <= 4)
        return x[x > 0].exp(), x.narrow(0, 0, length), x.repeat_interleave(counts, 0), length + 1

    fast = engine_module(function, (torch.randn(4, 3), torch.tensor([2, 0, 1, 3])))
    for counts in ([1, 2, 0, 0], [4, 1, 1, 1]):
        assert_agree(fast, function, torch.randn(4, 3), torch.tensor(counts))
    with refusal("<= 4"):
        fast(torch.randn(4, 3), torch.tensor([5, 1, 1, 1]))


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x):
        y = torch.cond(x.sum() > 0, lambda x: self.linear(x) * x.shape[0], lambda x: x.cos(), (x,))
        return torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * 2 + x), (torch.tensor(0), y))


def test_branches_and_loops():
    module = Branches()
    fast = engine_module(module, (torch.rand(2, 3),), shapes={"x": ((2, 3), (2, 3), (8, 3))})
    for x in (torch.rand(5, 3), -torch.rand(2, 3)):
        y = module.linear(x) * len(x) if x.sum() > 0 else x.cos()
        assert error_of(fast(x), (torch.tensor(3), 8 * y + 7 * x)) < 1e-6


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True),
        lambda: nn.GRU(3, 4, bias=False),
        lambda: nn.RNN(3, 4, nonlinearity="relu", bidirectional=True),
    ],
)
def test_recurrent_layers_take_any_length(make):
    layer = make().eval()
    fast = engine_module(layer, (torch.randn(2, 5, 3),), shapes={"input": ((1, 1, 3), (2, 5, 3), (9, 9, 3))})
    assert_agree(fast, layer, torch.randn(7, 9, 3))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 3e-3), (torch.bfloat16, 3e-2)])
def test_sixteen_bit_modules(dtype, tolerance):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    network = nn.Sequential(layer, nn.RMSNorm(16), Function(lambda x: x / 64 * 70_000 / 70_000)).eval().to(dtype)
    x = torch.randn(2, 5, 16, dtype=dtype)
    assert_agree(engine_module(network, (x,)), network, x, tolerance=tolerance)


def test_layers_stay_whole():
    layer = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)
    network = nn.Sequential(layer, nn.RMSNorm(16), nn.SiLU(), nn.InstanceNorm1d(5, affine=True), nn.GroupNorm(1, 5))
    x = torch.randn(2, 5, 16)
    fast = engine_module(
        network.eval(), (x,), disabled_passes=[name for name in camshaft.pass_names() if "recogni" in name]
    )
    text = fast.engine.graph_text()
    assert [text.count(f"= {op}") for op in ("attention", "norm", "gelu", "silu", "reduce")] == [1, 5, 1, 1, 0]
    assert_agree(fast, network, x)


def test_complex_numbers_inside_a_model():
    def function(x, angle):
        turned = torch.view_as_complex(x.view(2, 4, 2)) * torch.polar(torch.ones_like(angle), angle)
        return torch.view_as_real(turned), torch.fft.irfft(torch.fft.rfft(x) * 2), torch.fft.fft2(x).abs()

    x, angle = torch.randn(2, 8), torch.randn(4)
    assert_agree(engine_module(function, (x, angle)), function, x, angle)


def test_torchvision_operators():
    from torchvision import ops

    def function(image, boxes, scores, offset, weight, mask):
        kept = ops.nms(boxes, scores, 0.3)
        regions = [ops.roi_align(image, [boxes[kept]], (2, 3), 0.5, *settings) for settings in ((2, True), (-1, False))]
        return kept, regions, ops.deform_conv2d(image, offset, weight, padding=1, mask=mask)

    def inputs():
        corners = torch.rand(12, 2) * 8
        boxes = torch.cat([corners, corners + torch.rand(12, 2) * 9 - 1], 1)
        others = torch.randn(1, 18, 8, 8), torch.randn(6, 2, 3, 3), torch.rand(1, 9, 8, 8)
        return torch.randn(1, 4, 8, 8), boxes, torch.rand(12), *others

    assert_agree(engine_module(function, inputs()), function, *inputs())


def test_one_error_lists_each_unsupported_operator_once_with_its_line():
    class Model(nn.Module):
        def forward(self, x):
            y = torch.lgamma(x) + torch.lgamma(x + 1)
            return torch.linalg.eigvalsh(y.relu())

    with pytest.raises(camshaft.Error) as caught:
        engine_module(Model(), (torch.rand(3, 3),))
    first, second = (line for line in str(caught.value).splitlines() if "aten::" in line)
    line = inspect.getsourcelines(Model.forward)[1]
    assert all(part in first for part in ("aten::lgamma", "2 uses", f"{__file__}:{line + 1}: y = torch.lgamma(x)"))
    assert all(part in second for part in ("eigh", f"{__file__}:{line + 2}"))


@pytest.mark.parametrize("make", [nn.Dropout, lambda: nn.BatchNorm1d(3), lambda: Function(functional.dropout)])
def test_training_mode_is_refused(make):
    x = torch.randn(2, 3)
    with refusal("eval()"):
        engine_module(make(), (x,))
    with refusal("eval()"):
        engine_module(torch.export.export(make(), (x,)))


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        return x + self.calls.add_(1)


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (nn.ReLU(), {}, "needs example_inputs"),
        (nn.ReLU(), {"example_inputs": 3}, "must be a tuple"),
        (nn.ReLU(), {"example_inputs": {"x": torch.ones(1)}}, "does not fit ReLU.forward"),
        (nn.ReLU(), {"example_inputs": (torch.ones(1),), "shapes": {"x": (1,)}}, "its inputs are: input"),
        (nn.ReLU(), {"example_inputs": (np.ones(1),)}, "ReLU"),
        (nn.Linear(1, 1, device="meta"), {"example_inputs": (torch.ones(1, device="meta"),)}, "Load the weights"),
        (Function(lambda x: x if x.sum() > 0 else -x), {"example_inputs": (torch.ones(1),)}, "torch.compile"),
        (Counter(), {"example_inputs": (torch.ones(1),)}, 'changes its own "calls"'),
        (relu(), {"example_inputs": (torch.ones(1),)}, "is for a PyTorch or Keras model"),
    ],
)
def test_mistakes_are_named(model, options, words):
    with refusal(words):
        camshaft.build(model, **options)


def test_threads_share_a_module():
    fast, errors = engine_module(torch.exp, (torch.ones(50_000),)), []

    def work(x):
        errors.extend(error_of(fast(x), x.exp()) for _ in range(10))

    threads = [threading.Thread(target=work, args=(x,)) for x in torch.randn(3, 50_000)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(errors) == 30
    assert max(errors) < 1e-6


@needs_gpu
def test_a_module_on_the_gpu_runs_on_the_current_stream_and_in_a_graph():
    network = nn.Sequential(small_network(), nn.RMSNorm(4)).to(DEVICE, torch.half, memory_format=torch.channels_last)
    x = torch.randn(2, 3, 8, 8, device=DEVICE, dtype=torch.half)
    fast = engine_module(network, (x,), shapes={"input": ((1, 3, 8, 8), (2, 3, 8, 8), (4, 3, 8, 8))})
    assert fast(x).device == x.device
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        fast(x)
        torch.cuda._sleep(50_000_000)
        x.neg_()
        y = fast(x)
    stream.synchronize()
    assert error_of(y, network(x)) < 1e-2
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = fast(x)
    x.normal_()
    graph.replay()
    assert error_of(y, network(x)) < 1e-2
