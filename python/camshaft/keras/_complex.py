"""Complex tensors, which exist only inside a model, as pairs of real ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from camshaft._core import Error
from camshaft.keras import _arrays as arrays
from camshaft.keras._arrays import apply
from camshaft.keras._network import Network, Tensor


class Complex(Tensor):
    """No step can take it, so whatever does not know of it fails, and never reads one part alone."""

    real: Tensor
    imag: Tensor

    def __init__(self, real: Tensor, imag: Any = 0.0) -> None:
        real, imag = (arrays.floats(arrays.as_tensor(real.network, part)) for part in (real, imag))
        if real.shape != imag.shape:
            shape = (real + imag).lengths()
            real, imag = arrays.broadcast_to(real, shape), arrays.broadcast_to(imag, shape)
        vars(self).update(network=real.network, id=0, shape=real.shape, dtype="complex64", real=real, imag=imag)

    @property
    def value(self) -> NoReturn:
        raise Error("it cannot take a complex tensor; apply keras.ops.view_as_real, real, imag or abs first")

    def length(self, axis: int) -> Any:
        return self.real.length(axis)

    def masked(self, mask: Tensor | None) -> Complex:
        return self

    def each(self, function: Callable[[Tensor], Tensor]) -> Complex:
        """For a function that is linear over the reals."""
        return Complex(function(self.real), function(self.imag))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def square_size(self) -> Any:
        return self.real * self.real + self.imag * self.imag

    def _normalised(self) -> tuple[Complex, Any]:
        """Divided by its larger part, and that divisor. The square of such a number stays in range."""
        larger = apply("maximum", abs(self.real), abs(self.imag))
        larger = arrays.where(apply("equal", larger, 0) | apply("isinf", larger), 1.0, larger)
        return self / larger, larger

    def __abs__(self) -> Any:
        unit, larger = self._normalised()
        return apply("sqrt", unit.square_size()) * larger

    def __getitem__(self, key: Any) -> Complex:
        return self.each(lambda part: part[key])

    def __neg__(self) -> Complex:
        return self.each(lambda part: -part)

    def __add__(self, other: Any) -> Complex:
        if isinstance(other, Complex):
            return Complex(self.real + other.real, self.imag + other.imag)
        return Complex(self.real + other, self.imag)

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __mul__(self, other: Any) -> Complex:
        return bilinear(lambda a, b: a * b, self, other)

    def __truediv__(self, other: Any) -> Any:
        if not isinstance(other, Complex):
            return self.each(lambda part: part / other)
        unit, larger = other._normalised()
        return self / larger * unit.conjugate() / unit.square_size()


def is_complex(given: Any) -> bool:
    return isinstance(given, Complex | complex) or (isinstance(given, np.ndarray) and given.dtype.kind == "c")


def as_complex(network: Network, given: Any) -> Complex:
    if isinstance(given, Tensor):
        return given if isinstance(given, Complex) else Complex(given)
    return Complex(*(network.constant(np.array(part, np.float32)) for part in (np.real(given), np.imag(given))))


def bilinear(product: Callable[[Any, Any], Any], a: Any, b: Any) -> Complex:
    """Extends a product of real tensors. One operand may be real."""
    if not isinstance(a, Complex):
        return Complex(product(a, b.real), product(a, b.imag))
    if not isinstance(b, Complex):
        return a.each(lambda part: product(part, b))
    real = product(a.real, b.real) - product(a.imag, b.imag)
    return Complex(real, product(a.real, b.imag) + product(a.imag, b.real))


def where(condition: Tensor, if_true: Any, if_false: Any) -> Complex:
    a, b = (as_complex(condition.network, x) for x in (if_true, if_false))
    return Complex(arrays.where(condition, a.real, b.real), arrays.where(condition, a.imag, b.imag))
