"""Importing this fills the table. Each converter adds what the ONNX importer would, so the same passes apply."""

from camshaft.torch._converters import (  # noqa: F401
    activations,
    attention,
    complex_numbers,
    control_flow,
    elementwise,
    indexing,
    matrices,
    normalization,
    recurrent,
    reductions,
    sampling,
    scalars,
    shapes,
    sources,
    windows,
)
