"""ResNet-18 and MiniLM written with the onnx package alone."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Writer:
    """`writer.Add(a, b)` adds a node and returns its output's name. Arrays become initializers."""

    def __init__(self):
        self.nodes, self.weights = [], []

    def name_of(self, x):
        if isinstance(x, str):
            return x
        self.weights.append(numpy_helper.from_array(np.asarray(x), f"weight{len(self.weights)}"))
        return self.weights[-1].name

    def __getattr__(self, op):
        def add(*inputs, **attributes):
            name = f"{op}{len(self.nodes)}"
            self.nodes.append(helper.make_node(op, list(map(self.name_of, inputs)), [name], name, **attributes))
            return name

        return add

    def finish(self, inputs, output):
        """The last node's result is `output`. Each is (name, type, shape)."""
        self.nodes[-1].output[0] = output[0]
        *inputs, output = (helper.make_tensor_value_info(*each) for each in (*inputs, output))
        graph = helper.make_graph(self.nodes, "main", inputs, [output], self.weights)
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])


def resnet18(state: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    """From timm's weights. It computes in FP32, but stores its large weights in FP16."""
    w = Writer()

    def weight(layer):
        return w.Cast(state[f"{layer}.weight"].astype(np.float16), to=TensorProto.FLOAT)

    def conv(x, layer, norm, stride=1):
        pad = state[f"{layer}.weight"].shape[-1] // 2
        x = w.Conv(x, weight(layer), strides=[stride] * 2, pads=[pad] * 4)
        return w.BatchNormalization(
            x, *(state[f"{norm}.{k}"] for k in ("weight", "bias", "running_mean", "running_var"))
        )

    x = w.MaxPool(w.Relu(conv("image", "conv1", "bn1", 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
        halves = f"{block}.downsample.0.weight" in state
        y = w.Relu(conv(x, f"{block}.conv1", f"{block}.bn1", 2 if halves else 1))
        y = conv(y, f"{block}.conv2", f"{block}.bn2")
        x = w.Relu(w.Add(y, conv(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x))
    w.Gemm(w.Flatten(w.GlobalAveragePool(x)), weight("fc"), state["fc.bias"], transB=1)
    return w.finish(
        [("image", TensorProto.FLOAT, ["batch", 3, 224, 224])], ("logits", TensorProto.FLOAT, ["batch", 1000])
    )


def seeded_minilm() -> onnx.ModelProto:
    """all-MiniLM-L6-v2's architecture, spelled in small ops as its export is."""
    width, heads, layers, f32 = 384, 12, 6, np.float32
    w, rng = Writer(), np.random.default_rng(0)

    def normal(*shape):
        return rng.standard_normal(shape, f32) * f32(0.05)

    def linear(x, inputs=width, outputs=width):
        return w.Add(w.MatMul(x, normal(inputs, outputs)), normal(outputs))

    def norm(x):
        x = w.Sub(x, w.ReduceMean(x, axes=[-1]))
        x = w.Div(x, w.Sqrt(w.Add(w.ReduceMean(w.Pow(x, f32(2)), axes=[-1]), f32(1e-12))))
        return w.Add(w.Mul(x, 1 + normal(width)), normal(width))

    def split(x, order):
        return w.Transpose(w.Reshape(linear(x), w.Concat(sizes, [heads, width // heads], axis=0)), perm=order)

    sizes = w.Shape("input_ids")
    x = w.Add(w.Gather(normal(30522, width), "input_ids"), w.Gather(normal(2, width), "token_type_ids"))
    x = norm(w.Add(x, w.Gather(normal(512, width), w.Slice(np.arange(512)[None], [0], w.Gather(sizes, [1]), [1]))))
    hidden = w.Sub(f32(1), w.Cast(w.Unsqueeze("attention_mask", [1, 2]), to=TensorProto.FLOAT))
    mask = w.Mul(hidden, np.finfo(f32).min)
    for _ in range(layers):
        scores = w.Div(w.MatMul(split(x, [0, 2, 1, 3]), split(x, [0, 2, 3, 1])), f32(np.sqrt(width // heads)))
        mixed = w.MatMul(w.Softmax(w.Add(scores, mask)), split(x, [0, 2, 1, 3]))
        x = norm(w.Add(linear(w.Reshape(w.Transpose(mixed, perm=[0, 2, 1, 3]), w.Concat(sizes, [width], axis=0))), x))
        y = linear(x, width, 4 * width)
        y = w.Mul(w.Mul(y, w.Add(w.Erf(w.Div(y, f32(np.sqrt(2)))), f32(1))), f32(0.5))
        x = norm(w.Add(linear(y, 4 * width, width), x))
    inputs = [
        (name, TensorProto.INT64, ["batch", "length"]) for name in ("input_ids", "attention_mask", "token_type_ids")
    ]
    return w.finish(inputs, ("last_hidden_state", TensorProto.FLOAT, ["batch", "length", width]))
