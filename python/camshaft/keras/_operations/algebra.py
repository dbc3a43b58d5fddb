"""Products of vectors and matrices, and Fourier transforms, which are such products too."""

from functools import partial
from typing import Any

import numpy as np

from camshaft.keras import _arrays as arrays
from camshaft.keras._arrays import apply, total
from camshaft.keras._call import Call
from camshaft.keras._description import leaves
from camshaft.keras._layers.audio import istft, stft
from camshaft.keras._network import Tensor
from camshaft.keras._operations.registry import operation, register
from camshaft.keras._operations.shapes import diagonal


@operation
def matmul(x1: Tensor, x2: Tensor) -> Tensor:
    return x1.network.matmul(*arrays.alike([x1, x2]))


@operation
def einsum(call: Call, *operands: Any, subscripts: str) -> Tensor:
    call.ignore("optimize")
    return call.network.einsum(subscripts, *arrays.alike([arrays.as_tensor(call.network, x) for x in operands]))


@operation
def tensordot(x1: Tensor, x2: Tensor, axes: Any = 2) -> Tensor:
    left, right = ([*range(-axes, 0)], [*range(axes)]) if isinstance(axes, int) else map(leaves, axes)
    count = len(left)
    a, b = arrays.moveaxis(x1, left, [*range(-count, 0)]), arrays.moveaxis(x2, right, [*range(count)])
    rows, columns = a.lengths()[: a.ndim - count], b.lengths()[count:]
    b = arrays.merge_axes(arrays.merge_axes(b, count, b.ndim), 0, count)
    return arrays.reshape(matmul(arrays.merge_axes(a, len(rows), a.ndim)[None], b), [*rows, *columns])


def _flat(x: Tensor) -> Tensor:
    return arrays.on_axis(x, None)[0]


@operation
def _kron(x1: Tensor, x2: Tensor) -> Tensor:
    rank = max(x1.ndim, x2.ndim)
    a, b = (x[(None,) * (rank - x.ndim)] for x in (x1, x2))
    y = a[(arrays.ALL, None) * rank] * b[(None, arrays.ALL) * rank]
    return arrays.reshape(y, [m * n for m, n in zip(a.lengths(), b.lengths(), strict=True)])


@operation
def _cross(x1: Tensor, x2: Tensor, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Tensor:
    if axis is not None:
        axisa = axisb = axisc = axis
    vectors = [arrays.moveaxis(x1, axisa, -1), arrays.moveaxis(x2, axisb, -1)]
    a, b = (arrays.pad_axis(x, -1, 0, 3 - arrays.fixed(x, -1)) for x in vectors)
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return parts[2] if all(x.shape[-1] == 2 for x in vectors) else arrays.stack(parts, axisc)


@operation
def _cov(x: Tensor) -> Any:
    centred = x - arrays.mean(x, -1, keepdims=True)
    return tensordot(centred, centred, [-1, -1]) / (x.length(-1) - 1)


@operation
def _corrcoef(x: Tensor) -> Any:
    centred = x - arrays.mean(x, -1, keepdims=True)
    unit = centred / apply("sqrt", total(centred * centred, -1, keepdims=True))
    return arrays.clip(tensordot(unit, unit, [-1, -1]), -1.0, 1.0)


@operation
def _correlate(x1: Tensor, x2: Tensor, mode: str = "valid") -> Tensor:
    long, short = arrays.fixed(x1, 0), arrays.fixed(x2, 0)
    if long < short:
        return x1.network.flip(_correlate(x2, x1, mode), 0)
    before, after = {"valid": (0, 0), "same": (short // 2, (short - 1) // 2), "full": (short - 1, short - 1)}[mode]
    places = np.arange(long + before + after - short + 1)[:, None] + np.arange(short)
    return total(arrays.take(arrays.pad_axis(arrays.floats(x1), 0, before, after), places, 0) * x2, 1)


@operation
def _vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    powers = [apply("full_like", x, 1)]
    for _ in range((N or arrays.fixed(x, 0)) - 1):
        powers.append(powers[-1] * x)
    return arrays.stack(powers if increasing else powers[::-1], -1)


def _transformed(parts: list[Tensor], axis: int, transform: Any) -> list[Tensor]:
    """Applies a linear transform of NumPy's to a complex tensor."""
    matrix = transform(np.eye(arrays.fixed(parts[0], axis)))
    cosines, sines = (parts[0].network.constant(np.ascontiguousarray(each)) for each in (matrix.real, matrix.imag))
    real, imaginary = (arrays.moveaxis(x, axis, -1) for x in parts)
    results = matmul(real, cosines) - matmul(imaginary, sines), matmul(real, sines) + matmul(imaginary, cosines)
    return [arrays.moveaxis(y, -1, axis) for y in results]


def _on_two_axes(transform: Any, xs: list[Tensor]) -> list[Tensor]:
    return _transformed(_transformed(xs, -1, transform), -2, transform)


@operation
def _rfft(x: Tensor, fft_length: int | None = None) -> list[Tensor]:
    matrix = np.fft.rfft(np.eye(arrays.fixed(x, -1)), fft_length)
    return [matmul(x, x.network.constant(np.ascontiguousarray(part))) for part in (matrix.real, matrix.imag)]


@operation
def _irfft(xs: list[Tensor], fft_length: int | None = None) -> Any:
    basis = np.eye(arrays.fixed(xs[0], -1))
    real, imaginary = (xs[0].network.constant(np.fft.irfft(basis * unit, fft_length)) for unit in (1, 1j))
    return matmul(xs[0], real) + matmul(xs[1], imaginary)


register(
    {
        "dot": lambda x1, x2: tensordot(x1, x2, [-1, max(x2.ndim - 2, 0)]) if x1.ndim and x2.ndim else x1 * x2,
        "inner": lambda x1, x2: tensordot(x1, x2, [-1, -1]) if x1.ndim and x2.ndim else x1 * x2,
        "vdot": lambda x1, x2: total(_flat(x1) * _flat(x2)),
        "outer": lambda x1, x2: _flat(x1)[:, None] * _flat(x2),
        "trace": lambda x, offset=0, axis1=0, axis2=1: total(diagonal(x, offset, axis1, axis2), -1),
        "cdist": lambda x1, x2: apply("sqrt", total(apply("square", x1[..., None, :] - x2[..., None, :, :]), -1)),
        "det": lambda x: x.network.primitive("det", x),
        "fft": lambda xs: _transformed(xs, -1, np.fft.fft),
        "fft2": partial(_on_two_axes, np.fft.fft),
        "ifft2": partial(_on_two_axes, np.fft.ifft),
        "stft": stft,
        "istft": istft,
    }
)
