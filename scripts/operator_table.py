#!/usr/bin/env python3
"""Runs ONNX's node tests on $CAMSHAFT_DEVICE, and rewrites the results at the end of docs/operators.md."""

import sys
from collections import Counter, defaultdict
from pathlib import Path

import onnx

import camshaft

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests/python"))

import node_cases  # noqa: E402

HEADING = "## Results of ONNX's node tests"


def is_supported(operator: str) -> bool:
    """A node without inputs is refused either way, but only an unknown operator is refused for what it is."""
    try:
        camshaft.build(onnx.parser.parse_model(f'<opset_import: ["": 21]> g () => (y) {{ y = {operator}() }}'))
    except camshaft.Error as error:
        return not any(words in str(error) for words in ("operator", "image files"))
    return True


def main() -> None:
    differing: list[str] = []
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    by_operator: dict[str, Counter[str]] = defaultdict(Counter)
    for case in node_cases.cases().values():
        verdict = node_cases.run(case).verdict
        if verdict == "wrong":
            differing.append(case.name)
        nodes = case.model.graph.node
        if not node_cases.is_plain(case):
            group = "With strings, sequences, optionals or other element types as inputs or outputs"
        elif any(node.domain for node in nodes):
            group = "On plain tensors, outside the default domain"
        elif node_cases.is_random(case):
            group = "On plain tensors, with unseeded random outputs (only type, shape and range are checked)"
        else:
            group = "On plain tensors, in the default domain"
        totals[group][verdict] += 1
        if len(nodes) == 1 and node_cases.is_plain(case):
            by_operator[nodes[0].op_type][verdict] += 1

    device = camshaft.build(node_cases.cases()["abs"].model).device
    lines = [
        HEADING,
        "",
        f"`scripts/operator_table.py` wrote this section, from onnx {onnx.__version__} on {device.name}.",
        "Every graph input is left a run-time input.",
        "",
        "| Cases | Passed | Refused | Outside the tolerance |",
        "|---|---|---|---|",
        *(
            f"| {group} | {count['passed']} | {count['refused']} | {count['wrong']} |"
            for group, count in sorted(totals.items(), key=lambda item: -item[1].total())
        ),
        "",
        f"Outside the tolerance: {', '.join(differing) or 'none'}.",
        "",
        "| Operator | Supported | One-node cases on plain tensors that pass |",
        "|---|---|---|",
    ]
    for name in sorted({schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ""}):
        count = by_operator[name]
        passed = f"{count['passed']} of {count.total()}" if count else "none exist"
        lines.append(f"| {name} | {'yes' if is_supported(name) else 'no'} | {passed} |")
    page = ROOT / "docs/operators.md"
    page.write_text(page.read_text().partition(HEADING)[0] + "\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
