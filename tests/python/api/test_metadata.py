"""A model's metadata stays with its engine and plan."""

import pickle

import onnx
import pytest

import camshaft
from support import ROOT, parse, relu, saved

METADATA = {"names": "{0: 'cat', 1: 'Käse'}", "empty": "", "[b]<i>": "</dd><script>\0\x1b[2J\nsecond line"}


def described(model):
    onnx.helper.set_model_props(model, METADATA)
    return model


@pytest.mark.parametrize(
    "model",
    [relu(), parse("(float[2, 3] x, int64[1] axes) => (float[A] y) { y = ReduceSum<keepdims = 0>(x, axes) }")],
    ids=["ordinary", "built on first use"],
)
def test_it_is_kept_exactly(model):
    engine = camshaft.build(described(model), tune=False)
    for each in (engine, camshaft.load(engine.serialize()), pickle.loads(pickle.dumps(engine))):
        assert each.metadata == METADATA


def test_a_model_or_an_old_plan_without_any_has_none():
    assert camshaft.build(relu(), tune=False).metadata == {}
    assert camshaft.load(ROOT / "tests/python/fixtures/format1.plan", tune=False).metadata == {}


def test_bytes_that_are_not_utf8_are_replaced():
    model = relu()
    onnx.helper.set_model_props(model, {"author": "Zoxx"})
    engine = camshaft.build(model.SerializeToString().replace(b"Zoxx", b"Zo\xeb!"), tune=False)
    assert engine.metadata == {"author": "Zo\N{REPLACEMENT CHARACTER}!"}


def test_inspect_shows_it_as_text(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(described(relu()), tmp_path / "m.onnx")
    command("build m.onnx --no-tune")
    assert command("inspect m.plan --json")["metadata"] == METADATA
    listing = command("inspect m.plan")
    assert all(text in listing for text in (METADATA["names"], "[b]<i>", r"\x1b[2J"))
    command("inspect m.plan --no-tune --html page.html")
    page = (tmp_path / "page.html").read_text()
    assert "Käse" in page
    assert "&lt;/dd&gt;&lt;script&gt;" in page
