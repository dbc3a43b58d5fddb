"""Cuts a traced graph into as few segments as the nodes that stay in PyTorch allow."""

import collections
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import fx

from camshaft.torch._compile.head_start import HeadStart
from camshaft.torch._compile.segment import Segment
from camshaft.torch._compile.sizes import Symbols
from camshaft.torch._compile.support import is_computation, is_random

aten = torch.ops.aten


def _is_view(node: fx.Node) -> bool:
    source = node.all_input_nodes[0] if node.target is operator.getitem else node
    return bool(getattr(source.target, "is_view", False))


def _view_chain(node: fx.Node) -> list[fx.Node]:
    """From the tensor that owns the memory to `node`."""
    chain = [node]
    while _is_view(chain[0]):
        chain.insert(0, chain[0].args[0])
    return chain


def keep_aliases(graph: fx.Graph) -> set[fx.Node]:
    """Gives results that share memory, with each other or with an input, views of their own for PyTorch to make."""
    output = graph.output_node()
    chains = [_view_chain(node) for node in output.all_input_nodes]
    sharers = collections.Counter(chain[0] for chain in chains)
    views: set[fx.Node] = set()
    with graph.inserting_before(output):
        for root, *rest in chains:
            if rest and (sharers[root] > 1 or root.op != "call_function"):
                copies: dict[fx.Node, fx.Node] = {}
                for node in rest:
                    copies[node] = graph.node_copy(node, lambda each, copies=copies: copies.get(each, each))
                output.replace_input_with(rest[-1], copies[rest[-1]])
                views.update(copies.values())
    return views


def _ancestors(nodes: Iterable[fx.Node], among: set[fx.Node]) -> set[fx.Node]:
    """`nodes`, and what they need that can be reached through `among`."""
    found = set(nodes)
    waiting = list(found)
    while waiting:
        fresh = (set(waiting.pop().all_input_nodes) & among) - found
        found |= fresh
        waiting += fresh
    return found


def _stages(nodes: list[fx.Node], in_engine: set[fx.Node]) -> dict[fx.Node, int]:
    """Each node as early as it can be. In a stage PyTorch runs first, and then one engine."""
    stages: dict[fx.Node, int] = {}
    last_random = 0
    for node in nodes:
        waits = (
            stages.get(each, 0) + (each in stages and each in in_engine and node not in in_engine)
            for each in node.all_input_nodes
        )
        stages[node] = max(waits, default=0)
        if is_random(node):  # They must draw in the order in which they were written.
            stages[node] = last_random = max(stages[node], last_random)
    return stages


def partition(
    module: fx.GraphModule, in_pytorch: set[fx.Node], frozen: set[fx.Node], symbols: Symbols
) -> list[fx.Node | Segment]:
    """The steps of `module`, in order: segments, and nodes for PyTorch. `frozen` has the weights."""
    nodes = [node for node in module.graph.nodes if node.op not in ("placeholder", "output")]
    in_engine: set[fx.Node] = set()
    # What follows from weights and sizes alone is repeated in each engine that needs it, where it folds away.
    constant = {node for node in nodes if node.op == "get_attr"}
    for node in nodes:
        sources = [each for each in node.all_input_nodes if each.op == "placeholder" or is_computation(each)]
        takes_part = node.target is not operator.getitem or node.args[0] in in_engine
        if is_computation(node) and takes_part and node not in in_pytorch:
            in_engine.add(node)
            if all(each in constant or each in frozen or each in symbols.sources.values() for each in sources):
                constant.add(node)
    stages = _stages([node for node in nodes if node not in constant], in_engine)
    groups: dict[int, list[fx.Node]] = collections.defaultdict(list)
    for node in stages:
        if node in in_engine:
            groups[stages[node]].append(node)
    groups = {stage: group for stage, group in groups.items() if not all(map(_is_view, group))}

    owner = {node: stage for stage, group in groups.items() for node in group}
    segments: dict[int, Segment] = {}
    for stage, group in groups.items():
        outputs = [node for node in group if any(owner.get(user) != stage for user in node.users)]
        members = _ancestors(group, constant)
        if outputs:
            segments[stage] = Segment(module, [node for node in nodes if node in members], outputs, frozen, symbols)
    steps: list[tuple[int, fx.Node | Segment]] = [
        (2 * stage + (node in in_engine), node) for node, stage in stages.items() if node not in owner
    ]
    steps += [(2 * stage + 1, segment) for stage, segment in segments.items()]
    return [step for _, step in sorted(steps, key=lambda step: step[0])]


def assemble(
    module: fx.GraphModule, steps: list[fx.Node | Segment], head_start: HeadStart | None = None
) -> Callable[[Sequence[Any]], Any]:
    """A function of all of `module`'s arguments in one sequence. It reads only those that it needs, which are few."""
    graph = fx.Graph()
    arguments = graph.placeholder("arguments")
    positions = {node: i for i, node in enumerate(module.graph.find_nodes(op="placeholder"))}
    copies: dict[fx.Node, fx.Node] = {}

    def copy_of(node: fx.Node) -> fx.Node:
        """Constants are no steps, and so are copied when PyTorch first needs them."""
        if node not in copies and node in positions:
            copies[node] = graph.call_function(operator.getitem, (arguments, positions[node]))
        if node not in copies:
            copies[node] = graph.node_copy(node, copy_of)
            if node.target in (aten.view.default, aten._unsafe_view.default):
                copies[node].target = aten.reshape.default  # An engine's result has no gaps, if the traced one had.
        return copies[node]

    first = next((step for step in steps if isinstance(step, Segment)), None)

    def caller(segment: Segment) -> Any:
        places = [positions.get(node) for node in segment.arguments]
        paths = head_start.paths_to(places) if head_start and segment is first else None

        def engine(*args: Any) -> Any:
            return head_start.run(segment, paths, args) if head_start and paths else segment(*args)

        return engine

    for step in steps:
        if isinstance(step, fx.Node):
            copy_of(step)
            continue
        results = graph.call_function(caller(step), tuple(map(copy_of, step.arguments)))
        for position, node in enumerate(step.outputs):
            copies[node] = graph.call_function(operator.getitem, (results, position))
    graph.node_copy(module.graph.output_node(), copy_of)
    forward: Callable[[Sequence[Any]], Any] = fx.GraphModule(module, graph).forward
    return forward
