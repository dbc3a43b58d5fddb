"""`camshaft generate`."""

import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer

import camshaft
from camshaft import Error, _checks
from camshaft.cli import files, options, report, targets
from camshaft.cli.images import Preprocessing
from camshaft.generation._building import is_plan


def _sampling(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Sampling")


def _shown(text: str) -> str:
    """A model's text must not drive the terminal."""
    return "\t".join(map(report.printable, text.split("\t"))) if sys.stdout.isatty() else text


def _open(model: str, verbose: bool, **settings: Any) -> camshaft.Generator:
    def log(severity: str, message: str) -> None:
        if severity == "warning" or verbose:
            report.note(f"{severity}: {message}")

    with options.progress_bar() as progress:
        return camshaft.Generator(model, log=log, progress=progress, **settings)


def generate(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A Hugging Face name or folder, an ONNX decoder or its folder, or a plan."
        ),
    ],
    prompt: Annotated[
        str | None, typer.Option("--prompt", "-p", metavar="TEXT", help="What to go on from. - reads standard input.")
    ] = None,
    chat: Annotated[bool, typer.Option("--chat", help="Put the prompt in the model's chat template.")] = False,
    system: Annotated[str | None, typer.Option(metavar="TEXT", help="A chat's system message.")] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", "-i", metavar="NAME=FILE", help="An encoder's input, as a .npy or .npz file."),
    ] = None,
    max_new_tokens: Annotated[
        int | None, typer.Option("--max-new-tokens", "-n", metavar="N", help="By default, until a stop token.")
    ] = None,
    temperature: Annotated[
        float | None, _sampling("T", "By default 0, which takes the likeliest token, or 1 with another option here.")
    ] = None,
    top_k: Annotated[int | None, _sampling("K", "Draw from the K likeliest tokens.")] = None,
    top_p: Annotated[float | None, _sampling("P", "Draw from the likeliest tokens that make up P.")] = None,
    seed: Annotated[int | None, _sampling("N", "Makes the draws repeatable.")] = None,
    save: Annotated[Path | None, typer.Option("--save", "-o", metavar="PLAN", help="Write the plan.")] = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
    precision: options.Precision = None,
    weight_precision: options.WeightPrecision = None,
    max_length: Annotated[
        int | None, options.building(metavar="N", help="The most tokens in all. By default the model's, up to 2,048.")
    ] = None,
    max_batch: Annotated[int | None, options.building(metavar="N", help="For a saved plan. By default 1.")] = None,
    tune: options.Tune = True,
    verbose: options.Verbose = False,
    json: options.Json = False,
) -> None:
    """Generate text with a language, translation or speech model."""
    if prompt is None and not inputs and save is None:
        raise Error("give --prompt TEXT, or --save PLAN to build without generating")
    if system is not None and not chat:
        raise Error("--system is for a chat; add --chat")
    targets.require_writable([save], [Path(model) if Path(model).is_file() else None, *files.input_paths(inputs)])
    text = _checks.text_in("the prompt", "/dev/stdin") if prompt == "-" else prompt or ""
    sizes = {"max_length": max_length, "max_batch": 1 if max_batch is None and not is_plan(model) else max_batch}
    types = {"precision": precision, "weight_precision": weight_precision}
    generator = _open(model, verbose, device=device, threads=threads, tune=tune, **types, **sizes)
    if save is not None:
        generator.save(save)
        report.note(f"Wrote {save} ({report.size(save.stat().st_size)})")
    if prompt is None and not inputs:
        return

    if inputs and generator.encoder is None:
        raise Error("--input is for an encoder, but this model has none")
    arrays = files.read_inputs(inputs, generator.encoder, Preprocessing()) if inputs and generator.encoder else None
    messages = [
        {"role": role, "content": each} for role, each in (("system", system), ("user", text)) if each is not None
    ]
    start = time.perf_counter()
    pieces = generator.stream(
        messages if chat else text,
        max_new_tokens=max_new_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        seed=seed,
        inputs=arrays,
    )
    if json:
        report.as_json({"text": "".join(pieces), "seconds": time.perf_counter() - start})
        return
    try:
        for piece in pieces:
            print(_shown(piece), end="", flush=True)
    finally:
        print()
