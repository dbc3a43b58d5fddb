"""PyTorch's GPU tensors in and out, streams, and graph capture."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest

import camshaft
from support import gated_conv, lookup, needs_gpu, non_zero, parse, random, refusal, relu

pytestmark = needs_gpu
# Long enough that the host runs far ahead of the GPU.
DELAY_CYCLES = 50_000_000


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def engine():
    return camshaft.build(relu(), device="cuda")


def late(torch, value):
    """A tensor that the current stream fills only after a delay."""
    x = torch.zeros(4, 3, device="cuda")
    torch.cuda.synchronize()
    torch.cuda._sleep(DELAY_CYCLES)
    return x.fill_(value)


def test_device_arrays_in_give_device_arrays_that_are_the_caller_s(torch):
    engine = camshaft.build(relu(), device="cuda")
    x = torch.randn(5, 3, device="cuda")
    first = engine.run({"x": x})["y"]
    assert (type(first), first.shape, first.dtype, first.device) == (camshaft.DeviceArray, (5, 3), "float32", "cuda:0")
    assert torch.from_dlpack(first).data_ptr() == first.data_ptr()
    again, second = (torch.from_dlpack(engine.run({"x": source})["y"]) for source in (first, -x))
    first = torch.from_dlpack(first)
    del engine
    gc.collect()
    assert torch.equal(first, x.relu())
    assert torch.equal(again, x.relu())
    assert torch.equal(second, (-x).relu())


def test_any_strides_and_offset(torch, engine):
    wide = torch.randn(9, 9, device="cuda")
    for x in (wide[:3].T, wide[::2, 1::3], wide[0, :3].expand(4, 3), wide.flatten()[1:13].view(4, 3), wide[:0, :3]):
        assert torch.equal(torch.from_dlpack(engine.run({"x": x})["y"]), x.relu())


def test_host_and_device_inputs_mix(torch):
    engine = camshaft.build(parse("(bfloat16[3] a, bfloat16[3] b) => (bfloat16[3] y) { y = Add(a, b) }"), device="cuda")
    a = torch.tensor([1, 2, 3], dtype=torch.bfloat16)
    assert torch.from_dlpack(engine.run({"a": a, "b": a.cuda()})["y"]).tolist() == [2, 4, 6]


def test_a_run_waits_for_the_stream_that_makes_its_input(torch, engine):
    engine.run({"x": late(torch, 0)})
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            assert torch.from_dlpack(engine.run({"x": late(torch, 7)})["y"]).eq(7).all()


def test_a_run_on_a_stream_only_enqueues(torch, engine):
    context, stream, y = engine.context(), torch.cuda.Stream(), torch.zeros(4, 3, device="cuda")
    for value in (1, 2, 3):
        with torch.cuda.stream(stream):
            context.run({"x": late(torch, value)}, outputs={"y": y}, stream=stream.cuda_stream)
        pending = not stream.query()
        context.check()
        assert y.eq(value).all()
    assert pending


def test_an_enqueued_result_is_ready_for_any_stream_that_takes_it(torch, engine):
    context, stream = engine.context(), torch.cuda.Stream()
    for value, taker in enumerate((stream, stream, torch.cuda.Stream(), torch.cuda.default_stream()), 1):
        with torch.cuda.stream(stream):
            y = context.run({"x": late(torch, value)}, stream=stream)["y"]
        with torch.cuda.stream(taker):
            assert torch.from_dlpack(y).eq(value).all()


def test_a_dropped_result_is_not_reused_while_it_is_being_read(torch, engine):
    x = torch.ones(4, 3, device="cuda")
    other, stream, context = x * 2, torch.cuda.Stream(), engine.context()
    y = torch.from_dlpack(engine.run({"x": x})["y"])
    context.run({"x": x}, stream=0)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(DELAY_CYCLES)
        kept = y + 0
    del y
    engine.run({"x": other})
    torch.cuda.synchronize()
    assert kept.eq(1).all()


def test_a_run_can_be_captured(torch):
    engine = camshaft.build(gated_conv(), device="cuda")
    context, graph = engine.context(), torch.cuda.CUDAGraph()
    x, y = torch.zeros(2, 3, 16, 16, device="cuda"), torch.zeros(2, 8, 16, 16, device="cuda")
    context.run({"x": x}, outputs={"y": y})
    with torch.cuda.graph(graph):
        context.run({"x": x}, outputs={"y": y}, stream=torch.cuda.current_stream())
    for seed in range(3):
        source = random(2, 3, 16, 16, seed=seed)
        x.copy_(torch.from_numpy(source))
        graph.replay()
        assert torch.equal(y.cpu(), torch.from_numpy(engine.run({"x": source})["y"]))


def test_a_bad_index_is_raised_at_once_or_at_the_check(torch):
    context = camshaft.build(lookup(), device="cuda").context()
    bad, good = torch.tensor([0, 5], device="cuda"), torch.tensor([0, -1], device="cuda")
    with refusal("pick", "5"):
        context.run({"i": bad})
    context.run({"i": bad}, stream=torch.cuda.current_stream())
    with refusal("pick", "5"):
        context.check()
    assert torch.from_dlpack(context.run({"i": good})["y"]).tolist() == [[1, 2], [5, 6]]


def test_a_size_that_depends_on_data(torch):
    context = camshaft.build(non_zero(), device="cuda").context()
    x = torch.tensor([0.0, 1, 0, 2], device="cuda")
    buffer = torch.zeros(4, dtype=torch.int64, device="cuda")
    for options in ({}, {"stream": torch.cuda.Stream()}, {"outputs": {"y": buffer}}):
        assert torch.from_dlpack(context.run({"x": x}, **options)["y"]).tolist() == [[1, 3]]


def test_threads_share_an_engine(torch, engine):
    def work(seed):
        arrays = [torch.randn(1 + (seed + i) % 7, 3, device="cuda") for i in range(50)]
        return all(torch.equal(torch.from_dlpack(engine.run({"x": x})["y"]), x.relu()) for x in arrays)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


def test_what_cannot_be_shared_is_refused(torch, engine):
    x = torch.ones(1, 3, device="cuda")
    with refusal('"x"', "cuda:0", "host"):
        camshaft.build(relu(), device="cpu").run({"x": x})
    with refusal('"x"', "detach"):
        engine.run({"x": x.requires_grad_()})


def test_large_host_arrays_arrive_whole(engine):
    """They pass through a ring of pinned buffers, which these sizes go round unevenly."""
    for rows in (30_000, 3_000_001, 100_003, 5_000_000):
        x = random(rows, 3, seed=rows)
        assert (engine.run({"x": x})["y"] == x.clip(0)).all()


def test_large_strided_host_arrays_arrive_whole(engine):
    x = random(3, 400_001).T
    for view in (x, x[::-3], x[:, ::-1]):
        assert (engine.run({"x": view})["y"] == view.clip(0)).all()


def test_a_host_result_whose_size_depends_on_data_is_reused_too():
    context, x = camshaft.build(non_zero(), device="cuda", tune=False).context(), random(200_000)
    address = context.run({"x": x})["y"].ctypes.data
    x[:1000] = 0
    y = context.run({"x": x})["y"]
    assert y.ctypes.data == address
    assert y.tolist() == [x.nonzero()[0].tolist()]


def test_a_host_result_is_reused_only_once_it_has_been_dropped(engine):
    context, x = engine.context(), random(200_000, 3)
    kept, dropped = (context.run({"x": source})["y"] for source in (x, -x))
    address = dropped.ctypes.data
    del dropped
    assert context.run({"x": 2 * x})["y"].ctypes.data == address
    del context
    assert (kept == x.clip(0)).all()
