"""State on streams and in the caller's CUDA graphs."""

import numpy as np
import pytest

import camshaft
from support import needs_gpu, parse, random, refusal

pytestmark = needs_gpu


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def summing(**options):
    """It appends a row to its cache, and gives the sum of the rows that the mask shows."""
    inputs = "float[1, P, 32] past, float[1, 1, 32] x, float[1, T, 1] attention_mask"
    body = "[project] new = MatMul(x, w)  present = Concat<axis = 1>(past, new)  shown = Mul(present, attention_mask)"
    graph = f"({inputs}) => (float[1, 1, 32] y, float[1, Q, 32] present) {{ {body}  y = ReduceSum(shown, axes) }}"
    return camshaft.build(parse(graph, w=np.eye(32, dtype="float32") * 4, axes=np.array([1])), state="auto", **options)


def test_steps_on_a_stream_wait_for_nothing(torch):
    engine, x = summing(max_length=64), torch.from_numpy(random(64, 1, 1, 32)).cuda()
    context, state, stream, mask = engine.context(), engine.state(), torch.cuda.Stream(), torch.ones(1, 64, 1).cuda()
    sums = torch.zeros_like(x)
    torch.cuda.synchronize()
    for i in range(64):
        context.run({"x": x[i], "attention_mask": mask[:, : i + 1]}, {"y": sums[i]}, stream, state=state)
        if i == 2:
            with torch.cuda.stream(stream):
                torch.cuda._sleep(1_000_000_000)
    assert not stream.query()
    with refusal("capacity of 64"):
        context.run({"x": x[0], "attention_mask": mask}, {"y": sums[0]}, stream, state=state)
    context.check()
    torch.testing.assert_close(sums, 4 * x.cumsum(0), atol=1e-4, rtol=1e-4)


def test_the_callers_graph_advances_the_state(torch):
    engine, stream, graph = summing(max_length=6), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    context, state, y = engine.context(), engine.state(), torch.zeros(1, 1, 32).cuda()
    inputs = {"x": torch.ones(1, 1, 32).cuda(), "attention_mask": torch.ones(1, 6, 1).cuda()}
    context.run(inputs, {"y": y}, state=state)
    with torch.cuda.graph(graph, stream=stream):
        context.run(inputs, {"y": y}, stream, state=state)
    state.reset()
    for _ in range(5):
        graph.replay()
    assert y.unique().tolist() == [20]
    assert state.length == 5


def test_an_overflow_is_found_though_later_steps_have_run(torch):
    inputs = "float[1, 1, P, 32] past, float[1, 1, 1, 32] x"
    body = "[project] new = MatMul(x, w)  present = Concat<axis = 2>(past, new)  y = Attention(x, present, present)"
    graph = f"({inputs}) => (float[1, 1, 1, 32] y, float[1, 1, Q, 32] present) {{ {body} }}"
    engine = camshaft.build(parse(graph, 23, w=np.eye(32, dtype="float32") * 4), state="auto", precision="fp16")
    context, state, stream = engine.context(), engine.state(), torch.cuda.current_stream()
    with refusal("overflowed", "project"):
        for value in (1, 1, 30_000, 1, 1):
            context.run({"x": torch.full((1, 1, 1, 32), float(value)).cuda()}, stream=stream, state=state)
        context.check()
