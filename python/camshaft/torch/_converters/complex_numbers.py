"""Complex tensors inside a model, as rotary embeddings and Fourier transforms use them."""

import math
from typing import Any

from camshaft._value import Value
from camshaft.torch._builder import Builder, Complex, size_of, sizes_of
from camshaft.torch._converters import indexing, reductions, shapes  # noqa: F401
from camshaft.torch._converters.elementwise import atan2, hypot
from camshaft.torch._sizes import Size, Unsupported
from camshaft.torch._table import COMPLEX_CONVERTERS, CONVERTERS, Converter, converts


def _parts(g: Builder, x: Any) -> Complex:
    """In the result's type."""
    if isinstance(x, Value):
        return Complex(g.cast(x), g.full(sizes_of(x), 0))
    return Complex(g.cast(x.real), g.cast(x.imag))


def _part_by_part(name: str) -> None:
    """For an operator that is linear in its first argument."""

    @converts(name, COMPLEX_CONVERTERS)
    def convert(g: Builder, x: Any, *rest: Any) -> Any:
        parts = zip(*(_parts(g, each) for each in x), strict=True) if isinstance(x, list) else _parts(g, x)
        real, imag = (CONVERTERS[f"aten::{name}"](g, part, *rest) for part in parts)
        return Complex(real, imag) if isinstance(real, Value) else list(map(Complex, real, imag))


for _name in (
    *("alias", "clone", "detach", "lift_fresh_copy", "view", "_unsafe_view", "permute", "transpose.int", "t", "cat"),
    *("unsqueeze", "squeeze.dim", "squeeze.dims", "expand", "repeat", "slice.Tensor", "select.int", "flip", "neg"),
    *("split_with_sizes", "index.Tensor", "index_select", "sum.dim_IntList", "mean.dim"),
):
    _part_by_part(_name)


def _pairs(g: Builder, z: Complex) -> Value:
    return g.concat([g.unsqueeze(part, -1) for part in z], -1)


def _from_pairs(x: Value) -> Complex:
    return Complex(x[..., 0], x[..., 1])


def _product(a: Complex, b: Complex) -> Complex:
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _multiply(g: Builder, a: Any, b: Any) -> Complex:
    if not isinstance(a, Complex | complex):
        a, b = b, a
    if isinstance(b, Complex | complex):
        return _product(_parts(g, a), _parts(g, b))
    return Complex(*(part * g.cast(b) for part in _parts(g, a)))


def _sum(g: Builder, a: Any, b: Any, factor: Any) -> Complex:
    first, second = _parts(g, a), _multiply(g, _parts(g, b), factor)
    return Complex(first.real + second.real, first.imag + second.imag)


def _divide(g: Builder, a: Any, b: Any) -> Complex:
    if isinstance(b, Complex | complex):
        raise Unsupported("the divisor must be real")
    return Complex(*(part / g.cast(b) for part in _parts(g, a)))


def _polar(g: Builder, radius: Value, angle: Value) -> Complex:
    return Complex(radius * g.add("Cos", angle), radius * g.add("Sin", angle))


def _to(g: Builder, x: Any, *_: Any) -> Any:
    if g.example.is_complex():
        return _parts(g, x)
    return (x.real != 0) | (x.imag != 0) if g.dtype == "bool" else x.real


def _fourier(g: Builder, pairs: Value, axes: list[int], inverse: bool) -> Value:
    for axis in axes:
        pairs = g.add("DFT", pairs, None, g.cast(axis, "int64"), inverse=inverse)
    return pairs


def _normalised(g: Builder, x: Value, lengths: list[Size], how: int, inverse: bool) -> Value:
    """`how` divides by 1, by the root of the length, or by the length. ONNX's inverse has done the last."""
    power = inverse - how / 2
    count = g.cast(math.prod(lengths), "float64")
    return x * g.cast(count**power, x.dtype) if power else x


def _real_to_complex(g: Builder, x: Value, axes: list[int], how: int, one_sided: bool) -> Complex:
    pairs = g.add("DFT", g.unsqueeze(x, -1), None, g.cast(axes[-1], "int64"), onesided=one_sided)
    pairs = _fourier(g, pairs, axes[:-1], False)
    return _from_pairs(_normalised(g, pairs, [size_of(x, axis) for axis in axes], how, False))


def _complex_to_complex(g: Builder, z: Complex, axes: list[int], how: int, forward: bool) -> Complex:
    pairs = _fourier(g, _pairs(g, z), axes, not forward)
    return _from_pairs(_normalised(g, pairs, [size_of(z.real, axis) for axis in axes], how, not forward))


def _complex_to_real(g: Builder, z: Complex, axes: list[int], how: int, length: Size) -> Value:
    pairs = _fourier(g, _pairs(g, z), axes[:-1], True)
    x = g.add("DFT", pairs, g.cast(length, "int64"), g.cast(axes[-1], "int64"), inverse=1, onesided=1)[..., 0]
    return _normalised(g, x, [size_of(x, axis) for axis in axes], how, True)


_CONVERTERS: dict[str, Converter] = {
    "view_as_complex": lambda g, x: _from_pairs(x),
    "view_as_real": _pairs,
    "complex": lambda g, real, imag: Complex(g.expand(real, g.shape), g.expand(imag, g.shape)),
    "polar": _polar,
    "_conj _conj_physical": lambda g, z: Complex(z.real, -z.imag),
    "abs": lambda g, z: hypot(g, *z),
    "angle": lambda g, z: atan2(g, z.imag, z.real),
    "exp": lambda g, z: _polar(g, g.exp(z.real), z.imag),
    "add.Tensor": _sum,
    "sub.Tensor": lambda g, a, b, factor: _sum(g, a, b, -factor),
    "mul.Tensor": _multiply,
    "div.Tensor": _divide,
    "_to_copy": _to,
    "_fft_r2c": _real_to_complex,
    "_fft_c2c": _complex_to_complex,
    "_fft_c2r": _complex_to_real,
    "python::getitem": lambda g, results, position: results[position],
    "sym_size.int": lambda g, z, axis: size_of(z.real, axis),
    "_assert_tensor_metadata": lambda *_: None,
}
for _names, _converter in _CONVERTERS.items():
    converts(_names, COMPLEX_CONVERTERS)(_converter)
