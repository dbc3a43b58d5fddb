"""One network with .wts weights, in the styles of TensorRT 8, 10 and 11.

Run it with: python -m camshaft.trt three_styles.py
"""

from pathlib import Path

import numpy as np
import tensorrt as trt

logger = trt.Logger(trt.Logger.WARNING)
weights = {}
for line in Path(__file__).with_name("tiny.wts").read_text().splitlines()[1:]:
    name, _, *patterns = line.split()
    weights[name] = np.array([int(bits, 16) for bits in patterns], np.uint32).view(np.float32)


def add_layers(network, shape):
    x = network.add_input(name="x", dtype=trt.float32, shape=shape)
    conv = network.add_convolution_nd(x, 2, (2, 2), kernel=weights["conv.weight"], bias=weights["conv.bias"])
    y = network.add_activation(conv.get_output(0), type=trt.ActivationType.RELU).get_output(0)
    y.name = "y"
    network.mark_output(y)


def buffers(engine):
    """The input and the output, and their addresses."""
    arrays = [np.arange(9, dtype=np.float32), np.empty(8, np.float32)]
    if engine.runs_on_host:
        return arrays, [array.ctypes.data for array in arrays]
    import torch

    arrays = [torch.from_numpy(array).cuda() for array in arrays]
    return arrays, [array.data_ptr() for array in arrays]


def run_as_8():
    """An implicit batch, and bindings by index."""
    with trt.Builder(logger) as builder, builder.create_network() as network, builder.create_builder_config() as config:
        add_layers(network, (1, 3, 3))
        builder.max_batch_size = 4
        config.max_workspace_size = 1 << 20
        engine = builder.build_engine(network, config)
    arrays, addresses = buffers(engine)
    with engine.create_execution_context() as context:
        assert context.execute_async(batch_size=1, bindings=addresses, stream_handle=0)
    return arrays[1].tolist()


def run_as_10_or_11(strongly_typed):
    """Tensors by name. 10 permits precisions with flags, and 11 takes them from the tensors."""
    builder = trt.Builder(logger)
    network = builder.create_network(strongly_typed << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    config = builder.create_builder_config()
    add_layers(network, (1, 1, 3, 3))
    if not strongly_typed and builder.platform_has_fast_fp16:
        config.set_flag(trt.BuilderFlag.FP16)
    engine = trt.Runtime(logger).deserialize_cuda_engine(builder.build_serialized_network(network, config))
    arrays, addresses = buffers(engine)
    context = engine.create_execution_context()
    for name, address in zip(engine, addresses, strict=True):
        context.set_tensor_address(name, address)
    assert context.execute_async_v3(stream_handle=0)
    return arrays[1].tolist()


for style, values in (8, run_as_8()), (10, run_as_10_or_11(False)), (11, run_as_10_or_11(True)):
    print(f"{style}:", *map(int, values))
