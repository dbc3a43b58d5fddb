"""Turns a plain function of tensors into the converter of an operation.

Its parameters have Keras's names. Those that the call does not give by position are filled from its keywords and its
configuration. `x`, `x1` and `x2` arrive as tensors, `xs` as a list of them, and a first one named `call` gets the call.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from camshaft.keras import _arrays as arrays
from camshaft.keras._call import Call, Converter
from camshaft.keras._description import leaves, map_leaves
from camshaft.keras._network import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

OPERATIONS: dict[str, Converter] = {}


def key_of(name: str) -> str:
    """The same for a function, such as `take_along_axis`, and its class."""
    return name.replace("_", "").lower()


def invoke(function: Callable[..., Any], call: Call, given: tuple[Any, ...], recorded: Mapping[str, Any]) -> Any:
    signature = inspect.signature(function)
    given = (call, *given) if "call" in signature.parameters else given
    taken = signature.bind_partial(*given).arguments
    named = {name: recorded[name] for name in signature.parameters if name in recorded and name not in taken}
    call.ignore(*named)
    bound = signature.bind(*given, **named)
    for name, value in bound.arguments.items():
        if name in ("x", "x1", "x2") and value is not None:
            bound.arguments[name] = arrays.as_tensor(call.network, value)
        elif name == "xs":
            bound.arguments[name] = [arrays.as_tensor(call.network, item) for item in value]
    return function(*bound.args, **bound.kwargs)


def _convert(function: Callable[..., Any], call: Call, *given: Any) -> Any:
    recorded = call.config | call.arguments
    if "data_format" in recorded and recorded["data_format"] is None:
        call.arguments["data_format"] = call.data_format
    result = invoke(function, call, given, recorded)
    if recorded.get("dtype") == "int64" or any(isinstance(x, Tensor) and x.dtype == "int64" for x in leaves(given)):
        return result
    # Keras counts and indexes in 32 bits.
    return map_leaves(lambda y: arrays.cast(y, "int32") if y and y.dtype == "int64" else y, result)


def register(functions: Mapping[str, Callable[..., Any]]) -> None:
    """A key may hold several names."""
    for names, function in functions.items():
        OPERATIONS.update({key_of(name): partial(_convert, function) for name in names.split()})


def operation(function: Function) -> Function:
    register({function.__name__: function})
    return function
