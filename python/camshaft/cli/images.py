"""Image files as model inputs."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from camshaft import Error, TensorInfo, _dtypes
from camshaft.cli import report

IMAGENET_MEAN, IMAGENET_STD = "0.485,0.456,0.406", "0.229,0.224,0.225"


def _per_channel(option: str, text: str, channels: int) -> NDArray[np.float32]:
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        numbers = []
    if len(numbers) not in (1, channels) or not all(map(math.isfinite, numbers)):
        raise Error(f"{option} {text}: expected one number, or {channels} with commas between them")
    if option == "--std" and 0 in numbers:
        raise Error(f"{option} {text}: cannot divide by zero")
    return np.array(numbers, np.float32)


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
    mean: str | None = None
    std: str | None = None
    crop: float = 1.0
    bgr: bool = False
    _told: set[str] = field(default_factory=set, init=False)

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
            if self.mean or self.std or info.dtype in ("bool", "int8"):
                raise Error(
                    f'input "{info.name}" is {info.dtype}; an integer image is 0 to 255, with no --mean or --std'
                )
            return pixels.astype(info.dtype)
        channels = pixels.shape[-1]
        unsaid = channels == 3 and self.mean is None and self.std is None
        mean, std = (IMAGENET_MEAN, IMAGENET_STD) if unsaid else (self.mean or "0", self.std or "1")
        if unsaid and info.name not in self._told:
            self._told.add(info.name)
            report.note(f'"{info.name}" is scaled as for ImageNet: --mean {mean} --std {std}')
        scaled = (pixels / np.float32(255) - _per_channel("--mean", mean, channels)) / _per_channel(
            "--std", std, channels
        )
        result: NDArray[Any] = scaled.astype(_dtypes.numpy_dtype(info.dtype))
        return result
