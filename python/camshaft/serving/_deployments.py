"""What the replicas run: one deployment for each model, and one for the routes that belong to no model."""

import asyncio
import json
import logging
import re
import time
from typing import Any

import ray
from ray import serve
from ray.serve import metrics
from starlette.requests import Request
from starlette.responses import Response

import camshaft
from camshaft import Error
from camshaft.serving import _metrics, _protocol
from camshaft.serving._batching import Batcher
from camshaft.serving._protocol import VERSION, Arrays, Refusal
from camshaft.serving._queue import BatchQueue
from camshaft.serving._settings import Settings

SERVER_APP, MODEL_APP = "camshaft", "camshaft-"
"""Names of Serve applications. A model's own name follows the second."""

_log = logging.getLogger("ray.serve")


def served_models() -> dict[str, bool]:
    """The cluster's models, and whether each has a replica running."""
    return {
        name.removeprefix(MODEL_APP): any(each.replica_states.get("RUNNING") for each in app.deployments.values())
        for name, app in serve.status().applications.items()
        if name.startswith(MODEL_APP)
    }


def _json(document: object, status: int = 200) -> Response:
    return Response(json.dumps(document), status, media_type="application/json")


def _require_method(request: Request, method: str) -> None:
    if request.method != method:
        raise Refusal(f"{request.url.path} takes {method}, not {request.method}", 405)


def _refusal_for(error: Error) -> Refusal:
    """The engine's errors are the request's fault, unless they speak of the device."""
    message = str(error)
    is_full = re.search(r"out of (host )?memory", message)
    return Refusal(message, 503 if is_full else 500 if "CUDA_ERROR_" in message else 400)


class Server:
    """Apart from the models, so that it answers while they are overloaded."""

    async def __call__(self, request: Request) -> Response:
        try:
            return await self._answer(request, request.url.path.rstrip("/"))
        except Refusal as refusal:
            return _json({"error": str(refusal)}, refusal.status)

    async def _answer(self, request: Request, path: str) -> Response:
        if path == "/v2":
            extensions = ["binary_tensor_data", "model_configuration"]
            return _json({"name": "camshaft", "version": camshaft.__version__, "extensions": extensions})
        if path == "/v2/health/live":
            return _json({"live": True})
        if path == "/v2/metrics":
            return Response(await asyncio.to_thread(_metrics.gather, MODEL_APP), media_type="text/plain; version=0.0.4")
        models = await asyncio.to_thread(served_models)
        if path == "/v2/health/ready":
            ready = bool(models) and all(models.values())
            return _json({"ready": ready}, 200 if ready else 503)
        if path == "/v2/repository/index":
            states = {name: "READY" if ready else "UNAVAILABLE" for name, ready in models.items()}
            return _json([{"name": name, "version": VERSION, "state": state} for name, state in states.items()])
        raise Refusal(f"there is nothing at {path}; under /v2/models are: {', '.join(models)}", 404)


class Model:
    def __init__(self, name: str, plan: list[Any], settings: Settings) -> None:
        """`plan` holds a reference to its bytes, in a list so that Ray leaves it a reference."""
        self._name, self._settings = name, settings
        self._engine = camshaft.load(
            ray.get(plan[0]),
            device=settings.device,
            threads=settings.threads,
            log=lambda level, text: self._warn(text) if level == "warning" else None,
        )
        self._inputs, self._outputs = self._engine.inputs, self._engine.outputs
        self._requests = metrics.Counter("camshaft_requests", "Inference requests, by HTTP status.", ("status",))
        self._seconds = metrics.Histogram(
            "camshaft_request_seconds", "A request's time in its replica.", [1e-4 * 2**i for i in range(19)]
        )
        runs = metrics.Counter("camshaft_runs", "Runs of the engine, each for one or more requests.")
        self._batcher = Batcher(self._engine, settings.max_batch, self._warn, lambda _: runs.inc())
        self._queue = BatchQueue(self._batcher, settings.max_wait_ms / 1000)
        self._good_inputs: Arrays | None = None
        self._has_failed = False

    def _warn(self, text: str) -> None:
        _log.warning(f"{self._name}: {text}")

    async def check_health(self) -> None:
        """A GPU fault lasts. If inputs that once ran no longer do, this raises, and Serve replaces the replica."""
        if self._has_failed and self._good_inputs is not None:
            await asyncio.to_thread(self._engine.run, self._good_inputs)
        self._has_failed = False

    async def __call__(self, request: Request) -> Response:
        route = request.scope["path"].split("/")[4:]  # After /v2/models/NAME.
        try:
            if route[:1] == ["versions"]:
                if route[1:2] != [VERSION]:
                    raise Refusal(f'the model "{self._name}" has only version {VERSION}', 404)
                route = route[2:]
            if route == ["infer"]:
                return await self._infer_counted(request)
            return _json(self._describe(request, "/".join(route)))
        except Refusal as refusal:
            return _json({"error": str(refusal)}, refusal.status)

    def _describe(self, request: Request, route: str) -> dict[str, Any]:
        if route not in ("", "ready", "config"):
            raise Refusal(f"there is nothing at {request.url.path}; a model has infer, ready and config", 404)
        _require_method(request, "GET")
        if route == "ready":
            return {"name": self._name, "ready": True}
        named = {"name": self._name, "platform": "camshaft_plan"}
        inputs, outputs = _protocol.describe(self._inputs), _protocol.describe(self._outputs)
        if route == "":
            return named | {"versions": [VERSION], "inputs": inputs, "outputs": outputs}
        # In Triton's configurations, a model that batches leaves out that axis.
        rows = self._batcher.most_rows if self._batcher.most_rows > 1 else 0
        sides = {
            side: [
                {"name": t["name"], "data_type": f"TYPE_{t['datatype']}", "dims": t["shape"][rows > 0 :]} for t in each
            ]
            for side, each in (("input", inputs), ("output", outputs))
        }
        return named | {"max_batch_size": rows} | sides

    async def _infer_counted(self, request: Request) -> Response:
        start, status = time.perf_counter(), 500
        try:
            response = await self._infer(request)
            status = 200
            return response
        except Refusal as refusal:
            status = refusal.status
            raise
        except asyncio.CancelledError:
            status = 499
            raise
        finally:
            self._requests.inc(tags={"status": str(status)})
            self._seconds.observe(time.perf_counter() - start)

    async def _infer(self, request: Request) -> Response:
        _require_method(request, "POST")
        most, chunks, size = self._settings.max_request_bytes, [], 0
        async for chunk in request.stream():
            _protocol.require_size(size := size + len(chunk), most)
            chunks.append(chunk)
        body = _protocol.decompress(b"".join(chunks), request.headers.get("content-encoding", "identity").lower(), most)
        header_length, has_batch = request.headers.get(_protocol.HEADER_LENGTH), self._batcher.most_rows > 1
        asked = _protocol.read_request(body, header_length, self._inputs, self._outputs, has_batch)
        result = await self._queue.answer(asked.inputs)
        if isinstance(result, Error):
            self._has_failed = True
            raise _refusal_for(result)
        self._good_inputs = self._good_inputs or asked.inputs
        content, headers = _protocol.write_response(self._name, asked, result)
        return Response(content, headers=headers)
