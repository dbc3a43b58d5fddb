"""Factorisations of matrices, and the solvers that use them. Each step works on every matrix of a batch at once."""

from functools import reduce
from typing import Any

import numpy as np

from camshaft.keras import _arrays as arrays
from camshaft.keras._arrays import apply, take, total, where
from camshaft.keras._call import Call
from camshaft.keras._loops import repeat, while_loop
from camshaft.keras._network import Tensor
from camshaft.keras._operations.algebra import matmul
from camshaft.keras._operations.registry import operation, register
from camshaft.keras._operations.shapes import diagonal

_EPSILON = float(np.finfo(np.float32).eps)
# LAPACK's limit. Ten or so suffice.
_MOST_SWEEPS = 30


def _shape(x: Tensor) -> tuple[int, int]:
    return arrays.fixed(x, -2), arrays.fixed(x, -1)


def _places(x: Tensor) -> tuple[Tensor, Tensor]:
    """The rows' numbers as a column, and the columns' as a row."""
    rows, columns = (arrays.arange(x.network, 0, size) for size in _shape(x))
    return rows[:, None], columns


def _row(x: Tensor, number: Any) -> Tensor:
    return take(x, number, -2)[..., None, :]


def _column(x: Tensor, number: Any) -> Tensor:
    return take(x, number, -1)[..., None]


def _transposed(x: Tensor) -> Tensor:
    return arrays.moveaxis(x, -1, -2)


def _identity(like: Tensor, size: int) -> Tensor:
    return arrays.full(like.network, [*like.lengths()[:-2], size, size], np.eye(size), like.dtype)


def _equal(a: Any, b: Any) -> Any:
    return apply("equal", a, b)


def _nonzero(x: Tensor) -> Any:
    """A divisor for numerators that are zero where it is."""
    return where(_equal(x, 0), 1.0, x)


def _peak(x: Tensor) -> Any:
    """Dividing by it keeps sums of squares in range."""
    return _nonzero(arrays.largest(abs(x), (-2, -1), keepdims=True))


def _eliminated(x: Tensor, count: int) -> list[Tensor]:
    """Gauss's elimination with partial pivoting of the first columns: L and U in one matrix, and the row exchanges."""
    rows, columns = _places(x)

    def step(k: Any, x: Tensor, pivots: Tensor) -> list[Tensor]:
        best = x.network.primitive("argmax", where(rows >= k, abs(_column(x, k)), -1.0), x.ndim - 2)
        x = arrays.take_along_axis(x, where(_equal(rows, k), best, where(_equal(rows, best), k, rows)), -2)
        factors = _column(x, k) / _nonzero(_column(_row(x, k), k))
        below = where(columns > k, x - factors * _row(x, k), factors)
        return [where((rows > k) & (columns >= k), below, x), where(_equal(columns[:count], k), best[..., 0], pivots)]

    return repeat(count, step, [arrays.floats(x), arrays.full(x.network, [*x.lengths()[:-2], count], 0, "int64")])


def _substituted(triangle: Tensor, right: Tensor, lower: bool) -> Tensor:
    size, rows = _shape(triangle)[0], _places(triangle)[0]

    def step(number: Any, right: Tensor) -> list[Tensor]:
        k = number if lower else size - 1 - number
        solved = _row(right, k) / _row(_column(triangle, k), k)
        others = where(rows > k if lower else rows < k, right - _column(triangle, k) * solved, right)
        return [where(_equal(rows, k), solved, others)]

    return repeat(size, step, [right])[0]


def _with_batch_of(x: Tensor, other: Tensor) -> Any:
    return arrays.floats(x) + apply("full_like", arrays.floats(other)[..., :1, :1], 0)


@operation
def _solve_triangular(x1: Tensor, x2: Tensor, lower: bool = False) -> Tensor:
    if x2.ndim == x1.ndim - 1:
        return _solve_triangular(x1, x2[..., None], lower)[..., 0]
    return _substituted(arrays.floats(x1), _with_batch_of(x2, x1), lower)


