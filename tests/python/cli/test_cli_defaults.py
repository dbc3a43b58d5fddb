"""What the command makes of what is left unsaid or mistaken: sizes, names and formats, and its help."""

import gzip
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import typer.main

import camshaft
from camshaft.cli.commands import app
from support import parse, random, refusal, relu, saved

COMMANDS = typer.main.get_command(app).commands
TOKENS = "(float[N, S] ids, float[N, S] mask) => (float[N, S] y) { y = Mul(ids, mask) }"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_every_option_whole_in_80_columns(command, monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "80")
    page = command(f"{name} --help")
    assert max(map(len, page.splitlines())) <= 80
    assert not re.search(r"…|\{|<(bool|str|int|float|path)", page)
    words = set(re.findall(r"--[\w-]+", page))
    for parameter in COMMANDS[name].params:
        assert {each for each in (*parameter.opts, *parameter.secondary_opts) if each.startswith("--")} <= words


def test_the_list_of_commands_cuts_no_summary(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    page = " ".join(command("--help").split())
    for each in COMMANDS.values():
        assert each.help.partition(".")[0] in page


def timed_shapes(command, arguments):
    return command(f"bench {arguments} --runs 1 --no-tune --json")["shapes"]


def test_bench_times_the_sizes_that_build_tunes_for(command):
    saved(relu("N, 3, H, W"), Path("image.onnx"))
    assert timed_shapes(command, "image.onnx") == {"x": [1, 3, 224, 224]}
    saved(parse(TOKENS), Path("text.onnx"))
    assert timed_shapes(command, "text.onnx") == {"ids": [1, 128], "mask": [1, 128]}


def test_bench_gives_a_size_to_every_input_that_shares_it(command):
    saved(parse(TOKENS), Path("text.onnx"))
    command("build text.onnx --no-tune --shape ids=1x1:2x8:4x32")
    np.save("ids.npy", random(3, 5))
    for arguments, shape in (("", [2, 8]), ("--shape mask=4x16", [4, 16]), ("-i ids=ids.npy", [3, 5])):
        assert timed_shapes(command, f"text.plan {arguments}") == {"ids": shape, "mask": shape}


def test_an_array_saved_with_no_name_fills_the_only_input(command):
    saved(relu(), Path("m.onnx"))
    np.savez("x.npz", random(2, 3))
    command("run m.onnx -i x.npz -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), np.maximum(random(2, 3), 0))
    assert "Wrote" in command("build m.onnx --precision int8 --samples x.npz --no-tune")


@pytest.mark.parametrize(
    ("name", "write", "words"),
    [
        ("m.ort", lambda path: path.write_bytes(b"\x14\0\0\0ORTM" + bytes(40)), (".ort file", ".onnx")),
        ("m.tflite", lambda path: path.write_bytes(b"\x1c\0\0\0TFL3" + bytes(40)), ("TensorFlow Lite", "tf2onnx")),
        ("m.onnx.gz", lambda path: path.write_bytes(gzip.compress(relu().SerializeToString())), ("gzip", "gunzip")),
        ("m.txtpb", lambda path: onnx.save(relu(), path), ("text format", "onnx.save")),
        ("m.onnxtxt", lambda path: path.write_text(onnx.printer.to_text(relu())), ("text format", "onnx.save")),
        ("m.json", lambda path: onnx.save(relu(), path), ("text format", "onnx.save")),
        ("saved", lambda path: (path.mkdir(), (path / "saved_model.pb").touch()), ("SavedModel", "model.save")),
    ],
)
def test_another_format_is_named_with_its_remedy(command, name, write, words):
    write(Path(name))
    with refusal(*words):
        command(f"build {name}")


def test_many_nodes_of_a_few_unknown_operators_take_a_line_each():
    chain = "  ".join(f"v{i + 1} = {('Foo', 'Bar', 'Baz')[i % 3]}(v{i})" for i in range(182))
    with refusal("182 nodes", "Foo", "Bar", "Baz", "60 more") as caught:
        camshaft.build(parse(f"(float[4] v0) => (float[4] v182) {{ {chain} }}"))
    assert len(str(caught.value).splitlines()) == 4
