"""Common architectures that torchvision, timm and transformers lack, and wrappers that return one tensor."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def unit(inputs: int, outputs: int, taps: int = 1, stride: int = 1, act: type[nn.Module] = nn.SiLU) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), act())


class UNet(nn.Module):
    """It upsamples by transposed convolutions, or bilinearly."""

    def __init__(self, bilinear: bool, widths: tuple[int, ...] = (32, 64, 128, 256, 512), classes: int = 3) -> None:
        super().__init__()

        def pair(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(unit(inputs, outputs, 3, act=nn.ReLU), unit(outputs, outputs, 3, act=nn.ReLU))

        self.down = nn.ModuleList(pair(a, b) for a, b in pairwise((3, *widths)))
        steps = list(pairwise(widths[::-1]))
        self.grow = nn.ModuleList(
            nn.Upsample(scale_factor=2, mode="bilinear") if bilinear else nn.ConvTranspose2d(a, b, 2, 2)
            for a, b in steps
        )
        self.up = nn.ModuleList(pair((a if bilinear else b) + b, b) for a, b in steps)
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(x := block(functional.max_pool2d(x, 2) if skips else x))
        for grow, block, skip in zip(self.grow, self.up, skips[-2::-1], strict=True):
            x = block(torch.cat([skip, grow(x)], 1))
        logits: Tensor = self.head(x)
        return logits


class SplitStage(nn.Module):
    """Half the channels pass through the blocks, and every block's result is joined to both halves."""

    def __init__(self, inputs: int, outputs: int, blocks: int, adds: bool) -> None:
        super().__init__()
        half = outputs // 2
        self.first, self.last, self.adds = unit(inputs, outputs), unit((2 + blocks) * half, outputs), adds
        self.blocks = nn.ModuleList(nn.Sequential(unit(half, half, 3), unit(half, half, 3)) for _ in range(blocks))

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]) if self.adds else block(parts[-1]))
        joined: Tensor = self.last(torch.cat(parts, 1))
        return joined


class Yolo(nn.Module):
    """A one-stage detector of YOLOv8's shape. It gives each anchor's box sides and class scores."""

    BINS, CLASSES = 16, 80

    def __init__(self, w: int = 32) -> None:
        super().__init__()
        self.stem = unit(3, w, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(unit(w << i, 2 * w << i, 3, 2), SplitStage(2 * w << i, 2 * w << i, blocks, True))
            for i, blocks in enumerate((1, 2, 2, 1))
        )
        self.before_pools, self.after_pools = unit(16 * w, 8 * w), unit(32 * w, 16 * w)
        self.neck = nn.ModuleList(SplitStage(a * w, b * w, 1, False) for a, b in ((24, 8), (12, 4), (12, 8), (24, 16)))
        self.shrink = nn.ModuleList(unit(c * w, c * w, 3, 2) for c in (4, 8))

        def branch(inputs: int, width: int, outputs: int) -> nn.Module:
            return nn.Sequential(unit(inputs, width, 3), unit(width, width, 3), nn.Conv2d(width, outputs, 1))

        self.boxes = nn.ModuleList(branch(c * w, 64, 4 * self.BINS) for c in (4, 8, 16))
        self.scores = nn.ModuleList(branch(c * w, 4 * w, self.CLASSES) for c in (4, 8, 16))
        self.expectation = nn.Conv2d(self.BINS, 1, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.stem(x)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        pools = [self.before_pools(levels[4])]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        top = self.after_pools(torch.cat(pools, 1))
        middle = self.neck[0](torch.cat([functional.interpolate(top, scale_factor=2.0), levels[3]], 1))
        found = [self.neck[1](torch.cat([functional.interpolate(middle, scale_factor=2.0), levels[2]], 1))]
        for shrink, stage, side in zip(self.shrink, self.neck[2:], (middle, top), strict=True):
            found.append(stage(torch.cat([shrink(found[-1]), side], 1)))
        heads = [torch.cat([b(x), s(x)], 1).flatten(2) for x, b, s in zip(found, self.boxes, self.scores, strict=True)]
        boxes, scores = torch.cat(heads, 2).split((4 * self.BINS, self.CLASSES), 1)
        sides = self.expectation(boxes.unflatten(1, (4, self.BINS)).transpose(1, 2).softmax(1))
        return torch.cat([sides.flatten(1, 2), scores.sigmoid()], 1)


class Recommender(nn.Module):
    """Of DLRM's shape: a table for each categorical feature, the dot product of each pair of them, and a perceptron.

    A feature's value is its row in the table. The last ones are counts, which go through a perceptron of their own.
    """

    CATEGORIES, COUNTS = 26, 13

    def __init__(self, rows: int, width: int = 128) -> None:
        super().__init__()

        def perceptron(*sizes: int) -> nn.Module:
            return nn.Sequential(*(nn.Sequential(nn.Linear(a, b), nn.ReLU()) for a, b in pairwise(sizes)))

        self.tables = nn.ModuleList(nn.Embedding(rows, width) for _ in range(self.CATEGORIES))
        for table in self.tables.parameters():
            nn.init.normal_(table, std=width**-0.5)
        self.register_buffer("pairs", torch.tril_indices(self.CATEGORIES + 1, self.CATEGORIES + 1, -1))
        self.bottom = perceptron(self.COUNTS, 512, 256, width)
        self.top = perceptron(width + self.pairs.shape[1], 1024, 1024, 512, 256)
        self.score = nn.Linear(256, 1)

    def forward(self, features: Tensor) -> Tensor:
        counts = self.bottom(features[:, self.CATEGORIES :].float().log1p().to(self.score.weight.dtype))
        vectors = torch.stack([counts, *(table(features[:, i]) for i, table in enumerate(self.tables))], 1)
        products = (vectors @ vectors.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
        return torch.sigmoid(self.score(self.top(torch.cat([counts, products], 1))))


class Segmenter(nn.Module):
    """A torchvision segmentation model's logits."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor) -> Tensor:
        logits: Tensor = self.model(image)["out"]
        return logits


class DetectorHeads(nn.Module):
    """A torchvision one-stage detector up to its heads, whose results are joined."""

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.backbone, self.head = detector.backbone, detector.head

    def forward(self, image: Tensor) -> Tensor:
        return torch.cat(list(self.head(list(self.backbone(image).values())).values()), -1)


class FirstOutput(nn.Module):
    """A transformers model that takes its inputs by position, and returns its first output alone."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        first: Tensor = (self.model(x) if attention_mask is None else self.model(x, attention_mask=attention_mask))[0]
        return first
