"""Pretrained models as ONNX Runtime's optimisers and quantisers write them, on one CPU thread, beside ONNX Runtime.

    python bench/ort_tools.py                      # every case
    python bench/ort_tools.py minilm:dynamic+all   # MODEL:TOOLS

Times are the least CPU time of alternating runs. A ratio is ONNX Runtime's time over ours, and its target is 1.
The rewritten models are kept in $CAMSHAFT_BENCH_CACHE, if that is set.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read as ONNX Runtime loads.
import onnxruntime

import camshaft

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/python"))

from support import ort_tools, relative_error

ROUNDS = 15


def milliseconds(run: Callable[[], object]) -> float:
    start = time.thread_time()
    run()
    return (time.thread_time() - start) * 1000


def measure(name: str, recipe: str, folder: Path) -> str:
    source, feeds = ort_tools.PRETRAINED[name](folder)
    path = folder / f"{name}-{recipe}.onnx"
    if not path.exists():
        ort_tools.rewritten(source, recipe, feeds, folder).rename(path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    context = camshaft.build(path, device="cpu", threads=1).context()
    error = relative_error(next(iter(context.run(feeds).values())), session.run(None, feeds)[0])
    rounds = [
        (milliseconds(lambda: context.run(feeds)), milliseconds(lambda: session.run(None, feeds)))
        for _ in range(ROUNDS)
    ]
    ours, theirs = map(min, zip(*rounds, strict=True))
    return f"| {name} | {recipe} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.2f} | {error:.0e} |"


def main() -> None:
    cases = [case.split(":") for case in sys.argv[1:]] or ort_tools.PRETRAINED_CASES
    print(f"{camshaft.devices()[0].name}, ONNX Runtime {onnxruntime.__version__}\n")
    print(f"| Model | Tools | Camshaft, ms | ONNX Runtime, ms | Ratio | Difference |\n{'|---' * 6}|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, recipe in cases:
            print(measure(name, recipe, Path(os.environ.get("CAMSHAFT_BENCH_CACHE", scratch))), flush=True)


if __name__ == "__main__":
    main()
