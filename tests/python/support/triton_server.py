"""The real Triton server, and clients for it. Start it only inside `islands.own_network`."""

import json
import os
import shlex
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from support.islands import eventually, stop

PROGRAM = Path(os.environ.get("CAMSHAFT_TEST_TRITON") or f"{sys.prefix}/triton/pytriton/tritonserver/bin/tritonserver")
ADDRESSES = {"http": "127.0.0.1:8000", "grpc": "127.0.0.1:8001"}
DATATYPES = {"float32": "FP32", "float16": "FP16", "int64": "INT64", "bool": "BOOL", "uint8": "UINT8"}

needs_triton = pytest.mark.skipif(not PROGRAM.exists(), reason=f"needs {PROGRAM}, which `make test` installs")


class Refused(Exception):
    pass


@contextmanager
def running(printed: str, log: Path, *more: str) -> Iterator[SimpleNamespace]:
    """Runs the command that `camshaft triton` printed."""
    assert Path("/proc/thread-self/net/route").read_text().count("\n") <= 1, "this network has a route out"
    program, *arguments = shlex.split(printed)
    assert program == "tritonserver"
    with log.open("wb") as file:
        process = subprocess.Popen([PROGRAM, *arguments, "--allow-gpu-metrics=false", *more], stdout=file, stderr=file)
    try:
        eventually(lambda: "Started Metrics Service" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield SimpleNamespace(process=process, log=log)
    finally:
        status = stop(process)
    assert status == 0, log.read_text()


class StockClient:
    """NVIDIA's, over either protocol."""

    def __init__(self, protocol: str) -> None:
        self.module = pytest.importorskip(f"tritonclient.{protocol}")
        self.stock = self.module.InferenceServerClient(ADDRESSES[protocol])
        self._as_json = {"as_json": True} if protocol == "grpc" else {}

    def infer(self, model, inputs, outputs=("y",)):
        given = [self.module.InferInput(k, x.shape, DATATYPES[x.dtype.name]) for k, x in inputs.items()]
        for tensor, x in zip(given, inputs.values(), strict=True):
            tensor.set_data_from_numpy(x)
        try:
            result = self.stock.infer(model, given, outputs=[self.module.InferRequestedOutput(n) for n in outputs])
        except self.module.InferenceServerException as error:
            raise Refused(str(error)) from None
        return {name: result.as_numpy(name) for name in outputs}

    def config(self, model):
        config = self.stock.get_model_config(model, **self._as_json)
        return config.get("config", config)

    def counts(self, model):
        """The rows answered, and the runs that it took."""
        (stats,) = self.stock.get_inference_statistics(model, **self._as_json)["model_stats"]
        return np.array([int(stats.get(key, 0)) for key in ("inference_count", "execution_count")])

    def close(self):
        self.stock.close()


class PlainClient:
    """HTTP with binary tensors, at a fifth of the stock client's cost. It also sends what that would not."""

    def __init__(self) -> None:
        self._socket = socket.create_connection(("127.0.0.1", 8000), timeout=90)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = self._socket.makefile("rb")

    def post(self, path, document, data=b""):
        """Gives the answer's JSON, and the bytes after it."""
        text = json.dumps(document).encode()
        head = f"POST {path} HTTP/1.1\r\nHost: test\r\nContent-Length: {len(text) + len(data)}\r\n"
        self._socket.sendall(f"{head}Inference-Header-Content-Length: {len(text)}\r\n\r\n".encode() + text + data)
        status = int(self._reader.readline().split()[1])
        headers = dict(line.lower().split(b":", 1) for line in iter(self._reader.readline, b"\r\n"))
        body = self._reader.read(int(headers[b"content-length"]))
        if status != 200:
            raise Refused(f"[{status}] {json.loads(body)['error']}")
        length = int(headers.get(b"inference-header-content-length", len(body)))
        return json.loads(body[:length] or "{}"), body[length:]

    def infer(self, model, inputs, outputs=("y",)):
        request = {"inputs": [], "outputs": [{"name": name, "parameters": {"binary_data": True}} for name in outputs]}
        for name, x in inputs.items():
            entry = {"name": name, "shape": x.shape, "datatype": DATATYPES[x.dtype.name]}
            request["inputs"].append(entry | {"parameters": {"binary_data_size": x.nbytes}})
        answer, data = self.post(f"/v2/models/{model}/infer", request, b"".join(x.tobytes() for x in inputs.values()))
        results = {}
        for entry in answer["outputs"]:
            dtype = next(ours for ours, theirs in DATATYPES.items() if theirs == entry["datatype"])
            size = entry["parameters"]["binary_data_size"]
            results[entry["name"]], data = np.frombuffer(data[:size], dtype).reshape(entry["shape"]), data[size:]
        return results

    def close(self):
        self._reader.close()
        self._socket.close()
