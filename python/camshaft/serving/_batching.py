"""Running several requests as one, so that each gets the answer that it would get alone."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from camshaft import Engine, Error, _dtypes, why_not_batchable
from camshaft.serving._protocol import Arrays

Result: TypeAlias = Arrays | Error


def _rows(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))


def _part(arrays: Arrays, start: int, count: int) -> Arrays:
    return {name: array[start : start + count] for name, array in arrays.items()}


class Batcher:
    """Joins requests along their first axis, where the graph proves that rows do not mix. For one thread at a time."""

    def __init__(
        self, engine: Engine, most_rows: int, warn: Callable[[str], None], ran: Callable[[int], None] = lambda _: None
    ) -> None:
        """`ran` is told how many requests each run answered."""
        self._engine, self._profiles, self._ran = engine, engine.profiles, ran
        self.most_rows = most_rows
        if most_rows > 1 and (why := why_not_batchable(engine)):
            self.most_rows = 1
            warn(f"requests are not batched, because {why}")

    def run(self, requests: Sequence[Arrays]) -> list[Result]:
        """A request that fails gets its own error, and does the others no harm."""
        results: dict[int, Result] = {}
        for batch in self._batches(requests):
            results.update(zip(batch, self._run_batch([requests[i] for i in batch]), strict=True))
        return [results[i] for i in range(len(requests))]

    def _limit(self, request: Arrays) -> int:
        """The most rows of a batch that holds it, or 0 if it must run alone."""
        if self.most_rows == 1 or len({array.shape[:1] for array in request.values()} - {(), (0,)}) != 1:
            return 0
        for array in request.values():
            # An infinity or NaN that is given could hide another request's overflow from the engine's check.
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
        except MemoryError:
            return Error("out of host memory; send fewer rows")

    def _run_batch(self, requests: list[Arrays]) -> Sequence[Result]:
        if len(requests) > 1:
            try:
                joined = {name: np.concatenate([each[name] for each in requests]) for name in requests[0]}
                outputs = self._engine.run(joined)
                starts = np.cumsum([0, *map(_rows, requests)])
                parts = [_part(outputs, start, _rows(each)) for start, each in zip(starts, requests, strict=False)]
                self._ran(len(requests))
                return parts
            except (Error, MemoryError):
                pass  # Alone, only those at fault fail.
        return [self._run_alone(request) for request in requests]
