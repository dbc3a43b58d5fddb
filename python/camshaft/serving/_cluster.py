"""Starting or joining Ray, and deploying plans on it."""

import logging
import math
import os
import secrets
import site
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import camshaft
from camshaft import Error, _checks, _output
from camshaft.serving._plans import open_plan
from camshaft.serving._settings import Settings

_LOGGING = {"log_level": "WARNING", "enable_access_log": False}
_PRIVATE_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this makes the node's address the loopback.
    "RAY_AUTH_MODE": "token",
}

# Those of Ray's settings for throughput that open no port, and a wait that suits a busy machine.
_SERVE_DEFAULTS = {
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    "RAY_SERVE_USE_GRPC_BY_DEFAULT": "1",
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",
}


def _require_free(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise Error(f"cannot listen on {host}:{port}: {error.strerror}; choose another --host or --port") from None


def _prepare_private_ray(settings: Settings) -> None:
    """Ray reads these variables as it is imported."""
    if "ray" in sys.modules and not _PRIVATE_RAY.items() <= os.environ.items():
        raise Error("Ray is already imported, so a private one cannot be confined; start it, and give its address")
    _require_free(settings.host, settings.port)
    os.environ.update(_PRIVATE_RAY)
    for name, value in _SERVE_DEFAULTS.items():
        os.environ.setdefault(name, value)
    if "RAY_AUTH_TOKEN_PATH" not in os.environ:
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))


def _start_private_ray(ray: Any, folder: str) -> None:
    """Even with reports off, a head asks the clouds' metadata services where it is, unless its home has this file."""
    Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
    home = Path.home()
    kept = {"PYTHONUSERBASE": site.getuserbase(), "XDG_CACHE_HOME": str(home / ".cache")}
    os.environ.update({name: path for name, path in kept.items() if not os.environ.get(name)}, HOME=folder)
    try:
        # With CPUs to hand out, Ray would start an idle worker for each.
        ray.init("local", num_cpus=0, include_dashboard=False, logging_level=logging.WARNING)
    finally:
        os.environ["HOME"] = str(home)


@contextmanager
def _connection(ray: Any, address: str | None) -> Iterator[None]:
    """One that the caller already has is used, and left open."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            try:
                if address is None:
                    _start_private_ray(ray, stack.enter_context(tempfile.TemporaryDirectory(prefix="camshaft-ray-")))
                else:
                    ray.init(address, logging_level=logging.WARNING)
            except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
                raise Error(f"cannot {f'join Ray at {address}' if address else 'start Ray'}: {error}") from None
            stack.callback(ray.shutdown)
        yield


def _share_machine(settings: Settings, replicas: int) -> Settings:
    cpu, *gpus = camshaft.devices()
    device = settings.device if settings.device != "auto" else "cuda" if gpus else "cpu"
    if device == "cuda" and not gpus:
        raise Error(f"there is no GPU to serve on: {camshaft.why_no_gpu()}")
    on_each = math.ceil(replicas / max(len(gpus), 1))
    share = settings.gpu_share or 1000 // on_each / 1000
    if device == "cuda" and share * on_each > 1:
        raise Error(f"{replicas} replicas with a share of {share:g} each do not fit on {len(gpus)} GPUs")
    threads = settings.threads or max(cpu.processors // replicas, 1)
    return replace(settings, device=device, threads=threads, gpu_share=share)


def _share_cluster(settings: Settings, gpus: float) -> Settings:
    device = settings.device if settings.device != "auto" else "cuda" if gpus else "cpu"
    return replace(settings, device=device, threads=settings.threads or 1, gpu_share=settings.gpu_share or 1)


def _applications(ray: Any, plans: Mapping[str, bytes], settings: Settings) -> list[Any]:
    from camshaft.serving._deployments import MODEL_APP, SERVER_APP, Model, Server

    model = ray.serve.deployment(
        Model,
        num_replicas=settings.replicas,
        ray_actor_options={
            "num_cpus": settings.threads if settings.address else 0,
            "num_gpus": settings.gpu_share if settings.device == "cuda" else 0,
        },
        # One batch fills while another runs.
        max_ongoing_requests=max(2 * settings.max_batch, 4),
        max_queued_requests=settings.max_queue,
        health_check_period_s=2,
        max_constructor_retry_count=3,
    )
    server = ray.serve.deployment(Server, ray_actor_options={"num_cpus": 0}, max_ongoing_requests=64)
    apps = [(server.bind(), SERVER_APP, "/v2")] + [
        (model.bind(name, [ray.put(plan)], settings), MODEL_APP + name, f"/v2/models/{name}")
        for name, plan in plans.items()
    ]
    return [ray.serve.RunTarget(*app, logging_config=_LOGGING) for app in apps]


def _withdraw(ray: Any, names: list[str]) -> None:
    from camshaft.serving._deployments import MODEL_APP, SERVER_APP, served_models

    for name in names:
        ray.serve.delete(MODEL_APP + name)
    if not served_models():
        ray.serve.delete(SERVER_APP)


@contextmanager
def serve(plans: Mapping[str, _checks.Path], settings: Settings | None = None) -> Iterator[str]:
    """Serves plan files by model name until the block ends. It gives the URL once all replicas are ready."""
    settings = settings or Settings()
    if not plans:
        raise Error("there is no plan to serve")
    for name, plan in plans.items():
        open_plan(name, plan)
    contents = {name: Path(plan).read_bytes() for name, plan in plans.items()}
    if settings.device == "auto":
        settings = replace(settings, device=os.environ.get("CAMSHAFT_DEVICE") or "auto")
    if settings.address is None:
        settings = _share_machine(settings, len(plans) * settings.replicas)
        _prepare_private_ray(settings)
    _output.optional("ray.serve", '"camshaft[serve]"')
    ray = sys.modules["ray"]
    logging.getLogger("ray.serve").setLevel(logging.WARNING)
    with _connection(ray, settings.address), ExitStack() as stack:
        stack.callback(_withdraw, ray, list(plans))
        if settings.address is not None:
            settings = _share_cluster(settings, ray.cluster_resources().get("GPU", 0))
        http = {"host": settings.host, "port": settings.port, "request_timeout_s": settings.timeout_s}
        try:
            ray.serve.start(http_options=http, logging_config=_LOGGING)
            ray.serve.run_many(_applications(ray, contents, settings))
        except (RuntimeError, ray.exceptions.RayError, ray.serve.exceptions.RayServeException) as error:
            raise Error(f"Ray Serve could not deploy the plans: {error}") from None
        yield f"http://{f'[{settings.host}]' if ':' in settings.host else settings.host}:{settings.port}"
