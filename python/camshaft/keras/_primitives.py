"""Steps that are one operator in a graph and one expression in PyTorch, with axes in Keras's order."""

from typing import Any

from camshaft._graph import Graph
from camshaft._value import Value
from camshaft.keras._functions import Function


def _sizes(graph: Graph, sizes: list[Any]) -> Any:
    parts = [n.astype("int64")[None] if isinstance(n, Value) else graph.constant([n], "int64") for n in sizes]
    return graph.concat(parts) if parts else graph.constant([], "int64")


def _ranked(graph: Graph, x: Value, axis: int, count: Any, largest: bool) -> Any:
    return graph.op("TopK", x, _sizes(graph, [count]), axis=axis, largest=largest, outputs=2)[1]


def _scatter(reduction: str, torch: str) -> Function:
    """Along the first axis. The indices have the shape of the updates."""
    return Function(
        lambda graph, x, indices, updates: graph.op("ScatterElements", x, indices, updates, reduction=reduction),
        f'{{0}}.scatter_reduce(0, {{1}}.long(), {{2}}, "{torch}")' if torch else "{0}.scatter(0, {1}.long(), {2})",
    )


_ONNX_NUMBERS = {"float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7, "float16": 10}
_ONNX_NUMBERS |= {"float64": 11, "uint32": 12, "uint64": 13, "bfloat16": 16}


def _view(dtype: str) -> Function:
    """The same bits as another type of the same width."""
    return Function(lambda graph, x: graph.op("BitCast", x, to=_ONNX_NUMBERS[dtype]), f"{{0}}.view(torch.{dtype})")


PRIMITIVES = {
    "length": Function(lambda _, x, axis: x.size(axis), "torch.tensor({0}.shape[{1}], device={0}.device)"),
    "arange": Function(
        lambda graph, *bounds: graph.op("Range", *bounds),
        "torch.arange({0}, {1}, {2}, dtype={0}.dtype, device={0}.device)",
    ),
    "broadcast": Function(lambda graph, x, sizes: graph.op("Expand", x, _sizes(graph, sizes)), "{0}.expand({1})"),
    "take": Function(
        lambda graph, x, indices, axis: graph.op("Gather", x, indices, axis=axis),
        "{0}[(slice(None),) * {2} + ({1}.long(),)]",
    ),
    "take_along": Function(
        lambda graph, x, indices, axis: graph.op("GatherElements", x, indices, axis=axis),
        "{0}.gather({2}, {1}.long() % {0}.shape[{2}])",
    ),
    "cumsum": Function(lambda graph, x, axis: graph.op("CumSum", x, axis), "{0}.cumsum({1}, dtype={0}.dtype)"),
    "cumprod": Function(lambda graph, x, axis: graph.op("CumProd", x, axis), "{0}.cumprod({1}, dtype={0}.dtype)"),
    "prod": Function(
        lambda graph, x, axis: graph.op("ReduceProd", x, [axis]), "{0}.prod({1}, keepdim=True, dtype={0}.dtype)"
    ),
    "argmax": Function(lambda graph, x, axis: graph.op("ArgMax", x, axis=axis), "{0}.argmax({1}, keepdim=True)"),
    "argmin": Function(lambda graph, x, axis: graph.op("ArgMin", x, axis=axis), "{0}.argmin({1}, keepdim=True)"),
    "ranked": Function(_ranked, "{0}.argsort(dim={1}, descending={3}, stable=True).narrow({1}, 0, {2})"),
    "nonzero": Function(lambda graph, x: graph.op("NonZero", x), "{0}.nonzero().T"),
    "det": Function(lambda graph, x: graph.op("Det", x), "torch.linalg.det({0})"),
    "normal": Function(lambda graph, x: graph.op("RandomNormalLike", x), "torch.randn_like({0})"),
    "seeded_normal": Function(
        lambda graph, x, seed: graph.op("RandomNormalLike", x, seed=float(seed)),
        "torch.randn({0}.shape, generator=torch.Generator().manual_seed({1})).to({0})",
    ),
    **{f"view_{dtype}": _view(dtype) for dtype in _ONNX_NUMBERS},
    "scatter_set": _scatter("none", ""),
    "scatter_add": _scatter("add", "sum"),
    "scatter_mul": _scatter("mul", "prod"),
    "scatter_max": _scatter("max", "amax"),
    "scatter_min": _scatter("min", "amin"),
}
