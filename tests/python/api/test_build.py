"""Building: sources, options, callbacks and what an engine says of itself."""

import os
import signal

import numpy as np
import pytest

import camshaft
from support import gated_conv, non_zero, parse, python, random, refusal, relative_error, relu, saved

X = np.float32([[1, -2, 3]])


def test_every_kind_of_source(tmp_path):
    model = relu()
    path = saved(model, tmp_path / "mön modèle.onnx")
    data = model.SerializeToString()
    for source in (path, str(path), data, bytearray(data), memoryview(data), model):
        assert camshaft.build(source).run({"x": X})["y"].tolist() == [[1, 0, 3]]


def test_a_path_need_not_be_unicode(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.onnx")
    with refusal("caf"):
        camshaft.build(path)
    path.write_bytes(relu().SerializeToString())
    assert camshaft.build(path).inputs[0].name == "x"


def test_an_engine_outlives_the_bytes_it_came_from():
    x = random(1, 3, 16, 16)
    engine = camshaft.build(gated_conv().SerializeToString())
    expected = engine.run({"x": x})["y"]
    loaded = camshaft.load(engine.serialize())
    litter = [b"\xff" * size for size in range(500, 20000, 16)]
    for survivor in (engine, loaded, camshaft.load(engine.serialize()), camshaft.load(loaded.serialize())):
        np.testing.assert_array_equal(survivor.run({"x": x})["y"], expected)
    del litter


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model": "missing.onnx"}, ["missing.onnx"]),
        ({"model": b"not a model"}, []),
        ({"model": b""}, []),
        ({"model": 3}, ["model", "path"]),
        ({"model": "a\0b"}, ["null"]),
        ({"device": "tpu"}, ["tpu", "cpu"]),
        ({"device": "cuda:99"}, ["cuda:99"]),
        ({"device": 0}, ["device", "string"]),
        ({"precision": "fp12"}, ["fp12", "fp16"]),
        ({"io_precision": "half"}, ["half"]),
        ({"threads": 0}, ["threads", "at least 1"]),
        ({"threads": 1.5}, ["threads", "integer"]),
        ({"shapes": {"input": (1, 3)}}, ['"input"', "x"]),
        ({"shapes": {"x": (1, 4)}}, ['"x"', "4"]),
        ({"shapes": {"x": (1, 3, 1)}}, ['"x"']),
        ({"shapes": {"x": (-1, 3)}}, ['"x"', "-1"]),
        ({"shapes": {"x": ((4, 3), (2, 3), (8, 3))}}, ['"x"']),
        ({"shapes": {"x": ((1, 3), (2, 3))}}, ['"x"', "min, opt, max"]),
        ({"shapes": {"x": "1x3"}}, ['"x"']),
        ({"shapes": [(1, 3)]}, ["shapes", "dict"]),
        ({"profiles": {"x": (1, 3)}}, ["profiles", "list"]),
        ({"disabled_passes": ["no_such_pass"]}, ["no_such_pass"]),
        ({"disabled_passes": "fuse"}, ["disabled_passes", "list"]),
        ({"tactics": "missing.txt"}, ["missing.txt"]),
        ({"tactics": "# No layers.\n"}, ["tactic"]),
        ({"progress": True}, ["progress", "function"]),
    ],
)
def test_a_wrong_option_is_named(options, words):
    with refusal(*words):
        camshaft.build(**{"model": relu()} | options)


def test_a_shape_out_of_range_names_the_input_and_the_range():
    engine = camshaft.build(relu(), shapes={"x": ((2, 3), (4, 3), (8, 3))})
    assert engine.profiles == [{"x": ((2, 3), (4, 3), (8, 3))}]
    for batch in (2, 8):
        assert engine.run({"x": random(batch, 3)})["y"].shape == (batch, 3)
    for batch in (1, 9):
        with refusal('"x"', str(batch), "2", "8"):
            engine.run({"x": random(batch, 3)})


def test_a_run_uses_the_first_profile_that_holds_its_shapes():
    engine = camshaft.build(relu(), shapes={"x": (1, 3)}, profiles=[{"x": ((1, 3), (16, 3), (32, 3))}])
    context = engine.context()
    for batch, profile in ((1, 0), (20, 1), (1, 0)):
        x = random(batch, 3)
        np.testing.assert_array_equal(context.run({"x": x})["y"], np.maximum(x, 0))
        assert context.profile == profile
    with refusal("profile", "2"):
        engine.layers(2)


