"""The part of a decoder's graph that every model shares: its inputs and state, positions, and drawing a token.

docs/reference/generator.md describes the interface that results.
"""

from dataclasses import dataclass, field

import numpy as np

from camshaft._graph import Graph
from camshaft._info import ShapeRange
from camshaft._value import Value

_LENGTH, _RUNS, _LAST, _FIRST_DRAWN = range(4)
_DRAWN_RUNS = 4
_FEW_ROWS = 8
_USUAL_SOURCE = 64


@dataclass(frozen=True)
class Limits:
    max_length: int
    max_batch: int
    chunk: int
    """The most tokens that one run reads."""

    @property
    def batch(self) -> int | str:
        """The batch's size in a graph. A model is traced more quickly where that is a number."""
        return 1 if self.max_batch == 1 else "batch"


@dataclass
class SpecialTokens:
    start: list[int] = field(default_factory=list)
    stop: list[int] = field(default_factory=list)
    suppressed: list[int] = field(default_factory=list)
    suppressed_first: list[int] = field(default_factory=list)


def declare_sizes(g: Graph, limits: Limits) -> None:
    g._native.limit_size("batch", limits.max_batch, 1)
    g._native.limit_size("source", limits.max_length, 1)


def encoder_shapes(inputs: dict[str, Value], limits: Limits) -> dict[str, ShapeRange]:
    ranges = {"batch": (1, 1, limits.max_batch), "source": _source_range(limits)}
    return {
        name: ShapeRange(*zip(*(ranges[n] if isinstance(n, str) else (n, n, n) for n in x.shape), strict=True))
        for name, x in inputs.items()
        if all(isinstance(n, int) or n in ranges for n in x.shape)
    }


def _source_range(limits: Limits) -> tuple[int, int, int]:
    return 1, min(_USUAL_SOURCE, limits.max_length), limits.max_length


