"""The layers and functions of `keras.applications` that are not among Keras's own layers."""

from typing import Any

import numpy as np

from camshaft._core import Error
from camshaft.keras._call import Call, converts
from camshaft.keras._description import Layer
from camshaft.keras._network import Tensor

# What each family's `preprocess_input` does, by Keras's names for the modes.
_PREPROCESSING = {
    **dict.fromkeys(("imagenet_utils", "resnet", "resnet50", "vgg16", "vgg19"), "caffe"),
    **dict.fromkeys(("inception_resnet_v2", "inception_v3", "mobilenet", "mobilenet_v2"), "tf"),
    **dict.fromkeys(("nasnet", "resnet_v2", "xception"), "tf"),
    **dict.fromkeys(("convnext", "efficientnet", "efficientnet_v2", "mobilenet_v3"), "none"),
    "densenet": "torch",
}


@converts("LayerScale")
def _layer_scale(call: Call, x: Tensor) -> Any:
    call.ignore("init_values")
    return x * call.network.constant(call.weight(call.get("projection_dim")), "gamma", trainable=True)


@converts("StochasticDepth")
def _stochastic_depth(call: Call, x: Tensor) -> Tensor:
    call.get("drop_path_rate")  # Other layers of this name lack the field, and so are refused.
    return x.masked(None)


@converts("CustomScaleLayer")
def _scaled_residual(call: Call, parts: list[Tensor]) -> Any:
    return parts[0] + parts[1] * call.get("scale")


def preprocessing_mode(layer: Layer) -> str | None:
    """For a Lambda that names a `preprocess_input` of Keras's, which a file stores without any code."""
    function = layer.config.get("function")
    if layer.kind != "Lambda" or not isinstance(function, dict) or function.get("config") != "preprocess_input":
        return None
    package, _, family = str(function.get("module")).rpartition(".")
    return _PREPROCESSING.get(family) if package in ("keras.applications", "keras.src.applications") else None


def preprocess_input(call: Call, x: Tensor) -> Any:
    call.ignore("function", "output_shape", "mask")
    arguments = call.get("arguments", {})
    mode = arguments.get("mode", preprocessing_mode(call.layer))
    if mode in ("none", "tf"):
        return x if mode == "none" else x / 127.5 - 1.0
    data_format = arguments.get("data_format") or call.data_format
    if data_format is None and x.shape[1] == x.shape[-1]:
        raise Error(f"the file does not record which axis of shape {x.shape} has the colours; give it a converter")
    axis = -3 if data_format == "channels_first" or (data_format is None and x.shape[-1] != 3) else -1

    def per_colour(*values: float) -> Any:
        return np.reshape(values, (3,) + (1,) * (-1 - axis))

    if mode == "torch":
        return (x / 255.0 - per_colour(0.485, 0.456, 0.406)) / per_colour(0.229, 0.224, 0.225)
    return call.network.flip(x, x.axis(axis)) - per_colour(103.939, 116.779, 123.68)
