"""Models from ONNX Runtime's quantiser run as integer products, and give its answers."""

import numpy as np
import onnxruntime
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import camshaft
from support import parse, random, relative_error, saved


def residual_block():
    body = """a = Conv<pads = [1, 1, 1, 1]>(x, w0, b0)  r = Relu(a)
              p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
              c = Conv<pads = [1, 1, 1, 1]>(p, w1, b1)  s = Add(c, p)  t = Relu(s)
              f = Flatten(t)  y = Gemm<transB = 1>(f, w2)"""
    filters = {f"w{i}": random(16, 16, 3, 3, seed=i) / 12 for i in range(2)}
    others = {"b0": random(16, seed=3), "b1": random(16, seed=4), "w2": random(24, 256, seed=5) / 16}
    return parse(f"(float[N, 16, 8, 8] x) => (float[N, 24] y) {{ {body} }}", opset=19, **filters, **others)


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = iter({"x": random(4, 16, 8, 8, seed=seed)} for seed in range(4))

    def get_next(self):
        return next(self.left, None)


def check(path, products):
    engine = camshaft.build(path, tune=False)
    options = onnxruntime.SessionOptions()
    # Its own integer kernels saturate on processors without VNNI.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    inputs = {"x": random(5, 16, 8, 8, seed=9)}
    (expected,) = onnxruntime.InferenceSession(path, options).run(None, inputs)
    # A sum that lands between two steps may round either way.
    assert relative_error(engine.run(inputs)["y"], expected) < 5e-3
    layers = camshaft.build(path, device="reference", tune=False).layers()
    assert [np.dtype(layer.inputs[1].dtype) for layer in layers if layer.kind in ("conv", "matmul")] == products


@pytest.mark.parametrize("activations", [QuantType.QInt8, QuantType.QUInt8])
@pytest.mark.parametrize("per_channel", [False, True])
def test_quantize_and_dequantize_nodes(tmp_path, activations, per_channel):
    source, path = saved(residual_block(), tmp_path / "float.onnx"), tmp_path / "qdq.onnx"
    quantization.quantize_static(
        source, path, Samples(), QuantFormat.QDQ, per_channel=per_channel, activation_type=activations
    )
    check(path, [np.int8] * 3)


def test_dynamic_quantization(tmp_path):
    source, path = saved(residual_block(), tmp_path / "float.onnx"), tmp_path / "dynamic.onnx"
    quantization.quantize_dynamic(source, path, op_types_to_quantize=["MatMul"], reduce_range=True)
    check(path, [np.float32, np.float32, np.int8])