class Step:
    """One run of a decoder, on a few tokens of each sequence. A front end adds the model, and then calls `finish`.

    With padding on the right, each sequence has its own length, and nothing needs a mask. A model that cannot take that
    is padded on the left, as it is in transformers, and has caches that grow.
    """

    def __init__(self, g: Graph, limits: Limits, pads_left: bool, reads_source: bool) -> None:
        self.graph, self.limits, self.pads_left = g, limits, pads_left
        self.state: dict[str, str] = {}
        declare_sizes(g, limits)
        g._native.limit_size("tokens", limits.chunk, 1)
        self._tokens = g.input("tokens", "int32", [limits.batch, "tokens"])
        self._counts = g.input("counts", "int32", [limits.batch])
        self._settings = [
            g.input("temperature", "float32", [1]),
            g.input("top_k", "int64", [1]),
            g.input("top_p", "float32", [1]),
            g.input("seeds", "int64", [limits.batch]),
        ]
        self.encoder_mask = g.input("encoder_mask", "int64", [limits.batch, "source"]) if reads_source else None
        # Each sequence's length, the number of runs, its last token, and then what each of the last few runs drew.
        # As one tensor, they take one layer to update.
        self._cursor = g.input("cursor", "int64", [_FIRST_DRAWN + _DRAWN_RUNS, limits.batch])
        self.lengths = self._cursor[_LENGTH]
        self.width = self._tokens.size(1)
        self.ids = g.where(self._tokens < 0, self._cursor[_LAST][:, None], self._tokens)

        columns = self.iota(self.width)
        if pads_left:
            columns = columns - (self.width - self._counts.astype("int64"))[:, None]
            self.positions = g.maximum(self.lengths[:, None] + columns, 0)
            self._mask = self.append("mask", (columns >= 0).astype("int64"), axis=1)
        else:
            self.positions = self.lengths[:, None] + columns

    def iota(self, size: int | Value) -> Value:
        return self.graph._op1("Range", np.int64(0), np.int64(size) if isinstance(size, int) else size, np.int64(1))

    @property
    def mask(self) -> Value:
        """Ones for each sequence's tokens, in the past and in this run."""
        if self.pads_left:
            return self._mask
        return (self.iota(self.limits.max_length) < (self.lengths + self.width)[:, None]).astype("int64")

    def cache(self, name: str, dtype: str, shape: list[int | str], axis: int) -> Value:
        """A state tensor with a position for each past token along `axis`, to be given to `keep`."""
        length = "past" if self.pads_left else self.limits.max_length
        return self.graph.input(name, dtype, [self.limits.batch, *shape[1:axis], length, *shape[axis + 1 :]])

    def keep(self, name: str, value: Value) -> Value:
        self.state[name] = f"{name}.next"
        self.graph.output(self.state[name], value)
        return value

    def append(self, name: str, new: Value, axis: int = 2) -> Value:
        """The cache of that name, with `new` after each sequence's past."""
        g, past = self.graph, self.cache(name, new.dtype, list(new.shape), axis)
        if self.pads_left:
            return self.keep(name, g.concat([past, new], axis))
        # No run wraps around, but writes that cannot be out of range need no check.
        return self.keep(name, g._op1("TensorScatter", past, new, self.lengths, axis=axis, mode="circular", name=name))

    def from_encoder(self, name: str, dtype: str, shape: tuple[int | str, ...]) -> Value:
        """A state tensor that the encoder's output of that name fills."""
        return self.keep(name, self.graph.input(name, dtype, shape))

    def stand_in(self, shape: tuple[int | str, ...]) -> Value:
        """For the encoder's states, of which a decoder with their keys and values needs only the shape."""
        g = self.graph
        known = {"batch": self.ids.size(0)} | (
            {} if self.encoder_mask is None else {"source": self.encoder_mask.size(1)}
        )
        sizes = g.concat([known[size][None] if isinstance(size, str) else np.array([size]) for size in shape])
        return g._op1("Expand", np.float32("nan"), sizes)

    def finish(self, logits: Value, special: SpecialTokens) -> None:
        """`logits` are [batch, vocabulary], for the last column."""
        g = self.graph
        scores = logits.astype("float32")
        g.output("logits", scores)
        lowest, tokens = np.finfo(np.float32).min, np.arange(int(scores.shape[1]))
        if special.suppressed:
            scores = g.where(np.isin(tokens, special.suppressed), lowest, scores)
        if special.suppressed_first:
            scores = g.where((self._tokens[:, -1:] >= 0) & np.isin(tokens, special.suppressed_first), lowest, scores)
        # The counter is the length before the run. It differs between a sequence's draws, and needs no arithmetic.
        token = g._op1("Sample", scores, *self._settings, self.lengths, name="sample")

        row = np.arange(_FIRST_DRAWN + _DRAWN_RUNS)[:, None]
        counted = self._cursor + self._counts * (row == _LENGTH) + (row == _RUNS)
        # The token goes to one row always and to one in turn. So few operands let all of this be one layer.
        period = np.where(row >= _FIRST_DRAWN, _DRAWN_RUNS, 1)
        takes_token = self._cursor[_RUNS] % period == np.where(row == _LAST, 0, row - _FIRST_DRAWN)
        self.keep("cursor", g.where(takes_token, token, counted))

    def profiles(self) -> list[dict[str, ShapeRange]]:
        """Steps for one sequence, for a few and for many each get their own kernels. The last profile reads prompts."""
        most, chunk = self.limits.max_batch, self.limits.chunk
        few = min(_FEW_ROWS, most)
        batches = [(least, top, top) for least, top in ((1, 1), (2, few), (_FEW_ROWS + 1, most)) if least <= top]
        sizes = [(batch, (1, 1, 1)) for batch in batches]
        if chunk > 1:
            sizes.append(((1, 1, most), (1, chunk, chunk)))
        profiles = [{"tokens": ShapeRange(*zip(batch, width, strict=True))} for batch, width in sizes]
        for profile, (batch, _) in zip(profiles, sizes, strict=True):
            if self.encoder_mask is not None:
                profile["encoder_mask"] = ShapeRange(*zip(batch, _source_range(self.limits), strict=True))
        return profiles
