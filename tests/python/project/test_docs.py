"""The manual's code samples and the examples run as written."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from support import ROOT, code_blocks, image_model, needs_gpu, python, random, saved

PAGES = [
    "README.md",
    "docs/python.md",
    "docs/commands.md",
    "docs/dynamic-shapes.md",
    "docs/tensorrt.md",
    "docs/plugins.md",
    "docs/precision.md",
    "docs/images.md",
]


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(image_model(), Path("model.onnx"))
    np.save("x.npy", random(1, 3, 32, 32))


def run_blocks(page, blocks):
    assert blocks
    names = {}
    for block in blocks:
        exec(compile(block, page, "exec"), names)


@pytest.mark.parametrize("page", [page for page in PAGES if code_blocks(page, "python")])
def test_python_samples(page, monkeypatch):
    if page == "docs/plugins.md":
        monkeypatch.setenv("CAMSHAFT_DEVICE", "cpu")
    run_blocks(page, [block for block in code_blocks(page, "python") if "torch" not in block])


@needs_gpu
@pytest.mark.parametrize("page", ["docs/python.md", "docs/plugins.md"])
def test_python_samples_with_gpu_tensors(page):
    pytest.importorskip("torch")
    run_blocks(page, [block for block in code_blocks(page, "python") if "torch" in block])


@pytest.mark.parametrize("page", ["README.md", "docs/commands.md", "docs/precision.md", "docs/images.md"])
def test_command_samples(page):
    lines = [line for block in code_blocks(page, "sh") for line in block.splitlines() if line.startswith("camshaft ")]
    assert lines
    for line in lines:
        assert python("-m", *shlex.split(line, comments=True)).stdout


def test_the_guide_to_extending_quotes_the_sources():
    blocks = code_blocks("docs/extending.md", "cpp")
    assert blocks
    for block in blocks:
        heading, _, code = block.partition("\n")
        source = (ROOT / heading.removeprefix("// ")).read_text()
        for excerpt in code.split("\n\n"):
            assert " ".join(excerpt.split()) in " ".join(source.split()), heading


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    text = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
    for path in re.findall(r"`((?:src|tests|bench|examples|scripts|compat)/[\w./]+)`", text):
        assert (ROOT / path).exists()
    assert page.name == "README.md" or f"(docs/{page.name})" in (ROOT / "README.md").read_text()


def test_the_hand_written_example():
    printed = python(ROOT / "examples/hand_written.py").stdout
    assert printed == "batch 1: shape (1, 10), total 1.000\nbatch 4: shape (4, 10), total 4.000\n"


def test_the_demo_ranks_the_related_sentence_first():
    lines = python(ROOT / "examples/rank_sentences.py").stdout.splitlines()
    assert "Fusing layers" in lines[3]
    assert lines[-1].endswith(" ms")
