"""Benchmark models with seeded weights, and their ONNX files.

    python bench/models.py resnet50 bert timm/convnext_tiny    # exports each one and prints its path

A name is one of `NAMED`, "unet", "unet_bilinear", "yolo", "vae", "upscaler", "dlrm", a torchvision model such as
"densenet121", "timm/" and a timm name, or "hf/" and a transformers class. "@" and a number may follow: the image's
side, or the sequence's length.
Files go to $CAMSHAFT_BENCH_CACHE, else to camshaft/bench in the user's cache folder.
"""

from __future__ import annotations

import os
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import generative
import networks

NAMED = ("resnet50", "mobilenet_v2", "vit_b_16", "bert")
TOKENS = 128
HIDDEN_TOKENS = 8
VOCABULARY = 30522
OPSET = 17

_BASE = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}
# Where a class's default configuration is not that of its usual checkpoint.
CONFIGURATIONS: dict[str, dict[str, Any]] = {
    "AlbertModel": _BASE,
    "DebertaV2Model": _BASE
    | {"relative_attention": True, "position_buckets": 256, "pos_att_type": ["p2c", "c2p"], "share_att_key": True},
    "RobertaModel": {"max_position_embeddings": 514},
    "SegformerForSemanticSegmentation": {"num_labels": 150},
}


@dataclass(frozen=True)
class Model:
    """An FP32 module in evaluation mode that takes its inputs by position and returns one tensor."""

    name: str
    module: torch.nn.Module
    sample: tuple[int, ...]  # The shape of one sample.
    input_name: str = "image"

    @property
    def is_text(self) -> bool:
        return self.input_name == "input_ids"

    def inputs(self, batch: int, seed: int = 1, length: int | None = None) -> dict[str, torch.Tensor]:
        """Seeded inputs on the host, under their ONNX names. A text mask hides the last tokens."""
        generator = torch.Generator().manual_seed(seed)
        if self.input_name == "features":
            return {"features": torch.randint(VOCABULARY, (batch, *self.sample), generator=generator)}
        if not self.is_text:
            return {self.input_name: torch.randn(batch, *self.sample, generator=generator)}
        shape = (batch, length or self.sample[0])
        mask = torch.ones(shape, dtype=torch.int64)
        mask[:, -HIDDEN_TOKENS:] = 0
        return {"input_ids": torch.randint(VOCABULARY, shape, generator=generator), "attention_mask": mask}


def _from_transformers(name: str, kind: str, size: int | None) -> Model:
    import transformers

    architecture = getattr(transformers, kind)
    config = architecture.config_class(**CONFIGURATIONS.get(kind, {}))
    main = architecture.main_input_name
    if main == "input_ids":
        config.vocab_size = max(config.vocab_size, VOCABULARY)
        if size is not None and hasattr(config, "max_position_embeddings"):
            config.max_position_embeddings = max(config.max_position_embeddings, size)
        return Model(name, networks.FirstOutput(architecture(config)), (size or TOKENS,), main)
    module = networks.FirstOutput(architecture(config))
    if main == "input_features":
        return Model(name, module, (config.num_mel_bins, 2 * config.max_source_positions), main)
    if main == "input_values":
        return Model(name, module, (size or 16000,), main)
    side = size or getattr(config, "image_size", 224)
    return Model(name, module, (3, side, side))


def _from_torchvision(name: str, kind: str, size: int | None) -> Model:
    import torchvision

    family = torchvision.models.get_model_builder(kind).__module__
    if "video" in family:
        return Model(name, torchvision.models.get_model(kind), (3, 16, size or 112, size or 112))
    if "segmentation" in family or "detection" in family:
        wrapper = networks.Segmenter if "segmentation" in family else networks.DetectorHeads
        return Model(name, wrapper(torchvision.models.get_model(kind, weights_backbone=None)), (3, *[size or 512] * 2))
    options = {"aux_logits": False, "init_weights": True} if kind in ("googlenet", "inception_v3") else {}
    side = size or (299 if kind == "inception_v3" else 224)
    return Model(name, torchvision.models.get_model(kind, **options), (3, side, side))


