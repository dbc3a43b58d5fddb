"""Running several requests as one, so that each gets the answer that it would get alone."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from camshaft import Engine, Error, _dtypes
from camshaft.serving._protocol import Arrays

Result: TypeAlias = Arrays | Error

_TRIALS = 3


def _why_not_batchable(engine: Engine) -> str | None:
    tensors = (*engine.inputs, *engine.outputs)
    batch = engine.inputs[0].shape[0] if engine.inputs and engine.inputs[0].shape else None
    if not isinstance(batch, str):
        return "its first input has no dynamic first axis"
    mention = re.compile(rf"(?<!\w){re.escape(batch)}(?!\w)")
    for tensor in tensors:
        if tensor.shape[:1] != (batch,) or any(isinstance(n, str) and mention.search(n) for n in tensor.shape[1:]):
            return f'"{tensor.name}" does not have "{batch}" as its first axis and no other'
    return None if engine.capturable else "its sizes or its branches depend on data"


def _rows(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))


def _agree(first: Arrays, second: Arrays, tolerance: float) -> bool:
    for name, a in first.items():
        b = second[name]
        if a.shape != b.shape:
            return False
        if a.tobytes() == b.tobytes():
            continue
        if not tolerance or not _dtypes.is_float(a.dtype.name):
            return False
        a, b = a.astype(np.float64), b.astype(np.float64)
        finite = np.isfinite(a)
        if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
            return False
        if not np.linalg.norm(a[finite] - b[finite]) <= tolerance * np.linalg.norm(a[finite]):
            return False
    return True


def _part(arrays: Arrays, start: int, count: int) -> Arrays:
    return {name: array[start : start + count] for name, array in arrays.items()}


class Batcher:
    """Joins requests along their first axis. One thread at a time may use it.

    Shapes cannot show whether a model mixes its rows, as a mean over the batch or dynamic quantisation does. So the
    first few batches are also run apart, and batching ends for good if that gives other answers.
    """

    def __init__(
        self, engine: Engine, most_rows: int, warn: Callable[[str], None], ran: Callable[[int], None] = lambda _: None
    ) -> None:
        """`ran` is told how many requests each run answered."""
        self._engine, self._profiles, self._warn, self._ran = engine, engine.profiles, warn, ran
        self._trials_left = _TRIALS
        self.most_rows = most_rows
        if most_rows > 1 and (why := _why_not_batchable(engine)):
            self._stop(why)

    def run(self, requests: Sequence[Arrays]) -> list[Result]:
        """A request that fails gets its own error, and does the others no harm."""
        results: dict[int, Result] = {}
        for batch in self._batches(requests):
            results.update(zip(batch, self._run_batch([requests[i] for i in batch]), strict=True))
        return [results[i] for i in range(len(requests))]

    def _stop(self, why: str) -> None:
        self.most_rows = 1
        self._warn(f"requests are not batched, because {why}")

    def _limit(self, request: Arrays) -> int:
        """The most rows of a batch that holds it, or 0 if it must run alone."""
        if self.most_rows == 1 or len({array.shape[:1] for array in request.values()} - {(), (0,)}) != 1:
            return 0
        for array in request.values():
            # Tiled kernels can spread an infinity or NaN to its neighbours.
            if (
                not array.ndim
                or not array.size
                or (_dtypes.is_float(array.dtype.name) and not np.isfinite(array).all())
            ):
                return 0
        limits = [
            min([self.most_rows, *(sizes.max[0] for sizes in profile.values())])
            for profile in self._profiles or [{}]
            if all(
                low <= size <= high
                for name, sizes in profile.items()
                for low, size, high in zip(sizes.min, request[name].shape, sizes.max, strict=False)
            )
        ]
        return max(limits, default=0)

    def _batches(self, requests: Sequence[Arrays]) -> Iterator[list[int]]:
        if len(requests) == 1:
            yield [0]
            return
        filling: dict[object, tuple[list[int], int]] = {}
        for index, request in enumerate(requests):
            if not (limit := self._limit(request)):
                yield [index]
                continue
            key = limit, frozenset((name, array.shape[1:]) for name, array in request.items())
            batch, rows = filling.get(key, ([], 0))
            if batch and rows + _rows(request) > limit:
                yield batch
                batch, rows = [], 0
            filling[key] = [*batch, index], rows + _rows(request)
        yield from (batch for batch, _ in filling.values())

    def _run_alone(self, request: Arrays) -> Result:
        self._ran(1)
        try:
            return self._engine.run(request)
        except Error as error:
            return error

    def _run_batch(self, requests: list[Arrays]) -> Sequence[Result]:
        if len(requests) > 1 and self.most_rows > 1:
            try:
                joined = {name: np.concatenate([each[name] for each in requests]) for name in requests[0]}
                outputs = self._engine.run(joined)
                starts = np.cumsum([0, *map(_rows, requests)])
                parts = [_part(outputs, start, _rows(each)) for start, each in zip(starts, requests, strict=False)]
                if self._trials_left:
                    return self._try_out(requests, parts, joined, outputs)
                self._ran(len(requests))
                return parts
            except (Error, MemoryError):
                pass  # Alone, only those at fault fail.
        return [self._run_alone(request) for request in requests]

    def _try_out(self, requests: list[Arrays], parts: list[Arrays], joined: Arrays, outputs: Arrays) -> list[Arrays]:
        """Returns the answers that the requests get alone."""
        alone = [self._engine.run(request) for request in requests]
        # A batch of another size may sum in another order.
        tolerance = 1e-4 if self._engine.precision == "fp32" else 2e-2
        independent = all(_agree(a, b, tolerance) for a, b in zip(alone, parts, strict=True))
        rows, rows_differ = _rows(joined), False
        for row in (0, rows - 1):
            # At the same size, a row's answer must not change by one bit with its neighbours.
            copies = {name: np.repeat(array, rows, axis=0) for name, array in _part(joined, row, 1).items()}
            rows_differ = rows_differ or not _agree(copies, joined, 0)
            independent = independent and _agree(_part(self._engine.run(copies), row, 1), _part(outputs, row, 1), 0)
        if not independent:
            self._stop("the model's answer for one row depends on the other rows")
        self._trials_left -= rows_differ
        for _ in requests:
            self._ran(1)
        return alone