@operation
def solve(x1: Tensor, x2: Tensor) -> Tensor:
    if x2.ndim == x1.ndim - 1:
        return solve(x1, x2[..., None])[..., 0]
    size = _shape(x1)[0]
    both = _eliminated(arrays.concatenate([_with_batch_of(x1, x2), _with_batch_of(x2, x1)], -1), size)[0]
    return _substituted(both[..., :size], both[..., size:], lower=False)


@operation
def _slogdet(x: Tensor) -> list[Tensor]:
    factors, pivots = _eliminated(x, _shape(x)[0])
    entries = diagonal(factors, 0, -2, -1)
    signs = apply("sign", entries) * where(_equal(pivots, _places(x)[1]), 1.0, -1.0)
    return [x.network.primitive("prod", signs, signs.ndim - 1)[..., 0], total(apply("log", abs(entries)), -1)]


@operation
def _logdet(x: Tensor) -> Any:
    sign, size = _slogdet(x)
    return size + apply("log", sign)


@operation
def _cholesky(x: Tensor, upper: bool = False) -> Tensor:
    rows, columns = _places(x)

    def step(k: Any, x: Tensor) -> list[Tensor]:
        column = where(rows >= k, _column(x, k) / apply("sqrt", _row(_column(x, k), k)), 0.0)
        return [where(_equal(columns, k), column, where(columns > k, x - column * _transposed(column), x))]

    (lower,) = repeat(_shape(x)[0], step, [_transposed(x) if upper else x])
    return _transposed(lower) if upper else lower


@operation
def _cholesky_inverse(x: Tensor, upper: bool = False) -> Tensor:
    inverse = _substituted(_transposed(x) if upper else x, _identity(x, _shape(x)[0]), lower=True)
    return matmul(_transposed(inverse), inverse)


@operation
def _qr(x: Tensor, mode: str = "reduced") -> list[Tensor]:
    """By Householder's reflections, with LAPACK's signs."""
    (height, width), (rows, columns), scale = _shape(x), _places(x), _peak(x)
    count = min(height, width)

    def step(k: Any, r: Tensor, q: Tensor) -> list[Tensor]:
        head, tail = _row(_column(r, k), k), where(rows > k, _column(r, k), 0.0)
        tail_square = total(tail * tail, -2, keepdims=True)
        target = apply("sqrt", head * head + tail_square) * where(head < 0, 1.0, -1.0)
        normal = where(_equal(rows, k), 1.0, tail / _nonzero(head - target))
        weighted = normal * where(_equal(tail_square, 0), 0.0, (target - head) / target)
        return [r - weighted * matmul(_transposed(normal), r), q - matmul(q, normal) * _transposed(weighted)]

    r, q = repeat(count, step, [x / scale, _identity(x, height)])
    r = where(rows <= columns, r * scale, 0.0)
    return [q, r] if mode == "complete" else [q[..., :count], r[..., :count, :]]


def _orthogonalised(x: Tensor) -> list[Tensor]:
    """Jacobi's one-sided method: x v, whose columns are orthogonal, and the rotation v."""
    (height, width), columns, scale = _shape(x), _places(x)[1], _peak(x)

    def turn(k: Any, both: Tensor, has_turned: Tensor) -> list[Tensor]:
        # Over `width` rounds, each column meets each other once.
        partner = (k + width - columns) % width
        others, own = take(both, partner, -1), both[..., :height, :]
        squares = total(own * own, -2, keepdims=True)
        others_squares = take(squares, partner, -1)
        inner = take(total(own * others[..., :height, :], -2, keepdims=True), apply("minimum", columns, partner), -1)
        # A column that is only rounding noise is left alone.
        noise = _EPSILON * (apply("sqrt", squares * others_squares) + _EPSILON**2)
        turns = (abs(inner) > noise) & ~_equal(columns, partner)
        ratio = (others_squares - squares) / (2 * inner)
        sign = where(_equal(ratio, 0), apply("sign", partner - columns), apply("sign", ratio))
        tangent = where(turns, sign / (abs(ratio) + apply("sqrt", 1 + ratio * ratio)), 0.0)
        turned = (both - tangent * others) / apply("sqrt", 1 + tangent * tangent)
        return [turned, has_turned | x.network.reduce("any", abs(inner) * turns > 4 * noise, None)]

    def sweep(number: Tensor, both: Tensor, _: Tensor) -> list[Tensor]:
        return [number + 1, *repeat(width, turn, [both, x.network.constant(False)])]

    start = [x.network.constant(0), arrays.concatenate([x / scale, _identity(x, width)], -2), x.network.constant(True)]
    both = while_loop(lambda number, _, has_turned: has_turned & (number < _MOST_SWEEPS), sweep, start)[1]
    return [both[..., :height, :] * scale, both[..., height:, :]]


