"""What the tests of 8-bit ranges share."""

import numpy as np
import onnxruntime


def true_ranges(model, inputs):
    """Every tensor's largest magnitude, by ONNX Runtime, as TensorRT would list them."""
    exposed = type(model).FromString(model.SerializeToString())
    del exposed.graph.output[:]
    names = [name for node in exposed.graph.node for name in node.output]
    for name in names:
        exposed.graph.output.add().name = name
    session = onnxruntime.InferenceSession(exposed.SerializeToString(), providers=["CPUExecutionProvider"])
    tensors = dict(zip(names, session.run(None, inputs), strict=True)) | inputs
    return {name: float(np.abs(x).max()) for name, x in tensors.items() if x.dtype == np.float32 and x.size}


def eight_bit_sources(engine):
    products = [layer for layer in engine.layers() if "conv" in layer.kind or "matmul" in layer.kind]
    return {name for layer in products if "int8" in layer.inputs[0].dtype for name in layer.sources}
