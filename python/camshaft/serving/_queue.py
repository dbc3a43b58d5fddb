"""Where a replica's requests wait for the engine. Serve's own batching costs more than a small model's run does."""

import asyncio
from collections import deque
from contextlib import suppress

from camshaft.serving._batching import Batcher, Result
from camshaft.serving._protocol import Arrays


class BatchQueue:
    """One batch runs at a time, on another thread, while the next fills. For one event loop."""

    def __init__(self, batcher: Batcher, wait_s: float) -> None:
        self._batcher, self._wait_s = batcher, wait_s
        self._waiting: deque[tuple[Arrays, asyncio.Future[Result]]] = deque()
        self._worker: asyncio.Task[None] | None = None
        self._is_full = asyncio.Event()

    async def answer(self, request: Arrays) -> Result:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, future))
        if len(self._waiting) >= self._batcher.most_rows:
            self._is_full.set()
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._drain())
        return await future

    async def _drain(self) -> None:
        while self._waiting:
            if self._wait_s and len(self._waiting) < self._batcher.most_rows:
                self._is_full.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._is_full.wait(), self._wait_s)
            taken = [self._waiting.popleft() for _ in range(min(len(self._waiting), self._batcher.most_rows))]
            await self._run([(request, future) for request, future in taken if not future.done()])

    async def _run(self, batch: list[tuple[Arrays, asyncio.Future[Result]]]) -> None:
        """A future that is already done has been cancelled, because its client has gone."""
        try:
            results = await asyncio.to_thread(self._batcher.run, [request for request, _ in batch])
        except Exception as error:
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
            return
        for (_, future), result in zip(batch, results, strict=True):
            if not future.done():
                future.set_result(result)