def _by_columns(x: Tensor, order: Tensor) -> Tensor:
    return arrays.take_along_axis(x, order[..., None, :], -1)


@operation
def _svd(x: Tensor, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    height, width = _shape(x)
    if height < width:
        result = _svd(_transposed(x), full_matrices, compute_uv)
        return [_transposed(result[2]), result[1], _transposed(result[0])] if compute_uv else result
    scale = _peak(x)
    columns, v = _orthogonalised(x / scale)
    lengths = apply("sqrt", total(columns * columns, -2)) * scale[..., 0]
    order = arrays.argsort(-lengths, -1)
    values = arrays.take_along_axis(lengths, order, -1)
    if not compute_uv:
        return values
    # Reflections give a whole basis, even where columns are zero.
    u, r = _qr(_by_columns(columns, order), "complete" if full_matrices else "reduced")
    signs = where(diagonal(r, 0, -2, -1) < 0, -1.0, 1.0)
    return [u, values, _transposed(_by_columns(v, order) * signs[..., None, :])]


@operation
def _eigh(call: Call, x: Tensor) -> list[Tensor]:
    """With its eigenvalues shifted until none is negative, its eigenvectors are its singular vectors."""
    rows, columns = _places(x)
    x = (x + _transposed(x)) / 2 if call.backend == "jax" else where(rows >= columns, x, _transposed(x))
    shift = arrays.largest(total(abs(x), -1, keepdims=True), -2, keepdims=True)
    vectors = _orthogonalised(where(_equal(rows, columns), x + 1.5 * shift, x))[1]
    values = total(vectors * matmul(x, vectors), -2)
    order = arrays.argsort(values, -1)
    return [arrays.take_along_axis(values, order, -1), _by_columns(vectors, order)]


@operation
def _pinv(call: Call, x: Tensor, rcond: Any = None) -> Tensor:
    u, values, v = _svd(x, full_matrices=False)
    usual = max(_shape(x)) * _EPSILON * (1 if call.backend == "torch" else 10)
    inverses = where(values > values[..., :1] * (usual if rcond is None else rcond), 1 / values, 0.0)
    return _transposed(matmul(u * inverses[..., None, :], v))


@operation
def _lstsq(call: Call, x1: Tensor, x2: Tensor, rcond: Any = None) -> Tensor:
    return matmul(_pinv(call, x1, max(_shape(x1)) * _EPSILON if rcond is None else rcond), x2)


@operation
def _matrix_rank(x: Tensor, tol: Any = None) -> Tensor:
    values = _svd(x, compute_uv=False)
    least = values[..., :1] * max(_shape(x)) * _EPSILON if tol is None else tol
    return total(arrays.cast(values > least, "int32"), -1)


@operation
def _inv(x: Tensor) -> Tensor:
    return solve(x, _identity(x, _shape(x)[0]))


@operation
def _matrix_power(x: Tensor, n: int) -> Tensor:
    return reduce(matmul, [x if n > 0 else _inv(x)] * abs(n)) if n else _identity(x, _shape(x)[0])


register({"lu_factor": lambda x: _eliminated(x, min(_shape(x)))})
