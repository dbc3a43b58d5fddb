"""What Camshaft is compared with on a GPU. Each peer takes FP16 channels-last inputs that are on the device."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch._inductor import freezing

from models import Model

Forward = Callable[..., torch.Tensor]


def half_module(model: Model) -> torch.nn.Module:
    layout = torch.channels_last_3d if len(model.sample) == 4 else torch.channels_last
    return copy.deepcopy(model.module).to("cuda", torch.half, memory_format=layout)


def compiled(module: torch.nn.Module, inputs: list[torch.Tensor], mode: str | None = None) -> Forward:
    """Compiled for `inputs`, with its weights frozen into constants, so that batch norms fold away."""
    # Tracing reads this setting too, so it has no effect as one of torch.compile's options.
    torch._inductor.config.freezing = True
    freeze, kept_inputs = freezing.freeze, []

    def watched_freeze(*arguments: Any) -> tuple[torch.fx.GraphModule, list[int]]:
        graph, kept = freeze(*arguments)
        kept_inputs.extend(kept)
        return graph, kept

    forward = torch.compile(module, dynamic=False, mode=mode)
    with mock.patch.object(freezing, "freeze", watched_freeze):
        forward(*inputs)
    if not 0 < len(kept_inputs) < len(list(module.parameters())) // 2:
        raise SystemExit("torch.compile did not freeze the weights: they are still inputs of its graph")
    return forward


class FusedConv:
    """A convolution with its batch norm folded in, through cuDNN's fused calls."""

    def __init__(self, conv: torch.nn.Conv2d, norm: torch.nn.BatchNorm2d) -> None:
        folded = torch.nn.utils.fuse_conv_bn_eval(conv, norm).to("cuda", torch.half, memory_format=torch.channels_last)
        self.weight, self.bias = folded.weight, folded.bias
        self.geometry = (conv.stride, conv.padding, conv.dilation, conv.groups)

    def unbiased(self, x: torch.Tensor) -> torch.Tensor:
        return torch.conv2d(x, self.weight, None, *self.geometry)

    def relu(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cudnn_convolution_relu(x, self.weight, self.bias, *self.geometry)

    def add_relu(self, x: torch.Tensor, residual: torch.Tensor) -> torch.Tensor:
        return torch.cudnn_convolution_add_relu(x, self.weight, residual, 1.0, self.bias, *self.geometry)


class FusedBottleneck:
    def __init__(self, block: torch.nn.Module) -> None:
        self.first = FusedConv(block.conv1, block.bn1)
        self.second = FusedConv(block.conv2, block.bn2)
        self.last = FusedConv(block.conv3, block.bn3)
        self.shortcut = FusedConv(*block.downsample) if block.downsample is not None else None
        if self.shortcut is not None:
            # A bias of its own would cost the shortcut a second kernel.
            self.last.bias = self.last.bias + self.shortcut.bias

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        residual = x if self.shortcut is None else self.shortcut.unbiased(x)
        return self.last.add_relu(self.second.relu(self.first.relu(x)), residual)


def cudnn_fused(model: Model) -> Forward:
    """For torchvision's bottleneck ResNets."""
    net = model.module
    stem = FusedConv(net.conv1, net.bn1)
    blocks = [FusedBottleneck(block) for stage in (net.layer1, net.layer2, net.layer3, net.layer4) for block in stage]
    head = copy.deepcopy(net.fc).to("cuda", torch.half)

    def forward(x: torch.Tensor) -> torch.Tensor:
        x = net.maxpool(stem.relu(x))
        for block in blocks:
            x = block(x)
        return head(x.mean((2, 3)))

    return forward


def peers(model: Model, names: list[str], inputs: list[torch.Tensor]) -> dict[str, Forward]:
    """Those of "eager", "compiled" and "cudnn" that are in `names` and suit the model."""
    found: dict[str, Forward] = {}
    if "eager" in names:
        found["eager"] = half_module(model)
    if "compiled" in names:
        found["compiled"] = compiled(half_module(model), inputs)
    if "cudnn" in names and model.name == "resnet50":
        found["cudnn"] = cudnn_fused(model)
    return found


def peer_input(tensor: torch.Tensor) -> torch.Tensor:
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    return tensor.contiguous(memory_format=layouts.get(tensor.dim(), torch.contiguous_format))
