"""Resizing, and the operators that read images at computed positions, torchvision's among them."""

from typing import Any

import torch

from camshaft._dtypes import is_float
from camshaft._value import Value
from camshaft.torch._builder import Builder, size_of, wide
from camshaft.torch._sizes import Size, Unsupported
from camshaft.torch._table import converts

Factors = list[float] | None


def _resize(g: Builder, x: Value, factors: Factors, **settings: Any) -> Value:
    axes = list(range(2, x.ndim))
    if factors is None:
        return g.add("Resize", x, None, None, g.vector(g.shape[2:]), axes=axes, **settings)
    return g.add("Resize", x, None, g.constant(factors, "float64"), axes=axes, **settings)


def _nearest(g: Builder, x: Value, factors: Factors, exact: bool) -> Value:
    sizes = list(zip(x.shape[2:], g.example.shape[2:], strict=True))
    is_static = all(isinstance(size, int) for pair in sizes for size in pair)
    if is_static and (any(new % old for old, new in sizes) or any(factor % 1 for factor in factors or ())):
        # PyTorch finds these positions in FP32, so at a boundary only it can say which element it takes.
        for axis, (old, _) in enumerate(sizes):
            numbers = torch.arange(old, dtype=torch.float32, device="cpu")
            line = numbers.reshape([-1 if each == axis + 2 else 1 for each in range(x.ndim)])
            only = [each == axis for each in range(len(sizes))]
            new = [size if chosen else 1 for (_, size), chosen in zip(sizes, only, strict=True)]
            scales = factors and [factor if chosen else 1.0 for factor, chosen in zip(factors, only, strict=True)]
            positions = g.node.target(line, None if scales else new, scales)
            x = g.add("Gather", x, g.constant_like(positions.flatten().long()), axis=axis + 2)
        return x
    transform, rounding = ("half_pixel", "round_prefer_ceil") if exact else ("asymmetric", "floor")
    return _resize(g, x, factors, mode="nearest", coordinate_transformation_mode=transform, nearest_mode=rounding)


def _interpolate(g: Builder, x: Value, corners: bool, factors: Factors, mode: str, antialias: bool) -> Value:
    if not is_float(x.dtype):
        raise Unsupported("PyTorch resizes integers in fixed point; convert them to floats first")
    if antialias and corners:
        raise Unsupported("antialias needs align_corners=False")
    if factors and mode == "linear" and not antialias:
        # PyTorch copies an axis whose size stays the same, whatever the factor.
        pairs = zip(x.shape[2:], g.example.shape[2:], factors, strict=True)
        factors = [1.0 if isinstance(new, int) and old == new else factor for old, new, factor in pairs]
    settings = {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5} if antialias else {}
    transform = "align_corners" if corners else "half_pixel"
    return _resize(g, x, None if corners else factors, mode=mode, coordinate_transformation_mode=transform, **settings)


def _interpolation(names: str, mode: str, antialias: bool = False) -> None:
    converts(names)(lambda g, x, _, corners, factors: _interpolate(g, x, corners, factors, mode, antialias))


for _axes in (1, 2, 3):
    converts(f"upsample_nearest{_axes}d.vec")(lambda g, x, _, factors: _nearest(g, x, factors, False))
    converts(f"_upsample_nearest_exact{_axes}d.vec")(lambda g, x, _, factors: _nearest(g, x, factors, True))
_interpolation("upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec", "linear")
_interpolation("upsample_bicubic2d.vec", "cubic")
_interpolation("_upsample_bilinear2d_aa.vec", "linear", antialias=True)
_interpolation("_upsample_bicubic2d_aa.vec", "cubic", antialias=True)


@converts("grid_sampler grid_sampler_2d grid_sampler_3d")
def _grid_sample(g: Builder, x: Value, grid: Value, mode: int, padding: int, corners: bool) -> Value:
    modes, paddings = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
    if (modes[mode], paddings[padding]) == ("nearest", "reflection"):
        # PyTorch reflects a position before it rounds it, which decides a tie the other way.
        phase = (wide(grid) + 1) % 4
        grid, padding = g.minimum(phase, 4 - phase) - 1, paddings.index("border")
    return g.add("GridSample", x, grid, mode=modes[mode], padding_mode=paddings[padding], align_corners=corners)


@converts("torchvision::roi_align")
def _roi_align(
    g: Builder, x: Value, regions: Value, scale: float, height: Size, width: Size, samples: int, aligned: bool
) -> Value:
    return g.add(
        "RoiAlign",
        x,
        regions[:, 1:],
        regions[:, 0].astype("int64"),
        output_height=height,
        output_width=width,
        sampling_ratio=max(samples, 0),
        spatial_scale=float(scale),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )


@converts("torchvision::deform_conv2d")
def _deformable_convolution(
    g: Builder, x: Value, weight: Value, offset: Value, mask: Value, bias: Value, *settings: int
) -> Value:
    groups, offset_groups, has_mask = settings[6:]
    window = {"strides": settings[0:2], "pads": settings[2:4] * 2, "dilations": settings[4:6]}
    inputs = (x, weight, offset, bias, mask if has_mask else None)
    return g.add("DeformConv", *inputs, group=groups, offset_group=offset_groups, **window)


@converts("torchvision::nms")
def _non_max_suppression(g: Builder, boxes: Value, scores: Value, threshold: float) -> Value:
    # ONNX would turn a box with its corners exchanged round. In torchvision it overlaps nothing, as an empty one does.
    boxes = g.concat([boxes[:, :2], g.maximum(boxes[:, :2], boxes[:, 2:])], 1)
    limits = g.vector([size_of(boxes, 0)]), g.constant([threshold], "float32")
    return g.add("NonMaxSuppression", g.unsqueeze(boxes, 0), g.unsqueeze(scores, 0, 1), *limits)[:, 2]
