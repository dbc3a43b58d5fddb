"""`camshaft serve`."""

import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from camshaft import Error, serving
from camshaft.cli import interrupt, report
from camshaft.serving import Settings

Plans = Annotated[list[str], typer.Argument(metavar="[NAME=]PLAN...", help="By default a file's stem is its name.")]


def _option(panel: str, metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel)


def by_name(plans: list[str]) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for given in plans:
        name, _, path = ("", "", given) if "=" not in given or Path(given).exists() else given.partition("=")
        name = name or Path(path).stem
        if name in named:
            raise Error(f'two plans are named "{name}"; give NAME=PLAN')
        named[name] = Path(path)
    return named


def serve(
    plans: Plans,
    address: Annotated[
        str | None, _option("Network", "HOST:PORT|auto", "A Ray cluster to join, in place of a private Ray.")
    ] = None,
    host: Annotated[str, _option("Network", "IP", "Where HTTP listens. 0.0.0.0 is everywhere.")] = Settings.host,
    port: Annotated[int, _option("Network", "N", "The HTTP port.")] = Settings.port,
    device: Annotated[str, _option("Replicas", "auto|cpu|cuda", "Where they run.")] = Settings.device,
    replicas: Annotated[int, _option("Replicas", "N", "Of each plan.")] = Settings.replicas,
    threads: Annotated[int | None, _option("Replicas", "N", "CPU threads of each.")] = None,
    gpu_share: Annotated[float | None, _option("Replicas", "F", "The part of a GPU that each reserves.")] = None,
    max_batch: Annotated[int, _option("Requests", "N", "Rows in a batch. 1 turns batching off.")] = Settings.max_batch,
    max_wait_ms: Annotated[float, _option("Requests", "MS", "The wait for a batch to fill.")] = Settings.max_wait_ms,
    max_queue: Annotated[int, _option("Requests", "N", "Waiting requests. More get a 503.")] = Settings.max_queue,
    max_request_mb: Annotated[int, _option("Requests", "MB", "Larger requests get a 413.")] = (
        Settings.max_request_bytes // 10**6
    ),
    timeout: Annotated[float, _option("Requests", "S", "Slower requests get a 408.")] = Settings.timeout_s,
) -> None:
    """Serve plans over HTTP on Ray Serve, with the Open Inference Protocol."""
    named = by_name(plans)
    settings = Settings(
        address=address,
        host=host,
        port=port,
        device=device,
        replicas=replicas,
        threads=threads,
        gpu_share=gpu_share,
        max_batch=max_batch,
        max_wait_ms=max_wait_ms,
        max_queue=max_queue,
        max_request_bytes=max_request_mb * 10**6,
        timeout_s=timeout,
    )
    interrupt.allow_slow_exit()
    with serving.serve(named, settings) as url, suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        for name in named:
            report.line(f"Serving {url}/v2/models/{name}")
        while True:
            time.sleep(3600)
