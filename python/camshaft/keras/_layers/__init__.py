"""The converters of Keras's built-in layers. Importing a module registers its layers."""

from camshaft.keras._layers import activations, core, merging, normalization, operations, sequences, spatial

__all__ = ["activations", "core", "merging", "normalization", "operations", "sequences", "spatial"]
