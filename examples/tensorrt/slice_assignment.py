"""Assignment into a 4x4 input, from stock layers and by Camshaft's extension.

Run it with: python -m camshaft.trt slice_assignment.py
"""

import numpy as np
import tensorrt as trt

logger = trt.Logger()
builder = trt.Builder(logger)
network = builder.create_network()
x = network.add_input("x", trt.float32, (4, 4))


def constant(values):
    return network.add_constant(np.shape(values), trt.float32(values)).get_output(0)


def part(start, size):
    return network.add_slice(x, start, size, (1, 1)).get_output(0)


def join(parts, axis):
    layer = network.add_concatenation(parts)
    layer.axis = axis
    return layer.get_output(0)


def stock_assign(block):
    """x[1:3, 1:3] = block"""
    middle = join([part((1, 0), (2, 1)), block, part((1, 3), (2, 1))], axis=1)
    return join([part((0, 0), (1, 4)), middle, part((3, 0), (1, 4))], axis=0)


def assign(value):
    return network.add_slice_assign(x, (1, 1), (2, 2), (1, 1), value).get_output(0)


block = constant([[-1, -2], [-3, -4]])
inner = part((1, 1), (2, 2))
is_large = network.add_elementwise(inner, constant([[6]]), trt.ElementWiseOperation.GREATER).get_output(0)
cleared = network.add_select(is_large, constant([[0]]), inner).get_output(0)
results = {
    "scalar, stock": stock_assign(constant(np.full((2, 2), 50))),
    "scalar": assign(constant([[50]])),
    "tensor, stock": stock_assign(block),
    "tensor": assign(block),
    "conditional, stock": stock_assign(cleared),
    "conditional": assign(cleared),
}
for name, tensor in results.items():
    tensor.name = name
    network.mark_output(tensor)

plan = builder.build_serialized_network(network, builder.create_builder_config())
engine = trt.Runtime(logger).deserialize_cuda_engine(plan)
arrays = [np.arange(16, dtype=np.float32)] + [np.empty(16, np.float32) for _ in results]
if engine.runs_on_host:
    addresses = [array.ctypes.data for array in arrays]
else:
    import torch

    arrays = [torch.from_numpy(array).cuda() for array in arrays]
    addresses = [array.data_ptr() for array in arrays]
assert engine.create_execution_context().execute_v2(addresses)
for name, array in zip(results, arrays[1:], strict=True):
    print(f"{name}:", *map(int, array.tolist()))
