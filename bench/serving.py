"""Throughput and latency of `camshaft serve` with batching on and off, beside the bare engine.

    python bench/serving.py [PLAN] [--clients 32] [--seconds 10] [--max-batch 32] [--device auto]

Each client sends one row at a time through tritonclient, and every answer is checked. Without a plan it uses a
perceptron of 1024 inputs and three hidden layers of 4096. Ray is started, so for a run that can reach no network:

    unshare -rn sh -c 'ip link set lo up; python bench/serving.py'
"""

import argparse
import itertools
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import tritonclient.http as triton
from tritonclient.utils import np_to_triton_dtype

import camshaft
from camshaft import serving
from camshaft.cli.bench import complete

WARM_UP = 3
"""Calls by each client. Among them are the batcher's trials."""

Arrays = dict[str, np.ndarray]


def perceptron(device: str, most_rows: int) -> camshaft.Engine:
    rng, graph = np.random.default_rng(0), camshaft.Graph()
    x = graph.input("x", "float32", ("batch", 1024))
    for before, after in itertools.pairwise((1024, 4096, 4096, 4096, 16)):
        x = graph.relu(graph.linear(x, rng.standard_normal((after, before), np.float32) * (2 / before) ** 0.5))
    graph.output("y", x)
    return camshaft.build(graph, device=device, shapes={"x": ((1, 1024), (most_rows, 1024), (most_rows, 1024))})


def measure(title: str, caller: Callable[[int], Callable[[], None]], callers: int, rows: int, seconds: float) -> None:
    def work(index: int) -> tuple[float, list[float]]:
        call = caller(index)
        for _ in range(WARM_UP):
            call()
        moments = [time.perf_counter()]
        while moments[-1] < moments[0] + seconds:
            call()
            moments.append(time.perf_counter())
        return (len(moments) - 1) / (moments[-1] - moments[0]), list(np.diff(moments))

    with ThreadPoolExecutor(callers) as pool:
        rates, latencies = zip(*pool.map(work, range(callers)), strict=True)
    p50, p99 = np.percentile(np.concatenate(latencies) * 1e3, (50, 99))
    print(f"{title:32}{sum(rates) * rows:10.0f} rows/s   p50 {p50:8.1f} ms   p99 {p99:8.1f} ms", flush=True)


def client_of(url: str, row: Arrays, expected: Arrays) -> Callable[[], None]:
    client = triton.InferenceServerClient(url.removeprefix("http://"))
    inputs = [triton.InferInput(k, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x) for k, x in row.items()]

    def call() -> None:
        result = client.infer("model", inputs)
        for name, y in expected.items():
            if not np.linalg.norm(result.as_numpy(name).astype(float) - y) <= 1e-2 * np.linalg.norm(y.astype(float)):
                raise SystemExit(f"a wrong answer for {name}")

    return call


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("plan", nargs="?", type=Path)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--max-batch", type=int, default=32)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    with ExitStack() as stack:
        plan = options.plan or Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.plan")
        if options.plan is None:
            perceptron(options.device, options.max_batch).save(plan)
        engine = camshaft.load(plan, device=options.device)
        print(f"{engine.precision} on {engine.device.name}, {options.clients} clients")
        batch = complete(engine, {}, {})
        count = len(next(iter(batch.values())))
        rows = [{name: x[i % count][None] for name, x in batch.items()} for i in range(options.clients)]
        answers = [engine.run(row) for row in rows]
        for inputs, size in ((rows[0], 1), (batch, count)):
            measure(
                f"bare engine, batch {size}", lambda _, x=inputs: lambda: engine.run(x), 1, size, options.seconds / 3
            )
        for title, most in (("off", 1), ("on", options.max_batch)):
            with serving.serve({"model": plan}, serving.Settings(device=options.device, max_batch=most)) as url:
                clients = lambda i, url=url: client_of(url, rows[i], answers[i])  # noqa: E731
                measure(f"served, batching {title}", clients, options.clients, 1, options.seconds)


if __name__ == "__main__":
    main()
