"""Traces a transformers model in FP32, and adds it to a graph whose inputs exist already."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import sympy
import torch
from torch import Tensor, nn
from torch.export import Dim

from camshaft._core import Error
from camshaft._value import Value
from camshaft.generation._step import Limits, Step
from camshaft.generation._transformers import experts
from camshaft.generation._transformers.loading import first_line
from camshaft.torch import _export
from camshaft.torch._builder import Builder, Complex
from camshaft.torch._conversion import Conversion, describe
from camshaft.torch._decompositions import tracing
from camshaft.torch._program import Program

Weights = dict[int, Tensor]
"""The model's own, by the address of what stands in for each."""

# No two are equal, and none is 1, so that a trace ties none to another.
_EXAMPLE_SIZES = {"batch": 2, "tokens": 3, "source": 5}
_EXAMPLE_TOTAL = 7


class ModelBuilder(Builder):
    step: Step

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self._weights = weights

    def weight(self, tensor: Tensor) -> Value | Complex:
        stored = self._weights.get(tensor.data_ptr())
        if stored is None:
            return super().weight(tensor)
        value = super().weight(stored)
        return value.astype("float32") if isinstance(value, Value) and stored.is_floating_point() else value


def configs_of(model: nn.Module) -> list[Any]:
    configs = (getattr(module, "config", None) for module in model.modules())
    return list({id(config): config for config in configs if hasattr(config, "_attn_implementation")}.values())


def cache_parameter(model: nn.Module) -> str:
    names = inspect.signature(model.forward).parameters
    return "cache" if "cache" in names else "past_key_values"


def _fix_frequencies(module: Any, limits: Limits, patches: contextlib.ExitStack) -> None:
    """Some rotary embeddings change their frequencies past a length, which makes the cached keys stale."""
    kinds = module.rope_type.values() if isinstance(module.rope_type, dict) else [module.rope_type]
    if not any("dynamic" in kind or kind == "longrope" for kind in kinds):
        return
    most = module.config.max_position_embeddings
    if "longrope" in kinds:
        most = module.config.rope_parameters.get("original_max_position_embeddings", most)
    if limits.max_length > most:
        raise Error(f"the model's rotary frequencies change after {most} tokens, so max_length must be at most that")
    fixed = dict.fromkeys(module.rope_type, "default") if isinstance(module.rope_type, dict) else "default"
    patches.enter_context(mock.patch.object(module, "rope_type", fixed))


@contextlib.contextmanager
def prepared(model: nn.Module, limits: Limits) -> Iterator[Weights]:
    """While this lasts the model is in FP32 on the CPU, but its converted weights are memory that nothing touches."""
    weights: Weights = {}
    with contextlib.ExitStack() as patches:
        for tensor in (*model.parameters(), *model.buffers()):
            dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
            if tensor.is_meta:
                raise Error("the model's weights are on the meta device. Load them first")
            if tensor.dtype == dtype and tensor.device.type == "cpu":
                continue
            patches.callback(setattr, tensor, "data", tensor.data)
            stored, tensor.data = tensor.data.cpu(), torch.empty(tensor.shape, dtype=dtype, device="cpu")
            weights[tensor.data_ptr()] = stored
        for module in model.modules():
            patches.callback(setattr, module, "training", module.training)
            module.training = False
            if isinstance(getattr(module, "rope_type", None), str | dict):
                _fix_frequencies(module, limits, patches)
        for config in configs_of(model):
            own = config._attn_implementation if config._attn_implementation == "sdpa" else "eager"
            patches.enter_context(mock.patch.object(config, "_attn_implementation_internal", own, create=True))
            patches.enter_context(
                mock.patch.object(config, "_experts_implementation_internal", experts.NAME, create=True)
            )
        yield weights


class _Traced(nn.Module):
    def __init__(self, model: nn.Module, call: Callable[[dict[str, Tensor]], list[Tensor]], names: list[str]) -> None:
        super().__init__()
        self.model, self._call, self._names = model, call, names

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        return self._call(dict(zip(self._names, inputs, strict=True)))


def _export_call(model: nn.Module, call: Callable[..., list[Tensor]], inputs: Mapping[str, Value]) -> Program:
    examples, dynamic = [], []
    for x in inputs.values():
        shape = [size if isinstance(size, int) else _EXAMPLE_SIZES.get(size, _EXAMPLE_TOTAL) for size in x.shape]
        examples.append(torch.ones(shape, dtype=getattr(torch, x.dtype), device="cpu"))
        dynamic.append({axis: Dim.DYNAMIC for axis, size in enumerate(x.shape) if isinstance(size, str)})
    try:
        with torch.no_grad(), tracing(), _export._quiet():
            exported = torch.export.export(_Traced(model, call, list(inputs)), (examples,), dynamic_shapes=(dynamic,))
    except Exception as error:
        raise Error(f"torch.export cannot trace {type(model).__name__}. {first_line(error)}") from error
    return Program(exported)


def add_call(
    g: ModelBuilder,
    model: nn.Module,
    call: Callable[[dict[str, Tensor]], list[Tensor]],
    inputs: Mapping[str, Value],
    unread: str = "",
) -> list[Value]:
    """Adds what `call` does with tensors like `inputs`. Of the one named `unread`, only the shape may be used."""
    program = _export_call(model, call, inputs)
    given = dict(zip(program.examples, inputs.values(), strict=True))
    for name, value in given.items():
        for axis, size in enumerate(program.examples[name].shape):
            g.sizes.learn(size, value.size(axis))
    g.label = "the inputs' sizes"
    for formula, text in program.guards.items():
        # A trace assumes that no size is 1, or equal to another. The path that it takes serves those too.
        if not isinstance(formula, sympy.Ne):
            g.require(g.sizes.value(formula), f"the model was traced for inputs with {text}")
    flat = program.flat_inputs(given)
    for node, value in zip(program.exported.graph.find_nodes(op="placeholder"), flat, strict=True):
        if value is inputs.get(unread, object()) and any(
            isinstance(user.meta.get("val"), Tensor) for user in node.users
        ):
            raise Error(f"{type(model).__name__} reads the encoder's states in every step, and not only its cache")
    conversion = Conversion(g)
    results = conversion.run(program.exported.graph_module, flat)
    if conversion.refusals:
        lines = "".join(f"\n  {line}" for line in describe(conversion.refusals))
        raise Error(f"these operators of {type(model).__name__} cannot be converted:{lines}")
    g.label = ""
    return program.user_results(results)
