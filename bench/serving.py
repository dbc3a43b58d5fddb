"""Rate and latency of `camshaft serve`, beside an empty deployment on the same Ray. It fails under 80% of that rate.

    unshare -rn python bench/serving.py [--connections 32] [--seconds 9] [--width 4096] [--device auto]

Each connection sends one row at a time, and every answer is checked. The model is an FP32 perceptron of 1024 inputs and
three hidden layers. The two take turns. On a busy machine, go by the processor time that Ray's processes spend.
"""

import argparse
import os
import statistics
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

import http_load
from camshaft import serving

LEAST_SHARE = 0.8
ROUNDS = 3


def deploy_empty() -> None:
    """It only takes in the request, as any model must."""
    from ray import serve
    from starlette.requests import Request
    from starlette.responses import Response

    @serve.deployment(ray_actor_options={"num_cpus": 0}, max_ongoing_requests=64)
    async def empty(request: Request) -> Response:
        await request.body()
        return Response(bytes(64))

    quiet = {"log_level": "WARNING", "enable_access_log": False}
    serve.run(empty.bind(), name="empty", route_prefix="/v2/models/empty", logging_config=quiet)


def server_seconds() -> float:
    """The processor time so far of the processes in this network."""
    ours, ticks = os.readlink("/proc/self/ns/net"), 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.readlink(process / "ns/net") == ours:
                ticks += sum(map(int, (process / "stat").read_text().rpartition(")")[2].split()[11:13]))
    return ticks / os.sysconf("SC_CLK_TCK")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--connections", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=9)
    parser.add_argument("--width", type=int, default=4096, help="of the hidden layers")
    parser.add_argument("--max-batch", type=int, default=32)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    http_load.require_own_network()
    engine = http_load.perceptron(options.device, options.max_batch, options.width)
    rows = np.random.default_rng(0).standard_normal((32, 1, 1024), np.float32)
    cases = {
        "empty": [({"x": row}, np.zeros(16, np.float32)) for row in rows],
        "model": [({"x": row}, engine.run({"x": row})["y"]) for row in rows],
    }
    runs, costs = {name: [] for name in cases}, {name: [] for name in cases}
    with tempfile.TemporaryDirectory() as folder:
        engine.save(plan := Path(folder, "model.plan"))
        load = http_load.Load(Path(folder))
        with serving.serve({"model": plan}, serving.Settings(device=options.device, max_batch=options.max_batch)):
            deploy_empty()
            for name in list(cases) * ROUNDS:
                before = server_seconds()
                runs[name].append(load.run(name, cases[name], options.connections, options.seconds / ROUNDS))
                costs[name].append((server_seconds() - before) / runs[name][-1].answers * 1e3)
    print(f"{engine.device.name}, {options.connections} connections")
    for name in cases:
        print(f"{http_load.median(runs[name]).row(name)}   {statistics.median(costs[name]):5.2f} ms of CPU each")
    share = http_load.median(runs["model"]).rate / http_load.median(runs["empty"]).rate
    print(f"The model reaches {share:.0%} of the empty deployment's rate")
    sys.exit(share < LEAST_SHARE)


if __name__ == "__main__":
    main()
