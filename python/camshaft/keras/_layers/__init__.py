"""The converters of Keras's built-in layers. Importing a module registers its layers."""

from camshaft.keras._layers import (
    activations,
    applications,
    attention,
    audio,
    augmentation,
    contrast,
    core,
    encoding,
    merging,
    normalization,
    recurrent,
    resizing,
    spatial,
    wrappers,
)

__all__ = [
    "activations",
    "applications",
    "attention",
    "audio",
    "augmentation",
    "contrast",
    "core",
    "encoding",
    "merging",
    "normalization",
    "recurrent",
    "resizing",
    "spatial",
    "wrappers",
]
