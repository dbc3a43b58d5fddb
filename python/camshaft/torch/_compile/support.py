"""Decides which nodes of a traced graph must stay in PyTorch, and why."""

import operator
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from camshaft.torch._builder import Builder
from camshaft.torch._compile.sizes import Symbols, symbols_in
from camshaft.torch._conversion import Conversion, Refusal, has_complex
from camshaft.torch._inputs import add_inputs
from camshaft.torch._sizes import SYMBOLIC
from camshaft.torch._table import arguments_of

_TAKEN_TYPES = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
_TAKEN_TYPES |= {torch.float16, torch.bfloat16, torch.float32, torch.float64}


def tensors_of(node: fx.Node) -> list[torch.Tensor]:
    return [each for each in pytree.tree_leaves(node.meta.get("val")) if isinstance(each, torch.Tensor)]


def main_device(graph: fx.Graph) -> torch.device:
    devices = [tensor.device for node in graph.nodes for tensor in tensors_of(node)]
    return next((device for device in devices if device.type == "cuda"), torch.device("cpu"))


def is_host_number(node: fx.Node, device: torch.device) -> bool:
    """Dynamo passes a float that varies as a scalar on the host. Beside a GPU, its arithmetic is not worth a remark."""
    return device.type != "cpu" and all(tensor.is_cpu and tensor.ndim == 0 for tensor in tensors_of(node))


def is_random(node: fx.Node) -> bool:
    """Attention and recurrent layers count as random in PyTorch, even with no dropout."""
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    given = arguments_of(node)
    return given.get("dropout_p") != 0 and given.get("train") is not False


def _inner_nodes(module: fx.GraphModule, node: fx.Node) -> list[fx.Node]:
    """With those of its branches or its loop's body."""
    attributes = [getattr(module, str(each.target)) for each in node.all_input_nodes if each.op == "get_attr"]
    bodies = [body for each in attributes if isinstance(each, fx.GraphModule) for body in each.modules()]
    return [node, *(inner for body in bodies if isinstance(body, fx.GraphModule) for inner in body.graph.nodes)]


def _reason(module: fx.GraphModule, node: fx.Node, symbols: Symbols, device: torch.device) -> str | None:
    """Why a node that has a converter cannot be in an engine here, where PyTorch's own behaviour is expected."""
    around = [node, *node.all_input_nodes]
    if any(map(is_random, _inner_nodes(module, node))):
        return "it draws from PyTorch's random numbers"
    if not symbols_in(around) <= symbols.sources.keys():
        return "it has a size or a number that depends on a tensor's elements"
    if has_complex(node):
        return "it works on complex numbers"
    for tensor in (tensor for each in around for tensor in tensors_of(each)):
        if tensor.layout != torch.strided or tensor.dtype not in _TAKEN_TYPES:
            return f"it works on a {tensor.layout} tensor of {tensor.dtype}"
        if tensor.device.type not in ("cpu", "cuda"):
            return f"it reads from the device {tensor.device}"
    return next((f"it runs on {each.device}" for each in tensors_of(node) if each.device != device), None)


def is_computation(node: fx.Node) -> bool:
    """Arithmetic on sizes, and assertions, cost PyTorch nothing and are left to it without remark."""
    return node.op == "call_function" and bool(tensors_of(node))


def refusals(module: fx.GraphModule, symbols: Symbols, device: torch.device) -> list[Refusal]:
    """By converting the whole graph once, with stand-ins for its inputs."""
    g = Builder()
    add_inputs(g, {f"size {symbol}": symbols.carrier(symbol) for symbol in symbols.sources}, symbols.bounds())
    conversion = Conversion(g)

    def stand_in(example: Any) -> Any:
        is_known = isinstance(example, SYMBOLIC) and g.sizes.knows(example)
        return g.sizes.value(example) if is_known else conversion.stand_in(example)

    conversion.run(module, [stand_in(node.meta.get("val")) for node in module.graph.find_nodes(op="placeholder")])
    failed = {refusal.node: refusal.reason for refusal in conversion.refusals}
    found = []
    for node in module.graph.nodes:
        if is_computation(node) and node.target is not operator.getitem:
            inner = next((failed[each] for each in _inner_nodes(module, node) if each in failed), None)
            if reason := inner or _reason(module, node, symbols, device):
                found.append(Refusal(node, reason))
    return found
