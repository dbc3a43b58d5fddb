"""What the tests of the TensorRT interface share."""

import numpy as np
import pytest

from camshaft import trt

TYPES = {trt.nptype(t): t for t in (trt.float32, trt.float16, trt.int8, trt.int32, trt.int64, trt.bool, trt.uint8)}


class Log(trt.ILogger):
    def __init__(self):
        trt.ILogger.__init__(self)
        self.text = self.errors = ""

    def log(self, severity, msg):
        self.text += msg + "\n"
        self.errors += msg + "\n" if severity <= self.ERROR else ""

    def has_error(self, *words):
        assert all(word in self.errors for word in words), self.errors
        return True


class Memory:
    """A copy of an array where an engine can reach it."""

    def __init__(self, engine, array):
        self.dtype, data = (
            array.dtype,
            np.concatenate([np.array(array).reshape(-1).view(np.uint8), np.zeros(8, np.uint8)]),
        )
        self.data = data if engine.runs_on_host else pytest.importorskip("torch").from_numpy(data).cuda()
        self.address = data.ctypes.data if engine.runs_on_host else self.data.data_ptr()

    def read(self, shape):
        data = self.data if isinstance(self.data, np.ndarray) else self.data.cpu().numpy()
        return data[: trt.volume(shape) * self.dtype.itemsize].view(self.dtype).reshape(tuple(shape))


class Borrowed:
    """Elements at an address that a plugin is given. On a GPU each access waits for all the device's work."""

    def __init__(self, address, dtype, count):
        self.on_host = not Job().builder.platform_has_fast_fp16
        interface = {"shape": (count,), "typestr": np.dtype(dtype).str, "data": (address, False), "version": 3}
        setattr(self, "__array_interface__" if self.on_host else "__cuda_array_interface__", interface)

    def _on_gpu(self):
        torch = pytest.importorskip("torch")
        torch.cuda.synchronize()
        return torch, torch.as_tensor(self, device="cuda")

    def read(self):
        return np.array(self) if self.on_host else self._on_gpu()[1].cpu().numpy()

    def write(self, values):
        if self.on_host:
            np.asarray(self)[:] = values
            return
        torch, target = self._on_gpu()
        target.copy_(torch.tensor(values))
        torch.cuda.synchronize()


class Allocator(trt.IOutputAllocator):
    def __init__(self, engine, name):
        self.engine, self.dtype = engine, np.dtype(trt.nptype(engine.get_tensor_dtype(name)))

    def reallocate_output(self, tensor_name, memory, size, alignment):
        self.memory = Memory(self.engine, np.zeros(size // self.dtype.itemsize, self.dtype))
        return self.memory.address

    def notify_shape(self, tensor_name, shape):
        self.shape = shape


def run(engine, *arrays, context=None):
    """The outputs for inputs given in order."""
    context = context or engine.create_execution_context()
    kept, outputs = [], []
    for name, array in zip(engine, arrays, strict=False):
        kept.append(Memory(engine, array))
        on_host = engine.is_shape_inference_io(name)
        assert context.set_input_shape(name, array.shape)
        assert context.set_tensor_address(name, array.ctypes.data if on_host else kept[-1].address)
    for name in list(engine)[len(arrays) :]:
        outputs.append(Allocator(engine, name))
        assert context.set_output_allocator(name, outputs[-1])
    assert context.execute_async_v3(0)
    return [output.memory.read(output.shape) for output in outputs]


class Job:
    """A builder, a network and a configuration."""

    def __init__(self, flags=0):
        self.log = Log()
        self.builder = trt.Builder(self.log)
        self.network = self.builder.create_network(flags)
        self.config = self.builder.create_builder_config()
        self.config.clear_flag(trt.BuilderFlag.TF32)
        self.config.builder_optimization_level = 0

    def input(self, array, shape=None):
        return self.network.add_input(f"x{self.network.num_inputs}", TYPES[array.dtype.type], shape or array.shape)

    def constant(self, array):
        return self.network.add_constant(array.shape, array).get_output(0)

    def parse(self, model):
        self.parser = trt.OnnxParser(self.network, self.log)
        return self.parser.parse(model.SerializeToString())

    def profile(self, name, *corners):
        profile = self.builder.create_optimization_profile()
        profile.set_shape(name, *corners)
        return self.config.add_optimization_profile(profile)

    def plan(self, *layers):
        for layer in layers:
            for i in range(layer.num_outputs):
                self.network.mark_output(layer.get_output(i))
        return self.builder.build_serialized_network(self.network, self.config)

    def engine(self, *layers):
        plan = self.plan(*layers)
        assert plan, self.log.errors
        engine = trt.Runtime(self.log).deserialize_cuda_engine(plan)
        assert engine, self.log.errors
        return engine


def edit(layer, **fields):
    for name, value in fields.items():
        assert hasattr(type(layer), name)
        setattr(layer, name, value)
    return layer


def fed(layer, **inputs):
    """Sets optional inputs, given as in1=..., in2=...."""
    for name, tensor in inputs.items():
        layer.set_input(int(name[2:]), tensor)
    return layer
