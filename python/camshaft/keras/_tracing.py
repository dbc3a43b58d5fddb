"""Runs the code of a live model's custom layers on stand-ins for tensors, and converts each stock part that it calls.

Keras sends every layer and operation on symbolic tensors through two methods. While a trace runs, those hand calls
that involve a stand-in to the converters, and leave all others to Keras.
"""

import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property, partial, wraps
from typing import Any
from unittest import mock

import numpy as np

from camshaft._core import Error
from camshaft.keras import _arrays as arrays
from camshaft.keras._call import Call
from camshaft.keras._description import Layer, leaves, map_leaves
from camshaft.keras._live import describe_live
from camshaft.keras._network import Tensor, bounds_in

# Keras's functions that may take a size known only at run time, but do not look for a symbolic one.
_OF_SIZES = ("arange", "broadcast_to", "empty", "eye", "full", "ones", "repeat", "tile", "tri", "zeros")
_RANDOM = ("beta", "binomial", "categorical", "dropout", "gamma", "normal", "randint", "shuffle", "truncated_normal")
_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "lt", "le", "gt", "ge")

_ONE_TRACE = threading.RLock()


class _Symbol:
    """What stands for a `Tensor` in the user's code. Its unknown sizes are symbols too."""

    __array_ufunc__ = None  # Makes `array + symbol` call this class.

    def __init__(self, tensor: Tensor) -> None:
        super().__init__(tensor.shape, tensor.dtype, name="traced")  # type: ignore[call-arg]
        self.tensor = tensor

    @cached_property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(_to_keras, self.tensor.lengths()))

    @property
    def _keras_mask(self) -> Any:
        return _to_keras(self.tensor.network.current(self.tensor).mask)

    @_keras_mask.setter
    def _keras_mask(self, mask: Any) -> None:
        self.tensor = self.tensor.masked(mask.tensor if isinstance(mask, _Symbol) else None)

    def __iter__(self) -> Iterator[Any]:
        return (_to_keras(self.tensor[i]) for i in range(len(self)))

    def __len__(self) -> int:
        return arrays.fixed(self.tensor, 0)

    def __bool__(self) -> bool:
        raise Error("its code branches on a value or a size that is known only at run time; use keras.ops.where")


@cache
def _symbol_class() -> type:
    return type("Symbol", (_Symbol, sys.modules["keras"].KerasTensor), {})


def _to_keras(given: Any) -> Any:
    return map_leaves(lambda x: _symbol_class()(x) if isinstance(x, Tensor) else x, given)


def _has_symbols(*given: Any) -> bool:
    return any(isinstance(x, _Symbol) for x in bounds_in(leaves(given)))


def _with_arguments(function: Callable[..., Any], given: Any, named: dict[str, Any]) -> dict[str, Any]:
    """All that are given, by name."""
    signature = inspect.signature(function)
    arguments = dict(signature.bind(*given, **named).arguments)
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            arguments |= arguments.pop(name, {})
    return arguments


