"""The libFuzzer programs of the `asan` preset, each for $CAMSHAFT_FUZZ_SECONDS. Corpora are kept beside them."""

import contextlib
import os
import re
from pathlib import Path

import pytest

import camshaft
from support import ROOT, call, gated_conv, node_cases

pytestmark = pytest.mark.full

FOLDER = ROOT / "build-asan/tests/fuzz"
SECONDS = int(os.environ.get("CAMSHAFT_FUZZ_SECONDS", "30"))
MOST_BYTES = 8192


def models():
    """Two of ONNX's node tests for each operator: one as it is, and one with dynamic sizes."""
    by_operator = {}
    for case in filter(node_cases.is_plain, node_cases.cases().values()):
        if len(case.model.graph.node) == 1:
            by_operator.setdefault(case.model.graph.node[0].op_type, []).append(case.model)
    chosen = [(each[0], node_cases.with_dynamic_sizes(each[-1])) for each in by_operator.values()]
    return [model.SerializeToString() for pair in [(gated_conv(),), *chosen] for model in pair]


def plans():
    yield (ROOT / "tests/python/fixtures/format1.plan").read_bytes()
    for model in models():
        with contextlib.suppress(camshaft.Error):
            yield camshaft.build(model, device="reference", tune=False, log=lambda *_: None).serialize()


SEEDS = {
    "onnx": models,
    "plan": plans,
    "timing_cache": lambda: [b"wcamshaft-timings 1\n" + bytes(17), b"e\x02k\x02v", b"t\x02\x12reference" + bytes(9)],
    "calibration_cache": lambda: [
        b"\xef\xbb\xbfTRT-8601-EntropyCalibration2\r\nx: 3c010a14\n\n(a: 0) [b]: 0x3d4c3c6a\n"
    ],
}


def seed(reader: str, corpus: Path) -> None:
    corpus.mkdir(exist_ok=True)
    for number, content in enumerate(SEEDS[reader]()):
        if len(content) <= MOST_BYTES:
            (corpus / f"seed-{number}").write_bytes(content)


@pytest.mark.parametrize("reader", SEEDS)
def test_a_reader_survives_fuzzing(reader):
    program = FOLDER / f"fuzz_{reader}"
    if not program.exists():
        pytest.skip("needs the asan preset, which make test-full builds")
    seed(reader, corpus := FOLDER / f"{reader}-corpus")
    limits = (f"-max_total_time={SECONDS}", f"-max_len={MOST_BYTES}", "-timeout=120", "-rss_limit_mb=3000")
    # Leaks are still reported at the end.
    limits += ("-detect_leaks=0", "-entropic_scale_per_exec_time=1")
    # A refused allocation is an error that the readers handle.
    sanitizer = {"ASAN_OPTIONS": "allocator_may_return_null=1:max_allocation_size_mb=1024:malloc_context_size=2"}
    result = call(program, corpus, *limits, "-malloc_limit_mb=1000000000", cwd=FOLDER, env=os.environ | sanitizer)
    assert re.search(r"^Done \d+ runs", result.stderr, re.MULTILINE)
