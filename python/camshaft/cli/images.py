"""Image files as model inputs, and the options that put their layout and scaling into a plan."""

import math
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

from camshaft import Error, Pixels, TensorInfo, _dtypes
from camshaft.cli import report
from camshaft.cli.image_files import read_image

# Each as its --scale, --mean and --std.
_NORMALIZATIONS = {
    "imagenet": ("1/255", "0.485,0.456,0.406", "0.229,0.224,0.225"),
    "unit": ("1/255", "0", "1"),
    "signed": ("1/255", "0.5", "0.5"),
    "none": ("1", "0", "1"),
}
_CHOICES = "imagenet, unit (0 to 1), signed (-1 to 1) or none (0 to 255)"


def _image(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Images", **settings)


def _layout(meaning: str) -> Any:
    return _image(metavar="[NAME=]nchw|nhwc", help=meaning)


def _per_channel(option: str, text: str, channels: int | None = None) -> list[float]:
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        numbers = []
    if not numbers or len(numbers) not in (1, channels or len(numbers)) or not all(map(math.isfinite, numbers)):
        raise Error(f"{option} {text}: expected one number, or {channels or 'several'} with commas between them")
    if option == "--std" and 0 in numbers:
        raise Error(f"{option} {text}: cannot divide by zero")
    return numbers


@dataclass
class Preprocessing:
    normalize: Annotated[str | None, _image(metavar="HOW", help=f"How a float input takes an image: {_CHOICES}.")] = (
        None
    )
    scale: Annotated[str | None, _image(metavar="F", help="Or multiply pixels by this (by default 1/255),")] = None
    mean: Annotated[str | None, _image(metavar="R,G,B", help="then subtract this,")] = None
    std: Annotated[str | None, _image(metavar="R,G,B", help="then divide by this.")] = None
    crop: Annotated[float, _image(metavar="F", help="The part of the centre to keep. 0 stretches the whole.")] = 1.0
    background: Annotated[
        str | None, _image(metavar="COLOUR", help="What lies behind transparent pixels: white, black or #RRGGBB.")
    ] = None
    bgr: Annotated[bool, _image("--bgr", help="Order the channels blue, green, red.")] = False
    uint8: Annotated[
        bool, _image("--uint8", help="Take uint8 images, and put their scaling and --bgr into the plan.")
    ] = False
    uint8_input: Annotated[list[str] | None, _image(metavar="NAME", help="The same for this input alone.")] = None
    input_layout: Annotated[list[str] | None, _layout("The layout in which the plan takes images.")] = None
    output_layout: Annotated[list[str] | None, _layout("The layout in which it gives them.")] = None
    model_layout: Annotated[list[str] | None, _layout("The model's own, where that does not show.")] = None

    def changes_plan(self) -> bool:
        return bool(self.uint8 or self.uint8_input or self.input_layout or self.output_layout or self.model_layout)

    def arguments(self) -> dict[str, Any]:
        """For `camshaft.build`."""
        arguments: dict[str, Any] = {
            key: {
                name.strip(): layout.strip()
                for name, _, layout in (x.rpartition("=") for x in getattr(self, key) or [])
            }
            for key in ("input_layout", "output_layout", "model_layout")
        }
        if names := [""] * self.uint8 + (self.uint8_input or []):
            arguments["pixels"] = dict.fromkeys(names, self._pixels())
        return arguments

    def _pixels(self) -> Pixels:
        factor, mean, std = self._scaling("the plan is to scale uint8 images")
        order = -1 if self.bgr else 1  # The options are in the image's order, and these in the model's.
        return Pixels(factor, mean[::order], std[::order], self.bgr)

    def _has_numbers(self) -> bool:
        return self.scale is not None or self.mean is not None or self.std is not None

    def _scaling(self, purpose: str, channels: int | None = None) -> tuple[float, list[float], list[float]]:
        """The scale, mean and deviation. A model does not record what it was trained with, so there is no default."""
        name = self.normalize and self.normalize.strip().lower()
        if name is None and not self._has_numbers():
            example = "--scale 1/255 --mean 0.5 --std 0.5"
            raise Error(f"say how {purpose}: give --normalize {_CHOICES}, or else numbers, as in {example}")
        if name is not None and name not in _NORMALIZATIONS:
            raise Error(f"--normalize {self.normalize}: expected {_CHOICES}")
        if name is not None and self._has_numbers():
            raise Error("--normalize stands for a --scale, --mean and --std; give it or them")
        if name == "imagenet" and channels == 1:
            raise Error("--normalize imagenet is for three channels, and the input has one; give --mean and --std")
        scale, mean, std = _NORMALIZATIONS[name] if name else (self.scale or "1/255", self.mean or "0", self.std or "1")
        means, deviations = _per_channel("--mean", mean, channels), _per_channel("--std", std, channels)
        if self.scale is None and max(means) > 1:
            raise Error(f"--mean {mean} is beyond pixels of 0 to 1; give --scale 1 if it is for pixels of 0 to 255")
        try:
            return float(Fraction(scale)), means, deviations
        except (ValueError, ArithmeticError):
            raise Error(f"--scale {scale}: expected a number, or a fraction such as 1/255") from None

    def batch(self, paths: list[Path], info: TensorInfo) -> NDArray[Any]:
        """The images in the input's own size, layout and type."""
        sizes = info.shape[-3:]
        first, last = (len(info.shape) in (3, 4) and sizes[axis] in (1, 3) for axis in (0, -1))
        if first == last:
            raise Error(
                f'{paths[0]}: input "{info.name}" has shape {report.shape(info.shape)}, so give a .npy file; '
                "an image needs 1 or 3 channels either before or after its height and width"
            )
        channels, height, width = sizes if first else (sizes[2], *sizes[:2])
        images = [self._fit(read_image(path, int(channels), self.background), width, height) for path in paths]
        if len({image.size for image in images}) > 1:
            raise Error(f'the images for input "{info.name}" differ in size; build with --shape to fix one size')
        shape = (images[0].height, images[0].width, int(channels))
        pixels = np.stack([np.broadcast_to(np.atleast_3d(np.asarray(image)), shape) for image in images]).clip(0, 255)
        if (self.uint8 and len(info.shape) == 4) or info.name in (self.uint8_input or []):
            pixels = pixels.round().astype(np.uint8)
        else:
            pixels = self._scale(pixels, info)[..., :: -1 if self.bgr else 1]
        pixels = pixels.transpose(0, 3, 1, 2) if first else pixels
        return pixels[0] if len(info.shape) == 3 and len(paths) == 1 else pixels

    def _fit(self, image: Any, width: int | str, height: int | str) -> Any:
        """Takes the centre, and resizes that. Where the input's size is dynamic, the image keeps its own."""
        from PIL.Image import Resampling

        size = (image.width if isinstance(width, str) else width, image.height if isinstance(height, str) else height)
        if not 0 <= self.crop <= 1:
            raise Error(f"--crop {self.crop}: expected a fraction from 0 to 1")
        if self.crop == 0:
            return image.resize(size, Resampling.BICUBIC)
        scale = min(image.width / size[0], image.height / size[1]) * self.crop
        left, top = max(image.width - size[0] * scale, 0) / 2, max(image.height - size[1] * scale, 0) / 2
        return image.resize(size, Resampling.BICUBIC, box=(left, top, image.width - left, image.height - top))

    def _scale(self, pixels: NDArray[Any], info: TensorInfo) -> NDArray[Any]:
        if not _dtypes.is_float(info.dtype):
            if self._has_numbers() or self.normalize not in (None, "none") or info.dtype in ("bool", "int8"):
                raise Error(
                    f'input "{info.name}" is {info.dtype}; an integer image is 0 to 255, '
                    "with no --normalize, --scale, --mean or --std"
                )
            return pixels.round().astype(info.dtype)
        factor, mean, std = self._scaling(f'input "{info.name}" takes an image', pixels.shape[-1])
        result: NDArray[Any] = ((pixels * factor - mean) / std).astype(_dtypes.numpy_dtype(info.dtype))
        return result
