"""The samples of the page for PyTorch users run as written, and the pretrained ones give their own answers."""

import pytest
import torch

from support import code_blocks
from torch_support import error_of

PRETRAINED = ("timm", "sentence_transformers", "pipeline")
BLOCKS = code_blocks("docs/pytorch.md", "python")


def run(blocks):
    assert blocks
    names = {}
    for block in blocks:
        exec(compile(block, "docs/pytorch.md", "exec"), names)
    return names


def test_samples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run([block for block in BLOCKS if not any(word in block for word in PRETRAINED)])


def test_the_readme_starts_with_the_same_sample():
    assert code_blocks("README.md", "python")[0] == BLOCKS[0]


@pytest.mark.full
@pytest.mark.parametrize("library", PRETRAINED)
def test_pretrained_models_need_one_changed_line(library, caplog):
    (block,) = (block for block in BLOCKS if library in block)
    plain = [line for line in block.splitlines() if "camshaft" not in line]
    assert len(plain) == len(block.splitlines()) - 1
    with caplog.at_level("INFO", "camshaft"):
        results = []
        for source in (block, "\n".join(plain)):
            torch.manual_seed(0)
            results.append(run([source])["result"])
    said = [record for record in caplog.records if record.name == "camshaft"]
    assert [record.message for record in said if record.levelname == "WARNING"] == []
    assert any("built the engine" in record.message for record in said)
    if library == "pipeline":
        assert (
            [each["label"] for each in results[0]] == [each["label"] for each in results[1]] == ["POSITIVE", "NEGATIVE"]
        )
        results = [[each["score"] for each in result] for result in results]
    assert error_of(*map(torch.as_tensor, results)) < 1e-4
