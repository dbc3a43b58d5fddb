"""An engine as a module."""

from typing import Any

import torch

from camshaft import _checks, _core
from camshaft._engine import Engine
from camshaft.torch._runner import Runner
from camshaft.torch._signature import METADATA_KEY, Signature, Tree, assembler


def _signature_of(engine: Engine) -> Signature:
    if text := engine.metadata.get(METADATA_KEY):
        return Signature.from_json(text)
    inputs, outputs = [each.name for each in engine.inputs], [{"tensor": each.name} for each in engine.outputs]
    several: Tree = {"kind": "tuple", "keys": list(range(len(outputs))), "items": outputs}
    return Signature(inputs, {name: {"tensor": name} for name in inputs}, outputs[0] if len(outputs) == 1 else several)


class EngineModule(torch.nn.Module):
    """What `as_module` gives. It has no parameters, and its results have no gradients."""

    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self.engine = engine
        self._runner = Runner(engine)
        self._signature = _signature_of(engine)
        self._assemble = assembler(self._signature.results)
        self.training = False

    @torch.compiler.disable
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        inputs = self._signature.bind(args, kwargs)
        self._require_separate(inputs)
        outputs = self._runner(inputs)
        for name, updated in self._signature.updates.items():
            inputs[name].copy_(outputs[updated])
        return self._assemble(outputs)

    def _require_separate(self, inputs: dict[str, torch.Tensor]) -> None:
        for name in self._signature.updates:
            for other, x in inputs.items():
                if other != name and _overlap(x, inputs[name]):
                    raise _core.Error(f'the module edits "{name}" in place, so "{other}" must not share its memory')

    def check(self) -> None:
        """Waits for the runs that are on a GPU's streams, and raises if one of them failed."""
        self._runner.check()

    def extra_repr(self) -> str:
        return repr(self.engine)

    def __reduce__(self) -> tuple[Any, ...]:
        return EngineModule, (self.engine,)


def _overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    def end(x: torch.Tensor) -> int:
        last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
        return x.data_ptr() + (last + 1) * x.itemsize

    return a.device == b.device and a.numel() * b.numel() > 0 and a.data_ptr() < end(b) and b.data_ptr() < end(a)


def as_module(engine: Engine) -> EngineModule:
    """An engine among PyTorch code: tensors in and out, on the engine's device and the current stream.

    An engine made from a module is called as that was, and gives results of the same structure. Any other takes its
    inputs in order or by name, and gives a tensor or a tuple of them.
    """
    if not isinstance(engine, Engine):
        _checks.refuse("engine", "a camshaft.Engine, from build or load", engine)
    return EngineModule(engine)
