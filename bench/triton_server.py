"""Rate and latency through Triton, beside a back end that only echoes. It fails under 80% of that one's best rate.

    unshare -rn python bench/triton_server.py [perceptron] [resnet50] [--connections 32 256] [--seconds 3]

Each connection sends one row at a time over HTTP, and every answer is checked. The perceptron is FP32, with 1024 inputs
and three hidden layers of 4096. ResNet-50 is FP16, and takes uint8 images. `make test` installs the server.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import camshaft
import http_load
from camshaft import serving
from http_load import Arrays

LEAST_SHARE = 0.8
ROUNDS = 3
ECHO = """backend: "echo"  max_batch_size: {rows}  dynamic_batching {{}}  instance_group [{{ kind: KIND_CPU count: 2 }}]
input {{ name: "x" data_type: TYPE_FP32 dims: [1024] }}  output {{ name: "y" data_type: TYPE_FP32 dims: [16] }}
"""


def resnet50(device: str, most_rows: int, tune: bool) -> camshaft.Engine:
    import models

    shapes = {"image": [(rows, 224, 224, 3) for rows in (1, most_rows, most_rows)]}
    pixels = camshaft.Pixels(scale=1 / 255, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
    path = models.export("resnet50")
    options = {"precision": "fp16", "input_layout": "nhwc", "pixels": pixels}
    return camshaft.build(path, device=device, shapes=shapes, tune=tune, **options)


def cases_for(engine: camshaft.Engine) -> list[tuple[Arrays, np.ndarray]]:
    (given,), rng = engine.inputs, np.random.default_rng(0)
    shape = (32, 1, *given.shape[1:])
    rows = rng.integers(0, 256, shape, np.uint8) if given.dtype == "uint8" else rng.standard_normal(shape, np.float32)
    return [({given.name: row}, *engine.run({given.name: row}).values()) for row in rows]


def add_echo(folder: Path, rows: int) -> None:
    for part in "backends/echo", "models/echo/1":
        (folder / part).mkdir(parents=True)
    (folder / "models/echo/config.pbtxt").write_text(ECHO.format(rows=rows))
    flags = ("-shared", "-fPIC", f"-I{http_load.HERE.parent / 'hosts'}")
    http_load.compile_cpp("echo_backend.cpp", folder / "backends/echo/libtriton_echo.so", *flags)


@contextmanager
def running(command: list[str], log: Path) -> Iterator[None]:
    with log.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=file) as server:
        try:
            while "Started Metrics Service" not in log.read_text():
                if server.poll() is not None:
                    raise SystemExit(log.read_text())
                time.sleep(0.1)
            yield
        finally:
            server.terminate()


def compare(load: http_load.Load, cases: dict[str, list], connections: list[int], seconds: float) -> dict[str, float]:
    """The models take turns. It gives each one's best rate."""
    best = dict.fromkeys(cases, 0.0)
    for count in connections:
        runs = [{name: load.run(name, cases[name], count, seconds / ROUNDS) for name in cases} for _ in range(ROUNDS)]
        for name in cases:
            figures = http_load.median([run[name] for run in runs])
            best[name] = max(best[name], figures.rate)
            print(figures.row(f"{name}, {count} connections"), flush=True)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=["perceptron", "resnet50"])
    parser.add_argument("--connections", type=int, nargs="+", default=[32, 256])
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--max-batch", type=int, default=32)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--no-tune", action="store_true", help="for ResNet-50")
    parser.add_argument("--server", default=f"{sys.prefix}/triton/pytriton/tritonserver/bin/tritonserver")
    options = parser.parse_args()
    builders = {"perceptron": http_load.perceptron, "resnet50": partial(resnet50, tune=not options.no_tune)}
    http_load.require_own_network()
    with tempfile.TemporaryDirectory() as name:
        folder, cases = Path(name), {}
        for model in options.models:
            engine = builders[model](options.device, options.max_batch)
            engine.save(folder / f"{model}.plan")
            cases[model] = cases_for(engine)
        plans = {model: folder / f"{model}.plan" for model in cases}
        _, *arguments = serving.write_triton_repository(plans, folder, device=options.device)
        if "perceptron" in cases:
            add_echo(folder, options.max_batch)
            cases["echo"] = [(inputs, inputs["x"][:, :16]) for inputs, _ in cases["perceptron"]]
        load = http_load.Load(folder)
        print(engine.device.name, flush=True)
        with running([options.server, *arguments, "--allow-gpu-metrics=false"], folder / "log"):
            best = compare(load, cases, options.connections, options.seconds)
    if "echo" in best:
        share = best["perceptron"] / best["echo"]
        print(f"The perceptron reaches {share:.0%} of the echo's rate")
        sys.exit(share < LEAST_SHARE)


if __name__ == "__main__":
    main()
