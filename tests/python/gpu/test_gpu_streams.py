"""Runs on a stream only enqueue, and report an overflow later."""

import pytest

import camshaft
from support import needs_gpu, parse, random, refusal, relu

pytestmark = needs_gpu
# Long enough that the host runs far ahead of the GPU.
DELAY_CYCLES = 500_000_000


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def classifier():
    text = "(float[N, 32] x, uint8[3] tag) => (int64[N, 1] y, uint8[3] z)"
    body = "[project] h = MatMul(x, w)  y = ArgMax<axis = 1>(h)  z = Identity(tag)"
    return camshaft.build(parse(f"{text} {{ {body} }}", w=abs(random(32, 32)) / 1000), precision="fp16", tune=False)


def inputs_with(torch, value, rows=4):
    x = torch.from_numpy(random(rows, 32))
    x[-1, 3] = value
    return {"x": x.cuda(), "tag": torch.arange(3, dtype=torch.uint8).cuda()}


def test_an_overflow_is_raised_once_at_the_check_though_the_input_has_changed(torch, classifier):
    context, stream = classifier.context(), torch.cuda.current_stream()
    for rows in (4, 4, 50_000):
        bad, larger = inputs_with(torch, 250_000, rows), inputs_with(torch, 1, 3 * rows)
        context.run(bad, stream=stream)
        bad["x"].zero_()
        with refusal('input "x" reaches 250000', "project"):
            context.run(larger, stream=stream)
            context.check()
        context.run(larger, stream=stream)
        context.check()


def test_the_caller_s_nan_on_a_stream_is_no_error(torch, classifier):
    context = classifier.context()
    for _ in range(3):
        result = context.run(inputs_with(torch, float("nan")), stream=torch.cuda.current_stream())
        context.check()
        assert torch.from_dlpack(result["z"]).tolist() == [0, 1, 2]


def test_an_overflow_in_a_captured_run_is_raised_at_the_check(torch, classifier):
    context, graph, inputs = classifier.context(), torch.cuda.CUDAGraph(), inputs_with(torch, 1)
    outputs = {"y": torch.zeros(4, 1, dtype=torch.int64).cuda(), "z": torch.zeros(3, dtype=torch.uint8).cuda()}
    context.run(inputs, outputs=outputs)
    with torch.cuda.graph(graph):
        context.run(inputs, outputs=outputs, stream=torch.cuda.current_stream())
    for _ in range(2):
        inputs["x"][0, 0] = 1
        graph.replay()
        torch.cuda.synchronize()
        context.check()
        inputs["x"][0, 0] = 250_000
        graph.replay()
        torch.cuda.synchronize()
        with refusal('input "x"'):
            context.check()


@pytest.mark.parametrize("rows", [[4] * 6, [4, 4000, 40_000, 400_000]])
def test_runs_without_output_buffers_only_enqueue(torch, classifier, rows):
    context, stream = classifier.context(), torch.cuda.Stream()
    batches = [inputs_with(torch, 1, count) for count in rows]
    result = context.run(batches[0])
    with torch.cuda.stream(stream):
        torch.cuda._sleep(DELAY_CYCLES)
        delay = stream.record_event()
        for batch in batches:
            result = context.run(batch, stream=stream)
            torch.from_dlpack(result["y"])
        assert not delay.query()
        assert torch.equal(torch.from_dlpack(result["y"]), torch.from_dlpack(classifier.run(batches[-1])["y"]))


def test_a_result_is_reused_only_after_the_work_that_reads_it(torch):
    context, ours, other = camshaft.build(relu()).context(), torch.cuda.Stream(), torch.cuda.Stream()
    ones, twos = torch.ones(4, 3, device="cuda"), torch.full((4, 3), 2.0, device="cuda")
    torch.cuda.synchronize()
    for reader in (ours, other):
        result = context.run({"x": ones}, stream=ours)["y"]
        with torch.cuda.stream(reader):
            taken = torch.from_dlpack(result)
            torch.cuda._sleep(DELAY_CYCLES // 10)
            kept = taken.clone()
        del result, taken
        for _ in range(3):
            context.run({"x": twos}, stream=ours)
        torch.cuda.synchronize()
        assert kept.eq(1).all()