def _construct(name: str) -> Model:
    # Each library takes seconds to import, so only the one that is needed is.
    kind, _, number = name.partition("@")
    size = int(number) if number else None
    if kind == "bert" or kind.startswith("hf/"):
        return _from_transformers(name, "BertModel" if kind == "bert" else kind.removeprefix("hf/"), size)
    if kind.startswith("timm/"):
        import timm

        module = timm.create_model(kind.removeprefix("timm/"), pretrained=False)
        side = size or module.pretrained_cfg["input_size"][-1]
        # The exporter would trace the defaults of its other arguments too.
        return Model(name, torch.nn.Sequential(module), (3, side, side))
    if kind in ("unet", "unet_bilinear"):
        return Model(name, networks.UNet(bilinear=kind != "unet"), (3, size or 256, size or 256))
    if kind == "yolo":
        return Model(name, networks.Yolo(), (3, size or 640, size or 640))
    if kind == "vae":
        return Model(name, generative.vae_decoder(), (4, size or 64, size or 64), "latents")
    if kind == "upscaler":
        return Model(name, generative.Upscaler(), (3, size or 256, size or 256))
    if kind == "dlrm":
        module = networks.Recommender(VOCABULARY)
        return Model(name, module, (module.CATEGORIES + module.COUNTS,), "features")
    return _from_torchvision(name, kind, size)


def _last_norm_of_branch(block: torch.nn.Module) -> torch.nn.BatchNorm2d | None:
    """The norm that ends a residual branch, if `block` is a residual block."""
    marks = ("use_res_connect", "has_skip")
    if not (hasattr(block, "downsample") or any(getattr(block, mark, False) is True for mark in marks)):
        return None
    norms = [m for path, m in block.named_modules() if isinstance(m, torch.nn.BatchNorm2d) and "downsample" not in path]
    return norms[-1] if norms else None


@torch.no_grad()
def _condition(model: Model) -> None:
    """Makes random weights behave like trained ones: untouched, they give zeros or let rounding error explode."""
    for module in model.module.modules():
        if isinstance(module, torch.nn.Linear | torch.nn.Conv2d) and not module.weight.any():
            module.weight.normal_(std=module.weight[0].numel() ** -0.5)
        if isinstance(module, torch.nn.Linear | torch.nn.Conv2d) and module.bias is not None:
            module.bias.normal_(std=0.02)
        if isinstance(module, torch.nn.LayerNorm | torch.nn.BatchNorm2d) and module.bias is not None:
            module.weight.uniform_(0.9, 1.1)
            module.bias.normal_(std=0.05)
    for block in model.module.modules():
        if (last := _last_norm_of_branch(block)) is not None:
            last.weight.fill_(0.2)
    model.module.eval()
    batch_norms = torch.nn.BatchNorm1d | torch.nn.BatchNorm2d | torch.nn.BatchNorm3d
    norms = [module for module in model.module.modules() if isinstance(module, batch_norms)]
    if norms:
        for norm in norms:
            norm.momentum = 1.0
            norm.train()
        model.module(*model.inputs(4, seed=0).values())
        model.module.eval()


def make(name: str) -> Model:
    """The same weights on every call."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = _construct(name)
        _condition(model)
    model.module.requires_grad_(False)
    return model


def cache_folder() -> Path:
    if folder := os.environ.get("CAMSHAFT_BENCH_CACHE"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "camshaft" / "bench"


def export(model: Model | str) -> Path:
    """The model's ONNX file, with a dynamic batch (and length, for text). It is written on first use."""
    name = model if isinstance(model, str) else model.name
    path = cache_folder() / f"{name.replace('/', '_')}.onnx"
    if path.exists():
        return path
    model = make(model) if isinstance(model, str) else model
    inputs = model.inputs(2)
    axes = {0: "batch", 1: "length"} if model.is_text else {0: "batch"}
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.partial")
    torch.backends.mha.set_fastpath_enabled(False)  # Its fused op has no ONNX form.
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            # The tracing exporter takes seconds where the other takes up to a minute.
            torch.onnx.export(
                model.module,
                tuple(inputs.values()),
                str(partial),
                dynamo=False,
                opset_version=OPSET,
                input_names=list(inputs),
                output_names=["output"],
                dynamic_axes=dict.fromkeys([*inputs, "output"], axes),
            )
        partial.replace(path)
    finally:
        torch.backends.mha.set_fastpath_enabled(True)
        partial.unlink(missing_ok=True)
    return path


if __name__ == "__main__":
    for argument in sys.argv[1:] or NAMED:
        print(export(argument), flush=True)
