"""Image layers that act only in training."""

from typing import Any

from camshaft._core import Error
from camshaft.keras._call import Call, converts
from camshaft.keras._network import Tensor

_RANDOM = """
    Brightness ColorDegeneration ColorJitter Contrast ElasticTransform Erasing Flip GaussianBlur Grayscale Height Hue
    Invert Perspective Posterization Rotation Saturation Sharpness Shear Translation Width Zoom
"""
_OTHERS = ("AugMix", "CutMix", "Equalization", "MaxNumBoundingBoxes", "MixUp", "Mosaic", "RandAugment", "Solarization")


@converts(*(f"Random{name}" for name in _RANDOM.split()), *_OTHERS)
def _augmentation(call: Call, x: Any) -> Any:
    call.ignore(*call.config)
    if isinstance(x, dict) and "bounding_boxes" not in x:
        return x | {"images": _augmentation(call, x["images"])}
    if not isinstance(x, Tensor):
        raise Error("bounding boxes are not supported; give the layer a converter")
    return call.floats(x).masked(None)
