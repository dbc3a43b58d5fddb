"""Benchmark models with seeded weights, and their ONNX files.

    python bench/models.py resnet50 bert timm/convnext_tiny    # exports each one and prints its path

A name is one of `NAMED`, a torchvision classifier such as "densenet121", or "timm/" and a timm name.
Files go to $CAMSHAFT_BENCH_CACHE, else to camshaft/bench in the user's cache folder.
"""

from __future__ import annotations

import os
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch

NAMED = ("resnet50", "mobilenet_v2", "vit_b_16", "bert")
TOKENS = 128
HIDDEN_TOKENS = 8
VOCABULARY = 30522
OPSET = 17


@dataclass(frozen=True)
class Model:
    """An FP32 module in evaluation mode that takes its inputs by position and returns one tensor."""

    name: str
    module: torch.nn.Module
    image_size: int | None = None  # None for a text encoder.

    def inputs(self, batch: int, seed: int = 1) -> dict[str, torch.Tensor]:
        """Seeded inputs on the host, under their ONNX names. A text mask hides the last tokens."""
        generator = torch.Generator().manual_seed(seed)
        if self.image_size is not None:
            return {"image": torch.randn(batch, 3, self.image_size, self.image_size, generator=generator)}
        mask = torch.ones(batch, TOKENS, dtype=torch.int64)
        mask[:, -HIDDEN_TOKENS:] = 0
        return {"input_ids": torch.randint(VOCABULARY, (batch, TOKENS), generator=generator), "attention_mask": mask}


class Encoder(torch.nn.Module):
    """A transformers encoder that returns its last hidden state alone."""

    def __init__(self, encoder: torch.nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        hidden: torch.Tensor = self.encoder(input_ids=input_ids, attention_mask=attention_mask)[0]
        return hidden


def _construct(name: str) -> Model:
    # Each library takes seconds to import, so only the one that is needed is.
    if name == "bert":
        import transformers

        return Model(name, Encoder(transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)))
    if name.startswith("timm/"):
        import timm

        module = timm.create_model(name.removeprefix("timm/"), pretrained=False)
        return Model(name, module, module.pretrained_cfg["input_size"][-1])
    import torchvision

    options = {"aux_logits": False, "init_weights": True} if name in ("googlenet", "inception_v3") else {}
    return Model(name, torchvision.models.get_model(name, **options), 299 if name == "inception_v3" else 224)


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
    norms = [module for module in model.module.modules() if isinstance(module, torch.nn.BatchNorm2d)]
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
    axes = {0: "batch"} if model.image_size is not None else {0: "batch", 1: "length"}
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
