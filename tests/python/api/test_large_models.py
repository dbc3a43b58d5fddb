"""The weights of a large model stay in files. The size from which a model counts as large is lowered here."""

import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import camshaft
from support import parse, random, refusal, relative_error

WEIGHTS, X = random(1024, 512, seed=1) / 32, random(2, 1024)


@pytest.fixture(autouse=True)
def _large(monkeypatch, tmp_path):
    monkeypatch.setenv("CAMSHAFT_LARGE_MODEL_MIB", "0.5")
    monkeypatch.setenv("CAMSHAFT_KEPT_MODEL_MIB", "0")
    monkeypatch.setenv("TMPDIR", str(tmp_path))


@pytest.fixture
def path(tmp_path):
    model = parse("(float[N, 1024] x) => (float[N, 512] y) { y = MatMul(x, w) }", w=WEIGHTS)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    os.utime(tmp_path / "weights.bin", (0, 0))  # Some systems' clocks are too coarse for these quick tests.
    return tmp_path / "model.onnx"


def mappings(pattern):
    return len(re.findall(pattern, Path("/proc/self/maps").read_text()))


def assert_right(engine, tolerance=1e-5):
    assert relative_error(engine.run({"x": X})["y"], X @ WEIGHTS) < tolerance


def overwrite(file, how):
    if how == "truncated":
        os.truncate(file, 100)
    else:
        with file.open("r+b") as opened:
            opened.seek(100_000)
            opened.write(bytes(1 << 20))


@pytest.mark.parametrize("how", ["truncated", "overwritten"])
@pytest.mark.parametrize("is_loaded", [False, True])
def test_an_engine_outlives_its_file_but_does_not_read_it_again(path, is_loaded, how):
    engine, file = camshaft.build(path, tune=False), path.with_name("weights.bin")
    if is_loaded:
        engine.save(file := path.with_name("first.plan"))
        engine = camshaft.load(file)
    assert mappings(re.escape(str(file))) > 0
    overwrite(file, how)
    assert_right(engine)
    with refusal(file.name, "overwritten"):
        engine.save(path.with_name("second.plan"))
    assert not path.with_name("second.plan").exists()
    with refusal(file.name, "overwritten"):
        camshaft.check(engine, {"x": X})


def test_a_file_that_is_replaced_or_removed_changes_nothing(path):
    engine = camshaft.build(path, tune=False)
    path.with_name("weights.bin").unlink()
    path.with_name("weights.bin").write_bytes(bytes(WEIGHTS.nbytes))
    engine.save(path.with_name("model.plan"))
    assert_right(camshaft.load(path.with_name("model.plan")))


def test_a_file_that_is_written_during_the_build(path):
    def meddle(progress):
        if progress.phase == "optimise":
            overwrite(path.with_name("weights.bin"), "overwritten")

    with refusal("weights.bin", "overwritten"):
        camshaft.build(path, tune=False, progress=meddle)


def test_converted_weights_go_to_a_file_that_has_no_name(path):
    pattern = re.escape(str(path.parent)) + r"/camshaft-\w+ \(deleted\)"
    engine = camshaft.build(path, tune=False, precision="fp16")
    assert mappings(pattern) == 1 or os.statvfs(path).f_bavail * os.statvfs(path).f_frsize < 5 << 30
    overwrite(path.with_name("weights.bin"), "truncated")
    engine.save(path.with_name("model.plan"))
    assert_right(camshaft.load(path.with_name("model.plan")), 2e-3)
    del engine
    assert mappings(pattern) == 0


@pytest.mark.parametrize("place", [100, 3 << 20, 5 << 20, -20])
def test_damage_to_any_piece_of_a_large_plan_is_found(tmp_path, place):
    g = camshaft.Graph()
    g.output("y", g.input("x", "float32", [1, 1024]) @ g.constant(random(1024, 1500)))
    plan = bytearray(camshaft.build(g, tune=False).serialize())
    camshaft.load(bytes(plan))
    plan[place] ^= 1
    with refusal("checksum"):
        camshaft.load(bytes(plan))


@pytest.mark.parametrize("is_edited", [False, True])
def test_weights_that_pytorch_has_mapped(tmp_path, is_edited):
    import torch

    torch.save({"weight": torch.from_numpy(WEIGHTS.T.copy())}, file := tmp_path / "weights.pt")
    module = torch.nn.Linear(1024, 512, bias=False).requires_grad_(False)
    module.load_state_dict(torch.load(file, mmap=True), assign=True)
    if is_edited:
        module.weight.detach()[300] = 7
    expected = module(torch.from_numpy(X)).detach().numpy()
    engine = camshaft.build(module.eval(), example_inputs=(torch.from_numpy(X),), tune=False)
    module.weight.detach().zero_()
    del module
    engine.save(tmp_path / "model.plan")
    (y,) = camshaft.load(tmp_path / "model.plan").run({"input": X}).values()
    assert relative_error(y, expected) < 1e-5
    if Path("/proc/self/pagemap").exists():
        assert mappings(r"r--p.*" + re.escape(str(file))) == (0 if is_edited else 1)


@pytest.mark.parametrize("stored", ["float16", "bfloat16"])
@pytest.mark.parametrize("options", [{}, {"precision": "fp16"}, {"precision": "bf16"}, {"weight_precision": "int8"}])
def test_half_weights_in_a_model_that_computes_in_fp32(stored, options):
    import ml_dtypes  # noqa: F401

    table = random(2048, 512).astype(stored)
    g = camshaft.Graph()
    weights = g.constant(table).astype("float32")
    g.output("y", weights[g.input("i", "int64", [3])] @ weights.T)
    engine, wide = camshaft.build(g, tune=False, **options), table.astype(np.float32)
    assert relative_error(engine.run({"i": np.array([5, 0, 2047])})["y"], wide[[5, 0, 2047]] @ wide.T) < 0.01
    assert engine.weight_bytes < table.nbytes * (1.01 if options else 2.01)


@pytest.mark.parametrize("caches", [0, 66])
def test_large_weights_that_overflow_fp16_are_seen_at_the_build(caches):
    g, large = camshaft.Graph(), np.abs(random(1024, 1024)) * 1000
    inputs = {"x": np.abs(X)} | {f"cache{i}": np.zeros((512, 512), np.float32) for i in range(caches)}
    x, *others = (g.input(name, "float32", array.shape) for name, array in inputs.items())
    y = abs(x) @ g.constant(large) @ g.constant(WEIGHTS)
    g.output("y", sum((cache[:2] for cache in others), y))
    y = camshaft.build(g, tune=False, precision="fp16").run(inputs)["y"]
    assert relative_error(y, np.abs(X) @ large @ WEIGHTS) < 0.01
