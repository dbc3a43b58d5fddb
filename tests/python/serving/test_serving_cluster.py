"""Serving on a Ray cluster of two hosts, and scoring a data set with Ray Data."""

import http.client
import os
import secrets
import signal
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import camshaft
from support import ROOT, parse, python, random
from support.islands import HERE, THERE, eventually, island, stop

pytestmark = pytest.mark.full

REQUESTS, CLIENTS = 10_000, 32
WEIGHTS = random(16, 8)


def start_node(hosts, *arguments, prefix=()):
    command = (sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--num-cpus=1", "--disable-usage-stats")
    hosts.start_until("Ray runtime started", *prefix, *command, "--object-store-memory=200000000", *arguments)


def nodes_that_answered():
    with closing(http.client.HTTPConnection("127.0.0.1", 8000, timeout=60)) as connection:
        connection.request("GET", "/v2/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    return "".join(line for line in lines if line.startswith("ray_camshaft_requests_total"))


def test_two_nodes_answer_every_request_rightly_though_a_replica_is_killed(tmp_path):
    import tritonclient.http as triton
    from tritonclient.utils import InferenceServerException

    model = parse("(float[N, L, 16] x) => (float[N, L, 8] y) { m = MatMul(x, w)  y = Tanh(m) }", w=WEIGHTS)
    shapes = {"x": ((1, 1, 16), (8, 2, 16), (16, 2, 16))}
    camshaft.build(model, shapes=shapes, device="cpu").save(tmp_path / "net.plan")
    outcomes, lock = Counter(), threading.Lock()

    def client(first):
        """A request that was inside the killed replica gets a 5xx, and is sent again."""
        with triton.InferenceServerClient("127.0.0.1:8000", network_timeout=120) as server:
            for number in range(first, REQUESTS, CLIENTS):
                x = random(1 + number % 3, 1 + number % 7 // 6, 16, seed=number)
                given = [triton.InferInput("x", x.shape, "FP32").set_data_from_numpy(x)]
                try:
                    result = server.infer("net", given, request_id=f"#{number}")
                except InferenceServerException as error:
                    assert error.status() in ("500", "503")
                    with lock:
                        outcomes["sent again"] += 1
                    result = server.infer("net", given, request_id=f"#{number}")
                assert result.get_response()["id"] == f"#{number}"
                np.testing.assert_allclose(result.as_numpy("y"), np.tanh(x @ WEIGHTS), atol=1e-5)
                with lock:
                    outcomes["right"] += 1
                    if outcomes["right"] == REQUESTS // 2:
                        os.kill(victim, signal.SIGKILL)

    with island() as hosts:
        hosts.environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        hosts.environment["RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S"] = "60"
        start_node(hosts, "--head", f"--node-ip-address={HERE}", "--port=6379", "--include-dashboard=false")
        start_node(hosts, f"--address={HERE}:6379", f"--node-ip-address={THERE}", prefix=hosts.on_other_host)
        command, log = hosts.serve(
            tmp_path / "net.plan", "--address", f"{HERE}:6379", "--replicas", 2, "--max-batch", 4
        )
        (tmp_path / "net.plan").unlink()  # Nodes share no files.
        (survivor,), (victim,) = hosts.replicas("net"), hosts.replicas("net", other_host=True)
        with ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(client, range(CLIENTS)))
        print(dict(outcomes))
        assert outcomes["right"] == REQUESTS
        assert outcomes["sent again"] <= CLIENTS
        eventually(lambda: hosts.replicas("net", other_host=True) not in ([], [victim]))
        assert hosts.replicas("net") == [survivor]
        for node in (HERE, THERE):
            eventually(lambda node=node: node in nodes_that_answered(), 60)

        assert stop(command) == 0, log.read_text()
        eventually(lambda: not hosts.replicas("net") and not hosts.replicas("net", other_host=True))
        assert any("gcs_server" in line for line in hosts.processes().values()), "the cluster is not ours to stop"


def test_the_ray_data_example():
    with island() as hosts:
        printed = python(ROOT / "examples/score_with_ray_data.py", env=hosts.environment, timeout=600).stdout
    assert "10000 rows scored, 100.0% as NumPy does" in printed
