"""cuBLASLt and cuDNN inside a whole engine."""

import numpy as np
import pytest
from onnx import numpy_helper

import camshaft
from support import needs_gpu, parse, random

pytestmark = needs_gpu


@pytest.fixture
def model():
    model = parse("""(float[2, 8, 12, 12] x) => (float[2, 10] y) {
        a = Sigmoid(x)
        b = Conv<pads = [1, 1, 1, 1]>(a, w)
        c = Relu(b)
        d = Flatten(c)
        y = MatMul(d, v)
    }""")
    weights = {"w": random(16, 8, 3, 3, seed=1), "v": random(16 * 144, 10, seed=2)}
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


@pytest.fixture
def engine(model, monkeypatch):
    for package in ("nvidia.cudnn", "torch"):  # PyTorch depends on both libraries.
        pytest.importorskip(package)
    monkeypatch.setenv("CAMSHAFT_CUDA_LIBRARIES", "all")
    plain = camshaft.build(model, device="cuda", tune=False)
    tactics = plain.tactics
    for layer in plain.layers():
        if library := {"conv": "cudnn", "matmul": "cublaslt"}.get(layer.kind):
            tactics = tactics.replace(f"{layer.tactic}  # {layer.name}\n", f"{library}/choice1\n")
    return camshaft.build(model, device="cuda", tactics=tactics)


def libraries(engine):
    return {layer.tactic.split("/")[0] for layer in engine.layers()} & {"cudnn", "cublaslt"}


def assert_agrees(run, model, x):
    expected = camshaft.build(model, device="cpu", tune=False).run({"x": x})["y"]
    np.testing.assert_allclose(run(x), expected, rtol=1e-4, atol=1e-4 * np.abs(expected).max())


def test_library_calls_run_between_graphs_as_addresses_change(model, engine):
    import torch

    assert libraries(engine) == {"cudnn", "cublaslt"}
    context, kept = engine.context(), []

    def run(x):
        kept.extend([torch.from_numpy(x).cuda(), torch.empty(2, 10, device="cuda")])
        context.run({"x": kept[-2]}, outputs={"y": kept[-1]}, stream=torch.cuda.current_stream())
        return kept[-1].cpu().numpy()

    for seed in range(4):
        assert_agrees(run, model, random(2, 8, 12, 12, seed=seed))


def test_a_plan_keeps_its_libraries_or_is_tuned_again_without_them(model, engine, monkeypatch, tmp_path):
    engine.save(plan := tmp_path / "model.plan")
    assert libraries(camshaft.load(plan)) == {"cudnn", "cublaslt"}
    monkeypatch.setenv("CAMSHAFT_CUDA_LIBRARIES", "none")
    without = camshaft.load(plan)
    assert libraries(without) == set()
    assert any("re-tuned" in note for note in without.notes)
    assert_agrees(lambda x: without.run({"x": x})["y"], model, random(2, 8, 12, 12))
