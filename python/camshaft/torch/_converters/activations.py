"""Activation functions, each kept whole."""

from typing import Any

from camshaft._value import Value
from camshaft.torch._builder import Builder, fixed, wide
from camshaft.torch._table import converts

converts("relu")(lambda g, x: g.relu(x))
converts("silu")(lambda g, x: g.add("Swish", x))
converts("mish")(lambda g, x: g.add("Mish", x))
converts("hardswish")(lambda g, x: g.add("HardSwish", x))
converts("hardsigmoid")(lambda g, x: g.add("HardSigmoid", x, alpha=1 / 6, beta=0.5))
converts("gelu")(lambda g, x, approximate: g.add("Gelu", x, approximate=approximate))


@converts("leaky_relu")
def _leaky_relu(g: Builder, x: Value, slope: float) -> Value:
    return g.add("LeakyRelu", x, alpha=float(*fixed("the slope", slope)))


@converts("elu")
def _elu(g: Builder, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    if input_scale == 1:
        return g.add("Selu", x, alpha=float(alpha), gamma=float(scale))
    x = wide(x)
    return g.where(x > 0, x, (g.exp(x * input_scale) - 1) * alpha) * scale


@converts("softplus")
def _softplus(g: Builder, x: Value, beta: float, threshold: float) -> Value:
    # From 20 on, the curve and the line are the same number in FP32.
    if beta == 1 and threshold >= 20 and x.dtype != "float64":
        return g.add("Softplus", x)
    x = wide(x)
    return g.where(x * beta > threshold, x, g.add("Softplus", x * beta) / beta)


def _softmax(g: Builder, op_type: str, x: Value, axis: int) -> Value:
    x = g.cast(x)
    return g.add(op_type, x, axis=axis) if x.ndim else g.squeeze(g.add(op_type, g.flatten(x)), 0)


converts("_softmax")(lambda g, x, axis, _: _softmax(g, "Softmax", x, axis))
converts("_log_softmax")(lambda g, x, axis, _: _softmax(g, "LogSoftmax", x, axis))


@converts("native_dropout")
def _dropout(g: Builder, x: Value, rate: float, training: bool | None) -> tuple[Any, ...]:
    if training is False or rate == 0:
        return x, g.full(g.shape, True, "bool")
    kept = g.add("RandomUniformLike", g.full(g.shape, 0, "float32")) >= rate
    return x * g.cast(kept) * (0 if rate == 1 else 1 / (1 - rate)), kept
