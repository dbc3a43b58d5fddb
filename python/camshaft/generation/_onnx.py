"""Reads the ONNX decoders that Optimum and onnxruntime-genai write, by the names that those give their tensors."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from camshaft import _core, _output
from camshaft._core import Error
from camshaft._graph import Graph
from camshaft._info import TensorInfo
from camshaft._value import Value
from camshaft.generation._model import Encoder, Model, Request, read_json, usual_shape
from camshaft.generation._step import Limits, Step, declare_sizes
from camshaft.generation._text import text_files

_DECODERS = ("decoder_model_merged.onnx", "decoder_with_past_model.onnx", "model.onnx")
_PAST, _PRESENT = "past_key_values", "present"
# A genai_config.json gives the names of these tensors, with %d for a layer's number. They get Optimum's names.
_GENAI_NAMES = {
    "past_key_names": f"{_PAST}.%d.key",
    "past_value_names": f"{_PAST}.%d.value",
    "present_key_names": f"{_PRESENT}.%d.key",
    "present_value_names": f"{_PRESENT}.%d.value",
    "cross_past_key_names": f"{_PAST}.%d.encoder.key",
    "cross_past_value_names": f"{_PAST}.%d.encoder.value",
    "cross_present_key_names": f"{_PRESENT}.%d.encoder.key",
    "cross_present_value_names": f"{_PRESENT}.%d.encoder.value",
    "audio_features": "input_features",
}


class _File:
    def __init__(self, path: Path, genai: Mapping[str, Any] | None = None) -> None:
        """`genai` is the file's section of a genai_config.json."""
        self.path = path
        self.native = _core.OnnxModel(os.fsencode(path))
        self._patterns = {**genai.get("inputs", {}), **genai.get("outputs", {})} if genai else {}
        self._own_names = {self._usual(row[0]): row[0] for row in self.native.inputs()}
        infos = (TensorInfo(self._usual(row[0]), *row[1:]) for row in self.native.inputs())
        self.inputs = {info.name: info for info in infos}

    def _usual(self, name: str) -> str:
        layer = "".join(filter(str.isdigit, name))
        for key, usual in _GENAI_NAMES.items():
            if str(self._patterns.get(key, "")).replace("%d", layer) == name:
                return usual.replace("%d", layer)
        return name

    def add_to(self, g: Graph, offered: Mapping[str, Any]) -> dict[str, Value]:
        """It takes those of `offered` that it has inputs for."""
        for name in self.inputs.keys() - offered.keys():
            raise Error(f'{self.path} has the input "{name}", which a generator cannot supply')
        values = {name: g._value(offered[name]).astype(info.dtype) for name, info in self.inputs.items()}
        outputs = self.native.add_to(g._native, {self._own_names[name]: x._native for name, x in values.items()})
        return {self._usual(name): Value(g, native) for name, native in outputs.items()}

    def pasts(self, from_encoder: bool) -> list[TensorInfo]:
        every = (info for name, info in self.inputs.items() if name.startswith(_PAST))
        return [info for info in every if (".encoder." in info.name) == from_encoder]

    def result(self, outputs: Mapping[str, Value], name: str) -> Value:
        if name not in outputs:
            raise Error(f'{self.path} has no output "{name}", so it is not a decoder that a generator can use')
        return outputs[name]


def find_decoder(source: Path) -> Path | None:
    """The decoder's file, for a folder that holds one."""
    named = read_json(source / "genai_config.json").get("model", {}).get("decoder", {}).get("filename")
    names = [Path(named).name] if isinstance(named, str) else _DECODERS
    return next((file for name in names for file in (source / name, source / "onnx" / name) if file.is_file()), None)


def _sibling(decoder: Path, kind: str) -> Path:
    """Optimum's files differ only in how their names begin. What follows may name a precision."""
    for start in ("decoder_model_merged", "decoder_with_past_model", "decoder_model"):
        if decoder.name.startswith(start):
            return decoder.with_name(kind + decoder.name.removeprefix(start))
    return decoder.with_name(f"{kind}.onnx")


def _cache_shape(past: TensorInfo, head_size: int | None) -> tuple[list[int | str], int]:
    """With the axis that grows."""
    shape = list(past.shape)
    if len(shape) == 4 and isinstance(shape[3], str) and isinstance(shape[2], str) and head_size:
        shape[3] = head_size
    growing = [axis for axis, size in enumerate(shape) if axis > 0 and isinstance(size, str)]
    if len(growing) != 1:
        raise Error(f'input "{past.name}" has shape {past.shape}, but must have one dynamic size besides the batch\'s')
    return shape, growing[0]


def _encoder_input(g: Graph, info: TensorInfo, request: Request, limits: Limits, config: Mapping[str, Any]) -> Value:
    if info.name in ("input_ids", "attention_mask"):
        return g.input(info.name, "int64", [limits.batch, "source"])
    shape = info.shape[1:]
    if info.name in request.example_inputs:
        shape = np.shape(request.example_inputs[info.name])[1:]
    elif any(isinstance(size, str) for size in shape):
        shape = usual_shape(info.name, config)
    return g.input(info.name, info.dtype, [limits.batch, *shape])


