"""A decoder's layer, written by hand, whose prompt and steps run on different kernels over the same weights."""

import numpy as np
import pytest

import camshaft
from support import needs_gpu

pytestmark = needs_gpu

WIDTH, HEADS, GROUPS, SIZE, INNER, CAPACITY, PROMPT = 512, 8, 2, 64, 1024, 256, 150


def layer(by_rows):
    """With `by_rows`, the weights are stored as [inputs, outputs], as ONNX files and GPT-2 have them."""
    g, generator = camshaft.Graph(), np.random.default_rng(0)

    def linear(x, inputs, outputs):
        weights = generator.standard_normal((outputs, inputs), np.float32) / np.float32(inputs**0.5)
        return x @ g.constant(np.ascontiguousarray(weights.T)) if by_rows else g.linear(x, weights)

    def norm(x):
        return g.op("RMSNormalization", x, generator.uniform(0.5, 2, WIDTH).astype(np.float32))

    def heads(y, count):
        return g.op("Reshape", linear(y, WIDTH, count * SIZE), np.array([0, 0, count, SIZE])).transpose(0, 2, 1, 3)

    def cached(name, new):
        cache = g.op("TensorScatter", g.input(name, "float32", [1, GROUPS, CAPACITY, SIZE]), new, start)
        g.output(f"{name}_out", cache)
        return cache

    x, start = g.input("x", "float32", [1, "tokens", WIDTH]), g.input("start", "int64", [1])
    y = norm(x)
    query, keys, values = heads(y, HEADS), cached("keys", heads(y, GROUPS)), cached("values", heads(y, GROUPS))
    attended = g.op("Attention", query, keys, values, None, None, None, start + x.size(1), is_causal=1)
    x = x + linear(g.op("Reshape", attended.transpose(0, 2, 1, 3), np.array([0, 0, WIDTH])), WIDTH, WIDTH)
    y = norm(x)
    g.output("y", x + linear(g.silu(linear(y, WIDTH, INNER)) * linear(y, WIDTH, INNER), INNER, WIDTH))
    return g


def build(graph, **options):
    profiles = [{"x": ((1, 1, WIDTH),) * 3}, {"x": ((1, 1, WIDTH), (1, PROMPT, WIDTH), (1, CAPACITY, WIDTH))}]
    state = {name: f"{name}_out" for name in ("keys", "values")}
    return camshaft.build(graph, profiles=profiles, state=state, tune=False, **options)


def prompt_then_steps(engine):
    x, state = np.random.default_rng(1).standard_normal((1, PROMPT + 3, WIDTH), np.float32), engine.state()
    parts = [(0, PROMPT), *((start, start + 1) for start in range(PROMPT, PROMPT + 3))]
    return [np.array(engine.run({"x": x[:, a:b], "start": np.array([a])}, state=state)["y"]) for a, b in parts]


@pytest.mark.parametrize(("by_rows", "weight_precision"), [(False, None), (True, None), (False, "int4")])
def test_prompts_and_steps_agree_with_the_cpu(by_rows, weight_precision):
    options = {"precision": "fp16", "weight_precision": weight_precision}
    engine = build(layer(by_rows), device="cuda", **options)
    expected = prompt_then_steps(build(layer(by_rows), device="cpu", **options))
    for actual, wanted in zip(prompt_then_steps(engine), expected, strict=True):
        assert np.linalg.norm(actual - wanted) <= 1e-2 * np.linalg.norm(wanted)
    families = [each.tactic.split("/")[0] for each in engine.layers(0)]
    assert (families.count("few_rows"), families.count("decode_attention")) == (4, 1), families
