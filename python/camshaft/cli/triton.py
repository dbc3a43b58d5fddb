"""`camshaft triton`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from camshaft import serving
from camshaft.cli import report
from camshaft.cli.serve import Plans, by_name


def triton(
    plans: Plans,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="Gets models/ and backends/.")],
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda", help="Where the instances run.")] = "auto",
    instances: Annotated[
        int | None, typer.Option(metavar="N", help="Of each plan on each device. By default 2 on a GPU, else 1.")
    ] = None,
    threads: Annotated[int | None, typer.Option(metavar="N", help="CPU threads of each. By default all.")] = None,
    max_batch: Annotated[
        int | None, typer.Option(metavar="N", help="The most rows in a batch or a request. By default the plan's.")
    ] = None,
) -> None:
    """Write a model repository for Triton Inference Server, and print the command that serves it."""
    command = serving.write_triton_repository(
        by_name(plans), output, device=device, instances=instances, threads=threads, max_batch=max_batch
    )
    report.line(shlex.join(command))
