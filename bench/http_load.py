"""What the serving benchmarks share: the perceptron, and a native load of the Open Inference Protocol's requests."""

import fcntl
import itertools
import json
import os
import socket
import struct
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import camshaft

HERE = Path(__file__).resolve().parent
PORT = 8000
_DATATYPES = {"float32": "FP32", "uint8": "UINT8", "int64": "INT64", "int32": "INT32", "float16": "FP16"}

Arrays = dict[str, np.ndarray]


def require_own_network() -> None:
    """The servers are for tests, and ask for no login."""
    if [name for _, name in socket.if_nameindex() if not name.startswith(("sit", "tunl", "ip6tnl"))] != ["lo"]:
        raise SystemExit("run this in a network of its own: unshare -rn python ...")
    set_flags, up = 0x8914, 1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))


def perceptron(device: str, most_rows: int, width: int = 4096) -> camshaft.Engine:
    rng, graph = np.random.default_rng(0), camshaft.Graph()
    x = graph.input("x", "float32", ("batch", 1024))
    for before, after in itertools.pairwise((1024, width, width, width, 16)):
        x = graph.relu(graph.linear(x, rng.standard_normal((after, before), np.float32) * (2 / before) ** 0.5))
    graph.output("y", x)
    return camshaft.build(graph, device=device, shapes={"x": ((1, 1024), (most_rows, 1024), (most_rows, 1024))})


def compile_cpp(source: str, target: Path, *flags: str) -> Path:
    subprocess.run(["c++", "-std=c++20", "-O2", "-pthread", *flags, HERE / source, "-o", target], check=True)
    return target


@dataclass(frozen=True)
class Figures:
    rate: float
    p50_ms: float
    p99_ms: float
    busy: float
    """The share of the time that the load's threads worked. Near 1, the load is the limit."""
    answers: float
    """With those of the warm-up."""

    def row(self, title: str) -> str:
        times = f"p50 {self.p50_ms:8.2f} ms   p99 {self.p99_ms:8.2f} ms"
        return f"{title:44}{self.rate:9.0f} requests/s   {times}   load {self.busy:4.0%} busy"


class Load:
    def __init__(self, folder: Path) -> None:
        self._folder, self._program = folder, compile_cpp("http_load.cpp", folder / "http_load")

    def run(self, model: str, cases: Sequence[tuple[Arrays, np.ndarray]], connections: int, seconds: float) -> Figures:
        """Each connection keeps to one case: its inputs, and the last output that they must give."""
        for i, (inputs, expected) in zip(range(connections), itertools.cycle(cases)):
            (self._folder / f"{i}.request").write_bytes(_request(model, inputs))
            (self._folder / f"{i}.expected").write_bytes(expected.astype(np.float32, casting="equiv").tobytes())
        threads = min(connections, max(len(os.sched_getaffinity(0)) // 3, 1))
        command = [self._program, *map(str, (PORT, self._folder, connections, threads, seconds, 1e-2))]
        return Figures(*map(float, subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()))


def _request(model: str, inputs: Arrays) -> bytes:
    entries = [
        {
            "name": k,
            "shape": x.shape,
            "datatype": _DATATYPES[x.dtype.name],
            "parameters": {"binary_data_size": x.nbytes},
        }
        for k, x in inputs.items()
    ]
    text = json.dumps({"inputs": entries, "parameters": {"binary_data_output": True}}).encode()
    body = text + b"".join(x.tobytes() for x in inputs.values())
    head = f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: bench\r\nContent-Length: {len(body)}\r\n"
    return f"{head}Inference-Header-Content-Length: {len(text)}\r\n\r\n".encode() + body


def median(runs: Sequence[Figures]) -> Figures:
    return sorted(runs, key=lambda figures: figures.rate)[len(runs) // 2]
