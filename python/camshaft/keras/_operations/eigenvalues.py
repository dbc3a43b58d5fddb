"""The eigenvalues and eigenvectors of matrices that need not be symmetric, by the shifted QR algorithm."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from camshaft.keras import _arrays as arrays
from camshaft.keras._arrays import apply, take, total
from camshaft.keras._complex import Complex, as_complex, bilinear, where
from camshaft.keras._loops import while_loop
from camshaft.keras._network import Tensor
from camshaft.keras._operations.algebra import matmul
from camshaft.keras._operations.registry import operation
from camshaft.keras._operations.shapes import diagonal

_EPSILON = float(np.finfo(np.float32).eps)
# For one eigenvalue. Five or so suffice, and twenty for a defective one.
_MOST_STEPS = 100
# Every so many steps the shift is moved off the real axis, which a real matrix would never leave, and out of any cycle.
_NUDGE_PERIOD, _NUDGE = 8, 0.3 + 0.6j


def _row(x: Complex, number: Any) -> Complex:
    return x.each(lambda part: take(part, number, -2)[..., None, :])


def _column(x: Complex, number: Any) -> Complex:
    return x.each(lambda part: take(part, number, -1)[..., None])


def _adjoint(x: Complex) -> Complex:
    return x.conjugate().each(lambda part: arrays.moveaxis(part, -1, -2))


def _times(a: Complex, b: Complex) -> Complex:
    return bilinear(matmul, a, b)


def _length(x: Complex, axis: int) -> Any:
    return apply("sqrt", total(x.square_size(), axis, keepdims=True))


def _phase(x: Complex) -> Complex:
    return where(abs(x) > 0, x / abs(x), 1.0)


def _parts(*tensors: Complex) -> list[Tensor]:
    """A loop's states are real."""
    return [part for x in tensors for part in (x.real, x.imag)]


def _joined(parts: Sequence[Tensor]) -> list[Complex]:
    return [Complex(*parts[i : i + 2]) for i in range(0, len(parts), 2)]


class _Solver:
    def __init__(self, like: Tensor) -> None:
        self.network, self.size = like.network, arrays.fixed(like, -1)
        self.columns = arrays.arange(self.network, 0, self.size)
        self.rows = self.columns[:, None]
        self.identity = Complex(arrays.full(self.network, like.lengths(), np.eye(self.size)))
        self.last = self.network.constant(np.int64(self.size - 1))

    def _factors(self, x: Complex, count: Tensor) -> list[Complex]:
        """R and Q, by Householder's reflections of the first columns."""

        def reflect(k: Tensor, *parts: Tensor) -> list[Tensor]:
            r, q = _joined(parts)
            column = where(self.rows >= k, _column(r, k), 0.0)
            head = _phase(_row(column, k)) * _length(column, -2)
            normal = column + where(apply("equal", self.rows, k), head, 0.0)
            square = total(normal.square_size(), -2, keepdims=True)
            weighted = normal * arrays.where(square > _EPSILON**4, 2 / square, 0.0)
            r = r - weighted * _times(_adjoint(normal), r)
            r = where((self.rows > k) & apply("equal", self.columns, k), 0.0, r)
            return [k + 1, *_parts(r, q - _times(q, normal) * _adjoint(weighted))]

        return _joined(while_loop(lambda k, *_: k < count, reflect, [self.last * 0, *_parts(x, self.identity)])[1:])

    def _residual(self, x: Complex, row: Tensor) -> Any:
        """The length of what lies left of the diagonal."""
        return _length(where(self.columns < row, _row(x, row), 0.0), -1)

    def schur(self, x: Complex) -> list[Complex]:
        """The triangle and the basis. The whole batch clears one row at a time, from the last."""

        def step(row: Tensor, age: Tensor, *parts: Tensor) -> list[Tensor]:
            triangle, basis = _joined(parts)
            residual = self._residual(triangle, row)
            nudge = as_complex(self.network, _NUDGE) * (residual * apply("equal", age % _NUDGE_PERIOD, 0))
            shift = self.identity * (_column(_row(triangle, row), row) + nudge)
            r, q = self._factors(triangle - shift, row)
            is_open = residual > _EPSILON
            triangle = where(is_open, _times(r, q) + shift, triangle)
            basis = where(is_open, _times(basis, q), basis)

            is_open = self._residual(triangle, row) > _EPSILON
            has_failed = is_open & (age >= _MOST_STEPS)
            is_cleared = ~is_open & apply("equal", self.rows, row) & (self.columns < row)
            triangle = where(has_failed, math.nan, where(is_cleared, 0.0, triangle))
            stays = self.network.reduce("any", is_open & ~has_failed, None)
            return [arrays.where(stays, row, row - 1), arrays.where(stays, age + 1, 0), *_parts(triangle, basis)]

        start = [self.last, self.last * 0, *_parts(x, self.identity)]
        return _joined(while_loop(lambda row, *_: row > 0, step, start)[2:])

    def vectors_of(self, triangle: Complex, values: Complex) -> Complex:
        """By back substitution. Eigenvalues that coincide are taken to differ by a rounding error."""

        def solve(row: Tensor, *parts: Tensor) -> list[Tensor]:
            (vectors,) = _joined(parts)
            gaps = values[..., None, :] - _column(values[..., None, :], row)
            known = _times(where(self.columns > row, _row(triangle, row), 0.0), vectors)
            solved = known / where(abs(gaps) < _EPSILON, _EPSILON, gaps)
            vectors = where(apply("equal", self.rows, row) & (self.columns > row), solved, vectors)
            return [row - 1, *_parts(vectors / _length(vectors, -2))]

        return _joined(while_loop(lambda row, *_: row >= 0, solve, [self.last - 1, *_parts(self.identity)])[1:])[0]


@operation
def eig(x: Tensor) -> list[Complex]:
    """As in LAPACK, each vector has length 1, and its largest element is real."""
    matrix = as_complex(x.network, x)
    peak = arrays.largest(abs(matrix), (-2, -1), keepdims=True)
    scale = arrays.where(apply("equal", peak, 0), 1.0, peak)
    solver = _Solver(matrix.real)
    triangle, basis = solver.schur(matrix / scale)
    values = triangle.each(lambda part: diagonal(part, 0, -2, -1))
    vectors = _times(basis, solver.vectors_of(triangle, values))
    largest = x.network.primitive("argmax", vectors.square_size(), x.ndim - 2)
    phase = _phase(vectors.each(lambda part: arrays.take_along_axis(part, largest, -2)))
    return [values * scale[..., 0], vectors * phase.conjugate() / _length(vectors, -2)]
