"""Times Camshaft beside PyTorch and cuDNN on a GPU, in FP16, and prints a Markdown table.

    python bench/gpu.py                              # the named models, with all peers
    python bench/gpu.py resnet50:1,128 timm/convnext_tiny:64 --peers --layers
    python bench/gpu.py resnet50:128 bert:64 --peers --build-times

Each contender is checked against FP32 and then replayed in a CUDA graph. Inputs are FP16 and on the device: Camshaft
takes the model's own layout, and the peers get channels-last. The ratio is the fastest peer's time over Camshaft's.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

PEERS = {"eager": "Eager ms", "compiled": "torch.compile ms", "cudnn": "cuDNN fused ms"}
TARGETS = {
    "resnet50": {1: 2.0, 8: 1.4, 128: 1.35},
    "mobilenet_v2": {1: 2.0, 128: 2.2},
    "vit_b_16": {1: 1.5, 64: 1.3},
    "bert": {1: 1.4, 64: 1.1},
}
OTHER_TARGETS = {1: 1.1, 64: 1.1}

Row = dict[str, Any]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", default=list(TARGETS), metavar="MODEL[:BATCH,...]", help="see models.py")
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=list(PEERS), help="with no names, none")
    parser.add_argument("--layers", action="store_true", help="also print Camshaft's time by layer")
    parser.add_argument("--build-times", action="store_true", help="also time builds, one at a time")
    parser.add_argument("--dynamic", action="store_true", help="build for batches from 1 to twice the row's")
    parser.add_argument("--jobs", type=int, default=12, help="rows that prepare side by side")
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    parser.add_argument("--lock", type=Path, help=argparse.SUPPRESS)
    return parser.parse_args()


def targets(name: str) -> dict[int, float]:
    return TARGETS.get(name, OTHER_TARGETS)


def expand(rows: list[str]) -> list[str]:
    expanded = []
    for row in rows:
        name, _, batches = row.partition(":")
        expanded += [f"{name}:{batch}" for batch in (batches.split(",") if batches else targets(name))]
    return expanded


def run_apart(row: str, lock: Path) -> Row | None:
    command = [sys.executable, __file__, *sys.argv[1:], "--only", row, "--lock", str(lock)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        print(f"{row} failed", file=sys.stderr)
        return None
    result: Row = json.loads(done.stdout.splitlines()[-1])
    times = ", ".join(f"{name} {ms:.3f} ms" for name, ms in result["milliseconds"].items())
    print(f"{row}: {times}", file=sys.stderr)
    return result


def cells(row: Row, peers: list[str]) -> dict[str, str]:
    times = row["milliseconds"]
    found = {"Model": row["model"], "Batch": str(row["batch"]), "Camshaft ms": f"{times['camshaft']:.3f}"}
    found |= {PEERS[peer]: f"{times[peer]:.3f}" if peer in times else "" for peer in peers}
    if peers:
        theirs = [times[peer] for peer in peers if peer in times]
        found["Ratio"] = f"{min(theirs) / times['camshaft']:.2f}" if theirs else ""
        found["Target"] = str(targets(row["model"]).get(row["batch"], ""))
    found["Error"] = f"{row['errors']['camshaft']:.1e}"
    found["Activations MB"] = f"{row['activation_bytes'] / 1e6:.0f}"
    if "build_seconds" in row:
        found |= zip(
            ("Cold build s", "Warm build s", "Load s"), (f"{s:.2f}" for s in row["build_seconds"]), strict=True
        )
    return found


def print_table(rows: list[Row], peers: list[str]) -> None:
    for row in rows:
        if "layers" in row:
            print(f"{row['model']}, batch {row['batch']}", "", *row["layers"], "", sep="\n")
    table = [cells(row, peers) for row in rows]
    print(f"{rows[0]['device']}, FP16\n")
    print("|", " | ".join(table[0]), "|")
    print("|---" + "|--:" * (len(table[0]) - 1) + "|")
    for line in table:
        print("|", " | ".join(line.values()), "|")


def main() -> int:
    options = parse_options()
    if options.only:
        import gpu_row  # Only the rows' processes pay for importing PyTorch.

        name, _, batch = options.only.partition(":")
        print(json.dumps(gpu_row.measure(name, int(batch), options)))
        return 0
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(lambda row: run_apart(row, Path(folder) / "gpu.lock"), expand(options.rows)))
    rows = [row for row in results if row is not None]
    if rows:
        print_table(rows, options.peers)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    return 0 if len(rows) == len(results) else 1


if __name__ == "__main__":
    sys.exit(main())