def test_half_precision_keeps_or_changes_the_types_at_the_edges():
    x = random(2, 3, 16, 16)
    expected = camshaft.build(gated_conv()).run({"x": x})["y"]
    for io_precision, dtype in ((None, np.float32), ("fp16", np.float16)):
        engine = camshaft.build(gated_conv(), precision="fp16", io_precision=io_precision)
        y = engine.run({"x": x.astype(dtype)})["y"]
        assert (engine.precision, y.dtype) == ("fp16", dtype)
        assert relative_error(y, expected) < 1e-2


def test_any_pass_can_be_turned_off():
    x = random(2, 3, 16, 16)
    expected = camshaft.build(gated_conv(), tune=False).run({"x": x})["y"]
    for disabled in ([name] for name in camshaft.pass_names()):
        engine = camshaft.build(gated_conv(), tune=False, disabled_passes=disabled)
        assert relative_error(engine.run({"x": x})["y"], expected) < 1e-5


def test_an_engine_describes_itself():
    engine = camshaft.build(gated_conv())
    assert engine.inputs == (camshaft.TensorInfo("x", "float32", ("N", 3, 16, 16)),)
    assert engine.outputs == (camshaft.TensorInfo("y", "float32", ("N", 8, 16, 16)),)
    assert engine.device.id in [device.id for device in camshaft.devices()] + ["reference"]
    assert engine.weight_bytes >= 8 * 27 * 4
    assert "conv" in [layer.kind for layer in engine.layers()]
    assert "conv" in engine.graph_text()
    assert "(x) -> (y)" in repr(engine)
    assert engine.capturable
    assert not camshaft.build(non_zero()).capturable


def test_a_context_times_runs_and_layers():
    engine = camshaft.build(gated_conv())
    context, inputs = engine.context(), {"x": random(1, 3, 16, 16)}
    times = context.time(inputs, 5)
    assert len(times) == 5
    assert min(times) > 0
    assert len(context.time_layers(inputs, 2)) == len(engine.layers())


def test_the_environment_picks_the_device(monkeypatch):
    monkeypatch.setenv("CAMSHAFT_DEVICE", "reference")
    assert camshaft.build(relu()).device.id == "reference"
    assert camshaft.build(relu(), device="cpu").device == camshaft.devices()[0]


def test_the_lack_of_a_gpu_is_explained():
    assert bool(camshaft.why_no_gpu()) == (len(camshaft.devices()) == 1)
    if camshaft.why_no_gpu():
        with refusal(camshaft.why_no_gpu()):
            camshaft.build(relu(), device="cuda")


def test_progress_and_log_are_reported():
    steps, messages = [], []
    camshaft.build(gated_conv(), progress=steps.append, log=lambda *message: messages.append(message))
    assert {"import", "optimise"} <= {step.phase for step in steps}
    assert all(step.done <= step.total for step in steps)
    assert messages
    assert {severity for severity, _ in messages} <= {"verbose", "info", "warning"}


def test_a_callback_can_stop_the_build():
    with pytest.raises(camshaft.Cancelled):
        camshaft.build(gated_conv(), progress=lambda step: step.phase == "import")
    with pytest.raises(ZeroDivisionError):
        camshaft.build(gated_conv(), progress=lambda step: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        camshaft.build(gated_conv(), log=lambda *message: 1 / 0)


def test_a_signal_stops_a_build_that_has_no_callback():
    chain = "  ".join(f"v{i + 1} = Softmax(v{i})" for i in range(20_000))
    model = parse(f"(float[4] v0) => (float[4] v20000) {{ {chain} }}").SerializeToString()
    finished = []
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        with pytest.raises(KeyboardInterrupt):
            camshaft.build(model, log=lambda _, message: finished.append("layers" in message))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert not any(finished)


def test_importing_needs_numpy_alone():
    code = (
        "import sys, numpy; before = set(sys.modules); import camshaft;"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names - {'numpy'})"
    )
    assert python("-c", code).stdout.split() == ["camshaft"]
