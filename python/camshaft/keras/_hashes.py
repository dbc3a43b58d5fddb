"""TensorFlow's hashes of integers. Their 64-bit words are held in int64, whose sums and products wrap."""

from typing import Any

import numpy as np

from camshaft.keras import _arrays as arrays
from camshaft.keras._arrays import apply, where
from camshaft.keras._network import Tensor

_FARM = (0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F)
_SIP = (0x736F6D6570736575, 0x646F72616E646F6D, 0x6C7967656E657261, 0x7465646279746573)
_CROSS_KEY, _CROSS_FACTOR = 0xDECAFCAFFE, 0xC6A4A7935BD1E995
_MOST_DIGITS = 19


def _word(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


def _xor(a: Any, b: Any) -> Any:
    return apply("bitwise_xor", a, b)


def _shifted_right(x: Tensor, bits: int) -> Any:
    return apply("bitwise_and", x // 2**bits, 2 ** (64 - bits) - 1)


def _rotated_right(x: Tensor, bits: int) -> Any:
    return _shifted_right(x, bits) + x * 2 ** (64 - bits)


def _mixed(x: Tensor) -> Any:
    return _xor(x, _shifted_right(x, 47))


def _bucket(word: Tensor, count: int) -> Any:
    """The remainder of an unsigned word."""
    return (_shifted_right(word, 1) % count * 2 + word % 2) % count


class _Text:
    """Integers as their decimal text."""

    def __init__(self, x: Tensor) -> None:
        self._numbers, self._is_negative = x[..., None], x[..., None] < 0
        self._powers = x.network.constant(10 ** np.arange(_MOST_DIGITS, dtype=np.int64))
        digits = arrays.total(arrays.cast(apply("not_equal", self._quotient(self._powers), 0), "int64"), -1)
        self.length = apply("maximum", digits, 1) + arrays.cast(x < 0, "int64")

    def _quotient(self, power: Tensor) -> Any:
        """Rounded towards zero."""
        return (self._numbers + where(self._is_negative, power - 1, 0)) // power

    def fetch(self, start: Any, count: int = 8) -> Tensor:
        """That many characters as a little-endian word. Zeros follow the text."""
        network = self._numbers.network
        place = (self.length * 0 + start)[..., None] + np.arange(count)
        from_end = self.length[..., None] - 1 - place
        last = self._quotient(arrays.take(self._powers, arrays.clip(from_end, 0, _MOST_DIGITS - 1), 0)) % 10
        digit = where(self._is_negative, (10 - last) % 10, last) + ord("0")
        character = where(self._is_negative & apply("equal", place, 0), ord("-"), digit)
        return arrays.total(where(from_end < 0, 0, character) * network.constant(256 ** np.arange(count)), -1)


def _farm_hash(text: _Text) -> Any:
    """FarmHash's Fingerprint64, for up to 32 characters."""
    k0, k1, k2 = map(_word, _FARM)
    length, fetch = text.length, text.fetch
    factor = length * 2 + k2

    def finished(u: Tensor, v: Tensor) -> Any:
        return _mixed(_xor(v, _mixed(_xor(u, v) * factor)) * factor) * factor

    under_4 = (
        _mixed(_xor((fetch(0, 1) + fetch(length // 2, 1) * 256) * k2, (length + fetch(length - 1, 1) * 4) * k0)) * k2
    )
    under_8 = finished(length + fetch(0, 4) * 8, fetch(length - 4, 4))
    a, b = fetch(0) + k2, fetch(length - 8)
    under_17 = finished(_rotated_right(b, 37) * factor + a, (_rotated_right(a, 25) + b) * factor)
    a, b, c, d = fetch(0) * k1, fetch(8), fetch(length - 8) * factor, fetch(length - 16) * k2
    longer = finished(_rotated_right(a + b, 43) + _rotated_right(c, 30) + d, a + _rotated_right(b + k2, 18) + c)
    return where(length < 4, under_4, where(length < 8, under_8, where(length < 17, under_17, longer)))


def _sip_rounds(state: list[Any], count: int) -> list[Any]:
    a, b, c, d = state
    for first, second in [(13, 16), (17, 21)] * count:
        a, c = a + b, c + d
        b, d = _xor(_rotated_right(b, 64 - first), a), _xor(_rotated_right(d, 64 - second), c)
        a, c = c, _rotated_right(a, 32)
    return [a, b, c, d]


def _sip_hash(text: _Text, key: list[int]) -> Any:
    """SipHash-2-4, for up to 23 characters."""
    state = [text.length * 0 + _word(constant ^ half) for constant, half in zip(_SIP, key * 2, strict=True)]
    for block in range(3):
        word = text.fetch(8 * block) + where(apply("equal", text.length // 8, block), text.length * 2**56, 0)
        a, b, c, d = _sip_rounds([*state[:3], _xor(state[3], word)], 2)
        state = [where(text.length >= 8 * block, *pair) for pair in zip([_xor(a, word), b, c, d], state, strict=True)]
    a, b, c, d = _sip_rounds([*state[:2], _xor(state[2], 255), state[3]], 4)
    return _xor(_xor(a, b), _xor(c, d))


def hash_bucket(x: Tensor, count: int, salt: Any = None) -> Any:
    """Of each integer's text. A salt, of one number or two, chooses SipHash."""
    text = _Text(arrays.cast(x, "int64"))
    return _bucket(_farm_hash(text) if salt is None else _sip_hash(text, np.broadcast_to(salt, 2).tolist()), count)


def crossed_bucket(features: list[Tensor], count: int) -> Any:
    word, factor = features[0].network.constant(np.int64(_CROSS_KEY)), _word(_CROSS_FACTOR)
    for x in features:
        joined = _xor(_xor(word, factor), _mixed(arrays.cast(x, "int64") * factor) * factor)
        word = _mixed(_mixed(joined * factor) * factor)
    return _bucket(word, count)
