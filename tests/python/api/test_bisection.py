"""Stopping the passes after step N."""

import re

import pytest

import camshaft
from support import parse, random, refusal
from support.judges import assert_agrees

BODY = "m = MatMul(x, w)  k = Mul(m, gain)  s = Sigmoid(k)  a = Mul(k, s)  y = Add(a, x)"
MODEL = parse(f"(float[2, 4] x) => (float[2, 4] y) {{ {BODY} }}", w=random(4, 4), gain=random(4))


def test_each_step_prints_its_graph_and_gives_a_working_engine(monkeypatch, capfd):
    names, graphs, layer_counts = [], [], []
    step, last = 0, 0
    while step <= last:
        monkeypatch.setenv("CAMSHAFT_STOP_AFTER_STEP", str(step))
        layer_counts.append(len(assert_agrees(MODEL, {"x": random(2, 4)}).layers()))
        ((total, name, graph),) = re.findall(
            rf"after step {step} of (\d+) \((\w+)\):\n(.*)", capfd.readouterr().err, re.S
        )
        names.append(name)
        graphs.append(graph)
        step, last = step + 1, int(total)

    assert set(names) == {"import", *camshaft.pass_names()} - {"guard_overflow"}  # That one leaves the graph alone.
    fusion = names.index("fuse_elementwise")
    assert "fused" in graphs[fusion] and "fused" not in graphs[fusion - 1]
    assert layer_counts[0] > layer_counts[fusion - 1] > layer_counts[fusion]


@pytest.mark.parametrize("text", ["simplify", "-1", "3x", "1000"])
def test_a_step_that_does_not_exist_is_refused(monkeypatch, text):
    monkeypatch.setenv("CAMSHAFT_STOP_AFTER_STEP", text)
    with refusal("CAMSHAFT_STOP_AFTER_STEP", text, "from 0 to"):
        camshaft.build(MODEL)
