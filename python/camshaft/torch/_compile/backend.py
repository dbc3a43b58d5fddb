"""The function that `torch.compile` calls with each graph that it has captured."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.backends.debugging import boxed_nop
from torch._dynamo.exc import RestartAnalysis
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource, LocalSource
from torch.utils import _pytree as pytree

from camshaft._core import Error
from camshaft.torch._compile.compiled_graph import CompiledGraph
from camshaft.torch._compile.head_start import HeadStart
from camshaft.torch._compile.options import Options
from camshaft.torch._decompositions import decomposing


def _needs_gradients(module: fx.GraphModule) -> bool:
    """Dynamo traces again when the answer could differ. A view of a weight asks for gradients even under no_grad."""
    made = [node.meta.get("example_value") for node in module.graph.nodes if node.op.startswith("call")]
    return any(isinstance(each, torch.Tensor) and each.grad_fn is not None for each in pytree.tree_leaves(made))


def _argument_names(module: fx.GraphModule) -> dict[str, int]:
    """The positions of the caller's own tensors among the graph's inputs."""
    names = {}
    for position, node in enumerate(module.graph.find_nodes(op="placeholder")):
        source = getattr(node, "_dynamo_source", None)
        if isinstance(source, LocalSource) and isinstance(node.meta.get("example_value"), torch.Tensor):
            names[source.local_name] = position
    return names


def _guard_conversions(module: fx.GraphModule, example_inputs: Sequence[Any]) -> None:
    """Makes Dynamo trace again after `half()` or a new vocabulary, which replace the parameters' `.data`.

    It skips a parameter's guard until its module is assigned to, unless an attribute of it is guarded too. That is too
    slow for all of them, so the first and the last stand for the rest.
    """
    pairs = zip(module.graph.find_nodes(op="placeholder"), example_inputs, strict=True)
    sources = [getattr(node, "_dynamo_source", None) for node, x in pairs if isinstance(x, torch.nn.Parameter)]
    for source in filter(None, sources[:1] + sources[-1:]):
        install_guard(AttrSource(source, "dtype").make_guard(GuardBuilder.EQUALS_MATCH))


def _weight_positions(module: fx.GraphModule) -> list[int]:
    """Of the inputs that belong to modules, have fixed shapes, and are not changed by the graph."""
    facts = torch._guards.TracingContext.get().fw_metadata
    examples = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
    if facts is None or len(facts.input_info) != len(examples):
        return []  # A subclass has been unpacked, so the facts are about other positions.
    return [
        i
        for i in facts.static_input_indices
        if isinstance(examples[i], torch.Tensor)
        and all(isinstance(size, int) for size in examples[i].shape)
        and not facts.input_info[i].mutates_data
    ]


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`torch.compile(module, backend="camshaft", options={...})`. The options are those of `camshaft.build`."""
    if mode is not None:
        raise Error(f'mode="{mode}" is for Inductor; Camshaft always tunes, and always uses CUDA graphs')
    settings = Options(options)
    if _needs_gradients(module):
        settings.log("warning", "PyTorch runs a call that needs gradients; for an engine, call under torch.no_grad()")
        return module.forward
    _guard_conversions(module, example_inputs)
    names = _argument_names(module)
    head_start = HeadStart(module)
    if any(isinstance(x, torch.Tensor) and x.is_cuda for x in example_inputs):
        head_start.install()

    def compile_graph(traced: fx.GraphModule, inputs: Sequence[Any]) -> CompiledGraph:
        # Where two inputs are one tensor, or a subclass has been unpacked, the positions have moved.
        is_aligned = len(inputs) == len(example_inputs)
        return CompiledGraph(traced, _weight_positions(traced), names if is_aligned else {}, settings, head_start)

    try:
        with decomposing() as table:
            # Rewritten, a random operator would draw other numbers than PyTorch's own.
            rules = {op: rule for op, rule in table.items() if torch.Tag.nondeterministic_seeded not in op.tags}
            # This makes the graph functional, and wraps it in code that writes edits back and restores aliases.
            functional = aot_autograd(inference_compiler=compile_graph, fw_compiler=boxed_nop, decompositions=rules)
            return functional(module, example_inputs)
    except RestartAnalysis:
        raise
    except Exception as error:
        reason = next(iter(str(error).splitlines()), type(error).__name__)
        settings.log("warning", f"PyTorch runs a graph that it cannot reduce to ATen operators: {reason}")
        return module.forward
