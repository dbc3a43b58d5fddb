"""ResNet-50 built layer by layer through camshaft.trt, beside the same weights built from ONNX. It needs a GPU.

python bench/tensorrt_facade.py [BATCH ...]

Both run in FP16 on a stream, with no CUDA graph of the caller's, so the times include each interface's own cost.
The target is a ratio of at most 1.03.
"""

import statistics
import sys
from collections.abc import Callable
from typing import Any

import torch

import camshaft
import models
from camshaft import trt

ROUNDS, RUNS = 15, 20


class ResNet:
    """Adds a torchvision ResNet's layers as TensorRT programs do: each batch normalisation is a scale layer."""

    def __init__(self, network: Any) -> None:
        self.network = network

    def convolution(self, x: Any, conv: Any, norm: Any) -> Any:
        layer = self.network.add_convolution_nd(x, conv.out_channels, conv.kernel_size, conv.weight.numpy())
        layer.stride_nd, layer.padding_nd = conv.stride, conv.padding
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        shift = norm.bias - norm.running_mean * scale
        return self.network.add_scale(
            layer.get_output(0), trt.ScaleMode.CHANNEL, shift.numpy(), scale.numpy()
        ).get_output(0)

    def relu(self, x: Any) -> Any:
        return self.network.add_activation(x, trt.ActivationType.RELU).get_output(0)

    def add(self, x: Any, y: Any) -> Any:
        return self.network.add_elementwise(x, y, trt.ElementWiseOperation.SUM).get_output(0)

    def block(self, x: Any, block: Any) -> Any:
        y = self.relu(self.convolution(x, block.conv1, block.bn1))
        y = self.relu(self.convolution(y, block.conv2, block.bn2))
        y = self.convolution(y, block.conv3, block.bn3)
        return self.relu(self.add(y, self.convolution(x, *block.downsample) if block.downsample else x))

    def whole(self, x: Any, module: Any) -> Any:
        x = self.relu(self.convolution(x, module.conv1, module.bn1))
        pool = self.network.add_pooling_nd(x, trt.PoolingType.MAX, (3, 3))
        pool.stride_nd, pool.padding_nd = (2, 2), (1, 1)
        x = pool.get_output(0)
        for block in (*module.layer1, *module.layer2, *module.layer3, *module.layer4):
            x = self.block(x, block)
        x = self.network.add_reduce(x, trt.ReduceOperation.AVG, 0b1100, True).get_output(0)
        return self.network.add_fully_connected(x, 1000, module.fc.weight.numpy(), module.fc.bias.numpy()).get_output(0)


def facade_engine(module: Any, shape: tuple[int, ...]) -> Any:
    builder = trt.Builder(trt.Logger())
    network, config = builder.create_network(), builder.create_builder_config()
    config.set_flag(trt.BuilderFlag.FP16)
    with torch.no_grad():
        network.mark_output(
            ResNet(network).whole(network.add_input("image", trt.float32, shape), module.requires_grad_(False))
        )
    return builder.build_engine(network, config)


def milliseconds(work: Callable[[], object]) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    work()
    start.record()
    for _ in range(RUNS):
        work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end) / RUNS)


def compare(model: models.Model, batch: int) -> None:
    image = model.inputs(batch)["image"].cuda()
    ours, theirs = (torch.empty(batch, 1000, device="cuda") for _ in range(2))
    stream = torch.cuda.current_stream().cuda_stream
    engine = camshaft.build(models.export(model), device="cuda", precision="fp16", shapes={"image": tuple(image.shape)})
    native, facade = engine.context(), facade_engine(model.module, tuple(image.shape)).create_execution_context()
    for name, tensor in zip(facade.engine, (image, ours), strict=True):
        facade.set_tensor_address(name, tensor.data_ptr())
    contenders = (
        lambda: facade.execute_async_v3(stream),
        lambda: native.run({"image": image}, outputs={engine.outputs[0].name: theirs}, stream=stream),
    )
    for work in contenders:
        work()
    error = float((ours - theirs).norm() / theirs.norm())
    if not error < 1e-2:
        sys.exit(f"batch {batch}: the two differ by {error:.2g}")
    rounds = [[milliseconds(work) for work in contenders] for _ in range(ROUNDS)]
    by_layers, from_onnx = map(statistics.median, zip(*rounds, strict=True))
    print(f"batch {batch}: camshaft.trt {by_layers:.3f} ms, ONNX {from_onnx:.3f} ms, ratio {by_layers / from_onnx:.3f}")


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    resnet = models.make("resnet50")
    with torch.cuda.stream(torch.cuda.Stream()):
        for size in map(int, sys.argv[1:] or ["1", "32"]):
            compare(resnet, size)
