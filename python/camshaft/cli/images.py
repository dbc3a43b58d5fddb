"""Image files as model inputs, and the options that put their layout and scaling into a plan."""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

from camshaft import Error, Pixels, TensorInfo, _dtypes
from camshaft.cli import report

IMAGENET_MEAN, IMAGENET_STD = "0.485,0.456,0.406", "0.229,0.224,0.225"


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


def _open(path: Path, channels: int) -> Any:
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise Error(f"reading {path} as an image needs Pillow; run: pip install pillow") from None
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I;16"):  # Converting would clip it to white.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return image.convert("RGB" if channels == 3 else "L")
    except Exception as error:  # Each of Pillow's decoders has its own kinds.
        raise Error(f"{path} is not a .npy file, a .npz file or a readable image: {error}") from None


@dataclass
class Preprocessing:
    scale: Annotated[str | None, _image(metavar="F", help="Multiplies pixels of 0 to 255. By default 1/255.")] = None
    mean: Annotated[str | None, _image(metavar="R,G,B", help="Subtracted from the scaled pixels.")] = None
    std: Annotated[str | None, _image(metavar="R,G,B", help="Divides them. With none of the three, ImageNet's.")] = None
    crop: Annotated[float, _image(help="The fraction of the centre to keep. 0 stretches the whole.")] = 1.0
    bgr: Annotated[bool, _image("--bgr", help="Order the channels blue, green, red.")] = False
    uint8: Annotated[
        bool, _image("--uint8", help="Take uint8 images, and put --scale, --mean, --std and --bgr into the plan.")
    ] = False
    uint8_input: Annotated[list[str] | None, _image(metavar="NAME", help="The same for this input alone.")] = None
    input_layout: Annotated[list[str] | None, _layout("The layout in which the plan takes images.")] = None
    output_layout: Annotated[list[str] | None, _layout("The layout in which it gives them.")] = None
    model_layout: Annotated[list[str] | None, _layout("The model's own, where that does not show.")] = None
    _told: set[str] = field(default_factory=set, init=False)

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
        if self._is_unsaid():
            raise Error(
                "say how the plan is to scale uint8 images: --scale 1/255 gives 0 to 1, --scale 1 leaves them, and "
                f"ImageNet's is --mean {IMAGENET_MEAN} --std {IMAGENET_STD}"
            )
        mean, std = _per_channel("--mean", self.mean or "0"), _per_channel("--std", self.std or "1")
        order = -1 if self.bgr else 1  # The options are in the image's order, and these in the model's.
        return Pixels(self._factor(), mean[::order], std[::order], self.bgr)

    def _is_unsaid(self) -> bool:
        return self.scale is None and self.mean is None and self.std is None

    def _factor(self) -> float:
        try:
            return float(Fraction(self.scale or "1/255"))
        except (ValueError, ArithmeticError):
            raise Error(f"--scale {self.scale}: expected a number, or a fraction such as 1/255") from None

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
        images = [self._fit(_open(path, int(channels)), width, height) for path in paths]
        if len({image.size for image in images}) > 1:
            raise Error(f'the images for input "{info.name}" differ in size; build with --shape to fix one size')
        pixels = np.stack([np.atleast_3d(np.asarray(image)) for image in images])
        if not ((self.uint8 and len(info.shape) == 4) or info.name in (self.uint8_input or [])):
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
            if not self._is_unsaid() or info.dtype in ("bool", "int8"):
                raise Error(
                    f'input "{info.name}" is {info.dtype}; an integer image is 0 to 255, '
                    "with no --scale, --mean or --std"
                )
            return pixels.astype(info.dtype)
        channels = pixels.shape[-1]
        unsaid = channels == 3 and self._is_unsaid()
        mean, std = (IMAGENET_MEAN, IMAGENET_STD) if unsaid else (self.mean or "0", self.std or "1")
        if unsaid and info.name not in self._told:
            self._told.add(info.name)
            report.note(f'"{info.name}" is scaled as for ImageNet: --mean {mean} --std {std}')
        shift, divisor = _per_channel("--mean", mean, channels), _per_channel("--std", std, channels)
        scaled = (pixels * self._factor() - shift) / divisor
        result: NDArray[Any] = scaled.astype(_dtypes.numpy_dtype(info.dtype))
        return result
