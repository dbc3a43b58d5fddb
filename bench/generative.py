"""Networks that make images: Stable Diffusion's VAE decoder, and an upscaler of Real-ESRGAN's shape."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def conv(inputs: int, outputs: int) -> nn.Module:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


def normed_conv(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(32, inputs, 1e-6), nn.SiLU(), conv(inputs, outputs))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(normed_conv(inputs, outputs), normed_conv(outputs, outputs))
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = self.shortcut(x) + self.branch(x)
        return total


class PixelAttention(nn.Module):
    """One head, as wide as the image has channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(32, width, 1e-6)
        self.project, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        pixels = self.norm(x).flatten(2).transpose(1, 2)[:, None]
        attended: Tensor = self.out(functional.scaled_dot_product_attention(*self.project(pixels).chunk(3, -1)))
        return x + attended[:, 0].transpose(1, 2).reshape(x.shape)


def vae_decoder(widths: tuple[int, ...] = (512, 512, 512, 256, 128)) -> nn.Module:
    """From 4 channels of latents to an image with 8 times their side."""
    first = widths[0]
    layers = [conv(4, first), Residual(first, first), PixelAttention(first), Residual(first, first)]
    for level, (inputs, outputs) in enumerate(pairwise(widths)):
        if level > 0:
            layers += [nn.Upsample(scale_factor=2.0), conv(inputs, inputs)]
        layers += [Residual(inputs, outputs), Residual(outputs, outputs), Residual(outputs, outputs)]
    return nn.Sequential(*layers, normed_conv(widths[-1], 3))


class DenseBlock(nn.Module):
    """Each convolution reads the block's input and all the results before its own."""

    def __init__(self, width: int, growth: int = 32) -> None:
        super().__init__()
        self.convs = nn.ModuleList(conv(width + i * growth, growth) for i in range(4))
        self.last = conv(width + 4 * growth, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = [x]
        for each in self.convs:
            parts.append(functional.leaky_relu(each(torch.cat(parts, 1)), 0.2))
        total: Tensor = x + 0.2 * self.last(torch.cat(parts, 1))
        return total


class Upscaler(nn.Module):
    """It makes an image 4 times as wide and high."""

    def __init__(self, width: int = 64, groups: int = 6) -> None:
        super().__init__()
        self.first, self.after_groups = conv(3, width), conv(width, width)
        self.groups = nn.ModuleList(nn.Sequential(*(DenseBlock(width) for _ in range(3))) for _ in range(groups))
        doublings = [(nn.Upsample(scale_factor=2.0), conv(width, width), nn.LeakyReLU(0.2)) for _ in range(2)]
        self.head = nn.Sequential(*doublings[0], *doublings[1], conv(width, width), nn.LeakyReLU(0.2), conv(width, 3))

    def forward(self, image: Tensor) -> Tensor:
        x = features = self.first(image)
        for group in self.groups:
            x = x + 0.2 * group(x)
        larger: Tensor = self.head(features + self.after_groups(x))
        return larger
