"""From a generator's source to its engines."""

import dataclasses
import importlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from camshaft import _checks, _core, _output
from camshaft._core import Cancelled, Error
from camshaft._engine import compile_graph
from camshaft._options import Options
from camshaft.generation import _onnx
from camshaft.generation._model import Model, Request
from camshaft.generation._step import encoder_shapes
from camshaft.generation._text import text_files
from camshaft.generation._trials import with_safe_settings

# A GPU needs long runs to be busy. A CPU does not, and shorter ones keep its activations small.
_GPU_CHUNK, _CPU_CHUNK = 2048, 256
_SEVERITIES = {"info": 1, "warning": 2}
_HALVES = {"fp16": "fp16", "bf16": "bf16", "int8": "fp16", "fp8": "fp16"}


def is_plan(source: object) -> bool:
    """A damaged or missing plan counts, so that the error speaks of plans."""
    if not isinstance(source, str | os.PathLike):
        return False
    path = _checks.path("model", source)
    return path.endswith(b".plan") or (os.path.isfile(path) and _core.is_generator_plan(path))


def _runs_on_gpu(device: str) -> bool:
    device = os.environ.get("CAMSHAFT_DEVICE") or "auto" if device == "auto" else device
    return not _core.why_no_gpu() if device == "auto" else device.startswith("cuda")


def _read(source: Any, request: Request) -> Model:
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if path.suffix == ".onnx" or path.is_file():
            return _onnx.read_model(path, request)
        has_weights = any(path.glob("*.safetensors")) or any(path.glob("pytorch_model*.bin"))
        if not has_weights and (decoder := _onnx.find_decoder(path)):
            return _onnx.read_model(decoder, request)
        source = os.fspath(source)
    for package in ("torch", "transformers"):
        _output.optional(package, '"camshaft[transformers]"')
    model: Model = importlib.import_module("camshaft.generation._transformers").read_model(source, request)
    return model


def build_generator(
    source: Any,
    options: Options,
    max_length: int | None,
    max_batch: int,
    tokenizer: _checks.Path | None,
    example_inputs: Mapping[str, Any],
) -> tuple[_core.Generator, list[Path]]:
    """With the files that it was read from."""

    def begin(phase: str) -> None:
        if not options.progress(phase, 0, 0):
            raise Cancelled("the build was cancelled")

    def log(severity: str, message: str) -> None:
        options.log(_SEVERITIES[severity], message)

    if not options.device.startswith(("auto", "cpu", "cuda", "reference")):
        raise Error(f'the device must be "auto", "cpu" or "cuda", got {options.device!r}')
    text = None if tokenizer is None else text_files(Path(os.fsdecode(_checks.path("tokenizer", tokenizer))))
    chunk = _GPU_CHUNK if _runs_on_gpu(options.device) else _CPU_CHUNK
    request = Request(max_length, max_batch, chunk, example_inputs, log, begin)
    model = _read(source, request)
    step, limits = model.step, model.step.limits

    encoder = None
    if model.encoder is not None:
        for name, value in model.encoder.outputs.items():
            model.encoder.graph.output(name, value)
        # Its results are the decoder's cache, which is in the type that attention reads.
        shapes, halves = encoder_shapes(model.encoder.inputs, limits), _HALVES.get(options.precision)
        for_encoder = dataclasses.replace(options, shapes=shapes, io_precision=halves)
        encoder = compile_graph(model.encoder.graph, for_encoder)._native
    for_steps = dataclasses.replace(options, profiles=step.profiles(), state=step.state, max_length=limits.max_length)
    decoder = compile_graph(step.graph, for_steps)._native

    metadata = (model.text if text is None else text) | {
        "generator.max_length": str(limits.max_length),
        "generator.chunk": str(limits.chunk),
        "generator.pads_left": str(int(step.pads_left)),
        "generator.start_tokens": " ".join(map(str, model.special.start if encoder else [])),
        "generator.stop_tokens": " ".join(map(str, model.special.stop)),
    }
    return with_safe_settings(model, _core.Generator(decoder, encoder, metadata), metadata, request), model.files
