"""What scripts/diff_kernels.py counts as a difference."""

import runpy

import pytest

from support import ROOT

compare = runpy.run_path(str(ROOT / "scripts/diff_kernels.py"))["compare"]

OLD = {
    "headers/maths.cuh": "// Doubles.\nfloat twice(float x) { return 2.0f * x; }",
    "case.cu": '#include "maths.cuh"\nfloat kernel(float x) { return twice(x) + 1; }',
}
RENAMED = {
    "headers/codegen/scale.cuh": "float doubled(float x) {\n  return 2.0f * x;\n}",
    "case.cu": '#include "codegen/scale.cuh"\nfloat kernel(float x) { return doubled(x) + 1; }',
}


def test_renames_are_listed_and_pass_only_when_asked_to(capsys):
    assert compare(OLD, OLD, False, 10)
    assert not compare(OLD, RENAMED, False, 10)
    assert compare(OLD, RENAMED, True, 10)
    assert "twice became doubled in 2 files" in capsys.readouterr().out


@pytest.mark.parametrize(("before", "after"), [("+ 1", "- 1"), ("+ 1", "+ 2"), ("2.0f", "2.0")])
def test_a_change_of_maths_is_never_a_rename(before, after):
    assert not compare(OLD, {path: text.replace(before, after) for path, text in RENAMED.items()}, True, 10)


def test_a_lost_tactic_is_a_difference(capsys):
    assert not compare(OLD | {"other.cu": ""}, OLD, True, 10)
    assert "other.cu is gone" in capsys.readouterr().out
