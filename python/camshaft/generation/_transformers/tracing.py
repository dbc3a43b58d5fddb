"""Traces a transformers model in FP32, and adds it to a graph whose inputs exist already."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import numpy as np
import sympy
import torch
from torch import Tensor, fx, nn
from torch._dispatch.python import enable_python_dispatcher
from torch._export.utils import _compiling_state_context
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext

from camshaft._core import Error
from camshaft._value import Value
from camshaft.generation._step import Limits, Step
from camshaft.generation._transformers import experts
from camshaft.generation._transformers.loading import first_line
from camshaft.torch._builder import Builder, Complex
from camshaft.torch._conversion import Conversion, describe
from camshaft.torch._decompositions import decomposing
from camshaft.torch._guards import live_guards
from camshaft.torch._sizes import formula_of

Call = Callable[[dict[str, Tensor]], list[Tensor]]
Weights = dict[int, Tensor]
"""The model's own, by the address of what stands in for each."""

# No two are equal, and none is 1, so that a trace ties together just the sizes of one name.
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


def _on_host(tensor: Tensor) -> Tensor:
    """NumPy asks for huge pages, into which a GPU's weights copy twice as quickly."""
    if tensor.device.type == "cpu" or tensor.numel() == 0:
        return tensor.cpu()
    memory = torch.from_numpy(np.empty(tensor.nbytes, np.uint8))
    return memory.view(tensor.dtype).view(tensor.shape).copy_(tensor)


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
            stored, tensor.data = _on_host(tensor.data), torch.empty(tensor.shape, dtype=dtype, device="cpu")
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


@contextlib.contextmanager
def _watched(model: nn.Module) -> Iterator[None]:
    """Names each traced node for its module, and afterwards takes back whatever the modules have stored."""
    starts: list[fx.Node] = []

    def newest() -> fx.Node:
        return next(iter(reversed(get_proxy_mode().tracer.graph.nodes)))

    def leave(path: str, *_: object) -> None:
        start, node = starts.pop(), newest()
        while node is not start:
            node.meta.setdefault("nn_module_stack", {path: (path, None)})
            node = node.prev

    def restore(attributes: dict[str, Any], saved: dict[str, Any]) -> None:
        attributes.clear()
        attributes.update(saved)

    with contextlib.ExitStack() as undo:
        for path, module in model.named_modules():
            undo.enter_context(module.register_forward_pre_hook(lambda *_: starts.append(newest())))
            undo.enter_context(module.register_forward_hook(functools.partial(leave, path)))
            for attributes in (vars(module), module._buffers):
                undo.callback(restore, attributes, dict(attributes))
        yield


def _example(mode: FakeTensorMode, x: Value) -> Tensor:
    shape = [size if isinstance(size, int) else _EXAMPLE_SIZES.get(size, _EXAMPLE_TOTAL) for size in x.shape]
    kinds = [DimDynamic.STATIC if isinstance(size, int) else DimDynamic.DUCK for size in x.shape]
    example = torch.empty(shape, dtype=getattr(torch, x.dtype), device="cpu")
    return mode.from_tensor(example, symbolic_context=StatelessSymbolicContext(dynamic_sizes=kinds))


def _trace(model: nn.Module, call: Call, examples: dict[str, Tensor], mode: FakeTensorMode) -> fx.GraphModule:
    """One pass gives a functional graph of the table's operators. `torch.export` takes two, and twice as long."""

    def flat(*tensors: Tensor) -> list[Tensor]:
        return call(dict(zip(examples, tensors, strict=True)))

    try:
        with (
            torch.no_grad(),
            decomposing() as table,
            _compiling_state_context(),
            enable_python_dispatcher(),
            _watched(model),
            mode,
        ):
            traced = make_fx(dispatch_functionalize(flat, FunctionalTensorMode()), table)(*examples.values())
    except Exception as error:
        raise Error(f"PyTorch cannot trace {type(model).__name__}. {first_line(error)}") from error
    traced.graph.eliminate_dead_code()
    return traced


def add_call(
    g: ModelBuilder, model: nn.Module, call: Call, inputs: Mapping[str, Value], unread: str = ""
) -> list[Value]:
    """Adds what `call` does with tensors like `inputs`. Of the one named `unread`, only the shape may be used."""
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    examples = {name: _example(mode, x) for name, x in inputs.items()}
    traced = _trace(model, call, examples, mode)
    for name, value in inputs.items():
        for axis, size in enumerate(examples[name].shape):
            if isinstance(value.shape[axis], str) and not formula_of(size).free_symbols:
                raise Error(f'{type(model).__name__} can be traced only for a fixed size on axis {axis} of "{name}"')
            g.sizes.learn(size, value.size(axis))
    g.label = "the inputs' sizes"
    for formula, text in live_guards(examples.values()).items():
        # A trace assumes that no size is 1, or equal to another. The path that it takes serves those too.
        if not isinstance(formula, sympy.Ne):
            g.require(g.sizes.value(formula), f"the model was traced for inputs with {text}")
    for name, node in zip(inputs, traced.graph.find_nodes(op="placeholder"), strict=True):
        if name == unread and any(isinstance(user.meta.get("val"), Tensor) for user in node.users):
            raise Error(f"{type(model).__name__} reads the encoder's states in every step, and not only its cache")
    conversion = Conversion(g)
    results = conversion.run(traced, list(inputs.values()))
    if conversion.refusals:
        lines = "".join(f"\n  {line}" for line in describe(conversion.refusals))
        raise Error(f"these operators of {type(model).__name__} cannot be converted:{lines}")
    g.label = ""
    return results
