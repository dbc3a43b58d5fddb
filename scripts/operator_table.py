#!/usr/bin/env python3
"""Runs ONNX's node tests on the CPU and the first GPU, and rewrites the results in docs/reference/operators.md."""

import multiprocessing
import os
import sys
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import onnx

import camshaft

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests/python"))

from support import node_cases  # noqa: E402

HEADING = "## Results of ONNX's node tests"


def is_supported(operator: str) -> bool:
    """A node without inputs is refused either way, but only an unknown operator is refused for what it is."""
    try:
        camshaft.build(onnx.parser.parse_model(f'<opset_import: ["": 21]> g () => (y) {{ y = {operator}() }}'))
    except camshaft.Error as error:
        return not any(words in str(error) for words in ("operator", "image files"))
    return True


def group_of(case: Any) -> str:
    if not node_cases.is_plain(case):
        return "With strings, sequences, optionals or other element types as inputs or outputs"
    if any(node.domain for node in case.model.graph.node):
        return "On plain tensors, outside the default domain"
    if node_cases.is_random(case):
        return "On plain tensors, with unseeded random outputs (only type, shape and range are checked)"
    return "On plain tensors, in the default domain"


def verdict_of(name: str, device: str) -> str:
    return str(node_cases.run(node_cases.cases()[name], device=device).verdict)


def run_cases() -> tuple[list[camshaft.DeviceInfo], dict[str, dict[str, str]]]:
    """The devices, and each one's verdict on each case."""
    cases = node_cases.cases()
    runs = {}
    # On a GPU the time goes in compiling kernels. The workers start first, as CUDA does not survive a fork.
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        devices = sorted(camshaft.devices(), key=lambda device: device.id)[:2]
        for device in devices:
            verdicts = pool.map(partial(verdict_of, device=device.id), cases, chunksize=4)
            runs["CPU" if device.id == "cpu" else "GPU"] = {
                case.name: verdict for case, verdict in zip(cases.values(), verdicts, strict=True)
            }
    return devices, runs


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    devices, runs = run_cases()
    groups: dict[str, list[str]] = defaultdict(list)
    by_operator: dict[str, list[str]] = defaultdict(list)
    for case in node_cases.cases().values():
        groups[group_of(case)].append(case.name)
        if len(case.model.graph.node) == 1 and node_cases.is_plain(case):
            by_operator[case.model.graph.node[0].op_type].append(case.name)

    lines = [
        HEADING,
        "",
        f"`scripts/operator_table.py` wrote this section, from onnx {onnx.__version__} on "
        f"{' and '.join(device.name for device in devices)}.",
        "Every graph input is left a run-time input, and no layer but Det and Unique may fall back to the reference.",
        "",
        row("Cases", "Device", "Passed", "Refused", "Outside the tolerance"),
        "|---" * 5 + "|",
    ]
    for group, names in sorted(groups.items(), key=lambda item: -len(item[1])):
        for i, (device, verdicts) in enumerate(runs.items()):
            count = Counter(verdicts[name] for name in names)
            lines.append(row("" if i else group, device, count["passed"], count["refused"], count["wrong"]))
    for device, verdicts in runs.items():
        differing = ", ".join(sorted(name for name, verdict in verdicts.items() if verdict == "wrong"))
        lines += ["", f"Outside the tolerance on the {device}: {differing or 'none'}."]
    lines += [
        "",
        f"{' and '.join(node_cases.UNALIGNED_CORNERS)} differ on purpose. They align corners to a length that is not "
        "a whole number, and so miss the last corner. Camshaft gives what ONNX Runtime does.",
    ]
    header = ["Operator", "Supported", "One-node cases on plain tensors", *(f"Pass on the {device}" for device in runs)]
    lines += ["", row(*header), "|---" * len(header) + "|"]
    for operator in sorted({schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ""}):
        names = by_operator[operator]
        passed = (sum(verdicts[name] == "passed" for name in names) if names else "" for verdicts in runs.values())
        lines.append(row(operator, "yes" if is_supported(operator) else "no", len(names), *passed))
    page = ROOT / "docs/reference/operators.md"
    page.write_text(page.read_text().partition(HEADING)[0] + "\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
