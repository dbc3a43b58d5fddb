"""Nothing writes over a file that it reads, over another of its outputs, or over a user's source."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import camshaft
from support import ROOT, call, parse, random, refusal

TRTEXEC = Path(os.environ.get("CAMSHAFT_TEST_TRTEXEC", ROOT / "build/camshaft-trtexec"))


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parse("(float[1, 4] x) => (float[1, 4] y) { y = MatMul(x, w) }", w=random(4, 4))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.onnx.data", size_threshold=0)
    shutil.copy(Path(__file__).parents[1] / "fixtures" / "keras/classifier_3.keras", "m.keras")
    Path("samples").mkdir()
    for name in ("x.npy", "samples/a.npy"):
        np.save(name, random(1, 4))
    for name in ("text", "model.py"):
        Path(name).write_text("mine\n")
    Path("m.plan").write_bytes(camshaft.build("m.onnx", tune=False).serialize())
    Path("link").symlink_to("m.onnx")
    Path("hard").hardlink_to("m.onnx.data")
    Path("dangling").symlink_to("out")
    Path("here").symlink_to(".")


@pytest.mark.parametrize(
    "arguments",
    [
        "run m.onnx -i x.npy -o m.onnx",
        "run m.onnx -i x=x.npy -o ./x.npy",
        "run m.plan -i x.npy -o m.plan",
        "run m.onnx -i x.npy --labels text -o text",
        "check m.onnx --html m.onnx",
        "check m.onnx -i x.npy --html x.npy",
        "check m.onnx --samples x.npy -o x.npy",
        "check m.onnx --samples samples -o m.onnx.data",
        "check m.onnx --samples samples --save-tactics samples/a.npy",
        "check m.onnx --precision int8 --samples samples --save-calibration-cache samples/a.npy",
        "check m.onnx --precision int8 --samples x.npy --calibration-cache text --save-calibration-cache text",
        "check m.plan --samples x.npy --html x.npy",
        "inspect m.plan --against m.onnx --html m.onnx.data",
        "build m.onnx -o m.onnx.data",
        "build m.onnx -o link",
        "build link -o hard",
        "build m.onnx -o model.py",
        "build m.onnx -o m.keras",
        "build m.onnx --tactics text -o text",
        "build m.onnx --precision int8 --calibration-cache text --save-tactics text",
        "build m.onnx --precision int8 --samples x.npy --save-calibration-cache x.npy",
        "build m.onnx --precision int8 --samples samples --save-calibration-cache samples/a.npy",
        "build m.onnx -o out --save-tactics out",
        "build m.onnx -o out --save-tactics here/out",
        "build m.onnx -o out --save-tactics dangling",
        "build m.onnx --save-tactics m.plan",
        "build m.keras --converters text -o text",
        "convert m.keras -o . --converters model.py --force",
    ],
)
def test_a_command_is_refused_before_any_work(command, monkeypatch, arguments):
    before = contents()
    for start in ("build", "load"):
        monkeypatch.setattr(camshaft, start, lambda *_, **__: pytest.fail("it began to work"))
    with pytest.raises(camshaft.Error, match=r"would replace|would be written to one file"):
        command(arguments)
    assert contents() == before


def test_an_earlier_result_is_replaced_and_a_device_is_written_to(command):
    for _ in range(2):
        command("build m.onnx --save-tactics /dev/null")
        command("run m.plan -i x.npy -o y.npy")
    np.testing.assert_allclose(np.load("y.npy"), random(1, 4) @ random(4, 4), atol=1e-2)


def test_converting_replaces_another_module_only_by_force(command):
    before = contents()
    with refusal("model.py", "--force"):
        command("convert m.keras -o . --no-verify")
    assert contents() == before
    command("convert m.keras -o . --no-verify --force")
    assert "torch" in Path("model.py").read_text()
    command("convert m.keras -o . --no-verify")  # The same again loses nothing.


@pytest.mark.parametrize(
    ("model", "target"),
    [("m.onnx", "m.onnx"), ("m.onnx", "m.onnx.data"), ("m.onnx", "link"), ("link", "hard"), ("m.keras", "m.keras")],
)
def test_an_engine_is_not_saved_over_its_model(tmp_path, monkeypatch, model, target):
    before, engine = contents(), camshaft.build(model, tune=False)
    with monkeypatch.context() as elsewhere, refusal("would replace"):
        elsewhere.chdir("samples")
        engine.save(tmp_path / target)
    assert contents() == before


def test_a_loaded_plan_can_be_saved_in_its_place():
    before = contents()
    camshaft.load("m.plan").save("m.plan")
    assert contents() == before


@pytest.mark.parametrize(
    "flags",
    [
        "--onnx=m.onnx --saveEngine=m.onnx",
        "--onnx=m.onnx --saveEngine=hard",
        "--onnx=m.onnx --timingCacheFile=link",
        "--onnx=m.onnx --int8 --calib=text --exportTimes=text",
        "--onnx=m.onnx --saveEngine=out --exportLayerInfo=dangling",
        "--loadEngine=m.plan --exportProfile=m.plan",
        "--loadEngine=m.plan --loadInputs=x:text --exportOutput=text",
    ],
)
def test_trtexec_is_refused_too(flags):
    before = contents()
    assert "would" in call(TRTEXEC, *flags.split(), status=1).stderr
    assert contents() == before
