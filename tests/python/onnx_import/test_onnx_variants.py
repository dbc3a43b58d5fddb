"""ONNX's one-node tests in other types and opsets, when empty, and with constant inputs."""

import pytest

from support import node_variants

CHANGES = [
    node_variants.with_other_types,
    node_variants.with_older_opsets,
    node_variants.with_empty_inputs,
    node_variants.with_constant_inputs,
]


@pytest.mark.parametrize("per_operator", [1, pytest.param(8, marks=pytest.mark.full)])
@pytest.mark.parametrize("change", CHANGES, ids=lambda change: change.__name__)
def test_a_changed_node_gives_the_judges_answer(change, per_operator):
    variants = [variant for case in node_variants.originals(per_operator) for variant in change(case)]
    assert len(variants) > 100
    faults = list(filter(None, map(node_variants.fault_of, variants)))
    assert not faults, "\n".join(faults)
