"""Today's transformers for gpu_transformers.py, at their real widths and with seeded weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

Tensors = dict[str, torch.Tensor]


class Call(torch.nn.Module):
    """A model that takes its inputs by name, with `settings` too, and returns its first result."""

    def __init__(self, model: torch.nn.Module, **settings: Any) -> None:
        super().__init__()
        self.model, self.settings = model, settings

    def forward(self, **inputs: torch.Tensor) -> torch.Tensor:
        first: torch.Tensor = self.model(**inputs, **self.settings)[0]
        return first


class ByPosition(torch.nn.Module):
    """Passes its arguments on under `names`."""

    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = self.model(**dict(zip(self.names, inputs, strict=True)))
        return result


@dataclass(frozen=True)
class Case:
    module: torch.nn.Module
    inputs: Tensors


def text(batch: int, length: int, lengths: torch.Tensor | None = None) -> Tensors:
    """By default, the mask hides the last eight tokens."""
    lengths = torch.full((batch,), length - 8) if lengths is None else lengths
    mask = (torch.arange(length) < lengths[:, None]).long()
    return {"input_ids": torch.randint(30000, (batch, length)), "attention_mask": mask}


def qwen3(layers: int = 14) -> Case:
    """Qwen3-0.6B's first layers, as an encoder."""
    from transformers import Qwen3Config, Qwen3Model

    sizes = {"hidden_size": 1024, "intermediate_size": 3072, "num_attention_heads": 16, "num_key_value_heads": 8}
    config = Qwen3Config(num_hidden_layers=layers, head_dim=128, vocab_size=32000, **sizes)
    return Case(Call(Qwen3Model(config), use_cache=False), text(8, 512))


def modernbert(layers: int = 12) -> Case:
    from transformers import ModernBertConfig, ModernBertModel

    return Case(Call(ModernBertModel(ModernBertConfig(num_hidden_layers=layers))), text(8, 1024))


def whisper(layers: int = 12) -> Case:
    """Whisper-small's encoder."""
    from transformers import WhisperConfig
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    config = WhisperConfig(d_model=768, encoder_layers=layers, encoder_attention_heads=12, encoder_ffn_dim=3072)
    return Case(Call(WhisperEncoder(config)), {"input_features": torch.randn(8, 80, 3000)})


def sam(layers: int = 6) -> Case:
    """SAM ViT-B's encoder. Every third layer is global, and the others have windows."""
    from transformers import SamVisionConfig, SamVisionModel

    global_layers = list(range(2, layers, 3))
    model = SamVisionModel(
        SamVisionConfig(num_hidden_layers=layers, global_attn_indexes=global_layers, initializer_range=0.02)
    )
    for name, weight in model.named_parameters():
        if "pos" in name:  # They start as zeros.
            torch.nn.init.normal_(weight, std=0.1)
    return Case(Call(model), {"pixel_values": torch.randn(1, 3, 1024, 1024)})


def unet(layers: int = 1) -> Case:
    """Stable Diffusion 1.5's U-Net, with that many layers in a block."""
    from diffusers import UNet2DConditionModel

    model = UNet2DConditionModel(sample_size=64, layers_per_block=layers, cross_attention_dim=768)
    inputs = {
        "sample": torch.randn(2, 4, 64, 64),
        "timestep": torch.tensor([500, 500]),
        "encoder_hidden_states": torch.randn(2, 77, 768),
    }
    return Case(Call(model), inputs)


def flux(layers: int = 1) -> Case:
    """That many of FLUX's double blocks, and as many single ones."""
    from diffusers import FluxTransformer2DModel

    side = torch.arange(64.0)
    inputs = {
        "hidden_states": torch.randn(1, 4096, 64),
        "encoder_hidden_states": torch.randn(1, 512, 4096),
        "pooled_projections": torch.randn(1, 768),
        "timestep": torch.tensor([0.5]),
        "img_ids": torch.cartesian_prod(torch.zeros(1), side, side),
        "txt_ids": torch.zeros(512, 3),
    }
    return Case(Call(FluxTransformer2DModel(num_layers=layers, num_single_layers=layers)), inputs)


def bert_classifier(layers: int = 12) -> Case:
    """With lengths spread evenly from 16 to 256."""
    from transformers import BertConfig, BertForSequenceClassification

    lengths = torch.linspace(16, 256, 64).round().long()[torch.randperm(64)]
    model = BertForSequenceClassification(BertConfig(num_hidden_layers=layers, num_labels=16))
    return Case(Call(model), text(64, 256, lengths))


MODELS: dict[str, Callable[..., Case]] = {
    make.__name__: make for make in (qwen3, modernbert, whisper, sam, unet, flux, bert_classifier)
}


def make(name: str, device: str = "cuda") -> Case:
    """`name` is one of `MODELS`, and may end in ":" and a number of layers. It is FP32, and the same on every call."""
    kind, _, layers = name.partition(":")
    torch.manual_seed(0)
    with torch.device(device):
        case = MODELS[kind](int(layers)) if layers else MODELS[kind]()
    case.module.eval().requires_grad_(False)
    for weight in case.module.parameters():
        if weight.ndim == 1:  # Biases start as zeros and scales as ones, which a compiler would drop.
            weight += 0.02 * torch.randn_like(weight)
    return case
