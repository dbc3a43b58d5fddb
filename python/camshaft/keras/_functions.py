"""Elementwise functions: how each is added to a graph, and how it is written in PyTorch."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from camshaft._graph import Graph


class Function(NamedTuple):
    add: Callable[..., Any]
    """Takes the graph, then the operands."""
    torch: str


def _op(op_type: str, torch: str, **attributes: Any) -> Function:
    return Function(lambda graph, x: graph.op(op_type, x, **attributes), torch)


def _sloped(op_type: str, torch: str) -> Function:
    return Function(lambda graph, x, alpha: graph.op(op_type, x, alpha=float(alpha)), torch)


def _infix(function: Callable[..., Any], symbol: str) -> Function:
    return Function(lambda _, a, b: function(a, b), f"{{0}} {symbol} {{1}}")


_SAME_NAMES = ("floor", "ceil", "round", "sign", "erf", "tan", "sinh", "cosh", "reciprocal")
_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")

# Functions of one tensor, under the names of Keras's activations and operations.
UNARY = {
    "relu": _op("Relu", "F.relu({0})"),
    "relu6": Function(lambda graph, x: graph.clip(x, 0.0, 6.0), "F.relu6({0})"),
    "selu": _op("Selu", "F.selu({0})"),
    "celu": _op("Celu", "F.celu({0})"),
    "gelu": _op("Gelu", "F.gelu({0})"),
    "gelu_tanh": _op("Gelu", 'F.gelu({0}, approximate="tanh")', approximate="tanh"),
    "silu": Function(Graph.silu, "F.silu({0})"),
    "mish": _op("Mish", "F.mish({0})"),
    "sigmoid": _op("Sigmoid", "torch.sigmoid({0})"),
    "log_sigmoid": Function(lambda graph, x: -graph.op("Softplus", -x), "F.logsigmoid({0})"),
    "hard_sigmoid": _op("HardSigmoid", "F.hardsigmoid({0})", alpha=1 / 6, beta=0.5),
    "hard_sigmoid_2": _op("HardSigmoid", "torch.clamp(0.2 * {0} + 0.5, 0, 1)", alpha=0.2, beta=0.5),
    "hard_silu": _op("HardSwish", "F.hardswish({0})"),
    "hard_tanh": Function(lambda graph, x: graph.clip(x, -1.0, 1.0), "F.hardtanh({0})"),
    "tanh": _op("Tanh", "torch.tanh({0})"),
    "softplus": _op("Softplus", "F.softplus({0})"),
    "softsign": _op("Softsign", "F.softsign({0})"),
    "exp": _op("Exp", "torch.exp({0})"),
    "log": _op("Log", "torch.log({0})"),
    "sqrt": _op("Sqrt", "torch.sqrt({0})"),
    "sin": _op("Sin", "torch.sin({0})"),
    "cos": _op("Cos", "torch.cos({0})"),
    "abs": _op("Abs", "torch.abs({0})"),
    "negative": _op("Neg", "-{0}"),
    "square": Function(lambda _, x: x * x, "torch.square({0})"),
    "logical_not": _op("Not", "~{0}"),
    "bitwise_not": Function(lambda _, x: ~x, "~{0}"),
    **{name: _op(name.title(), f"torch.{name}({{0}})") for name in _SAME_NAMES},
    **{f"arc{name}": _op(f"A{name}", f"torch.arc{name}({{0}})") for name in _TRIGONOMETRIC},
    "isnan": _op("IsNaN", "torch.isnan({0})"),
    "isinf": _op("IsInf", "torch.isinf({0})"),
}

BINARY = {
    "add": _infix(operator.add, "+"),
    "subtract": _infix(operator.sub, "-"),
    "multiply": _infix(operator.mul, "*"),
    "divide": _infix(operator.truediv, "/"),
    "power": Function(lambda _, a, b: a**b, "torch.pow({0}, {1})"),
    "equal": _infix(operator.eq, "=="),
    "not_equal": _infix(operator.ne, "!="),
    "greater": _infix(operator.gt, ">"),
    "greater_equal": _infix(operator.ge, ">="),
    "less": _infix(operator.lt, "<"),
    "less_equal": _infix(operator.le, "<="),
    "logical_and": _infix(operator.and_, "&"),
    "logical_or": _infix(operator.or_, "|"),
    "logical_xor": _infix(operator.xor, "^"),
    "bitwise_and": _infix(operator.and_, "&"),
    "bitwise_or": _infix(operator.or_, "|"),
    "bitwise_xor": _infix(operator.xor, "^"),
    "floor_divide": _infix(operator.floordiv, "//"),
    "mod": _infix(operator.mod, "%"),
    "maximum": Function(Graph.maximum, "torch.clamp({0}, min={1})"),
    "minimum": Function(Graph.minimum, "torch.clamp({0}, max={1})"),
}

# These make floats of integers.
FRACTIONAL = {"divide", "leaky_relu", "elu", *UNARY} - {
    "abs",
    "negative",
    "square",
    "sign",
    "logical_not",
    "bitwise_not",
}

FUNCTIONS = {
    **UNARY,
    **BINARY,
    "identity": Function(lambda _, x: x.copy(), "{0}"),
    "stop_gradient": Function(lambda _, x: x.copy(), "{0}.detach()"),
    "leaky_relu": _sloped("LeakyRelu", "F.leaky_relu({0}, {1})"),
    "elu": _sloped("Elu", "F.elu({0}, {1})"),
    "clip": Function(Graph.clip, "torch.clamp({0}, {1}, {2})"),
    "where": Function(Graph.where, "torch.where({0}, {1}, {2})"),
    "full_like": Function(
        lambda graph, x, fill: graph.op("Expand", graph.constant(fill, x.dtype), graph.op("Shape", x)),
        "torch.full_like({0}, {1})",
    ),
}
