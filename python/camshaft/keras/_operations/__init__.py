"""Functions applied to tensors between layers: `keras.ops` in Keras 3, and TensorFlow's operators in Keras 2.

Importing a module registers its operations.
"""

from camshaft.keras._call import Converter
from camshaft.keras._description import Layer
from camshaft.keras._operations import (
    algebra,
    complex_numbers,
    control,
    decompositions,
    derivatives,
    eigenvalues,
    elementwise,
    images,
    indexing,
    neural,
    patches,
    reductions,
    sequences,
    shapes,
    special,
    tensorflow,
)
from camshaft.keras._operations.registry import OPERATIONS, key_of

__all__ = [
    "algebra",
    "complex_numbers",
    "control",
    "decompositions",
    "derivatives",
    "eigenvalues",
    "elementwise",
    "find",
    "images",
    "indexing",
    "neural",
    "patches",
    "reductions",
    "sequences",
    "shapes",
    "special",
]


def find(layer: Layer) -> Converter | None:
    if layer.kind in ("TFOpLambda", "SlicingOpLambda"):
        return tensorflow.find(str(layer.config.get("function")))
    return OPERATIONS.get(key_of(layer.kind))