class Tracer:
    def __init__(self) -> None:
        self._layers: dict[int, Layer] = {}
        self._calls: list[Call] = []
        self._thread = threading.get_ident()

    def call_function(self, call: Call, function: Callable[..., Any], *given: Any, **named: Any) -> Any:
        with self._intercepting(call):
            return self._from_keras(function(*_to_keras(given), **_to_keras(named)))

    def call_layer(self, call: Call, *given: Any) -> Any:
        """A converter for any live layer."""
        live, given, named = call.layer.live, _to_keras(given), _to_keras(call.arguments)
        parameters = inspect.signature(live.call).parameters
        arguments = _with_arguments(live.call, given, named)
        if "training" in parameters and "training" not in arguments:
            named["training"] = False
        tensors = {name: value for name, value in arguments.items() if _has_symbols(value) and "mask" not in name}
        masks = {name: map_leaves(lambda x: getattr(x, "_keras_mask", None), value) for name, value in tensors.items()}
        for name, mask in masks.items():
            key = "mask" if len(masks) == 1 else f"{name}_mask"
            if key in parameters and arguments.get(key) is None:
                named[key] = mask
        first_name, first = next(iter(arguments.items()))
        with self._intercepting(call), self._tables_as_symbols(live):
            outputs = self._as_tensors(live.call(*given, **named))
            if not live.supports_masking or all(y.mask for y in leaves(outputs)):
                return outputs
            mask = masks.get(first_name) if named.get("mask") is None else named["mask"]
            handed_on = iter(leaves(self._from_keras(live.compute_mask(first, mask))))

        def with_mask(y: Tensor) -> Tensor:
            mask = next(handed_on, None)
            return y if y.mask or mask is None else y.masked(arrays.cast(arrays.as_tensor(y.network, mask), "bool"))

        return map_leaves(with_mask, outputs)

    def _as_tensors(self, result: Any) -> Any:
        if any(y is None for y in leaves(result)):
            raise Error("its code returns None in place of a tensor")
        return map_leaves(lambda y: arrays.as_tensor(self._calls[-1].network, y), self._from_keras(result))

    def _from_keras(self, given: Any) -> Any:
        keras, network = sys.modules["keras"], self._calls[-1].network

        def convert(x: Any) -> Any:
            if isinstance(x, _Symbol):
                return network.current(x.tensor)
            if isinstance(x, slice):
                return slice(*map(convert, bounds_in([x])))
            if isinstance(x, keras.Variable):
                return network.constant(keras.ops.convert_to_numpy(x), x.name, x.trainable)
            if keras.ops.is_tensor(x) or isinstance(x, np.generic):
                array = keras.ops.convert_to_numpy(x)
                return array if array.ndim else array.item()
            if isinstance(x, tuple | list):  # Keras's tracked lists, and the back ends' shapes.
                return [convert(item) for item in x]
            return x

        return map_leaves(convert, given)

    def _tables_as_symbols(self, live: Any) -> Any:
        """A back end's tensor cannot be sliced by a symbol, as a table of positions is by a sequence's length."""
        ops, network = sys.modules["keras"].ops, self._calls[-1].network
        tables = {name: x for name, x in vars(live).items() if ops.is_tensor(x) and len(x.shape) > 1}
        symbols = {name: _to_keras(network.constant(ops.convert_to_numpy(x), name)) for name, x in tables.items()}
        return mock.patch.dict(vars(live), symbols)  # This also drops any symbols that the code stores.

    def _run(self, layer: Layer, given: Any, named: dict[str, Any]) -> Any:
        return _to_keras(self._calls[-1].run(layer, self._from_keras(given), self._from_keras(named)))

    def _run_layer(self, live: Any, *given: Any, **named: Any) -> Any:
        if id(live) not in self._layers:
            self._layers[id(live)] = describe_live(live)
        layer = self._layers[id(live)]
        if not layer.built_in:
            return self._run(layer, given, named)
        first, *others = _with_arguments(live.call, given, named).items()
        return self._run(layer, [first[1]], {name: value for name, value in others if value is not None})

    def _run_functional(self, live: Any, inputs: Any, *_: Any, **named: Any) -> Any:
        """For a subclass of a Functional or Sequential model."""
        if id(live.input) not in self._layers:
            self._layers[id(live.input)] = describe_live(sys.modules["keras"].Model(live.input, live.output))
        return self._run(self._layers[id(live.input)], [inputs], {"mask": named.get("mask")})

    def _run_named(self, kind: str, config: dict[str, Any], given: Any, named: dict[str, Any]) -> Any:
        name = self._calls[-1].layer.name
        return self._run(Layer(name, kind, self._from_keras(config), is_operation=True), given, named)

    def _run_operation(self, operation: Any, *given: Any, **named: Any) -> Any:
        return self._run_named(type(operation).__name__, vars(operation)["traced_config"], given, named)

    @contextmanager
    def _intercepting(self, call: Call) -> Iterator[None]:
        with _ONE_TRACE, ExitStack() as stack:
            if not self._calls:
                for owner, name, replacement in self._replacements():
                    stack.enter_context(mock.patch.object(owner, name, replacement))
            self._calls.append(call)
            stack.callback(self._calls.pop)
            yield

    def _replacements(self) -> Iterator[tuple[Any, str, Any]]:
        keras = sys.modules["keras"]
        backend, functional = sys.modules["keras.src.backend"], sys.modules["keras.src.models.functional"].Functional

        def diverted(owner: Any, name: str, handle: Callable[..., Any]) -> tuple[Any, str, Any]:
            original = getattr(owner, name)

            @wraps(original)
            def replacement(*given: Any, **named: Any) -> Any:
                return (handle if _has_symbols(given, named) else original)(*given, **named)

            return owner, name, replacement

        def by_name(function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *given, **named: self._run_named(
                function.__name__, _with_arguments(function, given, named), [], {}
            )

        yield diverted(keras.Layer, "__call__", self._run_layer)
        yield diverted(keras.Layer, "add_loss", lambda *_: None)
        yield diverted(functional, "call", self._run_functional)
        yield diverted(keras.Operation, "symbolic_call", self._run_operation)
        yield keras.Operation, "__new__", staticmethod(_keeping_config(keras.Operation.__new__))
        yield diverted(backend.Variable, "__getitem__", lambda *given: self._run_named("GetItem", {}, given, {}))
        for name in _OPERATORS:  # Python then asks the symbol.
            yield diverted(backend.Variable, f"__{name}__", lambda *_: NotImplemented)
        for name in _OF_SIZES:
            yield diverted(keras.ops, name, by_name(getattr(keras.ops, name)))
        if hasattr(keras.ops, "grad"):
            yield keras.ops, "grad", self._differentiating(keras.ops.grad)
        custom = type(keras.ops.custom_gradient(lambda x: x))
        if custom.__module__.startswith("keras."):  # TensorFlow's and JAX's own cannot be traced at all.
            yield custom, "__call__", self._outside_derivatives(custom.__call__)
        for name in (*_RANDOM, "uniform"):
            yield backend.random, name, self._refusing(getattr(backend.random, name))

    def _differentiating(self, grad: Callable[..., Any]) -> Callable[..., Any]:
        def replacement(f: Callable[..., Any], argnums: Any = 0) -> Callable[..., Any]:
            def gradient(*given: Any, **named: Any) -> Any:
                if threading.get_ident() != self._thread:
                    return grad(f, argnums)(*given, **named)
                return self._run_named("Grad", {}, [partial(f, **named), argnums, *given], {})

            return gradient

        return replacement

    def _outside_derivatives(self, custom_gradient: Callable[..., Any]) -> Callable[..., Any]:
        def replacement(*given: Any, **named: Any) -> Any:
            if _has_symbols(given, named) and any(call.layer.kind in ("Grad", "JVP") for call in self._calls):
                raise Error("a custom_gradient cannot be differentiated")
            return custom_gradient(*given, **named)

        return replacement

    def _refusing(self, draw: Callable[..., Any]) -> Callable[..., Any]:
        """One draw would otherwise become a constant."""

        def replacement(*given: Any, **named: Any) -> Any:
            if threading.get_ident() == self._thread:
                raise Error(f"its code draws random numbers at inference, with keras.random.{draw.__name__}")
            return draw(*given, **named)

        return replacement


def _keeping_config(new: Callable[..., Any]) -> Callable[..., Any]:
    """An operation's own `get_config` cannot hold symbols."""

    def replacement(kind: Any, *given: Any, **named: Any) -> Any:
        operation = new(kind, *given, **named)
        if ".ops." in kind.__module__:
            vars(operation)["traced_config"] = _with_arguments(operation.__init__, given, named)
        return operation

    return replacement
