"""ONNX's standard back-end interface. It needs the `onnx` package.

The module serves as the back end, as in `onnx.backend.test.BackendTest(camshaft.onnx_backend)`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

import camshaft

Inputs = Mapping[str, Any] | Sequence[Any] | np.ndarray


class CamshaftRep(BackendRep):  # type: ignore[misc]
    """A model that is ready to run."""

    def __init__(self, engine: camshaft.Engine) -> None:
        self.engine = engine

    def run(self, inputs: Inputs) -> Any:
        """Takes arrays by name or in the model's order. The tuple that it gives can be indexed by name too."""
        if not isinstance(inputs, Mapping):
            arrays = [inputs] if isinstance(inputs, np.ndarray) else inputs
            names = [info.name for info in self.engine.inputs]
            if len(arrays) != len(names):
                raise camshaft.Error(f"the model takes {len(names)} inputs ({', '.join(names)}), not {len(arrays)}")
            inputs = dict(zip(names, arrays, strict=True))
        outputs = self.engine.run({name: np.asarray(array) for name, array in inputs.items()})
        return namedtupledict("Outputs", list(outputs))(*outputs.values())


class CamshaftBackend(Backend):  # type: ignore[misc]
    """A device is "CPU", "CUDA", "CUDA:1" or "auto". Further options are those of `camshaft.build`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        name = {"cuda": "cuda:0", "auto": "cpu"}.get(device.lower(), device.lower())
        return any(info.id == name for info in camshaft.devices())

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "auto", **options: Any) -> CamshaftRep:
        # ONNX's test runner passes on its tolerances.
        options = {name: value for name, value in options.items() if name not in ("rtol", "atol")}
        return CamshaftRep(camshaft.build(model, device=device.lower(), **options))

    @classmethod
    def run_model(cls, model: onnx.ModelProto, inputs: Inputs, device: str = "auto", **options: Any) -> Any:
        return cls.prepare(model, device, **options).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Sequence[Any],
        device: str = "auto",
        outputs_info: object = None,
        opset_version: int | None = None,
        **options: Any,
    ) -> Any:
        """Runs one node, by default at the newest opset. `outputs_info` is not needed."""
        helper = onnx.helper
        feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", opset_version or onnx.defs.onnx_opset_version())
        model = helper.make_model(helper.make_graph([node], "node", declared, results), opset_imports=[opset])
        return cls.run_model(model, feeds, device, **options)


is_compatible = CamshaftBackend.is_compatible
prepare = CamshaftBackend.prepare
run_model = CamshaftBackend.run_model
run_node = CamshaftBackend.run_node
supports_device = CamshaftBackend.supports_device
