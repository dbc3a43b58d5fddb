"""Many threads on one engine, and the GIL."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import camshaft
from support import gated_conv, parse, random, refusal


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def hammer(engine, threads, runs):
    """Odd threads have contexts of their own. Every answer must be the single-threaded one."""
    inputs = [{"x": random(1 + seed % 5, 3, 16, 16, seed=seed)} for seed in range(17)]
    expected = [engine.run(each)["y"] for each in inputs]

    def work(thread):
        run = engine.context().run if thread % 2 else engine.run
        picks = np.random.default_rng(thread).integers(len(inputs), size=runs // threads)
        return all(np.array_equal(run(inputs[i])["y"], expected[i]) for i in picks)

    with ThreadPoolExecutor(threads) as pool:
        assert all(pool.map(work, range(threads)))


def test_threads_get_the_single_threaded_answers():
    hammer(camshaft.build(gated_conv()), threads=8, runs=2000)


@pytest.mark.full
def test_memory_stays_flat_over_a_hundred_thousand_runs():
    engine = camshaft.build(gated_conv())
    hammer(engine, threads=16, runs=10_000)
    before = resident_bytes()
    hammer(engine, threads=16, runs=100_000)
    assert resident_bytes() - before < 16 << 20


def test_builds_can_run_side_by_side():
    x = random(1, 3, 16, 16)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: camshaft.build(gated_conv(), tune=False).run({"x": x})["y"], range(8)))
    assert all(np.array_equal(y, results[0]) for y in results)


def test_a_run_releases_the_gil_and_its_context_refuses_a_second_thread():
    model = parse("(float[N, N] x) => (float[N, N] y) { y = MatMul(x, x) }")
    context, inputs = camshaft.build(model, tune=False).context(), {"x": random(256, 256)}
    context.run(inputs)
    started, stop = threading.Event(), threading.Event()

    def keep_running():
        started.set()
        while not stop.is_set():
            context.run(inputs)

    # With switching off, this thread gets the GIL back only while the other is inside a run.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(30)
    other = threading.Thread(target=keep_running)
    try:
        other.start()
        started.wait()
        with refusal("another thread"):
            context.run(inputs)
    finally:
        stop.set()
        sys.setswitchinterval(interval)
        other.join()
