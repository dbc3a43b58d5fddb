"""The manual's code samples and the examples run as written."""

import inspect
import os
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import camshaft
from support import ROOT, code_blocks, image_model, needs_gpu, python, random, saved

PAGES = ["README.md", "CHANGELOG.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]
# Their samples need Keras or PyTorch, and run among the tests of those front ends.
FRONT_END_PAGES = ("docs/generation", "docs/keras", "docs/pytorch")


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(image_model(), Path("model.onnx"))
    np.save("x.npy", random(1, 3, 32, 32))
    Image.new("RGB", (48, 40), "orange").save("cat.jpg")


def run_blocks(page, blocks):
    names = {}
    for block in blocks:
        exec(compile(block, page, "exec"), names)


def plain_blocks(page):
    """The Python samples that need neither PyTorch nor a server."""
    return [block for block in code_blocks(page, "python") if not re.search("torch|tritonclient", block)]


def commands(page):
    """Each command that needs no GPU and ends by itself, as the variable that it sets, if any, and its arguments."""
    text = "".join(code_blocks(page, "sh"))
    return re.findall(r"^(\w+=\S+ )?(camshaft (?!serve|bench --report).*)", text, re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if not page.startswith(FRONT_END_PAGES) and (plain_blocks(page) or commands(page))]
)
def test_samples(page, monkeypatch):
    if page == "docs/plugins.md":
        monkeypatch.setenv("CAMSHAFT_DEVICE", "cpu")
    run_blocks(page, plain_blocks(page))
    for setting, line in commands(page):
        environment = os.environ | dict(word.split("=") for word in setting.split())
        assert python("-m", *shlex.split(line, comments=True), env=environment).stdout


@pytest.mark.full
def test_samples_with_pretrained_decoders():
    run_blocks("docs/generation.md", code_blocks("docs/generation.md", "python"))
    for _, line in commands("docs/generation.md"):
        assert python("-m", *shlex.split(line)).stdout


@needs_gpu
@pytest.mark.parametrize("page", ["docs/gpu-arrays.md", "docs/plugins.md"])
def test_samples_with_gpu_tensors(page):
    pytest.importorskip("torch")
    blocks = [block for block in code_blocks(page, "python") if "torch" in block]
    assert blocks
    run_blocks(page, blocks)


def test_the_first_sample_is_one_that_the_pytorch_tests_run():
    assert code_blocks("README.md", "python")[0] in code_blocks("docs/pytorch.md", "python")


def test_the_reference_lists_every_build_option():
    page = (ROOT / "docs/reference/build-options.md").read_text()
    _, *options = inspect.signature(camshaft.build).parameters
    assert [option for option in options if f"`{option}`" not in page] == []


def test_the_reference_lists_the_variables_that_are_read():
    folders = (ROOT / folder for folder in ("src", "compat", "python"))
    sources = (file for folder in folders for suffix in ("cpp", "py") for file in folder.rglob(f"*.{suffix}"))
    read = {name for file in sources for name in re.findall(r'"(CAMSHAFT_\w+)"', file.read_text())}
    assert set(re.findall(r"CAMSHAFT_\w+", (ROOT / "docs/reference/build-options.md").read_text())) == read


def test_the_guide_to_extending_quotes_the_sources():
    blocks = code_blocks("docs/extending.md", "cpp")
    assert blocks
    for block in blocks:
        heading, _, code = block.partition("\n")
        source = (ROOT / heading.removeprefix("// ")).read_text()
        for excerpt in code.split("\n\n"):
            assert " ".join(excerpt.split()) in " ".join(source.split()), heading


@pytest.mark.parametrize("name", PAGES)
def test_links_and_paths_lead_somewhere(name):
    page = ROOT / name
    text = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
    for path in re.findall(r"`((?:src|tests|bench|examples|scripts|compat)/[\w./]+)`", text):
        assert (ROOT / path).exists(), path
    assert name == "README.md" or f"({name})" in (ROOT / "README.md").read_text()


def test_the_hand_written_example():
    printed = python(ROOT / "examples/hand_written.py").stdout
    assert printed == "batch 1: shape (1, 10), total 1.000\nbatch 4: shape (4, 10), total 4.000\n"


def test_the_demo_ranks_the_related_sentence_first():
    lines = python(ROOT / "examples/rank_sentences.py").stdout.splitlines()
    assert "Fusing layers" in lines[3]
    assert lines[-1].endswith(" ms")
