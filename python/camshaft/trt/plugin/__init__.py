"""`tensorrt.plugin`: a plugin from a function that describes its outputs, and one that computes them."""

import types
from collections.abc import Callable
from typing import Any

from camshaft.trt._registry import get_plugin_registry
from camshaft.trt._values import absent
from camshaft.trt.plugin._definition import AutoTuneCombination, Creator, PluginDef
from camshaft.trt.plugin._tensors import (
    Operation,
    Shape,
    ShapeExpr,
    ShapeExprs,
    SizeTensorDesc,
    Tensor,
    TensorDesc,
    operation,
)

__all__ = [
    "AutoTuneCombination",
    "KernelLaunchParams",
    "PluginDef",
    "Shape",
    "ShapeExpr",
    "ShapeExprs",
    "SizeTensorDesc",
    "SymExpr",
    "SymExprs",
    "SymInt32",
    "SymIntExpr",
    "SymIntExprs",
    "Tensor",
    "TensorDesc",
    "aot_impl",
    "autotune",
    "cdiv",
    "from_shape_expr",
    "impl",
    "max",
    "min",
    "op",
    "register",
    "size_tensor",
]

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

#: `op.namespace.name(tensors, attributes)` gives what `add_plugin` takes.
op = types.SimpleNamespace()


def _definition(plugin_id: str) -> Any:
    namespace, _, name = plugin_id.partition("::")
    found = getattr(getattr(op, namespace, None), name, None)
    if found is None:
        raise ValueError(f"{plugin_id} is not registered. Mark its description with tensorrt.plugin.register first")
    return found


def register(plugin_id: str, lazy_register: bool = False) -> Decorator:
    """Marks the function that takes `TensorDesc`s and attributes, and describes the outputs."""
    namespace, _, name = plugin_id.partition("::")
    if not (namespace.isidentifier() and name.isidentifier()):
        raise ValueError(f"a plugin's id is two identifiers, as in 'namespace::name', not {plugin_id!r}")

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        definition = PluginDef(plugin_id, function)
        if not get_plugin_registry().register_creator(Creator(definition), namespace):
            raise ValueError(f"{plugin_id} is already registered")
        setattr(vars(op).setdefault(namespace, types.SimpleNamespace()), name, definition)
        return function

    return decorate


def _setter(plugin_id: str, role: str) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        setattr(_definition(plugin_id), role, function)
        return function

    return decorate


def impl(plugin_id: str) -> Decorator:
    """Marks the function that takes `Tensor`s, any of the attributes, `outputs`, `stream` and perhaps `tactic`."""
    return _setter(plugin_id, "impl_func")


def autotune(plugin_id: str) -> Decorator:
    """Marks the function that lists the `AutoTuneCombination`s that the plugin takes."""
    return _setter(plugin_id, "autotune_func")


def aot_impl(plugin_id: str) -> Decorator:
    """The function is never called: `add_plugin(aot=True)` is refused, and so is a plugin with no `impl`."""
    return _setter(plugin_id, "aot_impl_func")


def from_shape_expr(shape_expr: Any, dtype: Any) -> TensorDesc:
    return TensorDesc(shape_expr if isinstance(shape_expr, ShapeExprs) else ShapeExprs(shape_expr), dtype)


def size_tensor(opt: ShapeExpr, upper_bound: ShapeExpr) -> SizeTensorDesc:
    return SizeTensorDesc((opt, upper_bound))


def cdiv(first: ShapeExpr | int, second: ShapeExpr | int) -> ShapeExpr:
    return operation(Operation.CEIL_DIV, first, second)


def max(first: ShapeExpr | int, second: ShapeExpr | int) -> ShapeExpr:
    return operation(Operation.MAX, first, second)


def min(first: ShapeExpr | int, second: ShapeExpr | int) -> ShapeExpr:
    return operation(Operation.MIN, first, second)


# Only functions that are marked with `aot_impl` use these.
KernelLaunchParams, SymExpr, SymExprs, SymInt32, SymIntExpr, SymIntExprs = (
    type(name, (), {"__init__": absent(f"tensorrt.plugin.{name}")})
    for name in ("KernelLaunchParams", "SymExpr", "SymExprs", "SymInt32", "SymIntExpr", "SymIntExprs")
)
