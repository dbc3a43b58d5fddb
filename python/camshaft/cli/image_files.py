"""Reads an image as a viewer shows it, or says why the file does not settle that."""

from pathlib import Path
from typing import Any

import numpy as np

from camshaft import Error

_BITS_PER_SAMPLE, _PHOTOMETRIC, _SAMPLE_FORMAT = 258, 262, 339  # TIFF's tags.
_WHITE_IS_ZERO, _SIGNED = 0, 2
_PAGED_FORMATS = ("TIFF", "GIF", "PNG", "WEBP", "AVIF")  # A camera's JPEG has further frames too, but only previews.


def _white_level(file: Any, path: Path) -> int:
    """The value of the brightest pixel, as Pillow decodes it."""
    tags = getattr(file, "tag_v2", {})
    is_signed = _SIGNED in tags.get(_SAMPLE_FORMAT, ())
    if file.mode == "F" or is_signed or (file.mode == "I" and file.format not in ("PPM", "PNG")):
        kind = "floating-point" if file.mode == "F" else "signed" if is_signed else "32-bit"
        raise Error(
            f"{path} has {kind} pixels, and does not say which values are black and white; "
            "save it with 8 or 16 unsigned bits, or give the values as a .npy file"
        )
    return int(2 ** tags.get(_BITS_PER_SAMPLE, (16,))[0] - 1) if file.mode.startswith("I") else 255


def _colour(background: str | None, mode: str, path: Path) -> Any:
    from PIL import ImageColor

    if background is None:
        raise Error(f"{path} has transparent pixels; say what lies behind them, as in --background white")
    try:
        return ImageColor.getcolor(background, mode)
    except ValueError:
        raise Error(f"--background {background}: expected a colour's name, or #RRGGBB") from None


def _deep_grey(image: Any, white: int, is_negative: bool, background: str | None, path: Path) -> Any:
    """Floats from 0 to 255, which keep the finer steps."""
    from PIL import Image

    stored = np.asarray(image)
    grey = (white - stored if is_negative else stored) * (255 / white)
    hidden = stored == image.info.get("transparency", -1)
    if hidden.any():
        grey[hidden] = _colour(background, "L", path)
    return Image.fromarray(grey.astype(np.float32))


def _opaque(image: Any, background: str | None, path: Path) -> Any:
    from PIL import Image

    if not image.has_transparency_data:
        return image
    image = image.convert("RGBA")
    if image.getextrema()[3][0] == 255:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, _colour(background, "RGB", path)), image)


def read_image(path: Path, channels: int, background: str | None) -> Any:
    """An upright Pillow image of 0 to 255: RGB or L by `channels`, or F for a grey one of more than 8 bits."""
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise Error(f"reading {path} as an image needs Pillow; run: pip install pillow") from None
    try:
        with Image.open(path) as file:
            if file.format in _PAGED_FORMATS and (frames := getattr(file, "n_frames", 1)) > 1:
                raise Error(f"{path} holds {frames} frames or pages; save each that you mean as a file of its own")
            white = _white_level(file, path)
            is_negative = getattr(file, "tag_v2", {}).get(_PHOTOMETRIC) == _WHITE_IS_ZERO
            image = ImageOps.exif_transpose(file)
            if white > 255:  # Pillow itself inverts only the shallower ones.
                return _deep_grey(image, white, is_negative, background, path)
            return _opaque(image, background, path).convert("RGB" if channels == 3 else "L")
    except (Error, MemoryError):
        raise
    except Exception as error:  # Each of Pillow's decoders has its own kinds.
        raise Error(f"{path} is not a .npy file, a .npz file or a readable image: {error}") from None
