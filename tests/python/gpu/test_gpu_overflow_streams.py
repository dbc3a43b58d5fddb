"""Each of the runs in flight on a stream is judged, however many of them look suspect."""

import numpy as np
import pytest

import camshaft
from support import needs_gpu, parse, random, refusal

pytestmark = needs_gpu
# Long enough that the host runs far ahead of the GPU.
DELAY_CYCLES = 200_000_000
# Inputs so large that a context can save only two.
MANY_ROWS = 40_000


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def context_of(body):
    weights = {"eye": np.eye(32, dtype=np.float32), "gain": abs(random(32, 32)) + 20}
    weights["mask"] = np.array([-np.inf] + [0] * 31, np.float32)
    model = parse(f"(float[N, 32] x) => (float[N, 32] y) {{ {body} }}", **weights)
    return camshaft.build(model, precision="fp16", tune=False).context()


def plain():
    return context_of("h = MatMul(x, eye)  r = Relu(h)  g = MatMul(r, gain)  s = Relu(g)  y = MatMul(s, eye)")


def masked():
    return context_of("h = MatMul(x, eye)  m = Add(h, mask)  g = MatMul(m, gain)  n = Neg(g)  y = MatMul(n, gain)")


def batch(torch, value, rows=4):
    x = torch.from_numpy(random(rows, 32)) / 10
    x[-1, 3] = value
    return {"x": x.cuda()}


def enqueue_and_check(torch, context, batches):
    torch.cuda._sleep(DELAY_CYCLES)
    for each in batches:
        context.run(each, stream=torch.cuda.current_stream())
    context.check()


@pytest.mark.parametrize("rows", [1, 4, 3001])
def test_a_harmless_run_hides_no_spoiled_one(torch, rows):
    context = plain()
    clean, harmless, spoiled = (batch(torch, value, rows) for value in (1, np.nan, 250_000))
    context.run(clean)
    enqueue_and_check(torch, context, [harmless, clean, harmless])
    with refusal('input "x" reaches 250000'):
        enqueue_and_check(torch, context, [harmless, harmless, clean, spoiled, clean])
    enqueue_and_check(torch, context, [clean, clean])


@pytest.mark.parametrize(("make", "value"), [(masked, 1), (plain, np.nan)])
def test_infinities_in_every_run_are_no_error(torch, make, value):
    enqueue_and_check(torch, make(), [batch(torch, value, MANY_ROWS)] * 9)


def test_runs_that_could_not_be_saved_are_an_error(torch):
    context = plain()
    clean, harmless, spoiled = (batch(torch, value, MANY_ROWS) for value in (1, np.nan, 250_000))
    outputs = {"y": torch.zeros(MANY_ROWS, 32).cuda()}
    context.run(clean, outputs=outputs)
    torch.cuda._sleep(DELAY_CYCLES)
    with refusal("3 runs", "only 2"):
        for each in (harmless, harmless, spoiled):
            context.run(each, outputs=outputs, stream=torch.cuda.current_stream())
        context.check()


def captured(torch, context, inputs):
    graph, outputs = torch.cuda.CUDAGraph(), {"y": torch.zeros_like(inputs["x"])}
    context.run(inputs, outputs=outputs)
    with torch.cuda.graph(graph):
        context.run(inputs, outputs=outputs, stream=torch.cuda.current_stream())
    return graph, outputs


def test_each_replay_of_a_captured_run_is_judged(torch):
    context, inputs = plain(), batch(torch, 1)
    graph, _outputs = captured(torch, context, inputs)
    for value in (np.nan, 1, np.nan, 250_000, 1):
        inputs["x"][0, 0] = value
        graph.replay()
    torch.cuda.synchronize()
    with refusal('input "x" reaches 250000'):
        context.check()


def test_a_captured_run_s_own_infinities_trip_nothing(torch):
    context, inputs = masked(), batch(torch, 1, MANY_ROWS)
    graph, outputs = captured(torch, context, inputs)
    for _ in range(20):
        graph.replay()
    torch.cuda.synchronize()
    context.check()
    assert outputs["y"].isinf().all()
