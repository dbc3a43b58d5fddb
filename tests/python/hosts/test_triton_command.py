"""`camshaft triton`, without a server."""

import shlex

import pytest

import camshaft
from support import call, non_zero, parse, refusal, relu


@pytest.fixture(autouse=True)
def _plans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    camshaft.build(relu(), device="cpu", tune=False).save("relu.plan")
    camshaft.build(non_zero(), device="cpu", tune=False).save("where.plan")
    total = parse("(float[2] x, float[2] a) => (float[2] y, float[2] b) { b = Add(a, x)  y = Neg(b) }")
    camshaft.build(total, state={"a": "b"}, device="cpu", tune=False).save("total.plan")


def test_it_writes_the_repository_and_a_command_that_a_shell_reads_back(command, tmp_path):
    folder = tmp_path / "it's $(here)"
    words = shlex.split(command("triton relu.plan find=where.plan -o", str(folder)))
    assert words[:3] == [
        "tritonserver",
        f"--model-repository={folder}/models",
        f"--backend-directory={folder}/backends",
    ]
    assert (folder / "models/find/1/model.plan").read_bytes() == (tmp_path / "where.plan").read_bytes()
    linked = call("ldd", folder / "backends/camshaft/libtriton_camshaft.so", env={"PATH": "/usr/bin:/bin"}).stdout
    assert f"{folder}/backends/camshaft/libcamshaft.so" in linked


def test_an_edited_configuration_is_kept_unless_settings_are_given(command, tmp_path):
    command("triton relu.plan -o out")
    config = tmp_path / "out/models/relu/config.pbtxt"
    config.write_text("edited")
    command("triton relu.plan -o out")
    assert config.read_text() == "edited"
    command("triton relu.plan where.plan -o out --max-batch 8 --instances 3 --threads 2")
    assert all(words in config.read_text() for words in ("max_batch_size: 8", "count: 3", '"threads"'))
    assert "max_batch_size" not in (tmp_path / "out/models/where/config.pbtxt").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("relu.plan missing.plan", "missing.plan"),
        ("../up=relu.plan", "must be ASCII letters"),
        ("relu.plan relu=where.plan", "two plans"),
        ("total.plan", "has state"),
        ("relu.plan --instances 0", "instances"),
        ("relu.plan --device tpu", "auto, cpu or cuda"),
    ],
)
def test_a_slip_is_refused_before_anything_is_written(command, tmp_path, arguments, words):
    with refusal(words):
        command(f"triton {arguments} -o out")
    assert not (tmp_path / "out").exists()
