"""TensorFlow's hashes of integers. Their 64-bit words are held in int64, whose sums and products wrap."""

from collections.abc import Sequence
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


def _quotient(x: Tensor, power: Tensor) -> Any:
    """Rounded towards zero."""
    return (x + where(x < 0, power - 1, 0)) // power


class _Text:
    """Integers as their decimal text."""

    def __init__(self, x: Tensor) -> None:
        self._numbers, self._is_negative = x[..., None], x[..., None] < 0
        self._powers = x.network.constant(10 ** np.arange(_MOST_DIGITS, dtype=np.int64))
        digits = arrays.total(arrays.cast(apply("not_equal", _quotient(self._numbers, self._powers), 0), "int64"), -1)
        self.length = apply("maximum", digits, 1) + arrays.cast(x < 0, "int64")

    def words(self, starts: Sequence[int], halves: Sequence[int]) -> Tensor:
        """Along a new axis, the eight characters from each place as a little-endian word. Zeros follow the text.

        A place is its start, plus so many halves of the length. One pass reads them all, which keeps the kernels few.
        """
        network, length = self._numbers.network, self.length[..., None, None]
        place = length * np.array(halves)[:, None] // 2 + (np.array(starts)[:, None] + np.arange(8))
        from_end, is_negative = length - 1 - place, self._is_negative[..., None]
        power = arrays.take(self._powers, arrays.clip(from_end, 0, _MOST_DIGITS - 1), 0)
        last = _quotient(self._numbers[..., None], power) % 10
        digit = where(is_negative, (10 - last) % 10, last) + ord("0")
        character = where(is_negative & apply("equal", place, 0), ord("-"), digit)
        return arrays.total(where(from_end < 0, 0, character) * network.constant(256 ** np.arange(8)), -1)


def _farm_hash(text: _Text) -> Any:
    """FarmHash's Fingerprint64, for up to 32 characters."""
    k0, k1, k2 = map(_word, _FARM)
    length, words = text.length, text.words([0, 8, 0, -1, -4, -8, -16], [0, 0, 1, 2, 2, 2, 2])
    first, second, middle, last_1, last_4, last_8, last_16 = (words[..., i] for i in range(7))
    factor = length * 2 + k2

    def finished(u: Tensor, v: Tensor) -> Any:
        return _mixed(_xor(v, _mixed(_xor(u, v) * factor)) * factor) * factor

    under_4 = _mixed(_xor((first % 256 + middle % 256 * 256) * k2, (length + last_1 * 4) * k0)) * k2
    under_8 = length + first % 2**32 * 8, last_4
    a, b = first + k2, last_8
    under_17 = _rotated_right(b, 37) * factor + a, (_rotated_right(a, 25) + b) * factor
    a, b, c, d = first * k1, second, last_8 * factor, last_16 * k2
    longer = _rotated_right(a + b, 43) + _rotated_right(c, 30) + d, a + _rotated_right(b + k2, 18) + c
    choices = zip(under_8, under_17, longer, strict=True)
    return where(
        length < 4, under_4, finished(*(where(length < 8, u, where(length < 17, v, w)) for u, v, w in choices))
    )


def _sip_rounds(state: Tensor, count: int) -> Any:
    """The four words lie along the last axis, so that each half of a round is one kernel, and they are of two kinds."""
    lane, is_outer = np.arange(4), state.network.constant([True, False, False, True])
    for inner_bits, outer_bits in [(13, 16), (17, 21)] * count:
        a, b, c, d = (state[..., i : i + 1] for i in range(4))
        odd = where(is_outer, d, b)
        both = where(is_outer, c, a) + odd
        turned = where(is_outer, _rotated_right(odd, 64 - outer_bits), _rotated_right(odd, 64 - inner_bits))
        even = where(is_outer, both, _rotated_right(both, 32))
        state = apply("where", lane % 2 == 0, even, _xor(turned, both))
    return state


def _sip_hash(text: _Text, key: list[int]) -> Any:
    """SipHash-2-4, for up to 23 characters."""
    length, lanes = text.length[..., None], np.eye(4, dtype=np.int64)
    is_last = apply("equal", length // 8, np.arange(3))
    words = text.words([0, 8, 16], [0, 0, 0]) + where(is_last, length * 2**56, 0)
    state = text.length.network.constant([_word(constant ^ half) for constant, half in zip(_SIP, key * 2, strict=True)])
    for block in range(3):
        word = words[..., block : block + 1]
        absorbed = _xor(_sip_rounds(_xor(state, word * lanes[3]), 2), word * lanes[0])
        state = where(length >= 8 * block, absorbed, state)
    state = _sip_rounds(_xor(state, 255 * lanes[2]), 4)
    return _xor(_xor(state[..., 0], state[..., 1]), _xor(state[..., 2], state[..., 3]))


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
