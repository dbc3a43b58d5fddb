"""Times FP16 engines with the overflow guard beside the same engines without it, on the same tactics.

    python bench/overflow_guard.py                  # on a GPU, where the guard may cost 2%
    python bench/overflow_guard.py --device cpu     # 3%
    python bench/overflow_guard.py mobilenet_v2:1 vit_b_16:8 --untuned

A row is MODEL:BATCH. The two engines take turns, and the cost is the median of the turns' ratios. The guard may add 1 s
to a build. The exit status is 1 if a row misses either target.
"""

from __future__ import annotations

import argparse
import statistics
import time
from typing import Any

import camshaft
import models

ROWS = {"cuda": ["resnet50:1", "resnet50:32", "bert:1", "bert:32"], "cpu": ["resnet50:1", "bert:1"]}
MOST_COST = {"cuda": 0.02, "cpu": 0.03}
RUNS_IN_A_TURN = {"cuda": 50, "cpu": 3}
MOST_BUILD_SECONDS = 1.0


def timed_build(*arguments: Any, **options: Any) -> tuple[camshaft.Engine, float]:
    """The second of two builds. In a virtual machine, the first also pays for memory that was never touched before."""
    camshaft.build(*arguments, **options)
    started = time.perf_counter()
    engine = camshaft.build(*arguments, **options)
    return engine, time.perf_counter() - started


def meets_targets(row: str, options: argparse.Namespace) -> bool:
    name, batch = row.split(":")
    model = models.make(name)
    path = models.export(model)
    inputs = {key: x.numpy() for key, x in model.inputs(int(batch)).items()}
    shapes = {key: x.shape for key, x in inputs.items()}
    settings: dict[str, Any] = {"precision": "fp16", "device": options.device, "shapes": shapes}
    settings["tactics"] = camshaft.build(path, tune=not options.untuned, **settings).tactics
    plain, plain_seconds = timed_build(path, disabled_passes=["guard_overflow"], **settings)
    guarded, guarded_seconds = timed_build(path, **settings)

    contexts = [plain.context(), guarded.context()]
    contexts[1].run(inputs)  # Raises if the guard trips, when its times would mean nothing.
    runs = RUNS_IN_A_TURN[options.device]
    turns = [[statistics.median(each.time(inputs, runs=runs)) for each in contexts] for _ in range(options.turns)]
    cost = statistics.median(on / off for off, on in turns) - 1
    off, on = (statistics.median(times) for times in zip(*turns, strict=True))
    added = guarded_seconds - plain_seconds
    print(f"{row:<16} off {off:9.4f} ms   on {on:9.4f} ms   cost {cost:+6.2%}   build {added:+.2f} s", flush=True)
    return cost <= MOST_COST[options.device] and added <= MOST_BUILD_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="MODEL:BATCH")
    parser.add_argument("--device", choices=ROWS, default="cuda")
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--untuned", action="store_true", help="choose tactics by the cost model")
    options = parser.parse_args()
    missed = [row for row in options.rows or ROWS[options.device] if not meets_targets(row, options)]
    if missed:
        raise SystemExit(f"over the target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
