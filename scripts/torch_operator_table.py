#!/usr/bin/env python3
"""Writes docs/reference/pytorch-operators.md from PyTorch's OpInfo samples. It fails if any result is wrong."""

import argparse
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests/python/torch_frontend"))

import torch  # noqa: E402

import operator_samples  # noqa: E402

PAGE = ROOT / "docs/reference/pytorch-operators.md"
SAMPLES_EACH, CALLS_EACH = 40, 40

TEXT = """# PyTorch operators

Camshaft converts {converted} of the {core} core ATen operators that are not for gradients. PyTorch decomposes most
other operators into these. One that cannot be converted is [refused by name](../pytorch.md#what-is-refused), and
`torch.compile` leaves it in PyTorch.

`python scripts/torch_operator_table.py` writes this page. It runs PyTorch {version}'s own OpInfo samples in FP32, int64
and bool, makes a CPU engine of each operator call that they lead to, and compares its result with PyTorch's. It takes
up to {calls} distinct calls for each operator and type. Each call either agreed, or was refused for a reason below. For
random and uninitialised tensors, only types and shapes are compared.

## Refused

| Operator | Which calls | Why |
|---|---|---|
{refused}

## Core ATen operators that convert

{core_names}

## Others that have their own converters

{other_names}
"""


def short(name: str) -> str:
    return f"`{name.removeprefix('aten::')}`"


def listed(names: list[str]) -> str:
    return textwrap.fill(", ".join(map(short, names)), 120)


def row(name: str, verdict: operator_samples.Verdict) -> str:
    # A reason may go on to give one call's type and shape.
    reasons = sorted({reason.partition(", not ")[0] for reason in verdict.refused}) or ["it has no converter"]
    return f"| {short(name)} | {'Some' if verdict.passed else 'All'} | {'; '.join(reasons)} |"


def page(verdicts: dict[str, operator_samples.Verdict]) -> str:
    core = operator_samples.core_operators()
    passed = sorted(name for name, verdict in verdicts.items() if verdict.passed)
    refused = {name for name, verdict in verdicts.items() if verdict.refused} | set(core).difference(passed)
    converted = [name for name in passed if name in core]
    return TEXT.format(
        converted=len(converted),
        core=len(core),
        version=".".join(torch.__version__.split(".")[:2]),
        calls=CALLS_EACH,
        refused="\n".join(row(name, verdicts[name]) for name in sorted(refused)),
        core_names=listed(converted),
        other_names=listed([name for name in passed if name not in core]),
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only check that the page is current")
    is_check = parser.parse_args().check
    verdicts = operator_samples.judge((torch.float32, torch.int64, torch.bool), SAMPLES_EACH, CALLS_EACH)
    if wrong := [line for verdict in verdicts.values() for line in verdict.wrong]:
        print(*wrong, sep="\n")
        return 1
    if not is_check:
        PAGE.write_text(page(verdicts))
    elif PAGE.read_text() != page(verdicts):
        print(f"{PAGE} is out of date; run {__file__}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
