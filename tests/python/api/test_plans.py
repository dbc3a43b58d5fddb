"""Plans: saving, loading, pickling, damage and reproducibility."""

import os
import pickle

import numpy as np
import pytest

import camshaft
from support import ROOT, gated_conv, python, random, refusal, relative_error, saved
from support.judges import session
from support.stored import stored_model

X = random(2, 3, 16, 16)


@pytest.fixture(scope="module")
def engine():
    return camshaft.build(gated_conv(), shapes={"x": ((1, 3, 16, 16), (2, 3, 16, 16), (4, 3, 16, 16))})


def assert_same(loaded, engine):
    np.testing.assert_array_equal(loaded.run({"x": X})["y"], engine.run({"x": X})["y"])
    for fact in ("inputs", "outputs", "profiles", "precision", "device"):
        assert getattr(loaded, fact) == getattr(engine, fact)
    assert [layer.tactic_id for layer in loaded.layers()] == [layer.tactic_id for layer in engine.layers()]


def test_a_plan_gives_the_same_engine(engine, tmp_path):
    path = tmp_path / "dossier à plans" / "é.plan"
    path.parent.mkdir()
    engine.save(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == engine.serialize()
    for source in (path, str(path), path.read_bytes()):
        assert_same(camshaft.load(source), engine)


def test_a_loaded_plan_can_be_saved_over_its_own_file(engine, tmp_path):
    engine.save(tmp_path / "a.plan")
    loaded = camshaft.load(tmp_path / "a.plan")
    loaded.save(tmp_path / "a.plan")
    assert_same(loaded, engine)
    assert_same(camshaft.load(tmp_path / "a.plan"), engine)


def test_an_engine_can_be_pickled_for_another_process(engine, tmp_path):
    assert_same(pickle.loads(pickle.dumps(engine)), engine)
    (tmp_path / "job").write_bytes(pickle.dumps((engine, X)))
    code = "import pickle, numpy; e, x = pickle.load(open('job', 'rb')); numpy.save('y', e.run({'x': x})['y'])"
    python("-c", code, cwd=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), engine.run({"x": X})["y"])


def test_errors_can_be_pickled():
    error = pickle.loads(pickle.dumps(camshaft.Cancelled("stopped")))
    assert (type(error), str(error)) == (camshaft.Cancelled, "stopped")


def test_a_plan_for_another_device_is_tuned_again_and_says_so(engine):
    warnings = []
    plan = camshaft.build(gated_conv(), device="reference").serialize()
    moved = camshaft.load(plan, device="cpu", log=lambda level, text: level == "warning" and warnings.append(text))
    assert moved.device.id == "cpu"
    assert warnings
    assert list(moved.notes) == warnings
    assert relative_error(moved.run({"x": X})["y"], engine.run({"x": X})["y"]) < 1e-5


def test_damage_to_any_byte_is_caught(engine):
    plan = engine.serialize()
    spots = {*range(128), *range(len(plan) - 64, len(plan)), *range(0, len(plan), len(plan) // 500 + 1)}
    for at in spots:
        damaged = bytearray(plan)
        damaged[at] ^= 1 << at % 8
        for candidate in (damaged, plan[:at]):
            with pytest.raises(camshaft.Error):
                camshaft.load(candidate)
    with pytest.raises(camshaft.Error):
        camshaft.load(plan + b"\0")


def test_a_bad_file_is_named(engine, tmp_path):
    (tmp_path / "cut.plan").write_bytes(engine.serialize()[:-1])
    (tmp_path / "empty.plan").touch()
    (tmp_path / "folder.plan").mkdir()
    saved(gated_conv(), tmp_path / "model.onnx")
    for name in ("cut.plan", "empty.plan", "folder.plan", "missing.plan", "model.onnx"):
        with refusal(name):
            camshaft.load(tmp_path / name)
    with refusal("nowhere"):
        engine.save(tmp_path / "nowhere" / "a.plan")


@pytest.mark.parametrize("tune", [False, True], ids=["by cost model", "from one timing cache"])
def test_two_processes_build_the_same_bytes(tmp_path, tune):
    saved(gated_conv(), tmp_path / "model.onnx")
    cache = "cache" if tune else ""
    code = (
        "import sys, camshaft; shapes = {'x': [(n, 3, 16, 16) for n in (1, 2, 4)]};"
        f"camshaft.build('model.onnx', shapes=shapes, tune={tune}, cache_dir={cache!r}).save(sys.argv[1])"
    )
    for name in ("a.plan", "b.plan"):
        python("-c", code, name, cwd=tmp_path)
    assert (tmp_path / "a.plan").read_bytes() == (tmp_path / "b.plan").read_bytes()
    assert_same(camshaft.load(tmp_path / "a.plan"), camshaft.load(tmp_path / "b.plan"))


def test_a_new_process_replays_a_tactics_file_to_the_same_bytes(tmp_path):
    saved(gated_conv(), tmp_path / "model.onnx")
    build = ("-m", "camshaft", "build", "model.onnx", "--shape", "x=1x3x16x16:2x3x16x16:4x3x16x16", "-o")
    settings = {"cwd": tmp_path, "env": os.environ | {"CAMSHAFT_CACHE_DIR": ""}}
    python(*build, "a.plan", "--save-tactics", "tactics.txt", **settings)
    python(*build, "b.plan", "--tactics", "tactics.txt", **settings)
    assert (tmp_path / "a.plan").read_bytes() == (tmp_path / "b.plan").read_bytes()
    assert_same(camshaft.load(tmp_path / "a.plan"), camshaft.load(tmp_path / "b.plan"))


def test_a_plan_of_format_1_still_opens():
    engine = camshaft.load(ROOT / "tests/python/fixtures/format1.plan")
    inputs = {"x": random(3, 3, 4, 4)}
    y, found = session(stored_model()).run(None, inputs)
    outputs = engine.run(inputs)
    assert relative_error(outputs["y"], y) < 1e-5
    np.testing.assert_array_equal(outputs["found"], found)
    assert engine.profiles == [{"x": ((1, 3, 4, 4), (2, 3, 4, 4), (8, 3, 4, 4))}]