def _first_run(g: Graph, first: _File, hidden: Value, mask: Value | None) -> dict[str, Value]:
    """The decoder's outputs for one token. Only the keys and values that it makes of `hidden` are used."""

    def zeros(*sizes: int | str) -> Value:
        shape = g.concat([hidden.size(0)[None], np.array([1 if isinstance(n, str) else n for n in sizes], np.int64)])
        return g._op1("Expand", np.int64(0), shape)

    offered: dict[str, Any] = {info.name: zeros(*info.shape[1:]) for info in first.pasts(False) + first.pasts(True)}
    offered |= {"input_ids": zeros(1), "encoder_hidden_states": hidden, "use_cache_branch": [False]}
    offered |= {"cache_position": [0], "decoder_attention_mask": zeros(1) + 1, "position_ids": zeros(1)}
    return first.add_to(g, offered if mask is None else offered | {"encoder_attention_mask": mask})


def _encoder(file: _File, first: _File | None, request: Request, limits: Limits, config: Mapping[str, Any]) -> Encoder:
    """Without `first`, the encoder's own file makes the keys and values."""
    g = Graph()
    declare_sizes(g, limits)
    inputs = {name: _encoder_input(g, info, request, limits, config) for name, info in file.inputs.items()}
    results = file.add_to(g, inputs)
    hidden = file.result(results, "last_hidden_state" if first else "hidden_states")
    if first:
        results = _first_run(g, first, hidden, inputs.get("attention_mask"))
    outputs = {name.replace(_PRESENT, _PAST, 1): x for name, x in results.items() if ".encoder." in name}
    return Encoder(g, inputs, outputs, hidden.shape)


def _add_decoder(step: Step, file: _File, encoder: Encoder | None, head_size: int | None) -> Value:
    g, mask = step.graph, step.mask
    offered: dict[str, Any] = {"input_ids": step.ids, "position_ids": step.positions, "use_cache_branch": [True]}
    offered |= {"attention_mask": mask, "decoder_attention_mask": mask, "num_logits_to_keep": 1}
    if step.pads_left:
        offered["cache_position"] = step.iota(step.width) + (mask.size(1) - step.width)
    if step.encoder_mask is not None:
        offered["encoder_attention_mask"] = step.encoder_mask
    for past in file.pasts(False):
        offered[past.name] = step.cache(past.name, past.dtype, *_cache_shape(past, head_size))
    if encoder is not None:
        offered |= {name: step.from_encoder(name, x.dtype, x.shape) for name, x in encoder.outputs.items()}
        offered["encoder_hidden_states"] = step.stand_in(encoder.states_shape)
    outputs = file.add_to(g, offered)
    for past in file.pasts(False):
        step.keep(past.name, file.result(outputs, past.name.replace(_PAST, _PRESENT, 1)))
    return file.result(outputs, "logits")[:, -1]


def read_model(path: Path, request: Request) -> Model:
    request.progress("import")
    has_settings = any(path.with_name(name).is_file() for name in ("config.json", "genai_config.json"))
    folder = path.parent.parent if path.parent.name == "onnx" and not has_settings else path.parent
    genai = read_json(folder / "genai_config.json").get("model", {})
    files = [_File(path, genai.get("decoder"))]
    with_past = _sibling(path, "decoder_with_past_model")
    if not files[0].pasts(False) and with_past.is_file():
        files = [_File(with_past)]
    decoder = files[0]
    if not decoder.pasts(False):
        raise Error(f'{path} has no "{_PAST}" inputs. Export the decoder with its cache, as a task "-with-past" does')
    config = read_json(folder / "config.json") | genai
    special = request.special_tokens(config | read_json(folder / "generation_config.json"))
    limits = request.limits(config)
    if decoder.inputs.get("input_ids", TensorInfo("", "", ())).shape[1:] == (1,):
        limits = Limits(limits.max_length, limits.max_batch, 1)

    encoder = None
    if "encoder" in genai:
        files.append(
            _File(path.with_name(Path(genai["encoder"].get("filename", "encoder.onnx")).name), genai["encoder"])
        )
        encoder = _encoder(files[1], None, request, limits, config)
    elif decoder.pasts(True):
        is_merged = "use_cache_branch" in decoder.inputs
        files += [
            _File(_sibling(path, "encoder_model")),
            decoder if is_merged else _File(_sibling(path, "decoder_model")),
        ]
        encoder = _encoder(files[1], files[2], request, limits, config)
    # This operator takes each sequence's length from the mask, and writes into a cache of any size.
    pads_left = "GroupQueryAttention" not in decoder.native.operators()
    step = Step(Graph(), limits, pads_left, reads_source=encoder is not None and encoder.reads_tokens)
    step.finish(_add_decoder(step, decoder, encoder, genai.get("decoder", {}).get("head_size")), special)
    return Model(
        step,
        encoder,
        special,
        text_files(folder) if (folder / "tokenizer.json").is_file() else {},
        [each for file in files for each in _output.files_of_model(file.path)],
        [*files],
        may_lack_causal_mask=pads_left and limits.chunk > 1,
    )
